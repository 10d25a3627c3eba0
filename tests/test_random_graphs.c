/* Seeded random models train alike with and without the optimizing passes, on the CPU and on the
 * reference. For a longer campaign set SCULL_TEST_GRAPHS (how many) and SCULL_TEST_SEED (the
 * first). With one graph, a failure prints it. */
#include "support/fixture.h"
#include "support/random_graph.h"

#include <inttypes.h>

typedef struct campaign {
    scull_dtype precision;
    double tolerance;
} campaign;

static void compare_runs(scull_context *cpu, scull_context *reference, random_run run,
                         double tolerance, report *r) {
    const struct {
        scull_context *device;
        uint32_t flags;
    } others[] = {
        {cpu, 0},
        /* These take turns. They mostly tell whose fault a failure of the first is. */
        {run.graph_seed % 3 ? cpu : reference,
         (uint32_t[]){0, SCULL_NO_OPTIMIZATION, SCULL_PRIMITIVES_ONLY}[run.graph_seed % 3]}};
    run.flags = SCULL_NO_OPTIMIZATION;
    snapshot wanted = random_graph_train(reference, &run, r);
    report_during(r, "on the reference, not optimized");
    for (int i = 0; passed(r) && i < COUNT(others); i++) {
        run.flags = others[i].flags;
        snapshot got = random_graph_train(others[i].device, &run, r);
        snapshot_compare(&got, &wanted, tolerance, r);
        report_during(r, "with flags %u on %s", run.flags,
                      scull_device_description(others[i].device));
        snapshot_free(&got);
    }
    snapshot_free(&wanted);
}

static void print_graph(scull_context *device, const random_run *run) {
    scull_graph *graph = random_graph(device, run);
    const char *text = scull_graph_text(graph);
    if (text) fputs(text, stderr);
    scull_graph_free(graph);
}

static void graphs_train_alike(void **state) {
    const campaign *c = *state;
    scull_context *cpu = open_device("cpu", 2), *reference = open_device("ref", 1);
    uint64_t first = number_in_environment("SCULL_TEST_SEED", 0),
             count = number_in_environment("SCULL_TEST_GRAPHS", 100);
    uint64_t failed = 0, retried = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        random_run run = {.graph_seed = seed, .data_seed = seed, .precision = c->precision};
        report r = {0}, again = {0};
        compare_runs(cpu, reference, run, c->tolerance, &r);
        if (passed(&r)) continue;
        /* In f32 a value now and then rounds to the other side of a kink. That does not happen
         * again on other data, as a fault would. */
        if (c->precision == SCULL_F32) {
            run.data_seed = ~seed;
            compare_runs(cpu, reference, run, c->tolerance, &again);
            retried++;
            if (passed(&again)) continue;
        }
        print_error("SCULL_TEST_SEED=%" PRIu64 ": %.700s\n", seed, r.text);
        if (count == 1) print_graph(reference, &run);
        failed++;
    }
    scull_close(cpu);
    scull_close(reference);
    assert_int_equal(failed, 0);
    assert_in_range(retried, 0, 1 + count / 100);
}

#define IN(precision, tolerance)                                                                   \
    { #precision, graphs_train_alike, .initial_state = &(campaign){SCULL_##precision, tolerance }, }

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {IN(F64, 1e-10), IN(F32, 2e-4), IN(F16, 2e-2), IN(BF16, 0.1)};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
