/* export_adapters.c: a run's adapters as the folder that PEFT loads. */
#include "formats/json.h"
#include "formats/quote.h"
#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "model/access.h"
#include "sources/export.h"
#include "sources/hf/keys.h"
#include "sources/hf/peft_head.h"
#include "sources/hf/save.h"

#define PEFT_PREFIX "base_model.model."

typedef struct exporter {
    sc_model_source *source;
    scull_model *model;
    sc_adapter_export request;
    sc_arrays arrays;      /* under PEFT's names */
    json_t *targets;       /* the modules that have adapters */
    json_t *whole_modules; /* and those that are saved whole */
    bool is_fan_in_fan_out, saves_tokenizer;
} exporter;

/* PyTorch's linear layer is [out, in], which an ONNX exporter may have transposed. */
static scull_status transpose(sc_region *region, sc_array *matrix) {
    int64_t rows = matrix->layout.shape[0], columns = matrix->layout.shape[1];
    const float *from = (const float *)(const void *)matrix->data;
    float *to = sc_region_alloc(region, (size_t)(rows * columns), sizeof *to);
    if (!to) return SCULL_ERR_MEMORY;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++) to[c * rows + r] = from[r * columns + c];
    matrix->data = (const char *)to;
    matrix->layout = sc_dense(SCULL_F32, 2, (int64_t[]){columns, rows});
    return SCULL_OK;
}

static scull_status add_array(exporter *e, const scull_tensor_info *weight, const char *name,
                              bool is_transposed) {
    sc_region *region = &e->arrays.region;
    scull_operand type = sc_dense(SCULL_F32, weight->rank, weight->shape);
    scull_tensor copy = {sc_region_alloc(region, (size_t)sc_elements(&type), sizeof(float)),
                         .rank = type.rank, .dtype = type.dtype, .shape = type.shape};
    sc_array array = {sc_region_format(region, PEFT_PREFIX "%s", name), sc_element_of(SCULL_F32),
                      type, copy.data};
    if (!copy.data || !array.name) return SCULL_ERR_MEMORY;
    SC_TRY(scull_read(e->model, SCULL_WEIGHT, weight->name, &copy));
    if (is_transposed) SC_TRY(transpose(region, &array));
    return sc_arrays_add(&e->arrays, array);
}

/* The module's name is what comes before `ending`. A list gets it once. */
static scull_status add_module(const exporter *e, json_t *list, const char *name,
                               const char *ending) {
    json_t *module = json_stringn(name, (size_t)(ending - name));
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(module, json_array_get(list, i))) return json_decref(module), SCULL_OK;
    return json_array_append_new(list, module) ? sc_json_out_of_memory(e->source->host) : SCULL_OK;
}

static scull_status add_factor(exporter *e, const scull_tensor_info *weight) {
    sc_model_source *s = e->source;
    const char *ending = strstr(weight->name, SC_ADAPTER_DOWN);
    SC_TRY(add_array(e, weight, weight->name, false));
    if (!ending) return SCULL_OK;
    SC_TRY(add_module(e, e->targets, weight->name, ending));
    sc_path module = sc_path_format("%.*s", (int)(ending - weight->name), weight->name);
    e->is_fan_in_fan_out |=
        s->type->is_in_out && s->type->is_in_out(s, module.chars, weight->shape[1]);
    return SCULL_OK;
}

static scull_status add_weight(exporter *e, int64_t index) {
    scull_tensor_info weight = {.size = sizeof weight};
    SC_TRY(scull_describe(e->model, SCULL_WEIGHT, index, &weight));
    if (strstr(weight.name, SC_ADAPTER_DOWN) || strstr(weight.name, SC_ADAPTER_UP))
        return add_factor(e, &weight);
    const char *name = sc_published_weight_name(e->source, weight.name), *dot = strrchr(name, '.');
    if (dot && (e->request.trains_head ? sc_is_head_weight : sc_is_new_head_weight)(e->source,
                                                                                    weight.name)) {
        /* For a task, PEFT itself saves the whole classifier, and cannot save a part of it too. */
        if (e->request.task_type && sc_hf_matches("classifier.*", name)) dot = strchr(name, '.');
        SC_TRY(add_module(e, e->whole_modules, name, dot));
        return add_array(e, &weight, name, sc_is_in_out_matrix(e->model, index));
    }
    if (!weight.is_trained) return SCULL_OK;
    return sc_fail(e->source->host, SCULL_ERR_UNSUPPORTED,
                   "the run has trained '%s' too, which an adapter cannot hold; export "
                   "the whole model, with --out%s",
                   sc_printable_of(weight.name).chars,
                   e->source->type->save_folder ? " or --hf" : "");
}

/* False if there was no memory. */
static bool describe_head(const exporter *e, json_t *metadata) {
    const sc_schema *schema = e->source->schema;
    if (!json_array_size(e->whole_modules)) return true;
    if (schema->has_new_head &&
        json_object_set_new(metadata, SC_PEFT_NEW_HEAD_KEY, json_string("true")))
        return false;
    if (!sc_output_labels(schema)->count) return true;
    json_t *labels = sc_names_to_json(sc_output_labels(schema));
    char *text = sc_json_dump(e->source->host, labels, 0);
    bool is_whole = text && !json_object_set_new(metadata, SC_PEFT_LABELS_KEY, json_string(text));
    sc_free(e->source->host, text);
    json_decref(labels);
    return is_whole;
}

static scull_status make_header(const exporter *e, sc_blob *header) {
    json_t *metadata =
        json_pack("{s:s, s:s, s:s*}", "format", "pt", SC_HF_RUN_KEY, e->request.extras.mark,
                  SC_PEFT_TOKENIZER_KEY, e->saves_tokenizer ? "saved" : NULL);
    bool is_whole =
        metadata && describe_head(e, metadata) &&
        (!e->request.extras.tokenizer || sc_add_exported_options(e->source->config, metadata));
    scull_status status = is_whole ? sc_safetensors_header(&e->arrays, metadata, header)
                                   : sc_json_out_of_memory(e->source->host);
    json_decref(metadata);
    return status;
}

static scull_status write_tensors(const exporter *e) {
    const sc_arrays *arrays = &e->arrays;
    sc_blob header;
    sc_writer file;
    SC_TRY(make_header(e, &header));
    sc_writer_replace(&file, arrays->region.host,
                      sc_path_join(e->request.folder, SC_PEFT_WEIGHTS).chars);
    sc_writer_put(&file, header.data, header.size);
    sc_blob_free(arrays->region.host, &header);
    for (const sc_array *array = arrays->items; array < arrays->items + arrays->count; array++)
        sc_writer_put(&file, array->data, sc_array_bytes(array));
    return sc_writer_commit(&file, NULL);
}

static scull_status find_base(const exporter *e, sc_published_name *base) {
    sc_model_source *s = e->source;
    *base = (sc_published_name){0};
    if (e->request.has_other_base)
        sc_notice(s->host, "the adapters fit the frozen weights of %s, which the run began from",
                  s->config->model.init);
    if (e->request.has_other_base || !s->type->find_published_name) return SCULL_OK;
    SC_TRY(s->type->find_published_name(s, base));
    if (!sc_is_utf8(base->name.chars) || !sc_is_utf8(base->commit.chars))
        *base = (sc_published_name){0};
    if (!*base->name.chars)
        sc_notice(s->host, "nothing tells the base model's name, so give that model to "
                           "PeftModel.from_pretrained, or set base_model_name_or_path");
    return SCULL_OK;
}

static scull_status write_config(const exporter *e, const sc_published_name *base) {
    const sc_model_source *s = e->source;
    json_t *config =
        json_pack("{s:s, s:s?, s:s*, s:s*, s:I, s:f, s:b, s:O, s:O*}", "peft_type", "LORA",
                  "task_type", e->request.task_type, "base_model_name_or_path",
                  *base->name.chars ? base->name.chars : NULL, "revision",
                  *base->commit.chars ? base->commit.chars : NULL, "r",
                  (json_int_t)s->config->lora.rank, "lora_alpha", sc_lora_alpha(s->config),
                  "fan_in_fan_out", e->is_fan_in_fan_out, "target_modules", e->targets,
                  "modules_to_save", json_array_size(e->whole_modules) ? e->whole_modules : NULL);
    char *text = sc_json_dump(s->host, config, JSON_INDENT(1));
    json_decref(config);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, s->host, sc_path_join(e->request.folder, SC_PEFT_CONFIG).chars);
    sc_writer_put_text(&file, text);
    sc_writer_put_text(&file, "\n");
    sc_free(s->host, text);
    return sc_writer_commit(&file, NULL);
}

/* A tokenizer that the folder has already is the user's, and stays. */
static scull_status check_folder(exporter *e, sc_hf_tokenizer_files *tokenizer) {
    const scull_host *host = e->source->host;
    const char *folder = e->request.folder;
    sc_hf_extras extras = e->request.extras;
    bool is_free;
    SC_TRY(sc_hf_check_adapter_folder(host, folder, extras.mark, &is_free));
    if (extras.tokenizer && !is_free)
        sc_notice(host, "%s has a tokenizer's files already, so it does not get the run's", folder);
    e->saves_tokenizer = extras.tokenizer && is_free;
    if (!e->saves_tokenizer) return SCULL_OK;
    SC_TRY(sc_hf_find_tokenizer_files(host, extras, NULL, tokenizer));
    return sc_hf_check_leftovers(tokenizer, folder);
}

static scull_status export(exporter *e, sc_results *results) {
    const char *folder = e->request.folder;
    sc_published_name base;
    sc_hf_tokenizer_files tokenizer;
    SC_TRY(check_folder(e, &tokenizer));
    for (int64_t i = 0; i < scull_count(e->model, SCULL_WEIGHT); i++) SC_TRY(add_weight(e, i));
    SC_TRY(find_base(e, &base));
    SC_TRY(sc_make_folder(e->source->host, folder));
    SC_TRY(write_tensors(e));
    if (e->saves_tokenizer) SC_TRY(sc_hf_save_tokenizer(&tokenizer, folder));
    SC_TRY(write_config(e, &base));
    int64_t count = (int64_t)json_array_size(e->targets);
    sc_add_result(results, "adapters", json_integer(count));
    sc_text_add(&results->text, "%s: %" PRId64 " adapters%s, for PEFT\n",
                sc_printable_path(folder).chars, count,
                json_array_size(e->whole_modules) ? " and the head" : "");
    const sc_names *labels = sc_output_labels(e->source->schema);
    if (json_array_size(e->whole_modules) && labels->count) {
        sc_add_result(results, "labels", sc_names_to_json(labels));
        sc_text_add(&results->text, "its head's outputs are, in order, %s\n",
                    sc_text_of_names(labels).chars);
    }
    if (*base.name.chars)
        sc_text_add(&results->text, "its base model is %s\n",
                    sc_printable_path(base.name.chars).chars);
    return SCULL_OK;
}

scull_status sc_export_adapters(sc_model_source *s, scull_model *model, sc_adapter_export request,
                                sc_results *results) {
    if (!s->config->lora.rank)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the run has no adapters, since it was trained without --lora; give --out%s",
                       s->type->save_folder ? " or --hf" : "");
    exporter e = {
        s, model, request, {.region.host = s->host}, json_array(), .whole_modules = json_array()};
    scull_status status =
        e.targets && e.whole_modules ? export(&e, results) : sc_json_out_of_memory(s->host);
    json_decref(e.targets);
    json_decref(e.whole_modules);
    sc_arrays_free(&e.arrays);
    return status;
}
