/* tensors.h: tensors for the tests of the direct calls. Each lies among guard bytes, in a layout
 * drawn at random, and lasts until its test ends. Then its guards are checked. */
#ifndef TEST_TENSORS_H
#define TEST_TENSORS_H

#include "support/fixture.h"

extern test_rng rng;       /* starts anew in each test */
extern bool mixes_layouts; /* true at first; false makes tensors dense */
extern const scull_dtype floats[4], numbers[6];

int tensors_teardown(void **state);
/* Checks and frees all tensors so far. */
void free_tensors(void);
#define DIRECT_ON(name, device)                                                                    \
    { #name " on " device, name, fixture_setup, tensors_teardown, (void *)(device) }
#define DIRECT(name) DIRECT_ON(name, "ref"), DIRECT_ON(name, "cpu")

/* Filled with 7. */
scull_tensor *blank(scull_dtype dtype, int32_t rank, const int64_t *shape);
scull_tensor *blank_like(scull_dtype dtype, const scull_tensor *model_tensor);
scull_tensor *copy_as(scull_dtype dtype, const scull_tensor *t);
scull_tensor *with_values(scull_tensor *t, int count, const double *values);
scull_tensor *randomized(scull_tensor *t, double low, double high);
/* Of any rank, with up to `most` elements; now and then with none. */
scull_tensor *of_any_shape(scull_dtype dtype, int64_t most);
#define VECTOR(dtype, ...)                                                                         \
    with_values(blank(dtype, SHAPE(COUNT(((double[]){__VA_ARGS__})))), VALUES(__VA_ARGS__))
#define SCALAR(dtype, value) with_values(blank(dtype, NOTHING), VALUES(value))
/* Gives two arguments: the count, and the array. */
#define LIST(...) COUNT(((scull_tensor[]){__VA_ARGS__})), ((const scull_tensor[]){__VA_ARGS__})

/* Elements are numbered in row-major order. */
int64_t elements(const scull_tensor *t);
double element(const scull_tensor *t, int64_t index);
void set_element(const scull_tensor *t, int64_t index, double value);
/* The number of the element of `narrow` that broadcasts to that element of `wide`. */
int64_t source_of(const scull_tensor *narrow, const scull_tensor *wide, int64_t index);
double rounded(scull_dtype dtype, double value);
/* The step from 1 to the next number; 0 for integers. */
double epsilon_of(scull_dtype dtype);

/* A hash of the bytes of all tensors. */
uint64_t digest_of_tensors(void);

void check_holds(place at, const scull_tensor *t, int count, const double *values);
void check_same(place at, const scull_tensor *got, const scull_tensor *wanted);
#define HOLDS(t, ...) check_holds(HERE, t, VALUES(__VA_ARGS__))
#define assert_same(got, wanted) check_same(HERE, got, wanted)
/* As REFUSED, and no tensor has changed. The call may make no tensor. */
#define DECLINED(call, status, ...)                                                                \
    do {                                                                                           \
        uint64_t digest_before = digest_of_tensors();                                              \
        REFUSED(call, status, __VA_ARGS__);                                                        \
        assert_true(digest_of_tensors() == digest_before);                                         \
    } while (0)

#endif
