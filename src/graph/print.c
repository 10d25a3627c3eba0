/* print.c: graphs and values as text. */
#include "base/escape.h"
#include "base/float_mode.h"
#include "base/unknowns.h"
#include "graph/graph.h"

#include <inttypes.h>
#include <stdio.h>

/* Such as "f32[batch,3]". */
static sc_type_text type_text(const sc_node *x) {
    sc_type_text text;
    char *at = text.chars + sprintf(text.chars, "%s[", scull_dtype_name(x->type.dtype));
    for (int32_t i = 0; i < x->type.rank; i++) {
        int64_t dim = x->type.shape[i];
        const char *name = dim < -1 ? x->graph->unknowns.items[sc_unknown_index(dim)].name : NULL;
        if (i) *at++ = ',';
        if (dim < 0) sc_escape(at, 21, name ? name : "?");
        at += dim < 0 ? (int)strlen(at) : sprintf(at, "%" PRId64, dim);
    }
    sprintf(at, "]");
    return text;
}

/* The input, weight or dropout that was the last to go into x, or NULL. */
static const char *latest_name(const sc_node *x) {
    while (x && !x->name) {
        const sc_node *latest = NULL;
        for (int32_t i = 0; i < x->input_count; i++)
            if (x->in[i]->source && (!latest || x->in[i]->id > latest->id)) latest = x->in[i];
        x = latest;
    }
    return x ? x->name : NULL;
}

/* Of "fc1.weight" or "fc1.bias", that of "fc1". */
static int layer_length(const char *name) {
    const char *dot = strrchr(name, '.');
    bool is_member = dot && dot > name && (!strcmp(dot, ".weight") || !strcmp(dot, ".bias"));
    return (int)sc_min(is_member ? dot - name : (int64_t)strlen(name), 160);
}

sc_value_text sc_describe(const sc_node *x) {
    sc_value_text text;
    const char *origin = latest_name(x);
    if (x->name)
        snprintf(text.chars, sizeof text.chars, "'%.160s' (%s)", x->name, type_text(x).chars);
    else if (origin)
        snprintf(text.chars, sizeof text.chars, "%s from '%.*s'", type_text(x).chars,
                 layer_length(origin), origin);
    else
        snprintf(text.chars, sizeof text.chars, "%s", type_text(x).chars);
    return text;
}

static void print_name(sc_text *text, const char *name) {
    sc_text_add(text, " '");
    while (*name) sc_text_add(text, "%s", sc_next_printable(&name).chars);
    sc_text_add(text, "'");
}

static void print_node(sc_text *text, const sc_node *n) {
    sc_text_add(text, "%%%d %s = %s", n->id, type_text(n).chars, n->op->name);
    for (int32_t i = 0; i < n->input_count; i++) sc_text_add(text, " %%%d", n->in[i]->id);
    if (n->name) print_name(text, n->name);
    int used = n->op->kind == SC_VARIABLE ? 0 : SC_MAX_INTS;
    while (used && !n->attrs.ints[used - 1]) used--;
    for (int i = 0; i < used; i++) sc_text_add(text, "%c%" PRId64, i ? ',' : ' ', n->attrs.ints[i]);
    if (n->attrs.real != 0) sc_text_add(text, " %g", n->attrs.real);
    sc_text_add(text, "\n");
}

const char *scull_graph_text(scull_graph *g) {
    SC_USE_OUR_FLOAT_MODE();
    if (scull_graph_status(g) != SCULL_OK) return NULL;
    sc_text *text = &g->text;
    sc_text_clear(text);
    for (int64_t i = 0; i < g->nodes.count; i++) print_node(text, g->nodes.items[i]);
    for (int64_t i = 0; i < g->outputs.count; i++) {
        sc_text_add(text, "output");
        print_name(text, g->outputs.items[i].name);
        sc_text_add(text, " %%%d\n", g->outputs.items[i].value->id);
    }
    for (int64_t i = 0; i < g->assignments.count; i++)
        sc_text_add(text, "assign %%%d %%%d\n", g->assignments.items[i].variable->id,
                    g->assignments.items[i].value->id);
    if (g->losses) sc_text_add(text, "minimize %%%d\n", g->losses->id);
    return sc_text_chars(text);
}
