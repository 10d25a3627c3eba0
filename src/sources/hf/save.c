/* save.c: a fine-tuned model as a folder that Transformers loads. */
#include "base/run_files.h"
#include "formats/safetensors.h"
#include "sources/hf/read.h"

#include <string.h>

#define TEMPLATES "additional_chat_templates"
#define TEMPLATE "chat_template.jinja"
#define TOKENIZER_CONFIG "tokenizer_config.json"

typedef enum part { OF_MODEL, OF_TOKENIZER, OF_TEMPLATE } part;
static const struct {
    const char *name;
    part part;
} companions[] = {{SC_HF_GENERATION_CONFIG, OF_MODEL},
                  {TOKENIZER_CONFIG, OF_TOKENIZER},
                  {"special_tokens_map.json", OF_TOKENIZER},
                  {"added_tokens.json", OF_TOKENIZER},
                  {"tokenizer.model", OF_TOKENIZER},
                  {"vocab.json", OF_TOKENIZER},
                  {"merges.txt", OF_TOKENIZER},
                  {TEMPLATE, OF_TEMPLATE},
                  {"chat_template.json", OF_TEMPLATE},
                  {TEMPLATES, OF_TEMPLATE}};

typedef struct saving {
    const scull_host *host;
    const sc_hf_model *hf;
    sc_hf_extras extras;
    const char *folder;
    sc_path tokenizer_folder; /* that has the tokenizer's other files; or "" */
} saving;

static scull_status are_equal(const scull_host *host, const char *path, const char *other,
                              bool *are_so) {
    sc_blob first = {0}, second = {0};
    *are_so = false;
    if (!other || !sc_file_exists(host, other)) return SCULL_OK;
    scull_status status = sc_map_file(host, path, &first);
    if (!status) status = sc_map_file(host, other, &second);
    *are_so = !status && first.size == second.size &&
              (!first.size || !memcmp(first.data, second.data, (size_t)first.size));
    sc_blob_free(host, &first);
    sc_blob_free(host, &second);
    return status;
}

/* Another tokenizer's vocabulary and special tokens would contradict the run's. */
static scull_status find_tokenizer_folder(saving *s, const char *own_tokenizer) {
    const char *const places[] = {own_tokenizer, s->extras.first_tokenizer};
    bool is_found = false;
    for (int i = 0; i < SC_COUNT(places) && !is_found; i++) {
        SC_TRY(are_equal(s->host, s->extras.tokenizer, places[i], &is_found));
        if (is_found) s->tokenizer_folder = sc_path_beside(places[i], "");
    }
    if (!is_found)
        sc_notice(
            s->host,
            "warning: the run's tokenizer is no longer at %s, so %s gets no " TOKENIZER_CONFIG,
            s->extras.first_tokenizer, s->folder);
    return SCULL_OK;
}

/* False if the folder is to get no copy of that companion. */
static bool find_original(const saving *s, int index, sc_path *path) {
    part of = companions[index].part;
    const char *folder = of == OF_MODEL ? s->hf->folder : s->tokenizer_folder.chars;
    *path = sc_path_join(folder, companions[index].name);
    return *folder && !(of == OF_TEMPLATE && s->extras.replaces_template) &&
           sc_file_exists(s->host, path->chars);
}

static bool is_among(int64_t id, const int64_t *ids, int64_t count) {
    while (count && ids[count - 1] != id) count--;
    return count;
}

/* Without it, Transformers would generate on past the end that the run has learnt. */
static bool lacks_end_token(const saving *s) {
    const sc_hf_generation *own = &s->hf->generation;
    for (int64_t i = 0; i < s->extras.end_token_count; i++)
        if (!is_among(s->extras.end_tokens[i], own->end_tokens, own->end_token_count)) return true;
    return false;
}

static scull_status check_destination(const saving *s) {
    const char *const inputs[] = {s->hf->folder, s->tokenizer_folder.chars};
    for (int i = 0; i < SC_COUNT(inputs); i++)
        if (*inputs[i] &&
            !strcmp(sc_path_absolute(inputs[i]).chars, sc_path_absolute(s->folder).chars))
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "%s: it is the folder that the %s is read from; save into another",
                           s->folder, i ? "tokenizer" : "model");
    for (int i = 0; i < SC_COUNT(companions); i++) {
        const char *name = companions[i].name;
        sc_path original;
        bool is_written = find_original(s, i, &original) ||
                          (s->extras.template && !strcmp(name, TEMPLATE)) ||
                          (companions[i].part == OF_MODEL && lacks_end_token(s));
        if (!is_written && sc_folder_has(s->host, s->folder, name))
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "%s: it has another model's %s, which would be taken for this one's; "
                           "save into a new folder",
                           s->folder, name);
    }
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

static scull_status write_bytes(const scull_host *host, sc_blob bytes, const char *path) {
    sc_writer file;
    sc_writer_replace(&file, host, path);
    sc_writer_put(&file, bytes.data, bytes.size);
    return sc_writer_commit(&file, NULL);
}

/* NULL stands for JSON that there was no memory for. */
static scull_status write_json(const saving *s, json_t *json, const char *name) {
    char *text = sc_json_dump(s->host, json, JSON_INDENT(2) | JSON_SORT_KEYS);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, s->host, sc_path_join(s->folder, name).chars);
    sc_writer_put_text(&file, text);
    sc_writer_put_text(&file, "\n");
    sc_free(s->host, text);
    return sc_writer_commit(&file, NULL);
}

static scull_status write_config(const saving *s) {
    json_t *changes = json_pack("{s:s, s:b}", "dtype", "float32", "tie_word_embeddings",
                                s->hf->config.has_tied_head);
    json_t *config = json_object();
    bool failed = json_object_update(config, s->hf->json) || json_object_update(config, changes);
    /* Versions before 4.56 know only this key. */
    if (json_object_get(config, "torch_dtype"))
        failed |= json_object_set(config, "torch_dtype", json_object_get(changes, "dtype")) != 0;
    json_object_del(config, "auto_map"); /* its code is not copied */
    scull_status status = write_json(s, failed ? NULL : config, SC_HF_CONFIG);
    json_decref(config);
    json_decref(changes);
    return status;
}

static scull_status copy_file(const scull_host *host, const char *from, const char *to) {
    sc_blob bytes;
    SC_TRY(sc_map_file(host, from, &bytes));
    scull_status status = write_bytes(host, bytes, to);
    sc_blob_free(host, &bytes);
    return status;
}

static scull_status copy_folder(const scull_host *host, const char *from, const char *to) {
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

static scull_status copy_config_without_template(const saving *s, const char *from) {
    sc_hf_keys keys = {s->host, .path = from};
    scull_status status = sc_hf_read_keys(&keys);
    json_object_del(keys.given, "chat_template");
    if (!status) status = write_json(s, keys.given, TOKENIZER_CONFIG);
    json_decref(keys.given);
    return status;
}

/* from: the base's, or NULL. */
static scull_status write_generation_config(const saving *s, const char *from) {
    const int64_t *ends = s->extras.end_tokens;
    sc_hf_keys keys = {s->host, .path = from};
    scull_status status = from ? sc_hf_read_keys(&keys) : SCULL_OK;
    json_t *config = from ? keys.given : json_object();
    json_t *ids = json_array();
    bool failed = false;
    for (int64_t i = 0; i < s->extras.end_token_count; i++)
        if (!is_among(ends[i], ends, i))
            failed |= json_array_append_new(ids, json_integer(ends[i])) != 0;
    failed |= json_object_set_new(config, "eos_token_id", ids) != 0;
    json_object_del(config, "_from_model_config"); /* or config.json might take its place */
    if (!status) status = write_json(s, failed ? NULL : config, SC_HF_GENERATION_CONFIG);
    json_decref(config);
    return status;
}

static scull_status copy_companion(const saving *s, int index) {
    const char *name = companions[index].name;
    sc_path from, to = sc_path_join(s->folder, name);
    bool has_original = find_original(s, index, &from);
    if (companions[index].part == OF_MODEL && lacks_end_token(s))
        return write_generation_config(s, has_original ? from.chars : NULL);
    if (!has_original) return SCULL_OK;
    if (s->extras.replaces_template && !strcmp(name, TOKENIZER_CONFIG))
        return copy_config_without_template(s, from.chars);
    return (sc_is_folder(s->host, from.chars) ? copy_folder : copy_file)(s->host, from.chars,
                                                                         to.chars);
}

scull_status sc_hf_save(const sc_hf_model *hf, scull_model *model, sc_hf_extras extras,
                        const char *folder) {
    const scull_host *host = sc_host_of(hf->context);
    sc_path own_tokenizer = sc_path_join(hf->folder, SC_TOKENIZER_FILE);
    if (!extras.tokenizer) extras.tokenizer = extras.first_tokenizer = own_tokenizer.chars;
    saving s = {host, hf, .extras = extras, .folder = folder};
    SC_TRY(find_tokenizer_folder(&s, own_tokenizer.chars));
    SC_TRY(check_destination(&s));
    SC_TRY(sc_make_folder(host, folder));
    SC_TRY(write_weights(hf, model, folder));
    if (sc_file_exists(host, extras.tokenizer))
        SC_TRY(copy_file(host, extras.tokenizer, sc_path_join(folder, SC_TOKENIZER_FILE).chars));
    for (int i = 0; i < SC_COUNT(companions); i++) SC_TRY(copy_companion(&s, i));
    if (extras.template)
        SC_TRY(write_bytes(host,
                           (sc_blob){extras.template, (int64_t)strlen(extras.template), false},
                           sc_path_join(folder, TEMPLATE).chars));
    return write_config(&s); /* last, so that a folder with one is whole */
}
