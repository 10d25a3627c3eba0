/* statements.c: the parser of a whole template, and of its tags. */
#include "base/float_mode.h"
#include "base/list.h"
#include "text/jinja/syntax.h"

static node *parse_statement(parser *p);

static void end_tag(parser *p) {
    if (p->at->kind == TAG_END)
        p->at++;
    else
        sc_jinja_unexpected(p, "the tag's end");
}

/* Up to the name of a tag that is among `enders`, or to the template's end if that is NULL. */
static node *parse_body(parser *p, const char *enders) {
    node *body = sc_jinja_node(p, BODY, NULL);
    if (!sc_jinja_nest(p)) return body;
    while (!p->m->status && p->at->kind != END) {
        const token *t = p->at++;
        p->m->line = t->line;
        if (t->kind == TEXT) {
            sc_jinja_adopt(p, body, sc_jinja_node(p, PRINT, sc_jinja_constant(p, t->value)));
            continue;
        }
        if (t->kind == BLOCK_START && enders && p->at->kind == NAME &&
            sc_index_in(enders, sc_jinja_chars(p->m, p->at->value)) >= 0)
            break;
        sc_jinja_adopt(
            p, body,
            t->kind == BLOCK_START
                ? parse_statement(p)
                : sc_jinja_node(p, PRINT, sc_jinja_parse_tuple(p, sc_jinja_parse_expression)));
        end_tag(p);
    }
    p->nesting--;
    return body;
}

/* From the end of the tag that opens it. What it sets is gone after it. */
static node *parse_scope(parser *p, const char *enders, bool is_loop) {
    bool was_in_loop = p->is_in_loop;
    node *outer_start = p->read_before_scope;
    p->read_before_scope = p->latest_read;
    p->is_in_loop = is_loop;
    p->scopes++;
    end_tag(p);
    node *body = parse_body(p, enders);
    p->scopes--;
    p->is_in_loop = was_in_loop;
    p->read_before_scope = outer_start;
    return body;
}

static node *parse_block(parser *p, node_kind kind, const char *ender) {
    node *n = sc_jinja_node(p, kind, parse_scope(p, ender, false));
    sc_jinja_expect(p, ender);
    return n;
}

static bool can_be_set(const node *n) {
    if (n->kind != COLLECTION || n->code != TUPLE) return n->kind == VARIABLE;
    for (const node *part = n->first; part; part = part->next)
        if (!can_be_set(part)) return false;
    return true;
}

static node *parse_target(parser *p) {
    p->is_target = true;
    node *n = sc_jinja_parse_tuple(p, sc_jinja_parse_primary);
    p->is_target = false;
    if (!p->m->status && !can_be_set(n)) sc_jinja_fail(p->m, "only names can be set");
    return n;
}

static void note_setting(parser *p, const node *target) {
    if (p->m->status || target->kind == ATTRIBUTE) return;
    for (const node *part = target->first; part; part = part->next) note_setting(p, part);
    if (target->kind != VARIABLE) return;
    if (p->scopes) {
        for (node *n = p->latest_read; n != p->read_before_scope && spend(p->m, 1);
             n = n->earlier_read)
            n->is_set_later |= n->code == target->code && n->scopes > p->scopes;
        return;
    }
    value *use = &p->template->names.items[2 * target->code + 1];
    if (use->integer == NOT_MET) use->integer = p->branches ? READ_FIRST : SET_FIRST;
}

static node *parse_if(parser *p) {
    node *n = sc_jinja_node(p, IF, NULL);
    p->branches++;
    do {
        sc_jinja_adopt(p, n, sc_jinja_parse_tuple(p, sc_jinja_parse_condition));
        end_tag(p);
        sc_jinja_adopt(p, n, parse_body(p, "elif|else|endif"));
    } while (sc_jinja_takes(p, "elif"));
    if (sc_jinja_takes(p, "else")) {
        end_tag(p);
        sc_jinja_adopt(p, n, parse_body(p, "endif"));
    }
    p->branches--;
    sc_jinja_expect(p, "endif");
    return n;
}

static node *parse_for(parser *p) {
    node *n = sc_jinja_node(p, FOR, parse_target(p));
    sc_jinja_expect(p, "in");
    sc_jinja_adopt(p, n, sc_jinja_parse_tuple(p, sc_jinja_parse_condition));
    p->scopes++;
    sc_jinja_adopt(p, n,
                   sc_jinja_takes(p, "if") ? sc_jinja_parse_expression(p)
                                           : sc_jinja_constant(p, boolean(true)));
    p->scopes--;
    if (sc_jinja_sees(p, "recursive")) sc_jinja_refuse(p->m, "a recursive loop");
    sc_jinja_adopt(p, n, parse_scope(p, "else|endfor", true));
    sc_jinja_adopt(p, n,
                   sc_jinja_takes(p, "else") ? parse_scope(p, "endfor", false)
                                             : sc_jinja_node(p, BODY, NULL));
    sc_jinja_expect(p, "endfor");
    return n;
}

/* A block's output, through the filters that its tag names. */
static node *parse_capture(parser *p, bool starts_with_filter, const char *ender) {
    node *capture = sc_jinja_node(p, CAPTURE, NULL);
    node *n = starts_with_filter ? sc_jinja_parse_filter(p, capture) : capture;
    while (sc_jinja_takes(p, "|")) n = sc_jinja_parse_filter(p, n);
    sc_jinja_adopt(p, capture, parse_scope(p, ender, false));
    sc_jinja_expect(p, ender);
    return n;
}

static node *parse_set(parser *p) {
    node *target = parse_target(p);
    if (target->kind == VARIABLE && sc_jinja_takes(p, ".")) {
        target = sc_jinja_node(p, ATTRIBUTE, target);
        target->value = sc_jinja_parse_name(p);
    }
    node *n = sc_jinja_node(p, SET, target);
    sc_jinja_adopt(p, n,
                   sc_jinja_takes(p, "=") ? sc_jinja_parse_tuple(p, sc_jinja_parse_expression)
                                          : parse_capture(p, false, "endset"));
    note_setting(p, target);
    return n;
}

static node *parse_macro(parser *p) {
    p->is_target = true;
    node *name = sc_jinja_parse_variable(p), *parameters = sc_jinja_node(p, BODY, NULL);
    note_setting(p, name);
    sc_jinja_expect(p, "(");
    p->scopes++;
    while (!p->m->status && !sc_jinja_takes(p, ")")) {
        if (parameters->first) sc_jinja_expect(p, ",");
        p->is_target = true;
        node *parameter = sc_jinja_parse_variable(p);
        p->is_target = false;
        parameter->kind = KEYWORD;
        if (sc_jinja_takes(p, "=")) sc_jinja_adopt(p, parameter, sc_jinja_parse_expression(p));
        sc_jinja_adopt(p, parameters, parameter);
    }
    p->scopes--;
    p->is_target = false;
    node *n =
        sc_jinja_adopt(p, sc_jinja_node(p, DEFINE, name), parse_block(p, CAPTURE, "endmacro"));
    return sc_jinja_adopt(p, n, parameters);
}

static node *parse_statement(parser *p) {
    value tag = sc_jinja_parse_name(p);
    const char *name = sc_jinja_chars(p->m, tag);
    if (is_word(tag, "if")) return parse_if(p);
    if (is_word(tag, "for")) return parse_for(p);
    if (is_word(tag, "set")) return parse_set(p);
    if (is_word(tag, "macro")) return parse_macro(p);
    if (is_word(tag, "filter")) return sc_jinja_node(p, PRINT, parse_capture(p, true, "endfilter"));
    if (is_word(tag, "generation")) {
        p->template->has_generation_tags = true;
        return parse_block(p, GENERATION, "endgeneration");
    }
    bool is_jump = is_word(tag, "break") || is_word(tag, "continue");
    if (is_jump && p->is_in_loop)
        return sc_jinja_node(p, is_word(tag, "break") ? BREAK : CONTINUE, NULL);
    if (is_jump || !strncmp(name, "end", 3) || !strncmp(name, "el", 2))
        sc_jinja_fail(p->m, "the tag '%s' is out of place", name);
    sc_jinja_refuse(p->m, "the tag '%s'", name);
    return &p->spare;
}

scull_status sc_jinja_compile(sc_region *region, const char *name, const char *source, int64_t size,
                              const sc_jinja **template) {
    SC_USE_OUR_FLOAT_MODE();
    machine m = {region, name, .line = 1, .most_steps = SC_JINJA_MOST_STEPS};
    if (size > SC_JINJA_LONGEST_SOURCE)
        sc_jinja_exceed(&m, SC_JINJA_LONGEST_SOURCE, "bytes of source");
    parser p = {&m, sc_jinja_alloc(&m, 1, sizeof(sc_jinja)),
                .at = sc_jinja_tokenize(&m, source, size)};
    if (!p.template || !p.at) return m.status;
    sc_jinja_set_member(&m, &p.template->names, sc_jinja_word(&m, "loop"), integer(NOT_MET));
    p.template->body = parse_body(&p, NULL);
    SC_TRY(m.status);
    if (!(p.template->name = sc_region_format(region, "%s", name))) return SCULL_ERR_MEMORY;
    *template = p.template;
    return SCULL_OK;
}

bool sc_jinja_has_generation_tags(const sc_jinja *template) {
    return template->has_generation_tags;
}
