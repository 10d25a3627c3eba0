/* path.c: paths as text, which is the same on every system. */
#include "base/file.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

sc_path sc_path_format(const char *format, ...) {
    sc_path path;
    va_list args;
    va_start(args, format);
    if (vsnprintf(path.chars, sizeof path.chars, format, args) < 0) path.chars[0] = 0;
    va_end(args);
    return path;
}

sc_path sc_path_join(const char *folder, const char *name) {
    return sc_path_format("%s%s%s", folder, sc_path_ends_with(folder, "/") ? "" : "/", name);
}

bool sc_path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), tail = strlen(ending);
    return length >= tail && !strcasecmp(path + length - tail, ending);
}
