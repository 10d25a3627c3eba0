/* step.h: a training step as graph: the loss, its gradients, their check, and the update.
 * All that changes between steps is a variable, so one plan serves for every step. */
#ifndef SC_STEP_H
#define SC_STEP_H

#include "base/sharding.h"
#include "passes/passes.h"

/* The scalars that steer a step, as slots. Each is an i64 or an f64. */
typedef enum sc_control {
    SC_SEED = SC_SLOT_SEED,
    SC_STEP = SC_SLOT_STEP,
    SC_FIRST_SAMPLE =
        SC_SLOT_FIRST_SAMPLE, /* of the inputs, in the whole batch; the host sets it */
    /* The batch that is being accumulated. */
    SC_BATCH_SAMPLES,
    SC_MICRO_BATCHES,
    SC_BATCH_COUNTED,
    SC_BATCH_LOSS, /* the first f64 */
    /* Kept from step to step. */
    SC_BASE_LEARNING_RATE,
    SC_LOSS_SCALE,
    /* Of the last call. */
    SC_LAST_LOSS,
    SC_LAST_LEARNING_RATE,
    SC_LAST_NORM,
    SC_LAST_SCALE, /* the last f64 */
    SC_LAST_COUNTED,
    SC_LAST_SKIPPED,
    /* Kept from step to step. */
    SC_UPDATES,
    SC_GOOD_STEPS, /* in a row, at this loss scale */
    SC_BAD_STEPS,  /* in a row, with no lower scale to go to */
    /* The first fault. It blocks every update until the host clears it. */
    SC_FAULT,
    SC_FAULT_VALUE,
    SC_FAULT_LIMIT,
    SC_FAULT_IDS,    /* the slot that holds the bad value, or -1 */
    SC_FAULT_WEIGHT, /* that of the table or parameter, or -1 */
    SC_FAULT_STEP,
    SC_FAULT_REPLICA, /* after a replica's step, the first that met a bad label or id */
    SC_CONTROL_COUNT
} sc_control;
_Static_assert((int)SC_CONTROL_COUNT <= (int)SC_CONTROL_SLOTS, "too many controls");

typedef enum sc_fault { SC_NO_FAULT, SC_BAD_LABEL, SC_BAD_ID, SC_DIVERGED } sc_fault;
enum { SC_MOST_BAD_STEPS = 10 };

static inline scull_dtype sc_control_dtype(sc_control control) {
    return control >= SC_BATCH_LOSS && control <= SC_LAST_SCALE ? SCULL_F64 : SCULL_I64;
}

enum { SC_MOST_OPTIMIZER_STATES = 2 }; /* tensors for each parameter */

/* Each declaration has a slot of each kind, though few are used. */
typedef enum sc_slot_kind {
    SC_VALUE,
    SC_MASTER,          /* of a 16-bit parameter */
    SC_OPTIMIZER_STATE, /* the first of SC_MOST_OPTIMIZER_STATES */
    SC_GRADIENT = SC_OPTIMIZER_STATE + SC_MOST_OPTIMIZER_STATES, /* of the batch's mean loss */
    SC_ROW_IDS,    /* a row-sparse gradient, micro-batch after micro-batch, */
    SC_ROW_VALUES, /* of the batch's summed loss */
    SC_STAGED,     /* a statistic's value after the micro-batches so far */
    SC_ROUNDED,    /* with SC_HOLDS_ROUNDED, the whole weight in 16 bits */
    /* Of a table that is sharded by rows, for the plan at hand. */
    SC_WANTED_IDS,    /* that its lookups read, */
    SC_WANTED_PLACES, /* and where each one's row is */
    SC_FETCHED_ROWS,  /* among these */
    SC_SENT_IDS,      /* of its gradient's rows, */
    SC_SENT_PLACES,   /* and where each is among the merged rows that go to their owners */
    SC_RECEIVED_IDS,  /* within this replica's part, of the rows that come to it; then -1 */
    SC_SLOT_KIND_COUNT
} sc_slot_kind;

static inline bool sc_is_for_lookups(sc_slot_kind kind) {
    return kind >= SC_WANTED_IDS && kind <= SC_RECEIVED_IDS;
}

/* How a gradient is held: this, or else as that many rows. */
enum { SC_DENSE_GRADIENT = -1, SC_NO_GRADIENT = -2 };

/* What a replica holds of a parameter. With all but the first, it has a part of the state. */
typedef enum sc_holding {
    SC_HOLDS_ALL,
    SC_HOLDS_WEIGHT,
    SC_HOLDS_ROUNDED, /* all of it in 16 bits, which is all that plans read, and a part in f32 */
    SC_HOLDS_ROWS     /* some of a table's */
} sc_holding;

typedef struct sc_optimizer_type sc_optimizer_type; /* in optim/optim.h */

/* All that a step's graph depends on, besides the forward pass. */
typedef struct sc_step_spec {
    scull_model_options options; /* with every default filled in, and no pointers */
    const sc_optimizer_type *optimizer;
    double betas[2];
    int64_t count;
    const sc_declaration *declarations; /* [count] */
    const sc_node *const *assigned;     /* [count]: what a statistic becomes, or NULL */
    const sc_holding *holdings;         /* [count], or NULL with no sharding */
    const bool *is_hidden_matrix;       /* [count], for an optimizer that asks; else NULL */
    int64_t replica, replicas;
} sc_step_spec;

static inline sc_holding sc_holding_at(const sc_step_spec *spec, int64_t index) {
    return spec->holdings ? spec->holdings[index] : SC_HOLDS_ALL;
}
/* How its update is shared out. */
static inline sc_sharding_kind sc_sharding_at(const sc_step_spec *spec, int64_t index) {
    sc_holding holding = sc_holding_at(spec, index);
    return holding == SC_HOLDS_ROWS ? SC_BY_ROWS : holding ? SC_BY_ELEMENTS : SC_WHOLE;
}
static inline bool sc_is_sharded_table(const sc_step_spec *spec, int64_t index) {
    return sc_sharding_at(spec, index) == SC_BY_ROWS;
}

static inline int32_t sc_slot(const sc_step_spec *spec, sc_slot_kind kind, int64_t index) {
    return (int32_t)(SC_CONTROL_SLOTS + (int64_t)kind * spec->count + index);
}

/* options.c: checks the options and fills in their defaults. */
scull_status sc_resolve_options(const scull_host *host, const scull_model_options *given,
                                sc_step_spec *spec);
/* The same for the loss scale's alone. */
scull_status sc_resolve_loss_scale(const scull_host *host, scull_model_options *options);

scull_status sc_check_learning_rate(const scull_host *host, double learning_rate);

/* variables.c */
scull_dtype sc_stored_dtype(const sc_step_spec *spec, scull_dtype declared);
/* False if the declaration has no slot of that kind. An input's dimensions may be unknown. */
bool sc_slot_type(const sc_step_spec *spec, sc_slot_kind kind, int64_t index, scull_operand *type);
sc_sharding sc_slot_sharding(const sc_step_spec *spec, sc_slot_kind kind, int64_t index);
/* The type of what this replica holds of it. */
bool sc_held_type(const sc_step_spec *spec, sc_slot_kind kind, int64_t index, scull_operand *type);
sc_node *sc_slot_variable(scull_graph *g, const sc_step_spec *spec, sc_slot_kind kind,
                          int64_t index);
/* These two are for slots whose shapes follow the batch. */
sc_node *sc_slot_like(scull_graph *g, const sc_step_spec *spec, sc_slot_kind kind, int64_t index,
                      const scull_operand *t);
sc_node *sc_ids_slot(scull_graph *g, const sc_step_spec *spec, sc_slot_kind kind, int64_t index,
                     int64_t count);
sc_node *sc_control_variable(scull_graph *g, sc_control control);
void sc_set_control(scull_graph *g, sc_control control, sc_node *value); /* converts the value */
void sc_set_control_unless(scull_graph *g, sc_node *skip, sc_control control, sc_node *value);

/* faults.c. The fields are i64 scalars; `kind` is an sc_fault. */
typedef struct sc_fault_values {
    sc_node *kind, *value, *limit, *ids, *weight;
} sc_fault_values;
sc_fault_values sc_no_fault(scull_graph *g);
sc_fault_values sc_first_fault(scull_graph *g, sc_fault_values first, sc_fault_values second);
sc_fault_values sc_range_fault(scull_graph *g, sc_range_check check);
/* Checks the labels and ids of every op now in g. */
sc_fault_values sc_find_faults(scull_graph *g);
/* Whether this fault, or one that the host has not cleared, stands. */
sc_node *sc_is_blocked(scull_graph *g, sc_fault_values fault);
void sc_record_fault(scull_graph *g, sc_fault_values fault);

/* scaling.c */
/* The gradient that starts the backward pass: scale / count, rounded once. */
sc_node *sc_loss_gradient(scull_graph *g, scull_dtype dtype, sc_node *count, sc_node *scale);
typedef struct sc_scaled {
    sc_node *value;
    sc_node *poison; /* a scalar: NaN if an element is not finite, else 0 */
} sc_scaled;
/* x * scale as `dtype`, and its check. scale may be NULL. */
sc_scaled sc_scale_and_check(scull_graph *g, sc_node *x, sc_node *scale, scull_dtype dtype);
sc_node *sc_is_nan(scull_graph *g, sc_node *x);
typedef struct sc_loss_scale {
    sc_node *scale, *good_steps, *bad_steps;
} sc_loss_scale;
/* Of the options, it reads the loss_scale ones. */
sc_loss_scale sc_next_loss_scale(scull_graph *g, const scull_model_options *options,
                                 sc_loss_scale now, sc_node *is_bad);

/* optim/ */
typedef struct sc_gradient {
    sc_node *dense; /* or */
    sc_rows rows;   /* or neither, for no gradient */
} sc_gradient;
/* What checkpoints call a parameter's state of that kind; NULL if it is no state, or is unused. */
const char *sc_state_name(const sc_step_spec *spec, sc_slot_kind kind, int64_t index);
/* Whether updating only the rows in the gradient is what the user asked for. */
bool sc_may_stay_sparse(const sc_step_spec *spec, int64_t index);
sc_node *sc_scheduled_learning_rate(scull_graph *g, const scull_model_options *options);
/* Assigns the parameter and its state. Rows must be merged. */
void sc_optimize(scull_graph *g, const sc_step_spec *spec, int64_t index, sc_gradient gradient,
                 sc_node *learning_rate, sc_node *skip);
/* For one that is sharded by elements: assigns what this replica alone holds, and gives its part
 * of what all hold. */
sc_node *sc_optimize_part(scull_graph *g, const sc_step_spec *spec, int64_t index,
                          sc_node *gradient, sc_node *learning_rate, sc_node *skip);
/* Assigns a parameter, through its master if that is not NULL. The outputs may be the inputs. */
typedef struct sc_weights {
    sc_node *parameter, *master;
} sc_weights;
void sc_descend(scull_graph *g, sc_weights to, sc_weights from, sc_gradient direction,
                sc_node *learning_rate, sc_node *skip);

/* update.c: checks, clips and applies the gradients of a mean loss. */
typedef struct sc_update {
    sc_gradient *gradients; /* [declarations] */
    sc_node *factor;        /* f64: what the dense gradients must still be multiplied by, */
    sc_node *rows_factor;   /* and the row-sparse ones */
    sc_node **statistics;   /* [declarations]: new values, or NULL */
    sc_node *is_empty;      /* nothing counted */
    sc_fault_values fault;
    int64_t bucket_bytes; /* with sharding, where the gradients are this replica's parts */
} sc_update;
void sc_add_update(scull_graph *g, const sc_step_spec *spec, const sc_update *update);

/* step.c: the rest of each kind of plan, given a graph from sc_prepare. */
typedef struct sc_forward {
    sc_node *losses, *counted; /* counted may be NULL */
    sc_node **statistics;      /* [declarations]: new values, or NULL */
} sc_forward;
void sc_add_evaluation(scull_graph *g, const sc_forward *forward);
void sc_add_step(scull_graph *g, const sc_step_spec *spec, const sc_forward *forward);
/* held: [declarations], set to how this micro-batch's gradients are held. */
void sc_add_backward(scull_graph *g, const sc_step_spec *spec, const sc_forward *forward,
                     int64_t *held);
/* held: [declarations], how the whole batch's are. */
void sc_add_held_update(scull_graph *g, const sc_step_spec *spec, const int64_t *held);

/* What those are made of, for replica.c. */
typedef struct sc_micro_batch {
    sc_node *total, *counted; /* f64 and i64: the sum of the losses that count, and their number */
    sc_gradient *gradients;   /* [declarations]; NULL after an error */
    sc_node *unscaling;       /* f64: turns them into gradients of that sum */
} sc_micro_batch;
sc_micro_batch sc_add_micro_batch(scull_graph *g, const sc_step_spec *spec,
                                  const sc_forward *forward);
int64_t sc_how_held(sc_gradient gradient);
/* x / count in f64, where a count of 0 divides by 1. */
sc_node *sc_per_count(scull_graph *g, sc_node *x, sc_node *count);
sc_node *sc_scaled_by(scull_graph *g, sc_node *x, sc_node *factor); /* in f32 or wider */
void sc_report_loss(scull_graph *g, sc_node *total, sc_node *counted);
sc_node *sc_has_micro_batches(scull_graph *g);
sc_rows sc_held_rows(scull_graph *g, const sc_step_spec *spec, int64_t index, int64_t count);
/* As the micro-batches so far have left it; NULL for a declaration that is never assigned. */
sc_node *sc_held_statistic(scull_graph *g, const sc_step_spec *spec, int64_t index);

/* replica.c. The lists have a place for each declaration. */
typedef struct sc_replication {
    int64_t replicas, bucket_bytes;
    const int64_t
        *held;    /* how earlier micro-batches have left the gradients; NULL if there are none */
    int64_t *own; /* set to how this replica has them in the end */
    /* The most rows that a replica has, raised to this one's own. Of a sharded table, the room for
     * those that this one receives. */
    int64_t *capacities;
} sc_replication;
/* With no forward pass, the earlier micro-batches are the whole shard. */
void sc_add_replica_step(scull_graph *g, const sc_step_spec *spec, const sc_forward *forward,
                         const sc_replication *how);
/* That room, for a replica that has `own` rows itself. It follows from these two alone, since the
 * bits of the gradient's norm depend on it. */
int64_t sc_room_for_rows(int64_t own, int64_t received);

/* readings.c: how the user's graph g reads its parameters. Results are in the region. */
bool sc_is_lookup(const sc_node *n); /* of rows of a variable, by the user */
/* SC_LOOKED_UP and so on, for each node. NULL with no memory. */
const uint8_t *sc_find_readings(const scull_graph *g, const sc_node *losses,
                                const sc_step_spec *spec, sc_region *region);
/* Sets spec->is_hidden_matrix. The losses may be NULL. */
scull_status sc_find_hidden_matrices(const scull_graph *g, const sc_node *losses,
                                     sc_step_spec *spec, sc_region *region);

/* sharding.c */
/* Sets spec->holdings, in the region. g: the user's. */
scull_status sc_choose_holdings(const scull_graph *g, sc_step_spec *spec, sc_region *region);
/* x by elements, padded with zeros: as [replicas, n], and this replica's [n]. */
sc_node *sc_all_parts(scull_graph *g, const sc_step_spec *spec, sc_node *x);
sc_node *sc_own_part(scull_graph *g, const sc_step_spec *spec, sc_node *x);
/* A value of that parameter's shape, from each replica's part of it. No other exchange may be on
 * its way. */
sc_node *sc_gather_parts(scull_graph *g, const sc_step_spec *spec, int64_t index, sc_node *part);
void sc_assign_joined_parts(scull_graph *g, const sc_step_spec *spec, int64_t index,
                            sc_node *parts);

/* held.c. Gives `from`, which it frees, with what a replica holds in the place of whole weights.
 * Unless `ids` is NULL, *ids assigns the tables' SC_WANTED_IDS and SC_SENT_IDS; it is NULL if
 * there was no memory, or the result has failed. */
scull_graph *sc_with_held_weights(scull_graph *from, const sc_step_spec *spec,
                                  const sc_target *target, scull_graph **ids);

#endif
