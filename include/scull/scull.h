/* scull.h: the whole interface of Scull, a neural-network trainer.
 *
 * Open a context, describe a model as a graph, make a model from the graph, then write inputs and
 * call scull_step. These rules hold throughout:
 * - A context, and all that was made from it, is for one thread at a time. Contexts share nothing
 *   but what scull_share_weights is given.
 * - A call that fails returns a status and leaves a message for scull_error. The library never
 *   exits, prints or installs a signal handler.
 * - A struct that begins with `size` may grow: set `size` to its sizeof. In options, a zero field
 *   or a NULL pointer to the struct means the default.
 * - Freeing NULL does nothing. Free graphs and models before their context. */
#ifndef SCULL_SCULL_H
#define SCULL_SCULL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

#define SCULL_VERSION "0.1.0"
#define SCULL_MAX_RANK 8

typedef enum scull_status {
    SCULL_OK = 0,
    SCULL_ERR_USAGE = 1,       /* an argument or option that makes no sense */
    SCULL_ERR_SHAPE = 2,       /* dimensions that do not fit */
    SCULL_ERR_TYPE = 3,        /* an element type that does not fit */
    SCULL_ERR_DATA = 4,        /* a bad label, id or value, or a malformed file */
    SCULL_ERR_FILE = 5,        /* a file could not be read or written */
    SCULL_ERR_MEMORY = 6,      /* an allocation failed */
    SCULL_ERR_DEVICE = 7,      /* a device is missing, or failed */
    SCULL_ERR_UNSUPPORTED = 8, /* valid, but Scull cannot do it */
    SCULL_ERR_DIVERGED = 9,    /* gradients stayed non-finite */
    SCULL_ERR_CANCELLED = 10,  /* a callback asked to stop */
    SCULL_ERR_REPLICA = 11     /* another replica failed, left or fell silent */
} scull_status;

/* The version of the library that is running. */
const char *scull_version(void);

/* ---- Tensors ------------------------------------------------------------------------------- */

/* Each value has the bytes of DLPack's DLDataType. A bool is one byte, 0 or 1. */
typedef enum scull_dtype {
    SCULL_DTYPE_ANY = 0,
    SCULL_BOOL = 0x10806,
    SCULL_U8 = 0x10801,
    SCULL_I32 = 0x12000,
    SCULL_I64 = 0x14000,
    SCULL_F16 = 0x11002,
    SCULL_BF16 = 0x11004,
    SCULL_F32 = 0x12002,
    SCULL_F64 = 0x14002
} scull_dtype;

/* A view of memory that someone else owns, laid out as DLPack's DLTensor. */
typedef struct scull_tensor {
    void *data;
    int32_t device_type; /* DLPack's number; 0 and 1 both mean the host's memory */
    int32_t device_id;
    int32_t rank;
    scull_dtype dtype;
    const int64_t *shape;   /* [rank] */
    const int64_t *strides; /* [rank], in elements; NULL for dense and row-major */
    uint64_t byte_offset;
} scull_tensor;

/* "f32" and so on; NULL for a value that is no type. */
const char *scull_dtype_name(scull_dtype dtype);
/* Bytes in one element. */
size_t scull_dtype_size(scull_dtype dtype);

/* ---- Context ------------------------------------------------------------------------------- */

/* A device, its threads, an allocator and the last error. */
typedef struct scull_context scull_context;

/* Large files of weights and data are mapped, and not copied first. That saves time and memory, but
 * the process gets SIGBUS if another cuts such a file short while it is being read. */
#define SCULL_MAP_FILES 1u

typedef struct scull_options {
    size_t size;
    /* "cpu" by default, "cuda", "ref", a plug-in's name, or with a slash in it a plug-in's path.
     * ":1" after it asks for the second of that kind. */
    const char *device;
    const char *isa; /* the CPU path: "scalar", "avx2", "avx512", "avx512bf16" or "neon". By
                        default the one that SCULL_ISA names in the environment, else the best */
    int64_t threads; /* by default, the cores that this process may use */
    /* Give both or neither. They may be called from the library's own threads. */
    void *(*allocate)(void *user, size_t bytes, size_t alignment);
    void (*release)(void *user, void *memory);
    /* Something that the user should know, but no error. A warning begins with "warning: ". */
    void (*notice)(void *user, const char *text);
    void *user;
    const char *cache_folder; /* where a device may keep compiled kernels; none by default */
    /* An absolute path, searched after SCULL_PLUGIN_PATH. By default, the installed one. */
    const char *plugin_folder;
    const struct scull_device *own_device; /* one that the program holds, for `device` to name */
    bool no_fallback; /* a kernel that the device lacks is an error, and does not run on the CPU */
    bool tf32; /* a GPU may multiply f32 matrices with 10 bits of each fraction, which is faster */
    const struct scull_replica_options *replicas; /* NULL for a context that works alone */
    uint64_t flags;
} scull_options;

/* On failure *context still holds the message and must be closed. It is NULL only when there was
 * no memory for it. */
scull_status scull_open(const scull_options *options, scull_context **context);
void scull_close(scull_context *context);
/* The message of the last call that failed. A NULL context gives "out of memory". */
const char *scull_error(const scull_context *context);

typedef struct scull_device_status {
    size_t size;
    const char *name;        /* for scull_options, such as "opencl:0" */
    const char *description; /* or why it is not available */
    bool is_available;
} scull_device_status;
/* Opens each device in turn, with these options, and reports it. Texts last for the callback. */
scull_status scull_list_devices(const scull_options *options,
                                void (*report)(void *user, const scull_device_status *status),
                                void *user);
/* One line on the open device, such as "avx2, 2 threads". */
const char *scull_device_description(const scull_context *context);

typedef struct scull_kernel_event {
    size_t size;
    const char *call; /* what the kernel is part of, such as "step" or "dropout" */
    const char *op;   /* its anchor, such as "matmul", or "program" */
    const char *text; /* as in scull_plan_info; it lasts until the callback returns */
    int64_t index;    /* in its plan; -1 for a collective's whole time on its way, beside kernels */
    double start, seconds; /* the start is on a monotonic clock */
    double flops, bytes;   /* two for each multiply-add of an anchor; the least that it must move */
} scull_kernel_event;
/* From now on, waits for each kernel and reports it. NULL stops that. The callback must not call
 * into this context. */
void scull_trace(scull_context *context,
                 void (*report)(void *user, const scull_kernel_event *event), void *user);

/* ---- Replicas ------------------------------------------------------------------------------ */

/* Contexts that train one model together, each on its shard of every batch.
 * - scull_step, scull_conclude, scull_update, the calls that say so below, and jobs are collective:
 *   every replica makes them in the same order, and waits for the others. The first three may
 *   stand for one another.
 * - Where a call fails on one replica alone, close its context. The others' calls then give
 *   SCULL_ERR_REPLICA, with its name and its last error; after that they can only be closed.
 * - Under MPI, scull_open and scull_close are collective too. Below MPI_THREAD_SERIALIZED, only the
 *   thread that started MPI may make collective calls. */
typedef enum scull_link {
    SCULL_LINK_LAUNCHER = 0, /* MPI's world if mpirun or srun started several ranks; else alone */
    SCULL_LINK_THREADS = 1,
    SCULL_LINK_MPI = 2, /* unless MPI runs already, it is started, and finalized at exit */
    SCULL_LINK_NCCL = 3
} scull_link;

/* Where the threads of one process meet. It takes its memory as the options say, which may be NULL,
 * and may be freed while contexts use it. NULL with no memory, or a count not from 1 to 1024. */
typedef struct scull_team scull_team;
scull_team *scull_team_new(const scull_options *options, int64_t count);
void scull_team_free(scull_team *team);

/* With threads or MPI, the device "cuda" uses NCCL where each replica has a card of its own. A
 * device with no ":N" is the replica's place on its machine modulo the cards, and by default
 * replicas share out the cores. */
typedef struct scull_replica_options {
    size_t size;
    scull_link link;
    scull_team *team; /* for threads, with */
    int64_t index;    /* this context's place in it, from 0 */
    /* For MPI, the address of an MPI_Comm, or NULL for the world. For NCCL, the ncclComm_t, which
     * stays the caller's; but if an exchange fails, Scull aborts it, which frees it. */
    void *handle;
    double timeout; /* the seconds for which another replica may be silent; 120 by default */
    /* Lets scull_close call MPI_Abort, which ends every process, if after a failure a rank does not
     * answer. Some launchers would wait for that rank for ever. */
    bool may_abort;
} scull_replica_options;

int64_t scull_replica_index(const scull_context *context); /* 0 alone */
int64_t scull_replica_count(const scull_context *context); /* 1 alone */
/* Collective, in the host's memory. all: [replicas][bytes], each replica's own by its index. */
scull_status scull_gather_bytes(scull_context *context, const void *own, void *all, size_t bytes);

/* ---- Graph --------------------------------------------------------------------------------- */

/* A graph keeps its first error, and later calls on it do nothing, so model code needs no check on
 * each line: scull_model_new reports it. A value belongs to its graph and is freed with it.
 * An axis may be negative, counting from the last. Axes are in PyTorch's order. */
typedef struct scull_graph scull_graph;
typedef struct scull_value scull_value;

/* NULL when there is no memory. Every graph function takes that NULL, too. */
scull_graph *scull_graph_new(scull_context *context);
void scull_graph_free(scull_graph *g);
/* The graph's first error. Its message is then the context's. */
scull_status scull_graph_status(scull_graph *g);
/* One line for each value. The text lasts until the next such call on g; NULL on failure. */
const char *scull_graph_text(scull_graph *g);

/* A dimension that is not known until inputs are written, such as "batch". The result is a negative
 * number that may stand in any shape, but not in arithmetic. One name gives one number. */
int64_t scull_unknown(scull_graph *g, const char *name);
#define SCULL_INFER (-1) /* in scull_reshape: whatever is left */

scull_dtype scull_dtype_of(scull_graph *g, scull_value *x);
int32_t scull_rank_of(scull_graph *g, scull_value *x);
/* Negative where it depends on an unknown; that number, too, may stand in any shape. */
int64_t scull_extent_of(scull_graph *g, scull_value *x, int32_t axis);

/* Inputs, parameters and statistics share one set of names. */
scull_value *scull_input(scull_graph *g, const char *name, scull_dtype dtype, int32_t rank,
                         const int64_t *shape);
/* A weight that is trained. `initial` has a known shape and depends on no input or weight. */
scull_value *scull_parameter(scull_graph *g, const char *name, scull_value *initial);
/* A weight that only scull_assign changes, such as a running mean. */
scull_value *scull_statistic(scull_graph *g, const char *name, scull_value *initial);
/* Each update that is not skipped ends by setting the statistic to this value. */
void scull_assign(scull_graph *g, scull_value *statistic, scull_value *value);
/* The input, parameter or statistic of that name; NULL, and no error, if there is none. */
scull_value *scull_lookup(scull_graph *g, const char *name);
void scull_output(scull_graph *g, const char *name, scull_value *x);

/* Training minimises the mean of `losses` over the elements that count; a graph has one such call.
 * `counted` is a bool of the same shape. With NULL all count, but for the ignored labels of a
 * scull_cross_entropy that `losses` comes from element by element. */
void scull_minimize(scull_graph *g, scull_value *losses, scull_value *counted);
/* Adds a loss: training minimises the sum of each one's weight times its own mean, over the whole
 * batch. A result's `counted` is then of them all. With replicas, scull_backward is collective too.
 * For a batch in micro-batches, see scull_count_losses. */
void scull_add_loss(scull_graph *g, scull_value *losses, scull_value *counted, double weight);
/* Makes scull_backward give this input's gradient too. After scull_accumulate it is that of the
 * mean over the micro-batches so far. */
void scull_want_gradient(scull_graph *g, scull_value *input);

typedef enum scull_parameter_setting {
    SCULL_PARAMETER_TRAINED = 0,     /* 1 by default; 0 freezes */
    SCULL_PARAMETER_RATE_FACTOR = 1, /* multiplies the model's learning rate; 1 by default */
    SCULL_PARAMETER_DECAY = 2,       /* replaces the model's weight decay */
    SCULL_PARAMETER_LAZY = 3,        /* 1: rows of a table that a batch leaves out do not change */
    /* Of a batch norm's weight. 1: in training the layer uses the batch's statistics, and moves its
     * running ones. 0: it uses those. By default it is 1 unless the weight is frozen. */
    SCULL_PARAMETER_BATCH_STATISTICS = 4
} scull_parameter_setting;
/* Sets it for each parameter whose name matches the shell pattern. No match is an error. */
void scull_set_parameters(scull_graph *g, const char *pattern, scull_parameter_setting setting,
                          double value);

typedef struct scull_adapter_options {
    size_t size;
    int64_t rank; /* 8 by default */
    double alpha; /* the rank by default */
} scull_adapter_options;
/* LoRA. Freezes each chosen weight MODULE.weight, and has its matmuls, imported ones too, use it
 * plus alpha / rank times B A. These are the new parameters MODULE.lora_B.weight, [out, rank], of
 * zeros, and MODULE.lora_A.weight, [rank, in], drawn as by scull_linear. Call it after building.
 * The shell pattern matches a weight's name, or MODULE from its start or from after a dot; NULL
 * chooses all but "lm_head". Only a matrix that matmuls alone use can be chosen. */
void scull_add_adapters(scull_graph *g, const char *pattern, const scull_adapter_options *options);

/* Values from nothing. Random ones are a function of the model's seed, the name and the step. */
scull_value *scull_constant(scull_graph *g, const scull_tensor *tensor); /* copies it */
scull_value *scull_scalar(scull_graph *g, scull_dtype dtype, double value);
scull_value *scull_full(scull_graph *g, scull_dtype dtype, int32_t rank, const int64_t *shape,
                        double value);
scull_value *scull_iota(scull_graph *g, int64_t dim);         /* i64: 0, 1, 2, ... */
scull_value *scull_extent_value(scull_graph *g, int64_t dim); /* as an i64 scalar */
/* Random values. Each needs a name that no other, and no dropout, has. They change with each step,
 * and with each call of scull_forward or scull_evaluate. */
scull_value *scull_uniform(scull_graph *g, const char *name, scull_dtype dtype, int32_t rank,
                           const int64_t *shape, double low, double high);
scull_value *scull_normal(scull_graph *g, const char *name, scull_dtype dtype, int32_t rank,
                          const int64_t *shape, double mean, double deviation);

/* Element by element. Operands have one type, and their shapes broadcast as in NumPy. A cast from a
 * float to an integer truncates and saturates to i64, with 0 for NaN; narrower ones then wrap. */
scull_value *scull_cast(scull_graph *g, scull_value *x, scull_dtype dtype);
scull_value *scull_neg(scull_graph *g, scull_value *x);
scull_value *scull_abs(scull_graph *g, scull_value *x);
scull_value *scull_sqrt(scull_graph *g, scull_value *x);
scull_value *scull_exp(scull_graph *g, scull_value *x);
scull_value *scull_log(scull_graph *g, scull_value *x);
scull_value *scull_log1p(scull_graph *g, scull_value *x);
scull_value *scull_tanh(scull_graph *g, scull_value *x);
scull_value *scull_erf(scull_graph *g, scull_value *x);
scull_value *scull_sin(scull_graph *g, scull_value *x);
scull_value *scull_cos(scull_graph *g, scull_value *x);
scull_value *scull_floor(scull_graph *g, scull_value *x);
scull_value *scull_relu(scull_graph *g, scull_value *x);
scull_value *scull_sigmoid(scull_graph *g, scull_value *x);
scull_value *scull_silu(scull_graph *g, scull_value *x);
scull_value *scull_gelu(scull_graph *g, scull_value *x);
scull_value *scull_gelu_tanh(scull_graph *g, scull_value *x); /* GPT-2's approximation */
scull_value *scull_add(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_sub(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_mul(scull_graph *g, scull_value *a, scull_value *b);
/* Integers round toward zero, and give 0 for a divisor of 0. */
scull_value *scull_div(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_pow(scull_graph *g, scull_value *a, scull_value *b);
/* NaN if either is. On bools these are "or" and "and". A tie shares the gradient evenly. */
scull_value *scull_maximum(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_minimum(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_equal(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_less(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_less_equal(scull_graph *g, scull_value *a, scull_value *b);
scull_value *scull_not(scull_graph *g, scull_value *x);
scull_value *scull_where(scull_graph *g, scull_value *condition, scull_value *yes, scull_value *no);
/* x, through which no gradient flows. */
scull_value *scull_detach(scull_graph *g, scull_value *x);
/* One of two values of equal type and shape. Only the chosen one is computed. */
scull_value *scull_if_training(scull_graph *g, scull_value *training, scull_value *evaluating);

/* Shapes. */
scull_value *scull_reshape(scull_graph *g, scull_value *x, int32_t rank, const int64_t *shape);
/* Merges `axis` and all after it into one. */
scull_value *scull_flatten(scull_graph *g, scull_value *x, int32_t axis);
/* Axis i of the result is axis order[i] of x. */
scull_value *scull_permute(scull_graph *g, scull_value *x, const int32_t *order);
scull_value *scull_transpose(scull_graph *g, scull_value *x, int32_t axis1, int32_t axis2);
scull_value *scull_broadcast(scull_graph *g, scull_value *x, int32_t rank, const int64_t *shape);
/* Python's x[start:stop:step] along one axis; INT64_MAX and INT64_MIN reach the ends. */
scull_value *scull_slice(scull_graph *g, scull_value *x, int32_t axis, int64_t start, int64_t stop,
                         int64_t step);
scull_value *scull_concat(scull_graph *g, int64_t count, scull_value *const *parts, int32_t axis);
/* NumPy's take: `axis` is replaced by the shape of the integer `ids`. An id outside the axis is an
 * error when the model runs. */
scull_value *scull_gather(scull_graph *g, scull_value *x, scull_value *ids, int32_t axis);
/* One element for each id, from the id's own place along every other axis. The ids have x's shape,
 * but for `axis`. It is PyTorch's gather. */
scull_value *scull_take_along_axis(scull_graph *g, scull_value *x, scull_value *ids, int32_t axis);
/* x plus `values`, which has the shape that scull_gather gives, added at `ids` in their order. */
scull_value *scull_scatter_add(scull_graph *g, scull_value *x, scull_value *ids,
                               scull_value *values, int32_t axis);

/* Reductions over `count` axes, or over all when `axes` is NULL. `keep` leaves each with size 1.
 * Ties in max and min share the gradient evenly. */
scull_value *scull_sum(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                       bool keep);
scull_value *scull_mean(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                        bool keep);
scull_value *scull_max(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                       bool keep);
scull_value *scull_min(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                       bool keep);
scull_value *scull_argmax(scull_graph *g, scull_value *x, int32_t axis); /* the first, as i64 */
scull_value *scull_cumsum(scull_graph *g, scull_value *x, int32_t axis);
scull_value *scull_softmax(scull_graph *g, scull_value *x, int32_t axis);
scull_value *scull_log_softmax(scull_graph *g, scull_value *x, int32_t axis);

/* [..., M, K] by [..., K, N]. The leading axes broadcast. */
scull_value *scull_matmul(scull_graph *g, scull_value *a, scull_value *b);

typedef struct scull_attention_options {
    size_t size;
    double scale; /* of the scores; 1 / sqrt(width) by default */
    bool causal;  /* query i sees keys 0 to i */
} scull_attention_options;
/* softmax(scale * queries keys^T + mask) values. Queries and the result are [samples, heads,
 * positions, width]. Keys and values are [samples, key heads, key positions, width], and each of
 * their heads serves heads / key heads of the queries' in a row. The mask, or NULL, broadcasts to
 * [samples, heads, positions, key positions]: a float is added, and a bool is true where a key is
 * seen. A query that sees no key gives zeros. */
scull_value *scull_attention(scull_graph *g, scull_value *queries, scull_value *keys,
                             scull_value *values, scull_value *mask,
                             const scull_attention_options *options);
/* Turns pair i of the last axis by the angle position * base^(-i / pairs). A pair is elements i and
 * i + pairs, or if `interleaved`, 2i and 2i + 1. The integer positions broadcast to the other
 * axes. */
scull_value *scull_rotary(scull_graph *g, scull_value *x, scull_value *positions, double base,
                          bool interleaved);

/* A window that slides over the last two axes of [N, C, H, W]. Pairs are (height, width). */
typedef struct scull_window {
    size_t size;
    int64_t kernel[2];         /* scull_conv takes it from the weights instead */
    int64_t stride[2];         /* 1 by default */
    int64_t dilation[2];       /* 1 by default */
    int64_t padding[4];        /* top, left, bottom, right */
    int64_t groups;            /* of channels, in a convolution; 1 by default */
    int64_t output_padding[2]; /* of a transposed convolution, at the bottom and the right */
} scull_window;
/* weights: [out channels, C / groups, kernel height, kernel width]. */
scull_value *scull_conv(scull_graph *g, scull_value *x, scull_value *weights,
                        const scull_window *window);
/* The transpose of that convolution. weights: [C, out channels / groups, height, width]. */
scull_value *scull_conv_transpose(scull_graph *g, scull_value *x, scull_value *weights,
                                  const scull_window *window);
scull_value *scull_max_pool(scull_graph *g, scull_value *x, const scull_window *window);
/* Padding counts as zeros. */
scull_value *scull_average_pool(scull_graph *g, scull_value *x, const scull_window *window);

typedef struct scull_resize_options {
    size_t size;
    int64_t height, width; /* of the result, which may be unknowns; or else */
    double scale;
    const char *mode; /* "nearest", the default, "bilinear" or "bicubic" */
    bool align_corners;
} scull_resize_options;
/* Of [N, C, H, W], as PyTorch's interpolate. */
scull_value *scull_resize(scull_graph *g, scull_value *x, const scull_resize_options *options);

/* Losses give one value for each label or element, for scull_minimize. */
#define SCULL_IGNORED_LABEL (-100)
/* Integer labels have the shape of the logits without `class_axis`. An ignored label has loss 0;
 * any other outside the classes is an error when the model runs. */
scull_value *scull_cross_entropy(scull_graph *g, scull_value *logits, scull_value *labels,
                                 int32_t class_axis);
/* The labels as i64, with SCULL_IGNORED_LABEL in the place of that one, such as a mask's 255. */
scull_value *scull_ignore_label(scull_graph *g, scull_value *labels, int64_t label);
/* These two need equal shapes, but match [N] with [N,1]. The target may be of any type. */
scull_value *scull_squared_error(scull_graph *g, scull_value *prediction, scull_value *target);
scull_value *scull_binary_cross_entropy(scull_graph *g, scull_value *logits, scull_value *target);

/* Layers make parameters called NAME.weight and NAME.bias, with PyTorch's layouts and initial
 * distributions. A name that is used again shares them. */
scull_value *scull_linear(scull_graph *g, const char *name, scull_value *x, int64_t features,
                          bool bias);
scull_value *scull_conv_layer(scull_graph *g, const char *name, scull_value *x, int64_t channels,
                              const scull_window *window, bool bias);
scull_value *scull_conv_transpose_layer(scull_graph *g, const char *name, scull_value *x,
                                        int64_t channels, const scull_window *window, bool bias);
/* Over every axis but 1, with NAME.running_mean and NAME.running_var. PyTorch's defaults are a
 * momentum of 0.1 and an epsilon of 1e-5. */
scull_value *scull_batch_norm(scull_graph *g, const char *name, scull_value *x, double momentum,
                              double epsilon);

/* Within each sample, over each group of the channels on axis 1, and all later axes. */
scull_value *scull_group_norm(scull_graph *g, const char *name, scull_value *x, int64_t groups,
                              double epsilon);
/* Over the last axis. RMS norm does not centre, and has no bias. */
scull_value *scull_layer_norm(scull_graph *g, const char *name, scull_value *x, double epsilon);
scull_value *scull_rms_norm(scull_graph *g, const char *name, scull_value *x, double epsilon);

typedef struct scull_recurrent_options {
    size_t size;
    int64_t layers; /* 1 by default */
    bool bidirectional;
    double dropout; /* between layers */
    scull_value
        *lengths; /* integers [samples]. Past its own, a sample keeps its state and gives 0 */
    /* States are [layers * directions, samples, width]. Only an LSTM has a cell state. */
    scull_value *hidden, *cell;             /* the first; zeros by default */
    scull_value **last_hidden, **last_cell; /* unless NULL, these are set to the last */
} scull_recurrent_options;
/* From [samples, time steps, features] to [samples, time steps, directions * width]. Their
 * parameters are NAME.weight_ih_l0 and so on. There may be up to 16384 time steps. */
scull_value *scull_lstm(scull_graph *g, const char *name, scull_value *x, int64_t width,
                        const scull_recurrent_options *options);
scull_value *scull_gru(scull_graph *g, const char *name, scull_value *x, int64_t width,
                       const scull_recurrent_options *options);

typedef struct scull_transformer_options {
    size_t size;
    scull_value *mask; /* these two are as for scull_attention */
    bool causal;
    double dropout;
    /* The rest is for a block. */
    int64_t feed_forward; /* the width of its hidden layer; 4 times the block's by default */
    bool gelu;            /* in place of ReLU */
    bool norm_first;      /* each norm comes before its part, and not after the sum */
    double epsilon;       /* of the norms; 1e-5 by default */
} scull_transformer_options;
/* PyTorch's MultiheadAttention and TransformerEncoderLayer, with their parameters' names, on
 * [samples, positions, width]. Keys and values come from `memory`, or with NULL from x. */
scull_value *scull_multi_head_attention(scull_graph *g, const char *name, scull_value *x,
                                        scull_value *memory, int64_t heads,
                                        const scull_transformer_options *options);
scull_value *scull_transformer_block(scull_graph *g, const char *name, scull_value *x,
                                     int64_t heads, const scull_transformer_options *options);

typedef struct scull_embedding_options {
    size_t size;
    const int64_t *padding_id; /* this row starts as zeros and gets no gradient */
    double deviation;          /* of the initial normal values; 1 by default */
} scull_embedding_options;
/* Rows of the f32 table NAME.weight, [rows, width]. Its gradient is row-sparse. */
scull_value *scull_embedding(scull_graph *g, const char *name, scull_value *ids, int64_t rows,
                             int64_t width, const scull_embedding_options *options);

typedef struct scull_dropout_options {
    size_t size;
    const char *mode;    /* "upscale_in_train", the default, or "downscale_in_infer" (also spelt
                            "downgrade_in_infer") */
    const int32_t *axes; /* [axis_count]: the mask varies along these alone; NULL for all */
    int64_t axis_count;
} scull_dropout_options;
/* Drops each element with probability p. The name selects the random numbers, so each dropout in a
 * graph needs its own. `seed` is an i64 scalar, or NULL for the model's seed. */
scull_value *scull_dropout(scull_graph *g, const char *name, scull_value *x, double p,
                           scull_value *seed, const scull_dropout_options *options);

/* ---- Model --------------------------------------------------------------------------------- */

/* A graph with its weights, its optimizer's state and its compiled plans. */
typedef struct scull_model scull_model;

/* Each is as in PyTorch. Muon is for the matrices of hidden layers, and leaves biases, norms,
 * embeddings and the head to AdamW. Its steps have AdamW's size, so one learning rate serves both.
 */
typedef enum scull_optimizer {
    SCULL_SGD = 0,
    SCULL_ADAMW = 1,
    SCULL_ADAGRAD = 2,
    SCULL_ADAM = 3,
    SCULL_RMSPROP = 4,
    SCULL_MUON = 5
} scull_optimizer;
typedef enum scull_schedule {
    SCULL_CONSTANT = 0,
    SCULL_COSINE = 1,
    SCULL_LINEAR = 2
} scull_schedule;
/* How replicas weigh. With one replica the three are the same. */
typedef enum scull_reduce {
    SCULL_REDUCE_ITEMS = 0,
    SCULL_REDUCE_REPLICAS = 1,
    SCULL_REDUCE_SUM = 2
} scull_reduce;

/* For finding faults: each gives the same results, within rounding, more slowly. */
#define SCULL_NO_OPTIMIZATION 1u /* no simplifying, merging, fusing or reuse of memory */
#define SCULL_PRIMITIVES_ONLY 2u /* decompose each op that can be, whatever the device offers */

typedef struct scull_model_options {
    size_t size;
    uint64_t seed;
    uint32_t flags;
    /* F32 by default: the graph's types stand. F64 widens each f32 in it. F16 and BF16 give
     * matmul, convolution and attention 16-bit operands, and leave the weights and the loss in f32.
     * A scull_cast to F32 keeps a value in f32 there. */
    scull_dtype precision;

    scull_optimizer optimizer;
    scull_schedule schedule;
    /* The learning rate: by default 0.001 for Adam and AdamW, 0.003 for Muon, else 0.01.
     * scull_set_rate can make it 0. */
    double rate;
    int64_t total_steps; /* where a cosine or linear schedule reaches 0 */
    int64_t warmup_steps;
    double momentum;     /* SGD and RMSprop; and Muon, where it is 0.95 by default */
    bool nesterov;       /* SGD with momentum */
    const double *betas; /* [2], Adam and AdamW; 0.9 and 0.999 by default */
    double epsilon;      /* 1e-8 by default, but for Adagrad 1e-10 */
    double weight_decay;
    double clip_norm; /* the most that the norm of all gradients may be; 0 for no limit */

    /* The loss scale is dynamic in F16, or when a first scale is given. */
    double loss_scale;        /* the first; 65536 by default in F16 */
    int64_t loss_scale_every; /* good steps that grow it; 2000 by default; negative: it is fixed */
    double loss_scale_growth, loss_scale_backoff; /* 2 and 0.5 by default */
    double loss_scale_min, loss_scale_max;        /* 1 and 2^24 by default */

    double loss_weight; /* the gradient that the mean loss starts from; 1 by default */
    scull_reduce reduce;

    /* Bytes for a plan's arena and tensors; 0 for no limit. To fit, training computes part of the
     * forward pass twice, which changes no result. A plan that still needs more is not run. */
    int64_t memory_limit;
    int64_t shard; /* 1: replicas split the optimizer's state and tables; see scull_serve_shards */
    double alpha;  /* RMSprop's smoothing constant; 0.99 by default */
} scull_model_options;

/* The model takes a copy of the graph. Weights are allocated and drawn when first needed. */
scull_status scull_model_new(scull_graph *g, const scull_model_options *options,
                             scull_model **model);
void scull_model_free(scull_model *model);

/* Another optimizer for some of a model's weights, as for a GAN's generator. The part is a model
 * with the very same weights, and with its own loss, options, state and inputs. It trains those
 * that match the shell pattern and are not frozen, and assigns only the statistics that match.
 * `losses` and `counted` are as for scull_minimize, from the graph as it was when the model was
 * made. The model needs no loss itself, and may be freed first. Weights must be in f32 or f64, and
 * not sharded. To resume, save and load each part. */
scull_status scull_part_new(scull_model *model, const char *pattern, scull_value *losses,
                            scull_value *counted, const scull_model_options *options,
                            scull_model **part);

typedef enum scull_role {
    SCULL_INPUT = 0,
    SCULL_OUTPUT = 1,   /* of the last forward, evaluate, backward or accumulate; read only */
    SCULL_WEIGHT = 2,   /* parameters and statistics */
    SCULL_GRADIENT = 3, /* of trained parameters and chosen inputs, under their names */
    SCULL_STATE = 4     /* with the weights, all that steps change */
} scull_role;

typedef struct scull_tensor_info {
    size_t size;
    const char *name; /* lasts as long as the model */
    scull_dtype dtype;
    int32_t rank;
    int64_t shape[SCULL_MAX_RANK]; /* -1 where it is not known yet */
    bool is_parameter, is_trained;
} scull_tensor_info;

int64_t scull_count(const scull_model *model, scull_role role);
/* The index of a name within its role, or -1. */
int64_t scull_find(const scull_model *model, scull_role role, const char *name);
scull_status scull_describe(scull_model *model, scull_role role, int64_t index,
                            scull_tensor_info *info);
/* Both copy, follow strides, and convert between types; floats are never written into integers.
 * Shapes must be equal. Writing an input gives its unknown dimensions their values, and with NULL
 * data does only that, for scull_compile. A tensor in the host's memory is done with on return. One
 * in the device's is copied in order with the device's other work. */
scull_status scull_write(scull_model *model, scull_role role, const char *name,
                         const scull_tensor *from);
scull_status scull_read(scull_model *model, scull_role role, const char *name,
                        const scull_tensor *to);
/* Reads a weight with its adapter, if it has one, added in. */
scull_status scull_read_merged(scull_model *model, const char *name, const scull_tensor *to);

typedef struct scull_result {
    size_t size;
    double loss;     /* the unscaled mean, before the update; 0 when nothing counted */
    int64_t counted; /* how many losses that is the mean of */
    /* The rest is set by scull_step and scull_update alone. */
    int64_t step;      /* steps taken, this one included */
    int64_t updates;   /* those that were not skipped */
    double rate;       /* the learning rate, as scheduled for this step */
    double grad_norm;  /* before clipping */
    double loss_scale; /* that this step used */
    bool skipped;      /* a gradient was not finite, or nothing counted */
} scull_result;

/* Each of these runs on the inputs last written, and compiles a plan the first time that it meets
 * their shapes. After that it allocates nothing. `result` may be NULL. A bad label or id gives
 * SCULL_ERR_DATA and changes no weight or state. */

/* One whole training step: forward, loss, gradients, update. It keeps no outputs or gradients. */
scull_status scull_step(scull_model *model, scull_result *result);
/* scull_step in two halves, so that a device with streams never waits for the host: write the next
 * inputs and start their step before finishing this one. Two steps may be open at once, and no
 * other call of this group runs while one is. The finish gives the result of the older; if that
 * step has a fault, the newer has changed nothing, and is closed too. */
scull_status scull_start_step(scull_model *model);
scull_status scull_finish_step(scull_model *model, scull_result *result);
/* The outputs, in evaluation mode. Only the inputs that they depend on are needed. */
scull_status scull_forward(scull_model *model);
/* The outputs and the loss, in evaluation mode. */
scull_status scull_evaluate(scull_model *model, scull_result *result);
/* A step in micro-batches. scull_backward starts a batch: it gives outputs, loss and gradients in
 * training mode. scull_accumulate adds more samples to that batch: parameters' gradients and the
 * loss become those of all its samples. With no batch open it starts one. scull_update applies the
 * gradients as they then stand, closes the batch, and leaves them readable. After a micro-batch
 * with a bad label or id, the batch must be started again. */
scull_status scull_backward(scull_model *model, scull_result *result);
scull_status scull_accumulate(scull_model *model, scull_result *result);
scull_status scull_update(scull_model *model, scull_result *result);
/* scull_accumulate and scull_update in one, after which outputs and gradients cannot be relied on.
 * With replicas, the exchange then runs beside this last micro-batch's backward pass. */
scull_status scull_conclude(scull_model *model, scull_result *result);

/* With several losses, each mean needs its count in the whole batch before the first gradient. So
 * write each micro-batch and call this, and then go through them again to accumulate. Without that,
 * a micro-batch whose counts are in other proportions is refused. With one loss it does nothing. */
scull_status scull_count_losses(scull_model *model);

/* With replicas, the calls that update report on the whole batch. All other results, outputs and
 * gradients are of this replica's samples alone; it may have none.
 *
 * This says where the replica's shard begins in the whole batch, from now on, so that dropout draws
 * what it would for one replica. scull_step finds that out by itself. A step in micro-batches does
 * not: without this call it gets masks that differ between replicas, and depend on their number. */
scull_status scull_set_first_item(scull_model *model, int64_t first);

/* With options.shard, each replica holds a part of the optimizer's state, and some rows of each
 * table whose gradient is row-sparse. Every call still takes and gives whole tensors. One that
 * reads such a tensor, or runs a model with such a table, waits for the other replicas' answers.
 * They give those within any such call of their own, within an update, and within this one, which
 * returns when all have made it. So make it where replicas may have made different numbers of those
 * calls, before any collective call but an update. Without sharding it does nothing. */
scull_status scull_serve_shards(scull_model *model);

/* Replaces options.rate from the next step on, with no new plan. Here 0 means 0. It is not saved.
 */
scull_status scull_set_rate(scull_model *model, double learning_rate);

typedef enum scull_plan_kind {
    SCULL_PLAN_STEP = 0,
    SCULL_PLAN_FORWARD = 1,
    SCULL_PLAN_EVALUATE = 2,
    SCULL_PLAN_BACKWARD = 3, /* scull_accumulate's too */
    SCULL_PLAN_UPDATE = 4,
    SCULL_PLAN_CONCLUDE = 5 /* without replicas, scull_backward's */
} scull_plan_kind;

typedef struct scull_plan_info {
    size_t size;
    int64_t kernels;
    int64_t arena_bytes;  /* all values in between, at their peak */
    int64_t tensor_bytes; /* the inputs, weights and state that the plan uses */
    const char *text;     /* a line for each kernel; lasts until the next call on the model */
    double recomputed;    /* about what fraction of the forward pass runs twice, for memory_limit */
} scull_plan_info;
/* Plans for the inputs' present shapes, and runs nothing. Where no plan fits memory_limit, this is
 * the smallest. */
scull_status scull_compile(scull_model *model, scull_plan_kind kind, scull_plan_info *info);

/* The weights and state as bytes, and back. *bytes is set to the size needed; with a NULL buffer
 * that is all. A load drops any open batch; one that fails changes nothing. */
scull_status scull_save(scull_model *model, void *buffer, size_t capacity, size_t *bytes);
scull_status scull_load(scull_model *model, const void *buffer, size_t bytes);

/* The weights alone, by name, in the safetensors format of a run's model.safetensors. A file is
 * replaced all at once. *bytes is as for scull_save. A minimal build lacks these four calls. */
scull_status scull_save_weights(scull_model *model, const char *path);
scull_status scull_save_weights_bytes(scull_model *model, void *buffer, size_t capacity,
                                      size_t *bytes);
/* Types are converted, and other tensors ignored. If a weight is missing or has another shape, or
 * the file has a checksum that is wrong, none changes. The file may also be an npz. */
scull_status scull_load_weights(scull_model *model, const char *path);
scull_status scull_load_weights_bytes(scull_model *model, const void *buffer, size_t bytes);

/* Makes the model read those of its weights that match the shell pattern, or with NULL all, from
 * the owner's memory, with no copy. So threads, each with a context and a model of its own, can
 * predict from one set of weights, or train other weights around them.
 * - The call uses both contexts. They must be one, or both on the CPU, or on one CUDA card.
 * - The owner has each of those weights in the same type and shape, and outlives the model.
 * - The model cannot change them: to write, load or train one is an error.
 * - The owner may predict meanwhile. It may change them only while the model is idle, and this
 *   call must then be made again. A call that fails changes nothing. */
scull_status scull_share_weights(scull_model *model, scull_model *owner, const char *pattern);

/* Sets each of the model's weights that match the pattern, or with NULL all, to `decay` times
 * itself plus 1 - decay times the source's. So 0 copies, as for a target network, and 0.999 keeps a
 * moving average. Integers are copied. The contexts and the weights are as for scull_share_weights.
 */
scull_status scull_average_weights(scull_model *model, scull_model *source, const char *pattern,
                                   double decay);

/* ---- ONNX ---------------------------------------------------------------------------------- */

/* A model from an ONNX file. A minimal build lacks these calls. */
typedef struct scull_onnx scull_onnx;

/* Opening a model undoes what its export did for inference. Each of these leaves one thing so. */
#define SCULL_ONNX_KEEP_MERGED 1u   /* equal weights that are stored once stay one */
#define SCULL_ONNX_KEEP_COPIES 2u   /* a weight that is stored twice stays two */
#define SCULL_ONNX_KEEP_SPELLING 4u /* norms, activations and attention are not fused */
#define SCULL_ONNX_KEEP_BATCH 8u    /* a fixed batch size stays */
#define SCULL_ONNX_KEEP_INPUTS 16u  /* a decoder's pasts and positions stay inputs */
#define SCULL_ONNX_KEEP_ENDING 32u  /* the first output stands for the logits */
/* Weights are guessed from their uses and values alone. Weights that were saved so then load. */
#define SCULL_ONNX_KEEP_GUESSES 64u

typedef struct scull_onnx_options {
    size_t size;
    bool as_it_stands; /* for running alone: its tensors stay constants, and nothing is trained */
    uint32_t keep;
    /* Shell patterns with commas between them: float tensors that are so, whatever their use. */
    const char *parameters, *constants;
} scull_onnx_options;

/* The file, and external data in its folder, are copied. With SCULL_MAP_FILES they must not change
 * while the model or a graph that uses it lives. Bytes can have no external data. */
scull_status scull_onnx_open(scull_context *context, const char *path,
                             const scull_onnx_options *options, scull_onnx **onnx);
scull_status scull_onnx_open_bytes(scull_context *context, const void *bytes, size_t size,
                                   const scull_onnx_options *options, scull_onnx **onnx);
/* Graphs that use it keep what they need. */
void scull_onnx_free(scull_onnx *onnx);
/* Of each SCULL_INPUT or SCULL_OUTPUT, from index 0; NULL past the last. */
const char *scull_onnx_name(const scull_onnx *onnx, scull_role role, int64_t index);
/* What was decided about the model as a whole, a line at a time; NULL past the last. */
const char *scull_onnx_note(const scull_onnx *onnx, int64_t index);

/* The input, tensor or node's output of that name, as a value to build on. The inputs and weights
 * that it depends on join the graph under their own names; those that the graph has already are
 * shared. If it depends on anything unsupported, the graph's error lists all of that. */
scull_value *scull_onnx_value(scull_graph *g, scull_onnx *onnx, const char *name);
/* Makes each of the model's outputs an output of the graph. */
void scull_onnx_outputs(scull_graph *g, scull_onnx *onnx);
/* Puts x in the place of any value of the model. Call it before taking what depends on that. */
void scull_onnx_feed(scull_graph *g, scull_onnx *onnx, const char *name, scull_value *x);
/* Writes the file again, for inference, with those of its weights that the model has, adapters
 * merged in. What was built around it is left out. Past 2 GB, the weights go to PATH.data. */
scull_status scull_onnx_save(scull_onnx *onnx, scull_model *model, const char *path);

typedef struct scull_export_options {
    size_t size;
    const char *outputs;         /* their names, with commas between them; all by default */
    const char *const *metadata; /* a key, its value, a key, its value, ..., NULL */
    int64_t opset; /* from 11; by default 19. With an imported model, it must be that model's */
} scull_export_options;
/* Writes any model as a new file: its outputs in evaluation mode, with its present weights and the
 * inputs that they need. Unknown sizes stay dynamic. Past 2 GB, the weights go to PATH.data. */
scull_status scull_onnx_export(scull_model *model, const char *path,
                               const scull_export_options *options);

/* ---- Tokenizers ---------------------------------------------------------------------------- */

/* Hugging Face's tokenizer.json: BPE, WordPiece or Unigram. Other kinds are refused by name. The
 * file's own padding and truncation are not applied. A minimal build lacks these calls. */
typedef struct scull_tokenizer scull_tokenizer;

/* Neither the file nor the bytes are needed afterwards. Free it before its context. */
scull_status scull_tokenizer_open(scull_context *context, const char *path,
                                  scull_tokenizer **tokenizer);
scull_status scull_tokenizer_open_bytes(scull_context *context, const void *bytes, size_t size,
                                        scull_tokenizer **tokenizer);
void scull_tokenizer_free(scull_tokenizer *tokenizer);
/* One more than the largest id. */
int64_t scull_tokenizer_size(const scull_tokenizer *tokenizer);
/* Tokens as the file spells them, such as "[PAD]" or "##ing". -1 or NULL where there is none. */
int64_t scull_token_id(const scull_tokenizer *tokenizer, const char *token);
const char *scull_token_name(const scull_tokenizer *tokenizer, int64_t id);

typedef struct scull_encode_options {
    size_t size;
    int64_t most_ids;       /* a longer text is cut, and keeps its closing ids; 0 for no limit */
    bool is_bare;           /* without the ids that go around each text, such as [CLS] and [SEP] */
    bool specials_are_text; /* "[SEP]" in the text is five characters, and not that token */
} scull_encode_options;
/* The text is UTF-8. The ids last until this tokenizer next encodes. */
scull_status scull_encode(scull_tokenizer *tokenizer, const char *text, size_t bytes,
                          const scull_encode_options *options, const int64_t **ids, int64_t *count);

typedef struct scull_decode_options {
    size_t size;
    bool keeps_specials; /* by default special tokens are left out, as ids of no token always are */
} scull_decode_options;
/* The text ends with a zero, and lasts until this tokenizer next decodes. `bytes` may be NULL.
 * Byte-level tokens can stand for any bytes, such as zeros or a part of a character. */
scull_status scull_decode(scull_tokenizer *tokenizer, const int64_t *ids, int64_t count,
                          const scull_decode_options *options, const char **text, size_t *bytes);

/* ---- Direct calls -------------------------------------------------------------------------- */

/* The operations that a training step is made of, on the caller's own tensors, with no graph. They
 * run the same rules and kernels as a model does.
 * - Tensors are in the device's memory, which for "cpu" and "ref" is the host's, with any strides.
 * - An output may be the very same tensor as an input, but must overlap none in any other way.
 * - A scalar is a tensor of one element. A flag is a scalar of any type, set when it is not 0.
 * - A call that is refused changes nothing. A second call with the same types, layouts and options
 *   allocates nothing. None waits for the device, unless it says so. */

/* Dense, and not initialised. Free it before its context. */
scull_status scull_tensor_new(scull_context *context, scull_dtype dtype, int32_t rank,
                              const int64_t *shape, scull_tensor **tensor);
void scull_tensor_free(scull_context *context, scull_tensor *tensor);
/* Between equal shapes, converting as scull_cast does. One of the two may be in the host's memory
 * on any device; the call is then done with that memory on return, and may allocate. */
scull_status scull_tensor_copy(scull_context *context, const scull_tensor *to,
                               const scull_tensor *from);
/* Returns when the device has finished all earlier calls. */
scull_status scull_wait(scull_context *context);
/* Later calls go on the caller's own stream, such as a CUstream; with NULL, on the device's. */
scull_status scull_use_stream(scull_context *context, void *stream);

/* Sets the scalar to scale / count, where count is 1 or more and a NULL scale is 1. */
scull_status scull_tensor_loss_gradient(scull_context *context, const scull_tensor *gradient,
                                        int64_t count, const scull_tensor *scale);

/* The shape that all the inputs broadcast to. shape: [SCULL_MAX_RANK]. */
scull_status scull_tensor_broadcast_shape(scull_context *context, int64_t input_count,
                                          const scull_tensor *inputs, int32_t *rank,
                                          int64_t *shape);
/* Each output has that shape, and its input's type. */
scull_status scull_tensor_broadcast(scull_context *context, int64_t input_count,
                                    const scull_tensor *inputs, int64_t output_count,
                                    const scull_tensor *outputs);
/* The inputs are the gradients of a broadcast's outputs. Each is summed to its output's shape. */
scull_status scull_tensor_broadcast_gradient(scull_context *context, int64_t input_count,
                                             const scull_tensor *inputs, int64_t output_count,
                                             const scull_tensor *outputs);

/* Each output is its input times `scale`, in the input's type, or in f32 for a 16-bit input. The
 * flag is set if any output is not finite, and else cleared. For a row-sparse tensor, pass its
 * values. */
scull_status scull_tensor_check_and_scale(scull_context *context, int64_t input_count,
                                          const scull_tensor *inputs, int64_t output_count,
                                          const scull_tensor *outputs, const scull_tensor *scale,
                                          const scull_tensor *flag);

typedef struct scull_loss_scale_call {
    size_t size;
    const scull_tensor *scale;      /* f32 or f64 */
    const scull_tensor *inverse;    /* optional: set to 1 / the new scale */
    const scull_tensor *good_steps; /* i32 or i64: in a row, at this scale */
    const scull_tensor *bad_steps;  /* optional, likewise: in a row, with no lower scale left */
    const scull_tensor *flag;       /* as scull_tensor_check_and_scale left it */
    int64_t every; /* these five are as the loss_scale ones of scull_model_options */
    double growth, backoff, min, max;
} scull_loss_scale_call;
scull_status scull_tensor_update_loss_scale(scull_context *context,
                                            const scull_loss_scale_call *call);

typedef struct scull_sgd_call {
    size_t size;
    const scull_tensor *parameter;
    const scull_tensor *master; /* optional: takes the update, and is rounded into the parameter */
    const scull_tensor *gradient; /* f32 or the parameter's type */
    const scull_tensor *rate;     /* the learning rate, a scalar: f32 or the parameter's type */
    const scull_tensor *skip;     /* optional: a flag that leaves the weights as they were */
    /* Dense only. Optional: where the new values go instead. */
    const scull_tensor *parameter_out, *master_out;
    /* Sparse only. The gradient is [n, ...]: the rows at these n integer ids of a table that is
     * `height` rows tall. Repeated ids add. */
    const scull_tensor *ids;
    int64_t height;
    /* An id outside the table changes no row. With no `status` the call waits, and fails. Else it
     * sets this i64 [2] to {1, the id}, which blocks every call given it until the caller zeroes
     * it. */
    const scull_tensor *status;
} scull_sgd_call;
/* parameter -= rate * gradient. The dense call needs equal sizes, not equal shapes. */
scull_status scull_tensor_sgd(scull_context *context, const scull_sgd_call *call);
scull_status scull_tensor_sparse_sgd(scull_context *context, const scull_sgd_call *call);

typedef struct scull_dropout_call {
    size_t size;
    double p;
    bool evaluating;
    const scull_dropout_options *options;
    /* With a model's seed, a dropout's name, the steps taken before, and the place in the batch of
     * the first sample along axis 0, the mask is that model's. */
    const char *name; /* "dropout" by default */
    int64_t step, first_item;
    const uint64_t *seed;            /* in the host's memory, or */
    const scull_tensor *seed_tensor; /* an integer scalar */
    uint64_t
        *drawn_seed; /* optional: with neither, scull_tensor_dropout draws one, and sets this */
    /* Optional: bool or u8, 1 where kept, with size 1 along axes where it does not vary.
     * scull_tensor_dropout writes it. The gradient reads it, and then needs no seed. */
    const scull_tensor *mask;
} scull_dropout_call;
scull_status scull_tensor_dropout(scull_context *context, const scull_tensor *y,
                                  const scull_tensor *x, const scull_dropout_call *call);
scull_status scull_tensor_dropout_gradient(scull_context *context, const scull_tensor *dx,
                                           const scull_tensor *dy, const scull_dropout_call *call);

/* These two are collective, and wait for the other replicas. Alone, they copy. */

/* Each output becomes the sum of that input over the replicas, with the same bits on all. */
scull_status scull_tensor_all_reduce(scull_context *context, int64_t input_count,
                                     const scull_tensor *inputs, int64_t output_count,
                                     const scull_tensor *outputs);

typedef struct scull_rows_call {
    size_t size;
    const scull_tensor *ids, *values; /* [n] integers and [n, ...]; each replica has its own n */
    /* Every replica's rows, in the order of the replicas, with repeats left apart. They must have
     * room for all. Places after the last get the id 0 and zeros, which SGD may be given too. */
    const scull_tensor *all_ids, *all_values;
    int64_t *count; /* optional: receives the number of rows */
} scull_rows_call;
scull_status scull_tensor_exchange_rows(scull_context *context, const scull_rows_call *call);

/* ---- Checking a device --------------------------------------------------------------------- */

/* How an op ran with results of one type. It may have gone several ways. */
typedef struct scull_finding {
    size_t size;
    const char *op; /* as device.h names it; "memory" stands for copies and streams */
    scull_dtype dtype;
    bool is_native, is_decomposed, falls_back;
    bool is_wrong; /* a case fails in which this is the only kernel that the device runs */
} scull_finding;

typedef struct scull_check_options {
    size_t size;
    /* Shell patterns with '|' between them, for a case's name, or for "NAME in TYPE". All by
     * default. */
    const char *cases;
    bool is_quick; /* leave out the runs with SCULL_NO_OPTIMIZATION and SCULL_PRIMITIVES_ONLY */
    /* After each case in each of its types. `fault` is NULL if it passed. */
    void (*on_case)(void *user, const char *name, const char *fault);
    /* At the end, with the findings of each op together. */
    void (*on_finding)(void *user, const scull_finding *finding);
    void *user;
} scull_check_options;
/* Runs a table of small models and direct calls, which covers every op, and compares the results
 * with those of "ref". If any differs, the error names the ops. A minimal build lacks this. */
scull_status scull_check_device(scull_context *context, const scull_check_options *options);

/* ---- Jobs ---------------------------------------------------------------------------------- */

/* One of the commands "train", "eval", "predict", "generate", "chat", "preview", "export",
 * "report", "inspect" and "bench", with its settings and its results. Jobs write files, so a
 * minimal build lacks them. What the command line prints as it goes, such as the settings in
 * effect, reaches the context's notice callback, a line at a time. With replicas, "train", "eval"
 * and "bench" share out each batch, the other commands run on the first replica alone, and only
 * that one gives notices and writes files. With "shard", the others also write their parts of
 * checkpoints, and give "predict" their rows. */
typedef struct scull_job scull_job;

typedef struct scull_setting {
    size_t size;
    const char *name;  /* the command line's option without its dashes, such as "micro-batch" */
    const char *value; /* what it takes, such as "N"; NULL for a switch */
    const char *help;
} scull_setting;
/* Each setting of a command, from index 0; NULL past the last. The first is always "model": a
 * built-in model, a run's folder or a workload, as the command needs. */
const scull_setting *scull_setting_of(const char *command, int64_t index);

/* Free a job before its context. */
scull_status scull_job_new(scull_context *context, const char *command, scull_job **job);
void scull_job_free(scull_job *job);
/* The value is spelt as on the command line, whatever the locale; NULL turns a switch on. A second
 * value replaces the first, but for a setting that is a list, where it is added. */
scull_status scull_job_set(scull_job *job, const char *name, const char *value);

/* Named arrays in the host's memory, with the samples on their first axis, as in an npz file. */
typedef struct scull_data {
    size_t size;
    int64_t count;
    const char *const *names;   /* [count] */
    const scull_tensor *arrays; /* [count] */
    /* Optional. The arrays are then only room, which each call fills from the start with the next
     * samples. It gives their number, 0 at the end, or a negative one if it fails. Each run of the
     * job reads to the end before it does anything else. */
    int64_t (*read)(void *user);
    void *user;
} scull_data;
/* For the setting "data" or "test", in the place of a file. What `data` points to must last, and
 * not change, while the job runs. */
scull_status scull_job_set_data(scull_job *job, const char *name, const scull_data *data);

/* The model to train, or the one that a stored run was trained with. `build` declares inputs with
 * the arrays' names and an unknown first dimension, and gives the output. The job adds the loss for
 * the array "target", unless `build` adds losses itself. It is called several times, and must build
 * the same each time. */
scull_status scull_job_set_graph(scull_job *job, scull_value *(*build)(void *user, scull_graph *g),
                                 void *user);

typedef struct scull_progress {
    size_t size;
    const char *phase;   /* "train", "eval", "predict", "generate", "bench" or "download" */
    int64_t done, total; /* batches; a resumed run counts its earlier ones. 0 for no known total */
    int64_t items;       /* in the batch just done; 0 in the call that comes before the first */
    int64_t epoch, epochs; /* from 1, in training */
    double loss;           /* of the batch just done; NaN where there is none */
    const char *metrics;   /* the line that metrics.jsonl has just gained, or NULL */
    const char *text;      /* what generation has just added, as UTF-8; or NULL */
    const char *file; /* that is being downloaded, and then `done` and `total` are bytes; or NULL */
} scull_progress;

typedef struct scull_job_options {
    size_t size;
    /* Called on the caller's thread after each batch. Returning false cancels the job; training
     * saves first, so that it can be resumed. */
    bool (*progress)(void *user, const scull_progress *progress);
    void *user;
    double startup_seconds; /* spent before this call; bench adds them to first_step_s */
    /* For "chat": the user's next message, which must last until the next call; NULL to end. Each
     * answer comes to `progress` as it is written. */
    const char *(*next_message)(void *user);
} scull_job_options;
/* A job may be run again, with other settings or the same. */
scull_status scull_job_run(scull_job *job, const scull_job_options *options);

/* The results of the last scull_job_run, if it succeeded or was cancelled: as one JSON object, or
 * from "preview" one a line, and as lines for people. Each is otherwise empty, and lasts until the
 * job is run again or freed. */
const char *scull_job_json(const scull_job *job);
const char *scull_job_text(const scull_job *job);
/* One number of that object, such as "test_accuracy"; NaN if it has none of that name. */
double scull_job_number(const scull_job *job, const char *name);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
