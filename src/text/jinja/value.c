/* value.c: making values, and what Python asks of any: truth, length and iteration. */
#include "text/jinja/value.h"

#include <math.h>

const char *sc_jinja_kind_name(value v) {
    static const char *const names[] = {"an undefined value",
                                        "a missing argument",
                                        "none",
                                        "a boolean",
                                        "an integer",
                                        "a float",
                                        "a string",
                                        "a list",
                                        "a tuple",
                                        "a range",
                                        "a view of a dict",
                                        "a generator",
                                        "a dict",
                                        "a namespace",
                                        "a loop",
                                        "a macro",
                                        "a function"};
    return names[v.kind];
}

value sc_jinja_real(machine *m, double number) {
    if (!isfinite(number)) return sc_jinja_refuse(m, "a float that is not finite");
    return (value){REAL, .real = number};
}

void sc_jinja_push(machine *m, list *to, value item) {
    if (spend(m, 1) &&
        sc_jinja_reserve(m, &to->items, &to->capacity, to->count, to->count + 1, sizeof item))
        to->items[to->count++] = item;
}

value sc_jinja_collection(machine *m, value_kind kind, list items) {
    list *kept = sc_jinja_alloc(m, 1, sizeof *kept);
    if (!kept) return undefined(NULL);
    *kept = (list){items.items, items.count, .capacity = items.count};
    return (value){kind, .list = kept};
}

value *sc_jinja_member(machine *m, const list *dict, value key) {
    for (int64_t i = 0; i + 1 < dict->count && !m->status; i += 2)
        if (sc_jinja_equal(m, dict->items[i], key)) return &dict->items[i + 1];
    return NULL;
}

void sc_jinja_set_member(machine *m, list *dict, value key, value item) {
    if (key.kind > STRING) sc_jinja_refuse(m, "%s as a key", sc_jinja_kind_name(key));
    value *old = sc_jinja_member(m, dict, key);
    if (old) {
        *old = item;
        return;
    }
    sc_jinja_push(m, dict, key);
    sc_jinja_push(m, dict, item);
}

list sc_jinja_pairs(machine *m, const list *dict) {
    list pairs = {0};
    for (int64_t i = 0; i < dict->count && !m->status; i += 2)
        sc_jinja_push(m, &pairs,
                      sc_jinja_collection(m, TUPLE, (list){.items = dict->items + i, .count = 2}));
    return pairs;
}

list sc_jinja_iterate(machine *m, value v) {
    list items = {0};
    if (v.kind >= LIST && v.kind <= GENERATOR) {
        if (v.list->is_spent) sc_jinja_refuse(m, "a second use of a generator");
        v.list->is_spent = v.kind == GENERATOR;
        items = *v.list;
    } else if (v.kind == DICT) {
        for (int64_t i = 0; i < v.list->count && !m->status; i += 2)
            sc_jinja_push(m, &items, v.list->items[i]);
    } else if (v.kind == STRING) {
        v.is_safe = false;
        for (int64_t start = 0, end = 0; start < v.string->size && !m->status; start = end) {
            sc_jinja_next_code(v.string, &end);
            sc_jinja_push(m, &items, sc_jinja_part(m, v, start, end));
        }
    } else if (v.kind != UNDEFINED) {
        sc_jinja_misuse(m, "iteration", v);
    }
    return m->status ? (list){0} : items;
}

int64_t sc_jinja_length(machine *m, value v) {
    if (v.kind >= LIST && v.kind <= VIEW) return v.list->count;
    if (v.kind == DICT) return v.list->count / 2;
    int64_t count = 0;
    if (v.kind != STRING && v.kind != UNDEFINED) sc_jinja_misuse(m, "'length'", v);
    if (v.kind == STRING && spend(m, v.string->size / BYTES_IN_A_STEP))
        for (int64_t i = 0; i < v.string->size; i++) count += (v.string->chars[i] & 0xc0) != 0x80;
    return count;
}

bool sc_jinja_is_true(value v) {
    if (is_number(v)) return real_of(v) != 0;
    if (v.kind == STRING) return v.string->size;
    if ((v.kind >= LIST && v.kind <= VIEW) || v.kind == DICT) return v.list->count;
    return v.kind > NONE;
}

static value convert(machine *m, const sc_jinja_variable *variable, json_t *json, uint32_t origin,
                     int depth);

static value convert_parts(machine *m, const sc_jinja_variable *variable, json_t *json,
                           uint32_t origin, int depth) {
    list items = {0};
    void *member = json_object_iter(json);
    int64_t count = (int64_t)(json_array_size(json) + json_object_size(json));
    sc_jinja_reserve(m, &items.items, &items.capacity, 0, member ? 2 * count : count,
                     sizeof(value));
    for (int64_t i = 0; i < count && !m->status; i++) {
        const char *key = member ? json_object_iter_key(member) : NULL;
        json_t *part = member ? json_object_iter_value(member) : json_array_get(json, (size_t)i);
        uint32_t inner =
            variable->origin_within ? variable->origin_within(origin, depth + 1, i, key) : origin;
        if (key) sc_jinja_push(m, &items, sc_jinja_string(m, key, (int64_t)strlen(key), origin));
        sc_jinja_push(m, &items, convert(m, variable, part, inner, depth + 1));
        member = json_object_iter_next(json, member);
    }
    return sc_jinja_collection(m, json_is_object(json) ? DICT : LIST, items);
}

static value convert(machine *m, const sc_jinja_variable *variable, json_t *json, uint32_t origin,
                     int depth) {
    value v = none();
    if (!descend(m)) return v;
    if (json_is_boolean(json)) v = boolean(json_is_true(json));
    if (json_is_integer(json)) v = integer(json_integer_value(json));
    if (json_is_real(json)) v = sc_jinja_real(m, json_real_value(json));
    if (json_is_string(json))
        v = sc_jinja_string(m, json_string_value(json), (int64_t)json_string_length(json), origin);
    if (json_is_array(json) || json_is_object(json))
        v = convert_parts(m, variable, json, origin, depth);
    m->depth--;
    v.origin = origin;
    return v;
}

value sc_jinja_from_json(machine *m, const sc_jinja_variable *variable) {
    /* Jansson's iterators take no const, though they change nothing. */
    return convert(m, variable, (json_t *)variable->value, variable->origin, 0);
}
