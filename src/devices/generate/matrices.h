/* matrices.h: a matmul's operands as a BLAS takes them: matrices with contiguous rows or columns,
 * in batches with one stride. What it cannot read goes through a copy in the workspace. */
#ifndef SC_MATRICES_H
#define SC_MATRICES_H

#include "devices/generate/runner.h"

enum { SC_MATRIX_A, SC_MATRIX_B, SC_MATRIX_RESULT, SC_MATRICES };

typedef struct sc_matrix {
    sc_placed placed;     /* with the batch's axes */
    bool is_transposed;   /* its columns are contiguous; never the result's */
    int64_t pitch;        /* between its rows, or its columns if it is transposed; below 2^31 */
    int64_t batch_stride; /* within one call: 0 or more */
} sc_matrix;

typedef struct sc_matrices {
    sc_matrix of[SC_MATRICES];
    int64_t batch;       /* products in each call */
    scull_operand calls; /* the leading axes that the host loops over */
} sc_matrices;

bool sc_is_transposed(const scull_operand *t, int which);

/* Sets m->of[which] to the tensor itself. False if a BLAS cannot read that, or if a stride is no
 * multiple of `unit`. */
bool sc_use_matrix(sc_matrices *m, int which, const sc_placed *given, int64_t unit);
/* Sets it to room in the workspace, with the type and the shape of `copy_type`. An input is copied
 * there, and padded with zeros. Gives the part that stands for `given`. */
sc_placed sc_stage_matrix(sc_stages *stages, sc_matrices *m, int which, sc_placed given,
                          scull_operand copy_type);
/* Sets the rest, once all three are placed. */
void sc_choose_batch(sc_matrices *m);

/* Where a call's first matrix lies. index: along m->calls. */
scull_memory sc_matrix_memory(const sc_matrix *m, const int64_t *index,
                              const scull_memory *operands, scull_memory workspace);

#endif
