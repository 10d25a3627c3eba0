/* syntax.c: rewrites a regular expression of Oniguruma, which `tokenizers` uses, for PCRE2.
 *
 * The two give the same signs other meanings, so nothing is passed through unread: each construct
 * is written out in a form that PCRE2 cannot mistake, or is refused. Oniguruma itself is not used
 * because 6.9.8 frees memory twice when an allocation fails. */
#include "base/list.h"
#include "formats/quote.h"
#include "text/tokenizer/tokenizer.h"

#define WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
#define LONE_WORD "[" WORD "\\xb2\\xb3\\xb9\\xbc-\\xbe]" /* outside a class, these digits count */
#define HEX "0-9A-Fa-f"

enum { DEEPEST = 32, MOST_REPEATS = 65535 };

typedef struct reader {
    scull_tokenizer *t;
    sc_string source;
    int64_t at, construct; /* where the one in hand began */
    int depth;
    bool ignores_case;
    int32_t last_letter; /* of the literal before, in lower case; else 0 */
} reader;

/* A set of characters: the members of one PCRE2 class, and "|pattern" for each part that is none.
 */
typedef struct set {
    sc_text members, others;
} set;

static scull_status refuse(const reader *r, const char *where) {
    char quoted[32] = {0};
    int64_t size = r->at - r->construct;
    if (size >= (int64_t)sizeof quoted) size = sizeof quoted - 1;
    memcpy(quoted, r->source.at + r->construct, (size_t)size);
    return sc_tokenizer_fail(r->t, SCULL_ERR_UNSUPPORTED,
                             "a pattern has '%s'%s, which Scull does not read",
                             sc_printable_of(quoted).chars, where);
}

static scull_status malformed(const reader *r, const char *cause) {
    return sc_tokenizer_fail(r->t, SCULL_ERR_DATA, "a pattern is malformed: %s", cause);
}

static bool is_at(const reader *r, const char *text) {
    return sc_starts_with(sc_part_of(r->source, r->at, r->source.size), sc_string_of(text));
}

static bool take(reader *r, const char *text) {
    if (!is_at(r, text)) return false;
    r->at += (int64_t)strlen(text);
    return true;
}

static int32_t take_code(reader *r) {
    int32_t code = -1;
    if (r->at < r->source.size) r->at += sc_code_at(r->source, r->at, &code);
    return code;
}

/* -1 where there is no digit. */
static int64_t take_number(reader *r, int base, int most_digits) {
    int64_t number = -1;
    for (; most_digits-- && r->at < r->source.size; r->at++) {
        int digit = sc_hex_digit(r->source.at[r->at]);
        if (digit < 0 || digit >= base) break;
        number = (number < 0 ? 0 : number * base) + digit;
    }
    return number;
}

static bool is_letter(int32_t code) { return (code | 0x20) >= 'a' && (code | 0x20) <= 'z'; }

/* ---- Characters ---------------------------------------------------------------------------- */

/* The code of an escape, after its backslash; or -1. */
static int64_t take_escaped_code(reader *r) {
    static const char letters[] = "tnvfrae", codes[] = "\t\n\v\f\r\a\x1b";
    int64_t start = r->at, code;
    if (take(r, "x{")) return code = take_number(r, 16, 8), take(r, "}") ? code : -1;
    if (take(r, "x")) return code = take_number(r, 16, 2), code < 0x80 ? code : -1; /* a byte */
    if (take(r, "u")) return code = take_number(r, 16, 4), r->at == start + 5 ? code : -1;
    code = take_code(r);
    if (!is_letter((int32_t)code)) return code >= '0' && code <= '9' ? -1 : code;
    return strchr(letters, (int)code) ? codes[strchr(letters, (int)code) - letters] : -1;
}

/* The engines fold case alike only in ASCII, and in what has none. */
static scull_status read_character(reader *r, int32_t *code) {
    int64_t read = take(r, "\\") ? take_escaped_code(r) : take_code(r);
    if (read < 0 || read > 0x10ffff) return refuse(r, "");
    *code = (int32_t)read;
    utf8proc_category_t kind = utf8proc_category(*code);
    bool is_caseless = kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO;
    return r->ignores_case && *code >= 0x80 && !is_caseless ? refuse(r, " under (?i)") : SCULL_OK;
}

/* Oniguruma's names for what PCRE2 calls otherwise, in lower case. */
static const char *const renamed[][2] = {
    {"alnum", "\\p{Alphabetic}\\p{Nd}"},
    {"alpha", "\\p{Alphabetic}"},
    {"ascii", "\\x00-\\x7f"},
    {"blank", "\\t\\p{Zs}"},
    {"cntrl|control", "\\p{Cc}"},
    {"digit|decimalnumber", "\\p{Nd}"},
    {"letter", "\\p{L}"},
    {"lower", "\\p{Lowercase}"},
    {"lowercaseletter", "\\p{Ll}"},
    {"mark", "\\p{M}"},
    {"number", "\\p{N}"},
    {"posixpunct", "\\p{P}\\p{S}"},
    {"punct|punctuation", "\\p{P}"},
    {"separator", "\\p{Z}"},
    {"space", "\\p{White_Space}"},
    {"symbol", "\\p{S}"},
    {"upper", "\\p{Uppercase}"},
    {"uppercaseletter", "\\p{Lu}"},
    {"posixword", WORD},
    {"xdigit", HEX},
};
#define SAME_NAMES                                                                                 \
    "any|alphabetic|lowercase|uppercase|whitespace|ideographic|emoji|emojipresentation|"           \
    "emojimodifier|emojimodifierbase|emojicomponent|extendedpictographic"

static void add_members(set *to, const char *members, bool is_negated) {
    sc_text_add(is_negated ? &to->others : &to->members, is_negated ? "|[^%s]" : "%s", members);
}

/* After "\p{" or "[:". */
static scull_status read_property(reader *r, const char *ending, bool is_negated, set *to) {
    char name[40] = {0};
    is_negated ^= take(r, "^");
    for (size_t size = 0; !take(r, ending);) {
        int32_t code = take_code(r);
        if (code == ' ' || code == '_' || code == '-') continue;
        if (!is_letter(code) || size == sizeof name - 1) return refuse(r, "");
        name[size++] = (char)(code | 0x20);
    }
    if (r->ignores_case) return refuse(r, " under (?i)");
    const char *sought = *ending != ':'           ? name
                         : !strcmp(name, "punct") ? "posixpunct"
                         : !strcmp(name, "word")  ? "posixword"
                                                  : name;
    for (int i = 0; i < SC_COUNT(renamed); i++) {
        if (sc_index_in(renamed[i][0], sought) < 0) continue;
        add_members(to, renamed[i][1], is_negated);
        return SCULL_OK;
    }
    /* A script's bare name would also take in the signs that it shares with other scripts. */
    bool is_category = strlen(name) <= 2 && strcmp(name, "yi") != 0;
    bool is_script = !is_category && sc_index_in(SAME_NAMES, name) < 0;
    if (*ending == ':') return refuse(r, "");
    sc_text_add(&to->members, "\\%c{%s%s}", is_negated ? 'P' : 'p', is_script ? "sc:" : "", name);
    return SCULL_OK;
}

/* An escape that stands for a set, if one is next. */
static scull_status read_escaped_set(reader *r, set *to) {
    if (take(r, "\\p{")) return read_property(r, "}", false, to);
    if (take(r, "\\P{")) return read_property(r, "}", true, to);
    static const char *const sets[][2] = {
        {"\\d", "\\p{Nd}"},          {"\\D", "\\P{Nd}"},          {"\\h", HEX},
        {"\\s", "\\p{White_Space}"}, {"\\S", "\\P{White_Space}"}, {"\\w", WORD}};
    for (int i = 0; i < SC_COUNT(sets); i++) {
        if (!take(r, sets[i][0])) continue;
        add_members(to, sets[i][1], false);
        return SCULL_OK;
    }
    if (take(r, "\\H"))
        add_members(to, HEX, true);
    else if (take(r, "\\W"))
        add_members(to, WORD, true);
    return SCULL_OK;
}

/* ---- Classes ------------------------------------------------------------------------------- */

static set empty_set(const reader *r) { return (set){{.host = r->t->host}, {.host = r->t->host}}; }

static void move_text(sc_text *from, sc_text *to) {
    if (from->length) sc_text_add(to, "%s", from->chars);
    to->failed |= from->failed;
    sc_text_clear(from);
}

/* Writes a pattern for one character of the set, and empties it. */
static void write_set(set *from, bool is_negated, sc_text *to) {
    bool is_class = !from->others.length, has_members = from->members.length;
    sc_text_add(to, is_class ? (is_negated ? "[^" : "[") : is_negated ? "(?:(?!" : "(?>");
    if (!is_class) sc_text_add(to, has_members ? "[" : "(?!)");
    move_text(&from->members, to);
    if (has_members) sc_text_add(to, "]");
    move_text(&from->others, to);
    if (!is_class) sc_text_add(to, is_negated ? ")(?s:.))" : ")");
}

static scull_status read_class(reader *r, bool is_inner, sc_text *outer, sc_text *to);

static scull_status read_member(reader *r, set *to) {
    int32_t first = 0, last;
    r->construct = r->at;
    if (take(r, "[:")) return read_property(r, ":]", false, to);
    if (take(r, "[")) return read_class(r, true, &to->members, &to->others);
    SC_TRY(read_escaped_set(r, to));
    if (r->at > r->construct) /* Oniguruma would add the other cases, and "ss" for a sharp s */
        return r->ignores_case ? refuse(r, " in a class under (?i)") : SCULL_OK;
    SC_TRY(read_character(r, &first));
    last = first;
    if (!is_at(r, "-]") && take(r, "-")) {
        if (take(r, "[") || take(r, "&&")) return refuse(r, "");
        SC_TRY(read_character(r, &last));
        if (r->ignores_case && last >= 0x80) return refuse(r, " under (?i)");
    }
    sc_text_add(&to->members, "\\x{%x}", (unsigned)first);
    if (last != first) sc_text_add(&to->members, "-\\x{%x}", (unsigned)last);
    return SCULL_OK;
}

/* Up to "&&" or the class's end. A "]" that comes first is a member. */
static scull_status read_members(reader *r, bool is_first, set *to) {
    r->construct = r->at;
    if (take(r, "&&") || (!is_first && take(r, "]"))) return refuse(r, " with nothing before it");
    do {
        if (r->at == r->source.size) return malformed(r, "a class has no end");
        SC_TRY(read_member(r, to));
    } while (!is_at(r, "]") && !is_at(r, "&&"));
    return SCULL_OK;
}

/* After "[". PCRE2's classes neither nest nor intersect, so that takes lookahead. A plain class
 * within another just joins its members, which are `outer`. */
static scull_status read_class(reader *r, bool is_inner, sc_text *outer, sc_text *to) {
    if (r->depth++ == DEEPEST) return refuse(r, " too deep within others");
    bool is_negated = take(r, "^");
    set own = empty_set(r);
    scull_status status = read_members(r, true, &own);
    bool intersects = is_at(r, "&&");
    if (is_inner && !intersects && !is_negated) {
        move_text(&own.members, outer);
        move_text(&own.others, to);
    } else {
        sc_text_add(to, "%s%s", is_inner ? "|" : "",
                    !intersects  ? ""
                    : is_negated ? "(?:(?!"
                                 : "(?:");
        while (!status && take(r, "&&")) {
            sc_text_add(to, "(?=");
            write_set(&own, false, to);
            sc_text_add(to, ")");
            status = read_members(r, false, &own);
        }
        write_set(&own, is_negated && !intersects, to);
        if (intersects) sc_text_add(to, is_negated ? ")(?s:.))" : ")");
    }
    take(r, "]");
    r->depth--;
    return status;
}

/* ---- Sequences ----------------------------------------------------------------------------- */

/* Takes {n}, {n,}, {,m} or {n,m}; any other brace is a character. -1 is no upper bound. */
static bool take_interval(reader *r, int64_t *least, int64_t *most, bool *is_exact) {
    int64_t start = r->at;
    if (!take(r, "{")) return false;
    *least = take_number(r, 10, 12);
    *is_exact = !take(r, ",");
    *most = *is_exact ? *least : take_number(r, 10, 12);
    bool is_interval = (*least >= 0 || *most >= 0) && take(r, "}");
    if (*least < 0) *least = 0;
    if (!is_interval) r->at = start;
    return is_interval;
}

/* Those of the atom that was written from `start` on. Each repeats all before it: in a{2}? and
 * a{1,3}+, the last sign is a quantifier of its own. */
static scull_status read_quantifiers(reader *r, int64_t start, sc_text *to) {
    for (int count = 0;; count++) {
        int64_t least, most;
        bool is_exact = false;
        r->construct = r->at;
        bool is_sign = take(r, "*") || take(r, "+") || take(r, "?");
        if (!is_sign && !take_interval(r, &least, &most, &is_exact)) return SCULL_OK;
        if (!is_sign &&
            (least > MOST_REPEATS || most > MOST_REPEATS || (most >= 0 && most < least)))
            return refuse(r, "");
        if (count > 1) return refuse(r, " after two other quantifiers");
        if (count) {
            sc_text_add(to, "...)");
            if (to->failed) return SCULL_ERR_MEMORY;
            memmove(to->chars + start + 3, to->chars + start, (size_t)(to->length - 4 - start));
            memcpy(to->chars + start, "(?:", 3);
        }
        if (is_sign)
            sc_text_add(to, "%c", r->source.at[r->construct]);
        else if (most < 0)
            sc_text_add(to, "{%d,}", (int)least);
        else
            sc_text_add(to, "{%d,%d}", (int)least, (int)most);
        if (!is_exact && take(r, "?"))
            sc_text_add(to, "?");
        else if (is_sign && take(r, "+"))
            sc_text_add(to, "+");
    }
}

static scull_status read_alternatives(reader *r, sc_text *to);

/* After "(". A bare (?i) opens a group that ends with the one around it. */
static scull_status read_group(reader *r, sc_text *to) {
    static const char openers[][4] = {"?:", "?=", "?!", "?<=", "?<!", "?>", "?i:"};
    bool ignored_case = r->ignores_case, is_bare = take(r, "?i)");
    const char *opener = is_bare ? "?i:" : NULL;
    for (int i = 0; i < SC_COUNT(openers) && !opener; i++)
        if (take(r, openers[i])) opener = openers[i];
    if (!opener && (take(r, "?") || take(r, "*"))) return take_code(r), refuse(r, "");
    if (r->depth++ == DEEPEST) return refuse(r, " too deep within others");
    r->ignores_case |= opener && opener[1] == 'i';
    sc_text_add(to, "(%s", opener ? opener : "?:");
    SC_TRY(read_alternatives(r, to));
    sc_text_add(to, ")");
    r->ignores_case = ignored_case;
    r->depth--;
    return is_bare || take(r, ")") ? SCULL_OK : malformed(r, "a group has no end");
}

static scull_status read_literal(reader *r, int32_t last_letter, sc_text *to) {
    int32_t code = 0;
    SC_TRY(read_character(r, &code));
    r->last_letter = is_letter(code) ? code | 0x20 : 0;
    const char pair[] = {(char)last_letter, (char)r->last_letter, 0};
    if (r->ignores_case && sc_index_in("ss|st|ff|fi|fl", pair) >= 0) /* a ligature matches these */
        return r->construct--, refuse(r, " under (?i)");
    sc_text_add(to, "\\x{%x}", (unsigned)code);
    return SCULL_OK;
}

static scull_status read_atom(reader *r, sc_text *to) {
    static const char *const fixed[][2] = {
        {".", "[^\\n]"},
        {"^", "^"},
        {"$", "$"},
        {"\\A", "\\A"},
        {"\\z", "\\z"},
        {"\\Z", "\\Z"},
        {"\\w", LONE_WORD},
        {"\\W", "(?:(?!" LONE_WORD ")(?s:.))"},
        {"\\b", "(?(?<=" LONE_WORD ")(?!" LONE_WORD ")|(?=" LONE_WORD "))"},
        {"\\B", "(?(?<=" LONE_WORD ")(?=" LONE_WORD ")|(?!" LONE_WORD "))"},
        {"\\R", "(?>\\r\\n|[\\n-\\r\\x85\\x{2028}\\x{2029}])"},
    };
    r->construct = r->at;
    if (take(r, "(")) return read_group(r, to);
    int32_t last_letter = r->last_letter;
    r->last_letter = 0;
    if (take(r, "[")) return read_class(r, false, NULL, to);
    if (is_at(r, "*") || is_at(r, "+") || is_at(r, "?") ||
        take_interval(r, &(int64_t){0}, &(int64_t){0}, &(bool){0}))
        return malformed(r, "a quantifier has nothing to repeat");
    for (int i = 0; i < SC_COUNT(fixed); i++) {
        if (!take(r, fixed[i][0])) continue;
        sc_text_add(to, "%s", fixed[i][1]);
        return SCULL_OK;
    }
    set escaped = empty_set(r);
    scull_status status = read_escaped_set(r, &escaped);
    if (r->at == r->construct) return read_literal(r, last_letter, to);
    write_set(&escaped, false, to);
    return status;
}

static scull_status read_alternatives(reader *r, sc_text *to) {
    while (r->at < r->source.size && !is_at(r, ")")) {
        int64_t start = to->length;
        if (take(r, "|")) {
            sc_text_add(to, "|");
            r->last_letter = 0;
        } else {
            SC_TRY(read_atom(r, to));
            SC_TRY(read_quantifiers(r, start, to));
        }
    }
    return SCULL_OK;
}

scull_status sc_pattern_translate(scull_tokenizer *t, sc_string source, sc_text *to) {
    reader r = {t, source, .at = 0};
    SC_TRY(read_alternatives(&r, to));
    if (to->failed) return SCULL_ERR_MEMORY;
    return r.at == source.size ? SCULL_OK : malformed(&r, "a ')' closes no group");
}
