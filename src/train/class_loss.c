#include "train/class_loss.h"

#include "base/number.h"
#include "formats/quote.h"
#include "graph/ops/ops.h"

#include <string.h>

#define BALANCED "balanced"

/* Each class that the training rows have then weighs the same in all, and the mean weight is 1. */
static scull_status balance(const sc_session *s, float *weights, int64_t classes) {
    const sc_dataset *data = &s->data;
    if (!data->rows || s->spec.model->context || s->schema.is_text)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--class-weights " BALANCED
                       " needs --data with labels; give numbers instead");
    const sc_array *labels = &data->feeds[data->feed_count - 1].array;
    int64_t places = sc_elements(&labels->layout) / data->rows, total = 0, present = 0;
    int64_t *counts = sc_alloc(s->host, (size_t)classes, sizeof *counts);
    if (!counts) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < (data->rows - data->holdout.held) * places; i++) {
        int64_t at = sc_kept_row(&data->holdout, i / places) * places + i % places;
        double label = sc_element_real(labels->element, sc_array_element(labels, at)) + 0.5;
        if (!(label >= 0 && label < (double)classes)) continue;
        present += !counts[(int64_t)label]++;
        total++;
    }
    for (int64_t i = 0; i < classes; i++)
        if (counts[i]) weights[i] = (float)((double)total / (double)(present * counts[i]));
    sc_free(s->host, counts);
    return SCULL_OK;
}

/* A number for each class in order, or CLASS=NUMBER for some. */
static scull_status parse_weights(sc_session *s, float *weights, int64_t classes) {
    const char *list = s->settings.text[SC_SET_CLASS_WEIGHTS];
    int64_t in_order = 0, named = 0;
    for (sc_entry entry; sc_next_entry(&list, ',', &entry);) {
        char *equals = strrchr(entry.chars, '=');
        int64_t index = equals ? -1 : in_order++;
        double weight;
        if (equals) {
            *equals = 0, named++;
            SC_TRY(sc_names_find(&s->schema.classes, entry.chars, &index));
        }
        if (index < 0)
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "--class-weights names '%s', which is none of the classes: %s",
                           sc_printable_of(entry.chars).chars,
                           sc_text_of_names(&s->schema.classes).chars);
        if (index >= classes || !sc_parse_real(equals ? equals + 1 : entry.chars, &weight) ||
            weight < 0 || weight > 1e9) {
            in_order = -1;
            break;
        }
        weights[index] = (float)weight;
    }
    if (in_order == (named ? 0 : classes)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--class-weights is '%s', but must be " BALANCED
                   ", CLASS=WEIGHT,... or one weight for each of the %" PRId64
                   " classes, none below 0",
                   sc_printable_of(s->settings.text[SC_SET_CLASS_WEIGHTS]).chars, classes);
}

/* With the target's shape. */
static scull_status weigh(sc_session *s, scull_graph *g, sc_node *target, sc_node **weighed) {
    bool is_binary = s->schema.loss == SC_LOSS_BCE;
    int64_t classes = is_binary ? 2 : s->schema.classes.count;
    float *weights = sc_region_alloc(&s->schema.region, (size_t)classes, sizeof *weights);
    if (!weights) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < classes; i++) weights[i] = 1;
    SC_TRY(strcmp(s->settings.text[SC_SET_CLASS_WEIGHTS], BALANCED)
               ? parse_weights(s, weights, classes)
               : balance(s, weights, classes));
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

/* That share of the target is spread evenly over the classes. */
static sc_node *smoothed(const sc_session *s, scull_graph *g, sc_node *logits, sc_node *target,
                         sc_node *plain, double share) {
    if (s->schema.loss == SC_LOSS_BCE)
        return scull_binary_cross_entropy(
            g, logits, scull_add(g, sc_times(g, target, 1 - share), sc_like(g, target, share / 2)));
    int32_t axis = s->class_axis + 1;
    sc_node *even = scull_mean(g, scull_log_softmax(g, logits, axis), 1, &axis, false);
    return scull_sub(g, sc_times(g, plain, 1 - share), sc_times(g, even, share));
}

scull_status sc_shape_class_loss(sc_session *s, scull_graph *g, scull_value *logits,
                                 scull_value **losses) {
    double smoothing = sc_setting_real(&s->settings, SC_SET_LABEL_SMOOTHING);
    bool is_weighed = s->settings.text[SC_SET_CLASS_WEIGHTS] != NULL;
    if (!is_weighed && smoothing == 0) return SCULL_OK;
    if (s->schema.loss != SC_LOSS_CROSS_ENTROPY && s->schema.loss != SC_LOSS_BCE)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--%s applies only with cross-entropy or bce, but the loss is %s",
                       sc_setting_name(is_weighed ? SC_SET_CLASS_WEIGHTS : SC_SET_LABEL_SMOOTHING),
                       sc_loss_name(s->schema.loss));
    SC_TRY(scull_graph_status(g));
    sc_node *target = scull_lookup(g, SC_TARGET), *weights;
    scull_output(g, SC_PLAIN_LOSS, scull_sum(g, *losses, 0, NULL, false));
    if (smoothing > 0) *losses = smoothed(s, g, logits, target, *losses, smoothing);
    if (!is_weighed) return SCULL_OK;
    SC_TRY(weigh(s, g, target, &weights));
    const scull_operand *type = &(*losses)->type; /* of bce, [N,1] where the target is [N] */
    weights = scull_reshape(g, weights, type->rank, type->shape);
    *losses = scull_mul(g, *losses, scull_cast(g, weights, type->dtype));
    return SCULL_OK;
}
