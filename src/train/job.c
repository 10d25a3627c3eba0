/* job.c: the public face of the commands. */
#include "base/os.h"
#include "comm/comm.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "runtime/context.h"
#include "train/outputs.h"
#include "train/session.h"

#include <math.h>

struct scull_job {
    scull_context *context;
    sc_command command;
    sc_settings given;
    json_t *results;
    char *json;
    sc_text text;
};

static scull_status (*const commands[])(sc_session *) = {
    [SC_TRAIN] = sc_run_train,     [SC_EVAL] = sc_run_eval,    [SC_PREDICT] = sc_run_predict,
    [SC_INSPECT] = sc_run_inspect, [SC_BENCH] = sc_run_bench,  [SC_GENERATE] = sc_run_generate,
    [SC_EXPORT] = sc_run_export,   [SC_REPORT] = sc_run_report};

scull_status scull_job_new(scull_context *context, const char *command, scull_job **job) {
    if (job) *job = NULL;
    if (!context) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of(context);
    int number = sc_index_in(SC_COMMAND_NAMES, command);
    if (!job) return sc_fail(host, SCULL_ERR_USAGE, "scull_job_new: job is NULL");
    if (number < 0)
        return sc_fail(host, SCULL_ERR_USAGE, "there is no command '%s'; give " SC_COMMAND_NAMES,
                       sc_printable_of(command ? command : "").chars);
    *job = sc_alloc(host, 1, sizeof **job);
    if (!*job) return SCULL_ERR_MEMORY;
    **job = (scull_job){context, (sc_command)number, .given.region.host = host, .text.host = host};
    return SCULL_OK;
}

static void forget_results(scull_job *job) {
    json_decref(job->results);
    sc_free(sc_host_of(job->context), job->json);
    sc_text_clear(&job->text);
    job->results = NULL;
    job->json = NULL;
}

void scull_job_free(scull_job *job) {
    if (!job) return;
    forget_results(job);
    sc_region_free(&job->given.region);
    sc_free(sc_host_of(job->context), job);
}

scull_status scull_job_set(scull_job *job, const char *name, const char *value) {
    if (!job) return SCULL_ERR_USAGE;
    sc_setting_id id;
    SC_TRY(sc_find_setting(sc_host_of(job->context), job->command, name ? name : "", &id));
    uint64_t mode = sc_float_mode_enter();
    scull_status status = sc_set(&job->given, id, value);
    sc_float_mode_leave(mode);
    return status;
}

void sc_add_result(sc_session *s, const char *name, json_t *value) {
    s->results_failed |= json_object_set_new(s->results, name, value) != 0;
}

bool sc_is_forked(const sc_session *s) { return s->process != sc_process_id(); }

scull_status sc_report_progress(sc_session *s, scull_progress progress) {
    progress.size = sizeof progress;
    bool goes_on = !s->options.progress || s->options.progress(s->options.user, &progress);
    if (sc_is_forked(s))
        return sc_fail(s->host, SCULL_ERR_USAGE, "a job goes on only in the process that began it");
    return goes_on ? sc_check_model_files(s)
                   : sc_fail(s->host, SCULL_ERR_CANCELLED, "stopped, as asked");
}

static void close_session(sc_session *s) {
    scull_model_free(s->model);
    scull_onnx_free(s->onnx);
    scull_tokenizer_free(s->chat.tokenizer);
    sc_dataset_free(&s->data);
    sc_dataset_free(&s->test_data);
    sc_schema_free(&s->schema);
    sc_region_free(&s->settings.region);
    sc_region_free(&s->stored.region);
}

static scull_status run_command(sc_command command, sc_session *s) {
    scull_context *context = s->context;
    bool is_shared = command == SC_TRAIN || command == SC_EVAL || command == SC_BENCH;
    s->replica = scull_replica_index(context);
    s->replicas = is_shared || command == SC_INSPECT ? scull_replica_count(context) : 1;
    if (s->replica && !is_shared) return SCULL_OK;
    scull_host host = context->host;
    if (s->replica) context->host.notice = NULL;
    sc_guard_open(s->guard);
    context->host.guard = s->guard;
    scull_status status = sc_guard_outputs(s->guard, s->host, command, &s->settings);
    if (!status) status = commands[command](s);
    /* Training has looked before each step, and needs the files no more. */
    if (!status && command != SC_TRAIN) status = sc_check_model_files(s);
    if (!status && command != SC_TRAIN) status = sc_arrays_check(&s->data.store, s->host);
    context->host.guard = host.guard;
    context->host.notice = host.notice;
    sc_guard_close(s->guard);
    return status;
}

static scull_status run_session(scull_job *job, scull_job_options options) {
    const scull_host *host = sc_host_of(job->context);
    sc_guard guard;
    sc_session s = {.context = job->context,
                    .host = host,
                    .guard = &guard,
                    .process = sc_process_id(),
                    .options = options,
                    .settings = job->given,
                    .stored.region.host = host,
                    .schema = sc_schema_empty(host),
                    .data.store = {.region.host = host, .is_data = true},
                    .test_data.store = {.region.host = host, .is_data = true},
                    .text = &job->text};
    s.settings.region = (sc_region){.host = host};
    s.results = job->results = json_object();

    scull_status status = run_command(job->command, &s);
    sc_comm_note_outcome(job->context->comm, status);
    close_session(&s);

    if (status == SCULL_OK || status == SCULL_ERR_CANCELLED) {
        bool is_whole = !s.results_failed && sc_text_chars(&job->text);
        job->json = sc_json_dump(host, is_whole ? s.results : NULL, JSON_REAL_PRECISION(15));
        if (job->json) return status;
        status = SCULL_ERR_MEMORY;
    }
    forget_results(job);
    return status;
}

typedef struct caller {
    scull_job_options options;
    uint64_t float_mode;
} caller;

static bool call_back(void *user, const scull_progress *progress) {
    caller *c = user;
    sc_float_mode_leave(c->float_mode);
    bool goes_on = c->options.progress(c->options.user, progress);
    c->float_mode = sc_float_mode_enter();
    return goes_on;
}

scull_status scull_job_run(scull_job *job, const scull_job_options *options) {
    if (!job) return SCULL_ERR_USAGE;
    caller c;
    forget_results(job);
    SC_TRY(sc_read_sized(sc_host_of(job->context), "scull_job_options", &c.options,
                         sizeof c.options, options));
    scull_job_options ours = c.options;
    if (ours.progress) ours.progress = call_back, ours.user = &c;
    c.float_mode = sc_float_mode_enter(); /* the data's statistics reach the weights */
    scull_status status = run_session(job, ours);
    sc_float_mode_leave(c.float_mode);
    return status;
}

const char *scull_job_json(const scull_job *job) { return job && job->json ? job->json : ""; }

const char *scull_job_text(const scull_job *job) {
    return job && job->json ? sc_text_chars(&job->text) : "";
}

double scull_job_number(const scull_job *job, const char *name) {
    const json_t *value = job && name ? json_object_get(job->results, name) : NULL;
    return json_is_number(value) ? json_number_value(value) : NAN;
}
