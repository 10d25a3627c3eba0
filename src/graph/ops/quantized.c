/* quantized.c: matrices in the blocks of base/quantized.h: their values, and products with them. */
#include "graph/ops/ops.h"

#include <math.h>

/* ---- Bits, for a device with no kernel. They are whole numbers in f32, where all is exact ---- */

static sc_node *high_bits(scull_graph *g, sc_node *x, int shift) {
    return scull_floor(g, sc_times(g, x, 1.0 / (1 << shift)));
}

static sc_node *low_bits(scull_graph *g, sc_node *x, int width) {
    return scull_sub(g, x, sc_times(g, high_bits(g, x, width), 1 << width));
}

static sc_node *joined_bits(scull_graph *g, sc_node *low, int width, sc_node *high) {
    return scull_add(g, low, sc_times(g, high, 1 << width));
}

static sc_node *is_below(scull_graph *g, sc_node *x, double limit) {
    return scull_less(g, x, sc_like(g, x, limit));
}

/* 2 to the power of step * exponent, for an exponent of that many bits. No device's `pow` need be
 * exact. */
static sc_node *two_to(scull_graph *g, sc_node *exponent, int bits, int step) {
    sc_node *power = sc_like(g, exponent, 1);
    for (int bit = bits - 1; bit >= 0; bit--) {
        sc_node *is_clear = is_below(g, exponent, 1 << bit);
        power = scull_where(g, is_clear, power, sc_times(g, power, ldexp(1, step * (1 << bit))));
        exponent = scull_where(g, is_clear, exponent, sc_plus(g, exponent, -(1 << bit)));
    }
    return power;
}

static sc_node *with_sign(scull_graph *g, sc_node *byte) {
    return scull_where(g, is_below(g, byte, 128), byte, sc_plus(g, byte, -256));
}

/* blocks: u8 [n, bytes]. These three give [n, count]. */
static sc_node *bytes_at(scull_graph *g, sc_node *blocks, int start, int count) {
    return scull_cast(g, scull_slice(g, blocks, 1, start, start + count, 1), SCULL_F32);
}

static sc_node *field_of(scull_graph *g, sc_node *blocks, sc_bit_field f, int count) {
    int64_t n = blocks->type.shape[0], in_a_byte = 8 / f.width, bytes = count / in_a_byte;
    sc_node *x = scull_slice(g, blocks, 1, f.start, f.start + bytes, 1);
    x = scull_cast(g, sc_reshape(g, x, n, bytes / f.run, 1, f.run), SCULL_F32);
    sc_node *places =
        scull_cast(g, sc_reshape(g, scull_iota(g, in_a_byte), in_a_byte, 1), SCULL_F32);
    x = scull_floor(g, scull_mul(g, x, two_to(g, places, 3, -f.width)));
    return sc_reshape(g, low_bits(g, x, f.width), n, count);
}

static sc_node *half_at(scull_graph *g, sc_node *blocks, int start) {
    sc_node *high = bytes_at(g, blocks, start + 1, 1);
    sc_node *digits = joined_bits(g, bytes_at(g, blocks, start, 1), 8, low_bits(g, high, 2));
    sc_node *exponent = low_bits(g, high_bits(g, high, 2), 5);
    sc_node *normal = scull_mul(g, sc_plus(g, digits, 1024), two_to(g, exponent, 5, 1));
    normal = scull_where(g, is_below(g, exponent, 31), normal, sc_like(g, normal, INFINITY));
    sc_node *x = scull_where(g, is_below(g, exponent, 1), sc_times(g, digits, 2), normal);
    return sc_times(g, scull_where(g, is_below(g, high, 128), x, scull_neg(g, x)), 0x1p-25);
}

static sc_node *codes_of(scull_graph *g, sc_node *blocks, const sc_block_layout *l) {
    static const int8_t levels[] = {SC_IQ4_LEVELS};
    if (l->codes == SC_SIGNED_CODES)
        return with_sign(g, bytes_at(g, blocks, l->low.start, l->values));
    sc_node *codes = field_of(g, blocks, l->low, l->values);
    if (l->high.width)
        codes = joined_bits(g, codes, l->low.width, field_of(g, blocks, l->high, l->values));
    if (l->codes != SC_CODES_OF_LEVELS) return sc_plus(g, codes, -l->zero);
    sc_node *level = sc_like(g, codes, levels[0]);
    for (int i = 1; i < SC_COUNT(levels); i++)
        level = scull_where(g, is_below(g, codes, i), level, sc_like(g, codes, levels[i]));
    return level;
}

/* As sc_multiples_of does: [n, groups]. */
static sc_node *multiples_of(scull_graph *g, sc_node *blocks, const sc_block_layout *l,
                             bool of_offsets) {
    int count = l->values / l->group;
    if (l->groups == SC_NO_GROUPS) return scull_scalar(g, SCULL_F32, of_offsets ? -1 : 1);
    if (l->groups == SC_GROUPS_IN_BYTES)
        return with_sign(g, bytes_at(g, blocks, l->groups_at, count));
    if (l->groups == SC_GROUPS_IN_TWO_FIELDS) {
        sc_node *low = field_of(g, blocks, sc_field_of_scales(*l, false), count);
        sc_node *high = field_of(g, blocks, sc_field_of_scales(*l, true), count);
        return sc_plus(g, joined_bits(g, low, 4, high), -32);
    }
    bool is_six = l->groups == SC_GROUPS_IN_SIX_BITS;
    sc_node *shared = bytes_at(g, blocks, l->groups_at + 8 * is_six, is_six ? 4 : count);
    sc_node *nibbles = (of_offsets ? high_bits : low_bits)(g, shared, 4);
    if (!is_six) return nibbles;
    sc_node *own = bytes_at(g, blocks, l->groups_at + 4 * of_offsets, 4), *halves[2];
    halves[0] = low_bits(g, own, 6);
    halves[1] = joined_bits(g, nibbles, 4, high_bits(g, own, 6));
    return scull_concat(g, 2, halves, 1);
}

/* The groups' scales or offsets: [n, groups, 1]. */
static sc_node *factors_of(scull_graph *g, sc_node *blocks, const sc_block_layout *l,
                           bool of_offsets) {
    sc_node *unit = half_at(g, blocks, of_offsets ? l->offset_at : l->scale_at);
    sc_node *factors = scull_mul(g, unit, multiples_of(g, blocks, l, of_offsets));
    return sc_reshape(g, factors, blocks->type.shape[0], l->values / l->group, 1);
}

/* ---- dequantize: ints[0] is the type ---- */

static void dequantize_shape(scull_graph *g, sc_node *n) {
    (void)g;
    sc_block_layout l = sc_layout_of(n->attrs.ints[0]);
    int64_t *last = &n->type.shape[n->type.rank - 1];
    n->type.dtype = SCULL_F32;
    *last = *last / sc_max(l.bytes, 1) * l.values;
}

static sc_node *dequantize_decompose(scull_graph *g, const sc_node *n) {
    sc_block_layout l = sc_layout_of(n->attrs.ints[0]);
    if (!l.values) return n->in[0];
    int64_t count = sc_elements(&n->type) / l.values;
    sc_node *blocks = sc_reshape(g, n->in[0], count, l.bytes);
    sc_node *codes = sc_reshape(g, codes_of(g, blocks, &l), count, l.values / l.group, l.group);
    sc_node *values = scull_mul(g, factors_of(g, blocks, &l, false), codes);
    if (l.offset_at) values = scull_sub(g, values, factors_of(g, blocks, &l, true));
    return sc_reshape_as(g, values, &n->type);
}

static bool dequantize_commutes(const sc_node *n, int32_t axis, int32_t *axes) {
    axes[0] = axis;
    return axis < n->type.rank - 1;
}

const sc_op sc_op_dequantize = {.name = "dequantize",
                                .shape = dequantize_shape,
                                .decompose = dequantize_decompose,
                                .commutes = dequantize_commutes};

sc_node *sc_dequantized(scull_graph *g, sc_node *blocks, sc_quantized_type type) {
    return sc_add(g, &sc_op_dequantize, {blocks}, .attrs.ints = {type});
}

/* ---- quantized_matmul ---- */

enum { A, BLOCKS, THIN, RIGHT };

static sc_node *product_decompose(scull_graph *g, const sc_node *n) {
    const int64_t *ints = n->attrs.ints;
    sc_node *b = sc_dequantized(g, n->in[BLOCKS], (sc_quantized_type)ints[SCULL_QUANTIZED_TYPE]);
    b = scull_cast(g, b, n->type.dtype);
    if (ints[SCULL_QUANTIZED_IS_TRANSPOSED]) b = sc_flipped(g, b);
    sc_node *y = sc_add(g, &sc_op_matmul, {n->in[A], b}, .attrs.ints = {ints[0]});
    return n->input_count > THIN ? scull_add(g, y, scull_matmul(g, n->in[THIN], n->in[RIGHT])) : y;
}

static const sc_op product_op = {.name = "quantized_matmul", .decompose = product_decompose};

sc_node *sc_quantized_matmul(scull_graph *g, const sc_node *like, sc_node *const *inputs,
                             const sc_node *values, bool is_transposed, bool may_round) {
    bool has_adapter = like->op == &sc_op_adapted_matmul;
    return sc_add(
        g, &product_op,
        {inputs[A], values->in[0], has_adapter ? inputs[THIN] : NULL,
         has_adapter ? inputs[RIGHT] : NULL},
        .attrs.ints = {like->attrs.ints[0], [SCULL_QUANTIZED_TYPE] = values->attrs.ints[0],
                       [SCULL_QUANTIZED_IS_TRANSPOSED] = is_transposed,
                       [SCULL_QUANTIZED_MAY_ROUND] = may_round},
        .type = &like->type);
}
