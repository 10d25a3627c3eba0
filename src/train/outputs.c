#include "train/outputs.h"

#include "base/run_files.h"

#include <stdio.h>
#include <string.h>

static scull_status spare_inputs(const scull_host *host, const sc_settings *settings,
                                 const char *whose) {
    static const sc_setting_id inputs[] = {SC_SET_DATA, SC_SET_TEST, SC_SET_INIT, SC_SET_MODEL,
                                           SC_SET_TOKENIZER};
    for (int i = 0; i < SC_COUNT(inputs); i++) {
        const char *path = settings->text[inputs[i]];
        if (!path) continue;
        /* A built-in model has no file, and a run's own files are spared by their names. */
        if (inputs[i] == SC_SET_MODEL && !sc_path_ends_with(path, ".onnx")) continue;
        if (inputs[i] == SC_SET_INIT && sc_path_is_folder(path)) continue;
        char what[64];
        snprintf(what, sizeof what, "%s %s", whose,
                 inputs[i] == SC_SET_TEST   ? "test data"
                 : inputs[i] == SC_SET_INIT ? "initial weights"
                                            : sc_setting_name(inputs[i]));
        SC_TRY(sc_spare(host, path, what));
    }
    return SCULL_OK;
}

scull_status sc_spare_inputs_of_run(const scull_host *host, const sc_settings *stored,
                                    json_t *kept) {
    SC_TRY(spare_inputs(host, stored, "the run's"));
    const char *name;
    json_t *checksum;
    json_object_foreach(kept, name, checksum) {
        size_t folder = strlen(SC_ONNX_FOLDER);
        if (!strncmp(name, SC_ONNX_FOLDER, folder) && strcmp(name, SC_ONNX_FILE) != 0)
            SC_TRY(sc_spare(host, sc_path_beside(stored->text[SC_SET_MODEL], name + folder).chars,
                            "the weights of the run's model"));
    }
    return SCULL_OK;
}

static scull_status check_ending(const scull_host *host, sc_command command, const char *out) {
    static const char *const endings[][2] = {
        [SC_PREDICT] = {".npz", ".csv"}, [SC_EXPORT] = {".onnx"}, [SC_REPORT] = {".html", ".htm"}};
    const char *first = endings[command][0], *second = endings[command][1];
    if (sc_path_ends_with(out, first) || (second && sc_path_ends_with(out, second)))
        return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "--out is '%s', but must end in %s%s%s", out, first,
                   second ? " or " : "", second ? second : "");
}

static scull_status add_exports(sc_guard *guard, const scull_host *host, const char *out,
                                const char *adapter) {
    static const char *const adapter_files[] = {"adapter_model.safetensors", "adapter_config.json"};
    if (out) {
        sc_path weights = sc_path_format("%s.data", out); /* where a large model has them */
        SC_TRY(sc_guard_add_output(guard, host, "out", out, false));
        if (!sc_path_is_folder(weights.chars))
            SC_TRY(sc_guard_add_output(guard, host, "out", weights.chars, false));
    }
    for (int i = 0; adapter && i < SC_COUNT(adapter_files); i++)
        SC_TRY(sc_guard_add_output(guard, host, "adapter",
                                   sc_path_join(adapter, adapter_files[i]).chars, false));
    return SCULL_OK;
}

scull_status sc_guard_outputs(sc_guard *guard, const scull_host *host, sc_command command,
                              const sc_settings *given) {
    const char *out = given->text[SC_SET_OUT], *trace = given->text[SC_SET_TRACE];
    const char *run = given->text[SC_SET_MODEL];
    if (out && (command == SC_PREDICT || command == SC_EXPORT || command == SC_REPORT))
        SC_TRY(check_ending(host, command, out));
    if (trace) SC_TRY(sc_guard_add_output(guard, host, "trace", trace, true));
    if (command == SC_PREDICT && out) SC_TRY(sc_guard_add_output(guard, host, "out", out, true));
    if (command == SC_EXPORT) SC_TRY(add_exports(guard, host, out, given->text[SC_SET_ADAPTER]));
    if (command == SC_REPORT && run) {
        sc_path page = out ? sc_path_format("%s", out) : sc_path_join(run, SC_REPORT_FILE);
        SC_TRY(sc_guard_add_output(guard, host, "out", page.chars, false));
    }
    return spare_inputs(host, given, "the");
}
