/* matmul.c: a product and its program, as calls of a gemm with generated stages around them.
 *
 * A large product whose sizes would keep it off the tensor cores gets padded copies of its
 * matrices. cuBLASLt stores the result in f32 or adds a bias, if that is all that the program does.
 * It gets no activation, since nothing promises that its ReLU lets NaN through.
 *
 * An adapter's thin product is stored first, and the wide one adds to it as it stores its own.
 *
 * A weight that is quantized, or narrower than the product, is unpacked into the workspace. For a
 * few rows, a generated kernel reads it as it is. */
#include "base/instruction.h"
#include "devices/cuda/gemm.h"
#include "devices/generate/own_program.h"
#include "devices/generate/weights.h"

enum { A = SC_MATRIX_A, B = SC_MATRIX_B, RESULT = SC_MATRIX_RESULT, MATRICES, NONE = -1 };
enum { THIN_A = 2, THIN_B }; /* the further inputs of sum_of_matmuls */
enum { ROWS, COLUMNS, DEPTH, DIMENSIONS };
/* Padding pays from this many multiply-adds, if no matrix is so thin that its copy costs more. */
enum { LEAST_PADDED_WORK = 1 << 28, LEAST_PADDED_DIM = 64 };

/* Of each matrix's last two axes. */
static const int dimensions_of[MATRICES][2] = {{ROWS, DEPTH}, {DEPTH, COLUMNS}, {ROWS, COLUMNS}};

typedef struct product {
    sc_stages stages;
    int64_t stages_before; /* the rest follow the product */
    sc_gemm thin, gemm;    /* either may have a batch of 0 */
    sc_spot bias, workspace;
} product;

/* ---- The program ---- */

/* What cuBLASLt itself does of it: these are operands, or NONE. */
typedef struct epilogue {
    int32_t result, bias;
    bool is_all;
} epilogue;

/* Looks through casts that lose nothing, and through those to `rounded`, which happen anyway. */
static const scull_instruction *uncast(const scull_kernel *k, int32_t index, scull_dtype rounded) {
    const scull_instruction *in = &k->instructions[index];
    while (in->opcode == SCULL_OP_CAST &&
           (in->dtype == rounded || in->dtype == sc_wide(k->operands[A].dtype)))
        in = &k->instructions[in->args[0]];
    return in;
}

static bool is_bias(const scull_kernel *k, const scull_instruction *in, int32_t result) {
    if (in->opcode != SCULL_OP_LOAD || in->operand == result || !sc_is_float(in->dtype))
        return false;
    const scull_operand *t = &k->operands[in->operand];
    for (int32_t i = 0; i < t->rank - 1; i++)
        if (t->shape[i] > 1 && t->strides[i]) return false;
    return true;
}

static bool is_loaded(const scull_kernel *k, int32_t operand) {
    for (int32_t i = 0; i < k->instruction_count; i++)
        if (k->instructions[i].opcode == SCULL_OP_LOAD && k->instructions[i].operand == operand)
            return true;
    return false;
}

/* Where the product can wait for the program: in memory that the program only overwrites. */
static int32_t find_resting_place(const scull_kernel *k) {
    int32_t found = NONE;
    for (int32_t i = 0; i < k->instruction_count; i++) {
        const scull_instruction *in = &k->instructions[i];
        if (in->opcode == SCULL_OP_STORE && !is_loaded(k, in->operand) &&
            k->operands[in->operand].dtype == k->operands[A].dtype &&
            sc_same_shape(&k->operands[in->operand], &k->space) &&
            (found == NONE || uncast(k, in->args[0], in->dtype)->opcode == SCULL_OP_ANCHOR))
            found = in->operand;
    }
    return found;
}

static epilogue find_epilogue(const scull_kernel *k, bool may_add_bias) {
    const scull_instruction *store = &k->instructions[k->instruction_count - 1];
    scull_dtype dtype = k->operands[A].dtype, stored = k->operands[store->operand].dtype;
    epilogue none = {find_resting_place(k), NONE, false};
    if (store->opcode != SCULL_OP_STORE || sc_is_store(store - 1) ||
        (stored != dtype && stored != sc_wide(dtype)))
        return none;
    const scull_instruction *value = uncast(k, store->args[0], stored);
    if (value->opcode == SCULL_OP_ANCHOR) return (epilogue){store->operand, NONE, true};
    for (int i = 0; may_add_bias && value->opcode == SCULL_OP_ADD && i < 2; i++) {
        const scull_instruction *bias = uncast(k, value->args[!i], stored);
        if (uncast(k, value->args[i], SCULL_DTYPE_ANY)->opcode == SCULL_OP_ANCHOR &&
            is_bias(k, bias, store->operand))
            return (epilogue){store->operand, bias->operand, true};
    }
    return none;
}

/* The kernel's program, with the anchor loaded from `result` in the place of the first input. */
static void add_program(sc_stages *stages, const scull_kernel *k, const sc_placed *result) {
    sc_program p = {k->space, k->reduced_axes, .operand_count = k->operand_count};
    for (int32_t i = 0; i < k->operand_count; i++)
        p.operands[i] = i < k->input_count ? *result : sc_operand_of(k, i);
    for (int32_t i = 0; i < k->instruction_count; i++) {
        scull_instruction in = k->instructions[i];
        if (in.opcode == SCULL_OP_STORE && in.operand == result->spot.operand &&
            uncast(k, in.args[0], in.dtype)->opcode == SCULL_OP_ANCHOR)
            continue; /* it is there already */
        if (in.opcode == SCULL_OP_ANCHOR) in.opcode = SCULL_OP_LOAD, in.operand = 0;
        p.instructions[p.instruction_count++] = in;
    }
    sc_generate_own_program(stages, &p);
}

static sc_spot place_bias(sc_stages *stages, sc_placed bias, scull_dtype dtype) {
    int32_t last = bias.type.rank - 1;
    bias.type =
        (scull_operand){bias.type.dtype, 1, {bias.type.shape[last]}, {bias.type.strides[last]}};
    scull_operand wanted = sc_dense(dtype, 1, bias.type.shape);
    if (bias.type.dtype == dtype && sc_is_dense(&bias.type)) return bias.spot;
    sc_placed copy = sc_new_placed(stages, wanted, (int32_t[]){0});
    sc_generate_copy(stages, &copy, &bias);
    return copy.spot;
}

/* ---- The matrices ---- */

/* dimensions: [DIMENSIONS]. Gives the elements that they and the strides should be multiples of. */
static int64_t pad(const sc_cuda *cuda, const sc_placed *given, int64_t *dims) {
    scull_dtype dtype = given[A].type.dtype;
    int64_t unit = SC_TILE_ALIGNMENT / sc_dtype_bytes(dtype);
    if (!(sc_is_half(dtype) || (dtype == SCULL_F32 && cuda->allows_tf32)) ||
        (double)sc_elements(&given[RESULT].type) * (double)dims[DEPTH] < LEAST_PADDED_WORK ||
        sc_min(sc_min(dims[ROWS], dims[COLUMNS]), dims[DEPTH]) < LEAST_PADDED_DIM)
        return 1;
    for (int i = 0; i < MATRICES; i++) {
        int64_t *contiguous = &dims[dimensions_of[i][!sc_is_transposed(&given[i].type, i)]];
        *contiguous = sc_round_up(*contiguous, unit);
    }
    return unit;
}

/* Gives where the elements of `given` are for cuBLASLt. */
static sc_placed place_matrix(sc_stages *stages, sc_gemm *g, int which, sc_placed given,
                              bool has_memory, const int64_t *dims, int64_t unit) {
    scull_operand padded = given.type;
    for (int i = 0; i < 2; i++) padded.shape[padded.rank - 2 + i] = dims[dimensions_of[which][i]];
    if (which == B) padded.dtype = g->matrices.of[A].placed.type.dtype;
    if (has_memory && padded.dtype == given.type.dtype && sc_same_shape(&padded, &given.type) &&
        sc_use_matrix(&g->matrices, which, &given, unit))
        return given;
    return sc_stage_matrix(stages, &g->matrices, which, given, padded);
}

/* A batch that shares b is one taller product, if its matrices' rows follow one another. */
static void fold_batch_into_rows(sc_placed *given) {
    scull_operand *a = &given[A].type, *b = &given[B].type, *result = &given[RESULT].type;
    int32_t rows = a->rank - 2;
    for (int32_t axis = rows - 1; axis >= 0; axis--) {
        int64_t dim = result->shape[axis], height = result->shape[rows];
        bool follows = height == 1 || (a->strides[axis] == height * a->strides[rows] &&
                                       result->strides[axis] == height * result->strides[rows]);
        if (dim == 1 || b->strides[axis] || !follows || dim * height > INT32_MAX) continue;
        if (height == 1)
            a->strides[rows] = a->strides[axis], result->strides[rows] = result->strides[axis];
        a->shape[rows] = result->shape[rows] = dim * height;
        a->shape[axis] = b->shape[axis] = result->shape[axis] = 1;
    }
}

/* `result` has the shape that folding gave it. This has the kernel's, for the same memory. */
static sc_placed unfolded(sc_placed result, const sc_placed *original) {
    int32_t rows = result.type.rank - 2;
    int64_t stride = result.type.strides[rows];
    for (int32_t axis = rows; axis >= 0; axis--) {
        if (axis < rows && result.type.shape[axis] == original->type.shape[axis]) continue;
        result.type.shape[axis] = original->type.shape[axis];
        result.type.strides[axis] = stride;
        stride *= result.type.shape[axis];
    }
    return result;
}

/* given: [MATRICES], overwritten. Gives where the result will be. */
static sc_placed place_gemm(const sc_cuda *cuda, sc_stages *stages, sc_gemm *g, sc_placed *given,
                            bool has_result, bool may_pad) {
    sc_placed result = given[RESULT], computed;
    int32_t last = result.type.rank - 1;
    fold_batch_into_rows(given);
    int64_t dims[] = {given[A].type.shape[last - 1], result.type.shape[last],
                      given[A].type.shape[last]};
    int64_t unit = may_pad ? pad(cuda, given, dims) : 1;
    for (int i = 0; i < MATRICES; i++)
        computed = place_matrix(stages, g, i, given[i], i != RESULT || has_result, dims, unit);
    g->rows = dims[ROWS], g->columns = dims[COLUMNS], g->depth = dims[DEPTH];
    sc_choose_batch(&g->matrices);
    return computed.spot.operand == SC_WORKSPACE ? unfolded(computed, &result) : result;
}

/* It goes where the wide product will, which cuBLASLt can write as it is. */
static scull_status plan_thin(sc_cuda *cuda, product *p, const scull_kernel *k, sc_placed result) {
    sc_placed given[] = {sc_operand_of(k, THIN_A), {result.type, {THIN_B, 0}}, result};
    scull_operand *b = &given[B].type;
    b->dtype = k->operands[THIN_B].dtype;
    memset(b->strides, 0, sizeof b->strides);
    for (int i = 0; i < 2; i++) {
        b->shape[b->rank - 2 + i] = k->operands[THIN_B].shape[i];
        b->strides[b->rank - 2 + i] = k->operands[THIN_B].strides[i];
    }
    place_gemm(cuda, &p->stages, &p->thin, given, true, false);
    return sc_gemm_prepare(cuda, &p->thin);
}

/* ---- Weights that cuBLASLt cannot read ---- */

static bool is_quantized(const scull_kernel *k) { return k->operands[B].dtype == SCULL_U8; }

/* The kernel's b, as the matmul has it. */
static sc_placed unpacked_b(sc_stages *stages, const scull_kernel *k) {
    sc_placed given = sc_operand_of(k, B), b = {.type = k->space};
    if (!is_quantized(k)) return given;
    int32_t last = b.type.rank - 1;
    bool is_transposed = k->ints[SCULL_QUANTIZED_IS_TRANSPOSED];
    b.type.dtype = k->operands[A].dtype;
    b.type.shape[last - 1] = k->operands[A].shape[last];
    memset(b.type.strides, 0, sizeof b.type.strides);
    b.type.strides[last - is_transposed] = 1;
    b.type.strides[last - !is_transposed] = b.type.shape[last - is_transposed];
    sc_placed matrix = {sc_dense(b.type.dtype, 2, b.type.shape + last - 1), {0}};
    b.spot = matrix.spot = sc_add_workspace(stages, sc_bytes(&matrix.type));
    sc_generate_unpacking(stages, &matrix, &given,
                          (sc_quantized_type)k->ints[SCULL_QUANTIZED_TYPE]);
    return b;
}

/* Whether b is one matrix whose columns are the rows of the weight. */
static bool find_weight(const scull_kernel *k, sc_dots *dots) {
    const scull_operand *b = &k->operands[B];
    int32_t last = b->rank - 1;
    dots->weight = sc_operand_of(k, B);
    if (is_quantized(k)) {
        dots->type = (sc_quantized_type)k->ints[SCULL_QUANTIZED_TYPE];
        return k->ints[SCULL_QUANTIZED_IS_TRANSPOSED];
    }
    for (int32_t i = 0; i < last - 1; i++)
        if (b->shape[i] > 1 && b->strides[i]) return false;
    dots->weight.type = (scull_operand){b->dtype,
                                        2,
                                        {b->shape[last], b->shape[last - 1]},
                                        {b->strides[last], b->strides[last - 1]}};
    return b->dtype != k->operands[A].dtype;
}

/* False, with nothing planned, if it is a job for cuBLASLt. */
static bool plan_dots(sc_stages *stages, const scull_kernel *k) {
    sc_dots dots = {sc_operand_of(k, A), .has_adapter = k->input_count > THIN_A};
    if (!sc_elements(&dots.a.type) || !find_weight(k, &dots) || !sc_suits_dots(&dots)) return false;
    if (dots.has_adapter)
        dots.thin = sc_operand_of(k, THIN_A), dots.right = sc_operand_of(k, THIN_B);
    epilogue e = find_epilogue(k, false);
    if (e.result != NONE) {
        dots.result = sc_operand_of(k, e.result);
    } else {
        dots.result.type = sc_dense(dots.a.type.dtype, k->space.rank, k->space.shape);
        dots.result.spot = sc_add_workspace(stages, sc_bytes(&dots.result.type));
    }
    sc_generate_dots(stages, &dots);
    if (!e.is_all) add_program(stages, k, &dots.result);
    return true;
}

/* ---- The kernel ---- */

static scull_status plan(sc_cuda *cuda, product *p, const scull_kernel *k, bool may_add_bias) {
    *p = (product){.stages = sc_no_stages(&cuda->runner)};
    if (plan_dots(&p->stages, k)) return sc_runner_adopt(&cuda->runner, &p->stages);
    int32_t last = k->space.rank - 1;
    epilogue e = find_epilogue(k, may_add_bias && k->operands[A].dtype != SCULL_F64 &&
                                      k->operands[A].shape[last] && k->space.shape[last] > 1);
    sc_placed result = {sc_dense(k->operands[A].dtype, k->space.rank, k->space.shape), {0}};
    if (e.result != NONE) result = sc_operand_of(k, e.result);
    sc_placed given[] = {sc_operand_of(k, A), unpacked_b(&p->stages, k), result}, computed = result;

    if (sc_elements(&given[A].type) && sc_elements(&given[B].type)) {
        computed = place_gemm(cuda, &p->stages, &p->gemm, given, e.result != NONE, true);
        p->gemm.has_bias = e.bias != NONE;
        p->gemm.accumulates = k->input_count > THIN_A;
        if (p->gemm.has_bias &&
            (p->gemm.matrices.batch > 1 || computed.spot.operand == SC_WORKSPACE))
            return SCULL_ERR_UNSUPPORTED;
        if (p->gemm.has_bias)
            p->bias = place_bias(&p->stages, sc_operand_of(k, e.bias), result.type.dtype);
        SC_TRY(sc_gemm_prepare(cuda, &p->gemm));
        if (p->gemm.accumulates) SC_TRY(plan_thin(cuda, p, k, computed));
        p->workspace =
            sc_add_workspace(&p->stages, sc_max(p->gemm.workspace_bytes, p->thin.workspace_bytes));
    } else {
        if (e.result == NONE)
            computed.spot = sc_add_workspace(&p->stages, sc_bytes(&computed.type));
        sc_generate_copy(&p->stages, &computed, NULL);
    }
    p->stages_before = p->stages.count;
    if (!e.is_all)
        add_program(&p->stages, k, &computed);
    else if (computed.spot.operand == SC_WORKSPACE)
        sc_generate_copy(&p->stages, &result, &computed);
    return sc_runner_adopt(&cuda->runner, &p->stages);
}

static void clear(const sc_cuda *cuda, product *p) {
    sc_gemm_release(cuda, &p->thin);
    sc_gemm_release(cuda, &p->gemm);
    sc_runner_release(&p->stages);
}

static void release(void *device, void *prepared) {
    clear(device, prepared);
    sc_free(((const sc_runner *)device)->host, prepared);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    product *p = sc_alloc(((const sc_runner *)device)->host, 1, sizeof *p);
    if (!p) return SCULL_ERR_MEMORY;
    scull_status status = plan(device, p, kernel, true);
    if (status == SCULL_ERR_UNSUPPORTED && p->gemm.has_bias) {
        clear(device, p);
        status = plan(device, p, kernel, false);
    }
    if (!status) *prepared = p, *workspace_bytes = p->stages.workspace_bytes;
    if (status) release(device, p);
    return status;
}

static scull_status multiply(sc_cuda *cuda, const product *p, sc_gemm *g,
                             const scull_memory *operands, scull_memory workspace) {
    int64_t index[SCULL_MAX_RANK] = {0};
    const sc_matrices *m = &g->matrices;
    for (bool more = m->batch > 0; more; more = sc_next_index(&m->calls, index)) {
        void *pointers[MATRICES + 1] = {NULL};
        for (int i = 0; i < MATRICES; i++)
            pointers[i] =
                sc_device_pointer(sc_matrix_memory(&m->of[i], index, operands, workspace));
        if (g->has_bias)
            pointers[MATRICES] = sc_device_pointer(sc_memory_at(p->bias, operands, workspace));
        SC_TRY(sc_gemm_launch(cuda, g, pointers,
                              sc_device_pointer(sc_memory_at(p->workspace, operands, workspace))));
    }
    return SCULL_OK;
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)kernel;
    product *p = prepared;
    SC_TRY(sc_runner_launch(device, &p->stages, 0, p->stages_before, operands, workspace));
    SC_TRY(multiply(device, p, &p->thin, operands, workspace));
    SC_TRY(multiply(device, p, &p->gemm, operands, workspace));
    return sc_runner_launch(device, &p->stages, p->stages_before, p->stages.count, operands,
                            workspace);
}

static bool accepts_sum(void *device, const scull_kernel *kernel) {
    for (int32_t i = 0; i < kernel->input_count; i++)
        if (!sc_elements(&kernel->operands[i])) return false;
    return sc_dim_product(&kernel->space, 0, kernel->space.rank - 2) <= SC_MOST_GEMM_BATCH &&
           sc_runner_accepts(device, kernel);
}

static bool accepts_quantized(void *device, const scull_kernel *kernel) {
    return kernel->operands[A].dtype != SCULL_F64 && sc_is_dense(&kernel->operands[B]) &&
           accepts_sum(device, kernel);
}

#define ENTRY(name, test)                                                                          \
    {                                                                                              \
        .op = (name), .takes_program = true, .accepts = (test), .prepare = prepare,                \
        .launch = launch, .release = release                                                       \
    }

const scull_kernel_entry sc_cuda_matmuls[] = {ENTRY("matmul", sc_runner_accepts),
                                              ENTRY("sum_of_matmuls", accepts_sum),
                                              ENTRY("quantized_matmul", accepts_quantized)};
