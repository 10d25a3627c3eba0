#include "sources/hf/peft.h"

#include "base/float_mode.h"
#include "base/list.h"
#include "formats/quote.h"
#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "sources/hf/hub.h"
#include "sources/hf/keys.h"

#include <math.h>

#define PREFIX "base_model.model."
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."

/* The tensors show which modules have adapters, and the model how their matrices lie. */
#define KNOWN_KEYS                                                                                 \
    "peft_type|r|lora_alpha|use_rslora|lora_dropout|bias|init_lora_weights|target_modules|"        \
    "exclude_modules|layers_to_transform|layers_pattern|fan_in_fan_out|base_model_name_or_path|"   \
    "revision|task_type|auto_mapping|inference_mode|peft_version|megatron_core|qalora_group_size|" \
    "eva_config|runtime_config|modules_to_save"
/* The other ways, such as PiSSA, change the base's weights too. */
#define PLAIN_STARTS "gaussian|eva|orthogonal"

enum { HIGHEST_RANK = 1 << 12, MOST_TENSORS = 1 << 15, MOST_TARGETS = 64 };

bool sc_is_peft_folder(const scull_host *host, const char *path) {
    return sc_folder_has(host, path, SC_PEFT_CONFIG);
}

static bool saves_part_of_language_model(const sc_hf_keys *keys, const char *task) {
    const json_t *modules = sc_hf_value(keys, "modules_to_save");
    for (size_t i = 0; i < json_array_size(modules); i++)
        if (sc_index_in("CAUSAL_LM", task) >= 0 ||
            sc_index_in("lm_head", json_string_value(json_array_get(modules, i))) >= 0)
            return true;
    return false;
}

static scull_status read_config(sc_peft_adapter *a, sc_hf_keys *keys) {
    sc_hf_choice(keys, "peft_type", -1, "LORA");
    sc_hf_choice(keys, "bias", 0, "none");
    if (json_is_string(sc_hf_value(keys, "init_lora_weights")))
        sc_hf_choice(keys, "init_lora_weights", 0, PLAIN_STARTS);
    sc_hf_refuse_other_keys(keys, KNOWN_KEYS, "*");
    const char *task = json_string_value(sc_hf_value(keys, "task_type"));
    a->has_head = !sc_hf_is_off(sc_hf_value(keys, "modules_to_save")) ||
                  sc_index_in("SEQ_CLS|TOKEN_CLS", task) >= 0;
    if (saves_part_of_language_model(keys, task))
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "modules_to_save",
                     "may have only a classifier's head, and no part of a language model");
    if (keys->status == SCULL_ERR_UNSUPPORTED)
        return sc_fail(
            keys->host, keys->status,
            "%s. Or merge the adapter in PEFT, with merge_and_unload, and use that model",
            keys->host->message);
    a->rank = sc_hf_integer(keys, "r", 8, 1, HIGHEST_RANK);
    a->alpha = sc_hf_real(keys, "lora_alpha", 8, 1e-9, 1e9);
    if (sc_hf_flag(keys, "use_rslora", false)) a->alpha *= sqrt((double)a->rank);
    a->dropout = sc_hf_real(keys, "lora_dropout", 0, 0, 1);
    a->is_for_language = task ? !strcmp(task, "CAUSAL_LM") : !a->has_head;
    const char *base = json_string_value(sc_hf_value(keys, "base_model_name_or_path"));
    if (keys->status || !base || !*base) return keys->status;
    const char *revision = json_string_value(sc_hf_value(keys, "revision"));
    if (!sc_is_hub_name(base) || sc_file_exists(keys->host, base)) revision = NULL;
    a->base = sc_region_format(&a->tensors.region, "%s%s%s", base, revision ? "@" : "",
                               revision ? revision : "");
    return a->base ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status sort_out_tensors(sc_peft_adapter *a, const char *path) {
    const scull_host *host = a->tensors.region.host;
    int64_t factors = 0;
    for (sc_array *t = a->tensors.items; t < a->tensors.items + a->tensors.count; t++) {
        bool is_factor =
            sc_hf_matches(PREFIX "?*" SC_ADAPTER_DOWN "|" PREFIX "?*" SC_ADAPTER_UP, t->name);
        bool is_of_head =
            a->has_head && !strstr(t->name, ".lora_") && sc_hf_matches(PREFIX "?*", t->name);
        if (!(is_factor || is_of_head) || t->name[strspn(t->name, NAME_CHARACTERS)] ||
            !sc_element_is_real(t->element))
            return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                           "%s: '%s' is no LoRA factor of a linear layer; merge the adapter in "
                           "PEFT, with merge_and_unload, and use that model",
                           path, sc_printable_of(t->name).chars);
        t->name += strlen(PREFIX);
        if (is_factor)
            a->tensors.items[factors++] = *t;
        else
            SC_TRY(sc_arrays_add(&a->head, *t));
    }
    a->tensors.count = factors;
    if (factors) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DATA, "%s: it has a head, but no LoRA factor; save it again",
                   path);
}

static scull_status read_tensors(sc_peft_adapter *a) {
    const scull_host *host = a->tensors.region.host;
    sc_path path = sc_path_join(a->folder, SC_PEFT_WEIGHTS);
    sc_blob file;
    if (!sc_file_exists(host, path.chars) && sc_folder_has(host, a->folder, "adapter_model.bin"))
        return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                       "%s: its weights are only in adapter_model.bin, a pickle, which Scull does "
                       "not read; load the adapter in PEFT, and call save_pretrained",
                       a->folder);
    SC_TRY(sc_arrays_map(&a->tensors, path.chars, &file));
    SC_TRY(sc_hf_refuse_pointer(host, path.chars, file.data, file.size));
    SC_TRY(sc_safetensors_parse(&a->tensors, path.chars, file, &a->metadata));
    if (!a->tensors.count || a->tensors.count > MOST_TENSORS)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it has %" PRId64 " tensors, but must have from 1 to %d; save it again",
                       path.chars, a->tensors.count, MOST_TENSORS);
    return sort_out_tensors(a, path.chars);
}

static bool has_module_ending_in(const sc_peft_adapter *a, const char *ending) {
    if (!ending || ending[strspn(ending, NAME_CHARACTERS)]) return false;
    sc_path patterns = sc_path_format("%s" SC_ADAPTER_DOWN "|*.%s" SC_ADAPTER_DOWN, ending, ending);
    for (int64_t i = 0; i < a->tensors.count; i++)
        if (sc_hf_matches(patterns.chars, a->tensors.items[i].name)) return true;
    return false;
}

/* The config's list where that says it all. Else, as for a regex, each module by its whole name. */
static scull_status list_targets(sc_peft_adapter *a, const sc_hf_keys *keys) {
    const json_t *list = sc_hf_value(keys, "target_modules");
    bool is_plain = json_array_size(list) <= MOST_TARGETS &&
                    !sc_hf_value(keys, "layers_to_transform") &&
                    sc_hf_is_off(sc_hf_value(keys, "exclude_modules"));
    sc_text text = {.host = keys->host};
    for (size_t i = 0; is_plain && i < json_array_size(list); i++) {
        const char *ending = json_string_value(json_array_get(list, i));
        if (has_module_ending_in(a, ending)) sc_text_add(&text, ",%s", ending);
    }
    for (int64_t i = text.length ? a->tensors.count : 0; i < a->tensors.count; i++) {
        const char *name = a->tensors.items[i].name;
        if (sc_hf_matches("*" SC_ADAPTER_DOWN, name))
            sc_text_add(&text, ",%.*s", (int)(strlen(name) - strlen(SC_ADAPTER_DOWN)), name);
    }
    const char *all = sc_text_chars(&text);
    a->targets = all ? sc_region_format(&a->tensors.region, "%s", all + (*all == ',')) : NULL;
    sc_text_clear(&text);
    return a->targets ? SCULL_OK : SCULL_ERR_MEMORY;
}

scull_status sc_peft_open(const scull_host *host, const char *folder, sc_peft_adapter *adapter) {
    SC_USE_OUR_FLOAT_MODE();
    *adapter = (sc_peft_adapter){.tensors.region.host = host, .head.region.host = host};
    adapter->folder = sc_region_format(&adapter->tensors.region, "%s", folder);
    sc_path path = sc_path_join(folder, SC_PEFT_CONFIG);
    sc_hf_keys keys = {host, .path = path.chars};
    scull_status status = adapter->folder ? sc_hf_read_keys(&keys) : SCULL_ERR_MEMORY;
    if (!status) status = read_config(adapter, &keys);
    if (!status) status = read_tensors(adapter);
    if (!status) status = list_targets(adapter, &keys);
    json_decref(keys.given);
    return status;
}

void sc_peft_close(sc_peft_adapter *adapter) {
    json_decref(adapter->metadata);
    sc_arrays_free(&adapter->head);
    sc_arrays_free(&adapter->tensors);
}

/* ---- Loading ---- */

static scull_status check_fit(const sc_peft_adapter *a, scull_model *model) {
    const scull_host *host = a->tensors.region.host;
    for (const sc_array *t = a->tensors.items; t < a->tensors.items + a->tensors.count; t++)
        if (scull_find(model, SCULL_WEIGHT, t->name) < 0)
            return sc_fail(host, SCULL_ERR_DATA,
                           "%s: the model has no place for '%s'; use the model that the adapter "
                           "was trained on",
                           a->folder, sc_printable_of(t->name).chars);
    for (int64_t i = 0; i < scull_count(model, SCULL_WEIGHT); i++) {
        scull_tensor_info info = {.size = sizeof info};
        SC_TRY(scull_describe(model, SCULL_WEIGHT, i, &info));
        if (!sc_hf_matches("*" SC_ADAPTER_DOWN "|*" SC_ADAPTER_UP, info.name)) continue;
        const sc_array *tensor = sc_arrays_find(&a->tensors, info.name);
        scull_operand ours = sc_dense(info.dtype, info.rank, info.shape);
        if (!tensor || !sc_same_shape(&tensor->layout, &ours))
            return sc_fail(host, SCULL_ERR_SHAPE,
                           "%s: '%s' is %s, but the model needs %s; use the model that the adapter "
                           "was trained on",
                           a->folder, info.name,
                           tensor ? sc_shape_text(&tensor->layout).chars : "missing",
                           sc_shape_text(&ours).chars);
    }
    return SCULL_OK;
}

static scull_status check_finite(const sc_peft_adapter *a, const sc_array *tensor) {
    for (int64_t i = 0; i < sc_elements(&tensor->layout); i++)
        if (!isfinite(sc_element_real(tensor->element, tensor->data + i * tensor->element.bytes)))
            return sc_fail(a->tensors.region.host, SCULL_ERR_DATA,
                           "%s: '%s' has a value that is not finite; use another checkpoint",
                           a->folder, tensor->name);
    return SCULL_OK;
}

scull_status sc_peft_load(const sc_peft_adapter *adapter, scull_model *model) {
    SC_USE_OUR_FLOAT_MODE();
    const sc_array *first = adapter->tensors.items, *end = first + adapter->tensors.count;
    SC_TRY(check_fit(adapter, model));
    for (const sc_array *t = first; t < end; t++) SC_TRY(check_finite(adapter, t));
    for (int64_t i = 0; i < adapter->head.count; i++)
        SC_TRY(check_finite(adapter, &adapter->head.items[i]));
    for (const sc_array *t = first; t < end; t++)
        SC_TRY(scull_write(model, SCULL_WEIGHT, t->name,
                           &(scull_tensor){(void *)t->data, .rank = t->layout.rank,
                                           .dtype = sc_dtype_of_element(t->element),
                                           .shape = t->layout.shape}));
    return sc_arrays_check(&adapter->tensors, adapter->tensors.region.host);
}
