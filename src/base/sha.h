/* sha.h: SHA-1 and SHA-256 of a file, by OpenSSL's libcrypto, which is loaded for the call. */
#ifndef SC_SHA_H
#define SC_SHA_H

#include "base/poll.h"

/* Each has the value of its length in hexadecimal digits. */
typedef enum sc_sha_kind { SC_SHA1 = 40, SC_SHA256 = 64 } sc_sha_kind;

typedef struct sc_sha {
    char digits[SC_SHA256 + 1]; /* in lower case */
} sc_sha;

/* Whether libcrypto is there, so that a caller can know before it does long work. */
scull_status sc_sha_check_library(const scull_host *host);
/* Hashes the prefix, and then the file. */
scull_status sc_sha_of_file(const scull_host *host, sc_sha_kind kind, const char *prefix,
                            size_t prefix_size, const char *path, sc_poll poll, sc_sha *sha);

#endif
