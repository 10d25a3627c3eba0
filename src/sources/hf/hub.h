/* hub.h: a model from the Hugging Face Hub, by name, through the cache that Hugging Face's own
 * clients use. docs/reference/hub.md describes what users see.
 *
 *   hub.c                     which commit and which files
 *   hub_client.c              requests, retries, and what a refusal means
 *   hub_download.c            one file, resumed and verified
 *   hub_cache.c               the cache's layout
 *   hub_names.c, hub_reply.c  all that is parsed */
#ifndef SC_HUB_H
#define SC_HUB_H

#include "base/file.h"

enum { SC_HUB_REPO_SIZE = 200, SC_HUB_COMMIT_DIGITS = 40 };

/* Whether it is spelt as ORG/NAME or ORG/NAME@REVISION. The name of a model's file, such as
 * models/net.onnx, is not. It looks at neither the disk nor the network. */
bool sc_is_hub_name(const char *model);
/* The ORG/NAME in the address of a model's page, or before a last slash; or "". */
sc_path sc_hub_name_within(const char *text);

typedef struct sc_hub_file {
    const char *name;   /* within the repository; it may be in a folder */
    const char *remedy; /* for a repository that lacks it; NULL if the file is optional */
} sc_hub_file;

/* The files that one kind of model needs. */
typedef struct sc_hub_layout {
    const char *config;
    const sc_hub_file *files; /* ends with a NULL name */
    const char *weights;      /* or else WEIGHTS.index.json, with the shards that it names */
    const char *pickle;       /* the same weights as torch.save writes them, for a message */
} sc_hub_layout;
extern const sc_hub_layout sc_hub_language_model;

typedef struct sc_hub_request {
    const char *name; /* ORG/NAME[@REVISION] */
    bool wants_weights;
    const sc_hub_layout *layout; /* NULL for sc_hub_language_model */
    /* Is called once the config is in `folder`, before anything else is fetched. It may refuse the
     * model, or choose another layout. If a branch has moved, it sees the cached commit and then
     * the new one. It may be NULL. */
    scull_status (*check_config)(void *user, const char *folder, const sc_hub_layout **layout);
    /* Is called when a file's download begins, about ten times a second, and once with done ==
     * total when it is in the cache. While the Hub is being asked about a file, total is 0. Any
     * status but SCULL_OK cancels the fetch, and what has arrived is kept. It may be NULL. */
    scull_status (*progress)(void *user, const char *file, int64_t done, int64_t total);
    void *user;
} sc_hub_request;

typedef struct sc_hub_snapshot {
    sc_path folder;
    char repo[SC_HUB_REPO_SIZE]; /* ORG/NAME */
    char commit[SC_HUB_COMMIT_DIGITS + 1];
} sc_hub_snapshot;

/* Makes sure that the files are in the cache, all from one commit. If they are there already, a
 * branch costs one request of at most a second, and a commit costs none. The caller has found no
 * file or folder of that name, and the message for an unknown model says so. */
scull_status sc_hub_fetch(const scull_host *host, const sc_hub_request *request,
                          sc_hub_snapshot *snapshot);

#endif
