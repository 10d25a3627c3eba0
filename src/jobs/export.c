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

static bool is_gguf(const char *path) { return path && sc_path_ends_with(path, ".gguf"); }

static scull_status export_gguf(const sc_setup *s, sc_hf_extras extras, bool is_adapter) {
    sc_gguf_export request = {is_adapter ? s->config->output.adapter : s->config->output.path,
                              is_adapter,
                              !s->stored->folder && !s->config->model.init,
                              s->config->output.type,
                              s->has_other_base,
                              s->task->chat ? s->task->chat->tokenizer : NULL,
                              extras};
    return s->source->type->save_gguf(s->source, s->model, &request, s->results);
}

static scull_status export_adapters(const sc_setup *s, sc_hf_extras extras) {
    sc_adapter_export adapters = {s->config->output.adapter, s->task->type->peft_name,
                                  s->trains_head, s->has_other_base, extras};
    return is_gguf(adapters.folder) ? export_gguf(s, extras, true)
                                    : sc_export_adapters(s->source, s->model, adapters, s->results);
}

/* All but an ONNX file. */
static scull_status export_with_extras(const sc_setup *s) {
    const char *folder = s->config->output.hf;
    sc_checksum_text mark = mark_of(s);
    sc_hf_extras extras = {s->task->chat || s->task->tokenizer ? s->task->tokenizer_path : NULL,
                           s->config->language.tokenizer, .mark = mark.chars,
                           .end_tokens = s->task->end_tokens,
                           .end_token_count = s->task->end_token_count};
    /* Before the adapter is written, so that a refusal leaves nothing. */
    if (folder) SC_TRY(sc_hf_check_model_folder(s->host, folder, mark.chars));
    if (s->task->chat) SC_TRY(sc_describe_for_export(s->task->chat, s->schema->chat, &extras.chat));
    scull_status status = s->config->output.adapter ? export_adapters(s, extras) : SCULL_OK;
    if (!status && is_gguf(s->config->output.path)) status = export_gguf(s, extras, false);
    if (!status && folder) status = export_folder(s, extras, folder);
    json_decref(extras.chat);
    return status;
}

static scull_status export(const sc_setup *s) {
    const char *path = s->config->output.path, *folder = s->config->output.hf;
    const char *adapter = s->config->output.adapter;
    const sc_source_type *type = s->source->type;
    if (folder && !type->save_folder)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "--hf applies only to a model from a Hugging Face folder or the Hub; give "
                       "--out or --adapter");
    if ((is_gguf(path) || is_gguf(adapter)) && !(type->save_gguf && s->task->chat))
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "only a language model from the Hub, a folder or a GGUF file exports to "
                       "GGUF; give --out FILE.onnx");
    if (folder || adapter || is_gguf(path)) SC_TRY(export_with_extras(s));
    if (!path || is_gguf(path)) return SCULL_OK;
    scull_status status = sc_export_onnx(s->source, s->model, path, s->results);
    if (status != SCULL_ERR_UNSUPPORTED || !type->save_gguf) return status;
    if (!type->save_folder)
        return sc_fail(s->host, status, "%s; give --out FILE.gguf", scull_error(s->context));
    return sc_fail(s->host, status, "%s; give --hf, and export that folder with Optimum",
                   scull_error(s->context));
}

scull_status sc_run_export(const sc_invocation *call) {
    const char *folder = call->given->output.hf, *adapter = call->given->output.adapter;
    const char *out = call->given->output.path;
    if (!adapter && !folder && !out)
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "--out is missing; give --out FILE.onnx or FILE.gguf, --hf FOLDER, or "
                       "--adapter FOLDER or FILE.gguf");
    if (sc_is_set(call->given, SC_OPTION_EXPORT_TYPE) && !is_gguf(out))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "--quantize applies only with --out FILE.gguf; leave it out");
    if (out && adapter && !strcmp(sc_path_absolute(out).chars, sc_path_absolute(adapter).chars))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "%s: an adapter and a merged model cannot share a file; give another --out",
                       out);
    /* Transformers would add the adapters to the model that has them already. */
    if (folder && adapter &&
        !strcmp(sc_path_absolute(folder).chars, sc_path_absolute(adapter).chars))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "%s: an adapter and a merged model cannot share a folder; give another --hf",
                       folder);
    return sc_with_setup(call, sc_request_trained_model(call, SC_PREDICTION), export);
}
