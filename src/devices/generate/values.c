/* values.c: the text of types, conversions and scalar operations. */
#include "devices/generate/source.h"

#include <inttypes.h>
#include <math.h>

scull_dtype sc_held(scull_dtype dtype) {
    return sc_is_half(dtype) ? SCULL_F32 : sc_dtype_bytes(dtype) == 1 ? SCULL_I32 : dtype;
}

const char *sc_c_type(scull_dtype dtype) {
    switch (dtype) {
    case SCULL_F64: return "double";
    case SCULL_F32: return "float";
    case SCULL_I64: return "i64";
    case SCULL_I32: return "int";
    default: return sc_is_half(dtype) ? "u16" : "u8";
    }
}

sc_phrase sc_loaded(scull_dtype dtype, const char *element) {
    if (sc_is_half(dtype)) return sc_say("from_%s(%s)", scull_dtype_name(dtype), element);
    return dtype == SCULL_BOOL ? sc_say("((%s) != 0)", element) : sc_say("(%s)", element);
}

sc_phrase sc_stored(scull_dtype to, scull_dtype from, const char *value) {
    if (sc_is_half(to)) return sc_say("to_%s((float)%s)", scull_dtype_name(to), value);
    if (to == SCULL_BOOL) return sc_say("(u8)(%s != 0)", value);
    bool truncates = sc_is_float(from) && !sc_is_float(to);
    return sc_say(truncates ? "(%s)TRUNCATED(%s)" : "(%s)%s", sc_c_type(to), value);
}

sc_phrase sc_converted(scull_dtype to, scull_dtype from, const char *value) {
    if (to == SCULL_BF16) return sc_say("as_bf16((float)%s)", value);
    return sc_loaded(to, sc_stored(to, from, value).chars);
}

/* As bits, which are exact and know no locale. */
sc_phrase sc_literal(scull_dtype dtype, double real, int64_t integer) {
    switch (sc_held(dtype)) {
    case SCULL_F64: return sc_say("F64(0x%" PRIx64 ")", sc_f64_bits(real));
    case SCULL_F32: return sc_say("F32(0x%" PRIx32 "u)", sc_f32_bits((float)real));
    case SCULL_I64: return sc_say("(i64)0x%" PRIx64, (uint64_t)integer);
    default: return sc_say("(int)0x%" PRIx32, (uint32_t)integer);
    }
}

sc_phrase sc_identity(scull_opcode reduction, scull_dtype dtype) {
    if (reduction == SCULL_OP_STORE_SUM || reduction == SCULL_OP_ROW_SUM)
        return sc_literal(dtype, 0, 0);
    int64_t highest = dtype == SCULL_BOOL  ? 1
                      : dtype == SCULL_U8  ? UINT8_MAX
                      : dtype == SCULL_I32 ? INT32_MAX
                                           : INT64_MAX;
    if (reduction == SCULL_OP_STORE_MIN || reduction == SCULL_OP_ROW_MIN)
        return sc_literal(dtype, INFINITY, highest);
    return sc_literal(dtype, -INFINITY, sc_dtype_bytes(dtype) == 1 ? 0 : -highest - 1);
}

/* Signed overflow is undefined in both dialects, so these go by way of unsigned numbers. */
static sc_phrase wrapping(scull_dtype dtype, const char *a, char sign, const char *b) {
    const char *bits = dtype == SCULL_I64 ? "u64" : "u32";
    return sc_say("(%s)((%s)%s %c (%s)%s)", sc_c_type(sc_held(dtype)), bits, a, sign, bits, b);
}

static sc_phrase arithmetic(scull_dtype dtype, const char *a, char sign, const char *b) {
    return sc_is_float(dtype) ? sc_say("%s %c %s", a, sign, b) : wrapping(dtype, a, sign, b);
}

static sc_phrase extreme(scull_dtype dtype, const char *a, char sign, const char *b) {
    if (!sc_is_float(dtype)) return sc_say("%s %c %s ? %s : %s", a, sign, b, a, b);
    return sc_say("%s %c %s || %s != %s ? %s : %s", a, sign, b, a, a, a, b);
}

sc_phrase sc_operation(scull_opcode opcode, scull_dtype dtype, const char *a, const char *b,
                       const char *c) {
    static const char *const functions[] = {"sqrt", "exp", "log", "log1p", "tanh",
                                            "erf",  "sin", "cos", "floor"};
    bool is_float = sc_is_float(dtype);
    sc_phrase minus_a = is_float ? sc_say("-%s", a) : wrapping(dtype, "0", '-', a);
    switch (opcode) {
    case SCULL_OP_NEG: return minus_a;
    case SCULL_OP_ABS:
        return is_float ? sc_say("fabs(%s)", a) : sc_say("%s < 0 ? %s : %s", a, minus_a.chars, a);
    case SCULL_OP_ROW_SUM:
    case SCULL_OP_STORE_SUM:
    case SCULL_OP_ADD: return arithmetic(dtype, a, '+', b);
    case SCULL_OP_SUB: return arithmetic(dtype, a, '-', b);
    case SCULL_OP_MUL: return arithmetic(dtype, a, '*', b);
    case SCULL_OP_DIV:
        if (is_float) return sc_say("%s / %s", a, b);
        return sc_say("%s == 0 ? 0 : %s == -1 ? %s : %s / %s", b, b, minus_a.chars, a, b);
    case SCULL_OP_POW: return sc_say("pow(%s, %s)", a, b);
    case SCULL_OP_SHRINK: return sc_say("fabs(%s) < %s ? 0 : %s", a, b, a);
    case SCULL_OP_ROW_MAX:
    case SCULL_OP_STORE_MAX:
        if (sc_held(dtype) == SCULL_F32) return sc_say("higher(%s, %s)", a, b);
        return extreme(dtype, a, '>', b);
    case SCULL_OP_MAXIMUM: return extreme(dtype, a, '>', b);
    case SCULL_OP_ROW_MIN:
    case SCULL_OP_STORE_MIN:
    case SCULL_OP_MINIMUM: return extreme(dtype, a, '<', b);
    case SCULL_OP_EQUAL: return sc_say("%s == %s", a, b);
    case SCULL_OP_LESS: return sc_say("%s < %s", a, b);
    case SCULL_OP_LESS_EQUAL: return sc_say("%s <= %s", a, b);
    case SCULL_OP_SELECT: return sc_say("%s ? %s : %s", a, b, c);
    default: return sc_say("%s(%s)", functions[opcode - SCULL_OP_SQRT], a);
    }
}
