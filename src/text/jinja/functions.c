/* functions.c: the global functions, and the methods of dicts and lists. */
#include "text/jinja/value.h"

enum { KEYS, VALUES, ITEMS };

static value view(machine *m, const call *c) {
    const list *dict = c->self.list;
    if (c->variant == ITEMS) return sc_jinja_collection(m, VIEW, sc_jinja_pairs(m, dict));
    list items = {0};
    for (int64_t i = c->variant; i < dict->count && !m->status; i += 2)
        sc_jinja_push(m, &items, dict->items[i]);
    return sc_jinja_collection(m, VIEW, items);
}

static value get(machine *m, const call *c) {
    value key = c->arguments[0];
    if (key.kind == LIST || key.kind == DICT) return sc_jinja_misuse(m, "'get'", key);
    const value *member = sc_jinja_member(m, c->self.list, key);
    return member ? *member : c->arguments[1].kind == ABSENT ? none() : c->arguments[1];
}

const builtin sc_jinja_dict_methods[] = {{"keys", view, "", 0, KEYS},
                                         {"values", view, "", 0, VALUES},
                                         {"items", view, "", 0, ITEMS},
                                         {"get", get, "key|default", 1, 0},
                                         {0}};

static value index_of(machine *m, const call *c) {
    for (int64_t i = 0; i < c->self.list->count && !m->status; i++)
        if (sc_jinja_equal(m, c->self.list->items[i], c->arguments[0])) return integer(i);
    return sc_jinja_fail(m, "'index' finds no such item");
}

static value count_of(machine *m, const call *c) {
    int64_t count = 0;
    for (int64_t i = 0; i < c->self.list->count && !m->status; i++)
        count += sc_jinja_equal(m, c->self.list->items[i], c->arguments[0]);
    return integer(count);
}

const builtin sc_jinja_list_methods[] = {
    {"index", index_of, "value", 1, 0}, {"count", count_of, "value", 1, 0}, {0}};

static value range(machine *m, const call *c) {
    enum { LONGEST = 100000 }; /* as in Jinja's sandbox */
    const value *given = c->arguments;
    for (int i = 0; i < 3; i++)
        if (given[i].kind != ABSENT && !is_whole(given[i]))
            return sc_jinja_misuse(m, "'range'", given[i]);
    bool has_start = given[1].kind != ABSENT;
    int64_t stop = given[has_start].integer, step = given[2].kind == ABSENT ? 1 : given[2].integer;
    if (!step) return sc_jinja_fail(m, "a range's step is 0");
    list items = {0};
    for (int64_t i = has_start ? given[0].integer : 0;
         (step > 0 ? i < stop : i > stop) && !m->status;) {
        if (items.count == LONGEST) return sc_jinja_exceed(m, LONGEST, "items in a range");
        sc_jinja_push(m, &items, integer(i));
        if (__builtin_add_overflow(i, step, &i)) break;
    }
    return sc_jinja_collection(m, RANGE, items);
}

static value make_mapping(machine *m, const call *c) {
    list members = {0}, pairs = {0};
    if (c->positional.count > 1) return sc_jinja_fail(m, "a dict is made from one value at most");
    if (c->positional.count) {
        value source = c->positional.items[0];
        if (source.kind == UNDEFINED) return sc_jinja_misuse(m, "a dict", source);
        pairs = source.kind == DICT ? sc_jinja_pairs(m, source.list) : sc_jinja_iterate(m, source);
    }
    for (int64_t i = 0; i < pairs.count && !m->status; i++) {
        list pair = sc_jinja_iterate(m, pairs.items[i]);
        if (pair.count != 2) return sc_jinja_fail(m, "a dict is made from pairs");
        sc_jinja_set_member(m, &members, pair.items[0], pair.items[1]);
    }
    for (int64_t i = 0; i < c->named.count; i += 2)
        sc_jinja_set_member(m, &members, c->named.items[i], c->named.items[i + 1]);
    return sc_jinja_collection(m, c->variant, members);
}

static value raise_exception(machine *m, const call *c) {
    return sc_jinja_fail(m, "the template says: %s",
                         sc_jinja_chars(m, sc_jinja_text(m, c->arguments[0])));
}

static value lacking(machine *m, const call *c) {
    return sc_jinja_refuse(m, "'%s'",
                           c->variant == 0   ? "cycler"
                           : c->variant == 1 ? "joiner"
                                             : "lipsum");
}

const builtin sc_jinja_functions[] = {{"range", range, "start|stop|step", 1, 0},
                                      {"dict", make_mapping, NULL, 0, DICT},
                                      {"namespace", make_mapping, NULL, 0, NAMESPACE},
                                      {"raise_exception", raise_exception, "message", 1, 0},
                                      {"strftime_now", sc_jinja_strftime, "format", 1, 0},
                                      {"cycler", lacking, NULL, 0, 0},
                                      {"joiner", lacking, NULL, 0, 1},
                                      {"lipsum", lacking, NULL, 0, 2},
                                      {0}};
