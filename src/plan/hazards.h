/* hazards.h: which of a plan's launches must wait for which, going by the memory that they touch.
 * A device with that knowledge can run a small kernel beside a large one, or two small ones at
 * once.
 */
#ifndef SC_HAZARDS_H
#define SC_HAZARDS_H

#include "plan/plan.h"

/* Parts are compared only within windows of this many, so that the work grows linearly. */
enum { SC_HAZARD_WINDOW = 1024 };

/* Start as {.host = host}. */
typedef struct sc_hazards {
    const scull_host *host;
    struct sc_part_use *parts; /* [SC_HAZARD_WINDOW] */
    struct sc_touch *touches;
    int64_t part_count, touch_count, touch_capacity;
    int64_t earlier[SC_HAZARD_WINDOW], earlier_count; /* what the last part waits for */
} sc_hazards;

/* Adds a part: launches that run as one list. has_addresses: as in scull_device_facts. */
scull_status sc_add_part_of(sc_hazards *h, int64_t count, const sc_launch *launches,
                            const scull_launch *resolved, bool has_addresses);
void sc_hazards_free(sc_hazards *h);

#endif
