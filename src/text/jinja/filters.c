/* filters.c: Jinja's filters, as in `x | trim`. */
#include "base/number.h"
#include "text/jinja/value.h"

#include <math.h>

enum { TRIM, LOWER, UPPER, CAPITALIZE };
enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static list list_of(value *items, int64_t count) { return (list){.items = items, .count = count}; }

static value as_string(machine *m, const call *c) {
    value text = sc_jinja_text(m, c->self);
    text.is_safe |= c->variant;
    return text;
}

static value by_method(machine *m, const call *c) {
    static const char *const names[] = {"strip", "lower", "upper", "capitalize"};
    value set = c->arguments[0];
    return sc_jinja_string_method(m, names[c->variant], sc_jinja_text(m, c->self),
                                  list_of(&set, set.kind != ABSENT));
}

/* Jinja's words begin after spaces, hyphens and opening brackets, unlike those of str.title. */
static value title(machine *m, const call *c) {
    value source = sc_jinja_text(m, c->self);
    const string *s = source.string;
    builder text = {0};
    for (int64_t at = 0, start = 0, end = 0; at < s->size && spend(m, 1); at = end) {
        int32_t code = sc_jinja_next_code(s, &end);
        bool ends_word =
            sc_jinja_is_space(code) || (code > 0 && code < 0x80 && strchr("-({[<", code));
        if (!ends_word && end < s->size) continue;
        int64_t second = start;
        sc_jinja_next_code(s, &second);
        sc_jinja_print(
            m, &text,
            sc_jinja_string_method(m, "upper", sc_jinja_part(m, source, start, second), (list){0}));
        sc_jinja_print(
            m, &text,
            sc_jinja_string_method(m, "lower", sc_jinja_part(m, source, second, end), (list){0}));
        start = end;
    }
    return sc_jinja_finish(m, &text);
}

static value replace(machine *m, const call *c) {
    value given[] = {sc_jinja_text(m, c->arguments[0]), sc_jinja_text(m, c->arguments[1]),
                     c->arguments[2]};
    return sc_jinja_string_method(m, "replace", sc_jinja_text(m, c->self),
                                  list_of(given, 2 + is_given(given[2])));
}

static value indent(machine *m, const call *c) {
    value margin = c->arguments[0].kind == ABSENT ? integer(4) : c->arguments[0];
    if (margin.kind != STRING)
        margin = sc_jinja_operate(m, MULTIPLY, sc_jinja_word(m, " "), margin);
    if (c->self.kind != STRING) return sc_jinja_misuse(m, "'indent'", c->self);
    if (c->self.is_safe || margin.is_safe) return sc_jinja_refuse(m, "'indent' on a 'safe' string");
    value ended = sc_jinja_operate(m, JOIN, c->self, sc_jinja_word(m, "\n"));
    list lines = sc_jinja_iterate(m, sc_jinja_string_method(m, "splitlines", ended, (list){0}));
    builder text = {0};
    for (int64_t i = 0; i < lines.count && spend(m, 1); i++) {
        sc_jinja_put(m, &text, "\n", i > 0, 0);
        if (i ? sc_jinja_is_true(lines.items[i]) || sc_jinja_is_true(c->arguments[2])
              : sc_jinja_is_true(c->arguments[1]))
            sc_jinja_print(m, &text, margin);
        sc_jinja_print(m, &text, lines.items[i]);
    }
    return sc_jinja_finish(m, &text);
}

static value format(machine *m, const call *c) {
    if (c->named.count) return sc_jinja_refuse(m, "'format' with named arguments");
    return sc_jinja_format_percent(m, sc_jinja_text(m, c->self),
                                   sc_jinja_collection(m, TUPLE, c->positional));
}

static value or_default(machine *m, const call *c) {
    if (c->self.kind != UNDEFINED &&
        (!sc_jinja_is_true(c->arguments[1]) || sc_jinja_is_true(c->self)))
        return c->self;
    return c->arguments[0].kind == ABSENT ? sc_jinja_word(m, "") : c->arguments[0];
}

/* Absent for text that Python takes for no number either. */
static value parse_number(machine *m, value text, bool wants_integer) {
    enum { LONGEST = 60 };
    text = sc_jinja_string_method(m, "strip", text, (list){0});
    if (m->status) return (value){.kind = ABSENT};
    const string *s = text.string;
    bool has_digit = false, is_decimal = true, is_word_like = false;
    for (int64_t i = 0; i < s->size && spend(m, 1); i++) {
        char c = s->chars[i];
        has_digit |= (c >= '0' && c <= '9') || c & 0x80;
        is_decimal &= c && strchr("0123456789+-.eE", c);
        is_word_like |= !(c & 0x80) && (!c || !strchr("0123456789+-.eE_infatyINFATY", c));
    }
    const char *chars = sc_jinja_chars(m, text);
    int64_t whole;
    double real;
    if (is_decimal && s->size <= LONGEST) {
        if (wants_integer && sc_parse_integer(chars, &whole)) return integer(whole);
        if (sc_parse_real(chars, &real)) return sc_jinja_real(m, real);
    }
    /* Python also reads underscores, other scripts' digits, "inf" and "nan". */
    if (is_word_like || (!has_digit && !strpbrk(chars, "nN"))) return (value){.kind = ABSENT};
    return sc_jinja_refuse(m, "reading '%s' as a number", chars);
}

static value as_number(machine *m, const call *c) {
    bool wants_integer = c->variant == INTEGER;
    value v = c->self.kind == STRING ? parse_number(m, c->self, wants_integer) : c->self;
    if (v.kind == UNDEFINED) return sc_jinja_misuse(m, "'int' or 'float'", v);
    if (!is_number(v) && c->arguments[0].kind != ABSENT) return c->arguments[0];
    if (!is_number(v)) v = integer(0);
    if (wants_integer && v.kind == REAL && fabs(v.real) >= 0x1p63)
        return sc_jinja_refuse(m, "an integer past 64 bits");
    value result = !wants_integer ? sc_jinja_real(m, real_of(v))
                                  : integer(v.kind == REAL ? (int64_t)v.real : v.integer);
    result.origin = c->self.origin;
    return result;
}

static value absolute(machine *m, const call *c) {
    if (!is_number(c->self)) return sc_jinja_misuse(m, "'abs'", c->self);
    if (c->self.kind == REAL) return sc_jinja_real(m, fabs(c->self.real));
    return sc_jinja_operate(m, MULTIPLY, c->self, integer(c->self.integer < 0 ? -1 : 1));
}

static value length(machine *m, const call *c) { return integer(sc_jinja_length(m, c->self)); }

static value as_list(machine *m, const call *c) {
    return sc_jinja_collection(m, LIST, sc_jinja_iterate(m, c->self));
}

static value first_or_last(machine *m, const call *c) {
    if (c->variant && (c->self.kind == GENERATOR || c->self.is_safe))
        return sc_jinja_misuse(m, "'last'", c->self);
    list items = sc_jinja_iterate(m, c->self);
    return items.count ? items.items[c->variant ? items.count - 1 : 0] : undefined(NULL);
}

static value reverse(machine *m, const call *c) {
    value whole = c->self.kind == STRING ? c->self : as_list(m, c);
    value reversed = sc_jinja_slice(m, whole, (value[]){none(), none(), integer(-1)});
    if (reversed.kind == LIST && c->self.kind != GENERATOR) reversed.kind = GENERATOR;
    return reversed;
}

static value items(machine *m, const call *c) {
    if (c->self.kind == UNDEFINED) return sc_jinja_collection(m, GENERATOR, (list){0});
    if (c->self.kind != DICT) return sc_jinja_misuse(m, "'items'", c->self);
    return sc_jinja_collection(m, GENERATOR, sc_jinja_pairs(m, c->self.list));
}

/* Follows a path such as "function.name" or "parts.0", if one is given. */
static value follow(machine *m, value item, value path, value otherwise) {
    if (!is_given(path)) return item;
    value dot = sc_jinja_word(m, ".");
    list keys =
        path.kind != STRING
            ? list_of(&path, 1)
            : sc_jinja_iterate(m, sc_jinja_string_method(m, "split", path, list_of(&dot, 1)));
    for (int64_t i = 0, index; i < keys.count && !m->status; i++) {
        const char *chars = sc_jinja_chars(m, keys.items[i]);
        bool is_index = *chars >= '0' && sc_parse_integer(chars, &index);
        item = sc_jinja_item(m, item, is_index ? integer(index) : keys.items[i]);
        if (item.kind == UNDEFINED && is_given(otherwise)) item = otherwise;
    }
    return item;
}

static list keys_of(machine *m, list items, value path, bool keeps_case) {
    list keys = {0};
    for (int64_t i = 0; i < items.count && !m->status; i++) {
        value key = follow(m, items.items[i], path, none());
        if (key.kind == STRING && !keeps_case)
            key = sc_jinja_string_method(m, "lower", key, (list){0});
        sc_jinja_push(m, &keys, key);
    }
    return keys;
}

static value join(machine *m, const call *c) {
    list parts = keys_of(m, sc_jinja_iterate(m, c->self), c->arguments[1], true);
    builder text = {0};
    for (int64_t i = 0; i < parts.count; i++) {
        if (i && c->arguments[0].kind != ABSENT) sc_jinja_print(m, &text, c->arguments[0]);
        sc_jinja_print(m, &text, parts.items[i]);
    }
    return sc_jinja_finish(m, &text);
}

static value sum(machine *m, const call *c) {
    list terms = keys_of(m, sc_jinja_iterate(m, c->self), c->arguments[0], true);
    value total = c->arguments[1].kind == ABSENT ? integer(0) : c->arguments[1];
    for (int64_t i = 0; i < terms.count; i++)
        total = sc_jinja_operate(m, ADD, total, terms.items[i]);
    if (total.kind == REAL || total.kind == STRING) /* Python makes up for a sum's rounding */
        return sc_jinja_refuse(m, "a 'sum' that is %s", sc_jinja_kind_name(total));
    return total;
}

static value sort(machine *m, const call *c) {
    value path = c->arguments[2];
    if (path.kind == STRING && sc_jinja_search(m, path, 0, sc_jinja_word(m, ",")) >= 0)
        return sc_jinja_refuse(m, "'sort' by several attributes");
    list all = sc_jinja_iterate(m, c->self),
         keys = keys_of(m, all, path, sc_jinja_is_true(c->arguments[1]));
    /* Jinja's keys are lists, so two that are equal need have no order. */
    list wrapped = {0};
    for (int64_t i = 0; i < keys.count; i++)
        sc_jinja_push(m, &wrapped, sc_jinja_collection(m, LIST, list_of(&keys.items[i], 1)));
    return sc_jinja_collection(m, LIST,
                               sc_jinja_sort(m, all, wrapped, sc_jinja_is_true(c->arguments[0])));
}

static value sort_dict(machine *m, const call *c) {
    value by = c->arguments[1];
    if (c->self.kind != DICT) return sc_jinja_misuse(m, "'dictsort'", c->self);
    if (by.kind != ABSENT && !is_word(by, "key") && !is_word(by, "value"))
        return sc_jinja_fail(m, "'dictsort' goes by \"key\" or \"value\"");
    list pairs = sc_jinja_pairs(m, c->self.list);
    list keys = keys_of(m, pairs, integer(is_word(by, "value")), sc_jinja_is_true(c->arguments[0]));
    return sc_jinja_collection(m, LIST,
                               sc_jinja_sort(m, pairs, keys, sc_jinja_is_true(c->arguments[2])));
}

static value unique(machine *m, const call *c) {
    list all = sc_jinja_iterate(m, c->self), seen = {0}, kept = {0};
    list keys = keys_of(m, all, c->arguments[1], sc_jinja_is_true(c->arguments[0]));
    for (int64_t i = 0; i < keys.count; i++) {
        int64_t before = seen.count;
        sc_jinja_set_member(m, &seen, keys.items[i], none());
        if (seen.count > before) sc_jinja_push(m, &kept, all.items[i]);
    }
    return sc_jinja_collection(m, GENERATOR, kept);
}

static value extreme(machine *m, const call *c) {
    list all = sc_jinja_iterate(m, c->self);
    list keys = keys_of(m, all, c->arguments[1], sc_jinja_is_true(c->arguments[0]));
    int64_t best = 0;
    for (int64_t i = 1; i < keys.count; i++)
        if (sc_jinja_is_true(sc_jinja_operate(m, c->variant, keys.items[i], keys.items[best])))
            best = i;
    return keys.count ? all.items[best] : undefined(NULL);
}

/* Applies the filter or test that the argument at `place` names, with the arguments after it. */
static value apply_named(machine *m, const builtin *table, const call *c, int place, value item) {
    value name = c->positional.items[place];
    const builtin *b = sc_jinja_find(table, name);
    if (!b)
        return sc_jinja_refuse(m, "the %s '%s'", table == sc_jinja_tests ? "test" : "filter",
                               sc_jinja_chars(m, name));
    list rest = list_of(c->positional.items + place + 1, c->positional.count - place - 1);
    return sc_jinja_invoke(m, b, &(call){.self = item, .positional = rest, .named = c->named});
}

static list items_if_true(machine *m, value v) {
    return sc_jinja_is_true(v) ? sc_jinja_iterate(m, v) : (list){0};
}

static value map(machine *m, const call *c) {
    list all = items_if_true(m, c->self), results = {0};
    const value *path = sc_jinja_member(m, &c->named, sc_jinja_word(m, "attribute"));
    const value *otherwise = sc_jinja_member(m, &c->named, sc_jinja_word(m, "default"));
    if (!c->positional.count && (!path || c->named.count > (otherwise ? 4 : 2)))
        return sc_jinja_fail(m, "'map' needs a filter, or an attribute");
    for (int64_t i = 0; i < all.count && !m->status; i++)
        sc_jinja_push(m, &results,
                      c->positional.count
                          ? apply_named(m, sc_jinja_filters, c, 0, all.items[i])
                          : follow(m, all.items[i], *path, otherwise ? *otherwise : none()));
    return sc_jinja_collection(m, GENERATOR, results);
}

static value choose(machine *m, const call *c) {
    int place = c->variant & BY_ATTRIBUTE ? 1 : 0;
    if (c->positional.count < place) return sc_jinja_fail(m, "an attribute's name is needed");
    list all = items_if_true(m, c->self), kept = {0};
    for (int64_t i = 0; i < all.count && spend(m, 1); i++) {
        value v = place ? follow(m, all.items[i], c->positional.items[0], none()) : all.items[i];
        if (c->positional.count > place) v = apply_named(m, sc_jinja_tests, c, place, v);
        if (sc_jinja_is_true(v) != (c->variant & REJECTS)) sc_jinja_push(m, &kept, all.items[i]);
    }
    return sc_jinja_collection(m, GENERATOR, kept);
}

const builtin sc_jinja_filters[] = {
    {"string", as_string, "", 0, false},
    {"safe", as_string, "", 0, true},
    {"trim", by_method, "chars", 0, TRIM},
    {"lower", by_method, "", 0, LOWER},
    {"upper", by_method, "", 0, UPPER},
    {"capitalize", by_method, "", 0, CAPITALIZE},
    {"title", title, "", 0, 0},
    {"replace", replace, "old|new|count", 2, 0},
    {"indent", indent, "width|first|blank", 0, 0},
    {"format", format, NULL, 0, 0},
    {"tojson", sc_jinja_tojson, "ensure_ascii|indent|separators|sort_keys", 0, 0},
    {"default", or_default, "default_value|boolean", 0, 0},
    {"d", or_default, "default_value|boolean", 0, 0},
    {"int", as_number, "default", 0, INTEGER},
    {"float", as_number, "default", 0, REAL},
    {"abs", absolute, "", 0, 0},
    {"length", length, "", 0, 0},
    {"count", length, "", 0, 0},
    {"list", as_list, "", 0, 0},
    {"first", first_or_last, "", 0, false},
    {"last", first_or_last, "", 0, true},
    {"reverse", reverse, "", 0, 0},
    {"items", items, "", 0, 0},
    {"join", join, "d|attribute", 0, 0},
    {"sum", sum, "attribute|start", 0, 0},
    {"sort", sort, "reverse|case_sensitive|attribute", 0, 0},
    {"dictsort", sort_dict, "case_sensitive|by|reverse", 0, 0},
    {"unique", unique, "case_sensitive|attribute", 0, 0},
    {"min", extreme, "case_sensitive|attribute", 0, LESS},
    {"max", extreme, "case_sensitive|attribute", 0, GREATER},
    {"map", map, NULL, 0, 0},
    {"select", choose, NULL, 0, 0},
    {"reject", choose, NULL, 0, REJECTS},
    {"selectattr", choose, NULL, 0, BY_ATTRIBUTE},
    {"rejectattr", choose, NULL, 0, BY_ATTRIBUTE | REJECTS},
    {0}};
