/* chat_driver.c: for test_chat_templates.py. Each line in and each line out is a JSON object.
 *
 *     chat_driver TOKENIZER.json   records, to {"ids", "learnt", "end"} or {"error"}
 *     chat_driver                  {"template", "variables"}, to {"text"} or {"error"} */
#include "text/chat_template.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static scull_context *context;

static sc_date today(void) {
    struct tm now;
    localtime_r(&(time_t){time(NULL)}, &now);
    return (sc_date){now.tm_year + 1900, now.tm_mon + 1, now.tm_mday};
}

static scull_status render(json_t *line, json_t *answer) {
    sc_region region = {.host = sc_host_of(context)};
    sc_jinja_variable variables[32];
    sc_jinja_input input = {variables, .today = today()};
    const char *name;
    json_t *value, *source = json_object_get(line, "template");
    json_object_foreach(json_object_get(line, "variables"), name, value) {
        if (input.variable_count < SC_COUNT(variables))
            variables[input.variable_count++] = (sc_jinja_variable){name, value, 1, NULL};
    }
    const sc_jinja *template;
    sc_jinja_output output;
    scull_status status = sc_jinja_compile(&region, "template", json_string_value(source),
                                           (int64_t)json_string_length(source), &template);
    if (!status) status = sc_jinja_render(template, &input, &region, &output);
    if (!status)
        json_object_set_new(answer, "text", json_stringn(output.text, (size_t)output.size));
    sc_region_free(&region);
    return status;
}

static scull_status encode(sc_chat_template *template, json_t *line, json_t *answer) {
    bool is_prompt = json_is_true(json_object_get(line, "is_prompt"));
    sc_record record;
    sc_chat_tokens sample = {0};
    scull_status status = sc_record_read(sc_host_of(context), line, is_prompt, &record);
    if (!status)
        status = (is_prompt ? sc_chat_encode_prompt : sc_chat_encode)(template, &record, &sample);
    sc_record_free(&record);
    json_t *ids = json_array(), *learnt = json_array();
    for (int64_t i = 0; i < sample.count; i++) {
        json_array_append_new(ids, json_integer(sample.tokens[i] & ~SC_COUNTED_TOKEN));
        json_array_append_new(learnt, json_integer(sample.tokens[i] >= SC_COUNTED_TOKEN));
    }
    json_object_set_new(answer, "ids", ids);
    json_object_set_new(answer, "learnt", learnt);
    json_object_set_new(answer, "end", json_integer(sc_chat_turn_end(template).token));
    return status;
}

int main(int argc, char **argv) {
    scull_tokenizer *tokenizer = NULL;
    sc_chat_template *template = NULL;
    json_t *description = NULL;
    if (scull_open(&(scull_options){sizeof(scull_options), .device = "ref"}, &context)) return 1;
    const scull_host *host = sc_host_of(context);
    if (argc > 1 && !scull_tokenizer_open(context, argv[1], &tokenizer) &&
        !sc_chat_describe(host, argv[1], today(), &description))
        sc_chat_template_open(host, description, tokenizer, -1, &template);
    for (json_t *line; (line = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        json_t *answer = json_object();
        scull_status status = argc == 1  ? render(line, answer)
                              : template ? encode(template, line, answer)
                                         : SCULL_ERR_DATA;
        if (status) json_object_set_new(answer, "error", json_string(scull_error(context)));
        json_dumpf(answer, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(answer);
        json_decref(line);
    }
    json_decref(description);
    sc_chat_template_free(template);
    scull_tokenizer_free(tokenizer);
    scull_close(context);
    return 0;
}
