/* weights.c: what a graph must know of an imported model's weights before any plan is made. */
#include "graph/ops/ops.h"
#include "onnx/onnx.h"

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

sc_blob sc_onnx_file_of(const scull_onnx *onnx, const void *data) {
    for (int64_t i = 0; i < onnx->store.blob_count; i++) {
        sc_blob file = onnx->store.blobs[i];
        if ((uintptr_t)data - (uintptr_t)file.data < (uintptr_t)file.size) return file;
    }
    return (sc_blob){0};
}
