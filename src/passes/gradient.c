/* gradient.c: the reverse walk. Each op's rule builds more graph, which later passes optimize. */
#include "passes/passes.h"

/* A value's gradient so far. Thin products are set aside, since those of a weight that is used at
 * every step of a sequence are faster as one. */
typedef struct sum {
    sc_node *total;
    struct product *products; /* the latest first */
    int64_t product_count;
} sum;

typedef struct product {
    sc_node *term, *factors[2];
    struct product *next;
} product;

static void add_to(scull_graph *g, sc_node **total, sc_node *term) {
    *total = *total ? sc_add_keeping_rows(g, *total, term) : term;
}

static const sc_node *past_flip(const sc_node *x) {
    return x->op == &sc_op_permute && x->type.rank == 2 && x->attrs.ints[0] ? x->in[0] : x;
}

static void accumulate(scull_graph *g, sum *s, sc_node *term) {
    const sc_node *x = past_flip(term);
    bool is_thin =
        x->op == &sc_op_matmul && x->type.rank == 2 &&
        sc_elements(&x->in[0]->type) + sc_elements(&x->in[1]->type) <= sc_elements(&x->type) &&
        (!s->products || s->products->term->op == term->op);
    product *p = is_thin ? sc_graph_alloc(g, 1, sizeof *p) : NULL;
    if (!p) {
        add_to(g, &s->total, term);
        return;
    }
    *p = (product){term, {x->in[0], x->in[1]}, s->products};
    s->products = p;
    s->product_count++;
}

static sc_node *total_of(scull_graph *g, sum *s) {
    if (!s->products) return s->total;
    sc_node **parts =
        s->product_count > 1 ? sc_graph_alloc(g, s->product_count, sizeof(sc_node *)) : NULL;
    sc_node *joined[2];
    if (!parts) {
        add_to(g, &s->total, s->products->term);
        return s->total;
    }
    for (int side = 0; side < 2; side++) {
        int64_t i = 0;
        for (const product *p = s->products; p; p = p->next)
            parts[i++] = side ? p->factors[1] : sc_flipped(g, p->factors[0]);
        joined[side] = scull_concat(g, i, parts, 0);
    }
    sc_node *all = scull_matmul(g, sc_flipped(g, joined[0]), joined[1]);
    add_to(g, &s->total, s->products->term->op == &sc_op_matmul ? all : sc_flipped(g, all));
    return s->total;
}

static void pass_back(scull_graph *g, sc_node *n, sc_node *dy, const bool *varies, sum *sums) {
    sc_node *dx[SC_MAX_INPUTS] = {0};
    if (!n->op->gradient) {
        sc_refuse(g, SCULL_ERR_UNSUPPORTED,
                  "%s has no gradient, but lies between the loss and a parameter; freeze that "
                  "parameter, or use scull_detach",
                  n->op->name);
        return;
    }
    n->op->gradient(g, n, dy, dx);
    for (int32_t i = 0; i < n->input_count; i++)
        if (dx[i] && varies[n->in[i]->id])
            accumulate(g, &sums[n->in[i]->id], sc_sum_to(g, dx[i], &n->in[i]->type));
}

void sc_differentiate(scull_graph *g, sc_node *y, sc_node *dy, int64_t slot_count,
                      const bool *wanted, sc_node **gradients) {
    bool *varies = sc_graph_alloc(g, y->id + 1, sizeof(bool)); /* with something wanted */
    sum *sums = sc_graph_alloc(g, y->id + 1, sizeof *sums);
    if (sc_failed(g)) return;
    for (int32_t id = 0; id <= y->id; id++) {
        const sc_node *n = g->nodes.items[id];
        if (n->op->kind == SC_VARIABLE)
            varies[id] = sc_slot_of(n) < slot_count && wanted[sc_slot_of(n)];
        for (int32_t i = 0; i < n->input_count && sc_is_float(n->type.dtype); i++)
            varies[id] = varies[id] || varies[n->in[i]->id];
    }
    sums[y->id].total = dy;
    g->forward_count = y->id + 1;
    for (int32_t id = y->id; id >= 0 && !sc_failed(g); id--) {
        sc_node *n = g->nodes.items[id], *total = total_of(g, &sums[id]);
        if (!total || !varies[id]) continue;
        if (n->op->kind == SC_VARIABLE)
            add_to(g, &gradients[sc_slot_of(n)], total);
        else
            pass_back(g, n, total, varies, sums);
    }
}
