/* Products and convolutions of seeded shapes, around the edges of the CPU's tiles and blocks, agree
 * with the reference, and give the same bits on another path and thread count. SCULL_TEST_GRAPHS
 * and SCULL_TEST_SEED are as for test_random_graphs. */
#include "support/cases.h"
#include "support/fixture.h"

#include <inttypes.h>

enum { MOST_WORK = 3 << 20 }; /* multiply-adds */

static int64_t pick(sc_rng *rng, int count, const int64_t *choices) {
    return choices[sc_rng_below(rng, count)];
}
#define PICK(rng, ...) pick(rng, SHAPE(__VA_ARGS__))

static int64_t dim(sc_rng *rng) {
    int64_t edge = PICK(rng, 1, 1, 6, 8, 16, 32, 48, 64, 144, 160, 256, 320, 640, 2048);
    return edge + PICK(rng, 0, 0, 0, 0, -1, 1, 2, 3, 4, 16);
}

/* Each gives the work. */
typedef int64_t drawer(sc_rng *rng, sc_case *row, case_input inputs[2]);

static int64_t draw_matmul(sc_rng *rng, sc_case *row, case_input inputs[2]) {
    int64_t samples = PICK(rng, 1, 1, 2, 3), rows = dim(rng), depth = dim(rng);
    int64_t columns = dim(rng);
    inputs[0] = (case_input){3, .shape = {samples, rows, depth}};
    inputs[1] = (case_input){3, .shape = {PICK(rng, 1, samples), depth, columns}};
    row->binary = scull_matmul;
    return samples * (rows + 8) * (depth + 8) * (columns + 8);
}

/* With the flag, a second kernel takes the result, which the first thus only stores. */
static scull_value *conv(const case_call *c) {
    scull_value *y = scull_conv(c->g, c->in[0], c->in[1], &c->row->window);
    return c->row->flag ? scull_cumsum(c->g, y, 0) : y;
}

static int64_t draw_conv(sc_rng *rng, sc_case *row, case_input inputs[2]) {
    bool in_squares = sc_rng_one_in(rng, 3), is_narrow = !in_squares && sc_rng_one_in(rng, 4);
    int64_t groups = is_narrow ? PICK(rng, 3, 16, 17, 48, 272) : PICK(rng, 1, 1, 1, 2);
    int64_t channels = in_squares ? PICK(rng, 16, 16, 32, 80) : PICK(rng, 1, 3, 8, 14, 16, 40, 150);
    int64_t filters = PICK(rng, in_squares ? 16 : 1, in_squares ? 16 : 7, 16, 19, 32, 65, 272);
    if (is_narrow) channels = filters = PICK(rng, 1, 1, 2, 4);
    case_input x = {4, .shape = {PICK(rng, 1, 2, 5), groups * channels}};
    case_input w = {4, .shape = {groups * filters, channels}};
    scull_window *window = &row->window;
    *window = (scull_window){.size = sizeof *window, .groups = groups};
    int64_t work = x.shape[0] * groups * channels * filters;
    int64_t most_padding = PICK(rng, 0, 1, 2), most_taps = PICK(rng, 1, 3, 5);
    for (int i = 0; i < 2; i++) {
        int64_t taps = in_squares ? 3 : 1 + sc_rng_below(rng, most_taps);
        window->stride[i] = in_squares ? 1 : PICK(rng, 1, 1, 2, 3);
        window->dilation[i] = in_squares ? 1 : PICK(rng, 1, 1, 2);
        window->padding[i] = sc_rng_below(rng, most_padding + 1);
        window->padding[2 + i] = sc_rng_below(rng, most_padding + 1);
        w.shape[2 + i] = taps;
        x.shape[2 + i] = (taps - 1) * window->dilation[i] + 1 + sc_rng_below(rng, 24);
        work *= taps * x.shape[2 + i];
    }
    inputs[0] = x, inputs[1] = w;
    row->build = conv;
    row->flag = sc_rng_one_in(rng, 2);
    return work;
}

/* devices: the reference, and the CPU twice. */
static void compare(scull_context *const devices[3], const sc_variant *v, report *r) {
    snapshot results[3];
    for (int i = 0; i < 3; i++) results[i] = sc_run_variant(v, devices[i], 0, r);
    snapshot_compare(&results[1], &results[0], v->flavor->tolerance, r);
    if (snapshot_digest(&results[1], 0) != snapshot_digest(&results[2], 0))
        report_failure(r, "the scalar path on 5 threads gives other bits");
    sc_report_variant(v, 0, r);
    for (int i = 0; i < 3; i++) snapshot_free(&results[i]);
}

static void check_shapes(drawer *draw) {
    scull_context *devices[3] = {open_device("ref", 1), open_device("cpu", 1)};
    scull_options other = {.size = sizeof other, .isa = "scalar", .threads = 5};
    assert_int_equal(scull_open(&other, &devices[2]), SCULL_OK);
    uint64_t first = number_in_environment("SCULL_TEST_SEED", 0),
             count = number_in_environment("SCULL_TEST_GRAPHS", 30);
    int failed = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        char name[48];
        snprintf(name, sizeof name, "SCULL_TEST_SEED=%" PRIu64, seed);
        sc_rng rng = {seed};
        sc_case row = {
            name, .types = PICK(&rng, IN_F32, IN_F32, IN_F32, IN_F16, IN_BF16, IN_BF16, IN_F64)};
        case_input inputs[2];
        row.inputs[0] = &inputs[0], row.inputs[1] = &inputs[1];
        while (draw(&rng, &row, inputs) > MOST_WORK) {
        }
        sc_variant v;
        for (int number = !sc_rng_one_in(&rng, 3); !sc_variant_of(&row, number, &v);) number += 2;
        report r = {0};
        compare(devices, &v, &r);
        if (!passed(&r)) print_error("%.700s\n", r.text), failed++;
    }
    for (int i = 0; i < 3; i++) scull_close(devices[i]);
    assert_int_equal(failed, 0);
}

TEST(matmuls) { check_shapes(draw_matmul); }
TEST(convolutions) { check_shapes(draw_conv); }

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(matmuls), cmocka_unit_test(convolutions)};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
