/* language.c: an ONNX file as a language model. */
#include "formats/quote.h"
#include "onnx/translate.h"
#include "sources/export.h"
#include "sources/onnx/onnx_source.h"
#include "sources/published.h"

#define POSITIONS "position_ids"
#define BRANCH "use_cache_branch"

const sc_onnx_value *sc_onnx_token_input(const sc_model_source *s) {
    scull_onnx *onnx = sc_onnx_of(s);
    if (onnx->inputs.count == 1) return onnx->inputs.items[0];
    const sc_onnx_value *ids = sc_onnx_find(onnx, SC_TOKEN_IDS);
    return ids && ids->kind == SC_ONNX_INPUT ? ids : NULL;
}

/* ---- Its cache ---- */

/* The next value of the model, from *id on, that is a past or an output for the present. */
static const sc_onnx_value *next_cached(const scull_onnx *onnx, int64_t *id, bool is_past) {
    int64_t count = is_past ? onnx->values.count : onnx->outputs.count;
    while (*id < count) {
        const sc_onnx_value *x = (is_past ? onnx->values.items : onnx->outputs.items)[(*id)++];
        if (is_past ? sc_onnx_is_past(x) : !strncmp(x->name, "present", strlen("present")))
            return x;
    }
    return NULL;
}

/* This op counts the mask's ones, and puts new keys straight after that many. */
static bool fills_gap(const scull_onnx *onnx) {
    const sc_onnx_value *present = next_cached(onnx, &(int64_t){0}, false);
    return present && sc_onnx_is(present->producer, "GroupQueryAttention");
}

/* The past is longer than what it holds, so the model must take a mask and know its positions. */
static bool has_usable_cache(const sc_model_source *s) {
    scull_onnx *onnx = sc_onnx_of(s);
    int64_t past_id = 0, present_id = 0, pasts = 0;
    for (; next_cached(onnx, &past_id, true); pasts++)
        if (!next_cached(onnx, &present_id, false)) return false;
    return pasts && !s->signature.fixed_length && sc_onnx_find(onnx, SC_ATTENTION_MASK) &&
           (sc_onnx_find(onnx, POSITIONS) || fills_gap(onnx));
}

/* ---- Opening ---- */

static scull_status check_inputs(sc_model_source *s) {
    const scull_onnx *onnx = sc_onnx_of(s);
    const sc_onnx_value *ids = sc_onnx_token_input(s);
    if (!ids || ids->type.rank != 2 || !sc_is_integer(ids->type.dtype))
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "%s has no input '" SC_TOKEN_IDS
                       "' of integers, [samples, length], so it is "
                       "no language model; leave --tokenizer out",
                       onnx->path);
    for (int64_t i = 0; i < onnx->inputs.count; i++)
        if (onnx->inputs.items[i] != ids &&
            strcmp(onnx->inputs.items[i]->name, SC_ATTENTION_MASK) != 0)
            return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                           "%s needs the input '%s', which text does not give; export a decoder, "
                           "for text generation",
                           onnx->path, sc_printable_of(onnx->inputs.items[i]->name).chars);
    return SCULL_OK;
}

/* An exported file has its run's template. */
static scull_status follow_exported_chat(const scull_onnx *onnx, sc_draft *draft) {
    if (draft->config.language.template) return SCULL_OK;
    for (int i = 0; i < SC_EXPORTED_OPTION_COUNT; i++) {
        sc_exported_option option = sc_exported_options[i];
        const char *text = sc_onnx_metadata(onnx, option.key);
        if (text && *text) SC_TRY(sc_default_option(draft, SC_FROM_SOURCE, option.id, text));
    }
    return SCULL_OK;
}

/* Only config.json tells how many positions a model has, and it may be another's. */
static scull_status follow_positions(const sc_model_source *s, sc_draft *draft) {
    sc_path path;
    json_t *config;
    SC_TRY(sc_read_json_beside(s->host, sc_onnx_of(s)->path, "config.json", &path, &config));
    double most = json_number_value(json_object_get(config, "n_positions"));
    if (most < 1) most = json_number_value(json_object_get(config, "max_position_embeddings"));
    json_decref(config);
    int64_t positions =
        most >= 1 && most < SC_LONGEST_SEQUENCE ? (int64_t)most : SC_LONGEST_SEQUENCE;
    if (sc_min(s->config->language.sequence_length, SC_LONGEST_SEQUENCE) > positions)
        sc_notice(s->host,
                  "warning: %s gives the model %" PRId64 " positions, so a longer sample may fail; "
                  "give --context %" PRId64,
                  path.chars, positions, positions);
    return sc_default_integer(draft, SC_FROM_SOURCE, SC_OPTION_CONTEXT, positions);
}

scull_status sc_onnx_open_language_model(sc_model_source *s, sc_draft *draft) {
    scull_onnx *onnx = sc_onnx_of(s);
    SC_TRY(check_inputs(s));
    SC_TRY(follow_exported_chat(onnx, draft));
    s->signature.fixed_length = sc_max(sc_onnx_token_input(s)->type.shape[1], 0);
    s->signature.has_kv_cache = has_usable_cache(s);
    /* A model with two branches takes one token at a time in the one that has a past. */
    s->signature.caches_one_token = sc_onnx_find(onnx, BRANCH);
    s->signature.caches_batches =
        s->signature.has_kv_cache && !s->signature.caches_one_token && !fills_gap(onnx);
    s->signature.chat = sc_onnx_metadata(onnx, SC_CHAT_KEY);
    s->signature.published = onnx->path;
    return s->signature.fixed_length ? SCULL_OK : follow_positions(s, draft);
}

/* ---- The graph ---- */

/* Does nothing where the model has no such input. */
static void feed(scull_onnx *onnx, scull_graph *g, const char *name, sc_node *x) {
    const sc_onnx_value *input = sc_onnx_find(onnx, name);
    if (input) scull_onnx_feed(g, onnx, name, sc_as(g, x, input->type.dtype));
}

static sc_node *ones(scull_graph *g, int64_t batch, int64_t length) {
    return scull_full(g, SCULL_I64, 2, (int64_t[]){batch, length}, 1);
}

/* The model gets the cache's whole span as its past, and the mask hides what is not filled yet. */
static void feed_past(scull_onnx *onnx, scull_graph *g, const sc_kv_cache *cache) {
    sc_node *mask[2];
    mask[0] = scull_cast(g, scull_less(g, scull_iota(g, cache->span), cache->starts), SCULL_I64);
    mask[1] = ones(g, cache->batch, cache->length);
    feed(onnx, g, SC_ATTENTION_MASK, scull_concat(g, 2, mask, 1));
    feed(onnx, g, POSITIONS, cache->positions);
    feed(onnx, g, BRANCH, scull_full(g, SCULL_BOOL, 1, (int64_t[]){1}, 1));
    int64_t id = 0;
    for (const sc_onnx_value *past; (past = next_cached(onnx, &id, true));)
        feed(onnx, g, past->name,
             sc_kv_cache_past(g, cache, past->name, past->type.dtype, past->type.shape[1],
                              past->type.shape[3]));
}

static void store_present(scull_onnx *onnx, scull_graph *g, const sc_kv_cache *cache) {
    sc_node *first = fills_gap(onnx)
                         ? scull_flatten(g, scull_slice(g, cache->starts, 0, 0, 1, 1), 0)
                         : scull_extent_value(g, cache->span);
    sc_node *places = scull_add(g, scull_iota(g, cache->length), first);
    int64_t past_id = 0, present_id = 0;
    for (const sc_onnx_value *past; (past = next_cached(onnx, &past_id, true));) {
        sc_node *all = scull_onnx_value(g, onnx, next_cached(onnx, &present_id, false)->name);
        sc_kv_cache_append(g, cache, past->name, scull_gather(g, all, places, 2));
    }
}

scull_status sc_onnx_token_logits(sc_model_source *s, scull_graph *g, scull_value *ids,
                                  const sc_kv_cache *cache, scull_value **logits) {
    scull_onnx *onnx = sc_onnx_of(s);
    const int64_t shape[] = {onnx->fixed_batch ? onnx->fixed_batch : scull_extent_of(g, ids, 0),
                             scull_extent_of(g, ids, 1)};
    feed(onnx, g, sc_onnx_token_input(s)->name,
         onnx->fixed_batch ? scull_reshape(g, ids, 2, shape) : ids); /* which refuses any other */
    if (cache)
        feed_past(onnx, g, cache);
    else
        feed(onnx, g, SC_ATTENTION_MASK, ones(g, scull_extent_of(g, ids, 0), shape[1]));
    sc_node *y = sc_onnx_scored_output(s, g, SC_LOSS_CROSS_ENTROPY);
    SC_TRY(scull_graph_status(g));
    if (!sc_is_float(y->type.dtype) || y->type.rank != 3)
        return sc_fail(s->host, SCULL_ERR_SHAPE,
                       "%s: its first output is %s, but must be logits for the tokenizer's %" PRId64
                       " tokens; give an export for text generation",
                       s->config->model.name, sc_describe(y).chars, s->schema->id_rows);
    if (cache) store_present(onnx, g, cache);
    *logits = cache ? sc_kv_cache_last(g, cache, y) : y;
    return SCULL_OK;
}
