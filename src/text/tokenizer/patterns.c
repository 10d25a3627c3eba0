/* patterns.c: finds the matches of a literal, or with PCRE2 those of a regular expression. */
#include "base/shape.h"
#include "text/tokenizer/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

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
    return SCULL_OK;
}

void sc_patterns_free(scull_tokenizer *t) {
    for (int i = 0; i < t->step_count; i++) pcre2_code_free(t->steps[i].pattern.regex);
    pcre2_code_free(t->word_character.regex);
    pcre2_match_data_free(t->match);
    pcre2_match_context_free(t->limits);
    pcre2_general_context_free(t->allocator);
}

static scull_status pcre_failure(scull_tokenizer *t, const char *what, int error) {
    PCRE2_UCHAR cause[128];
    if (error == PCRE2_ERROR_NOMEMORY || error == PCRE2_ERROR_HEAP_FAILED) return SCULL_ERR_MEMORY;
    pcre2_get_error_message(error, cause, sizeof cause);
    return sc_tokenizer_fail(t, SCULL_ERR_DATA, "a pattern %s: %s", what, (const char *)cause);
}

static scull_status compile(scull_tokenizer *t, const char *source, pcre2_code **regex) {
    pcre2_compile_context *context = pcre2_compile_context_create(t->allocator);
    if (!context) return SCULL_ERR_MEMORY;
    int error;
    size_t end;
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    *regex = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_MULTILINE,
                           &error, &end, context);
    pcre2_compile_context_free(context);
    if (!*regex && error == PCRE2_ERROR_UNKNOWN_UNICODE_PROPERTY) {
        size_t start = end;
        while (start && !strchr("{:", source[start - 1])) start--;
        return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED,
                                 "a pattern has '\\p{%.*s', which Scull does not read",
                                 (int)(end - start), source + start);
    }
    return *regex ? SCULL_OK : pcre_failure(t, "is malformed", error);
}

scull_status sc_pattern_compile(scull_tokenizer *t, sc_string source, bool is_literal,
                                sc_pattern *pattern) {
    if (is_literal && source.size) {
        const char *copy = sc_region_copy(&t->region, source.at, (size_t)source.size, 1);
        pattern->literal = (sc_string){copy, source.size};
        return copy ? SCULL_OK : SCULL_ERR_MEMORY;
    }
    sc_text translated = {.host = t->host};
    scull_status status = sc_pattern_translate(t, source, &translated);
    if (!status) status = compile(t, sc_text_chars(&translated), &pattern->regex);
    sc_text_clear(&translated);
    return status;
}

static void end_search(sc_search *search) {
    search->start = search->end = search->text.size;
    search->is_over = true;
}

static void next_literal(sc_search *search) {
    sc_string rest = sc_part_of(search->text, sc_max(search->end, 0), search->text.size);
    sc_string literal = search->pattern->literal;
    const char *found = memmem(rest.at, (size_t)rest.size, literal.at, (size_t)literal.size);
    if (found) {
        search->start = found - search->text.at;
        search->end = search->start + literal.size;
    } else {
        end_search(search);
    }
}

scull_status sc_next_match(scull_tokenizer *t, sc_search *search) {
    sc_string text = search->text;
    int32_t code;
    if (!search->pattern->regex) {
        next_literal(search);
        return SCULL_OK;
    }
    /* Enough to back out of the whole text a few times, and too few for exponential time. */
    pcre2_set_match_limit(t->limits, (uint32_t)sc_min(10000 + 16 * text.size, UINT32_MAX));
    for (int64_t from = sc_max(search->end, 0);; from += sc_code_at(text, from, &code)) {
        int found = pcre2_match(search->pattern->regex, (PCRE2_SPTR)text.at, (size_t)text.size,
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
    end_search(search);
    return SCULL_OK;
}
