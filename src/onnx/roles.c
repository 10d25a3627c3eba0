/* roles.c: which tensors are parameters or statistics, by how they are used. */
#include "onnx/translate.h"

static sc_onnx_value *origin_of(sc_onnx_value *value) {
    while (value && value->producer && value->producer->input_count &&
           sc_index_in("Identity|Transpose|Reshape|Unsqueeze|Expand|Cast|Slice|Concat",
                       value->producer->op) >= 0)
        value = value->producer->in[0];
    return value;
}

scull_status sc_onnx_choose_roles(scull_onnx *onnx) {
    for (int64_t n = 0; n < onnx->nodes.count; n++) {
        const sc_onnx_node *node = onnx->nodes.items[n];
        bool is_layer =
            sc_index_in("MatMul|Gemm|Einsum|Conv|ConvTranspose|PRelu|LSTM|GRU", node->op) >= 0 ||
            strstr(node->op, "Normalization");
        if (!is_layer && sc_index_in("Add|Mul|Gather", node->op) < 0) continue;
        for (int64_t i = 0; i < node->input_count; i++) {
            bool is_running = i > 2 && !strcmp(node->op, "BatchNormalization");
            sc_onnx_value *value = is_running ? node->in[i] : origin_of(node->in[i]);
            if (!value || value->kind != SC_ONNX_CONSTANT || !sc_is_float(value->type.dtype) ||
                !(is_layer ? value->type.rank : sc_elements(&value->type) > 1))
                continue;
            value->kind = is_running ? SC_ONNX_STATISTIC : SC_ONNX_PARAMETER;
        }
    }
    return SCULL_OK;
}
