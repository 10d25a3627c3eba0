/* http.h: HEAD and GET through libcurl, which is loaded when a client is opened.
 *
 * Redirects are followed here and not by libcurl, so that these hold in every version of it: only
 * http and https are spoken, https never leads to http, and the token goes to the first URL's
 * origin alone. A message names a host but never a URL, which may hold a password or a signature.
 */
#ifndef SC_HTTP_H
#define SC_HTTP_H

#include "base/poll.h"

/* It keeps connections open between requests. One thread may use it at a time. */
typedef struct sc_http sc_http;
scull_status sc_http_open(const scull_host *host, sc_http **http);
void sc_http_close(sc_http *http); /* NULL is ignored */

typedef struct sc_http_request {
    const char *url;
    const char *token;    /* a bearer token of printable ASCII, or NULL */
    int64_t first_byte;   /* asks for a range unless it is 0 */
    double seconds;       /* for the request and its redirects together; 0 for no limit */
    double stall_seconds; /* for which nothing may arrive */
    /* Gets each line of each reply's head, the status line first. The line has no closing zero. */
    void (*header)(void *user, const char *line, size_t size);
    /* Is asked before a redirect is followed, unless it is NULL. */
    bool (*should_follow)(void *user);
    /* Gets the body of a reply with a code of 2xx, piece by piece. NULL makes the request a HEAD.
     */
    scull_status (*body)(void *user, const char *bytes, size_t size);
    void *user;
    sc_poll poll; /* called at least once a second */
} sc_http_request;

typedef enum sc_http_fault {
    SC_HTTP_OTHER,       /* none, or one that another try would meet again */
    SC_HTTP_UNREACHABLE, /* no connection was made */
    SC_HTTP_INTERRUPTED  /* it was cut, or it stalled */
} sc_http_fault;

typedef struct sc_http_result {
    int code;         /* of the last reply */
    char server[256]; /* the name of the host that was asked last */
    bool has_left_origin;
    sc_http_fault fault;
} sc_http_result;

/* A reply with any code is SCULL_OK. A failure of the network is SCULL_ERR_FILE. */
scull_status sc_http_send(sc_http *http, const sc_http_request *request, sc_http_result *result);

#endif
