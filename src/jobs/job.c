/* job.c: the public face of the commands. */
#include "base/list.h"
#include "base/os.h"
#include "comm/comm.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "jobs/own_data.h"
#include "runtime/context.h"

#include <math.h>

struct scull_job {
    scull_context *context;
    sc_command command;
    sc_draft given;
    sc_results results;
    scull_data own[2]; /* for the options of own_options */
    sc_graph_builder builder;
    char *json; /* of those, once the job has run */
};

static scull_status (*const commands[])(const sc_invocation *) = {
    [SC_TRAIN] = sc_run_train,     [SC_EVAL] = sc_run_eval,     [SC_PREDICT] = sc_run_predict,
    [SC_INSPECT] = sc_run_inspect, [SC_BENCH] = sc_run_bench,   [SC_GENERATE] = sc_run_generate,
    [SC_EXPORT] = sc_run_export,   [SC_REPORT] = sc_run_report, [SC_PREVIEW] = sc_run_preview,
    [SC_CHAT] = sc_run_chat};

static const struct {
    sc_option_id id;
    const char *text;
} own_options[] = {{SC_OPTION_DATA, SC_DATA_IN_MEMORY}, {SC_OPTION_TEST, SC_TEST_IN_MEMORY}};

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
    **job = (scull_job){context, (sc_command)number, sc_draft_empty(host),
                        .results = {.text.host = host, .lines.host = host}};
    return SCULL_OK;
}

static void forget_results(scull_job *job) {
    json_decref(job->results.json);
    sc_free(sc_host_of(job->context), job->json);
    sc_text_clear(&job->results.text);
    sc_text_clear(&job->results.lines);
    job->results.json = NULL;
    job->results.failed = false;
    job->json = NULL;
}

void scull_job_free(scull_job *job) {
    if (!job) return;
    forget_results(job);
    sc_draft_free(&job->given);
    sc_free(sc_host_of(job->context), job);
}

scull_status scull_job_set(scull_job *job, const char *name, const char *value) {
    if (!job) return SCULL_ERR_USAGE;
    sc_option_id id;
    SC_TRY(sc_find_option(sc_host_of(job->context), job->command, name ? name : "", &id));
    uint64_t mode = sc_float_mode_enter();
    scull_status status = sc_set_option(&job->given, id, value);
    sc_float_mode_leave(mode);
    return status;
}

scull_status scull_job_set_data(scull_job *job, const char *name, const scull_data *data) {
    if (!job) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of(job->context);
    int which = sc_index_in("data|test", name);
    if (which < 0 || !data)
        return sc_fail(host, SCULL_ERR_USAGE, "job_set_data: give data, for \"data\" or \"test\"");
    scull_data ours;
    SC_TRY(sc_read_sized(host, "scull_data", &ours, sizeof ours, data));
    SC_TRY(scull_job_set(job, name, own_options[which].text));
    ours.size = sizeof ours;
    job->own[which] = ours;
    return SCULL_OK;
}

scull_status scull_job_set_graph(scull_job *job, scull_value *(*build)(void *user, scull_graph *g),
                                 void *user) {
    if (!job) return SCULL_ERR_USAGE;
    if (!build)
        return sc_fail(sc_host_of(job->context), SCULL_ERR_USAGE, "job_set_graph: `build` is NULL");
    job->builder = (sc_graph_builder){build, user};
    return job->given.config.model.name ? SCULL_OK : scull_job_set(job, "model", SC_OWN_GRAPH);
}

static scull_status run_command(sc_invocation *call) {
    scull_context *context = call->context;
    sc_command command = call->command;
    bool is_shared = command == SC_TRAIN || command == SC_EVAL || command == SC_BENCH;
    call->replica = scull_replica_index(context);
    call->replicas = is_shared || command == SC_INSPECT ? scull_replica_count(context) : 1;
    bool only_serves = call->replica && command == SC_PREDICT;
    if (call->replica && !is_shared && !only_serves) return SCULL_OK;
    scull_host host = context->host;
    struct sc_comm *comm = context->comm;
    if (command == SC_REPORT) context->comm = NULL; /* it times a step, with no other replica */
    if (call->replica) context->host.notice = NULL;
    sc_guard_open(call->guard);
    context->host.guard = call->guard;
    scull_status status = only_serves ? sc_serve_prediction(call) : sc_guard_outputs(call);
    if (!status && !only_serves) status = commands[command](call);
    context->comm = comm;
    context->host.guard = host.guard;
    context->host.notice = host.notice;
    sc_guard_close(call->guard);
    return status;
}

static scull_status invoke(scull_job *job, scull_job_options options, sc_graph_builder builder,
                           const sc_arrays *own) {
    const scull_host *host = sc_host_of(job->context);
    sc_guard guard;
    sc_invocation call = {job->command,
                          &job->given.config,
                          job->context,
                          host,
                          &guard,
                          sc_process_id(),
                          options,
                          .results = &job->results,
                          .data = own[0].count ? &own[0] : NULL,
                          .test = own[1].count ? &own[1] : NULL,
                          .builder = builder};
    job->results.json = json_object();
    scull_status status = run_command(&call);
    sc_comm_note_outcome(job->context->comm, status);

    if (status == SCULL_OK || status == SCULL_ERR_CANCELLED) {
        bool is_whole =
            !job->results.failed && !job->results.lines.failed && sc_text_chars(&job->results.text);
        job->json =
            sc_json_dump(host, is_whole ? job->results.json : NULL, JSON_REAL_PRECISION(15));
        if (job->json) return status;
        status = SCULL_ERR_MEMORY;
    }
    forget_results(job);
    return status;
}

typedef struct caller {
    scull_job_options options;
    sc_graph_builder builder;
    uint64_t float_mode;
} caller;

static bool call_back(void *user, const scull_progress *progress) {
    caller *c = user;
    sc_float_mode_leave(c->float_mode);
    bool goes_on = c->options.progress(c->options.user, progress);
    c->float_mode = sc_float_mode_enter();
    return goes_on;
}

static const char *ask_for_message(void *user) {
    caller *c = user;
    sc_float_mode_leave(c->float_mode);
    const char *message = c->options.next_message(c->options.user);
    c->float_mode = sc_float_mode_enter();
    return message;
}

static scull_value *build_graph(void *user, scull_graph *g) {
    caller *c = user;
    sc_float_mode_leave(c->float_mode);
    scull_value *output = c->builder.build(c->builder.user, g);
    c->float_mode = sc_float_mode_enter();
    return output;
}

/* A setting may have been given a file since. */
static scull_status take_own_data(const scull_job *job, sc_arrays *own) {
    for (int i = 0; i < SC_COUNT(own_options); i++)
        if (job->own[i].size && sc_is_in_memory(job->given.config.text[own_options[i].id]))
            SC_TRY(sc_take_own_data(&job->own[i], own_options[i].text, &own[i]));
    return SCULL_OK;
}

scull_status scull_job_run(scull_job *job, const scull_job_options *options) {
    if (!job) return SCULL_ERR_USAGE;
    caller c = {.builder = job->builder};
    forget_results(job);
    SC_TRY(sc_read_sized(sc_host_of(job->context), "scull_job_options", &c.options,
                         sizeof c.options, options));
    scull_job_options ours = c.options;
    ours.user = &c;
    if (ours.progress) ours.progress = call_back;
    if (ours.next_message) ours.next_message = ask_for_message;
    sc_graph_builder builder = {job->builder.build ? build_graph : NULL, &c};
    sc_arrays none = {.region.host = sc_host_of(job->context)}, own[] = {none, none};
    scull_status status = take_own_data(job, own);
    c.float_mode = sc_float_mode_enter(); /* the data's statistics reach the weights */
    if (status)
        sc_comm_note_outcome(job->context->comm, status);
    else
        status = invoke(job, ours, builder, own);
    sc_float_mode_leave(c.float_mode);
    for (int i = 0; i < SC_COUNT(own); i++) sc_arrays_free(&own[i]);
    return status;
}

const char *scull_job_json(const scull_job *job) {
    if (!job || !job->json) return "";
    return job->results.lines.length ? job->results.lines.chars : job->json;
}

const char *scull_job_text(const scull_job *job) {
    return job && job->json ? sc_text_chars(&job->results.text) : "";
}

double scull_job_number(const scull_job *job, const char *name) {
    const json_t *value = job && name ? json_object_get(job->results.json, name) : NULL;
    return json_is_number(value) ? json_number_value(value) : NAN;
}
