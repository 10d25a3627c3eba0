/* logits.c: a classifier often ends in probabilities or a label. A loss needs what comes before. */
#include "formats/quote.h"
#include "onnx/revise/revise.h"

#define VIEWS "Identity|Cast|Reshape|Flatten|Squeeze|Unsqueeze|Transpose"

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

sc_onnx_ending sc_onnx_ending_of(const sc_onnx_value *value) {
    sc_onnx_ending ending = {0};
    const sc_onnx_value *label = before(value, "Identity|Cast|Reshape|Squeeze");
    if (input_of(label, "ArrayFeatureExtractor", 1)) {
        ending.labels = input_of(label, "ArrayFeatureExtractor", 0);
        label = before(input_of(label, "ArrayFeatureExtractor", 1), "Identity|Cast|Reshape");
    }
    if (input_of(label, "ArgMax", 0)) {
        ending.logits = value = input_of(label, "ArgMax", 0);
        ending.op = "ArgMax", ending.axis = sc_onnx_first_int(label->producer, "axis", 0);
    }
    value = second_of_two(before(value, "Identity|ZipMap"));
    const sc_onnx_value *unviewed = before(value, VIEWS);
    if (!input_of(unviewed, "Softmax|LogSoftmax|Sigmoid", 0)) return ending;
    const sc_onnx_node *node = unviewed->producer;
    ending.logits = node->in[0], ending.probabilities = value;
    ending.op = node->op;
    if (unviewed == value)
        ending.axis = sc_onnx_first_int(node, "axis", node->version < 13 ? 1 : -1);
    return ending;
}

/* Gives the logits the same views as the probabilities have, by copying those nodes. */
static scull_status view_logits(scull_onnx *onnx, const char *name) {
    const sc_onnx_node *view = onnx->ending.probabilities->producer;
    sc_onnx_value *result;
    SC_TRY(sc_onnx_add_value(onnx, name, &result));
    onnx->ending.logits = result;
    for (sc_onnx_node *copy; sc_onnx_is(view, VIEWS); result = copy->in[0]) {
        SC_TRY(sc_onnx_add_node(onnx, view->op, view->input_count, 1, &copy));
        memcpy(copy->in, view->in, (size_t)view->input_count * sizeof(sc_onnx_value *));
        copy->name = view->name, copy->domain = view->domain, copy->version = view->version;
        copy->attributes = view->attributes, copy->attribute_count = view->attribute_count;
        copy->out[0] = result, result->producer = copy;
        view = view->in[0]->producer;
        copy->in[0] = view->in[0];
        if (sc_onnx_is(view, VIEWS)) SC_TRY(sc_onnx_add_value(onnx, NULL, &copy->in[0]));
    }
    return SCULL_OK;
}

void sc_onnx_find_logits(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    if (r->options.keep & SCULL_ONNX_KEEP_ENDING) return;
    onnx->ending = sc_onnx_ending_of(onnx->outputs.items[0]);
    const sc_onnx_value *top = onnx->ending.probabilities;
    if (!top || !onnx->ending.logits || !sc_onnx_is(top->producer, VIEWS)) return;
    const char *name =
        sc_onnx_format(r, "%s, reshaped", sc_printable_of(onnx->ending.logits->name).chars);
    if (!r->status) r->status = view_logits(onnx, name);
}
