/* generate.c: continues a prompt with a language model, on bytes or with a tokenizer. */
#include "base/math.h"
#include "base/random.h"
#include "formats/quote.h"
#include "train/decoder.h"
#include "train/imported.h"
#include "train/language.h"
#include "train/run_folder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct candidate {
    double logit, weight;
    uint32_t token;
} candidate;

typedef struct generator {
    sc_session *session;
    sc_dialogue text; /* the prompt's tokens, then those that are drawn */
    int64_t given, vocabulary;
    sc_decoder decoder;
    candidate *candidates; /* [vocabulary] */
    bool has_ended;        /* with the end token */
} generator;

static int by_falling_logit(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->logit != b->logit) return a->logit < b->logit ? 1 : -1;
    return (a->token > b->token) - (a->token < b->token);
}

/* A function of the logits, the settings and the token's place alone. */
static uint32_t draw(generator *gen, const double *logits) {
    const sc_settings *settings = &gen->session->settings;
    double temperature = sc_setting_real(settings, SC_SET_TEMPERATURE), total = 0;
    candidate *best = gen->candidates;
    uint32_t likeliest = 0;
    for (uint32_t i = 0; i < gen->vocabulary; i++) {
        best[i] = (candidate){.logit = logits[i], .token = i};
        if (logits[i] > logits[likeliest]) likeliest = i;
    }
    if (temperature == 0) return likeliest;

    qsort(best, (size_t)gen->vocabulary, sizeof *best, by_falling_logit);
    int64_t top_k = sc_setting_integer(settings, SC_SET_TOP_K);
    int64_t count = top_k ? sc_min(top_k, gen->vocabulary) : gen->vocabulary, chosen = 0;
    for (int64_t i = 0; i < count; i++)
        total += best[i].weight = sc_exp_f64((best[i].logit - best[0].logit) / temperature);
    sc_random_words bits = sc_philox((uint64_t)sc_setting_integer(settings, SC_SET_SEED),
                                     (uint64_t)gen->text.count, 0, sc_stream_of("generate"));
    double left = total * bits.word[0] * 0x1p-32;
    while (chosen < count - 1 && (left -= best[chosen].weight) >= 0) chosen++;
    return best[chosen].token;
}

static scull_status add_token(generator *gen, int64_t wanted) {
    sc_session *s = gen->session;
    const double *logits;
    scull_status status =
        sc_decode_next(&gen->decoder, gen->text.tokens, gen->text.count, wanted, &logits);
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
    gen->has_ended = s->chat.tokenizer && token == s->chat.end;
    return gen->text.status;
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

/* With a template the answer alone is shown, and otherwise the prompt too. */
static scull_status add_text(generator *gen, sc_region *scratch) {
    sc_session *s = gen->session;
    bool is_answer = s->chat.tokenizer && strcmp(s->settings.text[SC_SET_TEMPLATE], "none") != 0;
    int64_t first = is_answer ? gen->given : 0, count = gen->text.count - gen->has_ended - first;
    int64_t *ids = sc_region_alloc(scratch, (size_t)count + 1, sizeof *ids);
    char *bytes = sc_region_alloc(scratch, (size_t)count + 1, 1);
    if (!ids || !bytes) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) bytes[i] = (char)(ids[i] = gen->text.tokens[first + i]);
    const char *text = bytes;
    size_t size = (size_t)count;
    if (s->chat.tokenizer) SC_TRY(scull_decode(s->chat.tokenizer, ids, count, NULL, &text, &size));
    add_harmless(s->text, text + (is_answer && gen->text.pending.length && *text == ' '),
                 text + size);
    return sc_text_chars(s->text) ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status report(generator *gen) {
    sc_session *s = gen->session;
    sc_region scratch = {.host = s->host};
    scull_status status = add_text(gen, &scratch);
    sc_region_free(&scratch);
    SC_TRY(status);
    sc_add_result(s, "text", json_string(sc_text_chars(s->text)));
    if (!s->text->length || s->text->chars[s->text->length - 1] != '\n') sc_text_add(s->text, "\n");
    json_t *tokens = json_array();
    for (int64_t i = gen->given; i < gen->text.count; i++)
        s->results_failed |= json_array_append_new(tokens, json_integer(gen->text.tokens[i])) != 0;
    sc_add_result(s, "tokens", tokens);
    return SCULL_OK;
}

static scull_status take_prompt(generator *gen) {
    sc_session *s = gen->session;
    const char *prompt = s->settings.text[SC_SET_PROMPT];
    if (s->chat.tokenizer) {
        sc_dialogue_add_turn(&gen->text, "user", prompt ? prompt : "");
        sc_dialogue_ask(&gen->text);
    } else {
        SC_TRY(sc_require(s, SC_SET_PROMPT));
        while (*prompt) sc_dialogue_add_token(&gen->text, (uint8_t)*prompt++);
    }
    gen->given = gen->text.count;
    int64_t sight = sc_decoder_sight(&gen->decoder);
    if (!prompt) sc_notice(s->host, "the prompt is empty; give one with --prompt");
    if (gen->given > sight)
        sc_notice(s->host,
                  "the model sees only the last %" PRId64 " of the prompt's %" PRId64 " %s", sight,
                  gen->given, s->chat.tokenizer ? "tokens" : "bytes");
    return gen->text.status;
}

static scull_status generate(generator *gen) {
    sc_session *s = gen->session;
    scull_progress progress = {
        .phase = "generate", .total = sc_setting_integer(&s->settings, SC_SET_TOKENS), .loss = NAN};
    gen->candidates = sc_alloc_raw(s->host, (size_t)gen->vocabulary, sizeof *gen->candidates);
    if (!gen->candidates) return SCULL_ERR_MEMORY;
    SC_TRY(take_prompt(gen));
    scull_status status = sc_report_progress(s, progress);
    for (progress.items = 1; !status && !gen->has_ended && progress.done++ < progress.total;) {
        status = add_token(gen, gen->given + progress.total);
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

static scull_status open_model(sc_session *s) {
    sc_path weights;
    const char *name = s->settings.text[SC_SET_MODEL];
    bool is_file = sc_is_onnx_path(name);
    SC_TRY(is_file ? sc_choose_model(s) : sc_use_run(s, &weights));
    if (is_file || sc_has_tokenizer(s)) {
        SC_TRY(sc_open_language(s));
        SC_TRY(sc_settle_chat(s, true));
        sc_schema_set_sequences(&s->schema, 1, scull_tokenizer_size(s->chat.tokenizer));
    } else if (!s->schema.is_text) {
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s: it was not trained on text; give a run of gpt-mini or gpt2 on a text "
                       "file, or one with --tokenizer",
                       name);
    } else {
        SC_TRY(sc_refuse_language_settings(s));
        SC_TRY(sc_settle_context(s));
    }
    SC_TRY(sc_build_model(s, SC_TO_GENERATE, 0));
    return is_file ? SCULL_OK : sc_load_weights(s->host, s->model, weights.chars);
}

scull_status sc_run_generate(sc_session *s) {
    SC_TRY(sc_set_if_unset(&s->settings, SC_SET_TOKENS, "256"));
    SC_TRY(sc_set_if_unset(&s->settings, SC_SET_TEMPERATURE, "1"));
    SC_TRY(sc_set_if_unset(&s->settings, SC_SET_SEED, "0"));
    SC_TRY(open_model(s));
    generator gen = {s,
                     {&s->chat, .pending.host = s->host},
                     .vocabulary = s->chat.tokenizer ? s->schema.id_rows : SC_BYTE_VALUES,
                     .decoder = {.session = s}};
    scull_status status = generate(&gen);
    sc_dialogue_clear(&gen.text);
    sc_decoder_free(&gen.decoder);
    sc_free(s->host, gen.candidates);
    return status;
}
