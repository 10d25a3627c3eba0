/* labels.h: the names that a model gives its own outputs, as the classes of the data. */
#ifndef SC_LABELS_H
#define SC_LABELS_H

#include "data/names.h"

enum { SC_ANY_OUTPUTS = -1 };

typedef struct sc_model_labels {
    const char *path;   /* of the file that has them */
    const char **names; /* in the outputs' order */
    int64_t count;      /* 0 if there are none */
    int64_t outputs;    /* of the model's head; or SC_ANY_OUTPUTS */
} sc_model_labels;

/* Puts them in the place of `classes`, unless they are placeholders, or too few or too many for a
 * head with that many outputs. */
scull_status sc_adopt_labels(sc_names *classes, const sc_model_labels *labels, int64_t outputs,
                             bool *are_adopted);
/* Empties `classes` if they are Transformers' LABEL_0 and so on. */
void sc_forget_placeholders(sc_names *classes);

#endif
