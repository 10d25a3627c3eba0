/* Every CPU path that this processor runs, on 1, 2 and 7 threads, gives the same bits.
 * SCULL_TEST_PATHS, such as "avx2 on *", selects some. */
#include "support/digests.h"
#include "support/fixture.h"

#include <stdlib.h>

typedef struct path {
    const char *isa;
    int threads;
} path;

static digest *wanted; /* of the default path, on one thread */

static int take_digests(void **state) {
    (void)state;
    scull_context *cpu = open_device("cpu", 1);
    report r = {0};
    wanted = test_alloc((size_t)digest_count(), sizeof *wanted);
    for (int i = 0; passed(&r) && i < digest_count(); i++) wanted[i] = digest_of(i, cpu, &r);
    scull_close(cpu);
    assert_passed(&r);
    return 0;
}

static int free_digests(void **state) {
    (void)state;
    free(wanted);
    return 0;
}

static void gives_the_same_bits(void **state) {
    const path *p = *state;
    scull_options options = {.size = sizeof options, .isa = p->isa, .threads = p->threads};
    scull_context *cpu;
    if (scull_open(&options, &cpu) != SCULL_OK) {
        assert_string_not_equal(p->isa, "scalar");
        assert_mentions(scull_error(cpu), p->isa);
        scull_close(cpu);
        skip();
    }
    assert_mentions(scull_device_description(cpu), p->isa);
    report r = {0};
    int different = 0;
    for (int i = 0; passed(&r) && i < digest_count(); i++) {
        if (digest_of(i, cpu, &r).value == wanted[i].value) continue;
        print_error("other bits: %s\n", wanted[i].name);
        different++;
    }
    scull_close(cpu);
    assert_passed(&r);
    assert_int_equal(different, 0);
}

#define ON(isa, threads)                                                                           \
    { isa " on " #threads, gives_the_same_bits, .initial_state = &(path){isa, threads}, }
#define ON_ALL_THREADS(isa) ON(isa, 1), ON(isa, 2), ON(isa, 7)

int main(void) {
    const struct CMUnitTest tests[] = {ON_ALL_THREADS("scalar"), ON_ALL_THREADS("avx2"),
                                       ON_ALL_THREADS("avx512"), ON_ALL_THREADS("avx512bf16"),
                                       ON_ALL_THREADS("neon")};
    cmocka_set_test_filter(getenv("SCULL_TEST_PATHS"));
    return cmocka_run_group_tests(tests, take_digests, free_digests);
}
