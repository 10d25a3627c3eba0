/* export.c: a run's model as an ONNX file. */
#include "formats/json.h"
#include "onnx/onnx.h"
#include "train/imported.h"
#include "train/run_folder.h"

static scull_status save(sc_session *s, const char *path) {
    if (!s->schema.classes.count) return sc_onnx_save(s->onnx, s->model, path, NULL);
    json_t *classes = sc_names_to_json(&s->schema.classes);
    char *text = sc_json_dump(s->host, classes, 0);
    scull_status status = text ? sc_onnx_save(s->onnx, s->model, path, text) : SCULL_ERR_MEMORY;
    json_decref(classes);
    sc_free(s->host, text);
    return status;
}

scull_status sc_run_export(sc_session *s) {
    sc_path weights;
    SC_TRY(sc_require(s, SC_SET_OUT));
    const char *path = s->settings.text[SC_SET_OUT];
    if (!sc_path_ends_with(path, ".onnx"))
        return sc_fail(s->host, SCULL_ERR_USAGE, "--out is '%s', but must end in .onnx", path);
    SC_TRY(sc_use_run(s, &weights));
    if (s->spec.model != &sc_model_imported || s->schema.columns.count)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "a run %s cannot be exported; its weights are in %s",
                       s->spec.model != &sc_model_imported ? "of a built-in model" : "on a table",
                       weights.chars);
    SC_TRY(sc_build_model(s, SC_TO_PREDICT, 0));
    if (!strcmp(sc_path_absolute(path).chars, sc_path_absolute(s->onnx->path).chars))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--out would replace the run's own copy; name another file");
    SC_TRY(sc_load_weights(s->host, s->model, weights.chars));
    SC_TRY(save(s, path));
    sc_add_result(s, "weights", json_integer(scull_count(s->model, SCULL_WEIGHT)));
    sc_text_add(s->text, "%s: the model with its trained weights\n", path);
    return SCULL_OK;
}
