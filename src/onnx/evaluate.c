/* evaluate.c: the elements of small values, worked out on the host while a plan is made. Shapes
 * that a model computes come from here. It knows the primitives that such arithmetic comes to. */
#include "base/math.h"
#include "onnx/translate.h"

#include <math.h>

enum { MOST_ELEMENTS = 1 << 22, DEEPEST = 200 };

sc_node *sc_fill_with(scull_graph *g, const scull_operand *type, const void *element) {
    if (sc_is_float(type->dtype)) return sc_fill(g, type, sc_load_real(type->dtype, element));
    return sc_add(g, &sc_op_fill, .attrs.ints = {sc_load_integer(type->dtype, element)},
                  .type = type);
}

sc_node *sc_fill_if_uniform(scull_graph *g, const scull_operand *type, const void *data) {
    size_t size = (size_t)sc_dtype_bytes(type->dtype), all = (size_t)sc_bytes(type);
    bool is_uniform = all && !memcmp(data, (const char *)data + size, all - size);
    return is_uniform ? sc_fill_with(g, type, data) : NULL;
}

/* An element, in both forms. */
typedef struct number {
    double real;
    int64_t integer;
} number;

/* At an index of a shape that x broadcasts to. */
static int64_t place_in(const sc_node *x, const int64_t *index, int32_t rank) {
    int64_t place = 0;
    for (int32_t i = 0; i < x->type.rank; i++)
        if (x->type.shape[i] > 1) place += index[rank - x->type.rank + i] * x->type.strides[i];
    return place * sc_dtype_bytes(x->type.dtype);
}

static number load(scull_dtype dtype, const char *at) {
    return (number){sc_load_real(dtype, at), sc_load_integer(dtype, at)};
}

static void store(scull_dtype dtype, char *at, number x, bool is_real) {
    if (is_real)
        sc_store_real(dtype, at, x.real);
    else
        sc_store_integer(dtype, at, x.integer);
}

static number truth(bool is_true) { return (number){is_true, is_true}; }

/* False for an instruction that is not known here. Integers wrap, as on a device. */
static bool apply(scull_opcode code, const number *in, bool is_real, number *y) {
    number a = in[0], b = in[1];
    uint64_t i = (uint64_t)a.integer, j = (uint64_t)b.integer;
    bool less = is_real ? a.real < b.real : a.integer < b.integer;
    bool equal = is_real ? a.real == b.real : i == j;
    switch (code) {
    case SCULL_OP_CAST: *y = a; break;
    case SCULL_OP_NEG: *y = (number){-a.real, (int64_t)-i}; break;
    case SCULL_OP_ABS: *y = (number){fabs(a.real), a.integer < 0 ? (int64_t)-i : a.integer}; break;
    case SCULL_OP_SQRT: y->real = sqrt(a.real); break;
    case SCULL_OP_FLOOR: y->real = floor(a.real); break;
    case SCULL_OP_POW: y->real = sc_pow_f64(a.real, b.real); break;
    case SCULL_OP_STORE_SUM:
    case SCULL_OP_ADD: *y = (number){a.real + b.real, (int64_t)(i + j)}; break;
    case SCULL_OP_SUB: *y = (number){a.real - b.real, (int64_t)(i - j)}; break;
    case SCULL_OP_MUL: *y = (number){a.real * b.real, (int64_t)(i * j)}; break;
    case SCULL_OP_DIV:
        y->real = a.real / b.real;
        y->integer = b.integer == -1 ? (int64_t)-i : j ? a.integer / b.integer : 0;
        break;
    case SCULL_OP_STORE_MAX:
    case SCULL_OP_MAXIMUM: *y = less || isnan(b.real) ? b : a; break;
    case SCULL_OP_STORE_MIN:
    case SCULL_OP_MINIMUM: *y = less || isnan(a.real) ? a : b; break;
    case SCULL_OP_EQUAL: *y = truth(equal); break;
    case SCULL_OP_LESS: *y = truth(less); break;
    case SCULL_OP_LESS_EQUAL: *y = truth(less || equal); break;
    case SCULL_OP_SELECT: *y = i ? b : in[2]; break;
    default: return false;
    }
    return true;
}

static bool map(const sc_node *n, const char *const *in, char *out) {
    scull_opcode code = n->op == &sc_op_widen ? SCULL_OP_CAST : n->op->opcode;
    bool is_real = sc_is_float((n->input_count ? n->in[n->input_count - 1] : n)->type.dtype);
    int64_t index[SCULL_MAX_RANK] = {0}, count = 0;
    do {
        number operands[3] = {{0}}, y = {n->attrs.real, n->attrs.ints[0]};
        for (int32_t i = 0; i < n->input_count; i++)
            operands[i] =
                load(n->in[i]->type.dtype, in[i] + place_in(n->in[i], index, n->type.rank));
        if (code == SCULL_OP_INDEX) y.integer = count;
        if (n->input_count && !apply(code, operands, is_real, &y)) return false;
        store(n->type.dtype, out + count++ * sc_dtype_bytes(n->type.dtype), y, is_real);
    } while (sc_next_index(&n->type, index));
    return true;
}

/* Sums of floats are left to the device, whose order may differ. */
static bool reduce(const sc_node *n, const char *in, char *out) {
    const scull_operand *from = &n->in[0]->type;
    bool is_real = sc_is_float(from->dtype);
    if (!sc_elements(from) || (is_real && n->op->opcode == SCULL_OP_STORE_SUM)) return false;
    int64_t index[SCULL_MAX_RANK] = {0};
    do {
        char *at = out + place_in(n, index, from->rank);
        number pair[3] = {load(from->dtype, in + place_in(n->in[0], index, from->rank)),
                          load(from->dtype, at)};
        bool is_first = true;
        for (int32_t i = 0; i < from->rank; i++) is_first &= !index[i] || n->type.shape[i] > 1;
        if (!is_first) apply(n->op->opcode, pair, is_real, pair);
        store(from->dtype, at, pair[0], is_real);
    } while (sc_next_index(from, index));
    return true;
}

static bool view(const sc_node *n, const char *in, char *out) {
    scull_operand seen = n->type;
    int64_t offset = 0;
    if (!n->op->view(n, &n->in[0]->type, seen.strides, &offset)) return false;
    sc_copy_elements(&n->type, out, &seen, in + offset * sc_dtype_bytes(seen.dtype));
    return true;
}

static bool concat(const sc_node *n, const char *const *in, char *out) {
    int64_t axis = n->attrs.ints[0];
    for (int32_t i = 0; i < n->input_count; i++) {
        scull_operand part = n->type;
        part.shape[axis] = n->in[i]->type.shape[axis];
        sc_copy_elements(&part, out, &n->in[i]->type, in[i]);
        out += part.shape[axis] * part.strides[axis] * sc_dtype_bytes(part.dtype);
    }
    return true;
}

/* A bad id is left for the device to report. */
static bool gather(const sc_node *n, const char *const *in, char *out) {
    const scull_operand *x = &n->in[0]->type;
    int32_t axis = (int32_t)n->attrs.ints[0];
    int64_t row = sc_dim_product(x, axis + 1, x->rank) * sc_dtype_bytes(x->dtype);
    for (int64_t outer = 0; outer < sc_dim_product(x, 0, axis); outer++)
        for (int64_t i = 0; i < sc_elements(&n->in[1]->type); i++, out += row) {
            int64_t id = sc_load_integer(SCULL_I64, in[1] + i * sc_dtype_bytes(SCULL_I64));
            if (id < 0 || id >= x->shape[axis]) return false;
            memcpy(out, in[0] + (outer * x->shape[axis] + id) * row, (size_t)row);
        }
    return true;
}

static const void *computed(sc_evaluator *e, sc_node *n) {
    const sc_op *op = n->op;
    if (!sc_elements(&n->type)) return "";
    if (op->kind == SC_VARIABLE) return e->data_of(e, n);
    if (sc_elements(&n->type) > MOST_ELEMENTS) return NULL;
    const char *in[SC_MAX_INPUTS] = {"", ""};
    for (int32_t i = 0; i < n->input_count; i++)
        if (!(in[i] = sc_onnx_evaluate(e, n->in[i]))) return NULL;
    char *out = sc_graph_alloc(e->g, sc_bytes(&n->type), 1);
    bool is_known =
        out && (op->kind == SC_SCALAR || op == &sc_op_widen ? map(n, in, out)
                : op->kind == SC_REDUCE                     ? reduce(n, in[0], out)
                : op->kind == SC_VIEW                       ? view(n, in[0], out)
                : !strcmp(op->name, "concat")               ? concat(n, in, out)
                                              : !strcmp(op->name, "gather") && gather(n, in, out));
    return is_known ? out : NULL;
}

const void *sc_onnx_evaluate(sc_evaluator *e, sc_node *x) {
    static const char unknown;
    if (sc_failed(e->g) || e->depth == DEEPEST) return NULL;
    if (e->capacity < e->g->nodes.count) {
        const void **known = sc_graph_alloc(e->g, 2 * e->g->nodes.count, sizeof *known);
        if (!known) return NULL;
        for (int64_t i = 0; i < e->capacity; i++) known[i] = e->known[i];
        e->known = known;
        e->capacity = 2 * e->g->nodes.count;
    }
    if (!e->known[x->id]) {
        e->depth++;
        const void *data = computed(e, x);
        e->depth--;
        e->known[x->id] = data ? data : &unknown;
    }
    return e->known[x->id] == &unknown ? NULL : e->known[x->id];
}
