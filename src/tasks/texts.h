/* texts.h: what the tasks of a model that reads whole texts have in common. */
#ifndef SC_TASKS_TEXTS_H
#define SC_TASKS_TEXTS_H

#include "data/text_samples.h"
#include "tasks/tasks.h"

#define SC_TEXT_RECIPE "optimizer=adamw,clip=1,schedule=linear,"
#define SC_TEXT_TASK(its_name, layout, rates, its_epochs, its_steps)                               \
    .name = (its_name), .text_layout = (layout),                                                   \
    .defaults = {SC_TEXT_RECIPE rates, (its_epochs), .least_steps = (its_steps)},                  \
    .warmup_fraction = 0.1, .lora_defaults = SC_TEXT_RECIPE "batch=16,lr=0.0005",                  \
    .option_groups = SC_SEQUENCE_OPTIONS | SC_CHAT_OPTIONS, .describe_data = sc_describe_texts,    \
    .preview = sc_preview_texts

/* Opens the tokenizer and chooses the sequence length. With no data, it gives the schema inputs. */
scull_status sc_fit_texts(sc_task *task, const sc_summary *summary, sc_draft *draft,
                          sc_schema *schema, sc_data_request *request);
/* For a task that has one loss. */
scull_status sc_refuse_loss_options(const sc_task *task);
scull_status sc_describe_texts(const sc_task *task, sc_results *results);
scull_status sc_preview_texts(const sc_task *task, int64_t index, json_t *json, sc_text *text);

/* metrics/entities.c. An entity is a run of words, from `first` to before `end`. */
typedef struct sc_entity {
    int64_t first, end;
    const char *type;
} sc_entity;
/* Start as {classes}, and give it each word's class in turn, and then -1. */
typedef struct sc_entity_finder {
    const sc_names *classes;
    int64_t words;
    char last_prefix;
    sc_entity open; /* its type is NULL if there is none */
} sc_entity_finder;
/* Whether an entity has ended before this word. */
bool sc_find_entity(sc_entity_finder *finder, int64_t class_number, sc_entity *ended);

/* The likeliest class, or -1 for logits that are not finite. */
int64_t sc_best_class(const double *logits, int64_t classes);

extern const sc_metric sc_metric_entity_f1, sc_metric_entity_precision, sc_metric_entity_recall,
    sc_metric_word_accuracy;
extern const sc_metric sc_metric_similarity_loss, sc_metric_recall_at_1, sc_metric_recall_at_10,
    sc_metric_retrieval_mrr, sc_metric_spearman;
extern const sc_metric sc_metric_reranking_mrr, sc_metric_ndcg;
extern const sc_prediction_writer sc_entity_predictions;

/* What multiplies a similarity before the loss, as in sentence-transformers. */
static inline double sc_similarity_scale(const sc_task *task) {
    return task->source->signature.text->compares_by_dot ? 1 : 20;
}
static inline bool sc_has_scores(const sc_task *task) { return task->schema->text.targets.count; }

#endif
