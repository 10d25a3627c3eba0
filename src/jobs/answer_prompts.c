/* answer_prompts.c: `predict` with a language model: each record of a file, with its answer. */
#include "data/record_file.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "run/decoding.h"

#include <math.h>

typedef struct answering {
    const sc_setup *setup;
    sc_generator generator;
    json_t *waiting; /* the records of the batch in hand */
    sc_writer out;
    scull_progress progress;
    int64_t prompts, cut;
} answering;

/* A bad record is found before any time is spent on the others. */
static scull_status check_prompt(void *user, json_t *record) {
    answering *job = user;
    job->prompts++;
    SC_TRY(sc_answer_start(job->generator.answers, record, false));
    return sc_check_prompt(job->generator.answers);
}

static scull_status write_answer(answering *job, json_t *record, const sc_answer *a) {
    const scull_host *host = job->setup->host;
    bool failed = json_object_set_new(record, "prediction", json_string(sc_text_chars(&a->text))) ||
                  json_object_set_new(record, "finish_reason", json_string(sc_finish_reason(a)));
    char *line = sc_json_dump(host, failed ? NULL : record, 0);
    if (!line) return SCULL_ERR_MEMORY;
    sc_writer_put_text(&job->out, line);
    sc_writer_put_text(&job->out, "\n");
    sc_free(host, line);
    job->cut += a->finish != SC_STOPPED;
    return job->out.status;
}

static scull_status answer_batch(answering *job) {
    sc_generator *g = &job->generator;
    size_t count = json_array_size(job->waiting);
    job->progress.items = 0;
    while (sc_is_generating(g)) {
        SC_TRY(sc_report_progress(job->setup, job->progress));
        SC_TRY(sc_generate_tokens(g));
    }
    for (size_t i = 0; i < count; i++)
        SC_TRY(write_answer(job, json_array_get(job->waiting, i), &g->answers[i]));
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
    if (json_array_append(job->waiting, record)) return sc_json_out_of_memory(job->setup->host);
    return place + 1 == batch_size ? answer_batch(job) : SCULL_OK;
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
    SC_TRY(sc_read_records(file, add_prompt, job));
    if (json_array_size(job->waiting)) SC_TRY(answer_batch(job));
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
