/* gemm.h: one batched product of row-major matrices, by cuBLASLt. Sums are in f32 or f64. */
#ifndef SC_GEMM_H
#define SC_GEMM_H

#include "devices/cuda/cuda.h"
#include "devices/generate/matrices.h"

enum {
    SC_MOST_GEMM_BATCH = 65535
}; /* some of its kernels lay the batch along a grid's third axis */

/* result = a b, with a bias in the result's type added to each row. Fill in the first part, and
 * zero the rest. */
typedef struct sc_gemm {
    int64_t rows, columns, depth;
    sc_matrices matrices;
    bool has_bias;
    bool accumulates; /* it adds to the result. The batch is then at most SC_MOST_GEMM_BATCH */

    int64_t workspace_bytes;
    void *operation, *layouts[SC_MATRICES];
    uint32_t alignments[SC_MATRICES + 1]; /* that the algorithm was chosen for; the bias's */
    cublasLtMatmulAlgo_t algorithm;
} sc_gemm;

/* SCULL_ERR_UNSUPPORTED if there is no algorithm. Whatever it returns, release the gemm. */
scull_status sc_gemm_prepare(sc_cuda *cuda, sc_gemm *gemm);
/* pointers: [SC_MATRICES + 1], with the bias or NULL last. */
scull_status sc_gemm_launch(sc_cuda *cuda, sc_gemm *gemm, void *const *pointers, void *workspace);
void sc_gemm_release(const sc_cuda *cuda, sc_gemm *gemm);

#endif
