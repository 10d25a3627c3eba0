/* export.c: a model, or its adapters, for other programs. */
#include "sources/export.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "sources/hf/peft.h"

#include <string.h>

static scull_status export_folder(const sc_setup *s, const char *folder) {
    const json_t *template =
        json_object_get(json_object_get(s->schema->chat, "templates"), "default");
    bool replaces_template = s->config->language.template;
    sc_hf_extras extras = {
        s->task->tokenizer_path, s->config->language.tokenizer,
        replaces_template,       replaces_template ? json_string_value(template) : NULL,
        s->task->end_tokens,     s->task->end_token_count};
    SC_TRY(s->source->type->save_folder(s->source, s->model, extras, folder));
    sc_add_result(s->results, "weights", json_integer(s->source->weights.count));
    sc_text_add(&s->results->text, "%s: the model with its trained weights, for Transformers\n",
                sc_printable_path(folder).chars);
    return SCULL_OK;
}

static scull_status export(const sc_setup *s) {
    const char *path = s->config->output.path, *folder = s->config->output.hf;
    sc_adapter_export adapters = {s->config->output.adapter, s->task->type->peft_name,
                                  s->trains_head, s->has_other_base};
    if (folder && !s->source->type->save_folder)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "--hf applies only to a model from a Hugging Face folder or the Hub; give "
                       "--out or --adapter");
    if (adapters.folder) SC_TRY(sc_export_adapters(s->source, s->model, adapters, s->results));
    if (folder) SC_TRY(export_folder(s, folder));
    scull_status status = path ? sc_export_onnx(s->source, s->model, path, s->results) : SCULL_OK;
    if (status != SCULL_ERR_UNSUPPORTED || !s->source->type->save_folder) return status;
    return sc_fail(s->host, status, "%s; give --hf, and export that folder with Optimum",
                   scull_error(s->context));
}

scull_status sc_run_export(const sc_invocation *call) {
    const char *folder = call->given->output.hf, *adapter = call->given->output.adapter;
    if (!adapter && !folder) SC_TRY(sc_require_option(call->host, call->given, SC_OPTION_OUT));
    /* Transformers would add the adapters to the model that has them already. */
    if (folder &&
        ((adapter && !strcmp(sc_path_absolute(folder).chars, sc_path_absolute(adapter).chars)) ||
         sc_is_peft_folder(call->host, folder)))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "%s: an adapter and a merged model cannot share a folder; give another --hf",
                       folder);
    return sc_with_setup(call, sc_request_trained_model(call, SC_PREDICTION), export);
}
