#include "sources/hf/hub_client.h"

#include "base/list.h"
#include "base/machine.h"
#include "base/number.h"
#include "base/os.h"
#include "sources/hf/hub_names.h"

#include <math.h>
#include <string.h>

enum { MOST_RETRIES = 5, LONGEST_WAIT = 600 /* seconds */ };

/* ---- The environment ----------------------------------------------------------------------- */

static bool is_on(const char *variable) {
    return sc_index_in("1|on|On|ON|yes|Yes|YES|true|True|TRUE", sc_environment(variable)) >= 0;
}

const char *sc_hub_offline_variable(void) {
    const char *name = sc_environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_on(name) ? name : NULL;
}

static scull_status read_timeout(const scull_host *host, const char *variable, double *seconds) {
    const char *text = sc_environment(variable);
    *seconds = 0;
    if (text && (!sc_parse_real(text, seconds) || *seconds < 0))
        return sc_fail(host, SCULL_ERR_USAGE, "%s is '%s', but a number of seconds is needed",
                       variable, text);
    *seconds = *seconds > 0 ? fmin(*seconds, LONGEST_WAIT) : 10;
    return SCULL_OK;
}

static scull_status set_token(sc_hub_client *client, const char *text, size_t size,
                              const char *source) {
    while (size && (unsigned char)text[size - 1] <= ' ') size--;
    while (size && (unsigned char)*text <= ' ') text++, size--;
    bool is_token = size < sizeof client->token.chars;
    for (size_t i = 0; i < size && is_token; i++) is_token = text[i] > ' ' && text[i] <= '~';
    if (!is_token)
        return sc_fail(client->host, SCULL_ERR_USAGE,
                       "%s does not hold a token, which is one word of ASCII", source);
    client->token = sc_path_format("%.*s", (int)size, text);
    return SCULL_OK;
}

static scull_status read_token(sc_hub_client *client) {
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return SCULL_OK;
    const char *variable = sc_environment("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *text = sc_environment(variable);
    if (text) return set_token(client, text, strlen(text), variable);
    sc_path path = sc_hub_path_in("HF_TOKEN_PATH"), home = sc_hub_home();
    if (!*path.chars && *home.chars) path = sc_path_join(home.chars, "token");
    if (!sc_file_size(client->host, path.chars)) return SCULL_OK;
    sc_blob file;
    scull_status status = sc_map_file(client->host, path.chars, &file);
    if (status == SCULL_ERR_FILE) { /* in a shared HF_HOME, it may be another user's */
        sc_notice(client->host, "%s; going on without a token", client->host->message);
        return SCULL_OK;
    }
    SC_TRY(status);
    status = set_token(client, file.data, (size_t)file.size, path.chars);
    sc_blob_free(client->host, &file);
    return status;
}

scull_status sc_hub_client_open(sc_hub_client *client, const scull_host *host,
                                const sc_hub_request *request, const char *repo) {
    const char *endpoint = sc_environment("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/') length--;
    *client = (sc_hub_client){host, request, repo,
                              .endpoint = sc_path_format("%.*s", (int)length, endpoint)};
    if (!sc_glob_matches("https://?*", client->endpoint.chars) &&
        !sc_glob_matches("http://?*", client->endpoint.chars))
        return sc_fail(host, SCULL_ERR_USAGE, "HF_ENDPOINT must start with https:// or http://");
    SC_TRY(read_timeout(host, "HF_HUB_ETAG_TIMEOUT", &client->metadata_seconds));
    SC_TRY(read_timeout(host, "HF_HUB_DOWNLOAD_TIMEOUT", &client->stall_seconds));
    SC_TRY(read_token(client));
    return sc_http_open(host, &client->http);
}

void sc_hub_client_close(sc_hub_client *client) {
    sc_http_close(client->http);
    client->http = NULL;
}

/* ---- Progress ------------------------------------------------------------------------------ */

scull_status sc_hub_report(sc_hub_client *client) {
    const sc_hub_request *request = client->request;
    if (!request->progress) return SCULL_OK;
    scull_status status = request->progress(request->user, client->progress.file,
                                            client->progress.done, client->progress.total);
    client->progress.time = sc_seconds();
    return status ? sc_fail(client->host, SCULL_ERR_CANCELLED,
                            "the download was stopped, and the next one will go on from there")
                  : SCULL_OK;
}

scull_status sc_hub_poll(void *user) {
    sc_hub_client *client = user;
    return sc_seconds() - client->progress.time < 0.1 ? SCULL_OK : sc_hub_report(client);
}

/* ---- Requests ------------------------------------------------------------------------------ */

static scull_status refuse_unknown_model(const sc_hub_client *client, const sc_hub_exchange *e) {
    return sc_fail(
        client->host, SCULL_ERR_FILE,
        "no such file or folder exists, and %s has no such model%s (HTTP %d); check the "
        "spelling, or if the model is private, %s",
        e->result.server,
        e->reply.error == SC_HUB_UNSTATED && strcmp(e->revision, "main") != 0 ? " or revision" : "",
        e->result.code,
        *client->token.chars ? "that your token (HF_TOKEN) is valid and may read it"
                             : "set HF_TOKEN to an access token that may read it");
}

/* The server's own words are left out, since they may repeat the token. */
static scull_status explain_refusal(const sc_hub_client *client, const sc_hub_exchange *e) {
    const scull_host *host = client->host;
    const char *server = e->result.server;
    int code = e->result.code;
    if (e->reply.error == SC_HUB_GATED)
        return sc_fail(host, SCULL_ERR_FILE,
                       "the model is gated; accept its terms at https://huggingface.co/%s, and %s",
                       client->repo,
                       *client->token.chars
                           ? "check that your token (HF_TOKEN) is that account's and may read "
                             "gated models"
                           : "set HF_TOKEN to an access token of that account");
    if (e->reply.error == SC_HUB_NO_REVISION)
        return sc_fail(host, SCULL_ERR_FILE,
                       "the model has no branch, tag or commit '%s'; check what follows the @",
                       e->revision);
    if (e->reply.error == SC_HUB_NO_REPO || (code == 401 && !e->result.has_left_origin))
        return refuse_unknown_model(client, e);
    if (code == 403 && !e->result.has_left_origin)
        return sc_fail(host, SCULL_ERR_FILE,
                       "no such file or folder exists, and %s forbids access to the model's %s "
                       "(HTTP 403); check the spelling, and that HF_TOKEN holds a token that may "
                       "read it",
                       server, e->file);
    if (code == 429)
        return sc_fail(host, SCULL_ERR_FILE, "%s has had too many requests (HTTP 429)%s", server,
                       *client->token.chars ? "" : ", and allows more with HF_TOKEN set");
    return sc_fail(host, SCULL_ERR_FILE, "%s answered HTTP %d for %s", server, code, e->file);
}

static void read_header(void *exchange, const char *line, size_t size) {
    sc_hub_read_header(&((sc_hub_exchange *)exchange)->reply, line, size);
}

static bool confirms_fallback(const sc_hub_exchange *e) {
    return e->fallback && !strcmp(e->fallback, e->reply.linked.commit);
}

/* A large file's redirect says all about it, so a HEAD need not go on to the store. */
static bool lacks_metadata(void *exchange) {
    const sc_hub_exchange *e = exchange;
    return !confirms_fallback(e) && !sc_hub_is_complete(&e->reply.linked);
}

static sc_path url_of(const sc_hub_client *client, const char *revision, const char *file) {
    char escaped[3 * SC_HUB_PATH_SIZE], *to = escaped;
    for (; *revision; revision++)
        if (*revision == '/')
            to = stpcpy(to, "%2F");
        else
            *to++ = *revision;
    *to = 0;
    return sc_path_format("%s/%s/resolve/%s/%s", client->endpoint.chars, client->repo, escaped,
                          file);
}

scull_status sc_hub_send(sc_hub_client *client, sc_hub_exchange *e) {
    sc_path url = url_of(client, e->revision, e->file);
    sc_http_request request = {.url = url.chars,
                               .token = *client->token.chars ? client->token.chars : NULL,
                               .first_byte = e->first_byte,
                               .seconds = e->seconds,
                               .stall_seconds = e->body ? client->stall_seconds : e->seconds,
                               .header = read_header,
                               .should_follow = e->body ? NULL : lacks_metadata,
                               .body = e->body,
                               .user = e,
                               .poll = {sc_hub_poll, client}};
    e->reply = sc_hub_empty_reply();
    scull_status status = sc_http_send(client->http, &request, &e->result);
    if (e->result.code) client->has_had_reply = true;
    if (status == SCULL_ERR_USAGE && !*e->result.server)
        return sc_fail(client->host, status, "HF_ENDPOINT is not a well-formed URL");
    SC_TRY(status);
    int kind = e->result.code / 100;
    return kind == 2 || (kind == 3 && !e->body) ? SCULL_OK : explain_refusal(client, e);
}

scull_status sc_hub_wait_to_retry(sc_hub_client *client, const sc_hub_exchange *e,
                                  scull_status status, int *failures) {
    const scull_host *host = client->host;
    int code = e->result.code;
    bool is_busy = code == 408 || code == 429 || code == 500 || (code >= 502 && code <= 504);
    if (status != SCULL_ERR_FILE || (!is_busy && !e->result.fault)) return status;
    /* With no network at all, waiting would only delay the message. */
    if (e->result.fault == SC_HTTP_UNREACHABLE && !client->has_had_reply)
        return sc_fail(host, status,
                       "no such file or folder exists, the cache lacks the model or a part of it, "
                       "and %s; check the network, https_proxy and HF_ENDPOINT",
                       host->message);
    int64_t seconds = (1 << *failures) / 2; /* 0, 1, 2, 4, 8 */
    if (code == 429 && e->reply.rate_limit_reset >= 0) seconds = e->reply.rate_limit_reset;
    if (is_busy && e->reply.retry_after >= 0) seconds = e->reply.retry_after;
    if (seconds > LONGEST_WAIT)
        return sc_fail(host, status, "%s; try again in %lld minutes", host->message,
                       (long long)(seconds + 59) / 60);
    if (++*failures > MOST_RETRIES)
        return sc_fail(host, status, "%s; that was the last of %d tries, so try again later",
                       host->message, *failures);
    if (seconds) sc_notice(host, "%s; trying again in %d s", host->message, (int)seconds);
    for (double end = sc_seconds() + (double)seconds; sc_seconds() < end; sc_sleep(0.05))
        SC_TRY(sc_hub_poll(client));
    return SCULL_OK;
}

static scull_status check_metadata(const sc_hub_client *client, const sc_hub_exchange *e,
                                   const sc_hub_metadata *metadata) {
    if (!sc_hub_is_complete(metadata))
        return sc_fail(
            client->host, SCULL_ERR_DATA,
            "%s gave no valid %s for %s, as a Hub would; check HF_ENDPOINT and any proxy",
            e->result.server,
            !*metadata->commit ? "commit"
            : !*metadata->etag ? "hash (ETag)"
                               : "size",
            e->file);
    if (sc_is_hex(e->revision, SC_HUB_COMMIT_DIGITS) && strcmp(e->revision, metadata->commit) != 0)
        return sc_fail(client->host, SCULL_ERR_DATA,
                       "%s offers %s from the commit %s, but %s was asked for; check HF_ENDPOINT",
                       e->result.server, e->file, metadata->commit, e->revision);
    return SCULL_OK;
}

scull_status sc_hub_ask(sc_hub_client *client, sc_hub_query query, sc_hub_metadata *metadata,
                        bool *exists) {
    sc_hub_exchange e = {query.revision, query.file, .fallback = query.fallback,
                         .seconds =
                             fmin(client->metadata_seconds, query.fallback ? 1 : LONGEST_WAIT)};
    client->progress.file = query.file;
    client->progress.done = client->progress.total = 0;
    client->progress.time = sc_seconds();
    *exists = false;
    scull_status status;
    for (int failures = 0; (status = sc_hub_send(client, &e));) {
        bool is_missing = status == SCULL_ERR_FILE && e.result.code == 404;
        bool is_unexplained = is_missing && e.reply.error == SC_HUB_UNSTATED; /* as by mirrors */
        if (is_unexplained && query.is_first) return refuse_unknown_model(client, &e);
        /* Once the Hub has named the file's hash, a 404 is only the store's fault. */
        if (is_missing && (is_unexplained || e.reply.error == SC_HUB_NO_FILE) &&
            !*e.reply.linked.etag)
            return SCULL_OK;
        if (query.fallback) return status;
        SC_TRY(sc_hub_wait_to_retry(client, &e, status, &failures));
    }
    *exists = true;
    *metadata = sc_hub_metadata_of(&e.reply, e.result.code / 100 == 3);
    return confirms_fallback(&e) ? SCULL_OK : check_metadata(client, &e, metadata);
}
