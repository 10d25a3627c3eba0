/* conv.c: a convolution, and the gradient of its input. Both multiply a band's pixels, over taps
 * and source channels, by the weights for a block of result channels. */
#include "devices/cpu/program.h"
#include "devices/cpu/winograd.h"

enum {
    FEWEST_COLUMNS = 64,
    MOST_COLUMNS = 256,               /* in a block, unless the result has fewer */
    BLOCK_WEIGHTS = 32 * 1024,        /* elements: wider blocks read the source less often */
    FEWEST_SHARED_WEIGHTS = 8 * 1024, /* in a block, to pay for a barrier */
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
    int64_t tap_rows;      /* of packed weights: the channels, and zeros to fill the last pair */
    /* [phase_count][phase_pixels]: where a full band's pixels read, and where they write in scratch
     * and in the result itself. A smaller band has the first of each phase. */
    int64_t *a_rows, *c_rows, *home_rows, phase_pixels;
    int32_t *a_steps;                                 /* [tap_count][tap_words] */
    int64_t staged, widened, packed, sums, registers; /* offsets in scratch */
} conv;

typedef struct job {
    const conv *c;
    const scull_memory *operands;
    char *workspace;
    bool shares_weights;
} job;

static int64_t panel_pitch(const conv *c) { return (c->tap_count * c->tap_rows | 1) * SC_PANEL; }

static int64_t band_pixels(const conv *c) {
    return c->bands.images * c->bands.lines * c->bands.axes[1].dim;
}

/* Reads each filter's taps together, since they are neighbours in memory. */
static void pack_by_taps(const conv *c, const float *weights, const sc_patch *p, float *packed) {
    sc_patch taps = {c->tap_count, SC_PANEL, 1, p->column_stride, c->tap_rows * SC_PANEL};
    int64_t panels = p->columns / SC_PANEL;
    for (int64_t i = 0; i < panels * p->rows; i++) {
        int64_t panel = c->transposed ? i % panels : i / p->rows,
                channel = c->transposed ? i / panels : i % p->rows;
        c->cpu->isa.moves->loads[SC_F32](
            packed + panel * p->pitch + channel * SC_PANEL,
            weights + channel * p->row_stride + panel * SC_PANEL * p->column_stride, &taps);
    }
}

/* The same for 16 bits, which are first widened a square of channels and columns at a time. */
static void widen_by_taps(const conv *c, const uint16_t *weights, const sc_patch *p, float *wide,
                          float *packed) {
    int64_t taps = c->tap_count, pitch = SC_PANEL * taps;
    for (int64_t column = 0; column < p->columns; column += SC_PANEL, packed += p->pitch)
        for (int64_t first = 0; first < p->rows; first += SC_PANEL) {
            int64_t channels = sc_min(SC_PANEL, p->rows - first);
            sc_patch filters = {SC_PANEL, channels * taps, p->column_stride, 1, pitch};
            sc_patch square = {channels, SC_PANEL, taps, pitch, p->pitch};
            if (c->transposed) {
                filters = (sc_patch){channels, pitch, p->row_stride, 1, pitch};
                square.row_stride = pitch, square.column_stride = taps;
            }
            c->cpu->isa.moves->loads[sc_stored_as(c->weights.dtype)](
                wide, weights + first * p->row_stride + column * p->column_stride, &filters);
            pack_by_taps(c, wide, &square, packed + first * SC_PANEL);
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
                         int64_t columns, char *packed, char *scratch) {
    const int64_t *strides = c->weights.strides, width = c->weights.shape[3];
    sc_patch patch = {c->channels, columns, strides[!c->transposed], strides[c->transposed],
                      panel_pitch(c)};
    if (c->is_narrow) patch.column_stride = strides[0];
    int64_t start =
        group * c->weights.shape[0] / c->groups * strides[0] + first_column * patch.column_stride;
    bool is_uneven = c->transposed && c->bands.planes > 1;
    if (c->tap_rows > c->channels)
        memset(packed, 0, (size_t)(sc_ceil_div(columns, SC_PANEL) * patch.pitch) * sizeof(float));
    if (c->has_dense_taps && c->tap_count > 1 && columns % SC_PANEL == 0 && !is_uneven) {
        if (c->weights.dtype == SCULL_F32)
            pack_by_taps(c, (const float *)weights + start, &patch, (float *)packed);
        else
            widen_by_taps(c, (const uint16_t *)weights + start, &patch,
                          (float *)(scratch + c->widened), (float *)packed);
        return;
    }
    for (int64_t i = 0; i < c->tap_count; i++) {
        int64_t offset = start + c->taps[i] / width * strides[2] + c->taps[i] % width * strides[3];
        const char *from = weights + offset * sc_dtype_bytes(c->weights.dtype);
        char *to = packed + i * c->tap_rows * SC_PANEL * sc_class_bytes(c->held);
        if (is_uneven)
            pack_narrow_transposed(c, from, columns, (float *)to);
        else
            c->cpu->isa.moves->pack(to, from, c->weights.dtype, &patch);
    }
}

/* The weights as the products read them. */
static int64_t ready_panel_bytes(const conv *c) {
    return (c->is_winograd ? sc_winograd_panel_pitch(&c->winograd) : panel_pitch(c)) *
           sc_class_bytes(c->held);
}

static void make_ready(const job *j, int64_t group, int64_t first_column, int64_t columns,
                       char *ready, char *scratch) {
    const conv *c = j->c;
    int64_t panels = sc_ceil_div(columns, SC_PANEL);
    char *packed = c->is_winograd ? scratch + c->packed : ready;
    pack_weights(c, sc_address(j->operands[1]), group, first_column, columns, packed, scratch);
    if (c->is_winograd)
        sc_winograd_pack(&c->winograd, (float *)ready, (float *)packed, panel_pitch(c), panels,
                         c->transposed);
    else
        sc_narrow_panels(&c->bands.factors, (float *)ready, panels, c->tap_count * c->tap_rows,
                         panel_pitch(c));
}

static int64_t panels_in_group(const conv *c) { return sc_ceil_div(c->columns, SC_PANEL); }

/* Where several of many threads would each pack the same block, they pack it once between them.
 * Gives the room for that, or 0. */
static int64_t common_bytes(const conv *c) {
    int64_t threads = sc_pool_sharers(c->cpu->pool), panels = c->groups * panels_in_group(c);
    bool pays = threads > SC_FEW_THREADS && 2 * c->groups * c->column_blocks <= threads &&
                c->block_columns > SC_PANEL && !c->is_narrow &&
                c->tap_count * c->channels * c->block_columns >= FEWEST_SHARED_WEIGHTS;
    return pays ? panels * ready_panel_bytes(c) : 0;
}

static void pack_common_panel(void *user, int64_t task, int thread) {
    const job *j = user;
    const conv *c = j->c;
    int64_t first = task % panels_in_group(c) * SC_PANEL;
    make_ready(j, task / panels_in_group(c), first, sc_min(SC_PANEL, c->columns - first),
               c->cpu->common + task * ready_panel_bytes(c), sc_scratch(c->cpu, thread));
}

/* Of that many positions along an axis, those of one phase. */
static int64_t in_phase(const sc_band_axis *axis, int64_t count, int64_t phase) {
    return (count - phase + axis->period - 1) / axis->period;
}

static void multiply_phases(const conv *c, const char *ready, const sc_band *band,
                            const void *staged, const sc_result_block *result, sc_ahead *ahead) {
    const sc_band_axis *down = &c->bands.axes[0], *across = &c->bands.axes[1];
    const int64_t *c_rows = result->pitch == c->block_columns ? c->c_rows : c->home_rows;
    sc_product p = {.panels = sc_ceil_div(result->columns, SC_PANEL),
                    .a = staged,
                    .b_pitch = panel_pitch(c),
                    .c = (void *)result->values,
                    .walk = c->tap_words % SC_RUN ? SC_ANY_STEPS : SC_STEPS_IN_RUNS,
                    .ahead = ahead};
    int64_t lines_for_a_tap = sc_ceil_div(ahead->lines, c->tap_count);
    for (int64_t phase = 0; phase < c->phase_count; phase++) {
        int64_t first = c->phase_starts[phase] * c->tap_words;
        p.rows = band->images * in_phase(down, band->lines, phase / across->period) *
                 in_phase(across, across->dim, phase % across->period);
        p.a_rows = c->a_rows + phase * c->phase_pixels;
        p.c_rows = c_rows + phase * c->phase_pixels;
        p.depth = c->phase_starts[phase + 1] * c->tap_words - first;
        ahead->lines = lines_for_a_tap * (c->phase_starts[phase + 1] - c->phase_starts[phase]);
        p.a_steps = c->a_steps + first;
        p.b = ready + first * SC_PANEL * sc_class_bytes(c->held);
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
    char *ready = scratch + (c->is_winograd ? c->winograd.weights : c->packed);
    if (j->shares_weights)
        ready = c->cpu->common +
                (group * panels_in_group(c) + first_column / SC_PANEL) * ready_panel_bytes(c);
    else if (!sc_is_packed(c->cpu, thread, block))
        make_ready(j, group, first_column, columns, ready, scratch);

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
        sc_winograd_run(&c->winograd, scratch, (float *)ready, &band, staged, &result, &ahead);
    else
        multiply_phases(c, ready, &band, staged, &result, &ahead);
    if (!home)
        sc_epilogue_run(&c->epilogue, &result, j->operands, scratch + c->registers, j->workspace);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel;
    const conv *c = prepared;
    job j = {c, operands, sc_address(workspace), common_bytes(c) > 0};
    SC_TRY(sc_reserve_common(c->cpu, common_bytes(c))); /* only an estimate needs more by now */
    if (j.shares_weights)
        sc_pool_run(c->cpu->pool, pack_common_panel, &j, c->groups * panels_in_group(c));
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
    c->tap_rows = c->tap_words << c->bands.factors.in_pairs;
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

static bool list_pixels(conv *c) {
    const sc_bands *b = &c->bands;
    const sc_band_axis *down = &b->axes[0], *across = &b->axes[1];
    c->phase_pixels = b->images * in_phase(down, b->lines, 0) * in_phase(across, across->dim, 0);
    int64_t all = c->phase_count * c->phase_pixels;
    if (!(c->a_rows = sc_region_alloc(&c->region, 3 * (size_t)all, sizeof *c->a_rows)))
        return false;
    c->c_rows = c->a_rows + all, c->home_rows = c->c_rows + all;
    for (int64_t phase = 0; phase < c->phase_count; phase++)
        for (int64_t image = 0, at = phase * c->phase_pixels; image < b->images; image++)
            for (int64_t y = phase / across->period; y < b->lines; y += down->period)
                for (int64_t x = phase % across->period; x < across->dim;
                     x += across->period, at++) {
                    int64_t pixel = (image * b->lines + y) * across->dim + x;
                    c->a_rows[at] = image * b->image_stride +
                                    y / down->period * down->advance * b->line_stride +
                                    x / across->period * across->advance * b->pixel_stride;
                    c->c_rows[at] = pixel * c->block_columns;
                    c->home_rows[at] = pixel * c->epilogue.plain_pitch;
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
    int64_t side = sc_winograd_side(kernel, &kernel->operands[0], &kernel->space);
    c->is_winograd = side > 1;
    c->is_narrow = sc_narrow_width(kernel, &kernel->operands[0], &kernel->space) > 0;
    c->groups = c->is_narrow ? 1 : kernel->ints[SCULL_WINDOW_GROUPS];
    c->channels = kernel->operands[0].shape[1] / kernel->ints[SCULL_WINDOW_GROUPS];
    c->columns = kernel->space.shape[1] / c->groups;
    int64_t taps = c->weights.shape[2] * c->weights.shape[3];
    /* In bf16 the products are quicker, so staging the source for each block weighs more. */
    int64_t block_weights = c->weights.dtype == SCULL_BF16 ? 8 * BLOCK_WEIGHTS : BLOCK_WEIGHTS;
    int64_t widest =
        c->is_winograd ? 0 : sc_min(block_weights / (taps * c->channels), MOST_COLUMNS);
    c->block_columns =
        sc_even_part(c->columns, sc_max(widest / SC_PANEL * SC_PANEL, FEWEST_COLUMNS), SC_PANEL);
    c->column_blocks = sc_ceil_div(c->columns, c->block_columns);
    int64_t pixels = BAND_PIXELS * FEWEST_COLUMNS / sc_max(c->block_columns, FEWEST_COLUMNS);
    if (c->is_winograd) pixels = sc_winograd_pixels(&kernel->space, pixels, side, c->block_columns);
    sc_bands_init(&c->bands, c->cpu, kernel, c->transposed, &kernel->space,
                  c->is_narrow ? c->block_columns : c->channels, pixels, side, SC_ANY_PAIRS);
    if (!order_taps(c) ||
        !sc_epilogue_init(&c->epilogue, &c->region, c->cpu, kernel, 1, c->bands.count) ||
        (!c->is_winograd && !list_pixels(c)))
        return sc_hand_over(device, SCULL_ERR_MEMORY, c, prepared);
    bool is_widened = sc_is_half(c->weights.dtype) && c->weights.strides[1] == taps &&
                      !(c->is_narrow && c->transposed);
    c->has_dense_taps = c->phase_count == 1 && sc_has_dense_taps(&c->weights) &&
                        (c->weights.dtype == SCULL_F32 || is_widened);
    int64_t used = 0, size = sc_class_bytes(c->held);
    c->registers = sc_take_scratch(&used, c->epilogue.program.scratch_bytes);
    c->widened = sc_take_scratch(&used, is_widened ? SC_PANEL * SC_PANEL * taps * size : 0);
    c->sums = sc_take_scratch(&used, (band_pixels(c) + 1) * c->block_columns * size);
    c->staged = sc_take_scratch(&used, c->bands.staged_bytes);
    c->packed = sc_take_scratch(&used, c->block_columns / SC_PANEL * panel_pitch(c) * size);
    if (c->is_winograd && !sc_winograd_init(&c->winograd, &c->region, &c->bands, c->channels,
                                            c->block_columns, &used))
        return sc_hand_over(device, SCULL_ERR_MEMORY, c, prepared);
    *workspace_bytes = c->epilogue.workspace_bytes;
    scull_status status = sc_reserve_scratch(c->cpu, used);
    if (!status) status = sc_reserve_common(c->cpu, common_bytes(c));
    return sc_hand_over(device, status, c, prepared);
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
