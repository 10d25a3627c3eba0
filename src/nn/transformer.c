/* transformer.c: PyTorch's MultiheadAttention and TransformerEncoderLayer, with the samples first.
 */
#include "nn/transformer.h"

#include "base/float_mode.h"
#include "nn/parameters.h"

#include <inttypes.h>
#include <math.h>

enum { Q, K, V, PARTS };

sc_node *sc_attention_with_dropout(scull_graph *g, const char *name, sc_node *const qkv[3],
                                   sc_node *mask, double p) {
    sc_node *scores = sc_widen(g, scull_matmul(g, qkv[Q], sc_flipped(g, qkv[K])));
    scores = sc_times(g, scores, 1 / sqrt((double)scull_extent_of(g, qkv[Q], -1)));
    if (mask) scores = scull_add(g, scores, mask);
    sc_node *weights = scull_dropout(g, name, scull_softmax(g, scores, -1), p, NULL, NULL);
    return scull_matmul(g, sc_as(g, weights, qkv[V]->type.dtype), qkv[V]);
}

/* The same for any mask of scull_attention's. */
static sc_node *dropped(scull_graph *g, const char *name, sc_node *const *qkv,
                        const scull_transformer_options *o) {
    name = sc_member_name(g, name, "dropout");
    if (!o->mask && !o->causal) return sc_attention_with_dropout(g, name, qkv, NULL, o->dropout);
    scull_dtype wide = sc_wide(qkv[Q]->type.dtype);
    sc_node *zero = scull_scalar(g, wide, 0), *never = scull_scalar(g, wide, -INFINITY);
    sc_node *mask = o->mask ? sc_checked(g, "attention", o->mask) : zero;
    mask = mask->type.dtype == SCULL_BOOL ? scull_where(g, mask, zero, never)
                                          : scull_cast(g, mask, wide);
    if (o->causal) {
        int64_t count = qkv[Q]->type.shape[2];
        sc_node *query = sc_reshape(g, scull_iota(g, count), count, 1);
        sc_node *key = scull_iota(g, qkv[K]->type.shape[2]);
        mask = scull_where(g, scull_less_equal(g, key, query), mask, never);
    }
    sc_node *sees = scull_less(g, never, sc_max_over(g, mask, (sc_all_axes(mask) + 1) / 2));
    mask = sc_zero_unless(g, sees, mask);
    return sc_zero_unless(g, sees, sc_attention_with_dropout(g, name, qkv, mask, o->dropout));
}

/* Those of the three projections from `first` to before `end`, as one product. */
static void project(scull_graph *g, sc_node *x, sc_node *const *weights, int64_t heads, int first,
                    int end, sc_node **qkv) {
    const int64_t *shape = x->type.shape, width = shape[2];
    sc_node *parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] = end - first == PARTS
                       ? weights[i]
                       : scull_slice(g, weights[i], 0, first * width, end * width, 1);
    x = scull_add(g, scull_matmul(g, x, sc_flipped(g, parts[0])), parts[1]);
    for (int i = first; i < end; i++) {
        sc_node *own = scull_slice(g, x, 2, (i - first) * width, (i - first + 1) * width, 1);
        qkv[i] =
            scull_transpose(g, sc_reshape(g, own, shape[0], shape[1], heads, width / heads), 1, 2);
    }
}

static sc_node *attention(scull_graph *g, const char *op, const char *name, sc_node *x,
                          sc_node *memory, int64_t heads, const scull_transformer_options *o) {
    int64_t width = x->type.shape[2];
    if (heads < 1 || width % heads)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': %" PRId64 " heads do not divide the width of %s",
                  op, name, heads, sc_describe(x).chars);
    if (memory && (memory->type.rank != 3 || memory->type.shape[2] != width))
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': the memory is %s, but needs the width of %s", op,
                  name, sc_describe(memory).chars, sc_describe(x).chars);
    if (sc_failed(g)) return sc_checked(g, op, x);
    scull_dtype dtype = x->type.dtype;
    scull_operand type = sc_dense(dtype, 2, (int64_t[]){PARTS * width, width});
    sc_node *weights[2], *qkv[PARTS];
    /* Xavier's bound is sqrt(6 / (width + 3 width)). */
    weights[0] = sc_drawn_weight(g, name, "in_proj_weight", &type, (double)width * 4 / 6);
    weights[1] = sc_filled_weight(g, name, "in_proj_bias", dtype, PARTS * width, 0);
    project(g, x, weights, heads, Q, memory ? K : PARTS, qkv);
    if (memory) project(g, memory, weights, heads, K, PARTS, qkv);

    sc_node *y = scull_attention(
        g, qkv[Q], qkv[K], qkv[V], o->mask,
        &(scull_attention_options){sizeof(scull_attention_options), .causal = o->causal});
    if (o->dropout != 0) y = scull_if_training(g, dropped(g, name, qkv, o), y);
    y = sc_reshape_as(g, scull_transpose(g, y, 1, 2), &x->type);
    name = sc_member_name(g, name, "out_proj");
    y = scull_linear(g, name, y, width, false);
    return scull_add(g, y, sc_filled_weight(g, name, "bias", dtype, width, 0));
}

static bool begin(scull_graph *g, const char *op, const char *name, sc_node **x,
                  const scull_transformer_options *given, scull_transformer_options *o) {
    *x = sc_checked(g, op, *x);
    sc_input_width(g, op, name, *x, (*x)->type.rank == 3 ? 2 : -1,
                   "[samples, positions, width] with a known width");
    return !sc_failed(g) &&
           sc_adopt(g, sc_read_sized(g->host, "scull_transformer_options", o, sizeof *o, given));
}

scull_value *scull_multi_head_attention(scull_graph *g, const char *name, scull_value *x,
                                        scull_value *memory, int64_t heads,
                                        const scull_transformer_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    const char *op = "multi_head_attention";
    scull_transformer_options o;
    if (!begin(g, op, name, &x, options, &o)) return sc_checked(g, op, x);
    return attention(g, op, name, x, memory ? sc_checked(g, op, memory) : NULL, heads, &o);
}

static sc_node *dropout(scull_graph *g, const char *layer, const char *member, sc_node *x,
                        double p) {
    return p == 0 ? x : scull_dropout(g, sc_member_name(g, layer, member), x, p, NULL, NULL);
}

static sc_node *feed_forward(scull_graph *g, const char *name, sc_node *x,
                             const scull_transformer_options *o) {
    int64_t width = x->type.shape[2];
    x = scull_linear(g, sc_member_name(g, name, "linear1"), x,
                     o->feed_forward ? o->feed_forward : 4 * width, true);
    x = dropout(g, name, "dropout", o->gelu ? scull_gelu(g, x) : scull_relu(g, x), o->dropout);
    return scull_linear(g, sc_member_name(g, name, "linear2"), x, width, true);
}

scull_value *scull_transformer_block(scull_graph *g, const char *name, scull_value *x,
                                     int64_t heads, const scull_transformer_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    const char *op = "transformer_block";
    scull_transformer_options o;
    if (!begin(g, op, name, &x, options, &o)) return sc_checked(g, op, x);
    double epsilon = o.epsilon != 0 ? o.epsilon : 1e-5;
    for (int half = 0; half < 2; half++) {
        const char *norm = sc_member_name(g, name, half ? "norm2" : "norm1");
        sc_node *y = o.norm_first ? scull_layer_norm(g, norm, x, epsilon) : x;
        y = half ? feed_forward(g, name, y, &o)
                 : attention(g, op, sc_member_name(g, name, "self_attn"), y, NULL, heads, &o);
        x = scull_add(g, x, dropout(g, name, half ? "dropout2" : "dropout1", y, o.dropout));
        if (!o.norm_first) x = scull_layer_norm(g, norm, x, epsilon);
    }
    return x;
}
