/* inspect.c: a model's weights, which of them are trained and why, and the plan of its step. It
 * runs nothing, and allocates no weights. */
#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "onnx/onnx.h"
#include "train/imported.h"
#include "train/memory.h"
#include "train/replicas.h"
#include "train/run_folder.h"
#include "train/workloads.h"

#include <string.h>

static bool is_chosen_by(const sc_session *s, sc_setting_id id, const char *name) {
    sc_entry pattern;
    const sc_onnx_value *tensor = s->onnx ? sc_onnx_find(s->onnx, name) : NULL;
    const char *alias = tensor && tensor->module_name ? tensor->module_name : name;
    for (const char *list = s->settings.text[id]; sc_next_entry(&list, ',', &pattern);)
        if (sc_glob_matches(pattern.chars, name) || sc_glob_matches(pattern.chars, alias))
            return true;
    return false;
}

static const char *reason_for(const sc_session *s, const scull_tensor_info *weight) {
    if (!weight->is_parameter) return "a running statistic";
    if (is_chosen_by(s, SC_SET_FREEZE, weight->name)) return "frozen: matches --freeze";
    if (s->settings.text[SC_SET_LORA] && !is_chosen_by(s, SC_SET_TRAIN, weight->name))
        return weight->is_trained ? "trained" : "frozen by --lora";
    if (!weight->is_trained)
        return s->settings.text[SC_SET_TRAIN] ? "frozen: does not match --train"
                                              : "frozen by the file";
    return s->settings.text[SC_SET_TRAIN] ? "trained: matches --train" : "trained";
}

static scull_status list_weights(sc_session *s) {
    int64_t parameters = 0, trained = 0;
    json_t *list = json_array();
    sc_add_result(s, "weights", list);
    if (s->results_failed) return sc_json_out_of_memory(s->host);
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(s->model, SCULL_WEIGHT, i, &weight));
        scull_operand layout = sc_dense(weight.dtype, weight.rank, weight.shape);
        const char *reason = reason_for(s, &weight);
        bool is_lazy = is_chosen_by(s, SC_SET_LAZY, weight.name);
        bool has_no_decay = weight.is_trained && is_chosen_by(s, SC_SET_NO_DECAY, weight.name);
        parameters += weight.is_parameter ? sc_elements(&layout) : 0;
        trained += weight.is_trained ? sc_elements(&layout) : 0;
        sc_text_add(s->text, "  %-36s %-20s %s%s%s\n", sc_printable_of(weight.name).chars,
                    sc_text_of(&layout).chars, reason, is_lazy ? ", lazy" : "",
                    has_no_decay ? ", no decay" : "");
        s->results_failed |= json_array_append_new(
            list, json_pack("{s:s, s:s, s:o, s:b, s:s}", "name", weight.name, "dtype",
                            scull_dtype_name(weight.dtype), "shape", sc_json_of_shape(&layout),
                            "trained", weight.is_trained, "reason", reason));
    }
    sc_add_result(s, "parameters", json_integer(parameters));
    sc_add_result(s, "trained_parameters", json_integer(trained));
    sc_text_add(s->text, "%" PRId64 " parameters, %" PRId64 " of them trained\n", parameters,
                trained);
    return SCULL_OK;
}

/* What was made of each float tensor of an ONNX file. Text leaves out the constant scalars. */
static void list_tensors(sc_session *s) {
    static const char *const roles[] = {"constant", "parameter", "statistic"};
    json_t *list = json_array(), *notes = json_array();
    sc_text_add(s->text,
                "\nthe file's tensors; --as-parameter, --as-constant and --keep overrule:\n");
    for (int64_t i = 0; i < s->onnx->values.count; i++) {
        const sc_onnx_value *x = s->onnx->values.items[i];
        if (x->kind < SC_ONNX_CONSTANT || !sc_is_float(x->type.dtype) || !*x->name) continue;
        const char *role = roles[x->kind - SC_ONNX_CONSTANT];
        const char *reason = x->reason ? x->reason : "it is in no weight's place";
        const char *doubt = x->kind == SC_ONNX_PARAMETER ? x->doubt : NULL;
        s->results_failed |= json_array_append_new(
            list, json_pack("{s:s, s:s?, s:s, s:s, s:s*}", "name", x->name, "module_name",
                            x->module_name, "role", role, "reason", reason, "doubt", doubt));
        if (x->kind == SC_ONNX_CONSTANT && !x->type.rank) continue;
        sc_text_add(s->text, "  %-36s %-20s %s: %s%s%s%s%s\n", sc_printable_of(x->name).chars,
                    sc_text_of(&x->type).chars, role, reason, doubt ? ", but " : "",
                    doubt ? doubt : "", x->module_name ? "; also called " : "",
                    sc_printable_of(x->module_name ? x->module_name : "").chars);
    }
    for (int64_t i = 0; i < s->onnx->notes.count; i++) {
        s->results_failed |= json_array_append_new(notes, json_string(s->onnx->notes.items[i]));
        sc_text_add(s->text, "%s  %s\n", i ? "" : "\nthe model as a whole:\n",
                    s->onnx->notes.items[i]);
    }
    sc_add_result(s, "tensors", list);
    sc_add_result(s, "notes", notes);
}

/* Known once the step is planned. Text has the first place of each kind, and JSON has all. */
static void list_fusions(sc_session *s) {
    const scull_onnx *onnx = s->onnx;
    json_t *all = json_object(), *places;
    const char *name;
    for (int64_t i = 0; i < onnx->values.count; i++) {
        if (!(name = onnx->values.items[i]->fusion)) continue;
        if (!json_object_get(all, name))
            s->results_failed |= json_object_set_new(all, name, json_array());
        s->results_failed |= json_array_append_new(json_object_get(all, name),
                                                   json_string(onnx->values.items[i]->name));
    }
    sc_text_add(s->text, "\nspelt out in the file, and fused again; --keep spelling overrules:%s\n",
                json_object_size(all) ? "" : " nothing");
    json_object_foreach(all, name, places) {
        const char *first = json_string_value(json_array_get(places, 0));
        sc_text_add(s->text, "  %-36s %zu, the first giving '%s'\n", name, json_array_size(places),
                    sc_printable_of(first ? first : "").chars);
    }
    sc_add_result(s, "fusions", all);
}

static scull_status show_plan(sc_session *s) {
    int64_t batch = sc_largest_share(s, sc_setting_integer(&s->settings, SC_SET_BATCH));
    scull_plan_info plan;
    SC_TRY(sc_fit_memory(s, SC_TO_TRAIN, batch));
    SC_TRY(sc_plan_batch(s, SC_TO_TRAIN, batch, &plan));
    if (s->onnx) list_fusions(s);
    int64_t items = sc_items_at_a_time(s);
    bool is_split = items < batch;
    double peak = sc_mebibytes(plan.arena_bytes + plan.tensor_bytes);
    sc_text_add(s->text, "\nplan of a %s of %" PRId64 " items, %" PRId64 " kernels:\n%s\n",
                is_split ? "micro-batch" : "step", items, plan.kernels, plan.text);
    sc_text_add(s->text, "peak memory %s MiB: %s for weights, state and inputs, %s in between\n",
                sc_rounded_text(peak, 5).chars,
                sc_rounded_text(sc_mebibytes(plan.tensor_bytes), 5).chars,
                sc_rounded_text(sc_mebibytes(plan.arena_bytes), 5).chars);
    sc_add_result(s, "kernels", json_integer(plan.kernels));
    sc_add_result(s, "arena_bytes", json_integer(plan.arena_bytes));
    sc_add_result(s, "tensor_bytes", json_integer(plan.tensor_bytes));
    sc_add_result(s, "peak_mib", sc_json_of_real(peak));
    sc_add_result(s, "plan", json_string(plan.text));
    return SCULL_OK;
}

scull_status sc_run_inspect(sc_session *s) {
    sc_path weights;
    const char *model = s->settings.text[SC_SET_MODEL];
    bool has_data = s->settings.text[SC_SET_DATA] != NULL;
    if (sc_is_onnx_path(model)) {
        SC_TRY(sc_choose_model(s));
        if (!has_data) SC_TRY(sc_use_declared_inputs(s));
    } else if (model &&
               (sc_path_exists(sc_path_join(model, SC_RUN_FILE).chars) || strchr(model, '/')))
        SC_TRY(sc_use_run(s, &weights));
    else
        SC_TRY(has_data ? sc_choose_model(s) : sc_use_workload(s));
    SC_TRY(sc_complete_settings(s));
    if (has_data) SC_TRY(sc_open_data(s, &s->data, SC_SET_DATA, SC_TO_TRAIN));
    SC_TRY(sc_settle_with_schema(s));
    /* The run's length is a number in the plan, and changes nothing else. */
    SC_TRY(sc_build_model(s, SC_TO_TRAIN, INT32_MAX));
    sc_schema_notice(&s->schema);
    sc_settings_notice(&s->settings);
    sc_add_result(s, "model", json_string(sc_printable_path(s->settings.text[SC_SET_MODEL]).chars));
    sc_add_result(s, "settings", sc_settings_to_json(&s->settings));
    sc_text_add(s->text, "%s\n", sc_printable_path(s->settings.text[SC_SET_MODEL]).chars);
    SC_TRY(list_weights(s));
    if (s->onnx) list_tensors(s);
    return show_plan(s);
}
