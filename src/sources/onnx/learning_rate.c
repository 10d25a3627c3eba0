/* learning_rate.c: the default for an imported model. The usual one undoes what a large model has
 * learnt, unless batch norm keeps its scales. */
#include "base/list.h"
#include "onnx/head.h"
#include "onnx/revise/revise.h"
#include "sources/onnx/onnx_source.h"

#define FOR_TRANSFORMERS "0.00005"
#define FOR_FINE_TUNING "0.0001"
enum { LARGE = 1000000 }; /* trained numbers below the head */

typedef struct survey {
    int64_t trained;
    bool has_attention, has_convolution, has_batch_norm;
    bool is_untrained; /* a norm's scale is still all ones */
} survey;

static bool is_named_in(const char *list, const sc_onnx_value *x) {
    for (sc_entry pattern; sc_next_entry(&list, ',', &pattern);)
        if (sc_onnx_matches(pattern.chars, x)) return true;
    return false;
}

static bool is_trained(const sc_config *config, const sc_onnx_value *x) {
    const char *chosen = config->parameters.trained;
    return (chosen ? is_named_in(chosen, x) : !x->is_frozen) &&
           !is_named_in(config->parameters.frozen, x);
}

/* Spelt out, it is a product with a softmax, which may be masked or dropped on the way. */
static bool is_attention(const sc_onnx_node *node) {
    if (sc_onnx_is(node, "Attention|MultiHeadAttention|GroupQueryAttention")) return true;
    if (!sc_onnx_is(node, "MatMul|Einsum")) return false;
    for (int64_t input = 0; sc_onnx_input_of(node, input); input = sc_onnx_is(node, "Where") * 2) {
        node = node->in[input]->producer;
        if (!sc_onnx_is(node, "Identity|Cast|Reshape|Expand|Dropout|Where|Mul")) break;
    }
    return sc_onnx_is(node, "Softmax");
}

static survey survey_of(const sc_model_source *s, const sc_onnx_value *head) {
    scull_onnx *onnx = sc_onnx_of(s);
    survey found = {0};
    for (int64_t i = 0; i < onnx->values.count; i++) {
        const sc_onnx_value *x = onnx->values.items[i];
        found.has_attention |= is_attention(x->producer);
        found.has_convolution |= sc_onnx_is(x->producer, "Conv");
        found.has_batch_norm |= x->kind == SC_ONNX_STATISTIC;
        if (x->kind != SC_ONNX_PARAMETER || x == head || !is_trained(s->config, x)) continue;
        found.trained += sc_elements(&x->type);
        found.is_untrained |=
            sc_elements(&x->type) > 1 && sc_onnx_at(x, 0) == 1 && sc_onnx_repeats(x, 1);
    }
    found.is_untrained &= !s->config->model.init;
    return found;
}

const char *sc_onnx_learning_rate(const sc_model_source *s) {
    const sc_config *config = s->config;
    bool is_adamw = !sc_is_set(config, SC_OPTION_OPTIMIZER) || sc_steps_like_adamw(config);
    if (config->lora.rank || !is_adamw) return NULL;
    sc_onnx_head head = {0};
    bool has_new_head = config->model.has_new_head || s->schema->has_new_head;
    if (has_new_head && sc_onnx_find_head(sc_onnx_of(s), &head)) return NULL; /* refused later */
    survey model = survey_of(s, head.weight);
    if (model.trained < LARGE) return NULL;
    if (model.has_attention && !model.is_untrained) return FOR_TRANSFORMERS;
    bool is_tuned = has_new_head || (model.has_convolution && !model.is_untrained);
    return is_tuned && !model.has_batch_norm ? FOR_FINE_TUNING : NULL;
}
