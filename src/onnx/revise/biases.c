/* biases.c: PyTorch's newer exporter drops a bias of zeros from a Gemm or a convolution, and most
 * models start with such. The layer's call still names it. */
#include "onnx/revise/revise.h"

enum { WIDEST = 1 << 22 }; /* a computed weight's shape is only the file's claim */

/* Of the layer's outputs; below 1 if its weight does not tell. */
static int64_t width_of(const sc_onnx_node *layer) {
    const scull_operand *weight = &layer->in[1]->type;
    if (weight->rank < 2) return 0;
    if (sc_onnx_is(layer, "Conv")) return weight->shape[0];
    if (sc_onnx_is(layer, "Gemm")) return weight->shape[!sc_onnx_first_int(layer, "transB", 0)];
    int64_t groups = sc_onnx_first_int(layer, "group", 1), each = weight->shape[1];
    return groups > 0 && each > 0 && each <= WIDEST / groups ? groups * each : 0;
}

/* The file has it already if another layer reads it, and so does a layer's second call. */
static sc_onnx_value *zeros_called(sc_revision *r, const char *name, scull_operand type) {
    sc_onnx_value *bias = sc_onnx_find(r->onnx, name);
    if (bias)
        return sc_onnx_is_tensor(bias) && sc_same_shape(&bias->type, &type) &&
                       sc_onnx_repeats(bias, 1) && sc_onnx_at(bias, 0) == 0
                   ? bias
                   : NULL;
    const void *zeros = sc_onnx_kept(r, sc_bytes(&type), 1);
    if (r->status || (r->status = sc_onnx_add_value(r->onnx, name, &bias))) return NULL;
    bias->kind = SC_ONNX_CONSTANT, bias->marked_kind = SC_ONNX_PARAMETER;
    bias->type = type, bias->data = zeros;
    bias->is_restored = true;
    return bias;
}

void sc_onnx_restore_bias(sc_revision *r, sc_onnx_node *layer, const char *name) {
    if (layer->input_count != 2 || !layer->in[1] || !sc_onnx_is_outermost(layer)) return;
    const sc_onnx_value *weight = layer->in[1];
    int64_t width = width_of(layer);
    if (width < 1 || width > WIDEST || !sc_is_float(weight->type.dtype)) return;
    sc_onnx_value *bias = zeros_called(r, name, sc_dense(weight->type.dtype, 1, &width));
    sc_onnx_value **in = sc_onnx_kept(r, 3, sizeof(sc_onnx_value *));
    if (!bias || !in) return;
    in[0] = layer->in[0], in[1] = layer->in[1], in[2] = bias;
    layer->in = in, layer->input_count = 3;
    sc_onnx_rewiring rewiring = {layer->out[0]->name, 2, bias};
    if (!SC_ONNX_APPEND(r->onnx, r->onnx->rewirings, rewiring)) r->status = SCULL_ERR_MEMORY;
}
