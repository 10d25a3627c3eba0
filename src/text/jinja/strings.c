/* strings.c: UTF-8 strings whose bytes keep their origins. A function that gives a string gives an
 * empty one after an error. */
#include "text/jinja/value.h"

#include <utf8proc.h>

static value keep(machine *m, string s, uint32_t origin) {
    static const string empty = {.chars = ""};
    string *kept = s.size ? sc_jinja_alloc(m, 1, sizeof *kept) : NULL;
    if (kept) *kept = s;
    return (value){STRING, .origin = origin, .string = kept ? kept : &empty};
}

value sc_jinja_string(machine *m, const char *chars, int64_t size, uint32_t origin) {
    return keep(m, (string){.chars = chars, .size = size}, origin);
}

value sc_jinja_word(machine *m, const char *word) {
    return sc_jinja_string(m, word, (int64_t)strlen(word), 0);
}

const char *sc_jinja_chars(machine *m, value text) {
    enum { LONGEST = 400 }; /* they only go into messages */
    size_t size = text.kind == STRING ? (size_t)sc_min(text.string->size, LONGEST) : 0;
    char *copy = size ? sc_jinja_alloc(m, (int64_t)size + 1, 1) : NULL;
    return copy ? memcpy(copy, text.string->chars, size) : "";
}

value sc_jinja_part(machine *m, value text, int64_t start, int64_t end) {
    string s = *text.string;
    s.chars += start;
    s.size = end - start;
    s.offset += (int32_t)start;
    text.string = keep(m, s, 0).string;
    return text;
}

static const sc_jinja_run *run_at(const string *s, int64_t at) {
    int32_t low = 0;
    for (int32_t high = s->run_count - 1; low < high;) {
        int32_t middle = (low + high) / 2;
        if (s->runs[middle].end > s->offset + at)
            high = middle;
        else
            low = middle + 1;
    }
    return &s->runs[low];
}

uint32_t sc_jinja_origin_at(value text, int64_t at) {
    return text.string->runs ? run_at(text.string, at)->origin : text.origin;
}

static void put_run(machine *m, builder *to, const char *chars, int64_t size, sc_jinja_run run) {
    enum { FIRST_CAPACITY = 64 };
    int64_t end = to->size + size;
    if (end > SC_JINJA_LONGEST_TEXT) sc_jinja_exceed(m, SC_JINJA_LONGEST_TEXT, "bytes of text");
    if (!size || !spend(m, 1 + size / BYTES_IN_A_STEP) ||
        !sc_jinja_reserve(m, &to->chars, &to->capacity, to->size, sc_max(end, FIRST_CAPACITY), 1))
        return;
    const sc_jinja_run *last = to->run_count ? &to->runs[to->run_count - 1] : NULL;
    if (!last || last->origin != run.origin || last->is_generation != run.is_generation) {
        if (!sc_jinja_reserve(m, &to->runs, &to->run_capacity, to->run_count, to->run_count + 1,
                              sizeof run))
            return;
        to->run_count++;
    }
    memcpy(to->chars + to->size, chars, (size_t)size);
    to->size = end;
    run.end = (int32_t)end;
    to->runs[to->run_count - 1] = run;
}

void sc_jinja_put(machine *m, builder *to, const char *chars, int64_t size, uint32_t origin) {
    put_run(m, to, chars, size, (sc_jinja_run){.origin = origin});
}

void sc_jinja_put_word(machine *m, builder *to, const char *word, uint32_t origin) {
    sc_jinja_put(m, to, word, (int64_t)strlen(word), origin);
}

void sc_jinja_put_code(machine *m, builder *to, int32_t code, uint32_t origin) {
    utf8proc_uint8_t bytes[4];
    sc_jinja_put(m, to, (const char *)bytes, utf8proc_encode_char(code, bytes), origin);
}

void sc_jinja_put_part(machine *m, builder *to, value text, int64_t start, int64_t end) {
    const string *s = text.string;
    if (!s->runs) {
        sc_jinja_put(m, to, s->chars + start, end - start, text.origin);
        return;
    }
    for (const sc_jinja_run *run = run_at(s, start); start < end && !m->status; run++) {
        int64_t stop = sc_min(end, run->end - s->offset);
        put_run(m, to, s->chars + start, stop - start, *run);
        start = stop;
    }
}

value sc_jinja_finish(machine *m, const builder *from) {
    return keep(m, (string){from->chars, from->size, from->runs, (int32_t)from->run_count, 0}, 0);
}

int32_t sc_jinja_next_code(const string *s, int64_t *at) {
    int32_t code = (uint8_t)s->chars[*at];
    if (code < 0x80) return ++*at, code;
    *at +=
        sc_max(1, utf8proc_iterate((const utf8proc_uint8_t *)s->chars + *at, s->size - *at, &code));
    return code;
}

int32_t sc_jinja_previous_code(const string *s, int64_t *at) {
    while (--*at > 0 && (s->chars[*at] & 0xc0) == 0x80) continue;
    int64_t start = *at;
    return sc_jinja_next_code(s, &start);
}

bool sc_jinja_is_space(int32_t code) {
    if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
    utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

int64_t sc_jinja_search(machine *m, value text, int64_t from, value part) {
    const string *s = text.string, *wanted = part.string;
    if (m->status) return -1;
    const char *found =
        memmem(s->chars + from, (size_t)(s->size - from), wanted->chars, (size_t)wanted->size);
    int64_t read = found ? found - s->chars + wanted->size : s->size;
    spend(m, 1 + (read - from) / BYTES_IN_A_STEP);
    return found ? found - s->chars : -1;
}
