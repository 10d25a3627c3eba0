/* passes.h: from the user's graph to one that the planner can cut into kernels.
 *
 *   sc_prepare: bind shapes, add adapters, choose precisions, trim
 *   (the caller adds gradients, updates and assignments to that graph)
 *   sc_finish:  trim again, unpack quantized and 16-bit weights where they are used, recompute
 *               if asked, decompose what the device lacks, rematerialize, choose strides
 *
 * Each pass builds a new graph from what is still needed of the old, simplifying as it goes. A
 * failure is the new graph's error. The result is NULL only when there was no memory for it. */
#ifndef SC_PASSES_H
#define SC_PASSES_H

#include "graph/ops/ops.h"

/* The forward pass is cut into `segments`, of which the first `repeated` are computed twice. */
typedef struct sc_recomputation {
    int segments, repeated;
    bool rematerializes; /* however little the backward pass keeps; see rematerialize.c */
} sc_recomputation;

typedef enum sc_way { SC_NATIVE, SC_DECOMPOSED, SC_FALLS_BACK } sc_way;

/* What a check of a device sees of planning, and how it steers it. */
typedef struct sc_audit {
    void (*note)(struct sc_audit *audit, const char *op, scull_dtype dtype, sc_way way);
    const char *only_op; /* or NULL: the device's other kernels are passed over */
} sc_audit;

/* The device that a graph is compiled for, and how. */
typedef struct sc_target {
    const scull_device *device;
    void *state;
    uint32_t flags; /* as in scull_model_options */
    sc_recomputation recomputation;
    bool runs_once;         /* so what falls back in it is worth no notice */
    bool forbids_recording; /* its launches must not be replayed as the device's recording */
    bool generates;         /* text, for which products with quantized weights may be coarser */
    uint64_t traits;        /* as in scull_device_facts */
    /* Optional: a communicator's kernels, ending with NULL, and what they get as their `device`.
     * They come before the device's own, and their operands are in the device's memory. */
    const scull_kernel_entry *const *collectives;
    void *collectives_state;
    const scull_device *fallback; /* sc_plan_new sets the rest. The CPU, or NULL */
    void *fallback_state;
    sc_audit *audit; /* or NULL */
} sc_target;

/* registry.c */
/* The row for an anchor, or for NULL a program, with results of that type: a communicator's, the
 * device's, the fallback's, or NULL. */
const scull_kernel_entry *sc_find_kernel(const sc_target *target, const sc_node *anchor,
                                         scull_dtype dtype);
const scull_kernel_entry *sc_fallback_kernel(const sc_target *target, const char *op,
                                             scull_dtype dtype);
bool sc_has_own_kernel(const sc_target *target, const char *op, scull_dtype dtype);
/* For an op with a decomposition. */
bool sc_must_decompose(const sc_target *target, const sc_node *n);
bool sc_falls_back(const sc_target *target, const scull_kernel_entry *entry);
/* What a row's functions get as their `device`. */
void *sc_state_for(const sc_target *target, const scull_kernel_entry *entry);
/* Whether the row wants dense copies of the anchor's inputs, which now have those strides. */
bool sc_needs_dense(const sc_target *target, const scull_kernel_entry *entry, const sc_node *anchor,
                    sc_node *const *inputs);

typedef struct sc_binding {
    const sc_target *target;
    scull_dtype precision;
    bool training;
    const sc_node *losses; /* or NULL; they tell which dimension is the batch */
    /* For each of the first `declaration_count` declarations. An input that has not been written
     * has the type NULL. `consulted` is set for each input that the result depends on. */
    int64_t declaration_count;
    const scull_operand *const *input_types;
    bool *consulted;
    /* Optional: what stands for a variable, or NULL for the variable itself. */
    sc_node *(*substitute)(scull_graph *g, sc_node *variable, const void *user);
    const void *user;
    /* For the graph's imports, as in sc_import_use. */
    const sc_declaration *declarations;
    const void *(*read_input)(scull_graph *g, const sc_node *variable, void *reader);
    void *reader;
} sc_binding;

/* Replaces each of `values` that is not NULL by its counterpart in the new graph. */
scull_graph *sc_prepare(const scull_graph *from, sc_node **values, int64_t count,
                        const sc_binding *binding);
/* An empty graph like sc_prepare's, for work that starts from no user's graph. */
scull_graph *sc_bound_graph(scull_context *context, const sc_target *target);
/* Keeps what the assignments need; each value is then a `store` node. It frees `from`. */
scull_graph *sc_finish(scull_graph *from, const sc_target *target);

/* Adds the gradients of sum(y * dy) to y's graph. gradients: one for each of the first
 * `slot_count` slots where `wanted`; NULL where y does not depend on it. */
void sc_differentiate(scull_graph *g, sc_node *y, sc_node *dy, int64_t slot_count,
                      const bool *wanted, sc_node **gradients);

/* Moves the nodes from `first` to before `end`, which start exchanges, as early as their inputs and
 * the starts' order allow. It numbers the nodes anew, so it comes after the last has been added. */
void sc_hoist(scull_graph *g, int32_t first, int32_t end);

/* ---- For the passes themselves; rewrite.c ---- */

typedef struct sc_rewriting {
    scull_graph *to;
    const scull_graph *from;
    /* Gives the counterpart of `old`. `like` is `old` with its inputs' counterparts. */
    sc_node *(*rule)(struct sc_rewriting *self, const sc_node *old, sc_request *like);
    /* Optional: marks what `old` needs, where that is not just its inputs. */
    void (*mark)(struct sc_rewriting *self, const sc_node *old);
    void *user;
    bool *needed;           /* [from's nodes] */
    sc_node **counterparts; /* [from's nodes] */
} sc_rewriting;

/* The two halves of a pass: find what `values` need, then rebuild it and replace them. */
void sc_mark_needed(sc_rewriting *self, sc_node *const *values, int64_t count);
void sc_rewrite_needed(sc_rewriting *self, sc_node **values, int64_t count);
sc_request sc_request_like(const sc_rewriting *self, const sc_node *old);
/* The rule that changes nothing. */
sc_node *sc_same_rule(sc_rewriting *self, const sc_node *old, sc_request *like);

/* The passes. Each replaces `values` by their counterparts in `to`. */
void sc_bind(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
             const sc_binding *binding);
/* This one gives `from` itself if there are no adapters, and else frees it. */
scull_graph *sc_adapt(scull_graph *from, sc_node **values, int64_t count,
                      const sc_binding *binding);
/* Likewise. */
scull_graph *sc_chunk_head(scull_graph *from, sc_node **values, int64_t count,
                           const sc_binding *binding);
void sc_choose_precisions(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                          const sc_binding *binding);
/* One of these gives false, and leaves `values` as they were, if it has nothing to do. */
typedef bool sc_pass(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                     const sc_target *target);
sc_pass sc_trim, sc_dequantize_at_use, sc_widen_at_use, sc_recompute, sc_lower, sc_rematerialize;
/* widen.c: a 16-bit weight as f32, by a cast that sc_widen_at_use moves to each reader. */
sc_node *sc_widened_weight(scull_graph *g, sc_node *variable);
sc_pass sc_choose_strides; /* values: pairs of a variable and what it is assigned */

#endif
