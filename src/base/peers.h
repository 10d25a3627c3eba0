/* peers.h: the replicas of a job, while all of them read the same data.
 *
 * A host has them only for that long. Each replica then makes the same spools in the same order, so
 * those on one machine keep one temporary file for each, and take turns to write its blocks. Thus
 * sc_writer_spool and sc_writer_finish_spool are collective for that host, though not for a copy of
 * it, as another thread has. */
#ifndef SC_PEERS_H
#define SC_PEERS_H

#include "base/file.h"

typedef struct sc_peers {
    const scull_host *host;
    scull_context *context;
    int64_t index, count;
    /* scull_gather_bytes, and a fast hash. Both are from above this layer. */
    scull_status (*gather)(scull_context *context, const void *own, void *all, size_t bytes);
    uint64_t (*hash)(const void *bytes, size_t size, uint64_t seed);
} sc_peers;

/* NULL where it reads alone. */
static inline const sc_peers *sc_peers_of(const scull_host *host) {
    return host->peers && host->peers->host == host ? host->peers : NULL;
}

/* ---- For writer.c ---- */

enum { SC_SHARED_BLOCK = 1 << 20 }; /* bytes */

/* For a spool whose `path` is its folder. Sets its descriptor and `share`, unless no other replica
 * can open the same file. */
scull_status sc_share_spool(const sc_peers *peers, sc_writer *spool);
/* Returns once all have written their blocks. An error unless they had the same bytes. */
scull_status sc_finish_shared_spool(const sc_writer *spool);

#endif
