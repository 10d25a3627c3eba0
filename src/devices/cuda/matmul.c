/* matmul.c: a product and its program, as calls of a gemm with generated stages around them.
 *
 * A matrix that cuBLASLt cannot read goes through a copy in the workspace. So does one of a large
 * product whose sizes would keep it off the tensor cores: that copy is padded with zeros.
 * cuBLASLt stores the result in f32 or adds a bias, if that is all that the program does. It gets
 * no activation, since nothing promises that its ReLU lets NaN through. */
#include "devices/cuda/gemm.h"
#include "devices/cuda/program.h"

enum { A = SC_GEMM_A, B = SC_GEMM_B, RESULT = SC_GEMM_RESULT, MATRICES, NONE = -1 };
enum { ROWS, COLUMNS, DEPTH, DIMENSIONS };
/* Padding pays from this many multiply-adds, if no matrix is so thin that its copy costs more. */
enum { LEAST_PADDED_WORK = 1 << 28, LEAST_PADDED_EXTENT = 64 };

/* Of each matrix's last two axes. */
static const int dimensions_of[MATRICES][2] = {{ROWS, DEPTH}, {DEPTH, COLUMNS}, {ROWS, COLUMNS}};

typedef struct product {
    sc_stages stages;
    int64_t stages_before; /* the rest follow the product */
    sc_gemm gemm;
    sc_placed matrices[MATRICES]; /* as cuBLASLt sees them */
    sc_spot bias, workspace;
    scull_operand calls; /* the leading axes that the host loops over */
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
            (found == NONE || uncast(k, in->args[0], in->dtype)->opcode == SCULL_OP_ANCHOR))
            found = in->operand;
    }
    return found;
}

static epilogue find_epilogue(const scull_kernel *k, bool may_add_bias) {
    const scull_instruction *store = &k->instructions[k->instruction_count - 1];
    scull_dtype dtype = k->operands[A].dtype, stored = k->operands[store->operand].dtype;
    epilogue none = {find_resting_place(k), NONE, false};
    if (store->opcode != SCULL_OP_STORE || store[-1].opcode >= SCULL_OP_STORE ||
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
    sc_add_program(stages, &p);
}

static sc_spot place_bias(sc_stages *stages, sc_placed bias, scull_dtype dtype) {
    int32_t last = bias.type.rank - 1;
    bias.type =
        (scull_operand){bias.type.dtype, 1, {bias.type.shape[last]}, {bias.type.strides[last]}};
    scull_operand wanted = sc_dense(dtype, 1, bias.type.shape);
    if (bias.type.dtype == dtype && sc_is_dense(&bias.type)) return bias.spot;
    sc_placed copy = sc_new_placed(stages, wanted, (int32_t[]){0});
    sc_copy_placed(stages, &copy, &bias);
    return copy.spot;
}

/* ---- The matrices ---- */

static bool is_transposed(const scull_operand *t, int which) {
    int32_t last = t->rank - 1;
    return which != RESULT && t->strides[last - 1] == 1 && t->shape[last - 1] > 1 &&
           t->strides[last] != 1;
}

/* Sets how cuBLASLt is to read it. False if it cannot, or if a stride is no multiple of `unit`. */
static bool describe(sc_gemm_matrix *m, const scull_operand *t, int which, int64_t unit) {
    bool turned = is_transposed(t, which);
    int32_t inner = t->rank - 1 - turned, outer = t->rank - 2 + turned;
    *m = (sc_gemm_matrix){t->dtype, turned,
                          .pitch = t->shape[outer] > 1 ? t->strides[outer] : t->shape[inner]};
    for (int32_t i = 0; i < t->rank - 2; i++)
        if (t->shape[i] > 1 && (t->strides[i] < 0 || t->strides[i] % unit)) return false;
    return (t->shape[inner] == 1 || t->strides[inner] == 1) && m->pitch >= t->shape[inner] &&
           m->pitch <= INT32_MAX && m->pitch % unit == 0;
}

/* extents: [DIMENSIONS]. Gives the elements that they and the strides should be multiples of. */
static int64_t pad(const sc_cuda *cuda, const sc_placed *given, int64_t *extents) {
    scull_dtype dtype = given[A].type.dtype;
    int64_t unit = SC_TILE_ALIGNMENT / sc_dtype_bytes(dtype);
    if (!(sc_is_half(dtype) || (dtype == SCULL_F32 && cuda->allows_tf32)) ||
        (double)sc_elements(&given[RESULT].type) * (double)extents[DEPTH] < LEAST_PADDED_WORK ||
        sc_min(sc_min(extents[ROWS], extents[COLUMNS]), extents[DEPTH]) < LEAST_PADDED_EXTENT)
        return 1;
    for (int i = 0; i < MATRICES; i++) {
        int64_t *contiguous = &extents[dimensions_of[i][!is_transposed(&given[i].type, i)]];
        *contiguous = sc_round_up(*contiguous, unit);
    }
    return unit;
}

/* Zeroes what lies past the extents of `inside`. */
static void clear_margins(sc_stages *stages, const sc_placed *whole, const scull_operand *inside) {
    for (int32_t axis = inside->rank - 2; axis < inside->rank; axis++) {
        sc_placed margin = *whole;
        margin.type.shape[axis] -= inside->shape[axis];
        margin.spot.offset +=
            inside->shape[axis] * whole->type.strides[axis] * sc_dtype_bytes(whole->type.dtype);
        if (margin.type.shape[axis])
            sc_generate_copy(stages, &margin.type, margin.spot, NULL, (sc_spot){0});
    }
}

/* Gives where the elements of `given` are for cuBLASLt. */
static sc_placed place_matrix(product *p, int which, sc_placed given, bool has_memory,
                              const int64_t *extents, int64_t unit) {
    sc_placed *m = &p->matrices[which];
    int32_t last = given.type.rank - 1, order[SCULL_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    scull_operand padded = given.type;
    for (int i = 0; i < 2; i++) padded.shape[last - 1 + i] = extents[dimensions_of[which][i]];
    *m = given;
    if (has_memory && sc_same_shape(&padded, &given.type) &&
        describe(&p->gemm.matrices[which], &given.type, which, unit))
        return given;

    /* A matrix that the batch shares is copied once. A transposed one stays so. */
    for (int32_t i = 0; which != RESULT && i < last - 1; i++)
        if (!given.type.strides[i]) given.type.shape[i] = padded.shape[i] = 1;
    if (is_transposed(&given.type, which)) order[last - 1] = last, order[last] = last - 1;
    *m = sc_new_placed(&p->stages, padded, order);
    sc_placed inside = *m;
    memcpy(inside.type.shape, given.type.shape, sizeof inside.type.shape);
    if (which != RESULT) {
        sc_copy_placed(&p->stages, &inside, &given);
        clear_margins(&p->stages, m, &inside.type);
    }
    for (int32_t i = 0; i < last - 1; i++)
        if (padded.shape[i] == 1) m->type.strides[i] = 0;
    describe(&p->gemm.matrices[which], &m->type, which, 1);
    return inside;
}

/* A batch that shares b is one taller product, where the rows of its items follow one another. */
static void fold_batch_into_rows(sc_placed *given) {
    scull_operand *a = &given[A].type, *b = &given[B].type, *result = &given[RESULT].type;
    int32_t rows = a->rank - 2;
    for (int32_t axis = rows - 1; axis >= 0; axis--) {
        int64_t extent = result->shape[axis], height = result->shape[rows];
        bool follows = height == 1 || (a->strides[axis] == height * a->strides[rows] &&
                                       result->strides[axis] == height * result->strides[rows]);
        if (extent == 1 || b->strides[axis] || !follows || extent * height > INT32_MAX) continue;
        if (height == 1)
            a->strides[rows] = a->strides[axis], result->strides[rows] = result->strides[axis];
        a->shape[rows] = result->shape[rows] = extent * height;
        a->shape[axis] = b->shape[axis] = result->shape[axis] = 1;
    }
}

/* One call takes the longest of the batch's axes, with all that continue it in every matrix. */
static void choose_batch(product *p) {
    scull_operand *calls = &p->calls;
    *calls = p->matrices[RESULT].type;
    calls->rank -= 2;
    int32_t innermost = NONE;
    for (int32_t axis = calls->rank - 1; axis >= 0; axis--) {
        bool continues = innermost != NONE;
        for (int i = 0; continues && i < MATRICES; i++) {
            const int64_t *strides = p->matrices[i].type.strides;
            continues = strides[axis] == strides[innermost] * calls->shape[innermost];
        }
        if (continues) calls->shape[innermost] *= calls->shape[axis], calls->shape[axis] = 1;
        if (calls->shape[axis] > 1) innermost = axis;
    }
    int32_t longest = NONE;
    p->gemm.batch = 1;
    for (int32_t axis = 0; axis < calls->rank; axis++)
        if (calls->shape[axis] > p->gemm.batch) p->gemm.batch = calls->shape[longest = axis];
    if (longest == NONE) return;
    calls->shape[longest] = 1;
    for (int i = 0; i < MATRICES; i++)
        p->gemm.matrices[i].batch_stride = p->matrices[i].type.strides[longest];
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

static scull_status plan(sc_cuda *cuda, product *p, const scull_kernel *k, bool may_add_bias) {
    int32_t last = k->space.rank - 1;
    epilogue e = find_epilogue(k, may_add_bias && k->operands[A].dtype != SCULL_F64 &&
                                      k->operands[A].shape[last] && k->space.shape[last] > 1);
    sc_placed result = {sc_dense(k->operands[A].dtype, k->space.rank, k->space.shape), {0}};
    if (e.result != NONE) result = sc_operand_of(k, e.result);
    sc_placed given[] = {sc_operand_of(k, A), sc_operand_of(k, B), result}, computed = result;
    *p = (product){.stages = sc_no_stages(&cuda->runner)};

    if (sc_elements(&given[A].type) && sc_elements(&given[B].type)) {
        fold_batch_into_rows(given);
        int64_t extents[] = {given[A].type.shape[last - 1], k->space.shape[last],
                             given[A].type.shape[last]};
        int64_t unit = pad(cuda, given, extents);
        for (int i = 0; i < MATRICES; i++)
            computed = place_matrix(p, i, given[i], i != RESULT || e.result != NONE, extents, unit);
        computed = computed.spot.operand == SC_WORKSPACE ? unfolded(computed, &result) : result;
        p->gemm.rows = extents[ROWS], p->gemm.columns = extents[COLUMNS];
        p->gemm.depth = extents[DEPTH];
        choose_batch(p);
        p->gemm.has_bias = e.bias != NONE;
        if (p->gemm.has_bias && (p->gemm.batch > 1 || computed.spot.operand == SC_WORKSPACE))
            return SCULL_ERR_UNSUPPORTED;
        if (p->gemm.has_bias)
            p->bias = place_bias(&p->stages, sc_operand_of(k, e.bias), result.type.dtype);
        SC_TRY(sc_gemm_prepare(cuda, &p->gemm));
        p->workspace = sc_add_workspace(&p->stages, p->gemm.workspace_bytes);
    } else {
        if (e.result == NONE)
            computed.spot = sc_add_workspace(&p->stages, sc_bytes(&computed.type));
        sc_generate_copy(&p->stages, &computed.type, computed.spot, NULL, (sc_spot){0});
    }
    p->stages_before = p->stages.count;
    if (!e.is_all)
        add_program(&p->stages, k, &computed);
    else if (computed.spot.operand == SC_WORKSPACE)
        sc_copy_placed(&p->stages, &result, &computed);
    return sc_runner_adopt(&cuda->runner, &p->stages);
}

static void clear(const sc_cuda *cuda, product *p) {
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

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)kernel;
    product *p = prepared;
    int64_t index[SCULL_MAX_RANK] = {0};
    SC_TRY(sc_runner_launch(device, &p->stages, 0, p->stages_before, operands, workspace));
    for (bool more = p->gemm.batch > 0; more; more = sc_next_index(&p->calls, index)) {
        void *pointers[MATRICES + 1] = {NULL};
        for (int i = 0; i < MATRICES; i++) {
            const sc_placed *m = &p->matrices[i];
            scull_memory memory = sc_memory_at(m->spot, operands, workspace);
            memory.offset += sc_offset_of(&m->type, index) * sc_dtype_bytes(m->type.dtype);
            pointers[i] = sc_device_pointer(memory);
        }
        if (p->gemm.has_bias)
            pointers[MATRICES] = sc_device_pointer(sc_memory_at(p->bias, operands, workspace));
        SC_TRY(sc_gemm_launch(device, &p->gemm, pointers,
                              sc_device_pointer(sc_memory_at(p->workspace, operands, workspace))));
    }
    return sc_runner_launch(device, &p->stages, p->stages_before, p->stages.count, operands,
                            workspace);
}

const scull_kernel_entry sc_cuda_matmul = {.op = "matmul",
                                           .takes_program = true,
                                           .accepts = sc_runner_accepts,
                                           .prepare = prepare,
                                           .launch = launch,
                                           .release = release};
