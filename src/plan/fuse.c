/* fuse.c: decides which values reach memory, and which are computed in one kernel.
 *
 * 1. Walking backward, an elementwise value is inlined into its only reader. With several readers
 *    it is computed again in each if that is cheap, and else becomes a root: a value in memory.
 * 2. Walking forward, each root and what is inlined into it joins an earlier kernel over the same
 *    space where it can. That gives anchors their epilogues, and reads shared inputs once.
 *    On a device that reduces rows, a kernel that does so also takes in the readers of its results.
 */
#include "plan/planner.h"

#include <stdlib.h>

enum {
    NONE = -1,
    MANY = -2,
    LARGEST_GROUP = 48, /* nodes and their reads; leaves room for what is computed again */
    LONGEST_REPEAT = 4, /* cheap ops in a row that may be computed again */
    SMALL_SPACE = 4096, /* elements; such kernels run as early as they can */
    SMALL_SPACE_ON_GPU = 1 << 16,
    /* One team of threads takes a whole row, so there must be enough rows, or short ones. */
    FEWEST_LONG_ROWS = 64,
    NEAR = 2 /* large kernels that work may move ahead of, with no other gain */
};

/* The work for one or more roots. Its number is the id of a node. */
typedef struct cluster {
    int32_t leader; /* the cluster that it has joined, or itself */
    int32_t size, first_root, last_root;
    bool only_stores, may_merge, no_anchor, no_rows;
    bool reduces_rows; /* on a device that can read the result in the same kernel */
    bool is_by_rows;   /* and it needs that */
    bool reduces;      /* in any other way */
    uint32_t reduced_axes;
    const sc_node *anchor, *model; /* the model has the shape and the order of the space */
    int64_t position;              /* kernels run in the order of this */
    int32_t large_before;          /* how many large kernels were placed before it */
    int32_t last_large;            /* the last of those, or NONE */
} cluster;

typedef struct node_notes {
    int32_t reader;       /* the cluster that reads it, NONE or MANY */
    int32_t last_use;     /* id */
    int32_t last_reducer; /* the latest cluster that reads it in order to reduce, or NONE */
    int32_t visited_by, use_count;
    int32_t repeat_cost; /* ops to compute it again from at most one large read; 0: not possible */
    bool reads_nothing;  /* it comes from constants, indexes and random numbers alone */
    bool must_be_stored;
} node_notes;

typedef struct fuser {
    sc_planner *p;
    bool reduces_rows, is_bound_by_memory; /* the device */
    sc_node **nodes;
    int32_t count, large_count, last_large, last_store;
    cluster *clusters;
    node_notes *notes;
} fuser;

static bool is_store(const sc_node *n) { return n->op == &sc_op_store; }
static bool is_scalar(const sc_node *n) { return n->op->kind == SC_SCALAR; }

/* On a GPU it takes in a batch's values for each token, so that what the gradient of a loss needs
 * of them is there before the logits are. */
static bool is_small(const fuser *f, const cluster *c) {
    bool is_on_gpu = f->is_bound_by_memory && !c->only_stores;
    return !c->anchor &&
           sc_elements(&c->model->type) <= (is_on_gpu ? SMALL_SPACE_ON_GPU : SMALL_SPACE);
}

/* ---- Rows, which lie along the last axis ---- */

static int64_t row_length(const sc_node *n) {
    return n->type.rank ? n->type.shape[n->type.rank - 1] : 1;
}

static bool has_same_rows(const sc_node *a, const sc_node *b) {
    return a->type.rank && a->type.rank == b->type.rank &&
           !memcmp(a->type.shape, b->type.shape, (size_t)(a->type.rank - 1) * sizeof(int64_t));
}

bool sc_reduces_last_axis(const sc_node *n) {
    return n->op->kind == SC_REDUCE && has_same_rows(n, n->in[0]) && row_length(n) == 1 &&
           row_length(n->in[0]) > 1;
}

static bool is_row_reduction(const fuser *f, const sc_node *n) {
    return f->reduces_rows && sc_reduces_last_axis(n) &&
           n->in[0]->type.strides[n->type.rank - 1] == 1 && sc_elements(&n->type) &&
           (row_length(n->in[0]) <= SCULL_MAX_ROW || sc_elements(&n->type) >= FEWEST_LONG_ROWS);
}

/* Whether it reduces in no way that a program by rows cannot: along all other axes, if at all. */
static bool can_fuse_rows(const cluster *c) {
    const scull_operand *space = &c->model->type;
    return !c->no_rows &&
           (!c->reduces || (row_length(c->model) > 1 && row_length(c->model) <= SCULL_MAX_ROW &&
                            !(c->reduced_axes >> (space->rank - 1) & 1) &&
                            sc_count_over(space, ~c->reduced_axes) == row_length(c->model)));
}

/* ---- Choosing roots ---- */

static int32_t leader_of(fuser *f, int32_t c) {
    while (f->clusters[c].leader != c) c = f->clusters[c].leader;
    return c;
}

static bool reads_in_step(const sc_node *n, const sc_node *x) {
    return n->op->kind == SC_REDUCE || (is_scalar(n) && sc_same_shape(&n->type, &x->type));
}

static void note_needs(fuser *f) {
    sc_planner *p = f->p;
    for (int32_t id = 0; id < f->count; id++) {
        const sc_node *n = f->nodes[id];
        node_notes *note = &f->notes[id];
        *note = (node_notes){NONE, id, NONE, NONE, 0, 0, is_scalar(n) && !is_store(n), false};
        note->must_be_stored = p->restrictions[id].no_inlining || n->op == &sc_op_kept ||
                               (p->target->flags & SCULL_NO_OPTIMIZATION && n->op != &sc_op_fill);
        p->nodes[id] = (sc_node_plan){.group = NONE, .next_root = NONE, .base = n, .block = NONE};
        for (int32_t i = 0; i < n->input_count; i++) {
            node_notes *input = &f->notes[n->in[i]->id];
            input->last_use = id;
            input->use_count++;
            if (n->op->opcode != SCULL_OP_RANDOM && !input->reads_nothing)
                note->reads_nothing = false;
            bool inlines = reads_in_step(n, n->in[i]) || (is_scalar(n) && input->reads_nothing);
            if (!inlines || p->restrictions[id].deferred) input->must_be_stored = true;
        }
        if (n->op->kind == SC_VARIABLE || is_store(n)) p->nodes[id].offset = n->attrs.ints[1];
        if (n->op->kind != SC_VIEW) continue;
        int64_t strides[SCULL_MAX_RANK];
        p->nodes[id] = p->nodes[n->in[0]->id];
        n->op->view(n, &n->in[0]->type, strides, &p->nodes[id].offset);
    }
}

static int32_t repeat_cost(const fuser *f, const sc_node *n) {
    if (!is_scalar(n) || is_store(n)) return 0;
    if (!n->input_count || n->op->opcode == SCULL_OP_RANDOM) return 1;
    int32_t cost = n->op->cheap, large_reads = 0;
    for (int32_t i = 0; i < n->input_count && cost; i++) {
        const sc_node *x = n->in[i];
        const node_notes *note = &f->notes[x->id];
        if (x->op == &sc_op_fill || !reads_in_step(n, x) || (i && x == n->in[0])) continue;
        /* A bias is better added once, in the epilogue. */
        if (n->op->opcode == SCULL_OP_ADD && x->op->kind == SC_ANCHOR && note->use_count == 1)
            return 0;
        bool in_memory = !is_scalar(x) || note->must_be_stored;
        if (!in_memory && !note->repeat_cost) return 0;
        if (!in_memory) cost += note->repeat_cost;
        if (note->reads_nothing) continue;
        if (++large_reads > 1 || sc_dtype_bytes(x->type.dtype) > sc_dtype_bytes(n->type.dtype))
            return 0;
    }
    return cost <= LONGEST_REPEAT ? cost : 0;
}

static void join(fuser *f, int32_t into, int32_t other) {
    cluster *a = &f->clusters[into], *b = &f->clusters[other];
    b->leader = into;
    a->size += b->size;
    a->only_stores = a->only_stores && b->only_stores;
    a->no_anchor = a->no_anchor || b->no_anchor;
    a->no_rows = a->no_rows || b->no_rows;
    a->reduces_rows = a->reduces_rows || b->reduces_rows;
    if (b->reduces) a->reduces = true, a->reduced_axes = b->reduced_axes;
    f->p->nodes[a->last_root].next_root = b->first_root;
    a->last_root = b->last_root;
}

static const scull_kernel_entry *entry_of(const fuser *f, const sc_node *anchor,
                                          const sc_node *model) {
    return sc_find_kernel(f->p->target, anchor, model->type.dtype);
}

static bool may_share_a_kernel(const fuser *f, const cluster *a, const cluster *b, int32_t size) {
    return a->may_merge && b->may_merge && !b->anchor && a->size + b->size <= size &&
           (!a->reduces || !b->reduces || a->reduced_axes == b->reduced_axes) &&
           (!a->anchor || (!b->no_anchor && entry_of(f, a->anchor, a->model)->takes_program));
}

static bool can_join(const fuser *f, const cluster *a, const cluster *b) {
    return may_share_a_kernel(f, a, b, LARGEST_GROUP) && !a->is_by_rows &&
           sc_same_shape(&a->model->type, &b->model->type) &&
           !((a->reduces_rows || b->reduces_rows) && (a->reduces || b->reduces));
}

/* b may also have one value for each of a's rows. */
static bool can_join_by_rows(const fuser *f, const cluster *a, const cluster *b) {
    return may_share_a_kernel(f, a, b, 2 * LARGEST_GROUP) && (a->reduces_rows || b->reduces_rows) &&
           has_same_rows(a->model, b->model) &&
           (row_length(b->model) == row_length(a->model) || row_length(b->model) == 1) &&
           can_fuse_rows(a) && can_fuse_rows(b);
}

/* Stores that share a value become one cluster, so that the value needs no memory. Nothing reads a
 * store, so the earlier can always wait for the later. */
static void note_reader(fuser *f, const sc_node *x, int32_t reader) {
    int32_t *known = &f->notes[x->id].reader;
    if (*known == NONE || *known == MANY || reader == MANY) {
        *known = *known == NONE ? reader : MANY;
        return;
    }
    int32_t a = leader_of(f, *known), b = leader_of(f, reader);
    if (a == b) return;
    if (is_scalar(x) && !f->notes[x->id].reads_nothing && !f->notes[x->id].must_be_stored &&
        f->clusters[a].only_stores && f->clusters[b].only_stores &&
        can_join(f, &f->clusters[a], &f->clusters[b]))
        join(f, (int32_t)sc_max(a, b), (int32_t)sc_min(a, b));
    else
        *known = MANY;
}

/* The CPU has no programs by rows. */
static bool is_left_to_cpu(const fuser *f, const sc_node *n) {
    const sc_node *anchor = n->op->kind == SC_ANCHOR ? n : NULL;
    return f->reduces_rows && sc_falls_back(f->p->target, entry_of(f, anchor, n));
}

static int32_t start_cluster(fuser *f, const sc_node *n) {
    const sc_restrictions *r = &f->p->restrictions[n->id];
    bool reduces_rows = is_row_reduction(f, n), reduces = n->op->kind == SC_REDUCE && !reduces_rows;
    f->p->nodes[n->id].is_root = true;
    f->clusters[n->id] = (cluster){.leader = n->id,
                                   .first_root = n->id,
                                   .last_root = n->id,
                                   .only_stores = is_store(n),
                                   .may_merge = !r->no_merging && !r->deferred &&
                                                !(f->p->target->flags & SCULL_NO_OPTIMIZATION),
                                   .no_anchor = r->no_anchor,
                                   .no_rows = r->no_rows || is_store(n) || is_left_to_cpu(f, n),
                                   .reduces_rows = reduces_rows,
                                   .reduces = reduces,
                                   .reduced_axes = reduces ? (uint32_t)n->attrs.ints[0] : 0,
                                   .anchor = n->op->kind == SC_ANCHOR ? n : NULL,
                                   .model = n->op->kind == SC_REDUCE ? n->in[0] : n};
    return n->id;
}

/* An anchor that takes no program writes its variable itself, and the store vanishes. */
static bool is_written_by_anchor(fuser *f, const sc_node *store) {
    const sc_node *x = store->in[0];
    if (x->op->kind != SC_ANCHOR || f->p->restrictions[store->id].deferred ||
        f->p->nodes[x->id].home || entry_of(f, x, x)->takes_program ||
        !sc_same_layout(&x->type, &store->type))
        return false;
    f->p->nodes[x->id].home = store;
    return true;
}

static void choose_roots(fuser *f) {
    for (int32_t id = f->count - 1; id >= 0; id--) {
        const sc_node *n = f->nodes[id];
        const node_notes *note = &f->notes[id];
        if (n->op->kind == SC_VARIABLE || n->op->kind == SC_VIEW) continue;
        if (is_store(n) && is_written_by_anchor(f, n)) continue;
        bool may_inline = is_scalar(n) && !is_store(n) && !note->must_be_stored;
        int32_t reader = note->reader >= 0 ? leader_of(f, note->reader) : MANY;
        if (reader >= 0 && f->clusters[reader].size >= LARGEST_GROUP) reader = MANY;
        if (!may_inline || (reader == MANY && !note->repeat_cost)) reader = start_cluster(f, n);
        if (reader >= 0 && n->op != &sc_op_fill) f->clusters[reader].size += 1 + n->input_count / 2;
        for (int32_t i = 0; i < n->input_count; i++) note_reader(f, n->in[i], reader);
    }
}

/* ---- Placing clusters ---- */

static bool has_reduction(const cluster *c) { return c->reduces || c->reduces_rows; }

/* What a cluster reads from memory. */
typedef struct reads {
    int32_t self;
    int32_t latest;      /* the last of the clusters that it waits for, or NONE */
    bool latest_in_step; /* each element of that one's is read just where it is computed */
    bool latest_by_rows; /* or at least within its own row */
    bool frees_latest;   /* it is the last reader of one of them */
    int32_t sibling;     /* a reducing cluster that reads one of the same values, or NONE */
} reads;

static void note_read(fuser *f, reads *r, const sc_node *n, const sc_node *x) {
    node_notes *note = &f->notes[x->id];
    const cluster *self = &f->clusters[r->self];
    if ((has_reduction(self) || self->only_stores) && reads_in_step(n, x)) {
        if (note->last_reducer != r->self && note->last_reducer > r->sibling)
            r->sibling = note->last_reducer;
        if (has_reduction(self)) note->last_reducer = r->self;
    }
    const sc_node *base = f->p->nodes[x->id].base;
    if (base->op->kind == SC_VARIABLE) return;
    int32_t source = leader_of(f, base->id);
    if (r->latest == NONE || f->clusters[source].position > f->clusters[r->latest].position)
        r->latest = source, r->latest_in_step = r->latest_by_rows = true, r->frees_latest = false;
    if (source != r->latest) return;
    if (x != base || !reads_in_step(n, x) || x->op->kind == SC_REDUCE) r->latest_in_step = false;
    if (x != base || (x->op->kind == SC_REDUCE && !is_row_reduction(f, x)))
        r->latest_by_rows = false;
    if (note->last_use == n->id) r->frees_latest = true;
}

static void find_reads(fuser *f, reads *r, const sc_node *n) {
    for (int32_t i = 0; i < n->input_count; i++) {
        const sc_node *x = n->in[i];
        if (x->op == &sc_op_fill && n->op->kind != SC_ANCHOR) continue;
        if (!is_scalar(x) || f->p->nodes[x->id].is_root) {
            note_read(f, r, n, x);
        } else if (f->notes[x->id].visited_by != r->self) {
            f->notes[x->id].visited_by = r->self;
            find_reads(f, r, x);
        }
    }
}

static bool try_joining(fuser *f, const reads *r, int32_t candidate) {
    if (candidate == NONE) return false;
    candidate = leader_of(f, candidate);
    cluster *earlier = &f->clusters[candidate], *self = &f->clusters[r->self];
    bool is_latest = candidate == r->latest;
    if (!is_latest && r->latest != NONE && earlier->position <= f->clusters[r->latest].position)
        return false;
    if ((is_latest && !r->latest_in_step) || !can_join(f, earlier, self)) {
        if ((is_latest && !r->latest_by_rows) || !can_join_by_rows(f, earlier, self)) return false;
        earlier->is_by_rows = true;
    }
    join(f, candidate, r->self);
    return true;
}

/* A repeat comes just before its readers, which can then follow it into that kernel. */
static bool try_joining_a_recent(fuser *f, const reads *r) {
    int32_t candidate = f->last_large;
    for (int i = 0; i <= NEAR && candidate != NONE;
         i++, candidate = f->clusters[candidate].last_large)
        if (try_joining(f, r, candidate)) return true;
    return false;
}

static void place_cluster(fuser *f, int32_t self) {
    cluster *c = &f->clusters[self];
    reads r = {.self = self, .latest = NONE, .sibling = NONE};
    for (int32_t root = c->first_root; root != NONE; root = f->p->nodes[root].next_root)
        find_reads(f, &r, f->nodes[root]);

    /* Moving work earlier makes its result live longer, so there must be a gain. */
    bool small = is_small(f, c);
    bool gains =
        r.latest != NONE &&
        (c->only_stores ? !small
                        : small || has_reduction(c) || (r.frees_latest && !c->model->is_repeat) ||
                              f->large_count - f->clusters[r.latest].large_before <= NEAR);
    if (try_joining(f, &r, gains ? r.latest : NONE) || try_joining(f, &r, r.sibling)) return;
    if (c->model->is_repeat && f->is_bound_by_memory && try_joining_a_recent(f, &r)) return;
    if (c->only_stores && small && try_joining(f, &r, f->last_store)) return;

    /* The high half is that of the last large kernel at or before it. */
    int64_t after = r.latest == NONE ? 0 : f->clusters[r.latest].position >> 32;
    int64_t own = f->p->restrictions[self].deferred ? f->count + self : self;
    c->position = (small && !c->only_stores ? after : own + 1) << 32 | self;
    c->large_before = f->large_count;
    f->large_count += !small;
    c->last_large = f->last_large;
    if (!small) f->last_large = self;
    if (c->only_stores) f->last_store = self;
}

static int by_position(const void *a, const void *b) {
    int64_t first = (*(cluster *const *)a)->position, second = (*(cluster *const *)b)->position;
    return (first > second) - (first < second);
}

static void list_groups(fuser *f, cluster **ordered) {
    sc_planner *p = f->p;
    qsort(ordered, (size_t)p->group_count, sizeof(cluster *), by_position);
    for (int32_t i = 0; i < p->group_count; i++) {
        const cluster *c = ordered[i];
        sc_group *group = &p->groups[i];
        int32_t order[SCULL_MAX_RANK];
        *group = (sc_group){c->anchor,      entry_of(f, c->anchor, c->model),
                            c->model->type, c->reduced_axes,
                            c->first_root,  c->is_by_rows};
        if (c->reduces_rows && !c->is_by_rows) group->reduced_axes = 1u << (group->space.rank - 1);
        sc_stride_order(&group->space, order);
        sc_lay_out(&group->space, order);
        for (int32_t root = c->first_root; root != NONE; root = p->nodes[root].next_root)
            p->nodes[root].group = i;
    }
}

void sc_fuse(sc_planner *p) {
    int32_t count = (int32_t)p->g->nodes.count;
    fuser f = {.p = p,
               .reduces_rows = p->target->traits & SCULL_REDUCES_ROWS,
               .is_bound_by_memory = p->target->traits & SCULL_BOUND_BY_MEMORY,
               .nodes = p->g->nodes.items,
               .count = count,
               .last_large = NONE,
               .last_store = NONE};
    f.clusters = sc_planner_alloc(p, &p->scratch, count, sizeof *f.clusters);
    f.notes = sc_planner_alloc(p, &p->scratch, count, sizeof *f.notes);
    p->nodes = sc_planner_alloc(p, &p->scratch, count, sizeof *p->nodes);
    cluster **ordered = sc_planner_alloc(p, &p->scratch, count, sizeof(cluster *));
    if (sc_failed(p->g)) return;

    note_needs(&f);
    for (int32_t id = 0; id < count; id++) f.notes[id].repeat_cost = repeat_cost(&f, f.nodes[id]);
    choose_roots(&f);
    p->group_count = 0;
    for (int32_t id = 0; id < count; id++) {
        if (!p->nodes[id].is_root || f.clusters[id].leader != id) continue;
        place_cluster(&f, id);
        if (f.clusters[id].leader == id) ordered[p->group_count++] = &f.clusters[id];
    }
    p->groups = sc_planner_alloc(p, &p->scratch, p->group_count, sizeof *p->groups);
    if (p->groups) list_groups(&f, ordered);
}
