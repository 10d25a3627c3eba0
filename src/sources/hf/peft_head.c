#include "sources/hf/peft_head.h"

#include "base/float_mode.h"
#include "base/number.h"
#include "formats/quote.h"
#include "model/access.h"
#include "sources/hf/keys.h"
#include "sources/published.h"

#define HIDDEN_LAYERS "pre_classifier.*|classifier.dense.*|*pooler.dense.*|head.dense.*|head.norm.*"

static bool is_of_last_layer(const sc_array *tensor) {
    return tensor->layout.rank && !sc_hf_matches(HIDDEN_LAYERS, tensor->name);
}

static int64_t count_outputs(const sc_peft_adapter *a) {
    for (int64_t i = 0; i < a->head.count; i++)
        if (is_of_last_layer(&a->head.items[i])) return a->head.items[i].layout.shape[0];
    return 0;
}

/* ---- Labels ---- */

static scull_status read_own_labels(const sc_peft_adapter *a, const char *text, sc_names *names) {
    const scull_host *host = names->region.host;
    json_t *list;
    SC_TRY(sc_json_load(host, text, (int64_t)strlen(text), 0, NULL, &list));
    scull_status status = sc_names_from_json(names, list);
    json_decref(list);
    if (status != SCULL_ERR_DATA) return status;
    return sc_fail(host, status,
                   "%s: its metadata '" SC_PEFT_LABELS_KEY "' is damaged; export the adapter again",
                   a->folder);
}

/* From Scull's metadata, or else from a config.json in the folder. There may be none. */
static scull_status read_labels(const sc_peft_adapter *a, sc_region *region, sc_names *names) {
    const char *text = json_string_value(json_object_get(a->metadata, SC_PEFT_LABELS_KEY));
    sc_model_labels labels;
    if (text) return read_own_labels(a, text, names);
    SC_TRY(sc_read_model_labels(region, sc_path_join(a->folder, SC_PEFT_CONFIG).chars, &labels));
    SC_TRY(sc_adopt_labels(names, &labels, count_outputs(a), &(bool){false}));
    sc_forget_placeholders(names);
    return SCULL_OK;
}

static scull_status keep_labels(const sc_names *names, sc_region *region, sc_initial_head *head) {
    sc_model_labels *labels = &head->labels;
    head->has_names = names->count;
    labels->count = names->count ? names->count : sc_min(labels->outputs, SC_MOST_CLASSES);
    if (!(labels->names = sc_region_alloc(region, (size_t)labels->count + 1, sizeof(char *))))
        return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < labels->count; i++)
        if (!(labels->names[i] = sc_region_format(region, "%s",
                                                  names->count ? names->items[i].text
                                                               : sc_exact_text((double)i).chars)))
            return SCULL_ERR_MEMORY;
    return SCULL_OK;
}

scull_status sc_peft_describe_head(const sc_peft_adapter *adapter, sc_region *region,
                                   sc_initial_head *head) {
    *head = (sc_initial_head){.labels.outputs = count_outputs(adapter)};
    if (!head->labels.outputs) return SCULL_OK;
    head->is_new = json_object_get(adapter->metadata, SC_PEFT_NEW_HEAD_KEY);
    sc_names names = {.region.host = region->host};
    scull_status status = read_labels(adapter, region, &names);
    if (!status) status = keep_labels(&names, region, head);
    sc_names_free(&names);
    return status;
}

/* ---- Loading ---- */

typedef struct loading {
    const sc_peft_adapter *adapter;
    sc_model_source *source;
    scull_model *model;
    sc_region region;
    sc_names labels; /* the adapter's */
    int64_t *rows;   /* for each of the run's outputs, the adapter's; NULL if they are the same */
} loading;

static scull_status refuse_labels(const loading *l, const sc_names *ours) {
    const sc_model_source *s = l->source;
    if (s->initial_head.has_names)
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "%s: its head is for %s, but the data has %s; give --new-head to take the "
                       "adapters without it",
                       l->adapter->folder, sc_text_of_names(&l->labels).chars,
                       sc_text_of_names(ours).chars);
    return sc_fail(s->host, SCULL_ERR_DATA,
                   "%s: nothing tells which of its head's %" PRId64 " outputs stand for %s; number "
                   "the labels from 0, or put a config.json with id2label in that folder, or give "
                   "--new-head to take the adapters without the head",
                   l->adapter->folder, l->labels.count, sc_text_of_names(ours).chars);
}

/* Labels that are words may be given by their numbers too. A head with no labels of its own has
 * those of the base model's, if that suits the data. */
static scull_status match_labels(loading *l) {
    const sc_schema *schema = l->source->schema;
    const sc_initial_head *head = &l->source->initial_head;
    const sc_names *ours = sc_output_labels(schema);
    if (!ours->count || !head->labels.count || !(head->has_names || schema->has_new_head))
        return SCULL_OK;
    l->labels.ignores_case = ours->ignores_case;
    for (int64_t i = 0; i < head->labels.count; i++)
        SC_TRY(sc_names_add(&l->labels, head->labels.names[i], &(int64_t){0}));
    if (ours->count != l->labels.count) return refuse_labels(l, ours);
    int64_t *rows = sc_region_alloc(&l->region, (size_t)ours->count, sizeof *rows);
    if (!rows) return SCULL_ERR_MEMORY;
    bool are_named = true, are_same = true;
    bool are_numbered = !sc_parse_integer(head->labels.names[0], &(int64_t){0});
    for (int64_t i = 0, number; i < ours->count; i++) {
        SC_TRY(sc_names_find(&l->labels, ours->items[i].text, &rows[i]));
        are_named &= rows[i] >= 0;
        are_same &= rows[i] == i;
        are_numbered &= sc_parse_integer(ours->items[i].text, &number) && number == i;
    }
    if (are_same || are_numbered) return SCULL_OK;
    l->rows = rows;
    return are_named && ours->count == head->labels.outputs ? SCULL_OK : refuse_labels(l, ours);
}

static scull_status find_weight(const loading *l, const char *name, scull_tensor_info *weight,
                                bool *is_in_out) {
    for (int64_t i = 0; i < scull_count(l->model, SCULL_WEIGHT); i++) {
        SC_TRY(scull_describe(l->model, SCULL_WEIGHT, i, weight));
        if (strcmp(sc_published_weight_name(l->source, weight->name), name) != 0) continue;
        *is_in_out = sc_is_in_out_matrix(l->model, i);
        if (sc_is_head_weight(l->source, weight->name)) return SCULL_OK;
        return sc_fail(l->source->host, SCULL_ERR_UNSUPPORTED,
                       "%s: its 'modules_to_save' have '%s', which is no part of a head; merge the "
                       "adapter in PEFT, with merge_and_unload, and use that model",
                       l->adapter->folder, name);
    }
    return sc_fail(l->source->host, SCULL_ERR_DATA,
                   "%s: the model has no place for '%s'; use the model and the kind of data that "
                   "the adapter was trained on",
                   l->adapter->folder, name);
}

/* In the run's order of outputs, and as [in, out] if the model has it so. */
static float *arranged(loading *l, const sc_array *tensor, bool is_in_out) {
    int64_t count = sc_elements(&tensor->layout);
    int64_t rows = tensor->layout.rank ? tensor->layout.shape[0] : 1;
    float *values = sc_region_alloc(&l->region, (size_t)count, sizeof *values);
    for (int64_t i = 0; values && i < count; i++) {
        int64_t width = count / rows, row = i / width, column = i % width;
        int64_t from = (l->rows && is_of_last_layer(tensor) ? l->rows[row] : row) * width + column;
        values[is_in_out ? column * rows + row : i] =
            (float)sc_element_real(tensor->element, tensor->data + from * tensor->element.bytes);
    }
    return values;
}

static scull_status load_tensor(loading *l, const sc_array *tensor, sc_names *written) {
    scull_tensor_info weight = {.size = sizeof weight};
    bool is_in_out = false;
    SC_TRY(find_weight(l, tensor->name, &weight, &is_in_out));
    scull_operand wanted =
        is_in_out ? sc_dense(SCULL_F32, 2, (int64_t[]){weight.shape[1], weight.shape[0]})
                  : sc_dense(SCULL_F32, weight.rank, weight.shape);
    if (!sc_same_shape(&tensor->layout, &wanted) ||
        (l->rows && is_of_last_layer(tensor) && wanted.shape[0] != l->labels.count))
        return sc_fail(
            l->source->host, SCULL_ERR_SHAPE,
            "%s: '%s' is %s, but this model and data need %s; use those that the adapter "
            "was trained on, or give --new-head",
            l->adapter->folder, tensor->name, sc_shape_text(&tensor->layout).chars,
            sc_shape_text(&wanted).chars);
    float *values = arranged(l, tensor, is_in_out);
    if (!values) return SCULL_ERR_MEMORY;
    SC_TRY(scull_write(
        l->model, SCULL_WEIGHT, weight.name,
        &(scull_tensor){values, .rank = weight.rank, .dtype = SCULL_F32, .shape = weight.shape}));
    return sc_names_add(written, weight.name, &(int64_t){0});
}

static scull_status load(loading *l, sc_names *written) {
    sc_model_source *s = l->source;
    const sc_arrays *head = &l->adapter->head;
    bool takes_last = !s->config->model.has_new_head;
    SC_TRY(match_labels(l));
    for (const sc_array *t = head->items; t < head->items + head->count; t++)
        if (takes_last || !is_of_last_layer(t)) SC_TRY(load_tensor(l, t, written));
    if (!takes_last) return SCULL_OK;
    sc_notice(s->host, "head     starts as that of %s", l->adapter->folder);
    for (const char *const *name = s->signature.head_weights; *name; name++)
        if (s->schema->has_new_head && !sc_arrays_find(head, sc_published_weight_name(s, *name)))
            sc_notice(s->host, "warning: neither it nor the model has '%s', which starts anew",
                      sc_printable_of(*name).chars);
    return sc_arrays_check(&l->adapter->tensors, s->host);
}

scull_status sc_peft_load_head(const sc_peft_adapter *adapter, sc_model_source *source,
                               scull_model *model, sc_names *written) {
    SC_USE_OUR_FLOAT_MODE();
    if (!adapter->head.count) return SCULL_OK;
    loading l = {adapter, source, model, .region.host = source->host,
                 .labels.region.host = source->host};
    scull_status status = load(&l, written);
    sc_names_free(&l.labels);
    sc_region_free(&l.region);
    return status;
}
