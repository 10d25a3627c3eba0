/* best.h: a run's best evaluation, for --keep-best and --patience. Checkpoints hold the record, and
 * every replica has the same one. */
#ifndef SC_BEST_H
#define SC_BEST_H

#include "train/checkpoint.h"
#include "train/scores.h"

/* Refuses those options where there is nothing to judge by. */
scull_status sc_check_best_options(const sc_session *s, bool has_test_data);
/* Takes note of an evaluation, if either option is given. */
void sc_judge(const sc_session *s, const sc_scores *scores, sc_position *position);
/* Whether --keep-best wants the weights as they are at this position. */
bool sc_is_best_to_keep(const sc_session *s, const sc_position *position);
bool sc_has_lost_patience(const sc_session *s, const sc_position *position);
/* Adds the record to the results. With --keep-best, `scores` become those of the kept weights. */
void sc_report_best(sc_session *s, const sc_position *position, sc_scores *scores);

#endif
