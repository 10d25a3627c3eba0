/* save.c: an imported model's own file again, with a model's weights in it. All that Scull does not
 * read passes through as it was. */
#include "base/float_mode.h"
#include "formats/quote.h"
#include "onnx/write/draft.h"

static bool is_tied(const sc_onnx_value *value) { return value->original && value->producer; }

/* Whether what defines it in the file gives way to a new tensor, or to a tie. */
static bool is_replaced(const sc_onnx_value *value) {
    return value && (value->kind >= SC_ONNX_PARAMETER || value->original || value->is_external ||
                     value->is_restored);
}

/* ---- With the file's own nodes ---- */

static void keep_node(sc_onnx_draft *d, scull_onnx *onnx, Pb__Node *node) {
    bool gives_statistics = false;
    if (node->n_output && is_replaced(sc_onnx_find(onnx, node->output[0]))) return;
    SC_DRAFT_APPEND(d, d->nodes, node);
    if (!node->n_output || !node->n_input) return;
    for (int64_t i = 0; i < onnx->rewirings.count; i++) {
        const sc_onnx_rewiring *change = &onnx->rewirings.items[i];
        if (strcmp(change->result, node->output[0]) != 0) continue;
        if ((size_t)change->input == node->n_input) { /* a bias that the export dropped */
            sc_onnx_draft_reserve(d, &node->input, node->n_input);
            if (d->status) return;
            node->n_input++;
        }
        node->input[change->input] = (char *)change->tensor->name;
    }
    for (size_t i = 1; i < node->n_output; i++)
        gives_statistics |= *node->output[i] && sc_onnx_find(onnx, node->output[i])->is_output;
    sc_leave_training(node, sc_onnx_find(onnx, node->input[node->n_input - 1]), gives_statistics);
}

static scull_status keep_graph(sc_onnx_draft *d, scull_onnx *onnx, const sc_spans *initializers) {
    Pb__Graph *graph = d->graph;
    size_t inputs = 0;
    for (int64_t i = 0; i < initializers->count; i++) {
        Pb__Tensor *t;
        SC_TRY(sc_onnx_unpack(onnx, &pb__tensor__descriptor, initializers->items[i],
                              &(sc_spans){.field = SC_RAW_DATA_FIELD}, &t));
        if (is_replaced(sc_onnx_find(onnx, t->name))) continue;
        if (t->data_location)
            sc_onnx_draft_refuse(d, SCULL_ERR_UNSUPPORTED,
                                 "%s: cannot write its external tensor '%s'", onnx->path,
                                 sc_printable_of(t->name).chars);
        SC_DRAFT_APPEND(d, d->packed_tensors, initializers->items[i]);
    }
    for (int64_t i = 0; i < onnx->values.count; i++) {
        const sc_onnx_value *value = onnx->values.items[i];
        if (is_tied(value))
            sc_onnx_draft_compute(d, value->name, value->producer->op,
                                  (const char *[]){value->producer->in[0]->name, NULL});
        else if (is_replaced(value))
            SC_DRAFT_APPEND(d, d->tensors, sc_tensor_for(value, value->name));
    }
    for (size_t n = 0; n < graph->n_node; n++) keep_node(d, onnx, graph->node[n]);
    for (size_t i = 0; i < graph->n_input; i++)
        if (!is_tied(sc_onnx_find(onnx, graph->input[i]->name)))
            graph->input[inputs++] = graph->input[i];
    graph->n_input = inputs;
    return SCULL_OK;
}

/* ---- With its nodes written anew ---- */

/* Each call of a function has its own weights, a branch has no room for external data, and layers
 * within either must leave training too. */
static bool changes_within(const scull_onnx *onnx) {
    for (int64_t i = 0; i < onnx->values.count; i++) {
        const sc_onnx_value *x = onnx->values.items[i];
        if (*x->name == '#' &&
            (is_replaced(x) || sc_onnx_is(x->producer, "Dropout|BatchNormalization")))
            return true;
    }
    return false;
}

static void correct_dims(scull_onnx *onnx, Pb__ValueInfo *output) {
    const scull_operand *now = &sc_onnx_find(onnx, output->name)->type;
    Pb__Shape *shape =
        output->type && output->type->tensor_type ? output->type->tensor_type->shape : NULL;
    for (int32_t i = 1; shape && i < now->rank && (size_t)i < shape->n_dim; i++) {
        shape->dim[i]->has_dim_value = now->shape[i] >= 0;
        shape->dim[i]->dim_value = now->shape[i];
    }
}

static void inline_graph(sc_onnx_draft *d, scull_onnx *onnx, sc_export_stage *before) {
    Pb__Graph *graph = d->graph;
    sc_inlining inlining = sc_inlining_of(d, onnx);
    size_t inputs = 0;
    d->file->n_training_info = 0; /* it reads values by their old names */
    d->file->n_functions = graph->n_value_info = graph->n_sparse_initializer = 0;
    sc_stage_mark(before);
    sc_stage_add(before);
    for (size_t i = 0; i < graph->n_input; i++) {
        const sc_onnx_value *input = sc_onnx_find(onnx, graph->input[i]->name);
        if (input->is_default) continue;
        const char *joint = sc_stage_joint(before, input->name);
        sc_onnx_draft_name(d, "", input->name);
        sc_inline_give(&inlining, input, joint ? joint : input->name);
        graph->input[inputs++] = graph->input[i];
    }
    graph->n_input = inputs;
    for (size_t i = 0; i < graph->n_output && onnx->has_new_head; i++)
        correct_dims(onnx, graph->output[i]);
    for (int64_t i = 0; i < onnx->outputs.count; i++)
        sc_onnx_draft_copy(d, onnx->outputs.items[i]->name,
                           sc_inline(&inlining, onnx->outputs.items[i]));
}

static scull_status fill(sc_onnx_draft *d, scull_onnx *onnx, const sc_onnx_extras *extras) {
    sc_spans graphs = {.field = SC_GRAPH_FIELD}, initializers = {.field = SC_INITIALIZER_FIELD};
    ProtobufCBinaryData bytes = {(size_t)onnx->bytes.size, (uint8_t *)onnx->bytes.data};
    SC_TRY(sc_onnx_unpack(onnx, &pb__model__descriptor, bytes, &graphs, &d->file));
    SC_TRY(sc_onnx_unpack(onnx, &pb__graph__descriptor, graphs.items[0], &initializers, &d->graph));
    d->file->ir_version = sc_max(d->file->ir_version, 4); /* before it, each tensor is an input */
    sc_onnx_draft_reserve(d, &d->file->metadata_props, d->file->n_metadata_props);
    sc_onnx_draft_reserve(d, &d->file->opset_import, d->file->n_opset_import);
    if (onnx->has_new_head) sc_onnx_draft_drop_metadata(d, SC_CLASSES_KEY);
    sc_onnx_draft_add_metadata(d, extras->options.metadata);
    sc_export_stage before = sc_stage_of(d, extras->before, NULL);
    if (!before.output_count && !changes_within(onnx) && !onnx->has_new_head)
        return keep_graph(d, onnx, &initializers);
    d->opset = sc_onnx_opset(onnx);
    inline_graph(d, onnx, &before);
    return SCULL_OK;
}

scull_status sc_onnx_save(scull_onnx *onnx, scull_model *model, const char *path,
                          const sc_onnx_extras *extras) {
    sc_onnx_draft d = sc_onnx_draft_empty(onnx->host, model);
    scull_status status = fill(&d, onnx, extras);
    if (!status) status = sc_onnx_draft_write(&d, path);
    sc_onnx_draft_free(&d);
    return status;
}

scull_status scull_onnx_save(scull_onnx *onnx, scull_model *model, const char *path) {
    SC_USE_OUR_FLOAT_MODE();
    if (!onnx) return SCULL_ERR_USAGE;
    if (!model || !path)
        return sc_fail(onnx->host, SCULL_ERR_USAGE, "onnx_save: the model or the path is NULL");
    return sc_onnx_save(onnx, model, path, &(sc_onnx_extras){0});
}
