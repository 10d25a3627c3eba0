#include "support/simulated_card.h"

#include "base/dtype.h"
#include "base/host.h"
#include "base/os.h"
#include "comm/nccl.h"
#include "devices/devices.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_QUEUED = 256 };

typedef struct communicator {
    int rank, count;
    bool is_aborted;
    /* Of its collective number n, it has shown its input at 2n + 1, and read all at 2n + 2. */
    atomic_long progress;
    char *shown;
    size_t starts[SIMULATED_CARDS + 1]; /* in that, of a group's bytes for each rank */
} communicator;

typedef struct message {
    char *data;
    size_t bytes;
} message;

typedef struct collective {
    communicator *comm;
    const void *from;
    char *to;
    size_t count;
    scull_dtype dtype; /* u8 for a gather, and none for a group of messages */
    bool scatters;
    message sent[SIMULATED_CARDS], received[SIMULATED_CARDS];
} collective;

typedef struct card {
    _Atomic(void *) cpu;
    collective queue[MOST_QUEUED]; /* the exchange stream */
    long queued, done;
    int stage;       /* of the collective at hand */
    bool has_waited; /* the exchange stream, for the compute stream as it is now */
    long compute_marks;
} card;

typedef struct event {
    scull_stream stream;
    long count;
} event;

simulation simulated;
bool has_private_ordinals;
static card cards[2 * SIMULATED_CARDS];
static communicator communicators[SIMULATED_CARDS];

void restart_simulation(void) {
    memset(cards, 0, sizeof cards);
    memset(communicators, 0, sizeof communicators);
    memset(&simulated, 0, sizeof simulated);
}

static card *card_of(void *cpu) {
    card *c = cards;
    while (c->cpu != cpu) c++;
    return c;
}

/* ---- The exchange stream ------------------------------------------------------------------- */

static bool all_have_reached(const communicator *own) {
    for (int i = 0; i < own->count; i++)
        if (communicators[i].progress < own->progress) return false;
    return true;
}

static void show(const collective *op, size_t size) {
    communicator *comm = op->comm;
    size_t bytes = op->count * size * (op->scatters ? (size_t)comm->count : 1);
    for (int rank = 0; rank < comm->count; rank++)
        comm->starts[rank + 1] = comm->starts[rank] + op->sent[rank].bytes;
    comm->shown = malloc(bytes + comm->starts[comm->count] + 1);
    if (bytes) memcpy(comm->shown, op->from, bytes);
    for (int rank = 0; rank < comm->count; rank++)
        if (op->sent[rank].bytes)
            memcpy(comm->shown + comm->starts[rank], op->sent[rank].data, op->sent[rank].bytes);
}

static void deliver(const collective *op) {
    for (int rank = 0; rank < op->comm->count; rank++) {
        const size_t *starts = communicators[rank].starts + op->comm->rank;
        if (starts[1] - starts[0] != op->received[rank].bytes)
            simulated.was_misused = true;
        else if (op->received[rank].bytes)
            memcpy(op->received[rank].data, communicators[rank].shown + starts[0],
                   op->received[rank].bytes);
    }
}

static void combine(const collective *op, size_t size) {
    deliver(op);
    for (int rank = 0; op->count && rank < op->comm->count; rank++) {
        const char *shown = communicators[rank].shown;
        if (op->scatters) shown += (size_t)op->comm->rank * op->count * size;
        if (op->dtype == SCULL_U8) memcpy(op->to + (size_t)rank * op->count, shown, op->count);
        for (size_t at = 0; op->dtype != SCULL_U8 && at < op->count * size; at += size)
            sc_store_real(op->dtype, op->to + at,
                          (rank ? sc_load_real(op->dtype, op->to + at) : 0) +
                              sc_load_real(op->dtype, shown + at));
    }
}

/* Whether the stream's first `count` collectives have finished. */
static bool advance(card *c, long count) {
    for (; c->done < count; c->stage = (c->stage + 1) % 3, c->done += !c->stage) {
        const collective *op = &c->queue[c->done % MOST_QUEUED];
        size_t size = scull_dtype_size(op->dtype);
        if (c->stage && !op->comm->is_aborted && !all_have_reached(op->comm)) return false;
        if (c->stage == 0) show(op, size);
        if (c->stage == 1 && !op->comm->is_aborted) combine(op, size);
        if (c->stage == 2) free(op->comm->shown);
        if (c->stage < 2 && !op->comm->is_aborted) op->comm->progress++;
    }
    return true;
}

/* A real stream would hold up its kernels and not the host. So one that waits in vain goes on
 * with what it has, and leaves it to Scull's time limit to notice. */
static void finish(card *c, long count) {
    for (double end = sc_seconds() + 20; !advance(c, count) && sc_seconds() < end;) {
        if (simulated.has_silent_rank) return;
        sc_thread_yield();
    }
}

static int enqueue(card *c, collective op) {
    if (!c->has_waited || c->queued - c->done == MOST_QUEUED) simulated.was_misused = true;
    c->has_waited = false;
    c->queue[c->queued++ % MOST_QUEUED] = op;
    simulated.collectives++;
    return SC_NCCL_SUCCESS;
}

/* ---- NCCL ---------------------------------------------------------------------------------- */

#define EXPORT(name, result, parameters)                                                           \
    __attribute__((visibility("default"))) result nccl##name parameters;
SC_NCCL_FUNCTIONS(EXPORT)

void *simulated_communicator(int rank, int count) {
    communicators[rank].rank = rank;
    communicators[rank].count = count;
    simulated.live++;
    return &communicators[rank];
}

const char *ncclGetErrorString(int result) { return result ? "a simulated error" : ""; }

int ncclGetUniqueId(sc_nccl_id *id) {
    strcpy(id->bytes, "one id for all");
    return SC_NCCL_SUCCESS;
}

int ncclCommInitRank(void **comm, int count, sc_nccl_id id, int rank) {
    *comm = simulated_communicator(rank, count);
    return strcmp(id.bytes, "one id for all") != 0;
}

int ncclCommDestroy(void *comm) {
    ((communicator *)comm)->is_aborted = true;
    simulated.live--;
    return SC_NCCL_SUCCESS;
}

int ncclCommAbort(void *comm) {
    simulated.aborts++;
    return ncclCommDestroy(comm);
}

int ncclCommGetAsyncError(void *comm, int *result) {
    return *result = ((communicator *)comm)->is_aborted;
}

int ncclCommCount(void *comm, int *count) {
    *count = ((communicator *)comm)->count;
    return SC_NCCL_SUCCESS;
}

int ncclCommUserRank(void *comm, int *rank) {
    *rank = ((communicator *)comm)->rank;
    return SC_NCCL_SUCCESS;
}

int ncclCommCuDevice(void *comm, int *ordinal) { return ncclCommUserRank(comm, ordinal); }

static scull_dtype dtype_of(int type) {
    return type == SC_NCCL_F32 ? SCULL_F32 : type == SC_NCCL_F64 ? SCULL_F64 : SCULL_I64;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, void *comm,
                  void *stream) {
    return op != SC_NCCL_SUM ||
           enqueue(stream, (collective){comm, from, to, count, .dtype = dtype_of(type)});
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int op, void *comm,
                      void *stream) {
    return op != SC_NCCL_SUM ||
           enqueue(stream, (collective){comm, from, to, count, dtype_of(type), .scatters = true});
}

int ncclAllGather(const void *from, void *to, size_t count, int type, void *comm, void *stream) {
    return type != SC_NCCL_U8 ||
           enqueue(stream, (collective){comm, from, to, count, .dtype = SCULL_U8});
}

/* A message outside a group would wait for its peer, so here that is an error. */
static _Thread_local struct {
    bool is_open;
    collective op;
    card *stream;
} group;

int ncclGroupStart(void) {
    group.op = (collective){0};
    group.is_open = true;
    return SC_NCCL_SUCCESS;
}

int ncclGroupEnd(void) {
    group.is_open = false;
    return enqueue(group.stream, group.op);
}

int ncclSend(const void *from, size_t count, int type, int peer, void *comm, void *stream) {
    group.op.sent[peer] = (message){(char *)from, count};
    group.op.comm = comm, group.stream = stream;
    return type != SC_NCCL_U8 || !group.is_open;
}

int ncclRecv(void *to, size_t count, int type, int peer, void *comm, void *stream) {
    group.op.received[peer] = (message){to, count};
    return type != SC_NCCL_U8 || !group.is_open || comm != group.op.comm || stream != group.stream;
}

/* ---- The device. Its compute stream runs each launch at once. ------------------------------ */

static scull_status open_card(const scull_host *host, const scull_options *options, int32_t ordinal,
                              void **device) {
    SC_TRY(sc_cpu_device.open(host, options, ordinal, device));
    card_of(NULL)->cpu = *device;
    return SCULL_OK;
}

static scull_status count_cards(const scull_host *host, int32_t *count) {
    (void)host;
    *count = SIMULATED_CARDS;
    return SCULL_OK;
}

static void get_facts(void *device, scull_device_facts *facts) {
    if (has_private_ordinals) facts->card_identity = card_of(device) - cards;
}

static scull_status wait_for_all(void *device) {
    finish(card_of(device), card_of(device)->queued);
    return SCULL_OK;
}

static scull_status copy(void *device, scull_memory to, scull_memory from, int64_t bytes) {
    return sc_cpu_device.upload(device, to, (char *)from.buffer + from.offset, bytes);
}

static scull_status start_upload(void *device, scull_stream stream, scull_memory to,
                                 const void *from, int64_t bytes) {
    (void)stream;
    return sc_cpu_device.upload(device, to, from, bytes);
}

static scull_status start_download(void *device, scull_stream stream, void *to, scull_memory from,
                                   int64_t bytes) {
    (void)stream;
    return sc_cpu_device.download(device, to, from, bytes);
}

static scull_status new_event(void *device, void **made) {
    (void)device;
    simulated.live++;
    return (*made = calloc(1, sizeof(event))) ? SCULL_OK : SCULL_ERR_MEMORY;
}

static void release_event(void *device, void *e) {
    (void)device;
    simulated.live--;
    free(e);
}

static scull_status mark(void *device, scull_stream stream, void *e) {
    card *c = card_of(device);
    *(event *)e = (event){stream, stream == SCULL_STREAM_EXCHANGE ? c->queued : ++c->compute_marks};
    return SCULL_OK;
}

static scull_status host_wait(void *device, void *e) {
    if (((event *)e)->stream == SCULL_STREAM_EXCHANGE) finish(card_of(device), ((event *)e)->count);
    return SCULL_OK;
}

static scull_status stream_wait(void *device, scull_stream stream, void *e) {
    card *c = card_of(device);
    if (stream != SCULL_STREAM_EXCHANGE) return host_wait(device, e);
    c->has_waited =
        ((event *)e)->stream == SCULL_STREAM_COMPUTE && ((event *)e)->count == c->compute_marks;
    return SCULL_OK;
}

static scull_status has_finished(void *device, void *e, bool *finished) {
    *finished = ((event *)e)->stream != SCULL_STREAM_EXCHANGE ||
                advance(card_of(device), ((event *)e)->count);
    return SCULL_OK;
}

static void *native_stream(void *device, scull_stream stream) {
    return stream == SCULL_STREAM_EXCHANGE ? card_of(device) : NULL;
}

const scull_device *simulated_card(void) {
    static scull_device table;
    table = sc_cpu_device;
    table.name = "cuda";
    table.host_memory = false;
    table.open = open_card;
    table.count = count_cards;
    table.get_facts = get_facts;
    table.wait = wait_for_all;
    table.copy = copy;
    table.start_upload = start_upload;
    table.start_download = start_download;
    table.new_event = new_event;
    table.release_event = release_event;
    table.mark = mark;
    table.stream_wait = stream_wait;
    table.host_wait = host_wait;
    table.has_finished = has_finished;
    table.native_stream = native_stream;
    return &table;
}
