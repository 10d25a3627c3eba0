/* exchange.c: collectives between replicas, each as a start and an await. Between the two only the
 * await may read the start's result, whose memory is thus kept. Anchors run in the order of their
 * nodes, which is how every replica comes to start them in one order. */
#include "graph/ops/exchange.h"

/* A start's own id, which keeps two of equal inputs from becoming one; and the replicas. */
enum { SERIAL, REPLICAS, CAPACITY = SC_EXCHANGE_NUMBER + 1 };

static void gathered_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type.shape[0] *= n->attrs.ints[REPLICAS];
}

static void received_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type.shape[0] = n->attrs.ints[CAPACITY];
}

static const sc_op all_reduce_op = {.name = "all_reduce", .in_place = true};
static const sc_op all_gather_op = {.name = "all_gather", .shape = gathered_shape};
/* Of its result, only this replica's row has a meaning. */
static const sc_op reduce_scatter_op = {.name = "reduce_scatter", .in_place = true};
static const sc_op all_to_all_op = {.name = "all_to_all", .shape = received_shape};
/* For an all-to-all it reads what is sent too, whose memory is thus kept. */
static const sc_op await_op = {.name = "await", .in_place = true};

bool sc_starts_exchange(const sc_node *n) {
    return n->op == &all_reduce_op || n->op == &all_gather_op || n->op == &reduce_scatter_op ||
           n->op == &all_to_all_op;
}

static void start(sc_exchange *e, const sc_op *op, sc_node *x) {
    e->requests[e->request_count++] =
        sc_add(e->g, op, {x}, .attrs.ints = {e->g->nodes.count, e->replicas});
}

sc_exchange sc_exchange_begin(scull_graph *g, int64_t replicas, int64_t bucket_bytes,
                              int64_t most_values) {
    sc_exchange e = {.g = g, .replicas = replicas, .bucket_bytes = bucket_bytes};
    e.parcels = sc_graph_alloc(g, most_values, sizeof *e.parcels);
    e.requests = sc_graph_alloc(g, most_values, sizeof(sc_node *));
    e.bucket = sc_graph_alloc(g, most_values, sizeof(sc_node *));
    return e;
}

void sc_exchange_flush(sc_exchange *e) {
    if (sc_failed(e->g) || !e->bucket_count) return;
    for (int64_t i = 0; i < e->parcel_count; i++)
        if (e->parcels[i].request < 0) e->parcels[i].request = e->request_count;
    start(e, e->bucket_op, scull_concat(e->g, e->bucket_count, e->bucket, -1));
    e->bucket_count = e->bucket_elements = 0;
}

static void send_alone(sc_exchange *e, const sc_op *op, sc_node **x) {
    if (sc_failed(e->g)) return;
    e->parcels[e->parcel_count++] = (sc_parcel){x, e->request_count, -1};
    start(e, op, *x);
}

/* A bucket joins values along their last axis. That of a sum has no other. */
static void send(sc_exchange *e, const sc_op *op, sc_node **x) {
    if (sc_failed(e->g)) return;
    const scull_operand *type = &(*x)->type;
    int64_t length = op == &all_reduce_op ? sc_elements(type) : type->shape[1];
    int64_t size = sc_dtype_bytes(type->dtype) * (op == &all_reduce_op ? 1 : e->replicas);
    if (length * size >= e->bucket_bytes) {
        send_alone(e, op, x);
        return;
    }
    if (e->bucket_count && (e->bucket_op != op || e->bucket[0]->type.dtype != type->dtype))
        sc_exchange_flush(e);
    e->bucket_op = op;
    e->parcels[e->parcel_count++] = (sc_parcel){x, -1, e->bucket_elements};
    e->bucket[e->bucket_count++] = op == &all_reduce_op ? sc_reshape(e->g, *x, length) : *x;
    e->bucket_elements += length;
    if (e->bucket_elements * size >= e->bucket_bytes) sc_exchange_flush(e);
}

void sc_exchange_sum(sc_exchange *e, sc_node **x) { send(e, &all_reduce_op, x); }

void sc_exchange_sum_parts(sc_exchange *e, sc_node **x) { send(e, &reduce_scatter_op, x); }

void sc_exchange_join_parts(sc_exchange *e, sc_node **x) {
    *x = sc_reshape(e->g, *x, 1, sc_elements(&(*x)->type));
    send(e, &all_gather_op, x);
}

void sc_exchange_gather(sc_exchange *e, sc_node **x) { send_alone(e, &all_gather_op, x); }

void sc_exchange_to_owners(sc_exchange *e, sc_node **x, int64_t number, int64_t capacity) {
    if (sc_failed(e->g)) return;
    e->parcels[e->parcel_count++] = (sc_parcel){x, e->request_count, -1};
    e->requests[e->request_count++] =
        sc_add(e->g, &all_to_all_op, {*x},
               .attrs.ints = {e->g->nodes.count, e->replicas, number, capacity});
}

static sc_node *unpacked(const sc_exchange *e, const sc_parcel *p) {
    scull_graph *g = e->g;
    const scull_operand *type = &(*p->value)->type;
    sc_node *x = e->requests[p->request];
    const sc_op *op = x->in[0]->op;
    if (p->start >= 0 && op == &all_reduce_op)
        return sc_reshape_as(g, scull_slice(g, x, 0, p->start, p->start + sc_elements(type), 1),
                             type);
    if (p->start >= 0) x = scull_slice(g, x, 1, p->start, p->start + type->shape[1], 1);
    if (op != &reduce_scatter_op) return x;
    return sc_reshape(g, scull_slice(g, x, 0, e->replica, e->replica + 1, 1), type->shape[1]);
}

void sc_exchange_await(sc_exchange *e) {
    scull_graph *g = e->g;
    sc_exchange_flush(e);
    for (int64_t i = 0; i < e->request_count; i++) {
        sc_node *started = e->requests[i];
        e->requests[i] =
            sc_add(g, &await_op, {started, started->op == &all_to_all_op ? started->in[0] : NULL});
    }
    for (sc_parcel *p = e->parcels; !sc_failed(g) && p < e->parcels + e->parcel_count; p++)
        *p->value = unpacked(e, p);
}

sc_node *sc_padded_rows(scull_graph *g, sc_node *x, int64_t rows, double filler) {
    scull_operand rest = x->type;
    rest.shape[0] = rows - x->type.shape[0];
    if (rest.shape[0] <= 0) return x;
    return scull_concat(g, 2, (sc_node *[]){x, sc_fill(g, &rest, filler)}, 0);
}

void sc_exchange_rows(sc_exchange *e, sc_rows *rows, int64_t capacity) {
    rows->ids = sc_padded_rows(e->g, rows->ids, capacity, -1);
    rows->values = sc_padded_rows(e->g, rows->values, capacity, 0);
    sc_exchange_gather(e, &rows->ids);
    sc_exchange_gather(e, &rows->values);
}
