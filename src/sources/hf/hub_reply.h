/* hub_reply.h: what the headers of the Hub's replies say. A value that is not well formed counts as
 * absent, so every field here is safe in a path. */
#ifndef SC_HUB_REPLY_H
#define SC_HUB_REPLY_H

#include "base/sha.h"
#include "sources/hf/hub.h"

/* What a file is, before it is fetched. */
typedef struct sc_hub_metadata {
    char commit[SC_HUB_COMMIT_DIGITS + 1];
    char etag[SC_SHA256 + 1]; /* the SHA-256 of a large file, or git's SHA-1 of a small one */
    int64_t size;
} sc_hub_metadata;

/* In the order of SC_HUB_ERRORS. */
typedef enum sc_hub_error {
    SC_HUB_UNSTATED = -1,
    SC_HUB_GATED,
    SC_HUB_NO_REPO,
    SC_HUB_NO_REVISION,
    SC_HUB_NO_FILE
} sc_hub_error;
#define SC_HUB_ERRORS "GatedRepo|RepoNotFound|RevisionNotFound|EntryNotFound"

/* An absent string is empty, and an absent number is -1. */
typedef struct sc_hub_reply {
    sc_hub_metadata linked; /* the first that any reply of a chain of redirects gave */
    /* The rest is from the last reply. */
    char etag[SC_SHA256 + 1];
    int64_t length, first_byte;
    int64_t retry_after, rate_limit_reset; /* seconds */
    sc_hub_error error;
} sc_hub_reply;

sc_hub_reply sc_hub_empty_reply(void);
void sc_hub_read_header(sc_hub_reply *reply, const char *line, size_t size);

/* A redirect's own ETag and length are not the file's. */
sc_hub_metadata sc_hub_metadata_of(const sc_hub_reply *reply, bool is_redirect);
bool sc_hub_is_complete(const sc_hub_metadata *metadata);

#endif
