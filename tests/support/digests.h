/* digests.h: hashes of many results, which must be the same on every CPU path and thread count. */
#ifndef TEST_DIGESTS_H
#define TEST_DIGESTS_H

#include "support/snapshot.h"

typedef struct digest {
    char name[96];
    uint64_t value;
} digest;

/* They cover the case table, whole networks in each precision, random graphs, and the edges of
 * bf16. */
int digest_count(void);
digest digest_of(int index, scull_context *context, report *r);

#endif
