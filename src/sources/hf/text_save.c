/* text_save.c: a model of texts as a folder that Transformers loads, or sentence-transformers. */
#include "base/number.h"
#include "sources/hf/save.h"
#include "sources/hf/text_model.h"
#include "sources/published.h"

#include <string.h>

static const char *after(const char *name, const char *start) {
    return strncmp(name, start, strlen(start)) ? NULL : name + strlen(start);
}

/* Of a model that embeds: a weight's name in the file that is being written. */
static const char *name_in_stage(const sc_hf_model *hf, const char *weight) {
    const sc_hf_text *text = hf->details;
    return after(weight, text->saved_stage ? sc_path_format("%s.", text->saved_stage).chars
                                           : text->encoder.modules.prefix);
}

static scull_status write_json(const sc_model_source *s, json_t *json, const char *folder,
                               const char *name) {
    sc_path path = sc_path_join(folder, name);
    scull_status status = sc_make_folder(s->host, sc_path_beside(path.chars, "").chars);
    if (!status) status = sc_hf_write_json(s->host, json, path.chars);
    json_decref(json);
    return status;
}

/* ---- The stages ---- */

static scull_status write_mean_pooling(const sc_model_source *s, const char *folder) {
    const char *entry = "{s:i, s:s, s:s, s:s}";
    SC_TRY(write_json(s,
                      json_pack("[o, o]",
                                json_pack(entry, "idx", 0, "name", "0", "path", "", "type",
                                          "sentence_transformers.models.Transformer"),
                                json_pack(entry, "idx", 1, "name", "1", "path", "1_Pooling", "type",
                                          "sentence_transformers.models.Pooling")),
                      folder, SC_STAGES_FILE));
    return write_json(s,
                      json_pack("{s:I, s:b}", "word_embedding_dimension",
                                (json_int_t)s->signature.text->embedding_size,
                                "pooling_mode_mean_tokens", true),
                      folder, "1_Pooling/" SC_HF_CONFIG);
}

static scull_status copy_stage_files(const sc_model_source *s, const char *folder) {
    const sc_hf_model *hf = s->state;
    const sc_hf_text *text = hf->details;
    for (int64_t i = text->first_stage_file; i < hf->file_count; i++) {
        sc_path to = sc_path_join(folder, hf->files[i].name);
        SC_TRY(sc_make_folder(s->host, sc_path_beside(to.chars, "").chars));
        if (!sc_path_ends_with(to.chars, SC_HF_WEIGHTS))
            SC_TRY(sc_hf_copy(s->host, hf->files[i].path, to.chars));
    }
    return SCULL_OK;
}

static scull_status write_sequence_length(const sc_model_source *s, const char *folder) {
    json_t *config;
    SC_TRY(sc_read_json_beside(s->host, s->signature.published, SC_TRANSFORMER_STAGE_FILE,
                               &(sc_path){0}, &config));
    if (!config) config = json_object();
    if (json_object_set_new(config, "max_seq_length",
                            json_integer(s->config->language.sequence_length))) {
        json_decref(config);
        config = NULL;
    }
    return write_json(s, config, folder, SC_TRANSFORMER_STAGE_FILE);
}

static scull_status write_stages(const sc_model_source *s, scull_model *model, const char *mark,
                                 const char *folder) {
    const sc_hf_model *hf = s->state;
    sc_hf_text *text = hf->details;
    SC_TRY((text->model.own_layout == SC_RELATED_TEXTS ? copy_stage_files
                                                       : write_mean_pooling)(s, folder));
    for (int i = 0; i < text->stage_count; i++)
        if ((text->saved_stage = text->stages[i].folder))
            SC_TRY(sc_hf_write_weights(hf, model, name_in_stage, mark,
                                       sc_path_join(folder, text->saved_stage).chars));
    text->saved_stage = NULL;
    return write_sequence_length(s, folder);
}

/* ---- The config ---- */

/* False if there was no memory. */
static bool name_labels(const sc_schema *schema, json_t *changes) {
    const sc_names *names = sc_output_labels(schema);
    json_t *by_id = json_object(), *by_name = json_object();
    bool failed = false;
    for (int64_t i = 0; i < sc_max(names->count, 1); i++) {
        const char *name = names->count ? names->items[i].text : "LABEL_0";
        failed |=
            json_object_set_new(by_id, sc_exact_text((double)i).chars, json_string(name)) != 0;
        failed |= json_object_set_new(by_name, name, json_integer(i)) != 0;
    }
    const char *problem = schema->text.layout != SC_LABELLED_TEXTS ? NULL
                          : schema->text.labels.count              ? "multi_label_classification"
                          : names->count                           ? "single_label_classification"
                                                                   : "regression";
    return !json_object_update_new(changes,
                                   json_pack("{s:o, s:o, s:s?, s:n, s:n, s:n}", "id2label", by_id,
                                             "label2id", by_name, "problem_type", problem,
                                             "num_labels", "_num_labels", "finetuning_task")) &&
           !failed;
}

/* Transformers finds the last token of a decoder's text by its padding. */
static bool name_padding(const sc_hf_model *hf, json_t *changes) {
    json_t *end = json_object_get(hf->json, "eos_token_id");
    if (json_is_array(end)) end = json_array_get(end, 0);
    return hf->config.padding_id >= 0 || !end || !json_object_set(changes, "pad_token_id", end);
}

static json_t *changes_to_config(const sc_model_source *s) {
    const sc_hf_model *hf = s->state;
    const sc_hf_text *text = hf->details;
    sc_text_layout layout = s->schema->text.layout;
    json_t *changes = json_pack("{s:[s+]}", "architectures", text->class_stem,
                                layout == SC_RELATED_TEXTS  ? "Model"
                                : layout == SC_TAGGED_WORDS ? "ForTokenClassification"
                                                            : "ForSequenceClassification");
    if ((!s->schema->has_new_head || name_labels(s->schema, changes)) &&
        (text->model.is_encoder || name_padding(hf, changes)))
        return changes;
    json_decref(changes);
    return NULL;
}

scull_status sc_hf_save_text(sc_model_source *s, scull_model *model, sc_hf_extras extras,
                             const char *folder) {
    const sc_hf_model *hf = s->state;
    bool embeds = s->schema->text.layout == SC_RELATED_TEXTS;
    sc_hf_tokenizer_files tokenizer;
    SC_TRY(sc_hf_find_tokenizer_files(s->host, extras, sc_hf_own_tokenizer(hf).chars, &tokenizer));
    SC_TRY(sc_hf_check_leftovers(&tokenizer, folder));
    SC_TRY(sc_make_folder(s->host, folder));
    SC_TRY(sc_hf_write_weights(hf, model, embeds ? name_in_stage : NULL, extras.mark, folder));
    SC_TRY(sc_hf_save_tokenizer(&tokenizer, folder));
    if (embeds) SC_TRY(write_stages(s, model, extras.mark, folder));
    if (!embeds && s->signature.text->is_encoder && !s->schema->has_new_head)
        SC_TRY(copy_stage_files(s, folder));
    return sc_hf_write_config(hf, changes_to_config(s), folder);
}
