/* imported.c: an ONNX file as the model that is trained: its inputs from the data, a loss on its
 * first output, and its copy in the run's folder. */
#include "train/imported.h"

#include "base/number.h"
#include "formats/quote.h"
#include "train/head.h"
#include "train/imported_data.h"
#include "train/kept_files.h"
#include "train/label_names.h"

#include <stdio.h>

#define MASK SC_ATTENTION_MASK

const sc_builtin sc_model_imported = {.name = "onnx",
                                      .sizes = "",
                                      .recipe = "optimizer=adamw,lr=0.001,batch=32",
                                      .epochs = 3,
                                      .least_steps = 100};

/* A run's weights are those that were found when it began, so it keeps the rules of that time. */
static bool keeps_guesses(const sc_session *s) {
    return s->stored_folder && sc_is_onnx_path(s->stored.text[SC_SET_MODEL]) &&
           !s->schema.follows_marks;
}

scull_status sc_open_imported(sc_session *s) {
    if (s->onnx) return SCULL_OK;
    scull_onnx_options options = {sizeof options,
                                  .parameters = s->settings.text[SC_SET_AS_PARAMETER],
                                  .constants = s->settings.text[SC_SET_AS_CONSTANT]};
    sc_entry word;
    for (const char *list = s->settings.text[SC_SET_KEEP]; sc_next_entry(&list, ',', &word);) {
        int bit = sc_index_in(SC_KEEP_NAMES, word.chars);
        if (bit < 0)
            return sc_fail(s->host, SCULL_ERR_USAGE, "--keep has '%s', but takes " SC_KEEP_NAMES,
                           sc_printable_of(word.chars).chars);
        options.keep |= 1u << bit;
    }
    if (keeps_guesses(s)) options.keep |= SCULL_ONNX_KEEP_GUESSES;
    SC_TRY(scull_onnx_open(s->context, sc_kept_path(s, SC_SET_MODEL).chars, &options, &s->onnx));
    s->onnx->ignores_doubts = !s->settings.text[SC_SET_OUT];
    return SCULL_OK;
}

/* ---- The graph ---- */

const sc_onnx_value *sc_token_input(const sc_session *s) {
    if (s->onnx->inputs.count == 1) return s->onnx->inputs.items[0];
    const sc_onnx_value *ids = sc_onnx_find(s->onnx, SC_TOKEN_IDS);
    return ids && ids->kind == SC_ONNX_INPUT ? ids : NULL;
}

static bool lacks_mask(sc_session *s) {
    const sc_onnx_value *mask = sc_onnx_find(s->onnx, MASK);
    for (int64_t i = 0; i < s->schema.input_count; i++)
        if (!strcmp(s->schema.inputs[i].name, MASK)) return false;
    return mask && mask->kind == SC_ONNX_INPUT;
}

static void feed_inputs(sc_session *s, scull_graph *g) {
    const scull_onnx *onnx = s->onnx;
    if (s->schema.columns.count) sc_feed_table(s, g);
    for (int64_t i = 0; i < s->schema.input_count && !s->schema.columns.count; i++) {
        const sc_field *field = &s->schema.inputs[i];
        const sc_onnx_value *input = sc_input_for(s, field);
        if (!input) {
            sc_refuse(g, SCULL_ERR_DATA,
                      "%s has no input '%s' for the data; give arrays by its inputs' names",
                      onnx->path, sc_printable_of(field->name).chars);
            return;
        }
        scull_operand all = sc_with_items(scull_unknown(g, "batch"), &field->item);
        if (s->schema.has_tokenizer && input->type.shape[1] < 0)
            all.shape[1] = scull_unknown(g, "length");
        sc_node *x = scull_input(g, field->name, all.dtype, all.rank, all.shape);
        if (s->schema.has_pixels && sc_prepares_data(s))
            x = scull_mul(g, x, scull_scalar(g, all.dtype, 255));
        if (input->type.dtype && input->type.dtype != all.dtype)
            x = scull_cast(g, x, input->type.dtype);
        all.shape[0] = onnx->fixed_batch; /* so that any other is refused */
        if (onnx->fixed_batch) x = scull_reshape(g, x, all.rank, all.shape);
        scull_onnx_feed(g, s->onnx, input->name, x);
    }
    sc_node *ids = scull_lookup(g, s->schema.is_text ? s->schema.inputs[0].name : SC_TOKEN_IDS);
    if (ids && lacks_mask(s)) {
        scull_dtype dtype = sc_onnx_find(s->onnx, MASK)->type.dtype;
        scull_onnx_feed(g, s->onnx, MASK, scull_full(g, dtype, ids->type.rank, ids->type.shape, 1));
    }
}

static bool undoes_ending(const sc_onnx_ending *ending, sc_loss loss) {
    return sc_index_in(loss == SC_LOSS_BCE             ? "Sigmoid"
                       : loss == SC_LOSS_CROSS_ENTROPY ? "Softmax|LogSoftmax|ArgMax"
                                                       : "",
                       ending->op) >= 0;
}

sc_node *sc_scored_output(sc_session *s, scull_graph *g, sc_loss loss) {
    const sc_onnx_ending *ending = &s->onnx->ending;
    const sc_onnx_value *output = s->onnx->outputs.items[0];
    if (ending->op)
        output = ending->probabilities && !undoes_ending(ending, loss) ? ending->probabilities
                                                                       : ending->logits;
    if (sc_inner_output(s)) output = sc_inner_output(s);
    return scull_onnx_value(g, s->onnx, output->name);
}

scull_status sc_imported_output_type(sc_session *s, scull_operand *type) {
    scull_graph *g = scull_graph_new(s->context);
    if (!g) return SCULL_ERR_MEMORY;
    feed_inputs(s, g);
    *type = sc_scored_output(s, g, SC_LOSS_UNKNOWN)->type;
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

/* A model that takes one number of items at a time accumulates a batch from such parts. */
static scull_status suit_fixed_batch(sc_session *s) {
    int64_t fixed = s->onnx->fixed_batch;
    if (!fixed) return SCULL_OK;
    if (sc_setting_integer(&s->settings, SC_SET_BATCH) % fixed || s->data.rows % fixed ||
        s->test_data.rows % fixed)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s takes just %" PRId64
                       " items at a time, so --batch and the data's items must "
                       "be multiples of that; or export it with a dynamic batch",
                       s->onnx->path, fixed);
    s->fitted_items = fixed;
    s->onnx->splits_unasked = !s->onnx->ignores_doubts && !keeps_guesses(s) &&
                              !s->settings.text[SC_SET_MICRO_BATCH] &&
                              sc_setting_integer(&s->settings, SC_SET_BATCH) > fixed;
    return SCULL_OK;
}

static void tell_decisions(sc_session *s) {
    const scull_onnx *onnx = s->onnx;
    for (int64_t i = 0; i < onnx->notes.count; i++)
        sc_notice(s->host, "onnx: %s", onnx->notes.items[i]);
    if (lacks_mask(s)) sc_notice(s->host, "onnx: the input '" MASK "' is made: ones");
    if (onnx->ending.op && undoes_ending(&onnx->ending, s->schema.loss))
        sc_notice(s->host, "onnx: the loss takes the logits, '%s', from before its %s",
                  sc_printable_of(onnx->ending.logits->name).chars, onnx->ending.op);
}

scull_status sc_feed_imported(sc_session *s, scull_graph *g) {
    SC_TRY(sc_open_imported(s));
    s->schema.follows_marks = !keeps_guesses(s);
    SC_TRY(suit_fixed_batch(s));
    SC_TRY(sc_fit_new_head(s));
    if (!s->stored_folder) tell_decisions(s);
    feed_inputs(s, g);
    return scull_graph_status(g);
}

scull_status sc_build_imported(sc_session *s, scull_graph *g, scull_value **output) {
    SC_TRY(sc_feed_imported(s, g));
    sc_node *y = sc_scored_output(s, g, s->schema.loss);
    SC_TRY(scull_graph_status(g));
    scull_operand wanted = sc_with_items(scull_unknown(g, "batch"), &s->output);
    bool is_single = sc_elements(&s->output) == 1 && y->type.rank &&
                     sc_dim_product(&y->type, 1, y->type.rank) == 1;
    if (!sc_is_float(y->type.dtype) || (!is_single && !sc_shapes_fit(&wanted, &y->type)))
        return sc_fail(
            s->host, SCULL_ERR_SHAPE,
            "%s: its first output is %s, but with this target, %s needs %s; give another "
            "target or --loss, or --new-head",
            s->onnx->path, sc_describe(y).chars, sc_loss_name(s->schema.loss),
            sc_text_of(&wanted).chars);
    if (s->schema.loss == SC_LOSS_CROSS_ENTROPY && !s->schema.has_new_head &&
        !sc_has_own_classes(s) && has_gaps(&s->schema.classes))
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "the labels are %s, but those of an imported model are never renumbered; "
                       "give them from 0, or give --new-head",
                       sc_text_of_names(&s->schema.classes).chars);
    y = scull_reshape(g, y, wanted.rank, wanted.shape);
    *output = y->type.dtype == SCULL_F64 ? y : scull_cast(g, y, SCULL_F32);
    return SCULL_OK;
}

/* ---- The data ---- */

/* Whether the target has the output's extents but for that axis. */
static bool lacks_axis(const scull_operand *target, const scull_operand *output, int32_t axis) {
    if (sc_elements(target) == target->shape[0] && output->rank == 2) return axis == 1;
    for (int32_t i = 1; i < target->rank; i++)
        if (target->shape[i] != output->shape[i + (i >= axis)]) return false;
    return target->rank == output->rank - 1;
}

/* Labels number the classes of the model's own head. */
static scull_status suit_target(void *user, const sc_array *target, sc_data_request *request) {
    sc_session *s = user;
    scull_operand output;
    const char *ending = s->onnx->ending.op;
    if (request->loss == SC_LOSS_UNKNOWN && ending && !strcmp(ending, "Sigmoid"))
        request->loss = SC_LOSS_BCE;
    if (s->settings.text[SC_SET_NEW_HEAD] || sc_element_is_text(target->element) ||
        request->loss > SC_LOSS_CROSS_ENTROPY)
        return SCULL_OK;
    request->has_fixed_head = true;
    if (request->loss == SC_LOSS_UNKNOWN && !sc_all_are_whole(target)) return SCULL_OK;
    SC_TRY(sc_imported_output_type(s, &output));
    int64_t axis = output.rank - 1, given = sc_setting_integer(&s->settings, SC_SET_CLASS_AXIS);
    while (axis > 0 && !lacks_axis(&target->layout, &output, (int32_t)axis)) axis--;
    /* Shapes may fit several axes, but a softmax names its own. */
    int64_t named = s->onnx->ending.axis + (s->onnx->ending.axis < 0 ? output.rank : 0);
    if (ending && undoes_ending(&s->onnx->ending, SC_LOSS_CROSS_ENTROPY) && named > 0 &&
        named < output.rank && lacks_axis(&target->layout, &output, (int32_t)named))
        axis = named;
    if (s->settings.text[SC_SET_CLASS_AXIS]) axis = given < 0 ? given + output.rank : given;
    if (axis < 1 || axis >= output.rank || output.shape[axis] < 2) {
        if (request->loss == SC_LOSS_UNKNOWN && !sc_element_is_real(target->element))
            request->loss = SC_LOSS_BCE;
        return SCULL_OK;
    }
    request->loss = SC_LOSS_CROSS_ENTROPY;
    request->classes = output.shape[axis];
    if (axis == output.rank - 1) return SCULL_OK;
    return sc_set_if_unset(&s->settings, SC_SET_CLASS_AXIS, sc_exact_text((double)axis).chars);
}

scull_status sc_request_for_imported(sc_session *s, sc_data_request *request) {
    SC_TRY(sc_open_imported(s));
    const scull_onnx *onnx = s->onnx;
    SC_TRY(sc_follow_metadata(s, request));
    if (s->schema.is_fitted) return SCULL_OK;
    if (!onnx->inputs.count || onnx->inputs.count > SC_MOST_INPUTS)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "%s has %" PRId64 " inputs, but training needs from 1 to %d", onnx->path,
                       onnx->inputs.count, SC_MOST_INPUTS);
    for (int64_t i = 0; i < onnx->inputs.count; i++) {
        const sc_onnx_value *input = onnx->inputs.items[i];
        scull_dtype dtype = sc_is_float(input->type.dtype) ? SCULL_F32 : SCULL_I64;
        scull_operand item = {.dtype = dtype, .rank = -1};
        if (input->type.rank > 0)
            item = sc_dense(dtype, input->type.rank - 1, input->type.shape + 1);
        request->inputs[request->input_count++] = (sc_field){input->name, item};
    }
    request->suit_target = suit_target;
    request->name_classes = sc_name_classes;
    request->user = s;
    return SCULL_OK;
}

scull_status sc_use_declared_inputs(sc_session *s) {
    sc_data_request request = {0};
    scull_operand output;
    SC_TRY(sc_request_for_imported(s, &request));
    for (const sc_field *input = request.inputs; input < request.inputs + request.input_count;
         input++) {
        if (input->item.rank < 0 || !sc_shape_is_known(&input->item))
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "%s leaves the shape of '%s' open; give --data", s->onnx->path,
                           sc_printable_of(input->name).chars);
        sc_schema_add_input(&s->schema, input->name, input->item);
    }
    SC_TRY(sc_imported_output_type(s, &output));
    for (int32_t i = 1; i < output.rank; i++) output.shape[i] = sc_max(output.shape[i], 1);
    sc_loss loss = (sc_loss)sc_setting_choice(&s->settings, SC_SET_LOSS);
    int32_t rank = (int32_t)sc_max(output.rank - 1, 0);
    if (loss == SC_LOSS_UNKNOWN)
        loss = rank && output.shape[rank] > 1 ? SC_LOSS_CROSS_ENTROPY : SC_LOSS_MSE;
    bool has_classes = loss == SC_LOSS_CROSS_ENTROPY && rank;
    sc_schema_set_target(&s->schema, loss, rank - has_classes, output.shape + 1);
    return has_classes ? sc_schema_number_classes(&s->schema, output.shape[rank]) : SCULL_OK;
}
