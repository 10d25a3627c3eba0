/* forward.c: an ONNX file in a graph: its inputs, its head, and the output that a loss takes. */
#include "base/list.h"
#include "base/number.h"
#include "formats/quote.h"
#include "onnx/head.h"
#include "onnx/translate.h"
#include "sources/onnx/onnx_source.h"

#include <stdio.h>

#define MASK SC_ATTENTION_MASK

/* ---- Inputs and outputs ---- */

const sc_onnx_value *sc_onnx_joint(const sc_model_source *s, const char *name) {
    sc_entry joint;
    snprintf(joint.chars, sizeof joint.chars, SC_ONNX_JOINT "%s", name);
    return sc_onnx_find(sc_onnx_of(s), joint.chars);
}

bool sc_onnx_prepares_data(const sc_model_source *s) {
    scull_onnx *onnx = sc_onnx_of(s);
    return sc_onnx_joint(s, SC_INPUT_NAME) ||
           (onnx->inputs.count && sc_onnx_joint(s, onnx->inputs.items[0]->name));
}

const sc_onnx_value *sc_onnx_input_for(const sc_model_source *s, const sc_field *field) {
    scull_onnx *onnx = sc_onnx_of(s);
    if (s->schema->is_text) return sc_onnx_token_input(s);
    if (onnx->inputs.count == 1 && s->schema->input_count == 1) return onnx->inputs.items[0];
    const sc_onnx_value *input = sc_onnx_find(onnx, field->name);
    return input && input->kind == SC_ONNX_INPUT ? input : NULL;
}

static bool lacks_mask(const sc_model_source *s) {
    const sc_onnx_value *mask = sc_onnx_find(sc_onnx_of(s), MASK);
    for (int64_t i = 0; i < s->schema->input_count; i++)
        if (!strcmp(s->schema->inputs[i].name, MASK)) return false;
    return mask && mask->kind == SC_ONNX_INPUT;
}

static void feed_inputs(const sc_model_source *s, scull_graph *g) {
    scull_onnx *onnx = sc_onnx_of(s);
    if (s->schema->columns.count) sc_onnx_feed_table(s, g);
    for (int64_t i = 0; i < s->schema->input_count && !s->schema->columns.count; i++) {
        const sc_field *field = &s->schema->inputs[i];
        const sc_onnx_value *input = sc_onnx_input_for(s, field);
        if (!input) {
            sc_refuse(g, SCULL_ERR_DATA,
                      "%s has no input '%s' for the data; give arrays by its inputs' names",
                      onnx->path, sc_printable_of(field->name).chars);
            return;
        }
        scull_operand all = sc_batch_shape(scull_unknown(g, "batch"), &field->sample);

        sc_node *x = scull_input(g, field->name, all.dtype, all.rank, all.shape);
        if (s->schema->has_pixels && sc_onnx_prepares_data(s))
            x = scull_mul(g, x, scull_scalar(g, all.dtype, 255));
        if (input->type.dtype && input->type.dtype != all.dtype)
            x = scull_cast(g, x, input->type.dtype);
        all.shape[0] = onnx->fixed_batch; /* so that any other is refused */
        if (onnx->fixed_batch) x = scull_reshape(g, x, all.rank, all.shape);
        scull_onnx_feed(g, onnx, input->name, x);
    }
    sc_node *ids = scull_lookup(g, s->schema->is_text ? s->schema->inputs[0].name : SC_TOKEN_IDS);
    if (ids && lacks_mask(s)) {
        scull_dtype dtype = sc_onnx_find(onnx, MASK)->type.dtype;
        scull_onnx_feed(g, onnx, MASK, scull_full(g, dtype, ids->type.rank, ids->type.shape, 1));
    }
}

bool sc_onnx_loss_undoes(const sc_onnx_ending *ending, sc_loss loss) {
    return sc_index_in(loss == SC_LOSS_BCE             ? "Sigmoid"
                       : loss == SC_LOSS_CROSS_ENTROPY ? "Softmax|LogSoftmax|ArgMax"
                                                       : "",
                       ending->op) >= 0;
}

sc_node *sc_onnx_scored_output(const sc_model_source *s, scull_graph *g, sc_loss loss) {
    scull_onnx *onnx = sc_onnx_of(s);
    const sc_onnx_ending *ending = &onnx->ending;
    const sc_onnx_value *output = onnx->outputs.items[0];
    if (ending->op)
        output = ending->probabilities && !sc_onnx_loss_undoes(ending, loss) ? ending->probabilities
                                                                             : ending->logits;
    if (sc_onnx_inner_output(s)) output = sc_onnx_inner_output(s);
    return scull_onnx_value(g, onnx, output->name);
}

scull_status sc_onnx_output_type(const sc_model_source *s, scull_operand *type) {
    scull_graph *g = scull_graph_new(s->context);
    if (!g) return SCULL_ERR_MEMORY;
    feed_inputs(s, g);
    *type = sc_onnx_scored_output(s, g, SC_LOSS_UNKNOWN)->type;
    scull_status status = scull_graph_status(g);
    scull_graph_free(g);
    return status;
}

/* Numbers out of order are no labels of the data's, but the names that the model's config gives. */
static bool has_gaps(const sc_names *classes) {
    bool is_misplaced = false;
    for (int64_t i = 0, number, last = INT64_MIN; i < classes->count; i++) {
        if (!sc_parse_integer(classes->items[i].text, &number)) continue;
        if (number < last) return false;
        is_misplaced |= number != i, last = number;
    }
    return is_misplaced;
}

scull_status sc_onnx_forward(sc_model_source *s, scull_graph *g, const sc_model_head *head,
                             scull_value **output) {
    feed_inputs(s, g);
    sc_node *y = sc_onnx_scored_output(s, g, head->loss);
    SC_TRY(scull_graph_status(g));
    scull_operand wanted = sc_batch_shape(scull_unknown(g, "batch"), &head->shape);
    bool is_single = sc_elements(&head->shape) == 1 && y->type.rank &&
                     sc_dim_product(&y->type, 1, y->type.rank) == 1;
    if (!sc_is_float(y->type.dtype) || (!is_single && !sc_shapes_fit(&wanted, &y->type)))
        return sc_fail(
            s->host, SCULL_ERR_SHAPE,
            "%s: its first output is %s, but with this target, %s needs %s; give another "
            "target or --loss, or --new-head",
            sc_onnx_of(s)->path, sc_describe(y).chars, sc_loss_name(head->loss),
            sc_text_of(&wanted).chars);
    if (head->loss == SC_LOSS_CROSS_ENTROPY && !s->schema->has_new_head &&
        !sc_onnx_has_own_classes(s) && has_gaps(&s->schema->classes))
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "the labels are %s, but those of an imported model are never renumbered; "
                       "give them from 0, or give --new-head",
                       sc_text_of_names(&s->schema->classes).chars);
    y = scull_reshape(g, y, wanted.rank, wanted.shape);
    *output = y->type.dtype == SCULL_F64 ? y : scull_cast(g, y, SCULL_F32);
    return SCULL_OK;
}

/* ---- The head ---- */

/* The op that makes an output of the logits, if it does not match the loss; else NULL. */
static const char *mismatched_ending(const sc_model_source *s, sc_loss loss) {
    scull_onnx *onnx = sc_onnx_of(s);
    const char *op = onnx->ending.op;
    const sc_onnx_value *second = sc_onnx_find(onnx, SC_PROBABILITIES);
    if (sc_onnx_inner_output(s)) return NULL; /* a table's outputs are written anew */
    if (!op && second && second->is_output) op = sc_onnx_ending_of(second).op;
    bool has_classes = loss == SC_LOSS_CROSS_ENTROPY;
    return op && has_classes == !strcmp(op, "Sigmoid") ? op : NULL;
}

static scull_status renew_head(sc_model_source *s, const sc_model_head *wanted) {
    scull_onnx *onnx = sc_onnx_of(s);
    const sc_onnx_ending *ending = &onnx->ending;
    sc_onnx_head head;

    if (ending->labels || wanted->loss == SC_LOSS_OUTPUT)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED, "%s: it can have no new head, since %s",
                       onnx->path,
                       ending->labels ? "it ends in its own list of labels; export its logits"
                                      : "its output is the loss; give another --loss");
    if (mismatched_ending(s, wanted->loss))
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "%s: it ends in a %s, which does not match a new head for %s; %s",
                       onnx->path, mismatched_ending(s, wanted->loss), sc_loss_name(wanted->loss),
                       ending->op ? "export its logits"
                                  : "start from the run that it came from, with --init");
    SC_TRY(sc_onnx_find_head(onnx, &head));
    s->signature.head_weights[0] = head.weight->name;
    s->signature.head_weights[1] = head.bias ? head.bias->name : NULL;
    int32_t axis = head.weight->type.rank > 2 ? 0 : wanted->shape.rank - 1;
    if (wanted->loss == SC_LOSS_CROSS_ENTROPY) axis = wanted->class_axis;
    return sc_onnx_renew_head(onnx, head, wanted->shape.shape[axis], (uint64_t)s->config->seed);
}

static void tell_decisions(const sc_model_source *s, sc_loss loss) {
    const scull_onnx *onnx = sc_onnx_of(s);
    for (int64_t i = 0; i < onnx->notes.count; i++)
        sc_notice(s->host, "onnx: %s", onnx->notes.items[i]);
    if (lacks_mask(s)) sc_notice(s->host, "onnx: the input '" MASK "' is made: ones");
    if (onnx->ending.op && sc_onnx_loss_undoes(&onnx->ending, loss))
        sc_notice(s->host, "onnx: the loss takes the logits, '%s', from before its %s",
                  sc_printable_of(onnx->ending.logits->name).chars, onnx->ending.op);
}

scull_status sc_onnx_fit_head(sc_model_source *s, const sc_model_head *head, sc_draft *draft,
                              sc_schema *schema) {
    const sc_onnx_state *state = s->state;
    const sc_config *config = &draft->config;
    scull_onnx *onnx = state->onnx;
    schema->follows_marks = !state->keeps_guesses;
    schema->has_new_head |= sc_wants_new_head(s);
    onnx->splits_unasked = onnx->fixed_batch && config->train.batch_size > onnx->fixed_batch &&
                           !config->train.micro_batch_size && !onnx->ignores_doubts &&
                           !state->keeps_guesses;
    if (schema->has_new_head) SC_TRY(renew_head(s, head));
    if (!s->stored) tell_decisions(s, head->loss);
    return SCULL_OK;
}
