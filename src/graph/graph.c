/* graph.c: a graph's life, its first error, and the one way that a node gets into it. */
#include "graph/graph.h"

#include "base/random.h"
#include "base/unknowns.h"

#include <inttypes.h>
#include <stdio.h>

static const sc_op failure_op = {.name = "failure"};
static const sc_node placeholder = {.op = &failure_op, .type = {.dtype = SCULL_F32}};
#define PLACEHOLDER ((sc_node *)&placeholder)

scull_graph *scull_graph_new(scull_context *context) {
    if (!context) return NULL;
    const scull_host *host = sc_host_of(context);
    scull_graph *g = sc_alloc(host, 1, sizeof *g);
    if (!g) return NULL;
    g->context = context;
    g->host = g->region.host = g->text.host = host;
    g->owners = 1;
    return g;
}

void scull_graph_free(scull_graph *g) {
    if (!g || --g->owners) return;
    void *lists[] = {g->nodes.items,        g->outputs.items,  g->assignments.items,
                     g->declarations.items, g->unknowns.items, g->twins.items,
                     g->dropouts.items,     g->imports.items,  g->named.items,
                     g->loss_terms.items};
    for (int64_t i = 0; i < g->imports.count; i++)
        g->imports.items[i]->release(g->imports.items[i]);
    for (int i = 0; i < SC_COUNT(lists); i++) sc_free(g->host, lists[i]);
    sc_text_clear(&g->text);
    sc_region_free(&g->region);
    sc_free(g->host, g);
}

scull_status scull_graph_status(scull_graph *g) {
    if (!g) return SCULL_ERR_MEMORY;
    return g->status ? sc_fail(g->host, g->status, "%s", g->message) : SCULL_OK;
}

sc_node *sc_refuse(scull_graph *g, scull_status status, const char *format, ...) {
    if (sc_failed(g)) return PLACEHOLDER;
    va_list args;
    va_start(args, format);
    vsnprintf(g->message, sizeof g->message, format, args);
    va_end(args);
    g->status = status;
    return PLACEHOLDER;
}

bool sc_adopt(scull_graph *g, scull_status status) {
    if (status != SCULL_OK) sc_refuse(g, status, "%s", g->host->message);
    return status == SCULL_OK;
}

bool sc_graph_reserve(scull_graph *g, void *items, int64_t *capacity, int64_t needed, size_t size) {
    return !sc_failed(g) &&
           (sc_reserve(g->host, items, capacity, needed, size) || sc_adopt(g, SCULL_ERR_MEMORY));
}

void *sc_graph_alloc(scull_graph *g, int64_t count, size_t size) {
    if (sc_failed(g)) return NULL;
    void *memory = sc_region_alloc(&g->region, (size_t)count, size);
    if (!memory) sc_adopt(g, SCULL_ERR_MEMORY);
    return memory;
}

bool sc_shapes_fit(const scull_operand *a, const scull_operand *b) {
    for (int32_t i = 0; i < a->rank; i++)
        if (!sc_dims_fit(a->shape[i], b->shape[i])) return false;
    return a->rank == b->rank;
}

bool sc_shape_is_known(const scull_operand *t) {
    for (int32_t i = 0; i < t->rank; i++)
        if (t->shape[i] < 0) return false;
    return true;
}

sc_node *sc_checked(scull_graph *g, const char *op, sc_node *x) {
    if (sc_failed(g)) return PLACEHOLDER;
    if (x && x->graph == g) return x;
    return sc_refuse(g, SCULL_ERR_USAGE, "%s: an operand is %s; pass a value of this graph", op,
                     x ? "from another graph" : "NULL");
}

int32_t sc_checked_axis(scull_graph *g, const char *op, const sc_node *x, int32_t axis) {
    int32_t rank = x->type.rank;
    if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
    sc_refuse(g, SCULL_ERR_SHAPE, "%s: %s has no axis %d, since its rank is %d", op,
              sc_describe(x).chars, axis, rank);
    return 0;
}

/* The name of the unknown that `dim` is a multiple of, or NULL. */
static const char *unknown_factor(const scull_graph *g, int64_t dim) {
    for (int64_t i = 0; i < g->unknowns.count; i++)
        if (dim % sc_unknown_dim(i) == 0) return g->unknowns.items[i].name;
    return NULL;
}

static void refuse_dim(scull_graph *g, const char *op, int32_t axis, int64_t dim) {
    const char *name = unknown_factor(g, dim);
    if (g->unknowns.count && dim != SCULL_INFER)
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "%s: axis %d is negative, as if computed from %s%.100s%s, which is unknown until "
                  "inputs are written; give an unknown as it is, or let scull_reshape find the "
                  "dimension with SCULL_INFER (-1)",
                  op, axis, name ? "the dimension '" : "a dimension", name ? name : "",
                  name ? "'" : "");
    sc_refuse(g, SCULL_ERR_SHAPE,
              "%s: axis %d has size %" PRId64
              "; give 0 or more, or a named unknown (scull_unknown in C)",
              op, axis, dim);
}

scull_operand sc_checked_type(scull_graph *g, const char *op, scull_dtype dtype, int32_t rank,
                              const int64_t *shape, bool may_infer) {
    if (!scull_dtype_name(dtype))
        sc_refuse(g, SCULL_ERR_TYPE, "%s: 0x%x is no type; use a scull_dtype such as SCULL_F32", op,
                  (unsigned)dtype);
    if (rank < 0 || rank > SCULL_MAX_RANK || (rank && !shape))
        return sc_refuse(g, SCULL_ERR_SHAPE,
                         "%s: the rank is %d%s, but 0 to %d dimensions are needed", op, rank,
                         shape ? "" : " and the shape NULL", SCULL_MAX_RANK)
            ->type;
    for (int32_t i = 0; i < rank && !sc_failed(g); i++)
        if (shape[i] < 0 && !sc_is_unknown(shape[i], g->unknowns.count) &&
            !(shape[i] == SCULL_INFER && may_infer))
            refuse_dim(g, op, i, shape[i]);
    return sc_failed(g) ? placeholder.type : sc_dense(dtype, rank, shape);
}

bool sc_checked_name(scull_graph *g, const char *op, const char *name) {
    if (!name || !*name) sc_refuse(g, SCULL_ERR_USAGE, "%s: the name is empty; give one", op);
    return !sc_failed(g);
}

static uint64_t hash_of(const sc_node *n) {
    uint64_t hash = sc_hash_mix((uintptr_t)n->op, sc_f64_bits(n->attrs.real) ^ n->type.dtype);
    for (int32_t i = 0; i < n->input_count; i++) hash = sc_hash_mix(hash, (uint64_t)n->in[i]->id);
    for (int32_t i = 0; i < n->type.rank; i++) hash = sc_hash_mix(hash, (uint64_t)n->type.shape[i]);
    for (int i = 0; i < SC_MAX_INTS; i++) hash = sc_hash_mix(hash, (uint64_t)n->attrs.ints[i]);
    return hash;
}

static bool are_twins(const sc_node *a, const sc_node *b) {
    return a->op == b->op && a->is_repeat == b->is_repeat && a->input_count == b->input_count &&
           a->type.dtype == b->type.dtype && sc_same_shape(&a->type, &b->type) &&
           sc_f64_bits(a->attrs.real) == sc_f64_bits(b->attrs.real) &&
           !memcmp(a->attrs.ints, b->attrs.ints, sizeof a->attrs.ints) &&
           !memcmp(a->in, b->in, (size_t)a->input_count * sizeof(sc_node *));
}

/* Where n's twin is in the table, or else where n belongs. The first places to try go by its newest
 * input, which keeps most searches of a large graph within the cache. */
static sc_twin *twin_place(scull_graph *g, const sc_node *n) {
    enum { NEAR = 2 };
    uint32_t hash = (uint32_t)hash_of(n);
    uint64_t newest = 0;
    for (int32_t i = 0; i < n->input_count; i++)
        newest = (uint64_t)sc_max((int64_t)newest, n->in[i]->id);
    for (uint64_t probe = 0;; probe++) {
        uint64_t at = probe + (probe < NEAR ? NEAR * newest : hash);
        sc_twin *place = &g->twins.items[at % (uint64_t)g->twins.capacity];
        if (!place->next_id) place->hash = hash;
        if (!place->next_id ||
            (place->hash == hash && are_twins(g->nodes.items[place->next_id - 1], n)))
            return place;
    }
}

static bool reserve_twin(scull_graph *g) {
    if (2 * g->nodes.count < g->twins.capacity) return true;
    if (!sc_graph_reserve(g, &g->twins.items, &g->twins.capacity, 4 * g->nodes.count + 256,
                          sizeof(sc_twin)))
        return false;
    memset(g->twins.items, 0, (size_t)g->twins.capacity * sizeof(sc_twin));
    for (int64_t i = 0; i < g->nodes.count; i++)
        twin_place(g, g->nodes.items[i])->next_id = (int32_t)i + 1;
    return true;
}

static sc_node *keep(scull_graph *g, const sc_node *draft) {
    size_t inputs_size = (size_t)draft->input_count * sizeof(sc_node *);
    size_t name_size = draft->name ? strlen(draft->name) + 1 : 0;
    sc_node *n = sc_graph_alloc(g, 1, sizeof *n + inputs_size + name_size);
    if (!n) return PLACEHOLDER;
    *n = *draft;
    n->id = (int32_t)g->nodes.count;
    n->in = memcpy(n + 1, draft->in, inputs_size);
    if (draft->name) n->name = memcpy((char *)(n + 1) + inputs_size, draft->name, name_size);
    if (n->op->kind == SC_VARIABLE && n->name) n->source = n;
    for (int32_t i = 0; i < n->input_count && !n->source; i++) n->source = n->in[i]->source;
    for (int32_t i = 0; i < n->type.rank; i++)
        if (n->type.shape[i] == SCULL_INFER && SC_APPEND(g, g->unknowns, (sc_unknown){.source = n}))
            n->type.shape[i] = sc_unknown_dim(g->unknowns.count - 1);
    return SC_APPEND(g, g->nodes, n) ? n : PLACEHOLDER;
}

static bool is_replaced_by_parts(const scull_graph *g, const sc_node *n) {
    if (n->op->kind == SC_MACRO) return g->expands_macros;
    if (n->op->kind == SC_COMPOSITE) return g->expands_composites;
    return n->op->decompose && g->must_decompose && g->must_decompose(g->must_decompose_user, n);
}

static sc_node *parts_of(scull_graph *g, const sc_node *n) {
    bool repeats = g->repeats;
    g->repeats = n->is_repeat;
    sc_node *parts = n->op->decompose(g, n);
    g->repeats = repeats;
    return parts;
}

sc_node *sc_add_request(scull_graph *g, const sc_request *request) {
    if (sc_failed(g)) return PLACEHOLDER;
    const sc_op *op = request->op;
    sc_node draft = {.op = op,
                     .graph = g,
                     .in = (sc_node **)request->in,
                     .type_requested = request->type != NULL,
                     .is_repeat = request->is_repeat || g->repeats,
                     .attrs = request->attrs,
                     .name = request->name};
    while (draft.input_count < SC_MAX_INPUTS && draft.in[draft.input_count]) draft.input_count++;

    draft.type = request->type ? *request->type : (draft.in[0] ? draft.in[0] : PLACEHOLDER)->type;
    if (op->shape && sc_size_is_sane(&draft.type)) op->shape(g, &draft);
    if (!sc_size_is_sane(&draft.type))
        sc_refuse(g, SCULL_ERR_SHAPE, "%s: its result, %s, would have more than 2^56 elements",
                  op->name, sc_text_of(&draft.type).chars);
    if (sc_failed(g)) return PLACEHOLDER;
    if (op->kind != SC_VARIABLE)
        draft.type = sc_dense(draft.type.dtype, draft.type.rank, draft.type.shape);

    if (is_replaced_by_parts(g, &draft)) return parts_of(g, &draft);
    sc_node *simpler = g->optimizes && op->simplify ? op->simplify(g, &draft) : NULL;
    if (simpler) return simpler;
    if (!g->merges) return keep(g, &draft);
    if (!reserve_twin(g)) return PLACEHOLDER;
    sc_twin *place = twin_place(g, &draft);
    if (place->next_id) return g->nodes.items[place->next_id - 1];
    sc_node *n = keep(g, &draft);
    if (!sc_failed(g)) place->next_id = n->id + 1;
    return n;
}
