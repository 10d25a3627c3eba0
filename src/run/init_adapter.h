/* init_adapter.h: an --init that names a PEFT adapter's folder. */
#ifndef SC_INIT_ADAPTER_H
#define SC_INIT_ADAPTER_H

#include "config/draft.h"

bool sc_starts_from_adapter(const scull_host *host, const sc_config *config);
/* Takes its rank, alpha and targets, and its base unless there is a model. Refuses an option that
 * contradicts it. */
scull_status sc_follow_init_adapter(sc_draft *draft);
scull_status sc_load_init_adapter(const scull_host *host, const sc_config *config,
                                  scull_model *model);

#endif
