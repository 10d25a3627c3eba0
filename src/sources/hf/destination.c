/* destination.c: an export replaces nothing but the same run's earlier export. */
#include "base/list.h"
#include "formats/safetensors.h"
#include "sources/hf/peft.h"
#include "sources/hf/read.h"
#include "sources/hf/save.h"

#include <string.h>

#define MODEL_WEIGHTS                                                                              \
    SC_HF_WEIGHTS "|" SC_HF_WEIGHTS ".index.json|pytorch_model.bin|pytorch_model.bin.index.json"
#define ADAPTER_FILES SC_PEFT_WEIGHTS "|adapter_model.bin|" SC_PEFT_CONFIG

/* names: with '|' between them. */
static bool has_any(const scull_host *host, const char *folder, const char *names) {
    for (sc_entry name; sc_next_entry(&names, '|', &name);)
        if (sc_folder_has(host, folder, name.chars)) return true;
    return false;
}

/* What the header of the weights in a folder says of them. */
typedef struct provenance {
    bool is_marked, has_tokenizer, lacks_metadata;
} provenance;

static scull_status read_provenance(const scull_host *host, const char *folder, const char *name,
                                    const char *mark, provenance *found) {
    scull_host unguarded = *host; /* the guard lets no output be read */
    unguarded.guard = NULL;
    sc_path path = sc_path_join(folder, name);
    sc_blob file;
    *found = (provenance){0};
    if (!sc_file_exists(host, path.chars)) return SCULL_OK;
    SC_TRY(sc_map_file(&unguarded, path.chars, &file));
    sc_arrays tensors = {.region.host = host};
    json_t *metadata = NULL;
    scull_status status = sc_safetensors_parse(&tensors, path.chars, file, &metadata);
    const char *stated = json_string_value(json_object_get(metadata, SC_HF_RUN_KEY));
    *found = (provenance){mark && stated && !strcmp(stated, mark),
                          json_object_get(metadata, SC_PEFT_TOKENIZER_KEY), !status && !metadata};
    json_decref(metadata);
    sc_arrays_free(&tensors);
    sc_blob_free(&unguarded, &file);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}

/* Transformers would add the adapters to the model that lies beside them. */
static scull_status refuse_sharing(const scull_host *host, const char *folder, const char *option) {
    return sc_fail(host, SCULL_ERR_USAGE,
                   "%s: an adapter and a whole model cannot share a folder; give another --%s",
                   folder, option);
}

static scull_status refuse_other(const scull_host *host, const char *folder, const char *what,
                                 const char *option) {
    return sc_fail(
        host, SCULL_ERR_USAGE,
        "%s: it holds %s that this run did not export; remove that, or give another --%s", folder,
        what, option);
}

scull_status sc_hf_check_model_folder(const scull_host *host, const char *folder,
                                      const char *mark) {
    provenance weights;
    if (has_any(host, folder, ADAPTER_FILES)) return refuse_sharing(host, folder, "hf");
    SC_TRY(read_provenance(host, folder, SC_HF_WEIGHTS, mark, &weights));
    if (weights.is_marked) return SCULL_OK;
    if (has_any(host, folder, MODEL_WEIGHTS "|" SC_HF_CONFIG))
        return refuse_other(host, folder, "a model", "hf");
    const char *other = sc_folder_has(host, folder, SC_HF_GENERATION_CONFIG)
                            ? SC_HF_GENERATION_CONFIG
                            : sc_hf_find_tokenizer_file(host, folder);
    return other ? sc_hf_refuse_leftover(host, folder, other) : SCULL_OK;
}

/* The first release marked no adapter. PEFT's differ from those in having metadata and this key. */
static scull_status has_first_config(const scull_host *host, const char *folder, bool *has_one) {
    scull_host unguarded = *host;
    unguarded.guard = NULL;
    sc_path path = sc_path_join(folder, SC_PEFT_CONFIG);
    sc_hf_keys keys = {&unguarded, .path = path.chars};
    scull_status status = sc_hf_read_keys(&keys);
    *has_one = !status && !json_object_get(keys.given, "inference_mode");
    json_decref(keys.given);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}

scull_status sc_hf_check_adapter_folder(const scull_host *host, const char *folder,
                                        const char *mark, bool *may_save_tokenizer) {
    provenance weights;
    if (sc_folder_has(host, folder, SC_HF_CONFIG) && has_any(host, folder, MODEL_WEIGHTS))
        return refuse_sharing(host, folder, "adapter");
    SC_TRY(read_provenance(host, folder, SC_PEFT_WEIGHTS, mark, &weights));
    bool is_own = weights.is_marked;
    if (weights.lacks_metadata) SC_TRY(has_first_config(host, folder, &is_own));
    if (!is_own && has_any(host, folder, ADAPTER_FILES))
        return refuse_other(host, folder, "an adapter", "adapter");
    *may_save_tokenizer = weights.has_tokenizer || !sc_hf_find_tokenizer_file(host, folder);
    return SCULL_OK;
}
