/* preview.c: what the model will be fed for the first samples. It builds no graph. */
#include "formats/json.h"
#include "jobs/jobs.h"

#include <string.h>

static scull_status add_sample(const sc_setup *s, int64_t index) {
    sc_text *text = &s->results->text;
    json_t *json = json_object();
    sc_text_add(text, "%s-- sample %" PRId64 " of %" PRId64 "\n", index ? "\n" : "", index + 1,
                s->data->samples);
    scull_status status = s->task->type->preview(s->task, index, json, text);
    char *line = status ? NULL : sc_json_dump(s->host, json, JSON_REAL_PRECISION(9));
    if (line) sc_text_add(&s->results->lines, "%s%s", index ? "\n" : "", line);
    if (text->length && text->chars[text->length - 1] != '\n') sc_text_add(text, "\n");
    sc_free(s->host, line);
    json_decref(json);
    return status ? status : line ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status preview(const sc_setup *s) {
    int64_t count = s->config->preview.samples ? s->config->preview.samples : INT64_MAX;
    sc_schema_notice(s->schema);
    for (int64_t i = 0; i < sc_min(count, s->data->samples); i++) SC_TRY(add_sample(s, i));
    return SCULL_OK;
}

scull_status sc_run_preview(const sc_invocation *call) {
    SC_TRY(sc_require_option(call->host, call->given, SC_OPTION_DATA));
    sc_setup_request request = sc_request_trained_model(call, SC_TRAINING);
    if (request.run && !sc_is_run_folder(call->host, request.run) &&
        !strpbrk(request.run, SC_SEPARATORS))
        request.run = NULL; /* a mere name */
    request.stops_at_data = true;
    return sc_with_setup(call, request, preview);
}
