/* outputs.c: the files that each command writes. */
#include "base/list.h"
#include "jobs/jobs.h"
#include "run/kept_files.h"

static scull_status check_ending(const scull_host *host, sc_command command, const char *out) {
    static const char *const endings[][2] = {
        [SC_PREDICT] = {".npz|.csv|.jsonl", ".npz or .csv, or .jsonl for answers"},
        [SC_EXPORT] = {".onnx|.gguf", ".onnx or .gguf"},
        [SC_REPORT] = {".html|.htm", ".html or .htm"}};
    sc_entry ending;
    for (const char *list = endings[command][0]; sc_next_entry(&list, '|', &ending);)
        if (sc_path_ends_with(out, ending.chars)) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "--out is '%s', but must end in %s", out,
                   endings[command][1]);
}

static scull_status add_exports(sc_guard *guard, const scull_host *host, const sc_config *given) {
    const char *out = given->output.path, *adapter = given->output.adapter, *hf = given->output.hf;
    static const char *const hf_files[] = {"model.safetensors", "config.json", "tokenizer.json"};
    static const char *const adapter_files[] = {"adapter_model.safetensors", "adapter_config.json"};
    if (out) {
        sc_path weights = sc_path_format("%s.data", out); /* where a large model has them */
        SC_TRY(sc_guard_add_output(guard, host, "out", out, false));
        if (!sc_is_folder(host, weights.chars))
            SC_TRY(sc_guard_add_output(guard, host, "out", weights.chars, false));
    }
    if (adapter && sc_path_ends_with(adapter, ".gguf")) {
        SC_TRY(sc_guard_add_output(guard, host, "adapter", adapter, false));
        adapter = NULL;
    }
    for (int i = 0; adapter && i < SC_COUNT(adapter_files); i++)
        SC_TRY(sc_guard_add_output(guard, host, "adapter",
                                   sc_path_join(adapter, adapter_files[i]).chars, false));
    for (int i = 0; hf && i < SC_COUNT(hf_files); i++)
        SC_TRY(sc_guard_add_output(guard, host, "hf", sc_path_join(hf, hf_files[i]).chars, false));
    return SCULL_OK;
}

scull_status sc_guard_outputs(const sc_invocation *call) {
    const sc_config *given = call->given;
    const scull_host *host = call->host;
    sc_guard *guard = call->guard;
    sc_command command = call->command;
    const char *out = given->output.path, *trace = given->output.trace;
    const char *run = given->model.name;
    if (out && (command == SC_PREDICT || command == SC_EXPORT || command == SC_REPORT))
        SC_TRY(check_ending(host, command, out));
    if (trace) SC_TRY(sc_guard_add_output(guard, host, "trace", trace, true));
    if (command == SC_PREDICT && out) SC_TRY(sc_guard_add_output(guard, host, "out", out, true));
    if (command == SC_EXPORT) SC_TRY(add_exports(guard, host, given));
    if (command == SC_REPORT && run) {
        sc_path page = out ? sc_path_format("%s", out) : sc_path_join(run, SC_REPORT_FILE);
        SC_TRY(sc_guard_add_output(guard, host, "out", page.chars, false));
    }
    return sc_spare_inputs(host, given, "the");
}
