/* imported_rate.c: the default learning rate of an imported model. The usual one undoes what a
 * large model has learnt, unless batch norm keeps its scales. */
#include "onnx/head.h"
#include "onnx/revise/revise.h"
#include "train/imported.h"
#include "train/language.h"

#define TRANSFORMERS_RATE "0.00005"
#define FINE_TUNING_RATE "0.0001"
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

static bool is_trained(const sc_settings *settings, const sc_onnx_value *x) {
    const char *chosen = settings->text[SC_SET_TRAIN];
    return (chosen ? is_named_in(chosen, x) : !x->is_frozen) &&
           !is_named_in(settings->text[SC_SET_FREEZE], x);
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

static survey survey_of(const sc_session *s, const sc_onnx_value *head) {
    survey found = {0};
    for (int64_t i = 0; i < s->onnx->values.count; i++) {
        const sc_onnx_value *x = s->onnx->values.items[i];
        found.has_attention |= is_attention(x->producer);
        found.has_convolution |= sc_onnx_is(x->producer, "Conv");
        found.has_batch_norm |= x->kind == SC_ONNX_STATISTIC;
        if (x->kind != SC_ONNX_PARAMETER || x == head || !is_trained(&s->settings, x)) continue;
        found.trained += sc_elements(&x->type);
        found.is_untrained |=
            sc_elements(&x->type) > 1 && sc_onnx_at(x, 0) == 1 && sc_onnx_repeats(x, 1);
    }
    found.is_untrained &= !s->settings.text[SC_SET_INIT];
    return found;
}

scull_status sc_suit_rate_to_imported(sc_session *s) {
    const char *const *text = s->settings.text, *optimizer = text[SC_SET_OPTIMIZER];
    if (s->spec.model != &sc_model_imported || sc_has_tokenizer(s) || text[SC_SET_LR] ||
        text[SC_SET_LORA] || (optimizer && strcmp(optimizer, "adamw") != 0))
        return SCULL_OK;
    sc_onnx_head head = {0};
    bool has_new_head = text[SC_SET_NEW_HEAD] || s->schema.has_new_head;
    SC_TRY(sc_open_imported(s));
    if (has_new_head && sc_onnx_find_head(s->onnx, &head)) return SCULL_OK; /* refused later */
    survey model = survey_of(s, head.weight);
    if (model.trained < LARGE) return SCULL_OK;
    if (model.has_attention && !model.is_untrained)
        return sc_set(&s->settings, SC_SET_LR, TRANSFORMERS_RATE);
    bool is_tuned = has_new_head || (model.has_convolution && !model.is_untrained);
    return is_tuned && !model.has_batch_norm ? sc_set(&s->settings, SC_SET_LR, FINE_TUNING_RATE)
                                             : SCULL_OK;
}
