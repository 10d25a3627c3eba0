/* comm.h: a context's place among replicas, and the collectives between them.
 *
 * Every replica starts the same collectives in the same order, and awaits them in that order. The
 * first failure breaks the communicator for good: later calls give the same error. */
#ifndef SC_COMM_H
#define SC_COMM_H

#include "base/dtype.h"
#include "base/host.h"
#include "base/machine.h"
#include "comm/transport.h"

typedef enum sc_collective_kind {
    SC_ALL_REDUCE,     /* `to` becomes the sum of every replica's `from` */
    SC_ALL_GATHER,     /* or their concatenation by index */
    SC_REDUCE_SCATTER, /* of the sum's equal parts, only that with this replica's index */
    SC_ALL_TO_ALL      /* `to` becomes the rows that each replica has for this one */
} sc_collective_kind;
#define SC_COLLECTIVE_NAMES "all_reduce|all_gather|reduce_scatter|all_to_all"

/* Where each replica's rows start in `from` and in `to`. Each is [replicas + 1]. */
typedef struct sc_row_starts {
    int64_t *sent, *received;
} sc_row_starts;

typedef struct sc_collective {
    sc_collective_kind kind;
    scull_dtype dtype; /* of a sum: f32, f64 or i64 */
    int64_t count;     /* elements of `from`, or in an all-to-all of one row */
    scull_memory from, to;
    sc_row_starts rows; /* of an all-to-all. They and `from` must last until it is awaited */
} sc_collective;

static inline int64_t sc_count_bytes(const sc_collective *what) {
    return what->count * sc_dtype_bytes(what->dtype);
}

/* A collective from its start until it has been awaited. */
typedef struct sc_comm_request {
    sc_collective what;
    double started_at, completed_at; /* sc_seconds */
    char *data, *source; /* relay.c: `to` as the host sees it, and an all-to-all's `from` */
    /* These are kept for the next request in this place. */
    char *staging;
    int64_t staging_bytes;
    void *event;
} sc_comm_request;

typedef struct sc_comm sc_comm;

/* How collectives on the device's memory are done: by relay.c on a transport, or by nccl.c. */
typedef struct sc_exchanger {
    /* `from` is free again on return. `to` must be left alone until the request is awaited. */
    scull_status (*start)(sc_comm *comm, sc_comm_request *request);
    /* Later work on the device sees the result, at `to`. */
    scull_status (*await)(sc_comm *comm, sc_comm_request *request, scull_memory to);
    /* Optional. Moves requests on, and never waits. */
    scull_status (*poll)(sc_comm *comm);
    /* Optional. Returns when the device has finished what was awaited, or the time is up. */
    scull_status (*wait_for_all)(sc_comm *comm);
} sc_exchanger;

/* What a replica sends the others as it closes. */
typedef struct sc_shutdown_message {
    int64_t collectives; /* that it has seen through */
    int32_t status;      /* why it leaves */
    bool is_broken;
    char text[SC_SHUTDOWN_BYTES - 16];
} sc_shutdown_message;

typedef struct sc_relay {
    int64_t collectives; /* finished */
    int64_t completed;   /* of the requests */
    /* Elements of the request after those: all, finished, and on their way. */
    int64_t length, done, round;
    enum { SC_IDLE, SC_SUMMING, SC_SPREADING } phase;
    char *scratch;
    int64_t scratch_bytes;
} sc_relay;

struct sc_comm {
    const scull_host *host;
    int32_t index, count;
    double timeout; /* seconds */
    bool may_abort;
    int64_t process; /* a forked child is no replica */
    const scull_device *device;
    void *device_state;
    int32_t card; /* its ordinal */
    int64_t card_identity;
    int64_t bucket_bytes; /* smaller gradients are better sent together */

    sc_transport *transport;        /* NULL with the caller's NCCL communicator */
    sc_placement *placements;       /* [count], where the transport spans processes */
    sc_shutdown_message *shutdowns; /* [count] */
    sc_relay relay;
    struct sc_nccl *nccl;
    const sc_exchanger *exchanger; /* NULL until the replicas have chosen one */

    sc_comm_request *requests;
    int64_t started, awaited, request_capacity;
    char *buffer;
    int64_t buffer_bytes;
    const sc_row_starts *planned_rows; /* for the all-to-alls of the plan at hand, by number */

    bool is_broken;
    scull_status status; /* of the break, or else of the job that ran last */
    char reason[SC_MESSAGE_SIZE];
};

/* comm.c */
/* Joins before the device opens. *comm stays NULL for a context that is alone. Close it even if
 * this fails. mpi_module: the path of the one that sc_mpi_wanted names. */
scull_status sc_comm_open(const scull_host *host, const scull_replica_options *options,
                          const char *mpi_module, sc_comm **comm);
/* Follows the opening of the device. */
scull_status sc_comm_attach(sc_comm *comm, const scull_device *device, void *state, int32_t card,
                            int64_t card_identity);
/* How the opening or a job ended, for the shutdown message. NULL is ignored. */
void sc_comm_note_outcome(sc_comm *comm, scull_status status);
/* Sends the shutdown message, with the host's last error. Comes before the device closes. */
void sc_comm_close(sc_comm *comm);

/* An error if it is broken, or is not for this process or thread to use. */
scull_status sc_comm_need_whole(const sc_comm *comm);
/* [count][bytes] for sc_comm_gather, until the next call. NULL when there is no memory. */
void *sc_comm_buffer(sc_comm *comm, int64_t bytes);
/* In the host's memory, and blocking. all: [count][bytes]. No request may be on its way. */
scull_status sc_comm_gather(sc_comm *comm, const void *own, void *all, int64_t bytes);
/* Likewise, for rows of that many bytes. */
scull_status sc_comm_all_to_all(sc_comm *comm, void *sent, void *received, int64_t row_bytes,
                                sc_row_starts rows);
/* Blocking the first time: chooses the exchanger. It precedes sc_comm_start. */
scull_status sc_comm_get_ready(sc_comm *comm);
scull_status sc_comm_start(sc_comm *comm, sc_collective what);
/* The oldest request. It lasts until the next start. */
scull_status sc_comm_await(sc_comm *comm, scull_memory to, const sc_comm_request **request);
scull_status sc_comm_poll(sc_comm *comm);
/* Ends a run of collectives, whose outcome so far is `status`. */
scull_status sc_comm_finish(sc_comm *comm, scull_status status);
/* Gives up all requests, with the host's message as the reason. Returns the first such status. */
scull_status sc_comm_break(sc_comm *comm, scull_status status);

int64_t sc_result_bytes(const sc_comm *comm, const sc_collective *what);

/* Such as "replica 2 (on node7)". */
typedef struct sc_replica_name {
    char chars[96];
} sc_replica_name;
sc_replica_name sc_name_of_replica(const sc_comm *comm, int32_t index);

/* One turn of a wait. Start as {0}. Gives the seconds waited, less any that the process stood
 * still for, so that a job which was suspended as a whole goes on. */
typedef struct sc_waiting {
    double last, seconds;
} sc_waiting;
double sc_wait_a_little(sc_waiting *waiting);

/* relay.c */
extern const sc_exchanger sc_relay_exchanger;
/* Waits for a request whose `data` is set. */
scull_status sc_relay_complete(sc_comm *comm, const sc_comm_request *request);
/* An error if a replica has left with that many of the relay's collectives finished, or fewer.
 * With -1, if one has left after a failed exchange. */
scull_status sc_check_shutdowns(sc_comm *comm, int64_t collectives);

/* threads.c and mpi.c */
scull_status sc_join_team(const scull_host *host, scull_team *team, int64_t index,
                          sc_transport **transport);
/* Threads open their devices one at a time: PoCL finds none for a second thread that asks while it
 * starts. For others, and for NULL, this does nothing. */
void sc_take_turn(const sc_comm *comm, bool begins);
/* "openmpi" or "mpich"; NULL if these options need no MPI. */
const char *sc_mpi_wanted(const scull_replica_options *options);
scull_status sc_join_mpi(const scull_host *host, const char *path, const void *handle,
                         double timeout, sc_transport **transport);

/* nccl.c */
/* Takes the caller's ncclComm_t, and sets the index and the count. */
scull_status sc_nccl_adopt(sc_comm *comm, void *handle);
/* Makes a communicator if every replica has NCCL and a card of its own. Else it leaves none. */
scull_status sc_nccl_connect(sc_comm *comm);
/* A gather or an all-to-all of bytes in the host's memory. */
scull_status sc_nccl_exchange(sc_comm *comm, sc_collective what, const void *from, void *to);
void sc_nccl_abort(sc_comm *comm);
void sc_nccl_close(sc_comm *comm);

/* placement.c. placements: [count], or NULL for threads of one process. */
/* The replica's place among those on its machine, modulo the cards there. */
int32_t sc_card_for(const sc_placement *placements, int32_t index, int32_t cards);
/* Its part of the cores that it may use, shared with the replicas that may use the same. */
int sc_threads_for(const sc_placement *placements, int32_t count, int32_t index, int cores);
/* cards: [count] identities. Whether two replicas have the same card of the same machine. */
bool sc_is_card_shared(const sc_placement *placements, int32_t count, const int64_t *cards);

#endif
