/* spellings.h: decides whether values that differ only in letter case are one name or several.
 * A stray Yes among yes is a slip of the hand, but a and A that are both frequent are two codes. */
#ifndef SC_SPELLINGS_H
#define SC_SPELLINGS_H

#include "data/names.h"

/* Whether a second spelling is too frequent to be a slip. Slips grow more slowly than a file: 1
 * beside 2 is one, as are 5 beside 50 and 70 beside 10,000. */
static inline bool sc_is_frequent_spelling(int64_t uses, int64_t commonest_uses) {
    return 2 * (double)uses * (double)uses > (double)commonest_uses;
}

/* Counts `uses` of `text` in `names`, which ignores case, and also in `others`, which does not, if
 * it is not the spelling that was met first. */
scull_status sc_count_spelling(sc_names *names, sc_names *others, const char *text, int64_t uses);

/* Then parts the names that have several frequent spellings, and gives each of the rest its
 * commonest. A notice for each outcome begins with `where`. */
scull_status sc_part_spellings(sc_names *names, const sc_names *others, const char *where);

#endif
