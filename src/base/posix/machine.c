#include "base/machine.h"

#include "base/random.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

sc_placement sc_own_placement(void) {
    sc_placement placement = {0};
    gethostname(placement.machine, sizeof placement.machine - 1);
#ifdef CPU_ISSET
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return placement;
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed))
            placement.cores = sc_hash_mix(placement.cores, (uint64_t)core + 1);
#endif
    return placement;
}

int sc_machine_cores(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

void sc_sleep(double seconds) {
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)(1e9 * (seconds - (double)whole))}, NULL);
}

void sc_default_environment(const char *name, const char *value) { setenv(name, value, 0); }
