/* embedding.c: related texts get near vectors. An anchor must pick its positive from all the
 * batch's positives and negatives (Henderson et al., 2017). Pairs with scores must come in the
 * order of those, under CoSENT (Su, 2022), which needs no scale for them.
 *
 * Both losses are of the whole batch, and so take the samples of other micro-batches and replicas
 * from a cache, as task.h says. */
#include "arch/text_heads.h"
#include "graph/ops/ops.h"
#include "tasks/texts.h"

#include <math.h>

enum { MOST_AT_ONCE = 64, USUAL_MICRO_BATCH = 32 };
#define NEVER (-1e30)

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    SC_TRY(sc_fit_texts(task, summary, draft, schema, request));
    SC_TRY(sc_refuse_loss_options(task));
    if (task->config->model.has_new_head)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--new-head does not apply to embedding; leave it out");
    if (task->config->train.batch_size > MOST_AT_ONCE)
        SC_TRY(sc_default_integer(draft, SC_FROM_TASK, SC_OPTION_MICRO_BATCH, USUAL_MICRO_BATCH));
    int64_t texts = summary ? schema->text.texts.count : 1;
    int64_t width = texts * task->source->signature.text->embedding_size;
    task->head = (sc_model_head){SC_LOSS_OUTPUT, .shape = sc_dense(SCULL_F32, 1, &width)};
    return SCULL_OK;
}

static sc_node *columns(scull_graph *g, sc_node *x, int64_t first, int64_t count) {
    return scull_slice(g, x, 1, first, first + count, 1);
}

static sc_node *either(scull_graph *g, sc_node *a, sc_node *b) { return scull_maximum(g, a, b); }

static sc_node *never(scull_graph *g, sc_node *condition, sc_node *x) {
    return scull_where(g, condition, sc_like(g, x, NEVER), x);
}

/* all: [samples, texts * width + texts], the vectors and then the texts' numbers. A candidate that
 * repeats the positive or the anchor, or is a positive of the same anchor, is no negative. */
static sc_node *ranking_losses(const sc_task *task, scull_graph *g, sc_node *all) {
    int64_t width = task->source->signature.text->embedding_size;
    int64_t texts = sc_elements(&task->head.shape) / width;
    sc_node *anchor = columns(g, all, texts * width, 1),
            *positive = columns(g, all, texts * width + 1, 1);
    sc_node *own = scull_iota(g, scull_extent_of(g, all, 0)), *scores[SC_MOST_TEXTS];
    sc_node *is_own = scull_equal(g, own, sc_reshape(g, own, scull_extent_of(g, all, 0), 1));
    for (int64_t i = 1; i < texts; i++) {
        sc_node *candidate = sc_flipped(g, columns(g, all, texts * width + i, 1));
        sc_node *is_right =
            either(g, scull_equal(g, candidate, positive), scull_equal(g, candidate, anchor));
        if (i == 1)
            is_right =
                scull_minimum(g, either(g, is_right, scull_equal(g, sc_flipped(g, anchor), anchor)),
                              scull_not(g, is_own));
        sc_node *products = scull_matmul(g, columns(g, all, 0, width),
                                         sc_flipped(g, columns(g, all, i * width, width)));
        scores[i] =
            never(g, is_right, sc_times(g, sc_widen(g, products), sc_similarity_scale(task)));
    }
    return scull_cross_entropy(g, scull_concat(g, texts - 1, scores + 1, 1), own, 1);
}

/* all: [samples, 2], a similarity and its score. Each sample is given the loss of the whole,
 * log(1 + the sum of exp(a - b)) over the similarities a that should lie below b. */
static sc_node *ordering_losses(const sc_task *task, scull_graph *g, sc_node *all) {
    sc_node *similarity = sc_times(g, columns(g, all, 0, 1), sc_similarity_scale(task));
    sc_node *score = columns(g, all, 1, 1);
    sc_node *gaps = never(g, scull_less_equal(g, sc_flipped(g, score), score),
                          scull_sub(g, similarity, sc_flipped(g, similarity)));
    sc_node *top =
        scull_detach(g, scull_maximum(g, scull_max(g, gaps, 0, NULL, false), sc_like(g, gaps, 0)));
    sc_node *sum = scull_sum(g, scull_exp(g, scull_sub(g, gaps, top)), 0, NULL, false);
    sc_node *loss =
        scull_add(g, top, scull_log(g, scull_add(g, sum, scull_exp(g, scull_neg(g, top)))));
    return scull_broadcast(g, loss, 1, &(int64_t){scull_extent_of(g, all, 0)});
}

/* What the loss needs of each sample. */
static sc_node *shared_values(const sc_task *task, scull_graph *g, sc_node *vectors) {
    const sc_text_model *model = task->source->signature.text;
    int64_t batch = scull_extent_of(g, vectors, 0), width = model->embedding_size;
    sc_node *x = sc_reshape(g, vectors, batch, sc_elements(&task->head.shape) / width, width),
            *parts[2];
    if (!model->compares_by_dot) x = sc_unit_vectors(g, x);
    parts[0] = sc_reshape(g, x, batch, sc_elements(&task->head.shape));
    if (sc_has_scores(task))
        parts[0] = scull_sum(
            g, scull_mul(g, columns(g, parts[0], 0, width), columns(g, parts[0], width, width)), 1,
            (int32_t[]){1}, true);
    parts[1] =
        sc_reshape(g, sc_declare_field(g, &task->schema->target), batch, sc_target_places(task));
    return scull_cast(g, scull_concat(g, 2, parts, 1), SCULL_F32);
}

/* This micro-batch's own losses, with the gradient of the whole batch's. The term that is 0 gives a
 * replica with no samples the same gradients to exchange as the others have. */
static sc_node *own_losses(scull_graph *g, sc_node *all, sc_node *own) {
    int64_t batch = scull_extent_of(g, own, 0);
    sc_node *total = scull_add(g, scull_sum(g, all, 0, NULL, false),
                               sc_times(g, scull_sum(g, own, 0, NULL, false), 0));
    sc_node *count =
        scull_cast(g, scull_maximum(g, scull_extent_value(g, batch), sc_integer(g, 1)), SCULL_F32);
    return scull_add(g, scull_detach(g, scull_gather(g, all, scull_iota(g, batch), 0)),
                     scull_div(g, scull_sub(g, total, scull_detach(g, total)), count));
}

static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    scull_value *vectors;
    SC_TRY(sc_build_output(task, g, &vectors));
    if (phase == SC_PREDICTION) return SCULL_OK;
    int64_t batch = scull_extent_of(g, vectors, 0);
    sc_node *none = scull_full(g, SCULL_F32, 1, &batch, 0); /* a metric gives the test loss */
    bool has_one_text =
        sc_elements(&task->head.shape) == task->source->signature.text->embedding_size;
    if (has_one_text) { /* there is no data, and `inspect` plans a step */
        scull_minimize(g, vectors, NULL);
        return SCULL_OK;
    }
    sc_node *parts[2];
    scull_output(g, SC_SHARED_VALUES, parts[0] = shared_values(task, g, vectors));
    int64_t shape[] = {scull_unknown(g, "others"), scull_extent_of(g, parts[0], 1)};
    parts[1] = scull_input(g, SC_OTHER_SAMPLES, SCULL_F32, 2, shape);
    sc_node *all = (sc_has_scores(task) ? ordering_losses
                                        : ranking_losses)(task, g, scull_concat(g, 2, parts, 0));
    scull_minimize(g, scull_if_training(g, own_losses(g, all, parts[0]), none), NULL);
    return SCULL_OK;
}

static const sc_metric *const metrics[] = {&sc_metric_similarity_loss, &sc_metric_recall_at_1,
                                           &sc_metric_recall_at_10,    &sc_metric_retrieval_mrr,
                                           &sc_metric_spearman,        NULL};

const sc_task_type sc_task_embedding = {
    SC_TEXT_TASK("embedding", SC_RELATED_TEXTS, "batch=32,lr=0.00005", 2, 100),
    .peft_name = "FEATURE_EXTRACTION",
    .fit = fit,
    .build = build,
    .metrics = metrics,
    .prediction_writer = &sc_vector_predictions};
