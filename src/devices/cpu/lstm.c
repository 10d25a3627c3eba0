/* lstm.c: an LSTM and its gradient. A task takes some samples through all time steps. No sum goes
 * across samples, so how they are shared out changes no bit. */
#include "devices/cpu/factors.h"

enum { MOST_ROWS = 8 * SC_TILE_ROWS, GATES = 4 };
enum { WEIGHTS, MASK, SHARES, FIRST_H, FIRST_MEMORY, RECORD }; /* operands */
enum { GIVEN_RECORD = MASK + 1, DSTATES, GRADIENTS };          /* the gradient's */

typedef struct lstm {
    sc_region region;
    sc_cpu *cpu;
    sc_lstm_step step;
    int64_t samples, steps;
    bool keeps_all;   /* of the record, and not only its states */
    sc_patch weights; /* as the product's b */
    int32_t *a_steps;
    int64_t a_rows[MOST_ROWS], c_rows[MOST_ROWS];
    int64_t panels, a, c, carried, memory; /* offsets in scratch */
} lstm;

typedef struct job {
    const lstm *l;
    const scull_memory *operands;
    int64_t rows; /* of a task */
} job;

static float *floats_of(const job *j, int operand) {
    scull_memory memory = j->operands[operand]; /* none is empty, so each has a buffer */
    return (float *)((char *)memory.buffer + memory.offset);
}

/* A sample's and step's parts of the record, after the states. */
typedef struct record {
    float *old_h, *old_memory, *gates;
} record;

static record record_at(const lstm *l, float *all, int64_t sample, int64_t step) {
    int64_t width = l->step.width, at = (sample * l->steps + step) * width;
    int64_t each = l->samples * l->steps * width;
    float *old_h = all + each + l->samples * width;
    return (record){old_h + at, old_h + each + at, old_h + 2 * each + GATES * at};
}

static void copy_units(const lstm *l, float *to, const float *from) {
    memcpy(to, from, (size_t)l->step.width * sizeof *to);
}

/* Each step's product, from rows in scratch to rows in scratch. */
static sc_product product_of(const job *j, int64_t task, int thread) {
    const lstm *l = j->l;
    char *scratch = sc_scratch(l->cpu, thread);
    if (!sc_is_packed(l->cpu, thread, 0))
        l->cpu->isa.moves->pack(scratch + l->panels, floats_of(j, WEIGHTS), SCULL_F32, &l->weights);
    return (sc_product){.rows = sc_min(j->rows, l->samples - task * j->rows),
                        .panels = sc_ceil_div(l->weights.columns, SC_PANEL),
                        .depth = l->weights.rows,
                        .a = scratch + l->a,
                        .a_rows = l->a_rows,
                        .a_steps = l->a_steps,
                        .b = scratch + l->panels,
                        .b_pitch = l->weights.pitch,
                        .c = scratch + l->c,
                        .c_rows = l->c_rows,
                        .walk = SC_STEPS_IN_RUNS};
}

static bool goes_on(const job *j, int64_t sample, int64_t step) {
    return sc_address(j->operands[MASK])[sample * j->l->steps + step];
}

static void go_forward(void *user, int64_t task, int thread) {
    const job *j = user;
    const lstm *l = j->l;
    sc_product p = product_of(j, task, thread);
    int64_t first = task * j->rows, width = l->step.width;
    char *scratch = sc_scratch(l->cpu, thread);
    float *hs = (float *)(scratch + l->a), *memories = (float *)(scratch + l->memory);
    for (int64_t i = 0; i < p.rows; i++) {
        copy_units(l, hs + l->a_rows[i], floats_of(j, FIRST_H) + (first + i) * width);
        copy_units(l, memories + i * width, floats_of(j, FIRST_MEMORY) + (first + i) * width);
    }
    for (int64_t step = 0; step < l->steps; step++) {
        l->cpu->isa.tiles->multiply[SC_F32](&p);
        for (int64_t i = 0, sample = first; i < p.rows; i++, sample++) {
            float *h = hs + l->a_rows[i], *memory = memories + i * width;
            float *products = (float *)p.c + l->c_rows[i], *gates = products;
            const float *shares = floats_of(j, SHARES) + (sample * l->steps + step) * GATES * width;
            if (l->keeps_all) {
                record r = record_at(l, floats_of(j, RECORD), sample, step);
                copy_units(l, r.old_h, h);
                copy_units(l, r.old_memory, memory);
                gates = r.gates;
            }
            if (goes_on(j, sample, step))
                l->cpu->isa.cells->forward(&l->step, products, shares, gates, h, memory);
            else
                memset(gates, 0, (size_t)(GATES * width) * sizeof *gates);
            float *state = floats_of(j, RECORD) + (sample * (l->steps + 1) + step) * width;
            copy_units(l, state, h);
            if (step == l->steps - 1) copy_units(l, state + width, memory);
        }
    }
}

static void go_backward(void *user, int64_t task, int thread) {
    const job *j = user;
    const lstm *l = j->l;
    sc_product p = product_of(j, task, thread);
    sc_map *add = l->cpu->isa.maps->maps[SC_F32][SCULL_OP_ADD];
    int64_t first = task * j->rows, width = l->step.width, all = GATES * width;
    char *scratch = sc_scratch(l->cpu, thread);
    float *dhs = (float *)(scratch + l->carried), *dmemories = (float *)(scratch + l->memory);
    const float *dstates = floats_of(j, DSTATES) + first * (l->steps + 1) * width;
    memset(dhs, 0, (size_t)(p.rows * width) * sizeof(float));
    for (int64_t i = 0; i < p.rows; i++)
        copy_units(l, dmemories + i * width, dstates + (i * (l->steps + 1) + l->steps) * width);
    for (int64_t step = l->steps - 1; step >= 0; step--) {
        for (int64_t i = 0, sample = first; i < p.rows; i++, sample++) {
            record r = record_at(l, floats_of(j, GIVEN_RECORD), sample, step);
            float *dh = dhs + i * width, *dshares = (float *)(scratch + l->a) + l->a_rows[i];
            add(dh, dh, dstates + (i * (l->steps + 1) + step) * width, NULL, width);
            if (goes_on(j, sample, step))
                l->cpu->isa.cells->gradient(&l->step, r.gates, r.old_memory, dh,
                                            dmemories + i * width, dshares);
            else
                memset(dshares, 0, (size_t)all * sizeof(float));
            memcpy(floats_of(j, GRADIENTS) + (sample * l->steps + step) * all, dshares,
                   (size_t)all * sizeof(float));
        }
        l->cpu->isa.tiles->multiply[SC_F32](&p);
        for (int64_t i = 0; i < p.rows; i++)
            if (goes_on(j, first + i, step))
                copy_units(l, dhs + i * width, (float *)p.c + l->c_rows[i]);
    }
    float *dfirst = floats_of(j, GRADIENTS) + l->samples * l->steps * all + first * width;
    memcpy(dfirst, dhs, (size_t)(p.rows * width) * sizeof(float));
    memcpy(dfirst + l->samples * width, dmemories, (size_t)(p.rows * width) * sizeof(float));
}

static bool is_gradient(const scull_kernel *kernel) { return kernel->input_count == GRADIENTS; }

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)workspace;
    const lstm *l = prepared;
    int64_t share = sc_ceil_div(l->samples, sc_pool_sharers(l->cpu->pool));
    job j = {l, operands, sc_even_part(share, MOST_ROWS, 1)};
    l->cpu->launches++;
    sc_pool_run(l->cpu->pool, is_gradient(kernel) ? go_backward : go_forward, &j,
                sc_ceil_div(l->samples, j.rows));
    return SCULL_OK;
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    lstm *l = sc_new_prepared(device, sizeof *l);
    if (!l) return SCULL_ERR_MEMORY;
    int64_t width = l->step.width = kernel->operands[WEIGHTS].shape[1];
    for (int gate = 0; gate < GATES; gate++) l->step.places[gate] = kernel->ints[gate] * width;
    l->cpu = device;
    l->samples = kernel->operands[MASK].shape[0];
    l->steps = kernel->operands[MASK].shape[1];
    l->keeps_all =
        is_gradient(kernel) || kernel->space.shape[0] > l->samples * (l->steps + 1) * width;
    l->weights = (sc_patch){GATES * width, width, width, 1, 0};
    if (!is_gradient(kernel)) l->weights = sc_flipped_patch(l->weights);
    l->weights.pitch = (l->weights.rows | 1) * SC_PANEL;
    int64_t a_pitch = (sc_ceil_div(l->weights.rows, SC_PANEL) | 1) * SC_PANEL;
    int64_t c_pitch = sc_round_up(l->weights.columns, SC_PANEL), used = 0, size = sizeof(float);
    for (int64_t i = 0; i < MOST_ROWS; i++) l->a_rows[i] = i * a_pitch, l->c_rows[i] = i * c_pitch;
    l->panels = sc_take_scratch(&used, c_pitch / SC_PANEL * l->weights.pitch * size);
    l->a = sc_take_scratch(&used, MOST_ROWS * a_pitch * size);
    l->c = sc_take_scratch(&used, MOST_ROWS * c_pitch * size);
    l->carried = sc_take_scratch(&used, MOST_ROWS * width * size);
    l->memory = sc_take_scratch(&used, MOST_ROWS * width * size);
    l->a_steps = sc_even_steps(&l->region, l->weights.rows, 1);
    *workspace_bytes = 0;
    return sc_hand_over(device, l->a_steps ? sc_reserve_scratch(l->cpu, used) : SCULL_ERR_MEMORY, l,
                        prepared);
}

#define ENTRY(name)                                                                                \
    {                                                                                              \
        .op = name, .dtype = SCULL_F32, .layout = SCULL_LAYOUT_DENSE, .prepare = prepare,          \
        .launch = launch, .release = sc_release_prepared                                           \
    }
const scull_kernel_entry sc_cpu_lstm = ENTRY("lstm"), sc_cpu_lstm_gradient = ENTRY("lstm_gradient");
