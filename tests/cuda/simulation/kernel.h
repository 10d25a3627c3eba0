/* kernel.h: what makes generated CUDA C compile as C for the host. It comes before the source.
 * `run_grid` runs each group's threads in turn; where there are barriers, as coroutines. */
#include <stdbool.h>
#include <stddef.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

typedef struct __attribute__((aligned(8))) {
    unsigned x, y;
} uint2;
typedef struct __attribute__((aligned(16))) {
    unsigned x, y, z, w;
} uint4;
static uint2 threadIdx, blockIdx;

#define REINTERPRET(from, to, x)                                                                   \
    ((union {                                                                                      \
         from a;                                                                                   \
         to b;                                                                                     \
     }){x}                                                                                         \
         .b)
#define __uint_as_float(x) REINTERPRET(unsigned, float, x)
#define __float_as_uint(x) REINTERPRET(float, unsigned, x)
#define __longlong_as_double(x) REINTERPRET(long long, double, x)
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define MATH(name, x) _Generic(x, float : __builtin_##name##f, default : __builtin_##name)(x)
#define sqrt(x) MATH(sqrt, x)
#define exp(x) MATH(exp, x)
#define log(x) MATH(log, x)
#define log1p(x) MATH(log1p, x)
#define tanh(x) MATH(tanh, x)
#define erf(x) MATH(erf, x)
#define sin(x) MATH(sin, x)
#define cos(x) MATH(cos, x)
#define floor(x) MATH(floor, x)
#define fabs(x) MATH(fabs, x)
#define fmaf(a, b, c) ((float)((double)(a) * (b) + (c)))
#define fmaxf __builtin_fmaxf
#define pow(x, y) __builtin_pow(x, y)

/* In place of the two PTX conversions of f16, which have locals called x and h. */
#define asm(...)                                                                                   \
    if (__func__[0] == 'f')                                                                        \
        x = REINTERPRET(unsigned short, _Float16, h);                                              \
    else                                                                                           \
        h = REINTERPRET(_Float16, unsigned short, (_Float16)x)

enum { MOST_THREADS = 1024, STACK = 1 << 15 };
static void *scheduler[5], *threads[MOST_THREADS][5];
static bool is_waiting[MOST_THREADS];
static const void *argument;
static void run_thread(void);

__attribute__((noinline)) static void jump(void **to) { __builtin_longjmp(to, 1); }

static void __syncthreads(void) {
    is_waiting[threadIdx.x] = true;
    if (!__builtin_setjmp(threads[threadIdx.x])) jump(scheduler);
}

/* A whole group takes part in each, so barriers can stand for a warp's own steps. */
#define __shfl_xor_sync(mask, value, step)                                                         \
    ({                                                                                             \
        static __typeof__((value) + 0) offered[MOST_THREADS];                                      \
        offered[threadIdx.x] = (value);                                                            \
        __syncthreads();                                                                           \
        const __typeof__((value) + 0) taken = offered[threadIdx.x ^ (step)];                       \
        __syncthreads();                                                                           \
        taken;                                                                                     \
    })

/* ---- Tensor cores, as the PTX manual lays out the fragments of ldmatrix and mma.m16n8k16 ---- */

#define WARP_START (threadIdx.x / 32 * 32)
#define FRAGMENT_ROW (threadIdx.x % 32 / 4)
#define FRAGMENT_COLUMN (threadIdx.x % 4 * 2)

static void load_four(unsigned *to, const unsigned short *line, bool transposes) {
    static const unsigned short *lines[MOST_THREADS];
    if ((size_t)line % 16) __builtin_trap();
    lines[threadIdx.x] = line;
    __syncthreads();
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        const unsigned short **rows = lines + WARP_START + 8 * matrix;
        to[matrix] = 0;
        for (unsigned i = 0; i < 2; i++)
            to[matrix] |= (unsigned)(transposes ? rows[FRAGMENT_COLUMN + i][FRAGMENT_ROW]
                                                : rows[FRAGMENT_ROW][FRAGMENT_COLUMN + i])
                          << 16 * i;
    }
    __syncthreads();
}
#define load_matrices(to, line) load_four(to, line, false)
#define load_transposed(to, line) load_four(to, line, true)

static void multiply(float *upper, float *lower, const unsigned *a, const unsigned *b,
                     float (*widen)(unsigned short)) {
    static float left[MOST_THREADS / 32][16][16], right[MOST_THREADS / 32][16][8];
    unsigned warp = threadIdx.x / 32, row = FRAGMENT_ROW, column = FRAGMENT_COLUMN;
    for (unsigned i = 0; i < 8; i++)
        left[warp][row + i / 2 % 2 * 8][column + i % 2 + i / 4 * 8] =
            widen((unsigned short)(a[i / 2] >> i % 2 * 16));
    for (unsigned i = 0; i < 4; i++)
        right[warp][column + i % 2 + i / 2 * 8][row] =
            widen((unsigned short)(b[i / 2] >> i % 2 * 16));
    __syncthreads();
    for (unsigned i = 0; i < 4; i++)
        for (unsigned k = 0; k < 16; k++)
            (i < 2 ? upper : lower)[i % 2] +=
                left[warp][row + i / 2 * 8][k] * right[warp][k][column + i % 2];
    __syncthreads();
}
#define mma_f16(...) multiply(__VA_ARGS__, from_f16)
#define mma_bf16(...) multiply(__VA_ARGS__, from_bf16)

/* ---- Running ---- */

/* Once started, a coroutine serves every later group too. */
static void serve(void) {
    for (;;) {
        if (!__builtin_setjmp(threads[threadIdx.x])) jump(scheduler);
        run_thread();
    }
}

static void start_coroutine(void) {
    static char stacks[MOST_THREADS][STACK];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[threadIdx.x], .ss_size = STACK};
    makecontext(&context, serve, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

static void resume(void) {
    if (!threads[threadIdx.x][1]) start_coroutine();
    is_waiting[threadIdx.x] = false;
    if (!__builtin_setjmp(scheduler)) jump(threads[threadIdx.x]);
}

void run_grid(const void *table, unsigned groups, unsigned members, unsigned group_size) {
    argument = table;
    for (blockIdx.y = 0; blockIdx.y < members; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < groups; blockIdx.x++)
            for (bool is_first = true, goes_on = true; goes_on; is_first = false) {
                goes_on = false;
                for (threadIdx.x = 0; threadIdx.x < group_size; threadIdx.x++) {
                    if (is_first || is_waiting[threadIdx.x]) HAS_BARRIERS ? resume() : run_thread();
                    goes_on = goes_on || is_waiting[threadIdx.x];
                }
            }
}
