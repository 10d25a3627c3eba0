#include "run/answer.h"

#include "formats/quote.h"

#include <string.h>

/* ---- Text ---- */

/* Lowers end[1] to where the stop text begins, and gives true; or end[0], to where the held bytes
 * end in a start of it. */
static bool find_stop(const sc_answer *a, const char *stop, size_t length, int64_t *end) {
    for (int64_t at = 0; at < a->held_size && length; at++) {
        size_t left = (size_t)(a->held_size - at);
        if (memcmp(a->held + at, stop, left < length ? left : length) != 0) continue;
        end[left >= length] = sc_min(end[left >= length], at);
        if (left >= length) return true;
    }
    return false;
}

/* Where a last character begins that may lack bytes, or a CR that may get its LF. */
static int64_t end_of_whole_characters(const char *bytes, int64_t size) {
    for (int64_t back = 1; back <= sc_min(size, 3); back++) {
        unsigned char c = (unsigned char)bytes[size - back];
        int length = c >= 0xf0 ? 4 : c >= 0xe0 ? 3 : c >= 0xc0 || c == '\r' ? 2 : 1;
        if ((c & 0xc0) != 0x80) return back < length ? size - back : size;
    }
    return size;
}

static scull_status release(sc_answer *a, int64_t size) {
    if (!size) return SCULL_OK;
    sc_add_harmless_text(&a->text, a->held, size);
    memmove(a->held, a->held + size, (size_t)(a->held_size -= size));
    return a->text.failed ? SCULL_ERR_MEMORY : SCULL_OK;
}

static scull_status hold(sc_answer *a, const char *bytes, int64_t size) {
    if (!size) return SCULL_OK;
    if (a->drops_space && *bytes == ' ') bytes++, size--;
    a->drops_space = false;
    if (!sc_reserve(a->setup->host, &a->held, &a->held_capacity, a->held_size + size + 1, 1))
        return SCULL_ERR_MEMORY;
    memcpy(a->held + a->held_size, bytes, (size_t)size);
    a->held_size += size;
    return SCULL_OK;
}

static scull_status hold_token(sc_answer *a, int64_t token) {
    const char *bytes = &(char){(char)token};
    int64_t size = 1;
    if (a->detokenizer.tokenizer) SC_TRY(sc_detokenizer_add(&a->detokenizer, token, &bytes, &size));
    return hold(a, bytes, size);
}

/* Lets out what can be no part of a stop text, and finishes the answer at one. */
static scull_status release_until_stop(sc_answer *a, bool is_last) {
    const sc_setup *s = a->setup;
    const char *marker = s->task->end_text;
    int64_t end[2] = {end_of_whole_characters(a->held, a->held_size),
                      a->held_size}; /* maybe, surely */
    bool has_stopped = marker && find_stop(a, marker, strlen(marker), end);
    sc_region scratch = {.host = s->host};
    const char *stops =
        sc_unescaped(&scratch, s->config->generate.stop ? s->config->generate.stop : "");
    if (!stops) return SCULL_ERR_MEMORY;
    for (size_t length; *stops; stops += length + (stops[length] != 0)) {
        length = strcspn(stops, (char[]){SC_TEXT_SEPARATOR, 0});
        has_stopped |= find_stop(a, stops, length, end);
    }
    sc_region_free(&scratch);
    SC_TRY(release(a, end[has_stopped || is_last]));
    if (has_stopped) a->finish = SC_STOPPED, a->held_size = 0;
    return SCULL_OK;
}

/* ---- Tokens ---- */

static scull_status take_prompt(sc_answer *a, const sc_encoded_record *prompt, bool shows_prompt) {
    const sc_setup *s = a->setup;
    if (!sc_reserve(s->host, &a->ids, &a->capacity, prompt->count, sizeof *a->ids))
        return SCULL_ERR_MEMORY;
    int64_t same = 0;
    while (same < sc_min(a->cached, prompt->count - 1) &&
           a->ids[same] == (prompt->tokens[same] & ~SC_COUNTED_TOKEN))
        same++;
    for (int64_t i = 0; i < prompt->count; i++) a->ids[i] = prompt->tokens[i] & ~SC_COUNTED_TOKEN;
    a->cached = same;
    a->count = a->given = prompt->count;
    a->finish = SC_UNFINISHED;
    a->held_size = 0;
    a->drops_space = false;
    sc_text_clear(&a->text);
    a->text.host = s->host;
    if (a->detokenizer.tokenizer) sc_detokenizer_free(&a->detokenizer);
    if (s->task->chat) a->detokenizer = sc_detokenizer_of(s->task->chat->tokenizer, false);

    if (prompt->is_plain && shows_prompt) {
        for (int64_t i = 0; i < a->count; i++) SC_TRY(hold_token(a, a->ids[i]));
        return release(a, a->held_size);
    }
    a->drops_space = prompt->lacks_space;
    if (!prompt->is_plain || !s->task->chat) return SCULL_OK;
    return sc_detokenizer_prime(&a->detokenizer, a->ids, a->count);
}

scull_status sc_answer_start(sc_answer *a, json_t *record, bool shows_prompt) {
    const sc_task *task = a->setup->task;
    sc_region region = {.host = task->host};
    sc_encoded_record prompt;
    scull_status status = task->type->encode_prompt(task, record, &region, &prompt);
    if (!status) status = take_prompt(a, &prompt, shows_prompt);
    sc_region_free(&region);
    return status;
}

scull_status sc_answer_add(sc_answer *a, int64_t token) {
    const sc_setup *s = a->setup;
    if (!sc_reserve(s->host, &a->ids, &a->capacity, a->count + 1, sizeof *a->ids))
        return SCULL_ERR_MEMORY;
    a->ids[a->count++] = token;
    for (int64_t i = 0; i < s->task->end_token_count; i++)
        if (token == s->task->end_tokens[i]) return sc_answer_finish(a, SC_STOPPED);
    SC_TRY(hold_token(a, token));
    SC_TRY(release_until_stop(a, false));
    int64_t positions = s->source->signature.max_positions;
    if (a->finish) return SCULL_OK;
    if (a->count - a->given >= s->config->generate.tokens)
        return sc_answer_finish(a, SC_OUT_OF_TOKENS);
    return positions && a->count > positions ? sc_answer_finish(a, SC_OUT_OF_POSITIONS) : SCULL_OK;
}

scull_status sc_answer_finish(sc_answer *a, sc_finish finish) {
    const char *bytes = "";
    int64_t size = 0;
    a->finish = finish;
    if (a->detokenizer.tokenizer) SC_TRY(sc_detokenizer_finish(&a->detokenizer, &bytes, &size));
    SC_TRY(hold(a, bytes, size));
    return release_until_stop(a, true);
}

void sc_answer_free(sc_answer *a) {
    if (!a->setup) return;
    if (a->detokenizer.tokenizer) sc_detokenizer_free(&a->detokenizer);
    sc_text_clear(&a->text);
    sc_free(a->setup->host, a->ids);
    sc_free(a->setup->host, a->held);
}
