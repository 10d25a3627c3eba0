#include "data/labels.h"

#include <inttypes.h>
#include <string.h>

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

void sc_forget_placeholders(sc_names *classes) {
    if (classes->count && is_placeholder(classes->items[0].text)) sc_names_free(classes);
}

scull_status sc_adopt_labels(sc_names *classes, const sc_model_labels *labels, int64_t outputs,
                             bool *are_adopted) {
    const scull_host *host = classes->region.host;
    *are_adopted = false;
    if (labels->count < 2 || (is_placeholder(labels->names[0]) && classes->count &&
                              !is_placeholder(classes->items[0].text)))
        return SCULL_OK;
    if (outputs != SC_ANY_OUTPUTS && outputs != labels->count) {
        sc_notice(host,
                  "%s names %" PRId64 " classes, but the model has %" PRId64
                  ", so those names are another head's",
                  labels->path, labels->count, outputs);
        return SCULL_OK;
    }
    sc_names seen = {.region.host = host, .ignores_case = classes->ignores_case};
    sc_names_free(classes);
    scull_status status = add_distinct(classes, &seen, labels->names, labels->count);
    sc_names_free(&seen);
    *are_adopted = true;
    if (status || classes->count == labels->count) return status;
    return sc_fail(host, SCULL_ERR_DATA, "%s: two classes have one name; rename one", labels->path);
}
