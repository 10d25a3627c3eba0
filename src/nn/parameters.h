/* parameters.h: how layers name, draw and share their parameters. */
#ifndef SC_NN_PARAMETERS_H
#define SC_NN_PARAMETERS_H

#include "graph/ops/ops.h"

/* "LAYER.MEMBER"; NULL after an error. */
const char *sc_member_name(scull_graph *g, const char *layer, const char *member);

typedef scull_value *sc_declarer(scull_graph *g, const char *name, scull_value *initial);
/* The weight of that name if there is one, else a new one. */
sc_node *sc_shared_weight(scull_graph *g, sc_declarer *declare, const char *name, sc_node *initial);
/* Such a parameter, uniform within 1 / sqrt(fan_in). */
sc_node *sc_drawn_weight(scull_graph *g, const char *layer, const char *member,
                         const scull_operand *type, double fan_in);
/* Such a vector, all of one value. */
sc_node *sc_filled_weight(scull_graph *g, const char *layer, const char *member, scull_dtype dtype,
                          int64_t count, double value);

/* The dimension of x that sizes a layer's weights. `what` says what x must be. */
int64_t sc_input_width(scull_graph *g, const char *op, const char *name, sc_node *x, int32_t axis,
                       const char *what);
void sc_need_size(scull_graph *g, const char *op, const char *name, const char *what, int64_t size);
/* A vector, shaped to broadcast along axis 1 of x. */
sc_node *sc_by_channel(scull_graph *g, sc_node *vector, const sc_node *x);

#endif
