/* team.h: replicas on threads: on the CPU, on a simulated card through NCCL, and on one through the
 * host. Built with ON_GPU, the same on real cards. Only the collective calls run on other threads.
 */
#ifndef TEST_TEAM_H
#define TEST_TEAM_H

#include "support/fixture.h"
#include "support/simulated_card.h"

#include <pthread.h>
#include <stdlib.h>

enum { MOST = 8 };

typedef struct replica {
    pthread_t thread;
    scull_context *context;
    scull_graph *g;
    scull_model *model;
    scull_result result;
    scull_status (*call)(struct replica *self);
    scull_status status;
    int sums;          /* all-reduces of f32, in a trace */
    double sent_bytes; /* the largest collective */
} replica;

extern replica replicas[MOST];
extern int count;
extern const char *device;
extern double timeout;
extern atomic_long allocations, failing_allocation; /* of the first replica */

#define EACH(r) for (replica *r = replicas; r < replicas + count && use(r); r++)
#define HANDED_OVER "cuda, handed over"

#define ON(index, statement) (use(&replicas[index]), statement)
#define NO_SAMPLES put(SCULL_INPUT, "x", SHAPE(0), NOTHING)
#define ALL_HAVE(name, ...) EACH(r) EXACTLY(SCULL_WEIGHT, name, __VA_ARGS__)

/* The fixture's calls then go to this replica. */
bool use(const replica *r);
void open_all(int how_many);
void close_replica(replica *r);
void close_all(void);

void make_model(replica *r, scull_model_options options);
/* Replicas of the fixture's sample graph, in which each sample is its own gradient. */
void sample_replicas(int how_many, scull_dtype dtype, double w, scull_model_options options);
enum { TABLE_HEIGHT = 100000 };
/* A table, a weight that travels alone, small ones for a bucket, and dropout. */
void mixed_model(replica *r, scull_model_options options);
void write_samples(int batch, int first, int samples);
void mixed_replicas(int how_many);

/* Each replica that has no call of its own makes this one. */
void together(scull_status (*call)(replica *));
void succeed_together(scull_status (*call)(replica *));
static inline scull_status step(replica *r) { return scull_step(r->model, &r->result); }
static inline scull_status update(replica *r) { return scull_update(r->model, &r->result); }
static inline scull_status conclude(replica *r) { return scull_conclude(r->model, &r->result); }

int set_up(void **state);
int tear_down(void **state);
#define ON_ONLY(name, device)                                                                      \
    { #name " on " device, name, set_up, tear_down, (void *)(device) }
#ifdef ON_GPU
#define ON_ALL(name) ON_ONLY(name, "cuda")
#else
#define ON_CARDS(name) ON_ONLY(name, "cuda"), ON_ONLY(name, "cuda:0"), ON_ONLY(name, HANDED_OVER)
#define ON_ALL(name) ON_ONLY(name, "cpu"), ON_CARDS(name)
#endif

/* Each runs a file's tests, and gives the number that failed. */
int test_steps(void);
int test_failures(void);
int test_direct_calls(void);
int test_cards(void);
int test_shards(void);

#endif
