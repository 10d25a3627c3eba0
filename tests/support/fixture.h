/* fixture.h: short ways to make a model, fill it and check it, for tests that use cmocka. */
#ifndef TEST_FIXTURE_H
#define TEST_FIXTURE_H

#include "support/check.h"
#include "support/snapshot.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A test that is declared with TEST gets a new context and graph. Its models are freed after it. */
extern scull_context *context;
extern scull_graph *g;
extern scull_model *model;  /* the newest */
extern scull_result result; /* for any call to fill */

int fixture_setup(void **state);
int fixture_teardown(void **state);
#define TEST(name) static void name(__attribute__((unused)) void **state)
/* Entries for a list of tests: one for each device. */
#define ON_DEVICE(name, device)                                                                    \
    { #name " on " device, name, fixture_setup, fixture_teardown, (void *)(device) }
#define ON_BOTH(name) ON_DEVICE(name, "ref"), ON_DEVICE(name, "cpu")

scull_context *open_device(const char *name, int threads);
uint64_t number_in_environment(const char *name, uint64_t otherwise);
void new_graph(void);
/* From g. Older models live on until the test ends. */
scull_status try_model(scull_model_options options);
#define OPTIONS(...) ((scull_model_options){.size = sizeof(scull_model_options), __VA_ARGS__})
#define NEW_MODEL(...) OK(try_model(OPTIONS(__VA_ARGS__)))

/* Each gives two arguments, as SHAPE does. */
#define VALUES(...) COUNT(((double[]){__VA_ARGS__})), ((const double[]){__VA_ARGS__})
#define NOTHING 0, NULL

scull_value *constant(scull_dtype dtype, int32_t rank, const int64_t *shape, int count,
                      const double *values);
/* A new graph with one weight "w" under the losses w * x, so that each sample x is its own
 * gradient. A sample equal to IGNORED does not count. */
void sample_graph(scull_dtype dtype, double w);
#define IGNORED SCULL_IGNORED_LABEL
#define SAMPLES(...)                                                                               \
    put(SCULL_INPUT, "x", SHAPE(COUNT(((double[]){__VA_ARGS__}))), VALUES(__VA_ARGS__))
#define STEP_ON(...) (SAMPLES(__VA_ARGS__), OK(scull_step(model, &result)))

/* The newest model's weights and state, as scull_save gives them. */
typedef struct saved_run {
    size_t size;
    char *bytes;
} saved_run;
saved_run save_run(void);
/* Loads into the newest model, and frees the bytes. */
void load_run(saved_run run);

/* Writes to the newest model. */
void put(scull_role role, const char *name, int32_t rank, const int64_t *shape, int count,
         const double *values);
/* The caller frees the values. */
array get(scull_role role, const char *name);
/* Random inputs, as trial_feed gives. */
void feed(uint64_t seed, int64_t id_limit);
/* The weights, and the state too if asked. */
snapshot weights_now(bool with_state);

/* Where a check stands, so that its failure points there. */
typedef struct place {
    const char *file;
    int line;
} place;
#define HERE ((place){__FILE__, __LINE__})

void check_report(place at, const report *r);
void check_status(place at, scull_status got, scull_status wanted, const char *const *mentions);
void check_mentions(place at, const char *text, const char *part);
void check_values(place at, scull_role role, const char *name, double tolerance, int count,
                  const double *values);
void check_near(place at, double got, double wanted, double tolerance);
/* Frees both. */
void check_snapshots(place at, snapshot got, snapshot wanted, double tolerance);

#define assert_passed(r) check_report(HERE, r)
#define assert_mentions(text, part) check_mentions(HERE, text, part)
#define assert_near(got, wanted, tolerance) check_near(HERE, got, wanted, tolerance)
#define assert_alike(got, wanted, tolerance) check_snapshots(HERE, got, wanted, tolerance)
#define OK(call) check_status(HERE, call, SCULL_OK, (const char *[]){NULL})
/* The call gives that status, and a message with each of the strings in it. */
#define REFUSED(call, status, ...)                                                                 \
    check_status(HERE, call, status, (const char *[]){__VA_ARGS__, NULL})
/* A tensor of the newest model has these values: just so, or within f32's rounding. */
#define EXACTLY(role, name, ...) check_values(HERE, role, name, 0, VALUES(__VA_ARGS__))
#define ABOUT(role, name, ...) check_values(HERE, role, name, 2e-6, VALUES(__VA_ARGS__))

#endif
