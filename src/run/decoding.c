#include "run/decoding.h"

#include <math.h>

enum { LEAST_WINDOW = 32, PROMPT_CHUNK = 512 };

scull_status sc_generator_open(sc_generator *g, const sc_setup *s, int64_t batch_size) {
    size_t batch = s->source->signature.caches_batches ? (size_t)batch_size : 1;
    size_t vocabulary = (size_t)s->task->vocabulary;
    *g = (sc_generator){s, .region.host = s->host};
    if (s->task->unfollowed_key)
        return sc_fail(
            s->host, SCULL_ERR_UNSUPPORTED,
            "the model's generation_config.json has '%s', which Scull cannot follow; give "
            "a --temperature to generate without it",
            s->task->unfollowed_key);
    g->answers = sc_region_alloc(&g->region, batch, sizeof *g->answers);
    g->fresh = sc_region_alloc(&g->region, batch, sizeof *g->fresh);
    g->logits = sc_region_alloc(&g->region, batch, vocabulary * sizeof *g->logits);
    g->candidates = sc_region_alloc(&g->region, vocabulary, sizeof *g->candidates);
    if (!g->answers || !g->fresh || !g->logits || !g->candidates) return SCULL_ERR_MEMORY;
    for (; g->batch_size < (int64_t)batch; g->batch_size++)
        g->answers[g->batch_size] = (sc_answer){s, .finish = SC_STOPPED, .text.host = s->host};
    return SCULL_OK;
}

void sc_generator_close(sc_generator *g) {
    for (int64_t i = 0; i < g->batch_size; i++) sc_answer_free(&g->answers[i]);
    sc_free(g->setup->host, g->window);
    sc_region_free(&g->region);
}

int64_t sc_longest_prompt(const sc_setup *s) {
    const sc_signature *signature = &s->source->signature;
    if (!signature->has_kv_cache) return s->config->language.sequence_length;
    return signature->max_positions ? signature->max_positions : INT64_MAX;
}

scull_status sc_check_prompt(const sc_answer *a) {
    const sc_setup *s = a->setup;
    int64_t most = sc_longest_prompt(s);
    if (a->given <= most) return SCULL_OK;
    if (s->source->signature.has_kv_cache)
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "the prompt has %" PRId64 " tokens, but the model takes at most %" PRId64
                       "; shorten it",
                       a->given, most);
    sc_notice(s->host, "the model sees only the last %" PRId64 " of the prompt's %" PRId64 " %s",
              most, a->given, s->task->chat ? "tokens" : "bytes");
    return SCULL_OK;
}

/* ---- The model ---- */

static scull_status run_window(sc_generator *g) {
    const sc_setup *s = g->setup;
    const sc_answer *a = g->answers;
    int64_t most = sc_longest_prompt(s), seen = sc_min(a->count, most), length = LEAST_WINDOW;
    while (length < seen) length *= 2;
    if (length > most || s->source->signature.fixed_length) length = most;
    if (!sc_reserve(s->host, &g->window, &g->window_capacity, length, sizeof *g->window))
        return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < length; i++)
        g->window[i] = a->ids[a->count - seen + sc_min(i, seen - 1)];
    scull_tensor ids = {g->window, .rank = 2, .dtype = SCULL_I64, .shape = (int64_t[]){1, length}};
    scull_tensor last = {&(int64_t){seen - 1}, .rank = 1, .dtype = SCULL_I64,
                         .shape = (int64_t[]){1}};
    SC_TRY(scull_write(s->model, SCULL_INPUT, SC_TOKEN_IDS, &ids));
    SC_TRY(scull_write(s->model, SCULL_INPUT, SC_LAST_POSITION, &last));
    return scull_forward(s->model);
}

/* Long prompts go in chunks, as attention's mask grows with their square. All end in the last. */
static scull_status run_cached(sc_generator *g) {
    const sc_model_source *source = g->setup->source;
    int64_t left = 0;
    for (sc_answer *a = g->answers; a < g->answers + g->batch_size; a++) {
        if (source->type->keeps_cache && !source->type->keeps_cache(source, a->cached, a->count))
            a->cached = 0;
        if (!a->finish) left = sc_max(left, a->count - a->cached);
    }
    int64_t chunk = source->signature.caches_one_token ? 1
                    : source->signature.caches_batches ? PROMPT_CHUNK
                                                       : left;
    while (left) {
        left = (left - 1) / chunk * chunk;
        for (int64_t i = 0; i < g->batch_size; i++) {
            sc_answer *a = &g->answers[i];
            int64_t count = a->finish ? 0 : sc_max(a->count - a->cached - left, 0);
            g->fresh[i] = (sc_new_tokens){count ? a->ids + a->cached : NULL, count,
                                          a->finish ? 0 : a->cached};
            a->cached += count;
        }
        SC_TRY(sc_write_tokens(g->setup->model, g->fresh, g->batch_size));
        SC_TRY(scull_forward(g->setup->model));
    }
    return SCULL_OK;
}

/* Only running it shows that a model which does not say has too short a table of positions. */
static scull_status run_out_of_positions(sc_generator *g) {
    const sc_setup *s = g->setup;
    sc_answer *longest = NULL;
    for (sc_answer *a = g->answers; a < g->answers + g->batch_size; a++) {
        a->cached = 0;
        if (!a->finish && (!longest || a->count > longest->count)) longest = a;
    }
    if (!longest) return SCULL_ERR_DATA;
    sc_set_message(s->host,
                   "the model cannot take %" PRId64
                   " tokens (%s); give a shorter prompt, or fewer --tokens",
                   longest->count, scull_error(s->context));
    if (longest->count == longest->given) return SCULL_ERR_DATA;
    sc_notice(s->host, "%s", scull_error(s->context));
    return sc_answer_finish(longest, SC_OUT_OF_POSITIONS);
}

/* ---- Tokens ---- */

bool sc_is_generating(const sc_generator *g) {
    for (int64_t i = 0; i < g->batch_size; i++)
        if (!g->answers[i].finish) return true;
    return false;
}

static scull_status add_token(sc_generator *g, sc_answer *a, const double *logits) {
    const sc_setup *s = g->setup;
    for (int64_t i = 0; i < s->task->vocabulary; i++)
        if (!isfinite(logits[i]))
            return sc_fail(s->host, SCULL_ERR_DIVERGED,
                           "the model's output is not finite; try --precision f32, or train anew");
    return sc_answer_add(a, sc_sample_token(s->config, logits, s->task->vocabulary, a->ids,
                                            a->count, a->number, g->candidates));
}

scull_status sc_generate_tokens(sc_generator *g) {
    const sc_setup *s = g->setup;
    int64_t shape[] = {g->batch_size, s->task->vocabulary};
    scull_status status = s->source->signature.has_kv_cache ? run_cached(g) : run_window(g);
    if (status) return status == SCULL_ERR_DATA ? run_out_of_positions(g) : status;
    SC_TRY(scull_read(s->model, SCULL_OUTPUT, SC_OUTPUT,
                      &(scull_tensor){g->logits, .rank = 2, .dtype = SCULL_F64, .shape = shape}));
    for (int64_t i = 0; i < g->batch_size; i++)
        if (!g->answers[i].finish) SC_TRY(add_token(g, &g->answers[i], g->logits + i * shape[1]));
    return SCULL_OK;
}

scull_status sc_stream_answer(sc_generator *g) {
    const sc_setup *s = g->setup;
    sc_answer *a = g->answers;
    scull_progress progress = {
        .phase = "generate", .total = s->config->generate.tokens, .loss = NAN};
    scull_status status = sc_report_progress(s, progress);
    for (int64_t told = 0; !status && !a->finish; told = a->text.length) {
        SC_TRY(sc_generate_tokens(g));
        progress.items = 1;
        progress.done = a->count - a->given;
        progress.text = a->text.length > told ? a->text.chars + told : NULL;
        status = sc_report_progress(s, progress);
    }
    if (status == SCULL_ERR_CANCELLED && !a->finish) SC_TRY(sc_answer_finish(a, SC_UNFINISHED));
    if (a->finish == SC_OUT_OF_TOKENS && s->task->end_token_count)
        sc_notice(s->host, "the text is cut after %" PRId64 " tokens; --tokens allows more",
                  progress.total);
    if (a->finish == SC_OUT_OF_POSITIONS && s->source->signature.max_positions)
        sc_notice(s->host, "the text is cut, since the model takes at most %" PRId64 " tokens",
                  s->source->signature.max_positions);
    return status;
}
