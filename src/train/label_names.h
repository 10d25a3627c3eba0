/* label_names.h: what the config.json beside a model calls its outputs. */
#ifndef SC_LABEL_NAMES_H
#define SC_LABEL_NAMES_H

#include "train/session.h"

enum { SC_ANY_CLASSES = -1 };

/* Replaces the schema's classes by Transformers' id2label or timm's label_names, if the model keeps
 * its head and the config names `count` outputs. With 0, the model's first output is counted.
 * session: an sc_session. */
scull_status sc_name_classes(void *session, int64_t count, bool *are_named);

#endif
