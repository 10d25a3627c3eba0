/* Each row of the case table: the CPU against the reference, and gradients against differences.
 * An argument, such as 'conv*', selects rows. */
#include "support/cases.h"
#include "support/fixture.h"

#include <stdlib.h>

static scull_context *cpu, *reference;

static int open_devices(void **state) {
    (void)state;
    cpu = open_device("cpu", 2);
    reference = open_device("ref", 1);
    return 0;
}

static int close_devices(void **state) {
    (void)state;
    scull_close(cpu);
    scull_close(reference);
    return 0;
}

static void print_fault(void *user, const char *name, const char *fault) {
    (void)user, (void)name;
    if (fault) print_error("%.1000s\n", fault);
}

/* For the sanitizers, under which the reference would take minutes for the large rows. The CPU runs
 * each plan that scull_check_device would, and nothing is compared. */
static void run_on_cpu(const sc_case *row, report *r) {
    static const uint32_t flags[] = {0, SCULL_NO_OPTIMIZATION, SCULL_PRIMITIVES_ONLY};
    sc_variant v;
    for (int number = 0; number < SC_VARIANTS; number++)
        for (int i = 0; passed(r) && i < COUNT(flags) && sc_variant_of(row, number, &v); i++) {
            snapshot s = sc_run_variant(&v, cpu, flags[i], r);
            sc_report_variant(&v, flags[i], r);
            snapshot_free(&s);
        }
}

static void row_holds(void **state) {
    report r = {0};
    if (((sc_case *)*state)->large && getenv("SCULL_TEST_NO_LARGE_REF")) {
        run_on_cpu(*state, &r);
        assert_passed(&r);
        return;
    }
    case_check_gradients(*state, reference, &r);
    assert_passed(&r);
    scull_check_options options = {sizeof options, ((sc_case *)*state)->name,
                                   .on_case = print_fault};
    if (scull_check_device(cpu, &options)) fail_msg("%s", scull_error(cpu));
}

static scull_value *square_with_half_its_gradient(scull_graph *graph, scull_value *x) {
    return scull_mul(graph, x, scull_detach(graph, x));
}

static void a_wrong_gradient_is_caught(void **state) {
    (void)state;
    sc_case row = {
        "wrong", IN_F64, {CASE_INPUT(.rank = 0)}, .unary = square_with_half_its_gradient};
    report r = {0};
    case_check_gradients(&row, reference, &r);
    assert_mentions(r.text, "gives a slope of");
}

int main(int argc, char **argv) {
    size_t count = (size_t)sc_case_count + 1;
    struct CMUnitTest *tests = test_alloc(count, sizeof *tests);
    tests[0] = (struct CMUnitTest)cmocka_unit_test(a_wrong_gradient_is_caught);
    for (int i = 0; i < sc_case_count; i++)
        tests[i + 1] =
            (struct CMUnitTest){sc_cases[i].name, row_holds, .initial_state = (void *)&sc_cases[i]};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    int failed = _cmocka_run_group_tests("cases", tests, count, open_devices, close_devices);
    free(tests);
    return failed != 0;
}
