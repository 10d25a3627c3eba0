#include "arch/rope.h"

#include "base/float_mode.h"
#include "base/math.h"
#include "graph/ops/ops.h"

static double clamped(double x) { return fmin(fmax(x, 0), 1); }

/* The index of the pair that turns that many times within the original positions. */
static double pair_with_turns(const sc_rope_config *c, double turns) {
    return (double)c->dims * sc_log_f64((double)c->original_positions / (turns * 2 * M_PI)) /
           (2 * sc_log_f64(c->theta));
}

/* From 0, where a frequency is kept, to 1, where it is divided by the factor. */
static double share_stretched(const sc_rope_config *c, int64_t pair, double frequency) {
    if (c->type == SC_ROPE_LLAMA3) {
        double turns = (double)c->original_positions * frequency / (2 * M_PI);
        return clamped((c->high_freq_factor - turns) / (c->high_freq_factor - c->low_freq_factor));
    }
    if (c->type == SC_ROPE_YARN) {
        double first = pair_with_turns(c, c->beta_fast), last = pair_with_turns(c, c->beta_slow);
        first = fmax(c->truncates ? floor(first) : first, 0);
        last = fmin(c->truncates ? ceil(last) : last, (double)c->dims - 1);
        return clamped(((double)pair - first) / (last == first ? 0.001 : last - first));
    }
    return c->type == SC_ROPE_LINEAR;
}

static double plain_frequency(const sc_rope_config *c, int64_t pair) {
    int64_t pairs = c->dims / 2;
    return sc_pow_f64(c->theta, -(double)pair / (double)pairs);
}

double sc_rope_slowing(const sc_rope_config *config, int64_t pair) {
    double share = share_stretched(config, pair, plain_frequency(config, pair));
    return 1 - share + share / config->factor;
}

/* f64 [dims / 2], in radians for each position. `divisors` may be NULL. */
static sc_node *frequencies(scull_graph *g, const sc_rope_config *c, const double *divisors) {
    int64_t pairs = c->dims / 2;
    double *values = sc_graph_alloc(g, pairs, sizeof *values);
    for (int64_t i = 0; values && i < pairs; i++)
        values[i] = plain_frequency(c, i) * sc_rope_slowing(c, i) / (divisors ? divisors[i] : 1);
    scull_operand type = sc_dense(SCULL_F64, 1, &pairs);
    return sc_constant_in_place(g, &type, values);
}

sc_rope sc_rope_at(scull_graph *g, const sc_rope_config *config, scull_value *positions) {
    SC_USE_OUR_FLOAT_MODE();
    const int64_t *shape = positions->type.shape;
    positions = sc_reshape(g, positions, shape[0], shape[1], 1, 1, 1);
    sc_node *speeds = frequencies(g, config, config->short_factors);
    if (config->type == SC_ROPE_LONGROPE) {
        sc_node *is_short = scull_less(g, sc_max_over(g, positions, 1u << 1),
                                       sc_integer(g, config->original_positions));
        speeds = scull_where(g, is_short, speeds, frequencies(g, config, config->long_factors));
    }
    /* In f64: at position 100,000 an f32 angle would be off by 0.01. */
    sc_node *angles = scull_mul(g, scull_cast(g, positions, SCULL_F64), speeds);
    sc_node *cosines = sc_times(g, scull_cos(g, angles), config->attention_factor);
    sc_node *sines = sc_times(g, scull_sin(g, angles), config->attention_factor);
    cosines = scull_cast(g, cosines, SCULL_F32);
    return (sc_rope){cosines, scull_cast(g, sines, SCULL_F32)};
}

scull_value *sc_rope_apply(scull_graph *g, sc_rope rope, scull_value *x) {
    int64_t dims = 2 * scull_extent_of(g, rope.cosines, -1);
    if (dims == scull_extent_of(g, x, -1)) return sc_rotate(g, x, rope.cosines, rope.sines);
    sc_node *parts[2] = {sc_rotate(g, scull_slice(g, x, -1, 0, dims, 1), rope.cosines, rope.sines)};
    parts[1] = scull_slice(g, x, -1, dims, INT64_MAX, 1);
    return scull_concat(g, 2, parts, -1);
}
