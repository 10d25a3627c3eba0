#include "base/windows/include/posix_extras.h"

#include <strings.h>

void *sc_memmem(const void *bytes, size_t size, const void *wanted, size_t wanted_size) {
    if (!wanted_size) return (void *)bytes;
    if (size < wanted_size) return NULL;
    const char *at = bytes, *end = at + (size - wanted_size + 1);
    for (; (at = memchr(at, *(const char *)wanted, (size_t)(end - at))); at++)
        if (!memcmp(at, wanted, wanted_size)) return (void *)at;
    return NULL;
}

char *sc_strcasestr(const char *text, const char *wanted) {
    for (size_t length = strlen(wanted); strncasecmp(text, wanted, length) != 0; text++)
        if (!*text) return NULL;
    return (char *)text;
}

char *sc_stpcpy(char *to, const char *from) {
    size_t length = strlen(from);
    return (char *)memcpy(to, from, length + 1) + length;
}

struct tm *sc_gmtime_r(const time_t *seconds, struct tm *parts) {
    return gmtime_s(parts, seconds) ? NULL : parts;
}
