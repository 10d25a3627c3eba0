/* stage.c: a user's graph as nodes of a draft. Its unknown dimensions stay unknown: where an op
 * needs one, the file takes it from the shape of a value that has it. */
#include "base/unknowns.h"
#include "formats/quote.h"
#include "graph/ops/ops.h"
#include "onnx/write/draft.h"

sc_export_stage sc_stage_of(sc_onnx_draft *d, const scull_graph *g,
                            const sc_export_stage *previous) {
    return (sc_export_stage){d, g, g ? g->outputs.items : NULL, g ? g->outputs.count : 0,
                             .previous = previous};
}

const char *sc_stage_joint(const sc_export_stage *s, const char *name) {
    for (int64_t i = 0; s && !s->d->status && i < s->output_count; i++)
        if (!strcmp(s->outputs[i].name, name)) {
            const char *joint = sc_onnx_draft_name(s->d, SC_ONNX_JOINT, name);
            sc_onnx_draft_copy(s->d, joint, s->results[i]);
            return joint;
        }
    return NULL;
}

/* Only parameters, and the statistics of batch norms, have names that do not begin with '/'. That
 * is how an import tells them from constants. */
static const char *variable(sc_export_stage *s, const sc_node *x) {
    sc_onnx_draft *d = s->d;
    int64_t index = sc_slot_of(x) - SC_CONTROL_SLOTS;
    if (index < 0)
        return sc_onnx_draft_refuse(
            d, SCULL_ERR_UNSUPPORTED,
            "an output depends on random numbers; draw them only in training, "
            "with scull_if_training");
    const sc_declaration *declared = &s->g->declarations.items[index];
    if (declared->kind == SC_CONSTANT)
        return sc_onnx_draft_constant(d, x->type, x->type, declared->data);
    if (declared->kind == SC_INPUT) {
        const char *joint = sc_stage_joint(s->previous, x->name);
        return joint ? joint : x->name;
    }
    bool is_trained = declared->kind == SC_PARAMETER || s->is_in_layer[x->id];
    const char *prefix = !is_trained ? "/" : strchr("/#", *x->name) ? "_" : "";
    sc_onnx_draft_tensor weight = {sc_onnx_draft_name(d, prefix, x->name), x->name, NULL, x->type,
                                   x->type};
    SC_DRAFT_APPEND(d, d->tensors, weight);
    return weight.name;
}

/* Of a variable, or of what is written already. */
static const char *name_of(sc_export_stage *s, const sc_node *x) {
    return s->names[x->id] ? s->names[x->id] : (s->names[x->id] = variable(s, x));
}

static int32_t axis_with(const sc_node *x, int64_t dim) {
    for (int32_t i = 0; i < x->type.rank; i++)
        if (x->type.shape[i] == dim) return i;
    return -1;
}

/* Best one that is needed anyway. */
static const sc_node *input_with(const sc_export_stage *s, int64_t dim) {
    const sc_node *best = NULL;
    for (int64_t i = 0; i < s->g->declarations.count; i++) {
        const sc_node *x = s->g->declarations.items[i].variable;
        if (axis_with(x, dim) >= 0 && (!best || s->needed[x->id] > s->needed[best->id])) best = x;
    }
    return best;
}

const char *sc_stage_dim(sc_export_stage *s, int64_t dim) {
    if (dim >= SCULL_INFER) return sc_onnx_draft_vector(s->d, 1, &dim);
    const sc_unknown *unknown = &s->g->unknowns.items[sc_unknown_index(dim)];
    const char **known = &s->dims[sc_unknown_index(dim)];
    const sc_node *x = unknown->source ? unknown->source : input_with(s, dim);
    if (!x)
        return sc_onnx_draft_refuse(s->d, SCULL_ERR_SHAPE,
                                    "no input's shape has the dimension '%s'",
                                    sc_printable_of(unknown->name).chars);
    return *known ? *known : (*known = sc_write_dim(s->d, name_of(s, x), axis_with(x, dim)));
}

static sc_onnx_part part_of(const sc_export_stage *s, const sc_node *n) {
    return sc_onnx_part_of(s->g->imports.items[n->attrs.ints[0]]);
}

static void mark_imported(sc_export_stage *s, const sc_node *n) {
    sc_onnx_part part = part_of(s, n);
    sc_inlining walk = sc_inlining_of(s->d, part.onnx);
    if (s->d->status) return;
    sc_onnx_reach(part.onnx->values.items[n->attrs.ints[1]], part.given, walk.reached, walk.stack);
    for (int64_t i = 0; i < part.onnx->values.count; i++) {
        if (!walk.reached[i] || !part.given[i]) continue;
        s->needed[part.given[i]->id] = true;
        s->is_in_layer[part.given[i]->id] |= part.onnx->values.items[i]->kind == SC_ONNX_STATISTIC;
    }
}

static void mark(sc_export_stage *s, const sc_node *n) {
    const sc_node *in[SC_MAX_INPUTS];
    if (n->op == &sc_op_imported) mark_imported(s, n);
    for (int32_t i = 0, count = sc_operands_to_write(n, in); i < count; i++) {
        s->needed[in[i]->id] = true;
        s->is_in_layer[in[i]->id] |= !strcmp(n->op->name, "batch_norm");
    }
    for (int32_t i = 0; n->type_requested && n->op->kind != SC_VARIABLE && i < n->type.rank; i++) {
        int64_t dim = n->type.shape[i];
        const sc_node *source = dim < 0 ? s->g->unknowns.items[sc_unknown_index(dim)].source : NULL;
        if (source) s->needed[source->id] = true;
    }
}

/* The file takes an imported model's opset and metadata. */
static void follow(sc_onnx_draft *d, const scull_onnx *onnx) {
    const Pb__Model *source = onnx->source;
    for (size_t i = 0; i < source->n_metadata_props; i++)
        if (strncmp(source->metadata_props[i]->key, "scull.", strlen("scull.")) != 0)
            sc_onnx_draft_set_metadata(d, source->metadata_props[i]->key,
                                       source->metadata_props[i]->value);
    int64_t opset = sc_onnx_opset(onnx);
    if (d->opset && d->opset != opset)
        sc_onnx_draft_refuse(d, SCULL_ERR_UNSUPPORTED,
                             "%s has opset %" PRId64 ", but the new file has %" PRId64
                             "; use one opset for both",
                             onnx->path, opset, d->opset);
    d->opset = opset;
}

static const char *imported(sc_export_stage *s, const sc_node *n) {
    sc_onnx_part part = part_of(s, n);
    sc_inlining *inlining = &s->imports[n->attrs.ints[0]];
    for (int64_t i = 0; i < part.onnx->values.count; i++) {
        const sc_node *x = part.given[i];
        if (x && s->needed[x->id] && x->id < n->id)
            sc_inline_give(inlining, part.onnx->values.items[i], name_of(s, x));
    }
    return sc_inline(inlining, part.onnx->values.items[n->attrs.ints[1]]);
}

static const char *written(sc_export_stage *s, const sc_node *n) {
    const sc_node *operands[SC_MAX_INPUTS];
    const char *in[SC_MAX_INPUTS + 1] = {0};
    if (n->op == &sc_op_imported) return imported(s, n);
    for (int32_t i = 0, count = sc_operands_to_write(n, operands); i < count; i++)
        in[i] = name_of(s, operands[i]);
    return sc_write_node(s, n, in);
}

void sc_stage_mark(sc_export_stage *s) {
    sc_onnx_draft *d = s->d;
    const scull_graph *g = s->g;
    if (!s->output_count) return;
    s->results = sc_onnx_draft_alloc(d, s->output_count, sizeof *s->results);
    s->names = sc_onnx_draft_alloc(d, g->nodes.count, sizeof *s->names);
    s->needed = sc_onnx_draft_alloc(d, g->nodes.count, sizeof *s->needed);
    s->is_in_layer = sc_onnx_draft_alloc(d, g->nodes.count, sizeof *s->is_in_layer);
    s->dims = sc_onnx_draft_alloc(d, g->unknowns.count, sizeof *s->dims);
    s->imports = sc_onnx_draft_alloc(d, g->imports.count, sizeof *s->imports);
    for (int64_t i = 0; i < s->output_count && !d->status; i++)
        s->needed[s->outputs[i].value->id] = true;
    for (int64_t id = g->nodes.count - 1; id >= 0 && !d->status; id--) {
        const sc_node *n = g->nodes.items[id];
        if (s->needed[id]) mark(s, n);
        if (!s->needed[id] || n->op != &sc_op_imported || s->imports[n->attrs.ints[0]].d) continue;
        s->imports[n->attrs.ints[0]] = sc_inlining_of(d, part_of(s, n).onnx);
        follow(d, part_of(s, n).onnx);
    }
    for (int64_t i = 0; i < g->declarations.count; i++)
        if (g->declarations.items[i].kind == SC_INPUT)
            sc_onnx_draft_name(d, "", g->declarations.items[i].variable->name);
}

void sc_stage_add(sc_export_stage *s) {
    for (int64_t id = 0; s->output_count && id < s->g->nodes.count && !s->d->status; id++) {
        const sc_node *n = s->g->nodes.items[id];
        if (s->needed[id] && n->op->kind != SC_VARIABLE) s->names[id] = written(s, n);
    }
    for (int64_t i = 0; i < s->output_count && !s->d->status; i++)
        s->results[i] = name_of(s, s->outputs[i].value);
}
