/* chat_format.c: a language model's template, its end tokens and its defaults for sampling. They
 * come from the files that are published with it when a run begins, and from the run after that. */
#include "base/number.h"
#include "base/os.h"
#include "data/utf8_file.h"
#include "formats/quote.h"
#include "sources/gguf/gguf.h"
#include "sources/hf/generation.h"
#include "sources/published.h"
#include "tasks/tasks.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

static sc_date today(void) {
    sc_date date;
    sc_local_date(&date.year, &date.month, &date.day);
    return date;
}

/* ---- The description ---- */

/* The whole file, or with `key` that member of it. */
static scull_status add_published(const sc_task *task, const char *name, const char *key,
                                  json_t *description) {
    const char *places[] = {task->source->signature.published, task->config->language.tokenizer};
    json_t *json = NULL;
    sc_path path;
    for (int i = 0; i < SC_COUNT(places) && !json; i++)
        SC_TRY(sc_read_json_beside(task->host, places[i], name, &path, &json));
    json_t *value = key ? json_object_get(json, key) : json;
    bool failed = value && json_object_set(description, key ? key : SC_GENERATION_KEY, value);
    json_decref(json);
    return failed ? sc_json_out_of_memory(task->host) : SCULL_OK;
}

static scull_status describe(const sc_task *task, sc_schema *schema) {
    const char *exported = task->source->signature.chat;
    if (exported) {
        SC_TRY(
            sc_json_load(task->host, exported, (int64_t)strlen(exported), 0, NULL, &schema->chat));
        if (json_is_object(schema->chat)) return SCULL_OK;
        return sc_fail(task->host, SCULL_ERR_DATA,
                       "%s: its chat template is damaged; export the model again",
                       task->source->signature.name);
    }
    SC_TRY(sc_chat_describe(task->host, task->config->language.tokenizer, today(), &schema->chat));
    if (task->source->uses_run) return SCULL_OK; /* of version 1, which had no more than that */
    if (sc_is_gguf(task->host, task->config->language.tokenizer))
        return sc_gguf_read_generation(task->host, task->config->language.tokenizer, schema->chat);
    SC_TRY(add_published(task, "generation_config.json", NULL, schema->chat));
    return add_published(task, "config.json", SC_END_IDS_KEY, schema->chat);
}

static scull_status read_template(const sc_task *task, const char *path, json_t *description) {
    sc_blob file;
    SC_TRY(sc_read_as_utf8(task->host, path, NULL, &file));
    const char *source =
        sc_region_format(&task->chat->region, "%.*s",
                         (int)sc_min(file.size, SC_JINJA_LONGEST_SOURCE + 1), file.data);
    sc_blob_free(task->host, &file);
    json_object_del(description, SC_PLAIN_PAIRS);
    return source ? sc_chat_describe_other(task->host, description, source, today())
                  : SCULL_ERR_MEMORY;
}

/* ---- End tokens ---- */

static bool is_token(const sc_task *task, const char *name) {
    return name && scull_token_id(task->chat->tokenizer, name) >= 0;
}

/* listed: the first that the model's configs give; or NULL. */
static scull_status choose_end(sc_task *task, sc_draft *draft, const json_t *description,
                               const char *listed) {
    const json_t *own =
        json_object_get(json_object_get(description, "special_tokens"), "eos_token");
    const char *const names[] = {task->chat->format.is_chatml ? SC_CHATML_END : NULL,
                                 json_string_value(own),
                                 listed,
                                 "<|endoftext|>",
                                 "<|end_of_text|>",
                                 "</s>"};
    for (int i = 0; i < SC_COUNT(names); i++)
        if (is_token(task, names[i]))
            SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_END_TOKEN, names[i]));
    const char *end = task->config->language.end_token;
    if (!is_token(task, end))
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "%s has no token %s%s; give the one that ends a text with --end-token",
                       task->config->language.tokenizer,
                       end ? "spelt " : "that is known to end a text",
                       sc_printable_of(end ? end : "").chars);
    task->chat->end = scull_token_id(task->chat->tokenizer, end);
    return SCULL_OK;
}

/* A marker that is no special token may share a token with the words before it. */
static scull_status list_ends(sc_task *task, const sc_hf_generation *published) {
    sc_chat *chat = task->chat;
    sc_turn_end turn = sc_chat_turn_end(chat->template);
    int64_t count = published->end_token_count;
    int64_t *ids = sc_region_alloc(&chat->region, (size_t)count + 2, sizeof *ids);
    if (!ids) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) ids[i] = published->end_tokens[i];
    ids[count++] = chat->end;
    if (turn.token >= 0) ids[count++] = turn.token;
    task->end_tokens = ids, task->end_token_count = count;
    const char *text = turn.text;
    if (turn.token >= 0 && !sc_token_is_special(chat->tokenizer, turn.token))
        SC_TRY(scull_decode(chat->tokenizer, &turn.token, 1, NULL, &text, NULL));
    if (!*text) return SCULL_OK;
    return (task->end_text = sc_region_format(&chat->region, "%s", text)) ? SCULL_OK
                                                                          : SCULL_ERR_MEMORY;
}

/* ---- Sampling ---- */

static scull_status default_real(sc_draft *draft, sc_option_id id, double value) {
    return sc_default_option(draft, SC_FROM_SOURCE, id, sc_exact_text(value).chars);
}

/* Any option that filters the tokens asks for sampling. */
static scull_status follow_sampling(sc_draft *draft, const sc_hf_generation *published) {
    const sc_config *config = &draft->config;
    bool is_asked = config->generate.top_k || sc_is_set(config, SC_OPTION_TOP_P) ||
                    sc_is_set(config, SC_OPTION_MIN_P);
    if (published->max_new_tokens)
        SC_TRY(
            sc_default_integer(draft, SC_FROM_SOURCE, SC_OPTION_TOKENS, published->max_new_tokens));
    SC_TRY(default_real(draft, SC_OPTION_REPETITION_PENALTY, published->repetition_penalty));
    if (!published->samples)
        return is_asked ? SCULL_OK : default_real(draft, SC_OPTION_TEMPERATURE, 0);
    SC_TRY(default_real(draft, SC_OPTION_TEMPERATURE, published->temperature));
    if (published->top_k)
        SC_TRY(sc_default_integer(draft, SC_FROM_SOURCE, SC_OPTION_TOP_K, published->top_k));
    SC_TRY(default_real(draft, SC_OPTION_TOP_P, published->top_p));
    return default_real(draft, SC_OPTION_MIN_P, published->min_p);
}

static scull_status read_generation(sc_task *task, sc_draft *draft, json_t *description,
                                    sc_hf_generation *published) {
    SC_TRY(
        sc_parse_stored_generation(&task->chat->region, description, task->vocabulary, published));
    if (!json_object_get(description, SC_GENERATION_KEY)) return SCULL_OK;
    if (!sc_is_set(task->config, SC_OPTION_TEMPERATURE))
        task->unfollowed_key = published->unfollowed;
    return follow_sampling(draft, published);
}

/* ---- The whole ---- */

scull_status sc_open_chat(sc_task *task, sc_draft *draft, sc_schema *schema) {
    const sc_config *config = task->config;
    const char *template = config->language.template;
    bool is_file = template && sc_path_ends_with(template, ".jinja");
    sc_chat *chat = task->chat = sc_alloc(task->host, 1, sizeof *chat);
    if (!chat) return SCULL_ERR_MEMORY;
    *chat = (sc_chat){.region.host = task->host, .system = config->language.system};
    if (template && !is_file)
        SC_TRY(sc_parse_prompt_format(&chat->region, template, &chat->format));
    SC_TRY(scull_tokenizer_open(task->source->context, task->tokenizer_path, &chat->tokenizer));
    task->vocabulary = scull_tokenizer_size(chat->tokenizer);
    if (config->train.resumes && sc_has_first_chat_rules(schema))
        return chat->format.before ? choose_end(task, draft, NULL, NULL)
                                   : sc_require_option(task->host, config, SC_OPTION_TEMPLATE);

    if (!schema->chat) SC_TRY(describe(task, schema));
    sc_hf_generation published;
    SC_TRY(read_generation(task, draft, schema->chat, &published));
    SC_TRY(sc_default_generation(draft));
    SC_TRY(choose_end(task, draft, schema->chat,
                      published.end_token_count
                          ? scull_token_name(chat->tokenizer, published.end_tokens[0])
                          : NULL));
    if (chat->format.before) SC_TRY(sc_describe_prompt_format(chat, schema->chat));
    /* A run and an export have the file's content. */
    if (is_file && draft->origin[SC_OPTION_TEMPLATE] == SC_FROM_USER)
        SC_TRY(read_template(task, template, schema->chat));
    SC_TRY(sc_chat_open(chat, schema->chat));
    return list_ends(task, &published);
}
