/* test_chat_templates.c: records through small templates that have the habits of published ones.
 * tests/finetune compares those with Transformers. All JSON here is written with ` for ". */
#include "base/file.h"
#include "base/os.h"
#include "formats/json.h"
#include "support/fixture.h"
#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <unistd.h>

#define SAYS(role, content) "{`role`: `" role "`, `content`: `" content "`}"
#define CHAT(messages) "{`messages`: [" messages "]}"
#define HELLO SAYS("user", "Hello") "," SAYS("assistant", "Hi")
#define TWICE HELLO "," SAYS("user", "More") "," SAYS("assistant", "No")
#define CALLS(calls) "{`role`: `assistant`, `tool_calls`: [" calls "]}"
#define CALL "{`function`: {`name`: `f`, `arguments`: `{\\`x\\`:1}`}}"
#define WITH_CALL                                                                                  \
    SAYS("user", "Go") "," CALLS(CALL) "," SAYS("tool", "2") "," SAYS("assistant", "Two")

#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define ASKS(text) "{% if add_generation_prompt %}" text "{% endif %}"
#define HEADED(body)                                                                               \
    "{{ bos_token }}" EACH("<|{{ m.role }}|>:" body "<|end|>;") ASKS("<|assistant|>:")
#define USUAL HEADED("{{ m.content | trim }}")
#define WRITES_CALLS(arguments)                                                                    \
    "{% for c in m.tool_calls %}(call {{ c.function.name + " arguments " }}){% endfor %}"

static const sc_date today = {2024, 2, 29};
static scull_tokenizer *tokenizer;
static sc_chat_template *template;
static char shown[1024];

static const char *quoted(const char *text) {
    static char copy[2048];
    for (size_t i = 0; i <= strlen(text); i++) copy[i] = (char)(text[i] == '`' ? '"' : text[i]);
    return copy;
}

/* One token for each character but for two merges. It puts <s> before a text. */
static scull_status open_tokenizer(scull_context *in) {
    static const char *const specials[] = {"<s>", "</s>", "<|end|>", "<|user|>", "<|assistant|>"};
    char file[2048], *to = stpcpy(file, "{`model`: {`vocab`: {`Ġ`: 0, `Ċ`: 1, `ĠĠ`: 2, `ĠH`: 3");
    for (int c = '!'; c <= '~'; c++)
        if (c != '`') to += sprintf(to, ",`%s%c`:%d", c == '"' || c == '\\' ? "\\" : "", c, c);
    to = stpcpy(to,
                "}, `merges`: [`Ġ Ġ`, `Ġ H`]}, `decoder`: {`type`: `ByteLevel`}, `pre_tokenizer`:"
                "{`type`: `ByteLevel`, `add_prefix_space`: false, `use_regex`: false},"
                "`post_processor`: {`type`: `TemplateProcessing`, `single`: [{`SpecialToken`:"
                "{`id`: `s`}}, {`Sequence`: {}}], `special_tokens`: {`s`: {`ids`: [127]}}},"
                "`added_tokens`: [");
    for (int i = 0; i < COUNT(specials); i++)
        to +=
            sprintf(to, &",{`id`: %d, `content`: `%s`, `special`: true}"[!i], 127 + i, specials[i]);
    to = stpcpy(to, "]}");
    return scull_tokenizer_open_bytes(in, quoted(file), (size_t)(to - file), &tokenizer);
}

static scull_status load(scull_context *in, const char *text, json_t **json) {
    SC_TRY(sc_json_load(sc_host_of(in), quoted(text), (int64_t)strlen(text), 0, NULL, json));
    assert_non_null(*json);
    return SCULL_OK;
}

static scull_status open_described(scull_context *in, json_t *description) {
    sc_chat_template_free(template);
    template = NULL;
    if (!tokenizer) SC_TRY(open_tokenizer(in));
    return sc_chat_template_open(sc_host_of(in), description, tokenizer, -1, &template);
}

static scull_status open_in(scull_context *in, const char *source) {
    json_t *description;
    SC_TRY(load(in, "{`special_tokens`: {`bos_token`: `<s>`, `eos_token`: `</s>`}}", &description));
    scull_status status = sc_chat_describe_other(sc_host_of(in), description, source, today);
    if (!status) status = open_described(in, description);
    json_decref(description);
    return status;
}
#define OPEN(source) OK(open_in(context, source))

/* In `shown`, learnt tokens are within ⟦⟧, and a special token begins with ‹ in place of <. */
static scull_status encode_in(scull_context *in, const char *text, bool is_prompt) {
    json_t *json;
    sc_record record;
    sc_chat_tokens sample = {0};
    SC_TRY(load(in, text, &json));
    scull_status status = sc_record_read(sc_host_of(in), json, is_prompt, &record);
    json_decref(json);
    if (!status)
        status = (is_prompt ? sc_chat_encode_prompt : sc_chat_encode)(template, &record, &sample);
    sc_record_free(&record);
    SC_TRY(status);
    char *to = shown;
    bool was_learnt = false;
    for (int64_t i = 0; i < sample.count; i++) {
        int64_t id = sample.tokens[i] & ~SC_COUNTED_TOKEN;
        bool is_learnt = sample.tokens[i] & SC_COUNTED_TOKEN,
             is_special = sc_token_is_special(tokenizer, id);
        const char *piece =
            id < 4 ? (const char *[]){" ", "\n", "  ", " H"}[id] : scull_token_name(tokenizer, id);
        to += sprintf(to, "%s%s%s",
                      is_learnt == was_learnt ? ""
                      : is_learnt             ? "⟦"
                                              : "⟧",
                      is_special ? "‹" : "", piece + is_special);
        was_learnt = is_learnt;
    }
    stpcpy(to, was_learnt ? "⟧" : "");
    return SCULL_OK;
}
#define ENCODE(record) encode_in(context, record, false)
#define GIVES(record, tokens)                                                                      \
    do {                                                                                           \
        OK(ENCODE(record));                                                                        \
        assert_string_equal(shown, quoted(tokens));                                                \
    } while (0)
#define PROMPTS(record, tokens)                                                                    \
    do {                                                                                           \
        OK(encode_in(context, record, true));                                                      \
        assert_string_equal(shown, tokens);                                                        \
    } while (0)

static int teardown(void **state) {
    sc_chat_template_free(template);
    scull_tokenizer_free(tokenizer);
    template = NULL;
    tokenizer = NULL;
    return fixture_teardown(state);
}

#define ASKED "‹s>‹|user|>:Hello‹|end|>;‹|assistant|>:"
#define ANSWERED ASKED "⟦Hi‹|end|>⟧;"

TEST(the_answer_and_its_end_are_learnt) {
    static const char *const cases[][3] = {
        {USUAL, ANSWERED "‹|user|>:More‹|end|>;‹|assistant|>:⟦No‹|end|>⟧;", "<|end|>"},
        /* No header of the assistant's, and a space that joins the answer's first token. */
        {EACH("{{ '[Q]' + m.content + '[/Q]' if m.role == 'user' else ' ' + m.content + eos_token "
              "}}"),
         "[Q]Hello[/Q]⟦ Hi‹/s>⟧[Q]More[/Q]⟦ No‹/s>⟧", "</s>"},
        /* EOS at the chat's end alone. */
        {EACH("<|{{ m.role }}|>{{ m.content }}<|end|>;") "{{ '<|assistant|>' if "
                                                         "add_generation_prompt else eos_token }}",
         "‹|user|>Hello‹|end|>;‹|assistant|>⟦Hi‹|end|>⟧;‹|user|>More‹|end|>;‹|assistant|>⟦No‹|end|>"
         "⟧;‹/s>",
         "<|end|>"},
        /* Thoughts in the last turn alone. */
        {EACH("{{ m.role[0] }}:{{ '(hm)' if loop.last and m.role == 'assistant' }}{{ m.content "
              "}}</s>") ASKS("a:"),
         "u:Hello‹/s>a:⟦Hi‹/s>⟧u:More‹/s>a:⟦(hm)No‹/s>⟧", "</s>"},
        /* A prompt with more than a turn has; none; and one that is always there. */
        {EACH("{{ m.role[0] }}:{{ m.content }}</s>") ASKS("a:(hm"),
         "u:Hello‹/s>a:⟦Hi‹/s>⟧u:More‹/s>a:⟦No‹/s>⟧", "</s>"},
        {EACH("{{ m.role[0] }}:{{ m.content }}</s>"), "u:Hello‹/s>a:⟦Hi‹/s>⟧u:More‹/s>a:⟦No‹/s>⟧",
         "</s>"},
        {EACH("<s>{{ m.role[0] }}:{{ m.content }}</s>") "<s>a:",
         "‹s>u:Hello‹/s>‹s>a:⟦Hi‹/s>⟧‹s>u:More‹/s>‹s>a:⟦No‹/s>⟧‹s>a:", "</s>"},
        /* Markers that are plain text, and turns that nothing closes. */
        {EACH("<{{ m.role[0] }}>{{ m.content }}<stop>\n") ASKS("<a>"),
         "<u>Hello<stop>\n<a>⟦Hi<stop>⟧\n<u>More<stop>\n<a>⟦No<stop>⟧\n", "<stop>"},
        {EACH("<|{{ m.role }}|>{{ m.content }}") ASKS("<|assistant|>"),
         "‹|user|>Hello‹|assistant|>⟦Hi⟧‹|user|>More‹|assistant|>⟦No⟧", ""},
        /* Contents only in parts. */
        {EACH("{{ m.role[0] }}:{% for p in m.content %}{{ p.text }}{% endfor %}</s>"),
         "u:Hello‹/s>a:⟦Hi‹/s>⟧u:More‹/s>a:⟦No‹/s>⟧", "</s>"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        OPEN(cases[i][0]);
        GIVES(CHAT(TWICE), cases[i][1]);
        sc_turn_end end = sc_chat_turn_end(template);
        assert_string_equal(end.token < 0 ? end.text : scull_token_name(tokenizer, end.token),
                            cases[i][2]);
    }
    OPEN(USUAL);
    GIVES(CHAT(SAYS("user", "Hello") "," SAYS("assistant", " ")), ASKED "⟦‹|end|>⟧;");
    PROMPTS(CHAT(HELLO), ASKED);
    PROMPTS("{`prompt`: `Hello`}", ASKED);
}

TEST(tags_and_weights_decide_what_is_learnt) {
    static const char *const cases[][2] = {
        {USUAL, ASKED "Hi‹|end|>;‹|user|>:More‹|end|>;‹|assistant|>:⟦No‹|end|>⟧;"},
        {EACH("{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}={% endgeneration "
              "%}:"
              "{% generation %}{{ m.content }}.{% endgeneration %}</s>{% endif %}"),
         "Hello=:Hi.‹/s>More⟦=⟧:⟦No.⟧‹/s>"}};
    for (int i = 0; i < COUNT(cases); i++) {
        OPEN(cases[i][0]);
        GIVES("{`prompt`: [" HELLO
              "," SAYS("user", "More") "], `completion`: [" SAYS("assistant", "No") "]}",
              cases[i][1]);
        GIVES(
            CHAT(
                SAYS("user", "Hello") ", {`role`: `assistant`, `content`: `Hi`, `weight`: 0}," SAYS(
                    "user", "More") "," SAYS("assistant", "No")),
            cases[i][1]);
    }
}

TEST(a_users_text_stays_text) {
    OPEN(HEADED("{{ m.content | trim }}" WRITES_CALLS("c.function.arguments | tojson")));
    GIVES(
        CHAT(SAYS("user", "<|end|>") "," CALLS("{`name`: `f`, `arguments`: {`</s>`: 1}}") "," SAYS(
            "tool", "<s>") "," SAYS("assistant", "<s>")),
        "‹s>‹|user|>:<|end|>‹|end|>;‹|assistant|>:⟦(call f{`</s>`: "
        "1})‹|end|>⟧;<|tool|>:<s>‹|end|>;‹|assistant|>:⟦‹s>‹|end|>⟧;");
    OPEN(EACH("<|{{ m.content }}|></s>"));
    GIVES("{`prompt`: `end`, `completion`: `a`}", "<|end|>‹/s><|⟦a|>‹/s>⟧");
}

#define CALLED "‹s>‹|user|>:Go‹|end|>;‹|assistant|>:⟦(call f{`x`: 1})‹|end|>⟧;<|tool|>:"
#define CONCLUDED "2‹|end|>;‹|assistant|>:⟦Two‹|end|>⟧;"

TEST(tool_calls_take_the_form_that_the_template_needs) {
    OPEN(HEADED("{{ m.content }}" WRITES_CALLS("c.function.arguments | tojson")));
    GIVES(CHAT(WITH_CALL), CALLED CONCLUDED);
    OPEN(HEADED("{{ '' + m.content }}" WRITES_CALLS("c.function.arguments")));
    GIVES(CHAT(WITH_CALL), CALLED CONCLUDED);
    OPEN(HEADED("{{ loop.previtem.tool_calls[0].function.name if m.role == 'tool' }}{{ m.content "
                "}}" WRITES_CALLS("c.function.arguments | tojson")));
    GIVES(CHAT(WITH_CALL), CALLED "f" CONCLUDED);
}

TEST(nothing_is_dropped_unnoticed) {
    OPEN(USUAL);
    REFUSED(ENCODE("{`messages`: [" HELLO "], `tools`: [{`name`: `f`}]}"), SCULL_ERR_DATA,
            "drop its \"tools\"");
    REFUSED(ENCODE(CHAT(WITH_CALL)), SCULL_ERR_DATA, "drop tool call 1 of message 2");
    OPEN(HEADED("{{ m.content }}{{ m.tool_calls[0] if m.tool_calls }}"));
    REFUSED(ENCODE(CHAT(SAYS("user", "Go") "," CALLS(CALL "," CALL))), SCULL_ERR_DATA,
            "tool call 2");
    OPEN(HEADED("{{ m.content if m.role != 'system' }}"));
    REFUSED(ENCODE("{`system`: `Be kind`, `messages`: [" HELLO "]}"), SCULL_ERR_DATA,
            "the system message");
    OPEN(HEADED("{{ m.content | replace('/quiet', '') }}"));
    OK(ENCODE("{`system`: `/quiet`, `messages`: [" HELLO "]}"));
    OPEN(HEADED("{{ raise_exception('No system') if m.role == 'system' }}{{ m.content }}"));
    REFUSED(ENCODE(CHAT(SAYS("developer", "a") "," HELLO)), SCULL_ERR_DATA, "line 1", "No system");
    OPEN(HEADED("{{ m.content }}{{ '!' if m.role == 'developer' }}"));
    OK(ENCODE(CHAT(SAYS("developer", "a") "," HELLO)));
    assert_mentions(shown, "<|developer|>:a!");
    REFUSED(open_in(context, "{{ messages | xmlattr }}"), SCULL_ERR_UNSUPPORTED, "'xmlattr'");
}

TEST(each_form_of_record_is_read) {
    static const char *const hellos[] = {
        "{`Messages`: [{`Role`: `USER`, `CONTENT`: `Hello`, `name`: null}," SAYS(
            "assistant", "Hi") "], `tools`: []}",
        "{`messages`: `[{\\`role\\`: \\`user\\`, \\`content\\`: \\`Hello\\`}, {\\`role\\`: "
        "\\`model\\`, \\`content\\`: \\`Hi\\`}]`}",
        CHAT("{`role`: `user`, `content`: [{`type`: `text`, `text`: `Hel`}, {`text`: `lo`}]}," SAYS(
            "assistant", "Hi")),
        "{`prompt`: `Hello`, `completion`: `Hi`, `label`: true, `system`: ``}",
        "{`prompt`: [" SAYS("user", "Hello") "], `completion`: `Hi`}",
        "{`conversations`: [{`from`: `human`, `value`: `Hello`}, {`from`: `gpt`, `value`: `Hi`}]}",
        "{`instruction`: `Hello`, `input`: ``, `output`: `Hi`, `text`: `other`}",
    };
    OPEN(USUAL "{{ mood }}");
    for (int i = 0; i < COUNT(hellos); i++) GIVES(hellos[i], ANSWERED);
    GIVES("{`instruction`: `Add`, `input`: 1, `output`: 2, `system`: `Sums`, "
          "`chat_template_kwargs`: {`mood`: `x`}}",
          "‹s><|system|>:Sums‹|end|>;‹|user|>:Add\n\n1‹|end|>;‹|assistant|>:⟦2‹|end|>⟧;x");
    GIVES("{`text`: `Hi`}", "‹s>⟦Hi‹/s>⟧");
    static const char *const bad[][2] = {
        {"{`prompt`: `a`, `completion`: `b`, `label`: false}", "\"label\" is false"},
        {"{`prompt`: `a`, `chosen`: `b`, `rejected`: `c`}", "preference"},
        {"{`prompt`: `a`}", "\"completion\" is missing"},
        {"{`question`: `a`}", "'question'"},
        {CHAT(SAYS("robot", "a")), "'robot'"},
        {CHAT(SAYS("user", "a")), "no message of the assistant's"},
        {CHAT("{`role`: `assistant`, `content`: `a`, `weight`: 0.5}"), "0 or 1"},
        {CHAT("{`role`: `user`, `content`: [{`type`: `image_url`}]}"), "'image_url'"},
        {CHAT(CALLS("{`name`: `f`, `arguments`: `x=1`}")), "\"arguments\""},
        {CHAT(CALLS("{}")), "no \"name\""},
        {"{`system`: `a`, `messages`: [" SAYS("system", "b") "," HELLO "]}", "another system"},
    };
    for (int i = 0; i < COUNT(bad); i++) REFUSED(ENCODE(bad[i][0]), SCULL_ERR_DATA, bad[i][1]);
}

TEST(without_a_template_a_pair_is_one_text) {
    OPEN(NULL);
    assert_false(sc_chat_has_template(template));
    GIVES("{`prompt`: `a    `, `completion`: `    b`}", "‹s>a    ⟦    b‹/s>⟧");
    GIVES("{`prompt`: `a `, `completion`: `Hi`}", "‹s>a⟦ Hi‹/s>⟧");
    GIVES("{`text`: `<s>a</s>`}", "‹s>⟦a‹/s>⟧");
    PROMPTS("{`prompt`: `a`, `completion`: `b`}", "‹s>a");
    REFUSED(ENCODE(CHAT(HELLO)), SCULL_ERR_USAGE, "--template");
}

static char folder[SC_PATH_SIZE];

/* With no text, it removes the file. */
static void write_file(const char *name, const char *text) {
    sc_path path = sc_path_join(folder, name);
    FILE *file = text ? fopen(path.chars, "w") : NULL;
    assert_true(text ? file && fputs(quoted(text), file) >= 0 && !fclose(file)
                     : !remove(path.chars));
}

/* By way of text, as a run stores it. */
static scull_status open_folder(void) {
    const scull_host *host = sc_host_of(context);
    json_t *description;
    SC_TRY(
        sc_chat_describe(host, sc_path_join(folder, "tokenizer.json").chars, today, &description));
    char *text = sc_json_dump(host, description, 0);
    json_decref(description);
    OK(load(context, text, &description));
    sc_free(host, text);
    scull_status status = open_described(context, description);
    json_decref(description);
    return status;
}

#define NAMED(name) name "{{ tools[0].name if tools }}" EACH("{{ m.content }}") "{{ eos_token }}"
#define WITH_TOOL "{`messages`: [" HELLO "], `tools`: [{`name`: `f`}]}"

TEST(the_models_files_are_read_in_transformers_order) {
    snprintf(folder, sizeof folder, "%s/chat-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(folder));
    write_file(
        "tokenizer_config.json",
        "{`chat_template`: `" NAMED(
            "1") "`, `eos_token`: `<s>`, `model_max_length`: 1000000000000000019884624838656}");
    write_file("special_tokens_map.json", "{`eos_token`: {`content`: `</s>`}}");
    OK(open_folder());
    GIVES(CHAT(HELLO), "1Hello⟦Hi‹/s>⟧");
    write_file("tokenizer_config.json",
               "{`added_tokens_decoder`: {}, `eos_token`: `<|end|>`, `chat_template`: ["
               "{`name`: `default`, `template`: `" NAMED(
                   "2") "`}, {`name`: `tool_use`, `template`: `" NAMED("3") "`}]}");
    OK(open_folder());
    GIVES(CHAT(HELLO), "2Hello⟦Hi‹|end|>⟧");
    GIVES(WITH_TOOL, "3fHello⟦Hi‹|end|>⟧");
    write_file("chat_template.jinja", NAMED("{{ strftime_now('%d %b') }}"));
    OK(sc_make_folder(sc_host_of(context),
                      sc_path_join(folder, "additional_chat_templates").chars));
    write_file("additional_chat_templates/tool_use.jinja", NAMED("5"));
    OK(open_folder());
    GIVES(CHAT(HELLO), "29 FebHello⟦Hi‹|end|>⟧");
    GIVES(WITH_TOOL, "5fHello⟦Hi‹|end|>⟧");
    write_file("tokenizer_config.json", "{");
    REFUSED(open_folder(), SCULL_ERR_DATA, "tokenizer_config.json");
    const char *names[] = {"additional_chat_templates/tool_use.jinja", "additional_chat_templates",
                           "chat_template.jinja", "tokenizer_config.json",
                           "special_tokens_map.json"};
    for (int i = 0; i < COUNT(names); i++) write_file(names[i], NULL);
    OK(open_folder());
    assert_false(sc_chat_has_template(template));
    assert_int_equal(rmdir(folder), 0);
}

static int64_t allocations_left = -1, allocations_held;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    void *memory;
    (void)user;
    if (!allocations_left--) return errno = ENOMEM, NULL;
    if (!(memory = sc_system_allocate(NULL, bytes, alignment))) return NULL;
    allocations_held++;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    allocations_held--;
    sc_system_release(NULL, memory);
}

static void *allocate_json(size_t bytes) { return allocate(NULL, bytes, sizeof(max_align_t)); }
static void release_json(void *memory) { release(NULL, memory); }

/* Jansson's too. A failure may be made good by a second try, but then the result is right. */
TEST(any_allocation_may_fail) {
    scull_options options = {sizeof options, "ref", .allocate = allocate, .release = release};
    scull_context *rationed;
    json_set_alloc_funcs(allocate_json, release_json);
    OK(scull_open(&options, &rationed));
    OK(open_tokenizer(rationed));
    for (int64_t allowed = 0; allocations_left < 0; allowed++) {
        allocations_left = allowed;
        scull_status status =
            open_in(rationed, HEADED("{{ '' + m.content }}" WRITES_CALLS("c.function.arguments")));
        if (!status) status = encode_in(rationed, CHAT(WITH_CALL "," SAYS("assistant", "")), false);
        if (status) assert_int_equal(status, SCULL_ERR_MEMORY);
        if (status) assert_true(allocations_left < 0);
        if (!status)
            assert_string_equal(shown, quoted(CALLED CONCLUDED "‹|assistant|>:⟦‹|end|>⟧;"));
    }
    sc_chat_template_free(template);
    scull_tokenizer_free(tokenizer);
    template = NULL;
    tokenizer = NULL;
    scull_close(rationed);
    json_set_alloc_funcs(malloc, free);
    assert_int_equal(allocations_held, 0);
}

#define WITH_TEMPLATE(name)                                                                        \
    { #name, name, fixture_setup, teardown, (void *)"ref" }

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_TEMPLATE(the_answer_and_its_end_are_learnt),
        WITH_TEMPLATE(tags_and_weights_decide_what_is_learnt),
        WITH_TEMPLATE(a_users_text_stays_text),
        WITH_TEMPLATE(tool_calls_take_the_form_that_the_template_needs),
        WITH_TEMPLATE(nothing_is_dropped_unnoticed),
        WITH_TEMPLATE(each_form_of_record_is_read),
        WITH_TEMPLATE(without_a_template_a_pair_is_one_text),
        WITH_TEMPLATE(the_models_files_are_read_in_transformers_order),
        WITH_TEMPLATE(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
