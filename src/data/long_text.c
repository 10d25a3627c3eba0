/* long_text.c: a piece ends beside a space, where the tokenizer shows that what follows changes no
 * token before. The next is encoded after some of the text that precedes it, whose tokens are then
 * dropped. So whatever a tokenizer does at a text's start happens only at the real one. */
#include "data/long_text.h"

#include "base/shape.h"
#include "formats/json.h"
#include "text/tokenizer/tokenizer.h"

enum { PIECE = 1 << 18, MARGIN = 1 << 11 }; /* bytes */
enum { MOST_TRIES = 16 };                   /* for a cut in one PIECE */

typedef struct cutter {
    sc_chat *chat;
    sc_blob text;
    uint32_t *tokens; /* those that were encoded last */
    int64_t count, capacity;
} cutter;

static int64_t character_start(sc_blob text, int64_t at) {
    if (at >= text.size) return text.size;
    while (at > 0 && sc_continues(text.data[at])) at--;
    return sc_max(at, 0);
}

static scull_status encode(cutter *c, int64_t start, int64_t end, const int64_t **ids,
                           int64_t *count) {
    start = character_start(c->text, start), end = character_start(c->text, end);
    scull_encode_options options = {sizeof options, .is_bare = true};
    return scull_encode(c->chat->tokenizer, c->text.data + start, (size_t)(end - start), &options,
                        ids, count);
}

static scull_status keep(cutter *c, const int64_t *ids, int64_t count) {
    if (!sc_reserve(c->chat->region.host, &c->tokens, &c->capacity, count + 1, sizeof *c->tokens))
        return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) c->tokens[i] = (uint32_t)ids[i] | SC_COUNTED_TOKEN;
    c->count = count;
    return SCULL_OK;
}

/* Whether the tokens from `start` to the cut are the same with the text after it. */
static scull_status is_boundary(cutter *c, int64_t start, int64_t cut, bool *is_so) {
    const int64_t *ids;
    int64_t count;
    SC_TRY(encode(c, start, cut, &ids, &count));
    SC_TRY(keep(c, ids, count));
    SC_TRY(encode(c, start, cut + MARGIN, &ids, &count));
    *is_so = c->count > 1 && count > c->count + 1;
    for (int64_t i = 0; *is_so && i < c->count; i++)
        *is_so = ((uint32_t)ids[i] | SC_COUNTED_TOKEN) == c->tokens[i];
    return SCULL_OK;
}

/* How a repeated stretch is merged depends on where it began, which may be far back. */
static bool is_in_repeats(const char *cut) {
    enum { LONGEST_PERIOD = 64, SEEN = 4 * LONGEST_PERIOD };
    for (int period = 1; period <= LONGEST_PERIOD; period++)
        if (!memcmp(cut - SEEN, cut - SEEN - period, SEEN)) return true;
    return false;
}

static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\t'; }

/* *cut: where the piece of that number begins; -1 if it is a part of the one before. */
static scull_status find_cut(cutter *c, int64_t piece, int64_t *cut) {
    const char *text = c->text.data;
    *cut = sc_min(piece * PIECE, c->text.size);
    if (!piece || *cut == c->text.size) return SCULL_OK;
    int64_t end = sc_min(*cut + PIECE, c->text.size) - MARGIN;
    for (int tries = 0; *cut < end && tries < MOST_TRIES; ++*cut) {
        if (is_space(text[*cut - 1]) == is_space(text[*cut])) continue;
        bool is_found = false;
        if (!is_in_repeats(text + *cut)) SC_TRY(is_boundary(c, *cut - MARGIN, *cut, &is_found));
        if (is_found) return SCULL_OK;
        tries++;
    }
    *cut = -1;
    return SCULL_OK;
}

static scull_status encode_as_record(cutter *c, int64_t end, sc_encoded_record *e) {
    json_t *record =
        json_pack("{s:o}", "text", json_stringn_nocheck(end ? c->text.data : "", (size_t)end));
    if (!record) return sc_json_out_of_memory(c->chat->region.host);
    scull_status status = sc_encode_record(c->chat, record, false, e);
    json_decref(record);
    return status;
}

/* It has the tokens that open a text. Its EOS token stays only if the text spells it. */
static scull_status put_first_piece(cutter *c, int64_t end, sc_token_exchange *x) {
    const int64_t *ids = NULL;
    int64_t count = 0;
    if (end < c->text.size) SC_TRY(encode(c, end - MARGIN, end, &ids, &count));
    uint32_t last = count ? (uint32_t)ids[count - 1] | SC_COUNTED_TOKEN : 0;
    sc_encoded_record e;
    SC_TRY(encode_as_record(c, end, &e));
    return sc_put_tokens(x, e.kind, e.tokens, e.count - (count && last != e.tokens[e.count - 1]));
}

static scull_status put_piece(cutter *c, int64_t piece, sc_token_exchange *x) {
    int64_t start, end = -1, dropped, count;
    const int64_t *ids;
    SC_TRY(find_cut(c, piece, &start));
    if (start < 0) return SCULL_OK;
    while (end < 0) SC_TRY(find_cut(c, ++piece, &end));
    if (!start) return put_first_piece(c, end, x);
    SC_TRY(encode(c, start - MARGIN, start, &ids, &dropped));
    SC_TRY(encode(c, start - MARGIN, end, &ids, &count));
    SC_TRY(keep(c, ids + dropped, sc_max(count - dropped, 0)));
    return sc_put_tokens(x, SC_TEXT_RECORD, c->tokens, c->count);
}

static scull_status put_pieces(cutter *c, sc_token_exchange *x, uint32_t *eos) {
    sc_encoded_record empty;
    SC_TRY(encode_as_record(c, 0, &empty));
    *eos = empty.tokens[empty.count - 1];
    for (int64_t piece = 0; !piece || piece * PIECE < c->text.size; piece++) {
        if (sc_is_own_turn(x)) SC_TRY(put_piece(c, piece, x));
        SC_TRY(sc_end_record(x));
    }
    return SCULL_OK;
}

scull_status sc_encode_long_text(sc_chat *chat, sc_blob text, sc_token_exchange *x, uint32_t *eos) {
    cutter c = {chat, .text = text};
    scull_status status = put_pieces(&c, x, eos);
    sc_free(chat->region.host, c.tokens);
    return status;
}
