/* kinds.h: the kinds of model that a Hugging Face folder may hold. A kind is a row in kinds.c. */
#ifndef SC_HF_KINDS_H
#define SC_HF_KINDS_H

#include "sources/hf/hub.h"
#include "sources/hf/read.h"

typedef struct sc_hf_kind {
    const char *(*model_type_at)(int index); /* from 0; NULL past the last */
    /* For a config.json that has no model_type; or NULL. */
    bool (*recognizes)(const json_t *config);
    const sc_hub_layout *layout;
    /* From config.json alone, which on the Hub comes before all else. It sets hf->details. */
    scull_status (*read_config)(sc_hf_model *hf, sc_hf_keys *keys);
    /* What the source becomes. Its `open` finds the sc_hf_model in source->state, with its tensors
     * mapped, unless it is previewed. Files that it reads go through sc_hf_add_file. It is begun
     * with SC_HF_SOURCE, and NULL for a decoder, which is what the source starts as. */
    const sc_source_type *type;
} sc_hf_kind;

extern const sc_hf_kind sc_hf_decoder_kind;

/* NULL, with an error in `keys`, for a model of no known kind. */
const sc_hf_kind *sc_hf_find_kind(sc_hf_keys *keys);

/* ---- For the kinds ---- */

/* config.c. Makes `keys` follow those in `defaults`, "key=JSON,...", and refuses any other but for
 * those that no model's results depend on, and the patterns in `harmless`, which may be NULL. */
scull_status sc_hf_follow_keys(sc_hf_keys *keys, const char *defaults, const char *harmless);
sc_activation sc_hf_activation(sc_hf_keys *keys, const char *key);
/* The first of the config's `architectures`; or NULL. */
const char *sc_hf_architecture(const sc_hf_keys *keys);

/* source.c */
scull_status sc_hf_find_published_name(sc_model_source *source, sc_published_name *published);
void sc_hf_close_source(sc_model_source *source);
#define SC_HF_SOURCE                                                                               \
    .has_files = true, .find_published_name = sc_hf_find_published_name, .close = sc_hf_close_source
/* Gives source->weights those that have been paired. */
scull_status sc_hf_list_weights(sc_model_source *source);
bool sc_hf_is_in_out(sc_model_source *source, const char *module, int64_t inputs);
/* The folder's tokenizer.json, or an encoder's vocab.txt if it has only that. */
sc_path sc_hf_own_tokenizer(const sc_hf_model *hf);
/* Makes that the default of --tokenizer. */
scull_status sc_hf_offer_tokenizer(const sc_model_source *source, sc_draft *draft);

#endif
