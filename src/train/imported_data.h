/* imported_data.h: how data that is not arrays by name reaches an imported model. A file that Scull
 * exported tells in its metadata what the run did to its data, and the same is done again. */
#ifndef SC_IMPORTED_DATA_H
#define SC_IMPORTED_DATA_H

#include "onnx/onnx.h"
#include "train/session.h"

/* Keys of the metadata, besides SC_CLASSES_KEY. */
#define SC_COLUMNS_KEY "scull.columns"
#define SC_IMAGE_KEY "scull.image" /* how to resize */
#define SC_TABLE_KEY "scull.table" /* the run's schema */
#define SC_TOKENS_KEY "scull.tokens"

/* Completes the request. It may give the schema its classes, or all that it has. */
scull_status sc_follow_metadata(sc_session *s, sc_data_request *request);
bool sc_has_own_classes(const sc_session *s);
/* Whether the file itself scales what it is given, as pixels or a table's columns. */
bool sc_prepares_data(const sc_session *s);

/* A model with one input takes the data's one, whatever its name. NULL if there is none for it. */
const sc_onnx_value *sc_input_for(const sc_session *s, const sc_field *field);
/* Declares the inputs that a table's columns become, and feeds them to the model. */
void sc_feed_table(sc_session *s, scull_graph *g);
/* The value that a loss or a prediction starts from, where that is not the file's own output. */
const sc_onnx_value *sc_inner_output(const sc_session *s);

#endif
