/* recurrent.c: LSTM and GRU, unrolled. The input's share of all steps is one product. */
#include "onnx/translate.h"

enum { X, W, R, B, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };
enum { GRU = 3, LSTM = 4 }; /* their gates */
enum { MOST_STEPS = 1 << 14 };
#define DIRECTIONS "forward|reverse|bidirectional"

/* One direction. */
typedef struct cell {
    sc_onnx_call *call;
    int64_t width;
    sc_onnx_activation functions[3];
    sc_node *weights, *bias; /* on h: [width, gates * width], and for a GRU [gates * width] */
    sc_node *peepholes;      /* [3 * width], or NULL */
    sc_node *h, *memory;     /* [samples, width] */
} cell;

static sc_node *gates_of(scull_graph *g, const cell *k, sc_node *x, int first, int count) {
    return sc_part_of(g, x, x->type.rank - 1, first * k->width, count * k->width);
}

static sc_node *squashed(scull_graph *g, const cell *k, int function, sc_node *x) {
    double limit = sc_onnx_real(k->call, "clip", 0);
    return sc_onnx_activate(g, &k->functions[function],
                            limit > 0 ? sc_clamp(g, x, -limit, limit) : x);
}

static sc_node *lstm_gate(scull_graph *g, const cell *k, sc_node *sums, int gate) {
    sc_node *x = gates_of(g, k, sums, gate, 1);
    if (k->peepholes)
        x = scull_add(g, x, scull_mul(g, gates_of(g, k, k->peepholes, gate, 1), k->memory));
    return squashed(g, k, 0, x);
}

static void lstm_step(scull_graph *g, cell *k, sc_node *x) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    sc_node *sums = scull_add(g, scull_matmul(g, k->h, k->weights), x);
    sc_node *input = lstm_gate(g, k, sums, INPUT);
    sc_node *kept = sc_onnx_int(k->call, "input_forget", 0) ? sc_plus(g, scull_neg(g, input), 1)
                                                            : lstm_gate(g, k, sums, FORGET);
    sc_node *fresh = scull_mul(g, input, squashed(g, k, 1, gates_of(g, k, sums, CANDIDATE, 1)));
    k->memory = scull_add(g, scull_mul(g, kept, k->memory), fresh);
    sc_node *output = lstm_gate(g, k, sums, OUTPUT);
    k->h = scull_mul(g, output, sc_onnx_activate(g, &k->functions[2], k->memory));
}

static sc_node *gru_share(scull_graph *g, const cell *k, sc_node *h, int first, int count) {
    sc_node *y = scull_matmul(g, h, gates_of(g, k, k->weights, first, count));
    return scull_add(g, y, gates_of(g, k, k->bias, first, count));
}

static void gru_step(scull_graph *g, cell *k, sc_node *x) {
    enum { UPDATE, RESET, CANDIDATE };
    bool resets_last = sc_onnx_int(k->call, "linear_before_reset", 0);
    sc_node *own = gru_share(g, k, k->h, 0, resets_last ? 3 : 2), *gates[2];
    for (int i = UPDATE; i <= RESET; i++) {
        gates[i] = gates_of(g, k, x, i, 1);
        gates[i] = squashed(g, k, 0, scull_add(g, gates[i], gates_of(g, k, own, i, 1)));
    }
    own = resets_last ? scull_mul(g, gates[RESET], gates_of(g, k, own, CANDIDATE, 1))
                      : gru_share(g, k, scull_mul(g, gates[RESET], k->h), CANDIDATE, 1);
    sc_node *fresh = squashed(g, k, 1, scull_add(g, own, gates_of(g, k, x, CANDIDATE, 1)));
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

/* An input's part for one direction, which must have that shape; zeros if it is left out. */
static sc_node *operand(scull_graph *g, sc_onnx_call *c, int input, int64_t direction,
                        int64_t directions, scull_operand type) {
    sc_node *x = c->in[input];
    if (!x) return sc_fill(g, &type, 0);
    if ((input == FIRST_H || input == FIRST_C) && sc_onnx_int(c, "layout", 0))
        x = scull_transpose(g, x, 0, 1);
    sc_onnx_need(c,
                 x->type.rank == type.rank + 1 && x->type.shape[0] == directions &&
                     !memcmp(x->type.shape + 1, type.shape, (size_t)type.rank * sizeof(int64_t)),
                 "its input %d is %s, but needs %s for each direction", input,
                 sc_describe(c->in[input]).chars, sc_text_of(&type).chars);
    return sc_as(g, sc_reshape_as(g, sc_part_of(g, x, 0, direction, 1), &type), type.dtype);
}

/* The settings are taken in turn by the functions that have them. */
static void choose_functions(sc_onnx_call *c, int64_t direction, int64_t directions, cell *k) {
    const sc_onnx_attribute *names = sc_onnx_attribute_of(c->node, "activations");
    const sc_onnx_attribute *settings[] = {sc_onnx_attribute_of(c->node, "activation_alpha"),
                                           sc_onnx_attribute_of(c->node, "activation_beta")};
    int64_t each = c->op->variant - 1, used[2] = {0, 0};
    if (!sc_onnx_need(c, !names || (names->texts && names->count == each * directions),
                      "it needs %" PRId64 " activations for each direction", each))
        return;
    for (int64_t i = 0; i < each * (direction + 1); i++) {
        sc_onnx_activation *f = &k->functions[i % each];
        *f = sc_onnx_activation_of(names ? names->texts[i] : i % each ? "Tanh" : "Sigmoid");
        for (int j = 0; j < 2; j++)
            if (j < f->setting_count && settings[j] && settings[j]->reals &&
                used[j] < settings[j]->count)
                f->settings[j] = settings[j]->reals[used[j]++];
    }
}

/* Fills in the cell, and gives the input's share of its gates: [steps, samples, gates * width]. */
static sc_node *start(scull_graph *g, cell *k, sc_node *x, int64_t direction, int64_t directions) {
    sc_onnx_call *c = k->call;
    int64_t all = c->op->variant * k->width;
#define OPERAND(input, ...)                                                                        \
    operand(                                                                                       \
        g, c, input, direction, directions,                                                        \
        sc_dense(x->type.dtype, SC_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__}))
    choose_functions(c, direction, directions, k);
    k->weights = sc_flipped(g, OPERAND(R, all, k->width));
    k->h = OPERAND(FIRST_H, x->type.shape[1], k->width);
    k->memory = OPERAND(FIRST_C, x->type.shape[1], k->width);
    k->peepholes = c->in[PEEPHOLES] ? OPERAND(PEEPHOLES, 3 * k->width) : NULL;
    sc_node *biases = OPERAND(B, 2 * all), *bias = sc_part_of(g, biases, 0, 0, all);
    k->bias = sc_part_of(g, biases, 0, all, all);
    if (c->op->variant == LSTM) bias = scull_add(g, bias, k->bias);
    return scull_add(g, scull_matmul(g, x, sc_flipped(g, OPERAND(W, all, x->type.shape[2]))), bias);
}

/* Gives [steps, 1, samples, width]. Past a sample's length its state stays, and its result is 0. */
static sc_node *unrolled(scull_graph *g, cell *k, sc_node *shares, bool goes_back) {
    sc_onnx_call *c = k->call;
    int64_t count = shares->type.shape[0], samples = shares->type.shape[1];
    sc_node **steps = sc_graph_alloc(g, count, sizeof(sc_node *));
    if (!steps) return shares;
    sc_node *lengths =
        c->in[LENGTHS] ? sc_reshape(g, sc_as(g, c->in[LENGTHS], SCULL_I64), samples, 1) : NULL;
    unstack(g, sc_reshape(g, shares, count * samples, shares->type.shape[2]), count, steps);
    for (int64_t i = 0; i < count && !sc_failed(g); i++) {
        int64_t t = goes_back ? count - 1 - i : i;
        cell old = *k;
        (c->op->variant == LSTM ? lstm_step : gru_step)(g, k, steps[t]);
        steps[t] = k->h;
        if (lengths) {
            sc_node *goes_on = scull_less(g, sc_integer(g, t), lengths);
            steps[t] = sc_zero_unless(g, goes_on, k->h);
            k->h = scull_where(g, goes_on, k->h, old.h);
            k->memory = scull_where(g, goes_on, k->memory, old.memory);
        }
        steps[t] = sc_reshape(g, steps[t], 1, 1, samples, k->width);
    }
    return scull_concat(g, count, steps, 0);
}

static sc_node *recurrent(scull_graph *g, sc_onnx_call *c) {
    scull_dtype dtype = c->in[X]->type.dtype;
    bool samples_lead = sc_onnx_int(c, "layout", 0);
    int way = sc_index_in(DIRECTIONS, sc_onnx_text(c, "direction", "forward"));
    int64_t directions = way == 2 ? 2 : 1, width = c->in[R]->type.shape[2];
    if (!sc_onnx_need_rank(c, c->in[X], 3, 3) || !sc_onnx_need_rank(c, c->in[R], 3, 3))
        return sc_onnx_failed(c);
    sc_node *x = sc_as(g, c->in[X], sc_wide(dtype)), *parts[3][2];
    if (samples_lead) x = scull_transpose(g, x, 0, 1);
    if (!sc_onnx_need(c,
                      x->type.shape[0] > 0 && x->type.shape[0] <= MOST_STEPS &&
                          sc_onnx_int(c, "hidden_size", width) == width,
                      "it needs from 1 to %d steps, and weights of its hidden_size", MOST_STEPS))
        return x;
    for (int64_t d = 0; d < directions; d++) {
        cell k = {.call = c, .width = width};
        parts[0][d] = unrolled(g, &k, start(g, &k, x, d, directions), way == 1 || d == 1);
        parts[1][d] = sc_insert_axis(g, k.h, 0);
        parts[2][d] = sc_insert_axis(g, k.memory, 0);
    }
    for (int i = 0; i < c->op->variant - 1; i++) {
        c->out[i] = sc_as(g, scull_concat(g, directions, parts[i], !i), dtype);
        if (samples_lead)
            c->out[i] =
                scull_permute(g, c->out[i], i ? (int32_t[]){1, 0, 2} : (int32_t[]){2, 0, 1, 3});
    }
    return c->out[0];
}

#define RECURRENT                                                                                  \
    "activation_alpha,activation_beta,activations=" SC_ONNX_ACTIVATIONS                            \
    ",clip,direction=" DIRECTIONS ",hidden_size,layout=0|1,"

const sc_onnx_op sc_onnx_recurrent[] = {
    {"LSTM", 3, 8, RECURRENT "input_forget", .rule = recurrent, .variant = LSTM},
    {"GRU", 3, 6, RECURRENT "linear_before_reset", .rule = recurrent, .variant = GRU},
    {0}};
