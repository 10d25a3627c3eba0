/* host.h: memory, errors and notices, all of which go through the host's scull_host. */
#ifndef SC_HOST_H
#define SC_HOST_H

#include <scull/device.h>
#include <stdarg.h>

#if defined(__MINGW32__) && !defined(__clang__) /* where `printf` would mean Microsoft's old one   \
                                                 */
#define SC_PRINTF(at, first) __attribute__((format(gnu_printf, at, first)))
#else
#define SC_PRINTF(at, first) __attribute__((format(printf, at, first)))
#endif
#define SC_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { SC_ALIGNMENT = 64, SC_MESSAGE_SIZE = 1024 };

/* A host with the options' callbacks, or the system's allocator. message: [SC_MESSAGE_SIZE]. */
scull_host sc_host_from(const scull_options *options, char *message);

/* Both return NULL, with the message set, when count * size overflows or is not to be had. */
void *sc_alloc(const scull_host *host, size_t count, size_t size); /* zeroed */
void *sc_alloc_raw(const scull_host *host, size_t count, size_t size);
void sc_free(const scull_host *host, void *memory);

/* Makes room for `needed` items in the array that `pointer_to_array` points to, keeping the old
 * ones and zeroing the rest. On failure the array is as it was. */
bool sc_reserve(const scull_host *host, void *pointer_to_array, int64_t *capacity, int64_t needed,
                size_t size);

/* Sets the message, which the arguments may quote. It is escaped, as a notice is. */
void sc_set_message(const scull_host *host, const char *format, ...) SC_PRINTF(2, 3);
/* Sets the message and gives `status`. A macro, so that analysers see which status that is. */
#define sc_fail(host, status, ...) (sc_set_message(host, __VA_ARGS__), (status))
void sc_notice(const scull_host *host, const char *format, ...) SC_PRINTF(2, 3);

/* Returns from the calling function unless the call gives SCULL_OK. */
#define SC_TRY(call)                                                                               \
    do {                                                                                           \
        scull_status tried = (call);                                                               \
        if (tried != SCULL_OK) return tried;                                                       \
    } while (0)

/* For public structs that begin with their size. `theirs` may be older or newer than `ours`.
 * Reading zeroes what they lack, and refuses fields that we lack unless those are zero. A new field
 * must start at or past the old sizeof, never in its padding. */
scull_status sc_read_sized(const scull_host *host, const char *type_name, void *ours, size_t size,
                           const void *theirs /* may be NULL */);
scull_status sc_write_sized(const scull_host *host, const char *type_name, void *theirs,
                            const void *ours, size_t size);

/* The host of a context. */
const scull_host *sc_host_of(const scull_context *context);

#endif
