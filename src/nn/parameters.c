#include "nn/parameters.h"

#include "base/unknowns.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

const char *sc_member_name(scull_graph *g, const char *layer, const char *member) {
    size_t size = sc_failed(g) ? 0 : strlen(layer) + strlen(member) + 2;
    char *name = sc_graph_alloc(g, (int64_t)size, 1);
    if (name) snprintf(name, size, "%s.%s", layer, member);
    return name;
}

sc_node *sc_shared_weight(scull_graph *g, sc_declarer *declare, const char *name,
                          sc_node *initial) {
    sc_node *known = scull_lookup(g, name);
    if (!known) return declare(g, name, initial);
    if (known->type.dtype != initial->type.dtype || !sc_same_shape(&known->type, &initial->type))
        return sc_refuse(g, SCULL_ERR_SHAPE,
                         "%s exists, but this layer needs %s; give the layer another name",
                         sc_describe(known).chars, sc_describe(initial).chars);
    return known;
}

sc_node *sc_drawn_weight(scull_graph *g, const char *layer, const char *member,
                         const scull_operand *type, double fan_in) {
    const char *name = sc_member_name(g, layer, member);
    double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    sc_node *initial = /* a name is drawn once, and a second use needs just the type */
        scull_lookup(g, name)
            ? sc_fill(g, type, 0)
            : scull_uniform(g, name, type->dtype, type->rank, type->shape, -bound, bound);
    return sc_shared_weight(g, scull_parameter, name, initial);
}

int64_t sc_input_width(scull_graph *g, const char *op, const char *name, sc_node *x, int32_t axis,
                       const char *what) {
    if (!sc_checked_name(g, op, name)) return 0;
    if (!sc_is_float(x->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE,
                  "%s '%s': it got %s, but a float type is needed; convert it with scull_cast", op,
                  name, sc_describe(x).chars);
    if (axis < 0 || axis >= x->type.rank || x->type.shape[axis] < 0)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': it got %s, but needs %s", op, name,
                  sc_describe(x).chars, what);
    return sc_failed(g) ? 0 : x->type.shape[axis];
}

void sc_need_size(scull_graph *g, const char *op, const char *name, const char *what,
                  int64_t size) {
    if (size < 0 && g && g->unknowns.count && size <= sc_unknown_dim(0) / 2)
        sc_refuse(
            g, SCULL_ERR_SHAPE,
            "%s '%s': %s depends on an unknown dimension, but weights need a size that is known",
            op, name, what);
    if (size < 0)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': %s is %" PRId64 ", but must be 0 or more", op, name,
                  what, size);
}

sc_node *sc_by_channel(scull_graph *g, sc_node *vector, const sc_node *x) {
    scull_operand type = x->type;
    for (int32_t i = 0; i < type.rank; i++) type.shape[i] = i == 1 ? vector->type.shape[0] : 1;
    return sc_reshape_as(g, vector, &type);
}

sc_node *sc_filled_weight(scull_graph *g, const char *layer, const char *member, scull_dtype dtype,
                          int64_t count, double value) {
    sc_node *initial = scull_full(g, dtype, 1, &count, value);
    return sc_shared_weight(g, scull_parameter, sc_member_name(g, layer, member), initial);
}
