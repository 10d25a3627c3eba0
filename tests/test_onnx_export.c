/* test_onnx_export.c: each row of the case table is exported, imported again, and gives the same
 * outputs. With SCULL_EXPORTED, that folder keeps the files for tests/onnx/test_exported.py. */
#include "check/cases.h"
#include "support/fixture.h"

#include <stdlib.h>
#include <unistd.h>

static char scratch[] = "/tmp/scull-export-XXXXXX";

static void put_samples(FILE *file, const char *name, const sc_snapshot *all) {
    for (const sc_test_tensor *a = all->arrays; a < all->arrays + all->count; a++) {
        fprintf(file, "%s ", name ? name : a->name);
        for (int32_t i = 0; i < a->rank; i++) fprintf(file, "%ld ", (long)a->shape[i]);
        fputc(':', file);
        for (int64_t i = 0; i < a->count; i++) fprintf(file, " %.17g", a->values[i]);
        fputc('\n', file);
    }
}

static void keep_values(const char *path, const sc_snapshot *inputs, const sc_snapshot *outputs) {
    char name[600];
    snprintf(name, sizeof name, "%s.txt", path);
    FILE *file = fopen(name, "w");
    assert_non_null(file);
    put_samples(file, NULL, inputs);
    put_samples(file, "y", outputs);
    assert_int_equal(fclose(file), 0);
}

static void import(sc_trial *t, const char *path, const sc_snapshot *inputs) {
    scull_onnx *onnx = NULL;
    scull_graph *graph = scull_graph_new(context);
    scull_onnx_options options = {sizeof options, .keep = SCULL_ONNX_KEEP_BATCH};
    (void)SC_ATTEMPT(t, scull_onnx_open(context, path, &options, &onnx));
    scull_onnx_outputs(graph, onnx);
    (void)SC_ATTEMPT(t, scull_model_new(graph, NULL, &t->model));
    scull_onnx_free(onnx);
    scull_graph_free(graph);
    for (int i = 0; i < inputs->count && sc_passed(t->report); i++)
        if (scull_find(t->model, SCULL_INPUT, inputs->arrays[i].name) >= 0)
            sc_trial_write(t, SCULL_INPUT, &inputs->arrays[i]);
}

/* False if the export was refused for what that opset, or any, lacks. */
static bool round_trip(const sc_variant *v, int64_t opset, const char *path, bool is_kept) {
    sc_report r = {0};
    sc_trial first = {context, .report = &r}, second = first;
    sc_snapshot inputs = {0}, wanted = {0}, got = {0};
    scull_export_options options = {sizeof options, .opset = opset};
    sc_start_variant(&first, v, 0);
    (void)SC_ATTEMPT(&first, scull_forward(first.model));
    scull_status status = scull_onnx_export(first.model, path, &options);
    bool is_refused =
        status == SCULL_ERR_UNSUPPORTED &&
        (strstr(scull_error(context), "needs opset") || strstr(scull_error(context), "random"));
    if (!is_refused && sc_trial_note(&first, "scull_onnx_export", status)) {
        for (int64_t i = 0; i < scull_count(first.model, SCULL_INPUT); i++)
            sc_snapshot_add(&inputs, sc_trial_read(&first, SCULL_INPUT, i), &r);
        sc_snapshot_take(&wanted, &first, SCULL_OUTPUT);
        if (is_kept) keep_values(path, &inputs, &wanted);
        import(&second, path, &inputs);
        (void)SC_ATTEMPT(&second, scull_forward(second.model));
        sc_snapshot_take(&got, &second, SCULL_OUTPUT);
        sc_snapshot_compare(&got, &wanted, v->flavor->tolerance, &r);
    }
    sc_report_variant(v, 0, &r);
    assert_passed(&r);
    sc_snapshot_free(&inputs), sc_snapshot_free(&wanted), sc_snapshot_free(&got);
    scull_model_free(first.model), scull_model_free(second.model);
    return !is_refused;
}

TEST(test_each_case_comes_back) {
    const char *kept = getenv("SCULL_EXPORTED");
    int exported = 0, refused = 0;
    for (const sc_case *row = sc_cases; row < sc_cases + sc_case_count; row++)
        for (int number = 0;
             number < SC_VARIANTS && !row->direct && !row->large && !row->is_internal; number++) {
            sc_variant v;
            char path[512];
            if (!sc_variant_of(row, number, &v) || v.flavor->precision != SCULL_F32 ||
                !(1 << number / 2 & (IN_BOOL | IN_I64 | IN_F32)))
                continue;
            int64_t opset = number % 2 ? 11 : 19; /* the oldest, on views */
            snprintf(path, sizeof path, "%s/%d-%d.onnx", kept ? kept : scratch,
                     (int)(row - sc_cases), number);
            ++*(round_trip(&v, opset, path, kept) ? &exported : &refused);
            if (!kept) remove(path);
        }
    assert_true(exported > 200 && refused < exported / 20);
}

TEST(test_bad_options_are_refused) {
    char path[512];
    snprintf(path, sizeof path, "%s/bad.onnx", scratch);
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(2));
    scull_output(g, "y", scull_neg(g, x));
    scull_output(g, "x", scull_abs(g, x));
    NEW_MODEL(.seed = 0);
#define EXPORT(...)                                                                                \
    scull_onnx_export(model, path,                                                                 \
                      &(scull_export_options){sizeof(scull_export_options), __VA_ARGS__})
    REFUSED(EXPORT(.outputs = NULL), SCULL_ERR_USAGE, "both called 'x'");
    REFUSED(EXPORT(.outputs = "y,z"), SCULL_ERR_USAGE, "'z' is no output");
    REFUSED(EXPORT(.outputs = "y", .opset = 10), SCULL_ERR_USAGE, "from 11");
    REFUSED(EXPORT(.outputs = "y", .metadata = (const char *[]){"key", NULL}), SCULL_ERR_USAGE,
            "'key' needs a value");
    assert_int_not_equal(access(path, F_OK), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {ON_DEVICE(test_each_case_comes_back, "ref"),
                                       ON_DEVICE(test_bad_options_are_refused, "ref")};
    if (!mkdtemp(scratch)) return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(scratch);
    return failures;
}
