/* fixed_head.h: a target of numbers, for a model whose outputs do not follow the data. */
#ifndef SC_FIXED_HEAD_H
#define SC_FIXED_HEAD_H

#include "sources/source.h"

/* Whether the labels may number the classes of such a head. It notes in the request that there is
 * one. */
bool sc_may_be_numbered_classes(const sc_array *target, sc_data_request *request);
/* If so, chooses the loss, the classes and their axis. preferred_axis: 0 for none. */
scull_status sc_follow_output(const sc_array *target, const scull_operand *output,
                              int64_t preferred_axis, sc_data_request *request, sc_draft *draft);

#endif
