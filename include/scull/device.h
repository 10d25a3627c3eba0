/* device.h: what a device gives Scull: memory, and kernels by op, element type and layout.
 *
 * A device never sees the graph. It sees kernels: an optional anchor op such as matmul, strided
 * operands, and a small scalar program that runs once for each element of an index space. */
#ifndef SCULL_DEVICE_H
#define SCULL_DEVICE_H

#include "scull.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SCULL_DEVICE_VERSION 1
#define SCULL_MAX_LIST 64
#define SCULL_MAX_OPERANDS 32
#define SCULL_MAX_INSTRUCTIONS 128

/* What the library lends a device. It outlives the device. */
typedef struct scull_host {
    size_t size;
    void *(*allocate)(void *user, size_t bytes, size_t alignment);
    void (*release)(void *user, void *memory);
    void (*notice)(void *user, const char *text); /* may be NULL */
    void *user;
    char *message; /* [message_size]: a call that fails writes the reason here */
    size_t message_size;
} scull_host;

typedef struct scull_memory {
    void *buffer;   /* as the device's `allocate` gave it */
    int64_t offset; /* bytes */
} scull_memory;

/* Element (i, j, ...) lies i * strides[0] + j * strides[1] + ... elements from the operand's
 * memory. A stride may be 0 or negative, and an extent may be 0. */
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
     * the operand has extent 1. Floats reduce in f32 or wider, and NaN wins. Over no elements they
     * give 0, the lowest value (minus infinity) and the highest. No sum is of bools. */
    SCULL_OP_STORE_SUM = 30,
    SCULL_OP_STORE_MAX = 31,
    SCULL_OP_STORE_MIN = 32
} scull_opcode;

typedef struct scull_instruction {
    scull_opcode opcode;
    scull_dtype dtype;
    int32_t args[3]; /* a, b, c: indexes of instructions, or -1 */
    int32_t operand; /* or -1. It has the rank and extents of the index space */
    int64_t integer;
    double real;
} scull_instruction;

/* Anchor ops, as inputs -> result. Ids are i64, and floats accumulate in f32 or wider.
 *
 * Every device needs the primitives:
 *   matmul        a [..., M, K], b [..., K, N] -> [..., M, N]; equal leading extents; floats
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
 *                         [N, H, T, S]. ints[0]: causal. `real`: the scale, or 0 for 1 / sqrt(D)
 *   attention_gradient    q, k, v, mask, dy -> [N, T + 2 S, H, D]: dq, then dk and dv for each
 *                         head of the queries
 *   dropout               x, seed, step, start (as for RANDOM) -> RANDOM < ints[1] / 65536 ? 0
 *                         : x * `real`. ints[0] is RANDOM's `integer`. The offsets are row-major
 *                         over the axes whose bits are set in ints[2]. It is its own gradient
 *   sgd                   p, g, rate, skip -> skip ? p : p - rate * g; the last two are scalars
 *   sparse_sgd            p [H, ...], ids [n], g [n, ...], rate, skip -> the same for the rows
 *                         named, in the ids' order; an id outside the table is passed over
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
    /* Optional, and cheap. False declines: Scull then offers the work in smaller kernels. */
    bool (*accepts)(void *device, const scull_kernel *kernel);
    /* Optional. Does all allocating and compiling, and says how much workspace launches need. */
    scull_status (*prepare)(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes);
    /* Kernels take effect in the order of their launches. operands: [operand_count]. */
    scull_status (*launch)(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace);
    void (*release)(void *device, void *prepared); /* optional */
    /* Optional. Launches kernels of this row, none of which touches what another writes. */
    scull_status (*launch_list)(void *device, int32_t count, const scull_launch *launches);
} scull_kernel_entry;

typedef struct scull_device {
    size_t size;
    int32_t version;  /* SCULL_DEVICE_VERSION */
    bool host_memory; /* a buffer is a pointer that the host may follow */
    const char *name;
    const scull_kernel_entry *const *kernels; /* ends with NULL */

    scull_status (*open)(const scull_host *host, const scull_options *options, void **device);
    void (*close)(void *device);
    const char *(*describe)(void *device);

    /* Buffers are aligned to 64 bytes or more. `bytes` is never 0. */
    scull_status (*allocate)(void *device, int64_t bytes, void **buffer);
    void (*release)(void *device, void *buffer);
    /* Both are ordered after earlier launches, and are done with the host's memory on return. */
    scull_status (*upload)(void *device, scull_memory to, const void *from, int64_t bytes);
    scull_status (*download)(void *device, void *to, scull_memory from, int64_t bytes);
    /* Optional. Returns when all launches have finished. */
    scull_status (*wait)(void *device);
} scull_device;

#ifdef __cplusplus
}
#endif
#endif
