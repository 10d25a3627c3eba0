/* simulated_card.h: a device called "cuda" and an NCCL for it, both on the CPU, so that Scull's use
 * of NCCL runs without a GPU. A collective takes effect only when something waits for it. */
#ifndef TEST_SIMULATED_CARD_H
#define TEST_SIMULATED_CARD_H

#include <scull/device.h>
#include <stdatomic.h>

enum { SIMULATED_CARDS = 8 };

typedef struct simulation {
    atomic_long collectives, aborts, live; /* the last: communicators and events */
    atomic_bool was_misused;               /* a collective did not wait for the kernels before it */
    bool has_silent_rank;                  /* a setting: streams do not wait for it */
} simulation;
extern simulation simulated;
extern bool has_private_ordinals; /* each opening is of another card, whatever its ordinal */

const scull_device *simulated_card(void);
/* What a program would get from ncclCommInitAll: for card i, the rank i. */
void *simulated_communicator(int rank, int count);
/* Between tests. */
void restart_simulation(void);

#endif
