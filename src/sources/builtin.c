/* builtin.c: a model of arch/builtin.h by its name. Its sizes follow the data. */
#include "arch/builtin.h"

#include "base/number.h"
#include "graph/graph.h"
#include "sources/images.h"
#include "sources/workloads.h"

#include <math.h>

enum { SMALL_IMAGE_SIZE = 32 };

static scull_status resolve_name(sc_draft *draft) {
    sc_model_spec spec;
    sc_text text = {.host = draft->region.host};
    SC_TRY(sc_parse_model(text.host, draft->config.model.name, &spec));
    sc_describe_model(&spec, &text);
    scull_status status =
        text.failed ? SCULL_ERR_MEMORY : sc_set_option(draft, SC_OPTION_MODEL, text.chars);
    sc_text_clear(&text);
    return status;
}

/* A trained model keeps its table of positions, so --context may be shorter, and no longer. */
static scull_status choose_length(sc_model_source *s) {
    sc_model_spec *spec = s->state;
    int64_t given = s->config->language.sequence_length;
    bool is_trained = s->uses_run && s->schema->has_tokenizer;
    if (is_trained && !spec->positions) spec->positions = s->stored->language.sequence_length;
    s->signature.fixed_length = given             ? given
                                : spec->positions ? spec->positions
                                                  : spec->model->sequence_length;
    if (!is_trained || !spec->positions || given <= spec->positions) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--context is %" PRId64 ", but the run's model has %" PRId64
                   " positions; give at most that many",
                   given, spec->positions);
}

static scull_status open_builtin(sc_model_source *s, sc_draft *draft) {
    sc_model_spec *spec = s->state = sc_region_alloc(&s->region, 1, sizeof *spec);
    if (!spec) return SCULL_ERR_MEMORY;
    SC_TRY(sc_parse_model(s->host, draft->config.model.name, spec));
    const sc_builtin *model = spec->model;
    s->signature = (sc_signature){.name = model->name,
                                  .defaults = {model->defaults, model->epochs, model->least_steps},
                                  .is_language_model = model->sequence_length > 0};
    if (model->sequence_length) return choose_length(s);
    if (!sc_is_tokenized(s->config, s->schema)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--tokenizer applies only to a language model; leave it out");
}

/* ---- The data ---- */

static scull_status request_data(sc_model_source *s, sc_data_request *request, sc_schema *schema) {
    const sc_model_spec *spec = s->state;
    (void)schema;
    request->reads_ids = spec->model->reads_ids;
    request->classes = spec->classes;
    request->rows_per_field = spec->rows;
    request->sequence_length = s->signature.fixed_length;
    request->vocabulary = spec->vocab;
    if (!request->classes || request->loss <= SC_LOSS_CROSS_ENTROPY) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "the model's classes=N applies only with --loss cross-entropy; leave it out");
}

/* A dense model soon overfits a table, so some rows choose which epoch's weights to keep. The test
 * data does not, since its scores would then flatter the model. A few epochs over many rows
 * stop in time anyway, and then the rows are worth more to training. */
static scull_status validate_by_default(const sc_builtin *model, const sc_summary *summary,
                                        sc_data_request *request, sc_draft *draft) {
    enum { FEWEST_ROWS = 100, MANY_ROWS = 10000, FEW_EPOCHS = 3 };
    const sc_config *config = &draft->config;
    double rows = (double)summary->rows * (1 - request->holdout);
    bool goes_by_test = sc_tracks_best(config) && (config->data.test || request->holdout > 0);
    if (!request->trains || config->train.epochs || config->train.steps || goes_by_test ||
        rows < FEWEST_ROWS || (rows >= MANY_ROWS && model->epochs <= FEW_EPOCHS))
        return SCULL_OK;
    SC_TRY(sc_default_option(draft, SC_FROM_SOURCE, SC_OPTION_VALIDATION,
                             sc_rounded_text(fmin(0.1, MANY_ROWS / rows), 1).chars));
    request->validation = config->data.validation;
    return SCULL_OK;
}

/* Weights from --init may have a configuration and labels beside them, and keep their head. */
static scull_status fit_data(sc_model_source *s, const sc_summary *summary,
                             sc_data_request *request, sc_draft *draft, sc_schema *schema) {
    const sc_builtin *model = ((const sc_model_spec *)s->state)->model;
    const char *init = draft->config.model.init;
    if (summary->kind == SC_TABLE_DATA) return validate_by_default(model, summary, request, draft);
    if (summary->kind != SC_IMAGE_DATA) return SCULL_OK;
    if (model->sequence_length)
        return sc_fail(s->host, SCULL_ERR_DATA, "%s: it holds images, but %s is a language model",
                       request->path, model->name);
    sc_image_rules rules =
        sc_usual_image_rules(model->image_size ? model->image_size : SMALL_IMAGE_SIZE);
    SC_TRY(sc_follow_image_config(s, init, &rules));
    SC_TRY(sc_apply_image_options(s, &rules));
    sc_adopt_image_rules(s, request, rules, summary->deep_bits, SC_INPUT_NAME, schema);
    if (s->config->model.has_new_head || !summary->labels_are_words ||
        request->loss > SC_LOSS_CROSS_ENTROPY)
        return SCULL_OK;
    SC_TRY(sc_name_image_classes(s, init, SC_ANY_OUTPUTS, false, schema));
    if (schema->classes.count) sc_schema_set_target(schema, SC_LOSS_CROSS_ENTROPY, 0, NULL);
    return SCULL_OK;
}

static scull_status declare_schema(sc_model_source *s, sc_schema *schema) {
    return sc_workload_schema(s->state, s->config, s->signature.fixed_length, schema);
}

/* ---- The graph ---- */

/* The last layer follows the data anyway. */
static scull_status fit_head(sc_model_source *s, const sc_model_head *head, sc_draft *draft,
                             sc_schema *schema) {
    const sc_model_spec *spec = s->state;
    (void)head;
    if (!sc_has_default_optimizer(draft) || !spec->model->has_lazy_table || !schema->id_rows)
        return SCULL_OK;
    return sc_default_option(draft, SC_FROM_SOURCE, SC_OPTION_LAZY, SC_EMBEDDING_TABLE ".weight");
}

static scull_status build(sc_model_source *s, scull_graph *g, int64_t id_rows, int64_t outputs,
                          scull_value **output) {
    const sc_model_spec *spec = s->state;
    *output = spec->model->build(s->host, g, spec, id_rows, outputs);
    SC_TRY(scull_graph_status(g));
    return *output ? SCULL_OK : SCULL_ERR_SHAPE;
}

/* Each built-in model ends in a linear layer. */
static scull_status name_head(sc_model_source *s, const scull_graph *g) {
    for (int i = 0; i < 2; i++) {
        const sc_declaration *d = &g->declarations.items[g->declarations.count - 2 + i];
        s->signature.head_weights[i] = sc_region_format(&s->region, "%s", d->variable->name);
        if (!s->signature.head_weights[i]) return SCULL_ERR_MEMORY;
    }
    return SCULL_OK;
}

static scull_status forward(sc_model_source *s, scull_graph *g, const sc_model_head *head,
                            scull_value **output) {
    const sc_schema *schema = s->schema;
    for (int64_t i = 0; i < schema->input_count; i++) sc_declare_field(g, &schema->inputs[i]);
    SC_TRY(build(s, g, schema->id_rows, sc_elements(&head->shape), output));
    if (s->config->model.has_new_head) SC_TRY(name_head(s, g));
    scull_operand all = sc_batch_shape(scull_unknown(g, "batch"), &head->shape);
    if (all.rank > 2) *output = scull_reshape(g, *output, all.rank, all.shape);
    return SCULL_OK;
}

/* The model finds the ids in the graph. */
static scull_status token_logits(sc_model_source *s, scull_graph *g, scull_value *ids,
                                 const sc_kv_cache *cache, scull_value **logits) {
    const sc_model_spec *spec = s->state;
    (void)ids, (void)cache;
    if (spec->vocab && spec->vocab < s->schema->id_rows)
        return sc_fail(s->host, SCULL_ERR_SHAPE,
                       "%s: its vocab is %" PRId64
                       ", but it must give logits for the tokenizer's %" PRId64
                       " tokens; leave vocab out",
                       spec->model->name, spec->vocab, s->schema->id_rows);
    return build(s, g, spec->vocab ? spec->vocab : s->schema->id_rows, 0, logits);
}

const sc_source_type sc_builtin_source = {.resolve_name = resolve_name,
                                          .open = open_builtin,
                                          .request_data = request_data,
                                          .fit_data = fit_data,
                                          .declare_schema = declare_schema,
                                          .fit_head = fit_head,
                                          .forward = forward,
                                          .token_logits = token_logits};
