/* dropout.c: dropout. No mask is stored: the gradient draws the same numbers again. */
#include "base/float_mode.h"
#include "base/random.h"
#include "graph/ops/ops.h"

#include <math.h>

enum { STREAM, THRESHOLD, AXES }; /* the ints; `real` is the factor for what is kept */

sc_dropout_rule sc_checked_dropout(scull_graph *g, const char *name, const sc_node *x, double p,
                                   const scull_dropout_options *options) {
    scull_dropout_options o;
    if (!sc_checked_name(g, "dropout", name) ||
        !sc_adopt(g, sc_read_sized(g->host, "scull_dropout_options", &o, sizeof o, options)))
        return (sc_dropout_rule){0};
    if (!sc_is_float(x->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE, "dropout '%s': it got %s, but a float type is needed", name,
                  sc_describe(x).chars);
    if (!(p >= 0 && p <= 1))
        sc_refuse(g, SCULL_ERR_USAGE, "dropout '%s': p is %g, but must be from 0 to 1", name, p);
    bool upscales = !o.mode || !strcmp(o.mode, "upscale_in_train");
    if (!upscales && strcmp(o.mode, "downscale_in_infer") != 0 &&
        strcmp(o.mode, "downgrade_in_infer") != 0)
        sc_refuse(g, SCULL_ERR_USAGE,
                  "dropout '%s': the mode is '%s', but must be upscale_in_train or "
                  "downscale_in_infer",
                  name, o.mode);
    uint32_t axes = sc_checked_axes(g, "dropout", x, o.axis_count, o.axes);
    return (sc_dropout_rule){sc_failed(g) ? 0 : p, upscales, axes, sc_stream_of(name)};
}

scull_operand sc_mask_type(const sc_node *x, uint32_t axes) {
    scull_operand type = x->type;
    for (int32_t i = 0; i < type.rank; i++)
        if (!(axes >> i & 1)) type.shape[i] = 1;
    return sc_dense(SCULL_BOOL, type.rank, type.shape);
}

static sc_attributes attributes_of(const sc_dropout_rule *rule) {
    double factor = !rule->upscales ? 1 : rule->p < 1 ? 1 / (1 - rule->p) : 0;
    return (sc_attributes){{rule->stream, (int64_t)floor(rule->p * 65536 + 0.5), rule->axes},
                           factor};
}

static sc_node *kept(scull_graph *g, sc_node *x, const sc_attributes *attrs,
                     sc_node *const key[3]) {
    scull_operand type = sc_mask_type(x, (uint32_t)attrs->ints[AXES]);
    sc_node *draw = sc_random(g, &type, (uint32_t)attrs->ints[STREAM], key[0], key[1], key[2]);
    return scull_less_equal(g, sc_like(g, draw, (double)attrs->ints[THRESHOLD] / 65536), draw);
}

static sc_node *dropout_decompose(scull_graph *g, const sc_node *n) {
    sc_node *mask = kept(g, n->in[0], &n->attrs, n->in + 1);
    return sc_zero_unless(g, mask, sc_times(g, n->in[0], n->attrs.real));
}

/* After a ReLU, the result is positive just where a gradient gets through both. Then nothing is
 * drawn again, and the ReLU's own result need not be kept. */
static void dropout_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    if (g->optimizes && !g->keeps_dropouts && n->in[0]->op == &sc_op_relu)
        dx[0] = sc_where_positive(g, n, sc_times(g, dy, n->attrs.real));
    else
        dx[0] = sc_add(g, n->op, {dy, n->in[1], n->in[2], n->in[3]}, .attrs = n->attrs);
}

const sc_op sc_op_dropout = {
    .name = "dropout", .gradient = dropout_gradient, .decompose = dropout_decompose};

sc_node *sc_dropout(scull_graph *g, sc_node *x, const sc_dropout_rule *rule,
                    sc_node *const key[3]) {
    return sc_add(g, &sc_op_dropout, {x, key[0], key[1], key[2]}, .attrs = attributes_of(rule));
}

sc_node *sc_dropout_mask(scull_graph *g, sc_node *x, const sc_dropout_rule *rule,
                         sc_node *const key[3]) {
    sc_attributes attrs = attributes_of(rule);
    return kept(g, x, &attrs, key);
}

sc_node *sc_dropout_by_mask(scull_graph *g, sc_node *x, const sc_dropout_rule *rule,
                            sc_node *mask) {
    return sc_zero_unless(g, mask, sc_times(g, x, attributes_of(rule).real));
}

sc_node *sc_dropout_evaluating(scull_graph *g, sc_node *x, const sc_dropout_rule *rule) {
    return rule->upscales ? x : sc_times(g, x, 1 - rule->p);
}

/* In a model, the step and the start come from the model's own counters. The samples go first, so
 * that an element's number does not depend on how many there are. */
static sc_node *layer_decompose(scull_graph *g, const sc_node *n) {
    sc_attributes attrs = n->attrs;
    int32_t axis = (int32_t)attrs.ints[SC_SAMPLE_AXIS];
    if (axis >= 0 && !(attrs.ints[AXES] >> axis & 1)) axis = -1;
    attrs.ints[SC_SAMPLE_AXIS] = 0;
    if (axis > 0 && !(attrs.ints[AXES] & 1)) attrs.ints[AXES] ^= 1 | 1 << axis;
    sc_node *x = axis > 0 ? scull_transpose(g, n->in[0], 0, axis) : n->in[0];
    scull_operand mask = sc_mask_type(x, (uint32_t)attrs.ints[AXES]);
    sc_node *start = axis < 0 ? sc_integer(g, 0) : sc_random_start(g, &mask);
    sc_node *step = sc_scalar_variable(g, SC_SLOT_STEP, SCULL_I64);
    x = sc_add(g, &sc_op_dropout, {x, n->in[1], step, start}, .attrs = attrs);
    return axis > 0 ? scull_transpose(g, x, 0, axis) : x;
}

static const sc_op layer_op = {.name = "dropout_layer",
                               .is_per_sample = true,
                               .kind = SC_MACRO,
                               .precision = SC_FOLLOWS,
                               .decompose = layer_decompose};

static void refuse_second_use(scull_graph *g, const char *name, uint32_t stream) {
    for (int64_t i = 0; !sc_failed(g) && i < g->dropouts.count; i++)
        if (g->dropouts.items[i]->attrs.ints[STREAM] == stream)
            sc_refuse(g, SCULL_ERR_USAGE,
                      "dropout '%s': it would draw the same mask as '%s'; give it another name",
                      name, g->dropouts.items[i]->name);
}

scull_value *scull_dropout(scull_graph *g, const char *name, scull_value *x, double p,
                           scull_value *seed, const scull_dropout_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "dropout", x);
    sc_dropout_rule rule = sc_checked_dropout(g, name, x, p, options);
    seed = seed ? sc_checked_integers(g, "dropout", "seeds", seed)
                : sc_scalar_variable(g, SC_SLOT_SEED, SCULL_I64);
    seed = scull_reshape(g, seed, 0, NULL);
    if (rule.p == 0) return x;
    refuse_second_use(g, name, rule.stream);
    sc_node *dropped = sc_add(g, &layer_op, {x, seed}, .attrs = attributes_of(&rule), .name = name);
    if (!sc_failed(g)) (void)SC_APPEND(g, g->dropouts, dropped);
    return scull_if_training(g, dropped, sc_dropout_evaluating(g, x, &rule));
}
