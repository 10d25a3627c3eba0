/* cublaslt.c: products, computed from their column-major descriptors alone. */
#include "simulation.h"

enum { INVALID_VALUE = 7, FAILURE = 13, WORKSPACE = 512 };

/* An operation or a preference: its attributes by number. */
typedef struct settings {
    int64_t computation, scale_type, at[32];
} settings;

typedef struct layout {
    settings settings;
    scull_dtype dtype;
    int64_t rows, columns, pitch;
} layout;

static int create(void **made, size_t size) {
    MAY_FAIL(FAILURE);
    *made = new_object(size);
    return 0;
}

static int set(void *object, int attribute, const void *value, size_t size, size_t wanted) {
    MAY_FAIL(FAILURE);
    if (size != wanted || attribute >= SC_COUNT(((settings *)object)->at)) return INVALID_VALUE;
    memcpy(&((settings *)object)->at[attribute], value, size);
    return 0;
}

const char *cublasLtGetStatusString(int code) { return code ? "a simulated failure" : "success"; }
int cublasLtCreate(void **handle) { return REQUIRE(has_context()), create(handle, 1); }
int cublasLtDestroy(void *handle) { return free_object(handle); }
int cublasLtMatmulDescDestroy(void *operation) { return free_object(operation); }
int cublasLtMatrixLayoutDestroy(void *l) { return free_object(l); }
int cublasLtMatmulPreferenceCreate(void **p) { return create(p, sizeof(settings)); }
int cublasLtMatmulPreferenceDestroy(void *p) { return free_object(p); }

int cublasLtMatmulDescCreate(void **made, int computation, int scale_type) {
    if (create(made, sizeof(settings))) return FAILURE;
    *(settings *)*made = (settings){computation, scale_type, {0}};
    return 0;
}

static scull_dtype dtype_of(int64_t type) {
    return type == CUDA_R_64F   ? SCULL_F64
           : type == CUDA_R_32F ? SCULL_F32
           : type == CUDA_R_16F ? SCULL_F16
                                : SCULL_BF16;
}

int cublasLtMatrixLayoutCreate(void **made, int type, uint64_t rows, uint64_t columns,
                               int64_t pitch) {
    if (create(made, sizeof(layout))) return FAILURE;
    REQUIRE(rows && columns && pitch >= (int64_t)rows);
    *(layout *)*made = (layout){{.at[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1},
                                dtype_of(type),
                                (int64_t)rows,
                                (int64_t)columns,
                                pitch};
    return 0;
}

int cublasLtMatmulDescSetAttribute(void *d, int name, const void *value, size_t size) {
    return set(d, name, value, size, name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? 8 : 4);
}
int cublasLtMatrixLayoutSetAttribute(void *l, int name, const void *value, size_t size) {
    return set(l, name, value, size, name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? 4 : 8);
}
int cublasLtMatmulPreferenceSetAttribute(void *p, int name, const void *value, size_t size) {
    return set(p, name, value, size, name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

/* The algorithm holds the alignments that it was promised, and its workspace. */
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int room,
                                   cublasLtMatmulHeuristicResult_t *results, int *count) {
    MAY_FAIL(FAILURE);
    const int64_t *wishes = ((settings *)preference)->at, *options = ((settings *)operation)->at;
    scull_dtype in = ((layout *)a)->dtype, out = ((layout *)d)->dtype;
    REQUIRE(has_context() && handle && c == d && room && ((layout *)b)->dtype == in);
    REQUIRE(out == in || out == sc_wide(in));
    REQUIRE(dtype_of(((settings *)operation)->scale_type) == sc_wide(in));
    REQUIRE((((settings *)operation)->computation == CUBLAS_COMPUTE_64F) == (in == SCULL_F64));
    REQUIRE(!options[CUBLASLT_MATMUL_DESC_EPILOGUE] ||
            dtype_of(options[CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE]) == out);
    size_t workspace = wishes[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES] < WORKSPACE ? 0 : WORKSPACE;
    *results =
        (cublasLtMatmulHeuristicResult_t){.algo.data[3] = workspace, .workspaceSize = workspace};
    memcpy(results->algo.data, wishes + CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 3 * 8);
    return *count = 1, 0;
}

typedef struct product {
    layout layouts[3];
    const void *memory[3], *bias;
    bool is_transposed[2];
    void *workspace;
    size_t workspace_bytes;
    double beta;
} product;

static int64_t batch_offset(const layout *l, int64_t matrix) {
    return matrix * l->settings.at[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET];
}

static void multiply(void *argument) {
    const product *p = argument;
    const layout *a = &p->layouts[0], *b = &p->layouts[1], *d = &p->layouts[2];
    int64_t depth = p->is_transposed[0] ? a->rows : a->columns;
    int64_t a_step = p->is_transposed[0] ? 1 : a->pitch,
            b_step = p->is_transposed[1] ? b->pitch : 1;
    if (p->workspace_bytes) memset(p->workspace, 0xff, p->workspace_bytes);
    for (int64_t matrix = 0; matrix < d->settings.at[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]; matrix++)
        for (int64_t j = 0; j < d->columns; j++)
            for (int64_t i = 0; i < d->rows; i++) {
                int64_t at_a = batch_offset(a, matrix) + i * (p->is_transposed[0] ? a->pitch : 1);
                int64_t at_b = batch_offset(b, matrix) + j * (p->is_transposed[1] ? 1 : b->pitch);
                int64_t at_d = batch_offset(d, matrix) + i + j * d->pitch;
                double sum = p->bias ? element_at(d->dtype, p->bias, i) : 0;
                if (p->beta != 0) sum += p->beta * element_at(d->dtype, p->memory[2], at_d);
                for (int64_t k = 0; k < depth; k++)
                    sum += element_at(a->dtype, p->memory[0], at_a + k * a_step) *
                           element_at(b->dtype, p->memory[1], at_b + k * b_step);
                sc_store_real(d->dtype, (char *)p->memory[2] + at_d * sc_dtype_bytes(d->dtype),
                              sum);
            }
}

int cublasLtMatmul(void *handle, void *operation, const void *alpha, const void *a, void *a_layout,
                   const void *b, void *b_layout, const void *beta, const void *c, void *c_layout,
                   void *d, void *d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                   size_t workspace_bytes, void *stream) {
    MAY_FAIL(FAILURE);
    const settings *s = operation;
    product p = {{*(layout *)a_layout, *(layout *)b_layout, *(layout *)d_layout},
                 {a, b, d},
                 .is_transposed = {s->at[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T,
                                   s->at[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T},
                 workspace,
                 algorithm->data[3],
                 element_at(dtype_of(s->scale_type), beta, 0)};
    const layout *l = p.layouts;
    REQUIRE(handle && c == d && c_layout == d_layout && workspace_bytes >= p.workspace_bytes);
    REQUIRE((uintptr_t)workspace % 256 == 0 && (!workspace || is_on_card(workspace, WORKSPACE)));
    REQUIRE(element_at(dtype_of(s->scale_type), alpha, 0) == 1);
    REQUIRE((p.is_transposed[0] ? l[0].columns : l[0].rows) == l[2].rows);
    REQUIRE((p.is_transposed[1] ? l[1].rows : l[1].columns) == l[2].columns);
    REQUIRE((p.is_transposed[0] ? l[0].rows : l[0].columns) ==
            (p.is_transposed[1] ? l[1].columns : l[1].rows));
    bool is_slow = false;
    for (int i = 0; i < 3; i++) {
        int64_t size = sc_dtype_bytes(l[i].dtype);
        int64_t batch = l[i].settings.at[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT];
        int64_t span = batch_offset(&l[i], batch - 1) + (l[i].columns - 1) * l[i].pitch + l[i].rows;
        REQUIRE(batch <= UINT16_MAX &&
                batch == l[2].settings.at[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]);
        REQUIRE((uintptr_t)p.memory[i] % algorithm->data[i] == 0);
        REQUIRE(is_on_card(p.memory[i], (size_t)(span * size)));
        is_slow = is_slow || (l[i].rows | l[i].pitch) * size % 16;
    }
    if (s->at[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS)
        memcpy(&p.bias, &s->at[CUBLASLT_MATMUL_DESC_BIAS_POINTER], sizeof p.bias);
    simulated_cuda.products++;
    simulated_cuda.products_with_bias += p.bias != NULL;
    simulated_cuda.slow_products += is_slow;
    simulated_cuda.tf32_calls += s->computation == CUBLAS_COMPUTE_32F_FAST_TF32;
    return enqueue(stream, multiply, &p, sizeof p);
}
