/* class_loss.h: --label-smoothing and --class-weights. They shape what training minimises, and
 * leave test losses plain, so that runs can be compared. */
#ifndef SC_CLASS_LOSS_H
#define SC_CLASS_LOSS_H

#include "train/session.h"

#define SC_PLAIN_LOSS "plain loss" /* an output, where either is given: the sum without them */

/* *losses are the plain ones, of the graph's target. */
scull_status sc_shape_class_loss(sc_session *s, scull_graph *g, scull_value *logits,
                                 scull_value **losses);

#endif
