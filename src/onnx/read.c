/* read.c: from the file's nested graphs and functions to one flat list of nodes. */
#include "base/list.h"
#include "formats/quote.h"
#include "onnx/wire.h"

#include <stdio.h>

/* A unit of work is a node, an operand, or UNIT bytes that are copied or entries that are searched.
 */
enum { DEEPEST = 64, MOST_INLINED = 1 << 16 /* units beyond the file's own */, UNIT = 256 };

/* A graph, a branch or a function's body. */
typedef struct scope {
    scull_onnx *onnx;
    int64_t *allowance; /* of work: functions that call others can multiply without end */
    int depth;
    int64_t branch;            /* as in a node */
    char prefix[32];           /* of its own names */
    const struct scope *outer; /* a branch sees its names too */
    Pb__Opset *const *opsets;
    size_t opset_count;
    const Pb__Function *function; /* these three: within a function */
    const Pb__Node *call;
    const struct scope *caller;
} scope;

static void *allocate(const scope *s, size_t count, size_t size) {
    return sc_region_alloc(&s->onnx->store.region, count, size);
}

static scull_status spend(const scope *s, size_t work) {
    *s->allowance -= (int64_t)work;
    if (*s->allowance >= 0) return SCULL_OK;
    return sc_onnx_malformed(s->onnx, "its functions expand to too many nodes");
}

static scull_status enter(const scope *s, scope *inner) {
    if (s->depth == DEEPEST)
        return sc_onnx_malformed(s->onnx,
                                 "its graphs or functions are nested more than %d deep, or a "
                                 "function calls itself",
                                 DEEPEST);
    SC_TRY(spend(s, 1));
    *inner = *s;
    inner->depth++;
    snprintf(inner->prefix, sizeof inner->prefix, "#%" PRId64 "/", s->onnx->names.count);
    return sc_onnx_add_alias(s->onnx, inner->prefix, NULL); /* the next gets another prefix */
}

/* ---- Names ---- */

static scull_status full_name(const scope *s, const char *name, const char **full) {
    SC_TRY(spend(s, strlen(name) / UNIT));
    *full = *s->prefix ? sc_region_format(&s->onnx->store.region, "%s%s", s->prefix, name) : name;
    return *full ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status define(const scope *s, const char *name, sc_onnx_value **value) {
    SC_TRY(full_name(s, name, &name));
    return sc_onnx_add_value(s->onnx, name, value);
}

/* *value is NULL for an operand that is left out. */
static scull_status resolve(const scope *s, const char *name, sc_onnx_value **value) {
    *value = NULL;
    if (!*name) return SCULL_OK;
    for (const scope *at = s; at; at = at->outer) {
        int64_t index;
        const char *full;
        SC_TRY(full_name(at, name, &full));
        SC_TRY(sc_names_find(&s->onnx->names, full, &index));
        if (index < 0) continue;
        *value = s->onnx->named.items[index];
        return SCULL_OK;
    }
    return sc_onnx_malformed(s->onnx, "'%s' is used, but nothing defines it",
                             sc_printable_of(name).chars);
}

static scull_status resolve_all(const scope *s, char *const *names, size_t count,
                                sc_onnx_value **values) {
    for (size_t i = 0; i < count; i++) SC_TRY(resolve(s, names[i], &values[i]));
    return SCULL_OK;
}

const char *sc_onnx_plain_domain(const char *domain) {
    return strcmp(domain, "ai.onnx") ? domain : "";
}

static int64_t version_of(const scope *s, const char *domain) {
    for (size_t i = 0; i < s->opset_count; i++)
        if (!strcmp(sc_onnx_plain_domain(s->opsets[i]->domain), domain))
            return s->opsets[i]->version;
    return s->caller ? version_of(s->caller, domain) : 0;
}

int64_t sc_onnx_opset(const scull_onnx *onnx) {
    const Pb__Model *model = onnx->source;
    return version_of(&(scope){.opsets = model->opset_import, .opset_count = model->n_opset_import},
                      "");
}

const char *sc_onnx_metadata(const scull_onnx *onnx, const char *key) {
    for (size_t i = 0; i < onnx->source->n_metadata_props; i++)
        if (!strcmp(onnx->source->metadata_props[i]->key, key))
            return onnx->source->metadata_props[i]->value;
    return NULL;
}

/* ---- Attributes ---- */

static const Pb__Attribute *named(Pb__Attribute *const *all, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(all[i]->name, name)) return all[i];
    return NULL;
}

/* Follows references to the callers' attributes, and moves *s to where it ends. May be NULL. */
static const Pb__Attribute *followed(const scope **s, const Pb__Attribute *a) {
    while (a && *a->ref_attr_name) {
        const scope *at = *s;
        if (!at->call) return NULL;
        const Pb__Attribute *given =
            named(at->call->attribute, at->call->n_attribute, a->ref_attr_name);
        *s = at->caller;
        given = followed(s, given);
        if (given) return given;
        *s = at;
        a = named(at->function->attribute_proto, at->function->n_attribute_proto, a->ref_attr_name);
        if (a && *a->ref_attr_name) return NULL;
    }
    return a;
}

static scull_status read_attribute(const scope *s, const Pb__Attribute *a, sc_onnx_attribute *to) {
    static const int64_t no_ints[1];
    static const float no_reals[1];
    static const char *const no_texts[1];
    to->count = 1;
    to->source = a;
    switch (a->type) {
    case SC_ONNX_FLOAT: to->reals = &a->f; break;
    case SC_ONNX_INT: to->ints = &a->i; break;
    case SC_ONNX_STRING: to->texts = (const char *const *)&a->s; break;
    case SC_ONNX_FLOATS:
        to->reals = (to->count = (int64_t)a->n_floats) ? a->floats : no_reals;
        break;
    case SC_ONNX_INTS: to->ints = (to->count = (int64_t)a->n_ints) ? a->ints : no_ints; break;
    case SC_ONNX_STRINGS:
        to->count = (int64_t)a->n_strings;
        to->texts = to->count ? (const char *const *)a->strings : no_texts;
        break;
    case SC_ONNX_TENSOR: {
        sc_onnx_value *tensor = allocate(s, 1, sizeof *tensor);
        to->tensor = tensor;
        SC_TRY(spend(s, a->t.len / UNIT));
        return tensor ? sc_onnx_read_tensor(s->onnx, a->t, tensor) : SCULL_ERR_MEMORY;
    }
    default: to->count = 0;
    }
    return SCULL_OK;
}

static scull_status read_attributes(const scope *s, const Pb__Node *from, sc_onnx_node *node) {
    node->attributes = allocate(s, from->n_attribute, sizeof *node->attributes);
    if (!node->attributes) return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < from->n_attribute; i++) {
        const scope *home = s;
        const Pb__Attribute *a = followed(&home, from->attribute[i]);
        if (!a) continue;
        sc_onnx_attribute *to = &node->attributes[node->attribute_count++];
        to->name = from->attribute[i]->name;
        SC_TRY(read_attribute(s, a, to));
    }
    return SCULL_OK;
}

/* ---- Nodes ---- */

static scull_status read_nodes(const scope *s, Pb__Node *const *nodes, size_t count);
static scull_status read_graph(const scope *s, ProtobufCBinaryData bytes, Pb__Graph **graph);

static void take_data(sc_onnx_value *value, const sc_onnx_value *tensor) {
    value->kind = SC_ONNX_CONSTANT;
    value->producer = NULL;
    value->type = tensor->type;
    value->data = tensor->data;
    value->is_external = tensor->is_external;
    value->unsupported = tensor->unsupported;
    value->texts = tensor->texts, value->text_count = tensor->text_count;
}

static void make_constant(const sc_onnx_node *node) {
    const sc_onnx_attribute *a = node->attributes;
    sc_onnx_value tensor = {.type.rank = -1, .unsupported = "a sparse or text constant"};
    if (a->ints || a->reals) {
        bool is_list = sc_index_in("value_ints|value_floats", a->name) >= 0 || a->count != 1;
        tensor =
            (sc_onnx_value){.type = sc_dense(a->ints ? SCULL_I64 : SCULL_F32, is_list, &a->count),
                            .data = a->ints ? (const void *)a->ints : a->reals};
    }
    take_data(node->out[0], a->tensor ? a->tensor : &tensor);
}

/* results: [from's outputs]. */
static scull_status read_branch(const scope *s, const Pb__Node *from, const char *name,
                                int64_t branch, sc_onnx_value **results) {
    const scope *home = s;
    const Pb__Attribute *a = followed(&home, named(from->attribute, from->n_attribute, name));
    if (!a || a->type != SC_ONNX_GRAPH) return sc_onnx_malformed(s->onnx, "an If has no %s", name);
    scope entered = {0}, inner = *home;
    Pb__Graph *graph;
    SC_TRY(enter(s, &entered));
    memcpy(inner.prefix, entered.prefix, sizeof inner.prefix);
    inner.depth = entered.depth;
    inner.outer = home;
    inner.branch = branch;
    SC_TRY(spend(s, a->g.len / UNIT));
    SC_TRY(read_graph(&inner, a->g, &graph));
    if (graph->n_output != from->n_output)
        return sc_onnx_malformed(s->onnx, "an If has %zu outputs, but its %s has %zu",
                                 from->n_output, name, graph->n_output);
    for (size_t i = 0; i < graph->n_output; i++)
        SC_TRY(resolve(&inner, graph->output[i]->name, &results[i]));
    return SCULL_OK;
}

static const Pb__Function *function_for(const scope *s, const Pb__Node *call) {
    const Pb__Model *model = s->onnx->source;
    for (size_t i = 0; i < model->n_functions; i++) {
        const Pb__Function *f = model->functions[i];
        if (!strcmp(f->name, call->op_type) && !strcmp(f->domain, call->domain) &&
            !strcmp(f->overload, call->overload))
            return f;
    }
    return NULL;
}

static scull_status inline_call(const scope *s, const Pb__Node *call, const Pb__Function *f) {
    scope body = {0};
    sc_onnx_value *value, *result;
    SC_TRY(enter(s, &body));
    SC_TRY(spend(s, f->n_input));
    body.outer = NULL;
    body.opsets = f->opset_import, body.opset_count = f->n_opset_import;
    body.function = f, body.call = call, body.caller = s;
    if (call->n_input > f->n_input || call->n_output > f->n_output)
        return sc_onnx_malformed(s->onnx, "the function '%s' is called with too many operands",
                                 sc_printable_of(f->name).chars);
    for (size_t i = 0; i < f->n_input; i++) {
        const char *name;
        SC_TRY(full_name(&body, f->input[i], &name));
        SC_TRY(resolve(s, i < call->n_input ? call->input[i] : "", &value));
        SC_TRY(sc_onnx_add_alias(s->onnx, name, value));
    }
    SC_TRY(read_nodes(&body, f->node, f->n_node));
    for (size_t i = 0; i < call->n_output; i++) {
        sc_onnx_node *link;
        SC_TRY(resolve(s, call->output[i], &value));
        if (!value) continue;
        SC_TRY(resolve(&body, f->output[i], &result));
        SC_TRY(sc_onnx_add_node(s->onnx, "Identity", 1, 1, &link));
        link->name = call->name, link->branch = s->branch;
        link->in[0] = result;
        link->out[0] = value;
        value->producer = link;
    }
    return SCULL_OK;
}

static scull_status read_node(const scope *s, const Pb__Node *from) {
    scull_onnx *onnx = s->onnx;
    SC_TRY(spend(s, (onnx->source->n_functions + s->opset_count) / UNIT));
    const Pb__Function *function = function_for(s, from);
    if (function) return inline_call(s, from, function);
    const char *domain = sc_onnx_plain_domain(from->domain);
    bool is_if = !*domain && !strcmp(from->op_type, "If") && from->n_input == 1;
    sc_onnx_node *node;
    SC_TRY(sc_onnx_add_node(onnx, from->op_type,
                            (int64_t)(from->n_input + (is_if ? 2 * from->n_output : 0)),
                            (int64_t)from->n_output, &node));
    node->name = from->name, node->domain = domain, node->source = from;
    node->branch = s->branch;
    node->version = version_of(s, domain);
    SC_TRY(resolve_all(s, from->input, from->n_input, node->in));
    SC_TRY(resolve_all(s, from->output, from->n_output, node->out));
    for (size_t i = 0; i < from->n_output; i++)
        if (node->out[i]) node->out[i]->producer = node;
    if (is_if) {
        int64_t first = node->first_branch = 2 * onnx->names.count + 1;
        SC_TRY(read_branch(s, from, "then_branch", first, node->in + 1));
        return read_branch(s, from, "else_branch", first + 1, node->in + 1 + from->n_output);
    }
    SC_TRY(read_attributes(s, from, node));
    if (!*domain && !strcmp(node->op, "Constant") && node->attribute_count == 1 &&
        node->output_count == 1 && node->out[0]) {
        make_constant(node);
        onnx->nodes.count--;
    }
    return SCULL_OK;
}

/* Results are named first, since some writers leave nodes out of order. */
static scull_status read_nodes(const scope *s, Pb__Node *const *nodes, size_t count) {
    sc_onnx_value *value;
    for (size_t i = 0; i < count; i++) {
        SC_TRY(spend(s, 1 + nodes[i]->n_input + nodes[i]->n_output + nodes[i]->n_attribute));
        for (size_t j = 0; j < nodes[i]->n_output; j++)
            if (*nodes[i]->output[j]) SC_TRY(define(s, nodes[i]->output[j], &value));
    }
    for (size_t i = 0; i < count; i++) SC_TRY(read_node(s, nodes[i]));
    return SCULL_OK;
}

/* ---- Graphs ---- */

static void take_type(sc_onnx_value *value, const Pb__Type *type) {
    const Pb__TensorType *tensor = type ? type->tensor_type : NULL;
    if (!tensor || value->kind >= SC_ONNX_CONSTANT) return;
    value->type.dtype = sc_onnx_dtype(tensor->elem_type);
    if (!tensor->shape || tensor->shape->n_dim > SCULL_MAX_RANK) return;
    value->type.rank = (int32_t)tensor->shape->n_dim;
    for (int32_t i = 0; i < value->type.rank; i++) {
        const Pb__Dimension *dim = tensor->shape->dim[i];
        value->type.shape[i] = dim->has_dim_value ? sc_max(dim->dim_value, -1) : -1;
        value->dim_names[i] = *dim->dim_param ? dim->dim_param : NULL;
    }
}

static scull_status read_input(const scope *s, const Pb__ValueInfo *info) {
    sc_onnx_value *value = sc_onnx_find(s->onnx, info->name);
    if (value && value->kind == SC_ONNX_CONSTANT) {
        value->is_default = true;
        return SCULL_OK;
    }
    SC_TRY(define(s, info->name, &value));
    value->kind = SC_ONNX_INPUT;
    take_type(value, info->type);
    const Pb__TensorType *tensor = info->type ? info->type->tensor_type : NULL;
    if (!value->type.dtype)
        value->unsupported = tensor ? sc_onnx_type_name(tensor->elem_type)
                                    : "an input that is a sequence, a map or optional";
    return SC_ONNX_APPEND(s->onnx, s->onnx->inputs, value) ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status read_graph(const scope *s, ProtobufCBinaryData bytes, Pb__Graph **graph) {
    sc_spans initializers = {.field = SC_INITIALIZER_FIELD};
    sc_onnx_value tensor = {0}, *value;
    SC_TRY(sc_onnx_unpack(s->onnx, &pb__graph__descriptor, bytes, &initializers, graph));
    SC_TRY(spend(s, (size_t)initializers.count + (*graph)->n_sparse_initializer));
    for (int64_t i = 0; i < initializers.count; i++) {
        SC_TRY(sc_onnx_read_tensor(s->onnx, initializers.items[i], &tensor));
        SC_TRY(define(s, tensor.name, &value));
        take_data(value, &tensor);
    }
    for (size_t i = 0; i < (*graph)->n_sparse_initializer; i++) {
        Pb__SparseTensor *sparse;
        SC_TRY(sc_onnx_unpack(s->onnx, &pb__sparse_tensor__descriptor,
                              (*graph)->sparse_initializer[i], NULL, &sparse));
        SC_TRY(define(s, sparse->values ? sparse->values->name : "", &value));
        take_data(value, &(sc_onnx_value){.type.rank = -1, .unsupported = "a sparse initializer"});
    }
    for (size_t i = 0; i < (*graph)->n_input && !s->depth; i++)
        SC_TRY(read_input(s, (*graph)->input[i]));
    return read_nodes(s, (*graph)->node, (*graph)->n_node);
}

static void take_mark(sc_onnx_value *value, const Pb__ValueInfo *info) {
    for (size_t i = 0; i < info->n_metadata_props; i++) {
        const Pb__Pair *pair = info->metadata_props[i];
        if (strcmp(pair->key, "pkg.torch.export.graph_signature.InputSpec.kind") != 0) continue;
        if (!strcmp(pair->value, "PARAMETER")) value->marked_kind = SC_ONNX_PARAMETER;
        if (!strcmp(pair->value, "BUFFER")) value->marked_kind = SC_ONNX_CONSTANT;
        value->is_attribute = !strcmp(pair->value, "CONSTANT_TENSOR");
    }
}

static scull_status read_outputs(const scope *s, const Pb__Graph *graph) {
    sc_onnx_value *value;
    for (size_t i = 0; i < graph->n_value_info; i++) {
        value = sc_onnx_find(s->onnx, graph->value_info[i]->name);
        if (value && value->producer) take_type(value, graph->value_info[i]->type);
        if (value && value->data) take_mark(value, graph->value_info[i]);
    }
    for (size_t i = 0; i < graph->n_output; i++) {
        SC_TRY(resolve(s, graph->output[i]->name, &value));
        if (!value) return sc_onnx_malformed(s->onnx, "an output has no name");
        if (value->is_output) continue;
        value->is_output = true;
        if (value->producer) take_type(value, graph->output[i]->type);
        if (!SC_ONNX_APPEND(s->onnx, s->onnx->outputs, value)) return SCULL_ERR_MEMORY;
    }
    return graph->n_output ? SCULL_OK : sc_onnx_malformed(s->onnx, "its graph has no outputs");
}

/* Its nodes go on from the main graph's, with the same names. Another writer's is a whole step. */
static scull_status read_training_graph(scope s) {
    const Pb__Model *model = s.onnx->source;
    Pb__Graph *graph;
    if (!model->n_training_info || !sc_onnx_metadata(s.onnx, SC_ROLES_KEY)) return SCULL_OK;
    s.branch = SC_TRAINING_BRANCH;
    s.depth = 1; /* so it can add no input */
    return read_graph(&s, model->training_info[0]->algorithm, &graph);
}

scull_status sc_onnx_read(scull_onnx *onnx) {
    Pb__Model *model;
    Pb__Graph *graph;
    sc_spans graphs = {.field = SC_GRAPH_FIELD};
    ProtobufCBinaryData bytes = {(size_t)onnx->bytes.size, (uint8_t *)onnx->bytes.data};
    SC_TRY(sc_onnx_unpack(onnx, &pb__model__descriptor, bytes, &graphs, &model));
    if (graphs.count != 1 || !model->n_opset_import)
        return sc_onnx_malformed(onnx, "it is cut short or no ONNX file: it has no %s",
                                 graphs.count == 1 ? "opset" : "single graph");
    onnx->source = model;
    /* A tensor that is a node in a branch of a branch is unpacked three times. */
    int64_t allowance =
        MOST_INLINED + sc_min(onnx->bytes.size, 64 * MOST_INLINED) + 3 * (onnx->bytes.size / UNIT);
    scope top = {onnx, &allowance, .opsets = model->opset_import,
                 .opset_count = model->n_opset_import};
    SC_TRY(read_graph(&top, graphs.items[0], &graph));
    onnx->graph = graph;
    SC_TRY(read_outputs(&top, graph));
    SC_TRY(read_training_graph(top));
    return sc_onnx_sort(onnx);
}
