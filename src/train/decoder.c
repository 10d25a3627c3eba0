/* decoder.c: with a key-value cache, the model gets a past of a fixed length, of which the
 * attention mask hides what is not filled yet. Without one, it gets the newest tokens at the start
 * of a window: attention is causal, so what follows them changes nothing. */
#include "train/decoder.h"

#include "graph/ops/ops.h"
#include "onnx/onnx.h"
#include "train/imported.h"
#include "train/language.h"

#define POSITIONS "position_ids"
#define BRANCH "use_cache_branch"
#define CACHE "cache"   /* in: [room, width]; out: the same for the new tokens */
#define PLACES "places" /* [new tokens]: where the model puts them among the present ones */
#define LAST "last"     /* [1]: the place whose logits are wanted */
enum { LEAST_WINDOW = 32, LEAST_ROOM = 256 };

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

/* A token's keys and values together; 0 if the model has no cache that may have a gap. */
static int64_t cache_width(const sc_session *s) {
    int64_t past_id = 0, present_id = 0, width = 0;
    for (const sc_onnx_value *past; (past = next_cached(s->onnx, &past_id, true));) {
        if (!next_cached(s->onnx, &present_id, false)) return 0;
        width += past->type.shape[1] * past->type.shape[3];
    }
    bool knows_places = sc_onnx_find(s->onnx, POSITIONS) || fills_gap(s->onnx);
    bool may_vary = sc_token_input(s)->type.shape[1] < 0;
    return knows_places && may_vary && sc_onnx_find(s->onnx, SC_ATTENTION_MASK) ? width : 0;
}

static void feed(sc_session *s, scull_graph *g, const char *name, sc_node *x) {
    const sc_onnx_value *input = sc_onnx_find(s->onnx, name);
    if (input) scull_onnx_feed(g, s->onnx, name, scull_cast(g, x, input->type.dtype));
}

static sc_node *row_input(scull_graph *g, const char *name, int64_t length) {
    return scull_input(g, name, SCULL_I64, 2, (int64_t[]){1, length});
}

static void feed_cache(sc_session *s, scull_graph *g, int64_t fresh, int64_t width) {
    int64_t room = scull_unknown(g, "room"), id = 0, start = 0;
    feed(s, g, POSITIONS, row_input(g, POSITIONS, fresh));
    feed(s, g, SC_ATTENTION_MASK, row_input(g, SC_ATTENTION_MASK, scull_unknown(g, "seen")));
    feed(s, g, BRANCH, scull_full(g, SCULL_BOOL, 1, (int64_t[]){1}, 1));
    sc_node *cache = scull_input(g, CACHE, SCULL_F32, 2, (int64_t[]){room, width});
    for (const sc_onnx_value *past; (past = next_cached(s->onnx, &id, true));) {
        const int64_t *shape = past->type.shape;
        sc_node *own = scull_slice(g, cache, 1, start, start + shape[1] * shape[3], 1);
        start += shape[1] * shape[3];
        feed(s, g, past->name,
             scull_transpose(g, sc_reshape(g, own, 1, room, shape[1], shape[3]), 1, 2));
    }
}

static void give_cache(sc_session *s, scull_graph *g, int64_t fresh) {
    sc_node **parts = sc_graph_alloc(g, s->onnx->outputs.count, sizeof(sc_node *));
    sc_node *places = scull_input(g, PLACES, SCULL_I64, 1, &fresh);
    int64_t past_id = 0, present_id = 0, count = 0;
    for (const sc_onnx_value *past; parts && (past = next_cached(s->onnx, &past_id, true));) {
        sc_node *all = scull_onnx_value(g, s->onnx, next_cached(s->onnx, &present_id, false)->name);
        sc_node *own = scull_transpose(g, scull_gather(g, all, places, 2), 1, 2);
        own = sc_reshape(g, own, fresh, past->type.shape[1] * past->type.shape[3]);
        parts[count++] = scull_cast(g, own, SCULL_F32);
    }
    scull_output(g, CACHE, scull_concat(g, count, parts, 1));
}

static void feed_tokens(sc_session *s, scull_graph *g, sc_node *ids, int64_t width) {
    const int64_t shape[] = {sc_max(s->onnx->fixed_batch, 1), scull_extent_of(g, ids, 1)};
    feed(s, g, sc_token_input(s)->name, scull_broadcast(g, ids, 2, shape));
    if (width)
        feed_cache(s, g, shape[1], width);
    else
        feed(s, g, SC_ATTENTION_MASK, scull_full(g, SCULL_I64, 2, shape, 1));
}

scull_status sc_build_decoder(sc_session *s, scull_graph *g) {
    int64_t width = s->onnx ? cache_width(s) : 0;
    int64_t fresh = sc_fixed_length(s) > 0 ? sc_fixed_length(s) : scull_unknown(g, "length");
    sc_node *ids = row_input(g, SC_TOKEN_IDS, fresh), *logits;
    if (s->onnx) feed_tokens(s, g, ids, width);
    SC_TRY(sc_language_logits(s, g, &logits));
    logits = scull_slice(g, scull_slice(g, logits, 0, 0, 1, 1), 2, 0, s->schema.id_rows, 1);
    logits = scull_gather(g, logits, scull_input(g, LAST, SCULL_I64, 1, (int64_t[]){1}), 1);
    scull_output(g, SC_OUTPUT, sc_reshape(g, logits, 1, s->schema.id_rows));
    s->output = sc_dense(SCULL_F32, 1, &s->schema.id_rows);
    if (width) give_cache(s, g, fresh);
    sc_add_result(s, "cache", json_boolean(width));
    return SCULL_OK;
}

/* ---- Running it ---- */

/* The first `count` of d->numbers, as [1, count] or [count]. */
static scull_status write_numbers(sc_decoder *d, const char *name, int32_t rank, int64_t count) {
    scull_tensor tensor = {d->numbers, .rank = rank, .dtype = SCULL_I64,
                           .shape = (int64_t[]){1, count} + 2 - rank};
    return scull_write(d->session->model, SCULL_INPUT, name, &tensor);
}

static scull_status write_range(sc_decoder *d, const char *name, int32_t rank, int64_t first,
                                int64_t count) {
    for (int64_t i = 0; i < count; i++) d->numbers[i] = first + i;
    return write_numbers(d, name, rank, count);
}

static scull_status reserve_numbers(sc_decoder *d, int64_t count) {
    return sc_reserve(d->session->host, &d->numbers, &d->number_capacity, count, sizeof *d->numbers)
               ? SCULL_OK
               : SCULL_ERR_MEMORY;
}

/* The tokens are padded to `length`. */
static scull_status forward(sc_decoder *d, const uint32_t *tokens, int64_t count, int64_t length) {
    SC_TRY(reserve_numbers(d, length));
    for (int64_t i = 0; i < length; i++) d->numbers[i] = tokens[sc_min(i, count - 1)];
    SC_TRY(write_numbers(d, d->session->schema.inputs[0].name, 2, length));
    if (sc_has_tokenizer(d->session)) SC_TRY(write_range(d, LAST, 1, count - 1, 1));
    return scull_forward(d->session->model);
}

static scull_status run_window(sc_decoder *d, const uint32_t *tokens, int64_t count) {
    int64_t context = sc_setting_integer(&d->session->settings, SC_SET_CONTEXT);
    int64_t seen = sc_min(count, context), length = LEAST_WINDOW;
    while (length < seen) length *= 2;
    if (length > context || sc_fixed_length(d->session) > 0) length = context;
    return forward(d, tokens + count - seen, seen, length);
}

/* Adds `fresh` tokens to the cache, of which the model gets the first `shown` rows. */
static scull_status extend(sc_decoder *d, const uint32_t *tokens, int64_t fresh, int64_t shown,
                           int64_t width) {
    sc_session *s = d->session;
    scull_tensor rows = {d->cache, .rank = 2, .dtype = sc_real_type(s),
                         .shape = (int64_t[]){shown, width}};
    SC_TRY(scull_write(s->model, SCULL_INPUT, CACHE, &rows));
    SC_TRY(reserve_numbers(d, shown + fresh));
    for (int64_t i = 0; i < shown + fresh; i++) d->numbers[i] = i < d->cached || i >= shown;
    SC_TRY(write_numbers(d, SC_ATTENTION_MASK, 2, shown + fresh));
    SC_TRY(write_range(d, POSITIONS, 2, d->cached, fresh));
    SC_TRY(write_range(d, PLACES, 1, fills_gap(s->onnx) ? d->cached : shown, fresh));
    SC_TRY(forward(d, tokens + d->cached, fresh, fresh));
    rows.shape = (int64_t[]){fresh, width};
    rows.byte_offset = (uint64_t)(d->cached * width * sc_dtype_bytes(rows.dtype));
    d->cached += fresh;
    return scull_read(s->model, SCULL_OUTPUT, CACHE, &rows);
}

static scull_status run_cached(sc_decoder *d, const uint32_t *tokens, int64_t count,
                               int64_t wanted) {
    sc_session *s = d->session;
    scull_tensor_info cache = {.size = sizeof cache};
    SC_TRY(scull_describe(s->model, SCULL_INPUT, scull_find(s->model, SCULL_INPUT, CACHE), &cache));
    int64_t width = cache.shape[1];
    if (count > d->room) d->room = sc_min(count + sc_max(count, LEAST_ROOM), wanted);
    if (!sc_reserve(s->host, &d->cache, &d->cache_capacity, d->room,
                    (size_t)(width * sc_dtype_bytes(sc_real_type(s)))))
        return SCULL_ERR_MEMORY;
    /* A model with two branches takes one token at a time in the one that has a past. */
    if (!d->cached && !sc_onnx_find(s->onnx, BRANCH)) return extend(d, tokens, count, 0, width);
    while (d->cached < count) SC_TRY(extend(d, tokens, 1, d->room, width));
    return SCULL_OK;
}

static bool has_cache(const sc_decoder *d) {
    return scull_find(d->session->model, SCULL_INPUT, CACHE) >= 0;
}

int64_t sc_decoder_sight(const sc_decoder *d) {
    return has_cache(d) ? INT64_MAX : sc_setting_integer(&d->session->settings, SC_SET_CONTEXT);
}

scull_status sc_decode_next(sc_decoder *d, const uint32_t *tokens, int64_t count, int64_t wanted,
                            const double **logits) {
    sc_session *s = d->session;
    if (!d->output)
        d->output = sc_alloc_raw(s->host, (size_t)sc_elements(&s->output), sizeof *d->output);
    if (!d->output) return SCULL_ERR_MEMORY;
    SC_TRY(has_cache(d) ? run_cached(d, tokens, count, wanted) : run_window(d, tokens, count));
    *logits = d->output; /* a model of bytes gives those of every place */
    if (!sc_has_tokenizer(s))
        *logits += (sc_min(count, sc_decoder_sight(d)) - 1) * s->schema.classes.count;
    return sc_read_output(s, SC_OUTPUT, 1, &s->output, d->output);
}

void sc_decoder_free(sc_decoder *d) {
    sc_free(d->session->host, d->output);
    sc_free(d->session->host, d->numbers);
    sc_free(d->session->host, d->cache);
}
