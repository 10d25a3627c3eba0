/* attention.c: attention and its gradient, a block of queries at a time. Only that block's scores
 * exist, in the thread's scratch, so memory grows with the context and not with its square. The
 * gradient computes them again. In bf16, the weights and their gradient are rounded to that type
 * for the products that take them. */
#include "devices/cpu/factors.h"

#include <math.h>

enum { Q, K, V, MASK, DY };
enum { MOST_ROWS = 72, SHORT_CONTEXT = 256, KEYS_IN_TASK = 96 };
enum { MOST_KEPT_BYTES = 2 << 20 }; /* of scores, for each thread */
#define HIDDEN (-1e30f)             /* in a mask, beside one above */
#define SEEN (-1e20f)

/* A matrix in scratch as the tile's `a` or `c`: element (i, k) is at rows[i] + steps[k]. */
typedef struct tables {
    int64_t *rows;
    int32_t *steps;
} tables;

typedef struct attention {
    sc_region region;
    sc_cpu *cpu;
    const scull_operand *in, *result;
    sc_factors factors;
    bool causal, is_gradient;
    bool has_ranges; /* of keys, in the place of the mask */
    float scale;
    int64_t samples, heads, group, positions, keys, width;
    int64_t mask_strides[4];
    int64_t block_rows, blocks;
    int64_t key_pitch, width_pitch; /* of rows of scores, and of rows of a head's width */
    tables by_width, by_key, by_key_flipped;
    /* Offsets in scratch. A name that ends in _t is packed transposed. */
    int64_t keys_t, values, values_t, keys_packed, key_sums, value_sums;
    int64_t rows, packed_rows, sums, weights, scores, paired, mask;
} attention;

typedef struct job {
    const attention *a;
    const scull_memory *operands;
} job;

typedef struct span {
    int64_t first, count;
} span;

/* One thread's view of one head, and of a block of its queries. */
typedef struct head {
    const attention *a;
    const scull_memory *operands;
    char *scratch;
    float *weights; /* [block_rows][key_pitch] */
    sc_ahead *ahead;
    int64_t sample, index, first, rows;
    /* The keys that the block can see, whose scores lie side by side. Each span starts a panel. */
    span spans[2];
    int64_t keys; /* in both */
} head;

static float *scratch_at(const head *h, int64_t offset) { return (float *)(h->scratch + offset); }

/* Some positions of an operand, for this head. Q, K and V have their heads before their positions.
 */
static char *locate(const head *h, int which, int64_t first, int64_t count, sc_patch *patch) {
    const scull_operand *t = &h->a->in[which];
    int head_axis = which <= V ? 1 : 2;
    int64_t index = which == K || which == V ? h->index / h->a->group : h->index;
    *patch =
        (sc_patch){count, h->a->width, t->strides[3 - head_axis], t->strides[3], h->a->width_pitch};
    int64_t offset =
        h->sample * t->strides[0] + index * t->strides[head_axis] + first * patch->row_stride;
    return sc_address(h->operands[which]) + offset * sc_dtype_bytes(t->dtype);
}

static void load_rows(const head *h, int which) {
    sc_patch patch;
    const char *from = locate(h, which, h->first, h->rows, &patch);
    sc_copy_by_rows(&h->a->factors, scratch_at(h, h->a->rows), from, &patch);
}

static void store_rows(const head *h, int64_t sums, int64_t first, int64_t count) {
    sc_patch patch;
    char *to = locate(h, (int)(h->a->result - h->a->in), first, count, &patch);
    h->a->cpu->isa.moves->stores[sc_stored_as(h->a->result->dtype)](to, scratch_at(h, sums),
                                                                    &patch);
}

static int64_t panel_pitch(const attention *a, int64_t depth) {
    return (sc_words(&a->factors, depth) | 1) * SC_PANEL;
}

static void pack_rows(const head *h, int which, int64_t first, int64_t count, int64_t to,
                      bool transposed) {
    sc_patch p;
    const char *from = locate(h, which, first, count, &p);
    if (transposed) p = sc_flipped_patch(p);
    p.pitch = panel_pitch(h->a, p.rows);
    sc_pack_panels(&h->a->factors, scratch_at(h, to), from, h->a->result->dtype, &p);
}

#define EACH_SPAN(h, s, column)                                                                    \
    for (int64_t s = 0, column = 0; s < 2 && (h)->spans[s].count; column += (h)->spans[s++].count)

/* The loaded rows, times the visible keys or values, transposed. */
static void times_transposed(const head *h, int64_t packed, float *to) {
    const attention *a = h->a;
    int64_t pitch = panel_pitch(a, a->width);
    EACH_SPAN(h, s, column) {
        sc_multiply(&a->factors,
                    &(sc_product){.rows = h->rows,
                                  .panels = sc_ceil_div(h->spans[s].count, SC_PANEL),
                                  .depth = sc_words(&a->factors, a->width),
                                  .a = scratch_at(h, a->rows),
                                  .a_rows = a->by_width.rows,
                                  .a_steps = a->by_width.steps,
                                  .b = scratch_at(h, packed) + h->spans[s].first / SC_PANEL * pitch,
                                  .b_pitch = pitch,
                                  .c = to + column,
                                  .c_rows = a->by_key.rows,
                                  .walk = SC_STEPS_IN_RUNS,
                                  .ahead = h->ahead});
    }
}

/* Readies a block of scores for the next two functions. Pairs are rounded as they are made. */
static void round_scores(const head *h, float *scores) {
    const attention *a = h->a;
    if (a->factors.dtype == SCULL_BF16 && !a->factors.in_pairs)
        a->cpu->isa.moves->narrow(
            scores, &(sc_patch){h->rows, sc_round_up(h->keys, SC_PANEL), 0, 0, a->key_pitch});
}

/* A block of scores, times the visible keys or values, into the result. */
static void finish_rows(const head *h, float *scores, int64_t packed) {
    const attention *a = h->a;
    const sc_factors *f = &a->factors;
    EACH_SPAN(h, s, column) {
        span seen = h->spans[s];
        float *left = scores + column;
        /* A pair takes in one hidden key, which may be NaN. So the other paths must too. */
        if (f->dtype == SCULL_BF16)
            seen.count = sc_min(sc_round_up(seen.count, 2), a->keys - seen.first);
        if (f->in_pairs)
            f->isa->pairs->across((uint32_t *)scratch_at(h, a->paired), left, SCULL_F32,
                                  &(sc_patch){h->rows, seen.count, a->key_pitch, 1, a->key_pitch});
        sc_multiply(f,
                    &(sc_product){.rows = h->rows,
                                  .panels = sc_ceil_div(a->width, SC_PANEL),
                                  .depth = sc_words(f, seen.count),
                                  .a = f->in_pairs ? scratch_at(h, a->paired) : left,
                                  .a_rows = a->by_key.rows,
                                  .a_steps = a->by_key.steps,
                                  .b = scratch_at(h, packed) + sc_words(f, seen.first) * SC_PANEL,
                                  .b_pitch = panel_pitch(a, a->keys),
                                  .c = scratch_at(h, a->sums),
                                  .c_rows = a->by_width.rows,
                                  .continues = s,
                                  .walk = SC_STEPS_IN_RUNS,
                                  .ahead = h->ahead});
    }
    store_rows(h, a->sums, h->first, h->rows);
}

/* Adds a block of scores, transposed, times the block's rows of an operand, to the sums of those
 * keys that are wanted. These start a panel. */
static void add_to_keys(const head *h, float *scores, int which, int64_t sums, span wanted) {
    const attention *a = h->a;
    const sc_factors *f = &a->factors;
    bool is_packed = false;
    EACH_SPAN(h, s, column) {
        span seen = h->spans[s];
        int64_t first = sc_max(seen.first, wanted.first);
        int64_t count = sc_min(seen.first + seen.count, wanted.first + wanted.count) - first;
        const float *left = scores + column + first - seen.first;
        if (count <= 0) continue;
        if (!is_packed) pack_rows(h, which, h->first, h->rows, a->packed_rows, false);
        is_packed = true;
        if (f->in_pairs)
            f->isa->pairs->down((uint32_t *)scratch_at(h, a->paired), SC_PANEL, left, SCULL_F32,
                                &(sc_patch){h->rows, count, a->key_pitch, 1, a->key_pitch}, NULL);
        sc_multiply(&a->factors, &(sc_product){.rows = count,
                                               .panels = sc_ceil_div(a->width, SC_PANEL),
                                               .depth = sc_words(f, h->rows),
                                               .a = f->in_pairs ? scratch_at(h, a->paired) : left,
                                               .a_rows = a->by_key_flipped.rows,
                                               .a_steps = a->by_key_flipped.steps,
                                               .b = scratch_at(h, a->packed_rows),
                                               .b_pitch = panel_pitch(a, h->rows),
                                               .c = scratch_at(h, sums) +
                                                    (first - wanted.first) * a->width_pitch,
                                               .c_rows = a->by_width.rows,
                                               .continues = true,
                                               .walk = SC_ADJACENT_ROWS,
                                               .ahead = h->ahead});
    }
}

/* How many of the keys some row of the block sees. The weights of the others are exactly 0. */
static int64_t seen_keys(const head *h, const float *mask) {
    const int64_t *strides = h->a->mask_strides;
    int64_t most = 1;
    for (int64_t row = strides[2] ? h->rows - 1 : 0; row >= 0; row--) {
        const float *own = mask + row * strides[2];
        int64_t count = h->keys;
        while (count > most && own[(count - 1) * strides[3]] < HIDDEN) count--;
        most = count;
        /* A row that sees nothing else weighs hidden keys too. */
        if (h->a->causal && h->first + row < count) count = h->first + row + 1;
        while (count && !(own[(count - 1) * strides[3]] > SEEN)) count--;
        if (!count) return h->keys;
    }
    return most;
}

static void weigh_under_mask(head *h) {
    const attention *a = h->a;
    const int64_t *strides = a->mask_strides;
    scull_dtype mask_type = a->in[MASK].dtype;
    h->keys = a->causal ? sc_min(h->first + h->rows, a->keys) : a->keys;
    int64_t start = h->sample * strides[0] + h->index * strides[1] + h->first * strides[2];
    if (mask_type == SCULL_F32 && strides[3])
        h->keys = seen_keys(h, (const float *)sc_address(h->operands[MASK]) + start);
    h->spans[0].count = h->keys;
    times_transposed(h, a->keys_t, h->weights);
    float *mask = scratch_at(h, a->mask);
    int64_t padded = sc_round_up(h->keys, SC_PANEL), seen = 0;
    for (int64_t i = 0; i < padded; i++) mask[i] = -INFINITY;
    for (int64_t row = 0; row < h->rows; row++) {
        /* Each row sees no less than the one before, so a mask that rows share only grows. */
        int64_t from = strides[2] ? 0 : seen;
        int64_t offset = start + row * strides[2] + from * strides[3];
        seen = a->causal ? sc_min(h->first + row + 1, h->keys) : h->keys;
        if (seen > from)
            a->cpu->isa.moves->loads[sc_stored_as(mask_type)](
                mask + from, sc_address(h->operands[MASK]) + offset * sc_dtype_bytes(mask_type),
                &(sc_patch){1, seen - from, 0, strides[3], 0});
        a->cpu->isa.softmaxes->softmax(h->weights + row * a->key_pitch, mask, a->scale, padded);
    }
}

static span range_at(const head *h, int64_t row, int64_t which) {
    const int64_t *strides = h->a->in[MASK].strides;
    const int64_t *bounds = (const int64_t *)(const void *)sc_address(h->operands[MASK]) +
                            (h->first + row) * strides[0] + 2 * which * strides[1];
    int64_t first = sc_min(sc_max(bounds[0], 0), h->a->keys);
    return (span){first, sc_min(sc_max(bounds[strides[1]], first), h->a->keys) - first};
}

/* The least that holds both. */
static span around(span a, span b) {
    if (!a.count || !b.count) return a.count ? a : b;
    int64_t first = sc_min(a.first, b.first);
    return (span){first, sc_max(a.first + a.count, b.first + b.count) - first};
}

static void choose_spans(head *h) {
    span *s = h->spans;
    for (int64_t which = 0; which < 2; which++) {
        s[which] = (span){0};
        for (int64_t row = 0; row < h->rows; row++)
            s[which] = around(s[which], range_at(h, row, which));
        if (s[which].count) s[which] = around(s[which], (span){s[which].first & -SC_PANEL, 1});
    }
    if (s[0].count && s[1].count && s[0].first + s[0].count < s[1].first)
        s[0].count = sc_round_up(s[0].count, SC_PANEL);
    else
        s[0] = around(s[0], s[1]), s[1] = (span){0};
    if (!s[0].count) s[0] = (span){0, 1}; /* its weight is 0 */
    h->keys = s[0].count + s[1].count;
}

static void weigh_in_ranges(head *h) {
    const attention *a = h->a;
    choose_spans(h);
    times_transposed(h, a->keys_t, h->weights);
    float *mask = scratch_at(h, a->mask);
    int64_t padded = sc_round_up(h->keys, SC_PANEL);
    for (int64_t row = 0; row < h->rows; row++) {
        for (int64_t i = 0; i < padded; i++) mask[i] = -INFINITY;
        for (int64_t which = 0; which < 2; which++) {
            span seen = range_at(h, row, which);
            int64_t shift = which && h->spans[1].count ? h->spans[1].first - h->spans[0].count
                                                       : h->spans[0].first;
            if (seen.count) memset(mask + seen.first - shift, 0, (size_t)seen.count * sizeof *mask);
        }
        a->cpu->isa.softmaxes->softmax(h->weights + row * a->key_pitch, mask, a->scale, padded);
    }
}

static void choose_block(head *h, int64_t block) {
    h->first = block * h->a->block_rows;
    h->rows = sc_min(h->a->block_rows, h->a->positions - h->first);
}

static void weigh_block(head *h, int64_t block) {
    choose_block(h, block);
    load_rows(h, Q);
    (h->a->has_ranges ? weigh_in_ranges : weigh_under_mask)(h);
}

static head head_at(const job *j, int64_t number, int thread, sc_ahead *ahead) {
    return (head){.a = j->a,
                  .operands = j->operands,
                  .scratch = sc_scratch(j->a->cpu, thread),
                  .weights = (float *)(sc_scratch(j->a->cpu, thread) + j->a->weights),
                  .ahead = ahead,
                  .sample = number / j->a->heads,
                  .index = number % j->a->heads};
}

/* Some rows of an operand: the share of `count` from `first` on that goes with this block. */
static void look_at(const head *h, int which, int64_t first, int64_t count, int64_t block) {
    int64_t share = sc_ceil_div(count, h->a->blocks), skipped = sc_min(block * share, count);
    sc_patch patch;
    const char *start = locate(h, which, first + skipped, sc_min(share, count - skipped), &patch);
    sc_look_ahead(h->ahead, start, sc_dtype_bytes(h->a->result->dtype), patch);
}

/* A head's rows lie far apart, so the processor does not fetch them by itself. Each block fetches
 * a share of the next head's inputs, and of this head's results. */
static void look_ahead(const head *h, int64_t block) {
    const attention *a = h->a;
    int result = (int)(a->result - a->in);
    head next = *h;
    if (++next.index == a->heads) next.index = 0, next.sample++;
    sc_start_ahead(h->ahead);
    if (next.sample < a->samples) {
        look_at(&next, Q, 0, a->positions, block);
        if (a->is_gradient) look_at(&next, DY, 0, a->positions, block);
        for (int which = K; which <= V && next.index % a->group == 0; which++)
            look_at(&next, which, 0, a->keys, block);
    }
    if (a->is_gradient) look_at(h, result, a->positions, 2 * a->keys, block);
    look_at(h, result, 0, a->positions, block);
}

static void attend(void *user, int64_t task, int thread) {
    const attention *a = ((const job *)user)->a;
    sc_ahead ahead;
    head h = head_at(user, task / a->blocks, thread, &ahead);
    if (!sc_is_packed(a->cpu, thread, task / a->blocks / a->group)) {
        pack_rows(&h, K, 0, a->keys, a->keys_t, true);
        pack_rows(&h, V, 0, a->keys, a->values, false);
    }
    look_ahead(&h, task % a->blocks);
    weigh_block(&h, task % a->blocks);
    round_scores(&h, h.weights);
    finish_rows(&h, h.weights, a->values);
}

/* ---- The gradient ---- */

static void pack_for_gradient(const head *h, int thread) {
    const attention *a = h->a;
    if (sc_is_packed(a->cpu, thread, (h->sample * a->heads + h->index) / a->group)) return;
    pack_rows(h, K, 0, a->keys, a->keys_t, true);
    pack_rows(h, K, 0, a->keys, a->keys_packed, false);
    pack_rows(h, V, 0, a->keys, a->values_t, true);
}

/* Leaves the block's weights, and the gradient of its scores. */
static void differentiate_scores(head *h, int64_t block, float *scores) {
    const attention *a = h->a;
    look_ahead(h, block);
    weigh_block(h, block);
    load_rows(h, DY);
    times_transposed(h, a->values_t, scores);
    for (int64_t at = 0; at < h->rows * a->key_pitch; at += a->key_pitch)
        a->cpu->isa.softmaxes->gradient(scores + at, h->weights + at, a->scale,
                                        sc_round_up(h->keys, SC_PANEL));
    round_scores(h, h->weights);
    round_scores(h, scores);
}

static void clear_sums(const head *h, int64_t sums, int64_t keys) {
    memset(scratch_at(h, sums), 0, (size_t)(keys * h->a->width_pitch) * sizeof(float));
}

static void differentiate_head(void *user, int64_t task, int thread) {
    const attention *a = ((const job *)user)->a;
    sc_ahead ahead;
    head h = head_at(user, task, thread, &ahead);
    float *scores = scratch_at(&h, a->scores);
    pack_for_gradient(&h, thread);
    clear_sums(&h, a->key_sums, a->keys);
    clear_sums(&h, a->value_sums, a->keys);
    for (int64_t block = 0; block < a->blocks; block++) {
        differentiate_scores(&h, block, scores);
        add_to_keys(&h, h.weights, DY, a->value_sums, (span){0, a->keys});
        finish_rows(&h, scores, a->keys_packed);
        add_to_keys(&h, scores, Q, a->key_sums, (span){0, a->keys});
    }
    store_rows(&h, a->key_sums, a->positions, a->keys);
    store_rows(&h, a->value_sums, a->positions + a->keys, a->keys);
}

/* Where whole heads would leave many threads idle, each block of queries is a task that keeps its
 * weights and their gradient. Then a few keys are a task, which adds the blocks in the same order.
 */

typedef struct kept_block {
    span spans[2];
    alignas(SC_ALIGNMENT) float values[]; /* [2][block_rows][key_pitch] */
} kept_block;

static int64_t kept_block_bytes(const attention *a) {
    return (int64_t)sizeof(kept_block) + 2 * a->block_rows * a->key_pitch * (int64_t)sizeof(float);
}

static kept_block *kept_at(const attention *a, int64_t number) {
    return (kept_block *)(void *)(a->cpu->common + number * kept_block_bytes(a));
}

/* 0 where whole heads are the tasks. */
static int64_t kept_bytes(const attention *a) {
    int64_t threads = sc_pool_sharers(a->cpu->pool), heads = a->samples * a->heads;
    if (!a->is_gradient || threads <= SC_FEW_THREADS || a->blocks < 2 ||
        2 * sc_round_up(heads, threads) < 3 * heads ||
        kept_block_bytes(a) > threads * MOST_KEPT_BYTES / heads / a->blocks)
        return 0;
    return heads * a->blocks * kept_block_bytes(a);
}

static void differentiate_queries(void *user, int64_t task, int thread) {
    const attention *a = ((const job *)user)->a;
    sc_ahead ahead;
    head h = head_at(user, task / a->blocks, thread, &ahead);
    kept_block *kept = kept_at(a, task);
    float *scores = kept->values + a->block_rows * a->key_pitch;
    h.weights = kept->values;
    pack_for_gradient(&h, thread);
    differentiate_scores(&h, task % a->blocks, scores);
    finish_rows(&h, scores, a->keys_packed);
    memcpy(kept->spans, h.spans, sizeof h.spans);
}

static void differentiate_keys(void *user, int64_t task, int thread) {
    const attention *a = ((const job *)user)->a;
    int64_t parts = sc_ceil_div(a->keys, KEYS_IN_TASK), number = task / parts / 2;
    int64_t first = task % parts * KEYS_IN_TASK;
    span wanted = {first, sc_min(KEYS_IN_TASK, a->keys - first)};
    bool is_of_values = task / parts % 2;
    head h = head_at(user, number, thread, NULL);
    clear_sums(&h, a->key_sums, wanted.count);
    for (int64_t block = 0; block < a->blocks; block++) {
        kept_block *kept = kept_at(a, number * a->blocks + block);
        choose_block(&h, block);
        memcpy(h.spans, kept->spans, sizeof h.spans);
        add_to_keys(&h, kept->values + (is_of_values ? 0 : a->block_rows * a->key_pitch),
                    is_of_values ? DY : Q, a->key_sums, wanted);
    }
    store_rows(&h, a->key_sums, a->positions + is_of_values * a->keys + first, wanted.count);
}

/* ---- The kernel ---- */

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel, (void)workspace;
    const attention *a = prepared;
    sc_pool *pool = a->cpu->pool;
    int64_t heads = a->samples * a->heads;
    job j = {a, operands};
    a->cpu->launches++;
    if (!a->is_gradient) {
        sc_pool_run(pool, attend, &j, heads * a->blocks);
    } else if (!kept_bytes(a)) {
        sc_pool_run(pool, differentiate_head, &j, heads);
    } else {
        SC_TRY(sc_reserve_common(a->cpu, kept_bytes(a))); /* only an estimate needs more by now */
        sc_pool_run(pool, differentiate_queries, &j, heads * a->blocks);
        sc_pool_run(pool, differentiate_keys, &j, 2 * heads * sc_ceil_div(a->keys, KEYS_IN_TASK));
    }
    return SCULL_OK;
}

static bool make_tables(attention *a, tables *t, int64_t rows, int64_t row_stride, int64_t steps,
                        int64_t step_stride) {
    t->rows = sc_region_alloc(&a->region, (size_t)rows, sizeof *t->rows);
    t->steps = sc_even_steps(&a->region, steps, step_stride);
    for (int64_t i = 0; t->rows && i < rows; i++) t->rows[i] = i * row_stride;
    return t->rows && t->steps;
}

static int64_t divide_scratch(attention *a) {
    int64_t used = 0, size = sizeof(float), width_panels = sc_ceil_div(a->width, SC_PANEL);
    int64_t flipped = sc_ceil_div(a->keys, SC_PANEL) * panel_pitch(a, a->width) * size;
    int64_t upright = width_panels * panel_pitch(a, a->keys) * size;
    a->keys_t = sc_take_scratch(&used, flipped);
    a->values = a->keys_packed = sc_take_scratch(&used, upright);
    a->rows = sc_take_scratch(&used, a->block_rows * a->width_pitch * size);
    a->sums = sc_take_scratch(&used, a->block_rows * a->width_pitch * size);
    a->weights = sc_take_scratch(&used, a->block_rows * a->key_pitch * size);
    a->paired =
        sc_take_scratch(&used, a->factors.in_pairs ? a->block_rows * a->key_pitch * size : 0);
    a->mask = sc_take_scratch(&used, a->key_pitch * size);
    if (!a->is_gradient) return used;
    a->values_t = sc_take_scratch(&used, flipped);
    a->scores = sc_take_scratch(&used, a->block_rows * a->key_pitch * size);
    a->packed_rows = sc_take_scratch(&used, width_panels * panel_pitch(a, a->block_rows) * size);
    a->key_sums = sc_take_scratch(&used, a->keys * a->width_pitch * size);
    a->value_sums = sc_take_scratch(&used, a->keys * a->width_pitch * size);
    return used;
}

static void read_kernel(attention *a, const scull_kernel *kernel) {
    const scull_operand *in = a->in = kernel->operands, *mask = &in[MASK];
    a->result = &in[kernel->input_count];
    a->is_gradient = kernel->input_count > DY;
    bool has_whole_rows = true;
    for (int32_t i = 0; i < kernel->input_count; i++)
        has_whole_rows = has_whole_rows && (i == MASK || in[i].strides[3] == 1);
    a->factors = sc_factors_of(a->cpu, a->result->dtype, has_whole_rows);
    a->causal = kernel->ints[0];
    a->has_ranges = mask->dtype == SCULL_I64;
    a->samples = in[Q].shape[0];
    a->heads = in[Q].shape[1];
    a->positions = in[Q].shape[2];
    a->width = in[Q].shape[3];
    a->group = a->heads / in[K].shape[1];
    a->keys = in[K].shape[2];
    a->scale = (float)(kernel->real != 0 ? kernel->real : 1 / sqrt((double)a->width));
    for (int32_t i = 0; i < mask->rank; i++)
        a->mask_strides[4 - mask->rank + i] = mask->shape[i] == 1 ? 0 : mask->strides[i];
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    attention *a = sc_new_prepared(device, sizeof *a);
    if (!a) return SCULL_ERR_MEMORY;
    a->cpu = device;
    read_kernel(a, kernel);
    /* Smaller blocks pass over more of what a causal mask hides. */
    bool narrows = (a->causal || a->mask_strides[2]) && a->keys <= SHORT_CONTEXT;
    a->block_rows = narrows ? 2 * SC_PANEL : sc_even_part(a->positions, MOST_ROWS, SC_TILE_ROWS);
    if (a->has_ranges) a->block_rows = 3 * SC_PANEL;
    a->blocks = sc_ceil_div(a->positions, a->block_rows);
    a->key_pitch = (sc_ceil_div(a->keys, SC_PANEL) | 1) * SC_PANEL;
    a->width_pitch = sc_round_up(a->width, SC_PANEL);
    *workspace_bytes = 0;
    bool made =
        make_tables(a, &a->by_width, sc_max(a->keys, a->block_rows), a->width_pitch, a->width, 1) &&
        make_tables(a, &a->by_key, a->block_rows, a->key_pitch, a->keys, 1) &&
        make_tables(a, &a->by_key_flipped, a->keys, 1, a->block_rows, a->key_pitch);
    scull_status status = made ? sc_reserve_scratch(a->cpu, divide_scratch(a)) : SCULL_ERR_MEMORY;
    if (!status) status = sc_reserve_common(a->cpu, kept_bytes(a));
    return sc_hand_over(device, status, a, prepared);
}

static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    const scull_operand *in = kernel->operands;
    return in[Q].dtype != SCULL_F64 && in[MASK].dtype != SCULL_F64 && sc_elements(&in[Q]) &&
           sc_elements(&in[K]) && in[K].shape[2] < INT32_MAX / (2 * MOST_ROWS) &&
           in[K].shape[3] < INT32_MAX;
}

#define ENTRY(name)                                                                                \
    {                                                                                              \
        .op = name, .accepts = accepts, .prepare = prepare, .launch = launch,                      \
        .release = sc_release_prepared                                                             \
    }

const scull_kernel_entry sc_cpu_attentions[] = {ENTRY("attention"), ENTRY("attention_gradient"),
                                                ENTRY("attention_in_ranges"),
                                                ENTRY("attention_in_ranges_gradient")};
