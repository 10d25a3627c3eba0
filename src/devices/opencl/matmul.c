/* matmul.c: products through CLBlast. It takes f32 or f64 matrices whose rows or columns are
 * contiguous. Any other operand, and so every 16-bit one, goes through a copy in the workspace. */
#include "base/dtype.h"
#include "base/shape.h"
#include "devices/opencl/opencl.h"

#include <clblast_c.h>

enum { A, B, RESULT, MATRICES };

typedef struct matrix {
    scull_operand layout;
    sc_spot spot;
    CLBlastTranspose transpose;
    int64_t pitch;        /* between its rows, or its columns if it is transposed */
    int64_t batch_stride; /* within one call */
} matrix;

typedef struct product {
    sc_stages stages;
    int64_t stages_before; /* the rest follow the product */
    scull_dtype dtype;
    int64_t rows, columns, depth;
    matrix matrices[MATRICES];
    scull_operand calls; /* the leading axes that the host loops over */
    int64_t batch;       /* products in each call */
} product;

/* Sets how CLBlast is to read the layout. False if it cannot. */
static bool describe(matrix *m, scull_dtype dtype, bool may_transpose) {
    const scull_operand *t = &m->layout;
    for (int32_t i = 0; i < t->rank - 2; i++)
        if (t->shape[i] > 1 && t->strides[i] < 0) return false;
    for (int turned = 0; t->dtype == dtype && turned <= may_transpose; turned++) {
        int32_t inner = t->rank - 1 - turned, outer = t->rank - 2 + turned;
        m->transpose = turned ? CLBlastTransposeYes : CLBlastTransposeNo;
        m->pitch = t->shape[outer] > 1 ? t->strides[outer] : t->shape[inner];
        if ((t->shape[inner] == 1 || t->strides[inner] == 1) && m->pitch >= t->shape[inner])
            return true;
    }
    return false;
}

static void place_matrix(product *p, const scull_kernel *kernel, int32_t which) {
    matrix *m = &p->matrices[which];
    scull_operand given = kernel->operands[which];
    sc_spot own = {which, 0};
    *m = (matrix){.layout = given, .spot = own};
    if (describe(m, p->dtype, which != RESULT)) return;

    /* A matrix that the batch shares is copied once. A transposed one stays so. */
    int32_t last = given.rank - 1, order[SCULL_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int32_t i = 0; i < last - 1; i++)
        if (!given.strides[i]) given.shape[i] = 1;
    if (which != RESULT && given.strides[last - 1] == 1)
        order[last - 1] = last, order[last] = last - 1;
    scull_operand copy = sc_dense(p->dtype, given.rank, given.shape);
    sc_lay_out(&copy, order);
    m->spot = sc_add_workspace(&p->stages, sc_bytes(&copy));
    if (which == RESULT)
        sc_generate_copy(&p->stages, &given, own, &copy, m->spot);
    else
        sc_generate_copy(&p->stages, &copy, m->spot, &given, own);
    m->layout.dtype = p->dtype;
    for (int32_t i = 0; i <= last; i++)
        m->layout.strides[i] = copy.shape[i] > 1 ? copy.strides[i] : 0;
    describe(m, p->dtype, which != RESULT);
}

/* One call takes the longest stretch of leading axes that has one stride in each matrix. */
static void choose_batch(product *p, const scull_operand *space) {
    int32_t best_first = 0, best_end = 0;
    p->batch = 1;
    for (int32_t end = 1; end <= space->rank - 2; end++) {
        int64_t batch = 1;
        for (int32_t axis = end - 1; axis >= 0 && space->shape[end - 1] > 1; axis--) {
            bool fits = true;
            for (int i = 0; i < MATRICES && space->shape[axis] > 1; i++) {
                const int64_t *strides = p->matrices[i].layout.strides;
                fits = fits && strides[axis] == strides[end - 1] * batch;
            }
            if (!fits) break;
            batch *= space->shape[axis];
            if (batch > p->batch) p->batch = batch, best_first = axis, best_end = end;
        }
    }
    p->calls = *space;
    p->calls.rank -= 2;
    for (int32_t axis = best_first; axis < best_end; axis++) p->calls.shape[axis] = 1;
    for (int i = 0; i < MATRICES; i++) /* a result's may not be 0, even for one product */
        p->matrices[i].batch_stride = best_end ? p->matrices[i].layout.strides[best_end - 1] : 1;
}

/* For large batched products CLBlast has a second way, which allocates at each call, and ignores
 * the offset and the stride of a matrix that needs no padding. This keeps it to the first. */
static scull_status choose_direct_kernel(const sc_opencl *cl, scull_dtype dtype) {
    CLBlastPrecision precision =
        dtype == SCULL_F64 ? CLBlastPrecisionDouble : CLBlastPrecisionSingle;
    const char *name = "XGEMM_MIN_INDIRECT_SIZE";
    size_t never = (size_t)1 << 21; /* it is cubed */
    return SC_OPENCL_CALL(cl->runner.host, CLBlastOverrideParameters, cl->id, "GemmRoutine",
                          precision, 1, &name, &never);
}

static void release(void *device, void *prepared) {
    sc_runner_release(&((product *)prepared)->stages);
    sc_free(((sc_runner *)device)->host, prepared);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    sc_runner *runner = device;
    const scull_operand *result = &kernel->operands[RESULT];
    product *p = sc_alloc(runner->host, 1, sizeof *p);
    if (!p) return SCULL_ERR_MEMORY;
    *p = (product){.stages = sc_no_stages(runner),
                   .dtype = sc_wide(result->dtype),
                   .rows = result->shape[result->rank - 2],
                   .columns = result->shape[result->rank - 1],
                   .depth = kernel->operands[A].shape[result->rank - 1]};
    if (p->depth) {
        place_matrix(p, kernel, A);
        place_matrix(p, kernel, B);
        p->stages_before = p->stages.count;
        place_matrix(p, kernel, RESULT);
        choose_batch(p, result);
    } else {
        sc_generate_copy(&p->stages, result, (sc_spot){RESULT, 0}, NULL, (sc_spot){0});
    }
    scull_status status = choose_direct_kernel(device, p->dtype);
    if (!status) status = sc_runner_adopt(runner, &p->stages);
    if (status) {
        release(device, p);
        return status;
    }
    *prepared = p;
    *workspace_bytes = p->stages.workspace_bytes;
    return SCULL_OK;
}

/* memory: [MATRICES]. index: along the leading axes. */
static scull_status multiply(sc_opencl *cl, const product *p, const scull_memory *memory,
                             const int64_t *index) {
    const matrix *m = p->matrices;
    size_t at[MATRICES];
    for (int i = 0; i < MATRICES; i++) {
        const scull_operand *t = &m[i].layout;
        int64_t start = memory[i].offset / sc_dtype_bytes(p->dtype) + sc_offset_of(t, index);
        int64_t lines = t->shape[t->rank - (m[i].transpose == CLBlastTransposeYes ? 1 : 2)];
        if (start + (p->batch - 1) * m[i].batch_stride + lines * m[i].pitch > INT32_MAX)
            return sc_fail(cl->runner.host, SCULL_ERR_UNSUPPORTED,
                           "opencl: matmul's %s lies more than 2^31 elements into its buffer, "
                           "which CLBlast cannot reach; use a smaller batch",
                           sc_text_of(t).chars);
        at[i] = (size_t)start;
    }
    /* Single products go this way too: each of CLBlast's routines takes long to compile. */
#define MATRIX(i) memory[i].buffer, at[i], (size_t)m[i].pitch, (size_t)m[i].batch_stride
#define GEMM(routine)                                                                              \
    routine(CLBlastLayoutRowMajor, m[A].transpose, m[B].transpose, (size_t)p->rows,                \
            (size_t)p->columns, (size_t)p->depth, 1, MATRIX(A), MATRIX(B), 0, MATRIX(RESULT),      \
            (size_t)p->batch, &cl->queues[SCULL_STREAM_COMPUTE], NULL)
    cl->has_multiplied = true;
    return sc_opencl_check(cl->runner.host, "CLBlast's GemmStridedBatched",
                           p->dtype == SCULL_F64 ? GEMM(CLBlastDgemmStridedBatched)
                                                 : GEMM(CLBlastSgemmStridedBatched));
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)kernel;
    const product *p = prepared;
    scull_memory memory[MATRICES];
    for (int i = 0; i < MATRICES; i++)
        memory[i] = sc_memory_at(p->matrices[i].spot, operands, workspace);
    SC_TRY(sc_runner_launch(device, &p->stages, 0, p->stages_before, operands, workspace));
    int64_t index[SCULL_MAX_RANK] = {0};
    for (bool more = p->depth > 0; more; more = sc_next_index(&p->calls, index))
        SC_TRY(multiply(device, p, memory, index));
    return sc_runner_launch(device, &p->stages, p->stages_before, p->stages.count, operands,
                            workspace);
}

/* CLBlast's cache would keep the context alive for good. Other users of it compile again. */
void sc_opencl_close_matmul(sc_opencl *cl) {
    if (cl->has_multiplied) (void)CLBlastClearCache();
}

const scull_kernel_entry sc_opencl_matmul = {.op = "matmul",
                                             .accepts = sc_runner_accepts,
                                             .prepare = prepare,
                                             .launch = launch,
                                             .release = release};
