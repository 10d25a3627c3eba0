#include "train/label_names.h"

#include "base/number.h"
#include "onnx/onnx.h"
#include "train/imported.h"
#include "train/published.h"

#include <string.h>

static const json_t *list_in(const json_t *config) {
    const json_t *places[] = {config, json_object_get(config, "pretrained_cfg")};
    for (int i = 0; i < SC_COUNT(places); i++)
        if (json_array_size(json_object_get(places[i], "label_names")))
            return json_object_get(places[i], "label_names");
    return NULL;
}

/* Gives the names in the outputs' order. *count is 0 unless there is one for each. */
static scull_status read_names(sc_region *region, json_t *config, const char ***names,
                               int64_t *count) {
    const json_t *list = list_in(config), *by_id = json_object_get(config, "id2label");
    json_t *by_name = json_object_get(config, "label2id"), *id;
    size_t size =
        list ? json_array_size(list) : json_object_size(json_is_object(by_id) ? by_id : by_name);
    const char *name, **all = *names = sc_region_alloc(region, size + 1, sizeof **names);
    if (!all) return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < size; i++)
        all[i] = json_string_value(list ? json_array_get(list, i)
                                        : json_object_get(by_id, sc_exact_text((double)i).chars));
    if (list || json_is_object(by_id)) by_name = NULL;
    json_object_foreach(by_name, name, id) {
        int64_t number = json_is_integer(id) ? json_integer_value(id) : -1;
        if (json_is_string(id) && !sc_parse_integer(json_string_value(id), &number)) continue;
        if (number >= 0 && (size_t)number < size) all[number] = name;
    }
    for (*count = 0; all[*count];) ++*count;
    if ((size_t)*count < size) *count = 0;
    return SCULL_OK;
}

/* ImageNet has two cranes. Such a name gets its number, so that a label cannot take the wrong one.
 */
static scull_status add_distinct(sc_names *classes, sc_names *seen, const char **names,
                                 int64_t count) {
    int64_t index;
    for (int64_t i = 0; i < count; i++) SC_TRY(sc_names_add(seen, names[i], &index));
    for (int64_t i = 0; i < count; i++) {
        SC_TRY(sc_names_find(seen, names[i], &index));
        const char *name = seen->items[index].uses == 1
                               ? names[i]
                               : sc_region_format(&seen->region, "%s (%" PRId64 ")", names[i], i);
        if (!name) return SCULL_ERR_MEMORY;
        SC_TRY(sc_names_add(classes, name, &index));
    }
    return SCULL_OK;
}

/* Transformers calls the outputs of a head that nobody has named LABEL_0 and so on. */
static bool is_placeholder(const char *name) { return !strncmp(name, "LABEL_", strlen("LABEL_")); }

static scull_status use_names(sc_session *s, sc_names *seen, json_t *config, const char *path,
                              int64_t outputs, bool *are_named) {
    sc_names *classes = &s->schema.classes;
    const char **names;
    int64_t count;
    SC_TRY(read_names(&seen->region, config, &names, &count));
    if (count < 2 ||
        (is_placeholder(names[0]) && classes->count && !is_placeholder(classes->items[0].text)))
        return SCULL_OK;
    if (!outputs) {
        scull_operand type;
        SC_TRY(sc_imported_output_type(s, &type));
        outputs = type.rank > 1 ? sc_max(type.shape[type.rank - 1], 2) : 2;
    }
    if (outputs != SC_ANY_CLASSES && outputs != count) {
        sc_notice(s->host,
                  "%s names %" PRId64 " classes, but the model has %" PRId64
                  ", so those names are another head's",
                  path, count, outputs);
        return SCULL_OK;
    }
    sc_names_free(classes);
    SC_TRY(add_distinct(classes, seen, names, count));
    *are_named = true;
    if (classes->count == count) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_DATA, "%s: two classes have one name; rename one", path);
}

scull_status sc_name_classes(void *session, int64_t count, bool *are_named) {
    sc_session *s = session;
    const char *weights = s->onnx ? s->onnx->path : s->settings.text[SC_SET_INIT];
    json_t *config;
    sc_path path;
    *are_named = false;
    if (s->settings.text[SC_SET_NEW_HEAD]) return SCULL_OK;
    SC_TRY(sc_read_json_beside(s->host, weights, "config.json", &path, &config));
    if (!config) return SCULL_OK;
    sc_names seen = {.region.host = s->host, .ignores_case = s->schema.classes.ignores_case};
    scull_status status = use_names(s, &seen, config, path.chars, count, are_named);
    sc_names_free(&seen);
    json_decref(config);
    return status;
}
