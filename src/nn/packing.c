#include "nn/packing.h"

#include "graph/ops/ops.h"

static sc_node *input(scull_graph *g, const char *name, int64_t length) {
    return scull_input(g, name, SCULL_I64, 2, (int64_t[]){1, length});
}

sc_packing sc_packing_new(scull_graph *g) {
    sc_packing p = {.tokens = scull_unknown(g, "tokens")};
    p.labels = scull_unknown(g, "labels");
    p.ids = input(g, SC_PACKED_IDS, p.tokens);
    p.positions = input(g, SC_PACKED_POSITIONS, p.tokens);
    p.starts = input(g, SC_PACKED_STARTS, p.tokens);
    p.learnt = input(g, SC_PACKED_LEARNT, p.labels);
    return p;
}

sc_packing sc_packing_of_pairs(scull_graph *g) {
    sc_packing p = sc_packing_new(g);
    p.prefixes = input(g, SC_PACKED_PREFIXES, p.tokens);
    p.sequences = input(g, SC_PACKED_SEQUENCES, p.labels);
    return p;
}

scull_value *sc_packing_labels_of(scull_graph *g, const sc_packing *p, int side) {
    sc_node *pairs = sc_reshape(g, scull_iota(g, SC_MOST_PACKED_PAIRS), SC_MOST_PACKED_PAIRS, 1);
    return scull_equal(g, p->sequences, sc_plus(g, sc_times(g, pairs, 2), side));
}

/* places: [1, count], with -1 for padding. x: [..., count, width]. */
static sc_node *zero_padding(scull_graph *g, sc_node *places, sc_node *x) {
    places = sc_reshape(g, places, places->type.shape[1], 1);
    return sc_zero_unless(g, scull_less_equal(g, sc_integer(g, 0), places), x);
}

scull_value *sc_packing_zero_padding(scull_graph *g, const sc_packing *p, scull_value *x) {
    return zero_padding(g, p->starts, x);
}

scull_value *sc_packing_key_ranges(scull_graph *g, const sc_packing *p, int64_t window) {
    sc_node *positions = sc_reshape(g, p->positions, p->tokens, 1), *zero = sc_integer(g, 0);
    sc_node *starts = sc_reshape(g, p->starts, p->tokens, 1);
    sc_node *places = sc_reshape(g, scull_iota(g, p->tokens), p->tokens, 1);
    sc_node *shared = scull_sub(g, positions, scull_sub(g, places, starts));
    double back = window ? 1 - (double)window : -0x1p40;
    sc_node *bounds[] = {scull_maximum(g, sc_plus(g, positions, back), zero), shared,
                         scull_maximum(g, sc_plus(g, places, back), starts), sc_plus(g, places, 1)};
    for (int i = 0; i < 2 && p->prefixes; i++)
        bounds[i] = scull_add(g, bounds[i], sc_reshape(g, p->prefixes, p->tokens, 1));
    return zero_padding(g, p->starts, scull_concat(g, SC_COUNT(bounds), bounds, 1));
}

scull_value *sc_packing_learnt_rows(scull_graph *g, const sc_packing *p, scull_value *x) {
    x = sc_reshape(g, x, p->tokens, scull_extent_of(g, x, -1));
    return zero_padding(g, p->learnt,
                        sc_gather(g, x, scull_maximum(g, p->learnt, sc_integer(g, 0)), 0));
}
