/* runner.c: turns a row of the case table into a model or a direct call, and runs it. */
#include "check/cases.h"

#include "base/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In the order of the bits of sc_case.types. */
static const sc_flavor flavors[] = {
    {"bool", SCULL_BOOL, SCULL_F32, 2e-5},      {"u8", SCULL_U8, SCULL_F32, 2e-5},
    {"i32", SCULL_I32, SCULL_F32, 2e-5},        {"i64", SCULL_I64, SCULL_F32, 2e-5},
    {"f16", SCULL_F16, SCULL_F32, 4e-3},        {"bf16", SCULL_BF16, SCULL_F32, 3e-2},
    {"f32", SCULL_F32, SCULL_F32, 2e-5},        {"f64", SCULL_F64, SCULL_F32, 1e-12},
    {"mixed f16", SCULL_F32, SCULL_F16, 4e-3},  {"mixed bf16", SCULL_F32, SCULL_BF16, 3e-2},
    {"f32 as f64", SCULL_F32, SCULL_F64, 1e-12}};

_Static_assert(SC_VARIANTS == 2 * SC_COUNT(flavors), "two for each flavor");

static const char *const view_names[] = {"dense",  "transposed", "channels last",
                                         "sliced", "reversed",   "repeated"};

/* Even numbers are dense, and odd ones have seeded views. */
bool sc_variant_of(const sc_case *row, int number, sc_variant *v) {
    sc_rng rng = {(uint64_t)number};
    for (const char *c = row->name; *c; c++) rng.state = sc_rng_bits(&rng) + (uint8_t)*c;
    *v = (sc_variant){row, &flavors[number / 2], sc_rng_bits(&rng), {DENSE}};
    for (int i = 0; number % 2 && i < CASE_MAX_INPUTS && row->inputs[i]; i++) {
        const case_input *input = row->inputs[i];
        v->views[i] = input->rank ? (case_view)sc_rng_below(&rng, SC_COUNT(view_names)) : DENSE;
        /* These views need to know a dimension, and what is written cannot repeat. */
        if ((v->views[i] == SLICED && input->shape[input->rank - 1] < 0) ||
            (v->views[i] == REPEATED && (input->shape[0] < 0 || row->direct)))
            v->views[i] = TRANSPOSED;
    }
    return row->types >> (number / 2) & 1;
}

void sc_report_variant(const sc_variant *v, uint32_t flags, sc_report *r) {
    char views[CASE_MAX_INPUTS * 16] = "";
    for (int i = 0; i < CASE_MAX_INPUTS && v->row->inputs[i]; i++)
        snprintf(views + strlen(views), sizeof views - strlen(views), "%s%s", i ? ", " : "",
                 view_names[v->views[i]]);
    sc_report_during(r, "case '%s' in %s, flags %u, views: %s; seed %" PRIu64, v->row->name,
                     v->flavor->name, flags, views, v->seed);
}

/* The axis of the stored input that an operand's axis comes from. */
static int32_t stored_axis(case_view how, int32_t rank, int32_t axis) {
    if (how == TRANSPOSED) return rank - 1 - axis;
    if (how != CHANNELS_LAST || axis == 0) return axis;
    return axis == 1 ? rank - 1 : axis - 1;
}

static case_input stored_input(const sc_variant *v, int i) {
    case_input operand = *v->row->inputs[i], stored = operand;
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
        snprintf(name, sizeof name, "dimension%" PRId64, input->shape[axis]);
        if (input->shape[axis] < 0) input->shape[axis] = scull_unknown(g, name);
    }
}

static const char *const input_names[CASE_MAX_INPUTS] = {"a", "b", "c", "d", "e"};

static scull_value *add_operand(scull_graph *g, const sc_variant *v, int i) {
    case_input operand = *v->row->inputs[i], stored = stored_input(v, i);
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
    const sc_case *row = call->row;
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

static sc_test_tensor draw_input(const sc_variant *v, int i, sc_rng *rng, sc_report *r) {
    static const double specials[] = {NAN, INFINITY, -INFINITY, 0, -0.0};
    case_input in = stored_input(v, i);
    for (int32_t axis = 0; axis < in.rank; axis++) in.shape[axis] = llabs(in.shape[axis]);
    if (in.low == in.high) {
        in.high = sc_is_float(in.dtype) || in.dtype == SCULL_BOOL ? 2 : 12;
        in.low = in.dtype == SCULL_BOOL || in.dtype == SCULL_U8 ? 0 : -in.high;
    }
    sc_test_tensor a = sc_test_tensor_new(r, input_names[i], in.dtype, in.rank, in.shape);
    sc_test_tensor_randomize(&a, rng, in.low, in.high);
    for (int64_t k = 0; in.special && k < a.count; k++)
        if (sc_rng_one_in(rng, 5)) a.values[k] = specials[sc_rng_below(rng, SC_COUNT(specials))];
    return a;
}

/* Layers start with zeros and ones, which hide faults. */
static void randomize_weights(sc_trial *t, sc_rng *rng) {
    for (int64_t i = 0; sc_passed(t->report) && i < scull_count(t->model, SCULL_WEIGHT); i++) {
        sc_test_tensor a = sc_trial_read(t, SCULL_WEIGHT, i);
        sc_test_tensor_randomize(&a, rng, strstr(a.name, "running_var") ? 0.5 : -1, 1);
        sc_trial_write(t, SCULL_WEIGHT, &a);
        sc_test_tensor_free(&a);
    }
}

bool sc_start_variant(sc_trial *t, const sc_variant *v, uint32_t flags) {
    scull_graph *g = scull_graph_new(t->context);
    case_call call = {g, v->row, v->flavor->dtype, {NULL}};
    int inputs = 0;
    for (; inputs < CASE_MAX_INPUTS && v->row->inputs[inputs]; inputs++)
        call.in[inputs] = add_operand(g, v, inputs);
    scull_value *y = apply(&call);
    scull_output(g, "y", y);
    bool has_loss = sc_is_float(scull_dtype_of(g, y)) && !v->row->no_gradient;
    if (has_loss) minimize_weighted_sum(g, y);
    for (int i = 0; has_loss && i < inputs; i++)
        if (sc_is_float(stored_input(v, i).dtype))
            scull_want_gradient(g, scull_lookup(g, input_names[i]));

    scull_model_options options = {.size = sizeof options,
                                   .seed = v->seed,
                                   .flags = flags,
                                   .precision = v->flavor->precision,
                                   .optimizer = v->row->optimizer,
                                   .rate = v->row->optimizer ? 0x1p-3 : 0x1p-10,
                                   .loss_scale = v->flavor->precision == SCULL_F16 ? 4 : 0};
    (void)SC_ATTEMPT(t, scull_model_new(g, &options, &t->model));
    scull_graph_free(g);
    sc_rng rng = {v->seed};
    for (int i = 0; i < inputs; i++) {
        sc_test_tensor a = draw_input(v, i, &rng, t->report);
        sc_trial_write(t, SCULL_INPUT, &a);
        sc_test_tensor_free(&a);
    }
    randomize_weights(t, &rng);
    return has_loss;
}

/* The operand, within the tensor that stores it. strides: [SCULL_MAX_RANK]. */
static scull_tensor view_of(const sc_variant *v, int i, const scull_tensor *stored,
                            int64_t *strides) {
    scull_operand dense = sc_dense(stored->dtype, stored->rank, stored->shape);
    scull_tensor t = *stored;
    int32_t last = t.rank - 1;
    t.shape = v->row->inputs[i]->shape;
    t.strides = strides;
    for (int32_t axis = 0; axis < t.rank; axis++)
        strides[axis] = dense.strides[stored_axis(v->views[i], t.rank, axis)];
    if (v->views[i] != SLICED && v->views[i] != REVERSED) return t;
    int64_t first = v->views[i] == SLICED ? 1 : sc_max(t.shape[last] - 1, 0);
    t.byte_offset += (uint64_t)(first * sc_dtype_bytes(t.dtype));
    strides[last] = v->views[i] == SLICED ? 2 : -1;
    return t;
}

/* Whole tensors are compared, so a write between a view's elements shows. */
static sc_snapshot run_direct(const sc_variant *v, sc_trial *t) {
    sc_snapshot s = {0};
    sc_rng rng = {v->seed};
    scull_tensor *stored[CASE_MAX_INPUTS] = {NULL}, operands[CASE_MAX_INPUTS] = {{0}};
    int64_t strides[CASE_MAX_INPUTS][SCULL_MAX_RANK];
    for (int i = 0; i < CASE_MAX_INPUTS && v->row->inputs[i]; i++) {
        sc_test_tensor a = draw_input(v, i, &rng, t->report);
        scull_tensor values = sc_test_tensor_view(&a);
        if (SC_ATTEMPT(t, scull_tensor_new(t->context, a.dtype, a.rank, a.shape, &stored[i])) &&
            SC_ATTEMPT(t, scull_tensor_copy(t->context, stored[i], &values)))
            operands[i] = view_of(v, i, stored[i], strides[i]);
        sc_snapshot_add(&s, a, t->report);
    }
    (void)SC_ATTEMPT(t, v->row->direct(t->context, v->row, operands));
    for (int i = 0; i < s.count; i++) {
        scull_tensor values = sc_test_tensor_view(&s.arrays[i]);
        (void)SC_ATTEMPT(t, scull_tensor_copy(t->context, &values, stored[i]));
    }
    for (int i = 0; i < CASE_MAX_INPUTS; i++) scull_tensor_free(t->context, stored[i]);
    return s;
}

sc_snapshot sc_run_variant(const sc_variant *v, scull_context *context, uint32_t flags,
                           sc_report *r) {
    sc_snapshot s = {0};
    sc_trial t = {context, NULL, r};
    if (v->row->direct) return run_direct(v, &t);
    bool has_loss = sc_start_variant(&t, v, flags);
    if (SC_ATTEMPT(&t, scull_forward(t.model))) sc_snapshot_take(&s, &t, SCULL_OUTPUT);
    if (has_loss && SC_ATTEMPT(&t, scull_backward(t.model, NULL))) {
        sc_snapshot_take(&s, &t, SCULL_OUTPUT);
        sc_snapshot_take(&s, &t, SCULL_GRADIENT);
        if (scull_count(t.model, SCULL_WEIGHT) && SC_ATTEMPT(&t, scull_step(t.model, NULL)))
            sc_snapshot_take(&s, &t, SCULL_WEIGHT);
    }
    scull_model_free(t.model);
    return s;
}
