/* What Scull shares with others: Philox, DLPack's layout, and the 16-bit floats. */
#include "base/dtype.h"
#include "base/number.h"
#include "base/random.h"
#include "support/fixture.h"

#include <Random123/philox.h>
#include <dlpack/dlpack.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

TEST(philox_equals_random123) {
    test_rng rng = {1};
    for (int i = 0; i < 10000; i++) {
        uint64_t seed = rng_bits(&rng), block = rng_bits(&rng) >> 3, rest = rng_bits(&rng);
        uint32_t step = (uint32_t)rest, stream = (uint32_t)(rest >> 32);
        philox4x32_ctr_t counter = {{(uint32_t)block, (uint32_t)(block >> 32), step, stream}};
        philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
        philox4x32_ctr_t wanted = philox4x32(counter, key);
        sc_random_words got = sc_philox(seed, block, step, stream);
        assert_memory_equal(got.word, wanted.v, sizeof got.word);
        for (uint64_t half = 0; half < 8; half++)
            assert_int_equal(sc_random_bits(seed, 8 * block + half, step, stream),
                             half % 2 ? wanted.v[half / 2] >> 16 : wanted.v[half / 2] & 0xffff);
    }
}

/* Odd digits just past 2^53 lie half way between two doubles, and so do five times those in tenths.
 */
TEST(numbers_are_rounded_as_strtod_rounds_them) {
    for (uint64_t i = 0; i < 200000; i++) {
        uint64_t bits = sc_hash_mix(7, i), digits = bits >> i % 64;
        int decimals = (int)(i % 25);
        if (i % 3 == 0) digits = (bits >> 11 | 1 | UINT64_C(1) << 53) * 5 + i % 2, decimals = 1;
        char text[48];
        double value;
        snprintf(text, sizeof text, "%" PRIu64 "e-%d", digits, decimals);
        assert_true(sc_parse_real(text, &value));
        if (value != strtod(text, NULL)) fail_msg("%s gave %a", text, value);
    }
}

TEST(streams_are_fnv_1a) {
    assert_int_equal(sc_stream_of(""), 0x811c9dc5);
    assert_int_equal(sc_stream_of("foobar"), 0xbf9cf968);
}

#define SAME_FIELD(ours, theirs)                                                                   \
    assert_int_equal(offsetof(scull_tensor, ours), offsetof(DLTensor, theirs));                    \
    assert_int_equal(sizeof((scull_tensor){0}.ours), sizeof((DLTensor){0}.theirs))

TEST(a_tensor_is_laid_out_as_in_dlpack) {
    assert_int_equal(sizeof(scull_tensor), sizeof(DLTensor));
    SAME_FIELD(data, data);
    SAME_FIELD(device_type, device.device_type);
    SAME_FIELD(device_id, device.device_id);
    SAME_FIELD(rank, ndim);
    SAME_FIELD(dtype, dtype);
    SAME_FIELD(shape, shape);
    SAME_FIELD(strides, strides);
    SAME_FIELD(byte_offset, byte_offset);

    enum { BOOL_CODE = 6 }; /* older headers lack kDLBool */
    const struct {
        scull_dtype ours;
        DLDataType theirs;
    } types[] = {{SCULL_BOOL, {BOOL_CODE, 8, 1}}, {SCULL_U8, {kDLUInt, 8, 1}},
                 {SCULL_I32, {kDLInt, 32, 1}},    {SCULL_I64, {kDLInt, 64, 1}},
                 {SCULL_F16, {kDLFloat, 16, 1}},  {SCULL_BF16, {kDLBfloat, 16, 1}},
                 {SCULL_F32, {kDLFloat, 32, 1}},  {SCULL_F64, {kDLFloat, 64, 1}}};
    for (int i = 0; i < COUNT(types); i++) {
        assert_memory_equal(&types[i].ours, &types[i].theirs, sizeof(DLDataType));
        assert_int_equal(scull_dtype_size(types[i].ours) * 8, types[i].theirs.bits);
    }
}

typedef struct half_format {
    int fraction_bits, bias;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} half_format;

/* By the definition. For the bits of infinity it gives the power of two that would come next. */
static double value_of(const half_format *f, int bits) {
    int exponent = bits >> f->fraction_bits, fraction = bits & ((1 << f->fraction_bits) - 1);
    return exponent
               ? ldexp(fraction + (1 << f->fraction_bits), exponent - f->bias - f->fraction_bits)
               : ldexp(fraction, 1 - f->bias - f->fraction_bits);
}

static void check_narrowing(const half_format *f, float x, int bits) {
    assert_int_equal(f->narrow(x), bits);
    assert_int_equal(f->narrow(-x), bits | 0x8000);
}

/* Every value, and both sides of every point at which rounding changes. */
static void check_format(const half_format *f) {
    int infinity = (2 * f->bias + 1) << f->fraction_bits;
    for (int bits = 0; bits < infinity; bits++) {
        double x = value_of(f, bits);
        assert_true(f->widen((uint16_t)bits) == x && f->widen((uint16_t)(bits | 0x8000)) == -x);
        float middle = (float)((x + value_of(f, bits + 1)) / 2);
        check_narrowing(f, (float)x, bits);
        check_narrowing(f, nextafterf(middle, 0), bits);
        check_narrowing(f, middle, bits + bits % 2);
        check_narrowing(f, nextafterf(middle, INFINITY), bits + 1);
    }
    assert_true(f->widen((uint16_t)infinity) == INFINITY);
    check_narrowing(f, 0x1.fffffep127f, infinity);
    check_narrowing(f, INFINITY, infinity);
    for (int bits = infinity + 1; bits < 0x8000; bits++)
        assert_true(isnan(f->widen((uint16_t)bits)));
    for (uint32_t payload = 1; payload < 1u << 23; payload = 2 * payload + 1)
        assert_true(isnan(f->widen(f->narrow(sc_f32_from_bits(0x7f800000 | payload)))));
}

TEST(f16_conversions) { check_format(&(half_format){10, 15, sc_f16_to_f32, sc_f32_to_f16}); }
TEST(bf16_conversions) { check_format(&(half_format){7, 127, sc_bf16_to_f32, sc_f32_to_bf16}); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_equals_random123),
        cmocka_unit_test(numbers_are_rounded_as_strtod_rounds_them),
        cmocka_unit_test(streams_are_fnv_1a),
        cmocka_unit_test(a_tensor_is_laid_out_as_in_dlpack),
        cmocka_unit_test(f16_conversions),
        cmocka_unit_test(bf16_conversions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
