/* normalize.c: runs the steps that rewrite a text before it is split. */
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

static scull_status check_growth(scull_tokenizer *t, const sc_text_step *step, int64_t most) {
    if (step->result.length <= most) return SCULL_OK;
    return sc_tokenizer_fail(t, SCULL_ERR_DATA,
                             "its normalizer makes a text longer than %lld bytes", (long long)most);
}

static scull_status replace(scull_tokenizer *t, sc_text_step *step, sc_span text, int64_t most) {
    sc_search search = {step->pattern, text, .end = -1};
    sc_span content = sc_span_of(step->content);
    for (int64_t done = 0; text.size; done = search.end) {
        SC_TRY(sc_next_match(t, &search));
        SC_TRY(sc_put_span(&step->result, sc_part_of(text, done, search.start)));
        if (search.is_over) break;
        SC_TRY(sc_put_span(&step->result, content));
        SC_TRY(check_growth(t, step, most));
        if (step->kind != SC_SURROUND) continue;
        SC_TRY(sc_put_span(&step->result, sc_part_of(text, search.start, search.end)));
        SC_TRY(sc_put_span(&step->result, content));
    }
    return SCULL_OK;
}

static scull_status lower(sc_text *to, sc_span text) {
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 }; /* the one letter that becomes two */
    for (int64_t i = 0; i < text.size;) {
        int32_t code;
        i += sc_code_at(text, i, &code);
        SC_TRY(sc_put_code(to, utf8proc_tolower(code)));
        if (code == DOTTED_CAPITAL_I) SC_TRY(sc_put_code(to, DOT_ABOVE));
    }
    return SCULL_OK;
}

static int ascending(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* Sorts each run of marks by class. utf8proc would take quadratic time for a long one. */
static scull_status order_marks(scull_tokenizer *t) {
    enum { CODE_BITS = 21, CLASS_SHIFT = 56 };
    int32_t *codes = t->codes.items;
    for (int64_t start = 0, count; start < t->codes.count; start += count + 1) {
        for (count = 0; start + count < t->codes.count; count++) {
            int32_t code = codes[start + count];
            uint64_t class = (uint64_t)utf8proc_get_property(code)->combining_class;
            if (!class) break;
            SC_TRY(SC_MAKE_ROOM(t, t->keys, count + 1));
            t->keys.items[count] = class << CLASS_SHIFT | (uint64_t)(count << CODE_BITS | code);
        }
        if (count > 1) qsort(t->keys.items, (size_t)count, sizeof *t->keys.items, ascending);
        for (int64_t i = 0; i < count; i++)
            codes[start + i] = (int32_t)(t->keys.items[i] & ((1 << CODE_BITS) - 1));
    }
    return SCULL_OK;
}

static scull_status to_form(scull_tokenizer *t, sc_text_step *step, sc_span text) {
    enum { LONGEST_DECOMPOSITION = 18 };
    t->codes.count = 0;
    for (int64_t i = 0; i < text.size;) {
        int32_t code;
        i += sc_code_at(text, i, &code);
        SC_TRY(SC_MAKE_ROOM(t, t->codes, t->codes.count + LONGEST_DECOMPOSITION));
        t->codes.count += utf8proc_decompose_char(code, t->codes.items + t->codes.count,
                                                  LONGEST_DECOMPOSITION, step->form, NULL);
    }
    SC_TRY(order_marks(t));
    int64_t count = utf8proc_normalize_utf32(t->codes.items, t->codes.count, step->form);
    for (int64_t i = 0; i < count; i++) SC_TRY(sc_put_code(&step->result, t->codes.items[i]));
    return SCULL_OK;
}

scull_status sc_normalize_text(scull_tokenizer *t, sc_span text, sc_span *normal) {
    const int64_t most = 32 * text.size + 256; /* NFKD alone can take 11 times the bytes */
    for (sc_text_step *step = t->steps; step < t->steps + t->normalizer_count && text.size;
         step++) {
        step->result.length = 0;
        SC_TRY(step->kind == SC_FORM    ? to_form(t, step, text)
               : step->kind == SC_LOWER ? lower(&step->result, text)
                                        : replace(t, step, text, most));
        SC_TRY(check_growth(t, step, most));
        text = (sc_span){step->result.chars, step->result.length};
    }
    *normal = text;
    return SCULL_OK;
}
