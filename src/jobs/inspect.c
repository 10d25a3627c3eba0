/* inspect.c: a model's weights, which of them are trained and why, and the plan of its step. It
 * runs nothing, and allocates no weights. */
#include "base/list.h"
#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "model/access.h"
#include "run/build.h"
#include "run/memory.h"
#include "sources/workloads.h"

#include <string.h>

static bool is_chosen_by(const sc_setup *s, sc_option_id id, const char *name) {
    sc_entry pattern;
    const char *alias =
        s->source->type->alias_of ? s->source->type->alias_of(s->source, name) : NULL;
    for (const char *list = s->config->text[id]; sc_next_entry(&list, ',', &pattern);)
        if (sc_glob_matches(pattern.chars, name) ||
            (alias && sc_glob_matches(pattern.chars, alias)))
            return true;
    return false;
}

static const char *reason_for(const sc_setup *s, const scull_tensor_info *weight) {
    if (!weight->is_parameter) return "a running statistic";
    if (is_chosen_by(s, SC_OPTION_FREEZE, weight->name)) return "frozen: matches --freeze";
    if (s->config->lora.rank && !is_chosen_by(s, SC_OPTION_TRAIN, weight->name))
        return weight->is_trained ? "trained" : "frozen by --lora";
    if (!weight->is_trained)
        return s->config->parameters.trained ? "frozen: does not match --train"
                                             : "frozen by the file";
    return s->config->parameters.trained ? "trained: matches --train" : "trained";
}

static scull_status list_weights(const sc_setup *s) {
    sc_parameter_counts parameters;
    SC_TRY(sc_count_parameters(s->model, &parameters));
    json_t *list = json_array();
    sc_add_result(s->results, "weights", list);
    if (s->results->failed) return sc_json_out_of_memory(s->host);
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(s->model, SCULL_WEIGHT, i, &weight));
        scull_operand layout = sc_dense(weight.dtype, weight.rank, weight.shape);
        const char *reason = reason_for(s, &weight);
        bool is_lazy = is_chosen_by(s, SC_OPTION_LAZY, weight.name);
        bool has_no_decay = weight.is_trained && is_chosen_by(s, SC_OPTION_NO_DECAY, weight.name);

        sc_quantized_type blocks = sc_quantization_of(s->model, i);
        const char *type = blocks ? sc_quantized_name(blocks) : scull_dtype_name(weight.dtype);
        sc_text_add(&s->results->text, "  %-36s %-20s %s%s%s\n", sc_printable_of(weight.name).chars,
                    sc_path_format("%s%s", type, sc_shape_text(&layout).chars).chars, reason,
                    is_lazy ? ", lazy" : "", has_no_decay ? ", no decay" : "");
        sc_append_result(s->results, list,
                         json_pack("{s:s, s:s, s:o, s:b, s:s}", "name", weight.name, "dtype", type,
                                   "shape", sc_json_of_shape(&layout), "trained", weight.is_trained,
                                   "reason", reason));
    }
    sc_add_result(s->results, "parameters", json_integer(parameters.all));
    sc_add_result(s->results, "trained_parameters", json_integer(parameters.trained));
    sc_text_add(&s->results->text, "%" PRId64 " parameters, %" PRId64 " of them trained\n",
                parameters.all, parameters.trained);
    return SCULL_OK;
}

static scull_status show_plan(const sc_setup *s) {
    int64_t batch = sc_largest_shard(s, s->config->train.batch_size);
    scull_plan_info plan;
    sc_describe_memory(s);
    SC_TRY(sc_plan_batch(s, SC_TRAINING, batch, s->micro_batch_size, &plan));
    if (s->source->type->describe) s->source->type->describe(s->source, s->results);
    int64_t samples = s->micro_batch_size;
    bool is_split = samples < batch;
    double peak = sc_mebibytes(plan.arena_bytes + plan.tensor_bytes);
    sc_text_add(&s->results->text,
                "\nplan of a %s of %" PRId64 " samples, %" PRId64 " kernels:\n%s\n",
                is_split ? "micro-batch" : "step", samples, plan.kernels, plan.text);
    sc_text_add(
        &s->results->text, "peak memory %s MiB: %s for weights, state and inputs, %s in between\n",
        sc_rounded_text(peak, 5).chars, sc_rounded_text(sc_mebibytes(plan.tensor_bytes), 5).chars,
        sc_rounded_text(sc_mebibytes(plan.arena_bytes), 5).chars);
    sc_add_result(s->results, "kernels", json_integer(plan.kernels));
    sc_add_result(s->results, "arena_bytes", json_integer(plan.arena_bytes));
    sc_add_result(s->results, "tensor_bytes", json_integer(plan.tensor_bytes));
    sc_add_result(s->results, "peak_mib", sc_json_of_real(peak));
    sc_add_result(s->results, "plan", json_string(plan.text));
    return SCULL_OK;
}

static scull_status inspect(const sc_setup *s) {
    const char *model = s->config->model.name;
    sc_schema_notice(s->schema);
    sc_config_notice(s->host, s->config);
    sc_add_result(s->results, "model", json_string(sc_printable_path(model).chars));
    sc_add_result(s->results, "settings", sc_config_to_json(s->config, NULL));
    sc_text_add(&s->results->text, "%s\n", sc_printable_path(model).chars);
    SC_TRY(list_weights(s));
    return show_plan(s);
}

scull_status sc_run_inspect(const sc_invocation *call) {
    const char *model = call->given->model.name;
    sc_setup_request request = sc_request_trained_model(call, SC_TRAINING);
    sc_draft draft = sc_draft_of(call->host, call->given);
    scull_status status = SCULL_OK;
    request.loads_weights = false;
    if (request.run && !sc_is_run_folder(call->host, model) &&
        !strpbrk(request.run, SC_SEPARATORS)) { /* a mere name */
        request = (sc_setup_request){SC_TRAINING, .options = &draft.config};
        if (!call->given->data.path) status = sc_expand_workload(&draft);
    }
    if (!status) status = sc_with_setup(call, request, inspect);
    sc_draft_free(&draft);
    return status;
}
