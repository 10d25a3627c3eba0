/* recurrent.c: PyTorch's LSTM and GRU, with the samples first. */
#include "graph/ops/recurrent.h"

#include "base/float_mode.h"
#include "nn/parameters.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_LAYERS = 64, MOST_WIDTH = 1 << 24 };

typedef struct stack {
    scull_graph *g;
    const char *op, *name;
    sc_cell_kind kind;
    int64_t width, directions;
    scull_recurrent_options options;
    sc_node *last[SC_LAST_MEMORY + 1][2 * MOST_LAYERS]; /* by result, then layer and direction */
} stack;

/* A layer's and direction's part of a first state, [samples, width]; zeros if there is none. */
static sc_node *first_state(const stack *s, sc_node *all, int64_t index, const sc_node *x) {
    scull_graph *g = s->g;
    int64_t shape[] = {s->options.layers * s->directions, x->type.shape[0], s->width};
    if (!all) return scull_full(g, x->type.dtype, 2, shape + 1, 0);
    all = sc_checked(g, s->op, all);
    scull_operand wanted = sc_dense(x->type.dtype, 3, shape);
    if (all->type.dtype != wanted.dtype || !sc_shapes_fit(&all->type, &wanted) ||
        all->type.shape[0] != shape[0])
        return sc_refuse(g, SCULL_ERR_SHAPE,
                         "%s '%s': a first state is %s, but must be [layers * directions, samples, "
                         "width], %s",
                         s->op, s->name, sc_describe(all).chars, sc_text_of(&wanted).chars);
    return sc_reshape(g, scull_slice(g, all, 0, index, index + 1, 1), all->type.shape[1], s->width);
}

static sc_node *one_direction(stack *s, sc_node *x, int64_t layer, bool goes_back) {
    static const char *const members[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    scull_graph *g = s->g;
    int64_t index = layer * s->directions + goes_back;
    sc_node *in[SC_CELL_INPUTS] = {x, [SC_CELL_LENGTHS] = s->options.lengths};
    for (int i = 0; i < SC_COUNT(members); i++) {
        char member[48];
        snprintf(member, sizeof member, "%s_l%" PRId64 "%s", members[i], layer,
                 goes_back ? "_reverse" : "");
        int64_t shape[] = {s->kind * s->width, i ? s->width : x->type.shape[2]};
        scull_operand type = sc_dense(x->type.dtype, i < 2 ? 2 : 1, shape);
        in[SC_CELL_INPUT_WEIGHTS + i] =
            sc_drawn_weight(g, s->name, member, &type, (double)s->width);
    }
    in[SC_CELL_H] = first_state(s, s->options.hidden, index, x);
    in[SC_CELL_MEMORY] = first_state(s, s->options.cell, index, x);
    for (int i = SC_LAST_H; i <= SC_LAST_MEMORY; i++) {
        if (!(i == SC_LAST_H ? s->options.last_hidden : s->options.last_cell)) continue;
        sc_node *last = sc_recurrent(g, s->kind, goes_back, (sc_cell_result)i, in);
        s->last[i][index] = sc_reshape(g, last, 1, x->type.shape[0], s->width);
    }
    return sc_recurrent(g, s->kind, goes_back, SC_ALL_STEPS, in);
}

static void check(stack *s, sc_node *x) {
    scull_graph *g = s->g;
    scull_recurrent_options *o = &s->options;
    sc_input_width(g, s->op, s->name, x, x->type.rank == 3 ? 2 : -1,
                   "[samples, time steps, features] with known features");
    if (!o->layers) o->layers = 1;
    const char *fault = s->width < 1 || s->width > MOST_WIDTH ? "the width must be from 1 to 2^24"
                        : o->layers < 1 || o->layers > MOST_LAYERS ? "it takes from 1 to 64 layers"
                        : o->dropout != 0 && o->layers == 1
                            ? "dropout goes between layers, so it needs two or more"
                        : s->kind == SC_GRU && (o->cell || o->last_cell) ? "a GRU has no cell state"
                                                                         : NULL;
    if (fault) sc_refuse(g, SCULL_ERR_USAGE, "%s '%s': %s", s->op, s->name, fault);
    if (!o->lengths) return;
    o->lengths = sc_checked_integers(g, s->op, "lengths", o->lengths);
    if (o->lengths->type.rank != 1)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': the lengths are %s, but must be [samples]", s->op,
                  s->name, sc_describe(o->lengths).chars);
}

static sc_node *layers(stack *s, sc_node *x, const scull_recurrent_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    scull_graph *g = s->g;
    const scull_recurrent_options *o = &s->options;
    x = sc_checked(g, s->op, x);
    if (g) {
        scull_status status =
            sc_read_sized(g->host, "scull_recurrent_options", &s->options, sizeof *o, options);
        if (!sc_adopt(g, status)) s->options = (scull_recurrent_options){0};
    }
    check(s, x);
    s->directions = o->bidirectional ? 2 : 1;
    for (int64_t layer = 0; layer < o->layers && !sc_failed(g); layer++) {
        char member[32];
        snprintf(member, sizeof member, "dropout_l%" PRId64, layer);
        if (layer && o->dropout != 0)
            x = scull_dropout(g, sc_member_name(g, s->name, member), x, o->dropout, NULL, NULL);
        sc_node *both[2];
        for (int i = 0; i < s->directions; i++) both[i] = one_direction(s, x, layer, i);
        x = scull_concat(g, s->directions, both, 2);
    }
    int64_t count = sc_failed(g) ? 0 : o->layers * s->directions;
    if (o->last_hidden) *o->last_hidden = scull_concat(g, count, s->last[SC_LAST_H], 0);
    if (o->last_cell) *o->last_cell = scull_concat(g, count, s->last[SC_LAST_MEMORY], 0);
    return sc_checked(g, s->op, x);
}

scull_value *scull_lstm(scull_graph *g, const char *name, scull_value *x, int64_t width,
                        const scull_recurrent_options *options) {
    return layers(&(stack){g, "lstm", name, SC_LSTM, .width = width}, x, options);
}

scull_value *scull_gru(scull_graph *g, const char *name, scull_value *x, int64_t width,
                       const scull_recurrent_options *options) {
    return layers(&(stack){g, "gru", name, SC_GRU, .width = width}, x, options);
}
