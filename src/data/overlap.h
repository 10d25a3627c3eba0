/* overlap.h: test samples that training has seen, which flatter the scores. */
#ifndef SC_OVERLAP_H
#define SC_OVERLAP_H

#include "data/loader.h"

/* Of a table or of whole texts: warns if test samples have the very inputs of a training sample.
 * Of a large set it looks at the first 131,072. */
scull_status sc_warn_of_overlap(const sc_schema *schema, sc_split training, sc_split test);

#endif
