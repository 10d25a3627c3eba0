/* weights.c: what a graph must know of an imported model's weights before any plan is made. */
#include "graph/ops/ops.h"
#include "onnx/onnx.h"

#include <string.h>

static bool is_matrix_view(const sc_onnx_node *node) {
    return sc_onnx_is(node, "Transpose|Identity|Cast") && sc_onnx_input_of(node, 0);
}

static void note_use(scull_graph *g, const sc_onnx_node *node, int64_t input,
                     sc_node *const *given) {
    const sc_onnx_value *x = node->in[input];
    bool is_flipped = sc_onnx_first_int(node, input ? "transB" : "transA", 0), is_flipped_again;
    for (; x && !given[x->id] && is_matrix_view(x->producer); x = x->producer->in[0])
        is_flipped ^=
            sc_onnx_is(x->producer, "Transpose") && sc_onnx_first_int(x->producer, "perm", 1);
    int64_t index = x && given[x->id] ? sc_matrix_behind(given[x->id], &is_flipped_again) : -1;
    if (index >= 0)
        g->declarations.items[index].matrix_uses |=
            input < 2 && sc_onnx_is(node, "MatMul|Gemm")
                ? sc_product_use(input, is_flipped != is_flipped_again)
                : SC_OTHER_USE;
}

void sc_onnx_note_matrix_uses(scull_graph *g, const scull_onnx *onnx, const bool *reached,
                              sc_node *const *given) {
    for (int64_t id = 0; id < onnx->values.count && !sc_failed(g); id++) {
        const sc_onnx_node *node = onnx->values.items[id]->producer;
        if (!node || !reached[id] || given[id] || is_matrix_view(node)) continue;
        for (int64_t i = 0; i < node->input_count; i++)
            if (sc_onnx_reads(node, i)) note_use(g, node, i, given);
    }
}

typedef struct survey {
    const scull_onnx *onnx;
    sc_node *const *given;
    const bool *is_learnt;
    bool *behind; /* [values], as is the stack: scratch */
    const sc_onnx_value **stack;
} survey;

/* A single constant id makes a slice, and no lookup. */
static bool come_from_inputs_alone(const survey *s, const sc_onnx_value *ids) {
    bool varies = false;
    memset(s->behind, 0, (size_t)s->onnx->values.count * sizeof *s->behind);
    sc_onnx_reach(ids, s->given, s->behind, s->stack);
    for (int64_t id = 0; id < s->onnx->values.count; id++) {
        if (!s->behind[id] || !s->given[id]) continue;
        if (s->is_learnt[s->given[id]->id]) return false;
        varies |= s->given[id]->source != NULL;
    }
    return varies;
}

static uint8_t reading_by(const survey *s, const sc_onnx_node *node, int64_t input) {
    if (input < 2 && sc_onnx_is(node, "MatMul|Gemm|Conv")) return SC_NARROWED;
    const sc_node *table = input ? NULL : s->given[node->in[0]->id];
    return table && s->is_learnt[table->id] && sc_onnx_is(node, "Gather") &&
                   !sc_onnx_first_int(node, "axis", 0) && sc_onnx_input_of(node, 1) &&
                   come_from_inputs_alone(s, node->in[1])
               ? SC_LOOKED_UP
               : SC_READ_AS_IT_IS;
}

static bool is_transpose(const sc_onnx_node *node) {
    return sc_onnx_is(node, "Transpose") && sc_onnx_input_of(node, 0);
}

static void note_reading(const survey *s, const sc_onnx_value *x, uint8_t how, uint8_t *readings) {
    while (!s->given[x->id] && is_transpose(x->producer)) x = x->producer->in[0];
    if (s->given[x->id]) readings[s->given[x->id]->id] |= how;
}

bool sc_onnx_note_readings(const scull_onnx *onnx, const bool *reached, sc_node *const *given,
                           sc_node *const *taken, const bool *is_learnt, uint8_t *readings) {
    size_t count = (size_t)onnx->values.count;
    survey s = {onnx, given, is_learnt, sc_alloc(onnx->host, count, sizeof(bool)),
                sc_alloc(onnx->host, count, sizeof(sc_onnx_value *))};
    bool has_memory = s.behind && s.stack;
    for (size_t id = 0; has_memory && id < count; id++) {
        const sc_onnx_node *node = onnx->values.items[id]->producer;
        if (!node || !reached[id] || given[id]) continue;
        if (taken[id]) note_reading(&s, onnx->values.items[id], SC_READ_AS_IT_IS, readings);
        for (int64_t i = 0; !is_transpose(node) && i < node->input_count; i++)
            if (node->in[i] && sc_onnx_reads(node, i))
                note_reading(&s, node->in[i], reading_by(&s, node, i), readings);
    }
    sc_free(onnx->host, s.behind);
    sc_free(onnx->host, (void *)s.stack);
    return has_memory;
}

sc_blob sc_onnx_file_of(const scull_onnx *onnx, const void *data) {
    for (int64_t i = 0; i < onnx->store.blob_count; i++) {
        sc_blob file = onnx->store.blobs[i];
        if ((uintptr_t)data - (uintptr_t)file.data < (uintptr_t)file.size) return file;
    }
    return (sc_blob){0};
}
