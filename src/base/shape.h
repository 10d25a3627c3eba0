/* shape.h: shapes, strides and walks over them. A scull_operand describes any strided tensor. */
#ifndef SC_SHAPE_H
#define SC_SHAPE_H

#include "base/host.h"

static inline int64_t sc_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t sc_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t sc_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t sc_round_up(int64_t a, int64_t b) { return sc_ceil_div(a, b) * b; }

/* The most elements in a tensor: far beyond any memory, and safe to multiply by an element size. */
#define SC_MAX_ELEMENTS ((int64_t)1 << 56)

/* Dense and row-major. */
scull_operand sc_dense(scull_dtype dtype, int32_t rank, const int64_t *shape);
bool sc_is_dense(const scull_operand *t);
bool sc_same_shape(const scull_operand *a, const scull_operand *b);
/* Equal shapes, and equal strides wherever they matter. */
bool sc_same_layout(const scull_operand *a, const scull_operand *b);
/* The product of dimensions [first, end). */
int64_t sc_dim_product(const scull_operand *t, int32_t first, int32_t end);
int64_t sc_elements(const scull_operand *t);
int64_t sc_bytes(const scull_operand *t); /* when dense */
/* False if the known dimensions other than 0 multiply to more than SC_MAX_ELEMENTS. */
bool sc_size_is_sane(const scull_operand *t);

/* order: [rank], t's axes from the largest stride to the smallest. */
void sc_stride_order(const scull_operand *t, int32_t *order);
/* Makes t dense, with its axes nested in that order. */
void sc_lay_out(scull_operand *t, const int32_t *order);

/* Steps `index` to the next element in row-major order. After the last it gives false. */
bool sc_next_index(const scull_operand *t, int64_t *index);
int64_t sc_offset_of(const scull_operand *t, const int64_t *index); /* elements */

/* Such as "f32[8,131]", with "?" for a negative dimension. */
typedef struct sc_type_text {
    char chars[192];
} sc_type_text;
sc_type_text sc_text_of(const scull_operand *t);

/* Checks a caller's tensor, all but its data pointer. `what` starts the message. */
scull_status sc_check_tensor(const scull_host *host, const char *what, const scull_tensor *tensor,
                             scull_operand *layout);
static inline char *sc_tensor_data(const scull_tensor *tensor) {
    return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

/* Copies between equal shapes in the host's memory, converting as SCULL_OP_CAST does. */
void sc_copy_elements(const scull_operand *to_layout, void *to, const scull_operand *from_layout,
                      const void *from);

#endif
