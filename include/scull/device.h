/* device.h: what a device gives Scull: memory, and kernels by op, element type and layout.
 *
 * A device never sees the graph. It sees kernels: an optional anchor op such as matmul, strided
 * operands, and a small scalar program that runs once for each element of an index space. An op
 * that it has no kernel for is decomposed, and what it still lacks runs on the CPU.
 *
 * An open device is called by one thread at a time, though not always by the same. Several may be
 * open at once. A call that fails writes the reason to the host's `message`.
 *
 * Structs that begin with `size` only grow, and the others never change: what a later Scull adds
 * goes in scull_device or scull_kernel. So a plug-in keeps working with newer libraries. */
#ifndef SCULL_DEVICE_H
#define SCULL_DEVICE_H

#include "scull.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SCULL_DEVICE_VERSION 1
#define SCULL_MAX_LIST 64
#define SCULL_PANEL 16
#define SCULL_MAX_OPERANDS 32
#define SCULL_MAX_INSTRUCTIONS 128
#define SCULL_MAX_ROW 8192

/* What the library lends a device. It outlives the device. */
typedef struct scull_host {
    size_t size;
    void *(*allocate)(void *user, size_t bytes, size_t alignment);
    void (*release)(void *user, void *memory);
    void (*notice)(void *user, const char *text); /* may be NULL */
    void *user;
    char *message; /* [message_size]: a call that fails writes the reason here */
    size_t message_size;
    /* The rest is the library's own, and a device leaves it alone. */
    struct sc_guard *guard;
    bool maps_files;
    const struct sc_peers *peers;
} scull_host;

typedef struct scull_memory {
    /* As the device's `allocate` gave it, or the `data` of a caller's tensor. So it is the vendor's
     * own handle, such as a CUdeviceptr or a cl_mem, which other libraries take as it is. */
    void *buffer;
    int64_t offset; /* bytes; for an operand, any multiple of an element's size */
} scull_memory;

/* Element (i, j, ...) lies i * strides[0] + j * strides[1] + ... elements from the operand's
 * memory. A stride may be 0 or negative, and a dimension may be 0. */
typedef struct scull_operand {
    scull_dtype dtype;
    int32_t rank;
    int64_t shape[SCULL_MAX_RANK];
    int64_t strides[SCULL_MAX_RANK];
} scull_operand;

/* a, b and c are the results of earlier instructions. They have the instruction's type, but for
 * CAST, RANDOM, the comparisons and SELECT's a. A device may hold f16 and bf16 in f32, and narrow
 * integers in i64: only CAST and the stores must round or wrap. Integer arithmetic wraps.
 * An ADD or SUB may take a MUL's result unrounded, if it does so in every kernel. */
typedef enum scull_opcode {
    SCULL_OP_LOAD = 0,     /* the operand's element */
    SCULL_OP_CONSTANT = 1, /* `real` for a float type, else `integer` */
    SCULL_OP_INDEX = 2,    /* i64: the element's offset by the operand's strides; no memory */
    /* f32: k / 65536, for the 16 random bits k. With i = c + the element's offset as for INDEX, k
     * is the (i mod 8)th half-word, low half first, of Philox4x32-10 with the key (a mod 2^32,
     * a >> 32) and the counter (i / 8 mod 2^32, i / 8 >> 32, b mod 2^32, `integer`). The seed a,
     * the step b and the start c are i64, and the same for all elements. */
    SCULL_OP_RANDOM = 3,
    SCULL_OP_ANCHOR = 4, /* the element of the anchor op's result */
    /* Floats round to nearest even, f64 to 16 bits by way of f32. A float becomes an integer by
     * truncation to i64, saturated, with 0 for NaN, and then wraps. To bool: a != 0. */
    SCULL_OP_CAST = 5,

    SCULL_OP_NEG = 6, /* this and ABS: not for bool */
    SCULL_OP_ABS = 7,
    SCULL_OP_SQRT = 8, /* from here to FLOOR: floats only */
    SCULL_OP_EXP = 9,
    SCULL_OP_LOG = 10,
    SCULL_OP_LOG1P = 11,
    SCULL_OP_TANH = 12,
    SCULL_OP_ERF = 13,
    SCULL_OP_SIN = 14,
    SCULL_OP_COS = 15,
    SCULL_OP_FLOOR = 16,

    SCULL_OP_ADD = 17, /* from here to DIV: not for bool */
    SCULL_OP_SUB = 18,
    SCULL_OP_MUL = 19,
    SCULL_OP_DIV = 20,     /* integers: toward zero, and 0 when b is 0 */
    SCULL_OP_POW = 21,     /* floats only */
    SCULL_OP_SHRINK = 22,  /* floats only: |a| < b ? 0 : a */
    SCULL_OP_MAXIMUM = 23, /* a > b or a is NaN ? a : b */
    SCULL_OP_MINIMUM = 24, /* a < b or a is NaN ? a : b */
    SCULL_OP_EQUAL = 25,   /* these three give a bool */
    SCULL_OP_LESS = 26,
    SCULL_OP_LESS_EQUAL = 27,
    SCULL_OP_SELECT = 28, /* a ? b : c */

    /* These write a to the operand, give no result, and come last. An operand may be both loaded
     * and stored; every load sees the old value. */
    SCULL_OP_STORE = 29,
    /* These overwrite the operand with a reduction over the kernel's `reduced_axes`, along which
     * the operand has size 1. Floats reduce in f32 or wider, and NaN wins. Over no elements they
     * give 0, the lowest value (minus infinity) and the highest. No sum is of bools. */
    SCULL_OP_STORE_SUM = 30,
    SCULL_OP_STORE_MAX = 31,
    SCULL_OP_STORE_MIN = 32,

    /* Only for a device with SCULL_REDUCES_ROWS. Each gives every element of a row, which lies
     * along the space's last axis, the same reduction of a over that row. In a program that has
     * one, a STORE's operand may have size 1 along that axis, and `reduced_axes` are all the
     * others or none. Its rows have 2 elements or more, and with reduced axes at most
     * SCULL_MAX_ROW. */
    SCULL_OP_ROW_SUM = 33,
    SCULL_OP_ROW_MAX = 34,
    SCULL_OP_ROW_MIN = 35
} scull_opcode;

typedef struct scull_instruction {
    scull_opcode opcode;
    scull_dtype dtype;
    int32_t args[3]; /* a, b, c: indexes of instructions, or -1 */
    int32_t operand; /* or -1. It has the rank and dimensions of the index space */
    int64_t integer;
    double real;
} scull_instruction;

/* Padding and ignored labels leave whole rows of a gradient 0, and of packed samples too. A device
 * may pass over their products, whatever the other operand holds. */
typedef enum scull_gradient_operand {
    SCULL_GRADIENT_IN_NEITHER = 0,
    SCULL_GRADIENT_IN_A = 1,
    SCULL_GRADIENT_IN_B = 2
} scull_gradient_operand;

/* Anchor ops, as inputs -> result. Ids are i64, and floats accumulate in f32 or wider.
 *
 * The primitives. With these and "program", nothing falls back to the CPU:
 *   matmul        a [..., M, K], b [..., K, N] -> [..., M, N]; equal leading dimensions; floats.
 *                 ints[0] is a scull_gradient_operand
 *   concat        parts... -> joined along ints[0]
 *   cumsum        x -> running sums along ints[0]
 *   gather        x, ids -> x with axis ints[0] replaced by the shape of ids; an id outside the
 *                 axis gives zeros
 *   scatter_add   x, ids, values -> x with values added at ids along ints[0], in the ids' order;
 *                 an id outside the axis is passed over; never 16-bit or bool
 *   scatter       the same, but values replace; no id inside the axis comes twice
 *   first_places  ids [n] -> [n]: for each id, the lowest index at which it occurs
 *   unfold        x [N, C, H, W] -> [N, C, KH, KW, OH, OW], with `real` for padding; floats
 *   fold          [N, C, KH, KW, OH, OW] -> [N, C, H, W]: adds where unfold reads; f32, f64
 *
 * These are decomposed for a device that lacks them. All are on floats:
 *   conv                  x [N, C, H, W], w [O, C / groups, KH, KW] -> y [N, O, OH, OW]
 *   conv_input_gradient   dy, w -> dx
 *   conv_weight_gradient  x, dy -> dw
 *   max_pool              x -> y; padding is minus infinity, and NaN wins
 *   max_pool_gradient     x, dy -> dx: each dy goes to the first maximum of its window
 *   attention             q [N, H, T, D], k and v [N, G, S, D], mask -> y [N, T, H, D], as
 *                         scull_attention says. The mask is of any float type, and broadcasts to
 *                         [N, H, T, S]. ints[0]: causal. ints[1]: 0 if the mask is only a zero.
 *                         `real`: the scale, or 0 for 1 / sqrt(D)
 *   attention_gradient    q, k, v, mask, dy -> [N, T + 2 S, H, D]: dq, then dk and dv for each
 *                         head of the queries
 *   attention_in_ranges, attention_in_ranges_gradient
 *                         the same two, with i64 [T, 4] for the mask. Where its row is r, a query
 *                         sees the keys in [r[0], r[1]) and in [r[2], r[3])
 *   dropout               x, seed, step, start (as for RANDOM) -> RANDOM < ints[1] / 65536 ? 0
 *                         : x * `real`. ints[0] is RANDOM's `integer`. The offsets are row-major
 *                         over the axes whose bits are set in ints[2]. It is its own gradient
 *   sgd                   p, g, rate, skip -> skip ? p : p - rate * g; the last two are scalars
 *   sparse_sgd            p [H, ...], ids [n], g [n, ...], rate, skip -> the same for the rows
 *                         named, in the ids' order; an id outside the table is passed over.
 *                         ints[0] is 1 if no id inside it comes twice
 *   sum_of_matmuls        a, b, c, d -> a b + c d, where d is a matrix of few rows. ints[0] is as
 *                         for matmul, and a row of c is 0 where that of a is
 *   matmul_by_panels      a [M, K], b [N / SCULL_PANEL, K, SCULL_PANEL] -> [M, N], in f32: a
 *                         matmul of few rows whose b several others share
 *   dequantize            u8 [..., bytes] -> f32 [..., values]: each row is whole blocks of GGUF's
 *                         tensor type ints[0]
 *   quantized_matmul      a [..., M, K], u8 [rows, bytes] -> matmul's result, for the b that
 *                         dequantize gives, cast to a's type. With two more inputs it is as
 *                         sum_of_matmuls. ints[0] is as for matmul, and the others are below
 *
 * A device that has the next two gets narrow LSTMs in f32 whole, and must accept them. There are N
 * samples, T steps and a width of W. ints[0] to ints[3] are the places of the input, forget,
 * candidate and output gates among the four. Where the mask is false, the states stay as they are.
 *
 *   lstm                  weights [4W, W], mask bool [N, T], the inputs' shares [N, T, 4W], first h
 *                         and memory [N, W] -> a vector. It starts with the states [N, T + 1, W]:
 *                         each step's h, and then the last memory. For a gradient it goes on with
 *                         the h before each step [N, T, W], and 5 N T W values of the device's own
 *   lstm_gradient         weights, mask, that vector, the states' gradient -> a vector: the
 *                         gradients of the shares, the first h and the first memory
 *
 * A device may have this pair in place of attention and its gradient:
 *   attention_with_sums   the same inputs -> a vector: y's elements, and from the next multiple of
 *                         16 bytes, 8 bytes for each of its rows, to fill as the device likes
 *   attention_gradient_from_sums
 *                         q, k, v, mask, dy, that vector -> as attention_gradient, but where S is T
 *                         the three parts are joined along the heads: [N, T, 3 H, D]
 * If it has attention_in_ranges too, the pair stands for that as well, with the i64 mask.
 *
 * With this pair, a step sorts a table's ids once:
 *   sort_ids              ids [n] -> [2, n]: the ids in rising order, and where each came from.
 *                         Equal ones keep their order
 *   sum_runs              those, values [n, ...] -> [n, ...], in f32 or f64: where a run of an id
 *                         other than -1 starts, the sum of its values; elsewhere zeros
 *
 * The result of scatter_add, scatter, sgd and sparse_sgd may have the first input's very memory.
 * No other result overlaps an input. */

/* The places in `ints` for unfold, fold, convolutions and pools. Each starts a (height, width)
 * pair, but for the groups. Output (y, x) at tap (i, j) reads input row
 * y * stride[0] + i * dilation[0] - pad_before[0], and likewise a column. */
enum {
    SCULL_WINDOW_KERNEL = 0,
    SCULL_WINDOW_STRIDE = 2,
    SCULL_WINDOW_DILATION = 4,
    SCULL_WINDOW_PAD_BEFORE = 6,
    SCULL_WINDOW_PAD_AFTER = 8,
    SCULL_WINDOW_GROUPS = 10
};

/* The places in `ints` for quantized_matmul. */
enum {
    SCULL_QUANTIZED_TYPE = 1,
    SCULL_QUANTIZED_IS_TRANSPOSED = 2, /* b is [N, K], and not [K, N] */
    SCULL_QUANTIZED_MAY_ROUND = 3      /* the factors, to 8 bits or more: it is generating text */
};

/* It stays valid and unchanged from `prepare` until `release`. */
typedef struct scull_kernel {
    size_t size;
    const char *op; /* the anchor, or "program" where there is none */
    const int64_t *ints;
    double real;
    /* The index space, which is the anchor's result where there is one. Its strides are dense, in
     * the order in which the elements are best visited. */
    scull_operand space;
    uint32_t reduced_axes; /* a bit for each axis of the space */
    /* The anchor's inputs come first. Without a program, its result is the next operand. */
    int32_t input_count, operand_count, instruction_count;
    const scull_operand *operands;
    const scull_instruction *instructions;
} scull_kernel;

typedef enum scull_layout {
    SCULL_LAYOUT_STRIDED = 0,      /* inputs and result may have any strides */
    SCULL_LAYOUT_DENSE = 1,        /* the anchor's inputs and result are dense and row-major */
    SCULL_LAYOUT_CHANNELS_LAST = 2 /* any strides, but a result is best with axis 1 innermost */
} scull_layout;

typedef struct scull_launch {
    const scull_kernel *kernel;
    void *prepared;
    const scull_memory *operands; /* [kernel->operand_count] */
    scull_memory workspace;
} scull_launch;

/* One row of a device's registry. The first row that matches a kernel is used. */
typedef struct scull_kernel_entry {
    const char *op;
    scull_dtype dtype; /* of the anchor's result, or SCULL_DTYPE_ANY */
    scull_layout layout;
    bool takes_program; /* then the anchor always comes with one, else never */
    /* Optional, and cheap. False declines: Scull then offers dense operands or smaller kernels, and
     * at last decomposes the op or gives it to the CPU. Decline opcodes that you do not know. */
    bool (*accepts)(void *device, const scull_kernel *kernel);
    /* Optional. Does all allocating, and says how much workspace launches need. It compiles too,
     * or leaves that to the device's `compile`. */
    scull_status (*prepare)(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes);
    /* Puts the kernel on the compute stream. The list of operands, [operand_count], lasts only for
     * the call. */
    scull_status (*launch)(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace);
    void (*release)(void *device, void *prepared); /* optional */
    /* Optional. Launches kernels of this row, none of which touches what another writes. */
    scull_status (*launch_list)(void *device, int32_t count, const scull_launch *launches);
} scull_kernel_entry;

/* Work on one stream takes effect in order. Between streams there is no order but by events. */
typedef enum scull_stream {
    SCULL_STREAM_COMPUTE = 0,  /* all kernels, and the calls that name no stream */
    SCULL_STREAM_TRANSFER = 1, /* the next batch goes up on it */
    SCULL_STREAM_EXCHANGE = 2  /* replicas' collectives */
} scull_stream;

/* Its programs take SCULL_OP_ROW_SUM and the like, so a norm or a softmax is one kernel. */
#define SCULL_REDUCES_ROWS 1u
/* It computes an elementwise value again sooner than it stores and loads it, as a GPU does. */
#define SCULL_BOUND_BY_MEMORY 2u
/* Its f32 matmul takes a b in f16 or bf16, and gives what it would for b widened first. */
#define SCULL_WIDENS_MATMUL_B 4u
/* Its bf16 matmul takes a b in f32, and gives what it would for b rounded first. */
#define SCULL_NARROWS_MATMUL_B 32u
/* Its products are faster in bf16 than in f32, which a run in f32 is told. */
#define SCULL_FASTER_IN_BF16 8u
/* Its results in f32 are best row-major, also from rows with SCULL_LAYOUT_CHANNELS_LAST. */
#define SCULL_CHANNELS_FIRST_IN_F32 16u

/* It comes to the device with the defaults filled in. */
typedef struct scull_device_facts {
    size_t size;
    int64_t largest_buffer; /* bytes that one `allocate` may ask for; no limit by default */
    int64_t alignment;      /* of the offsets of workspaces and whole values: a power of two; 64 */
    int32_t tensor_type;    /* scull_tensor's device_type: 1 with `host_memory`, else 12 */
    int32_t tensor_id;      /* and its device_id: the ordinal */
    /* A buffer plus an offset is one address, as in CUDA, and no handle. As `host_memory`. */
    bool has_addresses;
    /* 0 or more. It tells a machine's cards apart, where a launcher has shown each process only its
     * own card. The ordinal by default. */
    int64_t card_identity;
    uint64_t traits; /* those above; none by default */
} scull_device_facts;

typedef struct scull_device {
    size_t size;
    int32_t version;  /* SCULL_DEVICE_VERSION */
    bool host_memory; /* a buffer is a pointer that the host may follow */
    const char *name;
    const scull_kernel_entry *const *kernels; /* ends with NULL */

    /* The options, and the strings in them, last only for the call. */
    scull_status (*open)(const scull_host *host, const scull_options *options, int32_t ordinal,
                         void **device);
    void (*close)(void *device);
    const char *(*describe)(void *device); /* one line, which lasts until `close` */

    /* `bytes` is never 0. With no room, give SCULL_ERR_MEMORY, and Scull words the message. Scull
     * calls `wait` before it releases anything. */
    scull_status (*allocate)(void *device, int64_t bytes, void **buffer);
    void (*release)(void *device, void *buffer);
    /* Both are on the compute stream, and are done with the host's memory on return. */
    scull_status (*upload)(void *device, scull_memory to, const void *from, int64_t bytes);
    scull_status (*download)(void *device, void *to, scull_memory from, int64_t bytes);

    /* ---- The rest is optional. Of entries with no blank line between them, give all or none. */

    /* Returns when all streams have finished. Without it, each launch has finished on return. */
    scull_status (*wait)(void *device);

    /* How many there are to open, as NAME:0, NAME:1 and so on; one by default. Where there is none,
     * it fails, and says what is missing. */
    scull_status (*count)(const scull_host *host, int32_t *count);

    void (*get_facts)(void *device, scull_device_facts *facts);

    /* Follows the last `prepare` of each plan. A kernel may also be released with no such call. */
    scull_status (*compile)(void *device);

    /* On the compute stream, between ranges that do not overlap. */
    scull_status (*copy)(void *device, scull_memory to, scull_memory from, int64_t bytes);

    /* Streams and events; they need `wait` and `copy`. The two copies may return at once: the host
     * leaves its memory alone until it has waited for a later event on that stream. */
    scull_status (*start_upload)(void *device, scull_stream stream, scull_memory to,
                                 const void *from, int64_t bytes);
    scull_status (*start_download)(void *device, scull_stream stream, void *to, scull_memory from,
                                   int64_t bytes);
    scull_status (*new_event)(void *device, void **event);
    void (*release_event)(void *device, void *event);
    /* From now on, the event stands for the work that is on the stream so far. */
    scull_status (*mark)(void *device, scull_stream stream, void *event);
    /* These hold up the stream's later work, and the host, until what the event stands for at the
     * time of the call has finished. The event has been marked. */
    scull_status (*stream_wait)(void *device, scull_stream stream, void *event);
    scull_status (*host_wait)(void *device, void *event);

    /* The same question as `host_wait`, with no waiting. It gives a collective its time limit. */
    scull_status (*has_finished)(void *device, void *event, bool *finished);

    /* On the device's clock, between two events that have finished. */
    scull_status (*seconds_between)(void *device, void *earlier, void *later, double *seconds);

    /* The host's memory for `start_upload` and `start_download`, where ordinary memory is slow. */
    scull_status (*allocate_pinned)(void *device, int64_t bytes, void **memory);
    void (*release_pinned)(void *device, void *memory);

    /* Launches between the first two calls do not run, but are kept with their addresses, as in a
     * CUDA graph. `replay` puts them on the compute stream. `end_recording` follows a failed launch
     * too. Scull records again when an address changes. */
    scull_status (*begin_recording)(void *device);
    scull_status (*end_recording)(void *device, void **recording);
    scull_status (*replay)(void *device, void *recording);
    void (*release_recording)(void *device, void *recording);

    /* The vendor's own handle of a stream, such as a CUstream, for libraries like NCCL. */
    void *(*native_stream)(void *device, scull_stream stream);

    /* Makes the caller's stream the compute stream, or with NULL the device's own again. Later work
     * still follows all earlier work. */
    scull_status (*use_stream)(void *device, void *native_stream);

    /* Around calls to a library, like NCCL, that works on the thread's current card. The first
     * makes it this one, and the second restores the one before. */
    scull_status (*enter)(void *device);
    void (*leave)(void *device);

    /* During a recording, begins its next part; they are numbered from 0. The part's launches need
     * wait only for those earlier parts, and for what those wait for. */
    scull_status (*begin_part)(void *device, int64_t count, const int64_t *earlier);
} scull_device;

/* A plug-in is a shared library, scull-device-NAME.so, that defines this. It links to nothing of
 * Scull's. */
#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
const scull_device *
scull_plugin(void);

#ifdef __cplusplus
}
#endif
#endif
