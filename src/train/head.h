/* head.h: --new-head. An imported model gets another last layer. A built-in model's already follows
 * the data, and is only kept from --init. */
#ifndef SC_HEAD_H
#define SC_HEAD_H

#include "train/session.h"

/* Before the data is opened: forgets the target of the run that this one starts from. */
scull_status sc_prepare_new_head(sc_session *s);
/* Before an imported model joins a graph. Does nothing unless the schema has a new head. */
scull_status sc_fit_new_head(sc_session *s);
/* names: [3]. With --new-head, those of the built model's head, then NULL; else NULL alone. */
scull_status sc_name_new_head(sc_session *s, const char **names);

#endif
