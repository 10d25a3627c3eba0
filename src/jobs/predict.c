/* predict.c: a trained model's prediction for each sample of some data. */
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "model/access.h"
#include "run/evaluate.h"
#include "run/memory.h"
#include "run/replicas.h"

typedef struct prediction {
    const sc_setup *setup;
    const sc_prediction_writer *writer;
    void *state;
} prediction;

static scull_status write_batch(void *user, const sc_batch_outputs *outputs) {
    prediction *p = user;
    return p->writer->write(p->state, p->setup->model, outputs);
}

/* The first replica predicts alone, but with the others' rows. */
static scull_status need_same_run(const sc_setup *s) {
    sc_setup all = *s;
    all.replicas = sc_has_sharded_tables(s->model) ? scull_replica_count(s->context) : 1;
    return sc_compare_weights(&all, "in the run; give every replica the same");
}

static scull_status predict(const sc_setup *s) {
    const char *path = s->config->output.path;
    int64_t samples = s->data->samples;
    prediction p = {s, .writer = s->task->type->prediction_writer};
    if (sc_path_ends_with(path, ".jsonl") && !s->task->type->predicts_json_lines)
        return sc_fail(s->host, SCULL_ERR_USAGE, "--out must end in .csv or .npz for %s",
                       s->task->type->name);
    sc_describe_memory(s);
    SC_TRY(need_same_run(s));
    scull_status status =
        p.writer->open(s->task, sc_min(s->micro_batch_size, samples), path, &p.state);
    if (!status)
        status = sc_visit_outputs(s, (sc_split){.data = s->data}, SC_PREDICTION, write_batch, &p);
    if (!status) status = p.writer->commit(p.state);
    if (p.state) p.writer->close(p.state);
    SC_TRY(status);
    sc_add_result(s->results, "items", json_integer(samples));
    sc_text_add(&s->results->text, "%s: predictions for %" PRId64 " samples\n",
                sc_printable_path(path).chars, samples);
    return SCULL_OK;
}

static scull_status find_prompts(const sc_invocation *call, bool *are_prompts) {
    bool is_for_lines = sc_path_ends_with(call->given->output.path, ".jsonl"), reads_texts = false;
    if (is_for_lines) SC_TRY(sc_reads_whole_texts(call, &reads_texts));
    *are_prompts = is_for_lines && !reads_texts;
    return SCULL_OK;
}

scull_status sc_run_predict(const sc_invocation *call) {
    const sc_config *given = call->given;
    const sc_source_type *type = sc_source_type_of(call->host, given->model.name);
    SC_TRY(sc_require_option(call->host, given, SC_OPTION_DATA));
    SC_TRY(sc_require_option(call->host, given, SC_OPTION_OUT));
    bool are_prompts;
    SC_TRY(find_prompts(call, &are_prompts));
    if (given->train.shards && (are_prompts || !sc_is_run_folder(call->host, given->model.name)))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "--shard applies only to a run's predictions, and not to answers to "
                       "prompts; leave it out");
    if (are_prompts) return sc_answer_prompts(call);
    SC_TRY(sc_refuse_options(call->host, given, SC_GENERATION_OPTIONS,
                             "to a language model, with an --out that ends in .jsonl"));
    bool has_run = false;
    if (type->run_on_arrays && !sc_is_in_memory(given->data.path))
        SC_TRY(type->run_on_arrays(call->context, given, call->results, &has_run));
    return has_run ? SCULL_OK
                   : sc_with_setup(call, sc_request_trained_model(call, SC_PREDICTION), predict);
}

static scull_status serve(const sc_setup *s) {
    SC_TRY(need_same_run(s));
    return sc_has_sharded_tables(s->model) ? scull_serve_shards(s->model) : SCULL_OK;
}

/* A run that cannot be read is for the first replica to report. */
static bool is_sharded_run(const sc_invocation *call) {
    const char *folder = call->given->model.name;
    sc_stored_run run = sc_stored_run_empty(call->host);
    sc_schema schema = sc_schema_empty(call->host);
    bool is_so = sc_is_run_folder(call->host, folder) && !sc_read_run(folder, &run, &schema) &&
                 (call->given->train.shards || run.options.config.train.shards);
    sc_schema_free(&schema);
    sc_stored_run_free(&run);
    return is_so;
}

scull_status sc_serve_prediction(const sc_invocation *call) {
    bool are_prompts;
    if (!call->given->output.path || !is_sharded_run(call)) return SCULL_OK;
    SC_TRY(find_prompts(call, &are_prompts));
    return are_prompts ? SCULL_OK
                       : sc_with_setup(call, sc_request_trained_model(call, SC_PREDICTION), serve);
}
