/* revise.h: makes a model that was exported for inference trainable again. revise.c gives the
 * order of the steps. Each keeps what the model computes, and notes what it decided. */
#ifndef SC_ONNX_REVISE_H
#define SC_ONNX_REVISE_H

#include "base/list.h"
#include "onnx/onnx.h"

#define SC_ONNX_RANDOM_OPS "RandomNormal|RandomUniform|RandomNormalLike|RandomUniformLike|Bernoulli"

/* Keeps its first error, after which the builders below give NULL and take NULL. */
typedef struct sc_revision {
    scull_context *context;
    scull_onnx *onnx;
    scull_onnx_options options;
    scull_status status;
    bool is_own;                    /* Scull wrote it */
    bool is_from_torch, has_scopes; /* its newer exporter gives nodes their modules as metadata */
    bool is_marked;                 /* by scull.from_torch */
    bool only_guesses;              /* SCULL_ONNX_KEEP_GUESSES */
    /* The module's parameters and buffers, as the newer exporter's calls name them. */
    sc_names placeholders;
    SC_LIST(sc_module_tensor *) module_tensors; /* for each; after the calls, the untraced */
    bool has_signature;                         /* the file lists them all */
    /* While weights are tied. */
    const sc_onnx_value *
        *addends;        /* by the id of a node's first result: what is first added to one */
    int64_t first_clone; /* no value before this one is a clone with a name */
} sc_revision;

static inline bool sc_onnx_is_from_older_torch(const sc_revision *r) {
    return r->is_from_torch && !r->has_scopes && !r->is_marked;
}

void sc_onnx_feed_decoder(sc_revision *r);   /* decoder.c */
void sc_onnx_follow_marks(sc_revision *r);   /* marks.c */
void sc_onnx_read_calls(sc_revision *r);     /* calls.c */
void sc_onnx_split_copies(sc_revision *r);   /* sharing.c */
void sc_onnx_choose_roles(sc_revision *r);   /* roles.c */
void sc_onnx_tie(sc_revision *r);            /* ties.c */
void sc_onnx_add_notes(sc_revision *r);      /* notes.c */
void sc_onnx_stop_gradients(sc_revision *r); /* gradients.c */
void sc_onnx_free_batch(sc_revision *r);     /* batch.c */
void sc_onnx_find_logits(sc_revision *r);    /* logits.c */

#define SC_ONNX_NORMS                                                                              \
    "BatchNormalization|LayerNormalization|InstanceNormalization|GroupNormalization|"              \
    "RMSNormalization|SimplifiedLayerNormalization"
#define SC_ONNX_SKIP_NORMS "SkipLayerNormalization|SkipSimplifiedLayerNormalization"

/* What speaks against a tensor's being a weight. */
typedef enum sc_onnx_objection {
    SC_NO_OBJECTION,
    SC_ONLY_A_SCALAR,  /* its name may still show it to be one */
    SC_WEAK_OBJECTION, /* it is not trained, but the user is told that it may be one */
    SC_FIRM_OBJECTION
} sc_onnx_objection;

/* One input of a node that is a float tensor. */
typedef struct sc_onnx_use {
    sc_onnx_node *node;
    int64_t input;
    sc_onnx_kind kind;  /* that this use asks for */
    const char *reason; /* as users are told; or NULL */
    sc_onnx_objection objection;
    sc_onnx_place place;
    bool is_direct;                 /* the node also reads what varies with the inputs */
    const sc_module_tensor *origin; /* that it reads there; or NULL */
} sc_onnx_use;
/* sharing.c: gives the tensor the kind that its uses ask for, or splits it between them. */
void sc_onnx_resolve_role(sc_revision *r, sc_onnx_value *tensor, const sc_onnx_use *uses,
                          int64_t count);

/* biases.c: gives a Gemm or a convolution that has no bias one of zeros, with that name. */
void sc_onnx_restore_bias(sc_revision *r, sc_onnx_node *layer, const char *name);

/* ---- buffers.c ---- */

/* Corrects or doubts a use by the name.  `is_mixed`: it is first combined with others. */
void sc_onnx_tell_buffer(const sc_revision *r, sc_onnx_value *tensor, sc_onnx_use *use,
                         bool is_mixed);
void sc_onnx_find_folded_buffers(sc_revision *r);

/* ---- calls.c. A node may be NULL, or have no call. ---- */

const char *sc_onnx_call_of(const sc_onnx_node *node); /* or NULL */
/* The rest of the call's text, if its function's name in torch.ops.aten begins so; else NULL. */
const char *sc_onnx_arguments_to(const sc_onnx_node *node, const char *function);
bool sc_onnx_holds_norm(const sc_onnx_node *layer); /* a batch norm was folded into it */
sc_onnx_origin sc_onnx_origin_of(const sc_onnx_node *node, int64_t input);
/* Whether the module, or one in it, has such a tensor that the file has no other trace of. */
bool sc_onnx_has_folded(const sc_revision *r, const char *module, sc_onnx_kind kind,
                        const char *ending);
bool sc_onnx_has_every_parameter(const sc_revision *r); /* so no other tensor stands for one */

/* ---- tensors.c: what a tensor's elements and name say ---- */

#define SC_ONNX_MASKED (-1e4) /* a softmax takes this, or less, for "never" */

double sc_onnx_at(const sc_onnx_value *tensor, int64_t index);
/* Whether it is one run of that many elements, again and again. */
bool sc_onnx_repeats(const sc_onnx_value *tensor, int64_t run);
bool sc_onnx_is_mask(const sc_onnx_value *tensor);
bool sc_onnx_is_sinusoid(const scull_onnx *onnx, const sc_onnx_value *tensor);
bool sc_onnx_is_alibi(const sc_onnx_value *tensor);
bool sc_onnx_starts_with(const char *text, const char *start);
/* Whether PyTorch's exporter made its name up. */
bool sc_onnx_is_nameless(const sc_revision *r, const sc_onnx_value *tensor);
/* Such as "layers.0.q_proj"; empty if the node does not tell. */
sc_entry sc_onnx_module_of(const sc_onnx_node *node);

/* ---- edit.c ---- */

bool sc_onnx_is_tensor(const sc_onnx_value *value); /* a float one, with data */
/* In the exported file, a node cannot be given another tensor within a function or a branch, nor
 * as a branch's result. */
bool sc_onnx_is_outermost(const sc_onnx_node *node);

void *sc_onnx_kept(sc_revision *r, int64_t count, size_t size); /* zeroed, as long as the model */
const char *sc_onnx_format(sc_revision *r, const char *format, ...) SC_PRINTF(2, 3); /* or "" */
void sc_onnx_note(sc_revision *r, const char *text);
/* The result of a new node. b may be NULL. */
sc_onnx_value *sc_onnx_make(sc_revision *r, const char *op, sc_onnx_value *a, sc_onnx_value *b);
/* Makes the node another op, with no attributes. b may be NULL. */
void sc_onnx_remake(sc_revision *r, sc_onnx_node *node, const char *op, sc_onnx_value *a,
                    sc_onnx_value *b);
/* Makes an input or a tensor the result of a new node. */
void sc_onnx_compute(sc_revision *r, sc_onnx_value *value, const char *op, sc_onnx_value *a,
                     sc_onnx_value *b);
/* In the first `count` nodes. */
void sc_onnx_replace_uses(sc_revision *r, int64_t count, const sc_onnx_value *old,
                          sc_onnx_value *new);
void sc_onnx_set_axis(sc_revision *r, sc_onnx_value *result, int64_t axis);
sc_onnx_value *sc_onnx_constant_of(sc_revision *r, scull_operand type,
                                   const void *data); /* copies */
sc_onnx_value *sc_onnx_vector(sc_revision *r, int64_t count, const int64_t *items);
sc_onnx_value *sc_onnx_dim(sc_revision *r, sc_onnx_value *x, int64_t axis); /* a scalar */
/* t's shape as a vector, with that scalar in the axis's place. */
sc_onnx_value *sc_onnx_shape_with(sc_revision *r, scull_operand t, int32_t axis,
                                  sc_onnx_value *dim);

#endif
