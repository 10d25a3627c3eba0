/* machine.h: what replicas ask of the operating system. */
#ifndef SC_MACHINE_H
#define SC_MACHINE_H

#include <stdint.h>

/* Where a process runs. It has no padding, so it may be sent and compared as bytes. */
typedef struct sc_placement {
    char machine[64];
    uint64_t cores; /* equal for processes that may use the same ones */
} sc_placement;
sc_placement sc_own_placement(void);
int sc_machine_cores(void); /* whether or not this process may use them */

void sc_sleep(double seconds);
/* For libraries that take their settings in no other way. A variable that is set stays so. */
void sc_default_environment(const char *name, const char *value);

#endif
