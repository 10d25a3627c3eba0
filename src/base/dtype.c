#include "base/dtype.h"

typedef union element_bytes {
    uint8_t u8;
    uint16_t half;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
} element_bytes;

const char *scull_dtype_name(scull_dtype dtype) {
    switch (dtype) {
    case SCULL_BOOL: return "bool";
    case SCULL_U8: return "u8";
    case SCULL_I32: return "i32";
    case SCULL_I64: return "i64";
    case SCULL_F16: return "f16";
    case SCULL_BF16: return "bf16";
    case SCULL_F32: return "f32";
    case SCULL_F64: return "f64";
    default: return NULL;
    }
}

size_t scull_dtype_size(scull_dtype dtype) {
    return scull_dtype_name(dtype) ? (size_t)sc_dtype_bytes(dtype) : 0;
}

/* Constant sizes, so that each memcpy is one move. */
static void move_element(scull_dtype dtype, void *to, const void *from) {
    switch (sc_dtype_bytes(dtype)) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8); break;
    }
}

double sc_load_real(scull_dtype dtype, const void *element) {
    element_bytes e = {.i64 = 0};
    move_element(dtype, &e, element);
    switch (dtype) {
    case SCULL_F16: return sc_f16_to_f32(e.half);
    case SCULL_BF16: return sc_bf16_to_f32(e.half);
    case SCULL_F32: return e.f32;
    case SCULL_F64: return e.f64;
    default: return (double)sc_load_integer(dtype, element);
    }
}

int64_t sc_load_integer(scull_dtype dtype, const void *element) {
    if (sc_is_float(dtype)) return sc_real_to_integer(sc_load_real(dtype, element));
    element_bytes e = {.i64 = 0};
    move_element(dtype, &e, element);
    return dtype == SCULL_I64   ? e.i64
           : dtype == SCULL_I32 ? e.i32
           : dtype == SCULL_U8  ? e.u8
                                : e.u8 != 0;
}

void sc_store_real(scull_dtype dtype, void *element, double value) {
    element_bytes e = {.i64 = 0};
    switch (dtype) {
    case SCULL_BOOL: e.u8 = value != 0; break;
    case SCULL_F16: e.half = sc_f32_to_f16((float)value); break;
    case SCULL_BF16: e.half = sc_f32_to_bf16((float)value); break;
    case SCULL_F32: e.f32 = (float)value; break;
    case SCULL_F64: e.f64 = value; break;
    default: sc_store_integer(dtype, &e, sc_real_to_integer(value)); break;
    }
    move_element(dtype, element, &e);
}

void sc_store_integer(scull_dtype dtype, void *element, int64_t value) {
    element_bytes e = {.i64 = 0};
    switch (dtype) {
    case SCULL_BOOL: e.u8 = value != 0; break;
    case SCULL_U8: e.u8 = (uint8_t)value; break;
    case SCULL_I32: e.i32 = (int32_t)value; break;
    case SCULL_I64: e.i64 = value; break;
    case SCULL_F64: e.f64 = (double)value; break;
    default: sc_store_real(dtype, &e, (float)value); break;
    }
    move_element(dtype, element, &e);
}
