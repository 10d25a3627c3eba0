/* calls.c: PyTorch's newer exporter gives each node the call that it was made from, such as
 *
 *   %add : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args = (%h, %detach), ..
 *
 * That outlives the exporter's optimizer, which folds and merges tensors and removes each detach.
 * So matching a node's inputs to its call's arguments tells what they were. */
#include "formats/quote.h"
#include "onnx/revise/revise.h"
#include "onnx/wire.h"

#define SIGNATURE_KEY "pkg.torch.export.ExportedProgram.graph_signature"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

const char *sc_onnx_call_of(const sc_onnx_node *node) {
    const char *call = sc_onnx_node_metadata(node, "pkg.torch.onnx.fx_node");
    return call && *call == '%' ? call : NULL;
}

const char *sc_onnx_arguments_to(const sc_onnx_node *node, const char *function) {
    static const char before[] = "[target=torch.ops.aten.", after[] = "(args = (";
    const char *at = sc_onnx_call_of(node) ? strstr(sc_onnx_call_of(node), before) : NULL;
    if (!at || !sc_onnx_starts_with(at + strlen(before), function)) return NULL;
    at = strstr(at, after);
    return at ? at + strlen(after) : NULL;
}

bool sc_onnx_holds_norm(const sc_onnx_node *layer) {
    return sc_onnx_is(layer, "Conv|ConvTranspose|Gemm") &&
           (sc_onnx_arguments_to(layer, "_native_batch_norm") ||
            sc_onnx_arguments_to(layer, "batch_norm"));
}

/* ---- The module's own tensors ---- */

static sc_module_tensor *add_tensor(sc_revision *r, const char *placeholder, sc_onnx_kind kind) {
    int64_t index;
    if (r->status || (r->status = sc_names_add(&r->placeholders, placeholder, &index))) return NULL;
    if (index < r->module_tensors.count) return r->module_tensors.items[index];
    sc_module_tensor *tensor = sc_onnx_kept(r, 1, sizeof *tensor);
    if (tensor && !SC_ONNX_APPEND(r->onnx, r->module_tensors, tensor)) r->status = SCULL_ERR_MEMORY;
    if (r->status || !tensor) return NULL;
    *tensor = (sc_module_tensor){"", kind, false};
    return tensor;
}

/* Its lines are such as "p_fc_weight: PARAMETER target='fc.weight'". */
static void read_signature(sc_revision *r, const char *lines) {
    r->has_signature = true;
    for (sc_entry line;
         sc_next_entry(&lines, '\n', &line) && strcmp(line.chars, "# outputs") != 0;) {
        char *kind = strstr(line.chars, ": "), *name = kind ? strchr(kind, '\'') : NULL;
        if (!name || !sc_is_utf8(line.chars)) continue;
        *kind = name[1 + strcspn(name + 1, "'")] = 0;
        bool is_parameter = sc_onnx_starts_with(kind + 2, "PARAMETER");
        sc_module_tensor *tensor =
            add_tensor(r, line.chars, is_parameter ? SC_ONNX_PARAMETER : SC_ONNX_CONSTANT);
        if (!tensor) return;
        tensor->name = sc_onnx_format(r, "%s", name + 1);
        tensor->is_traced = sc_onnx_find(r->onnx, tensor->name) ||
                            sc_path_ends_with(tensor->name, "num_batches_tracked");
    }
}

/* NULL if the argument is none. */
static sc_module_tensor *tensor_for(sc_revision *r, const char *argument) {
    int64_t index = -1;
    if (!r->status) r->status = sc_names_find(&r->placeholders, argument, &index);
    if (index >= 0) return r->module_tensors.items[index];
    if (r->has_signature || !*argument || argument[1] != '_' || !strchr("pbc", *argument))
        return NULL;
    return add_tensor(r, argument, *argument == 'p' ? SC_ONNX_PARAMETER : SC_ONNX_CONSTANT);
}

bool sc_onnx_has_folded(const sc_revision *r, const char *module, sc_onnx_kind kind,
                        const char *ending) {
    size_t length = strlen(module);
    for (int64_t i = 0; i < r->module_tensors.count; i++) {
        const sc_module_tensor *tensor = r->module_tensors.items[i];
        bool is_within =
            !length || (!strncmp(tensor->name, module, length) && tensor->name[length] == '.');
        if (tensor->kind == kind && is_within && sc_path_ends_with(tensor->name, ending))
            return true;
    }
    return false;
}

bool sc_onnx_has_every_parameter(const sc_revision *r) {
    return r->has_signature && !sc_onnx_has_folded(r, "", SC_ONNX_PARAMETER, "");
}

/* ---- One call ---- */

typedef struct argument {
    const char *name;
    sc_module_tensor *tensor; /* or NULL */
    bool is_matched;
} argument;

/* An input of one of the call's nodes that comes from outside the call. */
typedef struct operand {
    sc_onnx_node *node;
    int64_t input;
    argument *argument; /* NULL while it is not known */
} operand;

typedef struct call {
    argument *arguments;
    operand *operands;
    int64_t argument_count, operand_count;
} call;

static const sc_onnx_value *value_of(const operand *x) { return x->node->in[x->input]; }

/* A call is named after its function, with a number if that is taken: "detach", "detach_1". */
static size_t stem_length(const char *name) {
    size_t end = strspn(name, NAME_LETTERS), digits = end;
    while (digits && strchr("0123456789", name[digits - 1])) digits--;
    return digits && digits < end && name[digits - 1] == '_' ? digits - 1 : end;
}

static bool have_one_stem(const char *a, const char *b) {
    return stem_length(a) == stem_length(b) && !strncmp(a, b, stem_length(a));
}

static bool is_detach(const argument *a) { return have_one_stem(a->name, "detach"); }

static bool is_named_by(const sc_onnx_value *value, const argument *a) {
    const char *own = sc_onnx_call_of(value->producer);
    if (a->tensor) return !strcmp(value->name, a->tensor->name);
    return !strcmp(value->name, a->name) ||
           (own && sc_onnx_starts_with(own + 1, a->name) && own[1 + strlen(a->name)] == ' ');
}

static void list_arguments(sc_revision *r, call *c, const char *text) {
    int64_t most = 0;
    for (const char *at = text; (at = strchr(at + 1, '%'));) most++;
    c->arguments = sc_onnx_kept(r, most, sizeof *c->arguments);
    for (const char *at = text; !r->status && (at = strchr(at + 1, '%'));) {
        const char *name = sc_onnx_format(r, "%.*s", (int)strspn(at + 1, NAME_LETTERS), at + 1);
        c->arguments[c->argument_count++] = (argument){name, tensor_for(r, name), false};
    }
}

/* A number or a list in the call's text becomes a constant, and is no argument here. */
static bool is_literal(const sc_onnx_value *x, const call *c) {
    for (int64_t i = 0; i < c->argument_count; i++)
        if (is_named_by(x, &c->arguments[i])) return false;
    return x->data && !x->marked_kind && (!sc_is_float(x->type.dtype) || !x->type.rank);
}

static void list_operands(sc_revision *r, call *c, sc_onnx_node *const *nodes, int64_t count) {
    const char *text = sc_onnx_call_of(nodes[0]);
    int64_t most = 0;
    for (int64_t n = 0; n < count; n++) most += nodes[n]->input_count;
    c->operands = sc_onnx_kept(r, most, sizeof *c->operands);
    for (int64_t n = 0; n < count && !r->status; n++) {
        sc_onnx_node *node = nodes[n];
        node->origins = sc_onnx_kept(r, node->input_count, sizeof *node->origins);
        for (int64_t i = 0; i < node->input_count && !r->status; i++) {
            const char *other = node->in[i] ? sc_onnx_call_of(node->in[i]->producer) : NULL;
            if (node->in[i] && sc_onnx_reads(node, i) && !(other && !strcmp(other, text)) &&
                !is_literal(node->in[i], c))
                c->operands[c->operand_count++] = (operand){node, i, NULL};
        }
    }
}

static void match(operand *x, argument *a) { x->argument = a, a->is_matched = true; }

/* One node, and a linear layer, read their arguments in order, but may drop a bias of zeros. */
static bool match_by_place(call *c) {
    operand *all = c->operands;
    const sc_onnx_node *first = all[0].node;
    bool is_linear = sc_onnx_arguments_to(first, "linear.");
    bool may_drop = is_linear || sc_onnx_is(first, "Conv|ConvTranspose|LayerNormalization");
    if ((!is_linear && first != all[c->operand_count - 1].node) ||
        c->operand_count > c->argument_count || (c->operand_count < c->argument_count && !may_drop))
        return false;
    if (is_linear && sc_onnx_is(first, "Transpose") && c->operand_count > 1) {
        operand weight = all[0];
        all[0] = all[1], all[1] = weight;
    }
    for (int64_t a = 0; a < c->operand_count; a++)
        for (int64_t x = 0; x < c->operand_count; x++)
            if (is_named_by(value_of(&all[x]), &c->arguments[a]) &&
                !is_named_by(value_of(&all[a]), &c->arguments[a]))
                return false;
    for (int64_t i = 0; i < c->operand_count; i++) match(&all[i], &c->arguments[i]);
    return true;
}

/* Gives whether one argument was matched twice, and so may stand for another too. */
static bool match_by_name(call *c) {
    bool has_repeat = false;
    for (operand *x = c->operands; x < c->operands + c->operand_count; x++)
        for (argument *a = c->arguments; a < c->arguments + c->argument_count; a++) {
            if (x->argument || !is_named_by(value_of(x), a)) continue;
            has_repeat |= a->is_matched;
            match(x, a);
        }
    return has_repeat;
}

/* Where both sides have lost their names, a detach is known if nothing else is left. */
static void find_lost_detaches(call *c) {
    bool has_repeat = match_by_name(c), has_detach = false, has_other = false;
    for (const argument *a = c->arguments; a < c->arguments + c->argument_count; a++)
        if (!a->is_matched && !a->tensor) *(is_detach(a) ? &has_detach : &has_other) = true;
    for (operand *x = c->operands; x < c->operands + c->operand_count && has_detach; x++) {
        sc_onnx_origin *origin = &x->node->origins[x->input];
        origin->is_detached = !x->argument && !has_other && value_of(x)->producer;
        origin->may_be_detached = x->argument ? has_repeat : has_other;
    }
}

/* Without their detaches, f(h.detach()) and f(h) are equal, and the optimizer keeps just one. */
static bool stands_for_twin(const sc_onnx_value *value, const argument *a) {
    enum { MOST_STEPS = 8 };
    const char *own = sc_onnx_call_of(value->producer);
    if (!own || is_named_by(value, a) || !have_one_stem(own + 1, a->name)) return false;
    for (int i = 0; i < MOST_STEPS && value && sc_onnx_call_of(value->producer); i++) {
        if (strstr(sc_onnx_call_of(value->producer), "%detach")) return true;
        value = sc_onnx_input_of(value->producer, 0);
    }
    return false;
}

static void find_dropped_bias(sc_revision *r, const call *c, sc_onnx_node *const *nodes,
                              int64_t count) {
    bool bias_leads = sc_onnx_arguments_to(nodes[0], "addmm.");
    if (c->argument_count != 3 || !(bias_leads || sc_onnx_arguments_to(nodes[0], "linear.") ||
                                    sc_onnx_arguments_to(nodes[0], "conv")))
        return;
    const sc_module_tensor *bias = c->arguments[bias_leads ? 0 : 2].tensor;
    sc_onnx_node *layer = NULL;
    for (int64_t n = 0; n < count; n++) {
        if (sc_onnx_is(nodes[n], "Add")) return;
        if (sc_onnx_is(nodes[n], "Gemm|Conv|ConvTranspose")) layer = nodes[n];
    }
    if (layer && bias && bias->kind == SC_ONNX_PARAMETER && *bias->name)
        sc_onnx_restore_bias(r, layer, bias->name);
}

static void read_call(sc_revision *r, sc_onnx_node *const *nodes, int64_t count) {
    call c = {0};
    list_arguments(r, &c, sc_onnx_call_of(nodes[0]));
    if (!r->status) find_dropped_bias(r, &c, nodes, count);
    list_operands(r, &c, nodes, count);
    if (r->status || !c.operand_count) return;
    if (sc_onnx_holds_norm(nodes[0])) return; /* its operands are not that call's */
    if (!match_by_place(&c)) find_lost_detaches(&c);
    for (const operand *x = c.operands; x < c.operands + c.operand_count; x++) {
        if (!x->argument) continue;
        sc_onnx_origin *origin = &x->node->origins[x->input];
        origin->tensor = x->argument->tensor;
        if (origin->tensor) x->argument->tensor->is_traced = true;
        origin->is_detached = is_detach(x->argument) && !is_named_by(value_of(x), x->argument);
        origin->may_be_detached |= stands_for_twin(value_of(x), x->argument);
    }
}

void sc_onnx_read_calls(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    const Pb__Graph *graph = onnx->graph;
    for (size_t i = 0; i < graph->n_metadata_props; i++)
        if (!strcmp(graph->metadata_props[i]->key, SIGNATURE_KEY))
            read_signature(r, graph->metadata_props[i]->value);
    for (int64_t first = 0, end; first < onnx->nodes.count && !r->status; first = end) {
        sc_onnx_node *const *nodes = onnx->nodes.items;
        const char *text = sc_onnx_call_of(nodes[first]);
        for (end = first + 1; text && end < onnx->nodes.count; end++)
            if (!sc_onnx_call_of(nodes[end]) || strcmp(sc_onnx_call_of(nodes[end]), text) != 0)
                break;
        if (text) read_call(r, nodes + first, end - first);
        r->has_scopes |= text != NULL;
    }
    int64_t untraced = 0;
    for (int64_t i = 0; i < r->module_tensors.count; i++)
        if (!r->module_tensors.items[i]->is_traced)
            r->module_tensors.items[untraced++] = r->module_tensors.items[i];
    r->module_tensors.count = untraced;
}

sc_onnx_origin sc_onnx_origin_of(const sc_onnx_node *node, int64_t input) {
    return node->origins ? node->origins[input] : (sc_onnx_origin){0};
}
