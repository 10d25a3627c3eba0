/* ops.h: the builders that rules and passes need beyond the public ones. They trust their
 * arguments: values belong to the graph, and axes count from the first. */
#ifndef SC_OPS_H
#define SC_OPS_H

#include "graph/graph.h"

/* declare.c */
bool sc_declaration_matches(const sc_declaration *d, const char *pattern);
void sc_assign(scull_graph *g, sc_node *variable, sc_node *value);
/* The dense data must last as long as the graph. */
sc_node *sc_constant_in_place(scull_graph *g, const scull_operand *type, const void *data);
/* An f32 parameter that starts as such data, of any float type, which lies in `file`. While it is
 * frozen, 16-bit data stays 16-bit in the device's memory. */
sc_node *sc_parameter_in_place(scull_graph *g, const char *name, const scull_operand *type,
                               const void *data, sc_blob file);
/* Such a parameter, which is a matrix with whole blocks in a row, is held in those while it is
 * frozen. Its data is in them already, or else is rounded to them. */
void sc_quantize_parameter(scull_graph *g, sc_node *parameter, sc_quantized_type type,
                           bool is_data_quantized);
/* Memory that starts as zeros. Its dims may be unknown: a plan sees the start of it, and it grows
 * when a plan needs more. */
sc_node *sc_cache(scull_graph *g, const char *name, const scull_operand *type);
/* Each scull_forward ends by giving the cache that value. */
void sc_update_cache(scull_graph *g, sc_node *cache, sc_node *value);
sc_node *sc_loss_ratio(scull_graph *g, sc_node *count); /* an f64 scalar, as `count` is */
extern const sc_op sc_op_imported; /* ints: the import's index, and the value's id */
sc_node *sc_imported(scull_graph *g, const sc_import *part, int64_t id, const scull_operand *type,
                     const char *name);

/* losses.c: a caller's, where a NULL `counted` gets its default. */
sc_loss_term sc_checked_loss(scull_graph *g, const char *op, sc_node *losses, sc_node *counted);

/* adapters.c */
#define SC_ADAPTER_DOWN ".lora_A.weight"
#define SC_ADAPTER_UP ".lora_B.weight"
/* The declaration of the matrix that x is, but for transposes and casts; else a negative number. */
int64_t sc_matrix_behind(const sc_node *x, bool *is_flipped);
/* The same for the weights of `n`, if it is a convolution. */
int64_t sc_kernel_behind(const sc_node *n);
/* Of a matrix that is a matmul's operand 0 or 1, transposed or not. */
static inline int sc_product_use(int64_t side, bool is_flipped) {
    return (side == 1) != is_flipped ? SC_IN_OUT : SC_OUT_IN;
}

/* rules.c */
/* Broadcasts `into` with `other`. False if they do not fit. */
bool sc_broadcast_shapes(scull_operand *into, const scull_operand *other);
/* Each refuses n, by its op's name, unless those inputs are so. */
void sc_need_float(scull_graph *g, const sc_node *n, const sc_node *x);
void sc_need_numbers(scull_graph *g, const sc_node *n, const sc_node *x);
void sc_need_equal_types(scull_graph *g, const sc_node *n, const sc_node *a, const sc_node *b);
/* Shape rules: the type is the input's. */
void sc_float_input(scull_graph *g, sc_node *n);
void sc_number_input(scull_graph *g, sc_node *n);
bool sc_elementwise(const sc_node *n, int32_t axis, int32_t *axes); /* a `commutes` rule */
/* The whole of a public builder whose op has no attributes. These two check their arguments. */
sc_node *sc_unary(scull_graph *g, const sc_op *op, sc_node *x);
sc_node *sc_binary(scull_graph *g, const sc_op *op, sc_node *a, sc_node *b);

/* source.c */
extern const sc_op sc_op_fill;
sc_node *sc_variable(scull_graph *g, int32_t slot, const scull_operand *type, const char *name);
/* All memory from the lowest element of a variable that has some to its highest, as a vector.
 * *first: where the variable's first element is in it. */
sc_node *sc_span_of(scull_graph *g, const sc_node *variable, int64_t *first);
sc_node *sc_scalar_variable(scull_graph *g, int32_t slot, scull_dtype dtype);
sc_node *sc_fill(scull_graph *g, const scull_operand *type, double value);
sc_node *sc_integer(scull_graph *g, int64_t value);
/* A scalar of x's type. */
sc_node *sc_like(scull_graph *g, const sc_node *x, double value);
bool sc_is_filled_with(const sc_node *x, double value);
/* i64, with t's rank: 0, 1, 2, ... along `axis`, and dimension 1 elsewhere. */
sc_node *sc_index_along(scull_graph *g, const scull_operand *t, int32_t axis);
/* f32 multiples of 2^-16 in [0, 1), as SCULL_OP_RANDOM gives at row-major offsets. */
sc_node *sc_random(scull_graph *g, const scull_operand *t, uint32_t stream, sc_node *seed,
                   sc_node *step, sc_node *start);
/* Where this part of the batch starts among the random numbers for a tensor of t's shape, whose
 * first axis holds the samples. */
sc_node *sc_random_start(scull_graph *g, const scull_operand *t);

/* elementwise.c */
extern const sc_op sc_op_cast, sc_op_widen, sc_op_copy, sc_op_kept, sc_op_store, sc_op_if_training;
sc_node *sc_times(scull_graph *g, sc_node *x, double factor);
sc_node *sc_plus(scull_graph *g, sc_node *x, double term);
sc_node *sc_zero_unless(scull_graph *g, sc_node *condition, sc_node *x);
sc_node *sc_shrink(scull_graph *g, sc_node *x, double below); /* 0 where |x| < below */
/* A 16-bit float as f32, also one that the precision pass makes; any other x as it is. */
sc_node *sc_widen(scull_graph *g, sc_node *x);

/* activation.c */
extern const sc_op sc_op_relu;
sc_node *sc_where_positive(scull_graph *g, sc_node *test, sc_node *x); /* else 0 */

/* matmul.c */
extern const sc_op sc_op_matmul;
sc_node *sc_flipped(scull_graph *g, sc_node *x); /* its last two axes change places */
/* scull_matmul, where a's rows of padding are zeros, which a device may pass over. */
sc_node *sc_padded_matmul(scull_graph *g, sc_node *a, sc_node *b);
bool sc_is_padded_matmul(const sc_node *n); /* in a graph that has no gradients yet */
/* The same with an adapter, x (w + scale left right), where a device can add the thin product in
 * the wide one's pass. w, left and right are matrices. */
sc_node *sc_adapted_matmul(scull_graph *g, sc_node *x, sc_node *w, sc_node *left, sc_node *right,
                           double scale);
extern const sc_op sc_op_adapted_matmul;            /* its input 1 is w, which may be in 16 bits */
bool sc_is_cross_entropy_of_rows(const sc_node *n); /* whose classes are on the last axis */
/* The matmul `like` on other inputs, of which b has another type; see SCULL_WIDENS_MATMUL_B and
 * SCULL_NARROWS_MATMUL_B. */
sc_node *sc_converting_matmul(scull_graph *g, const sc_node *like, sc_node *const *inputs);
/* Of two matrices, for a device that has the kernel. Products that share b share one copy of it. */
sc_node *sc_matmul_by_panels(scull_graph *g, sc_node *a, sc_node *b);

/* quantized.c */
extern const sc_op sc_op_dequantize;
sc_node *sc_dequantized(scull_graph *g, sc_node *blocks, sc_quantized_type type);
/* The matmul `like`, with or without an adapter, on other inputs. Its b is `values`, which
 * sc_dequantized gave. */
sc_node *sc_quantized_matmul(scull_graph *g, const sc_node *like, sc_node *const *inputs,
                             const sc_node *values, bool is_transposed, bool may_round);

/* view.c */
extern const sc_op sc_op_permute, sc_op_reshape;
typedef struct sc_slice {
    int32_t axis; /* -1 for the whole value */
    int64_t start, count;
} sc_slice;
/* What n takes of its input. */
sc_slice sc_slice_of(const sc_node *n);
sc_node *sc_reversed(scull_graph *g, sc_node *x, int32_t axis);
sc_node *sc_reshape_as(scull_graph *g, sc_node *x, const scull_operand *t);
sc_node *sc_broadcast_to(scull_graph *g, sc_node *x, const scull_operand *t);
#define sc_reshape(g, x, ...)                                                                      \
    scull_reshape(g, x, SC_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

/* reduce.c. `axes` has a bit for each, and they keep dimension 1. */
static inline uint32_t sc_all_axes(const sc_node *x) { return (1u << x->type.rank) - 1; }
sc_node *sc_sum_over(scull_graph *g, sc_node *x, uint32_t axes);
sc_node *sc_mean_over(scull_graph *g, sc_node *x, uint32_t axes);
sc_node *sc_max_over(scull_graph *g, sc_node *x, uint32_t axes);
sc_node *sc_min_over(scull_graph *g, sc_node *x, uint32_t axes);
sc_node *sc_drop_axes(scull_graph *g, sc_node *x, uint32_t axes);
int64_t sc_count_over(const scull_operand *t, uint32_t axes);
/* The gradient of a broadcast from shape t. */
sc_node *sc_sum_to(scull_graph *g, sc_node *x, const scull_operand *t);
/* A caller's list of axes as bits; NULL gives all. */
uint32_t sc_checked_axes(scull_graph *g, const char *op, const sc_node *x, int64_t count,
                         const int32_t *axes);

/* shorthand.c. Shapes are known. */
sc_node *sc_as(scull_graph *g, sc_node *x, scull_dtype dtype); /* x itself if it has that type */
sc_node *sc_part_of(scull_graph *g, sc_node *x, int32_t axis, int64_t start, int64_t count);
sc_node *sc_insert_axis(scull_graph *g, sc_node *x, int32_t axis);
/* A vector, shaped to broadcast along that one of `rank` axes. */
sc_node *sc_along(scull_graph *g, sc_node *vector, int32_t axis, int32_t rank);
/* `value`, a scalar, before and after x along the axis. A negative amount cuts x instead. */
sc_node *sc_pad(scull_graph *g, sc_node *x, int32_t axis, int64_t before, int64_t after,
                sc_node *value);
/* The whole axis, or each element along it, that many times. */
sc_node *sc_repeat(scull_graph *g, sc_node *x, int32_t axis, int64_t times, bool each_element);
sc_node *sc_clamp(scull_graph *g, sc_node *x, double low, double high);
sc_node *sc_ceil(scull_graph *g, sc_node *x);
sc_node *sc_product_over(scull_graph *g, sc_node *x, uint32_t axes);
/* As i64, with negative ones counted from the end. */
sc_node *sc_from_start(scull_graph *g, sc_node *ids, int64_t dim);

/* indexing.c. Here an id outside the axis is passed over, and is no error. */
extern const sc_op sc_op_concat, sc_op_gather;
sc_node *sc_gather(scull_graph *g, sc_node *x, sc_node *ids, int32_t axis);
sc_node *sc_scatter_add(scull_graph *g, sc_node *x, sc_node *ids, sc_node *values, int32_t axis);
sc_node *sc_scatter(scull_graph *g, sc_node *x, sc_node *ids, sc_node *values, int32_t axis);
/* A checked gather of rows, where `padding_id`, unless it is -1, gets no gradient. */
sc_node *sc_look_up_rows(scull_graph *g, sc_node *table, sc_node *ids, int64_t padding_id);
/* If a and b are each zeros around parts that do not overlap, their sum as one concat. Else NULL.
 */
sc_node *sc_interlock(scull_graph *g, sc_node *a, sc_node *b);
sc_node *sc_checked_integers(scull_graph *g, const char *op, const char *what, sc_node *ids);
/* place * dim + ids, where an id outside the dimension is an error when the model runs. */
sc_node *sc_place_within(scull_graph *g, sc_node *place, sc_node *ids, int64_t dim);
/* The row-major places in x of the elements that scull_take_along_axis takes. Shapes are known. */
sc_node *sc_places_along(scull_graph *g, const scull_operand *x, sc_node *ids, int32_t axis);

/* rows.c. A row-sparse value is a scatter-add of rows into zeros. */
typedef struct sc_rows {
    sc_node *ids;    /* [n]; -1 marks a place that holds no row */
    sc_node *values; /* [n, ...] */
} sc_rows;
extern const sc_op sc_op_scatter_add;
/* Both fields are NULL if x is not row-sparse. */
sc_rows sc_rows_of(scull_graph *g, sc_node *x);
/* a + b, row-sparse if both are. */
sc_node *sc_add_keeping_rows(scull_graph *g, sc_node *a, sc_node *b);
/* Adds repeats into the first of them. Other places, and ids of -1, get the id -1 and zeros. */
sc_rows sc_merge_rows(scull_graph *g, sc_rows rows);
/* The same, but a device may put the rows in another order. */
sc_rows sc_merge_rows_anyhow(scull_graph *g, sc_rows rows);
bool sc_are_merged(sc_rows rows); /* by that */

/* unfold.c. `window` is laid out as device.h says. */
sc_attributes sc_checked_window(scull_graph *g, const char *op, const scull_window *window,
                                const int64_t *kernel /* or NULL for the window's own */);
/* Checks n's first input, and sets the last two dimensions of n->type to the window's positions. */
void sc_window_shape(scull_graph *g, sc_node *n);
sc_node *sc_unfold(scull_graph *g, sc_node *x, const sc_attributes *window, double padding);
sc_node *sc_fold(scull_graph *g, sc_node *patches, const sc_attributes *window,
                 const scull_operand *image);

/* conv.c */
extern const sc_op sc_op_conv;
/* The gradient of a convolution's input, which has the shape of `image`, given `y`. */
sc_node *sc_conv_transpose(scull_graph *g, sc_node *y, sc_node *weights,
                           const sc_attributes *window, const scull_operand *image);
int64_t sc_output_padding(const sc_node *n, int axis); /* of a scull_conv_transpose; 0 or 1 */

/* attention.c. For the pass that lowers, on a device that has this kernel: what stands for `old`,
 * whose inputs are now as in `like`. NULL for other ops, and where the device declines. */
#define SC_ATTENTION_WITH_SUMS "attention_with_sums"
sc_node *sc_attention_by_sums(scull_graph *g, const sc_node *old, const sc_request *like);
/* scull_rotary, not interleaved, for x [..., 2 pairs]. The cosines and sines are f32 or wider, have
 * no gradient, and broadcast to [..., 1, pairs]. */
sc_node *sc_rotate(scull_graph *g, sc_node *x, sc_node *cosine, sc_node *sine);
/* scull_attention where query i sees the keys in [r[0], r[1]) and in [r[2], r[3]), for the row r of
 * ranges, i64 [positions, 4]. Either range may be empty. */
sc_node *sc_attention_in_ranges(scull_graph *g, sc_node *queries, sc_node *keys, sc_node *values,
                                sc_node *ranges, double scale);
/* The same as a mask to add to the scores, [positions, key_count]. */
sc_node *sc_mask_of_ranges(scull_graph *g, sc_node *ranges, int64_t key_count, scull_dtype dtype);

/* softmax.c */
typedef struct sc_softmax_parts {
    sc_node *top, *shifted, *powers, *total; /* max, x - max, its exp, their sum; f32 or wider */
} sc_softmax_parts;
sc_softmax_parts sc_softmax_parts_of(scull_graph *g, sc_node *x, int32_t axis);

/* loss.c. Where a cross-entropy that the losses come from, element by element, has a label; NULL if
 * there is none. */
sc_node *sc_labels_counted(scull_graph *g, sc_node *losses);

/* norm.c */
/* mean: sc_mean_over of x, widened, over the same axes. */
sc_node *sc_variance_over(scull_graph *g, sc_node *x, sc_node *mean, uint32_t axes);
sc_node *sc_inverse_deviation(scull_graph *g, sc_node *variance, double epsilon);
/* Over the last axis: x less its mean if `centres`, over its root mean square. */
sc_node *sc_normalize(scull_graph *g, sc_node *x, bool centres, double epsilon);
bool sc_is_rms_norm(const sc_node *n);
/* Centred, over each of the equal groups of a sample's channels, which are on axis 1. */
sc_node *sc_normalize_groups(scull_graph *g, sc_node *x, int64_t groups, double epsilon);
/* All but x have size 1 on every axis but 1. `mean` and `inverse_deviation` must
 * be x's own over those axes: x's gradient accounts for them. */
sc_node *sc_batch_norm(scull_graph *g, sc_node *x, sc_node *mean, sc_node *inverse_deviation,
                       sc_node *scale, sc_node *bias);

/* dropout.c */
extern const sc_op sc_op_dropout;
typedef struct sc_dropout_rule {
    double p;
    bool upscales;
    uint32_t axes, stream;
} sc_dropout_rule;
sc_dropout_rule sc_checked_dropout(scull_graph *g, const char *name, const sc_node *x, double p,
                                   const scull_dropout_options *options);
/* x's shape, with size 1 where the mask does not vary. */
scull_operand sc_mask_type(const sc_node *x, uint32_t axes);
/* key: the seed, the step and the start. */
sc_node *sc_dropout(scull_graph *g, sc_node *x, const sc_dropout_rule *rule, sc_node *const key[3]);
sc_node *sc_dropout_mask(scull_graph *g, sc_node *x, const sc_dropout_rule *rule,
                         sc_node *const key[3]);
sc_node *sc_dropout_by_mask(scull_graph *g, sc_node *x, const sc_dropout_rule *rule, sc_node *mask);
sc_node *sc_dropout_evaluating(scull_graph *g, sc_node *x, const sc_dropout_rule *rule);

/* sgd.c. Arithmetic is in p's wide type. learning_rate: a float scalar; skip: a bool scalar. */
sc_node *sc_sgd(scull_graph *g, sc_node *p, sc_node *gradient, sc_node *learning_rate,
                sc_node *skip);
sc_node *sc_sparse_sgd(scull_graph *g, sc_node *p, sc_rows gradient, sc_node *learning_rate,
                       sc_node *skip);
/* All -1 when `skip` is set. */
sc_node *sc_ids_unless(scull_graph *g, sc_node *skip, sc_node *ids);

#endif
