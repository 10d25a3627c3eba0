/* snapshot.h: check/trial.h by short names, and what only tests need of it. Needs no cmocka. */
#ifndef TEST_SNAPSHOT_H
#define TEST_SNAPSHOT_H

#include "check/trial.h"
#include "support/rng.h"

#define COUNT SC_COUNT
/* Each gives two arguments: the count, and the array. */
#define SHAPE(...) COUNT(((int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})
#define AXES(...) COUNT(((int32_t[]){__VA_ARGS__})), ((const int32_t[]){__VA_ARGS__})

typedef sc_report report;
typedef sc_trial trial;
typedef sc_test_tensor array; /* its values are freed with `free` */
typedef sc_snapshot snapshot;
#define TRY SC_ATTEMPT
#define passed sc_passed
#define report_failure sc_report_failure
#define report_during sc_report_during
#define is_float sc_is_float
#define array_randomize sc_test_tensor_randomize
#define trial_read sc_trial_read
#define snapshot_take sc_snapshot_take
#define snapshot_compare sc_snapshot_compare
#define snapshot_free sc_snapshot_free

/* Both are zeroed, and end the program if there is no memory. */
void *test_alloc(size_t count, size_t size);
array array_new(const char *name, scull_dtype dtype, int32_t rank, const int64_t *shape);
/* Random values for all inputs: floats within 1 of 0, and integers below `id_limit`. */
void trial_feed(trial *t, test_rng *rng, int64_t id_limit);

void snapshot_add_number(snapshot *s, const char *name, double value);
/* A hash of all shapes and bits, but that all NaNs are alike. */
uint64_t snapshot_digest(const snapshot *s, uint64_t start);

#endif
