/* best.h: a run's best evaluation, for --keep-best and for early stopping. Checkpoints hold the
 * record, and every replica has the same one. */
#ifndef SC_BEST_H
#define SC_BEST_H

#include "run/evaluate.h"

/* Whether --best-by names it. */
bool sc_is_criterion(const sc_config *config, const sc_metric *metric);
/* Refuses those options where there is nothing to judge by. */
scull_status sc_check_best_options(const sc_setup *s);
/* Takes note of an evaluation, if either option is given. It goes by the validation's values,
 * unless their count is 0. */
void sc_note_evaluation(const sc_task *task, const sc_metric_values *test,
                        const sc_metric_values *validation, sc_position *position);
/* Whether --keep-best wants the weights as they are at this position. */
bool sc_is_best_to_keep(const sc_config *config, const sc_position *position);
bool sc_stops_early(const sc_config *config, const sc_position *position);
/* Adds the record to the results, and the test's values or else the validation's. With --keep-best
 * those of the kept weights take their place. */
void sc_report_best(const sc_setup *s, const sc_position *position, sc_metric_values test,
                    sc_metric_values validation);

#endif
