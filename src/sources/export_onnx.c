/* export_onnx.c: a run's model as an ONNX file, with what the run did to its data. */
#include "formats/json.h"
#include "formats/quote.h"
#include "sources/export.h"
#include "sources/export_table.h"
#include "sources/onnx/onnx_source.h"

typedef struct exporter {
    const scull_host *host;
    const sc_model_source *source;
    const sc_config *config;
    const sc_schema *schema;
    scull_onnx *onnx; /* the file that was trained; or NULL */
    scull_model *model;
    sc_results *results;
} exporter;

/* Whether the file is made from the run's graph, and not from an imported file. A new head changes
 * what follows it in a table's file too. */
static bool is_made_anew(const exporter *e) {
    return !e->onnx || (e->schema->has_new_head && sc_onnx_inner_output(e->source));
}

/* The exported file's input for the data's one. */
static scull_value *file_input(const exporter *e, scull_graph *before) {
    const sc_field *field = &e->schema->inputs[0];
    const sc_onnx_value *own = e->onnx ? sc_onnx_input_for(e->source, field) : NULL;
    scull_operand all = sc_batch_shape(scull_unknown(before, "batch"), &field->sample);
    return scull_input(before, own ? own->name : field->name, own ? own->type.dtype : all.dtype,
                       all.rank, all.shape);
}

static void scale_pixels(const exporter *e, scull_graph *before) {
    sc_text_add(&e->results->text, "it takes pixels from 0 to 255\n");
    if (e->onnx && sc_onnx_prepares_data(e->source)) return;
    scull_value *x = file_input(e, before);
    const char *joint = x->name;
    x = scull_div(before, x, scull_scalar(before, scull_dtype_of(before, x), 255));
    scull_output(before, joint, x);
}

/* Gives the rules for what is left to whoever runs the file. */
static json_t *normalise_images(const exporter *e, scull_graph *before) {
    const sc_image_rules *rules = &e->schema->image;
    sc_text_add(&e->results->text,
                "it takes pixels from 0 to 255; the metadata says how to resize\n");
    if (!e->onnx || !sc_onnx_prepares_data(e->source)) {
        double mean[3], std[3];
        int64_t shape[] = {rules->channels, 1, 1};
        for (int c = 0; c < 3; c++) mean[c] = 255 * rules->mean[c], std[c] = 255 * rules->std[c];
        scull_value *x = file_input(e, before);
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

const sc_exported_option sc_exported_options[] = {{SC_OPTION_TEMPLATE, "scull.template"},
                                                  {SC_OPTION_SYSTEM, "scull.system"},
                                                  {SC_OPTION_END_TOKEN, "scull.end_token"}};

/* An empty value replaces what the first file had. */
bool sc_add_exported_options(const sc_config *config, json_t *metadata) {
    for (int i = 0; i < SC_EXPORTED_OPTION_COUNT; i++) {
        const char *text = config->text[sc_exported_options[i].id];
        if (json_object_set_new(metadata, sc_exported_options[i].key,
                                json_string(text ? text : "")))
            return false;
    }
    return true;
}

/* Arithmetic goes into the graphs, and the rest into the metadata. False if there was no memory. */
static bool describe_data(const exporter *e, scull_graph *before, scull_graph *after,
                          json_t *metadata) {
    const sc_schema *schema = e->schema;
    bool failed = false, is_language = schema->is_text || e->source->signature.is_language_model;
    if (schema->classes.count && !is_language)
        failed |= json_object_set_new(metadata, SC_CLASSES_KEY, sc_names_to_json(&schema->classes));
    if (schema->is_text && !schema->has_tokenizer)
        failed |= json_object_set_new(metadata, SC_TOKENS_KEY, json_string("bytes"));
    if (schema->has_tokenizer) failed |= !sc_add_exported_options(e->config, metadata);
    if (schema->chat) failed |= json_object_set(metadata, SC_CHAT_KEY, schema->chat);
    if (schema->has_pixels) scale_pixels(e, before);
    if (schema->image.height)
        failed |= json_object_set_new(metadata, SC_IMAGE_KEY, normalise_images(e, before));
    if (schema->columns.count && is_made_anew(e)) {
        sc_build_table_graphs(schema, before, after);
        sc_text_add(&e->results->text,
                    "it takes each column by its name; the metadata lists the categories\n");
        failed |= json_object_set_new(metadata, SC_TABLE_KEY, sc_schema_to_json(schema));
    }
    if (schema->columns.count && e->onnx && !sc_onnx_inner_output(e->source))
        failed |= json_object_set_new(metadata, SC_COLUMNS_KEY, column_names(&schema->columns));
    return !failed;
}

static scull_status write_file(const exporter *e, const char *path, sc_onnx_extras extras,
                               json_t *metadata, sc_region *region) {
    const char *key,
        **pair = sc_region_alloc(region, 2 * json_object_size(metadata) + 1, sizeof *pair);
    json_t *value;
    if (!(extras.options.metadata = pair)) return SCULL_ERR_MEMORY;
    json_object_foreach(metadata, key, value) {
        char *text = json_is_string(value) ? NULL : sc_json_dump(e->host, value, 0);
        *pair++ = key;
        *pair = text ? sc_region_format(region, "%s", text) : json_string_value(value);
        sc_free(e->host, text);
        if (!*pair++) return SCULL_ERR_MEMORY;
    }
    return is_made_anew(e) ? sc_onnx_export(e->model, path, &extras)
                           : sc_onnx_save(e->onnx, e->model, path, &extras);
}

static scull_status export_to(const exporter *e, const char *path) {
    scull_graph *before = scull_graph_new(e->source->context),
                *after = scull_graph_new(e->source->context);
    json_t *metadata = json_object();
    sc_region region = {.host = e->host};
    sc_onnx_extras extras = {before, after,
                             .options.outputs =
                                 e->source->signature.is_language_model ? SC_OUTPUT : NULL};
    sc_text_add(&e->results->text, "%s: the model with its trained weights\n",
                sc_printable_path(path).chars);
    if (!is_made_anew(e) && e->onnx->baked_batch)
        sc_text_add(&e->results->text,
                    "its batch is fixed at %" PRId64 ", as in the file that was trained\n",
                    e->onnx->baked_batch);
    scull_status status = metadata && describe_data(e, before, after, metadata)
                              ? scull_graph_status(before)
                              : sc_json_out_of_memory(e->host);
    if (!status) status = scull_graph_status(after);
    if (!status) status = write_file(e, path, extras, metadata, &region);
    sc_region_free(&region);
    json_decref(metadata);
    scull_graph_free(before);
    scull_graph_free(after);
    return status;
}

scull_status sc_export_onnx(sc_model_source *source, scull_model *model, const char *path,
                            sc_results *results) {
    scull_onnx *onnx = source->type == &sc_onnx_source ? sc_onnx_of(source) : NULL;
    exporter e = {source->host, source, source->config, source->schema, onnx, model, results};
    SC_TRY(export_to(&e, path));
    sc_add_result(results, "weights", json_integer(scull_count(model, SCULL_WEIGHT)));
    return SCULL_OK;
}
