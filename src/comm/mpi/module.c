/* module.c: the transport on MPI. Open MPI and MPICH differ in their binary interface, so this file
 * is built once for each, as a module that mpi.c loads. It uses nothing of the library.
 *
 * MPI cannot call a message back once it is under way, and may use its memory for as long as the
 * process lives. So MPI is only ever given copies, which are kept until it has done with them. */
#include "comm/transport.h"

#include <math.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From malloc, since it may outlive the host's allocator. */
typedef struct buffer {
    struct buffer *next; /* among the abandoned */
    int capacity;
    _Alignas(max_align_t) char bytes[];
} buffer;

typedef struct message {
    MPI_Request request;
    buffer *copy;
    void *data; /* the caller's */
    int bytes;
    sc_delivery state;
} message;

typedef struct mpi_transport {
    sc_transport transport; /* first */
    const scull_host *host;
    MPI_Comm comm;          /* a copy of our own, so that our messages meet nobody else's */
    bool needs_main_thread; /* MPI's thread level lets no other call it */
    message messages[];     /* by route */
} mpi_transport;

/* MPI belongs to the process, and can start and end only once, so all contexts share this. */
static struct {
    pthread_mutex_t turn; /* for every call: MPI_THREAD_SERIALIZED allows one at a time */
    pid_t starter;        /* the process, if we have started MPI and should end it; else 0 */
    int transports;       /* that are open */
    bool is_exiting;
    buffer *abandoned;
} shared = {.turn = PTHREAD_MUTEX_INITIALIZER};

static bool may_call(sc_transport *transport) {
    int is_main = 1;
    if (((mpi_transport *)transport)->needs_main_thread) MPI_Is_thread_main(&is_main);
    return is_main;
}

static bool reserve_copy(message *m) {
    if (m->copy && m->copy->capacity >= m->bytes) return true;
    free(m->copy);
    m->copy = malloc(sizeof *m->copy + (size_t)m->bytes);
    if (m->copy) m->copy->capacity = m->bytes;
    return m->copy;
}

static void post(sc_transport *transport, sc_route route, void *data, int64_t bytes) {
    mpi_transport *self = (mpi_transport *)transport;
    message *m = &self->messages[sc_route_number(route)];
    int tag = (int)route.lane;
    m->data = data;
    m->bytes = (int)bytes;
    m->state = SC_NO_MEMORY;
    if (!reserve_copy(m)) return;
    char *copy = m->copy->bytes;
    if (route.sends && bytes) memcpy(copy, data, (size_t)bytes);
    pthread_mutex_lock(&shared.turn);
    int error = route.sends
                    ? MPI_Isend(copy, m->bytes, MPI_BYTE, route.peer, tag, self->comm, &m->request)
                    : MPI_Irecv(copy, m->bytes, MPI_BYTE, route.peer, tag, self->comm, &m->request);
    pthread_mutex_unlock(&shared.turn);
    m->state = error ? SC_LOST : SC_ON_ITS_WAY;
} /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): `test` completes the request */

static sc_delivery test(message *m, bool sends) {
    MPI_Status status;
    int is_done = 0, bytes = m->bytes, error = MPI_Test(&m->request, &is_done, &status);
    if (error) {
        MPI_Error_class(error, &error);
        return error == MPI_ERR_TRUNCATE ? SC_WRONG_SIZE : SC_LOST;
    }
    if (!is_done) return SC_ON_ITS_WAY;
    if (!sends) MPI_Get_count(&status, MPI_BYTE, &bytes);
    return bytes == m->bytes ? SC_DELIVERED : SC_WRONG_SIZE;
}

static sc_delivery check(sc_transport *transport, sc_route route) {
    message *m = &((mpi_transport *)transport)->messages[sc_route_number(route)];
    if (m->state != SC_ON_ITS_WAY) return m->state;
    pthread_mutex_lock(&shared.turn);
    m->state = test(m, route.sends);
    pthread_mutex_unlock(&shared.turn);
    if (m->state == SC_DELIVERED && !route.sends && m->bytes)
        memcpy(m->data, m->copy->bytes, (size_t)m->bytes);
    return m->state;
}

static void abandon(message *m) {
    m->copy->next = shared.abandoned;
    shared.abandoned = m->copy;
    m->copy = NULL;
}

/* Waiting for a message might never end, so its copy is left to MPI. */
static void give_up(mpi_transport *self, sc_lane lane) {
    pthread_mutex_lock(&shared.turn);
    for (int32_t i = 0; i < 2 * self->transport.count; i++) {
        sc_route route = {i / 2, lane, i % 2};
        message *m = &self->messages[sc_route_number(route)];
        if (m->state != SC_ON_ITS_WAY) continue;
        m->state = SC_LOST;
        if (may_call(&self->transport)) {
            if (!route.sends) MPI_Cancel(&m->request);
            if (test(m, route.sends) != SC_ON_ITS_WAY) continue;
            MPI_Request_free(&m->request);
        }
        abandon(m);
    }
    pthread_mutex_unlock(&shared.turn);
}

static void withdraw(sc_transport *transport) { give_up((mpi_transport *)transport, SC_DATA_LANE); }

/* Between machines, an older MPICH hangs in MPI_Finalize if a rank is still in its last call while
 * another closes its connections: that one then stops answering (pmodels/mpich, pull 6596). */
static void let_last_calls_end(void) {
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
    const char *here = getenv("MPI_LOCALNRANKS");
    int count;
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    if (!here || strtol(here, NULL, 10) < count) usleep(500000);
#endif
}

/* It waits for all ranks. A process that ends without it makes its launcher end the others. */
static void finalize_if_due(void) {
    int has_ended;
    if (!shared.starter || !shared.is_exiting || shared.transports) return;
    MPI_Finalized(&has_ended);
    if (has_ended) return;
    let_last_calls_end();
    MPI_Finalize();
}

/* If a context is still open, a later handler of the host's may close it. */
static void at_exit(void) {
    /* The turn is taken where MPI itself is ending the process, from within a call. */
    if (shared.starter != getpid() || pthread_mutex_trylock(&shared.turn)) return;
    shared.is_exiting = true;
    finalize_if_due();
    pthread_mutex_unlock(&shared.turn);
}

static void close_transport(sc_transport *transport, sc_close_mode how) {
    mpi_transport *self = (mpi_transport *)transport;
    give_up(self, SC_DATA_LANE);
    give_up(self, SC_SHUTDOWN_LANE);
    pthread_mutex_lock(&shared.turn);
    if (how == SC_BY_FORCE) MPI_Abort(self->comm, 1);
    if (how == SC_IN_ORDER)
        MPI_Comm_free(&self->comm);
    else
        shared.starter = 0;
    shared.transports--;
    finalize_if_due();
    pthread_mutex_unlock(&shared.turn);
    for (int64_t i = 0; i < sc_route_number((sc_route){.peer = transport->count}); i++)
        free(self->messages[i].copy);
    self->host->release(self->host->user, self);
}

static scull_status refuse(const scull_host *host, scull_status status, const char *text) {
    snprintf(host->message, host->message_size, "%s", text);
    return status;
}

static scull_status start_mpi(const scull_host *host, bool has_handle, bool *needs_main_thread) {
    int is_running, has_ended, level, is_main;
    MPI_Initialized(&is_running);
    MPI_Finalized(&has_ended);
    if (has_ended || (has_handle && !is_running))
        return refuse(host, SCULL_ERR_USAGE,
                      "MPI is not running; call MPI_Init before scull_open, and MPI_Finalize after "
                      "the last scull_close");
    if (!is_running) {
        if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level))
            return refuse(host, SCULL_ERR_REPLICA, "MPI did not start; see its own message");
        shared.starter = getpid();
        if (atexit(at_exit)) return refuse(host, SCULL_ERR_MEMORY, "out of memory");
    }
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    *needs_main_thread = level < MPI_THREAD_SERIALIZED;
    return is_main || !*needs_main_thread ? SCULL_OK
                                          : refuse(host, SCULL_ERR_USAGE, SC_WRONG_THREAD);
}

/* Other threads' contexts get their turns meanwhile, since other ranks may be waiting for them. */
static scull_status duplicate(const scull_host *host, MPI_Comm given, double timeout,
                              MPI_Comm *comm) {
    message m = {.bytes = sizeof(MPI_Comm)};
    if (!reserve_copy(&m)) return refuse(host, SCULL_ERR_MEMORY, "out of memory");
    MPI_Comm *made = (void *)m.copy->bytes;
    bool has_failed = given == MPI_COMM_NULL || MPI_Comm_idup(given, made, &m.request);
    double start = MPI_Wtime();
    for (m.state = has_failed ? SC_LOST : SC_ON_ITS_WAY; m.state == SC_ON_ITS_WAY;
         m.state = test(&m, true)) {
        if (MPI_Wtime() - start > timeout) {
            abandon(&m);
            shared.starter = 0;
            return refuse(host, SCULL_ERR_REPLICA,
                          "another rank has not opened its context in time; if it is only slow, "
                          "raise the timeout");
        }
        pthread_mutex_unlock(&shared.turn);
        sched_yield();
        pthread_mutex_lock(&shared.turn);
    }
    if (m.state == SC_DELIVERED) *comm = *made;
    free(m.copy);
    return m.state == SC_DELIVERED
               ? SCULL_OK
               : refuse(host, SCULL_ERR_USAGE, "the MPI communicator is not one that can be used");
}

static scull_status join(const scull_host *host, const MPI_Comm *handle, double timeout,
                         sc_transport **transport) {
    bool needs_main_thread;
    MPI_Comm comm = MPI_COMM_NULL;
    int rank, count;
    scull_status status = start_mpi(host, handle != NULL, &needs_main_thread);
    if (status) return status;
    /* A rank that has come to our end of MPI waits there, where no launcher would notice. */
    status = duplicate(host, handle ? *handle : MPI_COMM_WORLD, shared.starter ? timeout : INFINITY,
                       &comm);
    if (status) return status;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &count);

    size_t routes = (size_t)sc_route_number((sc_route){.peer = count});
    mpi_transport *self =
        host->allocate(host->user, sizeof *self + routes * sizeof(message), _Alignof(max_align_t));
    if (!self) {
        shared.starter = 0; /* the other ranks will not come to the end with this one */
        return refuse(host, SCULL_ERR_MEMORY, "out of memory");
    }
    *self = (mpi_transport){{rank, count, true, post, check, withdraw, close_transport, may_call},
                            host,
                            comm,
                            needs_main_thread};
    for (size_t i = 0; i < routes; i++) self->messages[i] = (message){.state = SC_DELIVERED};
    shared.transports++;
    *transport = &self->transport;
    return SCULL_OK;
}

__attribute__((visibility("default"))) sc_mpi_entry scull_join_mpi;

scull_status scull_join_mpi(int32_t version, const scull_host *host, const void *handle,
                            double timeout, sc_transport **transport) {
    if (version != SC_TRANSPORT_VERSION)
        return refuse(host, SCULL_ERR_UNSUPPORTED,
                      "the MPI module is from another version of Scull; install both together");
    pthread_mutex_lock(&shared.turn);
    scull_status status = join(host, handle, timeout, transport);
    pthread_mutex_unlock(&shared.turn);
    return status;
}
