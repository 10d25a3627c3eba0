/* kernels.c: dense and sparse SGD in f16 and f32, and dropout, which is its own gradient, in f32.
 * Their rows ask for dense operands, so no loop minds strides. device.h defines each op. */
#include "example.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Elements ------------------------------------------------------------------------------ */

static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                : ldexpf((float)fraction, -24);
    return bits >> 15 ? -size : size;
}

/* To the nearest, and at a tie to the even one. A carry out of the fraction raises the exponent. */
static uint16_t to_half(float x) {
    int sign = signbit(x) ? 0x8000 : 0;
    if (!(fabsf(x) < 65520)) return (uint16_t)(sign | (isnan(x) ? 0x7E00 : 0x7C00));
    int exponent = fabsf(x) < 0x1p-14f ? -14 : ilogbf(x);
    int steps = (int)rintf(ldexpf(fabsf(x), 10 - exponent));
    return (uint16_t)(sign | (((exponent + 14) << 10) + steps));
}

/* An operand in f16 or f32. */
typedef struct floats {
    void *data;
    bool is_half;
} floats;

static floats floats_of(const scull_kernel *kernel, const scull_memory *operands, int i) {
    return (floats){example_address(operands[i]), kernel->operands[i].dtype == SCULL_F16};
}

static float get(floats f, int64_t i) {
    return f.is_half ? from_half(((uint16_t *)f.data)[i]) : ((float *)f.data)[i];
}

static void set(floats f, int64_t i, float value) {
    if (f.is_half)
        ((uint16_t *)f.data)[i] = to_half(value);
    else
        ((float *)f.data)[i] = value;
}

/* The product of the dimensions from axis `first` on. */
static int64_t elements(const scull_operand *t, int32_t first) {
    int64_t count = 1;
    for (int32_t axis = first; axis < t->rank; axis++) count *= t->shape[axis];
    return count;
}

static void count_launch(example_device *d, const scull_kernel *kernel) {
    for (int row = 0; row < KERNEL_COUNT; row++)
        d->launches[row] += !strcmp(example_kernels[row]->op, kernel->op) &&
                            example_kernels[row]->dtype == kernel->space.dtype;
}

/* ---- SGD ----------------------------------------------------------------------------------- */

/* A row's type is its result's. Gradients and rates may have others, which are declined here. */
static bool has_known_floats(void *device, const scull_kernel *kernel) {
    (void)device;
    for (int32_t i = 0; i < kernel->input_count; i++)
        if (kernel->operands[i].dtype == SCULL_BF16 || kernel->operands[i].dtype == SCULL_F64)
            return false;
    return true;
}

/* Gives the result the parameter's values, unless it is the parameter. False if it is to skip. */
static bool begin_descent(const scull_kernel *kernel, const scull_memory *operands) {
    floats from = floats_of(kernel, operands, 0),
           to = floats_of(kernel, operands, kernel->input_count);
    if (to.data != from.data)
        memcpy(to.data, from.data, (size_t)elements(&kernel->space, 0) * (to.is_half ? 2 : 4));
    return !*(bool *)example_address(operands[kernel->input_count - 1]);
}

/* p, g, rate, skip -> p */
static scull_status sgd(void *device, const scull_kernel *kernel, void *prepared,
                        const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    count_launch(device, kernel);
    if (!begin_descent(kernel, operands)) return SCULL_OK;
    floats g = floats_of(kernel, operands, 1), p = floats_of(kernel, operands, 4);
    float rate = get(floats_of(kernel, operands, 2), 0);
    for (int64_t i = 0, count = elements(&kernel->space, 0); i < count; i++)
        set(p, i, fmaf(-rate, get(g, i), get(p, i)));
    return SCULL_OK;
}

typedef struct row {
    int64_t id, place;
} row;

static int by_id_then_place(const void *first, const void *second) {
    const row *a = first, *b = second;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id)
                          : (a->place > b->place) - (a->place < b->place);
}

/* A launch must not allocate, so it asks here for room to sort the ids. */
static scull_status prepare_sparse_sgd(void *device, const scull_kernel *kernel, void **prepared,
                                       int64_t *workspace_bytes) {
    (void)device, (void)prepared;
    *workspace_bytes = kernel->operands[1].shape[0] * (int64_t)sizeof(row);
    return SCULL_OK;
}

/* p [H, ...], ids [n], g [n, ...], rate, skip -> p. The rows of one id are summed first, in their
 * order, so that the result rounds once and is the same at each run. */
static scull_status sparse_sgd(void *device, const scull_kernel *kernel, void *prepared,
                               const scull_memory *operands, scull_memory workspace) {
    (void)prepared;
    count_launch(device, kernel);
    int64_t count = kernel->operands[1].shape[0], width = elements(&kernel->space, 1);
    if (!begin_descent(kernel, operands) || !count) return SCULL_OK;
    const int64_t *ids = example_address(operands[1]);
    floats g = floats_of(kernel, operands, 2), p = floats_of(kernel, operands, 5);
    float rate = get(floats_of(kernel, operands, 3), 0);
    row *rows = example_address(workspace);
    for (int64_t i = 0; i < count; i++) rows[i] = (row){ids[i], i};
    qsort(rows, (size_t)count, sizeof *rows, by_id_then_place);

    for (int64_t first = 0, end = 0; first < count; first = end) {
        int64_t id = rows[first].id;
        while (end < count && rows[end].id == id) end++;
        if (id < 0 || id >= kernel->space.shape[0]) continue;
        for (int64_t column = 0; column < width; column++) {
            float sum = 0;
            for (int64_t i = first; i < end; i++) sum += get(g, rows[i].place * width + column);
            set(p, id * width + column, fmaf(-rate, sum, get(p, id * width + column)));
        }
    }
    return SCULL_OK;
}

/* ---- Dropout ------------------------------------------------------------------------------- */

/* The 16 bits of SCULL_OP_RANDOM for element i: ten rounds of Philox4x32. */
static int64_t random_bits(uint64_t seed, uint32_t step, uint32_t stream, uint64_t i) {
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t words[4] = {(uint32_t)(i / 8), (uint32_t)(i / 8 >> 32), step, stream};
    for (int round = 0; round < 10; round++) {
        uint64_t a = (uint64_t)0xD2511F53u * words[0], b = (uint64_t)0xCD9E8D57u * words[2];
        words[0] = (uint32_t)(b >> 32) ^ words[1] ^ key[0];
        words[1] = (uint32_t)b;
        words[2] = (uint32_t)(a >> 32) ^ words[3] ^ key[1];
        words[3] = (uint32_t)a;
        key[0] += 0x9E3779B9u;
        key[1] += 0xBB67AE85u;
    }
    return words[i % 8 / 2] >> i % 2 * 16 & 0xFFFF;
}

/* Element i's place in the mask, which varies only along the axes whose bits are set. */
static int64_t place_in_mask(const scull_operand *x, int64_t axes, int64_t i) {
    int64_t place = 0, stride = 1;
    for (int32_t axis = x->rank - 1; axis >= 0; i /= x->shape[axis--]) {
        if (!(axes >> axis & 1)) continue;
        place += i % x->shape[axis] * stride;
        stride *= x->shape[axis];
    }
    return place;
}

/* x, seed, step, start -> y */
static scull_status dropout(void *device, const scull_kernel *kernel, void *prepared,
                            const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    count_launch(device, kernel);
    const float *x = example_address(operands[0]);
    const uint64_t *seed = example_address(operands[1]), *step = example_address(operands[2]),
                   *start = example_address(operands[3]);
    float *y = example_address(operands[4]), factor = (float)kernel->real;
    int64_t stream = kernel->ints[0], threshold = kernel->ints[1], axes = kernel->ints[2];
    for (int64_t i = 0, count = elements(&kernel->space, 0); i < count; i++) {
        uint64_t place = *start + (uint64_t)place_in_mask(&kernel->space, axes, i);
        bool is_kept = random_bits(*seed, (uint32_t)*step, (uint32_t)stream, place) >= threshold;
        y[i] = is_kept ? x[i] * factor : 0;
    }
    return SCULL_OK;
}

/* ---- The registry -------------------------------------------------------------------------- */

#define ROW(name, type, ...)                                                                       \
    &(const scull_kernel_entry) {                                                                  \
        .op = (name), .dtype = (type), .layout = SCULL_LAYOUT_DENSE, __VA_ARGS__                   \
    }

const scull_kernel_entry *const example_kernels[KERNEL_COUNT + 1] = {
    ROW("sgd", SCULL_F16, .accepts = has_known_floats, .launch = sgd),
    ROW("sgd", SCULL_F32, .accepts = has_known_floats, .launch = sgd),
    ROW("sparse_sgd", SCULL_F16, .accepts = has_known_floats, .prepare = prepare_sparse_sgd,
        .launch = sparse_sgd),
    ROW("sparse_sgd", SCULL_F32, .accepts = has_known_floats, .prepare = prepare_sparse_sgd,
        .launch = sparse_sgd),
    ROW("dropout", SCULL_F32, .launch = dropout),
    NULL};
