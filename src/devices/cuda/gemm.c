/* gemm.c: cuBLASLt is column-major, so it is asked for the result's transpose: our b is its A, and
 * our a its B. The algorithm is the heuristic's first, since timing would let the bits vary. */
#include "devices/cuda/gemm.h"

#include <inttypes.h>

enum { A = SC_MATRIX_A, B = SC_MATRIX_B, RESULT = SC_MATRIX_RESULT, BIAS, POINTERS };
enum { MOST_WORKSPACE = 32 << 20 };

static scull_dtype dtype_of(const sc_gemm *g, int which) {
    return g->matrices.of[which].placed.type.dtype;
}

static int64_t matrices_in_a_call(const sc_gemm *g) {
    return sc_ceil_div(g->matrices.batch, sc_ceil_div(g->matrices.batch, SC_MOST_GEMM_BATCH));
}

static scull_status check(const sc_cuda *cuda, const char *call, int code) {
    if (!code) return SCULL_OK;
    return sc_fail(cuda->runner.host,
                   code == CUBLAS_STATUS_ALLOC_FAILED    ? SCULL_ERR_MEMORY
                   : code == CUBLAS_STATUS_NOT_SUPPORTED ? SCULL_ERR_UNSUPPORTED
                                                         : SCULL_ERR_DEVICE,
                   "cuda: %s failed: %s", call, cuda->cublaslt.cublasLtGetStatusString(code));
}
#define CALL(cuda, call, ...) check(cuda, #call, (cuda)->cublaslt.call(__VA_ARGS__))
#define SET(cuda, call, object, attribute, type, value)                                            \
    CALL(cuda, call, object, attribute, &(type){value}, sizeof(type))

static int32_t type_of(scull_dtype dtype) {
    return dtype == SCULL_F64   ? CUDA_R_64F
           : dtype == SCULL_F32 ? CUDA_R_32F
           : dtype == SCULL_F16 ? CUDA_R_16F
                                : CUDA_R_16BF;
}

static scull_status describe_matrix(sc_cuda *cuda, sc_gemm *g, int which) {
    const sc_matrix *m = &g->matrices.of[which];
    int64_t rows = which == B ? g->depth : g->rows, columns = which == A ? g->depth : g->columns;
    SC_TRY(CALL(cuda, cublasLtMatrixLayoutCreate, &g->layouts[which], type_of(dtype_of(g, which)),
                (uint64_t)(m->is_transposed ? rows : columns),
                (uint64_t)(m->is_transposed ? columns : rows), m->pitch));
    if (g->matrices.batch == 1) return SCULL_OK;
    SC_TRY(SET(cuda, cublasLtMatrixLayoutSetAttribute, g->layouts[which],
               CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)matrices_in_a_call(g)));
    return SET(cuda, cublasLtMatrixLayoutSetAttribute, g->layouts[which],
               CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, m->batch_stride);
}

static scull_status set_option(sc_cuda *cuda, sc_gemm *g, int attribute, int32_t value) {
    return SET(cuda, cublasLtMatmulDescSetAttribute, g->operation, attribute, int32_t, value);
}

static scull_status describe(sc_cuda *cuda, sc_gemm *g) {
    scull_dtype dtype = dtype_of(g, A);
    int computation = dtype == SCULL_F64                        ? CUBLAS_COMPUTE_64F
                      : dtype == SCULL_F32 && cuda->allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                : CUBLAS_COMPUTE_32F;
    SC_TRY(
        CALL(cuda, cublasLtMatmulDescCreate, &g->operation, computation, type_of(sc_wide(dtype))));
    for (int i = A; i <= B; i++)
        SC_TRY(set_option(cuda, g,
                          i == B ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB,
                          g->matrices.of[i].is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    for (int i = A; i <= RESULT; i++) SC_TRY(describe_matrix(cuda, g, i));
    if (!g->has_bias) return SCULL_OK;
    SC_TRY(set_option(cuda, g, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    return set_option(cuda, g, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, type_of(dtype_of(g, RESULT)));
}

/* The heuristic does not follow this pointer, but takes the bias's alignment from it. */
static scull_status point_to_bias(sc_cuda *cuda, sc_gemm *g, uintptr_t address) {
    if (!g->has_bias) return SCULL_OK;
    return SET(cuda, cublasLtMatmulDescSetAttribute, g->operation,
               CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t, address);
}

static scull_status ask(sc_cuda *cuda, sc_gemm *g, void *preference, const uint32_t *alignments,
                        int64_t workspace_bytes, cublasLtMatmulHeuristicResult_t *choice) {
    /* Partial sums of a split stay wide, and are added in a fixed order. */
    const uint32_t wishes[][2] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[B]},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[A]},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[RESULT]},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[RESULT]}};
    for (int i = 0; i < SC_COUNT(wishes); i++)
        SC_TRY(SET(cuda, cublasLtMatmulPreferenceSetAttribute, preference, (int)wishes[i][0],
                   uint32_t, wishes[i][1]));
    SC_TRY(SET(cuda, cublasLtMatmulPreferenceSetAttribute, preference,
               CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, (uint64_t)workspace_bytes));
    int count = 0;
    SC_TRY(CALL(cuda, cublasLtMatmulAlgoGetHeuristic, cuda->cublaslt_handle, g->operation,
                g->layouts[B], g->layouts[A], g->layouts[RESULT], g->layouts[RESULT], preference, 1,
                choice, &count));
    if (count && !choice->state) return SCULL_OK;
    return sc_fail(cuda->runner.host, SCULL_ERR_UNSUPPORTED,
                   "cuda: cuBLASLt has no algorithm for %" PRId64 " x %" PRId64 " by %" PRId64
                   " x %" PRId64 " in %s on this card; use another precision",
                   g->rows, g->depth, g->depth, g->columns, scull_dtype_name(dtype_of(g, A)));
}

/* workspace_bytes: the most workspace on entry, and what is needed on return. */
static scull_status choose(sc_cuda *cuda, sc_gemm *g, const uint32_t *alignments,
                           int64_t *workspace_bytes) {
    void *preference;
    cublasLtMatmulHeuristicResult_t choice;
    SC_TRY(CALL(cuda, cublasLtMatmulPreferenceCreate, &preference));
    scull_status status = ask(cuda, g, preference, alignments, *workspace_bytes, &choice);
    (void)cuda->cublaslt.cublasLtMatmulPreferenceDestroy(preference);
    if (status) return status;
    memcpy(g->alignments, alignments, sizeof g->alignments);
    g->algorithm = choice.algo;
    *workspace_bytes = (int64_t)choice.workspaceSize;
    return SCULL_OK;
}

/* Addresses are not known yet. Most turn out to be as aligned as a buffer. */
static scull_status prepare(sc_cuda *cuda, sc_gemm *g) {
    uint32_t alignments[POINTERS];
    for (int i = 0; i < POINTERS; i++) alignments[i] = SC_CUDA_ALIGNMENT;
    SC_TRY(sc_cuda_need_type(cuda, dtype_of(g, A)));
    if (!cuda->cublaslt_handle) {
        void *handle;
        SC_TRY(sc_load_cublaslt(cuda->runner.host, cuda->driver_version, &cuda->cublaslt));
        SC_TRY(CALL(cuda, cublasLtCreate, &handle));
        cuda->cublaslt_handle = handle;
    }
    SC_TRY(describe(cuda, g));
    SC_TRY(point_to_bias(cuda, g, SC_CUDA_ALIGNMENT));
    g->workspace_bytes = MOST_WORKSPACE;
    return choose(cuda, g, alignments, &g->workspace_bytes);
}

scull_status sc_gemm_prepare(sc_cuda *cuda, sc_gemm *g) {
    return SC_IN_CONTEXT(cuda, cuda->runner.host, prepare(cuda, g));
}

static scull_status launch(sc_cuda *cuda, sc_gemm *g, void *const *pointers, void *workspace) {
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    uint32_t alignments[POINTERS];
    for (int i = 0; i < POINTERS; i++)
        alignments[i] = 1u << __builtin_ctzll((uintptr_t)pointers[i] | SC_CUDA_ALIGNMENT);
    SC_TRY(point_to_bias(cuda, g, (uintptr_t)pointers[BIAS]));
    if (memcmp(alignments, g->alignments, sizeof alignments) != 0)
        SC_TRY(choose(cuda, g, alignments, &(int64_t){g->workspace_bytes}));
    bool is_f64 = dtype_of(g, A) == SCULL_F64;
    const void *zero = is_f64 ? (const void *)doubles : singles;
    const void *one = is_f64 ? (const void *)(doubles + 1) : singles + 1;
    return CALL(cuda, cublasLtMatmul, cuda->cublaslt_handle, g->operation, one, pointers[B],
                g->layouts[B], pointers[A], g->layouts[A], g->accumulates ? one : zero,
                pointers[RESULT], g->layouts[RESULT], pointers[RESULT], g->layouts[RESULT],
                &g->algorithm, g->workspace_bytes ? workspace : NULL, (size_t)g->workspace_bytes,
                cuda->streams[SCULL_STREAM_COMPUTE]);
}

/* All calls have one size, so the last may compute a few matrices again. */
scull_status sc_gemm_launch(sc_cuda *cuda, sc_gemm *g, void *const *pointers, void *workspace) {
    for (int64_t done = 0, matrices = matrices_in_a_call(g); done < g->matrices.batch;
         done += matrices) {
        int64_t first = sc_min(done, g->matrices.batch - matrices);
        void *moved[POINTERS] = {[BIAS] = pointers[BIAS]};
        for (int i = A; i <= RESULT; i++)
            moved[i] = (char *)pointers[i] +
                       first * g->matrices.of[i].batch_stride * sc_dtype_bytes(dtype_of(g, i));
        SC_TRY(SC_IN_CONTEXT(cuda, cuda->runner.host, launch(cuda, g, moved, workspace)));
    }
    return SCULL_OK;
}

void sc_gemm_release(const sc_cuda *cuda, sc_gemm *g) {
    if (g->operation) (void)cuda->cublaslt.cublasLtMatmulDescDestroy(g->operation);
    for (int i = A; i <= RESULT; i++)
        if (g->layouts[i]) (void)cuda->cublaslt.cublasLtMatrixLayoutDestroy(g->layouts[i]);
}
