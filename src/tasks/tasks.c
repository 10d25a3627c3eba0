#include "tasks/tasks.h"

#include "formats/quote.h"

#include <string.h>

/* The first that matches is taken, of those that --task names if it is given. */
static const sc_task_type *const types[] = {&sc_task_text_classification,
                                            &sc_task_text_regression,
                                            &sc_task_token_classification,
                                            &sc_task_embedding,
                                            &sc_task_reranking,
                                            &sc_task_dpo,
                                            &sc_task_causal_lm,
                                            &sc_task_byte_lm,
                                            &sc_task_token_lm,
                                            &sc_task_image_classification,
                                            &sc_task_image_embedding,
                                            &sc_task_classification,
                                            &sc_task_regression,
                                            &sc_task_output_loss};

scull_status sc_follow_task_option(sc_draft *draft) {
    const char *name = draft->config.task;
    sc_path known = {""};
    for (int i = 0; i < SC_COUNT(types) && name; i++) {
        if (!strcmp(types[i]->name, name))
            return sc_apply_defaults(draft, SC_FROM_TASK, types[i]->implied_options);
        if (!i || strcmp(types[i]->name, types[i - 1]->name) != 0)
            known = sc_path_format("%s%s%s", known.chars, i ? ", " : "", types[i]->name);
    }
    if (!name) return SCULL_OK;
    return sc_fail(draft->region.host, SCULL_ERR_USAGE, "--task is '%s', but must be one of %s",
                   sc_printable_of(name).chars, known.chars);
}

sc_text_layout sc_layout_of_task(const sc_config *config) {
    for (int i = 0; i < SC_COUNT(types) && config->task; i++)
        if (!strcmp(types[i]->name, config->task)) return types[i]->text_layout;
    return SC_NO_TEXTS;
}

static const sc_task_type *first_match(const sc_task *task, const sc_summary *summary,
                                       const char *name) {
    for (int i = 0; i < SC_COUNT(types); i++)
        if ((!name || !strcmp(types[i]->name, name)) &&
            types[i]->text_layout == task->schema->text.layout &&
            (!types[i]->matches ||
             (summary && types[i]->recognizes && types[i]->recognizes(summary)) ||
             types[i]->matches(&task->source->signature, task->config, task->schema)))
            return types[i];
    return NULL;
}

scull_status sc_choose_task(sc_task *task, const sc_summary *summary) {
    const sc_task_type *usual = first_match(task, summary, NULL);
    if ((task->type = first_match(task, summary, task->config->task))) return SCULL_OK;
    if (!usual) return sc_fail(task->host, SCULL_ERR_DATA, "no task suits this model and its data");
    return sc_fail(task->host, SCULL_ERR_USAGE,
                   "--task is %s, but the model, the data and the loss are for %s; leave it out",
                   task->config->task, usual->name);
}

void sc_close_task(sc_task *task) {
    if (task->chat) sc_chat_close(task->chat);
    sc_free(task->host, task->chat);
    scull_tokenizer_free(task->tokenizer);
}

scull_status sc_read_output(const sc_task *task, scull_model *model, const char *name,
                            int64_t samples, double *values) {
    scull_operand all = sc_batch_shape(samples, &task->head.shape);
    scull_tensor_info own = {.size = sizeof own};
    if (task->schema->text.layout == SC_TAGGED_WORDS) { /* the head has the longest length */
        SC_TRY(scull_describe(model, SCULL_OUTPUT, scull_find(model, SCULL_OUTPUT, name), &own));
        all.shape[1] = sc_min(all.shape[1], own.shape[1]);
    }
    scull_tensor tensor = {.rank = all.rank, .dtype = SCULL_F64, .shape = all.shape};
    tensor.data = values;
    return scull_read(model, SCULL_OUTPUT, name, &tensor);
}
