/* processor.c: the part of os.h that is the same on every system. */
#include "base/os.h"

#include <fenv.h>
#include <string.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

bool sc_cpu_has(const char *isa) {
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA has F16C. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (!strcmp(isa, "avx2")) return avx2;
    if (!strcmp(isa, "avx512")) return avx512;
    if (!strcmp(isa, "avx512bf16")) return avx512 && __builtin_cpu_supports("avx512bf16");
    if (!strcmp(isa, "amd")) return __builtin_cpu_is("amd");
#elif defined(__aarch64__)
    if (!strcmp(isa, "neon")) return true;
#endif
    return !strcmp(isa, "scalar");
}

#ifdef __x86_64__
/* The C library rounds the numbers that it prints and parses as this word says. */
enum { USUAL_X87_WORD = 0x37F };
static uint16_t x87_word(void) {
    uint16_t word;
    __asm__ volatile("fnstcw %0" : "=m"(word));
    return word;
}
#endif

/* <fenv.h> has no portable way to turn flush-to-zero off, hence the control registers. */
uint64_t sc_float_mode_enter(void) {
    uint64_t saved;
#if defined(__x86_64__)
    saved = (uint64_t)x87_word() << 32 | _mm_getcsr();
    sc_float_mode_leave((uint64_t)USUAL_X87_WORD << 32 | _MM_MASK_MASK);
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    sc_float_mode_leave(0);
#else
    saved = (uint64_t)fegetround();
    sc_float_mode_leave(FE_TONEAREST);
#endif
    return saved;
}

void sc_float_mode_leave(uint64_t saved) {
#if defined(__x86_64__)
    uint16_t word = (uint16_t)(saved >> 32);
    _mm_setcsr((unsigned)saved);
    /* A flag that was raised meanwhile would trap once it is unmasked. */
    if (word != x87_word()) __asm__ volatile("fnclex; fldcw %0" : : "m"(word));
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(saved) : "memory");
#else
    fesetround((int)saved);
#endif
}

void sc_spin(void) {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}
