/* float_mode.h: for public calls that compute, since a host may trap, or round another way. */
#ifndef SC_FLOAT_MODE_H
#define SC_FLOAT_MODE_H

#include "base/os.h"

static inline void sc_float_mode_restore(const uint64_t *saved) { sc_float_mode_leave(*saved); }

/* The mode of sc_float_mode_enter holds until the block is left, by any way. */
#define SC_USE_OUR_FLOAT_MODE()                                                                    \
    __attribute__((cleanup(sc_float_mode_restore), unused)) const uint64_t hosts_float_mode =      \
        sc_float_mode_enter()

#endif
