/* answer_prompts.c: `predict` with a language model: each record of a file, with its answer. */
#include "data/record_file.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "run/decoding.h"

#include <math.h>
#include <string.h>

typedef struct answering {
    const sc_setup *setup;
    sc_generator generator;
    sc_blob text;    /* of the record in hand */
    json_t *waiting; /* for each record of the batch, its line up to the answer */
    sc_writer out;
    scull_progress progress;
    int64_t prompts, answered, cut;
} answering;

/* A bad record is found before any time is spent on the others. */
static scull_status check_prompt(void *user, json_t *record) {
    answering *job = user;
    job->prompts++;
    SC_TRY(sc_answer_start(job->generator.answers, record, false));
    return sc_check_prompt(job->generator.answers);
}

/* A record keeps its own text, since a parser would change numbers that C cannot hold. */
static scull_status start_line(answering *job, const json_t *record) {
    const scull_host *host = job->setup->host;
    char *row = job->text.size ? NULL : sc_json_dump(host, record, 0);
    if (!job->text.size && !row) return SCULL_ERR_MEMORY;
    sc_text line = {.host = host};
    sc_text_add(&line, "{");
    sc_json_copy_members(&line, row ? row : job->text.data,
                         row ? (int64_t)strlen(row) : job->text.size, "prediction|finish_reason");
    bool failed = json_array_append_new(job->waiting, json_string_nocheck(sc_text_chars(&line)));
    sc_text_clear(&line);
    sc_free(host, row);
    return failed ? sc_json_out_of_memory(host) : SCULL_OK;
}

static scull_status end_line(answering *job, const char *start, const sc_answer *a) {
    const scull_host *host = job->setup->host;
    json_t *answer = json_pack("{s:s, s:s}", "prediction", sc_text_chars(&a->text), "finish_reason",
                               sc_finish_reason(a));
    char *members = sc_json_dump(host, answer, 0);
    json_decref(answer);
    if (!members) return SCULL_ERR_MEMORY;
    sc_writer_put_text(&job->out, start);
    sc_writer_put_text(&job->out, members + 1);
    sc_writer_put_text(&job->out, "\n");
    sc_free(host, members);
    job->answered++;
    job->cut += a->finish != SC_STOPPED;
    return job->out.status;
}

static scull_status answer_batch(answering *job) {
    sc_generator *g = &job->generator;
    size_t count = json_array_size(job->waiting);
    scull_status status = SCULL_OK;
    job->progress.items = 0;
    while (!status && sc_is_generating(g)) {
        status = sc_report_progress(job->setup, job->progress);
        if (!status) status = sc_generate_tokens(g);
    }
    if (status != SCULL_ERR_CANCELLED) SC_TRY(status);
    for (size_t i = 0; i < count && g->answers[i].finish; i++)
        SC_TRY(end_line(job, json_string_value(json_array_get(job->waiting, i)), &g->answers[i]));
    SC_TRY(status);
    json_array_clear(job->waiting);
    job->progress.done++;
    job->progress.items = (int64_t)count;
    return sc_report_progress(job->setup, job->progress);
}

static scull_status add_prompt(void *user, json_t *record) {
    answering *job = user;
    int64_t place = (int64_t)json_array_size(job->waiting), batch_size = job->generator.batch_size;
    sc_answer *a = &job->generator.answers[place];
    a->number = (uint32_t)(job->progress.done * batch_size + place);
    SC_TRY(sc_answer_start(a, record, false));
    SC_TRY(start_line(job, record));
    return place + 1 == batch_size ? answer_batch(job) : SCULL_OK;
}

/* Under a name of its own, so that nobody takes it for the whole, and that it replaces nothing. */
static scull_status keep_finished(answering *job) {
    const scull_host *host = job->setup->host;
    const char *out = job->setup->config->output.path;
    int stem = (int)(strlen(out) - strlen(".jsonl"));
    sc_path path = sc_path_format("%.*s.interrupted.jsonl", stem, out);
    for (int number = 2; sc_file_exists(host, path.chars); number++)
        path = sc_path_format("%.*s.interrupted-%d.jsonl", stem, out, number);
    SC_TRY(sc_writer_commit_as(&job->out, path.chars));
    sc_notice(host, "%s has the answers to the first %" PRId64 " of the %" PRId64 " prompts",
              path.chars, job->answered, job->prompts);
    return SCULL_ERR_CANCELLED;
}

static scull_status answer_all(answering *job, sc_record_file *file) {
    const sc_setup *s = job->setup;
    SC_TRY(sc_record_file_open(file));
    if (file->layout == SC_ONE_TEXT)
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "%s: it is plain text; give JSON Lines, or a table, with a \"prompt\" or "
                       "\"messages\" for each",
                       file->path);
    SC_TRY(sc_read_records(file, check_prompt, job));
    if (!job->prompts) return sc_fail(s->host, SCULL_ERR_DATA, "%s: it has no prompts", file->path);
    if (job->prompts < job->generator.batch_size) {
        sc_generator_close(&job->generator);
        SC_TRY(sc_generator_open(&job->generator, s, job->prompts));
    }
    job->progress.total = sc_ceil_div(job->prompts, job->generator.batch_size);
    sc_writer_replace(&job->out, s->host, s->config->output.path);
    SC_TRY(job->out.status);
    scull_status status = sc_read_records_again(file, add_prompt, job, &job->text);
    if (!status && json_array_size(job->waiting)) status = answer_batch(job);
    if (status == SCULL_ERR_CANCELLED && job->answered) return keep_finished(job);
    SC_TRY(status);
    return sc_writer_commit(&job->out, NULL);
}

static scull_status answer_prompts(const sc_setup *s) {
    const sc_config *given = s->call->given;
    sc_record_file file = {s->host, given->data.path, .encoding = given->data.encoding};
    answering job = {s, .waiting = json_array(), .progress = {.phase = "predict", .loss = NAN}};
    scull_status status = sc_generator_open(&job.generator, s, s->config->train.batch_size);
    if (!status) status = answer_all(&job, &file);
    sc_generator_close(&job.generator);
    sc_writer_close(&job.out);
    sc_record_file_close(&file);
    json_decref(job.waiting);
    SC_TRY(status);
    if (job.cut && s->task->end_token_count)
        sc_notice(s->host, "%" PRId64 " of the answers are cut; --tokens allows more", job.cut);
    sc_add_result(s->results, "items", json_integer(job.prompts));
    sc_add_result(s->results, "cut", json_integer(job.cut));
    sc_text_add(&s->results->text, "%s: answers to %" PRId64 " prompt%s\n",
                sc_printable_path(s->config->output.path).chars, job.prompts,
                job.prompts == 1 ? "" : "s");
    return SCULL_OK;
}

/* The prompts are read as they are answered, and are no data set. */
scull_status sc_answer_prompts(const sc_invocation *call) {
    SC_TRY(sc_refuse_options(call->host, call->given, SC_TABLE_OPTIONS | SC_IMAGE_OPTIONS,
                             "to a classifier or a regression"));
    sc_draft draft = sc_draft_of(call->host, call->given);
    sc_unset_option(&draft, SC_OPTION_DATA);
    sc_setup_request request = sc_request_trained_model(call, SC_GENERATION);
    request.options = &draft.config;
    return sc_with_setup(call, request, answer_prompts);
}
