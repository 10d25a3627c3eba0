/* module.c: the courier on MPI. Open MPI and MPICH differ in their binary interface, so this file
 * is built once for each, as a module that mpi.c loads. It uses nothing of the library. */
#include "comm/courier.h"

#include <mpi.h>
#include <stdio.h>

typedef struct message {
    MPI_Request request;
    int bytes;
    sc_delivery state;
} message;

typedef struct mpi_courier {
    sc_courier courier; /* first */
    const scull_host *host;
    MPI_Comm comm; /* a copy of our own, so that our messages meet nobody else's */
    bool started_mpi;
    message messages[]; /* by route */
} mpi_courier;

static void post(sc_courier *courier, sc_route route, void *data, int64_t bytes) {
    mpi_courier *self = (mpi_courier *)courier;
    message *m = &self->messages[sc_route_number(route)];
    int tag = (int)route.lane;
    m->bytes = (int)bytes;
    int error = route.sends
                    ? MPI_Isend(data, m->bytes, MPI_BYTE, route.peer, tag, self->comm, &m->request)
                    : MPI_Irecv(data, m->bytes, MPI_BYTE, route.peer, tag, self->comm, &m->request);
    m->state = error ? SC_LOST : SC_ON_ITS_WAY;
} /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): `check` completes the request */

static sc_delivery check(sc_courier *courier, sc_route route) {
    message *m = &((mpi_courier *)courier)->messages[sc_route_number(route)];
    if (m->state != SC_ON_ITS_WAY) return m->state;
    MPI_Status status;
    int is_done = 0, bytes = m->bytes, error = MPI_Test(&m->request, &is_done, &status);
    if (error) {
        MPI_Error_class(error, &error);
        return m->state = error == MPI_ERR_TRUNCATE ? SC_WRONG_SIZE : SC_LOST;
    }
    if (!is_done) return SC_ON_ITS_WAY;
    if (!route.sends) MPI_Get_count(&status, MPI_BYTE, &bytes);
    return m->state = bytes == m->bytes ? SC_DELIVERED : SC_WRONG_SIZE;
}

/* MPI cannot call a send back, and waiting for either kind might never end. */
static void give_up(mpi_courier *self, sc_lane lane) {
    for (int32_t i = 0; i < 2 * self->courier.count; i++) {
        sc_route route = {i / 2, lane, i % 2};
        message *m = &self->messages[sc_route_number(route)];
        if (m->state != SC_ON_ITS_WAY) continue;
        if (!route.sends) MPI_Cancel(&m->request);
        MPI_Request_free(&m->request);
        m->state = SC_LOST;
    }
}

static void withdraw(sc_courier *courier) { give_up((mpi_courier *)courier, SC_DATA_LANE); }

/* Both calls of an orderly end wait for all ranks. A process that ends without them makes its
 * launcher end the others. */
static void close_courier(sc_courier *courier, sc_parting how) {
    mpi_courier *self = (mpi_courier *)courier;
    give_up(self, SC_FAREWELL_LANE);
    if (how == SC_BY_FORCE) MPI_Abort(self->comm, 1);
    if (how == SC_IN_ORDER) MPI_Comm_free(&self->comm);
    if (how == SC_IN_ORDER && self->started_mpi) MPI_Finalize();
    self->host->release(self->host->user, self);
}

static scull_status refuse(const scull_host *host, scull_status status, const char *text) {
    snprintf(host->message, host->message_size, "%s", text);
    return status;
}

__attribute__((visibility("default"))) sc_mpi_entry scull_join_mpi;

scull_status scull_join_mpi(int32_t version, const scull_host *host, const void *handle,
                            sc_courier **courier) {
    if (version != SC_COURIER_VERSION)
        return refuse(host, SCULL_ERR_UNSUPPORTED,
                      "the MPI module is from another version of Scull; install both together");
    int is_running, has_ended, level, rank, count;
    MPI_Initialized(&is_running);
    MPI_Finalized(&has_ended);
    if (has_ended || (handle && !is_running))
        return refuse(host, SCULL_ERR_USAGE,
                      "MPI is not running; call MPI_Init before scull_open, and MPI_Finalize after "
                      "the last scull_close");
    if (!is_running && MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level))
        return refuse(host, SCULL_ERR_REPLICA, "MPI did not start; see its own message");
    MPI_Comm given = handle ? *(const MPI_Comm *)handle : MPI_COMM_WORLD, comm;
    if (given == MPI_COMM_NULL || MPI_Comm_dup(given, &comm))
        return refuse(host, SCULL_ERR_USAGE, "the MPI communicator is not one that can be used");
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &count);

    size_t routes = (size_t)sc_route_number((sc_route){.peer = count});
    mpi_courier *self =
        host->allocate(host->user, sizeof *self + routes * sizeof(message), _Alignof(max_align_t));
    if (!self) return refuse(host, SCULL_ERR_MEMORY, "out of memory");
    *self = (mpi_courier){
        {rank, count, true, post, check, withdraw, close_courier}, host, comm, !is_running};
    for (size_t i = 0; i < routes; i++) self->messages[i] = (message){.state = SC_DELIVERED};
    *courier = &self->courier;
    return SCULL_OK;
}
