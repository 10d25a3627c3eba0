/* normalize.c: runs the steps that rewrite a text. */
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

static scull_status check_growth(scull_tokenizer *t, const sc_text_step *step, int64_t most) {
    if (step->result.length <= most) return SCULL_OK;
    return sc_tokenizer_fail(t, SCULL_ERR_DATA, "its %s makes a text longer than %lld bytes",
                             step < t->steps + t->encoder_count ? "normalizer" : "decoder",
                             (long long)most);
}

static scull_status replace(scull_tokenizer *t, sc_text_step *step, sc_string text, int64_t most) {
    sc_search search = {&step->pattern, text, .end = -1};
    sc_string content = sc_string_of(step->content);
    for (int64_t done = 0;; done = search.end) {
        SC_TRY(sc_next_match(t, &search));
        SC_TRY(sc_write_copy(t, step, sc_part_of(text, done, search.start)));
        if (search.is_over) return SCULL_OK;
        sc_string last = sc_character_before(text, search.end);
        SC_TRY(sc_write(t, step, content, last));
        SC_TRY(check_growth(t, step, most));
        if (step->kind != SC_SURROUND) continue;
        SC_TRY(sc_write_copy(t, step, sc_part_of(text, search.start, search.end)));
        SC_TRY(sc_write(t, step, content, last));
    }
}

static scull_status lower(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 }; /* the one letter that becomes two */
    for (int64_t i = 0, size; i < text.size; i += size) {
        int64_t from = step->result.length;
        int32_t code;
        size = sc_code_at(text, i, &code);
        SC_TRY(sc_put_code(&step->result, utf8proc_tolower(code)));
        if (code == DOTTED_CAPITAL_I) SC_TRY(sc_put_code(&step->result, DOT_ABOVE));
        SC_TRY(sc_note_origin(t, step, from, sc_part_of(text, i, i + size)));
    }
    return SCULL_OK;
}

static int ascending(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

enum { FIRST_MARK = 0x300 }; /* nothing before it combines with what it follows */

static int class_of(int32_t code) {
    return code < FIRST_MARK ? 0 : utf8proc_get_property(code)->combining_class;
}

/* Sorts each run of marks by class. utf8proc would take quadratic time for a long one. */
static scull_status order_marks(scull_tokenizer *t) {
    enum { CODE_BITS = 21, PLACE_SHIFT = 22, CLASS_SHIFT = 56 };
    sc_edit *edits = t->edits.items;
    for (int64_t start = 0, count; start < t->edits.count; start += count + 1) {
        for (count = 0; start + count < t->edits.count; count++) {
            sc_edit edit = edits[start + count];
            uint64_t class = (uint64_t)class_of(edit.code);
            if (!class) break;
            SC_TRY(SC_MAKE_ROOM(t, t->keys, count + 1));
            t->keys.items[count] = class << CLASS_SHIFT | (uint64_t)count << PLACE_SHIFT |
                                   (uint64_t)(edit.replaced << CODE_BITS | edit.code);
        }
        if (count > 1) qsort(t->keys.items, (size_t)count, sizeof *t->keys.items, ascending);
        for (int64_t i = 0; i < count; i++)
            edits[start + i] = (sc_edit){(int32_t)(t->keys.items[i] & ((1 << CODE_BITS) - 1)),
                                         (int32_t)(t->keys.items[i] >> CODE_BITS & 1)};
    }
    return SCULL_OK;
}

/* The one character for the two, or -1. */
static int32_t composite_of(int32_t first, int32_t second) {
    enum { LAST_HANGUL_VOWEL = 0x11a7 }; /* utf8proc 2.8 drops it, as if it were "no final" */
    int32_t pair[] = {first, second};
    if (second < FIRST_MARK || second == LAST_HANGUL_VOWEL) return -1;
    return utf8proc_normalize_utf32(pair, 2, UTF8PROC_STABLE | UTF8PROC_COMPOSE) == 1 ? *pair : -1;
}

/* Joins each character to the last starter, unless one between them has its class or a higher. */
static void compose(scull_tokenizer *t) {
    sc_edit *edits = t->edits.items, *starter = NULL;
    int64_t kept = 0;
    for (int64_t i = 0, last_class = -1; i < t->edits.count; i++) {
        int class = class_of(edits[i].code);
        int32_t code =
            starter && class > last_class ? composite_of(starter->code, edits[i].code) : -1;
        if (code >= 0) {
            *starter = (sc_edit){code, starter->replaced + edits[i].replaced};
            continue;
        }
        if (!class) starter = &edits[kept];
        last_class = class ? class : -1;
        edits[kept++] = edits[i];
    }
    t->edits.count = kept;
}

static scull_status to_form(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    enum { LONGEST_DECOMPOSITION = 18 };
    t->edits.count = 0;
    for (int64_t i = 0; i < text.size;) {
        int32_t code, parts[LONGEST_DECOMPOSITION];
        i += sc_code_at(text, i, &code);
        int64_t count = utf8proc_decompose_char(code, parts, SC_COUNT(parts), step->form, NULL);
        SC_TRY(SC_MAKE_ROOM(t, t->edits, t->edits.count + count));
        for (int64_t j = 0; j < count; j++)
            t->edits.items[t->edits.count++] = (sc_edit){parts[j], j == 0};
    }
    SC_TRY(order_marks(t));
    if (step->form & UTF8PROC_COMPOSE) compose(t);
    return sc_write_edits(t, step, text);
}

static scull_status spell_bytes(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    for (int64_t i = 0; i < text.size;) {
        sc_string part = sc_is_tracked(t, step) ? sc_character_at(text, i) : text;
        int64_t from = step->result.length;
        SC_TRY(sc_spell_bytes(&step->result, part));
        SC_TRY(sc_note_origin(t, step, from, part));
        i += part.size;
    }
    return SCULL_OK;
}

static scull_status mark_spaces(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    sc_string mark = sc_string_of(step->content), first = sc_character_at(text, 0);
    bool leads =
        step->lead == SC_ALWAYS || (step->lead == SC_AT_FIRST && sc_origin_of(t, first).start == 0);
    if (leads && *text.at != ' ' && !sc_starts_with(text, mark))
        SC_TRY(sc_write(t, step, mark, first));
    for (const char *space; (space = memchr(text.at, ' ', (size_t)text.size));) {
        SC_TRY(sc_write_copy(t, step, sc_part_of(text, 0, space - text.at)));
        SC_TRY(sc_write(t, step, mark, (sc_string){space, 1}));
        text = sc_part_of(text, space - text.at + 1, text.size);
    }
    return sc_write_copy(t, step, text);
}

scull_status sc_rewrite(scull_tokenizer *t, sc_text_step *step, int64_t most, sc_string *text) {
    step->result.length = 0;
    if (!step->result.chars) SC_TRY(sc_put_string(&step->result, sc_string_of("")));
    switch (step->kind) {
    case SC_FORM: SC_TRY(to_form(t, step, *text)); break;
    case SC_LOWER: SC_TRY(lower(t, step, *text)); break;
    case SC_BYTES: SC_TRY(spell_bytes(t, step, *text)); break;
    case SC_CHARSMAP: SC_TRY(sc_charsmap_apply(t, step, *text, most)); break;
    case SC_SPACES: SC_TRY(mark_spaces(t, step, *text)); break;
    case SC_PREPEND:
        SC_TRY(sc_write(t, step, sc_string_of(step->content), sc_character_at(*text, 0)));
        SC_TRY(sc_write_copy(t, step, *text));
        break;
    default: SC_TRY(replace(t, step, *text, most));
    }
    *text = (sc_string){step->result.chars, step->result.length};
    return check_growth(t, step, most);
}

scull_status sc_normalize_text(scull_tokenizer *t, sc_string text, sc_string *normal) {
    const int64_t most = 32 * text.size + 256; /* NFKD alone can take 11 times the bytes */
    for (int i = 0; i < t->normalizer_count && text.size; i++)
        SC_TRY(sc_rewrite(t, &t->steps[i], most, &text));
    *normal = text;
    return SCULL_OK;
}
