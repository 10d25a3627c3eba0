#include "train/changed_weights.h"

#include "base/run_files.h"
#include "formats/safetensors.h"
#include "train/weights.h"

/* Which a run always writes, and the user must remove. */
static scull_status has_checksum(const scull_host *host, const char *path, bool *has) {
    sc_arrays arrays = {.region.host = host};
    sc_blob file;
    json_t *metadata = NULL;
    scull_status status = sc_arrays_map(&arrays, path, &file);
    if (!status) status = sc_safetensors_parse(&arrays, path, file, &metadata);
    *has = json_object_get(metadata, SC_WEIGHTS_CHECKSUM_KEY) != NULL;
    json_decref(metadata);
    sc_arrays_free(&arrays);
    return status == SCULL_ERR_DATA ? SCULL_OK : status;
}

static scull_status is_changed(const scull_host *host, const char *path, scull_model *model,
                               bool *is_so) {
    bool is_ours;
    *is_so = false;
    SC_TRY(has_checksum(host, path, &is_ours));
    /* scull_save_weights writes a checksum too. An older file is what a kill left in mid-save. */
    sc_path checkpoint = sc_path_beside(path, SC_CHECKPOINT_FILE);
    if (is_ours && model && sc_is_newer(host, path, checkpoint.chars))
        SC_TRY(sc_weights_are_saved(host, model, path, &is_ours));
    if (is_ours) return SCULL_OK;
    scull_status status = sc_load_weights(host, NULL, path);
    *is_so = !status; /* and not damaged */
    return status == SCULL_ERR_DATA ? SCULL_OK : status;
}

scull_status sc_keep_changed_weights(const scull_host *host, const char *run, scull_model *model) {
    sc_path path = sc_path_join(run, SC_MODEL_FILE), kept;
    bool is_so = false;
    if (sc_file_exists(host, path.chars)) SC_TRY(is_changed(host, path.chars, model, &is_so));
    if (!is_so) return SCULL_OK;
    int number = 0;
    do kept = sc_path_join(run, sc_path_format("model.changed.%d.safetensors", ++number).chars);
    while (sc_file_exists(host, kept.chars));
    SC_TRY(sc_file_rename(host, path.chars, kept.chars));
    sc_notice(host,
              "%s was changed, and is now %s; the run goes on from its checkpoint, and --init "
              "starts one from those weights",
              path.chars, kept.chars);
    return SCULL_OK;
}
