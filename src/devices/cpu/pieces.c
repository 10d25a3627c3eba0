/* pieces.c: concat, unfold and fold. Each is a list of copies or additions between strided parts
 * of its operands, and each of those is a program. */
#include "devices/cpu/program.h"

typedef struct piece {
    const sc_sweep *sweep;
    int32_t input;
    int64_t from_offset, to_offset; /* bytes */
} piece;

typedef struct pieces {
    sc_region region;
    sc_cpu *cpu;
    piece *items;
    int64_t count;
    bool failed;
} pieces;

/* A part of an operand. */
typedef struct part {
    scull_operand type;
    int64_t offset; /* elements */
} part;

typedef enum action { COPY, ADD, FILL } action;

static void add_piece(pieces *k, action what, const part *to, const part *from, int32_t input,
                      double fill) {
    if (k->failed || !sc_elements(&to->type)) return;
    scull_dtype dtype = to->type.dtype;
    scull_operand operands[] = {to->type, from->type};
    scull_instruction program[] = {{what == FILL ? SCULL_OP_CONSTANT : SCULL_OP_LOAD,
                                    dtype,
                                    {-1, -1, -1},
                                    what == FILL ? -1 : 1,
                                    0,
                                    fill},
                                   {SCULL_OP_LOAD, dtype, {-1, -1, -1}, 0, 0, 0},
                                   {SCULL_OP_ADD, dtype, {0, 1, -1}, -1, 0, 0},
                                   {SCULL_OP_STORE, dtype, {2, -1, -1}, 0, 0, 0}};
    if (what != ADD) program[1] = program[3], program[1].args[0] = 0;
    scull_kernel kernel = {.space = to->type,
                           .operand_count = 2,
                           .instruction_count = what == ADD ? 4 : 2,
                           .operands = operands,
                           .instructions = program};
    int64_t no_workspace, size = sc_dtype_bytes(dtype);
    const sc_sweep *sweep = sc_sweep_new(k->cpu, &k->region, &kernel, &no_workspace);
    k->items[k->count++] = (piece){sweep, input, from->offset * size, to->offset * size};
    k->failed = !sweep;
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)workspace;
    const pieces *k = prepared;
    scull_memory pairs[SCULL_MAX_LIST][2];
    sc_sweep_job jobs[SCULL_MAX_LIST];
    int32_t count = 0, together = kernel->input_count > 1 ? SCULL_MAX_LIST : 1; /* taps overlap */
    for (const piece *p = k->items; p < k->items + k->count; p++) {
        scull_memory *pair = pairs[count];
        pair[0] = operands[kernel->input_count], pair[0].offset += p->to_offset;
        pair[1] = operands[p->input], pair[1].offset += p->from_offset;
        jobs[count++] = (sc_sweep_job){p->sweep, pair, NULL};
        if (count < together && p + 1 < k->items + k->count) continue;
        sc_sweeps_run(k->cpu, jobs, count);
        count = 0;
    }
    return SCULL_OK;
}

static scull_status prepare_with(void *device, const scull_kernel *kernel, int64_t most,
                                 void (*list)(pieces *, const scull_kernel *), void **prepared) {
    pieces *k = sc_new_prepared(device, sizeof *k);
    if (!k) return SCULL_ERR_MEMORY;
    k->cpu = device;
    k->items = sc_region_alloc(&k->region, (size_t)most, sizeof *k->items);
    k->failed = !k->items;
    list(k, kernel);
    return sc_hand_over(device, k->failed ? SCULL_ERR_MEMORY : SCULL_OK, k, prepared);
}

static void list_parts(pieces *k, const scull_kernel *kernel) {
    int64_t axis = kernel->ints[0];
    part to = {kernel->operands[kernel->input_count], 0};
    for (int32_t i = 0; i < kernel->input_count; i++) {
        to.type.shape[axis] = kernel->operands[i].shape[axis];
        add_piece(k, COPY, &to, &(part){kernel->operands[i], 0}, i, 0);
        to.offset += to.type.shape[axis] * to.type.strides[axis];
    }
}

static scull_status prepare_concat(void *device, const scull_kernel *kernel, void **prepared,
                                   int64_t *workspace_bytes) {
    *workspace_bytes = 0;
    return prepare_with(device, kernel, kernel->input_count, list_parts, prepared);
}

/* The pixels that one tap reads inside the image, and their places among the patches. */
static void tap_parts(const int64_t *window, const int64_t tap[2], const scull_operand *patches,
                      part *pixels, part *places) {
    places->type = *patches;
    places->type.rank = 4;
    places->offset = 0;
    for (int i = 0; i < 2; i++) {
        int64_t stride = window[SCULL_WINDOW_STRIDE + i];
        int64_t shift =
            tap[i] * window[SCULL_WINDOW_DILATION + i] - window[SCULL_WINDOW_PAD_BEFORE + i];
        int64_t first = sc_ceil_div(sc_max(-shift, 0), stride);
        int64_t end = sc_min(patches->shape[4 + i],
                             sc_ceil_div(sc_max(pixels->type.shape[2 + i] - shift, 0), stride));
        pixels->offset += (first * stride + shift) * pixels->type.strides[2 + i];
        pixels->type.strides[2 + i] *= stride;
        places->offset += tap[i] * patches->strides[2 + i] + first * patches->strides[4 + i];
        places->type.strides[2 + i] = patches->strides[4 + i];
        pixels->type.shape[2 + i] = places->type.shape[2 + i] = sc_max(end - first, 0);
    }
}

static void list_taps(pieces *k, const scull_kernel *kernel) {
    bool folds = kernel->space.rank == 4;
    const scull_operand *patches = &kernel->operands[!folds];
    part whole = {kernel->operands[1], 0};
    add_piece(k, FILL, &whole, &whole, 0, folds ? 0 : kernel->real);
    for (int64_t tap[2] = {0, 0}; tap[0] < patches->shape[2]; tap[0]++)
        for (tap[1] = 0; tap[1] < patches->shape[3]; tap[1]++) {
            part pixels = {kernel->operands[folds], 0}, places;
            tap_parts(kernel->ints, tap, patches, &pixels, &places);
            add_piece(k, folds ? ADD : COPY, folds ? &pixels : &places, folds ? &places : &pixels,
                      0, 0);
        }
}

static scull_status prepare_window(void *device, const scull_kernel *kernel, void **prepared,
                                   int64_t *workspace_bytes) {
    const int64_t *taps = kernel->ints + SCULL_WINDOW_KERNEL;
    *workspace_bytes = 0;
    return prepare_with(device, kernel, 1 + taps[0] * taps[1], list_taps, prepared);
}

const scull_kernel_entry sc_cpu_concat = {
    .op = "concat", .prepare = prepare_concat, .launch = launch, .release = sc_release_prepared};
const scull_kernel_entry sc_cpu_unfold = {.op = "unfold",
                                          .layout = SCULL_LAYOUT_CHANNELS_LAST,
                                          .prepare = prepare_window,
                                          .launch = launch,
                                          .release = sc_release_prepared};
const scull_kernel_entry sc_cpu_fold = {.op = "fold",
                                        .layout = SCULL_LAYOUT_CHANNELS_LAST,
                                        .prepare = prepare_window,
                                        .launch = launch,
                                        .release = sc_release_prepared};
