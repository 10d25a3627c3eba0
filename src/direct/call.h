/* call.h: how a direct call runs: its tensors become the variables of a small graph, whose plan is
 * cached by their types and layouts. So a direct call and a model share every rule and kernel. */
#ifndef SC_CALL_H
#define SC_CALL_H

#include "plan/plan.h"
#include "step/step.h"

typedef struct sc_call sc_call;

/* Checks the tensors and assigns the outputs. tensors: a variable for each that was added, or NULL
 * for one that was not given. It runs only when no plan fits, so it may depend on nothing else but
 * the call's `attrs`. */
typedef void sc_call_builder(scull_graph *g, const sc_call *call, sc_node **tensors);

struct sc_call {
    scull_context *context;
    const char *name;
    sc_call_builder *build;
    struct {
        int64_t ints[4];
        double reals[4];
    } attrs;
    scull_status status; /* the first failure; later steps then do nothing */
    int64_t count;       /* of tensors */
    bool exchanges;      /* the other replicas count on it to run */
};

typedef enum sc_usage { SC_READ = 0, SC_WRITTEN = 1, SC_OPTIONAL = 2 } sc_usage;

sc_call sc_call_begin(scull_context *context, const char *name, sc_call_builder *build);
/* `what` names it in messages, with `index` unless that is -1. usage: sc_usage bits. */
void sc_call_add(sc_call *call, const char *what, int64_t index, const scull_tensor *tensor,
                 int usage);
/* Adds all inputs, then all outputs. */
void sc_call_add_lists(sc_call *call, int64_t input_count, const scull_tensor *inputs,
                       int64_t output_count, const scull_tensor *outputs);
/* Reads the caller's struct, which must be given. */
bool sc_call_read(sc_call *call, const char *type_name, void *ours, size_t size,
                  const void *theirs);
/* Fails the call, unless it has failed already. The message gains the call's name. */
void sc_call_refuse(sc_call *call, scull_status status, const char *format, ...) SC_PRINTF(3, 4);
/* controls: [count] i64, from slot `first` on. The call's graph reads and writes them as a step
 * does. */
void sc_call_write_controls(sc_call *call, sc_control first, int count, const int64_t *controls);
void sc_call_read_controls(sc_call *call, sc_control first, int count, int64_t *controls);
/* Makes every check of sc_call_run, and runs nothing. NULL if the call fails. */
sc_plan *sc_call_plan(sc_call *call);
scull_status sc_call_run(sc_call *call);

/* For builders. Each refuses in the call's name, with what it got and what it wanted. */
void sc_call_need(scull_graph *g, const sc_call *call, bool holds, scull_status status,
                  const sc_node *x, const char *wanted, ...) SC_PRINTF(6, 7);
void sc_call_need_like(scull_graph *g, const sc_call *call, const sc_node *x,
                       const scull_operand *type);
/* A tensor of one element, with rank 0. */
sc_node *sc_call_scalar(scull_graph *g, const sc_call *call, sc_node *x);
sc_node *sc_call_float_scalar(scull_graph *g, const sc_call *call, sc_node *x);
sc_node *sc_call_flag(scull_graph *g, const sc_call *call, sc_node *x); /* false for NULL */
/* Assigns a scalar to a tensor of one element, converting it. */
void sc_call_set_scalar(scull_graph *g, const sc_call *call, sc_node *to, sc_node *value);

#endif
