/* supervised.c: what the tasks with a target for each output have in common. */
#include "formats/quote.h"
#include "tasks/tasks.h"

#include <strings.h>

static scull_status check_positive_class(const sc_task *task, sc_loss loss) {
    const sc_names *classes = &task->schema->classes;
    const char *name = task->config->decision.positive;
    bool has_two = loss != SC_LOSS_MSE && classes->count == 2;
    if (sc_is_set(task->config, SC_OPTION_THRESHOLD) && !has_two && loss != SC_LOSS_BCE)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--threshold applies only to two classes, or to labels of yes or no");
    if (name && (!has_two || sc_target_places(task) != 1))
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--positive applies only to one label of two named classes");
    if (!name || !strcasecmp(name, classes->items[0].text) ||
        !strcasecmp(name, classes->items[1].text))
        return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_USAGE, "--positive is '%s', but the classes are %s",
                   sc_printable_of(name).chars, sc_text_of_names(classes).chars);
}

scull_status sc_require_loss(const sc_task *task, sc_draft *draft, sc_loss loss) {
    const sc_config *config = task->config;
    const char *name = sc_loss_name(loss);
    SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_LOSS, name));
    if (sc_target_loss(config->loss.kind) != loss)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--loss is %s, but the run that this starts from has %s; leave it out",
                       config->text[SC_OPTION_LOSS], name);
    SC_TRY(check_positive_class(task, loss));
    if (sc_is_set(config, SC_OPTION_CLASS_AXIS) && loss != SC_LOSS_CROSS_ENTROPY)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--class-axis applies only with cross-entropy, but the loss is %s", name);
    if (loss == SC_LOSS_CROSS_ENTROPY || loss == SC_LOSS_BCE ||
        (!config->loss.class_weights && config->loss.label_smoothing == 0))
        return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_USAGE,
                   "--%s applies only with cross-entropy or bce, but the loss is %s",
                   config->loss.class_weights ? "class-weights" : "label-smoothing",
                   config->text[SC_OPTION_LOSS]);
}

/* The target's shape, with the classes as one more axis for cross-entropy. A single number is [1].
 */
static scull_status shape_head(sc_task *task) {
    scull_operand sample = task->schema->target.sample;
    if (task->schema->loss == SC_LOSS_CROSS_ENTROPY) {
        int64_t given = task->config->loss.class_axis, rank = sample.rank + 2;
        int64_t axis = !sc_is_set(task->config, SC_OPTION_CLASS_AXIS) ? rank - 1
                       : given < 0                                    ? given + rank
                                                                      : given;
        if (axis < 1 || axis >= rank || rank > SCULL_MAX_RANK)
            return sc_fail(task->host, SCULL_ERR_USAGE,
                           "--class-axis is %" PRId64 ", but the output has %" PRId64 " axes, of "
                           "which the first is the samples and at most %d are allowed",
                           given, rank, SCULL_MAX_RANK);
        task->head.class_axis = (int32_t)axis - 1;
        for (int32_t i = sample.rank++; i > task->head.class_axis; i--)
            sample.shape[i] = sample.shape[i - 1];
        sample.shape[task->head.class_axis] = task->schema->classes.count;
    } else if (sample.rank == 0) {
        sample.shape[sample.rank++] = 1;
    }
    task->head.loss = task->schema->loss;
    task->head.shape = sc_dense(SCULL_F32, sample.rank, sample.shape);
    if (sc_size_is_sane(&task->head.shape)) return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_SHAPE, "the target and its classes are too large");
}

scull_status sc_fit_supervised(sc_task *task, sc_draft *draft) {
    SC_TRY(sc_require_loss(task, draft, task->schema->loss));
    return shape_head(task);
}

scull_status sc_build_output(const sc_task *task, scull_graph *g, scull_value **output) {
    if (!task->source->type->forward)
        return sc_fail(task->host, SCULL_ERR_USAGE, "%s cannot do %s", task->source->signature.name,
                       task->type->name);
    SC_TRY(task->source->type->forward(task->source, g, &task->head, output));
    scull_output(g, SC_OUTPUT, *output);
    return SCULL_OK;
}
