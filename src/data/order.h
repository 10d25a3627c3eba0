/* order.h: which rows are held out, and in what order the rest come. Both are functions of the
 * seed and the data, so a resumed run needs only its step. Stored runs depend on them. */
#ifndef SC_ORDER_H
#define SC_ORDER_H

#include <stdbool.h>
#include <stdint.h>

/* Unless they are listed, the rows are cut into `held` stretches of nearly equal length, and one
 * row at random is held out of each, so that a sorted file is split evenly. Both parts keep the
 * file's order. */
typedef struct sc_holdout {
    int64_t rows, held; /* held < rows, or both 0 */
    uint64_t seed;
    int64_t *listed; /* [held], rising; or NULL */
} sc_holdout;

/* With a fraction above 0 and two rows or more, neither part is empty. */
sc_holdout sc_holdout_of(int64_t rows, double fraction, uint64_t seed);
int64_t sc_held_row(const sc_holdout *holdout, int64_t index); /* index < held */
int64_t sc_kept_row(const sc_holdout *holdout, int64_t index); /* index < rows - held */

/* A permutation of 0 to count - 1 for each seed and epoch. */
int64_t sc_shuffled(int64_t index, int64_t count, uint64_t seed, int64_t epoch);

#endif
