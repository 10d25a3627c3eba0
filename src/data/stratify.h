/* stratify.h: a holdout in which each class has its share of the rows. */
#ifndef SC_STRATIFY_H
#define SC_STRATIFY_H

#include "data/order.h"
#include "formats/array.h"

/* The classes that have rows, but none held out. */
typedef struct sc_absent_classes {
    int64_t count, first;
} sc_absent_classes;

/* Lists the holdout's rows, in `region`. Every class keeps a row to train on, so fewer may then be
 * held; where no class has two rows, the holdout stays as it is.
 * labels: [rows], each rounded to a class. Those outside 0 to classes - 1 are one more group. */
scull_status sc_stratify(sc_region *region, const sc_array *labels, const sc_holdout *outer,
                         int64_t classes, sc_holdout *holdout, sc_absent_classes *absent);

#endif
