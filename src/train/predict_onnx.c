/* predict_onnx.c: an ONNX file as it stands, once, on whole arrays. */
#include "base/number.h"
#include "formats/array_files.h"
#include "formats/csv_writer.h"
#include "formats/npy.h"
#include "formats/npz_writer.h"
#include "formats/quote.h"
#include "onnx/onnx.h"
#include "train/imported.h"

#include <math.h>
#include <stdio.h>

enum { ARRAY_MEMORY = 64 << 20 };

/* Integers must fit the input's type. */
static scull_status check_fit(sc_session *s, const sc_array *array, scull_dtype dtype) {
    const char *path = s->settings.text[SC_SET_DATA];
    if (sc_element_is_text(array->element) ||
        (sc_element_is_real(array->element) && !sc_is_float(dtype)))
        return sc_fail(
            s->host, SCULL_ERR_TYPE, "%s: '%s' holds %s, but the model needs %s; convert it", path,
            sc_printable_of(array->name).chars,
            sc_element_is_text(array->element) ? "text" : "floats", scull_dtype_name(dtype));
    if (sc_is_float(dtype) || sc_dtype_of_element(array->element) == dtype) return SCULL_OK;
    for (int64_t i = 0, narrow; i < sc_elements(&array->layout); i++) {
        int64_t value = sc_element_integer(array->element, sc_array_element(array, i));
        sc_store_integer(dtype, &narrow, value);
        if (sc_load_integer(dtype, &narrow) != value)
            return sc_fail(s->host, SCULL_ERR_DATA,
                           "%s: '%s' has %" PRId64 ", but the model needs %s; correct it", path,
                           sc_printable_of(array->name).chars, value, scull_dtype_name(dtype));
    }
    return SCULL_OK;
}

/* The array is the input's example too, so that it may decide the outputs' ranks. */
static scull_status add_input(sc_session *s, scull_graph *g, const sc_onnx_value *input,
                              const sc_array *array) {
    scull_operand type = sc_dense(input->type.dtype, array->layout.rank, array->layout.shape);
    SC_TRY(check_fit(s, array, type.dtype));
    void *data = sc_region_alloc(&s->data.store.region, (size_t)sc_bytes(&type), 1);
    if (!data) return SCULL_ERR_MEMORY;
    if (sc_elements(&type)) sc_array_read(array, 0, sc_elements(&type), type.dtype, data);
    scull_onnx_feed(g, s->onnx, input->name,
                    scull_input(g, input->name, type.dtype, type.rank, type.shape));
    if (!sc_failed(g)) g->declarations.items[g->declarations.count - 1].data = data;
    return scull_graph_status(g);
}

static bool may_be_given(const sc_onnx_value *value) {
    return (value->kind == SC_ONNX_INPUT || value->is_default) && !value->unsupported;
}

/* Other arrays are not parsed, so they may be of any kind. */
static scull_status read_inputs(sc_session *s) {
    sc_arrays *store = &s->data.store;
    const char *first = scull_onnx_name(s->onnx, SCULL_INPUT, 0);
    const char **next =
        sc_region_alloc(&store->region, (size_t)s->onnx->values.count + 1, sizeof *next);
    if (!(store->wanted = next)) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < s->onnx->values.count; i++)
        if (may_be_given(s->onnx->values.items[i])) *next++ = s->onnx->values.items[i]->name;
    return sc_read_array_files(store, s->settings.text[SC_SET_DATA], first ? first : SC_INPUT_NAME);
}

static scull_status add_inputs(sc_session *s, scull_graph *g) {
    SC_TRY(read_inputs(s));
    for (int64_t i = 0; i < s->onnx->values.count; i++) {
        const sc_onnx_value *input = s->onnx->values.items[i];
        if (!may_be_given(input)) continue;
        const sc_array *array = sc_arrays_find(&s->data.store, input->name);
        if (array) SC_TRY(add_input(s, g, input, array));
    }
    return SCULL_OK;
}

/* As it stands, a model declares nothing with a name but its inputs. */
static scull_status build_and_run(sc_session *s, scull_graph *g) {
    SC_TRY(add_inputs(s, g));
    scull_onnx_outputs(g, s->onnx);
    for (int64_t i = 0; i < g->declarations.count; i++) {
        const sc_declaration *d = &g->declarations.items[i];
        if (d->variable->name && !d->data)
            return sc_fail(s->host, SCULL_ERR_DATA,
                           "%s: it has no array for the model's input %s; save one under that name",
                           s->settings.text[SC_SET_DATA], sc_describe(d->variable).chars);
    }
    SC_TRY(scull_model_new(
        g, &(scull_model_options){sizeof(scull_model_options), .precision = sc_precision(s)},
        &s->model));
    for (int64_t i = 0; i < g->declarations.count; i++) {
        const sc_declaration *d = &g->declarations.items[i];
        const scull_operand *type = &d->variable->type;
        scull_tensor tensor = {(void *)d->data, .rank = type->rank, .dtype = type->dtype,
                               .shape = type->shape};
        if (d->variable->name)
            SC_TRY(scull_write(s->model, SCULL_INPUT, d->variable->name, &tensor));
    }
    return scull_forward(s->model);
}

/* NumPy has no bf16, so that is given as f32. */
static scull_status read_output(sc_session *s, int64_t index, sc_array *array) {
    scull_tensor_info info = {.size = sizeof info};
    SC_TRY(scull_describe(s->model, SCULL_OUTPUT, index, &info));
    scull_operand type =
        sc_dense(info.dtype == SCULL_BF16 ? SCULL_F32 : info.dtype, info.rank, info.shape);
    char *data = sc_region_alloc(&s->data.store.region, (size_t)sc_bytes(&type), 1);
    if (!data) return SCULL_ERR_MEMORY;
    *array = (sc_array){info.name, sc_element_of(type.dtype), type, data};
    return scull_read(
        s->model, SCULL_OUTPUT, info.name,
        &(scull_tensor){data, .rank = type.rank, .dtype = type.dtype, .shape = type.shape});
}

static scull_status write_npz(sc_session *s, const char *path, const sc_array *outputs,
                              int64_t count) {
    const char **names = sc_region_alloc(&s->data.store.region, (size_t)count, sizeof *names);
    sc_blob *files = sc_region_alloc(&s->data.store.region, (size_t)count, sizeof *files);
    if (!names || !files) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        sc_writer file;
        int64_t size = sc_bytes(&outputs[i].layout);
        names[i] = outputs[i].name;
        sc_writer_spool(&file, s->host, sc_min(size + SC_NPY_LONGEST_HEADER, ARRAY_MEMORY));
        sc_npy_put_header(&file, outputs[i].element, &outputs[i].layout);
        sc_writer_put(&file, outputs[i].data, size);
        SC_TRY(sc_arrays_finish_spool(&s->data.store, &file, &files[i]));
    }
    return sc_write_npz(s->host, path, count, names, files);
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

static scull_status write_csv(sc_session *s, const char *path, const sc_array *outputs,
                              int64_t count) {
    enum { MOST_EMPTY = 1 << 20 }; /* rows or columns: with no elements, nothing else bounds them */
    int64_t rows = outputs[0].layout.shape[0];
    for (int64_t i = 0; i < count; i++) {
        const scull_operand *t = &outputs[i].layout;
        if (!t->rank || t->shape[0] != rows ||
            (!sc_elements(t) && rows + sc_dim_product(t, 1, t->rank) > MOST_EMPTY))
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "the output '%s' is %s, but a CSV file needs numbers for the same "
                           "items on the first axis of each; give an --out that ends in .npz",
                           sc_printable_of(outputs[i].name).chars, sc_text_of(t).chars);
    }
    sc_writer file;
    sc_csv_writer csv = {.out = &file};
    sc_writer_replace(&file, s->host, path);
    for (int64_t row = -1; row < rows; row++) {
        for (int64_t i = 0; i < count; i++) put_cells(&csv, &outputs[i], row);
        sc_csv_end_row(&csv);
    }
    return sc_writer_commit(&file, NULL);
}

scull_status sc_predict_with_onnx(sc_session *s, const char *path) {
    if (s->settings.text[SC_SET_BATCH] || s->settings.text[SC_SET_MEMORY])
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "an ONNX file runs once, on the whole arrays; leave --%s out",
                       s->settings.text[SC_SET_BATCH] ? "batch" : "memory");
    scull_onnx_options options = {.size = sizeof options, .as_it_stands = true};
    SC_TRY(scull_onnx_open(s->context, s->settings.text[SC_SET_MODEL], &options, &s->onnx));
    SC_TRY(sc_onnx_check_outputs(s->onnx));
    scull_graph *g = scull_graph_new(s->context);
    scull_status status = g ? build_and_run(s, g) : SCULL_ERR_MEMORY;
    scull_graph_free(g);
    SC_TRY(status);
    int64_t count = scull_count(s->model, SCULL_OUTPUT);
    sc_array *outputs = sc_region_alloc(&s->data.store.region, (size_t)count, sizeof *outputs);
    if (!outputs) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) SC_TRY(read_output(s, i, &outputs[i]));
    SC_TRY((sc_path_ends_with(path, ".csv") ? write_csv : write_npz)(s, path, outputs, count));
    sc_add_result(s, "outputs", json_integer(count));
    sc_text_add(s->text, "%s: %" PRId64 " output%s\n", sc_printable_path(path).chars, count,
                count == 1 ? "" : "s");
    return SCULL_OK;
}
