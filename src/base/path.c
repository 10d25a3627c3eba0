/* path.c: paths as text. */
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

bool sc_is_separator(char c) { return c && strchr(SC_SEPARATORS, c); }

sc_path sc_path_join(const char *folder, const char *name) {
    bool has_separator = *folder && sc_is_separator(folder[strlen(folder) - 1]);
    return sc_path_format("%s%s%s", folder, has_separator ? "" : "/", name);
}

size_t sc_path_root_size(const char *path) {
    size_t size = 0;
#ifdef _WIN32
    if (*path && path[1] == ':') size = 2;
    if (strspn(path, SC_SEPARATORS) == 2) /* a server and its share */
        for (int part = 0; part < 2; part++) {
            size += strspn(path + size, SC_SEPARATORS);
            size += strcspn(path + size, SC_SEPARATORS);
        }
#endif
    return size + strspn(path + size, SC_SEPARATORS);
}

bool sc_path_is_relative(const char *path) { return !sc_path_root_size(path); }

bool sc_path_is_absolute(const char *path) {
#ifdef _WIN32
    return sc_path_root_size(path) > 2;
#else
    return *path == '/';
#endif
}

const char *sc_path_name(const char *path) {
    const char *root_end = path + sc_path_root_size(path), *name = path + strlen(path);
    while (name > root_end && !sc_is_separator(name[-1])) name--;
    return name;
}

sc_path sc_path_beside(const char *path, const char *name) {
    size_t root = sc_path_root_size(path), size = strlen(path);
    while (size > root && sc_is_separator(path[size - 1])) size--;
    while (size > root && !sc_is_separator(path[size - 1])) size--;
    while (size > root && sc_is_separator(path[size - 1])) size--;
    bool is_working_folder = !size || (size == root && path[size - 1] == ':');
    return sc_path_join(
        sc_path_format("%.*s%s", (int)size, path, is_working_folder ? "." : "").chars, name);
}

bool sc_path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), tail = strlen(ending);
    return length >= tail && !strcasecmp(path + length - tail, ending);
}
