/* attention.c: 16-bit attention and its gradient, by cuDNN. This lays out their tensors.
 * The gradient's graph needs the result and its rows' sums, so it runs the forward graph first. */
#include "devices/cuda/attention.h"

#include "devices/generate/own_program.h"

#include <math.h>

enum { Q, K, V, MASK, DY };
enum { ITEMS, HEADS, POSITIONS, WIDTH, NONE = -1 };
enum { UNIT = SC_TILE_ALIGNMENT / sizeof(uint16_t), WIDEST = 256 };
/* The repeatable gradient stores all its scores, so it takes only so many at a time. */
#define MOST_SCORES ((int64_t)1 << 28)
/* A mask's value from which a key is hidden. cuDNN gets no lower one, since the difference of two
 * vast ones is NaN there. */
#define HIDDEN (-0x1p15)

static const int32_t row_major[] = {0, 1, 2, 3, 4}, heads_inside[] = {0, 2, 1, 3};

static double scale_of(const scull_kernel *kernel) {
    return kernel->real != 0 ? kernel->real : 1 / sqrt((double)kernel->operands[Q].shape[WIDTH]);
}

/* dy and the results have their positions before their heads. */
static sc_placed heads_first(const scull_kernel *kernel, int32_t operand) {
    sc_placed t = sc_operand_of(kernel, operand);
    for (int i = HEADS; i <= POSITIONS; i++) {
        t.type.shape[i] = kernel->operands[operand].shape[heads_inside[i]];
        t.type.strides[i] = kernel->operands[operand].strides[heads_inside[i]];
    }
    return t;
}

/* Whether cuDNN can take it where it is. It looks even at the strides of extents of 1. */
static bool make_usable(scull_operand *t) {
    int64_t whole = 0;
    for (int i = 0; i <= WIDTH; i++)
        if (t->shape[i] > 1) whole = sc_max(whole, t->shape[i] * t->strides[i]);
    bool is_usable = t->strides[WIDTH] == 1;
    for (int i = 0; i < WIDTH; i++) {
        if (t->shape[i] == 1) t->strides[i] = whole;
        is_usable = is_usable && t->strides[i] > 0 && t->strides[i] % UNIT == 0;
    }
    return is_usable;
}

static sc_placed place_input(sc_stages *stages, sc_placed given) {
    if (make_usable(&given.type)) return given;
    sc_placed copy = sc_new_placed(stages, given.type, heads_inside);
    sc_generate_copy(stages, &copy, &given);
    return copy;
}

/* Keys or values with a head for each of the queries', as the gradient's result has. */
static sc_placed place_for_each_head(sc_stages *stages, sc_placed given, int64_t heads) {
    const int64_t *n = given.type.shape, *s = given.type.strides;
    if (n[HEADS] == heads) return place_input(stages, given);
    sc_placed from = {{given.type.dtype,
                       5,
                       {n[ITEMS], n[HEADS], heads / n[HEADS], n[POSITIONS], n[WIDTH]},
                       {s[ITEMS], s[HEADS], 0, s[POSITIONS], s[WIDTH]}},
                      given.spot};
    sc_placed copy = sc_new_placed(stages, from.type, row_major);
    sc_generate_copy(stages, &copy, &from);
    given.type.shape[HEADS] = heads;
    copy.type = sc_dense(given.type.dtype, 4, given.type.shape);
    return copy;
}

static void copy_mask(sc_stages *stages, const sc_placed *to, const sc_placed *from) {
    sc_program p = {.space = to->type};
    int32_t value = sc_put_access(&p, SCULL_OP_LOAD, from, NONE);
    value = sc_put_operation(&p, SCULL_OP_CAST, to->type.dtype, value, NONE, NONE);
    value = sc_put_operation(&p, SCULL_OP_MAXIMUM, to->type.dtype, value,
                             sc_put_constant(&p, to->type.dtype, HIDDEN), NONE);
    sc_put_access(&p, SCULL_OP_STORE, to, value);
    sc_generate_own_program(stages, &p);
}

/* A copy in the queries' type, with aligned rows. Where one row serves all queries, its stride is
 * 0: with an extent of 1 instead, cuDNN's gradients are wrong, and it says nothing. */
static sc_placed place_mask(sc_stages *stages, const scull_kernel *kernel) {
    const scull_operand *q = &kernel->operands[Q], *mask = &kernel->operands[MASK];
    int64_t keys = kernel->operands[K].shape[POSITIONS];
    sc_placed given = {{mask->dtype, 4, {1, 1, 1, 1}, {0}}, {MASK, 0}};
    for (int32_t i = 0, axis = 4 - mask->rank; i < mask->rank; i++, axis++)
        if (mask->shape[i] > 1 && mask->strides[i])
            given.type.shape[axis] = mask->shape[i], given.type.strides[axis] = mask->strides[i];
    scull_operand padded = given.type;
    padded.dtype = q->dtype;
    padded.shape[WIDTH] = sc_round_up(keys, UNIT);
    sc_placed copy = sc_new_placed(stages, padded, row_major);
    if (keys % UNIT) sc_generate_copy(stages, &copy, NULL);
    copy.type.shape[WIDTH] = given.type.shape[WIDTH] = keys;
    copy_mask(stages, &copy, &given);
    if (copy.type.shape[POSITIONS] == 1) copy.type.strides[POSITIONS] = 0;
    copy.type.shape[POSITIONS] = q->shape[POSITIONS];
    return copy;
}

/* An f32 for each row of `of`. */
static sc_placed place_by_row(sc_stages *stages, const scull_operand *of) {
    return sc_new_placed(
        stages, (scull_operand){SCULL_F32, 4, {of->shape[0], of->shape[1], of->shape[2], 1}, {0}},
        row_major);
}

/* ---- Rows that see no key, of which cuDNN promises nothing ---- */

static int32_t put_coordinate(sc_program *p, int axis) {
    sc_placed along = {p->space, {0}};
    along.type.dtype = SCULL_I64;
    for (int i = 0; i <= WIDTH; i++) along.type.strides[i] = i == axis;
    return sc_put_access(p, SCULL_OP_INDEX, &along, NONE);
}

/* For each row, the mask's highest value among the keys that are not in the future. */
static sc_placed find_tops(sc_stages *stages, const sc_attention *a) {
    sc_placed tops = place_by_row(stages, &a->mask.type);
    sc_program p = {sc_dense(SCULL_F32, 4, a->mask.type.shape), .reduced_axes = 1u << WIDTH};
    int32_t value = sc_put_access(&p, SCULL_OP_LOAD, &a->mask, NONE);
    value = sc_put_operation(&p, SCULL_OP_CAST, SCULL_F32, value, NONE, NONE);
    if (a->is_causal) {
        int32_t key = put_coordinate(&p, WIDTH), query = put_coordinate(&p, POSITIONS);
        int32_t is_seen = sc_put_operation(&p, SCULL_OP_LESS_EQUAL, SCULL_BOOL, key, query, NONE);
        value = sc_put_operation(&p, SCULL_OP_SELECT, SCULL_F32, is_seen, value,
                                 sc_put_constant(&p, SCULL_F32, HIDDEN));
    }
    sc_put_access(&p, SCULL_OP_STORE_MAX, &tops, value);
    sc_generate_own_program(stages, &p);
    return tops;
}

static void clear_blind_rows(sc_stages *stages, const sc_placed *tops, const sc_placed *t) {
    scull_dtype dtype = t->type.dtype;
    sc_program p = {.space = t->type};
    int32_t top = sc_put_access(&p, SCULL_OP_LOAD, tops, NONE);
    int32_t is_blind = sc_put_operation(&p, SCULL_OP_EQUAL, SCULL_BOOL, top,
                                        sc_put_constant(&p, SCULL_F32, HIDDEN), NONE);
    int32_t zero = sc_put_constant(&p, dtype, 0), old = sc_put_access(&p, SCULL_OP_LOAD, t, NONE);
    sc_put_access(&p, SCULL_OP_STORE, t,
                  sc_put_operation(&p, SCULL_OP_SELECT, dtype, is_blind, zero, old));
    sc_generate_own_program(stages, &p);
}

/* ---- The job ---- */

static void write_gradient(sc_dnn_job *job, const scull_kernel *kernel, sc_attention *a) {
    const int64_t *shape = a->q.type.shape, keys = a->k.type.shape[POSITIONS];
    sc_placed rest = heads_first(kernel, DY + 1), *parts[] = {&a->dq, &a->dk, &a->dv};
    for (int i = Q; i <= V; i++) {
        rest.type.shape[POSITIONS] = i == Q ? shape[POSITIONS] : keys;
        *parts[i] = rest;
        rest.spot.offset += rest.type.shape[POSITIONS] * rest.type.strides[POSITIONS] *
                            sc_dtype_bytes(rest.type.dtype);
    }
    a->dy = place_input(&job->stages, heads_first(kernel, DY));
    a->dots = place_by_row(&job->stages, &a->q.type);
    int64_t at_once = MOST_SCORES / shape[HEADS] / shape[POSITIONS] / keys;
    at_once = sc_min(sc_max(at_once, 1), shape[ITEMS]);
    while (shape[ITEMS] % at_once) at_once--;
    sc_write_attention_gradient(sc_dnn_begin(job, shape[ITEMS] / at_once), a);
}

static void write_job(sc_dnn_job *job, const scull_kernel *kernel) {
    sc_stages *stages = &job->stages;
    bool is_gradient = kernel->input_count > DY;
    int64_t heads = kernel->operands[is_gradient ? Q : K].shape[HEADS];
    sc_attention a = {.is_causal = kernel->ints[0],
                      .has_mask = kernel->ints[1],
                      .scale = (float)scale_of(kernel)};
    a.q = place_input(stages, sc_operand_of(kernel, Q));
    a.k = place_for_each_head(stages, sc_operand_of(kernel, K), heads);
    a.v = place_for_each_head(stages, sc_operand_of(kernel, V), heads);
    if (a.has_mask) a.mask = place_mask(stages, kernel);
    a.y =
        is_gradient ? sc_new_placed(stages, a.q.type, heads_inside) : heads_first(kernel, MASK + 1);
    a.log_sums = place_by_row(stages, &a.q.type);
    sc_write_attention(sc_dnn_begin(job, 1), &a);
    if (a.has_mask) {
        sc_placed tops = find_tops(stages, &a);
        clear_blind_rows(stages, &tops, &a.y);
        if (is_gradient)
            clear_blind_rows(stages, &tops, &a.log_sums); /* their weights are then 0 */
    }
    if (is_gradient) write_gradient(job, kernel, &a);
}

/* cuDNN's gradient may score the empty places of its last tile of keys as 0, unless they are in the
 * future. That gives NaN for a row whose own scores are all below -88. */
static bool scores_absent_keys(sc_cuda *cuda, const scull_kernel *kernel) {
    enum { TILE = 128, LAST_WITH_ANY_REST = 91500 /* later versions, only with half a tile */ };
    int64_t keys = kernel->operands[K].shape[POSITIONS];
    if (kernel->input_count <= DY || keys % TILE == 0 ||
        (kernel->ints[0] && kernel->operands[Q].shape[POSITIONS] <= keys))
        return false;
    return keys % TILE == TILE / 2 || sc_dnn_is_up_to(cuda, LAST_WITH_ANY_REST);
}

/* cuDNN has other kernels for a single query, and may scale a row's maximum, so those cases and a
 * negative scale are left to the decomposition. */
static bool accepts(void *device, const scull_kernel *kernel) {
    const scull_operand *q = &kernel->operands[Q];
    return sc_is_half(q->dtype) && q->shape[WIDTH] % UNIT == 0 && q->shape[WIDTH] <= WIDEST &&
           q->shape[POSITIONS] > 1 && kernel->operands[K].shape[POSITIONS] > 1 &&
           kernel->real >= 0 && sc_is_dense(&kernel->operands[kernel->input_count]) &&
           !scores_absent_keys(device, kernel) && sc_dnn_accepts(device, kernel, write_job);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    return sc_dnn_prepare(device, kernel, write_job, prepared, workspace_bytes);
}

#define ENTRY(name)                                                                                \
    {                                                                                              \
        .op = (name), .accepts = accepts, .prepare = prepare, .launch = sc_dnn_launch,             \
        .release = sc_dnn_release                                                                  \
    }

const scull_kernel_entry sc_cuda_attentions[] = {ENTRY("attention"), ENTRY("attention_gradient")};
