/* class_loss.c: --label-smoothing and --class-weights. They shape what training minimizes, and
 * leave test losses plain. */
#include "base/list.h"
#include "base/number.h"
#include "formats/quote.h"
#include "graph/ops/ops.h"
#include "tasks/tasks.h"

#include <string.h>

#define BALANCED "balanced"

/* Each class that the training samples have then weighs the same in all, and the mean weight is 1.
 */
static scull_status balance(const sc_task *task, float *weights, int64_t classes) {
    const sc_dataset *data = task->data;
    if (!data->samples && task->source->uses_run) return SCULL_OK; /* it is only inspected */
    bool labels_tokens = task->type->option_groups & SC_SEQUENCE_OPTIONS &&
                         task->head.loss != SC_LOSS_BCE && task->schema->target.sample.rank;
    if (!data->samples || labels_tokens)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--class-weights " BALANCED
                       " needs --data with labels; give numbers instead");
    const sc_array *labels = &sc_target_of(data)->array;
    int64_t places = sc_elements(&labels->layout) / data->samples, total = 0, present = 0;
    int64_t *counts = sc_alloc(task->host, (size_t)classes, sizeof *counts);
    if (!counts) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < (data->samples - data->holdout.held) * places; i++) {
        int64_t at = sc_kept_row(&data->holdout, i / places) * places + i % places;
        double label = sc_element_real(labels->element, sc_array_element(labels, at)) + 0.5;
        if (!(label >= 0 && label < (double)classes)) continue;
        present += !counts[(int64_t)label]++;
        total++;
    }
    for (int64_t i = 0; i < classes; i++)
        if (counts[i]) weights[i] = (float)((double)total / (double)(present * counts[i]));
    sc_free(task->host, counts);
    return SCULL_OK;
}

/* A number for each class in order, or CLASS=NUMBER for some. */
static scull_status parse_weights(const sc_task *task, float *weights, int64_t classes) {
    const char *list = task->config->loss.class_weights;
    int64_t in_order = 0, named = 0;
    for (sc_entry entry; sc_next_entry(&list, ',', &entry);) {
        char *equals = strrchr(entry.chars, '=');
        int64_t index = equals ? -1 : in_order++;
        double weight;
        if (equals) {
            *equals = 0, named++;
            SC_TRY(sc_names_find((sc_names *)&task->schema->classes, entry.chars, &index));
        }
        if (index < 0)
            return sc_fail(task->host, SCULL_ERR_USAGE,
                           "--class-weights names '%s', which is none of the classes: %s",
                           sc_printable_of(entry.chars).chars,
                           sc_text_of_names(&task->schema->classes).chars);
        if (index >= classes || !sc_parse_real(equals ? equals + 1 : entry.chars, &weight) ||
            weight < 0 || weight > 1e9) {
            in_order = -1;
            break;
        }
        weights[index] = (float)weight;
    }
    if (in_order == (named ? 0 : classes)) return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_USAGE,
                   "--class-weights is '%s', but must be " BALANCED
                   ", CLASS=WEIGHT,... or one weight for each of the %" PRId64
                   " classes, none below 0",
                   sc_printable_of(task->config->loss.class_weights).chars, classes);
}

/* With the target's shape. */
static scull_status weigh(const sc_task *task, scull_graph *g, sc_node *target, sc_node **weighed) {
    bool is_binary = task->head.loss == SC_LOSS_BCE;
    int64_t classes = is_binary ? 2 : task->schema->classes.count;
    float *weights = sc_graph_alloc(g, classes, sizeof *weights);
    if (!weights) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < classes; i++) weights[i] = 1;
    SC_TRY(strcmp(task->config->loss.class_weights, BALANCED)
               ? parse_weights(task, weights, classes)
               : balance(task, weights, classes));
    if (is_binary) {
        *weighed = scull_add(g, sc_like(g, target, weights[0]),
                             sc_times(g, target, (double)weights[1] - weights[0]));
        return SCULL_OK;
    }
    scull_tensor table = {weights, .rank = 1, .dtype = SCULL_F32, .shape = &classes};
    *weighed = scull_gather(g, scull_constant(g, &table),
                            scull_maximum(g, target, sc_integer(g, 0)), 0); /* -100 is ignored */
    return SCULL_OK;
}

/* That fraction of the target is spread evenly over the classes. */
static sc_node *smoothed(const sc_task *task, scull_graph *g, sc_node *logits, sc_node *target,
                         sc_node *plain, double fraction) {
    if (task->head.loss == SC_LOSS_BCE)
        return scull_binary_cross_entropy(
            g, logits,
            scull_add(g, sc_times(g, target, 1 - fraction), sc_like(g, target, fraction / 2)));
    int32_t axis = task->head.class_axis + 1;
    sc_node *even = scull_mean(g, scull_log_softmax(g, logits, axis), 1, &axis, false);
    return scull_sub(g, sc_times(g, plain, 1 - fraction), sc_times(g, even, fraction));
}

scull_status sc_shape_class_loss(const sc_task *task, scull_graph *g, scull_value *logits,
                                 scull_value *target, scull_value **losses) {
    double smoothing = task->config->loss.label_smoothing;
    bool is_weighed = task->config->loss.class_weights != NULL;
    if (!is_weighed && smoothing == 0) return SCULL_OK;
    SC_TRY(scull_graph_status(g));
    sc_node *weights;
    scull_output(g, SC_PLAIN_LOSS, scull_sum(g, *losses, 0, NULL, false));
    if (smoothing > 0) *losses = smoothed(task, g, logits, target, *losses, smoothing);
    if (!is_weighed) return SCULL_OK;
    SC_TRY(weigh(task, g, target, &weights));
    const scull_operand *type = &(*losses)->type; /* of bce, [N,1] where the target is [N] */
    weights = scull_reshape(g, weights, type->rank, type->shape);
    *losses = scull_mul(g, *losses, scull_cast(g, weights, type->dtype));
    return SCULL_OK;
}
