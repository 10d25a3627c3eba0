/* operators.c: arithmetic and comparisons, by Python's rules. */
#include "text/jinja/value.h"

#include <math.h>

const char *const sc_jinja_operators[] = {"+",  "-",  "~", "*",  "/", "//", "%",  "**",
                                          "==", "!=", "<", "<=", ">", ">=", "in", "not in"};

static value mismatch(machine *m, const char *symbol, value a, value b) {
    if (a.kind == UNDEFINED || b.kind == UNDEFINED)
        return sc_jinja_misuse(m, symbol, a.kind == UNDEFINED ? a : b);
    return sc_jinja_fail(m, "%s cannot take %s and %s", symbol, sc_jinja_kind_name(a),
                         sc_jinja_kind_name(b));
}

/* Exactly, as Python does, though a double does not hold every integer. */
static int compare_numbers(value a, value b) {
    double x = a.kind == REAL ? a.real : (double)a.integer;
    double y = b.kind == REAL ? b.real : (double)b.integer;
    if (x != y || (a.kind == REAL && b.kind == REAL)) return (x > y) - (x < y);
    if (x >= 0x1p63 && (a.kind == REAL || b.kind == REAL)) return a.kind == REAL ? 1 : -1;
    int64_t i = a.kind == REAL ? (int64_t)x : a.integer,
            j = b.kind == REAL ? (int64_t)y : b.integer;
    return (i > j) - (i < j);
}

/* UTF-8's bytes sort as its characters do. */
static int compare_strings(machine *m, const string *a, const string *b) {
    int64_t shared = sc_min(a->size, b->size);
    int order = spend(m, shared / BYTES_IN_A_STEP) ? memcmp(a->chars, b->chars, (size_t)shared) : 0;
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static bool equal_collections(machine *m, value a, value b) {
    if (a.list->count != b.list->count || !descend(m)) return false;
    bool is_equal = true;
    for (int64_t i = 0; i < a.list->count && is_equal; i++) {
        const value *other =
            a.kind == DICT ? sc_jinja_member(m, b.list, a.list->items[i++]) : &b.list->items[i];
        is_equal = other && sc_jinja_equal(m, a.list->items[i], *other);
    }
    m->depth--;
    return is_equal;
}

bool sc_jinja_equal(machine *m, value a, value b) {
    if (!spend(m, 1)) return false;
    if (is_number(a) && is_number(b)) return !compare_numbers(a, b);
    if (a.kind != b.kind) return false;
    if (a.kind == STRING)
        return a.string->size == b.string->size && !compare_strings(m, a.string, b.string);
    if (is_indexed(a) || a.kind == DICT) return a.list == b.list || equal_collections(m, a, b);
    if (a.kind > NONE) sc_jinja_refuse(m, "comparing %s", sc_jinja_kind_name(a));
    return true;
}

int sc_jinja_compare(machine *m, value a, value b) {
    if (is_number(a) && is_number(b)) return compare_numbers(a, b);
    if (a.kind == STRING && b.kind == STRING) return compare_strings(m, a.string, b.string);
    if (a.kind != b.kind || (a.kind != LIST && a.kind != TUPLE))
        return mismatch(m, "a comparison", a, b), 0;
    const list *x = a.list, *y = b.list;
    int64_t i = 0;
    while (i < x->count && i < y->count && sc_jinja_equal(m, x->items[i], y->items[i])) i++;
    if (i == x->count || i == y->count) return (x->count > y->count) - (x->count < y->count);
    if (!descend(m)) return 0;
    int order = sc_jinja_compare(m, x->items[i], y->items[i]);
    m->depth--;
    return order;
}

list sc_jinja_sort(machine *m, list items, list keys, bool is_reversed) {
    int64_t count = items.count, *from = sc_jinja_alloc(m, 2 * count, sizeof *from);
    list sorted = {0};
    if (!from) return sorted;
    int64_t *to = from + count;
    for (int64_t i = 0; i < count; i++) from[i] = i;
    for (int64_t width = 1; width < count && spend(m, count); width *= 2) {
        for (int64_t start = 0; start < count; start += 2 * width) {
            int64_t middle = sc_min(start + width, count), end = sc_min(middle + width, count);
            for (int64_t i = start, left = start, right = middle; i < end; i++) {
                int order =
                    left == middle || right == end
                        ? 0
                        : sc_jinja_compare(m, keys.items[from[left]], keys.items[from[right]]);
                to[i] = from[left == middle || (is_reversed ? order < 0 : order > 0) ? right++
                                                                                     : left++];
            }
        }
        int64_t *merged = to;
        to = from;
        from = merged;
    }
    for (int64_t i = 0; i < count; i++) sc_jinja_push(m, &sorted, items.items[from[i]]);
    return sorted;
}

static bool contains(machine *m, value whole, value part) {
    if (whole.kind == STRING && part.kind != STRING) return mismatch(m, "in", part, whole), false;
    if (whole.kind == STRING) return sc_jinja_search(m, whole, 0, part) >= 0;
    if ((whole.kind == DICT || whole.kind == VIEW) && (part.kind == LIST || part.kind == DICT))
        return mismatch(m, "in", part, whole), false;
    if (whole.kind == DICT) return sc_jinja_member(m, whole.list, part);
    list items = sc_jinja_iterate(m, whole);
    for (int64_t i = 0; i < items.count && !m->status; i++)
        if (sc_jinja_equal(m, items.items[i], part)) return true;
    return false;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    *result = 1;
    for (int64_t i = base > 1 ? exponent : sc_min(exponent, 1); i > 0; i--)
        if (__builtin_mul_overflow(*result, base, result)) return true;
    return false;
}

static value on_integers(machine *m, operation op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflows;
    if (op == ADD) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (op == SUBTRACT) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (op == MULTIPLY) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (op == POWER) {
        if (a < 0 || b < 0) return sc_jinja_refuse(m, "** on a negative number");
        overflows = power_overflows(a, b, &result);
    } else if (!(overflows = a == INT64_MIN && b == -1)) {
        bool rounds_down = a % b && (a < 0) != (b < 0);
        result = op == MODULO ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
    }
    return overflows ? sc_jinja_refuse(m, "an integer past 64 bits") : integer(result);
}

static value on_numbers(machine *m, operation op, value a, value b) {
    double x = real_of(a), y = real_of(b);
    if (op >= DIVIDE && op <= MODULO && y == 0) return sc_jinja_fail(m, "it divides by zero");
    if (is_whole(a) && is_whole(b) && op != DIVIDE) return on_integers(m, op, a.integer, b.integer);
    if (is_whole(a) && is_whole(b) && fmax(fabs(x), fabs(y)) >= 0x1p53)
        return sc_jinja_refuse(m, "/ on an integer past 53 bits");
    if (op > DIVIDE) return sc_jinja_refuse(m, "%s on a float", sc_jinja_operators[op]);
    return sc_jinja_real(m, op == ADD        ? x + y
                            : op == SUBTRACT ? x - y
                            : op == MULTIPLY ? x * y
                                             : x / y);
}

static void put_as_html(machine *m, builder *to, value text) {
    static const char marks[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    int64_t written = 0;
    for (int64_t i = 0; i < text.string->size && !text.is_safe && !m->status; i++) {
        const char *mark = memchr(marks, text.string->chars[i], sizeof marks - 1);
        if (!mark) continue;
        sc_jinja_put_part(m, to, text, written, i);
        sc_jinja_put_word(m, to, entities[mark - marks], sc_jinja_origin_at(text, i));
        written = i + 1;
    }
    sc_jinja_put_part(m, to, text, written, text.string->size);
}

static value join(machine *m, value a, value b, bool is_safe) {
    builder text = {0};
    if (a.kind == STRING && b.kind == STRING)
        sc_jinja_reserve(m, &text.chars, &text.capacity, 0, a.string->size + b.string->size, 1);
    (is_safe ? put_as_html : sc_jinja_print)(m, &text, a);
    (is_safe ? put_as_html : sc_jinja_print)(m, &text, b);
    value joined = sc_jinja_finish(m, &text);
    joined.is_safe = is_safe;
    return joined;
}

static void extend(machine *m, list *to, const list *more) {
    for (int64_t i = 0; i < more->count && !m->status; i++) sc_jinja_push(m, to, more->items[i]);
}

static value repeat(machine *m, value v, int64_t times) {
    builder text = {0};
    list items = {0};
    for (int64_t i = 0; i < times && sc_jinja_is_true(v) && !m->status; i++) {
        if (v.kind == STRING)
            sc_jinja_print(m, &text, v);
        else
            extend(m, &items, v.list);
    }
    value result =
        v.kind == STRING ? sc_jinja_finish(m, &text) : sc_jinja_collection(m, v.kind, items);
    result.is_safe = v.is_safe;
    return result;
}

static bool can_repeat(value v) { return v.kind >= STRING && v.kind <= TUPLE; }

value sc_jinja_operate(machine *m, operation op, value a, value b) {
    switch (op) {
    case JOIN: return join(m, a, b, false);
    case EQUAL: return boolean(sc_jinja_equal(m, a, b));
    case UNEQUAL: return boolean(!sc_jinja_equal(m, a, b));
    case LESS: return boolean(sc_jinja_compare(m, a, b) < 0);
    case AT_MOST: return boolean(sc_jinja_compare(m, a, b) <= 0);
    case GREATER: return boolean(sc_jinja_compare(m, a, b) > 0);
    case AT_LEAST: return boolean(sc_jinja_compare(m, a, b) >= 0);
    case IN: return boolean(contains(m, b, a));
    case NOT_IN: return boolean(!contains(m, b, a));
    default: break;
    }
    if (is_number(a) && is_number(b)) return on_numbers(m, op, a, b);
    if (op == MODULO && a.kind == STRING) return sc_jinja_format_percent(m, a, b);
    if (op == MULTIPLY && can_repeat(a) && is_whole(b)) return repeat(m, a, b.integer);
    if (op == MULTIPLY && can_repeat(b) && is_whole(a)) return repeat(m, b, a.integer);
    if (op != ADD || a.kind != b.kind || !can_repeat(a))
        return mismatch(m, sc_jinja_operators[op], a, b);
    if (a.kind == STRING) return join(m, a, b, a.is_safe || b.is_safe);
    list items = {0};
    extend(m, &items, a.list);
    extend(m, &items, b.list);
    return sc_jinja_collection(m, a.kind, items);
}
