/* muon.c: Muon, which makes Nesterov's momentum of a matrix nearly orthogonal. It is PyTorch's with
 * adjust_lr_fn="match_rms_adamw". A convolution's weights are a matrix with a row for each filter.
 */
#include "step/optim/optim.h"

#include <math.h>

enum { VELOCITY };
enum { ITERATIONS = 5 };
#define LEAST_NORM 1e-7
#define RMS_OF_ADAMW 0.2

static sc_optimizer_state state(const scull_model_options *options) {
    (void)options;
    return (sc_optimizer_state){{[VELOCITY] = "momentum"}};
}

static sc_node *product(scull_graph *g, sc_node *a, sc_node *b, scull_dtype dtype) {
    return sc_as(g, scull_matmul(g, sc_as(g, a, dtype), sc_as(g, b, dtype)), a->type.dtype);
}

/* Newton-Schulz iterations, which move each singular value near 1. x has no more rows than columns.
 */
static sc_node *orthogonalized(scull_graph *g, sc_node *x, scull_dtype of_products) {
    const double a = 3.4445, b = -4.7750, c = 2.0315;
    sc_node *norm = scull_sqrt(g, scull_sum(g, scull_mul(g, x, x), 0, NULL, false));
    x = scull_div(g, x, scull_maximum(g, norm, sc_like(g, x, LEAST_NORM)));
    for (int i = 0; i < ITERATIONS; i++) {
        sc_node *gram = product(g, x, sc_flipped(g, x), of_products);
        sc_node *squared = sc_times(g, product(g, gram, gram, of_products), c);
        sc_node *change = product(g, scull_add(g, squared, sc_times(g, gram, b)), x, of_products);
        x = scull_add(g, change, sc_times(g, x, a));
    }
    return x;
}

static sc_node *direction(const sc_parameter_update *u, sc_node *gradient) {
    scull_graph *g = u->g;
    const scull_model_options *o = &u->spec->options;
    sc_node *velocity = sc_times(
        g, sc_update_state(u, VELOCITY, o->momentum, 1 - o->momentum, gradient), o->momentum);
    sc_node *x = scull_add(g, sc_times(g, gradient, 1 - o->momentum), velocity);
    /* The momentum is sharded like any state, but each replica orthogonalizes all of it. */
    bool is_part = sc_sharding_at(u->spec, u->index) == SC_BY_ELEMENTS;
    if (is_part) x = sc_gather_parts(g, u->spec, u->index, x);

    const scull_operand *type = &x->type;
    int64_t rows = type->shape[0], columns = sc_dim_product(type, 1, type->rank);
    scull_dtype of_products = o->precision == SCULL_BF16 ? SCULL_BF16 : type->dtype;
    x = sc_reshape(g, x, rows, columns);
    x = rows > columns ? sc_flipped(g, orthogonalized(g, sc_flipped(g, x), of_products))
                       : orthogonalized(g, x, of_products);
    x = sc_times(g, x, RMS_OF_ADAMW * sqrt((double)sc_max(rows, columns)));
    return sc_add_weight_decay(u, is_part ? sc_own_part(g, u->spec, x) : sc_reshape_as(g, x, type));
}

const sc_optimizer_type sc_optimizer_muon = {
    .name = "muon",
    .learning_rate = 3e-3, /* at AdamW's rate, adapters and MLPs learn slower than by AdamW */
    .epsilon = 1e-8,
    .momentum = 0.95,
    .uses_momentum = true,
    .uses_betas = true,
    .steps_like_adamw = true,
    .others = &sc_optimizer_adamw,
    .state = state,
    .direction = direction,
};
