#include "data/schema.h"

#include "base/list.h"
#include "base/number.h"
#include "base/shape.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *const loss_names[] = {"cross-entropy", "mse", "bce", "output"};

const char *sc_loss_name(sc_loss loss) { return loss_names[loss]; }

int64_t sc_most_numbered_classes(int64_t samples) {
    return sc_max(sc_min(SC_MOST_NUMBERED_CLASSES, samples / 2), 2);
}

scull_operand sc_batch_shape(int64_t samples, const scull_operand *sample) {
    int64_t shape[SCULL_MAX_RANK] = {samples};
    memcpy(shape + 1, sample->shape, (size_t)sample->rank * sizeof *shape);
    return sc_dense(sample->dtype, sample->rank + 1, shape);
}

sc_schema sc_schema_empty(const scull_host *host) {
    return (sc_schema){.region.host = host,
                       .loss = SC_LOSS_UNKNOWN,
                       .classes.region.host = host,
                       .target_scale = 1,
                       .text = sc_text_schema_empty(host),
                       .columns = {.region.host = host, .rules = SC_FIRST_TABLE_RULES}};
}

void sc_schema_free(sc_schema *schema) {
    sc_names_free(&schema->classes);
    sc_columns_free(&schema->columns);
    sc_text_schema_free(&schema->text);
    json_decref(schema->chat);
    sc_region_free(&schema->region);
    *schema = sc_schema_empty(schema->region.host);
}

void sc_schema_add_input(sc_schema *schema, const char *name, scull_operand sample) {
    schema->inputs[schema->input_count++] = (sc_field){name, sample};
}

void sc_schema_set_inputs_from_columns(sc_schema *schema) {
    sc_input_counts counts = sc_count_inputs(&schema->columns);
    schema->input_count = 0;
    if (counts.numbers)
        sc_schema_add_input(schema, SC_INPUT_NAME, sc_dense(SCULL_F32, 1, &counts.numbers));
    if (counts.ids) sc_schema_add_input(schema, SC_IDS, sc_dense(SCULL_I64, 1, &counts.ids));
    schema->id_rows = counts.id_rows;
}

void sc_schema_set_target(sc_schema *schema, sc_loss loss, int32_t rank, const int64_t *shape) {
    scull_dtype dtype = loss == SC_LOSS_CROSS_ENTROPY ? SCULL_I64 : SCULL_F32;
    schema->loss = loss;
    schema->target = (sc_field){SC_TARGET, sc_dense(dtype, rank, shape)};
}

void sc_schema_forget_target(sc_schema *schema) {
    sc_text_schema_free(&schema->text);
    schema->text = sc_text_schema_empty(schema->region.host);
    sc_names_free(&schema->classes);
    schema->is_first_positive = false;
    schema->loss = SC_LOSS_UNKNOWN;
}

scull_status sc_schema_number_classes(sc_schema *schema, int64_t count) {
    if (count < 2 || count > SC_MOST_CLASSES)
        return sc_fail(schema->region.host, SCULL_ERR_USAGE,
                       "classes is %" PRId64 ", but must be from 2 to %d", count, SC_MOST_CLASSES);
    for (int64_t i = schema->classes.count, index; i < count; i++)
        SC_TRY(sc_names_add(&schema->classes, sc_exact_text((double)i).chars, &index));
    return SCULL_OK;
}

scull_status sc_schema_set_tokens(sc_schema *schema, int64_t length, int64_t vocabulary) {
    if (vocabulary < 2 || vocabulary > SC_MOST_CLASSES)
        return sc_fail(schema->region.host, SCULL_ERR_USAGE,
                       "vocab is %" PRId64 ", but must be from 2 to %d", vocabulary,
                       SC_MOST_CLASSES);
    sc_schema_add_input(schema, SC_INPUT_NAME, sc_dense(SCULL_I64, 1, &length));
    sc_schema_set_target(schema, SC_LOSS_CROSS_ENTROPY, 1, &length);
    schema->id_rows = vocabulary;
    return sc_schema_number_classes(schema, vocabulary);
}

void sc_schema_set_sequences(sc_schema *schema, int64_t length, int64_t vocabulary) {
    schema->has_tokenizer = true;
    schema->id_rows = vocabulary;
    schema->input_count = 0;
    sc_schema_add_input(schema, SC_TOKEN_IDS, sc_dense(SCULL_I64, 1, &length));
    sc_schema_set_target(schema, SC_LOSS_CROSS_ENTROPY, 1, &length);
}

/* Whether the classes are whole numbers with some missing between them, -1 and 1 apart. */
static bool has_gaps(const sc_names *classes) {
    int64_t first, last;
    return sc_parse_integer(classes->items[0].text, &first) &&
           sc_parse_integer(classes->items[classes->count - 1].text, &last) &&
           (uint64_t)last - (uint64_t)first >= (uint64_t)classes->count &&
           !(first == -1 && last == 1);
}

/* Of two classes it is the rare one that is sought, unless they say themselves which is positive.
 */
static bool is_first_sought(const sc_names *classes) {
    sc_entry second;
    snprintf(second.chars, sizeof second.chars, "%s", classes->items[1].text);
    for (char *c = second.chars; *c; c++) *c = sc_ascii_lower(*c);
    return 2 * classes->items[0].uses < classes->items[1].uses &&
           !sc_parse_real(second.chars, &(double){0}) &&
           sc_index_in("yes|y|true|t|positive|pos", second.chars) < 0;
}

scull_status sc_schema_sort_classes(sc_schema *schema, const char *where, int64_t labels) {
    const scull_host *host = schema->region.host;
    sc_names *classes = &schema->classes;
    SC_TRY(sc_names_sort(classes, 0));
    int64_t most = schema->loss == SC_LOSS_BCE ? 2 : SC_MOST_CLASSES;
    if (classes->count < 2 || classes->count > most)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s has %" PRId64 " distinct labels (%s), but %s needs %s; give another "
                       "--loss or target, or the model's classes=N",
                       where, classes->count, sc_text_of_names(classes).chars,
                       sc_loss_name(schema->loss), most == 2 ? "two" : "from two to 2^20");
    schema->is_first_positive = classes->count == 2 && is_first_sought(classes);
    if (classes->count > 20 && classes->count > labels / 2)
        sc_notice(host, "%s: most labels occur once; for regression, give --loss mse", where);
    else if (has_gaps(classes) && !schema->columns.count)
        sc_notice(host,
                  "%s: the labels %s are not consecutive, and only they become classes; the "
                  "model's classes=N would keep 0 to N-1, and for counts or amounts give --task "
                  "regression",
                  where, sc_text_of_names(classes).chars);
    return SCULL_OK;
}

void sc_schema_notice(const sc_schema *schema) {
    const scull_host *host = schema->region.host;
    if (schema->has_tokenizer) return;
    if (schema->is_text) {
        sc_notice(host, "text     windows of %" PRId64 " bytes; the target is each next byte",
                  schema->target.sample.shape[0]);
        return;
    }
    sc_columns_notice(&schema->columns);
    sc_text_schema_notice(&schema->text);
    if (schema->text.layout && !schema->classes.count) return;
    for (int64_t i = 0; i < schema->input_count && !schema->columns.count && !schema->text.layout;
         i++)
        sc_notice(host, "%-8s %s for each sample", sc_printable_of(schema->inputs[i].name).chars,
                  sc_text_of(&schema->inputs[i].sample).chars);
    if (schema->image.height)
        sc_notice(host, "images   %s", sc_text_of_image_rules(&schema->image).chars);
    if (schema->classes.count)
        sc_notice(host, "target   %" PRId64 " classes: %s", schema->classes.count,
                  sc_text_of_names(&schema->classes).chars);
    else if (schema->columns.count)
        sc_notice(host, "target   a number: mean %s, deviation %s",
                  sc_rounded_text(schema->target_mean, 4).chars,
                  sc_rounded_text(schema->target_scale, 4).chars);
    else if (schema->loss != SC_LOSS_OUTPUT)
        sc_notice(host, "target   %" PRId64 " %s for each sample",
                  sc_elements(&schema->target.sample),
                  schema->loss == SC_LOSS_BCE ? "yes or no" : "number");
}

json_t *sc_schema_to_json(const sc_schema *schema) {
    json_t *inputs = json_object();
    bool failed = false;
    for (int64_t i = 0; i < schema->input_count; i++) {
        const sc_field *input = &schema->inputs[i];
        json_t *entry = json_pack("{s:s, s:o}", "dtype", scull_dtype_name(input->sample.dtype),
                                  "shape", sc_json_of_shape(&input->sample));
        failed |= json_object_set_new(inputs, input->name, entry) != 0;
    }
    json_t *json = json_pack(
        "{s:o, s:I, s:s, s:o, s:o, s:f, s:f, s:s*}", "inputs", inputs, "id_rows",
        (json_int_t)schema->id_rows, "loss", sc_loss_name(schema->loss), "target_shape",
        sc_json_of_shape(&schema->target.sample), "classes", sc_names_to_json(&schema->classes),
        "target_mean", schema->target_mean, "target_scale", schema->target_scale, "tokens",
        schema->has_tokenizer ? "tokenizer"
        : schema->is_text     ? "bytes"
                              : NULL);
    failed |= !sc_columns_to_json(&schema->columns, json);
    if (schema->chat) failed |= json_object_set(json, "chat", schema->chat) != 0;
    if (schema->text.layout)
        failed |= json_object_set_new(json, "text", sc_text_schema_to_json(&schema->text)) != 0;
    if (schema->has_pixels) failed |= json_object_set_new(json, "pixels", json_true()) != 0;
    if (schema->image.height)
        failed |= json_object_set_new(json, "image", sc_image_rules_to_json(&schema->image)) != 0;
    if (schema->has_new_head) failed |= json_object_set_new(json, "new_head", json_true()) != 0;
    if (schema->follows_marks)
        failed |= json_object_set_new(json, "follows_marks", json_true()) != 0;
    if (schema->is_first_positive)
        failed |= json_object_set_new(json, "first_is_positive", json_true()) != 0;
    if (schema->is_stratified) failed |= json_object_set_new(json, "stratified", json_true()) != 0;
    if (failed) json_decref(json);
    return failed ? NULL : json;
}

/* Leaves room for the axes of the samples and the classes. */
static bool shape_from_json(const json_t *shape, scull_dtype dtype, scull_operand *sample) {
    return sc_shape_from_json(shape, dtype, sample) && sample->rank < SCULL_MAX_RANK &&
           sc_elements(sample) > 0;
}

static scull_status inputs_from_json(sc_schema *schema, json_t *inputs) {
    const char *name, *dtype;
    json_t *entry, *shape;
    json_object_foreach(inputs, name, entry) {
        scull_operand sample;
        if (schema->input_count == SC_MOST_INPUTS ||
            json_unpack(entry, "{s:s, s:o}", "dtype", &dtype, "shape", &shape) ||
            !shape_from_json(shape, strcmp(dtype, "i64") ? SCULL_F32 : SCULL_I64, &sample))
            return SCULL_ERR_DATA;
        const char *kept = sc_region_format(&schema->region, "%s", name);
        if (!kept) return SCULL_ERR_MEMORY;
        sc_schema_add_input(schema, kept, sample);
    }
    return schema->input_count ? SCULL_OK : SCULL_ERR_DATA;
}

static bool image_from_json(sc_schema *schema, json_t *json) {
    if (!sc_image_rules_from_json(&schema->image, json)) return false;
    scull_operand sample = sc_image_shape(&schema->image);
    return schema->input_count == 1 && schema->inputs[0].sample.dtype == SCULL_F32 &&
           sc_same_shape(&sample, &schema->inputs[0].sample);
}

static bool matches_text(const sc_schema *schema) {
    const scull_operand *input = &schema->inputs[0].sample;
    return schema->input_count == 1 && input->rank == 1 && input->dtype == SCULL_I64 &&
           sc_same_shape(input, &schema->target.sample) && schema->id_rows >= SC_BYTE_VALUES &&
           schema->classes.count == schema->id_rows;
}

static scull_status text_from_json(sc_schema *schema, json_t *json) {
    const sc_text_schema *text = &schema->text;
    const scull_operand *target = &schema->target.sample;
    schema->classes.ignores_case = true;
    SC_TRY(sc_text_schema_from_json(&schema->text, json_object_get(json, "text")));
    bool has_classes = schema->loss == SC_LOSS_CROSS_ENTROPY;
    bool matches = text->layout == SC_TAGGED_WORDS ? has_classes
                   : text->labels.count
                       ? schema->loss == SC_LOSS_BCE && sc_elements(target) == text->labels.count
                       : !target->rank || text->layout == SC_RELATED_TEXTS;
    return matches && schema->inputs[0].sample.rank == 1 && !schema->columns.count &&
                   !json_object_get(json, "tokens") && !json_object_get(json, "image")
               ? SCULL_OK
               : SCULL_ERR_DATA;
}

scull_status sc_schema_from_json(sc_schema *schema, json_t *json) {
    json_t *inputs, *target_shape, *classes;
    json_int_t id_rows;
    int has_pixels = 0;
    const char *loss, *tokens = NULL;
    scull_operand target;
    if (json_unpack(json, "{s:o, s:I, s:s, s:o, s:o, s:F, s:F, s?s, s?b}", "inputs", &inputs,
                    "id_rows", &id_rows, "loss", &loss, "target_shape", &target_shape, "classes",
                    &classes, "target_mean", &schema->target_mean, "target_scale",
                    &schema->target_scale, "tokens", &tokens, "pixels", &has_pixels) ||
        !shape_from_json(target_shape, SCULL_F32, &target))
        return SCULL_ERR_DATA;
    for (int i = 0; i < SC_COUNT(loss_names); i++)
        if (!strcmp(loss, loss_names[i]))
            sc_schema_set_target(schema, (sc_loss)i, target.rank, target.shape);
    schema->id_rows = id_rows;
    schema->has_pixels = has_pixels;
    schema->is_fitted = true;
    SC_TRY(inputs_from_json(schema, inputs));
    SC_TRY(sc_columns_from_json(&schema->columns, json));
    if (schema->columns.count) {
        const sc_column *last = &schema->columns.items[schema->columns.count - 1];
        if (target.rank || last->has_missing || last->kind == SC_DATE) return SCULL_ERR_DATA;
        sc_schema_set_inputs_from_columns(schema);
        schema->classes.ignores_case = true;
    }
    if (json_object_get(json, "text")) SC_TRY(text_from_json(schema, json));
    SC_TRY(sc_names_from_json(&schema->classes, classes));
    json_t *image = json_object_get(json, "image");
    if (image && !image_from_json(schema, image)) return SCULL_ERR_DATA;
    schema->has_new_head = json_is_true(json_object_get(json, "new_head"));
    schema->follows_marks = json_is_true(json_object_get(json, "follows_marks"));
    schema->is_first_positive =
        json_is_true(json_object_get(json, "first_is_positive")) && schema->classes.count == 2;
    schema->is_stratified |= json_is_true(json_object_get(json, "stratified"));
    if (tokens && !strcmp(tokens, "tokenizer")) {
        sc_schema_set_sequences(schema, sc_elements(&target), id_rows);
        schema->chat = json_incref(json_object_get(json, "chat"));
        if (schema->chat && !json_is_object(schema->chat)) return SCULL_ERR_DATA;
        bool is_alone = !image && !schema->columns.count && !schema->classes.count;
        return is_alone && !schema->has_new_head && id_rows > 0 ? SCULL_OK : SCULL_ERR_DATA;
    }
    schema->is_text = tokens != NULL;
    if (tokens && (strcmp(tokens, "bytes") != 0 || !matches_text(schema))) return SCULL_ERR_DATA;
    int64_t count = schema->classes.count;
    bool matches = schema->loss == SC_LOSS_CROSS_ENTROPY
                       ? count >= 2
                       : !count || (schema->loss == SC_LOSS_BCE && count == 2);
    return matches && schema->loss != SC_LOSS_UNKNOWN ? SCULL_OK : SCULL_ERR_DATA;
}
