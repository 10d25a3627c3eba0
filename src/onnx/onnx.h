/* onnx.h: an ONNX model in memory: one flat list of nodes, which passes may rewrite.
 *
 * Local functions are inlined, and Constant nodes are tensors like the initializers. The nodes of
 * an If's branches are in the list too; the If's inputs are its condition, then the results of its
 * "then" branch, then those of its "else" branch. */
#ifndef SC_ONNX_H
#define SC_ONNX_H

#include "data/names.h"
#include "formats/array.h"
#include "graph/graph.h"

typedef enum sc_onnx_kind {
    SC_ONNX_COMPUTED,
    SC_ONNX_INPUT,
    SC_ONNX_CONSTANT, /* this and the rest have data */
    SC_ONNX_PARAMETER,
    SC_ONNX_STATISTIC
} sc_onnx_kind;

/* How a weight meets what varies with the inputs. */
typedef enum sc_onnx_place {
    SC_ONNX_IN_LAYER,
    SC_ONNX_GATHERED,
    SC_ONNX_OPERAND,
    SC_ONNX_JOINED,
    SC_ONNX_FIRST_STATE,
    SC_ONNX_RUNNING
} sc_onnx_place;

/* A parameter or a buffer of the module that was exported. */
typedef struct sc_module_tensor {
    const char *name;  /* as in its state_dict; empty if the file does not say */
    sc_onnx_kind kind; /* a parameter or a constant */
    bool is_traced;    /* a tensor or a call in the file names it; else it is folded, or unused */
} sc_module_tensor;

/* What an input of a node was in that module. */
typedef struct sc_onnx_origin {
    const sc_module_tensor *tensor; /* or NULL */
    bool is_detached, may_be_detached;
} sc_onnx_origin;

typedef struct sc_onnx_value {
    const char *name; /* within a function or a branch, after a prefix that makes it unique */
    int64_t id;       /* its place in the model's values */
    sc_onnx_kind kind;
    struct sc_onnx_node *producer; /* of a computed one */
    /* Where the file is silent, the dtype is SCULL_DTYPE_ANY, and the rank or a dim is -1. */
    scull_operand type;
    const char *dim_names[SCULL_MAX_RANK]; /* NULL where there is none */
    const char *unsupported;               /* what Scull lacks for it, or NULL */
    const void *data;                      /* dense, at any alignment; often in the file */
    const char *reason;                    /* for its kind, as users are told; or NULL */
    sc_onnx_place place;                   /* of one that its use makes a weight */
    bool is_default;                       /* an initializer that is listed as an input too */
    bool is_output, is_external;
    bool is_restored;                        /* a bias of zeros that the file lacks */
    bool is_overruled;                       /* the user gave its kind */
    bool is_surely_constant;                 /* there is a firm objection to its being a weight */
    bool has_tied_copy, has_guessed_padding; /* its reason says so already */
    bool is_frozen;                          /* a parameter that its source does not train */
    bool is_for_evaluation;                  /* training computes another value in its place */
    bool is_attribute; /* PyTorch's newer exporter marked it as neither parameter nor buffer */
    const char *doubt; /* why a parameter cannot be trained unless the user says; or NULL */
    const struct sc_onnx_value *next;     /* what a statistic becomes in a step; or NULL */
    struct sc_onnx_node *layer;           /* the first that uses a weight as one; or NULL */
    const sc_module_tensor *origin;       /* that it is there; or NULL */
    sc_onnx_kind marked_kind;             /* that PyTorch's newer exporter gave a tensor; else 0 */
    const char *module_name;              /* a second name, for one that the exporter made up */
    const struct sc_onnx_value *original; /* that it was split from, or is tied to; or NULL */
    scull_operand stored_type;            /* where the file repeats it; else its rank is 0 */
    const char *fusion; /* what the last plan for training fused its spelling into, or NULL */
    char *const *texts; /* of a tensor of strings, which is unsupported but for naming classes */
    int64_t text_count;
} sc_onnx_value;

/* One of the three lists, or the tensor, is set. A single number or text is a list of one. */
typedef struct sc_onnx_attribute {
    const char *name;
    int64_t count;
    const int64_t *ints;
    const float *reals;
    const char *const *texts;
    const sc_onnx_value *tensor;
    const struct Pb__Attribute *source; /* in the file; NULL for a single integer that was made */
} sc_onnx_attribute;

typedef struct sc_onnx_node {
    const char *name, *op, *domain; /* each may be "", as the default domain is */
    int64_t version;                /* of that domain's opset; 0 if none is imported */
    int64_t input_count, output_count, attribute_count;
    sc_onnx_value **in, **out; /* NULL for one that is left out */
    sc_onnx_attribute *attributes;
    const struct Pb__Node *source; /* in the file, or NULL */
    int64_t branch;                /* that it lies in; 0 for none, or SC_TRAINING_BRANCH */
    int64_t first_branch;          /* an If's "then"; its "else" is the next number */
    sc_onnx_origin *origins;       /* for each input, while the model is revised; or NULL */
    bool detaches;                 /* an Identity that lets no gradient through */
    bool follows_mode;             /* an Identity that gives a second input in training */
    bool has_padding_row;          /* a Gather that gives that row no gradient */
    int64_t padding_row;
} sc_onnx_node;

enum { SC_TRAINING_BRANCH = -1 }; /* of the nodes that a marked file has for training alone */

typedef struct sc_onnx_file {
    const char *location; /* relative to the model's folder */
    sc_blob bytes;
} sc_onnx_file;

/* In the file, that input of the node with this first result reads the tensor's original. */
typedef struct sc_onnx_rewiring {
    const char *result;
    int64_t input;
    const sc_onnx_value *tensor;
} sc_onnx_rewiring;

/* Where an output comes from logits by a Softmax, LogSoftmax, Sigmoid or ArgMax. */
typedef struct sc_onnx_ending {
    const char *op; /* else NULL */
    int64_t axis;   /* of the classes; 0 where a later view hides it */
    const sc_onnx_value *logits;
    const sc_onnx_value *probabilities, *labels; /* each may be NULL */
} sc_onnx_ending;

struct scull_onnx {
    const scull_host *host;
    int owners;       /* the user, and each graph that it is part of */
    sc_arrays store;  /* its region and its blobs hold all that is pointed to here */
    const char *path; /* for messages */
    bool has_folder;  /* it came from that path, so it may have external data */
    sc_blob bytes;
    const struct Pb__Model *source; /* without its graph */
    const struct Pb__Graph *graph;  /* without its initializers */
    SC_LIST(sc_onnx_file) external_files;

    sc_names names;
    SC_LIST(sc_onnx_value *) named; /* for each name */
    SC_LIST(sc_onnx_value *) values;
    SC_LIST(sc_onnx_node *) nodes; /* as read, each comes after those that it reads from */
    SC_LIST(sc_onnx_value *) inputs;
    SC_LIST(sc_onnx_value *) outputs;

    /* What was decided for training. */
    SC_LIST(const char *) notes;
    SC_LIST(sc_onnx_rewiring) rewirings;
    sc_onnx_ending ending; /* of the first output */
    int64_t baked_batch;   /* the fixed dimension that all the file's inputs begin with, or 0 */
    int64_t fixed_batch;   /* the same, but 0 once it is freed */
    bool fuses;
    bool splits_unasked; /* a fixed batch takes the place of the larger one that was asked for */
    bool ignores_doubts; /* it is only inspected or timed */
    bool has_new_head;   /* so the file's own nodes and shapes no longer hold */
};

/* Appends an item to one of the model's lists. False when there was no memory. */
#define SC_ONNX_APPEND(onnx, list, item)                                                           \
    (sc_reserve((onnx)->host, &(list).items, &(list).capacity, (list).count + 1,                   \
                sizeof *(list).items)                                                              \
         ? ((list).items[(list).count++] = (item), true)                                           \
         : false)

/* model.c */
sc_onnx_value *sc_onnx_find(scull_onnx *onnx, const char *name); /* or NULL */
/* A computed value, with no producer yet. Its name, unless NULL, must be new. */
scull_status sc_onnx_add_value(scull_onnx *onnx, const char *name, sc_onnx_value **value);
scull_status sc_onnx_add_alias(scull_onnx *onnx, const char *name, sc_onnx_value *value);
/* With room for that many inputs and outputs, all NULL. */
scull_status sc_onnx_add_node(scull_onnx *onnx, const char *op, int64_t input_count,
                              int64_t output_count, sc_onnx_node **node);
/* These suit a node that nothing has checked yet. */
bool sc_onnx_is(const sc_onnx_node *node, const char *ops); /* node may be NULL; ops is "a|b" */
sc_onnx_value *sc_onnx_input_of(const sc_onnx_node *node, int64_t input); /* either may be NULL */
const sc_onnx_attribute *sc_onnx_attribute_of(const sc_onnx_node *node, const char *name);
int64_t sc_onnx_first_int(const sc_onnx_node *node, const char *attribute, int64_t otherwise);
const char *sc_onnx_node_metadata(const sc_onnx_node *node, const char *key); /* each may be NULL */
/* Whether that input's elements, and not just its shape or type, reach the node's results. */
bool sc_onnx_reads(const sc_onnx_node *node, int64_t input);
/* Whether the pattern matches either of its names. */
bool sc_onnx_matches(const char *pattern, const sc_onnx_value *value);
/* Puts each node after those that it reads from. A cycle is an error. */
scull_status sc_onnx_sort(scull_onnx *onnx);
/* Sets reached[id] for `value` and all that it is computed from, but looks no further than a value
 * that is reached already or `given`. Those two, and the scratch `stack`, are [values]. */
void sc_onnx_reach(const sc_onnx_value *value, sc_node *const *given, bool *reached,
                   const sc_onnx_value **stack);
/* Such as "Conv '/stem/Conv'". */
sc_value_text sc_onnx_describe(const sc_onnx_node *node);
/* The type with ONNX's number for it; SCULL_DTYPE_ANY for one that Scull lacks. */
scull_dtype sc_onnx_dtype(int64_t code);
int32_t sc_onnx_code(scull_dtype dtype);
const char *sc_onnx_type_name(int64_t code);

/* read.c: fills in the model from its bytes. */
scull_status sc_onnx_read(scull_onnx *onnx);
const char *sc_onnx_plain_domain(const char *domain); /* "" for the default one */
int64_t sc_onnx_opset(const scull_onnx *onnx);        /* of the default domain; 0 for none */
const char *sc_onnx_metadata(const scull_onnx *onnx, const char *key); /* or NULL */

/* revise/: makes some constants parameters or statistics, and undoes what the export did. */
scull_status sc_onnx_revise(scull_context *context, scull_onnx *onnx,
                            const scull_onnx_options *options);
sc_onnx_ending sc_onnx_ending_of(const sc_onnx_value *value);
/* Whether it is, or was, a decoder's input for a layer's keys or values. */
bool sc_onnx_is_past(const sc_onnx_value *input);

/* weights.c */
/* Tells g's declarations how the nodes that are reached use them. The lists are [values]. */
void sc_onnx_note_matrix_uses(scull_graph *g, const scull_onnx *onnx, const bool *reached,
                              sc_node *const *given);
/* An sc_import's note_readings. taken: what stands for each value that the user has, or NULL. */
bool sc_onnx_note_readings(const scull_onnx *onnx, const bool *reached, sc_node *const *given,
                           sc_node *const *taken, const bool *is_learnt, uint8_t *readings);
/* The file that a tensor's data lies in; else empty. */
sc_blob sc_onnx_file_of(const scull_onnx *onnx, const void *data);

/* import.c: the model that a part of a graph is, and what stands for each of its values or NULL. */
typedef struct sc_onnx_part {
    const scull_onnx *onnx;
    sc_node *const *given;
} sc_onnx_part;
sc_onnx_part sc_onnx_part_of(const sc_import *part);

/* write/: what goes into a file with a model. Each may be NULL. */
typedef struct sc_onnx_extras {
    /* Graphs without weights. The first's outputs take the places of the model's inputs of those
     * names, and the second's inputs are the model's outputs. In the file, each such joint is
     * called SC_ONNX_JOINT and then that name. */
    const scull_graph *before, *after;
    scull_export_options options;
} sc_onnx_extras;
#define SC_ONNX_JOINT "scull/"
#define SC_ONNX_PRODUCER "scull"
#define SC_CLASSES_KEY "scull.classes" /* these two: in the metadata */
#define SC_ROLES_KEY "scull.roles"
#define SC_EXACT_ROUTE "scull.from_torch, in Python,"
scull_status sc_onnx_export(scull_model *model, const char *path, const sc_onnx_extras *extras);
/* The file keeps its inputs and outputs, so `before` has those inputs, and `after` is not used. */
scull_status sc_onnx_save(scull_onnx *onnx, scull_model *model, const char *path,
                          const sc_onnx_extras *extras);

/* support.c: SCULL_ERR_UNSUPPORTED, with one list of all that Scull lacks for the values that are
 * reached and not given. */
scull_status sc_onnx_check_support(const scull_onnx *onnx, const bool *reached,
                                   sc_node *const *given);
/* The same for all of the outputs. */
scull_status sc_onnx_check_outputs(const scull_onnx *onnx);

#endif
