#include "base/sharding.h"

#include <string.h>

sc_sharding sc_sharding_of(sc_sharding_kind kind, int64_t replicas, const scull_operand *whole) {
    return (sc_sharding){kind, replicas, sc_elements(whole), sc_dim_product(whole, 1, whole->rank)};
}

static int64_t stretch_length(const sc_sharding *s) {
    return sc_ceil_div(s->elements, s->replicas);
}

scull_operand sc_part_type(const sc_sharding *sharding, const scull_operand *whole) {
    scull_operand part = *whole;
    if (sharding->kind == SC_WHOLE) return part;
    if (sharding->kind == SC_BY_ELEMENTS)
        return sc_dense(whole->dtype, 1, &(int64_t){stretch_length(sharding)});
    part.shape[0] = sc_ceil_div(part.shape[0], sharding->replicas);
    return sc_dense(part.dtype, part.rank, part.shape);
}

/* Who has the first of that group of rows. With no hash, ids a multiple of the replicas apart would
 * all go to one. */
static int64_t rotation_of(int64_t group, int64_t replicas) {
    uint64_t hash = (uint64_t)group * 0x9E3779B97F4A7C15u;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u;
    return (int64_t)((hash >> 32) * (uint64_t)replicas >> 32);
}

int64_t sc_owner_of_row(int64_t id, int64_t replicas) {
    int64_t owner = id % replicas + rotation_of(id / replicas, replicas);
    return owner < replicas ? owner : owner - replicas;
}

/* A part is made of pieces of one length: one stretch, or rows. */
static int64_t piece_length(const sc_sharding *s) {
    return s->kind == SC_BY_ROWS ? s->row : stretch_length(s);
}

/* The element of the tensor at which that piece of the replica's part starts. */
static int64_t piece_start(const sc_sharding *s, int64_t replica, int64_t piece) {
    int64_t place = replica - rotation_of(piece, s->replicas);
    return (piece * s->replicas + (place < 0 ? place + s->replicas : place)) * piece_length(s);
}

/* How many of the tensor's first `end` elements the replica has. */
static int64_t held_before(const sc_sharding *s, int64_t replica, int64_t end) {
    int64_t length = piece_length(s);
    if (!length) return 0;
    int64_t piece = end / length / s->replicas;
    return piece * length + sc_min(sc_max(end - piece_start(s, replica, piece), 0), length);
}

sc_range sc_range_in_part(const sc_sharding *sharding, int64_t replica, sc_range whole) {
    int64_t first = held_before(sharding, replica, whole.first);
    return (sc_range){first, held_before(sharding, replica, whole.first + whole.count) - first};
}

static void copy_pieces(const sc_sharding *s, int64_t replica, sc_range range, int64_t size,
                        char *to, const char *from, bool is_to_part) {
    sc_range held = sc_range_in_part(s, replica, range);
    for (int64_t done = 0, count, length = piece_length(s); done < held.count; done += count) {
        int64_t piece = (held.first + done) / length, within = (held.first + done) % length;
        int64_t in_range = piece_start(s, replica, piece) + within - range.first;
        count = sc_min(length - within, held.count - done);
        memcpy(to + (is_to_part ? done : in_range) * size,
               from + (is_to_part ? in_range : done) * size, (size_t)(count * size));
    }
}

void sc_copy_to_part(const sc_sharding *sharding, int64_t replica, sc_range range, int64_t size,
                     char *part, const char *whole) {
    copy_pieces(sharding, replica, range, size, part, whole, true);
}

void sc_copy_from_part(const sc_sharding *sharding, int64_t replica, sc_range range, int64_t size,
                       char *whole, const char *part) {
    copy_pieces(sharding, replica, range, size, whole, part, false);
}
