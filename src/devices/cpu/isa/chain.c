/* chain.c: several f32 steps in one pass. A few vectors stay in registers while each link works on
 * them, so a value that only the next step needs is never stored, and all streams advance together.
 * Each link gives the same bits as its map in maps.c. */
#include "devices/cpu/isa/vector.h"

enum { HELD = 8, CHUNK = HELD * LANES, LINE = 16, AHEAD = 384 }; /* the last three in floats */

typedef int32_t truths __attribute__((vector_size(LANES * 4)));

INLINE floats only_where(truths mask, floats x) { return (floats)(mask & (truths)x); }
INLINE floats magnitude(floats x) { return (floats)((truths)x & INT32_MAX); }
INLINE floats larger(floats a, floats b) {
    truths first = (a > b) | (a != a); // NOLINT(misc-redundant-expression): a test for NaN
    return (floats)((first & (truths)a) | (~first & (truths)b));
}

#define EACH UNROLLED for (int i = 0; i < HELD; i++)
#define LINK(code, expression)                                                                     \
    case code: EACH x[i] = (expression); break

INLINE void run_link(sc_link_code code, floats x[HELD], floats *p, const floats *q) {
    switch (code) {

        LINK(SC_LINK_LOAD, p[i]);
        LINK(SC_LINK_ADD, x[i] + p[i]);
        LINK(SC_LINK_SUB, x[i] - p[i]);
        LINK(SC_LINK_SUB_FROM, p[i] - x[i]);
        LINK(SC_LINK_MUL, x[i] * p[i]);
        LINK(SC_LINK_DIV, x[i] / p[i]);
        LINK(SC_LINK_DIV_INTO, p[i] / x[i]);
        LINK(SC_LINK_MAXIMUM, larger(x[i], p[i]));
        LINK(SC_LINK_SHRINK, only_where(~(magnitude(x[i]) < p[i]), x[i]));
        LINK(SC_LINK_TIMES_PLUS, fused(x[i], p[i], q[i]));
        LINK(SC_LINK_TIMES_MINUS, fused(x[i], p[i], -q[i]));
        LINK(SC_LINK_TIMES_FROM, fused(-x[i], p[i], q[i]));
        LINK(SC_LINK_PLUS_PRODUCT, fused(p[i], q[i], x[i]));
        LINK(SC_LINK_MINUS_PRODUCT, fused(-p[i], q[i], x[i]));
        LINK(SC_LINK_IF_LESS, only_where(p[i] < q[i], x[i]));
        LINK(SC_LINK_IF_ABOVE, only_where(p[i] < x[i], q[i]));
    case SC_LINK_STORE: EACH p[i] = x[i]; break;
    case SC_LINK_SUM: EACH p[i] += x[i]; break;
    case SC_LINK_SUM_SQUARE: EACH p[i] = fused(x[i], x[i], p[i]); break;
    case SC_LINK_SUM_PRODUCT: EACH p[i] = fused(x[i], q[i], p[i]); break;
    case SC_LINK_PREFETCH:
        UNROLLED for (int i = 0; i < CHUNK; i += LINE) __builtin_prefetch((float *)p + AHEAD + i);
        break;
    default: __builtin_unreachable();
    }
}

static int64_t run(const sc_link *links, int64_t link_count, const void *const *values,
                   int64_t count) {
    floats x[HELD];
    EACH x[i] = splat(0);
    for (int64_t at = 0; at + CHUNK <= count; at += CHUNK)
        for (const sc_link *link = links; link < links + link_count; link++)
            run_link(link->code, x, (floats *)((float *)values[link->p] + at),
                     (const floats *)((const float *)values[link->q] + at));
    return count / CHUNK * CHUNK;
}

/* The ways' links become one list with addresses. The processor prefetches better by itself here.
 */
static void run_ways(const sc_link *links, int64_t link_count, const void *const *values,
                     const int64_t *leaps, int64_t count) {
    struct placed {
        sc_link_code code;
        float *p, *q;
    } list[SC_WAYS * SC_MOST_LINKS_IN_A_WAY], *end = list;
    for (int64_t way = 0; way < SC_WAYS; way++)
        for (const sc_link *link = links; link < links + link_count; link++)
            if (link->code != SC_LINK_PREFETCH)
                *end++ =
                    (struct placed){link->code, (float *)values[link->p] + way * leaps[link->p],
                                    (float *)values[link->q] + way * leaps[link->q]};
    floats x[HELD];
    EACH x[i] = splat(0);
    for (int64_t at = 0; at < count; at += CHUNK)
        for (const struct placed *link = list; link < end; link++)
            run_link(link->code, x, (floats *)(link->p + at), (const floats *)(link->q + at));
}

const sc_chains SC_CHAINS = {run, run_ways};
