/* comm.c: joining replicas and leaving them, and the queue of requests. */
#include "comm/comm.h"

#include "base/os.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define USUAL_TIMEOUT 120.0
#define SHUTDOWN_SECONDS 3.0  /* for the others' shutdown messages, after a failure */
#define SECONDS_TO_SPIN 0.005 /* before a wait starts to sleep */
/* Each collective on a card costs a launch or two copies. */
enum { HOST_BUCKET_BYTES = 1 << 17, CARD_BUCKET_BYTES = 1 << 22 };

_Static_assert(sizeof(sc_shutdown_message) == SC_SHUTDOWN_BYTES,
               "that is the size that a transport carries");

sc_replica_name sc_name_of_replica(const sc_comm *comm, int32_t index) {
    sc_replica_name name;
    bool is_placed = comm->placements && *comm->placements[index].machine;
    snprintf(name.chars, sizeof name.chars, is_placed ? "replica %d (on %s)" : "replica %d", index,
             is_placed ? comm->placements[index].machine : "");
    return name;
}

double sc_wait_a_little(sc_waiting *waiting) {
    if (waiting->seconds < SECONDS_TO_SPIN)
        sc_thread_yield();
    else
        sc_sleep(fmin(waiting->seconds / 100, 0.002));
    double now = sc_seconds();
    if (waiting->last) waiting->seconds += fmin(now - waiting->last, 0.5);
    waiting->last = now;
    return waiting->seconds;
}

/* ---- Requests ------------------------------------------------------------------------------ */

static bool is_forked(const sc_comm *comm) { return comm->process != sc_process_id(); }

static bool may_call(sc_transport *transport) {
    return !transport || !transport->may_call || transport->may_call(transport);
}

scull_status sc_comm_need_whole(const sc_comm *comm) {
    if (is_forked(comm))
        return sc_fail(comm->host, SCULL_ERR_USAGE, "a forked child is none of the replicas");
    if (!may_call(comm->transport)) return sc_fail(comm->host, SCULL_ERR_USAGE, SC_WRONG_THREAD);
    return comm->is_broken ? sc_fail(comm->host, comm->status, "%s", comm->reason) : SCULL_OK;
}

static void keep_reason(sc_comm *comm, scull_status status) {
    comm->status = status;
    /* A failure of another replica has its name already. */
    if (status == SCULL_ERR_REPLICA || (comm->is_broken && status == SCULL_ERR_CANCELLED))
        snprintf(comm->reason, sizeof comm->reason, "%s", comm->host->message);
    else
        snprintf(comm->reason, sizeof comm->reason, "%s %s%s%.800s",
                 sc_name_of_replica(comm, comm->index).chars, status ? "failed" : "has left",
                 !*comm->host->message ? ""
                 : status              ? ": "
                                       : "; its last error: ",
                 comm->host->message);
}

scull_status sc_comm_break(sc_comm *comm, scull_status status) {
    if (!status || comm->is_broken) return status;
    comm->is_broken = true;
    keep_reason(comm, status);
    if (comm->transport) comm->transport->withdraw(comm->transport);
    if (comm->nccl) sc_nccl_abort(comm);
    return status;
}

int64_t sc_result_bytes(const sc_comm *comm, const sc_collective *what) {
    if (what->kind == SC_ALL_TO_ALL) return sc_count_bytes(what) * what->rows.received[comm->count];
    return sc_count_bytes(what) * (what->kind == SC_ALL_GATHER ? comm->count : 1);
}

/* NULL when there is no memory. */
static sc_comm_request *new_request(sc_comm *comm, sc_collective what) {
    if (comm->awaited == comm->started) comm->started = comm->awaited = comm->relay.completed = 0;
    if (!sc_reserve(comm->host, &comm->requests, &comm->request_capacity, comm->started + 1,
                    sizeof *comm->requests))
        return NULL;
    sc_comm_request *request = &comm->requests[comm->started++];
    request->what = what;
    request->started_at = sc_seconds();
    return request;
}

scull_status sc_comm_start(sc_comm *comm, sc_collective what) {
    SC_TRY(sc_comm_need_whole(comm));
    sc_comm_request *request = new_request(comm, what);
    return sc_comm_break(comm, request ? comm->exchanger->start(comm, request) : SCULL_ERR_MEMORY);
}

scull_status sc_comm_await(sc_comm *comm, scull_memory to, const sc_comm_request **request) {
    SC_TRY(sc_comm_need_whole(comm));
    *request = &comm->requests[comm->awaited];
    return sc_comm_break(comm, comm->exchanger->await(comm, &comm->requests[comm->awaited++], to));
}

scull_status sc_comm_poll(sc_comm *comm) {
    if (comm->awaited == comm->started || comm->is_broken || !comm->exchanger->poll)
        return SCULL_OK;
    return sc_comm_break(comm, comm->exchanger->poll(comm));
}

scull_status sc_comm_finish(sc_comm *comm, scull_status status) {
    if (!status && comm->exchanger->wait_for_all) status = comm->exchanger->wait_for_all(comm);
    return sc_comm_break(comm, status);
}

void *sc_comm_buffer(sc_comm *comm, int64_t bytes) {
    return sc_reserve(comm->host, &comm->buffer, &comm->buffer_bytes, comm->count * bytes, 1)
               ? comm->buffer
               : NULL;
}

static scull_status exchange_on_host(sc_comm *comm, sc_collective what, void *from, void *to) {
    SC_TRY(sc_comm_need_whole(comm));
    if (!comm->transport) return sc_comm_break(comm, sc_nccl_exchange(comm, what, from, to));
    sc_comm_request *request = new_request(comm, what);
    if (!request) return sc_comm_break(comm, SCULL_ERR_MEMORY);
    request->data = to;
    request->source = from;
    if (what.kind == SC_ALL_GATHER)
        memmove(request->data + comm->index * what.count, from, (size_t)what.count);
    comm->awaited++;
    return sc_comm_break(comm, sc_relay_complete(comm, request));
}

scull_status sc_comm_gather(sc_comm *comm, const void *own, void *all, int64_t bytes) {
    return exchange_on_host(comm, (sc_collective){SC_ALL_GATHER, SCULL_U8, .count = bytes},
                            (void *)own, all);
}

scull_status sc_comm_all_to_all(sc_comm *comm, void *sent, void *received, int64_t row_bytes,
                                sc_row_starts rows) {
    return exchange_on_host(comm, (sc_collective){SC_ALL_TO_ALL, SCULL_U8, row_bytes, .rows = rows},
                            sent, received);
}

static bool is_cuda(const scull_device *device) {
    return !strcmp(device->name, "cuda") && device->native_stream && device->has_finished;
}

scull_status sc_comm_get_ready(sc_comm *comm) {
    if (comm->exchanger) return sc_comm_need_whole(comm);
    if (is_cuda(comm->device)) SC_TRY(sc_comm_break(comm, sc_nccl_connect(comm)));
    if (!comm->exchanger) comm->exchanger = &sc_relay_exchanger;
    return SCULL_OK;
}

/* ---- Joining and leaving ------------------------------------------------------------------- */

static scull_status greet(sc_comm *comm) {
    sc_transport *transport = comm->transport;
    comm->index = transport->index;
    comm->count = transport->count;
    comm->shutdowns = sc_alloc(comm->host, (size_t)comm->count, sizeof *comm->shutdowns);
    if (!comm->shutdowns) return SCULL_ERR_MEMORY;
    for (int32_t peer = 0; peer < comm->count; peer++)
        if (peer != comm->index)
            transport->post(transport, (sc_route){peer, SC_SHUTDOWN_LANE, false},
                            &comm->shutdowns[peer], sizeof *comm->shutdowns);
    if (!transport->spans_processes) return SCULL_OK;
    comm->placements = sc_alloc(comm->host, (size_t)comm->count, sizeof *comm->placements);
    sc_placement placement = sc_own_placement();
    return comm->placements ? sc_comm_gather(comm, &placement, comm->placements, sizeof placement)
                            : SCULL_ERR_MEMORY;
}

scull_status sc_comm_open(const scull_host *host, const scull_replica_options *options,
                          const char *mpi_module, sc_comm **comm) {
    scull_replica_options o = *options;
    if ((unsigned)o.link > SCULL_LINK_NCCL || !(o.timeout >= 0))
        return sc_fail(host, SCULL_ERR_USAGE,
                       "replicas: `link` must be a scull_link, and `timeout` 0 or more");
    if (o.link == SCULL_LINK_LAUNCHER && !mpi_module) return SCULL_OK;
    sc_comm *made = *comm = sc_alloc(host, 1, sizeof *made);
    if (!made) return SCULL_ERR_MEMORY;
    made->host = host;
    made->count = 1;
    made->process = sc_process_id();
    made->may_abort = o.may_abort;
    made->timeout = o.timeout > 0 ? o.timeout : USUAL_TIMEOUT;
    if (o.link == SCULL_LINK_NCCL) return sc_nccl_adopt(made, o.handle);
    SC_TRY(o.link == SCULL_LINK_THREADS
               ? sc_join_team(host, o.team, o.index, &made->transport)
               : sc_join_mpi(host, mpi_module, o.link == SCULL_LINK_MPI ? o.handle : NULL,
                             made->timeout, &made->transport));
    return greet(made);
}

scull_status sc_comm_attach(sc_comm *comm, const scull_device *device, void *state, int32_t card,
                            int64_t card_identity) {
    if (comm->nccl && !is_cuda(device))
        return sc_fail(comm->host, SCULL_ERR_USAGE,
                       "replicas: NCCL needs the device 'cuda', but it is '%s'", device->name);
    if (comm->nccl && card != comm->card)
        return sc_fail(comm->host, SCULL_ERR_USAGE,
                       "replicas: the NCCL communicator is on cuda:%d, but the device is cuda:%d",
                       comm->card, card);
    comm->bucket_bytes = device->host_memory ? HOST_BUCKET_BYTES : CARD_BUCKET_BYTES;
    comm->device = device;
    comm->device_state = state;
    comm->card = card;
    comm->card_identity = card_identity;
    return SCULL_OK;
}

void sc_comm_note_outcome(sc_comm *comm, scull_status status) {
    if (comm && !comm->is_broken) comm->status = status;
}

/* Whether that peer has our shutdown message, and we have its. */
static bool has_shut_down(sc_transport *transport, int32_t peer) {
    return transport->check(transport, (sc_route){peer, SC_SHUTDOWN_LANE, false}) == SC_DELIVERED &&
           transport->check(transport, (sc_route){peer, SC_SHUTDOWN_LANE, true}) == SC_DELIVERED;
}

/* Whether a replica has left for a cause that leaves the others sound, so that the first saves. */
static bool may_be_saving(const sc_comm *comm) {
    for (int32_t i = 0; i < comm->count; i++) {
        int32_t status = comm->shutdowns[i].status;
        if (status == SCULL_ERR_CANCELLED || status == SCULL_ERR_DATA || status == SCULL_ERR_FILE)
            return true;
    }
    return false;
}

/* A launcher ends all ranks when one exits with a failure. So each stays for the others: the first
 * may have a reason to print, or a run to save. */
static sc_close_mode await_shutdowns(sc_comm *comm) {
    double patience = !comm->status         ? INFINITY
                      : may_be_saving(comm) ? comm->timeout
                                            : SHUTDOWN_SECONDS;
    sc_waiting waiting = {0};
    bool all_are_heard = true, all_are_whole = true;
    for (int32_t peer = 0; peer < comm->count; peer++) {
        while (!has_shut_down(comm->transport, peer) && sc_wait_a_little(&waiting) < patience)
            continue;
        bool is_heard = has_shut_down(comm->transport, peer);
        if (!is_heard && peer == 0) sc_notice(comm->host, "%s", comm->reason);
        all_are_heard = all_are_heard && is_heard;
        all_are_whole = all_are_whole && !comm->shutdowns[peer].is_broken;
    }
    if (!all_are_heard) return comm->may_abort ? SC_BY_FORCE : SC_ALONE;
    return all_are_whole ? SC_IN_ORDER : SC_ALONE;
}

static sc_close_mode send_shutdown(sc_comm *comm) {
    if (!may_call(comm->transport)) sc_notice(comm->host, "warning: " SC_WRONG_THREAD);
    if (!comm->shutdowns || !may_call(comm->transport)) return SC_ALONE;
    sc_transport *transport = comm->transport;
    sc_shutdown_message *own = &comm->shutdowns[comm->index];
    if (!comm->is_broken) keep_reason(comm, comm->status);
    *own =
        (sc_shutdown_message){comm->relay.collectives, (int32_t)comm->status, comm->is_broken, ""};
    snprintf(own->text, sizeof own->text, "%.*s", (int)sizeof own->text - 1, comm->reason);
    for (int32_t peer = 0; peer < comm->count; peer++)
        if (peer != comm->index)
            transport->post(transport, (sc_route){peer, SC_SHUTDOWN_LANE, true}, own, sizeof *own);
    return transport->spans_processes ? await_shutdowns(comm) : SC_ALONE;
}

void sc_comm_close(sc_comm *comm) {
    if (!comm) return;
    const scull_host *host = comm->host;
    /* The connections are the parent's, and a child must say nothing on them. */
    if (comm->transport && !is_forked(comm))
        comm->transport->close(comm->transport, send_shutdown(comm));
    if (comm->nccl && !is_forked(comm)) sc_nccl_close(comm);
    for (int64_t i = 0; i < comm->request_capacity; i++) sc_free(host, comm->requests[i].staging);
    void *owned[] = {comm->requests,   comm->buffer,    comm->relay.scratch,
                     comm->placements, comm->shutdowns, comm};
    for (int i = 0; i < SC_COUNT(owned); i++) sc_free(host, owned[i]);
}
