#include "support/fixture.h"

#include <stdlib.h>

scull_context *context;
scull_graph *g;
scull_model *model;
scull_result result;

static scull_model *models[256];
static int model_count;

scull_context *open_device(const char *name, int threads) {
    scull_options options = {.size = sizeof options, .device = name, .threads = threads};
    scull_context *opened;
    if (scull_open(&options, &opened) != SCULL_OK) fail_msg("%s", scull_error(opened));
    return opened;
}

int fixture_setup(void **state) {
    context = open_device(*state, 2);
    result = (scull_result){.size = sizeof result};
    new_graph();
    return 0;
}

int fixture_teardown(void **state) {
    (void)state;
    while (model_count) scull_model_free(models[--model_count]);
    scull_graph_free(g);
    scull_close(context);
    context = NULL, g = NULL, model = NULL;
    return 0;
}

uint64_t number_in_environment(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

void new_graph(void) {
    scull_graph_free(g);
    g = scull_graph_new(context);
}

scull_status try_model(scull_model_options options) {
    assert_in_range(model_count, 0, COUNT(models) - 1);
    model = NULL;
    scull_status status = scull_model_new(g, &options, &model);
    models[model_count++] = model;
    return status;
}

scull_value *constant(scull_dtype dtype, int32_t rank, const int64_t *shape, int count,
                      const double *values) {
    scull_tensor flat = {
        .data = (void *)values, .rank = 1, .dtype = SCULL_F64, .shape = (int64_t[]){count}};
    return scull_reshape(g, scull_cast(g, scull_constant(g, &flat), dtype), rank, shape);
}

void sample_graph(scull_dtype dtype, double w) {
    new_graph();
    scull_value *x = scull_input(g, "x", dtype, 1, (int64_t[]){scull_unknown(g, "samples")});
    scull_value *losses = scull_mul(g, scull_parameter(g, "w", scull_scalar(g, dtype, w)), x);
    scull_output(g, "losses", losses);
    scull_minimize(g, losses, scull_not(g, scull_equal(g, x, scull_scalar(g, dtype, IGNORED))));
}

saved_run save_run(void) {
    saved_run run = {0};
    OK(scull_save(model, NULL, 0, &run.size));
    run.bytes = test_alloc(run.size, 1);
    OK(scull_save(model, run.bytes, run.size, &run.size));
    return run;
}

void load_run(saved_run run) {
    scull_status status = scull_load(model, run.bytes, run.size);
    free(run.bytes);
    OK(status);
}

void put(scull_role role, const char *name, int32_t rank, const int64_t *shape, int count,
         const double *values) {
    scull_tensor_info info = {.size = sizeof info};
    OK(scull_describe(model, role, scull_find(model, role, name), &info));
    array a = array_new(name, info.dtype, rank, shape);
    assert_int_equal(a.count, count);
    for (int i = 0; i < count; i++) a.values[i] = values[i];
    report r = {0};
    sc_trial_write(&(trial){context, model, &r}, role, &a);
    free(a.values);
    assert_passed(&r);
}

array get(scull_role role, const char *name) {
    report r = {0};
    array a = trial_read(&(trial){context, model, &r}, role, scull_find(model, role, name));
    report_during(&r, "reading '%s'", name);
    assert_passed(&r);
    return a;
}

void feed(uint64_t seed, int64_t id_limit) {
    report r = {0};
    trial_feed(&(trial){context, model, &r}, &(test_rng){seed}, id_limit);
    assert_passed(&r);
}

snapshot weights_now(bool with_state) {
    report r = {0};
    trial t = {context, model, &r};
    snapshot s = {0};
    snapshot_take(&s, &t, SCULL_WEIGHT);
    if (with_state) snapshot_take(&s, &t, SCULL_STATE);
    assert_passed(&r);
    return s;
}

void check_report(place at, const report *r) {
    if (passed(r)) return;
    print_error("%.1000s\n", r->text);
    _fail(at.file, at.line);
}

void check_mentions(place at, const char *text, const char *part) {
    report r = {0};
    if (!text || !strstr(text, part))
        report_failure(&r, "\"%s\" is missing from: %s", part, text ? text : "(NULL)");
    check_report(at, &r);
}

void check_status(place at, scull_status got, scull_status wanted, const char *const *mentions) {
    report r = {0};
    if (got != wanted)
        report_failure(&r, "status %d, not %d: %s", got, wanted, got ? scull_error(context) : "");
    check_report(at, &r);
    for (; *mentions; mentions++) check_mentions(at, scull_error(context), *mentions);
}

static bool is_near(double got, double wanted, double tolerance) {
    return isfinite(wanted) ? fabs(got - wanted) <= tolerance
                            : got == wanted || (isnan(got) && isnan(wanted));
}

void check_near(place at, double got, double wanted, double tolerance) {
    report r = {0};
    if (!is_near(got, wanted, tolerance))
        report_failure(&r, "%.17g is not within %g of %.17g", got, tolerance, wanted);
    check_report(at, &r);
}

void check_values(place at, scull_role role, const char *name, double tolerance, int count,
                  const double *values) {
    report r = {0};
    array a = get(role, name);
    if (a.count != count)
        report_failure(&r, "'%s' has %d values, not %d", name, (int)a.count, count);
    for (int i = 0; passed(&r) && i < count; i++)
        if (!is_near(a.values[i], values[i], tolerance * (1 + fabs(values[i]))))
            report_failure(&r, "'%s'[%d] is %.17g, not %.17g", name, i, a.values[i], values[i]);
    free(a.values);
    check_report(at, &r);
}

void check_snapshots(place at, snapshot got, snapshot wanted, double tolerance) {
    report r = {0};
    snapshot_compare(&got, &wanted, tolerance, &r);
    snapshot_free(&got);
    snapshot_free(&wanted);
    check_report(at, &r);
}
