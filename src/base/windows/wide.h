/* wide.h: our paths are UTF-8, and Windows's are UTF-16. */
#ifndef SC_WIDE_H
#define SC_WIDE_H

#include "base/file.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

typedef struct sc_wide_path {
    wchar_t chars[SC_PATH_SIZE + 1];
} sc_wide_path;

/* Empty if it is not UTF-8, or too long. No file has that name. */
static inline sc_wide_path sc_wide_path_of(const char *path) {
    sc_wide_path wide;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide.chars, SC_PATH_SIZE))
        wide.chars[0] = 0;
    return wide;
}

#endif
