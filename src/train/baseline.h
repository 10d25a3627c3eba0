/* baseline.h: the score of the best constant guess, which a model that has learnt nothing gets. */
#ifndef SC_BASELINE_H
#define SC_BASELINE_H

#include "data/schema.h"

/* Every number is a sum over the targets, so replicas' baselines add up. */
typedef struct sc_baseline {
    const sc_schema *schema;
    int64_t count; /* of the sums; 0 where the loss has no target */
    /* With cross-entropy, each class's targets. Else for each element of the target: their number,
     * their sum and their sum of squares. */
    double *sums;
} sc_baseline;

/* The caller frees the sums. */
scull_status sc_baseline_start(sc_baseline *baseline, const sc_schema *schema);
/* Element `place` of one sample's target, as the model is fed it. */
void sc_baseline_add(sc_baseline *baseline, int64_t place, double target);
/* The RMSE in the target's own units for a squared error, and else the accuracy. NaN with no
 * targets. */
double sc_baseline_score(const sc_baseline *baseline);

#endif
