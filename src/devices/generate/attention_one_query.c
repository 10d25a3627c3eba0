/* attention_one_query.c: attention of a single query, as for each generated token. It would fill
 * one row of a tile, and its scores are few. So they are held, and it is three plain programs. */
#include "devices/generate/attention.h"
#include "devices/generate/own_program.h"
#include "devices/generate/source.h"

#include <math.h>

enum { SAMPLES, HEADS, POSITIONS, WIDTH, NONE = -1 };

/* As [samples, key heads, heads that share one, positions, width]. */
static sc_placed by_key_head(const sc_attention *a, sc_placed t) {
    const int64_t *n = t.type.shape, *s = t.type.strides, groups = a->k.type.shape[HEADS];
    int64_t sharers = n[HEADS] / groups;
    return (sc_placed){{t.type.dtype,
                        5,
                        {n[SAMPLES], groups, sharers, n[POSITIONS], n[WIDTH]},
                        {s[SAMPLES], s[HEADS] * sharers, s[HEADS], s[POSITIONS], s[WIDTH]}},
                       t.spot};
}

static int32_t put(sc_program *p, scull_opcode opcode, int32_t a, int32_t b) {
    return sc_put_operation(p, opcode, SCULL_F32, a, b, NONE);
}

static int32_t put_load(sc_program *p, sc_placed t) {
    return put(p, SCULL_OP_CAST, sc_put_access(p, SCULL_OP_LOAD, &t, NONE), NONE);
}

/* 0 where x equals `special`, and else `usual`. */
static int32_t put_zero_at(sc_program *p, int32_t x, double special, int32_t usual) {
    int32_t is_special = sc_put_operation(p, SCULL_OP_EQUAL, SCULL_BOOL, x,
                                          sc_put_constant(p, SCULL_F32, special), NONE);
    return sc_put_operation(p, SCULL_OP_SELECT, SCULL_F32, is_special,
                            sc_put_constant(p, SCULL_F32, 0), usual);
}

/* Sums the products of x and the keys or values along that axis of theirs. */
static void contract(sc_stages *stages, const sc_attention *a, sc_placed to, sc_placed x,
                     sc_placed of_keys, int axis) {
    x = by_key_head(a, x), to = by_key_head(a, to), of_keys = by_key_head(a, of_keys);
    scull_operand space = of_keys.type;
    space.shape[2] = x.type.shape[2];
    sc_program p = {sc_dense(SCULL_F32, 5, space.shape), .reduced_axes = 1u << (axis + 1)};
    int32_t left = put_load(&p, x), right = put_load(&p, of_keys);
    sc_put_access(&p, SCULL_OP_STORE_SUM, &to, put(&p, SCULL_OP_MUL, left, right));
    sc_generate_own_program(stages, &p);
}

/* [samples, heads, keys, 1] as the mask is laid out, with the keys last. */
static sc_placed as_row(sc_placed column) {
    const int64_t *n = column.type.shape;
    column.type = sc_dense(SCULL_F32, 4, (int64_t[]){n[SAMPLES], n[HEADS], 1, n[POSITIONS]});
    return column;
}

/* It leaves in `sums` what sc_generate_attention does. */
static void write_softmax(sc_stages *stages, const sc_attention *a, sc_placed weights,
                          sc_placed scores) {
    sc_placed inverses = a->sums;
    inverses.spot.offset += sc_bytes(&a->sums.type);
    sc_program p = {.space = scores.type};
    int32_t x = put_load(&p, scores);
    x = put(&p, SCULL_OP_MUL, x, sc_put_constant(&p, SCULL_F32, a->scale));
    if (a->has_mask) x = put(&p, SCULL_OP_ADD, x, put_load(&p, a->mask));
    int32_t top = put(&p, SCULL_OP_ROW_MAX, x, NONE);
    top = put_zero_at(&p, top, -INFINITY, top);
    x = put(&p, SCULL_OP_EXP, put(&p, SCULL_OP_SUB, x, top), NONE);
    int32_t sum = put(&p, SCULL_OP_ROW_SUM, x, NONE);
    int32_t inverse = put(&p, SCULL_OP_DIV, sc_put_constant(&p, SCULL_F32, 1), sum);
    inverse = put_zero_at(&p, sum, 0, inverse);
    sc_put_access(&p, SCULL_OP_STORE, &weights, put(&p, SCULL_OP_MUL, x, inverse));
    sc_put_access(&p, SCULL_OP_STORE, &a->sums, top);
    sc_put_access(&p, SCULL_OP_STORE, &inverses, inverse);
    sc_generate_own_program(stages, &p);
}

bool sc_generate_one_query(sc_stages *stages, const sc_attention *a) {
    static const int32_t row_major[] = {0, 1, 2, 3};
    const int64_t *q = a->q.type.shape, keys = a->k.type.shape[POSITIONS];
    if (q[POSITIONS] > 1 || keys == 1 || a->is_causal || a->has_ranges) return false;
    scull_operand column = sc_dense(SCULL_F32, 4, (int64_t[]){q[SAMPLES], q[HEADS], keys, 1});
    sc_placed scores = sc_new_placed(stages, column, row_major);
    sc_placed weights = sc_new_placed(stages, column, row_major);
    contract(stages, a, scores, a->q, a->k, WIDTH);
    write_softmax(stages, a, as_row(weights), as_row(scores));
    contract(stages, a, a->y, weights, a->v, POSITIONS);
    return true;
}
