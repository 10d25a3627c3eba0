/* relay.c: the collectives, as messages of a transport.
 *
 * For a sum, each replica receives one part of the elements from all the others, adds them up in
 * the order of the replicas, and sends the sums back. That moves as few bytes as a ring does, and
 * the bits depend on neither the length nor the library. A reduce-scatter is the first half of
 * that. Each replica also hears from each other one directly, so it can name one that is silent.
 * Requests take their turns, one after another, and a long one goes in rounds. */
#include "base/os.h"
#include "base/shape.h"
#include "comm/comm.h"

#include <stdio.h>
#include <string.h>

enum { ROUND_BYTES = 1 << 24, MOST_NAMED = 4 };

static bool grow(const scull_host *host, char **memory, int64_t *capacity, int64_t bytes) {
    if (*memory && bytes <= *capacity) return true;
    sc_free(host, *memory);
    *memory = sc_alloc_raw(host, (size_t)(*capacity = bytes), 1);
    return *memory != NULL;
}

#define DEFINE_ADD(name, type)                                                                     \
    static void name(type *restrict sums, const type *restrict terms, int64_t count) {             \
        for (int64_t i = 0; i < count; i++) sums[i] += terms[i];                                   \
    }
DEFINE_ADD(add_f32, float)
DEFINE_ADD(add_f64, double)
DEFINE_ADD(add_i64, uint64_t)

static void add(scull_dtype dtype, void *sums, const void *terms, int64_t count) {
    if (dtype == SCULL_F32)
        add_f32(sums, terms, count);
    else if (dtype == SCULL_F64)
        add_f64(sums, terms, count);
    else
        add_i64(sums, terms, count);
}

typedef struct part {
    char *data;
    int64_t bytes;
} part;

/* What that replica sums, or gives to a gather, in the round at hand. */
static part part_of(const sc_comm *comm, const sc_comm_request *request, int32_t replica) {
    const sc_relay *r = &comm->relay;
    int64_t size = sc_dtype_bytes(request->what.dtype);
    if (request->what.kind != SC_ALL_REDUCE)
        return (part){request->data + (replica * r->length + r->done) * size, r->round * size};
    int64_t first = r->round * replica / comm->count, end = r->round * (replica + 1) / comm->count;
    return (part){request->data + (r->done + first) * size, (end - first) * size};
}

/* Where that replica's terms for our own part arrive. */
static char *terms_of(const sc_comm *comm, part own, int32_t replica) {
    return comm->relay.scratch + (replica - (replica > comm->index)) * own.bytes;
}

static void post_round(sc_comm *comm, const sc_comm_request *request) {
    sc_transport *transport = comm->transport;
    part own = part_of(comm, request, comm->index);
    bool sums = comm->relay.phase == SC_SUMMING;
    /* Each begins with another peer, so that no one gets all messages at once. */
    for (int32_t i = 1; i < comm->count; i++) {
        int32_t peer = (comm->index + i) % comm->count;
        part theirs = part_of(comm, request, peer), out = sums ? theirs : own;
        part in = sums ? (part){terms_of(comm, own, peer), own.bytes} : theirs;
        transport->post(transport, (sc_route){peer, SC_DATA_LANE, false}, in.data, in.bytes);
        transport->post(transport, (sc_route){peer, SC_DATA_LANE, true}, out.data, out.bytes);
    }
}

/* Two replicas agree on the length of what one has for the other, and so on its rounds. */
static void post_rows(sc_comm *comm, const sc_comm_request *request, sc_route route) {
    const sc_collective *what = &request->what;
    const int64_t *starts = route.sends ? what->rows.sent : what->rows.received;
    int64_t size = sc_dtype_bytes(what->dtype);
    int64_t first = starts[route.peer] * what->count + comm->relay.done;
    int64_t count = sc_min(starts[route.peer + 1] * what->count - first, comm->relay.round);
    if (count <= 0 && comm->relay.done) return;
    comm->transport->post(comm->transport, route,
                          (route.sends ? request->source : request->data) + first * size,
                          count * size);
}

static void post_round_of_rows(sc_comm *comm, const sc_comm_request *request) {
    for (int32_t i = 1; i < comm->count; i++) {
        int32_t peer = (comm->index + i) % comm->count;
        post_rows(comm, request, (sc_route){peer, SC_DATA_LANE, false});
        post_rows(comm, request, (sc_route){peer, SC_DATA_LANE, true});
    }
    if (comm->relay.done) return;
    const sc_row_starts *rows = &request->what.rows;
    int64_t own = comm->index, row_bytes = sc_count_bytes(&request->what);
    memcpy(request->data + rows->received[own] * row_bytes,
           request->source + rows->sent[own] * row_bytes,
           (size_t)((rows->sent[own + 1] - rows->sent[own]) * row_bytes));
}

static void add_terms(const sc_comm *comm, const sc_comm_request *request) {
    scull_dtype dtype = request->what.dtype;
    part own = part_of(comm, request, comm->index);
    int64_t count = own.bytes / sc_dtype_bytes(dtype);
    char *earlier = terms_of(comm, own, 0);
    for (int32_t replica = 1; replica < comm->count; replica++)
        add(dtype, replica < comm->index ? earlier : own.data,
            replica == comm->index ? earlier : terms_of(comm, own, replica), count);
}

/* The elements that the rounds go through: all of a sum's, and else the most for one replica. */
static int64_t length_of(const sc_comm *comm, const sc_collective *what) {
    if (what->kind == SC_REDUCE_SCATTER) return what->count / comm->count;
    if (what->kind != SC_ALL_TO_ALL) return what->count;
    int64_t most = 0;
    for (int32_t i = 0; i < comm->count; i++)
        most = sc_max(most, sc_max(what->rows.sent[i + 1] - what->rows.sent[i],
                                   what->rows.received[i + 1] - what->rows.received[i]));
    return most * what->count;
}

static scull_status begin_round(sc_comm *comm, const sc_comm_request *request) {
    sc_relay *r = &comm->relay;
    sc_collective_kind kind = request->what.kind;
    int64_t size = sc_dtype_bytes(request->what.dtype);
    int64_t sharers = kind == SC_ALL_REDUCE ? comm->count : 1; /* of a round's elements */
    r->length = length_of(comm, &request->what);
    r->round = sc_min(r->length - r->done, ROUND_BYTES / size * sharers / comm->count);
    r->phase = kind == SC_ALL_REDUCE || kind == SC_REDUCE_SCATTER ? SC_SUMMING : SC_SPREADING;
    if (r->phase == SC_SUMMING && !grow(comm->host, &r->scratch, &r->scratch_bytes,
                                        (comm->count - 1) * sc_ceil_div(r->round, sharers) * size))
        return SCULL_ERR_MEMORY;
    (kind == SC_ALL_TO_ALL ? post_round_of_rows : post_round)(comm, request);
    return SCULL_OK;
}

/* *is_heard: nothing is on its way from that peer or to it. */
static scull_status check_peer(sc_comm *comm, int32_t peer, bool *is_heard) {
    sc_transport *transport = comm->transport;
    sc_delivery in = transport->check(transport, (sc_route){peer, SC_DATA_LANE, false});
    sc_delivery out = transport->check(transport, (sc_route){peer, SC_DATA_LANE, true});
    *is_heard = in == SC_DELIVERED && out == SC_DELIVERED;
    if (in == SC_WRONG_SIZE)
        return sc_fail(comm->host, SCULL_ERR_REPLICA,
                       "%s is in another call than %s, or has another model; every replica must "
                       "make the same calls, in the same order",
                       sc_name_of_replica(comm, peer).chars,
                       sc_name_of_replica(comm, comm->index).chars);
    if (in == SC_NO_MEMORY || out == SC_NO_MEMORY)
        return sc_fail(comm->host, SCULL_ERR_MEMORY,
                       "out of memory for a message between replicas");
    if (in != SC_LOST && out != SC_LOST) return SCULL_OK;
    return sc_fail(comm->host, SCULL_ERR_REPLICA, "the connection to %s is lost",
                   sc_name_of_replica(comm, peer).chars);
}

static scull_status poll_requests(sc_comm *comm) {
    sc_relay *r = &comm->relay;
    while (r->completed < comm->started) {
        sc_comm_request *request = &comm->requests[r->completed];
        if (r->phase == SC_IDLE) SC_TRY(begin_round(comm, request));
        bool all_are_heard = true, is_heard;
        for (int32_t peer = 0; peer < comm->count; peer++) {
            SC_TRY(check_peer(comm, peer, &is_heard));
            all_are_heard = all_are_heard && is_heard;
        }
        if (!all_are_heard) break;
        if (r->phase == SC_SUMMING) add_terms(comm, request);
        if (r->phase == SC_SUMMING && request->what.kind == SC_ALL_REDUCE) {
            r->phase = SC_SPREADING;
            post_round(comm, request);
            continue;
        }
        r->phase = SC_IDLE;
        r->done += r->round;
        if (r->done < r->length) continue;
        request->completed_at = sc_seconds();
        r->done = 0;
        r->completed++;
        r->collectives++;
    }
    return SCULL_OK;
}

scull_status sc_check_shutdowns(sc_comm *comm, int64_t collectives) {
    for (int32_t peer = 0; peer < comm->count; peer++) {
        const sc_shutdown_message *shutdown = &comm->shutdowns[peer];
        sc_route route = {peer, SC_SHUTDOWN_LANE, false};
        if (peer != comm->index && comm->transport->check(comm->transport, route) == SC_DELIVERED &&
            (collectives < 0 ? shutdown->is_broken && shutdown->status != SCULL_ERR_CANCELLED
                             : shutdown->collectives <= collectives))
            return sc_fail(comm->host,
                           shutdown->status == SCULL_ERR_CANCELLED ? SCULL_ERR_CANCELLED
                                                                   : SCULL_ERR_REPLICA,
                           "%s", shutdown->text);
    }
    return SCULL_OK;
}

static scull_status name_the_silent(sc_comm *comm) {
    char names[MOST_NAMED * (sizeof(sc_replica_name) + 2) + 16] = "", *end = names;
    int silent = 0;
    for (int32_t peer = 0; peer < comm->count; peer++) {
        bool is_heard;
        SC_TRY(check_peer(comm, peer, &is_heard));
        if (is_heard || silent++ > MOST_NAMED) continue;
        end += sprintf(end, "%s%s", silent > 1 ? ", " : "",
                       silent > MOST_NAMED ? "and others" : sc_name_of_replica(comm, peer).chars);
    }
    if (!silent) return SCULL_OK;
    return sc_fail(comm->host, SCULL_ERR_REPLICA,
                   "%s gave no answer for %g s: dead, stalled or cut off from %s; if it is only "
                   "slow, raise the timeout",
                   names, comm->timeout, sc_name_of_replica(comm, comm->index).chars);
}

scull_status sc_relay_complete(sc_comm *comm, const sc_comm_request *request) {
    const sc_relay *r = &comm->relay;
    sc_waiting waiting = {0};
    for (int64_t collectives = r->collectives, done = r->done;;) {
        SC_TRY(poll_requests(comm));
        if (r->completed > request - comm->requests) return SCULL_OK;
        if (collectives != r->collectives || done != r->done)
            waiting = (sc_waiting){0}, collectives = r->collectives, done = r->done;
        SC_TRY(sc_check_shutdowns(comm, collectives));
        if (sc_wait_a_little(&waiting) > comm->timeout) SC_TRY(name_the_silent(comm));
    }
}

static char *address_of(scull_memory memory) { return (char *)memory.buffer + memory.offset; }

/* Memory that the host cannot follow goes through a copy. */
static scull_status start(sc_comm *comm, sc_comm_request *request) {
    const scull_device *device = comm->device;
    const sc_collective *what = &request->what;
    bool has_rows = what->kind == SC_ALL_TO_ALL;
    int64_t bytes = sc_count_bytes(what) * (has_rows ? what->rows.sent[comm->count] : 1);
    int64_t result_bytes = sc_result_bytes(comm, what);
    if (!device->host_memory && !grow(comm->host, &request->staging, &request->staging_bytes,
                                      result_bytes + (has_rows ? bytes : 0)))
        return SCULL_ERR_MEMORY;
    request->data = device->host_memory ? address_of(what->to) : request->staging;
    char *own = request->data + (what->kind == SC_ALL_GATHER ? comm->index * bytes : 0);
    if (has_rows)
        own = request->source =
            device->host_memory ? address_of(what->from) : request->staging + result_bytes;
    if (bytes && (!device->host_memory || own != address_of(what->from)))
        return device->download(comm->device_state, own, what->from, bytes);
    return device->wait ? device->wait(comm->device_state) : SCULL_OK;
}

static scull_status await(sc_comm *comm, sc_comm_request *request, scull_memory to) {
    SC_TRY(sc_relay_complete(comm, request));
    if (comm->device->host_memory && address_of(to) == request->data) return SCULL_OK;
    int64_t bytes = sc_result_bytes(comm, &request->what), first = 0;
    if (request->what.kind == SC_REDUCE_SCATTER) first = comm->index * (bytes /= comm->count);
    to.offset += first;
    return bytes ? comm->device->upload(comm->device_state, to, request->data + first, bytes)
                 : SCULL_OK;
}

const sc_exchanger sc_relay_exchanger = {.start = start, .await = await, .poll = poll_requests};
