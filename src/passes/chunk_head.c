/* chunk_head.c: a frozen head and its cross-entropy, a few rows at a time. Each chunk of logits
 * gives its losses and its gradient at once, and is then dead, so the whole matrix never exists.
 * Outside training any head is frozen, and a chunk gives only its losses. */
#include "passes/passes.h"

enum { CHUNK_ROWS = 144, CHUNK_ROWS_ON_GPU = 2048 }; /* each chunk reads the whole head twice */
enum { LOSSES, HIDDEN, SLOPES };

/* The losses, whose gradient in each row of HIDDEN is that row of SLOPES. */
static void known_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *each = sc_reshape(g, dy, sc_elements(&dy->type), 1);
    dx[HIDDEN] = sc_reshape_as(g, scull_mul(g, n->in[SLOPES], each), &n->in[HIDDEN]->type);
}

static sc_node *just_losses(scull_graph *g, const sc_node *n) {
    (void)g;
    return n->in[LOSSES];
}

static const sc_op known_gradient_op = {
    .name = "losses_with_gradient", .gradient = known_gradient, .decompose = just_losses};

typedef struct chunker {
    const sc_binding *binding;
    int32_t *readers; /* for each old node */
} chunker;

static int64_t chunk_rows(const chunker *c) {
    return c->binding->target->device->host_memory ? CHUNK_ROWS : CHUNK_ROWS_ON_GPU;
}

static void mark(sc_rewriting *self, const sc_node *old) {
    for (int32_t i = 0; i < old->input_count; i++) {
        self->needed[old->in[i]->id] = true;
        ((chunker *)self->user)->readers[old->in[i]->id]++;
    }
}

/* The product that only this loss reads, or NULL. */
static const sc_node *logits_of(const chunker *c, const sc_node *loss) {
    if (!sc_is_cross_entropy_of_rows(loss)) return NULL;
    const sc_node *x = loss->in[0];
    while (x->op == &sc_op_widen && c->readers[x->id] <= 1) x = x->in[0];
    return sc_is_padded_matmul(x) && c->readers[x->id] <= 1 ? x : NULL;
}

static bool is_frozen_head(const chunker *c, const sc_node *loss) {
    const sc_node *logits = logits_of(c, loss);
    if (!logits || sc_elements(&loss->type) <= chunk_rows(c)) return false;
    if (!c->binding->training) return true;
    bool is_flipped;
    int64_t index = sc_matrix_behind(logits->in[1], &is_flipped);
    return index >= 0 && index < c->binding->declaration_count &&
           !c->binding->declarations[index].has_gradient;
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    scull_graph *g = self->to;
    if (!is_frozen_head(self->user, old)) return sc_add_request(g, like);
    sc_node *const *factors = logits_of(self->user, old)->in;
    sc_node *hidden = self->counterparts[factors[0]->id],
            *head = self->counterparts[factors[1]->id];
    int64_t rows = sc_elements(&old->type), each = chunk_rows(self->user);
    int64_t chunks = sc_ceil_div(rows, each);
    sc_node **losses = sc_graph_alloc(g, 2 * chunks, sizeof(sc_node *));
    if (!losses) return like->in[0];
    sc_node *matrix = sc_reshape(g, hidden, rows, head->type.shape[0]), **slopes = losses + chunks;
    sc_node *labels = sc_reshape(g, like->in[1], rows);
    const sc_binding *binding = ((chunker *)self->user)->binding;
    bool is_narrow = binding->precision == SCULL_BF16 && head->type.dtype == SCULL_F32;
    for (int64_t i = 0, first = 0; i < chunks && !sc_failed(g); i++, first += each) {
        int64_t end = sc_min(first + each, rows);
        sc_node *logits = sc_padded_matmul(g, scull_slice(g, matrix, 0, first, end, 1), head);
        sc_node *dx[SC_MAX_INPUTS];
        /* Told that they are narrow, the loss keeps no f32 copy of their powers. */
        logits = is_narrow ? scull_cast(g, logits, SCULL_BF16) : sc_widen(g, logits);
        losses[i] = scull_cross_entropy(g, logits, scull_slice(g, labels, 0, first, end, 1), 1);
        if (sc_failed(g)) return losses[i];
        if (!binding->training) continue;
        losses[i]->op->gradient(g, losses[i],
                                scull_full(g, SCULL_F32, 1, &(int64_t){end - first}, 1), dx);
        slopes[i] = sc_padded_matmul(g, is_narrow ? scull_cast(g, dx[0], SCULL_F32) : dx[0],
                                     sc_flipped(g, head));
    }
    sc_node *all = sc_reshape_as(g, scull_concat(g, chunks, losses, 0), &old->type);
    if (!binding->training) return all;
    return sc_add(g, &known_gradient_op, {all, hidden, scull_concat(g, chunks, slopes, 0)});
}

scull_graph *sc_chunk_head(scull_graph *from, sc_node **values, int64_t count,
                           const sc_binding *binding) {
    /* With no loss scale in it, much of that gradient would be too small for f16. */
    if (sc_failed(from) || !binding->declarations ||
        (binding->training && binding->precision == SCULL_F16) ||
        binding->target->flags & SCULL_NO_OPTIMIZATION)
        return from;
    chunker c = {binding, sc_graph_alloc(from, from->nodes.count, sizeof *c.readers)};
    bool may_have_one = false;
    for (int64_t id = 0; c.readers && id < from->nodes.count; id++)
        may_have_one |= is_frozen_head(&c, from->nodes.items[id]);
    if (!may_have_one) return from;
    sc_rewriting self = {scull_graph_new(from->context), from, rule, mark, .user = &c};
    if (self.to) {
        self.to->samples = from->samples;
        sc_mark_needed(&self, values, count);
        sc_rewrite_needed(&self, values, count);
    }
    scull_graph_free(from);
    return self.to;
}
