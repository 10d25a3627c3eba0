/* conv.c: a convolution, and the gradient of its input. Both multiply a band's pixels, over taps
 * and source channels, by the weights for a block of result channels. */
#include "devices/cpu/program.h"
#include "devices/cpu/winograd.h"

enum {
    FEWEST_COLUMNS = 64,
    MOST_COLUMNS = 256,        /* in a block, unless the result has fewer */
    BLOCK_WEIGHTS = 32 * 1024, /* elements: wider blocks read the source less often */
    BAND_PIXELS = 192
};

typedef struct conv {
    sc_region region;
    sc_cpu *cpu;
    sc_bands bands;
    sc_epilogue epilogue;
    sc_winograd winograd;
    bool is_winograd;
    scull_operand weights;
    sc_class held;
    bool has_dense_taps; /* and takes them in their own order */
    bool transposed;
    bool is_narrow; /* its groups count as one, in which each column has its own channels */
    int64_t groups, channels, columns; /* the last two in one group: of the source, of the result */
    int64_t block_columns, column_blocks;
    int64_t tap_count, phase_count;
    int64_t *taps;         /* [tap_count]: row * kernel width + column, phase after phase */
    int64_t *phase_starts; /* [phase_count + 1]: places in `taps` */
    int64_t tap_words;     /* that hold the channels */
    int32_t *a_steps;      /* [tap_count][tap_words] */
    int64_t staged, packed, sums, tables, registers; /* offsets in scratch */
} conv;

typedef struct job {
    const conv *c;
    const scull_memory *operands;
    char *workspace;
} job;

static int64_t panel_pitch(const conv *c) { return (c->tap_count * c->channels | 1) * SC_PANEL; }

static int64_t band_pixels(const conv *c) {
    return c->bands.images * c->bands.lines * c->bands.axes[1].dim;
}

/* Reads each filter's taps together, since they are neighbours in memory. */
static void pack_by_taps(const conv *c, const float *weights, const sc_patch *p, float *packed) {
    sc_patch taps = {c->tap_count, SC_PANEL, 1, p->column_stride, c->channels * SC_PANEL};
    int64_t panels = p->columns / SC_PANEL;
    for (int64_t i = 0; i < panels * c->channels; i++) {
        int64_t panel = c->transposed ? i % panels : i / c->channels,
                channel = c->transposed ? i / panels : i % c->channels;
        c->cpu->isa.moves->loads[SC_F32](
            packed + panel * p->pitch + channel * SC_PANEL,
            weights + channel * p->row_stride + panel * SC_PANEL * p->column_stride, &taps);
    }
}

/* From one tap. Such columns are evenly spaced only within a group. */
static void pack_narrow_transposed(const conv *c, const char *weights, int64_t columns,
                                   float *packed) {
    const int64_t *strides = c->weights.strides, width = c->channels;
    for (int64_t column = 0; column < columns; column += SC_PANEL, packed += panel_pitch(c)) {
        sc_patch groups = {sc_min(SC_PANEL, columns - column) / width, width, width * strides[0],
                           strides[1], width};
        memset(packed, 0, (size_t)width * SC_PANEL * sizeof *packed);
        for (int64_t i = 0; i < width; i++)
            c->cpu->isa.moves->loads[sc_stored_as(c->weights.dtype)](
                packed + i * SC_PANEL,
                weights + (column + i) * strides[0] * sc_dtype_bytes(c->weights.dtype), &groups);
    }
}

static void pack_weights(const conv *c, const char *weights, int64_t group, int64_t first_column,
                         int64_t columns, char *packed) {
    const int64_t *strides = c->weights.strides, width = c->weights.shape[3];
    sc_patch patch = {c->channels, columns, strides[!c->transposed], strides[c->transposed],
                      panel_pitch(c)};
    if (c->is_narrow) patch.column_stride = strides[0];
    int64_t start =
        group * c->weights.shape[0] / c->groups * strides[0] + first_column * patch.column_stride;
    bool is_uneven = c->transposed && c->bands.planes > 1;
    if (c->has_dense_taps && c->tap_count > 1 && columns % SC_PANEL == 0 && !is_uneven) {
        pack_by_taps(c, (const float *)weights + start, &patch, (float *)packed);
        return;
    }
    for (int64_t i = 0; i < c->tap_count; i++) {
        int64_t offset = start + c->taps[i] / width * strides[2] + c->taps[i] % width * strides[3];
        const char *from = weights + offset * sc_dtype_bytes(c->weights.dtype);
        char *to = packed + i * c->channels * SC_PANEL * sc_class_bytes(c->held);
        if (is_uneven)
            pack_narrow_transposed(c, from, columns, (float *)to);
        else
            c->cpu->isa.moves->pack(to, from, c->weights.dtype, &patch);
    }
}

/* Lists where the band's pixels of one phase read and write. Returns how many there are. */
static int64_t list_pixels(const conv *c, const sc_band *band, int64_t phase, int64_t pitch,
                           int64_t *a_rows, int64_t *c_rows) {
    const sc_bands *b = &c->bands;
    const sc_band_axis *down = &b->axes[0], *across = &b->axes[1];
    int64_t count = 0, first_x = phase % across->period,
            width = sc_ceil_div(across->dim - first_x, across->period);
    int64_t a_step = across->advance * b->pixel_stride, c_step = across->period * pitch;
    for (int64_t image = 0; image < band->images; image++)
        for (int64_t y = phase / across->period, j = 0; y < band->lines; y += down->period, j++) {
            int64_t a = image * b->image_stride + j * down->advance * b->line_stride;
            int64_t to = ((image * band->lines + y) * across->dim + first_x) * pitch;
            for (int64_t i = 0; i < width; i++, count++)
                a_rows[count] = a + i * a_step, c_rows[count] = to + i * c_step;
        }
    return count;
}

static void multiply_phases(const conv *c, char *scratch, const sc_band *band, const void *staged,
                            const sc_result_block *result, sc_ahead *ahead) {
    int64_t *a_rows = (int64_t *)(scratch + c->tables), *c_rows = a_rows + band_pixels(c);
    sc_product p = {.panels = sc_ceil_div(result->columns, SC_PANEL),
                    .a = staged,
                    .a_rows = a_rows,
                    .b_pitch = panel_pitch(c),
                    .c = (void *)result->values,
                    .c_rows = c_rows,
                    .walk = c->tap_words % SC_RUN ? SC_ANY_STEPS : SC_STEPS_IN_RUNS,
                    .ahead = ahead};
    ahead->lines = sc_ceil_div(ahead->lines, c->phase_count);
    for (int64_t phase = 0; phase < c->phase_count; phase++) {
        int64_t first = c->phase_starts[phase] * c->tap_words;
        p.rows = list_pixels(c, band, phase, result->pitch, a_rows, c_rows);
        p.depth = c->phase_starts[phase + 1] * c->tap_words - first;
        p.a_steps = c->a_steps + first;
        p.b = scratch + c->packed + first * SC_PANEL * sc_class_bytes(c->held);
        if (c->is_narrow)
            c->cpu->isa.tiles->multiply_apart(&p);
        else
            sc_multiply(&c->bands.factors, &p);
    }
}

static void convolve_band(void *user, int64_t task, int thread) {
    const job *j = user;
    const conv *c = j->c;
    const sc_bands *b = &c->bands;
    char *scratch = sc_scratch(c->cpu, thread);
    int64_t number = task % b->count, block = task / b->count, group = block / c->column_blocks;
    int64_t first_column = block % c->column_blocks * c->block_columns;
    int64_t columns = sc_min(c->block_columns, c->columns - first_column);
    int64_t panels = sc_ceil_div(columns, SC_PANEL);
    if (!sc_is_packed(c->cpu, thread, block)) {
        pack_weights(c, sc_address(j->operands[1]), group, first_column, columns,
                     scratch + c->packed);
        if (c->is_winograd)
            sc_winograd_pack(&c->winograd, scratch, (float *)(scratch + c->packed), panel_pitch(c),
                             panels, c->transposed);
        else
            sc_narrow_panels(&b->factors, (float *)(scratch + c->packed), panels,
                             c->tap_count * c->channels, panel_pitch(c));
    }

    sc_band band = sc_band_at(b, number);
    int64_t width = b->axes[1].dim,
            first_channel = c->is_narrow ? first_column : group * c->channels,
            channels = c->is_narrow ? columns : c->channels;
    sc_result_block result = {.number = number,
                              .first_row =
                                  (band.first_image * b->axes[0].dim + band.first_line) * width,
                              .rows = band.images * band.lines * width,
                              .first_column = group * c->columns + first_column,
                              .columns = columns,
                              .values = scratch + c->sums,
                              .pitch = c->block_columns};
    void *home = c->is_winograd ? NULL : sc_epilogue_home(&c->epilogue, &result, j->operands);
    if (home) result.values = home, result.pitch = c->epilogue.plain_pitch;
    sc_ahead ahead;
    sc_start_ahead(&ahead);
    sc_look_at_band(b, number + 1, sc_address(j->operands[0]), first_channel, channels, &ahead);
    if (!home) sc_epilogue_ahead(&c->epilogue, &result, j->operands, &ahead);
    const void *staged = sc_stage_band(b, &band, sc_address(j->operands[0]), first_channel,
                                       channels, scratch + c->staged);
    if (c->is_winograd)
        sc_winograd_run(&c->winograd, scratch, &band, staged, &result, &ahead);
    else
        multiply_phases(c, scratch, &band, staged, &result, &ahead);
    if (!home)
        sc_epilogue_run(&c->epilogue, &result, j->operands, scratch + c->registers, j->workspace);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel;
    const conv *c = prepared;
    job j = {c, operands, sc_address(workspace)};
    c->cpu->launches++;
    sc_pool_run(c->cpu->pool, convolve_band, &j, c->groups * c->column_blocks * c->bands.count);
    sc_epilogue_finish(&c->epilogue, operands, j.workspace);
    return SCULL_OK;
}

static bool order_taps(conv *c) {
    const sc_band_axis *down = &c->bands.axes[0], *across = &c->bands.axes[1];
    c->tap_count = down->taps * across->taps;
    c->phase_count = down->period * across->period;
    c->taps = sc_region_alloc(&c->region, (size_t)c->tap_count, sizeof *c->taps);
    c->phase_starts =
        sc_region_alloc(&c->region, (size_t)c->phase_count + 1, sizeof *c->phase_starts);
    c->tap_words = sc_words(&c->bands.factors, c->channels);
    c->a_steps = sc_even_steps(&c->region, c->tap_count * c->tap_words, 0);
    if (!c->taps || !c->phase_starts || !c->a_steps) return false;
    for (int64_t phase = 0, count = 0; phase < c->phase_count; c->phase_starts[++phase] = count)
        for (int64_t y = 0; y < down->taps; y++)
            for (int64_t x = 0; x < across->taps && sc_tap_phase(down, y) == phase / across->period;
                 x++) {
                if (sc_tap_phase(across, x) != phase % across->period) continue;
                int64_t offset = sc_tap_offset(&c->bands, y, x);
                for (int64_t i = 0; i < c->tap_words; i++)
                    c->a_steps[count * c->tap_words + i] =
                        (int32_t)(offset + i * c->bands.plane_stride);
                c->taps[count++] = y * across->taps + x;
            }
    return true;
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    conv *c = sc_new_prepared(device, sizeof *c);
    if (!c) return SCULL_ERR_MEMORY;
    c->cpu = device;
    c->weights = kernel->operands[1];
    c->held = sc_class_of(c->weights.dtype);
    c->transposed = !strcmp(kernel->op, sc_cpu_conv_input_gradient.op);
    c->is_winograd = sc_winograd_pays(kernel, &kernel->operands[0], &kernel->space);
    c->is_narrow = sc_narrow_width(kernel, &kernel->operands[0], &kernel->space) > 0;
    c->groups = c->is_narrow ? 1 : kernel->ints[SCULL_WINDOW_GROUPS];
    c->channels = kernel->operands[0].shape[1] / kernel->ints[SCULL_WINDOW_GROUPS];
    c->columns = kernel->space.shape[1] / c->groups;
    int64_t taps = c->weights.shape[2] * c->weights.shape[3];
    int64_t widest =
        c->is_winograd ? 0 : sc_min(BLOCK_WEIGHTS / (taps * c->channels), MOST_COLUMNS);
    c->block_columns =
        sc_even_part(c->columns, sc_max(widest / SC_PANEL * SC_PANEL, FEWEST_COLUMNS), SC_PANEL);
    c->column_blocks = sc_ceil_div(c->columns, c->block_columns);
    sc_bands_init(&c->bands, c->cpu, kernel, c->transposed, &kernel->space,
                  c->is_narrow ? c->block_columns : c->channels,
                  BAND_PIXELS * FEWEST_COLUMNS / sc_max(c->block_columns, FEWEST_COLUMNS),
                  c->is_winograd ? 2 : 1, true);
    if (!order_taps(c) ||
        !sc_epilogue_init(&c->epilogue, &c->region, c->cpu, kernel, 1, c->bands.count))
        return sc_hand_over(device, SCULL_ERR_MEMORY, c, prepared);
    c->has_dense_taps =
        c->phase_count == 1 && sc_has_dense_taps(&c->weights) && c->weights.dtype == SCULL_F32;
    int64_t used = 0, size = sc_class_bytes(c->held);
    c->registers = sc_take_scratch(&used, c->epilogue.program.scratch_bytes);
    c->tables = sc_take_scratch(&used, 2 * band_pixels(c) * (int64_t)sizeof(int64_t));
    c->sums = sc_take_scratch(&used, (band_pixels(c) + 1) * c->block_columns * size);
    c->staged = sc_take_scratch(&used, c->bands.staged_bytes);
    c->packed = sc_take_scratch(&used, c->block_columns / SC_PANEL * panel_pitch(c) * size);
    if (c->is_winograd && !sc_winograd_init(&c->winograd, &c->region, &c->bands, c->channels,
                                            c->block_columns, &used))
        return sc_hand_over(device, SCULL_ERR_MEMORY, c, prepared);
    *workspace_bytes = c->epilogue.workspace_bytes;
    return sc_hand_over(device, sc_reserve_scratch(c->cpu, used), c, prepared);
}

static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    return sc_bands_fit(kernel, &kernel->operands[0], &kernel->space) &&
           sc_epilogue_accepts(kernel, 1);
}

const scull_kernel_entry sc_cpu_conv = {.op = "conv",
                                        .layout = SCULL_LAYOUT_CHANNELS_LAST,
                                        .takes_program = true,
                                        .accepts = accepts,
                                        .prepare = prepare,
                                        .launch = launch,
                                        .release = sc_release_prepared};
const scull_kernel_entry sc_cpu_conv_input_gradient = {.op = "conv_input_gradient",
                                                       .layout = SCULL_LAYOUT_CHANNELS_LAST,
                                                       .takes_program = true,
                                                       .accepts = accepts,
                                                       .prepare = prepare,
                                                       .launch = launch,
                                                       .release = sc_release_prepared};
