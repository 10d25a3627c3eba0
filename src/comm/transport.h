/* transport.h: messages from one replica to another, in the host's memory. Threads and MPI each
 * give a transport, and relay.c builds the collectives on it, so both give the same bits. */
#ifndef SC_TRANSPORT_H
#define SC_TRANSPORT_H

#include <scull/device.h>

/* Of this header, as far as the MPI modules depend on it. */
#define SC_TRANSPORT_VERSION 2

/* A replica sends each other one shutdown message, and then nothing more. */
typedef enum sc_lane { SC_DATA_LANE, SC_SHUTDOWN_LANE, SC_LANE_COUNT } sc_lane;
enum { SC_SHUTDOWN_BYTES = 768 };

typedef enum sc_delivery {
    SC_ON_ITS_WAY,
    SC_DELIVERED,
    SC_WRONG_SIZE,
    SC_LOST,
    SC_NO_MEMORY
} sc_delivery;

/* Each route has one message on its way at most. */
typedef struct sc_route {
    int32_t peer;
    sc_lane lane;
    bool sends;
} sc_route;

static inline int64_t sc_route_number(sc_route route) {
    return ((int64_t)route.peer * SC_LANE_COUNT + route.lane) * 2 + route.sends;
}

typedef enum sc_close_mode {
    SC_IN_ORDER, /* every replica has left, and none in the middle of a collective */
    SC_ALONE,    /* without waiting for any other */
    SC_BY_FORCE  /* the launcher is to end every process, this one too */
} sc_close_mode;

typedef struct sc_transport sc_transport;
struct sc_transport {
    int32_t index, count;
    bool spans_processes;
    /* The memory is the transport's until the message is delivered. bytes: below 2^31. */
    void (*post)(sc_transport *self, sc_route route, void *data, int64_t bytes);
    /* Moves the route's message on, and never waits. SC_DELIVERED where there is none. */
    sc_delivery (*check)(sc_transport *self, sc_route route);
    /* Gives up the messages of the data lane. Their memory is the caller's again at once. */
    void (*withdraw)(sc_transport *self);
    void (*close)(sc_transport *self, sc_close_mode how);
    /* Optional. If it is false, the calling thread may only withdraw, and close SC_ALONE. */
    bool (*may_call)(sc_transport *self);
};
#define SC_WRONG_THREAD                                                                            \
    "this MPI may be called only from the thread that started it; use the context there, or ask "  \
    "MPI_Init_thread for MPI_THREAD_SERIALIZED"

/* What an MPI module defines, as `scull_join_mpi`. handle: an MPI_Comm's address, or NULL. */
typedef scull_status sc_mpi_entry(int32_t version, const scull_host *host, const void *handle,
                                  double timeout, sc_transport **transport);

#endif
