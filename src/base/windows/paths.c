/* paths.c: between our paths and Windows's. */
#include "base/os.h"
#include "base/windows/wide.h"

#include <string.h>
#include <wchar.h>
#include <winternl.h>

sc_wide_path sc_wide_text(const char *text) {
    sc_wide_path wide;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide.chars, SC_PATH_SIZE))
        wide.chars[0] = 0;
    return wide;
}

static sc_path narrow(const wchar_t *text) {
    sc_path path;
    if (!WideCharToMultiByte(CP_UTF8, 0, text, -1, path.chars, SC_PATH_SIZE, NULL, NULL))
        path.chars[0] = 0;
    return path;
}

sc_path sc_narrow_path(const wchar_t *wide) {
    sc_path path = narrow(wide);
    for (char *at = path.chars; (at = strchr(at, '\\'));) *at = '/';
    if (!strncmp(path.chars, "//?/UNC/", 8)) return sc_path_format("//%s", path.chars + 8);
    bool has_drive = !strncmp(path.chars, "//?/", 4) && path.chars[4] && path.chars[5] == ':';
    return has_drive ? sc_path_format("%s", path.chars + 4) : path;
}

/* The kernel's own name, which needs no drive letter and has no limit on its length. */
static sc_path object_name(HANDLE handle) {
    enum { NAME_INFORMATION = 1 };
    typedef NTSTATUS NTAPI query(HANDLE, int, void *, ULONG, ULONG *);
    query *ask = (query *)sc_library_function(GetModuleHandleW(L"ntdll"), "NtQueryObject");
    struct {
        UNICODE_STRING name;
        sc_wide_path room;
    } answer;
    if (!ask || ask(handle, NAME_INFORMATION, &answer, sizeof answer, NULL) || !answer.name.Length)
        return (sc_path){""};
    sc_path name = sc_narrow_path(answer.name.Buffer);
    return strncmp(name.chars, "/?\?/", 4) ? sc_path_format("//?/GLOBALROOT%s", name.chars)
                                           : sc_path_format("%s", name.chars + 4);
}

/* The usual call fails on some RAM disks, and under Wine for long paths. */
sc_path sc_path_of_handle(HANDLE handle) {
    sc_wide_path wide;
    DWORD size = GetFinalPathNameByHandleW(handle, wide.chars, SC_PATH_SIZE, VOLUME_NAME_DOS);
    return size && size < SC_PATH_SIZE ? sc_narrow_path(wide.chars) : object_name(handle);
}

static sc_wide_path full_path(const char *path) {
    sc_wide_path full;
    DWORD size = GetFullPathNameW(sc_wide_text(path).chars, SC_PATH_SIZE, full.chars, NULL);
    if (!size || size >= SC_PATH_SIZE) full.chars[0] = 0;
    return full;
}

sc_wide_path sc_wide_path_at(sc_place place) {
    enum { LONGEST_PLAIN = MAX_PATH - 13 }; /* a folder must leave room for an 8.3 name */
    sc_path path = sc_path_format("%s", place.name);
    if (place.folder != SC_WORKING_FOLDER && *place.name && sc_path_is_relative(place.name)) {
        path = sc_path_of_handle(sc_handle_of(place.folder));
        if (*path.chars) path = sc_path_join(path.chars, place.name);
    }
    sc_wide_path full = full_path(path.chars), marked;
    if (wcslen(full.chars) <= LONGEST_PLAIN || !wcsncmp(full.chars, L"\\\\?\\", 4)) return full;
    bool is_on_server = full.chars[0] == '\\';
    wcscpy(marked.chars, is_on_server ? L"\\\\?\\UNC" : L"\\\\?\\");
    wcscat(marked.chars, full.chars + is_on_server);
    return marked;
}

sc_path sc_path_absolute(const char *path) {
    HANDLE handle = sc_open_handle((sc_place){SC_WORKING_FOLDER, path}, FILE_READ_ATTRIBUTES,
                                   OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    sc_path found = {""};
    if (handle != INVALID_HANDLE_VALUE) {
        found = sc_path_of_handle(handle);
        CloseHandle(handle);
    }
    if (!*found.chars) found = sc_narrow_path(full_path(*path ? path : ".").chars);
    return *found.chars ? found : sc_path_format("%s", path);
}

/* getenv would give it in the user's code page. */
sc_path sc_path_in_environment(const char *name) {
    sc_wide_path value;
    DWORD size = GetEnvironmentVariableW(sc_wide_text(name).chars, value.chars, SC_PATH_SIZE);
    return size && size < SC_PATH_SIZE ? narrow(value.chars) : (sc_path){""};
}

sc_path sc_temporary_folder(void) {
    sc_wide_path usual;
    sc_path chosen = sc_path_in_environment("TMPDIR");
    if (*chosen.chars) return chosen;
    return sc_narrow_path(GetTempPathW(SC_PATH_SIZE, usual.chars) ? usual.chars : L".");
}
