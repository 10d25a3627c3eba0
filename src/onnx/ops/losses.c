/* losses.c: the two losses over classes on axis 1. */
#include "onnx/translate.h"

enum { SCORES, LABELS, WEIGHTS };

static sc_node *label_score(scull_graph *g, sc_node *scores, sc_node *labels) {
    sc_node *classes = sc_index_along(g, &scores->type, 1);
    sc_node *is_label = scull_equal(g, classes, sc_insert_axis(g, labels, 1));
    return sc_drop_axes(g, sc_sum_over(g, sc_zero_unless(g, is_label, scores), 2), 2);
}

static sc_node *loss(scull_graph *g, sc_onnx_call *c) {
    scull_dtype dtype = c->in[SCORES]->type.dtype;
    sc_node *scores = sc_as(g, c->in[SCORES], sc_wide(dtype));
    sc_node *labels = sc_checked_integers(g, "loss", "labels", c->in[LABELS]);
    if (!sc_onnx_need_rank(c, scores, 2, SCULL_MAX_RANK) ||
        !sc_onnx_need_rank(c, labels, scores->type.rank - 1, scores->type.rank - 1))
        return scores;
    sc_node *counts = scull_full(g, SCULL_BOOL, labels->type.rank, labels->type.shape, 1);
    if (sc_onnx_attribute_of(c->node, "ignore_index"))
        counts =
            scull_not(g, scull_equal(g, labels, sc_integer(g, sc_onnx_int(c, "ignore_index", 0))));
    labels = sc_zero_unless(g, counts, labels);
    sc_node *weights = c->in[WEIGHTS] ? sc_reshape(g, c->in[WEIGHTS], scores->type.shape[1])
                                      : scull_full(g, dtype, 1, &scores->type.shape[1], 1);
    weights =
        sc_zero_unless(g, counts, scull_gather(g, sc_as(g, weights, sc_wide(dtype)), labels, 0));

    if (c->op->variant) { /* it takes logits */
        scores = scull_log_softmax(g, scores, 1);
        c->out[1] = sc_as(g, scores, dtype);
    }
    sc_node *y = scull_neg(g, label_score(g, scores, labels));
    y = scull_mul(g, sc_zero_unless(g, counts, y), weights);
    const char *reduction = sc_onnx_text(c, "reduction", "mean");
    if (strcmp(reduction, "none") != 0) y = scull_sum(g, y, 0, NULL, false);
    if (!strcmp(reduction, "mean")) y = scull_div(g, y, scull_sum(g, weights, 0, NULL, false));
    return sc_as(g, y, dtype);
}

#define LOSS "ignore_index,reduction=none|sum|mean"

const sc_onnx_op sc_onnx_losses[] = {
    {"NegativeLogLikelihoodLoss", 2, 3, LOSS, .rule = loss},
    {"SoftmaxCrossEntropyLoss", 2, 3, LOSS, .rule = loss, .variant = 1},
    {0}};
