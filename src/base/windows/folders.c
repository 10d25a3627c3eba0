/* folders.c: place.h on Windows, for the names in a folder. */
#include "base/windows/wide.h"

#include <errno.h>
#include <stddef.h>
#include <wchar.h>

/* From Windows 10, NTFS replaces a file even while it is open. Older headers lack the names. */
static bool rename_as_posix_does(sc_place from, const sc_wide_path *to) {
    enum { FILE_RENAME_INFO_EX = 22, REPLACE_IF_EXISTS = 1, POSIX_SEMANTICS = 2 };
    struct {
        DWORD flags;
        HANDLE folder;
        DWORD name_bytes;
        sc_wide_path name;
    } request = {REPLACE_IF_EXISTS | POSIX_SEMANTICS, NULL,
                 (DWORD)(wcslen(to->chars) * sizeof(wchar_t)), *to};
    HANDLE file = sc_open_handle(from, DELETE, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
    if (file == INVALID_HANDLE_VALUE) return false;
    bool is_done = SetFileInformationByHandle(file, (FILE_INFO_BY_HANDLE_CLASS)FILE_RENAME_INFO_EX,
                                              &request, sizeof request);
    CloseHandle(file);
    return is_done;
}

/* Virus scanners and indexers open each new file for a moment, so a refusal is not final. */
bool sc_rename_at(sc_place from, sc_place to) {
    enum { MOST_TRIES = 100, MILLISECONDS_BETWEEN = 50 };
    sc_wide_path old = sc_wide_path_at(from), new = sc_wide_path_at(to);
    for (int tries = 1; !rename_as_posix_does(from, &new); tries++) {
        if (sc_with_errno(MoveFileExW(old.chars, new.chars,
                                      MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH)))
            break;
        /* A file that is open gives the same error as one that is read-only. */
        if (errno == EACCES &&
            !(GetFileAttributesW(new.chars) & (FILE_ATTRIBUTE_READONLY | FILE_ATTRIBUTE_DIRECTORY)))
            errno = EBUSY;
        if (errno != EBUSY || tries == MOST_TRIES) return false;
        Sleep(MILLISECONDS_BETWEEN);
    }
    return true;
}

bool sc_link_at(sc_place from, sc_place to) {
    return sc_with_errno(
        CreateHardLinkW(sc_wide_path_at(to).chars, sc_wide_path_at(from).chars, NULL));
}

/* Most users may make none. */
bool sc_symlink_at(const char *target, sc_place place) {
    (void)target, (void)place;
    errno = ENOSYS;
    return false;
}

void sc_remove_at(sc_place place) { DeleteFileW(sc_wide_path_at(place).chars); }

bool sc_make_folder_at(sc_place place) {
    return sc_with_errno(CreateDirectoryW(sc_wide_path_at(place).chars, NULL));
}

void sc_remove_folder_at(sc_place place) { RemoveDirectoryW(sc_wide_path_at(place).chars); }

/* Not every file system lets a folder be flushed. */
bool sc_sync_folder(sc_place folder) {
    HANDLE handle =
        sc_open_handle(folder, GENERIC_WRITE, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (handle == INVALID_HANDLE_VALUE) return true;
    FlushFileBuffers(handle);
    CloseHandle(handle);
    return true;
}

bool sc_visit_folder(sc_place folder, bool (*visit)(void *user, const char *name), void *user) {
    WIN32_FIND_DATAW entry;
    sc_path all = sc_path_join(folder.name, "*");
    if (!*folder.name) return errno = ENOENT, false;
    HANDLE listing =
        FindFirstFileW(sc_wide_path_at((sc_place){folder.folder, all.chars}).chars, &entry);
    if (listing == INVALID_HANDLE_VALUE) /* an empty drive has not even a "." */
        return sc_with_errno(GetLastError() == ERROR_FILE_NOT_FOUND);
    bool goes_on;
    do goes_on = visit(user, sc_narrow_path(entry.cFileName).chars);
    while (goes_on && FindNextFileW(listing, &entry));
    bool is_listed = sc_with_errno(!goes_on || GetLastError() == ERROR_NO_MORE_FILES);
    FindClose(listing);
    return is_listed;
}
