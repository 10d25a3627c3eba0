/* batch_axis.c: a rule for each primitive. An op with no rule here is taken to mix the samples. */
#include "model/batch_axis.h"

#include "base/random.h"
#include "graph/ops/ops.h"

typedef struct step {
    const sc_node *n;
    const sc_batch_axis *axes;
    sc_batch_size size;
} step;

static const sc_batch_axis shared = {.dependence = SC_SHARED}, mixed = {.dependence = SC_MIXED};

static bool is_op(const sc_node *n, const char *name) { return !strcmp(n->op->name, name); }

static sc_batch_axis input(const step *s, int32_t i) { return s->axes[s->n->in[i]->id]; }

static bool spans_batch(const step *s, int64_t dim) {
    return s->size.is_prime ? dim && dim % s->size.samples == 0 : dim == s->size.samples;
}

/* As an operand of arithmetic, where an index of places would make the result depend on them. */
static sc_batch_axis as_data(sc_batch_axis x) { return x.slope ? mixed : x; }

static sc_batch_axis moved(sc_batch_axis x, int32_t by) {
    x.axis += by;
    return x;
}

/* Of two values whose axes are the result's. The slope and the offset are left for the caller. */
static sc_batch_axis joined(sc_batch_axis a, sc_batch_axis b) {
    bool are_pairs = a.dependence && b.dependence && (a.axis != b.axis || a.run != b.run);
    if (are_pairs || a.dependence == SC_MIXED || b.dependence == SC_MIXED) return mixed;
    if (!a.dependence) a = b;
    return (sc_batch_axis){a.dependence, .axis = a.axis, .run = a.run};
}

/* Input i, whose elements along `axis` are combined. Counting a shared value's gives the size. */
static sc_batch_axis combined_along(const step *s, int32_t i, int32_t axis) {
    sc_batch_axis x = as_data(input(s, i));
    bool mixes = x.dependence ? x.axis == axis : spans_batch(s, s->n->in[i]->type.shape[axis]);
    return mixes ? mixed : x;
}

/* ---- Element by element ---- */

static sc_batch_axis follow_index(const step *s) {
    const scull_operand *type = &s->n->type;
    for (int32_t i = 0; i < type->rank; i++) {
        if (!spans_batch(s, type->shape[i])) continue;
        int64_t run = type->shape[i] / s->size.samples;
        return (sc_batch_axis){SC_PER_SAMPLE, i, run,
                               .slope = run * sc_dim_product(type, i + 1, type->rank)};
    }
    return shared;
}

static bool is_known_integer(const sc_node *x) {
    return x->op == &sc_op_fill && sc_is_integer(x->type.dtype);
}

static int64_t offset_of(const step *s, int32_t i) {
    return is_known_integer(s->n->in[i]) ? s->n->in[i]->attrs.ints[0] : input(s, i).offset;
}

static bool stays_within_sample(sc_batch_axis index) {
    return index.offset >= 0 && index.offset < index.slope;
}

/* For an op with an index of places among its inputs. x: the result but for its slope. */
static sc_batch_axis follow_index_arithmetic(const step *s, sc_batch_axis x) {
    const sc_node *n = s->n;
    int32_t last = n->input_count - 1;
    sc_batch_axis a = input(s, 0), b = input(s, last);
    bool overflows = false;
    switch (n->op->opcode) {
    case SCULL_OP_CAST:
    case SCULL_OP_STORE: x.slope = a.slope, x.offset = a.offset; break;
    case SCULL_OP_ADD:
        overflows = __builtin_add_overflow(a.slope, b.slope, &x.slope) ||
                    __builtin_add_overflow(offset_of(s, 0), offset_of(s, 1), &x.offset);
        break;
    case SCULL_OP_SUB:
        overflows = __builtin_sub_overflow(a.slope, b.slope, &x.slope) ||
                    __builtin_sub_overflow(offset_of(s, 0), offset_of(s, 1), &x.offset);
        break;
    case SCULL_OP_MUL: {
        sc_batch_axis index = a.slope ? a : b;
        const sc_node *factor = n->in[a.slope ? 1 : 0];
        if (!is_known_integer(factor)) return mixed;
        overflows = __builtin_mul_overflow(index.slope, factor->attrs.ints[0], &x.slope) ||
                    __builtin_mul_overflow(index.offset, factor->attrs.ints[0], &x.offset);
        break;
    }
    case SCULL_OP_LESS:
        x.is_false = sc_is_filled_with(n->in[1], 0) && stays_within_sample(a);
        return x.is_false ? x : mixed;
    case SCULL_OP_SELECT: /* which counts a negative index from the end */
        if (!a.is_false) return mixed;
        x.slope = b.slope, x.offset = b.offset;
        break;
    default: return mixed;
    }
    return overflows || !sc_is_integer(n->type.dtype) ? mixed : x;
}

static sc_batch_axis follow_scalar(const step *s) {
    const sc_node *n = s->n;
    if (n->op->opcode == SCULL_OP_INDEX) return follow_index(s);
    sc_batch_axis x = shared;
    bool has_index = false;
    for (int32_t i = 0; i < n->input_count; i++) {
        x = joined(x, moved(input(s, i), n->type.rank - n->in[i]->type.rank));
        has_index |= input(s, i).slope != 0;
    }
    return has_index && x.dependence != SC_MIXED ? follow_index_arithmetic(s, x) : x;
}

/* ---- Views ---- */

/* The part of a concat that the slice n lies within, or NULL. ONNX stacks indices, and GatherND
 * takes them apart again. */
static const sc_node *part_taken(const step *s) {
    sc_slice slice = sc_slice_of(s->n);
    const sc_node *whole = s->n->in[0];
    if (whole->op != &sc_op_concat || whole->attrs.ints[0] != slice.axis) return NULL;
    for (int32_t i = 0; i < whole->input_count; i++) {
        int64_t dim = whole->in[i]->type.shape[slice.axis];
        if (slice.start == 0 && slice.count == dim) return whole->in[i];
        slice.start -= dim;
    }
    return NULL;
}

/* The view's strides over a dense input tell where the samples go, whatever its op. */
static sc_batch_axis follow_view(const step *s) {
    const sc_node *n = s->n;
    sc_batch_axis x = input(s, 0);
    scull_operand from = sc_dense(n->type.dtype, n->in[0]->type.rank, n->in[0]->type.shape);
    for (int32_t i = 0; !x.dependence && is_op(n, "slice") && i < from.rank; i++)
        if (spans_batch(s, n->type.shape[i]) && !spans_batch(s, from.shape[i])) return mixed;
    if (x.dependence != SC_PER_SAMPLE) return x;

    int64_t strides[SCULL_MAX_RANK] = {0}, start = 0, apart = x.run * from.strides[x.axis];
    if (!n->op->view(n, &from, strides, &start) || start / apart % s->size.samples) return mixed;
    for (x.axis = 0; x.axis < n->type.rank; x.axis++) {
        int64_t stride = strides[x.axis];
        if (stride <= start % apart || apart % stride) continue;
        x.run = apart / stride;
        if (n->type.shape[x.axis] % (x.run * s->size.samples) == 0) return x;
    }
    return mixed;
}

/* Along the batch, as in a siamese network, each part must hold whole batches. */
static sc_batch_axis follow_concat(const step *s) {
    const sc_node *n = s->n;
    int32_t axis = (int32_t)n->attrs.ints[0];
    sc_batch_axis x = shared;
    for (int32_t i = 0; i < n->input_count; i++) x = joined(x, as_data(input(s, i)));
    for (int32_t i = 0; i < n->input_count; i++) {
        int64_t dim = n->in[i]->type.shape[axis];
        if (x.dependence == SC_PER_SAMPLE && x.axis == axis && dim % (x.run * s->size.samples))
            return mixed;
        /* Such as a first sample that is masked out. */
        if (!x.dependence && spans_batch(s, n->type.shape[axis]) && dim % s->size.samples)
            return mixed;
    }
    return x;
}

/* ---- Sums ---- */

static sc_batch_axis follow_reduction(const step *s) {
    sc_batch_axis x = as_data(input(s, 0));
    for (int32_t axis = 0; axis < s->n->type.rank; axis++)
        if (s->n->attrs.ints[0] >> axis & 1) x = joined(x, combined_along(s, 0, axis));
    return x;
}

static sc_batch_axis follow_matmul(const step *s) {
    int32_t rank = s->n->type.rank, a = s->n->in[0]->type.rank, b = s->n->in[1]->type.rank;
    return joined(moved(combined_along(s, 0, a - 1), rank - a),
                  moved(combined_along(s, 1, b - 2), rank - b));
}

/* Windows leave the first two axes alone. */
static sc_batch_axis follow_windows(const step *s) {
    sc_batch_axis x = as_data(input(s, 0));
    return x.dependence && x.axis > 1 ? mixed : x;
}

/* ---- Indexing ---- */

/* Whether the ids take each sample's elements from its own run of input 0. */
static bool picks_own(const step *s) {
    sc_batch_axis x = input(s, 0), ids = input(s, 1);
    return x.dependence == SC_PER_SAMPLE && x.axis == s->n->attrs.ints[0] && ids.slope == x.run &&
           stays_within_sample(ids);
}

static sc_batch_axis follow_gather(const step *s) {
    int32_t axis = (int32_t)s->n->attrs.ints[0];
    sc_batch_axis x = input(s, 0), ids = moved(input(s, 1), axis);
    if (picks_own(s)) {
        ids.slope = x.slope, ids.offset = x.offset;
        return ids;
    }
    if (x.dependence && x.axis == axis) return mixed;
    if (x.axis > axis) x.axis += s->n->in[1]->type.rank - 1;
    return joined(as_data(x), as_data(ids));
}

static sc_batch_axis follow_scatter(const step *s) {
    int32_t axis = (int32_t)s->n->attrs.ints[0], id_axes = s->n->in[1]->type.rank;
    sc_batch_axis x = as_data(input(s, 0)), ids = input(s, 1), values = as_data(input(s, 2));
    if (ids.dependence) {
        sc_batch_axis places = {SC_PER_SAMPLE, .axis = axis, .run = ids.slope};
        bool is_own = stays_within_sample(ids) && s->n->type.shape[axis] % ids.slope == 0 &&
                      joined(moved(ids, axis), values).dependence == SC_PER_SAMPLE;
        return is_own ? joined(x, places) : mixed;
    }
    if (x.dependence && x.axis == axis) return mixed;
    if (values.dependence && values.axis >= axis) {
        if (values.axis < axis + id_axes) return mixed;
        values.axis -= id_axes - 1;
    }
    return joined(x, values);
}

/* ---- Any op ---- */

static sc_batch_axis follow(const step *s) {
    const sc_node *n = s->n;
    if (n->op->kind == SC_SCALAR) return follow_scalar(s);
    if (n->op->kind == SC_VIEW) return follow_view(s);
    if (n->op->kind == SC_REDUCE) return follow_reduction(s);
    if (n->op == &sc_op_concat) return follow_concat(s);
    if (is_op(n, "cumsum")) return combined_along(s, 0, (int32_t)n->attrs.ints[0]);
    if (is_op(n, "matmul") || n->op == &sc_op_matmul) return follow_matmul(s);
    if (is_op(n, "unfold") || is_op(n, "fold")) return follow_windows(s);
    if (is_op(n, "gather")) return follow_gather(s);
    if (is_op(n, "scatter") || n->op == &sc_op_scatter_add) return follow_scatter(s);
    for (int32_t i = 0; i < n->input_count; i++)
        if (input(s, i).dependence) return mixed;
    return shared;
}

static uint64_t formula_of(const step *s) {
    const sc_node *n = s->n;
    if (n->op->kind == SC_VIEW) return input(s, 0).formula;
    uint64_t hash = sc_hash_mix((uintptr_t)n->op, sc_f64_bits(n->attrs.real));
    if (n->op == &sc_op_fill) hash = sc_hash_mix(hash, (uint64_t)n->attrs.ints[0]);
    /* An index of places has the batch size in its strides. */
    for (int32_t i = 0; i < n->input_count; i++)
        if (!input(s, i).slope) hash = sc_hash_mix(hash, input(s, i).formula);
    return hash;
}

sc_batch_axis sc_follow_batch_axis(const sc_node *n, const sc_batch_axis *axes,
                                   sc_batch_size size) {
    step s = {n, axes, size};
    bool is_noise = n->op->kind == SC_SCALAR && n->op->opcode == SCULL_OP_RANDOM;
    if (is_noise || !sc_elements(&n->type)) return shared;
    const sc_node *part = n->op->kind == SC_VIEW ? part_taken(&s) : NULL;
    if (part) return axes[part->id];
    sc_batch_axis x = follow(&s);
    x.formula = formula_of(&s);
    return x;
}
