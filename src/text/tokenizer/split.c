/* split.c: cuts a text into added tokens and words. Each piece goes straight to the next step. */
#include "base/float_mode.h"
#include "text/tokenizer/tokenizer.h"

static scull_status pass_on(scull_tokenizer *t, sc_text_step *step, sc_string text);

/* A text is a row of stretches, which are matches or not. A piece is one or more in a row. */
typedef struct piece {
    int64_t start, end;
    bool ends_in_match;
} piece;

static scull_status add_stretch(scull_tokenizer *t, sc_text_step *step, sc_string text, piece *open,
                                int64_t end, bool is_match) {
    is_match ^= step->is_inverted;
    bool joins = (step->split == SC_RUNS && is_match == open->ends_in_match) ||
                 (step->split == SC_WITH_LAST && is_match && !open->ends_in_match) ||
                 (step->split == SC_WITH_NEXT && !is_match && open->ends_in_match);
    if (!joins) {
        SC_TRY(pass_on(t, step + 1, sc_part_of(text, open->start, open->end)));
        open->start = step->split == SC_REMOVED && is_match ? end : open->end;
    }
    open->end = end;
    open->ends_in_match = is_match;
    return SCULL_OK;
}

static scull_status split(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    sc_search search = {&step->pattern, text, .end = -1};
    piece open = {0};
    while (!search.is_over) {
        SC_TRY(sc_next_match(t, &search));
        if (search.start > open.end) SC_TRY(add_stretch(t, step, text, &open, search.start, false));
        if (!search.is_over) SC_TRY(add_stretch(t, step, text, &open, search.end, true));
    }
    return pass_on(t, step + 1, sc_part_of(text, open.start, open.end));
}

static scull_status pass_on(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    if (!text.size) return SCULL_OK;
    if (step == t->steps + t->encoder_count) return sc_encode_word(t, text);
    if (step->kind == SC_SPLIT) return split(t, step, text);
    SC_TRY(sc_rewrite(t, step, INT64_MAX, &text));
    return pass_on(t, step + 1, text);
}

static bool is_space(sc_string character) {
    int32_t code;
    if (!sc_code_at(character, 0, &code)) return false;
    utf8proc_category_t kind = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

static scull_status touches_word(scull_tokenizer *t, sc_string text, int64_t start, int64_t end,
                                 bool *touches) {
    sc_search before = {&t->word_character, sc_character_before(text, start), .end = -1};
    sc_search after = {&t->word_character, sc_character_at(text, end), .end = -1};
    SC_TRY(sc_next_match(t, &before));
    SC_TRY(sc_next_match(t, &after));
    *touches = !before.is_over || !after.is_over;
    return SCULL_OK;
}

static scull_status find_added(scull_tokenizer *t, int32_t root, sc_string text);

/* Text in which no added token under that root was found. */
static scull_status between_added(scull_tokenizer *t, int32_t root, sc_string text) {
    if (root == SC_ADDED_NORMALIZED) return pass_on(t, t->steps + t->normalizer_count, text);
    SC_TRY(sc_normalize_text(t, text, &text));
    return find_added(t, SC_ADDED_NORMALIZED, text);
}

/* The size of the longest token there, or 0. Plain text cannot lengthen one that begins before it.
 */
static int64_t added_at(const scull_tokenizer *t, int32_t root, sc_string text, int32_t *id) {
    if (!t->starts[root][(unsigned char)*text.at]) return 0;
    int64_t size = sc_trie_longest(t, sc_trie_root(root), text, id);
    while (size && sc_is_barred(t, *id, sc_part_of(text, 0, size)) &&
           !sc_is_plain(t, sc_part_of(text, 0, 1)))
        size = sc_trie_longest(t, sc_trie_root(root), sc_part_of(text, 0, size - 1), id);
    return size;
}

/* The leftmost token wins, and of those the longest. */
static scull_status find_added(scull_tokenizer *t, int32_t root, sc_string text) {
    int64_t done = 0, stripped = 0; /* up to there, spaces need no second look */
    for (int64_t at = 0, size; at < text.size; at += size ? size : 1) {
        int32_t id;
        size = added_at(t, root, sc_part_of(text, at, text.size), &id);
        if (!size) continue;
        const sc_token *token = &t->tokens.items[id];
        int64_t start = at, end = at + size;
        bool is_inside_word = false;
        if (token->is_whole_word) SC_TRY(touches_word(t, text, start, end, &is_inside_word));
        if (is_inside_word) continue;
        if (sc_is_barred(t, id, sc_part_of(text, start, end))) {
            /* Where it runs out of the plain text, it must not hide a token that starts there. */
            if (!sc_is_plain(t, sc_part_of(text, end - 1, end))) size = 1;
            continue;
        }
        while (token->strips_left && start > done && is_space(sc_character_before(text, start)))
            start -= sc_character_before(text, start).size;
        if (token->strips_right && end < stripped) end = stripped;
        while (token->strips_right && is_space(sc_character_at(text, end)))
            stripped = end += sc_character_at(text, end).size;
        if (start > done) SC_TRY(between_added(t, root, sc_part_of(text, done, start)));
        SC_TRY(sc_put_id(t, id, sc_part_of(text, start, end)));
        done = end;
    }
    return between_added(t, root, sc_part_of(text, done, text.size));
}

scull_status sc_encode_source(scull_tokenizer *t) {
    SC_USE_OUR_FLOAT_MODE(); /* for Unigram's sums */
    return find_added(t, SC_ADDED_RAW, t->source);
}
