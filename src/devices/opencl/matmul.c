/* matmul.c: products through CLBlast. It takes f32 or f64, so 16-bit matrices go through copies. */
#include "base/dtype.h"
#include "base/shape.h"
#include "devices/generate/matrices.h"
#include "devices/opencl/opencl.h"

#include <clblast_c.h>

enum { A = SC_MATRIX_A, B = SC_MATRIX_B, RESULT = SC_MATRIX_RESULT };

typedef struct product {
    sc_stages stages;
    int64_t stages_before; /* the rest follow the product */
    scull_dtype dtype;
    int64_t rows, columns, depth;
    sc_matrices matrices;
} product;

static void place_matrix(product *p, const scull_kernel *kernel, int32_t which) {
    sc_placed given = sc_operand_of(kernel, which);
    if (given.type.dtype == p->dtype && sc_use_matrix(&p->matrices, which, &given, 1)) return;
    scull_operand copy_type = given.type;
    copy_type.dtype = p->dtype;
    sc_placed copy = sc_stage_matrix(&p->stages, &p->matrices, which, given, copy_type);
    if (which == RESULT) sc_generate_copy(&p->stages, &given, &copy);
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
        sc_choose_batch(&p->matrices);
    } else {
        sc_generate_copy(&p->stages, &(sc_placed){*result, {RESULT, 0}}, NULL);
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

/* memory: [SC_MATRICES]. */
static scull_status multiply(sc_opencl *cl, const product *p, const scull_memory *memory) {
    const sc_matrix *m = p->matrices.of;
    int64_t batch = p->matrices.batch;
    size_t at[SC_MATRICES], stride[SC_MATRICES];
    for (int i = 0; i < SC_MATRICES; i++) {
        const scull_operand *t = &m[i].placed.type;
        int64_t start = memory[i].offset / sc_dtype_bytes(p->dtype);
        int64_t lines = t->shape[t->rank - 2 + m[i].is_transposed];
        if (start + (batch - 1) * m[i].batch_stride + lines * m[i].pitch > INT32_MAX)
            return sc_fail(cl->runner.host, SCULL_ERR_UNSUPPORTED,
                           "opencl: matmul's %s lies more than 2^31 elements into its buffer, "
                           "which CLBlast cannot reach; use a smaller batch",
                           sc_text_of(t).chars);
        at[i] = (size_t)start;
        stride[i] = batch > 1 ? (size_t)m[i].batch_stride : 1; /* a result's may never be 0 */
    }
    /* Single products go this way too: each of CLBlast's routines takes long to compile. */
#define TURN(i) (m[i].is_transposed ? CLBlastTransposeYes : CLBlastTransposeNo)
#define MATRIX(i) memory[i].buffer, at[i], (size_t)m[i].pitch, stride[i]
#define GEMM(routine)                                                                              \
    routine(CLBlastLayoutRowMajor, TURN(A), TURN(B), (size_t)p->rows, (size_t)p->columns,          \
            (size_t)p->depth, 1, MATRIX(A), MATRIX(B), 0, MATRIX(RESULT), (size_t)batch,           \
            &cl->queues[SCULL_STREAM_COMPUTE], NULL)
    cl->has_multiplied = true;
    return sc_opencl_check(cl->runner.host, "CLBlast's GemmStridedBatched",
                           p->dtype == SCULL_F64 ? GEMM(CLBlastDgemmStridedBatched)
                                                 : GEMM(CLBlastSgemmStridedBatched));
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)kernel;
    const product *p = prepared;
    const sc_matrices *m = &p->matrices;
    int64_t index[SCULL_MAX_RANK] = {0};
    SC_TRY(sc_runner_launch(device, &p->stages, 0, p->stages_before, operands, workspace));
    for (bool more = m->batch > 0; more; more = sc_next_index(&m->calls, index)) {
        scull_memory memory[SC_MATRICES];
        for (int i = 0; i < SC_MATRICES; i++)
            memory[i] = sc_matrix_memory(&m->of[i], index, operands, workspace);
        SC_TRY(multiply(device, p, memory));
    }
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
