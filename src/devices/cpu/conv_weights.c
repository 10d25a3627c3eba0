/* conv_weights.c: the gradient of a convolution's weights. Rows are input channels and taps,
 * columns are output channels, and the sum runs over pixels. It is long and the result is small,
 * so it is cut into slices of bands, which are added in order at the end. */
#include "devices/cpu/winograd.h"

enum {
    WANTED_ROWS = 144,
    MOST_COLUMNS = 64,
    MOST_WIDE_COLUMNS = 256, /* where there are few rows */
    BAND_PIXELS = 192,
    WANTED_TASKS = 64,
    FEWEST_BANDS = 2,
    SLICE_DEPTH = 768, /* pixels that pay for a slice of Winograd's larger sums */
    ADDED_CHANNELS = 8
};

typedef struct gradient {
    sc_region region;
    sc_cpu *cpu;
    sc_bands bands;
    sc_winograd winograd;
    bool is_winograd;
    int64_t side;       /* of its squares */
    sc_factors factors; /* of the product */
    bool reads_dy_in_place;
    sc_step_pattern walk;
    scull_operand dy, dw;
    sc_class held;
    bool is_narrow;                               /* as in conv.c */
    int64_t groups, channels, columns, tap_count; /* channels and columns: in one group */
    int64_t block_channels, channel_blocks, block_columns, column_blocks;
    int64_t slice_bands, slices;
    int64_t band_pixels;
    int32_t *a_steps; /* [band_pixels] */
    /* Pairs are of neighbouring pixels here, so each tap has its own copy of the band. In a planar
     * band each value is paired with that of the next window, and one copy serves all taps. */
    int32_t *pixels; /* [band_pixels]: their offsets among the staged factors */
    int64_t paired_pitch;
    int64_t staged, paired, packed, tables, sums; /* offsets in scratch */
} gradient;

typedef struct job {
    const gradient *k;
    const scull_memory *operands;
    char *workspace;
    /* These change no sum, and so follow the threads. */
    int64_t parts;          /* of a block's channels, each a task in every slice */
    int64_t added_channels; /* in a task that adds slices */
} job;

typedef struct block {
    int64_t group, first_channel, channels, first_column, columns;
    int64_t first_staged, staged; /* the input's channels that it reads */
} block;

static int64_t block_count(const gradient *k) {
    return k->groups * k->channel_blocks * k->column_blocks;
}

static block block_at(const gradient *k, int64_t number) {
    block at = {.group = number / k->column_blocks / k->channel_blocks,
                .first_channel = number / k->column_blocks % k->channel_blocks * k->block_channels,
                .first_column = number % k->column_blocks * k->block_columns};
    at.channels = sc_min(k->block_channels, k->channels - at.first_channel);
    at.columns = sc_min(k->block_columns, k->columns - at.first_column);
    at.first_staged = k->is_narrow ? at.first_column : at.group * k->channels + at.first_channel;
    at.staged = k->is_narrow ? at.columns : at.channels;
    return at;
}

/* The workspace is [slices][blocks][block_channels][taps][block_columns]. */
static int64_t sums_offset(const gradient *k, int64_t slice, int64_t number, int64_t channel) {
    return ((slice * block_count(k) + number) * k->block_channels + channel) * k->tap_count *
           k->block_columns * sc_class_bytes(k->held);
}

/* With a spare row, and an odd number of them. */
static int64_t panel_pitch(const gradient *k) { return ((k->band_pixels + 1) | 1) * SC_PANEL; }

static const char *dy_at(const job *j, const block *at, int64_t image, int64_t line) {
    const gradient *k = j->k;
    const int64_t *strides = k->dy.strides;
    int64_t offset = image * strides[0] + (at->group * k->columns + at->first_column) * strides[1] +
                     line * strides[2];
    return sc_address(j->operands[1]) + offset * sc_dtype_bytes(k->dy.dtype);
}

static bool has_even_pixels(const scull_operand *t) {
    return t->strides[2] == t->shape[3] * t->strides[3] &&
           t->strides[0] == t->shape[2] * t->strides[2];
}

static void pack_band(const job *j, const sc_band *band, const block *at, char *packed) {
    const gradient *k = j->k;
    const int64_t *strides = k->dy.strides, row_bytes = SC_PANEL * sc_class_bytes(k->held);
    int64_t width = k->dy.shape[3], together = strides[2] == width * strides[3] ? band->lines : 1;
    sc_patch patch = {together * width, at->columns, strides[3], strides[1], panel_pitch(k)};
    char *first = packed;
    int64_t images = has_even_pixels(&k->dy) ? 1 : band->images;
    if (images < band->images) patch.rows *= band->images;
    for (int64_t image = band->first_image; image < band->first_image + images; image++)
        for (int64_t line = band->first_line; line < band->first_line + band->lines;
             line += together, packed += patch.rows * row_bytes)
            sc_pack_panels(&k->factors, packed, dy_at(j, at, image, line), k->dy.dtype, &patch);
    if (!k->is_winograd) return;
    /* Squares reach past the image: into the lines after a short band, or to the spare row. */
    int64_t after = sc_min(k->bands.lines - band->lines, k->side - 1) * width;
    for (int64_t panel = 0; panel < sc_ceil_div(at->columns, SC_PANEL); panel++) {
        int64_t start = panel * patch.pitch / SC_PANEL;
        memset(packed + start * row_bytes, 0, (size_t)(after * row_bytes));
        memset(first + (start + k->band_pixels) * row_bytes, 0, (size_t)row_bytes);
    }
}

static void look_at_band(const job *j, int64_t number, const block *at, sc_ahead *ahead) {
    const gradient *k = j->k;
    const int64_t *shape = k->dy.shape, *strides = k->dy.strides;
    sc_start_ahead(ahead);
    if (number >= k->bands.count || !has_even_pixels(&k->dy)) return;
    sc_band band = sc_band_at(&k->bands, number);
    sc_look_ahead(
        ahead, dy_at(j, at, band.first_image, band.first_line), sc_dtype_bytes(k->dy.dtype),
        (sc_patch){band.images * band.lines * shape[3], at->columns, strides[3], strides[1], 0});
    sc_look_at_band(&k->bands, number, sc_address(j->operands[0]), at->first_staged, at->staged,
                    ahead);
}

/* sums: [count][taps][block_columns], for the block's channels from `first` on. */
static void store_channels(const job *j, const block *at, int64_t first, int64_t count,
                           const char *sums) {
    const gradient *k = j->k;
    const int64_t *strides = k->dw.strides, width = k->dw.shape[3];
    int64_t offset = (at->group * k->columns + at->first_column) * strides[0] +
                     (at->first_channel + first) * strides[1];
    bool is_dense = sc_has_dense_taps(&k->dw) && (k->channels == 1 || strides[1] == k->tap_count);
    sc_patch patch =
        is_dense ? (sc_patch){count * k->tap_count, at->columns, 1, strides[0], k->block_columns}
                 : (sc_patch){count, at->columns, strides[1], strides[0],
                              k->tap_count * k->block_columns};
    for (int64_t tap = 0; tap < (is_dense ? 1 : k->tap_count); tap++)
        k->cpu->isa.moves->stores[sc_stored_as(k->dw.dtype)](
            sc_address(j->operands[2]) +
                (offset + tap / width * strides[2] + tap % width * strides[3]) *
                    sc_dtype_bytes(k->dw.dtype),
            sums + tap * k->block_columns * sc_class_bytes(k->held), &patch);
}

/* Makes `direct` a product of pairs. */
static void pair_pixels(const gradient *k, char *scratch, int64_t channels, sc_product *direct) {
    uint32_t *paired = (uint32_t *)(scratch + k->paired);
    for (int64_t tap = 0, width = k->dw.shape[3]; tap < k->tap_count; tap++)
        k->cpu->isa.pairs->down(
            paired + tap * channels, SC_PANEL,
            (const uint32_t *)direct->a + sc_tap_offset(&k->bands, tap / width, tap % width),
            SCULL_BF16, &(sc_patch){direct->depth, channels, 0, 1, k->paired_pitch}, k->pixels);
    direct->a = paired;
    direct->depth = sc_words(&k->bands.factors, direct->depth);
}

static void pair_windows(const gradient *k, char *scratch, sc_product *direct) {
    const sc_bands *b = &k->bands;
    int64_t advance = b->axes[1].advance;
    k->cpu->isa.pairs->down((uint32_t *)(scratch + k->paired), SC_PANEL, direct->a, SCULL_F32,
                            &(sc_patch){2, b->images * b->image_stride - advance, advance, 1, 0},
                            NULL);
    direct->a = scratch + k->paired;
    direct->depth /= 2;
}

static void sum_slice(void *user, int64_t task, int thread) {
    const job *j = user;
    const gradient *k = j->k;
    char *scratch = sc_scratch(k->cpu, thread);
    int64_t first = task % j->parts * k->block_channels / j->parts, width = k->dw.shape[3];
    int64_t slice = task / j->parts / block_count(k), number = task / j->parts % block_count(k);
    block at = block_at(k, number);
    if (j->parts > 1) {
        at.first_channel += first, at.first_staged += first;
        at.channels = at.staged = k->block_channels / j->parts;
    }
    bool in_pairs = k->bands.factors.in_pairs;
    int64_t *a_rows = (int64_t *)(scratch + k->tables),
            *c_rows = a_rows + k->tap_count * k->block_channels;
    sc_ahead ahead;
    sc_product p = {.panels = sc_ceil_div(at.columns, SC_PANEL),
                    .a_rows = a_rows,
                    .a_steps = k->a_steps,
                    .b = scratch + k->packed,
                    .b_pitch = panel_pitch(k),
                    .c = k->slices > 1 ? j->workspace + sums_offset(k, slice, number, first)
                                       : scratch + k->sums,
                    .c_rows = c_rows,
                    .walk = k->walk,
                    .ahead = &ahead};
    for (int64_t tap = 0; tap < k->tap_count && !k->is_winograd; tap++)
        for (int64_t i = 0, offset = sc_tap_offset(&k->bands, tap / width, tap % width);
             i < at.channels; i++) {
            a_rows[p.rows] = in_pairs ? p.rows : offset + i * k->bands.plane_stride;
            /* A staged pair has its first channel in the high half, which is the later in memory.
             */
            c_rows[p.rows++] = ((i ^ in_pairs) * k->tap_count + tap) * k->block_columns;
        }
    int64_t end = sc_min((slice + 1) * k->slice_bands, k->bands.count);
    for (int64_t i = slice * k->slice_bands; i < end; i++, p.continues = true) {
        sc_band band = sc_band_at(&k->bands, i);
        p.a = sc_stage_band(&k->bands, &band, sc_address(j->operands[0]), at.first_staged,
                            at.staged, scratch + k->staged);
        if (k->reads_dy_in_place)
            p.b = dy_at(j, &at, band.first_image, band.first_line), p.b_pitch = SC_PANEL;
        else
            pack_band(j, &band, &at, scratch + k->packed);
        look_at_band(j, i + 1, &at, &ahead);
        p.depth = band.images * band.lines * k->dy.shape[3];
        if (in_pairs)
            pair_pixels(k, scratch, at.channels, &p);
        else if (k->factors.in_pairs)
            pair_windows(k, scratch, &p);
        if (k->is_winograd)
            sc_winograd_add_band(&k->winograd, scratch, &band, at.channels, &p);
        else if (k->is_narrow)
            k->cpu->isa.tiles->multiply_apart(&p);
        else
            sc_multiply(&k->factors, &p);
    }
    if (k->is_winograd) sc_winograd_finish(&k->winograd, scratch, at.channels, p.c);
    if (k->slices == 1) store_channels(j, &at, 0, at.channels, p.c);
}

static int64_t adding_tasks(const job *j) {
    return sc_ceil_div(j->k->block_channels, j->added_channels); /* for each block */
}

static void add_slices(void *user, int64_t task, int thread) {
    (void)thread;
    const job *j = user;
    const gradient *k = j->k;
    int64_t number = task / adding_tasks(j), first = task % adding_tasks(j) * j->added_channels;
    block at = block_at(k, number);
    int64_t count = sc_min(j->added_channels, at.channels - first);
    if (count <= 0) return;
    char *sums = j->workspace + sums_offset(k, 0, number, first);
    for (int64_t slice = 1; slice < k->slices; slice++)
        k->cpu->isa.maps->maps[k->held][SCULL_OP_ADD](
            sums, sums, j->workspace + sums_offset(k, slice, number, first), NULL,
            count * k->tap_count * k->block_columns);
    store_channels(j, &at, first, count, sums);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel;
    const gradient *k = prepared;
    job j = {k, operands, sc_address(workspace), 1, ADDED_CHANNELS};
    int64_t threads = sc_pool_sharers(k->cpu->pool), tasks = k->slices * block_count(k);
    if (threads > SC_FEW_THREADS) {
        /* Each part transforms dy again, so there are no more than give idle threads work. */
        while (k->is_winograd && 2 * j.parts * tasks <= threads &&
               k->channels % k->block_channels == 0 &&
               k->block_channels % (2 * j.parts * SC_PANEL) == 0)
            j.parts *= 2;
        j.added_channels =
            sc_min(sc_ceil_div(block_count(k) * k->block_channels, threads), ADDED_CHANNELS);
    }
    sc_pool_run(k->cpu->pool, sum_slice, &j, tasks * j.parts);
    if (k->slices > 1) sc_pool_run(k->cpu->pool, add_slices, &j, block_count(k) * adding_tasks(&j));
    return SCULL_OK;
}

static bool list_pixels(gradient *k) {
    const sc_bands *b = &k->bands;
    k->band_pixels = b->images * b->lines * b->axes[1].dim;
    int32_t *step = k->a_steps = sc_even_steps(&k->region, k->band_pixels, 0);
    for (int64_t image = 0; step && image < b->images; image++)
        for (int64_t y = 0; y < b->lines; y++)
            for (int64_t x = 0; x < b->axes[1].dim; x++)
                *step++ =
                    (int32_t)(image * b->image_stride + y * b->axes[0].advance * b->line_stride +
                              x * b->axes[1].advance * b->pixel_stride);
    if (!step) return false;
    bool is_even = k->tap_count == 1 && !b->is_planar;
    for (int64_t i = 2; i < k->band_pixels; i++)
        is_even = is_even && k->a_steps[i] == i * k->a_steps[1];
    k->walk = is_even ? SC_ADJACENT_ROWS : SC_ANY_STEPS;
    return true;
}

/* The listed pixels become the rows to pair, and the tile then walks their copy. */
static bool list_pairs(gradient *k, int64_t *scratch_used) {
    int64_t words = sc_words(&k->bands.factors, k->band_pixels);
    k->pixels = k->a_steps;
    for (int64_t i = 0; i < k->band_pixels; i++) k->pixels[i] *= 2;
    k->paired_pitch =
        (sc_ceil_div(k->tap_count * k->block_channels + SC_PANEL - 1, SC_PANEL) | 1) * SC_PANEL;
    k->paired = sc_take_scratch(scratch_used, words * k->paired_pitch * (int64_t)sizeof(uint32_t));
    k->walk = SC_ADJACENT_ROWS;
    k->a_steps = sc_even_steps(&k->region, words, k->paired_pitch);
    return k->a_steps != NULL;
}

/* The tile takes every other pixel. */
static void skip_paired_windows(gradient *k, int64_t *scratch_used) {
    for (int64_t i = 0; i < k->band_pixels / 2; i++) k->a_steps[i] = k->a_steps[2 * i];
    k->paired = sc_take_scratch(scratch_used, k->bands.staged_bytes + SC_ALIGNMENT);
}

/* Winograd's transform reads pixels that are any distance apart, and the tile one panel's. */
static bool can_read_dy_in_place(const gradient *k) {
    const scull_operand *dy = &k->dy;
    return dy->dtype == SCULL_F32 && dy->strides[1] == 1 && has_even_pixels(dy) &&
           k->columns % SC_PANEL == 0 &&
           (k->is_winograd ? dy->shape[2] % k->side == 0 && dy->shape[3] % k->side == 0
                           : dy->strides[3] == SC_PANEL);
}

static void choose_blocks(gradient *k, const scull_kernel *kernel) {
    int64_t rows = k->channels * k->tap_count;
    int64_t most_channels = k->is_winograd
                                ? MOST_COLUMNS
                                : sc_round_up(sc_ceil_div(WANTED_ROWS, k->tap_count), SC_PANEL);
    /* Packing dy costs the same in bf16, but the products half. */
    if (k->dw.dtype == SCULL_BF16 && !k->is_winograd && k->tap_count > 1) most_channels *= 2;
    k->block_channels = sc_min(sc_even_part(k->channels, most_channels, SC_PANEL), k->channels);
    k->channel_blocks = sc_ceil_div(k->channels, k->block_channels);
    int64_t most_columns = MOST_COLUMNS;
    if (k->dw.dtype == SCULL_BF16 && k->tap_count == 1) most_columns *= 2; /* to stage x less */
    if (4 * rows <= WANTED_ROWS) most_columns = MOST_WIDE_COLUMNS;
    k->block_columns = sc_even_part(k->columns, most_columns, SC_PANEL);
    k->column_blocks = sc_ceil_div(k->columns, k->block_columns);
    int64_t pixels = BAND_PIXELS * MOST_COLUMNS / sc_max(k->block_columns, MOST_COLUMNS);
    if (k->is_winograd) pixels = sc_winograd_pixels(&k->dy, pixels, k->side, k->block_columns);
    bool dy_pairs = k->dy.strides[1] == 1 && has_even_pixels(&k->dy);
    sc_bands_init(&k->bands, k->cpu, kernel, false, &k->dy,
                  k->is_narrow ? k->block_columns : k->block_channels, pixels, k->side,
                  k->channels % 2 == 0 && dy_pairs ? SC_PAIRS_UNLESS_PLANAR : SC_NO_PAIRS);
    k->factors = k->bands.factors;
    if (k->bands.is_planar && k->bands.axes[1].advance < k->bands.plane_stride)
        k->factors = sc_factors_of(k->cpu, k->dy.dtype, dy_pairs && k->dy.shape[3] % 2 == 0);
    k->reads_dy_in_place = can_read_dy_in_place(k);
    k->slice_bands = sc_max(sc_ceil_div(k->bands.count, sc_ceil_div(WANTED_TASKS, block_count(k))),
                            k->is_winograd ? SLICE_DEPTH * k->side / 2 / pixels : FEWEST_BANDS);
    k->slices = sc_ceil_div(k->bands.count, k->slice_bands);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    gradient *k = sc_new_prepared(device, sizeof *k);
    if (!k) return SCULL_ERR_MEMORY;
    k->cpu = device;
    k->dy = kernel->operands[1];
    k->dw = kernel->operands[2];
    k->held = sc_class_of(k->dw.dtype);
    k->is_narrow = sc_narrow_width(kernel, &kernel->operands[0], &k->dy) > 0;
    k->groups = k->is_narrow ? 1 : kernel->ints[SCULL_WINDOW_GROUPS];
    k->channels = k->dw.shape[1];
    k->columns = k->dw.shape[0] / k->groups;
    k->tap_count = k->dw.shape[2] * k->dw.shape[3];
    k->side = sc_winograd_side(kernel, &kernel->operands[0], &k->dy);
    k->is_winograd = k->side > 1;
    choose_blocks(k, kernel);
    int64_t used = 0;
    if (!list_pixels(k) || (k->bands.factors.in_pairs && !list_pairs(k, &used)))
        return sc_hand_over(device, SCULL_ERR_MEMORY, k, prepared);
    if (k->factors.in_pairs && k->bands.is_planar) skip_paired_windows(k, &used);
    k->tables =
        sc_take_scratch(&used, 2 * k->tap_count * k->block_channels * (int64_t)sizeof(int64_t));
    k->staged = sc_take_scratch(&used, k->bands.staged_bytes);
    k->packed = sc_take_scratch(&used, k->block_columns / SC_PANEL * panel_pitch(k) *
                                           sc_class_bytes(k->held));
    k->sums = sc_take_scratch(&used, k->slices > 1 ? 0 : sums_offset(k, 0, 1, 0));
    if (k->is_winograd &&
        !sc_winograd_gradient_init(&k->winograd, &k->region, &k->bands, k->block_channels,
                                   k->block_columns,
                                   k->reads_dy_in_place ? k->dy.strides[3] : SC_PANEL, &used))
        return sc_hand_over(device, SCULL_ERR_MEMORY, k, prepared);
    *workspace_bytes = k->slices > 1 ? sums_offset(k, k->slices, 0, 0) : 0;
    return sc_hand_over(device, sc_reserve_scratch(k->cpu, used), k, prepared);
}

static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    return sc_bands_fit(kernel, &kernel->operands[0], &kernel->operands[1]);
}

const scull_kernel_entry sc_cpu_conv_weight_gradient = {.op = "conv_weight_gradient",
                                                        .accepts = accepts,
                                                        .prepare = prepare,
                                                        .launch = launch,
                                                        .release = sc_release_prepared};
