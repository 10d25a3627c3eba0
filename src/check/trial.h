/* trial.h: calls on a model that keep their first failure, and copies of its tensors, to compare
 * one run with another. */
#ifndef SC_TRIAL_H
#define SC_TRIAL_H

#include "base/dtype.h"
#include "base/host.h"
#include "check/rng.h"

/* Start as {0}, or with the host that its samples' memory is to come from. */
typedef struct sc_report {
    char text[2048];
    const scull_host *host;
    bool lacks_memory; /* for a sample, which is no fault of a device's */
} sc_report;

static inline bool sc_passed(const sc_report *r) { return !r->text[0]; }
void sc_report_failure(sc_report *r, const char *format, ...) SC_PRINTF(2, 3);
/* If there is a failure, says what was being done. */
void sc_report_during(sc_report *r, const char *format, ...) SC_PRINTF(2, 3);

/* A model whose failing calls go to a report. */
typedef struct sc_trial {
    scull_context *context;
    scull_model *model;
    sc_report *report;
} sc_trial;

/* Makes the call unless something has failed. True if all is still well. */
#define SC_ATTEMPT(t, call) (sc_passed((t)->report) && sc_trial_note(t, #call, call))
bool sc_trial_note(sc_trial *t, const char *call, scull_status status);

/* A dense tensor of any type, held as doubles. */
typedef struct sc_test_tensor {
    char name[96];
    scull_dtype dtype;
    int32_t rank;
    int64_t shape[SCULL_MAX_RANK], count;
    double *values;
    const scull_host *host;
} sc_test_tensor;

/* Zeroed. With no memory it has a count of 0, and the report has failed. */
sc_test_tensor sc_test_tensor_new(sc_report *r, const char *name, scull_dtype dtype, int32_t rank,
                                  const int64_t *shape);
void sc_test_tensor_free(sc_test_tensor *a);
scull_tensor sc_test_tensor_view(const sc_test_tensor *a);
/* Whole numbers for a type that is no float. */
void sc_test_tensor_randomize(sc_test_tensor *a, sc_rng *rng, double low, double high);
void sc_trial_write(sc_trial *t, scull_role role, const sc_test_tensor *a);
/* Zeros in the tensor's present shape; a scalar after a failure. */
sc_test_tensor sc_trial_blank(sc_trial *t, scull_role role, int64_t index);
sc_test_tensor sc_trial_read(sc_trial *t, scull_role role, int64_t index);

/* Start as {0}. */
typedef struct sc_snapshot {
    sc_test_tensor *arrays;
    int count;
} sc_snapshot;

/* It takes the sample over. */
void sc_snapshot_add(sc_snapshot *s, sc_test_tensor a, sc_report *r);
/* Adds every tensor of the role. */
void sc_snapshot_take(sc_snapshot *s, sc_trial *t, scull_role role);
/* Floats may differ by tolerance * (their tensor's largest magnitude + 0.1); others not at all. */
void sc_snapshot_compare(const sc_snapshot *got, const sc_snapshot *wanted, double tolerance,
                         sc_report *r);
void sc_snapshot_free(sc_snapshot *s);

#endif
