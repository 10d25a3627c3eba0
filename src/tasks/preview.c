/* preview.c: one sample's features, as the model is fed them. */
#include "base/dtype.h"
#include "base/number.h"
#include "data/cells.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "tasks/tasks.h"

enum { MOST_SHOWN = 12 };

/* *values: [the field's elements], in the region. */
static scull_status read_values(const sc_dataset *data, const sc_feature *feature, int64_t index,
                                sc_region *region, double **values) {
    *values = sc_region_alloc(region, (size_t)sc_elements(&feature->field.sample), sizeof **values);
    char *scratch = sc_region_alloc(region, (size_t)feature->scratch_bytes + 1, 1);
    if (!*values || !scratch) return SCULL_ERR_MEMORY;
    return feature->read(
        data, feature,
        &(sc_selection){region->host, &index, 1, 0, -1, SCULL_F64, (char *)*values, scratch});
}

/* Each cell as it was understood, from the inputs that columns.h describes. */
static void add_row(const sc_columns *columns, const double *numbers, const double *ids,
                    sc_text *text) {
    int64_t first_id = 0;
    for (const sc_column *c = columns->items; c < columns->items + columns->count - 1; c++) {
        sc_text_add(text, "%s: ", sc_printable_of(c->name).chars);
        if (c->kind == SC_CATEGORY && ids) {
            int64_t index = (int64_t)*ids++ - first_id - 1;
            first_id += 1 + c->categories.count;
            sc_text_add(text, index < 0 ? "a rare category\n" : "'%s'\n",
                        sc_printable_of(index < 0 ? "" : c->categories.items[index].text).chars);
        } else if (numbers) {
            sc_digits value = sc_rounded_text(*numbers++ * c->scale + c->mean, 6);
            bool is_missing = c->has_missing && *numbers++ != 0;
            sc_text_add(text, "%s%s\n", is_missing ? "missing" : value.chars,
                        !is_missing && c->kind == SC_DATE ? " days after 1970" : "");
        }
        for (int i = 0; i < SC_DATE_PARTS && c->kind == SC_DATE && ids; i++, ids++)
            first_id += 1 + sc_date_part_values[i];
    }
}

static void add_values(const sc_field *field, const double *values, sc_text *text) {
    int64_t count = sc_elements(&field->sample);
    sc_text_add(text, "%s %s:", sc_printable_of(field->name).chars,
                sc_text_of(&field->sample).chars);
    for (int64_t i = 0; i < sc_min(count, MOST_SHOWN); i++)
        sc_text_add(text, " %s", sc_rounded_text(values[i], 6).chars);
    sc_text_add(text, "%s\n", count > MOST_SHOWN ? " ..." : "");
}

static void add_target(const sc_schema *schema, const double *values, sc_text *text) {
    if (schema->target.sample.rank || (schema->classes.count && *values < 0))
        add_values(&schema->target, values, text);
    else if (schema->classes.count)
        sc_text_add(text, "target: '%s'\n",
                    sc_printable_of(schema->classes.items[(int64_t)*values].text).chars);
    else
        sc_text_add(text, "target: %s\n",
                    sc_rounded_text(*values * schema->target_scale + schema->target_mean, 6).chars);
}

static scull_status preview(const sc_task *task, int64_t index, sc_region *region, json_t *json,
                            sc_text *text) {
    const sc_schema *schema = task->schema;
    const sc_dataset *data = task->data;
    double *values[SC_MOST_INPUTS + 1] = {NULL};
    const double *numbers = NULL, *ids = NULL;
    if (data->file_names)
        sc_text_add(text, "file: %s\n", sc_printable_path(data->file_names[index]).chars);
    for (int64_t i = 0; i < data->feature_count; i++) {
        const sc_field *field = &data->features[i].field;
        bool is_real = sc_is_float(field->sample.dtype);
        SC_TRY(read_values(data, &data->features[i], index, region, &values[i]));
        json_t *list = json_array();
        bool failed = false;
        for (int64_t j = 0; j < sc_elements(&field->sample); j++)
            failed |= json_array_append_new(list, is_real ? sc_json_of_real(values[i][j])
                                                          : json_integer((json_int_t)values[i][j]));
        if (json_object_set_new(json, field->name, list) || failed)
            return sc_json_out_of_memory(task->host);
        if (i >= schema->input_count) break;
        *(is_real ? &numbers : &ids) = values[i];
        if (!schema->columns.count) add_values(field, values[i], text);
    }
    if (schema->columns.count) add_row(&schema->columns, numbers, ids, text);
    if (values[schema->input_count]) add_target(schema, values[schema->input_count], text);
    return SCULL_OK;
}

scull_status sc_preview_features(const sc_task *task, int64_t index, json_t *json, sc_text *text) {
    sc_region region = {.host = task->host};
    scull_status status = preview(task, index, &region, json, text);
    sc_region_free(&region);
    return status;
}
