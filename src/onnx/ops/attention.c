/* attention.c: attention and rotary embedding, as the standard and ONNX Runtime define them. */
#include "onnx/translate.h"

#include <math.h>

/* [samples, positions, heads * width] as [samples, heads, positions, width], unless it is so. */
static sc_node *by_head(scull_graph *g, sc_onnx_call *c, sc_node *x, int64_t heads) {
    const int64_t *s = x->type.shape;
    if (!sc_onnx_need_rank(c, x, 3, 4) || x->type.rank == 4) return x;
    if (!sc_onnx_need(c, heads > 0 && s[2] % heads == 0,
                      "its number of heads must divide the last dimension of %s",
                      sc_describe(x).chars))
        return sc_onnx_failed(c);
    return scull_transpose(g, sc_reshape(g, x, s[0], s[1], heads, s[2] / heads), 1, 2);
}

/* Undoes that, if `original` has rank 3. */
static sc_node *like_original(scull_graph *g, sc_node *y, const sc_node *original) {
    const int64_t *s = y->type.shape;
    if (original->type.rank == 4) return y;
    return sc_reshape(g, scull_transpose(g, y, 1, 2), s[0], s[2], s[1] * s[3]);
}

/* ---- What all three kinds of attention come to ---- */

typedef struct attention {
    sc_node *q, *k, *v; /* by head */
    sc_node *bias;      /* added to the scores, in q's wide type; or NULL */
    sc_node *offset; /* i64, a scalar or [samples, 1, 1, 1]: the key at the first query's place */
    sc_node *key_counts; /* likewise, or NULL: later keys are padding */
    int64_t left, right; /* how far a query sees to each side; -1 for no limit */
    double scale, cap;   /* 0 for the default, and for none */
} attention;

static sc_node *per_sample(scull_graph *g, const attention *a, sc_node *x) {
    return sc_reshape(g, sc_as(g, x, SCULL_I64), a->q->type.shape[0], 1, 1, 1);
}

/* A bool is true where a key is seen. */
static void add_bias(scull_graph *g, attention *a, sc_node *bias) {
    scull_dtype wide = sc_wide(a->q->type.dtype);
    if (bias->type.dtype == SCULL_BOOL) {
        sc_node *zero = scull_scalar(g, wide, 0);
        bias = scull_where(g, bias, zero, sc_like(g, zero, -INFINITY));
    }
    a->bias = a->bias ? scull_add(g, a->bias, sc_as(g, bias, wide)) : sc_as(g, bias, wide);
}

static void limit_sight(scull_graph *g, attention *a, bool kernel_is_causal) {
    sc_node *key = sc_index_along(g, &a->k->type, 2);
    key = sc_flipped(g, key);
    sc_node *ahead = scull_sub(g, key, scull_add(g, sc_index_along(g, &a->q->type, 2), a->offset));
    if (a->right >= 0 && !kernel_is_causal)
        add_bias(g, a, scull_less_equal(g, ahead, sc_integer(g, a->right)));
    if (a->left >= 0) add_bias(g, a, scull_less_equal(g, sc_integer(g, -a->left), ahead));
    if (a->key_counts) add_bias(g, a, scull_less(g, key, a->key_counts));
}

/* stages: the scores as multiplied, capped, biased, and as weights. */
static sc_node *spelt_out(scull_graph *g, const attention *a, sc_node **stages) {
    scull_dtype wide = sc_wide(a->q->type.dtype);
    int64_t group = a->q->type.shape[1] / a->k->type.shape[1];
    double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)a->q->type.shape[3]);
    sc_node *k = sc_flipped(g, sc_repeat(g, sc_as(g, a->k, wide), 1, group, true));
    sc_node *x = stages[0] = sc_times(g, scull_matmul(g, sc_as(g, a->q, wide), k), scale);
    if (a->cap > 0) x = sc_times(g, scull_tanh(g, sc_times(g, x, 1 / a->cap)), a->cap);
    stages[1] = x;
    x = stages[2] = a->bias ? sc_broadcast_to(g, scull_add(g, x, a->bias), &x->type) : x;
    sc_node *top = sc_max_over(g, x, 1u << 3);
    sc_node *sees = scull_not(g, scull_equal(g, top, sc_like(g, x, -INFINITY)));
    x = stages[3] = sc_zero_unless(g, sees, scull_softmax(g, sc_zero_unless(g, sees, x), 3));
    x = scull_matmul(g, x, sc_repeat(g, sc_as(g, a->v, wide), 1, group, true));
    return sc_as(g, x, a->q->type.dtype);
}

/* Output 3, if it is wanted, is that stage of the scores. */
static sc_node *attend(scull_graph *g, sc_onnx_call *c, attention *a, int64_t stage) {
    const scull_operand *q = &a->q->type, *k = &a->k->type, *v = &a->v->type;
    if (!sc_onnx_need(c,
                      k->rank == 4 && v->rank == 4 && k->shape[1] &&
                          q->shape[1] % k->shape[1] == 0 && v->shape[1] == k->shape[1],
                      "its queries, keys and values, by head %s, %s and %s, do not fit",
                      sc_text_of(q).chars, sc_text_of(k).chars, sc_text_of(v).chars))
        return sc_onnx_failed(c);
    bool is_plain = a->cap <= 0 && !sc_onnx_wants(c, 3) && v->shape[3] == k->shape[3];
    scull_attention_options options = {sizeof options, a->scale,
                                       is_plain && !a->right && sc_is_filled_with(a->offset, 0)};
    limit_sight(g, a, options.causal);
    sc_node *stages[4];
    sc_node *y = is_plain
                     ? scull_attention(g, a->q, a->k, sc_as(g, a->v, q->dtype), a->bias, &options)
                     : spelt_out(g, a, stages);
    if (!is_plain) c->out[3] = sc_as(g, stages[stage], q->dtype);
    return like_original(g, y, c->in[0]);
}

/* The past's keys and values are inputs `first` and the next. They become outputs 1 and 2. */
static void append_to_past(scull_graph *g, sc_onnx_call *c, attention *a, int first) {
    sc_node *keys = c->in[first], *values = c->in[first + 1];
    sc_onnx_need(c, !keys == !values, "it needs both past keys and past values, or neither");
    a->offset = sc_integer(g, keys ? keys->type.shape[2] : 0);
    if (keys && values && keys->type.shape[2]) {
        a->k = scull_concat(g, 2, (sc_node *[]){keys, a->k}, 2);
        a->v = scull_concat(g, 2, (sc_node *[]){values, a->v}, 2);
    }
    c->out[1] = a->k, c->out[2] = a->v;
}

static sc_node *standard_attention(scull_graph *g, sc_onnx_call *c) {
    enum { MASK = 3, PAST, KEY_COUNTS = 6 };
    attention a = {.left = sc_onnx_int(c, "left_window_size", -1)};
    a.right = sc_onnx_int(c, "is_causal", 0) ? 0 : sc_onnx_int(c, "right_window_size", -1);
    a.scale = sc_onnx_real(c, "scale", 0), a.cap = sc_onnx_real(c, "softcap", 0);
    a.q = by_head(g, c, c->in[0], sc_onnx_int(c, "q_num_heads", 0));
    a.k = by_head(g, c, c->in[1], sc_onnx_int(c, "kv_num_heads", 0));
    a.v = by_head(g, c, c->in[2], sc_onnx_int(c, "kv_num_heads", 0));
    if (sc_onnx_real(c, "scale", 1) == 0) a.q = sc_times(g, a.q, 0);
    append_to_past(g, c, &a, PAST);
    if (c->in[MASK]) add_bias(g, &a, c->in[MASK]);
    int32_t last = a.bias ? a.bias->type.rank - 1 : -1;
    if (last >= 0 && a.bias->type.shape[last] < a.k->type.shape[2])
        a.bias = sc_pad(g, a.bias, last, 0, a.k->type.shape[2] - a.bias->type.shape[last],
                        sc_like(g, a.bias, -INFINITY));
    if (c->in[KEY_COUNTS]) {
        sc_onnx_need(c, !c->in[PAST], "it cannot have both a past and nonpad_kv_seqlen");
        a.key_counts = per_sample(g, &a, c->in[KEY_COUNTS]);
        a.offset = sc_plus(g, a.key_counts, -(double)a.q->type.shape[2]);
    }
    return attend(g, c, &a, sc_onnx_int(c, "qk_matmul_output_mode", 0));
}

/* [samples], [samples, keys] or [samples, positions, keys]. What it hides gets a finite penalty. */
static void add_padding_mask(scull_graph *g, sc_onnx_call *c, attention *a, sc_node *mask) {
    if (!sc_onnx_need_rank(c, mask, 1, 3)) return;
    sc_node *keys = scull_iota(g, a->k->type.shape[2]);
    sc_node *is_seen = mask->type.rank == 1 ? scull_less(g, keys, per_sample(g, a, mask))
                                            : scull_less(g, sc_like(g, mask, 0), mask);
    while (is_seen->type.rank < 4 && !sc_failed(g)) is_seen = sc_insert_axis(g, is_seen, 1);
    sc_node *zero = scull_scalar(g, SCULL_F32, 0);
    add_bias(g, a,
             scull_where(g, is_seen, zero,
                         sc_like(g, zero, sc_onnx_real(c, "mask_filter_value", -10000))));
}

static sc_node *multi_head_attention(scull_graph *g, sc_onnx_call *c) {
    enum { BIAS = 3, PADDING, SCORE_BIAS, PAST };
    sc_node *in[3];
    for (int64_t i = 0, start = 0; i < 3; i++) {
        in[i] = c->in[i];
        if (c->in[BIAS] && in[i]->type.rank == 3) {
            in[i] = scull_add(g, in[i], sc_part_of(g, c->in[BIAS], 0, start, in[i]->type.shape[2]));
            start += in[i]->type.shape[2];
        }
        in[i] = by_head(g, c, in[i], sc_onnx_int(c, "num_heads", 0));
    }
    attention a = {in[0], in[1], in[2], .left = -1,
                   .right = sc_onnx_int(c, "unidirectional", 0) ? 0 : -1};
    a.scale = sc_onnx_real(c, "scale", 0);
    append_to_past(g, c, &a, PAST);
    if (c->in[PADDING]) add_padding_mask(g, c, &a, c->in[PADDING]);
    if (c->in[SCORE_BIAS]) add_bias(g, &a, c->in[SCORE_BIAS]);
    return attend(g, c, &a, 2);
}

/* ---- Rotary embedding ---- */

/* x: by head. tables: the cosines and the sines, [samples, positions, pairs], or with `positions`
 * their rows for each. What is beyond `width` stays. */
static sc_node *rotated(scull_graph *g, sc_onnx_call *c, sc_node *x, sc_node *const tables[2],
                        sc_node *positions, int64_t width, bool interleaved) {
    const int64_t *s = x->type.shape;
    int32_t side = 3 + interleaved;
    if (!sc_onnx_need(c, width > 0 && width % 2 == 0 && width <= s[3],
                      "it cannot turn %" PRId64 " of each head's %" PRId64 " elements", width,
                      s[3]))
        return sc_onnx_failed(c);
    scull_dtype wide = sc_wide(x->type.dtype);
    sc_node *factors[2];
    for (int i = 0; i < 2; i++) {
        sc_node *rows = positions ? scull_gather(g, tables[i], positions, 0) : tables[i];
        sc_onnx_need(c, rows->type.rank == 3 && rows->type.shape[2] >= width / 2,
                     "its table %s, or its positions, do not fit", sc_describe(tables[i]).chars);
        rows = sc_as(g, sc_part_of(g, rows, 2, 0, width / 2), wide);
        factors[i] = sc_insert_axis(g, sc_insert_axis(g, rows, 1), side);
    }
    sc_node *pairs = sc_as(g, sc_part_of(g, x, 3, 0, width), wide);
    pairs = sc_reshape(g, pairs, s[0], s[1], s[2], interleaved ? width / 2 : 2,
                       interleaved ? 2 : width / 2);
    sc_node *is_second = scull_cast(g, sc_index_along(g, &pairs->type, side), SCULL_BOOL);
    sc_node *sines = scull_where(g, is_second, factors[1], scull_neg(g, factors[1]));
    sc_node *y = scull_mul(g, pairs, factors[0]);
    y = scull_add(g, y, scull_mul(g, sc_reversed(g, pairs, side), sines));
    y = sc_as(g, sc_reshape(g, y, s[0], s[1], s[2], width), x->type.dtype);
    if (width == s[3]) return y;
    return scull_concat(g, 2, (sc_node *[]){y, sc_part_of(g, x, 3, width, s[3] - width)}, 3);
}

/* [1 or samples, positions], from the first position of each sample or of all. */
static sc_node *counting_from(scull_graph *g, sc_node *first, const sc_node *x) {
    first = sc_reshape(g, sc_as(g, first, SCULL_I64), sc_elements(&first->type), 1);
    return scull_add(g, first, scull_iota(g, x->type.shape[2]));
}

/* ONNX Runtime's has its positions before its tables, and may give just the first. */
static sc_node *rotary(scull_graph *g, sc_onnx_call *c) {
    bool is_standard = !c->op->variant;
    sc_node **tables = c->in + (is_standard ? 1 : 2), *positions = c->in[is_standard ? 3 : 1];
    int64_t heads = sc_onnx_int(c, "num_heads", 0),
            width = sc_onnx_int(c, "rotary_embedding_dim", 0);
    int64_t table_width = 2 * tables[0]->type.shape[1];
    if (!is_standard && !heads && table_width) heads = c->in[0]->type.shape[2] / table_width;
    sc_onnx_need(c, sc_onnx_real(c, "scale", 1) == 1, "Scull supports no scale but 1");
    sc_node *x = by_head(g, c, c->in[0], heads);
    if (!is_standard && positions->type.rank < 2) positions = counting_from(g, positions, x);
    x = rotated(g, c, x, tables, positions, width ? width : x->type.shape[3],
                sc_onnx_int(c, "interleaved", 0));
    return like_original(g, x, c->in[0]);
}

/* ---- Grouped queries, with a cache that each sample has filled to a length of its own ---- */

/* The past's first `offset` positions, then the new ones, then zeros, up to `length`. */
static sc_node *cached(scull_graph *g, sc_node *past, sc_node *fresh, sc_node *offset,
                       int64_t length) {
    sc_node *all = past ? scull_concat(g, 2, (sc_node *[]){past, fresh}, 2) : fresh;
    const int64_t *s = all->type.shape, count = fresh->type.shape[2];
    sc_node *place = sc_along(g, scull_iota(g, length), 2, 4),
            *beyond = scull_sub(g, place, offset);
    sc_node *source = sc_plus(g, beyond, (double)(s[2] - count));
    source = scull_where(g, scull_less(g, place, offset), place, source);
    sc_node *first_rows = sc_times(g, scull_iota(g, s[0] * s[1]), (double)s[2]);
    source = scull_add(g, source, sc_reshape(g, first_rows, s[0], s[1], 1, 1));
    all = sc_reshape(g, all, s[0] * s[1] * s[2], s[3]);
    all = sc_gather(g, all, sc_drop_axes(g, source, 1u << 3), 0);
    return sc_zero_unless(g, scull_less(g, beyond, sc_integer(g, count)), all);
}

static void split_heads(scull_graph *g, sc_onnx_call *c, attention *a) {
    int64_t heads = sc_onnx_int(c, "num_heads", 0), key_heads = sc_onnx_int(c, "kv_num_heads", 0);
    a->q = a->k = a->v = c->in[0];
    if (!sc_onnx_need(c,
                      heads > 0 && heads <= INT32_MAX && key_heads > 0 && key_heads <= heads &&
                          !c->in[1] == !c->in[2],
                      "it needs its numbers of heads, and both keys and values or neither"))
        return;
    sc_node *first = by_head(g, c, c->in[0], c->in[1] ? heads : heads + 2 * key_heads);
    a->q = sc_part_of(g, first, 1, 0, heads);
    a->k =
        c->in[1] ? by_head(g, c, c->in[1], key_heads) : sc_part_of(g, first, 1, heads, key_heads);
    a->v = c->in[2] ? by_head(g, c, c->in[2], key_heads)
                    : sc_part_of(g, first, 1, heads + key_heads, key_heads);
}

static sc_node *grouped_attention(scull_graph *g, sc_onnx_call *c) {
    enum { PAST = 3, LAST_KEYS = 5, TOTAL, TABLES, POSITIONS = 9, SCORE_BIAS };
    attention a = {.left = sc_max(sc_onnx_int(c, "local_window_size", -1), 0) - 1};
    a.scale = sc_onnx_real(c, "scale", 0), a.cap = sc_onnx_real(c, "softcap", 0);
    split_heads(g, c, &a);
    bool turns = sc_onnx_int(c, "do_rotary", 0);
    if (!sc_onnx_need(
            c, c->in[LAST_KEYS] && c->in[TOTAL] && (!turns || (c->in[TABLES] && c->in[TABLES + 1])),
            "it lacks its lengths, or the tables for do_rotary"))
        return a.q;
    int64_t count = a.q->type.shape[2], total = sc_real_to_integer(sc_onnx_element(c, TOTAL, 0));
    int64_t length = sc_max(total, c->in[PAST] ? c->in[PAST]->type.shape[2] : 0);
    a.key_counts = sc_plus(g, per_sample(g, &a, c->in[LAST_KEYS]), 1);
    a.offset = total == count ? sc_integer(g, 0) : sc_plus(g, a.key_counts, -(double)count);
    for (int i = 0; i < 2 && turns; i++) {
        sc_node **x = i ? &a.k : &a.q;
        *x = rotated(g, c, *x, c->in + TABLES,
                     c->in[POSITIONS] ? c->in[POSITIONS] : counting_from(g, a.offset, a.q),
                     2 * c->in[TABLES]->type.shape[1], sc_onnx_int(c, "rotary_interleaved", 0));
    }
    if (length != count) {
        a.k = cached(g, c->in[PAST], a.k, a.offset, length);
        a.v = cached(g, c->in[PAST + 1], a.v, a.offset, length);
    }
    c->out[1] = a.k, c->out[2] = a.v;
    a.k = sc_part_of(g, a.k, 2, 0, total);
    a.v = sc_part_of(g, a.v, 2, 0, total);
    if (c->in[SCORE_BIAS]) add_bias(g, &a, c->in[SCORE_BIAS]);
    return attend(g, c, &a, 2);
}

static const char *unsupported_scores(const sc_onnx_node *node) {
    return node->output_count > 3 && node->out[3] ? "its scores as an output" : NULL;
}

const sc_onnx_op sc_onnx_attention[] = {
    {"Attention", 3, 7,
     "is_causal,kv_num_heads,q_num_heads,qk_matmul_output_mode=0|1|2|3,scale,softcap,"
     "softmax_precision,left_window_size,right_window_size",
     .rule = standard_attention},
    {"RotaryEmbedding", 3, 4, "interleaved,num_heads,rotary_embedding_dim", .rule = rotary},
    {"com.microsoft:RotaryEmbedding", 4, 4,
     "interleaved,num_heads,rotary_embedding_dim,scale,is_packed_batching=0", .rule = rotary,
     .variant = 1},
    {"com.microsoft:MultiHeadAttention", 3, 8, "num_heads,scale,unidirectional,mask_filter_value",
     .rule = multi_head_attention, .unsupported = unsupported_scores},
    {"com.microsoft:GroupQueryAttention", 1, 11,
     "num_heads,kv_num_heads,scale,softcap,local_window_size,do_rotary,rotary_interleaved,"
     "smooth_softmax=0|-1,qk_output=0,causal=1",
     .rule = grouped_attention, .unsupported = unsupported_scores},
    {0}};
