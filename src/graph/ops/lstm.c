/* lstm.c: all time steps of a plain LSTM as one kernel, and their gradient as another. Samples do
 * not depend on each other, so a device can take each through its steps with no barrier. */
#include "graph/ops/recurrent.h"

/* Both kernels' first inputs. device.h has the rest, and the parts of their results. */
enum { WEIGHTS, MASK, SHARES, FIRST_H, FIRST_MEMORY, RECORD };

static const sc_op lstm_op = {.name = "lstm"}, lstm_gradient_op = {.name = "lstm_gradient"};

/* The dense part of a vector that starts there. */
static sc_node *part_at(scull_graph *g, sc_node *vector, int64_t start, const scull_operand *type) {
    return sc_reshape_as(g, sc_part_of(g, vector, 0, start, sc_elements(type)), type);
}

/* Without a gradient to come, it holds the states alone. */
static sc_node *record_of(scull_graph *g, sc_node *const *in, sc_attributes attrs, bool is_whole) {
    const int64_t *shape = in[SHARES]->type.shape;
    int64_t count = ((is_whole ? 7 : 1) * shape[1] + 1) * shape[0] * (shape[2] / SC_LSTM);
    scull_operand type = sc_dense(SCULL_F32, 1, &count);
    return sc_add(g, &lstm_op, {in[WEIGHTS], in[MASK], in[SHARES], in[FIRST_H], in[FIRST_MEMORY]},
                  .attrs = attrs, .type = &type);
}

static void states_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    const scull_operand *shares = &n->in[SHARES]->type, *first = &n->in[FIRST_H]->type;
    int64_t rows = shares->shape[0] * shares->shape[1], width = first->shape[1];
    int64_t count = sc_elements(shares) + 2 * sc_elements(first);
    scull_operand type = sc_dense(SCULL_F32, 1, &count);
    sc_node *record = n->in[RECORD];
    if (sc_elements(&record->type) == sc_elements(&n->type))
        record = record_of(g, n->in, n->attrs, true);
    sc_node *all = sc_add(g, &lstm_gradient_op, {n->in[WEIGHTS], n->in[MASK], record, dy},
                          .attrs = n->attrs, .type = &type);
    dx[SHARES] = part_at(g, all, 0, shares);
    dx[FIRST_H] = part_at(g, all, sc_elements(shares), first);
    dx[FIRST_MEMORY] = part_at(g, all, sc_elements(shares) + sc_elements(first), first);
    type = sc_dense(SCULL_F32, 2, (int64_t[]){rows, width});
    dx[WEIGHTS] = scull_matmul(g, sc_flipped(g, sc_reshape(g, dx[SHARES], rows, SC_LSTM * width)),
                               part_at(g, record, sc_elements(&n->type), &type));
}

static sc_node *states_decompose(scull_graph *g, const sc_node *n) {
    return part_at(g, n->in[RECORD], 0, &n->type);
}

/* The start of the kernel's record. The gradient goes through this, and so has only its size. */
static const sc_op states_op = {
    .name = "lstm_states", .gradient = states_gradient, .decompose = states_decompose};

bool sc_is_one_kernel(const scull_graph *g, const sc_cell *k, const sc_node *x) {
    enum { FEWEST_STEPS = 4, MOST_WIDTH = 256 }; /* whose weights stay in a core's cache */
    return g->has_lstm && k->kind == SC_LSTM && !k->squash && !k->peepholes && !k->couples_gates &&
           x->type.dtype == SCULL_F32 && x->type.shape[0] >= FEWEST_STEPS && x->type.shape[1] &&
           k->width && k->width <= MOST_WIDTH;
}

/* [samples, steps, ...] in the order in which the cell takes the steps, and back. */
static sc_node *in_turn(scull_graph *g, const sc_cell *k, sc_node *x) {
    return k->goes_back ? scull_slice(g, x, 1, -1, INT64_MIN, -1) : x;
}

sc_node *sc_lstm_in_one_kernel(scull_graph *g, sc_cell *k, sc_node *x, sc_node *input_weights,
                               sc_node *bias, sc_node *lengths) {
    int64_t steps = x->type.shape[0], samples = x->type.shape[1];
    sc_node *goes_on = scull_full(g, SCULL_BOOL, 2, (int64_t[]){samples, steps}, 1);
    if (lengths) goes_on = scull_less(g, sc_index_along(g, &goes_on->type, 1), lengths);
    x = in_turn(g, k, scull_transpose(g, x, 0, 1));
    sc_request request = {&states_op, .in = {sc_flipped(g, k->weights), in_turn(g, k, goes_on),
                                             scull_add(g, scull_matmul(g, x, input_weights), bias),
                                             k->h, k->memory}};
    for (int gate = 0; gate < SC_LSTM; gate++)
        request.attrs.ints[sc_pytorchs_gate(SC_LSTM, gate)] =
            k->is_pytorchs ? sc_pytorchs_gate(SC_LSTM, gate) : gate;
    scull_operand type = sc_dense(SCULL_F32, 3, (int64_t[]){samples, steps + 1, k->width});
    request.type = &type;
    request.in[RECORD] = record_of(g, request.in, request.attrs, g->is_training);
    sc_node *states = sc_add_request(g, &request);
    k->h = sc_reshape(g, sc_part_of(g, states, 1, steps - 1, 1), samples, k->width);
    k->memory = sc_reshape(g, sc_part_of(g, states, 1, steps, 1), samples, k->width);
    sc_node *y = in_turn(g, k, sc_part_of(g, states, 1, 0, steps));
    if (lengths) y = sc_zero_unless(g, sc_insert_axis(g, goes_on, 2), y);
    return scull_transpose(g, y, 0, 1);
}
