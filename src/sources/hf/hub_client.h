/* hub_client.h: requests about one repository's files. Messages leave out the model's name, which
 * sc_hub_fetch puts before them. */
#ifndef SC_HUB_CLIENT_H
#define SC_HUB_CLIENT_H

#include "base/http.h"
#include "sources/hf/hub_cache.h"

typedef struct sc_hub_client {
    const scull_host *host;
    const sc_hub_request *request;
    const char *repo;
    sc_path endpoint, token;
    double metadata_seconds, stall_seconds;
    sc_http *http;
    bool has_had_reply;
    struct {
        const char *file;
        int64_t done, total;
        double time; /* of the last report */
    } progress;
} sc_hub_client;

/* The variable that forbids requests, or NULL. */
const char *sc_hub_offline_variable(void);

/* Reads the environment and loads libcurl. A zeroed client may be closed, and so must this be. */
scull_status sc_hub_client_open(sc_hub_client *client, const scull_host *host,
                                const sc_hub_request *request, const char *repo);
void sc_hub_client_close(sc_hub_client *client);

typedef struct sc_hub_query {
    const char *revision, *file;
    /* The repository has yet to be seen, so a 404 with no stated cause is about the repository. */
    bool is_first;
    /* A commit whose files are in the cache, or NULL. With one, the Hub gets one try and one
     * second, and if it names that commit, the rest of the metadata is not waited for. */
    const char *fallback;
} sc_hub_query;
/* Asks what a file is. *exists is false if the revision has no such file. */
scull_status sc_hub_ask(sc_hub_client *client, sc_hub_query query, sc_hub_metadata *metadata,
                        bool *exists);

/* Brings the file into its snapshot, unless another process does so first. */
scull_status sc_hub_download(sc_hub_client *client, const sc_hub_cache *cache, const char *file,
                             const sc_hub_metadata *metadata);

/* ---- For hub_download.c ---- */

/* One request, with its redirects. */
typedef struct sc_hub_exchange {
    const char *revision, *file;
    int64_t first_byte;
    const char *fallback; /* as in a query */
    double seconds;       /* 0 for no limit */
    /* NULL makes it a HEAD. It is given the exchange. */
    scull_status (*body)(void *exchange, const char *bytes, size_t size);
    void *user;
    sc_hub_reply reply;
    sc_http_result result;
} sc_hub_exchange;
/* A reply that refuses is an error, with a message that says what to do. */
scull_status sc_hub_send(sc_hub_client *client, sc_hub_exchange *exchange);
/* After an exchange has failed with `status`: waits and gives SCULL_OK if another try may help. */
scull_status sc_hub_wait_to_retry(sc_hub_client *client, const sc_hub_exchange *exchange,
                                  scull_status status, int *failures);

/* Gives client->progress to the request's callback: now, or as an sc_poll, when it is due. */
scull_status sc_hub_report(sc_hub_client *client);
scull_status sc_hub_poll(void *user /* the client */);

#endif
