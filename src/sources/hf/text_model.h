/* text_model.h: a Hugging Face model that classifies, tags, embeds or ranks texts.
 *
 *   encoder_config.c         the families of encoders, from config.json
 *   sentence_transformers.c  what that library keeps beside it
 *   text_model.c             the source: its head, its weights and its graph
 *   text_save.c              the folder that it exports */
#ifndef SC_HF_TEXT_MODEL_H
#define SC_HF_TEXT_MODEL_H

#include "arch/encoder.h"
#include "sources/hf/kinds.h"

#define SC_STAGES_FILE "modules.json"
#define SC_TRANSFORMER_STAGE_FILE "sentence_bert_config.json"
enum { SC_MOST_STAGES = 8, SC_MOST_POOLINGS = 6 };

/* One that follows the pooling. */
typedef struct sc_sentence_stage {
    const char *folder; /* of a dense layer, whose weights are FOLDER.linear.*; NULL to normalize */
    int64_t outputs;
    bool has_bias, uses_tanh;
} sc_sentence_stage;

/* An sc_hf_model's details. */
typedef struct sc_hf_text {
    sc_text_model model;
    const char *class_stem;    /* such as "Bert", of BertForTokenClassification */
    sc_encoder_config encoder; /* unless it is a decoder */
    sc_classifier_config per_text, per_token;

    sc_pooling poolings[SC_MOST_POOLINGS]; /* whose results are joined */
    sc_sentence_stage stages[SC_MOST_STAGES];
    int pooling_count, stage_count;
    int64_t first_stage_file; /* of the model's files, those from here on are the stages' */
    const char *saved_stage;  /* the folder of the one whose weights are being written; or NULL */
} sc_hf_text;

extern const sc_hf_kind sc_hf_encoder_kind;
extern const sc_source_type sc_hf_text_source;

/* ---- text_model.c ---- */

/* Makes hf->details, with what `architectures` and the keys about labels say. `class_name`: of the
 * family's language model, or its stem alone. NULL after an error. */
sc_hf_text *sc_hf_new_text(sc_hf_model *hf, sc_hf_keys *keys, const char *class_name);
/* Once hf has a decoder's config and its details: the classifier that it may become. */
void sc_hf_offer_decoders_head(sc_hf_model *hf);
/* Gives the source its signature for texts. */
scull_status sc_hf_open_text(sc_model_source *source, sc_draft *draft);
/* A decoder's source becomes one of texts here, if the schema is of such texts. */
scull_status sc_hf_fit_text_head(sc_model_source *source, const sc_model_head *head,
                                 sc_draft *draft, sc_schema *schema);

/* ---- The others ---- */

scull_status sc_hf_read_stages(sc_hf_model *hf, bool with_weights);
scull_status sc_hf_save_text(sc_model_source *source, scull_model *model, sc_hf_extras extras,
                             const char *folder);

#endif
