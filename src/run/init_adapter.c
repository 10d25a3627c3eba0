#include "run/init_adapter.h"

#include "base/number.h"
#include "base/run_files.h"
#include "formats/quote.h"
#include "run/stored_run.h"
#include "sources/export.h"
#include "sources/hf/peft_head.h"

#include <string.h>

bool sc_starts_from_adapter(const scull_host *host, const sc_config *config) {
    const char *init = config->model.init;
    return init && sc_is_peft_folder(host, init) && !sc_is_run_folder(host, init);
}

static scull_status follow_option(sc_draft *draft, sc_option_id id, const char *value) {
    const char *given = draft->config.text[id];
    if (!given || !strcmp(given, value)) return sc_default_option(draft, SC_FROM_RUN, id, value);
    return sc_fail(draft->region.host, SCULL_ERR_USAGE,
                   "--%s is %s, but the adapter in %s has %s; leave the option out",
                   sc_option_name(id), given, draft->config.model.init,
                   sc_printable_of(value).chars);
}

/* A name with no organization, such as gpt2, must not be taken for a built-in model. */
static scull_status follow_base(const sc_peft_adapter *adapter, sc_draft *draft) {
    if (draft->config.model.name) return SCULL_OK;
    if (sc_source_type_of(draft->region.host, adapter->base)->has_files)
        return sc_default_option(draft, SC_FROM_RUN, SC_OPTION_MODEL, adapter->base);
    if (!adapter->base)
        return sc_fail(draft->region.host, SCULL_ERR_USAGE,
                       "%s: the adapter does not name its base model; give --model",
                       adapter->folder);
    return sc_fail(
        draft->region.host, SCULL_ERR_USAGE,
        "%s: its base model, %s, is neither a model's folder nor ORG/NAME on the Hub; give --model",
        adapter->folder, sc_printable_of(adapter->base).chars);
}

static scull_status follow_tokenizer(const sc_peft_adapter *adapter, sc_draft *draft,
                                     bool *is_taken) {
    sc_path path = sc_path_join(adapter->folder, SC_TOKENIZER_FILE);
    *is_taken = !draft->config.language.tokenizer && sc_file_exists(draft->region.host, path.chars);
    return *is_taken ? sc_default_option(draft, SC_FROM_RUN, SC_OPTION_TOKENIZER, path.chars)
                     : SCULL_OK;
}

/* A template is found beside the tokenizer, whether Scull or TRL has saved them. */
static scull_status follow_chat(const sc_peft_adapter *adapter, sc_draft *draft) {
    const scull_host *host = draft->region.host;
    bool takes_tokenizer;
    SC_TRY(follow_tokenizer(adapter, draft, &takes_tokenizer));
    if (draft->config.language.template) return SCULL_OK;
    for (int i = 0; i < SC_EXPORTED_OPTION_COUNT; i++) {
        sc_exported_option option = sc_exported_options[i];
        const char *text = json_string_value(json_object_get(adapter->metadata, option.key));
        if (text && *text &&
            !(option.id == SC_OPTION_TEMPLATE && sc_path_ends_with(text, ".jinja")))
            SC_TRY(sc_default_option(draft, SC_FROM_RUN, option.id, text));
    }
    sc_path template = sc_path_join(adapter->folder, "chat_template.jinja");
    if (takes_tokenizer || !sc_file_exists(host, template.chars)) return SCULL_OK;
    return sc_default_option(draft, SC_FROM_USER, SC_OPTION_TEMPLATE,
                             template.chars); /* to be read */
}

static scull_status follow(const sc_peft_adapter *adapter, sc_draft *draft) {
    SC_TRY(follow_option(draft, SC_OPTION_LORA, sc_exact_text((double)adapter->rank).chars));
    SC_TRY(follow_option(draft, SC_OPTION_LORA_ALPHA, sc_exact_text(adapter->alpha).chars));
    SC_TRY(follow_option(draft, SC_OPTION_LORA_TARGET, adapter->targets));
    if (adapter->dropout > 0)
        sc_notice(draft->region.host,
                  "%s was trained with a lora_dropout of %s, but goes on with none",
                  adapter->folder, sc_exact_text(adapter->dropout).chars);
    SC_TRY(follow_base(adapter, draft));
    if (adapter->is_for_language) return follow_chat(adapter, draft);
    /* A tokenizer would make a language model of an ONNX file. */
    if (sc_source_type_of(draft->region.host, draft->config.model.name) == &sc_onnx_source)
        return SCULL_OK;
    return follow_tokenizer(adapter, draft, &(bool){false});
}

scull_status sc_follow_init_adapter(sc_draft *draft, sc_initial_head *head) {
    sc_peft_adapter adapter;
    scull_status status = sc_peft_open(draft->region.host, draft->config.model.init, &adapter);
    if (!status) status = follow(&adapter, draft);
    if (!status && !draft->config.model.has_new_head)
        status = sc_peft_describe_head(&adapter, &draft->region, head);
    sc_peft_close(&adapter);
    return status;
}

scull_status sc_load_init_adapter(sc_model_source *source, scull_model *model, sc_names *replaced) {
    sc_peft_adapter adapter;
    scull_status status = sc_peft_open(source->host, source->config->model.init, &adapter);
    if (!status) status = sc_peft_load(&adapter, model);
    if (!status) status = sc_peft_load_head(&adapter, source, model, replaced);
    sc_peft_close(&adapter);
    return status;
}
