/* session.h: one run of a job: its settings as they take effect, its data and its model. Each
 * command is a function of a session, which owns and frees all that the command opens in it. */
#ifndef SC_SESSION_H
#define SC_SESSION_H

#include "arch/builtin.h"
#include "base/guard.h"
#include "base/text.h"
#include "data/loader.h"
#include "train/settings.h"

#define SC_OUTPUT "output"
#define SC_PROBABILITIES "probabilities"

typedef struct sc_session {
    scull_context *context;
    const scull_host *host;
    sc_guard *guard; /* the host's */
    int64_t process; /* that began the job */
    scull_job_options options;
    int64_t replica, replicas; /* this one's index among those that share each batch */
    sc_settings settings;
    sc_settings stored;        /* of the run that is read or resumed */
    const char *stored_folder; /* that run's, or NULL */
    bool follows_recipe;       /* the optimizer is the model's own, not a named or stored one */
    sc_model_spec spec;
    scull_onnx *onnx; /* NULL for a built-in model */
    sc_chat chat;     /* its tokenizer is NULL unless one is open */
    sc_schema schema;
    sc_dataset data, test_data;
    scull_model *model;
    scull_operand output; /* the model's, for one item */
    int32_t class_axis;   /* within that, for cross-entropy */
    int64_t fitted_items; /* that --memory lets it take at a time; else 0 */

    json_t *results;
    bool results_failed;
    sc_text *text; /* the results for people */
} sc_session;

scull_status sc_run_train(sc_session *s);
scull_status sc_run_eval(sc_session *s);
scull_status sc_run_predict(sc_session *s);
scull_status sc_run_inspect(sc_session *s);
scull_status sc_run_bench(sc_session *s);
scull_status sc_run_generate(sc_session *s);
scull_status sc_run_export(sc_session *s);
scull_status sc_run_report(sc_session *s);

/* Adds a result, and takes the value over. NULL stands for a failed allocation. */
void sc_add_result(sc_session *s, const char *name, json_t *value);
/* Whether this is a child that the host has forked from a callback. It must write nothing. */
bool sc_is_forked(const sc_session *s);
/* Calls the host. SCULL_ERR_CANCELLED if it asks to stop. Also does sc_check_model_files. */
scull_status sc_report_progress(sc_session *s, scull_progress progress);

scull_status sc_require(sc_session *s, sc_setting_id id);
/* Parses the setting "model" into the spec, and gives the setting its one spelling. */
scull_status sc_choose_model(sc_session *s);
/* Fills in the defaults for training that model. */
scull_status sc_complete_settings(sc_session *s);
/* Opens the data that a setting names. The first data of a session that has no schema fits one. */
typedef enum sc_data_use { SC_TO_TRAIN, SC_TO_TEST, SC_TO_PREDICT, SC_TO_GENERATE } sc_data_use;
scull_status sc_open_data(sc_session *s, sc_dataset *data, sc_setting_id id, sc_data_use use);
/* An error if a mapped file of the ONNX model has changed. */
scull_status sc_check_model_files(const sc_session *s);
/* What a run evaluates on, once its training data is open. With nothing, test->data is NULL. */
scull_status sc_open_test_split(sc_session *s, sc_split *test);
/* Opens a loader of the training data's batch 0 alone. */
scull_status sc_load_first_batch(sc_session *s, sc_loader *loader);
/* Fills in the settings that follow from the schema, and refuses those that do not suit it. */
scull_status sc_settle_with_schema(sc_session *s);
/* The part of that which concerns language models. */
scull_status sc_settle_context(sc_session *s);

/* An input of the graph that holds a batch of the field. */
scull_value *sc_declare_field(scull_graph *g, const sc_field *field);
/* Makes the model from the spec, the schema and the settings. */
scull_status sc_build_model(sc_session *s, sc_data_use use, int64_t total_steps);
/* The tokens in an item of a language model, unless the data or a run decides; else 0. */
int64_t sc_context_of(const sc_session *s);
scull_dtype sc_precision(const sc_session *s);
/* The type of the model's real inputs and outputs. */
scull_dtype sc_real_type(const sc_session *s);
/* The most items that the model takes at a time. */
int64_t sc_items_at_a_time(const sc_session *s);
/* One step on the replica's share of a batch, in parts if it has more items than that.
 * `result` may be NULL. */
scull_status sc_update(sc_session *s, const sc_batch *batch, scull_result *result);
/* Reads an output of `items` items, each with the shape of `item`, into [items * elements]. */
scull_status sc_read_output(sc_session *s, const char *name, int64_t items,
                            const scull_operand *item, double *values);

#endif
