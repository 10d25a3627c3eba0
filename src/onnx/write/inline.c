/* inline.c: an imported model's flat list as nodes of a draft. Functions stay inlined, branches are
 * nested again, and every tensor goes to the main graph. */
#include "formats/quote.h"
#include "onnx/write/draft.h"

sc_inlining sc_inlining_of(sc_onnx_draft *d, const scull_onnx *onnx) {
    sc_inlining self = {.d = d, .onnx = onnx};
    self.names = sc_onnx_draft_alloc(d, onnx->values.count, sizeof *self.names);
    self.reached = sc_onnx_draft_alloc(d, onnx->values.count, sizeof *self.reached);
    self.stack = sc_onnx_draft_alloc(d, onnx->values.count, sizeof(sc_onnx_value *));
    return self;
}

void sc_inline_give(sc_inlining *self, const sc_onnx_value *value, const char *name) {
    if (self->d->status) return;
    self->names[value->id] = name;
    self->reached[value->id] = true;
}

sc_onnx_draft_tensor sc_tensor_for(const sc_onnx_value *value, const char *name) {
    return (sc_onnx_draft_tensor){name, value->kind >= SC_ONNX_PARAMETER ? value->name : NULL,
                                  value->data, value->type,
                                  value->stored_type.rank ? value->stored_type : value->type};
}

void sc_leave_training(Pb__Node *node, const sc_onnx_value *last, bool gives_statistics) {
    if (!last || last->kind < SC_ONNX_CONSTANT) return;
    if (!strcmp(node->op_type, "Dropout") && node->n_input == 3) node->n_input--;
    if (strcmp(node->op_type, "BatchNormalization") != 0 || gives_statistics) return;
    node->n_output = 1;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (!strcmp(node->attribute[i]->name, "training_mode")) node->attribute[i]->i = 0;
}

/* A name that begins with '#' is the reader's own, for what lies within a function or a branch. */
static const char *new_name(sc_onnx_draft *d, const sc_onnx_value *value) {
    if (*value->name == '#') return sc_onnx_draft_name(d, "_", value->name + 1);
    return sc_onnx_draft_name(d, "", *value->name ? value->name : "/value");
}

/* Of what is computed already, or is a tensor. */
static char *name_of(sc_inlining *self, const sc_onnx_value *value) {
    sc_onnx_draft *d = self->d;
    if (!value || d->status) return (char *)"";
    if (self->names[value->id]) return (char *)self->names[value->id];
    if (!value->data)
        return (char *)sc_onnx_draft_refuse(
            d, SCULL_ERR_UNSUPPORTED, "%s: cannot write '%s', with %s", self->onnx->path,
            sc_printable_of(value->name).chars,
            value->unsupported ? value->unsupported : "no definition");
    const char *name = self->names[value->id] = new_name(d, value);
    SC_DRAFT_APPEND(d, d->tensors, sc_tensor_for(value, name));
    return (char *)name;
}

static void add_scope(sc_inlining *self, int64_t branch);

/* The branch as a packed graph. */
static ProtobufCBinaryData branch_of(sc_inlining *self, const sc_onnx_node *node, int side) {
    sc_onnx_draft *d = self->d;
    Pb__Graph graph = PB__GRAPH__INIT;
    int64_t first = d->nodes.count;
    add_scope(self, node->first_branch + side);
    for (int64_t i = 0; i < node->output_count; i++) {
        const char *result = sc_onnx_draft_op(
            d, "Identity", name_of(self, node->in[1 + side * node->output_count + i]));
        Pb__ValueInfo *output = sc_onnx_draft_message(d, &pb__value_info__descriptor);
        if (output) output->name = (char *)result;
        sc_onnx_draft_extend(d, &graph.output, &graph.n_output, output);
    }
    if (d->status) return (ProtobufCBinaryData){0};
    graph.name = (char *)(side ? "else" : "then");
    graph.node = d->nodes.items + first, graph.n_node = (size_t)(d->nodes.count - first);
    d->nodes.count = first;
    ProtobufCBinaryData bytes = {pb__graph__get_packed_size(&graph), NULL};
    if ((bytes.data = sc_onnx_draft_alloc(d, (int64_t)bytes.len, 1)))
        pb__graph__pack(&graph, bytes.data);
    return bytes;
}

static void add_attribute(sc_inlining *self, const sc_onnx_node *node, const sc_onnx_attribute *a) {
    if (!a->source) {
        sc_onnx_draft_int(self->d, a->name, a->ints[0]);
        return;
    }
    if (a->source->type == SC_ONNX_GRAPH)
        sc_onnx_draft_refuse(self->d, SCULL_ERR_UNSUPPORTED, "%s: cannot write the body of %s",
                             self->onnx->path, sc_onnx_describe(node).chars);
    Pb__Attribute *copy = sc_onnx_draft_attribute(self->d, a->name, 0);
    if (copy) *copy = *a->source, copy->name = (char *)a->name;
}

/* A function's nodes have the same names in each call, and only the first keeps them. */
static void name_node(sc_onnx_draft *d, Pb__Node *to, const sc_onnx_node *node) {
    int64_t index, count = d->node_names.count;
    if (!d->status) d->status = sc_names_add(&d->node_names, node->name, &index);
    if (d->node_names.count > count) to->name = (char *)node->name;
    if (!node->source) return;
    to->metadata_props = node->source->metadata_props;
    to->n_metadata_props = node->source->n_metadata_props;
}

static void add_node(sc_inlining *self, const sc_onnx_node *node) {
    sc_onnx_draft *d = self->d;
    ProtobufCBinaryData branches[2];
    bool is_if = node->first_branch, gives_statistics = false;
    for (int side = 0; side < 2 && is_if; side++) branches[side] = branch_of(self, node, side);
    Pb__Node *to = sc_onnx_draft_node(
        d, node->op, is_if || node->follows_mode ? 1 : node->input_count, node->output_count);
    if (!to) return;
    name_node(d, to, node);
    to->domain = (char *)node->domain;
    sc_onnx_draft_import_opset(d, node->domain, node->version);
    for (int64_t i = 0; i < node->attribute_count; i++)
        add_attribute(self, node, &node->attributes[i]);
    for (int side = 0; side < 2 && is_if; side++) {
        Pb__Attribute *a =
            sc_onnx_draft_attribute(d, side ? "else_branch" : "then_branch", SC_ONNX_GRAPH);
        if (a) a->has_g = true, a->g = branches[side];
    }
    for (int64_t i = 0; i < node->output_count; i++) {
        const sc_onnx_value *y = node->out[i];
        bool is_written = y && (!i || *y->name); /* else a batch norm gained it */
        to->output[i] = (char *)(is_written ? new_name(d, y) : "");
        if (is_written && !self->names[y->id]) self->names[y->id] = to->output[i];
        gives_statistics |= i && y && y->is_output;
    }
    if (node->source) to->n_output = node->source->n_output;
    if (node->input_count) sc_leave_training(to, node->in[node->input_count - 1], gives_statistics);
    for (size_t i = 0; i < to->n_input; i++) to->input[i] = name_of(self, node->in[i]);
    /* In evaluation, a batch norm's statistics stay as they are. */
    for (int64_t i = 1; i < sc_min(node->output_count, 3) && to->n_input == 5; i++)
        if (node->out[i] && ((size_t)i >= to->n_output || !*to->output[i]))
            self->names[node->out[i]->id] = to->input[2 + i];
}

static void add_scope(sc_inlining *self, int64_t branch) {
    for (int64_t n = 0; n < self->onnx->nodes.count && !self->d->status; n++) {
        const sc_onnx_node *node = self->onnx->nodes.items[n];
        bool is_missing = false;
        for (int64_t i = 0; i < node->output_count && node->branch == branch; i++) {
            const sc_onnx_value *y = node->out[i];
            is_missing |= y && y->producer == node && self->reached[y->id] && !self->names[y->id];
        }
        if (is_missing) add_node(self, node);
    }
}

const char *sc_inline(sc_inlining *self, const sc_onnx_value *value) {
    if (self->d->status) return "";
    sc_onnx_reach(value, NULL, self->reached, self->stack);
    add_scope(self, 0);
    return name_of(self, value);
}
