/* export_adapters.c: a run's adapters as the folder that PEFT loads. */
#include "formats/json.h"
#include "formats/quote.h"
#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "sources/export.h"

#define PEFT_PREFIX "base_model.model."

/* Reads the adapters into `arrays` under PEFT's names, and adds their modules to the list. */
static scull_status collect(sc_model_source *s, scull_model *model, sc_arrays *arrays, json_t *modules) {
    for (int64_t i = 0; i < scull_count(model, SCULL_WEIGHT); i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(model, SCULL_WEIGHT, i, &weight));
        const char *ending = strstr(weight.name, SC_ADAPTER_DOWN);
        if (!ending && !strstr(weight.name, SC_ADAPTER_UP)) {
            if (!weight.is_trained) continue;
            return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                           "the run has trained '%s' too, which an adapter cannot hold; export "
                           "the whole model, with --out",
                           sc_printable_of(weight.name).chars);
        }
        scull_operand type = sc_dense(SCULL_F32, weight.rank, weight.shape);
        scull_tensor copy = {sc_region_alloc(&arrays->region, (size_t)sc_bytes(&type), 1),
                             .rank = type.rank, .dtype = type.dtype, .shape = type.shape};
        const char *name = sc_region_format(&arrays->region, PEFT_PREFIX "%s", weight.name);
        if (!copy.data || !name) return SCULL_ERR_MEMORY;
        SC_TRY(scull_read(model, SCULL_WEIGHT, weight.name, &copy));
        SC_TRY(sc_arrays_add(arrays, (sc_array){name, sc_element_of(SCULL_F32), type, copy.data}));
        if (ending && json_array_append_new(
                          modules, json_stringn(weight.name, (size_t)(ending - weight.name))))
            return sc_json_out_of_memory(s->host);
    }
    return SCULL_OK;
}

static scull_status write_tensors(const sc_arrays *arrays, const char *folder) {
    sc_blob header;
    sc_writer file;
    SC_TRY(sc_safetensors_header(arrays, NULL, &header));
    sc_writer_replace(&file, arrays->region.host,
                      sc_path_join(folder, "adapter_model.safetensors").chars);
    sc_writer_put(&file, header.data, header.size);
    sc_blob_free(arrays->region.host, &header);
    for (const sc_array *array = arrays->items; array < arrays->items + arrays->count; array++)
        sc_writer_put(&file, array->data, sc_array_bytes(array));
    return sc_writer_commit(&file, NULL);
}

/* arrays: each module's A, then its B. */
static bool is_fan_in_fan_out(sc_model_source *s, const sc_arrays *arrays, const json_t *modules) {
    for (int64_t i = 0; s->type->is_in_out && 2 * i < arrays->count; i++)
        if (s->type->is_in_out(s, json_string_value(json_array_get(modules, (size_t)i)),
                               arrays->items[2 * i].layout.shape[1]))
            return true;
    return false;
}

static scull_status write_config(sc_model_source *s, const sc_arrays *arrays, json_t *modules, const char *task_type, const char *folder) {
    json_t *config = json_pack("{s:s, s:s?, s:I, s:f, s:b, s:O}", "peft_type", "LORA", "task_type",
                               task_type, "r",
                               (json_int_t)s->config->lora.rank,
                               "lora_alpha", sc_lora_alpha(s->config), "fan_in_fan_out",
                               is_fan_in_fan_out(s, arrays, modules), "target_modules", modules);
    char *text = sc_json_dump(s->host, config, JSON_INDENT(1));
    json_decref(config);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, s->host, sc_path_join(folder, "adapter_config.json").chars);
    sc_writer_put_text(&file, text);
    sc_writer_put_text(&file, "\n");
    sc_free(s->host, text);
    return sc_writer_commit(&file, NULL);
}

scull_status sc_export_adapters(sc_model_source *s, scull_model *model, const char *task_type, const char *folder, sc_results *results) {
    if (!s->config->lora.rank)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the run has no adapters, since it was trained without --lora; give --out");
    if (s->config->model.init)
        sc_notice(s->host, "the adapters fit the frozen weights of %s, which the run began from",
                  s->config->model.init);
    sc_arrays arrays = {.region.host = s->host};
    json_t *modules = json_array();
    scull_status status = collect(s, model, &arrays, modules);
    if (!status) status = sc_make_folder(s->host, folder);
    if (!status) status = write_tensors(&arrays, folder);
    if (!status) status = write_config(s, &arrays, modules, task_type, folder);
    if (!status) {
        sc_add_result(results, "adapters", json_integer(arrays.count / 2));
        sc_text_add(&results->text, "%s: %" PRId64 " adapters, for PEFT\n",
                    sc_printable_path(folder).chars, arrays.count / 2);
    }
    json_decref(modules);
    sc_arrays_free(&arrays);
    return status;
}
