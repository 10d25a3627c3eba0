#include "run/changed_weights.h"

#include "base/run_files.h"
#include "formats/safetensors.h"
#include "weights/checksum.h"

#include <stdio.h>
#include <string.h>

/* Which a run always writes, and the user must remove. */
static scull_status read_checksum(const scull_host *host, const char *path, bool *has,
                                  sc_checksum_text *stated) {
    sc_arrays arrays = {.region.host = host};
    sc_blob file;
    json_t *metadata = NULL;
    scull_status status = sc_arrays_map(&arrays, path, &file);
    if (!status) status = sc_safetensors_parse(&arrays, path, file, &metadata);
    const json_t *value = json_object_get(metadata, SC_WEIGHTS_CHECKSUM_KEY);
    *has = value != NULL;
    snprintf(stated->chars, sizeof stated->chars, "%s",
             json_is_string(value) ? json_string_value(value) : "");
    json_decref(metadata);
    sc_arrays_free(&arrays);
    return status == SCULL_ERR_DATA ? SCULL_OK : status;
}

static scull_status is_changed(sc_weights_file file, scull_model *model, bool *is_so) {
    const scull_host *host = file.host;
    const char *path = file.path;
    bool is_ours;
    *is_so = false;
    sc_checksum_text stated;
    SC_TRY(read_checksum(host, path, &is_ours, &stated));
    /* scull_save_weights writes a checksum too. An older file is what a kill left in mid-save. */
    sc_path checkpoint = sc_path_beside(path, SC_CHECKPOINT_FILE);
    if (is_ours && model && sc_is_newer(host, path, checkpoint.chars)) {
        /* One that states the model's checksum has its weights or is damaged, so it need not be
         * read. */
        uint64_t sum;
        SC_TRY(sc_checksum_of_weights(file, model, &sum));
        is_ours = !strcmp(stated.chars, sc_text_of_checksum(sum).chars);
    }
    if (is_ours) return SCULL_OK;
    scull_status status = sc_load_weights(file, NULL);
    *is_so = !status; /* and not damaged */
    return status == SCULL_ERR_DATA ? SCULL_OK : status;
}

scull_status sc_keep_changed_weights(sc_weights_file file, scull_model *model) {
    const scull_host *host = file.host;
    sc_path kept;
    bool is_so = false;
    if (sc_file_exists(host, file.path)) SC_TRY(is_changed(file, model, &is_so));
    if (!is_so) return SCULL_OK;
    int number = 0;
    do
        kept = sc_path_beside(file.path,
                              sc_path_format("model.changed.%d.safetensors", ++number).chars);
    while (sc_file_exists(host, kept.chars));
    SC_TRY(sc_file_rename(host, file.path, kept.chars));
    sc_notice(host,
              "%s was changed, and is now %s; the run goes on from its checkpoint, and --init "
              "starts one from those weights",
              file.path, kept.chars);
    return SCULL_OK;
}
