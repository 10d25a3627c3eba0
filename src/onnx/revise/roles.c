/* roles.c: which tensors are weights, by how they are used. A walk from the last node to the first
 * carries each weight's place back through whatever is computed from tensors alone. */
#include "onnx/revise/revise.h"

#define VIEWS                                                                                      \
    "Identity|Transpose|Reshape|Flatten|Squeeze|Unsqueeze|Expand|Tile|Cast|CastLike|Slice|Split|"  \
    "SplitToSequence|SequenceAt|Gather|Concat"
/* Through these a weight may be computed, as by weight normalisation: from any input, or the first.
 */
#define MIXES "Concat|Add|Sub|Mul|Div|MatMul|Gemm|Einsum|LayerNormalization"
#define SHAPES "Neg|Exp|Softplus|Sigmoid|Tanh|Relu|Gelu|Softmax|Resize|Pad"

typedef struct place {
    const char *ops;
    uint32_t inputs; /* a bit for each */
    const char *reason;
    sc_onnx_place sort;
} place;

static const place places[] = {
    {"MatMul|Einsum|Gemm", 03, "a matmul's weight", SC_ONNX_IN_LAYER},
    {"Conv|ConvTranspose", 02, "a convolution's weight", SC_ONNX_IN_LAYER},
    {"Conv|ConvTranspose|Gemm", 04, "a bias", SC_ONNX_IN_LAYER},
    {"LSTM|GRU", 0216, "a recurrent layer's weight", SC_ONNX_IN_LAYER},
    {"LSTM|GRU", 0140, "a recurrent layer's first state", SC_ONNX_FIRST_STATE},
    {"PRelu", 02, "a PRelu's slope", SC_ONNX_IN_LAYER},
    {"BatchNormalization", 030, "a batch norm's", SC_ONNX_RUNNING},
    {SC_ONNX_NORMS, 06, "a norm's scale or bias", SC_ONNX_IN_LAYER},
    {SC_ONNX_SKIP_NORMS, 034, "a norm's scale or bias", SC_ONNX_IN_LAYER},
    {"MultiHeadAttention", 010, "a bias", SC_ONNX_IN_LAYER},
    {"Gather", 01, "a gathered table", SC_ONNX_GATHERED},
    {"Add", 03, "it is added to a layer's values", SC_ONNX_OPERAND},
    {"Mul", 03, "it multiplies a layer's values", SC_ONNX_OPERAND},
    {"Concat", UINT32_MAX, "it is joined to a layer's values", SC_ONNX_JOINED},
};

/* What is known of each value. */
typedef struct facts {
    bool varies;                  /* with the inputs' elements, or by chance */
    bool is_scores, is_angle;     /* it goes on to a softmax, or to a cosine */
    const place *place;           /* that it is in, or is on its way to */
    const sc_onnx_node *layer;    /* whose place that is */
    bool is_mixed;                /* with arithmetic on the way */
    int64_t use_count, first_use; /* of a tensor */
} facts;

static bool varies(const facts *all, const sc_onnx_node *node) {
    if (sc_onnx_is(node, SC_ONNX_RANDOM_OPS)) return true;
    for (int64_t i = 0; i < node->input_count; i++)
        if (sc_onnx_reads(node, i) && all[node->in[i]->id].varies) return true;
    return false;
}

static const place *place_of(const sc_onnx_node *node, int64_t input) {
    for (int i = 0; i < SC_COUNT(places); i++)
        if (places[i].inputs >> sc_min(input, 31) & 1 && sc_onnx_is(node, places[i].ops))
            return &places[i];
    return NULL;
}

/* An addition straight after a product is its bias, even if that has one element. */
static bool follows_layer(const sc_onnx_node *node) {
    for (int64_t i = 0; i < node->input_count && sc_onnx_is(node, "Add"); i++)
        if (node->in[i] && sc_onnx_is(node->in[i]->producer, "MatMul|Gemm|Conv|ConvTranspose"))
            return true;
    return false;
}

static bool spells_group_norm(const sc_onnx_node *node) {
    return sc_onnx_is(node, "InstanceNormalization") && node->in[0] &&
           sc_onnx_is(node->in[0]->producer, "Reshape");
}

/* One that starts as zeros looks like padding, once the newer exporter has repeated it. */
static bool is_class_token(const sc_revision *r, const sc_onnx_node *layer,
                           const sc_onnx_value *tensor) {
    return tensor->type.rank == 3 && tensor->type.shape[1] == 1 &&
           sc_onnx_has_folded(r, sc_onnx_module_of(layer).chars, SC_ONNX_PARAMETER, "token");
}

typedef struct objection {
    sc_onnx_objection kind;
    const char *reason;
} objection;

static const objection none = {SC_NO_OBJECTION, NULL};
static objection weak(const char *reason) { return (objection){SC_WEAK_OBJECTION, reason}; }
static objection firm(const char *reason) { return (objection){SC_FIRM_OBJECTION, reason}; }

/* Why a tensor in a weight's place is no weight. */
static objection objection_to(const sc_revision *r, const facts *all, const facts *way,
                              const sc_onnx_value *tensor) {
    const sc_onnx_node *layer = way->layer;
    const facts *result = layer->out[0] ? &all[layer->out[0]->id] : way;
    bool is_filled = sc_onnx_repeats(tensor, 1), is_layer = way->place->sort == SC_ONNX_IN_LAYER;
    if (way->place->sort == SC_ONNX_RUNNING)
        return tensor == layer->in[3] || tensor == sc_onnx_input_of(layer, 4)
                   ? none
                   : firm("part of a statistic");
    if (!tensor->type.rank ||
        (sc_elements(&tensor->type) == 1 && (way->is_mixed || !(is_layer || follows_layer(layer)))))
        return (objection){SC_ONLY_A_SCALAR, "a scalar"};
    if (r->is_from_torch && *tensor->name == '/') return firm("a constant in the model's code");
    if (strstr(tensor->name, "running_mean") || strstr(tensor->name, "running_var"))
        return firm("a statistic of a norm that is spelt out");
    if (result->is_angle) return firm("the frequencies of a position embedding");
    if (is_filled && spells_group_norm(layer))
        return firm("part of a group norm that is spelt out");
    if (is_filled && sc_onnx_is_nameless(r, tensor) && sc_onnx_is(layer, SC_ONNX_NORMS))
        return firm("it stands in for a weight that the norm lacks");
    if (is_layer) return none;
    if (way->place->sort == SC_ONNX_FIRST_STATE && (is_filled || sc_onnx_is_nameless(r, tensor)))
        return weak("a first state");
    if (is_filled && way->place->sort == SC_ONNX_JOINED && !strchr(tensor->name, '.') &&
        !is_class_token(r, layer, tensor))
        return weak("padding");
    if (sc_onnx_is_sinusoid(r->onnx, tensor)) return firm("a table of sines or cosines");
    if (way->place->sort == SC_ONNX_OPERAND && sc_onnx_is_alibi(tensor))
        return weak("ALiBi's biases");
    if (tensor->type.rank > 2 && result->is_scores && is_filled) return firm("a mask");
    if (result->is_scores && way->is_mixed) return firm("part of a mask");
    return tensor->type.rank > 1 && sc_onnx_is_mask(tensor) ? firm("a mask") : none;
}

/* Where that input of the node is headed. */
static facts way_of(const facts *all, const sc_onnx_node *node, int64_t input, bool is_direct) {
    facts way = {0};
    for (int64_t i = 0; i < node->output_count && !way.place; i++)
        if (node->out[i]) way = all[node->out[i]->id];
    bool is_view = sc_onnx_is(node, input ? "Concat" : VIEWS);
    way.is_angle = sc_onnx_is(node, "Cos") || (way.is_angle && is_view);
    bool passes_scores =
        sc_onnx_is(node, input ? "Add|Where" : "Add|Cast|Identity") || (is_view && !is_direct);
    way.is_scores = sc_onnx_is(node, "Softmax") || (way.is_scores && passes_scores);
    /* A table of biases by relative position is a weight, though it is mixed with a mask. */
    bool is_bias_table = way.is_scores && !input && sc_onnx_is(node, "Gather") &&
                         sc_onnx_is_tensor(node->in[0]) && node->in[0]->type.rank == 2;
    if (is_direct || is_bias_table) {
        way.place = place_of(node, input), way.layer = node, way.is_mixed = false;
    } else if (!is_view) {
        way.is_mixed = true;
        if (!sc_onnx_is(node, MIXES) && (input || !sc_onnx_is(node, SHAPES))) way.place = NULL;
    }
    return way;
}

/* The exporter's mark overrules a guess, unless it may have merged equal tensors. Frozen tables and
 * masks are parameters to PyTorch too. */
static void follow_mark(const sc_revision *r, const sc_onnx_value *tensor, int64_t use_count,
                        sc_onnx_use *use) {
    sc_onnx_kind marked = use->origin ? use->origin->kind : tensor->marked_kind;
    if (!marked || use->kind == marked || use->kind == SC_ONNX_STATISTIC ||
        (!use->origin && use_count > 1 && sc_onnx_repeats(tensor, 1)))
        return;
    bool is_parameter = marked == SC_ONNX_PARAMETER;
    if (is_parameter && (sc_onnx_is_sinusoid(r->onnx, tensor) || sc_onnx_is_mask(tensor))) return;
    use->kind = marked;
    use->objection = is_parameter ? SC_NO_OBJECTION : SC_FIRM_OBJECTION;
    use->reason = is_parameter ? "PyTorch marked it as one" : "PyTorch marked it as a buffer";
}

static void walk_back(sc_revision *r, facts *all, sc_onnx_node *node, sc_onnx_use *uses) {
    bool is_direct = varies(all, node);
    for (int64_t i = node->input_count - 1; i >= 0; i--) {
        if (!sc_onnx_reads(node, i)) continue;
        facts way = way_of(all, node, i, is_direct), *own = &all[node->in[i]->id];
        own->is_angle |= way.is_angle;
        own->is_scores |= way.is_scores;
        if (way.place && !own->varies)
            own->place = way.place, own->layer = way.layer, own->is_mixed = way.is_mixed;
        if (!sc_onnx_is_tensor(node->in[i])) continue;
        sc_onnx_use *use = &uses[--own->first_use];
        *use = (sc_onnx_use){node, i, SC_ONNX_CONSTANT, .is_direct = is_direct,
                             .origin = sc_onnx_origin_of(node, i).tensor};
        objection found = way.place ? objection_to(r, all, &way, node->in[i]) : none;
        use->objection = found.kind, use->reason = found.reason;
        if (way.place && !found.kind) {
            use->kind = way.place->sort == SC_ONNX_RUNNING ? SC_ONNX_STATISTIC : SC_ONNX_PARAMETER;
            use->reason = way.place->reason, use->place = way.place->sort;
        }
        follow_mark(r, node->in[i], own->use_count, use);
        sc_onnx_tell_buffer(r, node->in[i], use, way.is_mixed);
    }
}

void sc_onnx_choose_roles(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    int64_t count = onnx->values.count, use_count = 0;
    facts *all = sc_onnx_kept(r, count, sizeof *all);
    if (!all) return;
    for (int64_t i = 0; i < onnx->inputs.count; i++) all[onnx->inputs.items[i]->id].varies = true;
    for (int64_t n = 0; n < onnx->nodes.count; n++) {
        const sc_onnx_node *node = onnx->nodes.items[n];
        bool does_vary = varies(all, node);
        for (int64_t i = 0; i < node->output_count; i++)
            if (node->out[i]) all[node->out[i]->id].varies = does_vary;
        for (int64_t i = 0; i < node->input_count; i++)
            if (sc_onnx_reads(node, i) && sc_onnx_is_tensor(node->in[i]))
                all[node->in[i]->id].use_count++;
    }
    for (int64_t i = 0; i < count; i++) all[i].first_use = use_count += all[i].use_count;
    sc_onnx_use *uses = sc_onnx_kept(r, use_count, sizeof *uses);
    for (int64_t n = onnx->nodes.count - 1; n >= 0 && uses; n--)
        walk_back(r, all, onnx->nodes.items[n], uses);
    for (int64_t i = 0; i < count && !r->status; i++)
        if (all[i].use_count)
            sc_onnx_resolve_role(r, onnx->values.items[i], uses + all[i].first_use,
                                 all[i].use_count);
}
