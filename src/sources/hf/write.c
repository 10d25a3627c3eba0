/* write.c: the small files of an exported folder. */
#include "formats/json.h"
#include "sources/hf/save.h"

scull_status sc_hf_write_text(const scull_host *host, const char *text, const char *path) {
    sc_writer file;
    sc_writer_replace(&file, host, path);
    sc_writer_put_text(&file, text);
    return sc_writer_commit(&file, NULL);
}

scull_status sc_hf_write_json(const scull_host *host, const json_t *json, const char *path) {
    char *text = sc_json_dump(host, json, JSON_INDENT(2) | JSON_SORT_KEYS);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, host, path);
    sc_writer_put_text(&file, text);
    sc_writer_put_text(&file, "\n");
    sc_free(host, text);
    return sc_writer_commit(&file, NULL);
}

static scull_status copy_file(const scull_host *host, const char *from, const char *to) {
    sc_blob bytes;
    sc_writer file;
    SC_TRY(sc_map_file(host, from, &bytes));
    sc_writer_replace(&file, host, to);
    sc_writer_put(&file, bytes.data, bytes.size);
    sc_blob_free(host, &bytes);
    return sc_writer_commit(&file, NULL);
}

scull_status sc_hf_copy(const scull_host *host, const char *from, const char *to) {
    if (!sc_is_folder(host, from)) return copy_file(host, from, to);
    sc_region region = {.host = host};
    const char **names;
    int64_t count = 0;
    scull_status status = sc_list_files(&region, from, &names, &count);
    if (!status) status = sc_make_folder(host, to);
    for (int64_t i = 0; !status && i < count; i++)
        status =
            copy_file(host, sc_path_join(from, names[i]).chars, sc_path_join(to, names[i]).chars);
    sc_region_free(&region);
    return status;
}

scull_status sc_hf_refuse_leftover(const scull_host *host, const char *folder, const char *name) {
    return sc_fail(host, SCULL_ERR_USAGE,
                   "%s: it has a %s that is not this model's; save into a new folder", folder,
                   name);
}
