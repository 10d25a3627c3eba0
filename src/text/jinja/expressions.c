/* expressions.c: the parser's tools, and expressions from the tightest binding to the loosest.
 * After an error no token matches, so every loop ends. */
#include "text/jinja/syntax.h"

node *sc_jinja_adopt(parser *p, node *parent, node *child) {
    if (p->m->status) return parent;
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    return parent;
}

node *sc_jinja_node(parser *p, node_kind kind, node *first_child) {
    node *n = sc_jinja_alloc(p->m, 1, sizeof *n);
    if (!n) return &p->spare;
    *n = (node){kind, p->m->line, .first = first_child, .last = first_child};
    return n;
}

node *sc_jinja_constant(parser *p, value v) {
    node *n = sc_jinja_node(p, CONSTANT, NULL);
    n->value = v;
    return n;
}

static node *pair(parser *p, node_kind kind, int code, node *left, node *right) {
    node *n = sc_jinja_adopt(p, sc_jinja_node(p, kind, left), right);
    n->code = code;
    return n;
}

static bool is_token(const token *t, const char *word) {
    return (t->kind == NAME || t->kind == SYMBOL) && is_word(t->value, word);
}

bool sc_jinja_sees(const parser *p, const char *word) {
    return !p->m->status && is_token(p->at, word);
}

static value take(parser *p) {
    p->m->line = p->at->line;
    return p->at++->value;
}

bool sc_jinja_takes(parser *p, const char *word) {
    return sc_jinja_sees(p, word) && (take(p), true);
}

void sc_jinja_unexpected(parser *p, const char *wanted) {
    p->m->line = p->at->line;
    sc_jinja_fail(p->m, "expected %s, but found '%s'", wanted,
                  sc_jinja_chars(p->m, sc_jinja_text(p->m, p->at->value)));
}

void sc_jinja_expect(parser *p, const char *word) {
    if (!sc_jinja_takes(p, word)) sc_jinja_unexpected(p, word);
}

bool sc_jinja_nest(parser *p) {
    if (p->nesting == SC_JINJA_MOST_NESTING) sc_jinja_exceed(p->m, p->nesting, "levels of nesting");
    return !p->m->status && ++p->nesting;
}

value sc_jinja_parse_name(parser *p) {
    if (p->at->kind == NAME) return take(p);
    sc_jinja_unexpected(p, "a name");
    return sc_jinja_word(p->m, "");
}

node *sc_jinja_parse_variable(parser *p) {
    value name = sc_jinja_parse_name(p);
    if (is_word(name, "varargs") || is_word(name, "kwargs") || is_word(name, "caller") ||
        is_word(name, "self"))
        sc_jinja_refuse(p->m, "'%s'", sc_jinja_chars(p->m, name));
    if (p->is_target && is_word(name, "loop")) sc_jinja_refuse(p->m, "setting 'loop'");
    list *names = &p->template->names;
    node *n = sc_jinja_node(p, VARIABLE, NULL);
    if (!sc_jinja_member(p->m, names, name))
        sc_jinja_set_member(p->m, names, name, integer(NOT_MET));
    value *use = sc_jinja_member(p->m, names, name);
    if (!use) return n;
    if (!p->scopes && !p->is_target && use->integer == NOT_MET) use->integer = READ_FIRST;
    n->code = (int)((use - names->items) / 2);
    n->value = name;
    if (p->is_target) return n;
    n->scopes = p->scopes;
    n->earlier_read = p->latest_read;
    return p->latest_read = n;
}

/* Whether another item follows, in a list that may end with a comma. If not, it takes `closer`. */
static bool has_more(parser *p, const char *closer, bool is_first) {
    if (!is_first && !sc_jinja_sees(p, closer)) sc_jinja_expect(p, ",");
    return !p->m->status && !sc_jinja_takes(p, closer);
}

static node *parse_collection(parser *p, value_kind kind, const char *closer) {
    node *n = sc_jinja_node(p, COLLECTION, NULL);
    n->code = kind;
    while (has_more(p, closer, !n->first)) {
        sc_jinja_adopt(p, n, sc_jinja_parse_expression(p));
        if (kind != DICT) continue;
        sc_jinja_expect(p, ":");
        sc_jinja_adopt(p, n, sc_jinja_parse_expression(p));
    }
    return n;
}

node *sc_jinja_parse_tuple(parser *p, node *(*part)(parser *)) {
    node *first = part(p);
    if (!sc_jinja_sees(p, ",")) return first;
    node *n = sc_jinja_node(p, COLLECTION, first);
    n->code = TUPLE;
    while (sc_jinja_takes(p, ",") && p->at->kind != TAG_END && !sc_jinja_sees(p, ")"))
        sc_jinja_adopt(p, n, part(p));
    return n;
}

static bool sees_string(const parser *p) {
    return !p->m->status && p->at->kind == LITERAL && p->at->value.kind == STRING;
}

node *sc_jinja_parse_primary(parser *p) {
    if (sc_jinja_takes(p, "true") || sc_jinja_takes(p, "True"))
        return sc_jinja_constant(p, boolean(true));
    if (sc_jinja_takes(p, "false") || sc_jinja_takes(p, "False"))
        return sc_jinja_constant(p, boolean(false));
    if (sc_jinja_takes(p, "none") || sc_jinja_takes(p, "None")) return sc_jinja_constant(p, none());
    if (p->at->kind == NAME) return sc_jinja_parse_variable(p);
    if (p->at->kind == LITERAL) {
        value v = take(p);
        while (v.kind == STRING && sees_string(p)) v = sc_jinja_operate(p->m, JOIN, v, take(p));
        return sc_jinja_constant(p, v);
    }
    if (sc_jinja_takes(p, "[")) return parse_collection(p, LIST, "]");
    if (sc_jinja_takes(p, "{")) return parse_collection(p, DICT, "}");
    if (!sc_jinja_takes(p, "(")) return sc_jinja_unexpected(p, "a value"), &p->spare;
    if (sc_jinja_sees(p, ")")) return parse_collection(p, TUPLE, ")");
    node *n = sc_jinja_parse_tuple(p, sc_jinja_parse_expression);
    sc_jinja_expect(p, ")");
    return n;
}

/* From just after the opening bracket. */
static node *parse_arguments(parser *p, node *n) {
    bool has_names = false;
    for (bool is_first = true; has_more(p, ")", is_first); is_first = false) {
        bool is_dict = sc_jinja_takes(p, "**");
        if (is_dict || (!has_names && sc_jinja_takes(p, "*"))) {
            node *packed = sc_jinja_node(p, UNPACK, sc_jinja_parse_expression(p));
            packed->code = is_dict;
            sc_jinja_adopt(p, n, packed);
            has_names = true;
            continue;
        }
        if (p->at->kind != NAME || !is_token(p->at + 1, "=")) {
            if (has_names) sc_jinja_unexpected(p, "a named argument");
            sc_jinja_adopt(p, n, sc_jinja_parse_expression(p));
            continue;
        }
        value name = take(p);
        take(p);
        node *named = sc_jinja_node(p, KEYWORD, sc_jinja_parse_expression(p));
        named->value = name;
        sc_jinja_adopt(p, n, named);
        has_names = true;
    }
    return n;
}

static node *parse_bound(parser *p) {
    bool is_left_out = sc_jinja_sees(p, ":") || sc_jinja_sees(p, "]");
    return is_left_out ? sc_jinja_constant(p, none()) : sc_jinja_parse_expression(p);
}

static node *parse_subscript(parser *p, node *object) {
    if (sc_jinja_sees(p, "]")) sc_jinja_unexpected(p, "an index");
    node *n = pair(p, ITEM, 0, object, parse_bound(p));
    if (sc_jinja_takes(p, ":")) {
        n->kind = SLICE;
        sc_jinja_adopt(p, n, parse_bound(p));
        sc_jinja_adopt(p, n,
                       sc_jinja_takes(p, ":") ? parse_bound(p) : sc_jinja_constant(p, none()));
    }
    sc_jinja_expect(p, "]");
    return n;
}

static node *parse_postfix(parser *p, node *n) {
    for (;;) {
        if (sc_jinja_takes(p, "[")) {
            n = parse_subscript(p, n);
        } else if (sc_jinja_takes(p, "(")) {
            n = parse_arguments(p, sc_jinja_node(p, CALL, n));
        } else if (!sc_jinja_takes(p, ".")) {
            return n;
        } else if (p->at->value.kind == INTEGER) {
            n = pair(p, ITEM, 0, n, sc_jinja_constant(p, take(p)));
        } else {
            n = sc_jinja_node(p, ATTRIBUTE, n);
            n->value = sc_jinja_parse_name(p);
        }
    }
}

/* One that we lack is refused only if it is reached, since Jinja allows that within an `if`. */
static node *parse_builtin(parser *p, node *subject, const builtin *table) {
    node *n = sc_jinja_node(p, APPLY, subject);
    n->code = table == sc_jinja_tests;
    n->value = sc_jinja_parse_name(p);
    n->builtin = sc_jinja_find(table, n->value);
    return n;
}

node *sc_jinja_parse_filter(parser *p, node *subject) {
    node *n = parse_builtin(p, subject, sc_jinja_filters);
    return sc_jinja_takes(p, "(") ? parse_arguments(p, n) : n;
}

static node *parse_test(parser *p, node *subject) {
    bool is_negated = sc_jinja_takes(p, "not");
    node *n = parse_builtin(p, subject, sc_jinja_tests);
    bool is_value = p->at->kind == LITERAL || p->at->kind == NAME || sc_jinja_sees(p, "[") ||
                    sc_jinja_sees(p, "{");
    if (sc_jinja_takes(p, "("))
        parse_arguments(p, n);
    else if (is_value && !sc_jinja_sees(p, "else") && !sc_jinja_sees(p, "or") &&
             !sc_jinja_sees(p, "and"))
        sc_jinja_adopt(p, n, parse_postfix(p, sc_jinja_parse_primary(p)));
    return is_negated ? sc_jinja_node(p, NOT, n) : n;
}

static node *parse_signed(parser *p) {
    int sign = sc_jinja_takes(p, "-") ? -1 : sc_jinja_takes(p, "+");
    if (!sign) return parse_postfix(p, sc_jinja_parse_primary(p));
    if (!sc_jinja_nest(p)) return &p->spare;
    node *n = sc_jinja_node(p, SIGN, parse_signed(p));
    n->code = sign;
    p->nesting--;
    return n;
}

static node *parse_filtered(parser *p) {
    for (node *n = parse_signed(p);;) {
        if (sc_jinja_takes(p, "|"))
            n = sc_jinja_parse_filter(p, n);
        else if (sc_jinja_takes(p, "is"))
            n = parse_test(p, n);
        else
            return n;
    }
}

/* The operation from `first` to `last` that comes next, or -1. */
static int take_operation(parser *p, operation first, operation last) {
    for (operation op = first; op <= last; op++)
        if (sc_jinja_takes(p, sc_jinja_operators[op])) return (int)op;
    if (last != IN || !sc_jinja_sees(p, "not") || !is_token(p->at + 1, "in")) return -1;
    p->at += 2;
    return NOT_IN;
}

static node *parse_arithmetic(parser *p, int level) {
    static const operation levels[][2] = {
        {ADD, SUBTRACT}, {JOIN, JOIN}, {MULTIPLY, MODULO}, {POWER, POWER}};
    if (level == SC_COUNT(levels)) return parse_filtered(p);
    node *n = parse_arithmetic(p, level + 1);
    for (int op; (op = take_operation(p, levels[level][0], levels[level][1])) >= 0;)
        n = pair(p, BINARY, op, n, parse_arithmetic(p, level + 1));
    return n;
}

static node *parse_comparison(parser *p) {
    node *first = parse_arithmetic(p, 0), *n = NULL;
    for (int op; (op = take_operation(p, EQUAL, IN)) >= 0;) {
        node *operand = sc_jinja_node(p, OPERAND, parse_arithmetic(p, 0));
        operand->code = op;
        n = sc_jinja_adopt(p, n ? n : sc_jinja_node(p, COMPARISON, first), operand);
    }
    return n ? n : first;
}

static node *parse_not(parser *p) {
    if (!sc_jinja_takes(p, "not")) return parse_comparison(p);
    if (!sc_jinja_nest(p)) return &p->spare;
    node *n = sc_jinja_node(p, NOT, parse_not(p));
    p->nesting--;
    return n;
}

static node *parse_and(parser *p) {
    node *n = parse_not(p);
    while (sc_jinja_takes(p, "and")) n = pair(p, AND, 0, n, parse_not(p));
    return n;
}

node *sc_jinja_parse_condition(parser *p) {
    node *n = parse_and(p);
    while (sc_jinja_takes(p, "or")) n = pair(p, OR, 0, n, parse_and(p));
    return n;
}

node *sc_jinja_parse_expression(parser *p) {
    if (!sc_jinja_nest(p)) return &p->spare;
    node *n = sc_jinja_parse_condition(p);
    while (sc_jinja_takes(p, "if")) {
        n = pair(p, CHOICE, 0, sc_jinja_parse_condition(p), n);
        if (sc_jinja_takes(p, "else")) sc_jinja_adopt(p, n, sc_jinja_parse_expression(p));
    }
    p->nesting--;
    return n;
}
