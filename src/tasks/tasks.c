#include "tasks/tasks.h"

/* The first that matches is taken. */
static const sc_task_type *const types[] = {&sc_task_causal_lm,  &sc_task_byte_lm,
                                            &sc_task_token_lm,   &sc_task_classification,
                                            &sc_task_regression, &sc_task_output_loss};

void sc_choose_task(sc_task *task) {
    for (int i = 0; i < SC_COUNT(types) && !task->type; i++)
        if (types[i]->matches(&task->source->signature, task->config, task->schema))
            task->type = types[i];
}

void sc_close_task(sc_task *task) {
    if (task->chat) sc_chat_close(task->chat);
    sc_free(task->host, task->chat);
}

scull_status sc_read_output(const sc_task *task, scull_model *model, const char *name,
                            int64_t samples, double *values) {
    scull_operand all = sc_batch_shape(samples, &task->head.shape);
    scull_tensor tensor = {.rank = all.rank, .dtype = SCULL_F64, .shape = all.shape};
    tensor.data = values;
    return scull_read(model, SCULL_OUTPUT, name, &tensor);
}
