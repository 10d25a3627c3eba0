/* recurrent.c: LSTM and GRU, unrolled. The input's share of all steps is one product. */
#include "graph/ops/recurrent.h"

enum { INPUT, OUTPUT, FORGET, LSTM_CANDIDATE };
enum { UPDATE, RESET, GRU_CANDIDATE };

int sc_pytorchs_gate(sc_cell_kind kind, int gate) {
    static const int of_lstm[4] = {[INPUT] = 0, [FORGET] = 1, [LSTM_CANDIDATE] = 2, [OUTPUT] = 3};
    static const int of_gru[4] = {[RESET] = 0, [UPDATE] = 1, [GRU_CANDIDATE] = 2};
    return kind == SC_LSTM ? of_lstm[gate] : of_gru[gate];
}

static sc_node *gates_of(scull_graph *g, const sc_cell *k, sc_node *x, int first, int count) {
    return sc_part_of(g, x, x->type.rank - 1, first * k->width, count * k->width);
}

static sc_node *gate_of(scull_graph *g, const sc_cell *k, sc_node *x, int gate) {
    return gates_of(g, k, x, k->is_pytorchs ? sc_pytorchs_gate(k->kind, gate) : gate, 1);
}

static sc_node *squashed(scull_graph *g, const sc_cell *k, sc_cell_function function, sc_node *x) {
    if (k->squash) return k->squash(g, k->user, function, x);
    return function == SC_OF_GATES ? scull_sigmoid(g, x) : scull_tanh(g, x);
}

static sc_node *lstm_gate(scull_graph *g, const sc_cell *k, sc_node *sums, int gate) {
    sc_node *x = gate_of(g, k, sums, gate);
    if (k->peepholes)
        x = scull_add(g, x, scull_mul(g, gates_of(g, k, k->peepholes, gate, 1), k->memory));
    return squashed(g, k, SC_OF_GATES, x);
}

static void lstm_step(scull_graph *g, sc_cell *k, sc_node *x) {
    sc_node *sums = scull_add(g, scull_matmul(g, k->h, k->weights), x);
    sc_node *input = lstm_gate(g, k, sums, INPUT);
    sc_node *kept =
        k->couples_gates ? sc_plus(g, scull_neg(g, input), 1) : lstm_gate(g, k, sums, FORGET);
    sc_node *candidate = squashed(g, k, SC_OF_CANDIDATE, gate_of(g, k, sums, LSTM_CANDIDATE));
    sc_node *fresh = scull_mul(g, input, candidate);
    k->memory = scull_add(g, scull_mul(g, kept, k->memory), fresh);
    sc_node *output = lstm_gate(g, k, sums, OUTPUT);
    k->h = scull_mul(g, output, squashed(g, k, SC_OF_MEMORY, k->memory));
}

static sc_node *gru_share(scull_graph *g, const sc_cell *k, sc_node *h, sc_node *bias, int first,
                          int count) {
    sc_node *y = scull_matmul(g, h, gates_of(g, k, k->weights, first, count));
    return scull_add(g, y, gates_of(g, k, bias, first, count));
}

static void gru_step(scull_graph *g, sc_cell *k, sc_node *x, sc_node *bias) {
    sc_node *own = gru_share(g, k, k->h, bias, 0, k->resets_first ? 2 : 3), *gates[2];
    for (int i = UPDATE; i <= RESET; i++) {
        gates[i] = gate_of(g, k, x, i);
        gates[i] = squashed(g, k, SC_OF_GATES, scull_add(g, gates[i], gate_of(g, k, own, i)));
    }
    own = k->resets_first
              ? gru_share(g, k, scull_mul(g, gates[RESET], k->h), bias, GRU_CANDIDATE, 1)
              : scull_mul(g, gates[RESET], gate_of(g, k, own, GRU_CANDIDATE));
    sc_node *fresh =
        squashed(g, k, SC_OF_CANDIDATE, scull_add(g, own, gate_of(g, k, x, GRU_CANDIDATE)));
    k->h = scull_add(g, fresh, scull_mul(g, gates[UPDATE], scull_sub(g, k->h, fresh)));
}

/* x: [count * samples, width]. Its slices are cut as scull_concat would join them. Their gradients
 * are then one such concat, with no sum over zeros, which the weights' gradient shares. */
static void unstack(scull_graph *g, sc_node *x, int64_t count, sc_node **steps) {
    int64_t samples = x->type.shape[0] / count, each = sc_ceil_div(count, SC_MAX_INPUTS);
    if (count == 1) steps[0] = x;
    for (int64_t first = 0; count > 1 && first < count; first += each)
        unstack(g, sc_part_of(g, x, 0, first * samples, each * samples),
                sc_min(each, count - first), steps + first);
}

sc_node *sc_unroll(scull_graph *g, sc_cell *k, sc_node *x, sc_node *input_weights,
                   sc_node *const biases[2], sc_node *lengths) {
    int64_t count = x->type.shape[0], samples = x->type.shape[1];
    sc_node *bias = k->kind == SC_LSTM ? scull_add(g, biases[0], biases[1]) : biases[0];
    if (lengths) lengths = sc_reshape(g, sc_as(g, lengths, SCULL_I64), samples, 1);
    if (lengths) /* whatever the padding holds, it must not reach a gradient */
        x = sc_zero_unless(g, scull_less(g, sc_index_along(g, &x->type, 0), lengths), x);
    if (sc_is_one_kernel(g, k, x))
        return sc_lstm_in_one_kernel(g, k, x, input_weights, bias, lengths);
    sc_node *shares = scull_add(g, scull_matmul(g, x, input_weights), bias);
    sc_node **steps = sc_graph_alloc(g, count, sizeof(sc_node *));
    if (!steps) return shares;
    unstack(g, sc_reshape(g, shares, count * samples, k->kind * k->width), count, steps);
    for (int64_t i = 0; i < count && !sc_failed(g); i++) {
        int64_t t = k->goes_back ? count - 1 - i : i;
        sc_cell old = *k;
        if (k->kind == SC_LSTM)
            lstm_step(g, k, steps[t]);
        else
            gru_step(g, k, steps[t], biases[1]);
        steps[t] = k->h;
        if (lengths) {
            sc_node *goes_on = scull_less(g, sc_integer(g, t), lengths);
            steps[t] = sc_zero_unless(g, goes_on, k->h);
            k->h = scull_where(g, goes_on, k->h, old.h);
            k->memory = scull_where(g, goes_on, k->memory, old.memory);
        }
        steps[t] = sc_reshape(g, steps[t], 1, samples, k->width);
    }
    return scull_concat(g, count, steps, 0);
}

/* ---- As one node. Those for the other results unroll to twins, which are merged ---- */

static void recurrent_shape(scull_graph *g, sc_node *n) {
    const char *op = n->attrs.ints[SC_CELL_KIND] == SC_LSTM ? "lstm" : "gru";
    const sc_node *x = n->in[SC_CELL_X];
    int64_t samples = x->type.shape[0], steps = x->type.shape[1];
    if (!steps || steps > SC_MOST_TIME_STEPS)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s: it got %s, but needs from 1 to %d time steps on axis 1",
                  op, sc_describe(x).chars, SC_MOST_TIME_STEPS);
    for (int32_t i = SC_CELL_H; i < n->input_count; i++)
        if (!sc_dims_fit(n->in[i]->type.shape[0], samples))
            sc_refuse(g, SCULL_ERR_SHAPE, "%s: it got %s, but its %s are for other samples: %s", op,
                      sc_describe(x).chars, i == SC_CELL_LENGTHS ? "lengths" : "first states",
                      sc_describe(n->in[i]).chars);
    if (n->attrs.ints[SC_CELL_RESULT] != SC_ALL_STEPS) n->type.rank = 2;
    n->type.shape[n->type.rank - 1] = n->in[SC_CELL_WEIGHTS]->type.shape[1];
}

static sc_node *recurrent_decompose(scull_graph *g, const sc_node *n) {
    sc_node *in[SC_CELL_INPUTS] = {0};
    for (int32_t i = 0; i < SC_CELL_LENGTHS; i++)
        in[i] = sc_as(g, n->in[i], sc_wide(n->type.dtype));
    if (n->input_count > SC_CELL_LENGTHS) /* a length outside the steps is an error */
        in[SC_CELL_LENGTHS] = scull_gather(g, scull_iota(g, in[SC_CELL_X]->type.shape[1] + 1),
                                           n->in[SC_CELL_LENGTHS], 0);
    sc_cell cell = {(sc_cell_kind)n->attrs.ints[SC_CELL_KIND],
                    in[SC_CELL_WEIGHTS]->type.shape[1],
                    .is_pytorchs = true,
                    .goes_back = n->attrs.ints[SC_CELL_GOES_BACK],
                    .weights = sc_flipped(g, in[SC_CELL_WEIGHTS]),
                    .h = in[SC_CELL_H],
                    .memory = in[SC_CELL_MEMORY]};
    sc_node *x = scull_transpose(g, in[SC_CELL_X], 0, 1);
    sc_node *y = sc_unroll(g, &cell, x, sc_flipped(g, in[SC_CELL_INPUT_WEIGHTS]),
                           in + SC_CELL_INPUT_BIAS, in[SC_CELL_LENGTHS]);
    sc_node *results[] = {scull_transpose(g, y, 0, 1), cell.h, cell.memory};
    return sc_as(g, results[n->attrs.ints[SC_CELL_RESULT]], n->type.dtype);
}

/* Its matrices go into products alone. The states do not, so they come widened. */
static const sc_op recurrent_op = {.name = "recurrent",
                                   .kind = SC_COMPOSITE,
                                   .precision = SC_NARROWS,
                                   .shape = recurrent_shape,
                                   .decompose = recurrent_decompose};

sc_node *sc_recurrent(scull_graph *g, sc_cell_kind kind, bool goes_back, sc_cell_result result,
                      sc_node *const in[SC_CELL_INPUTS]) {
    sc_request request = {&recurrent_op, .attrs.ints = {kind, goes_back, result}};
    for (int i = 0; i < SC_CELL_INPUTS; i++)
        request.in[i] = i == SC_CELL_H || i == SC_CELL_MEMORY ? sc_widen(g, in[i]) : in[i];
    return sc_add_request(g, &request);
}
