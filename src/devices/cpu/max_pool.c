/* max_pool.c: max pooling and its gradient. A task goes down a band of one image for a block of
 * channels, and holds the padded lines of one row of windows in a ring. The gradient finds each
 * winner again, so no indexes are stored. */
#include "devices/cpu/cpu.h"

#include <math.h>

enum { MOST_CHANNELS = 64, WANTED_TASKS = 64, FEWEST_WINDOWS = 8 /* down a band */ };

typedef struct pooling {
    sc_region region;
    sc_cpu *cpu;
    const int64_t *window;
    const scull_operand *x, *y,
        *dx;               /* y: the result, or for a gradient dy; dx: NULL if it is none */
    int64_t height, width; /* with the padding */
    int64_t reach;         /* the lines under a window, and so in a ring */
    int64_t channels, blocks, band_lines, bands;
    int64_t ring, sums, results, taps; /* offsets in scratch */
} pooling;

typedef struct job {
    const pooling *p;
    const scull_memory *operands;
} job;

typedef struct task {
    const pooling *p;
    const scull_memory *operands;
    char *scratch;
    int64_t image, first_channel;
} task;

/* Copies one line of a task's channels between an operand and scratch. */
static void move_line(const task *t, int operand, int64_t line, float *held, bool stores) {
    const scull_operand *o = t->p->x + operand;
    int64_t offset =
        t->image * o->strides[0] + t->first_channel * o->strides[1] + line * o->strides[2];
    char *memory = sc_address(t->operands[operand]) + offset * sc_dtype_bytes(o->dtype);
    sc_patch patch = {o->shape[3], sc_min(t->p->channels, o->shape[1] - t->first_channel),
                      o->strides[3], o->strides[1], t->p->channels};
    if (stores)
        t->p->cpu->isa.moves->stores[sc_stored_as(o->dtype)](memory, held, &patch);
    else
        t->p->cpu->isa.moves->loads[sc_stored_as(o->dtype)](held, memory, &patch);
}

/* From here on, lines count the padding. This is where one starts in a ring. */
static int64_t place_of(const pooling *p, int64_t line) {
    return line % p->reach * p->width * p->channels;
}

static void fill_with_padding(const pooling *p, float *to, int64_t lines) {
    int64_t count = lines * p->width * p->channels;
    p->cpu->isa.moves->loads[SC_F32](to, &(float){-INFINITY}, &(sc_patch){1, count, 0, 0, count});
}

/* Between a ring and x or dx. False for a line of padding. */
static bool move_padded_line(const task *t, int64_t ring, int64_t line, bool stores) {
    const pooling *p = t->p;
    const int64_t *before = p->window + SCULL_WINDOW_PAD_BEFORE;
    if (line < before[0] || line - before[0] >= p->x->shape[2]) return false;
    move_line(t, stores ? 2 : 0, line - before[0],
              (float *)(t->scratch + ring) + place_of(p, line) + before[1] * p->channels, stores);
    return true;
}

static void pool_line(const task *t, int64_t top) {
    const pooling *p = t->p;
    const int64_t *size = p->window + SCULL_WINDOW_KERNEL,
                  *apart = p->window + SCULL_WINDOW_DILATION,
                  *stride = p->window + SCULL_WINDOW_STRIDE;
    int64_t *taps = (int64_t *)(t->scratch + p->taps);
    float *ring = (float *)(t->scratch + p->ring), *results = (float *)(t->scratch + p->results);
    for (int64_t y = 0; y < size[0]; y++)
        for (int64_t x = 0, first = place_of(p, top + y * apart[0]); x < size[1]; x++)
            taps[y * size[1] + x] = first + x * apart[1] * p->channels;
    sc_window_line line = {p->y->shape[3], stride[1] * p->channels, p->channels, size[0] * size[1],
                           taps};
    if (!p->dx) p->cpu->isa.windows->maximum(&line, ring, results);
    move_line(t, 1, top / stride[0], results, !p->dx);
    if (p->dx)
        p->cpu->isa.windows->maximum_gradient(&line, ring, results,
                                              (float *)(t->scratch + p->sums));
}

/* A band has the windows that start in it. For its gradient, those that reach into it count too. */
static void pool_band(void *user, int64_t number, int thread) {
    const job *j = user;
    const pooling *p = j->p;
    task t = {p, j->operands, sc_scratch(p->cpu, thread), number / p->bands / p->blocks,
              number / p->bands % p->blocks * p->channels};
    float *ring = (float *)(t.scratch + p->ring), *sums = (float *)(t.scratch + p->sums);
    int64_t stride = p->window[SCULL_WINDOW_STRIDE], first = number % p->bands * p->band_lines;
    int64_t end = sc_min(first + p->band_lines, p->height);
    int64_t start = p->dx ? sc_max(first - p->reach + 1, 0) : first;
    if (!sc_is_packed(p->cpu, thread, 0)) { /* the sides' padding is the same for every task */
        fill_with_padding(p, ring, p->reach);
        memset(t.scratch + p->results, 0, (size_t)(p->y->shape[3] * p->channels) * sizeof *ring);
    }
    for (int64_t line = start, top = start - p->reach + 1; top < end; line++, top++) {
        if (!move_padded_line(&t, p->ring, line, false))
            fill_with_padding(p, ring + place_of(p, line), 1);
        if (p->dx)
            memset(sums + place_of(p, line), 0, (size_t)(p->width * p->channels) * sizeof *sums);
        if (top >= start && top % stride == 0 && top / stride < p->y->shape[2]) pool_line(&t, top);
        if (p->dx && top >= first) move_padded_line(&t, p->sums, top, true);
    }
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel, (void)workspace;
    const pooling *p = prepared;
    p->cpu->launches++;
    sc_pool_run(p->cpu->pool, pool_band, &(job){p, operands},
                p->x->shape[0] * p->blocks * p->bands);
    return SCULL_OK;
}

static int64_t reach_of(const scull_kernel *kernel) {
    return (kernel->ints[SCULL_WINDOW_KERNEL] - 1) * kernel->ints[SCULL_WINDOW_DILATION] + 1;
}

static int64_t padded_dim(const scull_kernel *kernel, int axis) {
    return kernel->operands[0].shape[2 + axis] + kernel->ints[SCULL_WINDOW_PAD_BEFORE + axis] +
           kernel->ints[SCULL_WINDOW_PAD_AFTER + axis];
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    pooling *p = sc_new_prepared(device, sizeof *p);
    if (!p) return SCULL_ERR_MEMORY;
    const int64_t *window = p->window = kernel->ints, *size = window + SCULL_WINDOW_KERNEL;
    p->cpu = device;
    p->x = &kernel->operands[0];
    p->y = &kernel->operands[1];
    p->dx = kernel->input_count == 2 ? &kernel->operands[2] : NULL;
    p->height = padded_dim(kernel, 0);
    p->width = padded_dim(kernel, 1);
    p->reach = reach_of(kernel);
    p->channels = sc_even_part(sc_max(p->x->shape[1], 1), MOST_CHANNELS, SC_PANEL);
    p->blocks = sc_ceil_div(p->x->shape[1], p->channels);
    int64_t bands = sc_ceil_div(WANTED_TASKS, sc_max(p->x->shape[0] * p->blocks, 1));
    p->band_lines = sc_max(sc_ceil_div(p->height, bands), FEWEST_WINDOWS * p->reach);
    p->bands = sc_ceil_div(p->height, p->band_lines);
    int64_t used = 0, pixel_bytes = p->channels * (int64_t)sizeof(float);
    p->ring = sc_take_scratch(&used, p->reach * p->width * pixel_bytes);
    p->sums = sc_take_scratch(&used, p->dx ? p->reach * p->width * pixel_bytes : 0);
    p->results = sc_take_scratch(&used, p->y->shape[3] * pixel_bytes);
    p->taps = sc_take_scratch(&used, size[0] * size[1] * (int64_t)sizeof(int64_t));
    *workspace_bytes = 0;
    return sc_hand_over(device, sc_reserve_scratch(p->cpu, used), p, prepared);
}

/* Each thread holds two rings, so a huge window is left to the decomposition. */
static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    return kernel->space.dtype != SCULL_F64 &&
           (double)reach_of(kernel) * (double)padded_dim(kernel, 1) <= 0x1p18;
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
