/* print.c: values as text, as Python's str, repr and json.dumps give them. */
#include "text/jinja/value.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

typedef struct style {
    bool is_json, is_ascii, sorts_keys;
    value indent;       /* a string, or absent for one line */
    value comma, colon; /* strings, or absent for ", " and ": " */
} style;

/* The fewest digits that read back as the number, and the power of ten of the first. */
static int shortest_digits(double magnitude, char digits[static 40]) {
    for (int count = 1;; count++) {
        char text[48];
        int length = 0;
        snprintf(text, sizeof text, "%.*e", count - 1, magnitude);
        const char *at = text;
        for (; *at != 'e'; at++) /* the point between them is the locale's */
            if (*at >= '0' && *at <= '9') digits[length++] = *at;
        int exponent = (int)strtol(at + 1, NULL, 10);
        snprintf(digits + length, 16, "e%d", exponent - length + 1);
        bool is_enough = count == 17 || strtod(digits, NULL) == magnitude;
        digits[length] = 0;
        if (is_enough) return exponent;
    }
}

static void put_real(machine *m, builder *to, value v) {
    static const char zeros[] = "0000000000000000";
    enum { STEPS = 200 }; /* finding the digits is slow */
    char digits[40], text[96];
    if (!spend(m, STEPS)) return;
    int exponent = shortest_digits(fabs(v.real), digits), count = (int)strlen(digits);
    if (exponent < -4 || exponent >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", *digits, count > 1 ? "." : "", digits + 1,
                 exponent);
    else if (exponent < 0)
        snprintf(text, sizeof text, "0.%.*s%s", -exponent - 1, zeros, digits);
    else if (exponent + 1 >= count)
        snprintf(text, sizeof text, "%s%.*s.0", digits, exponent + 1 - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", exponent + 1, digits, digits + exponent + 1);
    if (signbit(v.real)) sc_jinja_put_word(m, to, "-", v.origin);
    sc_jinja_put_word(m, to, text, v.origin);
}

static bool is_printable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* False for a character that stands for itself. */
static bool escape_of(int32_t code, char quote, const style *s, char text[static 16]) {
    static const char controls[] = "\n\r\t\b\f", letters[] = "nrtbf";
    bool is_special = code == quote || code == '\\';
    if (code >= ' ' && code < 0x7f && !is_special) return false;
    const char *control = code < ' ' ? memchr(controls, code, s->is_json ? 5 : 3) : NULL;
    unsigned u = (unsigned)code, above = u - 0x10000;
    if (is_special || control)
        snprintf(text, 16, "\\%c", control ? letters[control - controls] : code);
    else if (s->is_json ? code >= ' ' && !s->is_ascii : is_printable(code))
        return false;
    else if (s->is_json && u > 0xffff)
        snprintf(text, 16, "\\u%04x\\u%04x", 0xd800 + (above >> 10 & 0x3ff),
                 0xdc00 + (above & 0x3ff));
    else if (s->is_json || (u > 0xff && u <= 0xffff))
        snprintf(text, 16, "\\u%04x", u);
    else
        snprintf(text, 16, u > 0xff ? "\\U%08x" : "\\x%02x", u);
    return true;
}

static void put_quoted(machine *m, builder *to, value v, const style *s) {
    const string *text = v.string;
    size_t size = (size_t)text->size;
    if (v.is_safe && !s->is_json) sc_jinja_refuse(m, "printing a 'safe' string within a list");
    bool is_double =
        s->is_json || (memchr(text->chars, '\'', size) && !memchr(text->chars, '"', size));
    char quote = is_double ? '"' : '\'', escape[16];
    sc_jinja_put(m, to, &quote, 1, v.origin);
    int64_t written = 0;
    for (int64_t at = 0, end = 0; at < text->size && !m->status; at = end) {
        if (!escape_of(sc_jinja_next_code(text, &end), quote, s, escape)) continue;
        sc_jinja_put_part(m, to, v, written, at);
        sc_jinja_put_word(m, to, escape, sc_jinja_origin_at(v, at));
        written = end;
    }
    sc_jinja_put_part(m, to, v, written, text->size);
    sc_jinja_put(m, to, &quote, 1, v.origin);
}

static void put_value(machine *m, builder *to, value v, const style *s, int level);

static void put_mark(machine *m, builder *to, value mark, const char *otherwise, uint32_t origin) {
    if (mark.kind == STRING)
        sc_jinja_put(m, to, mark.string->chars, mark.string->size, origin);
    else
        sc_jinja_put_word(m, to, otherwise, origin);
}

static void start_line(machine *m, builder *to, const style *s, int level, uint32_t origin) {
    if (s->indent.kind != STRING) return;
    sc_jinja_put_word(m, to, "\n", origin);
    for (int i = 0; i < level && spend(m, 1); i++) put_mark(m, to, s->indent, "", origin);
}

static void put_member(machine *m, builder *to, const value pair[2], const style *s, int level,
                       uint32_t origin) {
    bool adds_quotes = s->is_json && pair[0].kind != STRING;
    sc_jinja_put(m, to, "\"", adds_quotes, origin);
    put_value(m, to, pair[0], s, level);
    sc_jinja_put(m, to, "\"", adds_quotes, origin);
    put_mark(m, to, s->colon, ": ", origin);
    put_value(m, to, pair[1], s, level);
}

static void put_collection(machine *m, builder *to, value v, const style *s, int level) {
    const char *brackets = v.kind == DICT ? "{}" : v.kind == TUPLE && !s->is_json ? "()" : "[]";
    list items = v.kind == DICT ? sc_jinja_pairs(m, v.list) : *v.list;
    if (v.kind == DICT && s->sorts_keys)
        items = sc_jinja_sort(m, items, sc_jinja_iterate(m, v), false);
    sc_jinja_put(m, to, brackets, 1, v.origin);
    for (int64_t i = 0; i < items.count && !m->status; i++) {
        if (i) put_mark(m, to, s->comma, s->indent.kind == STRING ? "," : ", ", v.origin);
        start_line(m, to, s, level + 1, v.origin);
        if (v.kind == DICT)
            put_member(m, to, items.items[i].list->items, s, level + 1, v.origin);
        else
            put_value(m, to, items.items[i], s, level + 1);
    }
    if (items.count) start_line(m, to, s, level, v.origin);
    sc_jinja_put(m, to, ",", *brackets == '(' && items.count == 1, v.origin);
    sc_jinja_put(m, to, brackets + 1, 1, v.origin);
}

static void put_value(machine *m, builder *to, value v, const style *s, int level) {
    static const char *const words[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    char digits[24];
    if (!descend(m)) return;
    if (v.kind == NONE || v.kind == BOOLEAN)
        sc_jinja_put_word(m, to, words[s->is_json][v.kind == NONE ? 2 : v.integer], v.origin);
    else if (v.kind == INTEGER)
        sc_jinja_put(m, to, digits, snprintf(digits, sizeof digits, "%lld", (long long)v.integer),
                     v.origin);
    else if (v.kind == REAL)
        put_real(m, to, v);
    else if (v.kind == STRING)
        put_quoted(m, to, v, s);
    else if (v.kind == LIST || v.kind == TUPLE || v.kind == DICT)
        put_collection(m, to, v, s, level);
    else if (s->is_json)
        sc_jinja_misuse(m, "'tojson'", v);
    else if (v.kind == UNDEFINED)
        sc_jinja_put_word(m, to, "Undefined", 0);
    else
        sc_jinja_refuse(m, "printing %s", sc_jinja_kind_name(v));
    m->depth--;
}

void sc_jinja_print(machine *m, builder *to, value v) {
    if (v.kind == STRING)
        sc_jinja_put_part(m, to, v, 0, v.string->size);
    else if (v.kind != UNDEFINED)
        put_value(m, to, v, &(style){0}, 0);
}

value sc_jinja_text(machine *m, value v) {
    if (v.kind == STRING) return v;
    builder text = {0};
    sc_jinja_print(m, &text, v);
    return sc_jinja_finish(m, &text);
}

value sc_jinja_tojson(machine *m, const call *c) {
    value indent = c->arguments[1], separators = c->arguments[2];
    style s = {true, sc_jinja_is_true(c->arguments[0]), sc_jinja_is_true(c->arguments[3]),
               .indent = indent};
    if (is_given(indent) && indent.kind != STRING)
        s.indent = sc_jinja_operate(m, MULTIPLY, sc_jinja_word(m, " "), indent);
    if (is_given(separators)) {
        list pair = sc_jinja_iterate(m, separators);
        if (pair.count != 2 || pair.items[0].kind != STRING || pair.items[1].kind != STRING)
            return sc_jinja_fail(m, "the separators of 'tojson' must be two strings");
        s.comma = pair.items[0];
        s.colon = pair.items[1];
    }
    builder text = {0};
    put_value(m, &text, c->self, &s, 0);
    return sc_jinja_finish(m, &text);
}
