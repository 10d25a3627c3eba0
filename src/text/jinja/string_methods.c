/* string_methods.c: the methods of Python's strings. */
#include "text/jinja/value.h"

#include <utf8proc.h>

enum { LEFT = 1, RIGHT = 2 };
enum { LOWER, UPPER, CAPITALIZE, TITLE };

static bool are_strings(machine *m, const char *name, const value *arguments, int count) {
    for (int i = 0; i < count; i++)
        if (arguments[i].kind != STRING) sc_jinja_misuse(m, name, arguments[i]);
    return !m->status;
}

/* How many times at most, from an optional argument. */
static int64_t limit_of(machine *m, value count) {
    if (count.kind != ABSENT && !is_whole(count)) sc_jinja_misuse(m, "a count", count);
    return is_whole(count) && count.integer >= 0 ? count.integer : INT64_MAX;
}

static bool is_stripped(machine *m, int32_t code, value set) {
    if (!spend(m, 1)) return false;
    if (set.kind != STRING) return sc_jinja_is_space(code);
    for (int64_t at = 0; at < set.string->size && spend(m, 1);)
        if (sc_jinja_next_code(set.string, &at) == code) return true;
    return false;
}

static value strip(machine *m, const call *c) {
    const string *s = c->self.string;
    value set = c->arguments[0];
    if (is_given(set)) are_strings(m, "'strip'", &set, 1);
    int64_t start = 0, end = s->size;
    for (int64_t at = start; c->variant & LEFT && start < end; start = at)
        if (!is_stripped(m, sc_jinja_next_code(s, &at), set)) break;
    for (int64_t at = end; c->variant & RIGHT && start < end; end = at)
        if (!is_stripped(m, sc_jinja_previous_code(s, &at), set)) break;
    return sc_jinja_part(m, c->self, start, end);
}

static value has_affix(machine *m, const call *c) {
    value given = c->arguments[0];
    list choices = given.kind == TUPLE ? *given.list : (list){.items = &given, .count = 1};
    const string *s = c->self.string;
    for (int64_t i = 0; i < choices.count; i++) {
        if (!are_strings(m, "'startswith' or 'endswith'", &choices.items[i], 1)) break;
        const string *affix = choices.items[i].string;
        if (spend(m, 1 + affix->size / BYTES_IN_A_STEP) && affix->size <= s->size &&
            !memcmp(s->chars + (c->variant == LEFT ? 0 : s->size - affix->size), affix->chars,
                    (size_t)affix->size))
            return boolean(true);
    }
    return boolean(false);
}

/* Goes from `at`, away from that side, past the characters that are spaces, or that are not. */
static int64_t skip(const string *s, int64_t at, int side, bool spaces) {
    for (int64_t next = at; side == LEFT ? at < s->size : at > 0; at = next) {
        int32_t code =
            side == LEFT ? sc_jinja_next_code(s, &next) : sc_jinja_previous_code(s, &next);
        if (sc_jinja_is_space(code) != spaces) break;
    }
    return at;
}

static list split_at_spaces(machine *m, value text, int side, int64_t limit) {
    const string *s = text.string;
    list parts = {0};
    int64_t far = side == LEFT ? s->size : 0, at = s->size - far;
    spend(m, s->size / BYTES_IN_A_STEP);
    while (!m->status && (at = skip(s, at, side, true)) != far) {
        int64_t end = parts.count < limit ? skip(s, at, side, false) : far;
        sc_jinja_push(m, &parts, sc_jinja_part(m, text, sc_min(at, end), sc_max(at, end)));
        at = end;
    }
    return parts;
}

static int64_t search_back(machine *m, const string *s, int64_t end, const string *wanted) {
    for (int64_t at = end - wanted->size; at >= 0 && spend(m, 1 + wanted->size / BYTES_IN_A_STEP);
         at--)
        if (!memcmp(s->chars + at, wanted->chars, (size_t)wanted->size)) return at;
    return -1;
}

static list split_at(machine *m, value text, value mark, int side, int64_t limit) {
    list parts = {0};
    if (!are_strings(m, "'split'", &mark, 1)) return parts;
    int64_t start = 0, end = text.string->size, size = mark.string->size;
    if (!size) sc_jinja_fail(m, "the separator is empty");
    while (parts.count < limit && !m->status) {
        int64_t at = side == LEFT ? sc_jinja_search(m, text, start, mark)
                                  : search_back(m, text.string, end, mark.string);
        if (at < 0) break;
        sc_jinja_push(m, &parts,
                      side == LEFT ? sc_jinja_part(m, text, start, at)
                                   : sc_jinja_part(m, text, at + size, end));
        if (side == LEFT)
            start = at + size;
        else
            end = at;
    }
    sc_jinja_push(m, &parts, sc_jinja_part(m, text, start, end));
    return parts;
}

static value split(machine *m, const call *c) {
    int64_t limit = limit_of(m, c->arguments[1]);
    list parts = is_given(c->arguments[0])
                     ? split_at(m, c->self, c->arguments[0], c->variant, limit)
                     : split_at_spaces(m, c->self, c->variant, limit);
    for (int64_t i = 0, j = parts.count - 1; c->variant == RIGHT && i < j; i++, j--) {
        value first = parts.items[i];
        parts.items[i] = parts.items[j];
        parts.items[j] = first;
    }
    return sc_jinja_collection(m, LIST, parts);
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static value split_lines(machine *m, const call *c) {
    const string *s = c->self.string;
    list lines = {0};
    int64_t start = 0;
    spend(m, s->size / BYTES_IN_A_STEP);
    for (int64_t at = 0, next = 0; at < s->size && !m->status; at = next) {
        int32_t code = sc_jinja_next_code(s, &next);
        if (!ends_line(code)) continue;
        next += code == '\r' && next < s->size && s->chars[next] == '\n';
        sc_jinja_push(m, &lines, sc_jinja_part(m, c->self, start, at));
        start = next;
    }
    if (start < s->size) sc_jinja_push(m, &lines, sc_jinja_part(m, c->self, start, s->size));
    return sc_jinja_collection(m, LIST, lines);
}

static value joined(machine *m, value separator, list parts) {
    builder text = {0};
    for (int64_t i = 0; i < parts.count && spend(m, 1); i++) {
        if (!are_strings(m, "'join'", &parts.items[i], 1)) break;
        if (i) sc_jinja_print(m, &text, separator);
        sc_jinja_print(m, &text, parts.items[i]);
    }
    return sc_jinja_finish(m, &text);
}

static value join(machine *m, const call *c) {
    return joined(m, c->self, sc_jinja_iterate(m, c->arguments[0]));
}

static value replace(machine *m, const call *c) {
    if (!are_strings(m, "'replace'", c->arguments, 2)) return undefined(NULL);
    if (!c->arguments[0].string->size) return sc_jinja_refuse(m, "replacing an empty string");
    return joined(m, c->arguments[1],
                  split_at(m, c->self, c->arguments[0], LEFT, limit_of(m, c->arguments[2])));
}

static value find(machine *m, const call *c) {
    if (!are_strings(m, "'find'", c->arguments, 1)) return undefined(NULL);
    int64_t at = sc_jinja_search(m, c->self, 0, c->arguments[0]);
    return integer(at < 0 ? -1 : sc_jinja_length(m, sc_jinja_part(m, c->self, 0, at)));
}

static value count(machine *m, const call *c) {
    if (is_word(c->arguments[0], "")) return integer(sc_jinja_length(m, c->self) + 1);
    return integer(split_at(m, c->self, c->arguments[0], LEFT, INT64_MAX).count - 1);
}

static bool is_cased(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
           utf8proc_tolower(code) != code || utf8proc_toupper(code) != code;
}

/* Whether a letter with case lies next to `at` on that side, past accents and apostrophes. */
static bool has_letter_beside(machine *m, const string *s, int64_t at, int side) {
    while ((side == LEFT ? at > 0 : at < s->size) && spend(m, 1)) {
        int32_t code = side == LEFT ? sc_jinja_previous_code(s, &at) : sc_jinja_next_code(s, &at);
        utf8proc_category_t category = utf8proc_category(code);
        bool is_passed = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
                         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
                         category == UTF8PROC_CATEGORY_SK || code == '\'' || code == '.' ||
                         code == ':' || code == 0xb7 || code == 0x2018 || code == 0x2019;
        if (!is_passed) return is_cased(code);
    }
    return false;
}

/* utf8proc maps one character to one. Those whose capitals are several also fold to several. */
static bool has_several_capitals(int32_t code) {
    utf8proc_int32_t folded[4];
    return utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, NULL) > 1 &&
           utf8proc_category(code) != UTF8PROC_CATEGORY_LU;
}

static value change_case(machine *m, const call *c) {
    enum { SHARP_S = 0xdf, DOTTED_I = 0x130, SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };
    const string *s = c->self.string;
    builder text = {0};
    bool follows_letter = false;
    for (int64_t at = 0, end = 0; at < s->size && !m->status; at = end) {
        int32_t code = sc_jinja_next_code(s, &end);
        uint32_t origin = sc_jinja_origin_at(c->self, at);
        bool is_raised = c->variant == UPPER || (c->variant == CAPITALIZE && !at) ||
                         (c->variant == TITLE && !follows_letter);
        follows_letter = is_cased(code);
        if (is_raised && code == SHARP_S)
            sc_jinja_put_word(m, &text, c->variant == UPPER ? "SS" : "Ss", origin);
        else if (is_raised && has_several_capitals(code))
            sc_jinja_refuse(m, "the capital of U+%04X", (unsigned)code);
        else if (is_raised)
            sc_jinja_put_code(m, &text,
                              (c->variant == UPPER ? utf8proc_toupper : utf8proc_totitle)(code),
                              origin);
        else if (code == DOTTED_I)
            sc_jinja_put_word(m, &text, "i\xcc\x87", origin);
        else if (code == SIGMA && has_letter_beside(m, s, at, LEFT) &&
                 !has_letter_beside(m, s, end, RIGHT))
            sc_jinja_put_code(m, &text, FINAL_SIGMA, origin);
        else
            sc_jinja_put_code(m, &text, utf8proc_tolower(code), origin);
    }
    value result = sc_jinja_finish(m, &text);
    result.is_safe = c->self.is_safe;
    return result;
}

const builtin sc_jinja_string_methods[] = {{"strip", strip, "chars", 0, LEFT | RIGHT},
                                           {"lstrip", strip, "chars", 0, LEFT},
                                           {"rstrip", strip, "chars", 0, RIGHT},
                                           {"startswith", has_affix, "prefix", 1, LEFT},
                                           {"endswith", has_affix, "suffix", 1, RIGHT},
                                           {"split", split, "sep|maxsplit", 0, LEFT},
                                           {"rsplit", split, "sep|maxsplit", 0, RIGHT},
                                           {"splitlines", split_lines, "", 0, 0},
                                           {"join", join, "iterable", 1, 0},
                                           {"replace", replace, "old|new|count", 2, 0},
                                           {"find", find, "sub", 1, 0},
                                           {"count", count, "sub", 1, 0},
                                           {"lower", change_case, "", 0, LOWER},
                                           {"upper", change_case, "", 0, UPPER},
                                           {"capitalize", change_case, "", 0, CAPITALIZE},
                                           {"title", change_case, "", 0, TITLE},
                                           {"format", sc_jinja_format_braces, NULL, 0, 0},
                                           {0}};

value sc_jinja_string_method(machine *m, const char *name, value text, list positional) {
    const builtin *b = sc_jinja_string_methods;
    while (strcmp(b->name, name) != 0) b++;
    return sc_jinja_invoke(m, b, &(call){.self = text, .positional = positional});
}
