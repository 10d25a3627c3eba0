/* templates.c: chat templates, and the records that go through them. */
#include "formats/json.h"
#include "fuzz/fuzz.h"
#include "text/chat_template.h"

#include <string.h>
#include <utf8proc.h>

enum { MOST_STEPS = 20000, END = 5, IDS = 6 };

static const sc_date today = {2024, 2, 29};

static void check_output(const sc_jinja_output *o) {
    int64_t at = 0;
    for (int64_t i = 0; i < o->run_count; at = o->runs[i++].end)
        require(o->runs[i].end > at && o->runs[i].origin <= 1, "a run is empty, or from nowhere");
    require(at == o->size, "the runs do not cover the text");
    int32_t code;
    for (int64_t i = 0, size; i < o->size; i += size) {
        size = utf8proc_iterate((const utf8proc_uint8_t *)o->text + i, o->size - i, &code);
        require(size > 0, "the text is not UTF-8");
    }
}

/* A template, then perhaps the JSON that it sees as `x`. */
scull_status fuzz_jinja(const fuzz_case *c) {
    sc_region region = {.host = sc_host_of(c->context)};
    json_t *json = NULL;
    if (c->part_count > 1)
        SC_TRY(sc_json_load(region.host, c->parts[1].data, c->parts[1].size, JSON_ALLOW_NUL, NULL,
                            &json));
    sc_jinja_input input = {&(sc_jinja_variable){"x", json, 1, NULL}, 1, today, MOST_STEPS};
    const sc_jinja *template;
    sc_jinja_output output;
    scull_status status =
        sc_jinja_compile(&region, "template", c->parts[0].data, c->parts[0].size, &template);
    if (!status) status = sc_jinja_render(template, &input, &region, &output);
    if (!status) check_output(&output);
    json_decref(json);
    sc_region_free(&region);
    return status;
}

static const char tokenizer_file[] =
    "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2, \"?\": 3}, \"merges\": [\"a b\"],"
    "\"unk_token\": \"?\", \"fuse_unk\": true}, \"pre_tokenizer\": {\"type\": \"ByteLevel\"},"
    "\"added_tokens\": [{\"id\": 4, \"content\": \"<s>\", \"special\": true},"
    "{\"id\": 5, \"content\": \"</s>\", \"special\": true}]}";

static const char usual_template[] =
    "{{ tools | tojson if tools }}{% for m in messages %}<s>{{ m.role }}\n{{ m.thinking }}"
    "{{ m.content | trim }}{{ m.tool_calls | tojson if m.tool_calls }}</s>{% endfor %}"
    "{{ '<s>assistant\\n' if add_generation_prompt }}";

static scull_status encode(const fuzz_case *c, sc_chat_template *template, json_t *json,
                           bool is_prompt) {
    sc_record record;
    sc_chat_tokens sample = {0};
    scull_status status = sc_record_read(sc_host_of(c->context), json, is_prompt, &record);
    if (!status)
        status = (is_prompt ? sc_chat_encode_prompt : sc_chat_encode)(template, &record, &sample);
    sc_record_free(&record);
    SC_TRY(checked(c, status));
    bool learns = false;
    for (int64_t i = 0; i < sample.count; i++) {
        require((sample.tokens[i] & ~SC_COUNTED_TOKEN) < IDS, "an id is out of range");
        learns |= sample.tokens[i] >= SC_COUNTED_TOKEN;
    }
    require(learns != is_prompt, "a sample has nothing to learn, or a prompt has something");
    return SCULL_OK;
}

/* As `predict` writes a record again. */
static void copy_members(const scull_host *host, const char *text, int64_t size) {
    json_error_t error;
    json_t *json = NULL, *again = NULL;
    sc_text copy = {.host = host};
    if (!sc_json_load_first(host, text, size, &error, &json) && json_is_object(json) &&
        *text == '{') {
        sc_text_add(&copy, "{");
        sc_json_copy_members(&copy, text, error.position, "prediction");
        sc_text_add(&copy, "\"prediction\": 0}");
        if (!copy.failed && !json_object_set_new(json, "prediction", json_integer(0)) &&
            !sc_json_load_first(host, copy.chars, copy.length, &error, &again))
            require(json_equal(json, again), "a record's copy differs from it");
    }
    json_decref(json);
    json_decref(again);
    sc_text_clear(&copy);
}

/* A record, then perhaps a tokenizer_config.json with another template. */
scull_status fuzz_records(const fuzz_case *c) {
    const scull_host *host = sc_host_of(c->context);
    scull_tokenizer *tokenizer;
    sc_chat_template *template = NULL;
    json_t *description = NULL, *json = NULL;
    SC_TRY(scull_tokenizer_open_bytes(c->context, tokenizer_file, sizeof tokenizer_file - 1,
                                      &tokenizer));
    copy_members(host, c->parts[0].data, c->parts[0].size);
    if (c->part_count > 1) file_of_part(c, 1, "tokenizer_config.json");
    scull_status status = sc_chat_describe(host, sc_path_join(c->folder, "tokenizer.json").chars,
                                           today, &description);
    if (!status && c->part_count == 1)
        status = sc_chat_describe_other(host, description, usual_template, today);
    if (!status) status = sc_chat_template_open(host, description, tokenizer, END, &template);
    if (!status)
        status =
            sc_json_load(host, c->parts[0].data, c->parts[0].size, JSON_ALLOW_NUL, NULL, &json);
    if (!status) {
        encode(c, template, json, true);
        status = encode(c, template, json, false);
    }
    json_decref(json);
    json_decref(description);
    sc_chat_template_free(template);
    scull_tokenizer_free(tokenizer);
    return status;
}
