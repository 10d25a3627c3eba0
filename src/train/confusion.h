/* confusion.h: which classes a model takes for which, as a table on a page. */
#ifndef SC_CONFUSION_H
#define SC_CONFUSION_H

#include "train/session.h"

/* Adds nothing for a model with no classes, or with as many as a vocabulary has. */
scull_status sc_add_confusion(sc_session *s, sc_split split, sc_text *page);

#endif
