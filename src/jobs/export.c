/* export.c: a run's model, or its adapters, for other programs. */
#include "jobs/jobs.h"
#include "sources/export.h"

static scull_status export(const sc_setup *s) {
    const char *path = s->config->output.path, *adapter = s->config->output.adapter;
    if (adapter)
        SC_TRY(sc_export_adapters(s->source, s->model, s->task->type->peft_name, adapter, s->results));
    return path ? sc_export_onnx(s->source, s->model, path, s->results) : SCULL_OK;
}

scull_status sc_run_export(const sc_invocation *call) {
    const char *run = call->given->model.name;
    if (!call->given->output.adapter) SC_TRY(sc_require_option(call->host, call->given, SC_OPTION_OUT));
    sc_setup_request request = {SC_PREDICTION, .run = run ? run : "", SC_USE_RUN, .loads_weights = true};
    return sc_with_setup(call, request, export);
}
