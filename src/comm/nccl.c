/* nccl.c: collectives between GPUs, on the device's exchange stream. Events order each after the
 * kernel that makes its input, and before the first that reads its result. */
#include "comm/nccl.h"

#include "base/nvidia.h"
#include "base/os.h"
#include "comm/comm.h"

#include <string.h>

typedef struct sc_nccl {
    sc_nccl_api api;
    void *library;
    void *handle; /* the ncclComm_t; NULL once it is aborted */
    bool is_ours;
    void *event;  /* for a moment at a time */
    void *buffer; /* on the device, for the host's messages */
    int64_t buffer_bytes;
} sc_nccl;

/* NULL, or why it cannot be used. The program's own comes first, since it made any communicator. */
static const char *load(sc_nccl *nccl) {
    const char *reason = NULL;
    nccl->library = sc_library_open(NULL, &reason);
    if (nccl->library && !sc_library_function(nccl->library, "ncclAllReduce")) {
        sc_library_close(nccl->library);
        nccl->library = sc_open_nvidia_library("libnccl.so.2", NULL, &reason);
    }
    if (!nccl->library) return reason;
#define LOAD(name, result, parameters)                                                             \
    nccl->api.name = (result(*) parameters)sc_library_function(nccl->library, "nccl" #name);       \
    if (!nccl->api.name) reason = "it lacks nccl" #name;
    SC_NCCL_FUNCTIONS(LOAD)
    return reason;
}

static scull_status checked(const sc_comm *comm, int result) {
    if (result == SC_NCCL_SUCCESS) return SCULL_OK;
    return sc_fail(comm->host, SCULL_ERR_DEVICE, "NCCL: %s; NCCL_DEBUG=WARN shows more",
                   comm->nccl->api.GetErrorString(result));
}

static scull_status enter(const sc_comm *comm) {
    return comm->device->enter ? comm->device->enter(comm->device_state) : SCULL_OK;
}

static scull_status leave(const sc_comm *comm, int result) {
    if (comm->device->leave) comm->device->leave(comm->device_state);
    return checked(comm, result);
}

/* NCCL works on the thread's current card, and where there is none makes the first one so. */
#define ON_CARD(comm, call) (enter(comm) ? SCULL_ERR_DEVICE : leave(comm, call))

/* The event stands for that stream's work so far. */
static scull_status mark(const sc_comm *comm, scull_stream stream, void **event) {
    void *made = *event;
    if (!made) SC_TRY(comm->device->new_event(comm->device_state, &made));
    return comm->device->mark(comm->device_state, stream, *event = made);
}

static scull_memory after(scull_memory memory, int64_t bytes) {
    return (scull_memory){memory.buffer, memory.offset + bytes};
}

static void *pointer_to(scull_memory memory) {
    return (void *)((uintptr_t)memory.buffer + /* NOLINT(performance-no-int-to-ptr) */
                    (uintptr_t)memory.offset);
}

/* NCCL has no all-to-all of unequal lengths, but runs a group of messages as one. */
static int send_rows(const sc_comm *comm, const sc_collective *what, void *stream) {
    const sc_nccl *nccl = comm->nccl;
    const int64_t *sent = what->rows.sent, *received = what->rows.received;
    int64_t row_bytes = sc_count_bytes(what);
    int result = nccl->api.GroupStart();
    if (result) return result;
    for (int32_t peer = 0; peer < comm->count && !result; peer++) {
        result = nccl->api.Send(pointer_to(after(what->from, sent[peer] * row_bytes)),
                                (size_t)((sent[peer + 1] - sent[peer]) * row_bytes), SC_NCCL_U8,
                                peer, nccl->handle, stream);
        if (result) break;
        result = nccl->api.Recv(pointer_to(after(what->to, received[peer] * row_bytes)),
                                (size_t)((received[peer + 1] - received[peer]) * row_bytes),
                                SC_NCCL_U8, peer, nccl->handle, stream);
    }
    int ended = nccl->api.GroupEnd();
    return result ? result : ended;
}

/* own: this replica's input. */
static int enqueue(const sc_comm *comm, const sc_collective *what, void *own) {
    const sc_nccl *nccl = comm->nccl;
    void *stream = comm->device->native_stream(comm->device_state, SCULL_STREAM_EXCHANGE);
    int64_t bytes = sc_count_bytes(what);
    int type = what->dtype == SCULL_F32   ? SC_NCCL_F32
               : what->dtype == SCULL_F64 ? SC_NCCL_F64
                                          : SC_NCCL_I64;
    switch (what->kind) {
    case SC_ALL_REDUCE:
        return nccl->api.AllReduce(own, own, (size_t)what->count, type, SC_NCCL_SUM, nccl->handle,
                                   stream);
    case SC_ALL_GATHER:
        return nccl->api.AllGather(own, pointer_to(what->to), (size_t)bytes, SC_NCCL_U8,
                                   nccl->handle, stream);
    case SC_REDUCE_SCATTER:
        return nccl->api.ReduceScatter(
            own, pointer_to(after(what->to, bytes / comm->count * comm->index)),
            (size_t)(what->count / comm->count), type, SC_NCCL_SUM, nccl->handle, stream);
    default: return send_rows(comm, what, stream);
    }
}

static scull_status start(sc_comm *comm, sc_comm_request *request) {
    sc_nccl *nccl = comm->nccl;
    const scull_device *device = comm->device;
    const sc_collective *what = &request->what;
    int64_t bytes = sc_count_bytes(what);
    /* In place, so that the plan may use `from` again at once. */
    scull_memory own = after(what->to, what->kind == SC_ALL_GATHER ? comm->index * bytes : 0);
    if (what->kind != SC_ALL_TO_ALL && pointer_to(own) != pointer_to(what->from))
        SC_TRY(device->copy(comm->device_state, own, what->from, bytes));
    SC_TRY(mark(comm, SCULL_STREAM_COMPUTE, &nccl->event));
    SC_TRY(device->stream_wait(comm->device_state, SCULL_STREAM_EXCHANGE, nccl->event));
    SC_TRY(ON_CARD(comm, enqueue(comm, what, pointer_to(own))));
    return mark(comm, SCULL_STREAM_EXCHANGE, &request->event);
}

static scull_status await(sc_comm *comm, sc_comm_request *request, scull_memory to) {
    const scull_device *device = comm->device;
    SC_TRY(device->stream_wait(comm->device_state, SCULL_STREAM_COMPUTE, request->event));
    request->completed_at = sc_seconds();
    int64_t bytes = sc_result_bytes(comm, &request->what);
    if (!bytes || pointer_to(to) == pointer_to(request->what.to)) return SCULL_OK;
    return device->copy(comm->device_state, to, request->what.to, bytes);
}

/* A blocking call on the device would wait for a dead peer for ever. */
static scull_status wait_for_all(sc_comm *comm) {
    sc_nccl *nccl = comm->nccl;
    sc_waiting waiting = {0};
    SC_TRY(mark(comm, SCULL_STREAM_EXCHANGE, &nccl->event));
    for (;;) {
        bool has_finished;
        int result;
        SC_TRY(comm->device->has_finished(comm->device_state, nccl->event, &has_finished));
        if (has_finished) return SCULL_OK;
        SC_TRY(checked(comm, nccl->api.CommGetAsyncError(nccl->handle, &result)));
        SC_TRY(checked(comm, result));
        if (comm->transport) SC_TRY(sc_check_shutdowns(comm, -1));
        if (sc_wait_a_little(&waiting) > comm->timeout)
            return sc_fail(comm->host, SCULL_ERR_REPLICA,
                           "NCCL on %s got no answer for %g s: a replica is dead, stalled or cut "
                           "off; if it is only slow, raise the timeout",
                           sc_name_of_replica(comm, comm->index).chars, comm->timeout);
    }
}

static const sc_exchanger exchanger = {
    .start = start, .await = await, .wait_for_all = wait_for_all};

static scull_status reserve_buffer(sc_comm *comm, int64_t bytes) {
    sc_nccl *nccl = comm->nccl;
    const scull_device *device = comm->device;
    void *larger;
    if (bytes <= nccl->buffer_bytes) return SCULL_OK;
    SC_TRY(device->wait(comm->device_state));
    SC_TRY(device->allocate(comm->device_state, bytes, &larger));
    if (nccl->buffer) device->release(comm->device_state, nccl->buffer);
    nccl->buffer = larger;
    nccl->buffer_bytes = bytes;
    return SCULL_OK;
}

scull_status sc_nccl_exchange(sc_comm *comm, sc_collective what, const void *from, void *to) {
    const scull_device *device = comm->device;
    bool has_rows = what.kind == SC_ALL_TO_ALL;
    int64_t bytes = what.count * (has_rows ? what.rows.sent[comm->count] : 1);
    int64_t result_bytes = sc_result_bytes(comm, &what);
    const sc_comm_request *request;
    SC_TRY(reserve_buffer(comm, result_bytes + (has_rows ? bytes : 0)));
    what.to = (scull_memory){comm->nccl->buffer, 0};
    what.from = after(what.to, has_rows ? result_bytes : comm->index * bytes);
    if (bytes) SC_TRY(device->upload(comm->device_state, what.from, from, bytes));
    SC_TRY(sc_comm_start(comm, what));
    SC_TRY(sc_comm_await(comm, what.to, &request));
    SC_TRY(wait_for_all(comm));
    return result_bytes ? device->download(comm->device_state, to, what.to, result_bytes)
                        : SCULL_OK;
}

scull_status sc_nccl_adopt(sc_comm *comm, void *handle) {
    if (!handle) return sc_fail(comm->host, SCULL_ERR_USAGE, "replicas: NCCL needs its ncclComm_t");
    sc_nccl *nccl = comm->nccl = sc_alloc(comm->host, 1, sizeof *nccl);
    if (!nccl) return SCULL_ERR_MEMORY;
    const char *reason = load(nccl);
    if (reason) return sc_fail(comm->host, SCULL_ERR_UNSUPPORTED, "NCCL does not load: %s", reason);
    nccl->handle = handle;
    comm->exchanger = &exchanger;
    SC_TRY(checked(comm, nccl->api.CommCuDevice(handle, &comm->card)));
    SC_TRY(checked(comm, nccl->api.CommUserRank(handle, &comm->index)));
    return checked(comm, nccl->api.CommCount(handle, &comm->count));
}

/* cards: [count]. */
static scull_status connect_cards(sc_comm *comm, int64_t *cards, sc_nccl_id *ids) {
    sc_nccl *nccl = comm->nccl;
    const char *obstacle = load(nccl);
    SC_TRY(sc_comm_gather(comm, &(int64_t){obstacle ? -1 : comm->card_identity}, cards,
                          sizeof *cards));
    for (int32_t i = 0; i < comm->count && !obstacle; i++)
        if (cards[i] < 0) obstacle = "another replica cannot load it";
    if (!obstacle && sc_is_card_shared(comm->placements, comm->count, cards))
        obstacle = "two replicas share a card";
    if (obstacle) {
        if (!comm->index)
            sc_notice(comm->host, "gradients go through the host, not NCCL: %s", obstacle);
        return SCULL_OK;
    }
    SC_TRY(mark(comm, SCULL_STREAM_EXCHANGE, &nccl->event));
    if (!comm->index) SC_TRY(ON_CARD(comm, nccl->api.GetUniqueId(ids)));
    SC_TRY(sc_comm_gather(comm, ids, ids, sizeof *ids));
    nccl->is_ours = true;
    return ON_CARD(comm, nccl->api.CommInitRank(&nccl->handle, comm->count, *ids, comm->index));
}

scull_status sc_nccl_connect(sc_comm *comm) {
    int64_t *cards = sc_alloc(comm->host, (size_t)comm->count, sizeof *cards);
    sc_nccl_id *ids = sc_alloc(comm->host, (size_t)comm->count, sizeof *ids);
    comm->nccl = sc_alloc(comm->host, 1, sizeof *comm->nccl);
    scull_status status =
        cards && ids && comm->nccl ? connect_cards(comm, cards, ids) : SCULL_ERR_MEMORY;
    if (!status && comm->nccl->handle) comm->exchanger = &exchanger;
    sc_free(comm->host, cards);
    sc_free(comm->host, ids);
    return status;
}

/* Nothing else frees a stream that waits for a peer, so the caller's communicator goes too. */
void sc_nccl_abort(sc_comm *comm) {
    if (!comm->nccl->handle) return;
    bool has_entered = comm->device && !enter(comm);
    (void)comm->nccl->api.CommAbort(comm->nccl->handle);
    if (has_entered) (void)leave(comm, SC_NCCL_SUCCESS);
    comm->nccl->handle = NULL;
}

void sc_nccl_close(sc_comm *comm) {
    sc_nccl *nccl = comm->nccl;
    const scull_device *device = comm->device;
    if (nccl->handle && nccl->is_ours) (void)ON_CARD(comm, nccl->api.CommDestroy(nccl->handle));
    if (nccl->event) {
        (void)device->wait(comm->device_state);
        device->release_event(comm->device_state, nccl->event);
    }
    for (int64_t i = 0; i < comm->request_capacity; i++)
        if (comm->requests[i].event)
            device->release_event(comm->device_state, comm->requests[i].event);
    if (nccl->buffer) device->release(comm->device_state, nccl->buffer);
    sc_library_close(nccl->library);
    sc_free(comm->host, nccl);
}
