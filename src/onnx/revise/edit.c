/* edit.c: new nodes and constants for a model. */
#include "onnx/revise/revise.h"
#include "onnx/translate.h"

#include <stdio.h>

bool sc_onnx_is_tensor(const sc_onnx_value *value) {
    return value && value->kind >= SC_ONNX_CONSTANT && sc_is_float(value->type.dtype) &&
           sc_elements(&value->type);
}

bool sc_onnx_is_outermost(const sc_onnx_node *node) {
    return node->source && !node->first_branch && node->out[0] && *node->out[0]->name != '#';
}

void *sc_onnx_kept(sc_revision *r, int64_t count, size_t size) {
    if (r->status) return NULL;
    void *memory = sc_region_alloc(&r->onnx->store.region, (size_t)count, size);
    if (!memory) r->status = SCULL_ERR_MEMORY;
    return memory;
}

const char *sc_onnx_format(sc_revision *r, const char *format, ...) {
    char text[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    char *kept = sc_onnx_kept(r, (int64_t)strlen(text) + 1, 1);
    return kept ? memcpy(kept, text, strlen(text) + 1) : "";
}

void sc_onnx_note(sc_revision *r, const char *text) {
    if (!r->status && !SC_ONNX_APPEND(r->onnx, r->onnx->notes, text)) r->status = SCULL_ERR_MEMORY;
}

void sc_onnx_remake(sc_revision *r, sc_onnx_node *node, const char *op, sc_onnx_value *a,
                    sc_onnx_value *b) {
    sc_onnx_value **in = sc_onnx_kept(r, 2, sizeof(sc_onnx_value *));
    if (!in) return;
    in[0] = a, in[1] = b;
    node->op = op, node->version = SC_NEWEST_OPSET;
    node->in = in, node->input_count = b ? 2 : 1, node->attribute_count = 0;
}

void sc_onnx_compute(sc_revision *r, sc_onnx_value *value, const char *op, sc_onnx_value *a,
                     sc_onnx_value *b) {
    sc_onnx_node *node;
    if (r->status || (r->status = sc_onnx_add_node(r->onnx, op, b ? 2 : 1, 1, &node))) return;
    node->in[0] = a;
    if (b) node->in[1] = b;
    node->out[0] = value;
    value->kind = SC_ONNX_COMPUTED;
    value->producer = node;
}

static sc_onnx_value *new_value(sc_revision *r) {
    sc_onnx_value *value = NULL;
    if (!r->status) r->status = sc_onnx_add_value(r->onnx, NULL, &value);
    return r->status ? NULL : value;
}

sc_onnx_value *sc_onnx_make(sc_revision *r, const char *op, sc_onnx_value *a, sc_onnx_value *b) {
    sc_onnx_value *value = new_value(r);
    sc_onnx_compute(r, value, op, a, b);
    return r->status ? NULL : value;
}

void sc_onnx_replace_uses(sc_revision *r, int64_t count, const sc_onnx_value *old,
                          sc_onnx_value *new) {
    for (int64_t n = 0; n < count && !r->status; n++)
        for (int64_t i = 0; i < r->onnx->nodes.items[n]->input_count; i++)
            if (r->onnx->nodes.items[n]->in[i] == old) r->onnx->nodes.items[n]->in[i] = new;
}

void sc_onnx_set_axis(sc_revision *r, sc_onnx_value *result, int64_t axis) {
    struct {
        sc_onnx_attribute attribute;
        int64_t axis;
    } *both = sc_onnx_kept(r, 1, sizeof *both);
    if (!both) return;
    both->axis = axis;
    both->attribute = (sc_onnx_attribute){"axis", 1, .ints = &both->axis};
    result->producer->attributes = &both->attribute;
    result->producer->attribute_count = 1;
}

sc_onnx_value *sc_onnx_constant_of(sc_revision *r, scull_operand type, const void *data) {
    type = sc_dense(type.dtype, type.rank, type.shape);
    void *copy = sc_onnx_kept(r, sc_bytes(&type), 1);
    sc_onnx_value *value = new_value(r);
    if (!value) return NULL;
    value->kind = SC_ONNX_CONSTANT;
    value->type = type;
    value->data = memcpy(copy, data, (size_t)sc_bytes(&type));
    return value;
}

sc_onnx_value *sc_onnx_vector(sc_revision *r, int64_t count, const int64_t *items) {
    return sc_onnx_constant_of(r, sc_dense(SCULL_I64, 1, &count), items);
}

sc_onnx_value *sc_onnx_dim(sc_revision *r, sc_onnx_value *x, int64_t axis) {
    sc_onnx_value *shape = sc_onnx_make(r, "Shape", x, NULL);
    return sc_onnx_make(r, "Gather", shape,
                        sc_onnx_constant_of(r, sc_dense(SCULL_I64, 0, NULL), &axis));
}

sc_onnx_value *sc_onnx_shape_with(sc_revision *r, scull_operand t, int32_t axis,
                                  sc_onnx_value *dim) {
    int64_t place[SCULL_MAX_RANK] = {0};
    place[axis] = 1;
    t.shape[axis] = 0;
    sc_onnx_value *placed = sc_onnx_make(r, "Mul", sc_onnx_vector(r, t.rank, place), dim);
    return sc_onnx_make(r, "Add", placed, sc_onnx_vector(r, t.rank, t.shape));
}
