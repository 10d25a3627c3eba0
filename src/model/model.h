/* model.h: what a model holds: a tensor for each slot, and a bounded cache of plans. */
#ifndef SC_MODEL_H
#define SC_MODEL_H

#include "plan/collectives.h"
#include "runtime/async_copy.h"
#include "step/step.h"

enum { SC_CACHED_PLANS = 16, SC_OPEN_STEPS = 2, SC_ROLE_COUNT = SCULL_STATE + 1 };

/* Two kinds that only the library asks for: each loss's count, and the outputs in training mode. */
#define SC_PLAN_COUNTS ((scull_plan_kind)(SCULL_PLAN_CONCLUDE + 1))
#define SC_PLAN_TRAINING_OUTPUTS ((scull_plan_kind)(SCULL_PLAN_CONCLUDE + 2))

typedef struct sc_tensor {
    const char *name;   /* as users see it; NULL if they cannot */
    scull_operand type; /* with sharding, of this replica's part */
    sc_sharding sharding;
    sc_buffer buffer;
    sc_upload_queue uploads; /* an input's */
    bool has_shape, has_data;
    bool is_shared;   /* its memory is another model's, and must not be written */
    bool is_borrowed; /* a part's weight: its memory is the whole model's */
} sc_tensor;

typedef struct sc_name_entry {
    const char *name;
    int64_t index; /* within its role */
} sc_name_entry;

typedef struct sc_cached_plan {
    sc_plan *plan;     /* NULL: the entry is free */
    sc_plan *ids_plan; /* with sharded tables, it runs first; else NULL */
    scull_plan_kind kind;
    int64_t last_used;
    bool has_run;
    /* Each of these has a place for each declaration. */
    bool *consulted;
    scull_operand *input_types; /* what the plan was made for, where consulted */
    int64_t *held;              /* how it leaves gradients, or for an update, expects them */
    int64_t *own, *capacities;  /* where it exchanges: as in sc_replication */
    char **deciding;            /* where an input's values decided shapes, those; else NULL */
    int64_t samples;
} sc_cached_plan;

typedef union sc_control_word {
    int64_t integer;
    double real;
} sc_control_word;

typedef enum sc_batch_state { SC_BATCH_CLOSED, SC_BATCH_OPEN, SC_BATCH_FAILED } sc_batch_state;

struct scull_model {
    scull_context *context;
    const scull_host *host;
    sc_region region;
    sc_target target;
    sc_text text;
    int owners;         /* the user, and each part */
    scull_model *whole; /* that it is a part of; or NULL */

    /* Nodes never change, so sharing them is as good as a copy. The lists are copied. */
    scull_graph *graph;
    sc_step_spec spec;
    const sc_output *outputs;
    int64_t output_count;
    sc_node *losses, *counted;
    int64_t node_count;                 /* of the graph, when the model was made */
    struct sc_loss_counts *loss_counts; /* NULL unless it has several losses */

    /* Controls, then each slot kind of each declaration, then outputs. */
    int32_t slot_count;
    sc_tensor *tensors;
    scull_memory *memory;
    struct {
        int32_t *slots;
        sc_name_entry *by_name; /* sorted */
        int64_t count;
    } roles[SC_ROLE_COUNT];
    sc_buffer controls;
    sc_arena arena;
    const char *shared_but_trained; /* the name of such a weight, or NULL */

    sc_batch_state batch;
    int64_t batch_samples;      /* in its micro-batches so far */
    int64_t first_sample;       /* what SC_FIRST_SAMPLE holds */
    int64_t evaluations;        /* that drew random values, since the last update */
    bool has_written_gradients; /* since the last update */
    int64_t *held;              /* [declarations]: how each gradient is held now */

    sc_comm *comm;            /* NULL unless there are several replicas */
    int64_t shard_start;      /* in the whole batch; -1 if the caller has not said */
    int64_t *capacities;      /* [declarations]: the most rows of any replica, when last compared */
    uint64_t graph_hashes[3]; /* as hashes.h has them; zeros until replicas are first compared */
    bool has_new_weights;     /* that the replicas have not compared yet */
    struct sc_shards *shards; /* NULL with no sharding */

    /* Step n of those that scull_start_step began leaves its controls in late[n % SC_OPEN_STEPS].
     */
    sc_pinned late[SC_OPEN_STEPS];
    int64_t steps_started, steps_finished;

    sc_cached_plan plans[SC_CACHED_PLANS];
    int64_t clock;
};

static inline int32_t sc_output_slot(const scull_model *model, int64_t index) {
    return sc_slot(&model->spec, SC_SLOT_KIND_COUNT, index);
}
static inline sc_slot_kind sc_slot_kind_at(const scull_model *model, int32_t slot) {
    int64_t kind = (slot - SC_CONTROL_SLOTS) / sc_max(model->spec.count, 1);
    return slot < SC_CONTROL_SLOTS || slot >= sc_output_slot(model, 0) ? SC_SLOT_KIND_COUNT
                                                                       : (sc_slot_kind)kind;
}
static inline int64_t sc_index_at(const scull_model *model, int32_t slot) {
    return (slot - SC_CONTROL_SLOTS) % sc_max(model->spec.count, 1);
}

/* The slot of a weight's whole copy in 16 bits, or 0 if it has none. */
static inline int32_t sc_rounded_slot(const scull_model *model, int32_t slot) {
    bool has_one = sc_slot_kind_at(model, slot) == SC_VALUE &&
                   sc_holding_at(&model->spec, sc_index_at(model, slot)) == SC_HOLDS_ROUNDED;
    return has_one ? sc_slot(&model->spec, SC_ROUNDED, sc_index_at(model, slot)) : 0;
}

static inline scull_operand sc_whole_type(const scull_model *model, int32_t slot) {
    scull_operand type = model->tensors[slot].type;
    if (model->tensors[slot].sharding.kind)
        sc_slot_type(&model->spec, sc_slot_kind_at(model, slot), sc_index_at(model, slot), &type);
    return type;
}

static inline bool sc_updates(scull_plan_kind kind) {
    return kind == SCULL_PLAN_STEP || kind == SCULL_PLAN_UPDATE || kind == SCULL_PLAN_CONCLUDE;
}

/* model.c: scull_model_new in two halves, between which the lists may be changed. After a failure
 * *model is NULL, or for the caller to free. */
scull_status sc_begin_model(scull_graph *g, const scull_model_options *options,
                            scull_model **model);
scull_status sc_finish_model(scull_model *model);

/* losses.c */
scull_status sc_open_loss_counts(scull_model *model);
/* Sets each SC_LOSS_RATIO for that call. It is collective where a batch starts. */
scull_status sc_weigh_losses(scull_model *model, scull_plan_kind kind, bool starts_batch);

/* storage.c */
/* Gives the slot memory for its present type. */
scull_status sc_allocate_slot(scull_model *model, int32_t slot);
/* Makes a cache at least that large. It keeps what it has, and the rest is zeros. */
scull_status sc_grow_cache(scull_model *model, int32_t slot, const scull_operand *type);
/* Before a whole weight is written in that type: one that is held in 16 bits or in blocks, which
 * would round the values, is held in f32 from now on. */
void sc_widen_slot_for(scull_model *model, int32_t slot, scull_dtype written);
/* Gives each of these slots that has no data its first value. */
scull_status sc_initialize(scull_model *model, const int32_t *slots, int64_t count);

/* Replaces each of `values`, which are initial ones in the user's graph or NULL. */
scull_graph *sc_prepare_first_values(const scull_model *model, sc_node **values, int64_t count);
/* Gives the slots of a plan of such a graph their memory, and constants their values. */
scull_status sc_provide_for_drawing(scull_model *model, const sc_plan *plan);

/* The constant in a file that a weight has not yet been loaded from, and will equal; or NULL. */
const sc_declaration *sc_unloaded_source(const scull_model *model, int32_t slot);

scull_status sc_write_controls(scull_model *model, sc_control first, int count,
                               const sc_control_word *words);
scull_status sc_read_controls(scull_model *model, sc_control_word words[SC_CONTROL_COUNT]);

/* access.c. A range of the whole tensor's elements, to or from dense memory of the host's. The slot
 * has its memory. A sharded one is read with the other replicas' help, and keeps what is its own.
 */
scull_status sc_read_elements(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                              void *data);
scull_status sc_write_elements(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                               const void *data);

/* The same within what this replica holds. */
scull_status sc_move_held(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                          void *data, bool to_device);

/* draw_sharded.c: gives a sharded weight its part of what a whole one would start with. */
scull_status sc_draw_sharded(scull_model *model, int32_t slot);

/* quantized.c */
sc_quantized_type sc_quantization_at(const scull_model *model, int32_t slot);
/* Fills a slot from a constant, where either is quantized. Blocks that the device can read where
 * they lie are not copied. */
scull_status sc_upload_quantized(scull_model *model, int32_t slot, const sc_declaration *from);
/* `first` and `count` are whole blocks. */
scull_status sc_read_quantized(scull_model *model, int32_t slot, int64_t first, int64_t count,
                               scull_dtype dtype, void *values);

/* share.c: an error, for that call, if an update would change a shared weight. */
scull_status sc_need_own_weights(scull_model *model, const char *call);

/* run.c: drops the gradients, and the statistics that wait for an update. */
scull_status sc_forget_batch(scull_model *model);
/* Leaves each loss's count in the place of its SC_LOSS_RATIO. */
scull_status sc_run_counts(scull_model *model);

/* compile.c */
scull_status sc_plan_for(scull_model *model, scull_plan_kind kind, sc_cached_plan **found);
/* One that pads each row-sparse gradient to just that many rows. capacities: [declarations]. */
scull_status sc_padded_plan_for(scull_model *model, scull_plan_kind kind, const int64_t *capacities,
                                sc_cached_plan **found);
bool sc_is_within_limit(const scull_model *model, const sc_plan *plan);
void sc_drop_plan(scull_model *model, sc_cached_plan *entry);

/* replicas.c */
/* Collective. Sets model->capacities, and adds the samples of the replicas before this one to
 * *earlier_samples. */
scull_status sc_agree_on_step(scull_model *model, const sc_cached_plan *entry,
                              int64_t *earlier_samples);

#endif
