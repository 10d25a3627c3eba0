/* generate.c: continues a prompt with a run's language model. The model sees the newest tokens at
 * the start of one window of a fixed length, so one plan serves throughout: attention is causal,
 * and what follows them in the window changes nothing. */
#include "base/math.h"
#include "base/random.h"
#include "formats/quote.h"
#include "train/run_folder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct generator {
    sc_session *session;
    int64_t context;
    uint8_t *tokens; /* the prompt, then what is drawn, then zeros to fill a window */
    int64_t count;
    double *logits; /* [context, vocabulary] */
} generator;

typedef struct candidate {
    double logit, weight;
    int token;
} candidate;

static int by_falling_logit(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->token - b->token;
}

/* A function of the logits, the settings and the token's place alone. */
static uint8_t draw(const sc_settings *settings, const double *logits, int64_t place) {
    candidate best[SC_BYTE_VALUES];
    for (int i = 0; i < SC_BYTE_VALUES; i++) best[i] = (candidate){.logit = logits[i], .token = i};
    qsort(best, SC_BYTE_VALUES, sizeof *best, by_falling_logit);
    double temperature = sc_setting_real(settings, SC_SET_TEMPERATURE), total = 0;
    if (temperature == 0) return (uint8_t)best[0].token;

    int64_t top_k = sc_setting_integer(settings, SC_SET_TOP_K);
    int64_t count = top_k ? sc_min(top_k, SC_BYTE_VALUES) : SC_BYTE_VALUES, chosen = 0;
    for (int64_t i = 0; i < count; i++)
        total += best[i].weight = sc_exp_f64((best[i].logit - best[0].logit) / temperature);
    sc_random_words bits = sc_philox((uint64_t)sc_setting_integer(settings, SC_SET_SEED),
                                     (uint64_t)place, 0, sc_stream_of("generate"));
    double left = total * bits.word[0] * 0x1p-32;
    while (chosen < count - 1 && (left -= best[chosen].weight) >= 0) chosen++;
    return (uint8_t)best[chosen].token;
}

static scull_status add_token(generator *gen) {
    sc_session *s = gen->session;
    int64_t seen = sc_min(gen->count, gen->context);
    scull_tensor window = {.data = gen->tokens + gen->count - seen,
                           .rank = 2,
                           .dtype = SCULL_U8,
                           .shape = (int64_t[]){1, gen->context}};
    SC_TRY(scull_write(s->model, SCULL_INPUT, SC_INPUT_NAME, &window));
    SC_TRY(scull_forward(s->model));
    SC_TRY(sc_read_output(s, SC_OUTPUT, 1, &s->output, gen->logits));
    const double *logits = gen->logits + (seen - 1) * s->schema.classes.count;
    for (int i = 0; i < SC_BYTE_VALUES; i++)
        if (!isfinite(logits[i]))
            return sc_fail(s->host, SCULL_ERR_DATA,
                           "the model's output is not finite; try --precision f32, or train anew");
    gen->tokens[gen->count] = draw(&s->settings, logits, gen->count);
    gen->count++;
    return SCULL_OK;
}

/* Of the control characters, only tabs and the ends of lines stay as they are. */
static void add_harmless(sc_text *text, const char *at, const char *end) {
    while (at < end) {
        if (*at == '\t' || *at == '\n' || (at[0] == '\r' && at[1] == '\n'))
            sc_text_add(text, "%c", *at++);
        else
            sc_text_add(text, "%s", sc_next_printable(&at).chars);
    }
}

static scull_status report(generator *gen, int64_t first_drawn) {
    sc_session *s = gen->session;
    add_harmless(s->text, (const char *)gen->tokens, (const char *)gen->tokens + gen->count);
    if (!sc_text_chars(s->text)) return SCULL_ERR_MEMORY;
    sc_add_result(s, "text", json_string(sc_text_chars(s->text)));
    if (gen->tokens[gen->count - 1] != '\n') sc_text_add(s->text, "\n");
    json_t *tokens = json_array();
    for (int64_t i = first_drawn; i < gen->count; i++)
        s->results_failed |= json_array_append_new(tokens, json_integer(gen->tokens[i])) != 0;
    sc_add_result(s, "tokens", tokens);
    return SCULL_OK;
}

static scull_status generate(generator *gen) {
    sc_session *s = gen->session;
    const char *prompt = s->settings.text[SC_SET_PROMPT];
    int64_t given = gen->count = (int64_t)strlen(prompt);
    scull_progress progress = {
        .phase = "generate", .total = sc_setting_integer(&s->settings, SC_SET_TOKENS), .loss = NAN};
    gen->tokens = sc_alloc(s->host, (size_t)(given + progress.total + gen->context), 1);
    gen->logits = sc_alloc_raw(s->host, (size_t)sc_elements(&s->output), sizeof *gen->logits);
    if (!gen->tokens || !gen->logits) return SCULL_ERR_MEMORY;
    memcpy(gen->tokens, prompt, (size_t)given);
    if (given > gen->context)
        sc_notice(s->host,
                  "the model sees only the last %" PRId64 " of the prompt's %" PRId64 " bytes",
                  gen->context, given);

    scull_status status = sc_report_progress(s, progress);
    for (progress.items = 1; !status && progress.done++ < progress.total;) {
        SC_TRY(add_token(gen));
        status = sc_report_progress(s, progress);
    }
    SC_TRY(report(gen, given)); /* what there is, even if interrupted */
    return status;
}

scull_status sc_run_generate(sc_session *s) {
    sc_path weights;
    const char *run = s->settings.text[SC_SET_MODEL];
    SC_TRY(sc_require(s, SC_SET_PROMPT));
    SC_TRY(sc_set_if_unset(&s->settings, SC_SET_TOKENS, "256"));
    SC_TRY(sc_set_if_unset(&s->settings, SC_SET_TEMPERATURE, "1"));
    SC_TRY(sc_set_if_unset(&s->settings, SC_SET_SEED, "0"));
    SC_TRY(sc_use_run(s, &weights));
    if (!s->schema.is_text)
        return sc_fail(
            s->host, SCULL_ERR_USAGE,
            "%s: it was not trained on text; give a run of gpt-mini or gpt2 on a text file", run);
    SC_TRY(sc_build_model(s, SC_TO_GENERATE, 0));
    SC_TRY(sc_load_weights(s->host, s->model, weights.chars));

    generator gen = {.session = s, .context = s->schema.target.item.shape[0]};
    scull_status status = generate(&gen);
    sc_free(s->host, gen.tokens);
    sc_free(s->host, gen.logits);
    return status;
}
