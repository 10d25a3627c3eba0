/* products.c: MatMul, Gemm and Einsum. */
#include "onnx/translate.h"

/* Devices multiply matrices of floats alone. */
static sc_node *product(scull_graph *g, sc_node *a, sc_node *b) {
    if (!sc_is_integer(a->type.dtype) || a->type.rank < 2 || b->type.rank < 2 ||
        a->type.shape[a->type.rank - 1] != b->type.shape[b->type.rank - 2])
        return scull_matmul(g, a, b);
    a = sc_insert_axis(g, a, a->type.rank);
    sc_node *terms = scull_mul(g, a, sc_insert_axis(g, b, b->type.rank - 2));
    return scull_sum(g, terms, 1, (int32_t[]){-2}, false);
}

/* Either may be a vector. */
static sc_node *any_product(scull_graph *g, sc_node *a, sc_node *b) {
    bool is_row = a->type.rank == 1, is_column = b->type.rank == 1;
    if (is_row) a = sc_insert_axis(g, a, 0);
    sc_node *y = product(g, a, is_column ? sc_insert_axis(g, b, 1) : b);
    uint32_t last = (sc_all_axes(y) + 1) / 2;
    return sc_drop_axes(g, y, (is_row ? last / 2 : 0) | (is_column ? last : 0));
}

static sc_node *matmul(scull_graph *g, sc_onnx_call *c) {
    return any_product(g, c->in[0], c->in[1]);
}

static sc_node *scaled(scull_graph *g, sc_node *x, double factor) {
    scull_dtype dtype = x->type.dtype;
    if (factor == 1) return x;
    return sc_as(g, sc_times(g, sc_is_float(dtype) ? x : sc_as(g, x, SCULL_F64), factor), dtype);
}

static sc_node *gemm(scull_graph *g, sc_onnx_call *c) {
    sc_node *a = c->in[0], *b = c->in[1];
    double beta = sc_onnx_real(c, "beta", 1);
    if (!sc_onnx_need_rank(c, b, 2, 2)) return a;
    if (sc_onnx_int(c, "transA", 0) && a->type.rank > 1) a = sc_flipped(g, a);
    if (sc_onnx_int(c, "transB", 0)) b = sc_flipped(g, b);
    sc_node *y = scaled(g, any_product(g, a, b), sc_onnx_real(c, "alpha", 1));
    if (!c->in[2] || beta == 0) return y;
    return sc_broadcast_to(g, scull_add(g, y, scaled(g, c->in[2], beta)), &y->type);
}

/* ---- Einsum: labels 0 to 51 are letters, and those up to 59 the axes of an ellipsis ---- */

enum { LETTERS = 52, LABELS = LETTERS + SCULL_MAX_RANK };

typedef struct term {
    sc_node *x;
    int count, labels[SCULL_MAX_RANK];
} term;

static uint64_t bit(int label) { return (uint64_t)1 << label; }

static uint64_t labels_of(const term *t) {
    uint64_t set = 0;
    for (int i = 0; i < t->count; i++) set |= bit(t->labels[i]);
    return set;
}

static int letter_label(char letter) {
    return letter >= 'A' && letter <= 'Z'   ? letter - 'A'
           : letter >= 'a' && letter <= 'z' ? letter - 'a' + 26
                                            : -1;
}

/* Takes a term off the equation. An ellipsis stands for `dots` axes. False if it is malformed. */
static bool parse(const char **text, int dots, term *t) {
    for (t->count = 0; **text && **text != ',' && **text != '-'; ++*text) {
        if (**text == ' ') continue;
        bool is_ellipsis = !strncmp(*text, "...", 3);
        if (t->count + (is_ellipsis ? dots : 1) > SCULL_MAX_RANK) return false;
        for (int i = dots; is_ellipsis && i > 0; i--) t->labels[t->count++] = LABELS - i;
        if (is_ellipsis)
            *text += 2;
        else if ((t->labels[t->count++] = letter_label(**text)) < 0)
            return false;
    }
    return true;
}

static void remove_axis(scull_graph *g, term *t, int axis) {
    t->x = sc_drop_axes(g, sc_sum_over(g, t->x, 1u << axis), 1u << axis);
    for (t->count--; axis < t->count; axis++) t->labels[axis] = t->labels[axis + 1];
}

/* Takes the diagonal of a repeated label, and sums over those that are not kept. */
static void simplify(scull_graph *g, term *t, uint64_t kept) {
    for (int i = SCULL_MAX_RANK - 1; i >= 0 && !sc_failed(g); i--) {
        if (i >= t->count) continue;
        int first = 0;
        while (t->labels[first] != t->labels[i]) first++;
        if (first < i) {
            sc_node *index = sc_index_along(g, &t->x->type, i);
            index = scull_equal(g, index, sc_index_along(g, &t->x->type, first));
            t->x = sc_zero_unless(g, index, t->x);
        }
        if (first < i || !(kept & bit(t->labels[i]))) remove_axis(g, t, i);
    }
}

/* As three axes, each of which merges the labels of one set. */
static sc_node *grouped(scull_graph *g, const term *t, const uint64_t sets[3]) {
    int32_t order[SCULL_MAX_RANK] = {0}, count = 0;
    int64_t shape[3] = {1, 1, 1};
    for (int set = 0; set < 3; set++)
        for (int label = 0; label < LABELS; label++)
            for (int i = 0; i < t->count; i++)
                if (t->labels[i] == label && sets[set] & bit(label))
                    order[count++] = i, shape[set] *= t->x->type.shape[i];
    return scull_reshape(g, scull_permute(g, t->x, order), 3, shape);
}

static term contracted(scull_graph *g, term a, term b, uint64_t kept, const int64_t *dims) {
    simplify(g, &a, kept | labels_of(&b));
    simplify(g, &b, kept | labels_of(&a));
    uint64_t both = labels_of(&a) & labels_of(&b), summed = both & ~kept;
    uint64_t sets[3] = {both & kept, labels_of(&a) & ~both, labels_of(&b) & ~both};
    sc_node *left = grouped(g, &a, (uint64_t[]){sets[0], sets[1], summed});
    term y = {product(g, left, grouped(g, &b, (uint64_t[]){sets[0], summed, sets[2]})), 0, {0}};
    int64_t shape[SCULL_MAX_RANK];
    int rank = 0;
    for (int set = 0; set < 3; set++)
        for (int label = 0; label < LABELS; label++)
            if (sets[set] & bit(label) && rank++ < SCULL_MAX_RANK)
                shape[y.count] = dims[label], y.labels[y.count++] = label;
    y.x = scull_reshape(g, y.x, rank, shape);
    return y;
}

/* terms: [inputs + 1], of which the last is the result's. */
static bool parse_equation(sc_onnx_call *c, term *terms) {
    const char *text = sc_onnx_text(c, "equation", "");
    int64_t count = c->node->input_count;
    int uses[LABELS] = {0}, most_dots = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *start = text;
        terms[i].x = c->in[i];
        if (!parse(&text, 0, &terms[i])) return false;
        int dots = terms[i].x->type.rank - terms[i].count;
        if (dots < 0 || !parse(&start, dots, &terms[i]) ||
            terms[i].count != terms[i].x->type.rank || (i + 1 < count && *text++ != ','))
            return false;
        most_dots = (int)sc_max(most_dots, dots);
        for (int j = 0; j < terms[i].count; j++) uses[terms[i].labels[j]]++;
    }
    term *y = &terms[count];
    if (!strncmp(text, "->", 2)) return text += 2, parse(&text, most_dots, y) && !*text;
    for (int i = -most_dots; i < LETTERS; i++) {
        if (i >= 0 && uses[i] != 1) continue;
        if (y->count == SCULL_MAX_RANK) return false;
        y->labels[y->count++] = i < 0 ? LABELS + i : i;
    }
    return !*text;
}

static sc_node *einsum(scull_graph *g, sc_onnx_call *c) {
    int64_t count = c->node->input_count, dims[LABELS];
    term *terms = sc_graph_alloc(g, count + 1, sizeof *terms);
    if (!terms ||
        !sc_onnx_need(c, parse_equation(c, terms), "its equation does not fit its inputs"))
        return sc_onnx_failed(c);
    for (int label = 0; label < LABELS; label++) dims[label] = 1;
    for (term *t = terms; t < terms + count; t++)
        for (int i = 0; i < t->count; i++)
            if (t->x->type.shape[i] != 1) dims[t->labels[i]] = t->x->type.shape[i];
    term y = {0}, *wanted = &terms[count];
    for (term *t = terms; t < wanted && !sc_failed(g); t++) {
        scull_operand full = t->x->type;
        uint64_t kept = 0;
        for (int i = 0; i < t->count; i++) full.shape[i] = dims[t->labels[i]];
        t->x = sc_broadcast_to(g, t->x, &full);
        for (const term *later = t + 1; later <= wanted; later++) kept |= labels_of(later);
        y = y.x ? contracted(g, y, *t, kept, dims) : *t;
        simplify(g, &y, kept);
    }
    if (!sc_onnx_need(c, y.count == wanted->count && labels_of(&y) == labels_of(wanted),
                      "its result repeats a label, or has one that no input has"))
        return sc_onnx_failed(c);
    int32_t order[SCULL_MAX_RANK] = {0};
    for (int i = 0; i < y.count; i++)
        while (y.labels[order[i]] != wanted->labels[i]) order[i]++;
    return scull_permute(g, y.x, order);
}

const sc_onnx_op sc_onnx_products[] = {{"MatMul", 2, 2, .rule = matmul},
                                       {"Gemm", 2, 3, "alpha,beta,transA,transB", .rule = gemm},
                                       {"Einsum", 1, SC_MANY, "equation", .rule = einsum},
                                       {0}};
