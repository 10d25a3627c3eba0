/* predicates.c: Jinja's tests, as in `x is string`. */
#include "text/jinja/value.h"

#define KIND(kind) (1 << (kind))
/* An undefined value has a length and items, and can be called, though the last two then fail. */
enum {
    NUMBERS = KIND(BOOLEAN) | KIND(INTEGER) | KIND(REAL),
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)
};

static value is_of_kind(machine *m, const call *c) {
    (void)m;
    return boolean(c->variant & KIND(c->self.kind));
}

static value is_truth(machine *m, const call *c) {
    (void)m;
    return boolean(c->self.kind == BOOLEAN && c->self.integer == c->variant);
}

static value relates(machine *m, const call *c) {
    return sc_jinja_operate(m, c->variant, c->self, c->arguments[0]);
}

static value has_remainder(machine *m, const call *c) {
    value divisor = c->arguments[0].kind == ABSENT ? integer(2) : c->arguments[0];
    value remainder = sc_jinja_operate(m, MODULO, c->self, divisor);
    return boolean(sc_jinja_equal(m, remainder, integer(c->variant)));
}

static value is_same(machine *m, const call *c) {
    value a = c->self, b = c->arguments[0];
    if (a.kind != b.kind) return boolean(false);
    if (a.kind == NONE || a.kind == BOOLEAN) return boolean(sc_jinja_equal(m, a, b));
    return sc_jinja_refuse(m, "'sameas' on %s", sc_jinja_kind_name(a));
}

const builtin sc_jinja_tests[] = {{"defined", is_of_kind, "", 0, ~KIND(UNDEFINED)},
                                  {"undefined", is_of_kind, "", 0, KIND(UNDEFINED)},
                                  {"none", is_of_kind, "", 0, KIND(NONE)},
                                  {"boolean", is_of_kind, "", 0, KIND(BOOLEAN)},
                                  {"integer", is_of_kind, "", 0, KIND(INTEGER)},
                                  {"float", is_of_kind, "", 0, KIND(REAL)},
                                  {"number", is_of_kind, "", 0, NUMBERS},
                                  {"string", is_of_kind, "", 0, KIND(STRING)},
                                  {"mapping", is_of_kind, "", 0, KIND(DICT)},
                                  {"sequence", is_of_kind, "", 0, SEQUENCES},
                                  {"iterable", is_of_kind, "", 0, ITERABLES},
                                  {"callable", is_of_kind, "", 0, CALLABLES},
                                  {"false", is_truth, "", 0, false},
                                  {"true", is_truth, "", 0, true},
                                  {"even", has_remainder, "", 0, 0},
                                  {"odd", has_remainder, "", 0, 1},
                                  {"divisibleby", has_remainder, "num", 1, 0},
                                  {"sameas", is_same, "other", 1, 0},
                                  {"in", relates, "seq", 1, IN},
                                  {"==", relates, "other", 1, EQUAL},
                                  {"eq", relates, "other", 1, EQUAL},
                                  {"equalto", relates, "other", 1, EQUAL},
                                  {"!=", relates, "other", 1, UNEQUAL},
                                  {"ne", relates, "other", 1, UNEQUAL},
                                  {"<", relates, "other", 1, LESS},
                                  {"lt", relates, "other", 1, LESS},
                                  {"lessthan", relates, "other", 1, LESS},
                                  {"<=", relates, "other", 1, AT_MOST},
                                  {"le", relates, "other", 1, AT_MOST},
                                  {">", relates, "other", 1, GREATER},
                                  {"gt", relates, "other", 1, GREATER},
                                  {"greaterthan", relates, "other", 1, GREATER},
                                  {">=", relates, "other", 1, AT_LEAST},
                                  {"ge", relates, "other", 1, AT_LEAST},
                                  {0}};
