/* quantize.c: rounds values to blocks. Each group tries a few grids, fits a line through the codes
 * that each gives, and keeps the best. Large values matter more to a model, so they weigh more. */
#include "base/float_mode.h"
#include "base/pool.h"
#include "base/quantized.h"
#include "base/shape.h"

#include <math.h>

enum { LANES = 8, MOST_GROUPS = 16, GRIDS = 7, TASK_VALUES = 1 << 14 };
#define GRID_STEP 0.3f /* in codes, over the whole range */

typedef struct line {
    float scale, offset; /* value = scale * code - offset */
} line;

/* The values of a group, and the codes that it may have, less the layout's zero. */
typedef struct group {
    const float *values;
    int count;
    float lowest, highest;
    float weights[SC_SMALL_BLOCK];
} group;

/* NaN gives the lowest. */
static inline float nearest(float x, float lowest, float highest) {
    return ((x > lowest ? (x < highest ? x : highest) : lowest) + 0x1.8p23f) - 0x1.8p23f;
}

static float inverse(float x) { return x != 0 ? 1 / x : 0; }

static float total(const float *lanes) {
    return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) +
           ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

/* Weighted sums over a group. */
typedef struct sums {
    double codes, squares, products; /* the last: of codes and values */
} sums;

static sums sums_on(const group *g, line grid) {
    float codes[LANES] = {0}, squares[LANES] = {0}, products[LANES] = {0};
    float factor = inverse(grid.scale);
    for (int first = 0; first < g->count; first += LANES)
        for (int i = 0; i < LANES; i++) {
            float x = g->values[first + i];
            float code = nearest((x + grid.offset) * factor, g->lowest, g->highest);
            float weighted = g->weights[first + i] * code;
            codes[i] += weighted, squares[i] += weighted * code, products[i] += weighted * x;
        }
    return (sums){total(codes), total(squares), total(products)};
}

/* The grid that just spans the group. With no offset, the lowest code is the longer end. */
static line spanning(const group *g, bool has_offset) {
    float least = 0, most = 0;
    for (int i = 0; i < g->count; i++) {
        float x = g->values[i];
        if (x < least) least = x;
        if (x > most || x != x) most = x;
    }
    if (has_offset) return (line){(most - least) / g->highest, -least};
    return (line){(-least > most ? least : most) / g->lowest, 0};
}

static line fitted(group *g, bool has_offset) {
    line start = spanning(g, has_offset), best = start;
    if (g->highest >= INT8_MAX) return best; /* eight bits gain nothing from a search */
    float power = 0, range = has_offset ? g->highest : -g->lowest;
    double weight = 0, values = 0, most_explained = 0;
    for (int i = 0; i < g->count; i++) power += g->values[i] * g->values[i];
    float usual = sqrtf(power / (float)g->count);
    for (int i = 0; i < g->count; i++) {
        g->weights[i] = usual + fabsf(g->values[i]);
        weight += g->weights[i], values += g->weights[i] * g->values[i];
    }
    for (int i = -GRIDS / 2; i <= GRIDS / 2; i++) {
        sums s =
            sums_on(g, (line){start.scale * range / (range + GRID_STEP * (float)i), start.offset});
        double spread = weight * s.squares - s.codes * s.codes;
        double offset =
            has_offset && spread > 0 ? (s.codes * s.products - s.squares * values) / spread : 0;
        if (offset < 0) offset = 0; /* its multiple has no sign */
        double scale = s.squares > 0 ? (s.products + offset * s.codes) / s.squares : 0;
        double explained = scale * s.products - offset * values; /* of the values' squares */
        if (explained > most_explained)
            most_explained = explained, best = (line){(float)scale, (float)offset};
    }
    return best;
}

static float put_half(uint8_t *to, float x) {
    uint16_t bits = sc_f32_to_f16(x);
    memcpy(to, &bits, sizeof bits);
    return sc_f16_to_f32(bits);
}

static float longer(float a, float b) { return fabsf(b) > fabsf(a) || b != b ? b : a; }

static void put_six_bits(uint8_t *bytes, int group_index, int scale, int offset) {
    uint8_t *at = bytes + group_index;
    if (group_index < 4) {
        at[0] = (uint8_t)scale, at[4] = (uint8_t)offset;
        return;
    }
    at[4] = (uint8_t)(scale % 16 + offset % 16 * 16);
    at[-4] |= (uint8_t)(scale / 16 << 6), at[0] |= (uint8_t)(offset / 16 << 6);
}

/* Stores the lines, and changes them to what the block then holds. */
static void put_lines(uint8_t *block, const sc_block_layout *l, line *lines) {
    int count = l->values / l->group;
    bool in_bytes = l->groups == SC_GROUPS_IN_BYTES;
    float lowest = in_bytes ? INT8_MIN : 0, highest = in_bytes ? INT8_MAX : 63;
    line largest = {0}, unit = {0};
    for (int i = 0; i < count; i++)
        largest =
            (line){longer(largest.scale, lines[i].scale), longer(largest.offset, lines[i].offset)};
    if (l->groups == SC_NO_GROUPS) {
        lines->scale = put_half(block + l->scale_at, lines->scale);
        return;
    }
    unit.scale = put_half(block + l->scale_at, largest.scale / (in_bytes ? lowest : highest));
    if (l->offset_at) unit.offset = put_half(block + l->offset_at, largest.offset / highest);
    for (int i = 0; i < count; i++) {
        float scale = nearest(lines[i].scale * inverse(unit.scale), lowest, highest);
        float offset = nearest(lines[i].offset * inverse(unit.offset), 0, highest);
        lines[i] = (line){scale * unit.scale, offset * unit.offset};
        if (in_bytes)
            block[l->groups_at + i] = (uint8_t)(int)scale;
        else
            put_six_bits(block + l->groups_at, i, (int)scale, (int)offset);
    }
}

static void put_field(uint8_t *block, sc_bit_field f, int below, int count, const unsigned *codes) {
    uint8_t *bytes = block + f.start;
    for (const unsigned *end = codes + count; codes < end; bytes += f.run)
        for (int shift = 0; shift < 8; shift += f.width, codes += f.run)
            for (int i = 0; i < f.run; i++)
                bytes[i] |= (uint8_t)((codes[i] >> below & ((1u << f.width) - 1)) << shift);
}

static void quantize_block(const float *values, const sc_block_layout *l, uint8_t *block) {
    line lines[MOST_GROUPS] = {0};
    unsigned codes[SC_LARGE_BLOCK] = {0};
    bool is_signed = l->codes == SC_SIGNED_CODES;
    int top = (1 << (l->low.width + l->high.width)) - 1;
    group g = {values, l->group, (float)(is_signed ? -INT8_MAX : -l->zero),
               .highest = (float)(is_signed ? INT8_MAX : top - l->zero)};
    for (line *own = lines; g.values < values + l->values; g.values += g.count)
        *own++ = fitted(&g, l->offset_at);
    memset(block, 0, (size_t)l->bytes);
    put_lines(block, l, lines);
    for (int first = 0; first < l->values; first += l->group) {
        line own = lines[first / l->group];
        float factor = inverse(own.scale);
        for (int i = first; i < first + l->group; i++)
            codes[i] =
                (unsigned)((int)nearest((values[i] + own.offset) * factor, g.lowest, g.highest) +
                           l->zero);
    }
    put_field(block, l->low, 0, l->values, codes);
    if (l->high.width) put_field(block, l->high, l->low.width, l->values, codes);
}

typedef struct job {
    sc_block_layout layout;
    const float *values;
    int64_t count;
    uint8_t *blocks;
} job;

static void quantize_part(void *user, int64_t task, int thread) {
    SC_USE_OUR_FLOAT_MODE();
    (void)thread;
    const job *j = user;
    const sc_block_layout *l = &j->layout;
    for (int64_t at = task * TASK_VALUES; at < sc_min((task + 1) * TASK_VALUES, j->count);
         at += l->values)
        quantize_block(j->values + at, l, j->blocks + at / l->values * l->bytes);
}

scull_status sc_quantize(const scull_host *host, int64_t threads, sc_quantized_type type,
                         const float *values, int64_t count, void *blocks) {
    int64_t tasks = sc_ceil_div(count, TASK_VALUES);
    sc_pool *pool = sc_pool_new(host, (int)sc_max(sc_min(threads, tasks), 1));
    if (!pool) return SCULL_ERR_MEMORY;
    sc_pool_run(pool, quantize_part, &(job){sc_layout_of(type), values, count, blocks}, tasks);
    sc_pool_free(pool);
    return SCULL_OK;
}
