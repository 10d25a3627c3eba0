/* activations.c: activations, softmax and dropout. */
#include "onnx/translate.h"

static sc_node *is_positive(scull_graph *g, sc_node *x) {
    return scull_less(g, sc_like(g, x, 0), x);
}

static sc_node *leaky(scull_graph *g, sc_node *x, sc_node *slope) {
    sc_node *sloped = scull_mul(g, x, slope);
    return scull_where(g, is_positive(g, x), x, sloped);
}

/* min(x, 0), whose exponential cannot overflow. At 0 the gradient passes. */
static sc_node *negative_part(scull_graph *g, sc_node *x) {
    return sc_zero_unless(g, scull_not(g, is_positive(g, x)), x);
}

static sc_node *elu(scull_graph *g, sc_node *x, double alpha) {
    sc_node *low = negative_part(g, x), *t = scull_tanh(g, sc_times(g, low, 0.5));
    /* exp(x) - 1 = 2t / (1 - t), which does not cancel near 0. */
    low = scull_div(g, t, scull_sub(g, sc_like(g, x, 1), t));
    low = sc_times(g, low, 2 * alpha);
    return scull_where(g, is_positive(g, x), x, low);
}

static sc_node *softplus(scull_graph *g, sc_node *x) {
    sc_node *high = scull_relu(g, x), *minus_size = scull_sub(g, negative_part(g, x), high);
    return scull_add(g, high, scull_log1p(g, scull_exp(g, minus_size)));
}

enum {
    RELU,
    TANH,
    SIGMOID,
    SOFTSIGN,
    SOFTPLUS,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    AFFINE,
    SCALED_TANH,
    HARD_SIGMOID
};

/* In the order of SC_ONNX_ACTIVATIONS, with the defaults of those that they take. */
static const sc_onnx_activation defaults[] = {{RELU, 0, {0}},
                                              {TANH, 0, {0}},
                                              {SIGMOID, 0, {0}},
                                              {SOFTSIGN, 0, {0}},
                                              {SOFTPLUS, 0, {0}},
                                              {LEAKY_RELU, 1, {0.01f}},
                                              {THRESHOLDED_RELU, 1, {1}},
                                              {ELU, 1, {1}},
                                              {AFFINE, 2, {1, 0}},
                                              {SCALED_TANH, 2, {1, 1}},
                                              {HARD_SIGMOID, 2, {0.2f, 0.5}}};

sc_onnx_activation sc_onnx_activation_of(const char *name) {
    return defaults[sc_max(sc_index_in(SC_ONNX_ACTIVATIONS, name), 0)];
}

sc_node *sc_onnx_activate(scull_graph *g, const sc_onnx_activation *f, sc_node *x) {
    double alpha = f->settings[0], beta = f->settings[1];
    switch (f->kind) {
    case RELU: return scull_relu(g, x);
    case TANH: return scull_tanh(g, x);
    case SIGMOID: return scull_sigmoid(g, x);
    case SOFTSIGN: return scull_div(g, x, sc_plus(g, scull_abs(g, x), 1));
    case SOFTPLUS: return softplus(g, x);
    case LEAKY_RELU: return leaky(g, x, sc_like(g, x, alpha));
    case THRESHOLDED_RELU: return sc_zero_unless(g, scull_less(g, sc_like(g, x, alpha), x), x);
    case ELU: return elu(g, x, alpha);
    case AFFINE: return sc_plus(g, sc_times(g, x, alpha), beta);
    case SCALED_TANH: return sc_times(g, scull_tanh(g, sc_times(g, x, beta)), alpha);
    default: return sc_clamp(g, sc_plus(g, sc_times(g, x, alpha), beta), 0, 1);
    }
}

static sc_node *by_name(scull_graph *g, sc_onnx_call *c, sc_node *x) {
    sc_onnx_activation f = sc_onnx_activation_of(c->op->name);
    f.settings[0] = sc_onnx_real(c, "alpha", f.settings[0]);
    f.settings[1] = sc_onnx_real(c, "beta", f.settings[1]);
    return sc_onnx_activate(g, &f, x);
}

enum { NAMED, SELU, MISH, HARD_SWISH, SWISH, GELU };

static sc_node *activated(scull_graph *g, sc_onnx_call *c, sc_node *x) {
    switch (c->op->variant) {
    case NAMED: return by_name(g, c, x);
    case SELU:
        x = elu(g, x, sc_onnx_real(c, "alpha", 1.67326319217681884765625));
        return sc_times(g, x, sc_onnx_real(c, "gamma", 1.05070102214813232421875));
    case MISH: return scull_mul(g, x, scull_tanh(g, softplus(g, x)));
    case HARD_SWISH:
        return scull_mul(g, x, sc_clamp(g, sc_plus(g, sc_times(g, x, 1.0 / 6), 0.5), 0, 1));
    case SWISH:
        if (sc_onnx_real(c, "alpha", 1) == 1) return scull_silu(g, x);
        return scull_mul(g, x, scull_sigmoid(g, sc_times(g, x, sc_onnx_real(c, "alpha", 1))));
    default:
        return (strcmp(sc_onnx_text(c, "approximate", "none"), "tanh") ? scull_gelu
                                                                       : scull_gelu_tanh)(g, x);
    }
}

/* A 16-bit one is rounded once. */
static sc_node *activation(scull_graph *g, sc_onnx_call *c) {
    scull_dtype dtype = c->in[0]->type.dtype;
    return sc_as(g, activated(g, c, sc_as(g, c->in[0], sc_wide(dtype))), dtype);
}

static sc_node *parametric_relu(scull_graph *g, sc_onnx_call *c) {
    return leaky(g, c->in[0], c->in[1]);
}

/* Before opset 13 it is over the axis and all after it. */
static sc_node *softmax(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    bool flattens = c->node->version < 13;
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", flattens ? 1 : -1), x->type.rank);
    sc_node *rows = flattens && axis < x->type.rank - 1 ? scull_flatten(g, x, axis) : x;
    rows = (c->op->variant ? scull_log_softmax : scull_softmax)(g, rows, axis);
    return sc_reshape_as(g, rows, &x->type);
}

/* From opset 12 on, one that is not in training mode never drops. */
static sc_node *dropout(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    bool drops = c->node->version < 12 || (c->in[2] && sc_onnx_element(c, 2, 0) != 0);
    double p = !drops ? 0 : c->in[1] ? sc_onnx_element(c, 1, 0) : sc_onnx_real(c, "ratio", 0.5);
    c->out[1] = scull_full(g, SCULL_BOOL, x->type.rank, x->type.shape, 1);
    if (p != 0 && !c->translation->training && c->in[2] && c->in[2]->source)
        return sc_refuse(g, SCULL_ERR_UNSUPPORTED,
                         "an input asks for training mode, but the model is being evaluated");
    if (p == 0 || !c->translation->training) return x;
    const char *name = c->node->out[0] ? c->node->out[0]->name : c->node->name;
    sc_node *dropped = scull_dropout(g, name, x, p, NULL, NULL);
    if (dropped->op == &sc_op_if_training) dropped = dropped->in[0];
    if (sc_onnx_wants(c, 1) && !sc_failed(g)) /* the same draw, on ones */
        c->out[1] = scull_cast(g,
                               sc_add(g, dropped->op, {sc_fill(g, &x->type, 1), dropped->in[1]},
                                      .attrs = dropped->attrs),
                               SCULL_BOOL);
    return dropped;
}

const sc_onnx_op sc_onnx_activations[] = {
    {"Relu", 1, 1, .rule = activation},
    {"Sigmoid", 1, 1, .rule = activation},
    {"Softplus", 1, 1, .rule = activation},
    {"Softsign", 1, 1, .rule = activation},
    {"LeakyRelu", 1, 1, "alpha", .rule = activation},
    {"ThresholdedRelu", 1, 1, "alpha", .rule = activation},
    {"Elu", 1, 1, "alpha", .rule = activation},
    {"HardSigmoid", 1, 1, "alpha,beta", .rule = activation},
    {"Selu", 1, 1, "alpha,gamma", .rule = activation, .variant = SELU},
    {"Mish", 1, 1, .rule = activation, .variant = MISH},
    {"HardSwish", 1, 1, .rule = activation, .variant = HARD_SWISH},
    {"Swish", 1, 1, "alpha", .rule = activation, .variant = SWISH},
    {"Gelu", 1, 1, "approximate=none|tanh", .rule = activation, .variant = GELU},
    {"PRelu", 2, 2, .rule = parametric_relu},
    {"Softmax", 1, 1, "axis", .rule = softmax},
    {"LogSoftmax", 1, 1, "axis", .rule = softmax, .variant = 1},
    {"Dropout", 1, 3, "ratio,seed", .rule = dropout},
    {0}};
