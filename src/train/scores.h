/* scores.h: how well the model does on some data. */
#ifndef SC_SCORES_H
#define SC_SCORES_H

#include "train/session.h"

typedef struct sc_scores {
    int count;
    const char *name[4]; /* "test_loss", then those that apply */
    double value[4];
    double baseline; /* what a constant guess gets for value[1]; or NaN */
} sc_scores;

/* Whether the target is one choice between two classes. */
bool sc_has_auc(const sc_schema *schema);
scull_status sc_score(sc_session *s, sc_split split, sc_scores *scores);
/* Such as "test loss 0.3301, accuracy 88.52%". */
typedef struct sc_scores_text {
    char chars[256];
} sc_scores_text;
sc_scores_text sc_text_of_scores(const sc_scores *scores);
/* Adds them to the session's results. */
void sc_report_scores(sc_session *s, const sc_scores *scores);

/* What the model says for element `place` of an item's target, given that item's output: a class
 * number, or an amount in the target's own units. Logits that are not finite give NaN. */
double sc_prediction(const sc_session *s, const double *output, int64_t place);
/* A loss of the model in the target's own units. */
double sc_loss_in_own_units(const sc_session *s, double loss);

/* Runs the model on each batch of a split, in order, and calls `visit`, where output is
 * [batch->items, ...]. The result is that of scull_evaluate, or zeros if the data has no target. */
typedef scull_status sc_visit(void *user, const sc_batch *batch, const double *output,
                              const scull_result *result);
scull_status sc_visit_outputs(sc_session *s, sc_split split, sc_data_use use, sc_visit *visit,
                              void *user);

#endif
