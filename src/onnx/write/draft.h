/* draft.h: an ONNX file that is being put together. export.c fills one from a graph, and save.c
 * from an imported file. Values go by their names. */
#ifndef SC_ONNX_DRAFT_H
#define SC_ONNX_DRAFT_H

#include "onnx/wire.h"

typedef struct sc_onnx_draft_tensor {
    const char *name;
    const char *weight; /* its name in the model, if the elements may be there; else NULL */
    const void *data;   /* else these */
    scull_operand type;
    scull_operand stored_type; /* that they are repeated to fill */
} sc_onnx_draft_tensor;

/* Keeps its first error, after which the builders below do nothing, and names are "". */
typedef struct sc_onnx_draft {
    sc_region region;
    scull_status status;
    scull_model *model;
    Pb__Model *file;  /* without its graph */
    Pb__Graph *graph; /* without its nodes and initializers */
    int64_t opset;    /* of the default domain */
    sc_names names, node_names;
    SC_LIST(Pb__Node *) nodes;
    SC_LIST(sc_onnx_draft_tensor) tensors;
    SC_LIST(ProtobufCBinaryData) packed_tensors;
} sc_onnx_draft;

/* ---- draft.c ---- */

sc_onnx_draft sc_onnx_draft_empty(const scull_host *host, scull_model *model);
void sc_onnx_draft_free(sc_onnx_draft *d);
const char *sc_onnx_draft_refuse(sc_onnx_draft *d, scull_status status, const char *format, ...)
    SC_PRINTF(3, 4);
void *sc_onnx_draft_alloc(sc_onnx_draft *d, int64_t count,
                          size_t size); /* zeroed; NULL after an error */
void *sc_onnx_draft_message(sc_onnx_draft *d, const ProtobufCMessageDescriptor *type);
/* Appends an item to one of the draft's lists. */
#define SC_DRAFT_APPEND(d, list, item)                                                             \
    (void)((d)->status || (sc_reserve((d)->region.host, &(list).items, &(list).capacity,           \
                                      (list).count + 1, sizeof *(list).items)                      \
                               ? ((list).items[(list).count++] = (item), true)                     \
                               : ((d)->status = SCULL_ERR_MEMORY)))
/* Appends to a message's list of messages. `items` is the address of that field. A list grows
 * whenever its length is a power of two, so one that was unpacked must be given room first. */
void sc_onnx_draft_reserve(sc_onnx_draft *d, void *items, size_t count);
void sc_onnx_draft_extend(sc_onnx_draft *d, void *items, size_t *count, void *item);

/* The prefix and the name, with a number after them if that is taken. */
const char *sc_onnx_draft_name(sc_onnx_draft *d, const char *prefix, const char *name);
void sc_onnx_draft_drop_metadata(sc_onnx_draft *d, const char *key);
/* In the place of any with its key. */
void sc_onnx_draft_set_metadata(sc_onnx_draft *d, const char *key, const char *text);
void sc_onnx_draft_add_metadata(sc_onnx_draft *d, const char *const *pairs); /* as in the options */
void sc_onnx_draft_import_opset(sc_onnx_draft *d, const char *domain, int64_t version);

/* With room for that many inputs and outputs. NULL after an error. */
Pb__Node *sc_onnx_draft_node(sc_onnx_draft *d, const char *op, int64_t inputs, int64_t outputs);
/* The inputs end at the first NULL. With no name for the result, one is made. */
const char *sc_onnx_draft_compute(sc_onnx_draft *d, const char *result, const char *op,
                                  const char *const *inputs);
#define sc_onnx_draft_op(d, op, ...)                                                               \
    sc_onnx_draft_compute(d, NULL, op, (const char *[]){__VA_ARGS__, NULL})
void sc_onnx_draft_copy(sc_onnx_draft *d, const char *result, const char *x);

/* Attributes of the newest node. */
Pb__Attribute *sc_onnx_draft_attribute(sc_onnx_draft *d, const char *name,
                                       int32_t type); /* or NULL */
void sc_onnx_draft_int(sc_onnx_draft *d, const char *name, int64_t value);
void sc_onnx_draft_ints(sc_onnx_draft *d, const char *name, int64_t count, const int64_t *values);
void sc_onnx_draft_text(sc_onnx_draft *d, const char *name, const char *text); /* it must last */
void sc_onnx_draft_real(sc_onnx_draft *d, const char *name, double value);

/* Constants. The first repeats the data, which must last, to fill `stored_type`. */
const char *sc_onnx_draft_constant(sc_onnx_draft *d, scull_operand type, scull_operand stored_type,
                                   const void *data);
const char *sc_onnx_draft_number(sc_onnx_draft *d, scull_dtype dtype, double value);
const char *sc_onnx_draft_vector(sc_onnx_draft *d, int64_t count, const int64_t *values);

/* ---- file.c ---- */

/* Past 2 GB, large tensors go to PATH.data. */
scull_status sc_onnx_draft_write(sc_onnx_draft *d, const char *path);

/* ---- inline.c: an imported model's nodes, with its functions inlined ---- */

typedef struct sc_inlining {
    sc_onnx_draft *d;
    const scull_onnx *onnx;
    const char **names; /* these three: [values] */
    bool *reached;
    const sc_onnx_value **stack;
} sc_inlining;

sc_inlining sc_inlining_of(sc_onnx_draft *d, const scull_onnx *onnx);
/* The value is in the draft already, under that name. */
void sc_inline_give(sc_inlining *self, const sc_onnx_value *value, const char *name);
/* Adds what the value needs and earlier calls have not. */
const char *sc_inline(sc_inlining *self, const sc_onnx_value *value);
sc_onnx_draft_tensor sc_tensor_for(const sc_onnx_value *value, const char *name);
/* Dropout and batch norm that were exported for training evaluate from now on. `last` is the
 * node's last input. */
void sc_leave_training(Pb__Node *node, const sc_onnx_value *last, bool gives_statistics);

/* ---- stage.c: a graph's nodes ---- */

/* A file may be several graphs in a row. An input that is named as an output of the one before is
 * that output. */
typedef struct sc_export_stage {
    sc_onnx_draft *d;
    const scull_graph *g;
    const sc_output *outputs;
    int64_t output_count;
    const char **results; /* [outputs] */
    const struct sc_export_stage *previous;
    const char **names; /* these three: [nodes] */
    bool *needed, *is_in_layer;
    const char **dims; /* [unknowns] */
    sc_inlining *imports;
} sc_export_stage;

/* With all of g's outputs. g may be NULL. */
sc_export_stage sc_stage_of(sc_onnx_draft *d, const scull_graph *g,
                            const sc_export_stage *previous);
/* Finds what the outputs need in evaluation, and with that the opset. Reserves the inputs' names.
 */
void sc_stage_mark(sc_export_stage *s);
/* Adds all that, and sets the results. Inputs are only named. */
void sc_stage_add(sc_export_stage *s);
/* What takes the place of that input of the next; NULL if nothing does. */
const char *sc_stage_joint(const sc_export_stage *s, const char *name);
/* A dimension, which may be an unknown, as a vector of one. */
const char *sc_stage_dim(sc_export_stage *s, int64_t dim);

/* ---- ops.c ---- */

/* What n is written from: its inputs, but for a few ops. in: [SC_MAX_INPUTS]. Gives their number.
 */
int32_t sc_operands_to_write(const sc_node *n, const sc_node **in);
const char *sc_write_node(sc_export_stage *s, const sc_node *n, const char *const *in);
/* x's dimension along the axis, as a vector of one. */
const char *sc_write_dim(sc_onnx_draft *d, const char *x, int64_t axis);

#endif
