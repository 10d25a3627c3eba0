/* lexer.c: a template's source as tokens, with trim_blocks and lstrip_blocks applied. */
#include "base/number.h"
#include "formats/quote.h"
#include "text/jinja/syntax.h"

#include <utf8proc.h>

typedef struct lexer {
    machine *m;
    string source; /* with a closing zero, and no other */
    int64_t at;
    token *tokens;
    int64_t count, capacity;
} lexer;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }
static const char *here(const lexer *l) { return l->source.chars + l->at; }
static bool sees(const lexer *l, const char *word) { return !strncmp(here(l), word, strlen(word)); }

static void advance(lexer *l, int64_t to) {
    for (; l->at < to; l->at++) l->m->line += *here(l) == '\n';
}

static void skip_spaces(lexer *l) {
    for (int64_t next = l->at;
         *here(l) && sc_jinja_is_space(sc_jinja_next_code(&l->source, &next));)
        advance(l, next);
}

static void emit(lexer *l, int kind, value v) {
    if (sc_jinja_reserve(l->m, &l->tokens, &l->capacity, l->count, l->count + 1, sizeof(token)))
        l->tokens[l->count++] = (token){kind, l->m->line, v};
}

static void emit_source(lexer *l, int kind, int64_t size) {
    emit(l, kind, sc_jinja_string(l->m, here(l), size, 0));
    advance(l, l->at + size);
}

/* Up to `most` digits. Gives -1 if there are fewer than `least`. */
static int64_t read_digits(lexer *l, int base, int least, int most) {
    int64_t number = 0;
    for (int count = 0; count < most; count++, l->at++) {
        char c = *here(l);
        int digit = is_digit(c) ? c - '0' : is_letter(c) ? (c | 0x20) - 'a' + 10 : base;
        if (digit >= base) return count < least ? -1 : number;
        number = number * base + digit;
    }
    return number;
}

/* From just after a backslash. */
static void read_escape(lexer *l, builder *text) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char c = *here(l);
    const char *letter = memchr(letters, c, sizeof letters - 1);
    int width = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (letter || width || c == '\n') advance(l, l->at + 1);
    if (letter) {
        sc_jinja_put(l->m, text, &meanings[letter - letters], 1, 0);
    } else if (width || (c >= '0' && c <= '7')) {
        int64_t code = width ? read_digits(l, 16, width, width) : read_digits(l, 8, 1, 3);
        if (code < 0 || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
            sc_jinja_fail(l->m, "a string's \\%c spells no character", c);
        else
            sc_jinja_put_code(l->m, text, (int32_t)code, 0);
    } else if (c == 'N' || c & 0x80) {
        sc_jinja_refuse(l->m, "a backslash before N, or before a character outside ASCII,");
    } else if (c != '\n') {
        sc_jinja_put_word(l->m, text, "\\", 0);
    }
}

static void read_string(lexer *l) {
    const char stops[] = {l->source.chars[l->at++], '\\', 0};
    builder text = {0};
    while (!l->m->status) {
        int64_t size = (int64_t)strcspn(here(l), stops);
        char stop = here(l)[size];
        if (!stop) sc_jinja_fail(l->m, "a string is never closed");
        sc_jinja_put(l->m, &text, here(l), size, 0);
        advance(l, l->at + size + (stop != 0));
        if (stop != '\\') break;
        read_escape(l, &text);
    }
    emit(l, LITERAL, sc_jinja_string(l->m, text.chars, text.size, 0));
}

static const char *past_digits(const char *at) {
    while (is_digit(*at) || (*at == '_' && is_digit(at[1]))) at++;
    return at;
}

static void read_number(lexer *l) {
    const char *start = here(l), *whole_end = past_digits(start), *end = whole_end;
    if (start[-1] != '.') { /* as in a.0.1, which has two indexes */
        if (*end == '.' && is_digit(end[1])) end = past_digits(end + 1);
        const char *exponent =
            (*end | 0x20) == 'e' ? end + 1 + (end[1] == '+' || end[1] == '-') : "";
        if (is_digit(*exponent)) end = past_digits(exponent);
    }
    char digits[64] = "";
    size_t count = 0;
    for (const char *at = start; at < end && count < sizeof digits - 1; at++)
        if (*at != '_') digits[count++] = *at;
    int64_t whole;
    double real;
    if (end == whole_end && sc_parse_integer(digits, &whole) &&
        (*start != '0' || (!whole && !is_letter(*end))))
        emit(l, LITERAL, integer(whole));
    else if (end != whole_end && count < sizeof digits - 1 && sc_parse_real(digits, &real))
        emit(l, LITERAL, sc_jinja_real(l->m, real));
    else
        sc_jinja_refuse(l->m, "the number that begins with %s", digits);
    l->at += end - start;
}

/* Takes the end of a tag, such as "%}", with its sign and the spaces that it strips. */
static bool takes_end(lexer *l, const char *end) {
    bool is_print = *end == '}', strips = sees(l, "-"), keeps = !is_print && sees(l, "+");
    if (strncmp(here(l) + (strips || keeps), end, 2) != 0) return false;
    l->at += 2 + (strips || keeps);
    if (strips)
        skip_spaces(l);
    else if (!is_print && !keeps && sees(l, "\n"))
        advance(l, l->at + 1);
    return true;
}

static void read_tag(lexer *l, const char *end) {
    for (int64_t brackets = 0; skip_spaces(l), !l->m->status;) {
        const char *at = here(l);
        if (brackets <= 0 && takes_end(l, end)) break;
        if (!*at) {
            sc_jinja_fail(l->m, "a tag is never closed with %s", end);
        } else if (*at == '\'' || *at == '"') {
            read_string(l);
        } else if (is_digit(*at)) {
            read_number(l);
        } else if (is_letter(*at)) {
            while (is_letter(*at) || is_digit(*at)) at++;
            emit_source(l, NAME, at - here(l));
        } else if (sees(l, "//") || sees(l, "**") || (strchr("=!<>", *at) && at[1] == '=')) {
            emit_source(l, SYMBOL, 2);
        } else if (strchr("+-*/%~[](){}<>=.:|,", *at)) {
            brackets += (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
            emit_source(l, SYMBOL, 1);
        } else {
            sc_jinja_fail(l->m, "'%s' is out of place in a tag", sc_next_printable(&at).chars);
        }
    }
    emit(l, TAG_END, sc_jinja_word(l->m, end));
}

static void skip_comment(lexer *l) {
    const char *end = strstr(here(l), "#}");
    if (!end) {
        sc_jinja_fail(l->m, "a comment is never closed");
        return;
    }
    advance(l, end - l->source.chars - (end > here(l) && (end[-1] == '-' || end[-1] == '+')));
    takes_end(l, "#}");
}

/* Where the text before the tag at `tag` ends, without the spaces that the tag strips. */
static int64_t text_end(const lexer *l, int64_t tag) {
    const char *chars = l->source.chars;
    bool strips_all = chars[tag + 2] == '-';
    if (!strips_all && (chars[tag + 1] == '{' || chars[tag + 2] == '+')) return tag;
    int64_t end = tag;
    for (int64_t at = end; end > l->at; end = at) {
        int32_t code = sc_jinja_previous_code(&l->source, &at);
        if (!sc_jinja_is_space(code) || (code == '\n' && !strips_all)) break;
    }
    return strips_all || !end || chars[end - 1] == '\n' ? end : tag;
}

/* Every line end becomes \n, and the last is dropped. */
static string normalized(machine *m, const char *source, int64_t size) {
    char *chars = sc_jinja_alloc(m, size + 1, 1);
    if (!chars) return (string){.chars = ""};
    int64_t count = 0;
    for (int64_t i = 0; i < size; i++)
        if (source[i] != '\n' || !i || source[i - 1] != '\r')
            chars[count++] = (char)(source[i] == '\r' ? '\n' : source[i]);
    if (count && chars[count - 1] == '\n') chars[--count] = 0;
    if ((int64_t)strlen(chars) < count || !sc_is_utf8(chars))
        sc_jinja_fail(m, "the template is not UTF-8 text");
    return (string){.chars = chars, .size = count};
}

const token *sc_jinja_tokenize(machine *m, const char *source, int64_t size) {
    lexer l = {.m = m, .source = normalized(m, source, size)};
    while (*here(&l) && !m->status) {
        const char *tag = here(&l);
        while (*tag && !(*tag == '{' && tag[1] && strchr("{%#", tag[1]))) tag++;
        int64_t start = tag - l.source.chars, end = *tag ? text_end(&l, start) : start;
        if (end > l.at) emit_source(&l, TEXT, end - l.at);
        if (!*tag) break;
        advance(&l, start + 2 + (tag[2] == '-' || tag[2] == '+'));
        if (tag[1] == '#') {
            skip_comment(&l);
        } else {
            emit(&l, tag[1] == '{' ? PRINT_START : BLOCK_START, sc_jinja_string(m, tag, 2, 0));
            read_tag(&l, tag[1] == '{' ? "}}" : "%}");
        }
    }
    emit(&l, END, sc_jinja_word(m, "the template's end"));
    return m->status ? NULL : l.tokens;
}
