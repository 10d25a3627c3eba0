#include "base/host.h"

#include "base/escape.h"
#include "base/os.h"

#include <stdio.h>
#include <string.h>

scull_host sc_host_from(const scull_options *options, char *message) {
    bool own = options->allocate && options->release;
    return (scull_host){.size = sizeof(scull_host),
                        .allocate = own ? options->allocate : sc_system_allocate,
                        .release = own ? options->release : sc_system_release,
                        .notice = options->notice,
                        .user = options->user,
                        .message = message,
                        .message_size = SC_MESSAGE_SIZE,
                        .maps_files = options->flags & SCULL_MAP_FILES};
}

/* Every context begins with its host. */
const scull_host *sc_host_of(const scull_context *context) { return (const scull_host *)context; }

void *sc_alloc_raw(const scull_host *host, size_t count, size_t size) {
    size_t bytes;
    void *memory = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes <= PTRDIFF_MAX / 2)
        memory = host->allocate(host->user, bytes ? bytes : 1, SC_ALIGNMENT);
    if (!memory)
        sc_set_message(host, "out of memory: %.0f more bytes were needed",
                       (double)count * (double)size);
    return memory;
}

void *sc_alloc(const scull_host *host, size_t count, size_t size) {
    void *memory = sc_alloc_raw(host, count, size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void sc_free(const scull_host *host, void *memory) {
    if (memory) host->release(host->user, memory);
}

bool sc_reserve(const scull_host *host, void *pointer_to_array, int64_t *capacity, int64_t needed,
                size_t size) {
    if (needed <= *capacity) return true;
    int64_t grown = needed > 2 * *capacity + 8 ? needed : 2 * *capacity + 8;
    void *old, *array = sc_alloc(host, (size_t)grown, size);
    if (!array) return false;
    memcpy(&old, pointer_to_array, sizeof old);
    if (old) memcpy(array, old, (size_t)*capacity * size);
    sc_free(host, old);
    memcpy(pointer_to_array, &array, sizeof array);
    *capacity = grown;
    return true;
}

void sc_set_message(const scull_host *host, const char *format, ...) {
    char text[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sc_escape(host->message, host->message_size, text);
}

void sc_notice(const scull_host *host, const char *format, ...) {
    if (!host->notice) return;
    char text[SC_MESSAGE_SIZE], escaped[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sc_escape(escaped, sizeof escaped, text);
    host->notice(host->user, escaped);
}

static scull_status stated_size(const scull_host *host, const char *type_name, const void *theirs,
                                size_t *size) {
    enum { LARGEST_PLAUSIBLE = 4096 };
    memcpy(size, theirs, sizeof *size);
    if (*size >= sizeof *size && *size <= LARGEST_PLAUSIBLE) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "%s: its size field is %zu; set it to sizeof(%s)",
                   type_name, *size, type_name);
}

scull_status sc_read_sized(const scull_host *host, const char *type_name, void *ours, size_t size,
                           const void *theirs) {
    size_t stated;
    memset(ours, 0, size);
    if (theirs) {
        SC_TRY(stated_size(host, type_name, theirs, &stated));
        for (size_t i = size; i < stated; i++)
            if (((const char *)theirs)[i])
                return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                               "%s: it sets a field that Scull %s lacks; use a newer library",
                               type_name, SCULL_VERSION);
        memcpy(ours, theirs, stated < size ? stated : size);
    }
    memcpy(ours, &size, sizeof size);
    return SCULL_OK;
}

scull_status sc_write_sized(const scull_host *host, const char *type_name, void *theirs,
                            const void *ours, size_t size) {
    size_t stated;
    if (!theirs) return sc_fail(host, SCULL_ERR_USAGE, "%s: it is NULL", type_name);
    SC_TRY(stated_size(host, type_name, theirs, &stated));
    memset(theirs, 0, stated);
    memcpy(theirs, ours, stated < size ? stated : size);
    memcpy(theirs, &stated, sizeof stated);
    return SCULL_OK;
}
