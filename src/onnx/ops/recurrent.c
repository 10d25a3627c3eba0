/* recurrent.c: the inputs and attributes of LSTM and GRU, for graph/ops/recurrent.h. */
#include "graph/ops/recurrent.h"

#include "onnx/translate.h"

enum { X, W, R, B, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };
#define DIRECTIONS "forward|reverse|bidirectional"

/* Of one direction. */
typedef struct activations {
    sc_onnx_activation functions[3]; /* by sc_cell_function */
    double clip;
} activations;

static sc_node *squash(scull_graph *g, const void *user, sc_cell_function function, sc_node *x) {
    const activations *a = user;
    if (a->clip > 0 && function != SC_OF_MEMORY) x = sc_clamp(g, x, -a->clip, a->clip);
    return sc_onnx_activate(g, &a->functions[function], x);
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
static void choose_functions(sc_onnx_call *c, int64_t direction, int64_t directions,
                             activations *a) {
    const sc_onnx_attribute *names = sc_onnx_attribute_of(c->node, "activations");
    const sc_onnx_attribute *settings[] = {sc_onnx_attribute_of(c->node, "activation_alpha"),
                                           sc_onnx_attribute_of(c->node, "activation_beta")};
    int64_t each = c->op->variant - 1, used[2] = {0, 0};
    if (!sc_onnx_need(c, !names || (names->texts && names->count == each * directions),
                      "it needs %" PRId64 " activations for each direction", each))
        return;
    for (int64_t i = 0; i < each * (direction + 1); i++) {
        sc_onnx_activation *f = &a->functions[i % each];
        *f = sc_onnx_activation_of(names ? names->texts[i] : i % each ? "Tanh" : "Sigmoid");
        for (int j = 0; j < 2; j++)
            if (j < f->setting_count && settings[j] && settings[j]->reals &&
                used[j] < settings[j]->count)
                f->settings[j] = settings[j]->reals[used[j]++];
    }
}

/* results: the three outputs' parts for that direction. */
static void unroll(scull_graph *g, sc_onnx_call *c, sc_node *x, int64_t direction, int way,
                   sc_node *(*results)[2]) {
    int64_t directions = way == 2 ? 2 : 1, width = c->in[R]->type.shape[2];
    int64_t all = c->op->variant * width;
    activations a = {.clip = sc_onnx_real(c, "clip", 0)};
    sc_cell k = {(sc_cell_kind)c->op->variant,
                 width,
                 .goes_back = way == 1 || direction == 1,
                 .couples_gates = sc_onnx_int(c, "input_forget", 0),
                 .resets_first = !sc_onnx_int(c, "linear_before_reset", 0),
                 .squash =
                     a.clip > 0 || sc_onnx_attribute_of(c->node, "activations") ? squash : NULL,
                 .user = &a};
#define OPERAND(input, ...)                                                                        \
    operand(                                                                                       \
        g, c, input, direction, directions,                                                        \
        sc_dense(x->type.dtype, SC_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__}))
    choose_functions(c, direction, directions, &a);
    k.weights = sc_flipped(g, OPERAND(R, all, width));
    k.h = OPERAND(FIRST_H, x->type.shape[1], width);
    k.memory = OPERAND(FIRST_C, x->type.shape[1], width);
    k.peepholes = c->in[PEEPHOLES] ? OPERAND(PEEPHOLES, 3 * width) : NULL;
    sc_node *both = OPERAND(B, 2 * all), *biases[2];
    for (int i = 0; i < 2; i++) biases[i] = sc_part_of(g, both, 0, i * all, all);
    sc_node *y = sc_unroll(g, &k, x, sc_flipped(g, OPERAND(W, all, x->type.shape[2])), biases,
                           c->in[LENGTHS]);
    results[0][direction] = sc_insert_axis(g, y, 1);
    results[1][direction] = sc_insert_axis(g, k.h, 0);
    results[2][direction] = sc_insert_axis(g, k.memory, 0);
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
                      x->type.shape[0] > 0 && x->type.shape[0] <= SC_MOST_TIME_STEPS &&
                          sc_onnx_int(c, "hidden_size", width) == width,
                      "it needs from 1 to %d steps, and weights of its hidden_size",
                      SC_MOST_TIME_STEPS))
        return x;
    for (int64_t d = 0; d < directions; d++) unroll(g, c, x, d, way, parts);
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
    {"LSTM", 3, 8, RECURRENT "input_forget", .rule = recurrent, .variant = SC_LSTM},
    {"GRU", 3, 6, RECURRENT "linear_before_reset", .rule = recurrent, .variant = SC_GRU},
    {0}};
