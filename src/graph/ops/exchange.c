/* exchange.c: collectives between replicas, each as a start and an await. Between the two only the
 * await may read the start's result, whose memory is thus kept. Anchors run in the order of their
 * nodes, which is how every replica comes to start them in one order. */
#include "graph/ops/exchange.h"

/* A start's own id, which keeps two of equal inputs from becoming one; and the replicas. */
enum { SERIAL, REPLICAS };

static void gathered_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type.shape[0] *= n->attrs.ints[REPLICAS];
}

static const sc_op all_reduce_op = {.name = "all_reduce", .in_place = true};
static const sc_op all_gather_op = {.name = "all_gather", .shape = gathered_shape};
static const sc_op await_op = {.name = "await", .in_place = true};

bool sc_starts_exchange(const sc_node *n) {
    return n->op == &all_reduce_op || n->op == &all_gather_op;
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
    start(e, &all_reduce_op, scull_concat(e->g, e->bucket_count, e->bucket, 0));
    e->bucket_count = e->bucket_elements = 0;
}

static void send_alone(sc_exchange *e, const sc_op *op, sc_node **x) {
    if (sc_failed(e->g)) return;
    e->parcels[e->parcel_count++] = (sc_parcel){x, e->request_count, -1};
    start(e, op, *x);
}

void sc_exchange_sum(sc_exchange *e, sc_node **x) {
    const scull_operand *type = &(*x)->type;
    if (sc_failed(e->g) || sc_bytes(type) >= e->bucket_bytes) {
        send_alone(e, &all_reduce_op, x);
        return;
    }
    if (e->bucket_count && e->bucket[0]->type.dtype != type->dtype) sc_exchange_flush(e);
    e->parcels[e->parcel_count++] = (sc_parcel){x, -1, e->bucket_elements};
    e->bucket[e->bucket_count++] = sc_reshape(e->g, *x, sc_elements(type));
    e->bucket_elements += sc_elements(type);
    if (e->bucket_elements * sc_dtype_bytes(type->dtype) >= e->bucket_bytes) sc_exchange_flush(e);
}

void sc_exchange_gather(sc_exchange *e, sc_node **x) { send_alone(e, &all_gather_op, x); }

void sc_exchange_await(sc_exchange *e) {
    scull_graph *g = e->g;
    sc_exchange_flush(e);
    for (int64_t i = 0; i < e->request_count; i++)
        e->requests[i] = sc_add(g, &await_op, {e->requests[i]});
    for (sc_parcel *p = e->parcels; !sc_failed(g) && p < e->parcels + e->parcel_count; p++) {
        const scull_operand *type = &(*p->value)->type;
        sc_node *x = e->requests[p->request];
        if (p->start >= 0)
            x = sc_reshape_as(g, scull_slice(g, x, 0, p->start, p->start + sc_elements(type), 1),
                              type);
        *p->value = x;
    }
}

static sc_node *padded(scull_graph *g, sc_node *x, int64_t rows, double filler) {
    scull_operand rest = x->type;
    rest.shape[0] = rows - x->type.shape[0];
    if (rest.shape[0] <= 0) return x;
    return scull_concat(g, 2, (sc_node *[]){x, sc_fill(g, &rest, filler)}, 0);
}

void sc_exchange_rows(sc_exchange *e, sc_rows *rows, int64_t capacity) {
    rows->ids = padded(e->g, rows->ids, capacity, -1);
    rows->values = padded(e->g, rows->values, capacity, 0);
    sc_exchange_gather(e, &rows->ids);
    sc_exchange_gather(e, &rows->values);
}
