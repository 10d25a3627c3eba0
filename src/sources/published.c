#include "sources/published.h"

#include "base/number.h"
#include "formats/quote.h"

scull_status sc_read_json_beside(const scull_host *host, const char *file, const char *name,
                                 sc_path *path, json_t **json) {
    *json = NULL;
    if (!file) return SCULL_OK;
    sc_path folder = sc_path_beside(file, "");
    *path = sc_path_join(folder.chars, name);
    if (!sc_file_exists(host, path->chars) && sc_path_ends_with(folder.chars, "/onnx/"))
        *path = sc_path_beside(folder.chars, name);
    if (!sc_file_exists(host, path->chars)) return SCULL_OK;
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

/* ---- Labels ---- */

/* timm's, as a list or by their numbers. Its first files called them "labels". */
static const json_t *names_in(const json_t *config) {
    const json_t *places[] = {
        json_object_get(config, "label_names"),
        json_object_get(json_object_get(config, "pretrained_cfg"), "label_names"),
        json_object_get(config, "architecture") ? json_object_get(config, "labels") : NULL};
    for (int i = 0; i < SC_COUNT(places); i++)
        if (json_array_size(places[i]) || json_object_size(places[i])) return places[i];
    return json_object_get(config, "id2label");
}

/* Gives the names in the outputs' order. *count is 0 unless there is one for each. */
static scull_status read_names(sc_region *region, json_t *config, const char ***names,
                               int64_t *count) {
    const json_t *by_id = names_in(config), *list = json_array_size(by_id) ? by_id : NULL;
    json_t *by_name = json_object_get(config, "label2id"), *id;
    size_t size =
        list ? json_array_size(list) : json_object_size(json_is_object(by_id) ? by_id : by_name);
    const char *name, **all = *names = sc_region_alloc(region, size + 1, sizeof **names);
    if (!all) return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < size; i++)
        all[i] = json_string_value(list ? json_array_get(list, i)
                                        : json_object_get(by_id, sc_exact_text((double)i).chars));
    if (list || json_is_object(by_id)) by_name = NULL;
    json_object_foreach(by_name, name, id) {
        int64_t number = json_is_integer(id) ? json_integer_value(id) : -1;
        if (json_is_string(id) && !sc_parse_integer(json_string_value(id), &number)) continue;
        if (number >= 0 && (size_t)number < size) all[number] = name;
    }
    for (*count = 0; all[*count];) ++*count;
    if ((size_t)*count < size) *count = 0;
    return SCULL_OK;
}

scull_status sc_read_model_labels(sc_region *region, const char *file, sc_model_labels *labels) {
    json_t *config;
    sc_path path;
    *labels = (sc_model_labels){0};
    SC_TRY(sc_read_json_beside(region->host, file, "config.json", &path, &config));
    if (!config) return SCULL_OK;
    scull_status status = read_names(region, config, &labels->names, &labels->count);
    for (int64_t i = 0; !status && i < labels->count; i++)
        if (!(labels->names[i] = sc_region_format(region, "%s", labels->names[i])))
            status = SCULL_ERR_MEMORY;
    json_decref(config);
    SC_TRY(status);
    return (labels->path = sc_region_format(region, "%s", path.chars)) ? SCULL_OK
                                                                       : SCULL_ERR_MEMORY;
}
