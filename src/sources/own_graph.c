/* own_graph.c: a model that the program builds itself, in a callback. */
#include "formats/quote.h"
#include "graph/ops/ops.h"
#include "sources/fixed_head.h"

#include <string.h>

/* What one build has shown. */
typedef struct outline {
    sc_field inputs[SC_MOST_INPUTS];
    int64_t input_count;
    scull_operand output;
    bool has_losses;
} outline;

static bool recognizes(const scull_host *host, const char *model) {
    (void)host;
    return !strcmp(model, SC_OWN_GRAPH);
}

static scull_status build(sc_model_source *s, scull_graph *g, sc_node **output) {
    *output = s->builder.build(s->builder.user, g);
    if (!sc_failed(g) && !*output && !g->losses)
        sc_refuse(g, SCULL_ERR_USAGE, "the job's graph gives no output, and has no loss");
    if (*output) *output = sc_checked(g, "the job's graph", *output);
    return scull_graph_status(g);
}

static scull_status note_input(sc_model_source *s, const sc_node *x, outline *o) {
    const scull_operand *type = &x->type;
    if (o->input_count == SC_MOST_INPUTS)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED, "a job's graph takes at most %d inputs",
                       SC_MOST_INPUTS);
    if (!type->rank || type->shape[0] >= 0)
        return sc_fail(s->host, SCULL_ERR_SHAPE,
                       "the job's graph has the input %s; its first dimension must be an unknown, "
                       "for the samples",
                       sc_describe(x).chars);
    sc_field *field = &o->inputs[o->input_count++];
    *field = (sc_field){sc_region_format(&s->region, "%s", x->name),
                        sc_dense(sc_is_float(type->dtype) ? SCULL_F32 : SCULL_I64, type->rank - 1,
                                 type->shape + 1)};
    return field->name ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status take_outline(sc_model_source *s, scull_graph *g, outline *o) {
    sc_node *output;
    SC_TRY(build(s, g, &output));
    o->has_losses = g->losses;
    if (output) o->output = output->type;
    for (int64_t i = 0; i < g->declarations.count; i++)
        if (g->declarations.items[i].kind == SC_INPUT)
            SC_TRY(note_input(s, g->declarations.items[i].variable, o));
    if (o->input_count) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE, "the job's graph has no input; use scull_input");
}

static scull_status open_graph(sc_model_source *s, sc_draft *draft) {
    if (!s->builder.build)
        return sc_fail(
            s->host, SCULL_ERR_USAGE,
            "the model is a graph that a program has built; use that program, which gives "
            "it with scull_job_set_graph, or in Python with graph=");
    outline *o = s->state = sc_region_alloc(&s->region, 1, sizeof *o);
    scull_graph *g = o ? scull_graph_new(s->context) : NULL;
    scull_status status = g ? take_outline(s, g, o) : SCULL_ERR_MEMORY;
    scull_graph_free(g);
    SC_TRY(status);
    s->signature = (sc_signature){.name = "the job's graph", .may_mix_samples = true};
    if (!o->has_losses) return SCULL_OK;
    SC_TRY(sc_default_option(draft, SC_FROM_SOURCE, SC_OPTION_LOSS, sc_loss_name(SC_LOSS_OUTPUT)));
    if (sc_target_loss(draft->config.loss.kind) == SC_LOSS_OUTPUT) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE, "the job's graph has its own loss; leave --loss out");
}

static scull_status request_data(sc_model_source *s, sc_data_request *request, sc_schema *schema) {
    const outline *o = s->state;
    if (o->has_losses && !request->with_target)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "a graph with its own loss has no predictions; load the run's "
                       "model.safetensors into a model, and call scull_forward");
    request->table.is_raw = true;
    if (schema->is_fitted) return SCULL_OK;
    memcpy(request->inputs, o->inputs, sizeof o->inputs);
    request->input_count = o->input_count;
    return SCULL_OK;
}

static scull_status fit_data(sc_model_source *s, const sc_summary *summary,
                             sc_data_request *request, sc_draft *draft, sc_schema *schema) {
    const outline *o = s->state;
    (void)schema;
    if (summary->kind != SC_ARRAY_DATA)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "%s: a job's own graph takes arrays, in memory or in an npz, npy or "
                       "safetensors file",
                       request->path);
    if (!summary->target || !sc_may_be_numbered_classes(summary->target, request)) return SCULL_OK;
    return sc_follow_output(summary->target, &o->output, 0, request, draft);
}

/* A lone input may have been found under the name "input". */
static scull_status need_own_names(const sc_model_source *s, const outline *o) {
    for (int64_t i = 0; i < o->input_count; i++)
        if (s->schema->input_count != o->input_count ||
            strcmp(s->schema->inputs[i].name, o->inputs[i].name) != 0)
            return sc_fail(
                s->host, SCULL_ERR_USAGE,
                "the job's graph has the input '%s', but the data or the run has others; "
                "give the graph's inputs the arrays' names",
                sc_printable_of(o->inputs[i].name).chars);
    return SCULL_OK;
}

static scull_status forward(sc_model_source *s, scull_graph *g, const sc_model_head *head,
                            scull_value **output) {
    const outline *o = s->state;
    sc_node *y;
    SC_TRY(need_own_names(s, o));
    SC_TRY(build(s, g, &y));
    int64_t samples = scull_extent_of(g, scull_lookup(g, o->inputs[0].name), 0);
    scull_operand wanted = sc_batch_shape(samples, &head->shape);
    if (o->has_losses) { /* an evaluation reads an output for each sample, and has no use for it */
        *output = sc_fill(g, &wanted, 0);
        return SCULL_OK;
    }
    bool is_single = sc_elements(&head->shape) == 1 && y->type.rank == 1;
    if (!sc_is_float(y->type.dtype) || (!is_single && !sc_shapes_fit(&wanted, &y->type)))
        return sc_fail(s->host, SCULL_ERR_SHAPE,
                       "the job's graph gives %s, but with this target, %s needs %s; give another "
                       "target or --loss",
                       sc_describe(y).chars, sc_loss_name(head->loss), sc_text_of(&wanted).chars);
    *output = sc_widen(g, sc_reshape_as(g, y, &wanted));
    return SCULL_OK;
}

const sc_source_type sc_own_graph_source = {.recognizes = recognizes,
                                            .open = open_graph,
                                            .request_data = request_data,
                                            .fit_data = fit_data,
                                            .forward = forward};
