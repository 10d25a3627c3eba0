/* decoder.c: a decoder that was exported to generate text, one token at a time, takes what it has
 * cached so far. In training there is no past. */
#include "onnx/revise/revise.h"

bool sc_onnx_is_past(const sc_onnx_value *input) {
    return !strncmp(input->name, "past", 4) && input->type.rank == 4 &&
           sc_is_float(input->type.dtype) && input->type.shape[1] > 0 && input->type.shape[2] < 0 &&
           input->type.shape[3] > 0;
}

static sc_onnx_value *filled(sc_revision *r, scull_dtype dtype, double value) {
    char element[sizeof(double)];
    sc_store_real(dtype, element, value);
    return sc_onnx_constant_of(r, sc_dense(dtype, 0, NULL), element);
}

/* ONNX Runtime's model builder leaves the width of a past's heads open. The queries' weight has it.
 */
static void find_head_width(const sc_onnx_node *attention) {
    enum { PAST = 3, MOST_STEPS = 8 };
    int64_t heads = sc_onnx_first_int(attention, "num_heads", 0);
    bool is_packed = !sc_onnx_input_of(attention, 1); /* with the keys and the values */
    const sc_onnx_node *layer = attention;
    for (int i = 0; i < MOST_STEPS && layer && !sc_onnx_is(layer, "MatMul"); i++)
        layer = sc_onnx_input_of(layer, 0) ? layer->in[0]->producer : NULL;
    if (!sc_onnx_is(layer, "MatMul")) return;
    const sc_onnx_value *weight = sc_onnx_input_of(layer, 1);
    for (int i = PAST; i < PAST + 2 && sc_onnx_is_tensor(weight) && weight->type.rank == 2; i++) {
        sc_onnx_value *past = sc_onnx_input_of(attention, i);
        if (!past || past->kind != SC_ONNX_INPUT || past->type.shape[3] >= 0) continue;
        int64_t width = weight->type.shape[1], key_heads = past->type.shape[1];
        if (heads < 1 || heads > width || key_heads < 1 || key_heads > width) return;
        past->type.shape[3] = width / (heads + (is_packed ? 2 * key_heads : 0));
    }
}

/* False for an input that is the user's to give. */
static bool feed(sc_revision *r, sc_onnx_value *input, sc_onnx_value *ids) {
    scull_operand type = input->type;
    if (sc_onnx_is_past(input)) {
        type.shape[2] = 0;
        sc_onnx_value *shape = sc_onnx_shape_with(r, type, 0, sc_onnx_dim(r, ids, 0));
        sc_onnx_compute(r, input, "Expand", filled(r, type.dtype, 0), shape);
    } else if (!strcmp(input->name, "use_cache_branch") && type.dtype == SCULL_BOOL) {
        sc_onnx_value *no = filled(r, SCULL_BOOL, 0);
        sc_onnx_compute(r, input, "Reshape", no, sc_onnx_vector(r, 1, (int64_t[]){1}));
    } else if (!strcmp(input->name, "position_ids") && type.rank == 2 &&
               sc_is_integer(type.dtype)) {
        sc_onnx_value *one = filled(r, type.dtype, 1);
        sc_onnx_value *ones = sc_onnx_make(r, "Expand", one, sc_onnx_make(r, "Shape", ids, NULL));
        sc_onnx_compute(r, input, "Sub", sc_onnx_make(r, "CumSum", ones, filled(r, SCULL_I64, 1)),
                        one);
    } else {
        return false;
    }
    return true;
}

/* ONNX Runtime's model builder gives "model.layers.0.attn.q_proj.MatMul.weight" to what was
 * "model.layers.0.self_attn.q_proj.weight". Optimum adds "_merged_0" to each weight of a decoder
 * with two branches. */
static void restore_names(sc_revision *r) {
    for (int64_t i = 0; i < r->onnx->values.count; i++) {
        sc_onnx_value *x = r->onnx->values.items[i];
        const char *end = strstr(x->name, ".MatMul.weight"), *attention = strstr(x->name, ".attn.");
        const char *merged = strstr(x->name, "_merged_");
        if (!sc_onnx_is_tensor(x)) continue;
        if (merged && memchr(x->name, '.', (size_t)(merged - x->name)))
            x->module_name = sc_onnx_format(r, "%.*s", (int)(merged - x->name), x->name);
        if (!end) continue;
        const char *rest = attention && attention < end ? attention + 1 : end;
        x->module_name = sc_onnx_format(r, "%.*s%s%.*s.weight", (int)(rest - x->name), x->name,
                                        rest == end ? "" : "self_", (int)(end - rest), rest);
    }
}

void sc_onnx_feed_decoder(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    sc_onnx_value *ids = sc_onnx_find(onnx, "input_ids");
    restore_names(r);
    if (!ids || ids->kind != SC_ONNX_INPUT || ids->type.rank != 2 ||
        r->options.keep & SCULL_ONNX_KEEP_INPUTS)
        return;
    for (int64_t n = 0; n < onnx->nodes.count; n++)
        if (sc_onnx_is(onnx->nodes.items[n], "GroupQueryAttention"))
            find_head_width(onnx->nodes.items[n]);
    int64_t kept = 0, pasts = 0;
    for (int64_t i = 0; i < onnx->inputs.count; i++) {
        sc_onnx_value *input = onnx->inputs.items[i];
        if (!feed(r, input, ids))
            onnx->inputs.items[kept++] = input;
        else if (sc_onnx_is_past(input))
            pasts++;
        else
            sc_onnx_note(
                r, sc_onnx_format(r, "the input '%s' is made: %s", input->name,
                                  input->type.dtype == SCULL_BOOL ? "false" : "0, 1, 2, ..."));
    }
    onnx->inputs.count = kept;
    if (pasts)
        sc_onnx_note(
            r, sc_onnx_format(r, "its %" PRId64 " inputs for the past are left empty", pasts));
}
