/* weights.c: a thread takes eight neighbouring values at a time. In a block they share one scale,
 * and their codes lie in neighbouring bytes or in the bits of one. */
#include "devices/generate/weights.h"

#include "devices/generate/source.h"

enum { LANES = 8, MOST_ROWS = 8, DOT_THREADS = 128 };

/* ---- Blocks, as base/quantized.h reads them ---- */

/* Number i + j of a field, where i is a multiple of the j's count. */
static sc_phrase field(sc_bit_field f, const char *i, const char *j) {
    return sc_say("(block[%d + BYTE(%s, %d, %d) + BYTE(%s, %d, %d)] >> "
                  "(SHIFT(%s, %d, %d) + SHIFT(%s, %d, %d)) & %d)",
                  f.start, i, f.width, f.run, j, f.width, f.run, i, f.width, f.run, j, f.width,
                  f.run, (1 << f.width) - 1);
}

static sc_phrase half_at(int byte) {
    return sc_say("from_f16((u16)(block[%d] | block[%d] << 8))", byte, byte + 1);
}

static void write_multiples(sc_source *s, sc_block_layout l) {
    sc_line(s, "const u32 group = first / %d;", l.group);
    sc_line(s, "GLOBAL const u8 *const own = block + %d + group;", l.groups_at);
    switch (l.groups) {
    case SC_GROUPS_IN_NIBBLES:
        sc_line(s, "const int scales = *own & 15, offsets = *own >> 4;");
        break;
    case SC_GROUPS_IN_TWO_FIELDS:
        sc_line(s, "const int scales = %s + 16 * %s - 32;",
                field(sc_field_of_scales(l, false), "group", "0").chars,
                field(sc_field_of_scales(l, true), "group", "0").chars);
        break;
    case SC_GROUPS_IN_SIX_BITS:
        sc_line(
            s, "const int scales = group < 4 ? own[0] & 63 : (own[4] & 15) + 16 * (own[-4] >> 6);");
        sc_line(
            s, "const int offsets = group < 4 ? own[4] & 63 : (own[4] >> 4) + 16 * (own[0] >> 6);");
        break;
    case SC_GROUPS_IN_BYTES: sc_line(s, "const int scales = (signed char)*own;"); break;
    default: sc_line(s, "const int scales = 1, offsets = -1;");
    }
}

/* Eight of IQ4_NL's levels as the bytes of a number. An array would not stay in registers. */
static sc_phrase levels_from(int first) {
    static const int8_t levels[] = {SC_IQ4_LEVELS};
    uint64_t bytes = 0;
    for (int i = 0; i < 8; i++) bytes |= (uint64_t)(uint8_t)levels[first + i] << 8 * i;
    return sc_literal(SCULL_I64, 0, (int64_t)bytes);
}

/* Sets w[] to the values from number `at` on, of the blocks that start at `start`. */
static void write_values(sc_source *s, sc_quantized_type type, const char *start) {
    sc_block_layout l = sc_layout_of(type);
    sc_line(s,
            "#define BYTE(i, width, run) ((u32)(i) / (run * 8 / width) * run + (u32)(i) %% run)");
    sc_line(s, "#define SHIFT(i, width, run) ((u32)(i) / run * width %% 8)");
    sc_line(s, "GLOBAL const u8 *const block = %s + (uindex)at / %d * %d;", start, l.values,
            l.bytes);
    sc_line(s, "const u32 first = (uindex)at %% %d;", l.values);
    write_multiples(s, l);
    sc_line(s, "const float scale = %s * (float)scales;", half_at(l.scale_at).chars);
    if (l.offset_at)
        sc_line(s, "const float offset = %s * (float)offsets;", half_at(l.offset_at).chars);
    sc_line(s, "EACH_LANE(%d) {", LANES);
    sc_line(s, "int code = %s;", field(l.low, "first", "lane").chars);
    if (l.high.width)
        sc_line(s, "code |= %s << %d;", field(l.high, "first", "lane").chars, l.low.width);
    if (l.codes == SC_CODES_OF_LEVELS)
        sc_line(s, "code = (u8)((code < 8 ? %s : %s) >> code %% 8 * 8);", levels_from(0).chars,
                levels_from(8).chars);
    if (l.codes != SC_UNSIGNED_CODES) sc_line(s, "code = (signed char)code;");
    sc_line(s, "w[lane] = scale * (float)(code - %d)%s;", l.zero, l.offset_at ? " - offset" : "");
    sc_line(s, "}");
}

/* ---- Eight floats in memory ---- */

typedef struct pointer {
    const char *name;
    scull_dtype dtype;
    int32_t spot;
} pointer;

static pointer declare(sc_source *s, const char *name, const sc_placed *t) {
    s->has_long_index = s->has_long_index || sc_is_long(&t->type);
    return (pointer){name, t->type.dtype, sc_pointer(s, name, t->type.dtype, t->spot)};
}

/* Between the floats `values` and the elements from `offset` on, which is a multiple of eight. */
static void move_eight(sc_source *s, const char *values, pointer p, const char *offset,
                       bool stores) {
    const char *type = sc_c_type(p.dtype);
    int chunks = LANES * (int)sc_dtype_bytes(p.dtype) / SC_WIDEST_LOAD;
    sc_line(s, "{");
    sc_line(s, "union { uint4 chunk[%d]; %s lane[%d]; } pack;", chunks, type, LANES);
    sc_line(s, "GLOBAL %s *const place = %s + %s;", type, p.name, offset);
    if (stores)
        sc_line(s, "EACH_LANE(%d) pack.lane[lane] = %s;", LANES,
                sc_stored(p.dtype, SCULL_F32, sc_say("%s[lane]", values).chars).chars);
    sc_line(s, "if (%s) {", sc_is_aligned(s, p.spot, "place", SC_WIDEST_LOAD, true).chars);
    sc_line(s,
            stores ? "EACH_LANE(%d) ((GLOBAL uint4 *)place)[lane] = pack.chunk[lane];"
                   : "EACH_LANE(%d) pack.chunk[lane] = ((GLOBAL uint4 *)place)[lane];",
            chunks);
    sc_line(s, "} else {");
    sc_line(s,
            stores ? "EACH_LANE(%d) place[lane] = pack.lane[lane];"
                   : "EACH_LANE(%d) pack.lane[lane] = place[lane];",
            LANES);
    sc_line(s, "}");
    if (!stores)
        sc_line(s, "EACH_LANE(%d) %s[lane] = %s;", LANES, values,
                sc_loaded(p.dtype, "pack.lane[lane]").chars);
    sc_line(s, "}");
}

/* ---- Unpacking ---- */

void sc_generate_unpacking(sc_stages *stages, const sc_placed *to, const sc_placed *blocks,
                           sc_quantized_type type) {
    int64_t count = sc_elements(&to->type);
    sc_source s;
    sc_source_begin(&s, stages);
    s.is_general = true;
    pointer values = declare(&s, "values", to);
    declare(&s, "blocks", blocks);
    sc_line(&s, "const uindex at = ((uindex)GROUP * %d + THREAD) * %d;", s.stage.group_size, LANES);
    sc_line(&s, "if (at >= (uindex)%s) return;", sc_number_in(&s, count).chars);
    sc_line(&s, "float w[%d];", LANES);
    write_values(&s, type, "blocks");
    move_eight(&s, "w", values, "at", true);
    sc_source_end(&s, sc_ceil_div(count / LANES, s.stage.group_size));
}

void sc_generate_dequantize(sc_stages *stages, const scull_kernel *kernel) {
    sc_placed blocks = sc_operand_of(kernel, 0), to = sc_operand_of(kernel, 1);
    sc_generate_unpacking(stages, &to, &blocks, (sc_quantized_type)kernel->ints[0]);
}

/* ---- Dot products ---- */

static int64_t last_of(const int64_t *numbers, const scull_operand *t) {
    return numbers[t->rank - 1];
}

static bool has_whole_packs(const scull_operand *t) {
    for (int32_t i = 0; i < t->rank - 1; i++)
        if (t->shape[i] > 1 && t->strides[i] % LANES) return false;
    return last_of(t->strides, t) == 1 && last_of(t->shape, t) % LANES == 0;
}

/* The offset of t's nth row, counted over all its leading axes. */
static sc_phrase row_of(sc_source *s, const scull_operand *t, int64_t nth) {
    int64_t offset = 0;
    for (int32_t i = t->rank - 2; i >= 0; nth /= t->shape[i--])
        offset += nth % t->shape[i] * t->strides[i];
    return sc_number_in(s, offset);
}

static void write_wide_terms(sc_source *s, const sc_dots *d, int rows) {
    const scull_operand *a = &d->a.type;
    pointer x = declare(s, "a", &d->a), weight = declare(s, "weight", &d->weight);
    sc_line(s, "const index start = column * %s;",
            sc_number_in(s, d->weight.type.strides[0]).chars);
    sc_line(s, "#pragma unroll %d", rows == 1 ? 4 : 1);
    sc_line(s, "for (index at = seat * %d; at < %s; at += %d) {", LANES,
            sc_number_in(s, last_of(a->shape, a)).chars, SC_WARP * LANES);
    sc_line(s, "float w[%d], x[%d];", LANES, LANES);
    if (d->type)
        write_values(s, d->type, "weight + start");
    else
        move_eight(s, "w", weight, "start + at", false);
    if (sc_is_half(a->dtype))
        sc_line(s, "EACH_LANE(%d) w[lane] = %s;", LANES,
                sc_converted(a->dtype, SCULL_F32, "w[lane]").chars);
    for (int i = 0; i < rows; i++) {
        move_eight(s, "x", x, sc_say("%s + at", row_of(s, a, i).chars).chars, false);
        sc_line(s, "EACH_LANE(%d) sums[%d] = fmaf(x[lane], w[lane], sums[%d]);", LANES, i, i);
    }
    sc_line(s, "}");
}

static void write_adapter_terms(sc_source *s, const sc_dots *d, int rows) {
    const scull_operand *thin = &d->thin.type, *right = &d->right.type;
    declare(s, "thin", &d->thin);
    declare(s, "right", &d->right);
    sc_line(s, "for (index at = seat; at < %s; at += %d) {", sc_number_in(s, right->shape[0]).chars,
            SC_WARP);
    sc_phrase down = sc_number_in(s, right->strides[0]), along = sc_number_in(s, right->strides[1]);
    sc_phrase element = sc_say("right[at * %s + column * %s]", down.chars, along.chars);
    sc_line(s, "const float w = %s;", sc_loaded(right->dtype, element.chars).chars);
    along = sc_number_in(s, last_of(thin->strides, thin));
    for (int i = 0; i < rows; i++) {
        element = sc_say("thin[%s + at * %s]", row_of(s, thin, i).chars, along.chars);
        sc_line(s, "sums[%d] = fmaf(%s, w, sums[%d]);", i,
                sc_loaded(thin->dtype, element.chars).chars, i);
    }
    sc_line(s, "}");
}

bool sc_suits_dots(const sc_dots *d) {
    const scull_operand *a = &d->a.type;
    return sc_dim_product(a, 0, a->rank - 1) <= MOST_ROWS && has_whole_packs(a) &&
           (d->type || has_whole_packs(&d->weight.type));
}

void sc_generate_dots(sc_stages *stages, const sc_dots *d) {
    const scull_operand *result = &d->result.type;
    int64_t rows = sc_dim_product(result, 0, result->rank - 1), columns = d->weight.type.shape[0];
    sc_source s;
    sc_source_begin(&s, stages);
    s.stage.group_size = DOT_THREADS;
    s.is_general = true;
    declare(&s, "result", &d->result);
    /* A warp past the last column repeats it, so that all threads reach the shuffles. */
    sc_line(&s, "const index seat = THREAD %% %d, wanted = GROUP * %d + THREAD / %d;", SC_WARP,
            DOT_THREADS / SC_WARP, SC_WARP);
    sc_line(&s, "const index column = min(wanted, %s);", sc_number_in(&s, columns - 1).chars);
    sc_line(&s, "float sums[%d] = {0};", (int)rows);
    write_wide_terms(&s, d, (int)rows);
    if (d->has_adapter) write_adapter_terms(&s, d, (int)rows);
    sc_line(&s, "for (int step = 1; step < %d; step *= 2)", SC_WARP);
    sc_line(&s, "    EACH_LANE(%d) sums[lane] += SHUFFLE(sums[lane], step);", (int)rows);
    sc_line(&s, "if (seat || column != wanted) return;");
    sc_phrase along = sc_number_in(&s, last_of(result->strides, result));
    for (int i = 0; i < rows; i++)
        sc_line(&s, "result[%s + column * %s] = %s;", row_of(&s, result, i).chars, along.chars,
                sc_stored(result->dtype, SCULL_F32, sc_say("sums[%d]", i).chars).chars);
    sc_source_end(&s, sc_ceil_div(columns, DOT_THREADS / SC_WARP));
}
