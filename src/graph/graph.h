/* graph.h: the graph, and the record that defines each op.
 *
 * Nodes never change, and each comes after its inputs. After an error, every call that makes a
 * node gives the same placeholder, an f32 scalar, so rules need no check on each line. */
#ifndef SC_GRAPH_H
#define SC_GRAPH_H

#include "base/dtype.h"
#include "base/file.h"
#include "base/quantized.h"
#include "base/region.h"
#include "base/shape.h"
#include "base/text.h"

typedef struct scull_value sc_node;

enum { SC_MAX_INPUTS = 16, SC_MAX_INTS = 12 };
enum { SC_SAMPLE_AXIS = SC_MAX_INTS - 1 }; /* holds the axis of the batch's samples, or -1 */

typedef struct sc_attributes {
    int64_t ints[SC_MAX_INTS];
    double real;
} sc_attributes;

typedef enum sc_op_kind {
    SC_ANCHOR,    /* a kernel that a device knows by name, or else the decomposition */
    SC_MACRO,     /* decomposed before gradients are taken, so it needs no gradient rule */
    SC_COMPOSITE, /* decomposed as soon as shapes are known, so that every pass sees its parts */
    SC_VARIABLE,  /* memory outside the plan */
    SC_VIEW,      /* its input's memory, with other strides */
    SC_SCALAR,    /* one instruction for each element; inputs broadcast */
    SC_REDUCE     /* over the axes whose bits are set in ints[0], which keep dimension 1 */
} sc_op_kind;

/* What the precision pass does with an input that it has made 16-bit. */
typedef enum sc_precision_rule {
    SC_WIDENS,  /* converts it back */
    SC_FOLLOWS, /* leaves the first input so */
    SC_MIXES,   /* stays in 16 bits unless a full-sized input is wider */
    SC_NARROWS  /* makes all inputs 16-bit */
} sc_precision_rule;

/* Integers that must lie in [0, limit) when the model runs. */
typedef struct sc_range_check {
    sc_node *ids;
    int64_t limit;
    bool are_labels;      /* then SCULL_IGNORED_LABEL is fine too */
    const sc_node *table; /* what they index, or NULL */
} sc_range_check;

typedef struct sc_op {
    const char *name;
    sc_op_kind kind;
    scull_opcode opcode; /* SC_SCALAR and SC_REDUCE */
    sc_precision_rule precision;
    bool cheap;         /* better computed twice than stored */
    bool is_per_sample; /* it draws random numbers: the bind pass sets ints[SC_SAMPLE_AXIS] */
    bool in_place;      /* the result may take the first input's memory */
    /* Checks the inputs and sets n->type, which starts as requested or as the first input's.
     * A negative dimension is unknown and fits any; -1 asks for a new unknown. May be NULL. */
    void (*shape)(scull_graph *g, sc_node *n);
    /* Sets dx[i] for each input that has a gradient. Shapes are known from here on. */
    void (*gradient)(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]);
    /* These two see a node that is not in the graph, and give what stands in for it. */
    sc_node *(*decompose)(scull_graph *g, const sc_node *n);
    sc_node *(*simplify)(scull_graph *g, const sc_node *n); /* NULL: nothing simpler */
    /* SC_VIEW: sets the strides, and adds to the offset (elements). False if none will do. */
    bool (*view)(const sc_node *n, const scull_operand *in, int64_t *strides, int64_t *offset);
    sc_range_check (*range)(const sc_node *n);
    /* Whether a slice of n along that axis is the same op on slices of its inputs. It sets axes[i]
     * for each input that is sliced; they start as -1. Scalar ops need no rule. */
    bool (*commutes)(const sc_node *n, int32_t axis, int32_t *axes);
} sc_op;

struct scull_value {
    const sc_op *op;
    const scull_graph *graph;
    int32_t id; /* its place in graph->nodes */
    int32_t input_count;
    sc_node **in;
    scull_operand type;  /* dense until the layout pass chooses strides; always a variable's own */
    bool type_requested; /* the type was given, rather than derived from the inputs */
    bool is_repeat; /* it is computed a second time on purpose, so it is no twin of the first */
    sc_attributes attrs;
    const char *name;      /* for messages; may be NULL */
    const sc_node *source; /* an input or weight that it depends on, or NULL */
};

typedef struct sc_twin {
    uint32_t hash;
    int32_t next_id; /* the node's id + 1; 0 in a free place */
} sc_twin;

/* A variable names a slot of memory, which whoever runs the plan supplies. The first slots are
 * scalars that steer a step, and declarations follow. */
enum { SC_SLOT_SEED, SC_SLOT_STEP, SC_SLOT_FIRST_SAMPLE, SC_CONTROL_SLOTS = 32 };

typedef enum sc_declared_as {
    SC_INPUT,
    SC_PARAMETER,
    SC_STATISTIC,
    SC_CONSTANT,
    SC_CACHE, /* lasts from one scull_forward to the next, and is never saved */
    /* Of one loss among several: how many count in all, over how many of its own do, in the whole
     * batch. The model sets it. With 0 the inputs are the whole batch. */
    SC_LOSS_RATIO
} sc_declared_as;

/* How a matrix is used: by a matmul that sums over its first axis or its second, or otherwise.
 * SC_KERNEL is for a convolution's weights, where whoever declares them lets them be adapted. */
enum { SC_IN_OUT = 1, SC_OUT_IN = 2, SC_OTHER_USE = 4, SC_KERNEL = 8 };

typedef struct sc_declaration {
    sc_declared_as kind;
    sc_node *variable, *initial;
    const void *data;  /* a constant's elements, dense; or an example of an input's */
    const char *alias; /* a second name that patterns match, or NULL */
    bool has_gradient, lazy, has_own_decay;
    bool has_own_mode, takes_batch_statistics; /* as SCULL_PARAMETER_BATCH_STATISTICS has set */
    double lr_factor, decay;
    sc_blob file;    /* that `data` lies in, if any */
    int matrix_uses; /* a bit for each that is known so far */
    int64_t adapter; /* the index of its adapter's A, which B follows; or 0 */
    double adapter_scale;
    scull_dtype frozen_dtype; /* 16 bits that hold this f32 parameter exactly, or 0 */
    /* Of a parameter, the blocks that hold it while it is frozen. Of a constant, those of `data`.
     */
    sc_quantized_type quantization;
    sc_node *next; /* what a cache holds after a forward pass; a loss's own count; or NULL */
} sc_declaration;

/* Whether a batch norm with that weight uses its running statistics in training too. */
static inline bool sc_keeps_statistics(const sc_declaration *d) {
    return !(d->has_own_mode ? d->takes_batch_statistics : d->has_gradient);
}
/* Whether the weight's memory is in its frozen_dtype. */
static inline bool sc_is_narrow(const sc_declaration *d) {
    return d->frozen_dtype && !d->has_gradient;
}
/* Whether it is in blocks. */
static inline bool sc_is_quantized(const sc_declaration *d) {
    return d->kind == SC_PARAMETER && d->quantization && !d->has_gradient;
}

/* base/unknowns.h gives the dimension that stands for each. */
typedef struct sc_unknown {
    const char *name; /* or NULL: it is a dimension of `source` */
    sc_node *source;
} sc_unknown;

typedef struct sc_output {
    const char *name;
    sc_node *value;
} sc_output;

typedef struct sc_loss_term {
    sc_node *losses, *counted; /* the second may be NULL */
    double weight;
    sc_node *ratio; /* its SC_LOSS_RATIO, once there are several */
} sc_loss_term;

/* The variable takes the value after everything has read its old one. */
typedef struct sc_assignment {
    sc_node *variable, *value;
} sc_assignment;

/* What the bind pass tells an import, for one plan. */
typedef struct sc_import_use {
    scull_graph *g; /* that it builds in */
    bool training;
    const sc_declaration *declarations;
    int64_t declaration_count;
    bool *needed; /* these two: for each node of the user's graph */
    sc_node **counterparts;
    /* Optional: an input's elements, which the plan then holds for alone; NULL if it has none. */
    const void *(*read_input)(scull_graph *g, const sc_node *variable, void *reader);
    void *reader;
    void *state; /* the import's own; NULL at first */
} sc_import_use;

/* How a value is read, as bits: as rows at ids that no parameter decides, by an op that narrows it
 * in 16-bit precision, or otherwise. */
enum { SC_LOOKED_UP = 1, SC_NARROWED = 2, SC_READ_AS_IT_IS = 4 };

/* A piece of a user's graph that can be built only when shapes are known: an imported model. One
 * node stands for each of its values, which it tells apart by an id. */
typedef struct sc_import {
    void (*mark)(struct sc_import *self, sc_import_use *use, int64_t id); /* what that reads */
    sc_node *(*build)(const struct sc_import *self, sc_import_use *use, int64_t id);
    void (*release)(struct sc_import *self);
    int64_t index;                                      /* among the graph's imports */
    uint64_t (*checksum)(const struct sc_import *self); /* of its content */
    /* Adds its own to `readings`. is_learnt: it depends on a parameter. Both are for each node of
     * the user's graph. False when there is no memory. */
    bool (*note_readings)(const struct sc_import *self, const bool *is_learnt, uint8_t *readings);
    /* The weights of its last layer, as a node of the user's graph; or NULL. */
    const sc_node *(*head)(const struct sc_import *self);
} sc_import;

#define SC_LIST(type)                                                                              \
    struct {                                                                                       \
        type *items;                                                                               \
        int64_t count, capacity;                                                                   \
    }

struct scull_graph {
    scull_context *context;
    const scull_host *host;
    sc_region region;
    int owners; /* the user, and each model made from it */
    scull_status status;
    char message[SC_MESSAGE_SIZE];
    sc_text text;

    SC_LIST(sc_node *) nodes;
    SC_LIST(sc_output) outputs;
    SC_LIST(sc_assignment) assignments;
    SC_LIST(sc_declaration) declarations;
    SC_LIST(sc_node *) named; /* an open hash table of the declared variables */
    SC_LIST(sc_unknown) unknowns;
    SC_LIST(sc_node *) dropouts; /* and random values, to keep their streams apart */
    SC_LIST(sc_import *) imports;
    SC_LIST(sc_loss_term) loss_terms;
    sc_node *losses, *counted; /* all of those as one */
    int64_t samples;           /* in the batch, once shapes are bound */
    int32_t forward_count;     /* the nodes that came before any gradient */

    /* What sc_add does to a node before keeping it. */
    bool optimizes; /* simplifies it */
    bool merges;    /* finds its twin */
    bool expands_macros, expands_composites;
    bool keeps_dropouts; /* the device has a kernel for them, so their gradients use it too */
    bool reduces_rows;   /* the device does, so one more sum over a row takes no pass over memory */
    bool sorts_ids;      /* the device has sort_ids and sum_runs */
    bool has_lstm;       /* it has lstm and lstm_gradient, and the graph will stay in f32 */
    bool is_training;    /* so a gradient will probably follow */
    bool repeats;        /* marks it as a repeat: it is part of one */
    bool (*must_decompose)(const void *user, const sc_node *n);
    const void *must_decompose_user;
    /* An open hash table. It has the hashes, so that a search reads no node but the twin. */
    SC_LIST(sc_twin) twins;
};

/* Appends an item to one of the graph's lists. False when there was no memory. */
#define SC_APPEND(g, list, item)                                                                   \
    (sc_graph_reserve(g, &(list).items, &(list).capacity, (list).count + 1, sizeof *(list).items)  \
         ? ((list).items[(list).count++] = (item), true)                                           \
         : false)
bool sc_graph_reserve(scull_graph *g, void *items, int64_t *capacity, int64_t needed, size_t size);
/* Zeroed memory that lasts as long as the graph. NULL, and an error in g, when there is none. */
void *sc_graph_alloc(scull_graph *g, int64_t count, size_t size);

static inline bool sc_failed(const scull_graph *g) { return !g || g->status != SCULL_OK; }
/* Keeps the first error, and gives the placeholder. */
sc_node *sc_refuse(scull_graph *g, scull_status status, const char *format, ...) SC_PRINTF(3, 4);
/* Keeps a failure whose message is already the host's. True if `status` is SCULL_OK. */
bool sc_adopt(scull_graph *g, scull_status status);

/* A caller's value if it belongs to g, else the placeholder and an error that starts with `op`. */
sc_node *sc_checked(scull_graph *g, const char *op, sc_node *x);
/* A caller's axis, counted from the first; 0 after an error. */
int32_t sc_checked_axis(scull_graph *g, const char *op, const sc_node *x, int32_t axis);
/* A caller's type and shape. A dimension may be an unknown of g, or -1 if `may_infer`. */
scull_operand sc_checked_type(scull_graph *g, const char *op, scull_dtype dtype, int32_t rank,
                              const int64_t *shape, bool may_infer);
bool sc_checked_name(scull_graph *g, const char *op, const char *name);

/* All but `op` are optional. The inputs end at the first NULL. */
typedef struct sc_request {
    const sc_op *op;
    sc_node *in[SC_MAX_INPUTS];
    sc_attributes attrs;
    const scull_operand *type;
    const char *name;
    bool is_repeat;
} sc_request;
sc_node *sc_add_request(scull_graph *g, const sc_request *request);
#define sc_add(g, ...) sc_add_request(g, &(sc_request){.op = __VA_ARGS__})

/* For messages: "'name' (f32[batch,3])", or the type alone. */
typedef struct sc_value_text {
    char chars[384];
} sc_value_text;
sc_value_text sc_describe(const sc_node *x);

static inline bool sc_dims_fit(int64_t a, int64_t b) { return a == b || a < 0 || b < 0; }
bool sc_shapes_fit(const scull_operand *a, const scull_operand *b);
bool sc_shape_is_known(const scull_operand *t);
static inline int32_t sc_slot_of(const sc_node *variable) {
    return (int32_t)variable->attrs.ints[0];
}

#endif
