/* case_runner.c: turns a row of the case table into a model, runs it and checks it. */
#include "support/cases.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct flavor {
    const char *name;
    scull_dtype dtype, precision;
    double tolerance;
} flavor;

/* In the order of the bits of op_case.types. */
static const flavor flavors[] = {
    {"bool", SCULL_BOOL, SCULL_F32, 2e-5},      {"u8", SCULL_U8, SCULL_F32, 2e-5},
    {"i32", SCULL_I32, SCULL_F32, 2e-5},        {"i64", SCULL_I64, SCULL_F32, 2e-5},
    {"f16", SCULL_F16, SCULL_F32, 4e-3},        {"bf16", SCULL_BF16, SCULL_F32, 3e-2},
    {"f32", SCULL_F32, SCULL_F32, 2e-5},        {"f64", SCULL_F64, SCULL_F32, 1e-12},
    {"mixed f16", SCULL_F32, SCULL_F16, 4e-3},  {"mixed bf16", SCULL_F32, SCULL_BF16, 3e-2},
    {"f32 as f64", SCULL_F32, SCULL_F64, 1e-12}};

/* How an operand lies in its input's memory. */
typedef enum view { DENSE, TRANSPOSED, CHANNELS_LAST, SLICED, REVERSED, REPEATED, VIEWS } view;
static const char *const view_names[VIEWS] = {"dense",  "transposed", "channels last",
                                              "sliced", "reversed",   "repeated"};

/* One way to run a row. */
typedef struct variant {
    const op_case *row;
    const flavor *flavor;
    uint64_t seed; /* of the data */
    view views[CASE_MAX_INPUTS];
} variant;

enum { VARIANTS = 2 * COUNT(flavors) };

/* Even numbers are dense, and odd ones have seeded views. False if the row lacks that type. */
static bool variant_of(const op_case *row, int number, variant *v) {
    test_rng rng = {(uint64_t)number};
    for (const char *c = row->name; *c; c++) rng.state = rng_bits(&rng) + (uint8_t)*c;
    *v = (variant){row, &flavors[number / 2], rng_bits(&rng), {DENSE}};
    for (int i = 0; number % 2 && i < CASE_MAX_INPUTS; i++) {
        const case_input *input = &row->inputs[i];
        v->views[i] = input->rank ? (view)rng_below(&rng, VIEWS) : DENSE;
        /* These views need to know an extent. */
        if ((v->views[i] == SLICED && input->shape[input->rank - 1] < 0) ||
            (v->views[i] == REPEATED && input->shape[0] < 0))
            v->views[i] = TRANSPOSED;
    }
    return row->types >> (number / 2) & 1;
}

static void report_variant(const variant *v, uint32_t flags, report *r) {
    report_during(r, "case '%s' in %s, flags %u, views: %s, %s, %s, %s; seed %" PRIu64,
                  v->row->name, v->flavor->name, flags, view_names[v->views[0]],
                  view_names[v->views[1]], view_names[v->views[2]], view_names[v->views[3]],
                  v->seed);
}

/* The axis of the stored input that an operand's axis comes from. */
static int32_t stored_axis(view how, int32_t rank, int32_t axis) {
    if (how == TRANSPOSED) return rank - 1 - axis;
    if (how != CHANNELS_LAST || axis == 0) return axis;
    return axis == 1 ? rank - 1 : axis - 1;
}

static case_input stored_input(const variant *v, int i) {
    case_input operand = v->row->inputs[i], stored = operand;
    int32_t rank = operand.rank;
    for (int32_t axis = 0; axis < rank; axis++)
        stored.shape[stored_axis(v->views[i], rank, axis)] = operand.shape[axis];
    if (v->views[i] == SLICED) stored.shape[rank - 1] = 2 * operand.shape[rank - 1] + 1;
    if (v->views[i] == REPEATED) stored.shape[0] = 1;
    if (!stored.dtype) stored.dtype = v->flavor->dtype;
    return stored;
}

static void with_unknowns(scull_graph *g, case_input *input) {
    for (int32_t axis = 0; axis < input->rank; axis++) {
        char name[32];
        snprintf(name, sizeof name, "extent%" PRId64, input->shape[axis]);
        if (input->shape[axis] < 0) input->shape[axis] = scull_unknown(g, name);
    }
}

static const char *const input_names[CASE_MAX_INPUTS] = {"a", "b", "c", "d"};

static scull_value *add_operand(scull_graph *g, const variant *v, int i) {
    case_input operand = v->row->inputs[i], stored = stored_input(v, i);
    with_unknowns(g, &operand);
    with_unknowns(g, &stored);
    scull_value *x = scull_input(g, input_names[i], stored.dtype, stored.rank, stored.shape);
    int32_t order[SCULL_MAX_RANK];
    for (int32_t axis = 0; axis < operand.rank; axis++)
        order[axis] = stored_axis(v->views[i], operand.rank, axis);
    switch (v->views[i]) {
    case DENSE: return x;
    case SLICED: return scull_slice(g, x, -1, 1, INT64_MAX, 2);
    case REVERSED: return scull_slice(g, x, -1, INT64_MAX, INT64_MIN, -1);
    case REPEATED: return scull_broadcast(g, x, operand.rank, operand.shape);
    default: return scull_permute(g, x, order);
    }
}

static scull_value *apply(const case_call *call) {
    const op_case *row = call->row;
    if (row->unary) return row->unary(call->g, call->in[0]);
    if (row->binary) return row->binary(call->g, call->in[0], call->in[1]);
    if (row->along) return row->along(call->g, call->in[0], row->axis);
    if (row->build) return row->build(call);
    int32_t axes[SCULL_MAX_RANK];
    for (int32_t i = 0; i < row->count; i++) axes[i] = (int32_t)row->ints[i];
    return row->reduce(call->g, call->in[0], row->count, row->count ? axes : NULL, row->flag);
}

/* Random weights, since a plain sum hides faults: softmax's has no gradient at all. */
static void minimize_weighted_sum(scull_graph *g, scull_value *y) {
    int64_t shape[SCULL_MAX_RANK];
    int32_t rank = scull_rank_of(g, y);
    for (int32_t axis = 0; axis < rank; axis++) shape[axis] = scull_extent_of(g, y, axis);
    scull_dtype wide = scull_dtype_of(g, y) == SCULL_F64 ? SCULL_F64 : SCULL_F32;
    scull_value *weights = scull_uniform(g, "loss weights", wide, rank, shape, -1, 1);
    scull_value *weighted = scull_mul(g, scull_cast(g, y, wide), weights);
    scull_minimize(g, scull_sum(g, weighted, 0, NULL, false), NULL);
}

static void write_input(trial *t, const variant *v, int i, test_rng *rng) {
    static const double specials[] = {NAN, INFINITY, -INFINITY, 0, -0.0};
    case_input in = stored_input(v, i);
    for (int32_t axis = 0; axis < in.rank; axis++) in.shape[axis] = llabs(in.shape[axis]);
    if (in.low == in.high) {
        in.high = is_float(in.dtype) || in.dtype == SCULL_BOOL ? 2 : 12;
        in.low = in.dtype == SCULL_BOOL || in.dtype == SCULL_U8 ? 0 : -in.high;
    }
    array a = array_new(input_names[i], in.dtype, in.rank, in.shape);
    array_randomize(&a, rng, in.low, in.high);
    for (int64_t k = 0; in.special && k < a.count; k++)
        if (rng_one_in(rng, 5)) a.values[k] = specials[rng_below(rng, COUNT(specials))];
    (void)TRY(t, array_write(&a, t->model, SCULL_INPUT));
    free(a.values);
}

/* Layers start with zeros and ones, which hide faults. */
static void randomize_weights(trial *t, test_rng *rng) {
    for (int64_t i = 0; passed(t->report) && i < scull_count(t->model, SCULL_WEIGHT); i++) {
        array a = trial_read(t, SCULL_WEIGHT, i);
        array_randomize(&a, rng, strstr(a.name, "running_var") ? 0.5 : -1, 1);
        (void)TRY(t, array_write(&a, t->model, SCULL_WEIGHT));
        free(a.values);
    }
}

/* Makes t's model and fills it. Returns whether it has a loss. */
static bool start(trial *t, const variant *v, uint32_t flags) {
    scull_graph *g = scull_graph_new(t->context);
    case_call call = {g, v->row, v->flavor->dtype, {NULL}};
    int inputs = 0;
    for (; inputs < CASE_MAX_INPUTS && v->row->inputs[inputs].present; inputs++)
        call.in[inputs] = add_operand(g, v, inputs);
    scull_value *y = apply(&call);
    scull_output(g, "y", y);
    bool has_loss = is_float(scull_dtype_of(g, y)) && !v->row->no_gradient;
    if (has_loss) minimize_weighted_sum(g, y);
    for (int i = 0; has_loss && i < inputs; i++)
        if (is_float(stored_input(v, i).dtype))
            scull_want_gradient(g, scull_lookup(g, input_names[i]));

    scull_model_options options = {.size = sizeof options,
                                   .seed = v->seed,
                                   .flags = flags,
                                   .precision = v->flavor->precision,
                                   .rate = 0x1p-10,
                                   .loss_scale = v->flavor->precision == SCULL_F16 ? 4 : 0};
    (void)TRY(t, scull_model_new(g, &options, &t->model));
    scull_graph_free(g);
    test_rng rng = {v->seed};
    for (int i = 0; i < inputs; i++) write_input(t, v, i, &rng);
    randomize_weights(t, &rng);
    return has_loss;
}

static snapshot run(const variant *v, scull_context *context, uint32_t flags, report *r) {
    snapshot s = {0};
    trial t = {context, NULL, r};
    bool has_loss = start(&t, v, flags);
    if (TRY(&t, scull_forward(t.model))) snapshot_take(&s, &t, SCULL_OUTPUT);
    if (has_loss && TRY(&t, scull_backward(t.model, NULL))) {
        snapshot_take(&s, &t, SCULL_OUTPUT);
        snapshot_take(&s, &t, SCULL_GRADIENT);
        if (scull_count(t.model, SCULL_WEIGHT) && TRY(&t, scull_step(t.model, NULL)))
            snapshot_take(&s, &t, SCULL_WEIGHT);
    }
    scull_model_free(t.model);
    return s;
}

void case_compare(const op_case *row, scull_context *device, scull_context *reference, report *r) {
    static const uint32_t flags[] = {0, SCULL_NO_OPTIMIZATION, SCULL_PRIMITIVES_ONLY};
    for (int number = 0; passed(r) && number < VARIANTS; number++) {
        variant v;
        if (!variant_of(row, number, &v)) continue;
        snapshot wanted = run(&v, reference, SCULL_NO_OPTIMIZATION, r);
        report_during(r, "on the reference");
        report_variant(&v, SCULL_NO_OPTIMIZATION, r);
        for (int i = 0; passed(r) && i < COUNT(flags); i++) {
            snapshot got = run(&v, device, flags[i], r);
            snapshot_compare(&got, &wanted, v.flavor->tolerance, r);
            report_variant(&v, flags[i], r);
            snapshot_free(&got);
        }
        snapshot_free(&wanted);
    }
}

uint64_t case_digest(const op_case *row, scull_context *device, report *r) {
    uint64_t digest = 0;
    for (int number = 0; passed(r) && number < VARIANTS; number++) {
        variant v;
        if (!variant_of(row, number, &v)) continue;
        snapshot s = run(&v, device, 0, r);
        digest = snapshot_digest(&s, digest);
        report_variant(&v, 0, r);
        snapshot_free(&s);
    }
    return digest;
}

/* The loss with the tensor at origin + distance * direction, where it then stays. */
static double loss_at(trial *t, scull_role role, const array *origin, const array *direction,
                      double distance) {
    array moved = array_new(origin->name, origin->dtype, origin->rank, origin->shape);
    for (int64_t i = 0; i < moved.count; i++)
        moved.values[i] = origin->values[i] + distance * direction->values[i];
    scull_result result = {.size = sizeof result};
    (void)TRY(t, array_write(&moved, t->model, role));
    (void)TRY(t, scull_backward(t->model, &result));
    free(moved.values);
    return result.loss;
}

/* Along a random direction, in which an error in any one element shows. */
static void check_slope(trial *t, int64_t index, test_rng *rng) {
    const double step = 1e-6;
    array gradient = trial_read(t, SCULL_GRADIENT, index);
    scull_role role =
        scull_find(t->model, SCULL_INPUT, gradient.name) >= 0 ? SCULL_INPUT : SCULL_WEIGHT;
    array origin = trial_read(t, role, scull_find(t->model, role, gradient.name));
    array direction = array_new("", SCULL_F64, gradient.rank, gradient.shape);
    array_randomize(&direction, rng, -1, 1);

    double slope = 0, scale = 1;
    for (int64_t i = 0; i < gradient.count; i++) {
        slope += gradient.values[i] * direction.values[i];
        scale += fabs(gradient.values[i] * direction.values[i]);
    }
    double ahead = loss_at(t, role, &origin, &direction, step);
    double behind = loss_at(t, role, &origin, &direction, -step);
    double loss = loss_at(t, role, &origin, &direction, 0);
    double measured = (ahead - behind) / (2 * step);
    if (!(fabs(measured - slope) <= 1e-7 * (scale + fabs(loss))))
        report_failure(t->report, "the gradient of '%s' gives a slope of %.12g, but it is %.12g",
                       gradient.name, slope, measured);
    free(gradient.values);
    free(origin.values);
    free(direction.values);
}

void case_check_gradients(const op_case *row, scull_context *device, report *r) {
    for (int number = 0; passed(r) && !row->large && number < VARIANTS; number++) {
        variant v;
        if (!variant_of(row, number, &v)) continue;
        if (v.flavor->dtype != SCULL_F64 && v.flavor->precision != SCULL_F64) continue;
        trial t = {device, NULL, r};
        test_rng rng = {~v.seed};
        if (start(&t, &v, 0) && TRY(&t, scull_backward(t.model, NULL)))
            for (int64_t i = 0; passed(r) && i < scull_count(t.model, SCULL_GRADIENT); i++)
                check_slope(&t, i, &rng);
        report_variant(&v, 0, r);
        scull_model_free(t.model);
    }
}
