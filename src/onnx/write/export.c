/* export.c: a model's graph as a new file. */
#include "base/float_mode.h"
#include "base/list.h"
#include "base/unknowns.h"
#include "formats/quote.h"
#include "model/model.h"
#include "onnx/translate.h"
#include "onnx/write/draft.h"

enum { OPSET = 19 }; /* the first whose AveragePool has dilations */

/* The version of the format that came with an opset, or the last that runtimes widely read. */
static int64_t ir_version_for(int64_t opset) {
    return 6 + (opset > 11) + (opset > 14) + (opset > 18) + (opset > 20);
}

static Pb__ValueInfo *described(const sc_export_stage *s, const char *name,
                                const scull_operand *t) {
    sc_onnx_draft *d = s->d;
    Pb__ValueInfo *info = sc_onnx_draft_message(d, &pb__value_info__descriptor);
    Pb__Type *type = sc_onnx_draft_message(d, &pb__type__descriptor);
    Pb__TensorType *tensor = sc_onnx_draft_message(d, &pb__tensor_type__descriptor);
    Pb__Shape *shape = sc_onnx_draft_message(d, &pb__shape__descriptor);
    if (!shape) return NULL;
    info->name = (char *)name, info->type = type, type->tensor_type = tensor;
    tensor->has_elem_type = true, tensor->elem_type = sc_onnx_code(t->dtype), tensor->shape = shape;
    for (int32_t i = 0; i < t->rank; i++) {
        Pb__Dimension *dim = sc_onnx_draft_message(d, &pb__dimension__descriptor);
        if (!dim) return NULL;
        dim->has_dim_value = t->shape[i] >= 0, dim->dim_value = t->shape[i];
        if (t->shape[i] < 0)
            dim->dim_param = (char *)s->g->unknowns.items[sc_unknown_index(t->shape[i])].name;
        sc_onnx_draft_extend(d, &shape->dim, &shape->n_dim, dim);
    }
    return info;
}

static void declare_inputs(const sc_export_stage *s) {
    sc_onnx_draft *d = s->d;
    for (int64_t i = 0; s->output_count && i < s->g->declarations.count && !d->status; i++) {
        const sc_declaration *input = &s->g->declarations.items[i];
        const sc_node *x = input->variable;
        if (input->kind == SC_INPUT && s->names[x->id] == x->name)
            sc_onnx_draft_extend(d, &d->graph->input, &d->graph->n_input,
                                 described(s, x->name, &x->type));
    }
}

static void declare_outputs(const sc_export_stage *s) {
    sc_onnx_draft *d = s->d;
    for (int64_t i = 0; i < s->output_count && !d->status; i++) {
        const char *name = s->outputs[i].name;
        for (size_t j = 0; j < d->graph->n_input; j++)
            if (!strcmp(d->graph->input[j]->name, name) && strcmp(s->results[i], name) != 0)
                sc_onnx_draft_refuse(d, SCULL_ERR_USAGE,
                                     "an input and an output are both called '%s'; rename one",
                                     sc_printable_of(name).chars);
        sc_onnx_draft_copy(d, name, s->results[i]);
        sc_onnx_draft_extend(d, &d->graph->output, &d->graph->n_output,
                             described(s, name, &s->outputs[i].value->type));
    }
}

/* All with NULL, else in the list's order. */
static void choose_outputs(sc_export_stage *s, const char *list) {
    const scull_model *model = s->d->model;
    sc_output *chosen = sc_onnx_draft_alloc(s->d, model->output_count, sizeof *chosen);
    bool *is_chosen = sc_onnx_draft_alloc(s->d, model->output_count, sizeof *is_chosen);
    s->outputs = list ? chosen : model->outputs;
    s->output_count = list ? 0 : model->output_count;
    for (sc_entry name; !s->d->status && sc_next_entry(&list, ',', &name);) {
        int64_t index = scull_find(model, SCULL_OUTPUT, name.chars);
        if (index < 0 || is_chosen[index])
            sc_onnx_draft_refuse(s->d, SCULL_ERR_USAGE, "'%s' is no output, or is named twice",
                                 sc_printable_of(name.chars).chars);
        else
            is_chosen[index] = true, chosen[s->output_count++] = model->outputs[index];
    }
    if (!s->output_count)
        sc_onnx_draft_refuse(s->d, SCULL_ERR_USAGE,
                             "there is no output; add one with scull_output");
}

static void fill(sc_onnx_draft *d, const sc_onnx_extras *extras) {
    d->file = sc_onnx_draft_message(d, &pb__model__descriptor);
    d->graph = sc_onnx_draft_message(d, &pb__graph__descriptor);
    if (d->status) return;
    d->file->producer_name = d->graph->name = (char *)SC_ONNX_PRODUCER;
    d->file->has_ir_version = true;
    d->opset = extras->options.opset;
    sc_export_stage stages[3] = {sc_stage_of(d, extras->before, NULL)};
    stages[1] = sc_stage_of(d, d->model->graph, &stages[0]);
    stages[2] = sc_stage_of(d, extras->after, &stages[1]);
    choose_outputs(&stages[1], extras->options.outputs);
    const sc_export_stage *last = &stages[stages[2].output_count ? 2 : 1];
    for (int i = 0; i < SC_COUNT(stages); i++) sc_stage_mark(&stages[i]);
    for (int64_t i = 0; i < last->output_count; i++)
        sc_onnx_draft_name(d, "", last->outputs[i].name);
    if (!d->opset) d->opset = OPSET;
    d->file->ir_version = ir_version_for(d->opset);
    sc_onnx_draft_import_opset(d, "", d->opset);
    for (int i = 0; i < SC_COUNT(stages); i++) {
        sc_stage_add(&stages[i]);
        declare_inputs(&stages[i]);
    }
    declare_outputs(last);
    sc_onnx_draft_add_metadata(d, extras->options.metadata);
}

scull_status sc_onnx_export(scull_model *model, const char *path, const sc_onnx_extras *extras) {
    sc_onnx_draft d = sc_onnx_draft_empty(model->host, model);
    fill(&d, extras);
    scull_status status = sc_onnx_draft_write(&d, path);
    sc_onnx_draft_free(&d);
    return status;
}

scull_status scull_onnx_export(scull_model *model, const char *path,
                               const scull_export_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    sc_onnx_extras extras = {0};
    scull_export_options *o = &extras.options;
    if (!model) return SCULL_ERR_USAGE;
    if (!path) return sc_fail(model->host, SCULL_ERR_USAGE, "onnx_export: the path is NULL");
    SC_TRY(sc_read_sized(model->host, "scull_export_options", o, sizeof *o, options));
    if (o->opset && (o->opset < SC_OLDEST_OPSET || o->opset > SC_NEWEST_OPSET))
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "onnx_export: the opset is %" PRId64 ", but must be from %d to %d", o->opset,
                       SC_OLDEST_OPSET, SC_NEWEST_OPSET);
    return sc_onnx_export(model, path, &extras);
}
