/* base.h: the weights that a model gets from files of its own, which a run need not store. */
#ifndef SC_WEIGHTS_BASE_H
#define SC_WEIGHTS_BASE_H

#include "data/names.h"

typedef struct sc_base_weights {
    sc_names *names;
    /* Frozen weights that have other values than those files give. Every load adds to them. */
    sc_names replaced;
    uint64_t checksum;     /* of those files */
    bool gives_all_frozen; /* of its names, so any file of weights may lack them */
} sc_base_weights;

#endif
