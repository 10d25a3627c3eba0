/* rules.c: the pieces of rules and builders that many ops share. */
#include "graph/ops/ops.h"

bool sc_broadcast_shapes(scull_operand *into, const scull_operand *other) {
    scull_operand both = {.dtype = into->dtype, .rank = (int32_t)sc_max(into->rank, other->rank)};
    for (int32_t back = 1; back <= both.rank; back++) {
        int64_t a = back <= into->rank ? into->shape[into->rank - back] : 1;
        int64_t b = back <= other->rank ? other->shape[other->rank - back] : 1;
        if (a != 1 && b != 1 && !sc_dims_fit(a, b)) return false;
        /* Of two unknowns, either may turn out to be 1. */
        both.shape[both.rank - back] = a == b || b == 1 ? a : a == 1 ? b : sc_max(sc_max(a, b), -1);
    }
    *into = both;
    return true;
}

void sc_need_float(scull_graph *g, const sc_node *n, const sc_node *x) {
    if (!sc_is_float(x->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE,
                  "%s: it got %s, but a float type is needed; convert it with scull_cast",
                  n->op->name, sc_describe(x).chars);
}

void sc_float_input(scull_graph *g, sc_node *n) { sc_need_float(g, n, n->in[0]); }

bool sc_elementwise(const sc_node *n, int32_t axis, int32_t *axes) {
    for (int32_t i = 0; i < n->input_count; i++) {
        int32_t own = axis + n->in[i]->type.rank - n->type.rank;
        if (own >= 0 && n->in[i]->type.shape[own] > 1) axes[i] = own;
    }
    return n->input_count && n->op->opcode != SCULL_OP_RANDOM;
}

void sc_need_numbers(scull_graph *g, const sc_node *n, const sc_node *x) {
    if (x->type.dtype == SCULL_BOOL)
        sc_refuse(g, SCULL_ERR_TYPE, "%s: it got %s, but needs numbers; convert it with scull_cast",
                  n->op->name, sc_describe(x).chars);
}

void sc_number_input(scull_graph *g, sc_node *n) { sc_need_numbers(g, n, n->in[0]); }

void sc_need_equal_types(scull_graph *g, const sc_node *n, const sc_node *a, const sc_node *b) {
    if (a->type.dtype != b->type.dtype)
        sc_refuse(g, SCULL_ERR_TYPE,
                  "%s: it got %s and %s, but needs one type; convert one with scull_cast",
                  n->op->name, sc_describe(a).chars, sc_describe(b).chars);
}

sc_node *sc_unary(scull_graph *g, const sc_op *op, sc_node *x) {
    return sc_add(g, op, {sc_checked(g, op->name, x)});
}

sc_node *sc_binary(scull_graph *g, const sc_op *op, sc_node *a, sc_node *b) {
    return sc_add(g, op, {sc_checked(g, op->name, a), sc_checked(g, op->name, b)});
}
