/* sharding.h: which replica holds which elements of a tensor that they split. A replica's part has
 * its elements in the tensor's own order. Checkpoints depend on these rules, so they never change.
 */
#ifndef SC_SHARDING_H
#define SC_SHARDING_H

#include "base/shape.h"

typedef enum sc_sharding_kind {
    SC_WHOLE,
    SC_BY_ELEMENTS, /* each replica has one stretch of them */
    SC_BY_ROWS      /* each has one row of every `replicas` in a row, and a hash says which */
} sc_sharding_kind;

typedef struct sc_sharding {
    sc_sharding_kind kind;
    int64_t replicas;
    int64_t elements, row; /* of the whole tensor, and of one of its rows */
} sc_sharding;

sc_sharding sc_sharding_of(sc_sharding_kind kind, int64_t replicas, const scull_operand *whole);
/* The same on every replica, so a part may end in padding. */
scull_operand sc_part_type(const sc_sharding *sharding, const scull_operand *whole);

/* The row is number id / replicas in that replica's part. */
int64_t sc_owner_of_row(int64_t id, int64_t replicas);

typedef struct sc_range {
    int64_t first, count;
} sc_range;
/* Where a replica's part has what it holds of those elements of the tensor. */
sc_range sc_range_in_part(const sc_sharding *sharding, int64_t replica, sc_range whole);
/* Copy those between the range's elements and just that much of the part. size: an element's. */
void sc_copy_to_part(const sc_sharding *sharding, int64_t replica, sc_range range, int64_t size,
                     char *part, const char *whole);
void sc_copy_from_part(const sc_sharding *sharding, int64_t replica, sc_range range, int64_t size,
                       char *whole, const char *part);

#endif
