/* files.c: place.h on Windows, for open files and their locks. */
#include "base/cache_files.h"
#include "base/os.h"
#include "base/windows/wide.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <io.h>
#include <stdio.h>

enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, MOST_AT_ONCE = 1 << 30 };

static int errno_of(DWORD error) {
    switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_PATHNAME:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: return ENOENT;
    case ERROR_DIRECTORY: return ENOTDIR;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return EEXIST;
    case ERROR_ACCESS_DENIED: return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE: return EBUSY;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_FILE_TOO_LARGE: return EFBIG;
    case ERROR_WRITE_PROTECT: return EROFS;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT: return ENOMEM;
    default: return EIO;
    }
}

bool sc_with_errno(BOOL succeeded) {
    if (!succeeded) errno = errno_of(GetLastError());
    return succeeded;
}

/* The C library would end the process for a negative one. */
HANDLE sc_handle_of(int descriptor) {
    return descriptor < 0 ? INVALID_HANDLE_VALUE : (HANDLE)_get_osfhandle(descriptor);
}

HANDLE sc_open_handle(sc_place place, DWORD access, DWORD disposition, DWORD flags) {
    return CreateFileW(sc_wide_path_at(place).chars, access, SHARE_ALL, NULL, disposition, flags,
                       NULL);
}

static int descriptor_of(HANDLE handle) {
    if (!sc_with_errno(handle != INVALID_HANDLE_VALUE)) return -1;
    int descriptor = _open_osfhandle((intptr_t)handle, _O_BINARY | _O_NOINHERIT);
    if (descriptor < 0) CloseHandle(handle);
    return descriptor;
}

/* ---- Facts --------------------------------------------------------------------------------- */

static uint64_t joined(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

static sc_file_facts facts_of(HANDLE handle) {
    const uint64_t ticks_to_1970 = UINT64_C(116444736000000000); /* of 100 ns, from 1601 */
    BY_HANDLE_FILE_INFORMATION about;
    if (!sc_with_errno(handle != INVALID_HANDLE_VALUE)) return (sc_file_facts){0};
    if (GetFileType(handle) != FILE_TYPE_DISK) return (sc_file_facts){.kind = SC_OTHER_FILE};
    if (!sc_with_errno(GetFileInformationByHandle(handle, &about))) return (sc_file_facts){0};
    FILETIME time = about.ftLastWriteTime;
    sc_file_facts facts = {
        .kind = about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? SC_FOLDER : SC_REGULAR_FILE,
        .id = {about.dwVolumeSerialNumber, joined(about.nFileIndexHigh, about.nFileIndexLow)},
        .size = (int64_t)joined(about.nFileSizeHigh, about.nFileSizeLow),
        .modified =
            (int64_t)((joined(time.dwHighDateTime, time.dwLowDateTime) - ticks_to_1970) * 100),
        .is_deleted = !about.nNumberOfLinks};
    if (facts.id.inode) return facts;
    sc_path path = sc_path_of_handle(handle); /* some network drives number no files */
    for (const char *at = path.chars; *at; at++)
        facts.id.inode = facts.id.inode * 1099511628211u + (unsigned char)*at;
    return facts;
}

sc_file_facts sc_facts_at(sc_place place) {
    HANDLE handle =
        sc_open_handle(place, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    sc_file_facts facts = facts_of(handle);
    if (handle != INVALID_HANDLE_VALUE) CloseHandle(handle);
    return facts;
}

sc_file_facts sc_facts_of_descriptor(int descriptor) { return facts_of(sc_handle_of(descriptor)); }

int64_t sc_free_space(const char *folder) {
    ULARGE_INTEGER bytes;
    sc_wide_path path = sc_wide_path_at((sc_place){SC_WORKING_FOLDER, folder});
    return GetDiskFreeSpaceExW(path.chars, &bytes, NULL, NULL) ? (int64_t)bytes.QuadPart
                                                               : INT64_MAX;
}

/* ---- Open files ---------------------------------------------------------------------------- */

int sc_open_at(sc_place place, sc_opening how) {
    static const struct {
        DWORD access, disposition, flags;
    } ways[] = {
        [SC_TO_READ] = {GENERIC_READ, OPEN_EXISTING, 0},
        [SC_TO_APPEND] = {GENERIC_WRITE, OPEN_ALWAYS, 0},
        [SC_TO_CONTINUE] = {GENERIC_WRITE, OPEN_ALWAYS, FILE_FLAG_OPEN_REPARSE_POINT},
        [SC_TO_LOCK] = {GENERIC_READ, OPEN_ALWAYS, 0},
        [SC_FOLDER_TO_LOCK] = {FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS},
        [SC_FOLDER_AS_PLACE] = {FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS}};
    int descriptor = descriptor_of(
        sc_open_handle(place, ways[how].access, ways[how].disposition, ways[how].flags));
    bool is_for_folder = how == SC_FOLDER_TO_LOCK || how == SC_FOLDER_AS_PLACE;
    if (descriptor < 0 || !is_for_folder || sc_facts_of_descriptor(descriptor).kind == SC_FOLDER)
        return descriptor;
    sc_close(descriptor);
    errno = ENOTDIR;
    return -1;
}

/* With no file to take after, it gets the folder's permissions, as is usual on Windows. */
int sc_create_at(sc_place place, const char *like) {
    DWORD permissions[1024], size;
    SECURITY_ATTRIBUTES security = {.nLength = sizeof security};
    if (like && GetFileSecurityW(sc_wide_path_at((sc_place){place.folder, like}).chars,
                                 DACL_SECURITY_INFORMATION, permissions, sizeof permissions, &size))
        security.lpSecurityDescriptor = permissions;
    return descriptor_of(CreateFileW(sc_wide_path_at(place).chars, GENERIC_WRITE, SHARE_ALL,
                                     &security, CREATE_NEW, 0, NULL));
}

int sc_create_temporary(const char *folder) {
    sc_path path = sc_path_join(folder, sc_path_format("scull-%016" PRIx64, sc_entropy()).chars);
    return descriptor_of(
        CreateFileW(sc_wide_path_at((sc_place){SC_WORKING_FOLDER, path.chars}).chars,
                    GENERIC_READ | GENERIC_WRITE, 0, NULL, CREATE_NEW,
                    FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, NULL));
}

bool sc_close(int descriptor) { return !_close(descriptor); }

static DWORD at_most(int64_t size) { return size < MOST_AT_ONCE ? (DWORD)size : MOST_AT_ONCE; }

int64_t sc_read_some(int descriptor, void *bytes, int64_t size, int64_t offset) {
    OVERLAPPED from = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD done = 0;
    bool is_read = ReadFile(sc_handle_of(descriptor), bytes, at_most(size), &done, &from) ||
                   GetLastError() == ERROR_HANDLE_EOF;
    return sc_with_errno(is_read) ? (int64_t)done : -1;
}

int64_t sc_write_some(int descriptor, const void *bytes, int64_t size) {
    DWORD done;
    return sc_with_errno(WriteFile(sc_handle_of(descriptor), bytes, at_most(size), &done, NULL))
               ? (int64_t)done
               : -1;
}

bool sc_seek(int descriptor, int64_t offset) {
    return _lseeki64(descriptor, offset, SEEK_SET) >= 0;
}

int64_t sc_seek_end(int descriptor) { return _lseeki64(descriptor, 0, SEEK_END); }

bool sc_truncate(int descriptor, int64_t size) {
    return sc_seek(descriptor, size) && sc_with_errno(SetEndOfFile(sc_handle_of(descriptor)));
}

void sc_write_behind(int descriptor) { (void)descriptor; } /* Windows does so by itself */

bool sc_sync(int descriptor) { return sc_with_errno(FlushFileBuffers(sc_handle_of(descriptor))); }

const void *sc_map(int descriptor, int64_t size) {
    HANDLE mapping = CreateFileMappingW(sc_handle_of(descriptor), NULL, PAGE_READONLY, 0, 0, NULL);
    const void *data = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, (SIZE_T)size) : NULL;
    sc_with_errno(data != NULL);
    if (mapping) CloseHandle(mapping);
    return data;
}

void sc_unmap(const void *data, int64_t size) {
    (void)size;
    UnmapViewOfFile(data);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void sc_blob_evict(sc_blob blob) {
    if (blob.is_mapped && blob.size) VirtualUnlock((void *)blob.data, (size_t)blob.size);
}

/* ---- Locks --------------------------------------------------------------------------------- */

/* The first byte, which is also what Python's filelock takes. */
bool sc_try_lock(int descriptor) {
    return LockFile(sc_handle_of(descriptor), 0, 0, 1, 0) || GetLastError() != ERROR_LOCK_VIOLATION;
}

void sc_unlock(int descriptor) { UnlockFile(sc_handle_of(descriptor), 0, 0, 1, 0); }

/* A file that is open and not shared is a lock, also between the machines that use one server. */
bool sc_try_lock_folder(int folder, int *file) {
    *file = descriptor_of(CreateFileW(sc_wide_path_at((sc_place){folder, ".lock"}).chars,
                                      GENERIC_READ | GENERIC_WRITE, 0, NULL, OPEN_ALWAYS,
                                      FILE_ATTRIBUTE_HIDDEN | FILE_FLAG_DELETE_ON_CLOSE, NULL));
    return *file >= 0 || errno != EBUSY;
}
