#include "base/sha.h"

#include "base/os.h"
#include "base/place.h"

#include <errno.h>
#include <stdio.h>

#if defined(_WIN32)
#define LIBCRYPTO "libcrypto-3-x64.dll"
#define OTHER_NAMES "libcrypto-4-x64.dll"
#define REMEDY "put OpenSSL's beside the program"
#elif defined(__APPLE__)
#define LIBCRYPTO "libcrypto.3.dylib"
#define OTHER_NAMES "libcrypto.4.dylib"
#define REMEDY "install OpenSSL"
#else
#define LIBCRYPTO "libcrypto.so.3"
#define OTHER_NAMES "libcrypto.so.4", "libcrypto.so.1.1"
#define REMEDY "install OpenSSL (on Debian, libssl3)"
#endif

enum { BLOCK_SIZE = 1 << 18 };

/* These calls take only opaque pointers and are the same since OpenSSL 1.1, so no header is needed.
 */
typedef struct libcrypto {
    void *library;
    const void *(*sha1)(void), *(*sha256)(void);
    void *(*MD_CTX_new)(void);
    void (*MD_CTX_free)(void *context);
    int (*DigestInit_ex)(void *context, const void *kind, void *engine);
    int (*DigestUpdate)(void *context, const void *bytes, size_t size);
    int (*DigestFinal_ex)(void *context, unsigned char *digest, unsigned *size);
} libcrypto;

static scull_status load(const scull_host *host, libcrypto *c) {
    static const char *const files[] = {LIBCRYPTO, OTHER_NAMES};
    const char *reason;
    *c = (libcrypto){0};
    for (int i = 0; i < SC_COUNT(files) && !c->library; i++)
        c->library = sc_library_open(files[i], &reason);
#define FIND(name) (c->name = (__typeof__(c->name))sc_library_function(c->library, "EVP_" #name))
    if (c->library && FIND(sha1) && FIND(sha256) && FIND(MD_CTX_new) && FIND(MD_CTX_free) &&
        FIND(DigestInit_ex) && FIND(DigestUpdate) && FIND(DigestFinal_ex))
        return SCULL_OK;
    sc_library_close(c->library);
    return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                   "checking a download needs " LIBCRYPTO ", which could not be loaded; " REMEDY);
}

scull_status sc_sha_check_library(const scull_host *host) {
    libcrypto c;
    SC_TRY(load(host, &c));
    sc_library_close(c.library);
    return SCULL_OK;
}

static scull_status check(const scull_host *host, bool succeeded) {
    return succeeded ? SCULL_OK
                     : sc_fail(host, SCULL_ERR_UNSUPPORTED,
                               "libcrypto could not compute a hash; check OpenSSL's configuration");
}

static scull_status add_file(const scull_host *host, const libcrypto *c, void *context,
                             const char *path, sc_poll poll) {
    int descriptor = -1;
    char *block = sc_alloc_raw(host, BLOCK_SIZE, 1);
    scull_status status = block ? sc_file_open(host, path, &descriptor) : SCULL_ERR_MEMORY;
    for (int64_t at = 0, size;
         !status && (size = sc_read_some(descriptor, block, BLOCK_SIZE, at));) {
        at += size > 0 ? size : 0;
        if (size > 0) status = check(host, c->DigestUpdate(context, block, (size_t)size));
        if (size < 0 && errno != EINTR) status = sc_fail_with_errno(host, "read it", path);
        if (!status) status = poll.call(poll.user);
    }
    sc_file_close(descriptor);
    sc_free(host, block);
    return status;
}

scull_status sc_sha_of_file(const scull_host *host, sc_sha_kind kind, const char *prefix,
                            size_t prefix_size, const char *path, sc_poll poll, sc_sha *sha) {
    libcrypto c;
    unsigned char digest[SC_SHA256 / 2];
    SC_TRY(load(host, &c));
    const void *algorithm = kind == SC_SHA1 ? c.sha1() : c.sha256();
    void *context = c.MD_CTX_new();
    scull_status status = check(host, context && c.DigestInit_ex(context, algorithm, NULL) &&
                                          c.DigestUpdate(context, prefix, prefix_size));
    if (!status) status = add_file(host, &c, context, path, poll);
    if (!status) status = check(host, c.DigestFinal_ex(context, digest, NULL));
    for (size_t i = 0; !status && i < (size_t)kind / 2; i++)
        snprintf(sha->digits + 2 * i, 3, "%02x", digest[i]);
    c.MD_CTX_free(context);
    sc_library_close(c.library);
    return status;
}
