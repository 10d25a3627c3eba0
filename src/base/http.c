#include "base/http.h"

#include "base/os.h"
#include "base/text.h"

#define CURL_DISABLE_TYPECHECK /* its macros would hide the functions' names */
#include <curl/curl.h>
#include <stdio.h>
#include <string.h>

#if defined(_WIN32)
#define LIBCURL "libcurl.dll"
#define OTHER_NAMES "libcurl-4.dll", "libcurl-x64.dll"
#define REMEDY "put it, and the DLLs that it needs, beside the program"
#elif defined(__APPLE__)
#define LIBCURL "libcurl.4.dylib"
#define OTHER_NAMES "libcurl.dylib"
#define REMEDY "install libcurl"
#else
#define LIBCURL "libcurl.so.4"
#define OTHER_NAMES "libcurl-gnutls.so.4"
#define REMEDY "install libcurl (on Debian, libcurl4)"
#endif

enum { MOST_REDIRECTS = 10, MOST_IGNORED_BYTES = 1 << 16 };

/* clang-format off */
#define CURL_FUNCTIONS(X)                                                                          \
    X(global_init) X(easy_init) X(easy_cleanup) X(easy_reset) X(easy_setopt) X(easy_perform)       \
    X(easy_getinfo) X(easy_strerror) X(url) X(url_cleanup) X(url_set) X(url_get) X(free)
/* clang-format on */

struct sc_http {
    const scull_host *host;
    void *library;
    CURL *handle;
#define DECLARE(name) __typeof__(&curl_##name) name; /* NOLINT(bugprone-macro-parentheses) */
    CURL_FUNCTIONS(DECLARE)
};

static scull_status load(sc_http *http) {
    static const char *const files[] = {LIBCURL, OTHER_NAMES};
    const char *reason, *missing = NULL;
    for (int i = 0; i < SC_COUNT(files) && !http->library; i++)
        http->library = sc_library_open(files[i], &reason);
    if (!http->library)
        return sc_fail(http->host, SCULL_ERR_UNSUPPORTED,
                       "downloads need " LIBCURL ", which could not be loaded; " REMEDY);
#define FIND(name)                                                                                 \
    http->name = (__typeof__(http->name))sc_library_function(http->library, "curl_" #name);        \
    if (!http->name) missing = #name;
    CURL_FUNCTIONS(FIND)
    if (missing)
        return sc_fail(http->host, SCULL_ERR_UNSUPPORTED,
                       "this libcurl lacks curl_%s; install version 7.62 or later", missing);
    /* It is never undone, since the host or another thread may be using libcurl too. */
    if (http->global_init(CURL_GLOBAL_DEFAULT) || !(http->handle = http->easy_init()))
        return sc_fail(http->host, SCULL_ERR_MEMORY, "out of memory: libcurl could not start");
    return SCULL_OK;
}

scull_status sc_http_open(const scull_host *host, sc_http **http) {
    if (!(*http = sc_alloc(host, 1, sizeof **http))) return SCULL_ERR_MEMORY;
    (*http)->host = host;
    scull_status status = load(*http);
    if (status) {
        sc_http_close(*http);
        *http = NULL;
    }
    return status;
}

void sc_http_close(sc_http *http) {
    if (!http) return;
    if (http->handle) http->easy_cleanup(http->handle);
    sc_library_close(http->library);
    sc_free(http->host, http);
}

/* ---- Origins ------------------------------------------------------------------------------- */

typedef struct origin {
    char scheme[8], server[256], port[8];
} origin;

static bool get_part(const sc_http *http, CURLU *url, CURLUPart part, char *to, size_t size) {
    char *text = NULL;
    bool fits = !http->url_get(url, part, &text, CURLU_DEFAULT_PORT) &&
                (size_t)snprintf(to, size, "%s", text) < size;
    http->free(text);
    return fits;
}

static bool is_secure(const origin *o) { return !strcmp(o->scheme, "https"); }

/* libcurl's own parser reads it, so this is the origin that libcurl will connect to. */
static bool find_origin(const sc_http *http, const char *text, origin *o) {
    CURLU *url = http->url();
    bool is_url = url && !http->url_set(url, CURLUPART_URL, text, 0) &&
                  get_part(http, url, CURLUPART_SCHEME, o->scheme, sizeof o->scheme) &&
                  get_part(http, url, CURLUPART_HOST, o->server, sizeof o->server) &&
                  get_part(http, url, CURLUPART_PORT, o->port, sizeof o->port);
    http->url_cleanup(url);
    return is_url && (is_secure(o) || !strcmp(o->scheme, "http"));
}

static bool is_same_origin(const origin *a, const origin *b) {
    return !strcmp(a->scheme, b->scheme) && !strcmp(a->server, b->server) &&
           !strcmp(a->port, b->port);
}

/* ---- One request and its reply ------------------------------------------------------------- */

typedef struct transfer {
    sc_http *http;
    const sc_http_request *request;
    sc_http_result *result;
    double started, last_heard;
    size_t ignored_bytes;
    bool has_stalled;
    scull_status status; /* from a callback of the request's */
} transfer;

static int code_of(const sc_http *http) {
    long code = 0;
    http->easy_getinfo(http->handle, CURLINFO_RESPONSE_CODE, &code);
    return (int)code;
}

static size_t on_header(const char *line, size_t one, size_t size, void *user) {
    transfer *t = user;
    t->last_heard = sc_seconds();
    t->request->header(t->request->user, line, one * size);
    return size;
}

static size_t on_body(const char *bytes, size_t one, size_t size, void *user) {
    transfer *t = user;
    /* A short page of errors is read, so that the connection can be used again. */
    if (code_of(t->http) / 100 != 2)
        return (t->ignored_bytes += size) > MOST_IGNORED_BYTES ? 0 : size;
    t->status = t->request->body(t->request->user, bytes, one * size);
    t->last_heard = sc_seconds();
    return t->status ? 0 : size;
}

static int on_progress(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    transfer *t = user;
    double now = sc_seconds();
    t->has_stalled = now - t->last_heard > t->request->stall_seconds;
    if (!t->status) t->status = t->request->poll.call(t->request->poll.user);
    t->last_heard += sc_seconds() - now; /* a slow callback is not the server's fault */
    return t->status || t->has_stalled;
}

/* Python's clients read these variables, and libcurl does not. It does read those for proxies. */
static CURLcode choose_certificates(const sc_http *http) {
    const char *file = sc_environment("SSL_CERT_FILE"), *folder = sc_environment("SSL_CERT_DIR");
    if (!file) file = sc_environment("REQUESTS_CA_BUNDLE");
    if (!file) file = sc_environment("CURL_CA_BUNDLE");
    return file     ? http->easy_setopt(http->handle, CURLOPT_CAINFO, file)
           : folder ? http->easy_setopt(http->handle, CURLOPT_CAPATH, folder)
                    : CURLE_OK;
}

static CURLcode perform(transfer *t, const char *url, struct curl_slist *headers) {
    const sc_http *http = t->http;
    const sc_http_request *request = t->request;
    double left = request->seconds - (sc_seconds() - t->started);
    if (request->seconds > 0 && left <= 0) return CURLE_OPERATION_TIMEDOUT;
    http->easy_reset(http->handle);
    CURLcode code = choose_certificates(http);
#define SET(option, value) code = code ? code : http->easy_setopt(http->handle, option, value)
    SET(CURLOPT_URL, url);
    SET(CURLOPT_HTTPHEADER, headers);
    SET(CURLOPT_USERAGENT, "scull/" SCULL_VERSION);
    SET(CURLOPT_NOBODY, (long)!request->body);
    SET(CURLOPT_NOSIGNAL, 1L);
    SET(CURLOPT_TIMEOUT_MS, request->seconds > 0 ? (long)(left * 1000) + 1 : 0L);
    SET(CURLOPT_BUFFERSIZE, 1L << 18);
    SET(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    SET(CURLOPT_HEADERFUNCTION, on_header);
    SET(CURLOPT_HEADERDATA, t);
    SET(CURLOPT_WRITEFUNCTION, on_body);
    SET(CURLOPT_WRITEDATA, t);
    SET(CURLOPT_XFERINFOFUNCTION, on_progress);
    SET(CURLOPT_XFERINFODATA, t);
    SET(CURLOPT_NOPROGRESS, 0L);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Without it, a timeout still waits for a silent name server. An older library refuses it. */
    (void)http->easy_setopt(http->handle, CURLOPT_QUICK_EXIT, 1L);
#endif
    t->last_heard = sc_seconds();
    t->ignored_bytes = 0;
    return code ? code : http->easy_perform(http->handle);
}

static scull_status explain(const transfer *t, CURLcode code) {
    const char *reason = t->http->easy_strerror(code), *remedy = "";
    switch (t->has_stalled ? CURLE_OPERATION_TIMEDOUT : code) {
    case CURLE_OUT_OF_MEMORY:
        return sc_fail(t->http->host, SCULL_ERR_MEMORY, "out of memory in libcurl");
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        t->result->fault = SC_HTTP_UNREACHABLE;
        return sc_fail(t->http->host, SCULL_ERR_FILE, "%s cannot be reached (%s)",
                       t->result->server, reason);
    case CURLE_OPERATION_TIMEDOUT:
        t->result->fault = SC_HTTP_INTERRUPTED;
        return sc_fail(t->http->host, SCULL_ERR_FILE, "%s did not answer in time",
                       t->result->server);
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: t->result->fault = SC_HTTP_INTERRUPTED; break;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        remedy = "; install ca-certificates, or name the certificates to trust in SSL_CERT_FILE";
        break;
    default: break;
    }
    return sc_fail(t->http->host, SCULL_ERR_FILE, "the connection to %s failed (%s)%s",
                   t->result->server, reason, remedy);
}

static scull_status exchange(transfer *t, const char *url, char *authorization) {
    char identity[] = "Accept-Encoding: identity", range[48];
    snprintf(range, sizeof range, "Range: bytes=%lld-", (long long)t->request->first_byte);
    char *lines[] = {identity, t->request->first_byte ? range : NULL, authorization};
    struct curl_slist nodes[SC_COUNT(lines)], *headers = NULL;
    for (int i = 0; i < SC_COUNT(lines); i++) {
        nodes[i] = (struct curl_slist){lines[i], headers};
        if (lines[i]) headers = &nodes[i];
    }
    CURLcode code = perform(t, url, headers);
    t->http->easy_setopt(t->http->handle, CURLOPT_HTTPHEADER, NULL);
    t->result->code = code_of(t->http);
    if (t->status) return t->status;
    return code && t->ignored_bytes <= MOST_IGNORED_BYTES ? explain(t, code) : SCULL_OK;
}

/* ---- Redirects ----------------------------------------------------------------------------- */

static scull_status follow(transfer *t, sc_text *url, char *authorization) {
    const sc_http *http = t->http;
    sc_http_result *result = t->result;
    origin here, next;
    if (!find_origin(http, url->chars, &here))
        return sc_fail(http->host, SCULL_ERR_USAGE, "the address is no http:// or https:// URL");
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++, here = next) {
        memcpy(result->server, here.server, sizeof result->server);
        /* Nor does the token go with a redirect back, whose path a stranger chose. */
        SC_TRY(exchange(t, url->chars, result->has_left_origin ? NULL : authorization));
        char *location = NULL;
        if (result->code / 100 == 3)
            http->easy_getinfo(http->handle, CURLINFO_REDIRECT_URL, &location);
        if (!location ||
            (t->request->should_follow && !t->request->should_follow(t->request->user)))
            return SCULL_OK;
        if (!find_origin(http, location, &next) || (is_secure(&here) && !is_secure(&next)))
            return sc_fail(http->host, SCULL_ERR_FILE,
                           "%s redirects to an address that is not %s, which is not followed",
                           here.server, is_secure(&here) ? "https" : "http or https");
        if (!is_same_origin(&here, &next)) result->has_left_origin = true;
        sc_text_clear(url);
        sc_text_add(url, "%s", location);
        if (url->failed) return SCULL_ERR_MEMORY;
    }
    return sc_fail(http->host, SCULL_ERR_FILE, "%s redirects more than %d times", result->server,
                   MOST_REDIRECTS);
}

scull_status sc_http_send(sc_http *http, const sc_http_request *request, sc_http_result *result) {
    transfer t = {http, request, result, .started = sc_seconds()};
    sc_text url = {.host = http->host}, authorization = {.host = http->host};
    *result = (sc_http_result){0};
    sc_text_add(&url, "%s", request->url);
    if (request->token) sc_text_add(&authorization, "Authorization: Bearer %s", request->token);
    scull_status status = url.failed || authorization.failed
                              ? SCULL_ERR_MEMORY
                              : follow(&t, &url, authorization.chars);
    sc_text_clear(&url);
    sc_text_clear(&authorization);
    return status;
}
