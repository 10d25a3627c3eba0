#include "formats/array_files.h"

#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/safetensors.h"

#include <string.h>

bool sc_is_array_file(const sc_file_prefix *head) {
    return sc_is_npy(head) || sc_is_zip(head) || sc_is_safetensors(head);
}

static scull_status read_folder(sc_arrays *arrays, const char *folder) {
    const char **files;
    int64_t count;
    SC_TRY(sc_list_files(&arrays->region, folder, &files, &count));
    for (int64_t i = 0; i < count; i++) {
        if (!sc_path_ends_with(files[i], ".npy")) continue;
        char *name = sc_region_format(&arrays->region, "%.*s", (int)strlen(files[i]) - 4, files[i]);
        if (!name) return SCULL_ERR_MEMORY;
        SC_TRY(sc_npy_read(arrays, sc_path_join(folder, files[i]).chars, name));
    }
    return SCULL_OK;
}

scull_status sc_read_array_files(sc_arrays *arrays, const char *path, const char *lone_name) {
    if (sc_is_folder(arrays->region.host, path)) return read_folder(arrays, path);
    sc_file_prefix head;
    SC_TRY(sc_read_file_prefix(arrays->region.host, path, &head));
    if (sc_is_npy(&head)) return sc_npy_read(arrays, path, lone_name);
    if (sc_is_safetensors(&head)) return sc_safetensors_read(arrays, path);
    if (sc_is_zip(&head)) return sc_npz_read(arrays, path);
    return sc_fail(arrays->region.host, SCULL_ERR_DATA,
                   "%s: it is not a safetensors, npz or npy file, or is cut short; save it as one",
                   path);
}
