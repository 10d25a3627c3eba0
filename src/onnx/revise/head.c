#include "onnx/head.h"

#include "base/random.h"
#include "formats/quote.h"
#include "onnx/revise/revise.h"

#include <math.h>

/* What may lie between a head and the logits. */
#define PASSED                                                                                     \
    "Identity|Cast|Flatten|Reshape|Squeeze|Unsqueeze|Transpose|Dropout|Relu|GlobalAveragePool|"    \
    "ReduceMean|Resize"

static bool is_parameter(const sc_onnx_value *value) {
    return value && value->kind == SC_ONNX_PARAMETER;
}

static const sc_onnx_node *producer_of(const sc_onnx_value *value) {
    return value ? value->producer : NULL;
}

static bool is_shared(const scull_onnx *onnx, const sc_onnx_value *value) {
    int64_t readers = 0;
    for (int64_t n = 0; n < onnx->nodes.count && value; n++)
        for (int64_t i = 0; i < onnx->nodes.items[n]->input_count; i++)
            readers += onnx->nodes.items[n]->in[i] == value;
    return readers > 1;
}

static bool take_layer(const sc_onnx_node *layer, sc_onnx_head *head) {
    bool is_conv = sc_onnx_is(layer, "Conv");
    if (is_conv ? sc_onnx_first_int(layer, "group", 1) != 1 : !sc_onnx_is(layer, "Gemm|MatMul"))
        return false;
    head->weight = sc_onnx_input_of(layer, 1);
    head->axis = !is_conv && !sc_onnx_first_int(layer, "transB", 0);
    const sc_onnx_node *turn = producer_of(head->weight);
    if (!is_conv && sc_onnx_is(turn, "Transpose")) {
        head->weight = sc_onnx_input_of(turn, 0);
        head->axis ^= sc_onnx_first_int(turn, "perm", 1) == 1;
    }
    if (sc_onnx_input_of(layer, 2) && head->bias) return false;
    if (sc_onnx_input_of(layer, 2)) head->bias = sc_onnx_input_of(layer, 2);
    return is_parameter(head->weight) && (!head->bias || is_parameter(head->bias)) &&
           (is_conv ? head->weight->type.rank > 2 : head->weight->type.rank == 2);
}

scull_status sc_onnx_find_head(scull_onnx *onnx, sc_onnx_head *head) {
    /* After this joint, a file that Scull wrote only gives the result its unit. */
    const sc_onnx_value *y = sc_onnx_find(onnx, SC_ONNX_JOINT "output");
    if (!y) y = onnx->ending.op ? onnx->ending.logits : onnx->outputs.items[0];
    const sc_onnx_node *node = y->producer;
    *head = (sc_onnx_head){0};
    while (sc_onnx_is(node, PASSED)) node = producer_of(sc_onnx_input_of(node, 0));
    const sc_onnx_node *last = node;
    if (sc_onnx_is(node, "Add")) {
        bool bias_leads = is_parameter(sc_onnx_input_of(node, 0));
        head->bias = sc_onnx_input_of(node, !bias_leads);
        node = producer_of(sc_onnx_input_of(node, bias_leads));
    }
    if (!take_layer(node, head))
        return sc_fail(
            onnx->host, SCULL_ERR_UNSUPPORTED,
            "%s: its first output comes from %s, but a head that can be replaced is a "
            "Gemm, MatMul or Conv with trainable weights; export it with such a last layer",
            onnx->path, last ? sc_onnx_describe(last).chars : "no node");
    if (is_shared(onnx, head->weight) || is_shared(onnx, head->bias))
        return sc_fail(
            onnx->host, SCULL_ERR_UNSUPPORTED,
            "%s: its head shares '%s' with another layer, so it cannot be replaced", onnx->path,
            sc_printable_of((is_shared(onnx, head->bias) ? head->bias : head->weight)->name).chars);
    return SCULL_OK;
}

static scull_status draw(scull_onnx *onnx, sc_onnx_value *tensor, int32_t axis, int64_t outputs,
                         double bound, uint64_t seed) {
    scull_operand type = tensor->type;
    type.shape[axis] = outputs;
    type = sc_dense(type.dtype, type.rank, type.shape);
    int64_t bytes = sc_dtype_bytes(type.dtype);
    char *data = sc_region_alloc(&onnx->store.region, (size_t)sc_elements(&type), (size_t)bytes);
    if (!data) return SCULL_ERR_MEMORY;
    uint32_t stream = sc_stream_of(tensor->name);
    for (int64_t i = 0; i < sc_elements(&type); i++) {
        double unit = (sc_random_bits(seed, (uint64_t)i, 0, stream) + 0.5) * 0x1p-15 - 1;
        sc_store_real(type.dtype, data + i * bytes, unit * bound);
    }
    tensor->type = type, tensor->data = data, tensor->reason = "the new head's";
    tensor->is_frozen = false, tensor->doubt = NULL;
    return SCULL_OK;
}

/* The constant may have other readers, and is a term of a sum where the batch was freed. */
static scull_status correct_reshape(scull_onnx *onnx, sc_onnx_node *node, int64_t old,
                                    int64_t outputs) {
    if (sc_onnx_is(producer_of(sc_onnx_input_of(node, 1)), "Add")) node = node->in[1]->producer;
    const sc_onnx_value *shape = sc_onnx_input_of(node, 1);
    int64_t dims[SCULL_MAX_RANK], rank = shape && shape->data ? sc_elements(&shape->type) : 0;
    if (!rank || rank > SCULL_MAX_RANK || shape->type.dtype != SCULL_I64) return SCULL_OK;
    memcpy(dims, shape->data, (size_t)rank * sizeof *dims);
    int64_t axis = rank - 1;
    while (axis && dims[axis] != old) axis--;
    if (!axis) return SCULL_OK;
    dims[axis] = outputs;
    sc_revision r = {.onnx = onnx};
    sc_onnx_value *corrected = sc_onnx_vector(&r, rank, dims);
    if (corrected) node->in[1] = corrected;
    return r.status;
}

/* The file's shapes for all that follows from the head have the old number of outputs. */
static scull_status correct_shapes(scull_onnx *onnx, sc_onnx_head head, int64_t old,
                                   int64_t outputs) {
    /* Each node may gain a constant. */
    bool *follows =
        sc_alloc(onnx->host, (size_t)(onnx->values.count + onnx->nodes.count), sizeof *follows);
    scull_status status = SCULL_OK;
    if (!follows) return SCULL_ERR_MEMORY;
    follows[head.weight->id] = true;
    for (int64_t n = 0; n < onnx->nodes.count && !status; n++) {
        sc_onnx_node *node = onnx->nodes.items[n];
        bool is_after = false;
        for (int64_t i = 0; i < node->input_count; i++)
            is_after |= node->in[i] && follows[node->in[i]->id];
        if (is_after && sc_onnx_is(node, "Reshape"))
            status = correct_reshape(onnx, node, old, outputs);
        for (int64_t i = 0; i < node->output_count && is_after; i++) {
            if (!node->out[i]) continue;
            scull_operand *type = &node->out[i]->type;
            follows[node->out[i]->id] = true;
            for (int32_t axis = 1; axis < type->rank; axis++)
                if (type->shape[axis] == old) type->shape[axis] = type->rank == 2 ? outputs : -1;
        }
    }
    sc_free(onnx->host, follows);
    return status;
}

scull_status sc_onnx_renew_head(scull_onnx *onnx, sc_onnx_head head, int64_t outputs,
                                uint64_t seed) {
    int64_t old = head.weight->type.shape[head.axis],
            fan_in = sc_elements(&head.weight->type) / old;
    double bound = 1 / sqrt((double)fan_in);
    onnx->has_new_head = true;
    SC_TRY(draw(onnx, head.weight, head.axis, outputs, bound, seed));
    if (head.bias && head.bias->type.rank) {
        int32_t axis = head.bias->type.rank - 1;
        while (axis && head.bias->type.shape[axis] != old) axis--;
        SC_TRY(draw(onnx, head.bias, axis, outputs, bound, seed));
    }
    return correct_shapes(onnx, head, old, outputs);
}
