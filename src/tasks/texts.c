#include "tasks/texts.h"

#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <math.h>
#include <string.h>

static scull_status choose_sequence_length(const sc_task *task, sc_draft *draft) {
    const sc_signature *signature = &task->source->signature;
    int64_t most = sc_min(signature->max_positions, SC_LONGEST_SEQUENCE);
    int64_t usual = signature->text->usual_length;
    SC_TRY(sc_default_integer(draft, SC_FROM_TASK, SC_OPTION_CONTEXT,
                              usual ? sc_min(usual, most) : most));
    if (task->config->language.sequence_length <= most) return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_USAGE,
                   "--context is %" PRId64 ", but %s takes at most %" PRId64
                   " tokens; leave it out",
                   task->config->language.sequence_length, signature->name, most);
}

/* The defaults are for BERT's base size. Adam's best rate falls as a model gets wider. */
static scull_status scale_learning_rate(const sc_task *task, sc_draft *draft) {
    double factor = fmin(fmax(768 / (double)task->source->signature.text->hidden_size, 0.4), 2);
    sc_digits rate = sc_rounded_text(task->config->optimizer.learning_rate * factor, 2);
    if (draft->origin[SC_OPTION_LR] != SC_FROM_TASK || task->config->lora.rank ||
        !sc_has_default_optimizer(draft) || !task->schema->has_new_head)
        return SCULL_OK;
    sc_unset_option(draft, SC_OPTION_LR);
    return sc_default_option(draft, SC_FROM_TASK, SC_OPTION_LR, rate.chars);
}

scull_status sc_fit_texts(sc_task *task, const sc_summary *summary, sc_draft *draft,
                          sc_schema *schema, sc_data_request *request) {
    static const sc_option_id of_chats[] = {SC_OPTION_TEMPLATE, SC_OPTION_SYSTEM,
                                            SC_OPTION_END_TOKEN, SC_OPTION_CLASS_AXIS};
    const sc_text_model *model = task->source->signature.text;
    if (!model)
        return sc_fail(
            task->host, SCULL_ERR_USAGE,
            "%s cannot do %s, as the run that this starts from did; give another --model",
            task->source->signature.name, task->type->name);
    for (int i = 0; i < SC_COUNT(of_chats); i++)
        if (sc_is_set(task->config, of_chats[i]))
            return sc_fail(task->host, SCULL_ERR_USAGE, "--%s does not apply to %s; leave it out",
                           sc_option_name(of_chats[i]), task->type->name);
    SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_TASK, task->type->name));
    SC_TRY(choose_sequence_length(task, draft));
    SC_TRY(scale_learning_rate(task, draft));
    SC_TRY(scull_tokenizer_open(task->source->context, task->tokenizer_path, &task->tokenizer));
    if (scull_tokenizer_size(task->tokenizer) > model->vocabulary)
        return sc_fail(task->host, SCULL_ERR_DATA,
                       "%s has %" PRId64 " tokens, but the model only %" PRId64
                       "; give the model's own --tokenizer",
                       task->tokenizer_path, scull_tokenizer_size(task->tokenizer),
                       model->vocabulary);
    request->text.tokenizer = task->tokenizer;
    request->sequence_length = task->config->language.sequence_length;
    if (summary) return SCULL_OK;
    enum { USUAL_LENGTH = 128 }; /* to plan a step for */
    int64_t length = schema->input_count ? schema->inputs[0].sample.shape[0] : USUAL_LENGTH;
    return sc_set_text_inputs(schema, model, 1, sc_min(length, request->sequence_length));
}

scull_status sc_refuse_loss_options(const sc_task *task) {
    static const sc_option_id ids[] = {SC_OPTION_LOSS, SC_OPTION_LABEL_SMOOTHING,
                                       SC_OPTION_CLASS_WEIGHTS};
    for (int i = 0; i < SC_COUNT(ids); i++)
        if (sc_is_set(task->config, ids[i]))
            return sc_fail(task->host, SCULL_ERR_USAGE,
                           "--%s does not apply to %s; leave it out, or give another --task",
                           sc_option_name(ids[i]), task->type->name);
    return SCULL_OK;
}

scull_status sc_describe_texts(const sc_task *task, sc_results *results) {
    const sc_dataset *data = task->data;
    int64_t sequences = data->samples * sc_text_samples_of(data)->sequences;
    sc_add_result(results, "task", json_string(task->type->name));
    sc_add_result(results, "truncated", json_integer(data->lengths.truncated));
    sc_notice(task->host, "task     %s, on texts of %s tokens on average", task->type->name,
              sc_rounded_text((double)data->lengths.tokens / (double)sequences, 3).chars);
    return SCULL_OK;
}

/* ---- Previews ---- */

static bool preview_sequence(const sc_task *task, int64_t index, int64_t sequence, json_t *json,
                             sc_text *text) {
    const sc_text_samples *all = sc_text_samples_of(task->data);
    bool has_tags = task->schema->text.layout == SC_TAGGED_WORDS, failed = false;
    int64_t length, at = sc_sequence_start(all, index, sequence, &length);
    json_t *ids = json_array(), *types = json_array(), *tags = json_array();
    for (int64_t end = at + length; at < end; at++) {
        int64_t id = all->tokens[at] & ~SC_SECOND_TYPE, tag = has_tags ? all->marks[at].tag : -1;
        const char *name = scull_token_name(task->tokenizer, id);
        failed |= json_array_append_new(ids, json_integer(id)) != 0;
        failed |=
            json_array_append_new(types, json_integer(all->tokens[at] >= SC_SECOND_TYPE)) != 0;
        if (has_tags) failed |= json_array_append_new(tags, json_integer(tag)) != 0;
        sc_text_add(text, "%s", sc_printable_of(name ? name : "").chars);
        if (tag >= 0)
            sc_text_add(text, "⟦%s⟧", sc_printable_of(task->schema->classes.items[tag].text).chars);
        sc_text_add(text, at + 1 < end ? " " : "\n");
    }
    failed |= json_object_set(json, sc_text_input_name(SC_TOKEN_IDS, sequence).chars, ids) != 0;
    if (task->source->signature.text->reads_token_types)
        failed |=
            json_object_set(json, sc_text_input_name(SC_TOKEN_TYPES, sequence).chars, types) != 0;
    if (has_tags) failed |= json_object_set(json, "labels", tags) != 0;
    json_decref(ids), json_decref(types), json_decref(tags);
    return !failed;
}

static json_t *preview_target(const sc_task *task, int64_t index, sc_text *text) {
    const sc_names *classes = &task->schema->classes, *labels = &task->schema->text.labels;
    const float *values = (const float *)(const void *)sc_target_of(task->data)->array.data +
                          index * sc_target_places(task);
    if (!labels->count) {
        sc_text_add(text, "target: %s\n",
                    classes->count ? sc_printable_of(classes->items[(int64_t)*values].text).chars
                                   : sc_rounded_text(*values, 6).chars);
        return classes->count ? json_integer((json_int_t)*values) : json_real(*values);
    }
    json_t *list = json_array();
    sc_text_add(text, "target:");
    for (int64_t i = 0; i < labels->count; i++) {
        if (values[i] > 0.5) sc_text_add(text, " %s", sc_printable_of(labels->items[i].text).chars);
        if (json_array_append_new(list, json_real(values[i]))) return json_decref(list), NULL;
    }
    return list;
}

scull_status sc_preview_texts(const sc_task *task, int64_t index, json_t *json, sc_text *text) {
    bool is_whole = true;
    for (int64_t i = 0; i < sc_text_samples_of(task->data)->sequences; i++)
        is_whole &= preview_sequence(task, index, i, json, text);
    if (task->schema->text.layout != SC_TAGGED_WORDS && task->schema->text.targets.count)
        is_whole &= !json_object_set_new(json, "labels", preview_target(task, index, text));
    return is_whole ? SCULL_OK : sc_json_out_of_memory(task->host);
}
