/* logits.c: a classifier often ends in probabilities or a label. A loss needs what comes before. */
#include "onnx/revise/revise.h"

static const sc_onnx_value *input_of(const sc_onnx_value *value, const char *ops, int64_t input) {
    const sc_onnx_node *node = value ? value->producer : NULL;
    return sc_onnx_is(node, ops) ? sc_onnx_input_of(node, input) : NULL;
}

static const sc_onnx_value *before(const sc_onnx_value *value, const char *ops) {
    while (input_of(value, ops, 0)) value = input_of(value, ops, 0);
    return value;
}

/* scikit-learn gives two classes the probabilities [1 - p, p]. */
static const sc_onnx_value *second_of_two(const sc_onnx_value *value) {
    const sc_onnx_value *p = input_of(value, "Concat", 1);
    bool is_pair = p && value->producer->input_count == 2 &&
                   input_of(input_of(value, "Concat", 0), "Sub", 1) == p;
    return is_pair ? p : value;
}

void sc_onnx_find_logits(sc_revision *r) {
    sc_onnx_ending *ending = &r->onnx->ending;
    const sc_onnx_value *value = r->onnx->outputs.items[0];
    if (r->options.keep & SCULL_ONNX_KEEP_ENDING) return;
    const sc_onnx_value *label = before(value, "Identity|Cast|Reshape|Squeeze");
    if (input_of(label, "ArrayFeatureExtractor", 1)) {
        ending->labels = input_of(label, "ArrayFeatureExtractor", 0);
        label = before(input_of(label, "ArrayFeatureExtractor", 1), "Identity|Cast|Reshape");
    }
    if (input_of(label, "ArgMax", 0)) {
        ending->logits = value = input_of(label, "ArgMax", 0);
        ending->op = "ArgMax", ending->axis = sc_onnx_first_int(label->producer, "axis", 0);
    }
    value = second_of_two(before(value, "Identity|ZipMap"));
    if (!input_of(value, "Softmax|LogSoftmax|Sigmoid", 0)) return;
    const sc_onnx_node *node = value->producer;
    ending->logits = node->in[0], ending->probabilities = value;
    ending->op = node->op,
    ending->axis = sc_onnx_first_int(node, "axis", node->version < 13 ? 1 : -1);
}
