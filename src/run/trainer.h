/* trainer.h: the training loop. All that decides a step (its batch, its learning rate, its dropout)
 * follows from the step's number, so a resumed run needs nothing but the model's state and that
 * number. */
#ifndef SC_TRAINER_H
#define SC_TRAINER_H

#include "run/run_folder.h"

/* Trains on from the position, which the model is at, and adds the results. */
scull_status sc_train(const sc_setup *s, sc_run_folder *run, const sc_run_facts *facts,
                      sc_position position, double started_at);

#endif
