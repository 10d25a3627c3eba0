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
