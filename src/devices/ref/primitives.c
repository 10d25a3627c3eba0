/* primitives.c: matmul, and the anchor ops that work along one axis. */
#include "devices/ref/ref.h"

/* A tensor seen as [outer, dimension, inner]. */
typedef struct axis_view {
    int64_t outer, dim, inner;
} axis_view;

static axis_view around_axis(const scull_kernel *kernel, const scull_operand *t) {
    int32_t axis = (int32_t)kernel->ints[0];
    return (axis_view){sc_dim_product(t, 0, axis), t->shape[axis],
                       sc_dim_product(t, axis + 1, t->rank)};
}

static int64_t at(axis_view view, int64_t o, int64_t place, int64_t i) {
    return (o * view.dim + place) * view.inner + i;
}

void sc_ref_matmul(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    const scull_operand *y = &kernel->space;
    int64_t rows = y->shape[y->rank - 2], columns = y->shape[y->rank - 1];
    int64_t depth = kernel->operands[0].shape[y->rank - 1];
    for (int64_t row = 0; row < sc_dim_product(y, 0, y->rank - 1); row++) {
        const sc_number *a = in[0] + row * depth;                  /* [depth] */
        const sc_number *b = in[1] + row / rows * depth * columns; /* [depth, columns] */
        for (int64_t k = 0; k < depth; k++)
            for (int64_t n = 0; n < columns; n++)
                out[row * columns + n].real += a[k].real * b[k * columns + n].real;
    }
}

void sc_ref_concat(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    for (int64_t o = 0; o < around_axis(kernel, &kernel->space).outer; o++)
        for (int32_t p = 0; p < kernel->input_count; p++) {
            axis_view part = around_axis(kernel, &kernel->operands[p]);
            for (int64_t i = 0; i < part.dim * part.inner; i++) *out++ = in[p][at(part, o, 0, i)];
        }
}

void sc_ref_cumsum(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    axis_view x = around_axis(kernel, &kernel->space);
    for (int64_t i = 0; i < sc_elements(&kernel->space); i++) {
        bool first = i / x.inner % x.dim == 0;
        out[i] =
            first ? in[0][i] : sc_number_add(kernel->operands[0].dtype, out[i - x.inner], in[0][i]);
    }
}

typedef enum row_move { GATHER, SCATTER, SCATTER_ADD } row_move;

/* table: [outer, dimension, inner]; rows: [outer, ids, inner]. */
static void move_rows(const scull_kernel *kernel, row_move move, sc_number *table,
                      const sc_number *ids, sc_number *rows) {
    axis_view view = around_axis(kernel, &kernel->operands[0]);
    int64_t id_count = sc_elements(&kernel->operands[1]);
    for (int64_t row = 0; row < view.outer * id_count; row++) {
        int64_t id = ids[row % id_count].integer;
        if (id < 0 || id >= view.dim) continue;
        for (int64_t i = 0; i < view.inner; i++) {
            sc_number *t = &table[at(view, row / id_count, id, i)],
                      *r = &rows[row * view.inner + i];
            switch (move) {
            case GATHER: *r = *t; break;
            case SCATTER: *t = *r; break;
            case SCATTER_ADD: *t = sc_number_add(kernel->operands[0].dtype, *t, *r); break;
            }
        }
    }
}

void sc_ref_gather(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    move_rows(kernel, GATHER, in[0], in[1], out);
}

void sc_ref_scatter(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    memcpy(out, in[0], (size_t)sc_elements(&kernel->space) * sizeof *out);
    move_rows(kernel, SCATTER, out, in[1], in[2]);
}

void sc_ref_scatter_add(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    memcpy(out, in[0], (size_t)sc_elements(&kernel->space) * sizeof *out);
    move_rows(kernel, SCATTER_ADD, out, in[1], in[2]);
}

void sc_ref_first_places(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    for (int64_t i = 0; i < kernel->space.shape[0]; i++)
        while (in[0][out[i].integer].integer != in[0][i].integer) out[i].integer++;
}
