/* hub_cache.h: one repository's part of Hugging Face's cache.
 *
 *   models--ORG--NAME/blobs/ETAG             a file's bytes, and ETAG.incomplete until they are
 * whole snapshots/COMMIT/FILE  a link to its blob refs/REVISION          the commit of a branch or
 * tag, with no newline .no_exist/COMMIT/FILE  empty: the commit has no such file trees/COMMIT.json
 * all the commit's files, if a Python client listed them .locks/models--ORG--NAME/ETAG.lock held
 * while that blob is written */
#ifndef SC_HUB_CACHE_H
#define SC_HUB_CACHE_H

#include "sources/hf/hub_reply.h"

typedef struct sc_hub_cache {
    const scull_host *host;
    sc_path root, repo, locks;
} sc_hub_cache;

/* The path in an environment variable, with a leading ~ expanded; empty if it is not set. */
sc_path sc_hub_path_in(const char *variable);
/* HF_HOME or its default; empty if not even HOME is set. */
sc_path sc_hub_home(void);

/* Finds the folders, and makes none. */
scull_status sc_hub_cache_open(sc_hub_cache *cache, const scull_host *host, const char *repo);
sc_path sc_hub_snapshot_folder(const sc_hub_cache *cache, const char *commit);

typedef enum sc_hub_presence {
    SC_HUB_UNKNOWN,  /* only the Hub can say whether the commit has the file */
    SC_HUB_ABSENT,   /* it has not */
    SC_HUB_UNCACHED, /* it has */
    SC_HUB_CACHED
} sc_hub_presence;
scull_status sc_hub_look_up(const sc_hub_cache *cache, const char *commit, const char *file,
                            sc_hub_presence *presence);
/* `commit` is left empty if the cache does not know the revision. */
scull_status sc_hub_read_ref(const sc_hub_cache *cache, const char *revision,
                             char commit[SC_HUB_COMMIT_DIGITS + 1]);

/* These two only save later requests, so a cache that cannot be written is no error. */
void sc_hub_write_ref(const sc_hub_cache *cache, const char *revision, const char *commit);
void sc_hub_mark_absent(const sc_hub_cache *cache, const char *commit, const char *file);

/* Puts a blob into its commit's snapshot, under the file's name. */
scull_status sc_hub_link(const sc_hub_cache *cache, const sc_hub_metadata *metadata,
                         const char *file);
/* Adds the remedy to the message of a write that failed. */
scull_status sc_hub_check_write(const sc_hub_cache *cache, scull_status status);

#endif
