/* predict.c: an ONNX file as it stands, once, on whole arrays. */
#include "base/number.h"
#include "data/images.h"
#include "formats/array_files.h"
#include "formats/csv_writer.h"
#include "formats/npy.h"
#include "formats/npz_writer.h"
#include "formats/quote.h"
#include "sources/onnx/onnx_source.h"

#include <math.h>
#include <stdio.h>

enum { ARRAY_MEMORY = 64 << 20 };

typedef struct runner {
    scull_context *context;
    const scull_host *host;
    const sc_config *config;
    sc_results *results;
    scull_onnx *onnx;
    sc_arrays store; /* the inputs, and all else that is allocated */
    scull_model *model;
} runner;

/* Integers must fit the input's type. */
static scull_status check_fit(runner *r, const sc_array *array, scull_dtype dtype) {
    const char *path = r->config->data.path;
    if (sc_element_is_text(array->element) ||
        (sc_element_is_real(array->element) && !sc_is_float(dtype)))
        return sc_fail(
            r->host, SCULL_ERR_TYPE, "%s: '%s' holds %s, but the model needs %s; convert it", path,
            sc_printable_of(array->name).chars,
            sc_element_is_text(array->element) ? "text" : "floats", scull_dtype_name(dtype));
    if (sc_is_float(dtype) || sc_dtype_of_element(array->element) == dtype) return SCULL_OK;
    for (int64_t i = 0, narrow; i < sc_elements(&array->layout); i++) {
        int64_t value = sc_element_integer(array->element, sc_array_element(array, i));
        sc_store_integer(dtype, &narrow, value);
        if (sc_load_integer(dtype, &narrow) != value)
            return sc_fail(r->host, SCULL_ERR_DATA,
                           "%s: '%s' has %" PRId64 ", but the model needs %s; correct it", path,
                           sc_printable_of(array->name).chars, value, scull_dtype_name(dtype));
    }
    return SCULL_OK;
}

/* The array is the input's example too, so that it may decide the outputs' ranks. */
static scull_status add_input(runner *r, scull_graph *g, const sc_onnx_value *input,
                              const sc_array *array) {
    scull_operand type = sc_dense(input->type.dtype, array->layout.rank, array->layout.shape);
    SC_TRY(check_fit(r, array, type.dtype));
    void *data = sc_region_alloc(&r->store.region, (size_t)sc_bytes(&type), 1);
    if (!data) return SCULL_ERR_MEMORY;
    if (sc_elements(&type)) sc_array_read(array, 0, sc_elements(&type), type.dtype, data);
    scull_onnx_feed(g, r->onnx, input->name,
                    scull_input(g, input->name, type.dtype, type.rank, type.shape));
    if (!sc_failed(g)) g->declarations.items[g->declarations.count - 1].data = data;
    return scull_graph_status(g);
}

static bool may_be_given(const sc_onnx_value *value) {
    return (value->kind == SC_ONNX_INPUT || value->is_default) && !value->unsupported;
}

/* Other arrays are not parsed, so they may be of any kind. */
static scull_status read_inputs(runner *r) {
    sc_arrays *store = &r->store;
    const char *first = scull_onnx_name(r->onnx, SCULL_INPUT, 0);
    const char **next =
        sc_region_alloc(&store->region, (size_t)r->onnx->values.count + 1, sizeof *next);
    if (!(store->wanted = next)) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < r->onnx->values.count; i++)
        if (may_be_given(r->onnx->values.items[i])) *next++ = r->onnx->values.items[i]->name;
    return sc_read_array_files(store, r->config->data.path, first ? first : SC_INPUT_NAME);
}

static scull_status add_inputs(runner *r, scull_graph *g) {
    SC_TRY(read_inputs(r));
    for (int64_t i = 0; i < r->onnx->values.count; i++) {
        const sc_onnx_value *input = r->onnx->values.items[i];
        if (!may_be_given(input)) continue;
        const sc_array *array = sc_arrays_find(&r->store, input->name);
        if (array) SC_TRY(add_input(r, g, input, array));
    }
    return SCULL_OK;
}

/* As it stands, a model declares nothing with a name but its inputs. */
static scull_status build_and_run(runner *r, scull_graph *g) {
    SC_TRY(add_inputs(r, g));
    scull_onnx_outputs(g, r->onnx);
    for (int64_t i = 0; i < g->declarations.count; i++) {
        const sc_declaration *d = &g->declarations.items[i];
        if (d->variable->name && !d->data)
            return sc_fail(r->host, SCULL_ERR_DATA,
                           "%s: it has no array for the model's input %s; save one under that name",
                           r->config->data.path, sc_describe(d->variable).chars);
    }
    SC_TRY(scull_model_new(
        g,
        &(scull_model_options){sizeof(scull_model_options), .precision = sc_precision(r->config)},
        &r->model));
    for (int64_t i = 0; i < g->declarations.count; i++) {
        const sc_declaration *d = &g->declarations.items[i];
        const scull_operand *type = &d->variable->type;
        scull_tensor tensor = {(void *)d->data, .rank = type->rank, .dtype = type->dtype,
                               .shape = type->shape};
        if (d->variable->name)
            SC_TRY(scull_write(r->model, SCULL_INPUT, d->variable->name, &tensor));
    }
    return scull_forward(r->model);
}

/* NumPy has no bf16, so that is given as f32. */
static scull_status read_output(runner *r, int64_t index, sc_array *array) {
    scull_tensor_info info = {.size = sizeof info};
    SC_TRY(scull_describe(r->model, SCULL_OUTPUT, index, &info));
    scull_operand type =
        sc_dense(info.dtype == SCULL_BF16 ? SCULL_F32 : info.dtype, info.rank, info.shape);
    char *data = sc_region_alloc(&r->store.region, (size_t)sc_bytes(&type), 1);
    if (!data) return SCULL_ERR_MEMORY;
    *array = (sc_array){info.name, sc_element_of(type.dtype), type, data};
    return scull_read(
        r->model, SCULL_OUTPUT, info.name,
        &(scull_tensor){data, .rank = type.rank, .dtype = type.dtype, .shape = type.shape});
}

static scull_status write_npz(runner *r, const char *path, const sc_array *outputs, int64_t count) {
    const char **names = sc_region_alloc(&r->store.region, (size_t)count, sizeof *names);
    sc_blob *files = sc_region_alloc(&r->store.region, (size_t)count, sizeof *files);
    if (!names || !files) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        sc_writer file;
        int64_t size = sc_bytes(&outputs[i].layout);
        names[i] = outputs[i].name;
        sc_writer_spool(&file, r->host, sc_min(size + SC_NPY_LONGEST_HEADER, ARRAY_MEMORY));
        sc_npy_put_header(&file, outputs[i].element, &outputs[i].layout);
        sc_writer_put(&file, outputs[i].data, size);
        SC_TRY(sc_arrays_finish_spool(&r->store, &file, &files[i]));
    }
    return sc_write_npz(r->host, path, count, names, files);
}

/* Row -1 is the header. */
static void put_cells(sc_csv_writer *csv, const sc_array *output, int64_t row) {
    int64_t width = sc_dim_product(&output->layout, 1, output->layout.rank);
    for (int64_t i = 0; i < width; i++) {
        char text[32];
        const char *at = row < 0 ? NULL : sc_array_element(output, row * width + i);
        if (at && sc_element_is_real(output->element)) {
            double value = sc_element_real(output->element, at);
            sc_csv_put_number(
                csv, isnan(value)
                         ? "nan"
                         : sc_rounded_text(value, output->element.bytes > 4 ? 17 : 9).chars);
            continue;
        }
        snprintf(text, sizeof text, "%s%" PRId64, at ? "" : "_",
                 at ? sc_element_integer(output->element, at) : i);
        sc_csv_put(csv, at ? "" : output->name, at || width > 1 ? text : "");
    }
}

static scull_status write_csv(runner *r, const char *path, const sc_array *outputs, int64_t count) {
    enum { MOST_EMPTY = 1 << 20 }; /* rows or columns: with no elements, nothing else bounds them */
    int64_t rows = outputs[0].layout.shape[0];
    for (int64_t i = 0; i < count; i++) {
        const scull_operand *t = &outputs[i].layout;
        if (!t->rank || t->shape[0] != rows ||
            (!sc_elements(t) && rows + sc_dim_product(t, 1, t->rank) > MOST_EMPTY))
            return sc_fail(r->host, SCULL_ERR_USAGE,
                           "the output '%s' is %s, but a CSV file needs numbers for the same "
                           "samples on the first axis of each; give an --out that ends in .npz",
                           sc_printable_of(outputs[i].name).chars, sc_text_of(t).chars);
    }
    sc_writer file;
    sc_csv_writer csv = {.out = &file};
    sc_writer_replace(&file, r->host, path);
    for (int64_t row = -1; row < rows; row++) {
        for (int64_t i = 0; i < count; i++) put_cells(&csv, &outputs[i], row);
        sc_csv_end_row(&csv);
    }
    return sc_writer_commit(&file, NULL);
}

static scull_status run(runner *r) {
    const char *path = r->config->output.path;
    if (r->config->train.batch_size || r->config->train.memory)
        return sc_fail(r->host, SCULL_ERR_USAGE,
                       "an ONNX file runs once, on the whole arrays; leave --%s out",
                       r->config->train.batch_size ? "batch" : "memory");
    scull_onnx_options options = {.size = sizeof options, .as_it_stands = true};
    SC_TRY(scull_onnx_open(r->context, r->config->model.name, &options, &r->onnx));
    SC_TRY(sc_onnx_check_outputs(r->onnx));
    scull_graph *g = scull_graph_new(r->context);
    scull_status status = g ? build_and_run(r, g) : SCULL_ERR_MEMORY;
    scull_graph_free(g);
    SC_TRY(status);
    SC_TRY(sc_arrays_check(&r->onnx->store, r->host));
    SC_TRY(sc_arrays_check(&r->store, r->host));
    int64_t count = scull_count(r->model, SCULL_OUTPUT);
    sc_array *outputs = sc_region_alloc(&r->store.region, (size_t)count, sizeof *outputs);
    if (!outputs) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) SC_TRY(read_output(r, i, &outputs[i]));
    SC_TRY((sc_path_ends_with(path, ".csv") ? write_csv : write_npz)(r, path, outputs, count));
    sc_add_result(r->results, "outputs", json_integer(count));
    sc_text_add(&r->results->text, "%s: %" PRId64 " output%s\n", sc_printable_path(path).chars,
                count, count == 1 ? "" : "s");
    return SCULL_OK;
}

scull_status sc_onnx_run_on_arrays(scull_context *context, const sc_config *config,
                                   sc_results *results, bool *has_run) {
    const scull_host *host = sc_host_of(context);
    bool has_images;
    if (config->language.tokenizer) return SCULL_OK;
    SC_TRY(sc_may_be_images(host, config->data.path, &has_images));
    if (has_images) return SCULL_OK;
    *has_run = true;
    SC_TRY(sc_refuse_options(host, config, SC_IMAGE_OPTIONS, "to images"));
    SC_TRY(
        sc_refuse_options(host, config, SC_SEQUENCE_OPTIONS | SC_CHAT_OPTIONS, "with --tokenizer"));
    runner r = {context, host, config, results, .store = {.region.host = host, .is_data = true}};
    scull_status status = run(&r);
    scull_model_free(r.model);
    scull_onnx_free(r.onnx);
    sc_arrays_free(&r.store);
    return status;
}
