/* access.c: attributes, items and slices. As in Jinja, `a.b` tries a method before a key, and
 * `a['b']` a key before a method. So a schema's `.items` is never its key "items". */
#include "text/jinja/value.h"

/* Python's methods that we lack. They are defined all the same, and refused when called. */
static const char other_string_methods[] =
    "casefold|center|encode|expandtabs|format_map|index|isalnum|isalpha|isascii|isdecimal|isdigit|"
    "isidentifier|islower|isnumeric|isprintable|isspace|istitle|isupper|ljust|maketrans|partition|"
    "removeprefix|removesuffix|rfind|rindex|rjust|rpartition|swapcase|translate|zfill";
static const char number_attributes[] =
    "as_integer_ratio|bit_count|bit_length|conjugate|denominator|from_bytes|fromhex|hex|imag|"
    "is_integer|numerator|real|to_bytes";
/* The sandbox makes these undefined. */
static const char changing_methods[] = "clear|pop|popitem|setdefault|update";

static bool is_among(value name, const char *words) {
    for (size_t size; *words; words += size + (words[size] == '|')) {
        size = strcspn(words, "|");
        if (size == (size_t)name.string->size && !memcmp(words, name.string->chars, size))
            return true;
    }
    return false;
}

static value missing(machine *m, value key) {
    return undefined(key.kind == STRING ? sc_jinja_chars(m, key) : NULL);
}

static value method(machine *m, value self, value name, const builtin *table, const char *others) {
    const builtin *known = sc_jinja_find(table, name);
    if (!known && !is_among(name, others)) return (value){.kind = ABSENT};
    function *f = sc_jinja_alloc(m, 1, sizeof *f);
    if (!f) return undefined(NULL);
    *f = (function){known ? known->name : sc_jinja_chars(m, name), known, self};
    return (value){FUNCTION, .function = f};
}

/* As Python's getattr; absent if there is none. */
static value own_attribute(machine *m, value v, value name) {
    const value *member;
    switch (v.kind) {
    case NONE: break;
    case STRING: return method(m, v, name, sc_jinja_string_methods, other_string_methods);
    case LIST: return method(m, v, name, sc_jinja_list_methods, "copy");
    case TUPLE: return method(m, v, name, sc_jinja_list_methods, "");
    case LOOP: return sc_jinja_loop_attribute(m, v.loop, name);
    case DICT:
        if (is_among(name, changing_methods)) return missing(m, name);
        return method(m, v, name, sc_jinja_dict_methods, "copy|fromkeys");
    case NAMESPACE:
        if ((member = sc_jinja_member(m, v.list, name))) return *member;
        break;
    default:
        if (is_number(v) ? is_among(name, number_attributes) : v.kind != FUNCTION)
            return sc_jinja_refuse(m, "the attribute '%s' of %s", sc_jinja_chars(m, name),
                                   sc_jinja_kind_name(v));
    }
    return (value){.kind = ABSENT};
}

static bool can_look_up(machine *m, value v, value key) {
    if (v.kind == UNDEFINED) sc_jinja_misuse(m, "a look-up", v);
    if (key.kind == STRING && key.string->size > 4 && !memcmp(key.string->chars, "__", 2) &&
        !memcmp(key.string->chars + key.string->size - 2, "__", 2))
        sc_jinja_refuse(m, "the attribute '%s'", sc_jinja_chars(m, key));
    return !m->status;
}

value sc_jinja_attribute(machine *m, value v, value name) {
    if (!can_look_up(m, v, name)) return undefined(NULL);
    value own = own_attribute(m, v, name);
    if (own.kind != ABSENT) return own;
    const value *member = v.kind == DICT ? sc_jinja_member(m, v.list, name) : NULL;
    return member ? *member : missing(m, name);
}

/* The byte at which that character starts. The caller has paid for reading the string. */
static int64_t offset_of(const string *s, int64_t index) {
    int64_t at = 0;
    for (; index > 0 && at < s->size; index--) sc_jinja_next_code(s, &at);
    return at;
}

static value characters(machine *m, value text, int64_t start, int64_t count) {
    value rest = sc_jinja_part(m, text, offset_of(text.string, start), text.string->size);
    return sc_jinja_part(m, rest, 0, offset_of(rest.string, count));
}

value sc_jinja_item(machine *m, value v, value key) {
    const value *member = v.kind == DICT ? sc_jinja_member(m, v.list, key) : NULL;
    if (member) return *member;
    if (!can_look_up(m, v, key)) return undefined(NULL);
    if (key.kind == STRING) {
        value own = own_attribute(m, v, key);
        if (own.kind != ABSENT) return own;
    } else if (is_whole(key) && (is_indexed(v) || v.kind == STRING)) {
        int64_t length = sc_jinja_length(m, v),
                index = key.integer + (key.integer < 0 ? length : 0);
        if (index >= 0 && index < length)
            return v.kind == STRING ? characters(m, v, index, 1) : v.list->items[index];
    }
    return missing(m, key);
}

static int64_t bound_of(value bound, int64_t length, bool goes_back, int64_t otherwise) {
    if (bound.kind == NONE) return otherwise;
    int64_t place = bound.integer + (bound.integer < 0 ? length : 0);
    return sc_max(-goes_back, sc_min(place, length - goes_back));
}

value sc_jinja_slice(machine *m, value v, const value bounds[3]) {
    if (!is_indexed(v) && v.kind != STRING) return sc_jinja_misuse(m, "a slice", v);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != NONE && !is_whole(bounds[i]))
            return sc_jinja_misuse(m, "a slice", bounds[i]);
    int64_t length = sc_jinja_length(m, v), step = bounds[2].kind == NONE ? 1 : bounds[2].integer;
    if (!step) return sc_jinja_fail(m, "a slice's step is 0");
    step = sc_max(-length - 1, sc_min(step, length + 1));
    int64_t start = bound_of(bounds[0], length, step < 0, step < 0 ? length - 1 : 0);
    int64_t stop = bound_of(bounds[1], length, step < 0, step < 0 ? -1 : length);
    if (step == 1 && v.kind == STRING) return characters(m, v, start, stop - start);
    list all = sc_jinja_iterate(m, v), chosen = {0};
    builder text = {0};
    if (step == 1 && start < stop && !m->status)
        return sc_jinja_collection(m, v.kind,
                                   (list){.items = all.items + start, .count = stop - start});
    for (int64_t i = start; (step < 0 ? i > stop : i < stop) && !m->status; i += step) {
        if (v.kind == STRING)
            sc_jinja_print(m, &text, all.items[i]);
        else
            sc_jinja_push(m, &chosen, all.items[i]);
    }
    value result =
        v.kind == STRING ? sc_jinja_finish(m, &text) : sc_jinja_collection(m, v.kind, chosen);
    result.is_safe = v.is_safe;
    return result;
}
