/* optim.h: the optimizers, by PyTorch's formulas. Each turns a gradient into a direction, for a
 * whole parameter or for some of its rows, and then weights -= learning rate * direction. */
#ifndef SC_OPTIM_H
#define SC_OPTIM_H

#include "step/step.h"

/* The update of one parameter. */
typedef struct sc_parameter_update {
    scull_graph *g;
    const sc_step_spec *spec;
    int64_t index;    /* of the parameter's declaration */
    sc_node *weights; /* all of them: the f32 master, if the parameter has 16 bits */
    sc_node *ids;     /* the rows to update, or NULL for all */
    sc_node *skip;    /* a bool scalar: this step must change nothing */
} sc_parameter_update;

/* The tensors that an optimizer keeps for each parameter. They have its shape and start at 0.
 * Checkpoints store them as "NAME/PARAMETER", so a name must never change. */
typedef struct sc_optimizer_state {
    const char *names[SC_MOST_OPTIMIZER_STATES]; /* NULL where there is none */
} sc_optimizer_state;

struct sc_optimizer_type {
    const char *name;
    double learning_rate, epsilon, momentum, alpha; /* the defaults */
    bool uses_momentum, uses_nesterov, uses_betas;  /* if not, those options are refused */
    bool steps_like_adamw; /* so a learning rate that was chosen for AdamW suits it */
    /* Unless it is NULL, this one takes hidden layers' matrices, and that one the rest. */
    const sc_optimizer_type *others;
    sc_optimizer_state (*state)(const scull_model_options *options);
    /* Whether a row with a zero gradient stays as it is, weight decay aside. If so, a step updates
     * only the rows of an embedding table that the batch has read. NULL means never. */
    bool (*keeps_rows_sparse)(const scull_model_options *options);
    /* The gradient, and so the direction, holds the whole parameter, the rows in u->ids, or this
     * replica's part of a sharded one. */
    sc_node *(*direction)(const sc_parameter_update *u, sc_node *gradient);
};

/* NULL past the last. */
const sc_optimizer_type *sc_optimizer_of(scull_optimizer optimizer);

/* The table, in the order of scull_optimizer, and its names for the help. */
#define SC_OPTIMIZERS(X)                                                                           \
    X(sc_optimizer_sgd)                                                                            \
    X(sc_optimizer_adamw)                                                                          \
    X(sc_optimizer_adagrad) X(sc_optimizer_adam) X(sc_optimizer_rmsprop) X(sc_optimizer_muon)
#define SC_OPTIMIZER_NAMES "sgd|adamw|adagrad|adam|rmsprop|muon"

#define SC_DECLARE_OPTIMIZER(type) extern const sc_optimizer_type type;
SC_OPTIMIZERS(SC_DECLARE_OPTIMIZER)

/* ---- For the `direction` functions ---- */

/* Sets the state with that number to decay * state + factor * x, and gives the new value. */
sc_node *sc_update_state(const sc_parameter_update *u, int state, double decay, double factor,
                         sc_node *x);
/* x + weight_decay * weights. */
sc_node *sc_add_weight_decay(const sc_parameter_update *u, sc_node *x);
/* adamw.c: Adam's, with no weight decay. */
sc_optimizer_state sc_adam_state(const scull_model_options *options);
sc_node *sc_adam_direction(const sc_parameter_update *u, sc_node *gradient);
/* An f64 scalar: the updates before this one. Skipped steps do not count. */
sc_node *sc_updates_made(scull_graph *g);

#endif
