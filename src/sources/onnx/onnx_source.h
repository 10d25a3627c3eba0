/* onnx_source.h: an ONNX file as a model source. A file that Scull exported tells in its metadata
 * what the run did to its data, and the same is done again.
 *
 *   source.c         opens it, and has the table of its functions
 *   data.c           what it asks of the data, and what its head says of the target
 *   images.c         the same for images
 *   forward.c        its inputs from the schema, its head, and the output that a loss takes
 *   tables.c         a table's columns as its inputs
 *   language.c       as a language model, with or without a KV cache
 *   causality.c      whether it can be one
 *   learning_rate.c  the default for a large model
 *   describe.c       what `inspect` shows
 *   predict.c        runs it as it stands */
#ifndef SC_ONNX_SOURCE_H
#define SC_ONNX_SOURCE_H

#include "onnx/onnx.h"
#include "sources/source.h"

/* Keys of the metadata, besides SC_CLASSES_KEY. */
#define SC_COLUMNS_KEY "scull.columns"
#define SC_IMAGE_KEY "scull.image" /* how to resize */
#define SC_TABLE_KEY "scull.table" /* the run's schema */
#define SC_TOKENS_KEY "scull.tokens"
#define SC_CHAT_KEY "scull.chat" /* the schema's */

typedef struct sc_onnx_state {
    scull_onnx *onnx;
    /* A run's weights are those that were found when it began, so it keeps the rules of that time.
     */
    bool keeps_guesses;
} sc_onnx_state;

static inline scull_onnx *sc_onnx_of(const sc_model_source *s) {
    return ((const sc_onnx_state *)s->state)->onnx;
}

/* data.c */
scull_status sc_onnx_request_data(sc_model_source *s, sc_data_request *request, sc_schema *schema);
scull_status sc_onnx_fit_data(sc_model_source *s, const sc_summary *summary,
                              sc_data_request *request, sc_draft *draft, sc_schema *schema);
scull_status sc_onnx_declare_schema(sc_model_source *s, sc_schema *schema);
/* Reads the metadata's JSON into `schema` or `names`, whichever is not NULL. */
scull_status sc_onnx_read_metadata(const sc_model_source *s, const char *key, sc_schema *schema,
                                   sc_names *names);
bool sc_onnx_has_own_classes(const sc_model_source *s);

/* images.c */
scull_status sc_onnx_fit_images(sc_model_source *s, const sc_summary *summary,
                                const sc_data_request *request, sc_schema *schema);

/* forward.c */
scull_status sc_onnx_fit_head(sc_model_source *s, const sc_model_head *head, sc_draft *draft,
                              sc_schema *schema);
scull_status sc_onnx_forward(sc_model_source *s, scull_graph *g, const sc_model_head *head,
                             scull_value **output);
/* A model with one input takes the data's one, whatever its name. NULL if there is none for it. */
const sc_onnx_value *sc_onnx_input_for(const sc_model_source *s, const sc_field *field);
/* The first output, or the logits where that is the probabilities that the loss would compute. */
scull_value *sc_onnx_scored_output(const sc_model_source *s, scull_graph *g, sc_loss loss);
/* That of the first output, for the schema's inputs. */
scull_status sc_onnx_output_type(const sc_model_source *s, scull_operand *type);
bool sc_onnx_loss_undoes(const sc_onnx_ending *ending, sc_loss loss);
/* Where Scull has exported its arithmetic on the data with it, the model's own input or output of
 * that name; else NULL. */
const sc_onnx_value *sc_onnx_joint(const sc_model_source *s, const char *name);
/* Whether the file itself scales what it is given, as pixels or a table's columns. */
bool sc_onnx_prepares_data(const sc_model_source *s);

/* tables.c */
bool sc_onnx_has_own_table(const sc_model_source *s);
/* The value that a loss or a prediction starts from, where that is not the file's own output. */
const sc_onnx_value *sc_onnx_inner_output(const sc_model_source *s);
/* Declares the inputs that a table's columns become, and feeds them to the model. */
void sc_onnx_feed_table(const sc_model_source *s, scull_graph *g);

/* language.c */
const sc_onnx_value *sc_onnx_token_input(const sc_model_source *s); /* or NULL */
scull_status sc_onnx_open_language_model(sc_model_source *s, sc_draft *draft);
scull_status sc_onnx_token_logits(sc_model_source *s, scull_graph *g, scull_value *ids,
                                  const sc_kv_cache *cache, scull_value **logits);

/* causality.c: refuses a language model that sees later tokens. */
scull_status sc_onnx_need_causal_model(sc_model_source *s);

/* learning_rate.c: NULL where the usual one will do. */
const char *sc_onnx_learning_rate(const sc_model_source *s);

void sc_onnx_describe_source(sc_model_source *s, sc_results *results);
scull_status sc_onnx_run_on_arrays(scull_context *context, const sc_config *config,
                                   sc_results *results, bool *has_run);

#endif
