/* evaluate.c: walks the tree, and writes the output. */
#include "base/float_mode.h"
#include "text/jinja/syntax.h"

typedef struct binding {
    int name;
    value value;
    struct binding *older;
} binding;

/* Each pass of a loop, call of a macro and captured block has its own. */
typedef struct scope {
    struct scope *outer;
    binding *newest;
    value *globals;    /* [names], in the outermost alone */
    const list *names; /* likewise */
    bool is_over;      /* for a pass of a loop */
} scope;

typedef struct macro {
    const node *definition;
    scope *home;
} macro;

typedef struct loop {
    const node *statement;
    scope *outer;
    list source, kept; /* `kept` has those that have passed the loop's condition so far */
    int64_t tried, index;
} loop;

typedef enum flow { GOES_ON, BREAKS, CONTINUES } flow;

static value evaluate(machine *m, scope *s, const node *n);
static flow execute(machine *m, scope *s, const node *n, builder *out);

/* It outlives its block, since a macro or a loop that is kept in a namespace may point to it. */
static scope *inner_scope(machine *m, scope *outer) {
    scope *s = sc_jinja_alloc(m, 1, sizeof *s);
    if (s) s->outer = outer;
    return s ? s : outer;
}

static value *own_variable(machine *m, const scope *s, int name) {
    if (s->globals) return &s->globals[name];
    for (binding *b = s->newest; b; b = b->older, m->steps++)
        if (b->name == name) return &b->value;
    return NULL;
}

static value look_up(machine *m, const scope *s, const node *n) {
    const value *v = NULL;
    while (s->outer && !(v = own_variable(m, s, n->code))) s = s->outer;
    if (!v) {
        v = &s->globals[n->code];
        if (n->is_set_later && v->kind != UNDEFINED &&
            s->names->items[2 * n->code + 1].integer == NOT_MET)
            return sc_jinja_refuse(m, "reading '%s' within a block that sets it later",
                                   sc_jinja_chars(m, n->value));
    }
    return v->kind == UNDEFINED && !v->name ? undefined(sc_jinja_chars(m, n->value)) : *v;
}

static void set_variable(machine *m, scope *s, int name, value v) {
    value *old = own_variable(m, s, name);
    binding *b = old ? NULL : sc_jinja_alloc(m, 1, sizeof *b);
    if (old) *old = v;
    if (!b) return;
    *b = (binding){name, v, s->newest};
    s->newest = b;
}

static void assign(machine *m, scope *s, const node *target, value v) {
    if (target->kind == VARIABLE) {
        set_variable(m, s, target->code, v);
    } else if (target->kind == ATTRIBUTE) {
        value space = look_up(m, s, target->first);
        if (space.kind == NAMESPACE)
            sc_jinja_set_member(m, space.list, target->value, v);
        else
            sc_jinja_misuse(m, "setting an attribute", space);
    } else {
        list items = sc_jinja_iterate(m, v);
        const node *part = target->first;
        int64_t i = 0;
        for (; part && i < items.count && spend(m, 1); part = part->next)
            assign(m, s, part, items.items[i++]);
        if (part || i < items.count)
            sc_jinja_fail(m, "%lld values do not match the names that they are given to",
                          (long long)items.count);
    }
}

/* Whether the loop has an item at that index. Its condition is tried no sooner than Jinja tries
 * it, since it may read a namespace that the body changes. */
static bool reaches(machine *m, loop *l, int64_t index) {
    const node *target = l->statement->first, *condition = target->next->next;
    while (index >= l->kept.count && l->tried < l->source.count && !m->status) {
        value item = l->source.items[l->tried++];
        scope *s = inner_scope(m, l->outer);
        assign(m, s, target, item);
        if (sc_jinja_is_true(evaluate(m, s, condition))) sc_jinja_push(m, &l->kept, item);
    }
    return index < l->kept.count && !m->status;
}

value sc_jinja_loop_attribute(machine *m, loop *l, value name) {
    int64_t i = l->index;
    if (is_word(name, "index0")) return integer(i);
    if (is_word(name, "index")) return integer(i + 1);
    if (is_word(name, "first")) return boolean(!i);
    if (is_word(name, "last")) return boolean(!reaches(m, l, i + 1));
    if (is_word(name, "previtem")) return i ? l->kept.items[i - 1] : undefined("previtem");
    if (is_word(name, "nextitem"))
        return reaches(m, l, i + 1) ? l->kept.items[i + 1] : undefined("nextitem");
    reaches(m, l, INT64_MAX);
    if (is_word(name, "length")) return integer(l->kept.count);
    if (is_word(name, "revindex")) return integer(l->kept.count - i);
    if (is_word(name, "revindex0")) return integer(l->kept.count - i - 1);
    return sc_jinja_refuse(m, "loop.%s", sc_jinja_chars(m, name));
}

static void run_loop(machine *m, scope *s, const node *n, builder *out) {
    const node *target = n->first, *condition = target->next->next, *body = condition->next;
    list source = sc_jinja_iterate(m, evaluate(m, s, target->next));
    loop *l = sc_jinja_alloc(m, 1, sizeof *l);
    if (!l) return;
    *l = (loop){n, s, .source = source};
    if (condition->kind == CONSTANT && sc_jinja_is_true(condition->value))
        l->kept = source, l->tried = source.count;
    bool has_finished_a_pass = false; /* Jinja's `else` counts no pass that was cut short */
    for (int64_t i = 0; reaches(m, l, i); i++) {
        scope *pass = inner_scope(m, s);
        l->index = i;
        set_variable(m, pass, LOOP_NAME, (value){LOOP, .loop = l});
        assign(m, pass, target, l->kept.items[i]);
        flow next = execute(m, pass, body, out);
        pass->is_over = true;
        has_finished_a_pass |= next == GOES_ON;
        if (next == BREAKS) break;
    }
    if (!has_finished_a_pass) execute(m, inner_scope(m, s), body->next, out);
}

static value call_macro(machine *m, const macro *callee, const call *c) {
    const node *name = callee->definition->first, *body = name->next, *parameters = body->next;
    for (const scope *around = callee->home; around; around = around->outer)
        if (around->is_over)
            return sc_jinja_refuse(m, "calling a macro after the pass that made it");
    scope *s = inner_scope(m, callee->home);
    int64_t place = 0, taken = 0;
    for (const node *p = parameters->first; p && spend(m, 1); p = p->next, place++) {
        const value *given = place < c->positional.count ? &c->positional.items[place]
                                                         : sc_jinja_member(m, &c->named, p->value);
        set_variable(m, s, p->code, given ? *given : undefined(NULL));
        taken += given != NULL;
    }
    if (taken < c->positional.count + c->named.count / 2)
        return sc_jinja_fail(m, "the macro '%s' is given an argument that it does not take",
                             sc_jinja_chars(m, name->value));
    place = 0;
    for (const node *p = parameters->first; p && !m->status; p = p->next, place++)
        if (p->first && place >= c->positional.count && !sc_jinja_member(m, &c->named, p->value))
            set_variable(m, s, p->code, evaluate(m, s, p->first));
    return evaluate(m, s, body);
}

static void add_named(machine *m, call *c, value name, value argument) {
    if (name.kind != STRING || sc_jinja_member(m, &c->named, name))
        sc_jinja_fail(m, "an argument's name is given twice, or is not a string");
    sc_jinja_set_member(m, &c->named, name, argument);
}

static void add_argument(machine *m, scope *s, const node *n, call *c) {
    value v = evaluate(m, s, n->kind == KEYWORD || n->kind == UNPACK ? n->first : n);
    if (n->kind == KEYWORD) {
        add_named(m, c, n->value, v);
    } else if (n->kind != UNPACK) {
        sc_jinja_push(m, &c->positional, v);
    } else if (!n->code) {
        list items = sc_jinja_iterate(m, v);
        for (int64_t i = 0; i < items.count; i++) sc_jinja_push(m, &c->positional, items.items[i]);
    } else if (v.kind == DICT) {
        for (int64_t i = 0; i < v.list->count; i += 2)
            add_named(m, c, v.list->items[i], v.list->items[i + 1]);
    } else {
        sc_jinja_misuse(m, "**", v);
    }
}

static value evaluate_call(machine *m, scope *s, const node *n) {
    call c = {.self = evaluate(m, s, n->first)};
    for (const node *a = n->first->next; a && !m->status; a = a->next) add_argument(m, s, a, &c);
    if (m->status) return undefined(NULL);
    m->line = n->line;
    if (n->kind == APPLY && !n->builtin)
        return sc_jinja_refuse(m, "the %s '%s'", n->code ? "test" : "filter",
                               sc_jinja_chars(m, n->value));
    if (n->kind == APPLY) return sc_jinja_invoke(m, n->builtin, &c);
    if (c.self.kind == MACRO) return call_macro(m, c.self.macro, &c);
    if (c.self.kind != FUNCTION) return sc_jinja_misuse(m, "a call", c.self);
    const function *f = c.self.function;
    if (!f->builtin || f->self.is_safe)
        return sc_jinja_refuse(m, "the method '%s'%s", f->name,
                               f->builtin ? " of a 'safe' string" : "");
    c.self = f->self;
    return sc_jinja_invoke(m, f->builtin, &c);
}

static value evaluate_collection(machine *m, scope *s, const node *n) {
    list items = {0};
    for (const node *part = n->first; part && !m->status; part = part->next) {
        value v = evaluate(m, s, part);
        if (n->code == DICT)
            sc_jinja_set_member(m, &items, v, evaluate(m, s, part = part->next));
        else
            sc_jinja_push(m, &items, v);
    }
    return sc_jinja_collection(m, n->code, items);
}

static value evaluate_comparison(machine *m, scope *s, const node *n, value left) {
    for (const node *operand = n->first->next; operand; operand = operand->next) {
        value right = evaluate(m, s, operand->first);
        if (!sc_jinja_is_true(sc_jinja_operate(m, operand->code, left, right)))
            return boolean(false);
        left = right;
    }
    return boolean(true);
}

static value capture(machine *m, scope *s, const node *n) {
    builder text = {0};
    execute(m, inner_scope(m, s), n->first, &text);
    for (int64_t i = 0; n->kind == GENERATION && i < text.run_count; i++)
        text.runs[i].is_generation = true;
    return sc_jinja_finish(m, &text);
}

/* For the nodes that begin by evaluating their first child. */
static value evaluate_rest(machine *m, scope *s, const node *n, value first) {
    const node *second = n->first->next;
    value others[3];
    switch (n->kind) {
    case NOT: return boolean(!sc_jinja_is_true(first));
    case AND: return sc_jinja_is_true(first) ? evaluate(m, s, second) : first;
    case OR: return sc_jinja_is_true(first) ? first : evaluate(m, s, second);
    case COMPARISON: return evaluate_comparison(m, s, n, first);
    case CHOICE:
        if (sc_jinja_is_true(first)) return evaluate(m, s, second);
        return second->next ? evaluate(m, s, second->next) : undefined(NULL);
    default: break;
    }
    for (int i = 0; i < 3; i++, second = second ? second->next : NULL)
        others[i] = second ? evaluate(m, s, second) : none();
    m->line = n->line;
    switch (n->kind) {
    case ATTRIBUTE: return sc_jinja_attribute(m, first, n->value);
    case ITEM: return sc_jinja_item(m, first, others[0]);
    case SLICE: return sc_jinja_slice(m, first, others);
    case BINARY: return sc_jinja_operate(m, n->code, first, others[0]);
    default:
        if (!is_number(first)) return sc_jinja_misuse(m, "a sign", first);
        return sc_jinja_operate(m, MULTIPLY, first, integer(n->code));
    }
}

static value evaluate(machine *m, scope *s, const node *n) {
    if (!descend(m)) return undefined(NULL);
    m->line = n->line;
    value v;
    switch (n->kind) {
    case CONSTANT: v = n->value; break;
    case VARIABLE: v = look_up(m, s, n); break;
    case COLLECTION: v = evaluate_collection(m, s, n); break;
    case CALL:
    case APPLY: v = evaluate_call(m, s, n); break;
    case CAPTURE:
    case GENERATION: v = capture(m, s, n); break;
    default: v = evaluate_rest(m, s, n, evaluate(m, s, n->first));
    }
    m->depth--;
    return m->status ? undefined(NULL) : v;
}

static void define(machine *m, scope *s, const node *n) {
    macro *defined = sc_jinja_alloc(m, 1, sizeof *defined);
    if (!defined) return;
    *defined = (macro){n, s};
    assign(m, s, n->first, (value){MACRO, .macro = defined});
}

static flow execute(machine *m, scope *s, const node *n, builder *out) {
    if (!descend(m)) return BREAKS;
    const node *part = n->first;
    flow next = GOES_ON;
    switch (n->kind) {
    case BODY:
        for (; part && next == GOES_ON; part = part->next) next = execute(m, s, part, out);
        break;
    case IF:
        while (part && part->kind != BODY)
            part = sc_jinja_is_true(evaluate(m, s, part)) ? part->next : part->next->next;
        if (part) next = execute(m, s, part, out);
        break;
    case PRINT: sc_jinja_print(m, out, evaluate(m, s, part)); break;
    case GENERATION: sc_jinja_print(m, out, evaluate(m, s, n)); break;
    case FOR: run_loop(m, s, n, out); break;
    case SET: assign(m, s, part, evaluate(m, s, part->next)); break;
    case DEFINE: define(m, s, n); break;
    default: next = n->kind == BREAK ? BREAKS : CONTINUES;
    }
    m->depth--;
    return next;
}

static value global(machine *m, const sc_jinja_input *input, value name) {
    for (int i = 0; i < input->variable_count; i++)
        if (is_word(name, input->variables[i].name))
            return sc_jinja_from_json(m, &input->variables[i]);
    const builtin *b = sc_jinja_find(sc_jinja_functions, name);
    function *f = b ? sc_jinja_alloc(m, 1, sizeof *f) : NULL;
    if (!f) return undefined(NULL);
    *f = (function){b->name, b, none()};
    return (value){FUNCTION, .function = f};
}

scull_status sc_jinja_render(const sc_jinja *template, const sc_jinja_input *input,
                             sc_region *region, sc_jinja_output *output) {
    SC_USE_OUR_FLOAT_MODE();
    machine m = {region, template->name, .line = 1, .today = input->today,
                 .most_steps = input->most_steps ? input->most_steps : SC_JINJA_MOST_STEPS};
    const list *names = &template->names;
    scope outermost = {.globals = sc_jinja_alloc(&m, names->count / 2, sizeof(value)),
                       .names = names};
    if (!outermost.globals) return m.status;
    for (int64_t i = 0; i < names->count; i += 2)
        if (names->items[i + 1].integer != SET_FIRST)
            outermost.globals[i / 2] = global(&m, input, names->items[i]);
    builder text = {0};
    execute(&m, &outermost, template->body, &text);
    *output = (sc_jinja_output){text.size ? text.chars : "", text.size, text.runs, text.run_count};
    return m.status;
}
