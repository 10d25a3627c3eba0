/* generate.c: continues a prompt with a language model, on bytes or with a tokenizer. */
#include "base/math.h"
#include "base/random.h"
#include "jobs/jobs.h"
#include "run/decoding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct candidate {
    double logit, weight;
    uint32_t token;
} candidate;

typedef struct generator {
    const sc_setup *setup;
 const sc_text_codec *codec;
    sc_dialogue text; /* the prompt's tokens, then those that are drawn */
    int64_t given, vocabulary;
    sc_text_decoding decoding;
    candidate *candidates; /* [vocabulary] */
    bool has_ended;        /* with the end token */
} generator;

static int by_falling_logit(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->logit != b->logit) return a->logit < b->logit ? 1 : -1;
    return (a->token > b->token) - (a->token < b->token);
}

/* A function of the logits, the config and the token's place alone. */
static uint32_t draw(generator *gen, const double *logits) {
    const sc_setup *s = gen->setup;
    double temperature = s->config->generate.temperature, total = 0;
    candidate *best = gen->candidates;
    uint32_t likeliest = 0;
    for (uint32_t i = 0; i < gen->vocabulary; i++) {
        best[i] = (candidate){.logit = logits[i], .token = i};
        if (logits[i] > logits[likeliest]) likeliest = i;
    }
    if (temperature == 0) return likeliest;

    qsort(best, (size_t)gen->vocabulary, sizeof *best, by_falling_logit);
    int64_t top_k = s->config->generate.top_k;
    int64_t count = top_k ? sc_min(top_k, gen->vocabulary) : gen->vocabulary, chosen = 0;
    for (int64_t i = 0; i < count; i++)
        total += best[i].weight = sc_exp_f64((best[i].logit - best[0].logit) / temperature);
    sc_random_words bits = sc_philox((uint64_t)s->config->seed,
                                     (uint64_t)gen->text.count, 0, sc_stream_of("generate"));
    double left = total * bits.word[0] * 0x1p-32;
    while (chosen < count - 1 && (left -= best[chosen].weight) >= 0) chosen++;
    return best[chosen].token;
}

static scull_status add_token(generator *gen) {
    const sc_setup *s = gen->setup;
    scull_status status =
        sc_decode_next(&gen->decoding, gen->text.tokens, gen->text.count);
 const double *logits = gen->decoding.logits;
    if (status == SCULL_ERR_DATA) /* its table of positions is too short */
        return sc_fail(s->host, status,
                       "the model cannot take %" PRId64 " tokens (%s); give a shorter --prompt, or "
                       "fewer --tokens",
                       gen->text.count, scull_error(s->context));
    SC_TRY(status);
    for (int64_t i = 0; i < gen->vocabulary; i++)
        if (!isfinite(logits[i]))
            return sc_fail(s->host, SCULL_ERR_DIVERGED,
                           "the model's output is not finite; try --precision f32, or train anew");
    uint32_t token = draw(gen, logits);
    sc_dialogue_add_token(&gen->text, token);
    gen->has_ended = gen->codec->ends_text(s->task, token);
    return gen->text.status;
}

static scull_status report(generator *gen) {
    const sc_setup *s = gen->setup;
    SC_TRY(gen->codec->decode(s->task, &gen->text, gen->given, gen->text.count - gen->has_ended, s->results));
    if (!sc_text_chars(&s->results->text)) return SCULL_ERR_MEMORY;
    sc_add_result(s->results, "text", json_string(sc_text_chars(&s->results->text)));
    if (!s->results->text.length || s->results->text.chars[s->results->text.length - 1] != '\n') sc_text_add(&s->results->text, "\n");
    json_t *tokens = json_array();
    for (int64_t i = gen->given; i < gen->text.count; i++)
        sc_append_result(s->results, tokens, json_integer(gen->text.tokens[i]));
    sc_add_result(s->results, "tokens", tokens);
    return SCULL_OK;
}

static scull_status take_prompt(generator *gen) {
    const sc_setup *s = gen->setup;
    SC_TRY(gen->codec->encode_prompt(s->task, s->config->generate.prompt, &gen->text));
    gen->given = gen->text.count;
    if (gen->given > sc_decoding_window(s))
        sc_notice(s->host, "the model sees only the last %" PRId64 " of the prompt's %" PRId64 " %s",
                  sc_decoding_window(s), gen->given, gen->codec->tokens_name);
    return SCULL_OK;
}

static scull_status generate(generator *gen) {
    const sc_setup *s = gen->setup;
    scull_progress progress = {
        .phase = "generate", .total = s->config->generate.tokens, .loss = NAN};
    gen->candidates = sc_alloc_raw(s->host, (size_t)gen->vocabulary, sizeof *gen->candidates);
    if (!gen->candidates) return SCULL_ERR_MEMORY;
    SC_TRY(take_prompt(gen));
    scull_status status = sc_report_progress(s, progress);
    for (progress.items = 1; !status && !gen->has_ended && progress.done++ < progress.total;) {
        status = add_token(gen);
        if (status == SCULL_ERR_DATA && progress.done > 1) {
            sc_notice(s->host, "%s", scull_error(s->context));
            return report(gen);
        }
        SC_TRY(status);
        status = sc_report_progress(s, progress);
    }
    SC_TRY(report(gen)); /* what there is, even if interrupted */
    return status;
}

static scull_status generate_with(const sc_setup *s) {
    const sc_text_codec *codec = s->task->type->codec;
    generator gen = {s, codec, {&s->task->chat, .pending.host = s->host},
                     .vocabulary = codec->vocabulary(s->task), .decoding = {.setup = s}};
    scull_status status = generate(&gen);
    sc_dialogue_clear(&gen.text);
    sc_text_decoding_free(&gen.decoding);
    sc_free(s->host, gen.candidates);
    return status;
}

scull_status sc_run_generate(const sc_invocation *call) {
    return sc_with_setup(call, sc_request_trained_model(call, SC_GENERATION), generate_with);
}
