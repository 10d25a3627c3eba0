/* save.c: a fine-tuned model as a folder that Transformers loads. */
#include "sources/hf/save.h"

#include "base/run_files.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "sources/hf/generation.h"
#include "sources/hf/read.h"

typedef struct saving {
    const scull_host *host;
    const sc_hf_model *hf;
    sc_hf_extras extras;
    const char *folder;
} saving;

/* ---- Weights ---- */

typedef struct weights_file {
    const sc_hf_model *hf;
    scull_model *model;
    sc_hf_stored_name *name_of;
    sc_arrays list; /* each one's `data` is its name in the model */
} weights_file;

static scull_status list_weights(weights_file *w) {
    for (int64_t i = 0; i < scull_count(w->model, SCULL_WEIGHT); i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(w->model, SCULL_WEIGHT, i, &weight));
        if (strstr(weight.name, SC_ADAPTER_DOWN) || strstr(weight.name, SC_ADAPTER_UP)) continue;
        const char *name = w->name_of ? w->name_of(w->hf, weight.name) : weight.name;
        if (name)
            SC_TRY(sc_arrays_add(
                &w->list, (sc_array){name, sc_element_of(SCULL_F32),
                                     sc_dense(SCULL_F32, weight.rank, weight.shape), weight.name}));
    }
    return SCULL_OK;
}

static scull_status put_header(const sc_arrays *list, const char *mark, sc_writer *file) {
    json_t *metadata = json_pack("{s:s, s:s*}", "format", "pt", SC_HF_RUN_KEY, mark);
    sc_blob header = {0};
    scull_status status = metadata ? sc_safetensors_header(list, metadata, &header)
                                   : sc_json_out_of_memory(file->host);
    if (!status) sc_writer_put(file, header.data, header.size);
    sc_blob_free(file->host, &header);
    json_decref(metadata);
    return status;
}

static scull_status put_weight(const sc_array *weight, scull_model *model, sc_writer *file) {
    const scull_operand *layout = &weight->layout;
    scull_tensor merged = {sc_alloc_raw(file->host, (size_t)sc_elements(layout), sizeof(float)),
                           .rank = layout->rank, .dtype = SCULL_F32, .shape = layout->shape};
    scull_status status =
        merged.data ? scull_read_merged(model, weight->data, &merged) : SCULL_ERR_MEMORY;
    if (!status) sc_writer_put(file, merged.data, sc_elements(layout) * (int64_t)sizeof(float));
    sc_free(file->host, merged.data);
    return status ? status : file->status;
}

scull_status sc_hf_write_weights(const sc_hf_model *hf, scull_model *model,
                                 sc_hf_stored_name *name_of, const char *mark, const char *folder) {
    const scull_host *host = sc_host_of(hf->context);
    weights_file w = {hf, model, name_of, {.region.host = host}};
    sc_writer file;
    sc_writer_replace(&file, host, sc_path_join(folder, SC_HF_WEIGHTS).chars);
    scull_status status = file.status ? file.status : list_weights(&w);
    if (!status) status = put_header(&w.list, mark, &file);
    for (int64_t i = 0; !status && i < w.list.count; i++)
        status = put_weight(&w.list.items[i], model, &file);
    sc_arrays_free(&w.list);
    if (!status) status = sc_hf_check_files(hf);
    if (!status) return sc_writer_commit(&file, NULL);
    sc_writer_close(&file);
    return status;
}

const char *sc_hf_name_as_read(const sc_hf_model *hf, const char *weight) {
    for (int64_t i = 0; i < hf->weight_count; i++)
        if (!strcmp(hf->weights[i].name, weight)) return hf->weights[i].tensor->name;
    return weight;
}

/* ---- The other files ---- */

static scull_status write_json(const saving *s, const json_t *json, const char *name) {
    return sc_hf_write_json(s->host, json, sc_path_join(s->folder, name).chars);
}

scull_status sc_hf_write_config(const sc_hf_model *hf, json_t *changes, const char *folder) {
    const scull_host *host = sc_host_of(hf->context);
    json_t *config = json_object(), *value;
    const char *key;
    void *next;
    bool failed = json_object_update(config, hf->json) ||
                  json_object_set_new(config, "dtype", json_string("float32")) ||
                  json_object_update(config, changes);
    json_object_foreach_safe(changes, next, key, value) {
        if (json_is_null(value)) json_object_del(config, key);
    }
    /* Versions before 4.56 know only this key. */
    if (json_object_get(config, "torch_dtype"))
        failed |= json_object_set_new(config, "torch_dtype", json_string("float32")) != 0;
    json_object_del(config, "auto_map"); /* its code is not copied */
    scull_status status =
        sc_hf_write_json(host, failed ? NULL : config, sc_path_join(folder, SC_HF_CONFIG).chars);
    json_decref(config);
    json_decref(changes);
    return status;
}

static bool is_among(int64_t id, const int64_t *ids, int64_t count) {
    while (count && ids[count - 1] != id) count--;
    return count;
}

/* Without it, Transformers would generate on past the end that the run has learnt. */
static scull_status lacks_end_token(const saving *s, bool *lacks_one) {
    sc_region region = {.host = s->host};
    sc_hf_generation own;
    scull_status status =
        sc_parse_stored_generation(&region, s->extras.chat, s->hf->config.vocab_size, &own);
    *lacks_one = false;
    for (int64_t i = 0; !status && i < s->extras.end_token_count; i++)
        *lacks_one |= !is_among(s->extras.end_tokens[i], own.end_tokens, own.end_token_count);
    sc_region_free(&region);
    return status;
}

static scull_status write_with_end_tokens(const saving *s, json_t *stored) {
    const int64_t *ends = s->extras.end_tokens;
    json_t *config = json_object(), *ids = json_array();
    bool failed = stored && json_object_update(config, stored);
    for (int64_t i = 0; i < s->extras.end_token_count; i++)
        if (!is_among(ends[i], ends, i))
            failed |= json_array_append_new(ids, json_integer(ends[i])) != 0;
    failed |= json_object_set_new(config, SC_END_IDS_KEY, ids) != 0;
    json_object_del(config, "_from_model_config"); /* or config.json might take its place */
    scull_status status = write_json(s, failed ? NULL : config, SC_HF_GENERATION_CONFIG);
    json_decref(config);
    return status;
}

/* The run's own, which is the base's file for as long as that has not changed. */
static scull_status write_generation_config(const saving *s) {
    json_t *stored = json_object_get(s->extras.chat, SC_GENERATION_KEY);
    bool lacks_end;
    SC_TRY(lacks_end_token(s, &lacks_end));
    if (lacks_end) return write_with_end_tokens(s, stored);
    sc_path from = sc_path_join(s->hf->folder, SC_HF_GENERATION_CONFIG);
    sc_hf_keys now = {s->host, .path = from.chars};
    scull_status status = sc_hf_read_keys(&now);
    bool is_same = !status && (!s->extras.chat || json_equal(now.given, stored));
    json_decref(now.given);
    if (status == SCULL_ERR_MEMORY) return status;
    if (is_same)
        return sc_hf_copy(s->host, from.chars,
                          sc_path_join(s->folder, SC_HF_GENERATION_CONFIG).chars);
    return stored ? write_json(s, stored, SC_HF_GENERATION_CONFIG) : SCULL_OK;
}

scull_status sc_hf_save(const sc_hf_model *hf, scull_model *model, sc_hf_extras extras,
                        const char *folder) {
    const scull_host *host = sc_host_of(hf->context);
    sc_path own_tokenizer = sc_path_join(hf->folder, SC_TOKENIZER_FILE);
    if (!extras.tokenizer) extras.tokenizer = own_tokenizer.chars;
    saving s = {host, hf, extras, folder};
    sc_hf_tokenizer_files tokenizer;
    SC_TRY(sc_hf_check_model_folder(host, folder, extras.mark));
    SC_TRY(sc_hf_find_tokenizer_files(host, extras, own_tokenizer.chars, &tokenizer));
    SC_TRY(sc_hf_check_leftovers(&tokenizer, folder));
    SC_TRY(sc_make_folder(host, folder));
    SC_TRY(sc_hf_write_weights(hf, model, sc_hf_name_as_read, extras.mark, folder));
    SC_TRY(sc_hf_save_tokenizer(&tokenizer, folder));
    SC_TRY(write_generation_config(&s));
    return sc_hf_write_config(
        hf, json_pack("{s:b}", "tie_word_embeddings", hf->config.has_tied_head), folder);
}
