#include "nn/kv_cache.h"

#include "graph/ops/ops.h"

static sc_node *input(scull_graph *g, const char *name, int64_t batch, int64_t length) {
    return scull_input(g, name, SCULL_I64, 2, (int64_t[]){batch, length});
}

sc_kv_cache sc_kv_cache_new(scull_graph *g) {
    sc_kv_cache c = {.batch = scull_unknown(g, "batch")};
    c.length = scull_unknown(g, "length");
    c.span = scull_unknown(g, "span");
    c.ids = input(g, SC_KV_IDS, c.batch, c.length);
    c.starts = input(g, SC_KV_STARTS, c.batch, 1);
    c.counts = input(g, SC_KV_COUNTS, c.batch, 1);
    scull_input(g, SC_KV_SPAN, SCULL_I64, 1, &c.span);

    sc_node *offsets = scull_iota(g, c.length), *is_token = scull_less(g, offsets, c.counts);
    c.positions = sc_zero_unless(g, is_token, scull_add(g, c.starts, offsets));
    sc_node *samples = sc_reshape(g, scull_iota(g, c.batch), c.batch, 1);
    sc_node *rows =
        scull_add(g, scull_mul(g, c.positions, scull_extent_value(g, c.batch)), samples);
    c.rows = scull_flatten(g, scull_where(g, is_token, rows, sc_integer(g, -1)), 0);
    sc_node *grid = scull_full(g, SCULL_BOOL, 2, (int64_t[]){c.span, c.batch}, 0);
    c.row_count = scull_extent_of(g, scull_flatten(g, grid, 0), 0);
    return c;
}

/* [span * batch, heads, head_dim] */
static sc_node *memory_of(scull_graph *g, const sc_kv_cache *cache, const char *name,
                          scull_dtype dtype, int64_t heads, int64_t head_dim) {
    sc_node *known = scull_lookup(g, name);
    if (known) return known;
    if (heads < 0 || head_dim < 0)
        sc_refuse(g, SCULL_ERR_SHAPE, "the cache '%s' needs a known number and size of heads",
                  name);
    scull_operand type = sc_checked_type(g, "cache", dtype, 3,
                                         (int64_t[]){cache->row_count, heads, head_dim}, false);
    return sc_cache(g, name, &type);
}

static sc_node *by_heads(scull_graph *g, const sc_kv_cache *cache, sc_node *memory) {
    const int64_t *shape = memory->type.shape;
    sc_node *x = sc_reshape(g, memory, cache->span, cache->batch, shape[1], shape[2]);
    return scull_permute(g, x, (int32_t[]){1, 2, 0, 3});
}

scull_value *sc_kv_cache_past(scull_graph *g, const sc_kv_cache *cache, const char *name,
                              scull_dtype dtype, int64_t heads, int64_t head_dim) {
    return by_heads(g, cache, memory_of(g, cache, name, dtype, heads, head_dim));
}

scull_value *sc_kv_cache_append(scull_graph *g, const sc_kv_cache *cache, const char *name,
                                scull_value *x) {
    x = scull_transpose(g, x, 1, 2);
    sc_node *memory = memory_of(g, cache, name, x->type.dtype, x->type.shape[2], x->type.shape[3]);
    x = sc_reshape(g, x, SCULL_INFER, memory->type.shape[1], memory->type.shape[2]);
    sc_node *updated = sc_scatter(g, memory, cache->rows, x, 0);
    sc_update_cache(g, memory, updated);
    return by_heads(g, cache, updated);
}

scull_value *sc_kv_cache_last(scull_graph *g, const sc_kv_cache *cache, scull_value *x) {
    sc_node *firsts =
        scull_mul(g, scull_iota(g, cache->batch), scull_extent_value(g, cache->length));
    sc_node *counts =
        scull_maximum(g, sc_reshape(g, cache->counts, cache->batch), sc_integer(g, 1));
    sc_node *rows = sc_reshape(g, x, SCULL_INFER, scull_extent_of(g, x, 2));
    return sc_gather(g, rows, sc_plus(g, scull_add(g, firsts, counts), -1), 0);
}
