/* threads.c: the transport between threads of one process. A sender shows where its data is, and
 * the receiver copies it from there. */
#include "base/os.h"
#include "comm/comm.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST_MEMBERS = 1024 };
typedef enum box_state { EMPTY, FILLED, BEING_READ } box_state;

/* What one member has for another, and wants from it. */
typedef struct mailbox {
    _Atomic box_state state;
    const void *data;
    int64_t bytes;
    void *wanted[SC_LANE_COUNT]; /* where to put it */
    int64_t wanted_bytes[SC_LANE_COUNT];
    bool is_wanted[SC_LANE_COUNT];
} mailbox;

typedef struct member {
    sc_transport transport; /* first */
    scull_team *team;
    mailbox *boxes; /* [count] */
    atomic_bool has_joined, has_left;
    char shutdown[SC_SHUTDOWN_BYTES]; /* kept here, so that a member need not wait to leave */
} member;

struct scull_team {
    scull_host host;
    atomic_int owners; /* the user, and each member that is open */
    sc_monitor opening;
    int32_t count;
    member members[];
};

static void post(sc_transport *transport, sc_route route, void *data, int64_t bytes) {
    member *self = (member *)transport;
    mailbox *box = &self->boxes[route.peer];
    if (!route.sends) {
        box->wanted[route.lane] = data;
        box->wanted_bytes[route.lane] = bytes;
        box->is_wanted[route.lane] = true;
    } else if (route.lane == SC_DATA_LANE) {
        box->data = data;
        box->bytes = bytes;
        atomic_store(&box->state, FILLED);
    } else if (!atomic_load(&self->has_left)) {
        memcpy(self->shutdown, data, (size_t)bytes);
        atomic_store(&self->has_left, true);
    }
}

static sc_delivery take_data(mailbox *ours, mailbox *theirs) {
    box_state filled = FILLED;
    if (atomic_load(&theirs->state) != FILLED ||
        !atomic_compare_exchange_strong(&theirs->state, &filled, BEING_READ))
        return SC_ON_ITS_WAY;
    bool fits = theirs->bytes == ours->wanted_bytes[SC_DATA_LANE];
    if (fits && theirs->bytes)
        memcpy(ours->wanted[SC_DATA_LANE], theirs->data, (size_t)theirs->bytes);
    atomic_store(&theirs->state, EMPTY);
    return fits ? SC_DELIVERED : SC_WRONG_SIZE;
}

static sc_delivery check(sc_transport *transport, sc_route route) {
    member *self = (member *)transport, *peer = &self->team->members[route.peer];
    mailbox *box = &self->boxes[route.peer];
    if (route.sends)
        return route.lane == SC_DATA_LANE && atomic_load(&box->state) != EMPTY ? SC_ON_ITS_WAY
                                                                               : SC_DELIVERED;
    if (!box->is_wanted[route.lane]) return SC_DELIVERED;
    sc_delivery state = SC_ON_ITS_WAY;
    if (route.lane == SC_DATA_LANE) {
        state = take_data(box, &peer->boxes[transport->index]);
    } else if (atomic_load(&peer->has_left)) {
        memcpy(box->wanted[route.lane], peer->shutdown, (size_t)box->wanted_bytes[route.lane]);
        state = SC_DELIVERED;
    }
    box->is_wanted[route.lane] = state == SC_ON_ITS_WAY;
    return state;
}

static void withdraw(sc_transport *transport) {
    mailbox *boxes = ((member *)transport)->boxes;
    for (int32_t peer = 0; peer < transport->count; peer++)
        for (box_state seen = FILLED;
             !atomic_compare_exchange_strong(&boxes[peer].state, &seen, EMPTY) && seen != EMPTY;
             seen = FILLED)
            sc_thread_yield();
}

static void close_member(sc_transport *transport, sc_close_mode how) {
    (void)how;
    scull_team_free(((member *)transport)->team);
}

scull_team *scull_team_new(const scull_options *options, int64_t count) {
    char message[SC_MESSAGE_SIZE];
    scull_options ours = {0};
    scull_host host = sc_host_from(&ours, message);
    if (count < 1 || count > MOST_MEMBERS ||
        sc_read_sized(&host, "scull_options", &ours, sizeof ours, options))
        return NULL;
    host = sc_host_from(&ours, message);
    size_t each = sizeof(member) + (size_t)count * sizeof(mailbox);
    scull_team *team = sc_alloc(&host, 1, sizeof *team + (size_t)count * each);
    if (!team) return NULL;
    team->host = host;
    team->host.message = NULL; /* it only releases from here on */
    team->owners = 1;
    sc_monitor_init(&team->opening);
    team->count = (int32_t)count;
    for (int32_t i = 0; i < count; i++) {
        member *m = &team->members[i];
        m->transport =
            (sc_transport){i, team->count, false, post, check, withdraw, close_member, NULL};
        m->team = team;
        m->boxes = (mailbox *)(team->members + count) + i * count;
    }
    return team;
}

void scull_team_free(scull_team *team) {
    if (!team || atomic_fetch_sub(&team->owners, 1) > 1) return;
    sc_monitor_destroy(&team->opening);
    scull_host host = team->host;
    sc_free(&host, team);
}

void sc_take_turn(const sc_comm *comm, bool begins) {
    if (!comm || !comm->transport || comm->transport->spans_processes) return;
    (begins ? sc_monitor_lock : sc_monitor_unlock)(&((member *)comm->transport)->team->opening);
}

scull_status sc_join_team(const scull_host *host, scull_team *team, int64_t index,
                          sc_transport **transport) {
    if (!team)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "replicas: threads need a `team`; make one with scull_team_new");
    if (index < 0 || index >= team->count)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "replicas: the index is %" PRId64 ", but must be from 0 to %d", index,
                       team->count - 1);
    if (atomic_exchange(&team->members[index].has_joined, true))
        return sc_fail(host, SCULL_ERR_USAGE,
                       "replicas: the index %" PRId64 " of this team has been taken; each serves "
                       "one context",
                       index);
    atomic_fetch_add(&team->owners, 1);
    *transport = &team->members[index].transport;
    return SCULL_OK;
}
