/* changed_weights.h: a resume writes model.safetensors again, but the user may have changed it. */
#ifndef SC_CHANGED_WEIGHTS_H
#define SC_CHANGED_WEIGHTS_H

#include "weights/weights.h"

/* Gives such a file another name, and says so. model: NULL, or one with the weights that the run
 * put in that file after its newest checkpoint. */
scull_status sc_keep_changed_weights(sc_weights_file file, scull_model *model);

#endif
