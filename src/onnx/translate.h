/* translate.h: from ONNX's nodes to the graph's ops. A model is translated anew for each plan, so a
 * rule sees only known shapes, and may ask for the elements of an operand that decides shapes. */
#ifndef SC_ONNX_TRANSLATE_H
#define SC_ONNX_TRANSLATE_H

#include "base/list.h"
#include "graph/ops/ops.h"
#include "onnx/onnx.h"

enum { SC_OLDEST_OPSET = 11, SC_NEWEST_OPSET = 29, SC_MANY = INT32_MAX };
#define SC_MOMENTUM 0.9f /* the share of its statistics that a batch norm keeps, unless it says */

/* ---- Values that are known before the model runs (evaluate.c) ---- */

typedef struct sc_evaluator {
    scull_graph *g;
    /* A variable's elements, dense and in its own type; NULL if they are not known. */
    const void *(*data_of)(const struct sc_evaluator *self, const sc_node *variable);
    void *user;
    const void **known; /* for each node */
    int64_t capacity;
    int depth;
} sc_evaluator;

/* The elements, as data_of gives them. NULL, and no error, where they cannot be known. */
const void *sc_onnx_evaluate(sc_evaluator *e, sc_node *x);
/* A fill of that type's shape with one element of its dtype. */
sc_node *sc_fill_with(scull_graph *g, const scull_operand *type, const void *element);
/* A fill if there are elements and all are equal, else NULL. */
sc_node *sc_fill_if_uniform(scull_graph *g, const scull_operand *type, const void *data);

/* ---- One model into one graph (translate.c) ---- */

typedef struct sc_onnx_result {
    sc_node *node;   /* a tensor, or */
    sc_node **items; /* a sequence */
    int64_t count;
    bool is_done;
} sc_onnx_result;

typedef struct sc_onnx_translation {
    const scull_onnx *onnx;
    sc_evaluator evaluator; /* and the graph that is built */
    bool training;
    /* [values]: the node of the user's graph that each input, tensor or replaced value is. */
    sc_node *const *given;
    const sc_declaration *declarations; /* that graph's */
    sc_node *(*counterpart)(struct sc_onnx_translation *self, const sc_node *given);
    sc_onnx_result *results;     /* [values] */
    const sc_onnx_value **stack; /* [values] */
    bool is_trial;               /* only types are wanted, so nothing is fused */
} sc_onnx_translation;

/* Builds what the value needs and earlier calls have not. A failure is the graph's error. */
sc_node *sc_onnx_translate(sc_onnx_translation *t, const sc_onnx_value *value);

/* ---- The table of ops (ops/) ---- */

typedef struct sc_onnx_call {
    sc_onnx_translation *translation;
    const sc_onnx_node *node;
    const struct sc_onnx_op *op;
    sc_node **in, **out; /* NULL where left out; both have room for SC_MAX_INPUTS at least */
} sc_onnx_call;

typedef struct sc_onnx_op {
    const char *name; /* after its domain and a colon, but for the default domain */
    int32_t least_inputs, most_inputs;
    /* With commas between them. "=a|b" follows one that may have only those values; a list's must
     * each be one of them. */
    const char *attributes;
    /* Gives the first output, and sets the others. */
    sc_node *(*rule)(scull_graph *g, sc_onnx_call *c);
    /* For a rule that several ops share. */
    sc_node *(*unary)(scull_graph *g, sc_node *x);
    sc_node *(*binary)(scull_graph *g, sc_node *a, sc_node *b);
    int variant;
    /* Optional: what else Scull lacks for this node, or NULL. */
    const char *(*unsupported)(const sc_onnx_node *node);
} sc_onnx_op;

/* Each ends with a row of zeros. */
extern const sc_onnx_op sc_onnx_plumbing[], sc_onnx_indexing[], sc_onnx_arithmetic[],
    sc_onnx_reductions[], sc_onnx_activations[], sc_onnx_products[], sc_onnx_windows[],
    sc_onnx_resizing[], sc_onnx_norms[], sc_onnx_attention[], sc_onnx_recurrent[], sc_onnx_losses[],
    sc_onnx_random[];
const sc_onnx_op *sc_onnx_op_of(const sc_onnx_node *node); /* or NULL */

/* The activations that recurrent ops can name. Settings are alpha and beta. */
#define SC_ONNX_ACTIVATIONS                                                                        \
    "Relu|Tanh|Sigmoid|Softsign|Softplus|LeakyRelu|ThresholdedRelu|Elu|Affine|ScaledTanh|"         \
    "HardSigmoid"
typedef struct sc_onnx_activation {
    int kind, setting_count;
    double settings[2];
} sc_onnx_activation;
sc_onnx_activation sc_onnx_activation_of(const char *name); /* with its defaults */
sc_node *sc_onnx_activate(scull_graph *g, const sc_onnx_activation *f, sc_node *x);

/* fuse.c: one op for the several that y spells out, or else y. */
sc_node *sc_onnx_fused(sc_onnx_call *c, sc_node *y);

/* ---- For the rules (call.c). After an error all of these give something harmless. ---- */

void sc_onnx_refuse(sc_onnx_call *c, const char *format, ...) SC_PRINTF(2, 3);
static inline bool sc_onnx_is_sound(const sc_onnx_call *c, bool condition) {
    return condition && !sc_failed(c->translation->evaluator.g);
}
/* Refuses the node unless the condition holds. True if there is no error. A macro, so that
 * analysers see that the condition then holds. */
#define sc_onnx_need(c, condition, ...)                                                            \
    sc_onnx_is_sound(c, (condition) || (sc_onnx_refuse(c, __VA_ARGS__), false))
bool sc_onnx_need_rank(sc_onnx_call *c, const sc_node *x, int32_t least, int32_t most);
sc_node *sc_onnx_failed(sc_onnx_call *c); /* the placeholder, once there is an error */
bool sc_onnx_wants(const sc_onnx_call *c, int64_t output);
/* Whether the user, and not the file, has made a batch norm with that weight keep its statistics.
 */
bool sc_onnx_is_frozen(const sc_onnx_call *c, int64_t input);

int64_t sc_onnx_int(sc_onnx_call *c, const char *name, int64_t otherwise);
double sc_onnx_real(sc_onnx_call *c, const char *name, double otherwise);
const char *sc_onnx_text(sc_onnx_call *c, const char *name, const char *otherwise);
/* Counted from the first of `rank` axes. */
int32_t sc_onnx_axis(sc_onnx_call *c, int64_t axis, int32_t rank);

typedef struct sc_ints {
    int64_t count;
    const int64_t *items; /* NULL if the list is not given */
} sc_ints;
/* The input, which must be known before the model runs; without it, the attribute that older opsets
 * have in its place. The index may be -1, or the name NULL. */
sc_ints sc_onnx_ints(sc_onnx_call *c, int64_t input, const char *attribute);
/* The same, where each must be a dimension, a padding or the like: from `least` to 2^40. */
sc_ints sc_onnx_sizes(sc_onnx_call *c, int64_t input, const char *attribute, int64_t least);
/* A bit for each. One that is named twice is an error. */
uint32_t sc_onnx_axes(sc_onnx_call *c, sc_ints axes, int32_t rank);
/* Element `index` of an input that must be known before the model runs. */
double sc_onnx_element(sc_onnx_call *c, int64_t input, int64_t index);
/* x's elements if they follow from constants and shapes alone, else NULL. */
const void *sc_onnx_constant(sc_onnx_call *c, sc_node *x);

#endif
