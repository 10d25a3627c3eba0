/* Products in bf16 where the CPU's paths could part: tiny, huge and special factors, and odd
 * depths, which leave a pair half empty. `ref` keeps the tiny ones, so these rows give digests
 * alone. */
#include "support/bf16_cases.h"

#include "support/snapshot.h"

#include <math.h>

static scull_value *conv(const case_call *c) {
    return scull_conv(c->g, c->in[0], c->in[1], &c->row->window);
}

static scull_value *causal_attention(const case_call *c) {
    scull_attention_options options = {sizeof options, c->row->real, .causal = true};
    return scull_attention(c->g, c->in[0], c->in[1], c->in[2], NULL, &options);
}

/* The last value is NaN, and the mask hides it. */
static scull_value *attention_beside_nan(const case_call *c) {
    scull_graph *g = c->g;
    int64_t keys = scull_extent_of(g, c->in[1], 2);
    scull_value *is_seen =
        scull_less(g, scull_iota(g, keys), scull_scalar(g, SCULL_I64, (double)keys - 1));
    scull_value *v = scull_where(g, scull_reshape(g, is_seen, SHAPE(keys, 1)), c->in[2],
                                 scull_scalar(g, c->dtype, NAN));
    scull_value *mask = scull_where(g, is_seen, scull_scalar(g, SCULL_F32, 0),
                                    scull_scalar(g, SCULL_F32, -INFINITY));
    return scull_attention(g, c->in[0], c->in[1], v, mask, NULL);
}

/* Two rows in three get no gradient. */
static scull_value *matmul_of_few_rows(const case_call *c) {
    return scull_slice(c->g, scull_matmul(c->g, c->in[0], c->in[1]), 0, 0, INT64_MAX, 3);
}

#define DIMS(...) .rank = COUNT(((int64_t[]){__VA_ARGS__})), .shape = {__VA_ARGS__}
#define UP_TO(most, ...) CASE_INPUT(DIMS(__VA_ARGS__), .low = -(most), .high = (most))
#define SPECIAL(...) CASE_INPUT(DIMS(__VA_ARGS__), .special = true)
#define CONV(step)                                                                                 \
    .build = conv, .window = {sizeof(scull_window), .stride = {step, step}, .padding = {1, 1, 1, 1}}

/* clang-format off */
const sc_case bf16_cases[] = {
    {"matmul around the least factor", IN_BF16, {UP_TO(0x1p-54, 29, 67), UP_TO(0x1p-54, 67, 83)}, .binary = scull_matmul},
    {"matmul of subnormal sums", IN_BF16, {UP_TO(0x1p-63, 29, 67), UP_TO(0x1p-63, 67, 83)}, .binary = scull_matmul},
    {"matmul of subnormal factors", IN_BF16, {UP_TO(0x1p-125, 29, 67), UP_TO(0x1p100, 67, 83)}, .binary = scull_matmul},
    {"matmul that overflows", IN_BF16, {UP_TO(0x1.8p63, 29, 67), UP_TO(0x1p63, 67, 83)}, .binary = scull_matmul},
    {"matmul of special values", IN_BF16, {SPECIAL(29, 3), SPECIAL(3, 83)}, .binary = scull_matmul},
    {"matmul with rows of zeros", IN_BF16, {UP_TO(1, 701, 131), UP_TO(1, 131, 277)}, .build = matmul_of_few_rows},
    {"conv around the least factor", IN_BF16, {UP_TO(0x1p-54, 3, 18, 9, 13), UP_TO(0x1p-54, 34, 18, 3, 3)}, CONV(2)},
    {"conv of subnormal sums", IN_BF16, {UP_TO(0x1p-63, 3, 18, 9, 13), UP_TO(0x1p-63, 34, 18, 3, 3)}, CONV(2)},
    {"conv of special values", IN_BF16, {SPECIAL(1, 2, 3, 3), SPECIAL(34, 2, 1, 1)}, CONV(2)},
    {"squares around the least factor", IN_BF16, {UP_TO(0x1p-54, 3, 16, 13, 13), UP_TO(0x1p-54, 32, 16, 3, 3)}, CONV(1)},
    {"squares of subnormal sums", IN_BF16, {UP_TO(0x1p-63, 3, 48, 13, 13), UP_TO(0x1p-63, 32, 48, 3, 3)}, CONV(1)},
    {"attention with tiny weights", IN_BF16, {UP_TO(1, 1, 2, 45, 19), UP_TO(1, 1, 2, 45, 19), UP_TO(0x1p-50, 1, 2, 45, 19)}, .build = causal_attention, .real = 20},
    {"attention beside a NaN", IN_BF16, {UP_TO(1, 1, 2, 5, 8), UP_TO(1, 1, 2, 20, 8), UP_TO(1, 1, 2, 20, 8)}, .build = attention_beside_nan}};
/* clang-format on */
const int bf16_case_count = COUNT(bf16_cases);
