/* array_target.c: an array as the target: the loss that it implies, and its labels as class
 * numbers. */
#include "data/reader.h"

#include "base/number.h"
#include "formats/quote.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

enum { LONGEST_LABEL = 1 << 10 /* bytes */ };

typedef struct labels {
    const scull_host *host;
    const char *path;
    const sc_array *array;
    int64_t count;
    const char *ignored;          /* as text; or NULL */
    char text[LONGEST_LABEL + 8]; /* of the one last read */
    bool is_ignored;
} labels;

static int64_t row_of(const labels *all, int64_t number) {
    return number / (all->count / all->array->layout.shape[0]);
}

/* False for what is too long, or not Unicode. */
static bool read_text(sc_element element, const char *at, char *text) {
    sc_element unit = {SC_ELEMENT_UNSIGNED, element.kind == SC_ELEMENT_UTF32 ? 4 : 1,
                       .big_endian = element.big_endian};
    int64_t length = 0, code;
    for (const char *end = at + element.bytes;
         at < end && length <= LONGEST_LABEL && (code = sc_element_integer(unit, at));
         at += unit.bytes) {
        if (unit.bytes == 1) {
            text[length++] = (char)code;
            continue;
        }
        if (code > 0x10ffff) return false;
        length += utf8proc_encode_char((int32_t)code, (utf8proc_uint8_t *)text + length);
    }
    text[length] = 0;
    return length <= LONGEST_LABEL && sc_is_utf8(text);
}

static scull_status read_label(labels *all, int64_t number) {
    sc_element element = all->array->element;
    const char *at = sc_array_element(all->array, number), *fault = NULL;
    all->is_ignored = false;
    if (sc_element_is_text(element)) {
        if (!read_text(element, at, all->text)) fault = "is not UTF-8 text of at most 1024 bytes";
    } else if (element.kind == SC_ELEMENT_UNSIGNED) {
        snprintf(all->text, sizeof all->text, "%" PRIu64, sc_element_bits(element, at));
    } else {
        int64_t label = sc_element_integer(element, at);
        if (sc_element_is_real(element) && sc_element_real(element, at) != (double)label)
            fault = "is not a whole number; for regression, give --loss mse";
        all->is_ignored = label == SCULL_IGNORED_LABEL;
        snprintf(all->text, sizeof all->text, "%" PRId64, label);
    }
    all->is_ignored |= all->ignored && !strcmp(all->text, all->ignored);
    if (!fault) return SCULL_OK;
    return sc_fail(all->host, SCULL_ERR_DATA, "%s: the label in row %" PRId64 " (from 0) %s",
                   all->path, row_of(all, number), fault);
}

/* The first element that is not from 0 to 1, or with `ends` neither of the two; else the count. */
static int64_t first_beyond_unit(const labels *all, bool ends) {
    if (sc_element_is_text(all->array->element)) return 0;
    for (int64_t i = 0; i < all->count; i++) {
        double value = sc_element_real(all->array->element, sc_array_element(all->array, i));
        if (ends ? value != 0 && value != 1 : value < 0 || value > 1) return i;
    }
    return all->count;
}

bool sc_all_are_whole(const sc_array *array) {
    int64_t count = sc_element_is_real(array->element) ? sc_elements(&array->layout) : 0;
    for (int64_t i = 0; i < count; i++) {
        double value = sc_element_real(array->element, sc_array_element(array, i));
        if (value != floor(value)) return false;
    }
    return true;
}

/* Whether whole floats are a few small numbers that recur, as a table's classes are. */
static bool look_like_classes(const labels *all) {
    double seen[SC_MOST_NUMBERED_CLASSES];
    int64_t count = 0, most = sc_most_numbered_classes(all->count);
    for (int64_t i = 0; i < all->count; i++) {
        double value = sc_element_real(all->array->element, sc_array_element(all->array, i));
        int64_t at = 0;
        while (at < count && seen[at] != value) at++;
        if (at < count) continue;
        if (count == most || fabs(value) > INT32_MAX) return false;
        seen[count++] = value;
    }
    return count > 1;
}

static sc_loss inferred_loss(const labels *all, bool has_fixed_head) {
    sc_element element = all->array->element;
    bool is_single = all->count == all->array->layout.shape[0];
    if (!sc_element_is_real(element) && element.kind != SC_ELEMENT_BOOL && is_single)
        return SC_LOSS_CROSS_ENTROPY;
    if (first_beyond_unit(all, true) == all->count) return SC_LOSS_BCE;
    if (!sc_element_is_real(element)) return SC_LOSS_CROSS_ENTROPY;
    if (has_fixed_head || !sc_all_are_whole(all->array)) return SC_LOSS_MSE;
    bool are_classes = is_single && look_like_classes(all);
    sc_notice(all->host, "%s: the targets are whole numbers saved as floats, and are taken as %s",
              all->path,
              are_classes ? "classes; for regression, give --loss mse"
                          : "regression targets; if they are classes, give --loss cross-entropy");
    return are_classes ? SC_LOSS_CROSS_ENTROPY : SC_LOSS_MSE;
}

static scull_status fit_target(labels *all, const sc_data_request *request, sc_schema *schema) {
    const scull_operand *layout = &all->array->layout;
    sc_loss loss = request->loss != SC_LOSS_UNKNOWN ? request->loss
                   : request->classes || request->ignored_label
                       ? SC_LOSS_CROSS_ENTROPY
                       : inferred_loss(all, request->has_fixed_head);
    bool is_single = all->count == layout->shape[0];
    sc_schema_set_target(schema, loss, is_single ? 0 : layout->rank - 1, layout->shape + 1);
    if (request->classes) return sc_schema_number_classes(schema, request->classes);
    bool is_probabilities = loss == SC_LOSS_BCE && (!sc_all_are_whole(all->array) ||
                                                    first_beyond_unit(all, false) == all->count);
    if (loss == SC_LOSS_MSE || is_probabilities) return SCULL_OK;
    for (int64_t i = 0, index; i < all->count && schema->classes.count <= SC_MOST_CLASSES; i++) {
        SC_TRY(read_label(all, i));
        if (!all->is_ignored) SC_TRY(sc_names_add(&schema->classes, all->text, &index));
    }
    bool are_named = false;
    SC_TRY(
        sc_adopt_labels(&schema->classes, &request->labels, request->labels.outputs, &are_named));
    if (are_named) return SCULL_OK;
    char where[SC_MESSAGE_SIZE];
    snprintf(where, sizeof where, "%s: the target", all->path);
    return sc_schema_sort_classes(schema, where, all->count);
}

static scull_status put_class_numbers(labels *all, sc_schema *schema, sc_writer *out) {
    for (int64_t i = 0; i < all->count; i++) {
        int64_t index = SCULL_IGNORED_LABEL;
        SC_TRY(read_label(all, i));
        if (!all->is_ignored) SC_TRY(sc_names_find(&schema->classes, all->text, &index));
        if (index == -1)
            return sc_fail(all->host, SCULL_ERR_DATA,
                           "%s: in row %" PRId64 " (from 0), " SC_UNKNOWN_LABEL, all->path,
                           row_of(all, i), sc_printable_of(all->text).chars,
                           sc_text_of_names(&schema->classes).chars);
        sc_writer_put(out, &(int32_t){(int32_t)index}, sizeof(int32_t));
    }
    return out->status;
}

static scull_status refuse_ignored_labels(const labels *all) {
    sc_element element = all->array->element;
    for (int64_t i = 0; i < all->count && !sc_element_is_text(element); i++)
        if (sc_element_real(element, sc_array_element(all->array, i)) == SCULL_IGNORED_LABEL)
            return sc_fail(all->host, SCULL_ERR_DATA,
                           "%s: row %" PRId64
                           " (from 0) has the label %d, which only cross-entropy ignores; drop the "
                           "row, or train with --loss cross-entropy",
                           all->path, row_of(all, i), SCULL_IGNORED_LABEL);
    return SCULL_OK;
}

static labels labels_of(const sc_reading *reading) {
    const sc_array *target = reading->summary.target;
    return (labels){reading->schema->region.host, reading->request->path, target,
                    .count = sc_elements(&target->layout), reading->request->ignored_label};
}

scull_status sc_fit_array_target(sc_reading *reading) {
    const sc_array *target = reading->summary.target;
    sc_schema *schema = reading->schema;
    if (!target) return SCULL_OK;
    labels all = labels_of(reading);
    if (!sc_element_is_text(target->element)) SC_TRY(sc_check_finite(all.host, all.path, target));
    if (schema->loss == SC_LOSS_UNKNOWN) SC_TRY(fit_target(&all, reading->request, schema));
    SC_TRY(sc_check_sample_shape(all.host, all.path, target, &schema->target));
    return schema->loss == SC_LOSS_BCE ? refuse_ignored_labels(&all) : SCULL_OK;
}

scull_status sc_encode_array_target(sc_reading *reading) {
    const sc_array *target = reading->summary.target;
    sc_schema *schema = reading->schema;
    sc_dataset *data = reading->data;
    if (!target) return SCULL_OK;
    labels all = labels_of(reading);
    const scull_host *host = all.host;
    sc_array fed = *target;
    if (schema->classes.count) {
        sc_writer numbers;
        sc_blob blob;
        sc_writer_spool(&numbers, host, sc_min(all.count * 4, SC_LARGEST_IN_MEMORY));
        if (!numbers.status) numbers.status = put_class_numbers(&all, schema, &numbers);
        SC_TRY(sc_arrays_finish_spool(&data->store, &numbers, &blob));
        fed = (sc_array){SC_TARGET, sc_element_of(SCULL_I32),
                         sc_dense(SCULL_I32, target->layout.rank, target->layout.shape), blob.data};
    } else if (sc_element_is_text(target->element)) {
        return sc_check_finite(host, all.path, target);
    } else if (schema->loss == SC_LOSS_BCE && first_beyond_unit(&all, false) < all.count) {
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: the target in row %" PRId64 " (from 0) is not from 0 to 1, as bce "
                       "needs; correct it, or give another --loss",
                       all.path, row_of(&all, first_beyond_unit(&all, false)));
    }
    return sc_add_array_feature(data, schema->target, fed, 1);
}
