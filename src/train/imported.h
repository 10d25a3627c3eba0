/* imported.h: an ONNX file as a session's model. */
#ifndef SC_IMPORTED_H
#define SC_IMPORTED_H

#include "train/session.h"

static inline bool sc_is_onnx_path(const char *model) {
    return model && sc_path_ends_with(model, ".onnx") && !sc_path_is_folder(model);
}

extern const sc_builtin sc_model_imported; /* its recipe; it has no `build` */

scull_status sc_open_imported(sc_session *s); /* unless it is open already */
/* imported_rate.c. Before the settings are completed: may lower the default rate. */
scull_status sc_suit_rate_to_imported(sc_session *s);
/* Its input for a language model's tokens; or NULL. */
const struct sc_onnx_value *sc_token_input(const sc_session *s);
/* Opens the model, and tells the request what it reads. */
scull_status sc_request_for_imported(sc_session *s, sc_data_request *request);
/* With no data: a schema from what the file declares. */
scull_status sc_use_declared_inputs(sc_session *s);
/* That of the first output, for the schema's inputs. */
scull_status sc_imported_output_type(sc_session *s, scull_operand *type);
/* Adds the schema's inputs to the graph, and feeds them to the model. */
scull_status sc_feed_imported(sc_session *s, scull_graph *g);
/* The first output, or the logits where that is the probabilities that the loss would compute. */
scull_value *sc_scored_output(sc_session *s, scull_graph *g, sc_loss loss);
/* Those two together. *output has the session's shape for it. */
scull_status sc_build_imported(sc_session *s, scull_graph *g, scull_value **output);

/* predict_onnx.c: writes the outputs of the file that the setting "model" names. */
scull_status sc_predict_with_onnx(sc_session *s, const char *path);

#endif
