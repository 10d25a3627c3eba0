/* bind.h: the part of the bind pass's choice that holds for all of a model's plans. */
#ifndef SC_BIND_H
#define SC_BIND_H

#include "graph/graph.h"

/* Whether x is an if_training that takes its second input in training too. */
bool sc_is_for_frozen(const sc_node *x, const sc_declaration *declarations);

#endif
