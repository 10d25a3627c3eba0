/* export.c: a model, or its adapters, for other programs. */
#include "sources/export.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "sources/hf/save.h"
#include "weights/checksum.h"

#include <string.h>

/* It stays the same when the run is resumed, made longer or moved. */
static sc_checksum_text mark_of(const sc_setup *s) {
    const sc_stored_run *run = s->stored;
    sc_config config = run->folder ? run->options.config : *s->config;
    config.model.is_path = run->folder && s->config->model.is_path;
    const char *data = run->facts.data_checksum.chars, *init = config.model.init;
    uint64_t inputs =
        XXH3_64bits(data, strlen(data)) + (init ? XXH3_64bits(init, strlen(init)) : 0);
    return sc_text_of_checksum((uint64_t)sc_mark_of_run(&config, inputs, run->files));
}

static scull_status export_folder(const sc_setup *s, sc_hf_extras extras, const char *folder) {
    SC_TRY(s->source->type->save_folder(s->source, s->model, extras, folder));
    sc_add_result(s->results, "weights", json_integer(s->source->weights.count));
    sc_text_add(&s->results->text, "%s: the model with its trained weights, for Transformers\n",
                sc_printable_path(folder).chars);
    return SCULL_OK;
}

static scull_status export_folders(const sc_setup *s) {
    const char *folder = s->config->output.hf;
    sc_checksum_text mark = mark_of(s);
    sc_hf_extras extras = {s->task->chat ? s->task->tokenizer_path : NULL,
                           s->config->language.tokenizer, .mark = mark.chars,
                           .end_tokens = s->task->end_tokens,
                           .end_token_count = s->task->end_token_count};
    /* Before the adapter is written, so that a refusal leaves nothing. */
    if (folder) SC_TRY(sc_hf_check_model_folder(s->host, folder, mark.chars));
    if (s->task->chat) SC_TRY(sc_describe_for_export(s->task->chat, s->schema->chat, &extras.chat));
    sc_adapter_export adapters = {s->config->output.adapter, s->task->type->peft_name,
                                  s->trains_head, s->has_other_base, extras};
    scull_status status =
        adapters.folder ? sc_export_adapters(s->source, s->model, adapters, s->results) : SCULL_OK;
    if (!status && folder) status = export_folder(s, extras, folder);
    json_decref(extras.chat);
    return status;
}

static scull_status export(const sc_setup *s) {
    const char *path = s->config->output.path, *folder = s->config->output.hf;
    if (folder && !s->source->type->save_folder)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "--hf applies only to a model from a Hugging Face folder or the Hub; give "
                       "--out or --adapter");
    if (folder || s->config->output.adapter) SC_TRY(export_folders(s));
    scull_status status = path ? sc_export_onnx(s->source, s->model, path, s->results) : SCULL_OK;
    if (status != SCULL_ERR_UNSUPPORTED || !s->source->type->save_folder) return status;
    return sc_fail(s->host, status, "%s; give --hf, and export that folder with Optimum",
                   scull_error(s->context));
}

scull_status sc_run_export(const sc_invocation *call) {
    const char *folder = call->given->output.hf, *adapter = call->given->output.adapter;
    if (!adapter && !folder && !call->given->output.path)
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "--out is missing; give --out FILE.onnx, --hf FOLDER or --adapter FOLDER");
    /* Transformers would add the adapters to the model that has them already. */
    if (folder && adapter &&
        !strcmp(sc_path_absolute(folder).chars, sc_path_absolute(adapter).chars))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "%s: an adapter and a merged model cannot share a folder; give another --hf",
                       folder);
    return sc_with_setup(call, sc_request_trained_model(call, SC_PREDICTION), export);
}
