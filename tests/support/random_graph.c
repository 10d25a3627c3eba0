/* random_graph.c: grows a graph by random moves, each of which takes a value and gives another.
 * Values stay near 1 in size, so that one tolerance suits them all. C leaves the order of arguments
 * open, so no call has two that draw random numbers. */
#include "support/random_graph.h"

#include <math.h>
#include <stdio.h>

enum { MAX_VALUES = 256 };

typedef struct shape {
    int32_t rank;
    int64_t dims[SCULL_MAX_RANK];
} shape;

typedef struct grower {
    scull_graph *g;
    test_rng rng;
    bool smooth;
    int64_t most_elements; /* in one value */
    int names, count;
    char name[32];
    scull_value *values[MAX_VALUES];
    bool used[MAX_VALUES];
} grower;

typedef scull_value *unary_op(scull_graph *, scull_value *);
typedef scull_value *binary_op(scull_graph *, scull_value *, scull_value *);

static int below(grower *w, int64_t count) { return rng_below(&w->rng, count); }
static bool one_in(grower *w, int count) { return rng_one_in(&w->rng, count); }
static scull_value *number(grower *w, double x) { return scull_scalar(w->g, SCULL_F32, x); }
static scull_value *scaled(grower *w, scull_value *x, double by) {
    return scull_mul(w->g, x, number(w, by));
}
/* Moves x off the places where two roundings of one value could fall on either side of a kink. */
static scull_value *shifted(grower *w, scull_value *x) {
    return scull_add(w->g, x, number(w, rng_real(&w->rng, -0.3, 0.3)));
}

static const char *fresh_name(grower *w, const char *kind) {
    snprintf(w->name, sizeof w->name, "%s%d", kind, w->names++);
    return w->name;
}

static shape shape_of(grower *w, scull_value *x) {
    shape s = {scull_rank_of(w->g, x), {0}};
    for (int32_t i = 0; i < s.rank; i++) s.dims[i] = scull_extent_of(w->g, x, i);
    return s;
}

static int64_t elements(shape s) {
    int64_t count = 1;
    for (int32_t i = 0; i < s.rank; i++) count *= s.dims[i];
    return count;
}

/* Few different dimensions, so that values often fit each other. */
static int64_t random_dim(grower *w) {
    static const int64_t dims[] = {1, 2, 3, 3, 4, 4, 5, 8, 8, 16, 17, 37};
    return dims[below(w, COUNT(dims))];
}

static shape random_shape(grower *w, int32_t rank) {
    shape s = {rank, {0}};
    do {
        for (int32_t i = 0; i < rank; i++) s.dims[i] = random_dim(w);
    } while (elements(s) > w->most_elements / 2);
    return s;
}

static scull_value *remember(grower *w, scull_value *x) {
    if (w->count < MAX_VALUES) w->values[w->count++] = x;
    return x;
}

static scull_value *random_values(grower *w, const char *name, shape s) {
    return scull_uniform(w->g, name, SCULL_F32, s.rank, s.dims, -1, 1);
}

static scull_value *parameter(grower *w, shape s) {
    const char *name = fresh_name(w, "parameter");
    return scull_parameter(w->g, name, random_values(w, name, s));
}

static scull_value *leaf(grower *w, shape s) {
    if (one_in(w, 2)) return remember(w, parameter(w, s));
    if (one_in(w, 8)) return random_values(w, fresh_name(w, "noise"), s);
    scull_value *x = scull_input(w->g, fresh_name(w, "input"), SCULL_F32, s.rank, s.dims);
    if (one_in(w, 2)) scull_want_gradient(w->g, x);
    return remember(w, x);
}

static bool broadcasts_to(shape from, shape to) {
    for (int32_t i = 1; i <= from.rank; i++) {
        int64_t dim = from.dims[from.rank - i];
        if (i > to.rank || (dim != 1 && dim != to.dims[to.rank - i])) return false;
    }
    return true;
}

/* A value that broadcasts to s, or has just that shape: an old one if any fits, else a leaf. */
static scull_value *partner(grower *w, shape s, bool exact) {
    for (int tries = 0; tries < 6; tries++) {
        int i = below(w, w->count);
        shape other = shape_of(w, w->values[i]);
        bool fits = !exact && broadcasts_to(other, s);
        if (!fits && elements(other) != elements(s)) continue;
        w->used[i] = true;
        return fits ? w->values[i] : scull_reshape(w->g, w->values[i], s.rank, s.dims);
    }
    for (int32_t i = 0; !exact && i < s.rank; i++)
        if (one_in(w, 3)) s.dims[i] = 1;
    return leaf(w, s);
}

static scull_value *ids_below(grower *w, shape s, int64_t limit) {
    scull_value *ids = scull_input(w->g, fresh_name(w, "ids"), SCULL_I64, s.rank, s.dims);
    scull_value *divisor = scull_scalar(w->g, SCULL_I64, (double)limit);
    return scull_sub(w->g, ids, scull_mul(w->g, scull_div(w->g, ids, divisor), divisor));
}

/* ---- Moves. Each is given a value of rank 1 or more, and its shape ---- */

static scull_value *unary(grower *w, scull_value *x, shape s) {
    static unary_op *const bounded[] = {scull_neg, scull_tanh, scull_erf,
                                        scull_sin, scull_cos,  scull_sigmoid};
    static unary_op *const of_positive[] = {scull_sqrt, scull_log, scull_log1p};
    (void)s;
    if (one_in(w, 10)) return scull_exp(w->g, scull_sin(w->g, x));
    if (!one_in(w, 4)) return bounded[below(w, COUNT(bounded))](w->g, x);
    scull_value *positive = scull_add(w->g, scull_mul(w->g, x, x), number(w, 0.5));
    return of_positive[below(w, COUNT(of_positive))](w->g, positive);
}

static scull_value *binary(grower *w, scull_value *x, shape s) {
    static binary_op *const ops[] = {scull_add, scull_add, scull_sub, scull_mul};
    scull_value *y = partner(w, s, false);
    if (one_in(w, 8)) return scull_div(w->g, x, scull_add(w->g, scull_cos(w->g, y), number(w, 2)));
    binary_op *op = ops[below(w, COUNT(ops))];
    scull_value *z = one_in(w, 2) ? op(w->g, x, y) : op(w->g, y, x);
    return one_in(w, 2) ? z : op == scull_mul ? scull_tanh(w->g, z) : scaled(w, z, 0.5);
}

static scull_value *kink(grower *w, scull_value *x, shape s) {
    if (w->smooth) return x;
    scull_value *a = shifted(w, x);
    switch (below(w, 6)) {
    case 0: return scull_abs(w->g, a);
    case 1: return scull_maximum(w->g, a, partner(w, s, false));
    case 2: return scull_minimum(w->g, partner(w, s, false), a);
    case 3: {
        scull_value *y = partner(w, s, false);
        return scull_where(w->g, scull_less(w->g, a, y), scull_neg(w->g, y), x);
    }
    default: return scull_relu(w->g, a);
    }
}

/* What a simplifier looks for. */
static scull_value *triviality(grower *w, scull_value *x, shape s) {
    scull_graph *g = w->g;
    switch (below(w, 9)) {
    case 0: return scaled(w, x, 1);
    case 1: return scull_add(g, scull_full(g, SCULL_F32, s.rank, s.dims, 0), x);
    case 2: return scull_neg(g, scull_neg(g, x));
    case 3: return scull_cast(g, scull_cast(g, x, SCULL_F64), SCULL_F32);
    case 4: return scull_mul(g, x, scull_detach(g, scull_tanh(g, x)));
    case 5: return scull_if_training(g, x, scull_sin(g, x));
    case 6: return scull_pow(g, scull_tanh(g, x), number(w, 2));
    case 7: return scull_sub(g, number(w, 0), scull_div(g, x, number(w, 3)));
    default: {
        scull_value *ramp = scull_cast(g, scull_iota(g, s.dims[s.rank - 1]), SCULL_F32);
        return scull_mul(g, x, scull_cos(g, ramp));
    }
    }
}

static scull_value *dropout(grower *w, scull_value *x, shape s) {
    int32_t axis = below(w, s.rank);
    scull_dropout_options along_one = {sizeof along_one, NULL, &axis, 1};
    return scull_dropout(w->g, fresh_name(w, "dropout"), x, 0.25, NULL,
                         one_in(w, 3) ? &along_one : NULL);
}

static scull_value *permute(grower *w, scull_value *x, shape s) {
    int32_t order[SCULL_MAX_RANK] = {0};
    for (int32_t i = 0; i < s.rank; i++) {
        int j = below(w, i + 1);
        order[i] = order[j];
        order[j] = i;
    }
    return scull_permute(w->g, x, order);
}

static scull_value *slice(grower *w, scull_value *x, shape s) {
    int32_t axis = below(w, s.rank);
    int64_t start = below(w, (s.dims[axis] + 1) / 2), step = 1 + one_in(w, 3);
    if (one_in(w, 3)) return scull_slice(w->g, x, axis, -1 - start, INT64_MIN, -step);
    return scull_slice(w->g, x, axis, start, start + 1 + below(w, 2 * s.dims[axis]), step);
}

/* Deals the prime factors out to new axes, in order or not. */
static scull_value *reshape(grower *w, scull_value *x, shape s) {
    if (one_in(w, 3)) return scull_flatten(w->g, x, below(w, s.rank));
    shape to = {1 + below(w, 5), {1, 1, 1, 1, 1}};
    int32_t axis = 0;
    for (int32_t i = 0; i < s.rank; i++)
        for (int64_t factor = 2, rest = s.dims[i]; rest > 1; factor++)
            for (; rest % factor == 0; rest /= factor) {
                to.dims[axis] *= factor;
                if (one_in(w, 2)) axis = (axis + 1) % to.rank;
            }
    return scull_reshape(w->g, x, to.rank, to.dims);
}

static scull_value *broadcast(grower *w, scull_value *x, shape s) {
    shape to = {s.rank < 5 ? s.rank + 1 : s.rank, {random_dim(w)}};
    for (int32_t i = 0; i < s.rank; i++)
        to.dims[to.rank - s.rank + i] = s.dims[i] == 1 ? random_dim(w) : s.dims[i];
    return elements(to) > w->most_elements ? x : scull_broadcast(w->g, x, to.rank, to.dims);
}

static scull_value *concat(grower *w, scull_value *x, shape s) {
    if (elements(s) > w->most_elements / 3) return x;
    int32_t axis = below(w, s.rank);
    if (one_in(w, 2)) s.dims[axis] = 1 + below(w, 3);
    scull_value *parts[] = {x, partner(w, s, true), x};
    return scull_concat(w->g, 2 + one_in(w, 3), parts, axis);
}

static scull_value *reduce(grower *w, scull_value *x, shape s) {
    int32_t axes[SCULL_MAX_RANK], count = 0, certain = below(w, s.rank);
    double terms = 1;
    for (int32_t i = 0; i < s.rank; i++) {
        if (i != certain && !one_in(w, 3)) continue;
        axes[count++] = i;
        terms *= (double)s.dims[i];
    }
    bool keep = one_in(w, 2);
    int kind = below(w, w->smooth ? 2 : 4);
    scull_value *y = kind == 0   ? scaled(w, scull_sum(w->g, x, count, axes, keep), 1 / terms)
                     : kind == 1 ? scull_mean(w->g, x, count, axes, keep)
                     : kind == 2 ? scull_max(w->g, x, count, axes, keep)
                                 : scull_min(w->g, x, count, axes, keep);
    return keep && one_in(w, 2) ? scull_sub(w->g, x, remember(w, y)) : y;
}

static scull_value *along_axis(grower *w, scull_value *x, shape s) {
    int32_t axis = below(w, s.rank);
    switch (below(w, 4)) {
    case 0: return scull_softmax(w->g, x, axis);
    case 1: return scaled(w, scull_log_softmax(w->g, x, axis), 0.25);
    case 2: return scaled(w, scull_cumsum(w->g, x, axis), 1 / (double)s.dims[axis]);
    default: {
        shape labels = {0, {0}};
        for (int32_t i = 0; i < s.rank; i++)
            if (i != axis) labels.dims[labels.rank++] = s.dims[i];
        scull_value *ids = ids_below(w, labels, s.dims[axis]);
        return scaled(w, scull_cross_entropy(w->g, x, ids, axis), 0.25);
    }
    }
}

static scull_value *matmul(grower *w, scull_value *x, shape s) {
    int64_t depth = s.dims[s.rank - 1], columns = random_dim(w);
    if (s.rank < 2 || elements(s) / depth * columns > w->most_elements) return x;
    if (one_in(w, 3)) return scull_linear(w->g, fresh_name(w, "linear"), x, columns, one_in(w, 2));
    if (one_in(w, 4) && elements(s) / depth * s.dims[s.rank - 2] <= w->most_elements)
        return scaled(w, scull_matmul(w->g, x, scull_transpose(w->g, x, -1, -2)),
                      1 / (double)depth);
    shape right = one_in(w, 3) ? s : (shape){2, {0}};
    right.dims[right.rank - 2] = depth;
    right.dims[right.rank - 1] = columns;
    if (elements(right) > w->most_elements) return x;
    scull_value *y = scull_matmul(w->g, x, partner(w, right, true));
    return scull_tanh(w->g, scaled(w, y, 1 / sqrt((double)depth)));
}

static scull_window random_window(grower *w, shape image) {
    scull_window window = {.size = sizeof window};
    bool keeps_size = one_in(w, 2);
    for (int i = 0; i < 2; i++) {
        int64_t kernel = keeps_size ? 3 : 1 + below(w, 3);
        window.stride[i] = keeps_size ? 1 : 1 + below(w, 2);
        window.dilation[i] = !keeps_size && image.dims[2 + i] > 4 ? 1 + one_in(w, 3) : 1;
        window.padding[i] = keeps_size ? 1 : below(w, kernel / 2 + 1);
        window.padding[2 + i] = keeps_size ? 1 : below(w, kernel / 2 + 1);
        window.kernel[i] = kernel;
        if (!keeps_size && kernel > image.dims[2 + i])
            window.kernel[i] = 1, window.padding[i] = window.padding[2 + i] = 0;
    }
    return window;
}

static scull_value *window_op(grower *w, scull_value *x, shape s) {
    if (s.rank != 4) {
        s = random_shape(w, 4);
        x = partner(w, s, true);
    }
    scull_window window = random_window(w, s);
    if (one_in(w, 3))
        return w->smooth || one_in(w, 2) ? scull_average_pool(w->g, x, &window)
                                         : scull_max_pool(w->g, x, &window);
    int64_t channels = one_in(w, 2) ? s.dims[1] : random_dim(w);
    if (s.dims[1] > 64 || elements(s) / s.dims[1] * channels > w->most_elements) return x;
    if (one_in(w, 4))
        window.groups = channels == s.dims[1] ? channels : 2 - (channels | s.dims[1]) % 2;
    return scull_conv_layer(w->g, fresh_name(w, "conv"), x, channels, &window, one_in(w, 2));
}

/* A large epsilon, since a small one magnifies the rounding of a constant channel. */
static scull_value *batch_norm(grower *w, scull_value *x, shape s) {
    return s.rank < 2 ? x : scull_batch_norm(w->g, fresh_name(w, "norm"), x, 0.3, 0.25);
}

static scull_value *by_ids(grower *w, scull_value *x, shape s) {
    int32_t axis = below(w, s.rank);
    shape rows = s;
    rows.dims[axis] = random_dim(w);
    if (elements(rows) > w->most_elements) return x;
    scull_value *ids = ids_below(w, (shape){1, {rows.dims[axis]}}, s.dims[axis]);
    if (one_in(w, 2)) return scull_gather(w->g, x, ids, axis);
    return scull_sin(w->g, scull_scatter_add(w->g, x, ids, partner(w, rows, true), axis));
}

/* A table that is looked up once or twice, and may be read whole besides. */
static scull_value *embed(grower *w, scull_value *x, shape s) {
    int64_t rows = 1 + below(w, 40), width = s.dims[--s.rank], padding = 0;
    if (rows * width > w->most_elements) return x;
    char name[32], weight[48];
    snprintf(name, sizeof name, "%s", fresh_name(w, "table"));
    snprintf(weight, sizeof weight, "%s.weight", name);
    scull_embedding_options options = {sizeof options, one_in(w, 3) ? &padding : NULL, 0.5};
    for (int uses = 1 + one_in(w, 3); uses > 0; uses--) {
        scull_value *ids = ids_below(w, s, rows);
        x = scull_add(w->g, x, scull_embedding(w->g, name, ids, rows, width, &options));
    }
    bool may_be_lazy = one_in(w, 3);
    if (one_in(w, 5))
        remember(w, scull_lookup(w->g, weight));
    else if (may_be_lazy)
        scull_set_parameters(w->g, weight, SCULL_PARAMETER_LAZY, 1);
    return x;
}

static scull_value *statistic(grower *w, shape s) {
    const char *name = fresh_name(w, "statistic");
    return scull_statistic(w->g, name, random_values(w, name, s));
}

/* Assignments read old values, even of what the same update overwrites. */
static scull_value *assign(grower *w, scull_value *x, shape s) {
    scull_value *a = statistic(w, s);
    switch (below(w, 5)) {
    case 0: scull_assign(w->g, a, x); break;
    case 1: scull_assign(w->g, a, scaled(w, scull_add(w->g, a, x), 0.5)); break;
    case 2: scull_assign(w->g, a, scull_slice(w->g, a, -1, INT64_MAX, INT64_MIN, -1)); break;
    case 3: scull_assign(w->g, a, remember(w, parameter(w, s))); break;
    default: {
        scull_value *b = statistic(w, s);
        scull_assign(w->g, a, b);
        scull_assign(w->g, b, a);
    }
    }
    return scull_mul(w->g, x, a);
}

static scull_value *(*const moves[])(grower *, scull_value *, shape) = {
    unary,     unary,     unary,      binary,  binary,     binary,     binary, binary,
    kink,      kink,      triviality, dropout, permute,    permute,    slice,  reshape,
    reshape,   broadcast, concat,     reduce,  reduce,     along_axis, matmul, matmul,
    window_op, window_op, batch_norm, by_ids,  triviality, embed,      assign};

static void grow(grower *w) {
    int i = one_in(w, 3) ? below(w, w->count) : w->count - 1;
    scull_value *x = w->values[i];
    w->used[i] = true;
    if (!scull_rank_of(w->g, x)) x = scull_reshape(w->g, x, SHAPE(1));
    /* The same move twice gives common subexpressions, or two dropouts that must stay two. */
    int move = below(w, COUNT(moves)), times = 1 + one_in(w, 8);
    test_rng start = w->rng;
    scull_value *results[2];
    for (int k = 0; k < times; k++) {
        w->rng = start;
        results[k] = moves[move](w, x, shape_of(w, x));
    }
    for (int k = 0; k < times; k++) remember(w, results[k]);
}

scull_graph *random_graph(scull_context *context, const random_run *run) {
    grower w = {.g = scull_graph_new(context),
                .rng = {run->graph_seed},
                .smooth = scull_dtype_size(run->precision) == 2};
    w.most_elements = one_in(&w, 8) ? 40000 : 1500;
    remember(&w, parameter(&w, random_shape(&w, 1 + below(&w, 4))));
    for (int n = 2 + below(&w, w.smooth ? 10 : 30); n > 0; n--) {
        grow(&w);
        if (scull_graph_status(w.g) != SCULL_OK) return w.g;
    }
    scull_value *loss = scull_mean(w.g, scull_cos(w.g, w.values[0]), 0, NULL, false);
    for (int i = 0; i < w.count; i++) {
        scull_value *x = w.values[i];
        bool last = i == w.count - 1;
        if (last || one_in(&w, 6)) scull_output(w.g, fresh_name(&w, "output"), x);
        if (one_in(&w, 40)) scull_output(w.g, fresh_name(&w, "output"), x);
        if (!last && w.used[i] != one_in(&w, 8)) continue;
        /* A sum over the root of the count keeps gradients large enough to be compared. */
        shape s = shape_of(&w, x);
        scull_value *weighted = scull_mul(w.g, x, random_values(&w, fresh_name(&w, "weights"), s));
        scull_value *total = scull_sum(w.g, weighted, 0, NULL, false);
        loss = scull_add(w.g, loss, scaled(&w, total, 1 / sqrt((double)elements(s))));
    }
    scull_minimize(w.g, loss, NULL);
    return w.g;
}

/* Epsilons are large, or a gradient that is zero but for rounding would move its weight. */
static scull_model_options random_options(const random_run *run) {
    test_rng rng = {~run->graph_seed};
    scull_model_options o = {.size = sizeof o,
                             .seed = run->data_seed,
                             .flags = run->flags,
                             .precision = run->precision,
                             .rate = 0.02,
                             .total_steps = 6,
                             .loss_scale = run->precision == SCULL_F16 ? 64 : 0};
    o.optimizer = (scull_optimizer)(rng_below(&rng, 4) % 3);
    o.schedule = (scull_schedule)rng_below(&rng, 3);
    if (o.optimizer != SCULL_SGD) o.epsilon = 0.1;
    if (o.optimizer == SCULL_SGD && rng_one_in(&rng, 2)) o.momentum = 0.9;
    o.nesterov = o.momentum > 0 && rng_one_in(&rng, 2);
    if (rng_one_in(&rng, 3)) o.weight_decay = 0.1;
    if (rng_one_in(&rng, 3)) o.clip_norm = 1;
    return o;
}

snapshot random_graph_train(scull_context *context, const random_run *run, report *r) {
    enum { ID_LIMIT = 100000 };
    snapshot s = {0};
    trial t = {context, NULL, r};
    test_rng data = {run->data_seed};
    scull_result result = {.size = sizeof result};
    scull_model_options options = random_options(run);
    scull_graph *g = random_graph(context, run);
    (void)TRY(&t, scull_model_new(g, &options, &t.model));
    scull_graph_free(g);

    trial_feed(&t, &data, ID_LIMIT);
    if (TRY(&t, scull_backward(t.model, &result))) snapshot_take(&s, &t, SCULL_OUTPUT);
    snapshot_take(&s, &t, SCULL_GRADIENT);
    trial_feed(&t, &data, ID_LIMIT);
    if (TRY(&t, scull_accumulate(t.model, &result))) snapshot_take(&s, &t, SCULL_GRADIENT);
    (void)TRY(&t, scull_update(t.model, &result));
    for (int step = 0; step < 2; step++) {
        if (result.skipped) report_failure(r, "a step was skipped, so the graph tests little");
        snapshot_take(&s, &t, SCULL_WEIGHT);
        trial_feed(&t, &data, ID_LIMIT);
        (void)TRY(&t, scull_step(t.model, &result));
        snapshot_add_number(&s, "the norm of the gradients", result.grad_norm);
        /* The loss is a sum of terms near 1 that may cancel. */
        snapshot_add_number(&s, "the loss + 10", result.loss + 10);
    }
    snapshot_take(&s, &t, SCULL_WEIGHT);
    if (TRY(&t, scull_forward(t.model))) snapshot_take(&s, &t, SCULL_OUTPUT);
    snapshot_take(&s, &t, SCULL_INPUT); /* nothing may have overwritten them */
    scull_model_free(t.model);
    return s;
}
