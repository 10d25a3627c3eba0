/* export.c: a run's model as an ONNX file, with what the run did to its data. */
#include "formats/json.h"
#include "formats/quote.h"
#include "train/adapters.h"
#include "train/export_table.h"
#include "train/imported.h"
#include "train/imported_data.h"
#include "train/language.h"
#include "train/run_folder.h"

/* Whether the file is made from the run's graph, and not from an imported file. A new head changes
 * what follows it in a table's file too. */
static bool is_made_anew(const sc_session *s) {
    return !s->onnx || (s->schema.has_new_head && sc_inner_output(s));
}

/* The exported file's input for the data's one. */
static scull_value *file_input(const sc_session *s, scull_graph *before) {
    const sc_field *field = &s->schema.inputs[0];
    const sc_onnx_value *own = s->onnx ? sc_input_for(s, field) : NULL;
    scull_operand all = sc_with_items(scull_unknown(before, "batch"), &field->item);
    return scull_input(before, own ? own->name : field->name, own ? own->type.dtype : all.dtype,
                       all.rank, all.shape);
}

static void scale_pixels(sc_session *s, scull_graph *before) {
    sc_text_add(s->text, "it takes pixels from 0 to 255\n");
    if (s->onnx && sc_prepares_data(s)) return;
    scull_value *x = file_input(s, before);
    const char *joint = x->name;
    x = scull_div(before, x, scull_scalar(before, scull_dtype_of(before, x), 255));
    scull_output(before, joint, x);
}

/* Gives the rules for what is left to whoever runs the file. */
static json_t *normalise_images(sc_session *s, scull_graph *before) {
    const sc_image_rules *rules = &s->schema.image;
    sc_text_add(s->text, "it takes pixels from 0 to 255; the metadata says how to resize\n");
    if (!s->onnx || !sc_prepares_data(s)) {
        double mean[3], std[3];
        int64_t shape[] = {rules->channels, 1, 1};
        for (int c = 0; c < 3; c++) mean[c] = 255 * rules->mean[c], std[c] = 255 * rules->std[c];
        scull_value *x = file_input(s, before);
        const char *joint = x->name;
        scull_tensor each = {mean, .rank = rules->has_channels_last ? 1 : 3, .dtype = SCULL_F64,
                             .shape = shape};
        scull_dtype dtype = scull_dtype_of(before, x);
        x = scull_sub(before, x, scull_cast(before, scull_constant(before, &each), dtype));
        each.data = std;
        scull_output(
            before, joint,
            scull_div(before, x, scull_cast(before, scull_constant(before, &each), dtype)));
    }
    json_t *json = sc_image_rules_to_json(rules);
    json_object_del(json, "mean");
    json_object_del(json, "std");
    return json;
}

/* Without the target. NULL when there is no memory. */
static json_t *column_names(const sc_columns *columns) {
    json_t *names = json_array();
    for (int64_t i = 0; i < columns->count - 1; i++)
        if (json_array_append_new(names, json_string(columns->items[i].name)))
            return json_decref(names), NULL;
    return names;
}

/* Arithmetic goes into the graphs, and the rest into the metadata. False if there was no memory. */
static bool describe_data(sc_session *s, scull_graph *before, scull_graph *after,
                          json_t *metadata) {
    const sc_schema *schema = &s->schema;
    bool failed = false, is_language = schema->is_text || s->spec.model->context;
    if (schema->classes.count && !is_language)
        failed |= json_object_set_new(metadata, SC_CLASSES_KEY, sc_names_to_json(&schema->classes));
    if (schema->is_text && !schema->has_tokenizer)
        failed |= json_object_set_new(metadata, SC_TOKENS_KEY, json_string("bytes"));
    failed |= !sc_describe_chat(s, metadata);
    if (schema->has_pixels) scale_pixels(s, before);
    if (schema->image.height)
        failed |= json_object_set_new(metadata, SC_IMAGE_KEY, normalise_images(s, before));
    if (schema->columns.count && is_made_anew(s)) {
        sc_build_table_graphs(schema, before, after);
        sc_text_add(s->text,
                    "it takes each column by its name; the metadata lists the categories\n");
        failed |= json_object_set_new(metadata, SC_TABLE_KEY, sc_schema_to_json(schema));
    }
    if (schema->columns.count && s->onnx && !sc_inner_output(s))
        failed |= json_object_set_new(metadata, SC_COLUMNS_KEY, column_names(&schema->columns));
    return !failed;
}

static scull_status write_file(sc_session *s, const char *path, sc_onnx_extras extras,
                               json_t *metadata, sc_region *region) {
    const char *key,
        **pair = sc_region_alloc(region, 2 * json_object_size(metadata) + 1, sizeof *pair);
    json_t *value;
    if (!(extras.options.metadata = pair)) return SCULL_ERR_MEMORY;
    json_object_foreach(metadata, key, value) {
        char *text = json_is_string(value) ? NULL : sc_json_dump(s->host, value, 0);
        *pair++ = key;
        *pair = text ? sc_region_format(region, "%s", text) : json_string_value(value);
        sc_free(s->host, text);
        if (!*pair++) return SCULL_ERR_MEMORY;
    }
    return is_made_anew(s) ? sc_onnx_export(s->model, path, &extras)
                           : sc_onnx_save(s->onnx, s->model, path, &extras);
}

static scull_status export_to(sc_session *s, const char *path) {
    scull_graph *before = scull_graph_new(s->context), *after = scull_graph_new(s->context);
    json_t *metadata = json_object();
    sc_region region = {.host = s->host};
    sc_onnx_extras extras = {before, after,
                             .options.outputs = s->spec.model->context ? SC_OUTPUT : NULL};
    sc_text_add(s->text, "%s: the model with its trained weights\n", sc_printable_path(path).chars);
    if (!is_made_anew(s) && s->onnx->baked_batch)
        sc_text_add(s->text, "its batch is fixed at %" PRId64 ", as in the file that was trained\n",
                    s->onnx->baked_batch);
    scull_status status = metadata && describe_data(s, before, after, metadata)
                              ? scull_graph_status(before)
                              : sc_json_out_of_memory(s->host);
    if (!status) status = scull_graph_status(after);
    if (!status) status = write_file(s, path, extras, metadata, &region);
    sc_region_free(&region);
    json_decref(metadata);
    scull_graph_free(before);
    scull_graph_free(after);
    return status;
}

scull_status sc_run_export(sc_session *s) {
    sc_path weights;
    const char *path = s->settings.text[SC_SET_OUT], *adapter = s->settings.text[SC_SET_ADAPTER];
    if (!adapter) SC_TRY(sc_require(s, SC_SET_OUT));
    SC_TRY(sc_use_run(s, &weights));
    SC_TRY(sc_build_model(s, SC_TO_PREDICT, 0));
    SC_TRY(sc_load_weights(s->host, s->model, weights.chars));
    if (adapter) SC_TRY(sc_export_adapters(s, adapter));
    if (!path) return SCULL_OK;
    SC_TRY(export_to(s, path));
    sc_add_result(s, "weights", json_integer(scull_count(s->model, SCULL_WEIGHT)));
    return SCULL_OK;
}
