#include "train/workloads.h"

#include "formats/quote.h"

#include <string.h>

#define WORKLOAD_NAMES "mlp|resnet8|resnet18|gpt-mini|gpt2|ctr|ctr-large"

typedef struct workload {
    const char *model, *batch;
    int32_t rank;
    int64_t shape[3]; /* of an item's input */
    int64_t classes;  /* 0 for a yes or a no */
    int64_t id_fields;
} workload;

static const workload workloads[] = {
    {"mlp:", "128", 1, {784}, .classes = 10},
    {"resnet8:", "128", 3, {1, 28, 28}, .classes = 10},
    {"resnet18:", "256", 3, {3, 224, 224}, .classes = 1000},
    {"gpt-mini:", "8", .classes = 256},
    {"gpt2:", "16", .classes = 50304},
    {"ctr:rows=100000,", "1024", 1, {13}, .id_fields = 26},
    {"ctr:rows=1000000,width=64,", "16384", 1, {13}, .id_fields = 26},
};

scull_status sc_use_workload(sc_session *s) {
    sc_settings *settings = &s->settings;
    const char *text = settings->text[SC_SET_MODEL];
    if (!text)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the model is missing; name one of " WORKLOAD_NAMES);
    size_t length = strcspn(text, ":");
    const char *name = sc_region_format(&settings->region, "%.*s", (int)length, text);
    if (!name) return SCULL_ERR_MEMORY;
    int index = sc_index_in(WORKLOAD_NAMES, name);
    if (index < 0)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "'%s' is none of " WORKLOAD_NAMES
                       "; name one, or give another model with --data",
                       sc_printable_of(name).chars);
    const workload *w = &workloads[index];
    settings->text[SC_SET_MODEL] = sc_region_format(&settings->region, "%s%s", w->model,
                                                    text + length + (text[length] == ':'));
    if (!settings->text[SC_SET_MODEL]) return SCULL_ERR_MEMORY;
    SC_TRY(sc_choose_model(s));
    SC_TRY(sc_set_if_unset(settings, SC_SET_BATCH, w->batch));

    sc_schema *schema = &s->schema;
    if (s->spec.model->context)
        return sc_schema_set_tokens(schema, sc_context_of(s),
                                    s->spec.vocab ? s->spec.vocab : w->classes);
    sc_schema_add_input(schema, SC_INPUT_NAME, sc_dense(SCULL_F32, w->rank, w->shape));
    if (w->id_fields) sc_schema_add_input(schema, SC_IDS, sc_dense(SCULL_I64, 1, &w->id_fields));
    schema->id_rows = w->id_fields * sc_max(s->spec.rows, 1);
    int64_t classes = s->spec.classes ? s->spec.classes : w->classes;
    sc_loss loss = (sc_loss)sc_setting_choice(settings, SC_SET_LOSS);
    if (loss == SC_LOSS_UNKNOWN) loss = classes ? SC_LOSS_CROSS_ENTROPY : SC_LOSS_BCE;
    sc_schema_set_target(schema, loss, 0, NULL);
    return loss == SC_LOSS_CROSS_ENTROPY ? sc_schema_number_classes(schema, classes ? classes : 2)
                                         : SCULL_OK;
}
