/* save.c: a fine-tuned model as a folder that Transformers loads. */
#include "formats/safetensors.h"
#include "sources/hf/read.h"

#include <string.h>

#define TEMPLATES "additional_chat_templates"

static const char *const copied[] = {SC_HF_GENERATION_CONFIG,
                                     "tokenizer.json",
                                     "tokenizer_config.json",
                                     "special_tokens_map.json",
                                     "added_tokens.json",
                                     "tokenizer.model",
                                     "vocab.json",
                                     "merges.txt",
                                     "chat_template.jinja",
                                     "chat_template.json"};

static scull_status check_destination(const sc_hf_model *hf, const char *folder) {
    const scull_host *host = sc_host_of(hf->context);
    if (!strcmp(sc_path_absolute(hf->folder).chars, sc_path_absolute(folder).chars))
        return sc_fail(host, SCULL_ERR_USAGE,
                       "%s: it is the folder that the model is read from; save into another",
                       folder);
    for (int i = 0; i < SC_COUNT(copied); i++)
        if (sc_file_exists(host, sc_path_join(folder, copied[i]).chars) &&
            !sc_file_exists(host, sc_path_join(hf->folder, copied[i]).chars))
            return sc_fail(host, SCULL_ERR_USAGE,
                           "%s: it has another model's %s, which would be taken for this one's; "
                           "save into a new folder",
                           folder, copied[i]);
    return SCULL_OK;
}

/* ---- Weights ---- */

static scull_status put_header(const sc_hf_model *hf, sc_writer *file) {
    sc_arrays list = {.region.host = file->host};
    json_t *metadata = json_pack("{s:s}", "format", "pt");
    scull_status status = metadata ? SCULL_OK : sc_json_out_of_memory(file->host);
    for (int64_t i = 0; !status && i < hf->weight_count; i++) {
        sc_array tensor = *hf->weights[i].tensor;
        tensor.element = sc_element_of(SCULL_F32);
        status = sc_arrays_add(&list, tensor);
    }
    sc_blob header = {0};
    if (!status) status = sc_safetensors_header(&list, metadata, &header);
    if (!status) sc_writer_put(file, header.data, header.size);
    sc_blob_free(file->host, &header);
    json_decref(metadata);
    sc_arrays_free(&list);
    return status;
}

static scull_status put_weight(const sc_hf_weight *weight, scull_model *model, sc_writer *file) {
    const scull_operand *layout = &weight->tensor->layout;
    scull_tensor merged = {sc_alloc_raw(file->host, (size_t)sc_elements(layout), sizeof(float)),
                           .rank = layout->rank, .dtype = SCULL_F32, .shape = layout->shape};
    scull_status status =
        merged.data ? scull_read_merged(model, weight->name, &merged) : SCULL_ERR_MEMORY;
    if (!status) sc_writer_put(file, merged.data, sc_elements(layout) * (int64_t)sizeof(float));
    sc_free(file->host, merged.data);
    return status ? status : file->status;
}

static scull_status write_weights(const sc_hf_model *hf, scull_model *model, const char *folder) {
    sc_writer file;
    sc_writer_replace(&file, sc_host_of(hf->context), sc_path_join(folder, SC_HF_WEIGHTS).chars);
    scull_status status = file.status ? file.status : put_header(hf, &file);
    for (int64_t i = 0; !status && i < hf->weight_count; i++)
        status = put_weight(&hf->weights[i], model, &file);
    if (!status) status = sc_hf_check_files(hf);
    if (!status) return sc_writer_commit(&file, NULL);
    sc_writer_close(&file);
    return status;
}

/* ---- The other files ---- */

static scull_status write_config(const sc_hf_model *hf, const char *folder) {
    const scull_host *host = sc_host_of(hf->context);
    json_t *changes = json_pack("{s:s, s:b}", "dtype", "float32", "tie_word_embeddings",
                                hf->config.has_tied_head);
    json_t *config = json_object();
    bool failed = json_object_update(config, hf->json) || json_object_update(config, changes);
    /* Versions before 4.56 know only this key. */
    if (json_object_get(config, "torch_dtype"))
        failed |= json_object_set(config, "torch_dtype", json_object_get(changes, "dtype")) != 0;
    json_object_del(config, "auto_map"); /* its code is not copied */
    char *text = sc_json_dump(host, failed ? NULL : config, JSON_INDENT(2) | JSON_SORT_KEYS);
    json_decref(config);
    json_decref(changes);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, host, sc_path_join(folder, SC_HF_CONFIG).chars);
    sc_writer_put_text(&file, text);
    sc_writer_put_text(&file, "\n");
    sc_free(host, text);
    return sc_writer_commit(&file, NULL);
}

static scull_status copy_file(const scull_host *host, const char *from, const char *to,
                              const char *name) {
    sc_blob bytes;
    sc_writer file;
    SC_TRY(sc_map_file(host, sc_path_join(from, name).chars, &bytes));
    sc_writer_replace(&file, host, sc_path_join(to, name).chars);
    sc_writer_put(&file, bytes.data, bytes.size);
    sc_blob_free(host, &bytes);
    return sc_writer_commit(&file, NULL);
}

static scull_status copy_folder(const scull_host *host, const char *from, const char *to) {
    sc_region region = {.host = host};
    const char **names;
    int64_t count = 0;
    scull_status status = sc_list_files(&region, from, &names, &count);
    if (!status) status = sc_make_folder(host, to);
    for (int64_t i = 0; !status && i < count; i++) status = copy_file(host, from, to, names[i]);
    sc_region_free(&region);
    return status;
}

scull_status sc_hf_save(const sc_hf_model *hf, scull_model *model, const char *folder) {
    const scull_host *host = sc_host_of(hf->context);
    SC_TRY(check_destination(hf, folder));
    SC_TRY(sc_make_folder(host, folder));
    SC_TRY(write_weights(hf, model, folder));
    for (int i = 0; i < SC_COUNT(copied); i++)
        if (sc_file_exists(host, sc_path_join(hf->folder, copied[i]).chars))
            SC_TRY(copy_file(host, hf->folder, folder, copied[i]));
    sc_path templates = sc_path_join(hf->folder, TEMPLATES);
    if (sc_is_folder(host, templates.chars))
        SC_TRY(copy_folder(host, templates.chars, sc_path_join(folder, TEMPLATES).chars));
    return write_config(hf, folder); /* last, so that a folder with one is whole */
}
