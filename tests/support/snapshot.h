/* snapshot.h: copies of a model's tensors, to compare one run with another. Needs no cmocka. */
#ifndef TEST_SNAPSHOT_H
#define TEST_SNAPSHOT_H

#include "support/rng.h"

#include <scull/scull.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
/* Each gives two arguments: the count, and the array. */
#define SHAPE(...) COUNT(((int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})
#define AXES(...) COUNT(((int32_t[]){__VA_ARGS__})), ((const int32_t[]){__VA_ARGS__})

/* Keeps the first failure, so that a run needs no check on each line. Start as {0}. */
typedef struct report {
    char text[2048];
} report;

static inline bool passed(const report *r) { return !r->text[0]; }
void report_failure(report *r, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* If there is a failure, says what was being done. */
void report_during(report *r, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A model whose failing calls go to a report. */
typedef struct trial {
    scull_context *context;
    scull_model *model;
    report *report;
} trial;

/* Makes the call unless something has failed. True if all is still well. */
#define TRY(t, call) (passed((t)->report) && trial_note(t, #call, call))
bool trial_note(trial *t, const char *call, scull_status status);

/* A dense tensor of any type, held as doubles. */
typedef struct array {
    char name[96];
    scull_dtype dtype;
    int32_t rank;
    int64_t shape[SCULL_MAX_RANK], count;
    double *values;
} array;

bool is_float(scull_dtype dtype);
/* Zeroed. Ends the program if there is no memory. */
void *test_alloc(size_t count, size_t size);
array array_new(const char *name, scull_dtype dtype, int32_t rank, const int64_t *shape);
/* Whole numbers for a type that is no float. */
void array_randomize(array *a, test_rng *rng, double low, double high);
scull_status array_write(const array *a, scull_model *model, scull_role role);
array trial_read(trial *t, scull_role role, int64_t index);
/* Random values for all inputs: floats within 1 of 0, and integers below `id_limit`. */
void trial_feed(trial *t, test_rng *rng, int64_t id_limit);

/* Start as {0}. */
typedef struct snapshot {
    array *arrays;
    int count;
} snapshot;

/* Adds every tensor of the role. */
void snapshot_take(snapshot *s, trial *t, scull_role role);
void snapshot_add_number(snapshot *s, const char *name, double value);
/* Floats may differ by tolerance * (the tensor's largest magnitude + 0.1); all else must be equal.
 */
void snapshot_compare(const snapshot *got, const snapshot *wanted, double tolerance, report *r);
/* A hash of all shapes and bits, but that all NaNs are alike. */
uint64_t snapshot_digest(const snapshot *s, uint64_t start);
void snapshot_free(snapshot *s);

#endif
