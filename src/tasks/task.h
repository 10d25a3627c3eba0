/* task.h: what is learnt from the data: the head, the loss, the metrics and the predictions. A task
 * is one file with an sc_task_type, and a row in tasks.c. */
#ifndef SC_TASK_H
#define SC_TASK_H

#include "data/loader.h"
#include "sources/source.h"

/* An output of a graph whose loss is smoothed or weighted: the sum without that. Evaluations report
 * it, so that runs can be compared. */
#define SC_PLAIN_LOSS "plain loss"

/* Of a loss that compares the samples of a batch: an output [batch, width] with all that it needs
 * of each, and an input [others, width] with the same of the rest of the whole batch. */
#define SC_SHARED_VALUES "shared values"
#define SC_OTHER_SAMPLES "other samples"

#define SC_LAST_POSITION "last" /* [1]: in generation with no cache, whose logits are wanted */

/* What a graph is built for. */
typedef enum sc_phase { SC_TRAINING, SC_EVALUATION, SC_PREDICTION, SC_GENERATION } sc_phase;

typedef struct sc_task {
    const struct sc_task_type *type;
    const scull_host *host;
    const sc_config *config;
    const sc_schema *schema;
    const sc_dataset *data; /* it may have no samples */
    sc_model_source *source;
    const char *tokenizer_path; /* to read it from: the option, or a run's copy */

    /* From here on: set by the type's `fit`. */
    sc_model_head head;         /* its shape is that of the graph's SC_OUTPUT */
    sc_chat *chat;              /* NULL unless the task is a language model's, with a tokenizer */
    scull_tokenizer *tokenizer; /* of another task; or NULL */
    /* Of a task that generates. */
    int64_t vocabulary;
    const int64_t *end_tokens; /* [end_token_count] */
    int64_t end_token_count;
    const char *end_text;       /* a turn's marker that is no special token; or NULL */
    const char *unfollowed_key; /* of the model's generation_config.json; or NULL */
} sc_task;

/* The model's word on one batch. */
typedef struct sc_batch_outputs {
    const sc_batch *batch;
    const double *values; /* [rows, ...head.shape] */
    int64_t rows;         /* one for each sample, or one for a pack of them */
    double loss_sum;      /* this and the next: in an evaluation */
    int64_t counted;      /* the terms of that sum */
} sc_batch_outputs;

typedef struct sc_prediction_writer {
    /* Unless *state is NULL it must be closed, whatever failed. */
    scull_status (*open)(const sc_task *task, int64_t batch_size, const char *path, void **state);
    /* The model still has that batch's other outputs. */
    scull_status (*write)(void *state, scull_model *model, const sc_batch_outputs *outputs);
    scull_status (*commit)(void *state);
    void (*close)(void *state);
} sc_prediction_writer;

typedef struct sc_task_type {
    const char *name;
    const char *peft_name;       /* or NULL */
    const char *implied_options; /* by --task, for the reading of the data; or NULL */
    sc_defaults defaults;
    const char *lora_defaults; /* in the place of those options, with --lora; or NULL */
    double warmup_fraction;    /* of the steps, by default */
    unsigned
        option_groups; /* of the sequence's, the chat's and the preferences', those that apply */

    sc_text_layout text_layout; /* of the records that it is for, if they are whole texts */

    /* The schema has its target, unless the data is a language model's. May be NULL with a layout.
     */
    bool (*matches)(const sc_signature *signature, const sc_config *config,
                    const sc_schema *schema);
    /* Whether the data is for this task, whichever others match too. May be NULL. */
    bool (*recognizes)(const sc_summary *summary);
    /* Before the data is encoded. With no data, `summary` is NULL. */
    scull_status (*fit)(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request);
    scull_status (*describe_data)(const sc_task *task, sc_results *results); /* may be NULL */
    /* The inputs, the model, SC_OUTPUT and the loss. */
    scull_status (*build)(const sc_task *task, scull_graph *g, sc_phase phase);
    /* May be NULL. A sample's value in sc_dataset's `precomputed`, from an evaluation of the
     * initial weights in which it was 0. */
    double (*precompute)(const sc_batch_outputs *outputs, int64_t sample);

    /* The loss first, and NULL last. Checkpoints know them by their places, so add to the end. */
    const struct sc_metric *const *metrics;
    const struct sc_metric *chart; /* for a report's page; or NULL */
    /* What the model says for element `place` of a sample's target: a class number, or a value in
     * the target's own units. NaN where the output is not finite. */
    double (*predict)(const sc_task *task, const double *output, int64_t place);
    const sc_prediction_writer *prediction_writer; /* NULL where the task only generates */
    bool predicts_json_lines;                      /* as well as npz and CSV files */
    /* A record's prompt, as tokens that last until the next one or as long as the region. NULL
     * unless the task generates. */
    scull_status (*encode_prompt)(const sc_task *task, json_t *record, sc_region *region,
                                  sc_encoded_record *prompt);
    /* Adds what the model is fed for one sample to a JSON object, and to a text for people. */
    scull_status (*preview)(const sc_task *task, int64_t index, json_t *json, sc_text *text);
} sc_task_type;

/* Before the data is read: checks the name in --task, and sets the options that it implies. */
scull_status sc_follow_task_option(sc_draft *draft);
/* That which --task asks for, if any. */
sc_text_layout sc_layout_of_task(const sc_config *config);
/* Sets task->type. With no data, `summary` is NULL. */
scull_status sc_choose_task(sc_task *task, const sc_summary *summary);
void sc_close_task(sc_task *task);

/* Reads an output of the graph, for that many samples, into [samples, ...head.shape]. */
scull_status sc_read_output(const sc_task *task, scull_model *model, const char *name,
                            int64_t samples, double *values);

#endif
