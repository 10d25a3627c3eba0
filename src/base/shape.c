#include "base/shape.h"

#include "base/dtype.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

scull_operand sc_dense(scull_dtype dtype, int32_t rank, const int64_t *shape) {
    static const int32_t row_major[SCULL_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    scull_operand t = {.dtype = dtype, .rank = rank};
    for (int32_t i = 0; i < rank; i++) t.shape[i] = shape[i];
    if (sc_size_is_sane(&t)) sc_lay_out(&t, row_major);
    return t;
}

bool sc_is_dense(const scull_operand *t) {
    scull_operand dense = sc_dense(t->dtype, t->rank, t->shape);
    return sc_same_layout(t, &dense);
}

bool sc_same_shape(const scull_operand *a, const scull_operand *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

bool sc_same_layout(const scull_operand *a, const scull_operand *b) {
    if (!sc_same_shape(a, b)) return false;
    for (int32_t i = 0; i < a->rank; i++)
        if (a->shape[i] > 1 && a->strides[i] != b->strides[i]) return sc_elements(a) == 0;
    return true;
}

int64_t sc_dim_product(const scull_operand *t, int32_t first, int32_t end) {
    int64_t product = 1;
    for (int32_t i = first; i < end; i++) product *= t->shape[i];
    return product;
}

int64_t sc_elements(const scull_operand *t) { return sc_dim_product(t, 0, t->rank); }

int64_t sc_bytes(const scull_operand *t) { return sc_elements(t) * sc_dtype_bytes(t->dtype); }

bool sc_size_is_sane(const scull_operand *t) {
    int64_t product = 1;
    for (int32_t i = 0; i < t->rank; i++)
        if (__builtin_mul_overflow(product, sc_max(t->shape[i], 1), &product)) return false;
    return product <= SC_MAX_ELEMENTS;
}

void sc_stride_order(const scull_operand *t, int32_t *order) {
    for (int32_t i = 0; i < t->rank; i++) {
        int32_t at = i;
        for (; at > 0 && llabs(t->strides[order[at - 1]]) < llabs(t->strides[i]); at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
}

void sc_lay_out(scull_operand *t, const int32_t *order) {
    int64_t stride = 1;
    for (int32_t i = t->rank - 1; i >= 0; i--) {
        t->strides[order[i]] = stride;
        stride *= sc_max(t->shape[order[i]], 1);
    }
}

bool sc_next_index(const scull_operand *t, int64_t *index) {
    for (int32_t i = t->rank - 1; i >= 0; i--) {
        if (++index[i] < t->shape[i]) return true;
        index[i] = 0;
    }
    return false;
}

int64_t sc_offset_of(const scull_operand *t, const int64_t *index) {
    int64_t offset = 0;
    for (int32_t i = 0; i < t->rank; i++) offset += index[i] * t->strides[i];
    return offset;
}

sc_type_text sc_text_of(const scull_operand *t) {
    sc_type_text text;
    const char *name = scull_dtype_name(t->dtype);
    char *at = text.chars + sprintf(text.chars, "%s[", name ? name : "?");
    for (int32_t i = 0; i < t->rank; i++) {
        if (i) *at++ = ',';
        at += t->shape[i] < 0 ? sprintf(at, "?") : sprintf(at, "%" PRId64, t->shape[i]);
    }
    sprintf(at, "]");
    return text;
}

scull_status sc_check_tensor(const scull_host *host, const char *what, const scull_tensor *tensor,
                             scull_operand *layout) {
    if (!tensor) return sc_fail(host, SCULL_ERR_USAGE, "%s: the tensor is NULL", what);
    if (!scull_dtype_name(tensor->dtype))
        return sc_fail(host, SCULL_ERR_TYPE,
                       "%s: its type is 0x%x, but a scull_dtype such as SCULL_F32 is needed", what,
                       (unsigned)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > SCULL_MAX_RANK)
        return sc_fail(host, SCULL_ERR_SHAPE, "%s: its rank is %d, but must be from 0 to %d", what,
                       tensor->rank, SCULL_MAX_RANK);
    if (tensor->rank && !tensor->shape)
        return sc_fail(host, SCULL_ERR_SHAPE, "%s: its shape is NULL, but its rank is %d", what,
                       tensor->rank);
    *layout = sc_dense(tensor->dtype, tensor->rank, tensor->shape);
    for (int32_t i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] < 0)
            return sc_fail(host, SCULL_ERR_SHAPE,
                           "%s: axis %d has size %" PRId64 ", but none may be negative", what, i,
                           tensor->shape[i]);
        if (tensor->strides) layout->strides[i] = tensor->strides[i];
    }
    if (!sc_size_is_sane(layout))
        return sc_fail(host, SCULL_ERR_SHAPE, "%s: %s has more than 2^56 elements", what,
                       sc_text_of(layout).chars);
    return SCULL_OK;
}

/* Published weights take this way. Neither side need be aligned. */
static void widen_bf16(char *to, const char *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, from + i * (int64_t)sizeof bits, sizeof bits);
        float value = sc_bf16_to_f32(bits);
        memcpy(to + i * (int64_t)sizeof value, &value, sizeof value);
    }
}

void sc_copy_elements(const scull_operand *to_layout, void *to, const scull_operand *from_layout,
                      const void *from) {
    if (sc_elements(to_layout) == 0) return;
    scull_dtype to_type = to_layout->dtype, from_type = from_layout->dtype;
    int64_t to_size = sc_dtype_bytes(to_type), from_size = sc_dtype_bytes(from_type);

    /* The trailing axes that are dense on both sides form one run. */
    scull_operand outer = *to_layout;
    int64_t run = 1, index[SCULL_MAX_RANK] = {0};
    for (int32_t i = outer.rank - 1; i >= 0; i--, outer.rank--) {
        if (outer.shape[i] > 1 && (outer.strides[i] != run || from_layout->strides[i] != run))
            break;
        run *= outer.shape[i];
    }
    do {
        char *out = (char *)to + sc_offset_of(to_layout, index) * to_size;
        const char *in = (const char *)from + sc_offset_of(from_layout, index) * from_size;
        if (to_type == from_type) {
            memmove(out, in, (size_t)(run * to_size));
            continue;
        }
        if (from_type == SCULL_BF16 && to_type == SCULL_F32) {
            widen_bf16(out, in, run);
            continue;
        }
        for (int64_t i = 0; i < run; i++, out += to_size, in += from_size)
            if (sc_is_float(from_type))
                sc_store_real(to_type, out, sc_load_real(from_type, in));
            else
                sc_store_integer(to_type, out, sc_load_integer(from_type, in));
    } while (sc_next_index(&outer, index));
}
