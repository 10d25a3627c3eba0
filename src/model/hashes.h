/* hashes.h: hashes by which replicas tell that they train the same model. */
#ifndef SC_HASHES_H
#define SC_HASHES_H

#include "base/host.h"

/* Each is of all that the loss and the statistics depend on. A graph may be written for its own
 * replica's number of samples, so two graphs' details can be compared only if their inputs agree.
 */
enum {
    SC_STRUCTURE, /* the ops, and what each reads */
    SC_INPUT_SHAPES,
    SC_DETAILS, /* those ops' shapes, attributes and constants */
    SC_GRAPH_HASHES
};
scull_status sc_hash_graph(const scull_model *model, uint64_t hashes[SC_GRAPH_HASHES]);
/* Of the present values of one of the model's weights. */
scull_status sc_hash_weight(scull_model *model, int64_t index, uint64_t *hash);

#endif
