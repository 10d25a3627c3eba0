/* call.c: what the rules share: a node's attributes and operands, checked, and small builders. */
#include "onnx/translate.h"

#include <stdio.h>

#define LARGEST_SIZE ((int64_t)1 << 40)

static scull_graph *graph_of(const sc_onnx_call *c) { return c->translation->evaluator.g; }

void sc_onnx_refuse(sc_onnx_call *c, const char *format, ...) {
    char fault[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(fault, sizeof fault, format, args);
    va_end(args);
    sc_refuse(graph_of(c), SCULL_ERR_DATA, "%s", fault);
}

bool sc_onnx_need_rank(sc_onnx_call *c, const sc_node *x, int32_t least, int32_t most) {
    return sc_onnx_need(c, x->type.rank >= least && x->type.rank <= most,
                        "it got %s, but needs from %d to %d axes", sc_describe(x).chars, least,
                        most);
}

sc_node *sc_onnx_failed(sc_onnx_call *c) { return sc_checked(graph_of(c), c->node->op, NULL); }

bool sc_onnx_wants(const sc_onnx_call *c, int64_t output) {
    return output < c->node->output_count && c->node->out[output];
}

bool sc_onnx_is_frozen(const sc_onnx_call *c, int64_t input) {
    const sc_node *given = c->translation->given[c->node->in[input]->id];
    if (!given || c->node->in[input]->kind != SC_ONNX_PARAMETER || given->op->kind != SC_VARIABLE)
        return false;
    const sc_declaration *d = &c->translation->declarations[sc_slot_of(given) - SC_CONTROL_SLOTS];
    return (d->has_own_mode || !c->node->in[input]->is_frozen) && sc_keeps_statistics(d);
}

/* ---- Attributes ---- */

int64_t sc_onnx_int(sc_onnx_call *c, const char *name, int64_t otherwise) {
    const sc_onnx_attribute *a = sc_onnx_attribute_of(c->node, name);
    return a && sc_onnx_need(c, a->ints && a->count == 1, "its %s must be one integer", name)
               ? a->ints[0]
               : otherwise;
}

double sc_onnx_real(sc_onnx_call *c, const char *name, double otherwise) {
    const sc_onnx_attribute *a = sc_onnx_attribute_of(c->node, name);
    return a && sc_onnx_need(c, a->reals && a->count == 1, "its %s must be one float", name)
               ? a->reals[0]
               : otherwise;
}

const char *sc_onnx_text(sc_onnx_call *c, const char *name, const char *otherwise) {
    const sc_onnx_attribute *a = sc_onnx_attribute_of(c->node, name);
    return a && sc_onnx_need(c, a->texts && a->count == 1, "its %s must be one string", name)
               ? a->texts[0]
               : otherwise;
}

int32_t sc_onnx_axis(sc_onnx_call *c, int64_t axis, int32_t rank) {
    if (!sc_onnx_need(c, axis >= -rank && axis < rank, "there is no axis %" PRId64 " among %d",
                      axis, rank))
        return 0;
    return (int32_t)(axis < 0 ? axis + rank : axis);
}

uint32_t sc_onnx_axes(sc_onnx_call *c, sc_ints axes, int32_t rank) {
    uint32_t bits = 0;
    for (int64_t i = 0; i < axes.count; i++) {
        uint32_t bit = 1u << sc_onnx_axis(c, axes.items[i], rank);
        sc_onnx_need(c, !(bits & bit), "the axis %" PRId64 " is named twice", axes.items[i]);
        bits |= bit;
    }
    return bits;
}

/* ---- Operands that decide shapes ---- */

const void *sc_onnx_constant(sc_onnx_call *c, sc_node *x) {
    return x->source ? NULL : sc_onnx_evaluate(&c->translation->evaluator, x);
}

static const char *known(sc_onnx_call *c, int64_t input) {
    const char *data = sc_onnx_evaluate(&c->translation->evaluator, c->in[input]);
    if (!data)
        sc_refuse(graph_of(c), SCULL_ERR_UNSUPPORTED,
                  "its input %" PRId64 " must be known before the model runs: it may follow by "
                  "arithmetic from constants, shapes and inputs, but not from weights or layers",
                  input);
    return data;
}

double sc_onnx_element(sc_onnx_call *c, int64_t input, int64_t index) {
    if (sc_failed(graph_of(c))) return 0;
    const scull_operand *type = &c->in[input]->type;
    if (!sc_onnx_need(c, index < sc_elements(type), "its input %" PRId64 ", %s, is too short",
                      input, sc_text_of(type).chars))
        return 0;
    const char *data = known(c, input);
    return data ? sc_load_real(type->dtype, data + index * sc_dtype_bytes(type->dtype)) : 0;
}

sc_ints sc_onnx_ints(sc_onnx_call *c, int64_t input, const char *attribute) {
    if (input < 0 || !c->in[input]) {
        const sc_onnx_attribute *a = attribute ? sc_onnx_attribute_of(c->node, attribute) : NULL;
        bool is_sound = a && sc_onnx_need(c, a->ints, "its %s must be integers", attribute);
        return is_sound ? (sc_ints){a->count, a->ints} : (sc_ints){0};
    }
    const scull_operand *type = &c->in[input]->type;
    sc_onnx_need(c, sc_is_integer(type->dtype), "its input %" PRId64 " is %s, but must be integers",
                 input, sc_text_of(type).chars);
    const char *data = known(c, input);
    int64_t *items = sc_graph_alloc(graph_of(c), sc_elements(type), sizeof *items);
    if (!items) return (sc_ints){0};
    for (int64_t i = 0; i < sc_elements(type); i++)
        items[i] = sc_load_integer(type->dtype, data + i * sc_dtype_bytes(type->dtype));
    return (sc_ints){sc_elements(type), items};
}

sc_ints sc_onnx_sizes(sc_onnx_call *c, int64_t input, const char *attribute, int64_t least) {
    sc_ints sizes = sc_onnx_ints(c, input, attribute);
    least = sc_max(least, -LARGEST_SIZE);
    for (int64_t i = 0; i < sizes.count; i++)
        if (!sc_onnx_need(c, sizes.items[i] >= least && sizes.items[i] <= LARGEST_SIZE,
                          "%" PRId64 " is among its %s, which must be from %" PRId64 " to 2^40",
                          sizes.items[i], attribute ? attribute : "sizes", least))
            return (sc_ints){0};
    return sizes;
}

/* ---- Builders ---- */
