/* wide.h: our paths are UTF-8, and Windows's are UTF-16. */
#ifndef SC_WIDE_H
#define SC_WIDE_H

#include "base/place.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

typedef struct sc_wide_path {
    wchar_t chars[SC_PATH_SIZE + 16];
} sc_wide_path;

/* The text as it is. Empty if it is not UTF-8, or too long. No file has that name. */
sc_wide_path sc_wide_text(const char *text);
/* The same as an absolute path, in the form that has no limit of 260 characters. */
sc_wide_path sc_wide_path_at(sc_place place);
/* With forward slashes. Empty if it is too long. */
sc_path sc_narrow_path(const wchar_t *path);
/* Where an open file or folder is now, with links resolved. Empty if the system does not say. */
sc_path sc_path_of_handle(HANDLE handle);

HANDLE sc_handle_of(int descriptor);
/* Lets others read, write, rename and remove it meanwhile. `flags` are CreateFile's. */
HANDLE sc_open_handle(sc_place place, DWORD access, DWORD disposition, DWORD flags);
/* Passes `succeeded` on. If it is false, errno is set from Windows's last error. */
bool sc_with_errno(BOOL succeeded);

#endif
