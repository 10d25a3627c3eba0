/* batch.c: frees a batch size that the export baked in. The model is translated once at that size,
 * which gives every shape. Then the samples are followed from node to node. If each node treats
 * them alike and apart, whatever holds their number is rewritten; if not, nothing changes. */
#include "onnx/revise/revise.h"
#include "onnx/translate.h"

/* Samples lie along that axis, within `outer` slower steps, as after merging [time, samples]. */
typedef struct samples {
    bool are_here;
    int32_t axis;
    int64_t outer;
} samples;

typedef struct follower {
    sc_revision *r;
    sc_onnx_translation baked;
    samples *places; /* these two: for each value that the file has */
    bool *reached;
    sc_onnx_node *node;
    int64_t lead;  /* its first input with samples */
    samples place; /* theirs there; then in its results */
} follower;

static sc_node *baked(const follower *f, const sc_onnx_value *value) {
    const sc_onnx_result *result = &f->baked.results[value->id];
    return result->node ? result->node : result->count ? result->items[0] : NULL;
}

static const scull_operand *in_type(const follower *f, int64_t i) {
    return &baked(f, f->node->in[i])->type;
}

static const scull_operand *out_type(const follower *f) { return &baked(f, f->node->out[0])->type; }

static bool is_given(const follower *f, int64_t i) { return sc_onnx_input_of(f->node, i); }

static bool has_samples(const follower *f, int64_t i) {
    return is_given(f, i) && f->places[f->node->in[i]->id].are_here;
}

static bool only_first_has_samples(const follower *f) {
    for (int64_t i = 1; i < f->node->input_count; i++)
        if (has_samples(f, i)) return false;
    return true;
}

static int32_t axis_attribute(const follower *f, int64_t otherwise) {
    int64_t axis = sc_onnx_first_int(f->node, "axis", otherwise);
    return (int32_t)(axis < 0 ? axis + in_type(f, f->lead)->rank : axis);
}

/* As the rules read them. */
static sc_ints ints_of(follower *f, int64_t input, const char *name) {
    sc_node *x = is_given(f, input) ? baked(f, f->node->in[input]) : NULL;
    return sc_onnx_ints(&(sc_onnx_call){&f->baked, f->node, .in = &x}, 0, name);
}

/* ---- Operands without samples ---- */

/* Whether x is the same all along the axis, and stays so when weights change. */
static bool is_alike(follower *f, sc_node *x, int32_t axis, int depth) {
    if (axis < 0 || x->type.shape[axis] == 1 || x->op == &sc_op_fill) return true;
    if (!x->source) {
        const char *data = sc_onnx_evaluate(&f->baked.evaluator, x);
        int64_t step = x->type.strides[axis] * sc_dtype_bytes(x->type.dtype);
        int64_t run = step * x->type.shape[axis];
        for (int64_t at = 0; data && at < sc_bytes(&x->type); at += run)
            if (memcmp(data + at, data + at + step, (size_t)(run - step)) != 0) return false;
        return data != NULL;
    }
    if (!depth) return false;
    if (!strcmp(x->op->name, "gather") && !x->attrs.ints[0] && axis < x->in[1]->type.rank)
        return is_alike(f, x->in[1], axis, depth - 1);
    if (x->op->kind != SC_SCALAR && strcmp(x->op->name, "broadcast") != 0) return false;
    for (int32_t i = 0; i < x->input_count; i++)
        if (!is_alike(f, x->in[i], axis - x->type.rank + x->in[i]->type.rank, depth - 1))
            return false;
    return true;
}

/* Makes the input suit any number of samples on that axis of its own: by size 1, or if it
 * `must_span`, by repeating. One with samples must have them there, as the lead has. */
static bool align(follower *f, int64_t i, int32_t axis, bool must_span) {
    enum { DEEPEST = 8 };
    if (!is_given(f, i)) return true;
    sc_onnx_value **in = &f->node->in[i], *lead = f->node->in[f->lead];
    samples own = f->places[(*in)->id], led = f->places[lead->id];
    scull_operand type = *in_type(f, i);
    if (own.are_here)
        return own.axis == axis && own.outer == led.outer &&
               type.shape[axis] == in_type(f, f->lead)->shape[led.axis];
    if (!is_alike(f, baked(f, *in), axis, DEEPEST)) return false;
    if (axis >= 0 && type.shape[axis] != 1) {
        *in = sc_onnx_make(f->r, "Gather", *in, sc_onnx_vector(f->r, 1, (int64_t[]){0}));
        sc_onnx_set_axis(f->r, *in, axis);
    }
    if (!must_span) return true;
    sc_onnx_value *shape = sc_onnx_shape_with(f->r, type, axis, sc_onnx_dim(f->r, lead, led.axis));
    *in = sc_onnx_make(f->r, "Expand", *in, shape);
    return true;
}

/* ---- A rule for each kind of node. False if it mixes samples, or may. ---- */

static bool broadcasts(follower *f) {
    int32_t from_end = f->place.axis - in_type(f, f->lead)->rank;
    int64_t dim = in_type(f, f->lead)->shape[f->place.axis];
    f->place.axis = out_type(f)->rank + from_end;
    for (int64_t i = 0; i < f->node->input_count; i++)
        if (is_given(f, i) && !align(f, i, in_type(f, i)->rank + from_end, false)) return false;
    return out_type(f)->shape[f->place.axis] == dim;
}

static bool keeps(follower *f) { return (void)f, true; }

static bool is_layer(follower *f) { return !f->place.axis && only_first_has_samples(f); }

/* A maximum's index counts the samples before it. */
static bool pools(follower *f) {
    const sc_onnx_value *indices = f->node->output_count > 1 ? f->node->out[1] : NULL;
    return is_layer(f) && !(indices && f->reached[indices->id]);
}

static bool masks_matrices(follower *f) {
    return only_first_has_samples(f) && f->place.axis < in_type(f, 0)->rank - 2;
}

static bool reshapes(follower *f) {
    scull_operand to = *out_type(f);
    int64_t before = f->place.outer * sc_dim_product(in_type(f, 0), 0, f->place.axis);
    int64_t batch = f->r->onnx->baked_batch;
    int32_t best = -1, best_merit = 0;
    if (!sc_elements(&to) || !only_first_has_samples(f)) return false;
    /* A batch of 1 fits several axes. Its own is best, and the last, of features, worst. */
    for (int32_t i = 0; i < to.rank; i++) {
        int64_t outside = sc_dim_product(&to, 0, i);
        if (before % outside || to.shape[i] % (before / outside * batch)) continue;
        int merit = to.shape[i] == batch ? 3 : i < to.rank - 1 ? 2 : 1;
        if (merit > best_merit) best = i, best_merit = merit, f->place.outer = before / outside;
    }
    if (best < 0) return false;
    to.shape[f->place.axis = best] = -1;
    sc_onnx_remake(f->r, f->node, "Reshape", f->node->in[0],
                   sc_onnx_vector(f->r, to.rank, to.shape));
    return true;
}

static bool transposes(follower *f) {
    sc_ints order = ints_of(f, INT32_MAX, "perm");
    int32_t rank = out_type(f)->rank, axis = order.items ? 0 : rank - 1 - f->place.axis;
    while (order.items && axis < order.count && (order.items[axis] + rank) % rank != f->place.axis)
        axis++;
    f->place.axis = axis;
    return axis < rank;
}

static bool expands(follower *f) {
    scull_operand to = *out_type(f);
    int64_t dim = in_type(f, 0)->shape[f->place.axis];
    f->place.axis += to.rank - in_type(f, 0)->rank;
    if (!only_first_has_samples(f) || to.shape[f->place.axis] != dim) return false;
    to.shape[f->place.axis] = 1;
    f->node->in[1] = sc_onnx_vector(f->r, to.rank, to.shape);
    return true;
}

static bool joins(follower *f) {
    if (axis_attribute(f, 0) == f->place.axis) return false;
    for (int64_t i = 0; i < f->node->input_count; i++)
        if (!align(f, i, f->place.axis, true)) return false;
    return true;
}

static bool multiplies(follower *f) {
    const scull_operand *a = in_type(f, 0), *b = in_type(f, 1);
    if (a->rank < 2 || b->rank < 2) return false;
    if (f->place.axis < in_type(f, f->lead)->rank - 2) return broadcasts(f);
    bool is_rows = only_first_has_samples(f) && f->place.axis == a->rank - 2;
    f->place.axis = out_type(f)->rank - 2;
    return is_rows;
}

static bool is_linear(follower *f) {
    return is_layer(f) && !sc_onnx_first_int(f->node, "transA", 0) &&
           (!is_given(f, 2) || align(f, 2, in_type(f, 2)->rank - 2, false));
}

static bool attends(follower *f) {
    return !f->place.axis && !is_given(f, 4) && !is_given(f, 6) && align(f, 0, 0, true) &&
           align(f, 1, 0, true) && align(f, 2, 0, true) &&
           (!is_given(f, 3) || align(f, 3, in_type(f, 3)->rank - 4, false));
}

static bool normalizes(follower *f) {
    bool is_old = f->node->version < 13 && sc_onnx_is(f->node, "Softmax|LogSoftmax");
    int32_t axis = axis_attribute(f, is_old ? 1 : -1);
    if (!is_old && sc_onnx_is(f->node, "Softmax|LogSoftmax")) return f->place.axis != axis;
    for (int64_t i = 1; i < f->node->input_count; i++)
        if (is_given(f, i) && in_type(f, i)->rank > in_type(f, 0)->rank - axis) return false;
    return only_first_has_samples(f) && f->place.axis < axis;
}

/* The node works along these axes, and drops them unless it `keeps_them`. */
static bool works_along(follower *f, sc_ints axes, bool keeps_them) {
    int32_t rank = in_type(f, 0)->rank, axis = f->place.axis;
    for (int64_t i = 0; i < axes.count; i++) {
        int64_t along = (axes.items[i] + rank) % rank;
        if (along == axis) return false;
        if (along < axis && !keeps_them) f->place.axis--;
    }
    return axes.count && only_first_has_samples(f);
}

static bool reduces(follower *f) {
    return works_along(f, ints_of(f, 1, "axes"), out_type(f)->rank == in_type(f, 0)->rank);
}

static bool has_axis(follower *f) {
    int64_t axis = axis_attribute(f, 0);
    return works_along(f, (sc_ints){1, &axis}, out_type(f)->rank == in_type(f, 0)->rank);
}

static bool slices(follower *f) { return works_along(f, ints_of(f, 3, NULL), true); }

static bool pads(follower *f) {
    sc_ints amounts = ints_of(f, 1, NULL);
    int32_t rank = out_type(f)->rank;
    return only_first_has_samples(f) && !is_given(f, 3) && amounts.count == 2 * (int64_t)rank &&
           !amounts.items[f->place.axis] && !amounts.items[rank + f->place.axis];
}

static bool tiles(follower *f) {
    return only_first_has_samples(f) &&
           out_type(f)->shape[f->place.axis] == in_type(f, 0)->shape[f->place.axis];
}

static bool resizes(follower *f) {
    if (!is_layer(f) || !tiles(f) || sc_onnx_attribute_of(f->node, "axes")) return false;
    if (is_given(f, 3) && sc_elements(in_type(f, 3)))
        f->node->in[3] =
            sc_onnx_shape_with(f->r, *out_type(f), 0, sc_onnx_dim(f->r, f->node->in[0], 0));
    return true;
}

static bool recurs(follower *f) {
    return !f->lead && f->place.axis == 1 && !sc_onnx_first_int(f->node, "layout", 0) &&
           !has_samples(f, 1) && !has_samples(f, 2) && !has_samples(f, 3) && !has_samples(f, 7) &&
           align(f, 4, 0, true) && align(f, 5, 1, true) && align(f, 6, 1, true);
}

/* Constant indices by which each sample takes the same from its own part, as masks are made. */
static bool picks_own(follower *f) {
    const scull_operand *x = in_type(f, 0);
    scull_operand own = *in_type(f, 1), parts = *x;
    bool is_paired = sc_onnx_is(f->node, "GatherND");
    int64_t batch = f->r->onnx->baked_batch, width = is_paired ? 2 : 1;
    if (!is_layer(f) || f->place.outer != 1 || own.rank < width || own.shape[0] != batch ||
        x->rank == SCULL_MAX_RANK || sc_onnx_first_int(f->node, "batch_dims", 0) ||
        (is_paired && (own.shape[--own.rank] != 2 || x->shape[0] != batch)))
        return false;
    sc_ints ids = ints_of(f, 1, NULL);
    int64_t count = ids.count / width / batch, rows = is_paired ? 0 : x->shape[0] / batch;
    int64_t *first = sc_onnx_kept(f->r, count, sizeof *first);
    for (int64_t i = 0; first && i < count * batch; i++) {
        int64_t sample = i / count, id = ids.items[i * width + width - 1];
        if (id < 0 || (is_paired ? ids.items[i * width] != sample : id / sc_max(rows, 1) != sample))
            return false;
        if (sample && id - sample * rows != first[i % count]) return false;
        first[i % count] = id - sample * rows;
    }
    sc_onnx_value *from = f->node->in[0];
    if (!is_paired) {
        memcpy(parts.shape + 1, x->shape, (size_t)x->rank * sizeof *x->shape);
        parts.shape[0] = -1, parts.shape[1] = rows;
        from = sc_onnx_make(f->r, "Reshape", from, sc_onnx_vector(f->r, x->rank + 1, parts.shape));
    }
    if (!first || !ids.items) return false;
    sc_onnx_remake(
        f->r, f->node, "Gather", from,
        sc_onnx_constant_of(f->r, sc_dense(SCULL_I64, own.rank - 1, own.shape + 1), first));
    sc_onnx_set_axis(f->r, f->node->out[0], 1);
    return true;
}

static bool gathers(follower *f) {
    int64_t axis = sc_onnx_first_int(f->node, "axis", 0);
    if (axis < 0) axis += in_type(f, 0)->rank;
    if (f->lead) return f->place.axis += (int32_t)axis, true;
    if (axis == f->place.axis) return picks_own(f);
    if (axis < f->place.axis) f->place.axis += in_type(f, 1)->rank - 1;
    return only_first_has_samples(f);
}

static bool sums_up(follower *f) { return works_along(f, ints_of(f, 1, NULL), true); }

static bool (*rule_for(const sc_onnx_node *node))(follower *f) {
    static const struct {
        const char *ops;
        bool (*rule)(follower *f);
    } rules[] = {
        {"Add|Sub|Mul|Div|Pow|Mod|Min|Max|Sum|Mean|Where|PRelu|Equal|Less|LessOrEqual|Greater|"
         "GreaterOrEqual|And|Or|Xor|Clip",
         broadcasts},
        {"Identity|Cast|CastLike|Neg|Abs|Sign|Sqrt|Reciprocal|Exp|Log|Sin|Cos|Erf|Floor|Ceil|Round|"
         "Not|IsNaN|IsInf|Relu|LeakyRelu|Elu|Selu|Gelu|Sigmoid|HardSigmoid|HardSwish|Tanh|Softplus|"
         "Softsign|ThresholdedRelu|Log1p|Mish|Swish|Dropout|SequenceAt|RandomNormalLike|"
         "RandomUniformLike|Bernoulli",
         keeps},
        {"Conv|ConvTranspose|AveragePool|GlobalAveragePool|GlobalMaxPool|"
         "BatchNormalization|InstanceNormalization|GroupNormalization",
         is_layer},
        {"Softmax|LogSoftmax|LayerNormalization|RMSNormalization", normalizes},
        {"Reshape|Flatten|Squeeze|Unsqueeze", reshapes},
        {"ArgMax|ArgMin|Split|SplitToSequence", has_axis},
        {"ReduceSum|ReduceSumSquare|ReduceMean|ReduceProd|ReduceMax|ReduceMin|ReduceL1|ReduceL2|"
         "ReduceLogSum|ReduceLogSumExp",
         reduces},
        {"MaxPool", pools},
        {"Trilu", masks_matrices},
        {"Transpose", transposes},
        {"Expand", expands},
        {"Concat", joins},
        {"MatMul", multiplies},
        {"Gemm", is_linear},
        {"Attention", attends},
        {"Slice", slices},
        {"Pad", pads},
        {"Tile", tiles},
        {"Resize", resizes},
        {"LSTM|GRU", recurs},
        {"Gather", gathers},
        {"GatherND", picks_own},
        {"CumSum", sums_up}};
    if (*node->domain) return NULL;
    for (int i = 0; i < SC_COUNT(rules); i++)
        if (sc_onnx_is(node, rules[i].ops)) return rules[i].rule;
    return NULL;
}

static bool follow(follower *f, sc_onnx_node *node) {
    bool is_used = false;
    for (int64_t i = 0; i < node->output_count; i++)
        is_used |= node->out[i] && baked(f, node->out[i]);
    for (f->node = node, f->lead = 0; f->lead < node->input_count && !has_samples(f, f->lead);)
        f->lead++;
    if (!is_used) return true;
    if (f->lead ==
        node->input_count) /* noise of the baked shape would be the same for each sample */
        return !sc_onnx_is(node, SC_ONNX_RANDOM_OPS);
    if (sc_onnx_is(node, "CastLike") && f->lead) return true;
    if (sc_onnx_is(node, "Shape|Size")) { /* what follows from it stays as it was baked */
        const void *data = sc_onnx_evaluate(&f->baked.evaluator, baked(f, node->out[0]));
        if (data)
            sc_onnx_remake(f->r, node, "Identity", sc_onnx_constant_of(f->r, *out_type(f), data),
                           NULL);
        return data != NULL;
    }
    bool (*rule)(follower *) = rule_for(node);
    bool is_recurrent = rule == recurs;
    f->place = f->places[node->in[f->lead]->id];
    if (!rule || !(node->out[0] || is_recurrent) || (rule == keeps && f->lead) || !rule(f))
        return false;
    for (int64_t i = 0; i < node->output_count; i++) {
        if (!node->out[i] || (i && sc_onnx_is(node, "BatchNormalization"))) continue;
        f->places[node->out[i]->id] = f->place;
        f->places[node->out[i]->id].axis += is_recurrent && !i;
    }
    return true;
}

/* ---- The model at its baked size ---- */

static sc_node *itself(sc_onnx_translation *t, const sc_node *given) {
    return t->evaluator.g->nodes.items[given->id];
}

static const void *data_of(const sc_evaluator *e, const sc_node *variable) {
    const scull_onnx *onnx = e->user;
    if (sc_slot_of(variable) < SC_CONTROL_SLOTS) return NULL; /* such as the seed */
    const sc_onnx_value *value = onnx->values.items[sc_slot_of(variable) - SC_CONTROL_SLOTS];
    return value->kind == SC_ONNX_CONSTANT ? value->data : NULL;
}

static bool translate(follower *f, scull_graph *g) {
    scull_onnx *onnx = f->r->onnx;
    int64_t count = onnx->values.count;
    sc_node **given = sc_graph_alloc(g, count, sizeof(sc_node *));
    bool *reached = f->reached = sc_graph_alloc(g, count, sizeof *reached);
    const sc_onnx_value **stack = sc_graph_alloc(g, count, sizeof(sc_onnx_value *));
    f->places = sc_graph_alloc(g, count, sizeof *f->places);
    f->baked =
        (sc_onnx_translation){onnx,
                              {g, data_of, onnx, NULL, 0, 0},
                              .given = given,
                              .declarations = sc_graph_alloc(g, count, sizeof(sc_declaration)),
                              .counterpart = itself};
    if (sc_failed(g)) return false;
    for (int64_t i = 0; i < onnx->outputs.count; i++)
        sc_onnx_reach(onnx->outputs.items[i], NULL, reached, stack);
    if (!sc_adopt(g, sc_onnx_check_support(onnx, reached, given))) return false;
    for (int64_t i = 0; i < count; i++) {
        const sc_onnx_value *value = onnx->values.items[i];
        if (value->producer || !reached[i]) continue;
        if (value->type.rank < 0 || !sc_shape_is_known(&value->type) ||
            !sc_size_is_sane(&value->type))
            return false;
        scull_operand type = sc_dense(value->type.dtype, value->type.rank, value->type.shape);
        if (value->kind == SC_ONNX_CONSTANT) given[i] = sc_fill_if_uniform(g, &type, value->data);
        if (!given[i])
            given[i] = sc_variable(g, SC_CONTROL_SLOTS + (int32_t)i, &type,
                                   value->kind == SC_ONNX_CONSTANT ? NULL : value->name);
        f->places[i] = (samples){value->kind == SC_ONNX_INPUT && type.rank, 0, 1};
    }
    for (int64_t i = 0; i < onnx->outputs.count; i++)
        sc_onnx_translate(&f->baked, onnx->outputs.items[i]);
    return !sc_failed(g) && f->baked.results;
}

/* NULL if all went well; else what stands in the way, and the model is as it was. */
static const char *rewrite(follower *f, scull_graph *g) {
    sc_revision *r = f->r;
    scull_onnx *onnx = r->onnx;
    int64_t count = onnx->nodes.count, done = 0;
    if (r->is_marked) return "PyTorch could not trace it for any other";
    if (!translate(f, g))
        return "its other dimensions are not fixed, or it cannot be run as a whole";
    sc_onnx_node *saved = sc_graph_alloc(g, count, sizeof *saved);
    const char *obstacle = saved ? NULL : "";
    for (; done < count && !obstacle; done++) {
        sc_onnx_node *node = onnx->nodes.items[done];
        sc_onnx_value **in = sc_onnx_kept(r, node->input_count, sizeof(sc_onnx_value *));
        saved[done] = *node;
        if (in)
            node->in = memcpy(in, node->in, (size_t)node->input_count * sizeof(sc_onnx_value *));
        if (!in || !follow(f, node) || r->status || sc_failed(g))
            obstacle =
                sc_onnx_format(r, "%s may mix its samples", sc_onnx_describe(&saved[done]).chars);
    }
    samples first = f->places[onnx->outputs.items[0]->id];
    if (!obstacle && (!first.are_here || first.axis || first.outer != 1))
        obstacle = "its first output does not begin with the samples";
    if (!obstacle) return NULL;
    while (done--) *onnx->nodes.items[done] = saved[done];
    onnx->nodes.count = count;
    return obstacle;
}

static bool has_running_statistics(const scull_onnx *onnx) {
    for (int64_t i = 0; i < onnx->values.count; i++)
        if (onnx->values.items[i]->kind == SC_ONNX_STATISTIC) return true;
    return false;
}

void sc_onnx_free_batch(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    if (!onnx->baked_batch) return;
    scull_graph *g = scull_graph_new(r->context);
    const char *obstacle = !g || r->options.keep & SCULL_ONNX_KEEP_BATCH
                               ? "that was asked for"
                               : rewrite(&(follower){.r = r}, g);
    if (!g || g->status == SCULL_ERR_MEMORY) r->status = SCULL_ERR_MEMORY;
    scull_graph_free(g);
    if (obstacle) {
        onnx->fixed_batch = onnx->baked_batch;
        sc_onnx_note(r, sc_onnx_format(r, "its batch stays fixed at %" PRId64 ", since %s%s",
                                       onnx->baked_batch, obstacle,
                                       has_running_statistics(onnx)
                                           ? "; batch norm sees just that many at a time"
                                           : ""));
        return;
    }
    for (int64_t i = 0; i < onnx->inputs.count; i++) {
        sc_onnx_value *input = onnx->inputs.items[i];
        if (input->type.rank > 0) input->type.shape[0] = -1, input->dim_names[0] = "batch";
    }
    sc_onnx_note(r, sc_onnx_format(r, "its batch was fixed at %" PRId64 ", and may now be any size",
                                   onnx->baked_batch));
}
