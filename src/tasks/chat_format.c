/* chat_format.c: the template and the end token, from the files beside the tokenizer. */
#include "formats/quote.h"
#include "sources/published.h"
#include "tasks/tasks.h"

#include <string.h>

/* A Jinja template's default system message is the one that it spells out as plain text. */
static scull_status find_system(sc_draft *draft, const char *jinja, int64_t size) {
    const char *text = sc_region_format(&draft->region, "%.*s", (int)size, jinja);
    if (!text) return SCULL_ERR_MEMORY;
    while ((text = strstr(text, SC_CHATML_START "system"))) {
        text += strlen(SC_CHATML_START "system");
        text += *text == '\n' ? 1 : !strncmp(text, "\\n", 2) ? 2 : 0;
        size_t length = strcspn(text, "<{}'\"\\");
        if (!length || strncmp(text + length, SC_CHATML_END, strlen(SC_CHATML_END)) != 0) continue;
        text = sc_region_format(&draft->region, "%.*s", (int)length, text);
        return text ? sc_default_option(draft, SC_FROM_TASK, SC_OPTION_SYSTEM, text) : SCULL_ERR_MEMORY;
    }
    return SCULL_OK;
}

static bool is_token(const sc_task *task, const char *name) {
    return name && scull_token_id(task->chat.tokenizer, name) >= 0;
}

static scull_status choose_template(const sc_task *task, sc_draft *draft, const json_t *config, bool may_chat) {
    bool is_chatml = may_chat && is_token(task, SC_CHATML_START) && is_token(task, SC_CHATML_END);
    SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_TEMPLATE, is_chatml ? "chatml" : "none"));
    const json_t *jinja = json_object_get(config, "chat_template");
    if (!is_chatml) return SCULL_OK;
    if (json_is_string(jinja))
        return find_system(draft, json_string_value(jinja), (int64_t)json_string_length(jinja));
    sc_path path = sc_path_beside(task->config->language.tokenizer, "chat_template.jinja");
    sc_blob file;
    if (!sc_file_exists(draft->region.host, path.chars)) return SCULL_OK;
    SC_TRY(sc_map_file(task->host, path.chars, &file));
    scull_status status = find_system(draft, file.data, sc_min(file.size, INT32_MAX));
    sc_blob_free(task->host, &file);
    return status;
}

static scull_status choose_end(sc_task *task, sc_draft *draft, const json_t *config) {
    const json_t *own = json_object_get(config, "eos_token");
    if (json_is_object(own)) own = json_object_get(own, "content");
    const char *const names[] = {task->chat.is_chatml ? SC_CHATML_END : NULL, json_string_value(own),
                                 "<|endoftext|>", "<|end_of_text|>", "</s>"};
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
    task->chat.end = scull_token_id(task->chat.tokenizer, end);
    return SCULL_OK;
}

scull_status sc_choose_chat_format(sc_task *task, sc_draft *draft, bool may_chat) {
    const sc_config *config = task->config;
    sc_path path;
    json_t *published = NULL;
    if (!config->language.template || !config->language.end_token)
        SC_TRY(sc_read_json_beside(task->host, config->language.tokenizer, "tokenizer_config.json",
                                   &path, &published));
    scull_status status =
        config->language.template ? SCULL_OK : choose_template(task, draft, published, may_chat);
    if (!status) status = sc_chat_set_template(&task->chat, &draft->region, config->language.template);
    if (!status) status = choose_end(task, draft, published);
    task->chat.system = config->language.system;
    json_decref(published);
    return status;
}
