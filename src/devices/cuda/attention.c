/* attention.c: attention and its gradient, by cuDNN where it can, and else by generated kernels.
 * This lays out their tensors. */
#include "devices/cuda/attention.h"

#include "devices/generate/own_program.h"

#include <math.h>

enum { Q, K, V, MASK, DY, SUMS };
enum { SAMPLES, HEADS, POSITIONS, WIDTH, NONE = -1 };
enum { UNIT = SC_TILE_ALIGNMENT / sizeof(uint16_t) };
/* The repeatable gradient stores all its scores, so it takes only so many at a time. */
#define MOST_SCORES ((int64_t)1 << 28)
/* A mask's value from which a key is hidden. cuDNN gets no lower one, since the difference of two
 * vast ones is NaN there. */
#define HIDDEN (-0x1p15)

static const int32_t row_major[] = {0, 1, 2, 3, 4}, heads_inside[] = {0, 2, 1, 3};

static double scale_of(const scull_kernel *kernel) {
    return kernel->real != 0 ? kernel->real : 1 / sqrt((double)kernel->operands[Q].shape[WIDTH]);
}

static bool is_gradient(const scull_kernel *kernel) { return kernel->input_count > DY; }
static bool has_ranges(const scull_kernel *k) { return k->operands[MASK].dtype == SCULL_I64; }
static bool keeps_sums(const scull_kernel *k) { return strstr(k->op, "sums") != NULL; }

/* dy and the results have their positions before their heads. */
static sc_placed heads_first(sc_placed given) {
    sc_placed t = given;
    for (int i = HEADS; i <= POSITIONS; i++) {
        t.type.shape[i] = given.type.shape[heads_inside[i]];
        t.type.strides[i] = given.type.strides[heads_inside[i]];
    }
    return t;
}

/* An f32 for each row of `of`. */
static scull_operand by_row(const scull_operand *of) {
    return sc_dense(SCULL_F32, 4, (int64_t[]){of->shape[0], of->shape[1], of->shape[2], 1});
}

/* With four axes, of size 1 where it does not vary. */
static sc_placed mask_of(const scull_kernel *kernel) {
    const scull_operand *mask = &kernel->operands[MASK];
    sc_placed given = {{mask->dtype, 4, {1, 1, 1, 1}, {0}}, {MASK, 0}};
    for (int32_t i = 0, axis = 4 - mask->rank; i < mask->rank; i++, axis++)
        if (mask->shape[i] > 1 && mask->strides[i])
            given.type.shape[axis] = mask->shape[i], given.type.strides[axis] = mask->strides[i];
    return given;
}

static void place_result(sc_attention *a, sc_spot spot) {
    a->y = (sc_placed){a->q.type, spot};
    sc_lay_out(&a->y.type, heads_inside);
    spot.offset += sc_round_up(sc_bytes(&a->y.type), SC_TILE_ALIGNMENT);
    a->sums = (sc_placed){by_row(&a->q.type), spot};
}

/* The kernel's own operands. */
static sc_attention tensors_of(sc_dnn_job *job, const scull_kernel *kernel) {
    sc_stages *stages = &job->stages;
    sc_attention a = {sc_operand_of(kernel, Q),
                      sc_operand_of(kernel, K),
                      sc_operand_of(kernel, V),
                      .mask = has_ranges(kernel) ? sc_operand_of(kernel, MASK) : mask_of(kernel),
                      .is_causal = kernel->ints[0],
                      .has_mask = kernel->ints[1] && !has_ranges(kernel),
                      .has_ranges = has_ranges(kernel),
                      .has_tensor_cores = sc_cuda_can_multiply(job->cuda, kernel->space.dtype),
                      .scale = (float)scale_of(kernel)};
    place_result(&a, (sc_spot){is_gradient(kernel) ? SUMS : MASK + 1, 0});
    if (!keeps_sums(kernel)) a.sums.spot = sc_add_workspace(stages, 2 * sc_bytes(&a.sums.type));
    if (!is_gradient(kernel)) return a;
    a.dy = heads_first(sc_operand_of(kernel, DY));
    a.dots = sc_new_placed(stages, a.sums.type, row_major);
    sc_placed rest = heads_first(sc_operand_of(kernel, kernel->input_count)),
              *parts[] = {&a.dq, &a.dk, &a.dv};
    int along = rest.type.shape[HEADS] == a.q.type.shape[HEADS] ? POSITIONS : HEADS;
    rest.type.shape[HEADS] = a.q.type.shape[HEADS];
    for (int i = Q; i <= V; i++) {
        rest.type.shape[POSITIONS] = kernel->operands[i].shape[POSITIONS];
        *parts[i] = rest;
        rest.spot.offset +=
            rest.type.shape[along] * rest.type.strides[along] * sc_dtype_bytes(rest.type.dtype);
    }
    return a;
}

/* ---- Tensors for cuDNN ---- */

/* Whether cuDNN can take it where it is. It looks even at the strides of dimensions of 1. */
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
                       {n[SAMPLES], n[HEADS], heads / n[HEADS], n[POSITIONS], n[WIDTH]},
                       {s[SAMPLES], s[HEADS], 0, s[POSITIONS], s[WIDTH]}},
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
 * 0: with a dimension of 1 instead, cuDNN's gradients are wrong, and it says nothing. */
static sc_placed place_mask(sc_stages *stages, const sc_attention *a) {
    const scull_operand *q = &a->q.type;
    int64_t keys = a->k.type.shape[POSITIONS];
    sc_placed given = a->mask;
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

/* ---- Rows that see no key, of which cuDNN promises nothing ---- */

static int32_t put_coordinate(sc_program *p, int axis) {
    sc_placed along = {p->space, {0}};
    along.type.dtype = SCULL_I64;
    for (int i = 0; i <= WIDTH; i++) along.type.strides[i] = i == axis;
    return sc_put_access(p, SCULL_OP_INDEX, &along, NONE);
}

/* For each row, the mask's highest value among the keys that are not in the future. */
static sc_placed find_tops(sc_stages *stages, const sc_attention *a) {
    sc_placed tops = sc_new_placed(stages, by_row(&a->mask.type), row_major);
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

/* ---- The jobs ---- */

static int64_t parts_of_gradient(const sc_attention *a) {
    const int64_t *shape = a->q.type.shape;
    int64_t at_once = MOST_SCORES / shape[HEADS] / shape[POSITIONS] / a->k.type.shape[POSITIONS];
    at_once = sc_min(sc_max(at_once, 1), shape[SAMPLES]);
    while (shape[SAMPLES] % at_once) at_once--;
    return shape[SAMPLES] / at_once;
}

static void write_for_cudnn(sc_dnn_job *job, const scull_kernel *kernel) {
    sc_stages *stages = &job->stages;
    sc_attention a = tensors_of(job, kernel);
    int64_t heads = kernel->operands[is_gradient(kernel) ? Q : K].shape[HEADS];
    a.q = place_input(stages, a.q);
    a.k = place_for_each_head(stages, a.k, heads);
    a.v = place_for_each_head(stages, a.v, heads);
    if (a.has_mask) a.mask = place_mask(stages, &a);
    if (is_gradient(kernel)) {
        a.dy = place_input(stages, a.dy);
        sc_write_attention_gradient(sc_dnn_begin(job, parts_of_gradient(&a)), &a);
        return;
    }
    sc_write_attention(sc_dnn_begin(job, 1), &a);
    if (!a.has_mask) return;
    sc_placed tops = find_tops(stages, &a);
    clear_blind_rows(stages, &tops, &a.y);
    clear_blind_rows(stages, &tops, &a.sums); /* their weights in the gradient are then 0 */
}

static void write_generated(sc_dnn_job *job, const scull_kernel *kernel) {
    sc_attention a = tensors_of(job, kernel);
    (is_gradient(kernel) ? sc_generate_attention_gradient : sc_generate_attention)(&job->stages,
                                                                                   &a);
}

/* The gradient, where the sums are cuDNN's, or were not kept. */
static void write_generated_with_own_sums(sc_dnn_job *job, const scull_kernel *kernel) {
    sc_attention a = tensors_of(job, kernel);
    int64_t bytes =
        sc_round_up(sc_bytes(&a.y.type), SC_TILE_ALIGNMENT) + 2 * sc_bytes(&a.sums.type);
    place_result(&a, sc_add_workspace(&job->stages, bytes));
    sc_generate_attention(&job->stages, &a);
    sc_generate_attention_gradient(&job->stages, &a);
}

/* cuDNN's gradient may score the empty places of its last tile of keys as 0, unless they are in the
 * future. That gives NaN for a row whose own scores are all below -88. */
static bool scores_absent_keys(sc_cuda *cuda, const scull_kernel *kernel) {
    enum { TILE = 128, LAST_WITH_ANY_REST = 91500 /* later versions, only with half a tile */ };
    int64_t keys = kernel->operands[K].shape[POSITIONS];
    if (!is_gradient(kernel) || keys % TILE == 0 ||
        (kernel->ints[0] && kernel->operands[Q].shape[POSITIONS] <= keys))
        return false;
    return keys % TILE == TILE / 2 || sc_dnn_is_up_to(cuda, LAST_WITH_ANY_REST);
}

/* cuDNN has other kernels for a single query, and may scale a row's maximum, so those cases and a
 * negative scale are not for it. */
static bool cudnn_supports(sc_cuda *cuda, const scull_kernel *kernel) {
    enum { FIRST_FAULTY = 91000, LAST_FAULTY = 91001 }; /* as NVIDIA's own front end has it */
    const scull_operand *q = &kernel->operands[Q];
    return cuda->architecture >= SC_AMPERE && sc_is_half(q->dtype) && q->shape[WIDTH] % UNIT == 0 &&
           q->shape[POSITIONS] > 1 && kernel->operands[K].shape[POSITIONS] > 1 &&
           kernel->real >= 0 && !has_ranges(kernel) &&
           (sc_dnn_is_up_to(cuda, FIRST_FAULTY - 1) || !sc_dnn_is_up_to(cuda, LAST_FAULTY));
}

static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    const scull_operand *q = &kernel->operands[Q];
    return q->dtype != SCULL_F64 && q->shape[WIDTH] <= SC_WIDEST_HEAD && sc_elements(q) &&
           sc_elements(&kernel->operands[K]) && sc_is_dense(&kernel->operands[kernel->input_count]);
}

/* Whether the sums that the gradient gets are cuDNN's. */
static bool follows_cudnn(sc_cuda *cuda, const scull_kernel *gradient) {
    scull_operand operands[SUMS];
    scull_kernel forward = *gradient;
    memcpy(operands, gradient->operands, DY * sizeof *operands);
    operands[DY] = gradient->operands[SUMS];
    forward.operands = operands, forward.input_count = DY, forward.operand_count = DY + 1;
    return sc_dnn_accepts(cuda, &forward, write_for_cudnn);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    bool is_for_cudnn =
        cudnn_supports(device, kernel) && (!is_gradient(kernel) || follows_cudnn(device, kernel));
    if (is_for_cudnn && !scores_absent_keys(device, kernel)) {
        scull_status status =
            sc_dnn_prepare(device, kernel, write_for_cudnn, prepared, workspace_bytes);
        if (status != SCULL_ERR_UNSUPPORTED) return status;
    }
    bool lacks_sums = is_gradient(kernel) && (is_for_cudnn || !keeps_sums(kernel));
    return sc_dnn_prepare(device, kernel,
                          lacks_sums ? write_generated_with_own_sums : write_generated, prepared,
                          workspace_bytes);
}

#define ENTRY(name)                                                                                \
    {                                                                                              \
        .op = (name), .accepts = accepts, .prepare = prepare, .launch = sc_dnn_launch,             \
        .release = sc_dnn_release                                                                  \
    }

const scull_kernel_entry sc_cuda_attentions[] = {
    ENTRY("attention_with_sums"), ENTRY("attention_gradient_from_sums"),
    ENTRY("attention_in_ranges"), ENTRY("attention_in_ranges_gradient")};
