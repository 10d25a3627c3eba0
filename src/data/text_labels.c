/* text_labels.c: whether a text's target is a class, several labels or a number; whether the
 * model's own head suits it; and each record's. */
#include "base/list.h"
#include "base/number.h"
#include "data/cells.h"
#include "data/text_reading.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <math.h>
#include <string.h>

#define SEPARATORS ",;|"

/* ---- One label ---- */

/* It has no spaces around it, and 3.0 is 3. */
static scull_status spell(const sc_text_reading *r, const json_t *value, sc_entry *label) {
    const char *text = json_string_value(value);
    sc_digits digits = sc_exact_text(json_number_value(value));
    if (json_is_number(value)) text = digits.chars;
    if (json_is_boolean(value)) text = json_is_true(value) ? "true" : "false";
    size_t size = text ? strlen(text += strspn(text, " \t")) : 0;
    while (size && strchr(" \t", text[size - 1])) size--;
    if (!size || size >= sizeof label->chars)
        return sc_fail(r->host, SCULL_ERR_DATA,
                       size ? "its label has over 511 bytes, so it may be a text; see --target"
                       : json_is_array(value) || json_is_object(value)
                           ? "a label must be a word or a number. Entities are given as a list of "
                             "words in " SC_WORDS_KEY " and a list of tags in " SC_TAGS_KEY
                             ", and not as spans"
                           : "its label is missing; fill it in, or remove the record");
    sc_label_buffer buffer;
    snprintf(label->chars, sizeof label->chars, "%.*s", (int)size, text);
    text = sc_cell_label(label->chars, &buffer);
    if (text != label->chars) snprintf(label->chars, sizeof label->chars, "%s", text);
    return SCULL_OK;
}

/* A spreadsheet that writes a decimal comma separates its cells by something else. */
static bool is_number(const sc_text_reading *r, const char *label, double *value) {
    const char *comma = strchr(label, ',');
    if (comma && r->file.header_line && r->file.separator != ',' && !strchr(label, '.'))
        return sc_cell_number(label, "", SC_DECIMAL_COMMA, value);
    if (sc_is_same_name(label, "true") || sc_is_same_name(label, "false"))
        return *value = sc_ascii_lower(*label) == 't', true;
    return sc_parse_real(label, value);
}

static scull_status read_number(const sc_text_reading *r, const json_t *value, float *number) {
    sc_entry label;
    double wide;
    SC_TRY(spell(r, value, &label));
    if (is_number(r, label.chars, &wide) && isfinite(*number = (float)wide)) return SCULL_OK;
    return sc_fail(r->host, SCULL_ERR_DATA, "its target, '%s', must be a number",
                   sc_printable_of(label.chars).chars);
}

/* A published head's classes may be given by their numbers too. */
static scull_status find_in(const sc_text_reading *r, sc_names *names, const char *label,
                            int64_t *number) {
    SC_TRY(sc_names_find(names, label, number));
    if (*number >= 0 ||
        (!r->schema->has_new_head && sc_parse_integer(label, number) && *number >= 0 &&
         *number < names->count && !sc_parse_integer(names->items[0].text, &(int64_t){0})))
        return SCULL_OK;
    return sc_fail(r->host, SCULL_ERR_DATA, SC_UNKNOWN_LABEL, sc_printable_of(label).chars,
                   sc_text_of_names(names).chars);
}

scull_status sc_class_of_label(sc_text_reading *r, const json_t *value, int64_t *number) {
    sc_entry label;
    SC_TRY(spell(r, value, &label));
    /* Among words, NA may be meant as it is. */
    bool may_be_meant = sc_is_same_name(label.chars, "na") &&
                        !sc_parse_integer(r->schema->classes.items[0].text, number);
    if (sc_cell_is_missing(label.chars) && !may_be_meant)
        return sc_fail(r->host, SCULL_ERR_DATA,
                       "its label is missing, as '%s' says; fill it in, or remove the record. If "
                       "that is a class, give it another name",
                       sc_printable_of(label.chars).chars);
    return find_in(r, &r->schema->classes, label.chars, number);
}

/* ---- Several labels ---- */

/* *list: a new reference. An empty cell has no labels. */
static scull_status list_labels(const sc_text_reading *r, json_t *value, json_t **list) {
    SC_TRY(sc_list_in(r->host, value, list));
    if (*list) return SCULL_OK;
    const char *at = json_string_value(value);
    bool failed = !(*list = json_array());
    if (value && !at) failed |= json_array_append(*list, value) != 0;
    while (at && *(at += strspn(at, SEPARATORS " "))) {
        size_t size = strcspn(at, SEPARATORS);
        failed |= json_array_append_new(*list, json_stringn_nocheck(at, size)) != 0;
        at += size;
    }
    return failed ? sc_json_out_of_memory(r->host) : SCULL_OK;
}

/* Whether it has a 0 or a 1 for each of that many labels. */
static bool is_multi_hot(const json_t *list, int64_t labels) {
    bool is_so = (int64_t)json_array_size(list) == labels && labels > 1;
    for (size_t i = 0; is_so && i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        double number = json_number_value(item);
        is_so = json_is_boolean(item) || (json_is_number(item) && (number == 0 || number == 1)) ||
                sc_index_in("0|1|0.|1.|0.0|1.0", json_string_value(item)) >= 0;
    }
    return is_so;
}

static scull_status mark_labels(sc_text_reading *r, const json_t *list, float *values) {
    sc_names *labels = &r->schema->text.labels;
    bool has_each = !r->names_labels && is_multi_hot(list, labels->count);
    for (size_t i = 0; i < json_array_size(list); i++) {
        sc_entry label;
        int64_t number;
        if (has_each) SC_TRY(read_number(r, json_array_get(list, i), &values[i]));
        if (has_each) continue;
        SC_TRY(spell(r, json_array_get(list, i), &label));
        SC_TRY(find_in(r, labels, label.chars, &number));
        values[number] = 1;
    }
    return SCULL_OK;
}

static scull_status encode_labels(sc_text_reading *r, json_t *record, float *values) {
    sc_names *labels = &r->schema->text.labels;
    memset(values, 0, (size_t)labels->count * sizeof *values);
    for (int64_t i = 0, number; r->targets.count > 1 && i < r->targets.count; i++) {
        const char *name = r->targets.items[i].text;
        SC_TRY(find_in(r, labels, name, &number));
        SC_TRY(read_number(r, sc_column_of(record, name), &values[number]));
        if (values[number] < 0 || values[number] > 1)
            return sc_fail(r->host, SCULL_ERR_DATA, "its '%s' must be from 0 to 1",
                           sc_printable_of(name).chars);
    }
    if (r->targets.count > 1) return SCULL_OK;
    json_t *list, *value = sc_column_of(record, r->targets.items[0].text);
    if (!value && !r->file.header_line) return spell(r, value, &(sc_entry){""});
    scull_status status = list_labels(r, value, &list);
    if (!status) status = mark_labels(r, list, values);
    json_decref(list);
    return status;
}

scull_status sc_encode_text_target(sc_text_reading *r, json_t *record, float *values) {
    const sc_schema *schema = r->schema;
    json_t *value = sc_column_of(record, r->targets.items[0].text);
    if (schema->text.labels.count) return encode_labels(r, record, values);
    if (schema->classes.count) {
        int64_t number;
        SC_TRY(sc_class_of_label(r, value, &number));
        *values = (float)number;
        return SCULL_OK;
    }
    SC_TRY(read_number(r, value, values));
    if (schema->text.layout != SC_JUDGED_PAIRS) return SCULL_OK;
    *values /= (float)schema->text.top_relevance;
    if (*values >= 0) return SCULL_OK;
    return sc_fail(r->host, SCULL_ERR_DATA, "its relevance is negative; 0 stands for none");
}

/* ---- All the labels ---- */

typedef struct survey {
    sc_text_reading *reading;
    sc_names cells, parts; /* the distinct labels; and those within lists and between separators */
    int64_t records, lists, numbers, fractions;
    int64_t hot_width; /* of lists that are all multi-hot; else -1 */
    double mean, squares, most;
} survey;

static scull_status add_parts(survey *s, json_t *list) {
    if (!s->hot_width) s->hot_width = (int64_t)json_array_size(list);
    if (!is_multi_hot(list, s->hot_width)) s->hot_width = -1;
    for (size_t i = 0; i < json_array_size(list) && s->parts.count <= SC_MOST_LABELS; i++) {
        sc_entry label;
        SC_TRY(spell(s->reading, json_array_get(list, i), &label));
        SC_TRY(sc_names_add(&s->parts, label.chars, &(int64_t){0}));
    }
    return SCULL_OK;
}

static scull_status add_cell(survey *s, const json_t *value) {
    sc_entry label;
    double number;
    SC_TRY(spell(s->reading, value, &label));
    if (s->cells.count <= SC_MOST_CLASSES)
        SC_TRY(sc_names_add(&s->cells, label.chars, &(int64_t){0}));
    if (!is_number(s->reading, label.chars, &number) || !isfinite((float)number)) return SCULL_OK;
    double change = number - s->mean;
    s->mean += change / (double)++s->numbers;
    s->squares += change * (number - s->mean);
    s->most = fmax(s->most, number);
    s->fractions += number != floor(number);
    return SCULL_OK;
}

/* Whether a record may lack its label is known only afterwards. */
static scull_status note_target(void *user, json_t *record) {
    survey *s = user;
    json_t *value = sc_column_of(record, s->reading->targets.items[0].text), *list;
    const char *text = json_string_value(value);
    if (text && !text[strspn(text, " \t")]) value = NULL;
    s->records++;
    SC_TRY(sc_list_in(s->reading->host, value, &list));
    s->lists += list != NULL;
    scull_status status = !list && value ? add_cell(s, value) : SCULL_OK;
    if (!status && !list && value) status = list_labels(s->reading, value, &list);
    if (!status && list) status = add_parts(s, list);
    json_decref(list);
    return status;
}

/* "a|b" is two labels where a or b also stands alone. */
static scull_status has_joined_labels(survey *s, bool *has_them) {
    *has_them = false;
    for (int64_t i = 0, whole; i < s->parts.count && s->numbers < s->records && !*has_them; i++) {
        SC_TRY(sc_names_find(&s->cells, s->parts.items[i].text, &whole));
        *has_them = whole >= 0 && s->parts.items[i].uses > s->cells.items[whole].uses;
    }
    return SCULL_OK;
}

static scull_status infer_problem(survey *s, sc_label_kind *problem) {
    sc_text_reading *r = s->reading;
    sc_loss loss = r->request->loss;
    bool is_joined, are_numbers = s->numbers && 2 * s->numbers > s->records;
    SC_TRY(has_joined_labels(s, &is_joined));
    /* Many whole numbers are classes if they number them, with no gaps. */
    bool are_classes = s->cells.count <= sc_most_numbered_classes(s->records) ||
                       ((double)s->cells.count >= s->most &&
                        s->cells.count <= sc_max(s->records / 2, SC_MOST_NUMBERED_CLASSES));
    bool regresses = r->model->labels.outputs == 1 && !r->request->text.wants_new_head;
    *problem = r->targets.count > 1 || s->lists || loss == SC_LOSS_BCE      ? SC_MULTI_LABEL
               : loss == SC_LOSS_MSE                                        ? SC_NUMBER_LABEL
               : loss == SC_LOSS_CROSS_ENTROPY                              ? SC_SINGLE_LABEL
               : are_numbers && (s->fractions || !are_classes || regresses) ? SC_NUMBER_LABEL
               : is_joined                                                  ? SC_MULTI_LABEL
                                                                            : SC_SINGLE_LABEL;
    if (loss == SC_LOSS_UNKNOWN || loss == SC_LOSS_BCE || (!s->lists && r->targets.count == 1))
        return SCULL_OK;
    return sc_fail(r->host, SCULL_ERR_USAGE,
                   "%s: a sample may have several labels, so the loss is bce; leave --loss out",
                   r->file.path);
}

/* ---- The head ---- */

static scull_status add_numbers(sc_names *names, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        SC_TRY(sc_names_add(names, sc_exact_text((double)i).chars, &(int64_t){0}));
    return SCULL_OK;
}

static sc_label_kind own_problem(const sc_text_model *model) {
    return model->problem != SC_UNSTATED_PROBLEM ? model->problem
           : model->labels.outputs == 1          ? SC_NUMBER_LABEL
                                                 : SC_SINGLE_LABEL;
}

static void set_target(sc_schema *schema, sc_label_kind problem, int64_t outputs) {
    static const sc_loss losses[] = {SC_LOSS_CROSS_ENTROPY, SC_LOSS_BCE, SC_LOSS_MSE};
    bool has_several = problem == SC_MULTI_LABEL || (problem == SC_NUMBER_LABEL && outputs > 1);
    sc_schema_set_target(schema, losses[problem], has_several, &outputs);
}

scull_status sc_take_own_text_target(sc_schema *schema, const sc_text_model *model) {
    sc_label_kind problem = own_problem(model);
    int64_t outputs = model->labels.outputs;
    schema->classes.ignores_case = true;
    if (!schema->text.layout)
        schema->text.layout = model->own_layout ? model->own_layout : SC_RELATED_TEXTS;
    if (schema->text.layout == SC_RELATED_TEXTS || schema->text.layout == SC_JUDGED_PAIRS) {
        sc_schema_set_target(
            schema, schema->text.layout == SC_RELATED_TEXTS ? SC_LOSS_MSE : SC_LOSS_BCE, 0, NULL);
        return SCULL_OK;
    }
    sc_names *names = problem == SC_MULTI_LABEL ? &schema->text.labels : &schema->classes;
    bool are_named = false;
    set_target(schema, problem, outputs);
    if (problem == SC_NUMBER_LABEL) return SCULL_OK;
    SC_TRY(sc_adopt_labels(names, &model->labels, outputs, &are_named));
    return are_named ? SCULL_OK : add_numbers(names, outputs);
}

/* By their names; or by number, where training must meet them all. The schema then has the model's
 * target. */
static scull_status has_these_labels(sc_text_reading *r, const sc_names *found, bool *has_them) {
    sc_schema *schema = r->schema;
    SC_TRY(sc_take_own_text_target(schema, r->model));
    sc_names *own = schema->text.labels.count ? &schema->text.labels : &schema->classes;
    int64_t named = 0, numbered = 0;
    for (int64_t i = 0, index; i < found->count; i++) {
        SC_TRY(sc_names_find(own, found->items[i].text, &index));
        named += index >= 0;
        numbered +=
            sc_parse_integer(found->items[i].text, &index) && index >= 0 && index < own->count;
    }
    *has_them = named == found->count || r->request->test_split ||
                (numbered == found->count && numbered == own->count);
    if (*has_them && numbered > named)
        sc_notice(r->host, "%s: its labels are numbers, which are taken for the model's: %s",
                  r->file.path, sc_text_of_names(own).chars);
    return SCULL_OK;
}

/* found: the data's classes or labels. */
static scull_status choose_head(sc_text_reading *r, sc_label_kind problem, const sc_names *found) {
    sc_schema *schema = r->schema;
    const sc_text_model *model = r->model;
    sc_text_layout layout = schema->text.layout;
    bool suits = !r->request->text.wants_new_head &&
                 model->own_layout == (layout == SC_JUDGED_PAIRS ? SC_LABELLED_TEXTS : layout);
    if (layout == SC_JUDGED_PAIRS || problem == SC_NUMBER_LABEL)
        suits &= model->labels.outputs == 1;
    else if (problem != own_problem(model) &&
             !(problem == SC_SINGLE_LABEL && own_problem(model) == SC_MULTI_LABEL &&
               r->request->test_split))
        suits = false;
    if (suits) SC_TRY(has_these_labels(r, found, &suits));
    schema->has_new_head = !suits;
    if (suits) return SCULL_OK;
    if (r->request->test_split)
        return sc_fail(r->host, SCULL_ERR_USAGE,
                       "%s has no head for the target of %s; train it first", model->name,
                       r->file.path);
    if (!r->request->text.wants_new_head && !model->initial_labels.outputs)
        sc_notice(r->host, "head     new, since the model has %s",
                  model->labels.outputs ? "one for another target" : "none");
    sc_names_free(&schema->classes);
    sc_names_free(&schema->text.labels);
    return SCULL_OK;
}

/* Data may lack some of the labels of the head that the run starts from. */
static scull_status take_initial_labels(const sc_text_reading *r, const sc_names *found,
                                        sc_names *names) {
    const sc_model_labels *initial = &r->model->initial_labels;
    for (int64_t i = 0; i < initial->count && r->targets.count == 1; i++)
        SC_TRY(sc_names_add(names, initial->names[i], &(int64_t){0}));
    for (int64_t i = 0, index; i < found->count && names->count; i++) {
        SC_TRY(sc_names_find(names, found->items[i].text, &index));
        if (index < 0) sc_names_free(names);
    }
    return SCULL_OK;
}

static scull_status take_new_labels(sc_text_reading *r, sc_label_kind problem,
                                    const sc_names *found, int64_t records) {
    sc_schema *schema = r->schema;
    bool has_several = problem == SC_MULTI_LABEL;
    sc_names *names = has_several ? &schema->text.labels : &schema->classes;
    int64_t header;
    if (r->names_labels) SC_TRY(take_initial_labels(r, found, names));
    bool are_initial = names->count;
    if (!are_initial) SC_TRY(sc_names_add_all(names, found));
    if (!are_initial && r->targets.count == 1) SC_TRY(sc_names_sort(names, 0));
    set_target(schema, problem, names->count);
    SC_TRY(sc_names_find(names, r->targets.items[0].text, &header));
    if (header >= 0 && r->targets.count == 1 && r->file.header_line &&
        !sc_is_usual_column(r->targets.items[0].text))
        return sc_fail(r->host, SCULL_ERR_DATA,
                       "%s: its first row looks like a sample; add a header, such as label,text",
                       r->file.path);
    if (names->count >= 2 - has_several && names->count <= SC_MOST_LABELS &&
        (names->count <= SC_MOST_NUMBERED_CLASSES || are_initial || has_several ||
         10 * names->count < 9 * records || schema->text.layout == SC_TAGGED_WORDS))
        return SCULL_OK;
    return sc_fail(r->host, SCULL_ERR_DATA,
                   "%s: '%s' has %s%" PRId64
                   " distinct labels (%s), but from 2 to %d are needed, which "
                   "recur; give another --target",
                   r->file.path, sc_printable_of(r->targets.items[0].text).chars,
                   names->count > SC_MOST_LABELS ? "at least " : "", names->count,
                   sc_text_of_names(names).chars, SC_MOST_LABELS);
}

static scull_status fit(survey *s) {
    sc_text_reading *r = s->reading;
    sc_schema *schema = r->schema;
    sc_text_layout layout = schema->text.layout;
    sc_label_kind problem = layout == SC_TAGGED_WORDS ? SC_SINGLE_LABEL : SC_NUMBER_LABEL;
    if (r->targets.count == 1) SC_TRY(sc_read_text_records(r, note_target, s));
    if (layout == SC_LABELLED_TEXTS) SC_TRY(infer_problem(s, &problem));
    bool is_hot = problem == SC_MULTI_LABEL && s->hot_width > 1 && s->lists == s->records;
    r->names_labels = !is_hot;
    if (schema->loss != SC_LOSS_UNKNOWN) return SCULL_OK;
    if (is_hot) sc_names_free(&s->parts);
    if (is_hot) SC_TRY(add_numbers(&s->parts, s->hot_width));
    const sc_names none = {0}, *found = r->targets.count > 1         ? &r->targets
                                        : problem == SC_NUMBER_LABEL ? &none
                                        : problem == SC_MULTI_LABEL || layout == SC_TAGGED_WORDS
                                            ? &s->parts
                                            : &s->cells;
    SC_TRY(choose_head(r, problem, found));
    if (layout == SC_JUDGED_PAIRS && r->request->trains && !r->request->test_split && s->numbers &&
        s->squares == 0)
        return sc_fail(
            r->host, SCULL_ERR_DATA,
            "%s: all its pairs have the same relevance, so there is nothing to rank; add "
            "passages that do not answer their queries",
            r->file.path);
    if (problem == SC_NUMBER_LABEL && layout == SC_LABELLED_TEXTS &&
        r->request->loss == SC_LOSS_UNKNOWN && !r->request->test_split)
        sc_notice(r->host,
                  "target   a number to predict; --loss cross-entropy makes classes of it");
    if (layout == SC_JUDGED_PAIRS) {
        schema->text.top_relevance = fmax(s->most, 1);
        sc_schema_set_target(schema, SC_LOSS_BCE, 0, NULL);
    } else if (schema->has_new_head && problem == SC_NUMBER_LABEL) {
        schema->text.mean = s->mean;
        if (s->squares > 0) schema->text.deviation = sqrt(s->squares / (double)s->numbers);
        set_target(schema, problem, 1);
    } else if (schema->has_new_head) {
        return take_new_labels(r, problem, found, s->records);
    }
    return SCULL_OK;
}

scull_status sc_fit_text_target(sc_text_reading *r) {
    sc_schema *schema = r->schema;
    schema->classes.ignores_case = true;
    if (schema->text.layout == SC_RELATED_TEXTS) {
        if (r->model->labels.outputs && r->request->with_target && schema->loss == SC_LOSS_UNKNOWN)
            sc_notice(r->host, "head     left out, since embeddings come from the encoder alone");
        /* With no score, each text has its number among the distinct ones. */
        sc_schema_set_target(schema, SC_LOSS_MSE, !r->targets.count, &r->texts.count);
        return SCULL_OK;
    }
    if (schema->loss != SC_LOSS_UNKNOWN && !(r->request->with_target && schema->text.labels.count))
        return SCULL_OK;
    if (!r->request->with_target) return sc_take_own_text_target(schema, r->model);
    sc_names none = {.region.host = r->host, .ignores_case = true};
    survey s = {r, .cells = none, .parts = none};
    scull_status status = fit(&s);
    sc_names_free(&s.cells);
    sc_names_free(&s.parts);
    return status;
}
