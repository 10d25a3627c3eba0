/* checks.c: what the direct calls' builders ask of their tensors. */
#include "direct/call.h"

#include <stdio.h>

void sc_call_need(scull_graph *g, const sc_call *call, bool holds, scull_status status,
                  const sc_node *x, const char *wanted, ...) {
    if (holds) return;
    char text[SC_MESSAGE_SIZE / 2];
    va_list args;
    va_start(args, wanted);
    vsnprintf(text, sizeof text, wanted, args);
    va_end(args);
    sc_refuse(g, status, "%s: %s is %s, but must be %s", call->name, x->name,
              sc_text_of(&x->type).chars, text);
}

void sc_call_need_like(scull_graph *g, const sc_call *call, const sc_node *x,
                       const scull_operand *type) {
    sc_call_need(g, call, sc_same_shape(&x->type, type), SCULL_ERR_SHAPE, x, "%s",
                 sc_text_of(type).chars);
    sc_call_need(g, call, x->type.dtype == type->dtype, SCULL_ERR_TYPE, x, "%s",
                 sc_text_of(type).chars);
}

sc_node *sc_call_scalar(scull_graph *g, const sc_call *call, sc_node *x) {
    sc_call_need(g, call, sc_elements(&x->type) == 1, SCULL_ERR_SHAPE, x, "of one element");
    return scull_reshape(g, x, 0, NULL);
}

sc_node *sc_call_float_scalar(scull_graph *g, const sc_call *call, sc_node *x) {
    sc_call_need(g, call, sc_is_float(x->type.dtype), SCULL_ERR_TYPE, x, "of a float type");
    return sc_call_scalar(g, call, x);
}

sc_node *sc_call_flag(scull_graph *g, const sc_call *call, sc_node *x) {
    return x ? scull_cast(g, sc_call_scalar(g, call, x), SCULL_BOOL)
             : scull_scalar(g, SCULL_BOOL, 0);
}

void sc_call_set_scalar(scull_graph *g, const sc_call *call, sc_node *to, sc_node *value) {
    sc_call_scalar(g, call, to);
    sc_assign(g, to, sc_reshape_as(g, scull_cast(g, value, to->type.dtype), &to->type));
}
