/* chain.c: several f32 steps in one pass. A few vectors stay in registers while each link works on
 * them, so a value that only the next step needs is never stored, and all streams advance together.
 * Each link gives the same bits as its map in maps.c. */
#include "devices/cpu/isa/vector.h"

enum { HELD = LANES == 16 ? 16 : 8, LINE = 16, AHEAD = 1024 }; /* the last two in floats */

typedef int32_t truths __attribute__((vector_size(LANES * 4)));

INLINE floats only_where(truths mask, floats x) { return (floats)(mask & (truths)x); }
INLINE floats magnitude(floats x) { return (floats)((truths)x & INT32_MAX); }
INLINE floats root(floats x) {
    for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
    return x;
}
INLINE floats larger(floats a, floats b) {
    truths first = (a > b) | (a != a); // NOLINT(misc-redundant-expression): a test for NaN
    return (floats)((first & (truths)a) | (~first & (truths)b));
}

/* As sc_f32_to_bf16 does. */
INLINE floats rounded(floats x) {
    uints bits = (uints)x, is_nan = (uints)(x != x); // NOLINT(misc-redundant-expression)
    uints nearest = bits + 0x7fff + (bits >> 16 & 1);
    return (floats)(((is_nan & (bits | 0x400000)) | (~is_nan & nearest)) & 0xffff0000);
}

/* A link with its addresses. */
typedef struct placed {
    sc_link_code code;
    float *p;
    const float *q;
} placed;

#define Q ((const floats *)(link->q + at))[i]
#define EACH UNROLLED for (int i = 0; i < held; i++)
#define LINK(code, expression)                                                                     \
    case code: EACH x[i] = (expression); continue

/* From `at` on, as far as whole chunks of `held` vectors go. The links start at links[1]. */
INLINE int64_t run_chunks(const placed *links, int64_t at, int64_t count, const int held) {
    floats x[HELD], *p;
    EACH x[i] = splat(0);
    if (at + held * LANES > count) return at;
    for (const placed *link = links + 1;; link++) {
        p = (floats *)(link->p + at);
        switch (link->code) {
            LINK(SC_LINK_LOAD, p[i]);
            LINK(SC_LINK_ADD, x[i] + p[i]);
            LINK(SC_LINK_SUB, x[i] - p[i]);
            LINK(SC_LINK_SUB_FROM, p[i] - x[i]);
            LINK(SC_LINK_MUL, x[i] * p[i]);
            LINK(SC_LINK_DIV, x[i] / p[i]);
            LINK(SC_LINK_DIV_INTO, p[i] / x[i]);
            LINK(SC_LINK_NEG, -x[i]);
            LINK(SC_LINK_SQRT, root(x[i]));
            LINK(SC_LINK_MAXIMUM, larger(x[i], p[i]));
            LINK(SC_LINK_SHRINK, only_where(~(magnitude(x[i]) < p[i]), x[i]));
            LINK(SC_LINK_TIMES_PLUS, fused(x[i], p[i], Q));
            LINK(SC_LINK_TIMES_MINUS, fused(x[i], p[i], -Q));
            LINK(SC_LINK_TIMES_FROM, fused(-x[i], p[i], Q));
            LINK(SC_LINK_PLUS_PRODUCT, fused(p[i], Q, x[i]));
            LINK(SC_LINK_MINUS_PRODUCT, fused(-p[i], Q, x[i]));
            LINK(SC_LINK_IF_LESS, only_where(p[i] < Q, x[i]));
            LINK(SC_LINK_IF_ABOVE, only_where(p[i] < x[i], Q));
            LINK(SC_LINK_ROUND, rounded(x[i]));
            LINK(SC_LINK_WIDEN, floats_at(link->p, at + (int64_t)i * LANES, SCULL_BF16));
        case SC_LINK_NARROW: {
            uint16_t *to = (uint16_t *)link->p + at;
            EACH store_high_halves(to + (int64_t)i * LANES, (uints)x[i]);
            continue;
        }
        case SC_LINK_STORE: EACH p[i] = x[i]; continue;
        case SC_LINK_SUM: EACH p[i] += x[i]; continue;
        case SC_LINK_SUM_SQUARE: EACH p[i] = fused(x[i], x[i], p[i]); continue;
        case SC_LINK_SUM_PRODUCT: {
            const floats *q = (const floats *)(link->q + at);
            EACH p[i] = fused(x[i], q[i], p[i]);
            continue;
        }
        case SC_LINK_PREFETCH:
            UNROLLED for (int i = 0; i < held * LANES; i += LINE)
                __builtin_prefetch((float *)p + AHEAD + i);
            continue;
        case SC_LINK_PREFETCH_BF16:
            UNROLLED for (int i = 0; i < held * LANES; i += 2 * LINE)
                __builtin_prefetch((uint16_t *)link->p + at + 2 * AHEAD + i);
            continue;
        case SC_LINK_END:
            if ((at += held * LANES) + held * LANES > count) return at;
            link = links;
            continue;
        default: __builtin_unreachable();
        }
    }
}

static int64_t run_placed(placed *list, placed *end, int64_t count) {
    *end = (placed){SC_LINK_END, list[1].p, NULL};
    int64_t at = run_chunks(list, 0, count, HELD);
    at = run_chunks(list, at, count, 4);
    return run_chunks(list, at, count, 1);
}

static int64_t run(const sc_link *links, int64_t link_count, const void *const *values,
                   int64_t count) {
    placed list[SC_MOST_LINKS + 2], *end = list + 1;
    for (const sc_link *link = links; link < links + link_count; link++)
        *end++ = (placed){link->code, (float *)values[link->p], values[link->q]};
    return run_placed(list, end, count);
}

static void run_ways(const sc_link *links, int64_t link_count, const void *const *values,
                     const int64_t *leaps, int64_t count) {
    placed list[SC_WAYS * SC_MOST_LINKS_IN_A_WAY + 2], *end = list + 1;
    for (int64_t way = 0; way < SC_WAYS; way++)
        for (const sc_link *link = links; link < links + link_count; link++)
            *end++ =
                (placed){link->code, (float *)((char *)values[link->p] + way * leaps[link->p]),
                         (const float *)((const char *)values[link->q] + way * leaps[link->q])};
    run_placed(list, end, count);
}

const sc_chains SC_CHAINS = {run, run_ways};
