/* max_pool.c: max pooling and its gradient. A task stages one image's padded plane for a panel of
 * channels. The gradient finds each winner again, so no indexes are stored. */
#include "devices/cpu/cpu.h"

#include <math.h>

typedef struct pooling {
    sc_region region;
    sc_cpu *cpu;
    const int64_t *window;
    const scull_operand *x, *y,
        *dx;               /* y: the result, or for a gradient dy; dx: NULL if it is none */
    int64_t height, width; /* with the padding */
    sc_window_line line;
    int64_t plane, sums, results; /* offsets in scratch */
} pooling;

typedef struct job {
    const pooling *p;
    const scull_memory *operands;
} job;

/* Copies one line of a task's channels between an operand and scratch. */
static void move_line(const job *j, int operand, int64_t task, int64_t line, float *held,
                      bool stores) {
    const scull_operand *t = j->p->x + operand;
    int64_t panels = sc_ceil_div(t->shape[1], SC_PANEL), first = task % panels * SC_PANEL;
    int64_t offset = task / panels * t->strides[0] + first * t->strides[1] + line * t->strides[2];
    char *memory = sc_address(j->operands[operand]) + offset * sc_dtype_bytes(t->dtype);
    sc_patch patch = {t->shape[3], sc_min(SC_PANEL, t->shape[1] - first), t->strides[3],
                      t->strides[1], SC_PANEL};
    if (stores)
        j->p->cpu->isa.moves->stores[sc_stored_as(t->dtype)](memory, held, &patch);
    else
        j->p->cpu->isa.moves->loads[sc_stored_as(t->dtype)](held, memory, &patch);
}

static void pool_plane(void *user, int64_t task, int thread) {
    const job *j = user;
    const pooling *p = j->p;
    const sc_windows *windows = p->cpu->isa.windows;
    char *scratch = sc_scratch(p->cpu, thread);
    float *plane = (float *)(scratch + p->plane), *sums = (float *)(scratch + p->sums);
    float *results = (float *)(scratch + p->results);
    int64_t pitch = p->width * SC_PANEL;
    int64_t inside = p->window[SCULL_WINDOW_PAD_BEFORE] * pitch +
                     p->window[SCULL_WINDOW_PAD_BEFORE + 1] * SC_PANEL;
    if (!sc_is_packed(p->cpu, thread, 0)) { /* the padding is the same for every task */
        for (int64_t i = 0; i < p->height * pitch; i++) plane[i] = -INFINITY;
        memset(results, 0, (size_t)(p->line.count * SC_PANEL) * sizeof *results);
    }
    for (int64_t line = 0; line < p->x->shape[2]; line++)
        move_line(j, 0, task, line, plane + inside + line * pitch, false);
    if (p->dx) memset(sums, 0, (size_t)(p->height * pitch) * sizeof *sums);
    for (int64_t line = 0; line < p->y->shape[2]; line++) {
        int64_t top = line * p->window[SCULL_WINDOW_STRIDE] * pitch;
        if (!p->dx) windows->maximum(&p->line, plane + top, results);
        move_line(j, 1, task, line, results, !p->dx);
        if (p->dx) windows->maximum_gradient(&p->line, plane + top, results, sums + top);
    }
    for (int64_t line = 0; p->dx && line < p->x->shape[2]; line++)
        move_line(j, 2, task, line, sums + inside + line * pitch, true);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel, (void)workspace;
    const pooling *p = prepared;
    p->cpu->launches++;
    sc_pool_run(p->cpu->pool, pool_plane, &(job){p, operands},
                p->x->shape[0] * sc_ceil_div(p->x->shape[1], SC_PANEL));
    return SCULL_OK;
}

static int64_t padded_dim(const scull_kernel *kernel, int axis) {
    return kernel->operands[0].shape[2 + axis] + kernel->ints[SCULL_WINDOW_PAD_BEFORE + axis] +
           kernel->ints[SCULL_WINDOW_PAD_AFTER + axis];
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    pooling *p = sc_new_prepared(device, sizeof *p);
    if (!p) return SCULL_ERR_MEMORY;
    const int64_t *window = p->window = kernel->ints, *size = window + SCULL_WINDOW_KERNEL,
                  *dilation = window + SCULL_WINDOW_DILATION;
    p->cpu = device;
    p->x = &kernel->operands[0];
    p->y = &kernel->operands[1];
    p->dx = kernel->input_count == 2 ? &kernel->operands[2] : NULL;
    p->height = padded_dim(kernel, 0);
    p->width = padded_dim(kernel, 1);
    int64_t *taps = sc_region_alloc(&p->region, (size_t)(size[0] * size[1]), sizeof *taps);
    if (!taps) return sc_hand_over(device, SCULL_ERR_MEMORY, p, prepared);
    for (int64_t tap = 0; tap < size[0] * size[1]; tap++)
        taps[tap] =
            (tap / size[1] * dilation[0] * p->width + tap % size[1] * dilation[1]) * SC_PANEL;
    p->line = (sc_window_line){p->y->shape[3], window[SCULL_WINDOW_STRIDE + 1] * SC_PANEL,
                               size[0] * size[1], taps};
    int64_t used = 0, pixel_bytes = SC_PANEL * sizeof(float);
    p->plane = sc_take_scratch(&used, p->height * p->width * pixel_bytes);
    p->sums = sc_take_scratch(&used, p->dx ? p->height * p->width * pixel_bytes : 0);
    p->results = sc_take_scratch(&used, p->line.count * pixel_bytes);
    *workspace_bytes = 0;
    return sc_hand_over(device, sc_reserve_scratch(p->cpu, used), p, prepared);
}

/* Each thread holds two planes, so a huge image is left to the decomposition. */
static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    return kernel->space.dtype != SCULL_F64 &&
           (double)padded_dim(kernel, 0) * (double)padded_dim(kernel, 1) <= 0x1p20;
}

const scull_kernel_entry sc_cpu_max_pool = {.op = "max_pool",
                                            .layout = SCULL_LAYOUT_CHANNELS_LAST,
                                            .accepts = accepts,
                                            .prepare = prepare,
                                            .launch = launch,
                                            .release = sc_release_prepared};
const scull_kernel_entry sc_cpu_max_pool_gradient = {.op = "max_pool_gradient",
                                                     .layout = SCULL_LAYOUT_CHANNELS_LAST,
                                                     .accepts = accepts,
                                                     .prepare = prepare,
                                                     .launch = launch,
                                                     .release = sc_release_prepared};
