/* init_adapter.h: an --init that names a PEFT adapter's folder. */
#ifndef SC_INIT_ADAPTER_H
#define SC_INIT_ADAPTER_H

#include "sources/source.h"

bool sc_starts_from_adapter(const scull_host *host, const sc_config *config);
/* Takes its rank, alpha and targets, and its base unless there is a model. Refuses an option that
 * contradicts it. */
scull_status sc_follow_init_adapter(sc_draft *draft, sc_initial_head *head);
/* `replaced` gets the names of its head's weights. */
scull_status sc_load_init_adapter(sc_model_source *source, scull_model *model, sc_names *replaced);

#endif
