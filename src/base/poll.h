/* poll.h: how a long wait learns that it should stop. */
#ifndef SC_POLL_H
#define SC_POLL_H

#include "base/host.h"

/* It is called often, and any status but SCULL_OK ends the wait with that status. */
typedef struct sc_poll {
    scull_status (*call)(void *user);
    void *user;
} sc_poll;

#endif
