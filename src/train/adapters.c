#include "train/adapters.h"

#include "formats/json.h"
#include "formats/quote.h"
#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "onnx/head.h"

#include <stdio.h>

#define PEFT_PREFIX "base_model.model."

static double alpha_of(const sc_settings *settings) {
    return sc_setting_real(settings,
                           settings->text[SC_SET_LORA_ALPHA] ? SC_SET_LORA_ALPHA : SC_SET_LORA);
}

/* It is trained whole. */
static scull_status keep_new_head(sc_session *s, scull_graph *g) {
    sc_onnx_head head = {0};
    if (s->onnx && s->schema.has_new_head) SC_TRY(sc_onnx_find_head(s->onnx, &head));
    for (int i = 0; i < 2; i++) {
        const sc_onnx_value *tensor = i ? head.bias : head.weight;
        const sc_node *x = tensor ? scull_lookup(g, tensor->name) : NULL;
        if (!x) continue;
        sc_declaration *d = &g->declarations.items[sc_slot_of(x) - SC_CONTROL_SLOTS];
        d->has_gradient = true;
        d->matrix_uses |= SC_OTHER_USE;
    }
    return SCULL_OK;
}

scull_status sc_add_adapters(sc_session *s, scull_graph *g) {
    enum { HIGHEST_RANK = 1 << 12 };
    scull_adapter_options options = {sizeof options, sc_setting_integer(&s->settings, SC_SET_LORA),
                                     alpha_of(&s->settings)};
    const char *targets = s->settings.text[SC_SET_LORA_TARGET];
    if (!options.rank) return SCULL_OK;
    if (options.rank > HIGHEST_RANK)
        return sc_fail(s->host, SCULL_ERR_USAGE, "--lora is %" PRId64 ", but must be at most %d",
                       options.rank, HIGHEST_RANK);
    SC_TRY(keep_new_head(s, g));
    if (!targets) scull_add_adapters(g, NULL, &options);
    for (sc_entry pattern; sc_next_entry(&targets, ',', &pattern);)
        scull_add_adapters(g, pattern.chars, &options);
    scull_status status = scull_graph_status(g);
    if (!status) return SCULL_OK;
    return sc_fail(s->host, status, "--lora: %s; 'scull inspect' lists the weights",
                   scull_error(s->context));
}

scull_status sc_inherit_adapters(sc_session *s) {
    for (sc_setting_id id = SC_SET_LORA; id <= SC_SET_LORA_TARGET; id++) {
        const char *given = s->settings.text[id], *stored = s->stored.text[id];
        if (s->stored.text[SC_SET_LORA] && given && (!stored || strcmp(given, stored) != 0))
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "--%s differs from that of %s, whose adapters this run starts from; "
                           "leave it out, or export that run and start from the merged file",
                           sc_setting_name(id), s->stored_folder);
        SC_TRY(sc_set_if_unset(&s->settings, id, stored));
    }
    return SCULL_OK;
}

/* ---- For PEFT ---- */

/* Reads the adapters into `arrays` under PEFT's names, and adds their modules to the list. */
static scull_status collect(sc_session *s, sc_arrays *arrays, json_t *modules) {
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(s->model, SCULL_WEIGHT, i, &weight));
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
        SC_TRY(scull_read(s->model, SCULL_WEIGHT, weight.name, &copy));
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

/* GPT-2 keeps its matrices as [in, out]. Another model's are so only once an export has turned and
 * renamed them. */
static bool is_fan_in_fan_out(sc_session *s, const sc_arrays *arrays, const json_t *modules) {
    for (int64_t i = 0; s->onnx && 2 * i < arrays->count; i++) {
        const char *module = json_string_value(json_array_get(modules, (size_t)i));
        sc_entry name, merged;
        snprintf(name.chars, sizeof name.chars, "%s.weight", module);
        snprintf(merged.chars, sizeof merged.chars, "%s.weight_merged_0", module);
        const sc_onnx_value *weight = sc_onnx_find(s->onnx, name.chars);
        if (!weight || weight->module_name) weight = sc_onnx_find(s->onnx, merged.chars);
        if (weight && weight->type.shape[1] != arrays->items[2 * i].layout.shape[1]) return true;
    }
    return false;
}

static scull_status write_config(sc_session *s, const sc_arrays *arrays, json_t *modules,
                                 const char *folder) {
    json_t *config = json_pack("{s:s, s:s?, s:I, s:f, s:b, s:O}", "peft_type", "LORA", "task_type",
                               s->schema.has_tokenizer ? "CAUSAL_LM" : NULL, "r",
                               (json_int_t)sc_setting_integer(&s->settings, SC_SET_LORA),
                               "lora_alpha", alpha_of(&s->settings), "fan_in_fan_out",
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

scull_status sc_export_adapters(sc_session *s, const char *folder) {
    if (!s->settings.text[SC_SET_LORA])
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the run has no adapters, since it was trained without --lora; give --out");
    if (s->settings.text[SC_SET_INIT])
        sc_notice(s->host, "the adapters fit the frozen weights of %s, which the run began from",
                  s->settings.text[SC_SET_INIT]);
    sc_arrays arrays = {.region.host = s->host};
    json_t *modules = json_array();
    scull_status status = collect(s, &arrays, modules);
    if (!status) status = sc_make_folder(s->host, folder);
    if (!status) status = write_tensors(&arrays, folder);
    if (!status) status = write_config(s, &arrays, modules, folder);
    if (!status) {
        sc_add_result(s, "adapters", json_integer(arrays.count / 2));
        sc_text_add(s->text, "%s: %" PRId64 " adapters, for PEFT\n",
                    sc_printable_path(folder).chars, arrays.count / 2);
    }
    json_decref(modules);
    sc_arrays_free(&arrays);
    return status;
}
