/* kv_cache.h: the keys and values of the tokens so far, in the device's memory.
 *
 * Each scull_forward reads some new tokens of each sample, and writes their rows in place. The host
 * says only which tokens, and where in its sample each run of them starts: see model/tokens.h. To
 * start again, or to go back to a common prefix, it gives a smaller position.
 *
 * A layer's memory is [span, batch, heads, head_dim]. The span is the length so far, rounded up.
 * With positions first, a longer span only adds memory at the end, so a cache needs no capacity. */
#ifndef SC_KV_CACHE_H
#define SC_KV_CACHE_H

#include <scull/scull.h>

/* The inputs that a cache adds to its graph. All are i64. */
#define SC_KV_IDS "kv_cache.ids"       /* [batch, length], padded on the right */
#define SC_KV_STARTS "kv_cache.starts" /* [batch, 1]: the position of the first new token */
#define SC_KV_COUNTS "kv_cache.counts" /* [batch, 1]: the new tokens that are not padding */
#define SC_KV_SPAN "kv_cache.span"     /* [span]: only its shape is read */

typedef struct sc_kv_cache {
    int64_t batch, length, span; /* unknown dims */
    scull_value *ids, *starts, *counts;
    scull_value *positions; /* [batch, length]; padding has 0 */
    scull_value *rows;      /* [batch * length]: where each token's row goes, or -1 */
    int64_t row_count;      /* the unknown dim span * batch */
} sc_kv_cache;

/* A graph has at most one. It belongs to the graph, and needs no freeing. */
sc_kv_cache sc_kv_cache_new(scull_graph *g);

/* Stores the new tokens' keys, or their values, under that name. x: [batch, heads, length,
 * head_dim]. Gives all that is then cached, [batch, heads, span, head_dim], by position. Past a
 * sample's last token it holds zeros or stale rows, which attention must mask. */
scull_value *sc_kv_cache_append(scull_graph *g, const sc_kv_cache *cache, const char *name,
                                scull_value *x);
/* The same before the new tokens are stored, for a model that joins its past to them itself. A
 * sample's past is its first `starts` positions. */
scull_value *sc_kv_cache_past(scull_graph *g, const sc_kv_cache *cache, const char *name,
                              scull_dtype dtype, int64_t heads, int64_t head_dim);

/* Of x [batch, length, width], the row of each sample's last new token: [batch, width]. */
scull_value *sc_kv_cache_last(scull_graph *g, const sc_kv_cache *cache, scull_value *x);

#endif
