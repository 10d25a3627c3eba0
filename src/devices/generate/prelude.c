#include "base/random.h"
#include "devices/generate/generate.h"

static const char opencl[] =
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "typedef long i64;\n"
    "typedef unsigned long u64;\n"
    "#define KERNEL(threads) kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void\n"
    "#define FUNCTION static inline\n"
    "#define ARGUMENT const\n"
    "#define GLOBAL global\n"
    "#define SHARED local\n"
    "#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)\n"
    "#define THREAD get_local_id(0)\n"
    "#define GROUP get_group_id(0)\n"
    "#define MEMBER get_group_id(1)\n"
    "#define F32(bits) as_float(bits)\n"
    "#define F64(bits) as_double((u64)bits)\n"
    "#define BITS(x) as_uint(x)\n"
    "FUNCTION float from_f16(u16 h) { return vload_half(0, (const half *)&h); }\n"
    "FUNCTION u16 to_f16(float x) { u16 h; vstore_half_rte(x, 0, (half *)&h); return h; }\n";

static const char cuda[] =
    "typedef long long i64;\n"
    "typedef unsigned long long u64;\n"
    "#define KERNEL(threads) extern \"C\" __global__ void __launch_bounds__(threads)\n"
    "#define FUNCTION static __device__ __forceinline__\n"
    "#define ARGUMENT const __grid_constant__\n"
    "#define GLOBAL\n"
    "#define SHARED __shared__\n"
    "#define BARRIER __syncthreads()\n"
    "#define THREAD threadIdx.x\n"
    "#define GROUP blockIdx.x\n"
    "#define MEMBER blockIdx.y\n"
    "#define F32(bits) __uint_as_float(bits)\n"
    "#define F64(bits) __longlong_as_double((i64)bits)\n"
    "#define BITS(x) __float_as_uint(x)\n"
    "FUNCTION float from_f16(u16 h) {\n"
    "    float x; asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(x) : \"h\"(h)); return x;\n"
    "}\n"
    "FUNCTION u16 to_f16(float x) {\n"
    "    u16 h; asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(x)); return h;\n"
    "}\n"
    "#if __CUDA_ARCH__ >= 800\n"
    "#define HAS_TO_BF16\n"
    "FUNCTION u16 to_bf16(float x) {\n"
    "    u16 h; asm(\"cvt.rn.bf16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(x)); return h;\n"
    "}\n"
    "#endif\n";

static const char conversions[] =
    "#define WORD(i) table.word[first_word + i]\n"
    "#define EACH_LANE(count) _Pragma(\"unroll\") for (int lane = 0; lane < count; lane++)\n"
    "FUNCTION float from_bf16(u16 h) { return F32((u32)h << 16); }\n"
    "#ifndef HAS_TO_BF16\n"
    "FUNCTION u16 to_bf16(float x) {\n"
    "    const u32 bits = BITS(x);\n"
    "    return (u16)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);\n"
    "}\n"
    "#endif\n"
    "#define TRUNCATED(x) (x != x ? 0 : x >= 9223372036854775808.0f ? 0x7fffffffffffffff \\\n"
    "    : x <= -9223372036854775808.0f ? -0x7fffffffffffffff - 1 : (i64)x)\n";

/* `draws` holds eight draws of 16 bits. Eight in a row take one call, if they start a block. */
static const char random_numbers[] =
    "typedef struct { u64 low, high; } draws;\n"
    "FUNCTION draws philox(u64 seed, u64 block, u32 step, u32 stream) {\n"
    "    u32 key0 = (u32)seed, key1 = (u32)(seed >> 32);\n"
    "    u32 a = (u32)block, b = (u32)(block >> 32), c = step, d = stream;\n"
    "    EACH_LANE(ROUNDS) {\n"
    "        const u64 p0 = (u64)MULTIPLIER_0 * a, p1 = (u64)MULTIPLIER_1 * c;\n"
    "        a = (u32)(p1 >> 32) ^ b ^ key0, b = (u32)p1;\n"
    "        c = (u32)(p0 >> 32) ^ d ^ key1, d = (u32)p0;\n"
    "        key0 += KEY_STEP_0, key1 += KEY_STEP_1;\n"
    "    }\n"
    "    const draws x = {(u64)b << 32 | a, (u64)d << 32 | c};\n"
    "    return x;\n"
    "}\n"
    "FUNCTION draws eight_draws(u64 seed, u64 first, u32 step, u32 stream) {\n"
    "    draws x = philox(seed, first / 8, step, stream);\n"
    "    if (first % 8 == 0) return x;\n"
    "    draws next = philox(seed, (first + 8) / 8, step, stream);\n"
    "    const int shift = (int)(first % 4) * 16;\n"
    "    if (first % 8 >= 4) x.low = x.high, x.high = next.low, next.low = next.high;\n"
    "    if (shift == 0) return x;\n"
    "    x.low = x.low >> shift | x.high << (64 - shift);\n"
    "    x.high = x.high >> shift | next.low << (64 - shift);\n"
    "    return x;\n"
    "}\n"
    "FUNCTION float draw(draws x, int i) {\n"
    "    return (float)((u32)((i < 4 ? x.low : x.high) >> i % 4 * 16) & 0xffff) * "
    "F32(0x37800000);\n"
    "}\n"
    "FUNCTION float one_draw(u64 seed, u64 i, u32 step, u32 stream) {\n"
    "    return draw(philox(seed, i / 8, step, stream), (int)(i % 8));\n"
    "}\n";

void sc_add_prelude(sc_text *text, const sc_source_target *target) {
    if (target->dialect == SC_OPENCL_C && target->has_f64)
        sc_text_add(text, "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n");
    sc_text_add(text,
                "typedef unsigned char u8;\n"
                "typedef unsigned short u16;\n"
                "typedef unsigned int u32;\n"
                "#define ROUNDS %d\n"
                "#define MULTIPLIER_0 %uu\n#define MULTIPLIER_1 %uu\n"
                "#define KEY_STEP_0 %uu\n#define KEY_STEP_1 %uu\n"
                "%s%s%s",
                SC_PHILOX_ROUNDS, SC_PHILOX_MULTIPLIER_0, SC_PHILOX_MULTIPLIER_1,
                SC_PHILOX_KEY_STEP_0, SC_PHILOX_KEY_STEP_1,
                target->dialect == SC_OPENCL_C ? opencl : cuda, conversions, random_numbers);
}
