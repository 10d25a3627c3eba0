#include "base/machine.h"

#include "base/random.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

sc_seat sc_own_seat(void) {
    sc_seat seat = {0};
    gethostname(seat.machine, sizeof seat.machine - 1);
#ifdef CPU_ISSET
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return seat;
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed)) seat.cores = sc_hash_mix(seat.cores, (uint64_t)core + 1);
#endif
    return seat;
}

int sc_machine_cores(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

void sc_sleep(double seconds) {
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)(1e9 * (seconds - (double)whole))}, NULL);
}

void sc_default_environment(const char *name, const char *value) { setenv(name, value, 0); }
