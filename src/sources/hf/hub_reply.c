#include "sources/hf/hub_reply.h"

#include "base/list.h"
#include "sources/hf/hub_names.h"

#include <stdlib.h>
#include <string.h>

sc_hub_reply sc_hub_empty_reply(void) {
    return (sc_hub_reply){.linked.size = -1,
                          .length = -1,
                          .first_byte = -1,
                          .retry_after = -1,
                          .rate_limit_reset = -1,
                          .error = SC_HUB_UNSTATED};
}

/* The number that the text starts with, if the text ends there or goes on with one of `ends`. */
static int64_t number_before(const char *text, const char *ends) {
    enum { MOST_DIGITS = 18 };
    size_t digits = strspn(text, "0123456789");
    bool is_number = digits && digits <= MOST_DIGITS && strchr(ends, text[digits]);
    return is_number ? strtoll(text, NULL, 10) : -1;
}

/* It may be quoted, and marked as weak. */
static void read_etag(char *value, char etag[SC_SHA256 + 1]) {
    if (!strncmp(value, "W/", 2)) value += 2;
    size_t length = strlen(value);
    if (length > 1 && value[0] == '"' && value[length - 1] == '"') value++ [length - 1] = 0;
    if (sc_is_hex(value, SC_SHA1) || sc_is_hex(value, SC_SHA256))
        memcpy(etag, value, strlen(value) + 1);
}

static void read_field(sc_hub_reply *reply, const char *name, char *value) {
    sc_hub_metadata *linked = &reply->linked;
    if (!strcmp(name, "x-repo-commit") && !*linked->commit &&
        sc_is_hex(value, SC_HUB_COMMIT_DIGITS))
        memcpy(linked->commit, value, sizeof linked->commit);
    if (!strcmp(name, "x-linked-etag") && !*linked->etag) read_etag(value, linked->etag);
    if (!strcmp(name, "x-linked-size") && linked->size < 0) linked->size = number_before(value, "");
    if (!strcmp(name, "etag")) read_etag(value, reply->etag);
    if (!strcmp(name, "content-length")) reply->length = number_before(value, "");
    if (!strcmp(name, "content-range") && !strncmp(value, "bytes ", 6))
        reply->first_byte = number_before(value + 6, "-");
    if (!strcmp(name, "retry-after")) reply->retry_after = number_before(value, "");
    if (!strcmp(name, "x-error-code")) reply->error = sc_index_in(SC_HUB_ERRORS, value);
    if (!strcmp(name, "ratelimit")) { /* such as "resolvers";r=0;t=55 */
        const char *reset = strstr(value, ";t=");
        if (reset) reply->rate_limit_reset = number_before(reset + 3, ";, ");
    }
}

void sc_hub_read_header(sc_hub_reply *reply, const char *line, size_t size) {
    char name[256]; /* no header that is read is longer */
    if (size >= 5 && !memcmp(line, "HTTP/", 5)) {
        sc_hub_metadata linked = reply->linked;
        *reply = sc_hub_empty_reply();
        reply->linked = linked;
        return;
    }
    if (size >= sizeof name || memchr(line, 0, size)) return;
    while (size && strchr(" \t\r\n", line[size - 1])) size--;
    memcpy(name, line, size);
    name[size] = 0;
    char *value = strchr(name, ':');
    if (!value) return;
    *value++ = 0;
    for (char *c = name; *c; c++) *c = sc_ascii_lower(*c);
    read_field(reply, name, value + strspn(value, " \t"));
}

sc_hub_metadata sc_hub_metadata_of(const sc_hub_reply *reply, bool is_redirect) {
    sc_hub_metadata metadata = reply->linked;
    if (is_redirect) return metadata;
    if (!*metadata.etag) memcpy(metadata.etag, reply->etag, sizeof metadata.etag);
    if (metadata.size < 0) metadata.size = reply->length;
    return metadata;
}

bool sc_hub_is_complete(const sc_hub_metadata *metadata) {
    return *metadata->commit && *metadata->etag && metadata->size >= 0;
}
