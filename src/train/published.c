#include "train/published.h"

#include "formats/quote.h"

scull_status sc_read_json_beside(const scull_host *host, const char *file, const char *name,
                                 sc_path *path, json_t **json) {
    *json = NULL;
    if (!file) return SCULL_OK;
    sc_path folder = sc_path_beside(file, "");
    *path = sc_path_join(folder.chars, name);
    if (!sc_path_exists(path->chars) && sc_path_ends_with(folder.chars, "/onnx/"))
        *path = sc_path_beside(folder.chars, name);
    if (!sc_path_exists(path->chars)) return SCULL_OK;
    sc_blob text;
    json_error_t error;
    SC_TRY(sc_map_file(host, path->chars, &text));
    scull_status status = sc_json_load_first(host, text.data, text.size, &error, json);
    sc_blob_free(host, &text);
    if (status || *json) return status;
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: line %d: it is not JSON (%s); correct it, or download it again",
                   path->chars, error.line, sc_printable_of(error.text).chars);
}
