#include "sources/workloads.h"

#include "base/list.h"
#include "base/shape.h"
#include "formats/quote.h"

#include <string.h>

#define WORKLOAD_NAMES "mlp|resnet8|resnet18|gpt-mini|gpt2|ctr|ctr-large"
/* The optimizers of bench/peers/torch_step.py. */
#define PLAIN_SGD "optimizer=sgd,lr=0.01,schedule=constant"
#define MOMENTUM PLAIN_SGD ",momentum=0.9"
#define ADAMW "optimizer=adamw,lr=0.0003,weight-decay=0.01,schedule=constant"

typedef struct workload {
    const sc_builtin *model;
    const char *sizes;
    int64_t batch_size;
    const char *timed_options;
    int32_t rank;
    int64_t shape[3]; /* of a sample's input */
    int64_t classes;  /* 0 for a yes or a no */
    int64_t id_fields;
} workload;

static const workload workloads[] = {
    {&sc_model_mlp, "", 128, MOMENTUM, 1, {784}, .classes = 10},
    {&sc_model_resnet8, "", 128, MOMENTUM, 3, {1, 28, 28}, .classes = 10},
    {&sc_model_resnet18, "", 256, MOMENTUM, 3, {3, 224, 224}, .classes = 1000},
    {&sc_model_gpt_mini, "", 8, ADAMW, .classes = 256},
    {&sc_model_gpt2, "", 16, ADAMW, .classes = 50304},
    {&sc_model_ctr, "rows=100000,", 1024, PLAIN_SGD, 1, {13}, .id_fields = 26},
    {&sc_model_ctr, "rows=1000000,width=64,", 16384, PLAIN_SGD, 1, {13}, .id_fields = 26},
};

static scull_status expand(sc_draft *draft, bool is_timed) {
    const scull_host *host = draft->region.host;
    const char *sizes = draft->config.model.name;
    sc_entry name;
    if (!sc_next_entry(&sizes, ':', &name))
        return sc_fail(host, SCULL_ERR_USAGE, "the model is missing; name one of " WORKLOAD_NAMES);
    int index = sc_index_in(WORKLOAD_NAMES, name.chars);
    if (index < 0)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "'%s' is none of " WORKLOAD_NAMES
                       "; name one, or give another model with --data",
                       sc_printable_of(name.chars).chars);
    const workload *w = &workloads[index];
    const char *model =
        sc_region_format(&draft->region, "%s:%s%s", w->model->name, w->sizes, sizes);
    SC_TRY(model ? sc_set_option(draft, SC_OPTION_MODEL, model) : SCULL_ERR_MEMORY);
    SC_TRY(sc_default_integer(draft, SC_FROM_USER, SC_OPTION_BATCH, w->batch_size));
    return sc_apply_defaults(draft, SC_FROM_USER, is_timed ? w->timed_options : NULL);
}

scull_status sc_expand_workload(sc_draft *draft) { return expand(draft, false); }

scull_status sc_expand_timed_workload(sc_draft *draft) { return expand(draft, true); }

scull_status sc_workload_schema(const sc_model_spec *spec, const sc_config *config,
                                int64_t sequence_length, sc_schema *schema) {
    const workload *w = workloads;
    while (w < workloads + SC_COUNT(workloads) && w->model != spec->model) w++;
    if (w == workloads + SC_COUNT(workloads))
        return sc_require_option(schema->region.host, config, SC_OPTION_DATA);
    if (sequence_length)
        return sc_schema_set_tokens(schema, sequence_length,
                                    spec->vocab ? spec->vocab : w->classes);
    sc_schema_add_input(schema, SC_INPUT_NAME, sc_dense(SCULL_F32, w->rank, w->shape));
    if (w->id_fields) sc_schema_add_input(schema, SC_IDS, sc_dense(SCULL_I64, 1, &w->id_fields));
    schema->id_rows = w->id_fields * sc_max(spec->rows, 1);
    int64_t classes = spec->classes ? spec->classes : w->classes;
    sc_loss loss = sc_target_loss(config->loss.kind);
    if (loss == SC_LOSS_UNKNOWN) loss = classes ? SC_LOSS_CROSS_ENTROPY : SC_LOSS_BCE;
    sc_schema_set_target(schema, loss, 0, NULL);
    return loss == SC_LOSS_CROSS_ENTROPY ? sc_schema_number_classes(schema, classes ? classes : 2)
                                         : SCULL_OK;
}
