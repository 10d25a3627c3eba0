/* patterns.c: a tokenizer's regular expressions, which were written for Oniguruma, run by PCRE2. */
#include "base/shape.h"
#include "text/tokenizer/tokenizer.h"

#define WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"

static void *allocate(size_t bytes, void *host) { return sc_alloc_raw(host, bytes, 1); }
static void release(void *memory, void *host) { sc_free(host, memory); }

scull_status sc_patterns_start(scull_tokenizer *t) {
    enum { MOST_KIB = 64 << 10 }; /* for backtracking */
    t->allocator = pcre2_general_context_create(allocate, release, (void *)t->host);
    if (!t->allocator) return SCULL_ERR_MEMORY;
    t->limits = pcre2_match_context_create(t->allocator);
    t->match = pcre2_match_data_create(1, t->allocator);
    if (!t->limits || !t->match) return SCULL_ERR_MEMORY;
    pcre2_set_heap_limit(t->limits, MOST_KIB);
    return sc_pattern_compile(t, sc_string_of("[" SC_WORD "]"), false, &t->word_character);
}

/* PCRE2's own \s also matches U+180E, and its \w no marks. NULL where the two agree. */
static const char *respelt_escape(char letter, bool is_in_class) {
    switch (letter) {
    case 's': return "\\p{White_Space}";
    case 'S': return "\\P{White_Space}";
    case 'w': return is_in_class ? WORD : "[" WORD "]";
    case 'W': return is_in_class ? NULL : "[^" WORD "]";
    default: return NULL;
    }
}

/* Classes do not nest in PCRE2, so inner brackets are dropped. */
static scull_status respell(scull_tokenizer *t, sc_string source, sc_text *to) {
    int64_t depth = 0, class_start = -1;
    for (int64_t i = 0; i < source.size; i++) {
        char c = source.at[i], next = i + 1 < source.size ? source.at[i + 1] : 0;
        sc_string part = sc_part_of(source, i, i + 1);
        if (c == '\\' && next) {
            const char *escape = respelt_escape(next, depth > 0);
            part = escape ? sc_string_of(escape) : sc_part_of(source, i, i + 2);
            i++;
        } else if (depth &&
                   ((c == '[' && (next == '^' || next == ':')) || (c == '&' && next == c))) {
            return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED,
                                     "a pattern has '%c%c' inside a class, which Scull lacks", c,
                                     next);
        } else if (c == '[') {
            class_start = i + 1 + (next == '^');
            if (depth++) continue;
        } else if (c == ']' && depth && i != class_start && --depth) {
            continue;
        }
        SC_TRY(sc_put_string(to, part));
    }
    return SCULL_OK;
}

static scull_status pcre_failure(scull_tokenizer *t, const char *what, int error) {
    PCRE2_UCHAR cause[128];
    if (error == PCRE2_ERROR_NOMEMORY || error == PCRE2_ERROR_HEAP_FAILED) return SCULL_ERR_MEMORY;
    pcre2_get_error_message(error, cause, sizeof cause);
    return sc_tokenizer_fail(t, SCULL_ERR_DATA, "a pattern %s: %s", what, (const char *)cause);
}

scull_status sc_pattern_compile(scull_tokenizer *t, sc_string source, bool is_literal,
                                pcre2_code **pattern) {
    const uint32_t syntax = PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    t->text.length = 0;
    SC_TRY(sc_put_string(&t->text, is_literal ? source : sc_string_of("")));
    if (!is_literal) SC_TRY(respell(t, source, &t->text));
    pcre2_compile_context *context = pcre2_compile_context_create(t->allocator);
    if (!context) return SCULL_ERR_MEMORY;
    int error;
    size_t offset;
    *pattern =
        pcre2_compile((PCRE2_SPTR)t->text.chars, (size_t)t->text.length,
                      PCRE2_UTF | (is_literal ? PCRE2_LITERAL : syntax), &error, &offset, context);
    pcre2_compile_context_free(context);
    return *pattern ? SCULL_OK : pcre_failure(t, "is malformed", error);
}

scull_status sc_next_match(scull_tokenizer *t, sc_search *search) {
    sc_string text = search->text;
    int32_t code;
    /* Enough to back out of the whole text a few times, and too few for exponential time. */
    pcre2_set_match_limit(t->limits, (uint32_t)sc_min(10000 + 16 * text.size, UINT32_MAX));
    for (int64_t from = sc_max(search->end, 0);; from += sc_code_at(text, from, &code)) {
        int found = pcre2_match(search->pattern, (PCRE2_SPTR)text.at, (size_t)text.size,
                                (size_t)from, PCRE2_NO_UTF_CHECK, t->match, t->limits);
        if (found == PCRE2_ERROR_NOMATCH) break;
        if (found < 0) return pcre_failure(t, "is too costly on this text", found);
        const size_t *bounds = pcre2_get_ovector_pointer(t->match);
        if ((int64_t)bounds[1] > search->end) { /* else it is empty, and where the last ended */
            search->start = (int64_t)bounds[0];
            search->end = (int64_t)bounds[1];
            return SCULL_OK;
        }
        if (from == text.size) break;
    }
    search->start = search->end = text.size;
    search->is_over = true;
    return SCULL_OK;
}
