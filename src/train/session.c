/* session.c: from settings to data and a model. */
#include "train/session.h"

#include "base/number.h"
#include "onnx/onnx.h"
#include "train/adapters.h"
#include "train/class_loss.h"
#include "train/decoder.h"
#include "train/head.h"
#include "train/image_model.h"
#include "train/imported.h"
#include "train/language.h"
#include "train/memory.h"
#include "train/replicas.h"

#include <string.h>

scull_status sc_require(sc_session *s, sc_setting_id id) {
    if (s->settings.text[id]) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE, "--%s is missing; --help shows an example",
                   sc_setting_name(id));
}

scull_status sc_choose_model(sc_session *s) {
    SC_TRY(sc_require(s, SC_SET_MODEL));
    if (sc_is_onnx_path(s->settings.text[SC_SET_MODEL])) {
        sc_path whole = sc_path_absolute(s->settings.text[SC_SET_MODEL]);
        s->spec = (sc_model_spec){.model = &sc_model_imported};
        /* A link into a cache of blobs keeps its own name. */
        return sc_is_onnx_path(whole.chars) ? sc_set(&s->settings, SC_SET_MODEL, whole.chars)
                                            : SCULL_OK;
    }
    for (sc_setting_id id = SC_SET_AS_PARAMETER; id <= SC_SET_KEEP; id++)
        if (s->settings.text[id])
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "--%s applies only to an ONNX file; leave it out", sc_setting_name(id));
    SC_TRY(sc_parse_model(s->host, s->settings.text[SC_SET_MODEL], &s->spec));
    sc_text text = {.host = s->host};
    sc_describe_model(&s->spec, &text);
    scull_status status =
        text.failed ? SCULL_ERR_MEMORY : sc_set(&s->settings, SC_SET_MODEL, text.chars);
    sc_text_clear(&text);
    return status;
}

scull_status sc_complete_settings(sc_session *s) {
    SC_TRY(sc_suit_rate_to_imported(s));
    s->follows_recipe = !s->settings.text[SC_SET_OPTIMIZER];
    return sc_settings_complete(&s->settings, sc_has_tokenizer(s) ? sc_language_recipe(s)
                                                                  : s->spec.model->recipe);
}

int64_t sc_context_of(const sc_session *s) {
    int64_t given = sc_setting_integer(&s->settings, SC_SET_CONTEXT);
    if (!s->spec.model->context) return 0;
    return given ? given : s->spec.context ? s->spec.context : s->spec.model->context;
}

scull_status sc_open_data(sc_session *s, sc_dataset *data, sc_setting_id id, sc_data_use use) {
    const sc_settings *settings = &s->settings;
    SC_TRY(sc_require(s, id));
    sc_data_request request = {
        .path = settings->text[id],
        .test_split = use != SC_TO_TRAIN,
        .with_target = use != SC_TO_PREDICT,
        .holdout = use == SC_TO_TRAIN ? sc_setting_real(settings, SC_SET_HOLDOUT) : 0,
        .seed = (uint64_t)sc_setting_integer(settings, SC_SET_SEED),
        .table = {settings->text[SC_SET_TARGET], settings->text[SC_SET_ENCODING],
                  settings->text[SC_SET_NUMERIC], settings->text[SC_SET_CATEGORICAL],
                  settings->text[SC_SET_DROP], sc_setting_choice(settings, SC_SET_DECIMAL),
                  sc_setting_choice(settings, SC_SET_DATE_ORDER), .is_raw = false},
        .loss = (sc_loss)sc_setting_choice(settings, SC_SET_LOSS),
        .reads_ids = s->spec.model->reads_ids,
        .classes = s->spec.classes,
        .rows_per_field = s->spec.rows,
        .context = sc_context_of(s),
        .vocabulary = s->spec.vocab};
    if (request.classes && request.loss > SC_LOSS_CROSS_ENTROPY)
        return sc_fail(
            s->host, SCULL_ERR_USAGE,
            "the model's classes=N applies only with --loss cross-entropy; leave it out");
    if (sc_has_tokenizer(s)) {
        SC_TRY(sc_open_language_data(s, data, &request));
    } else {
        SC_TRY(sc_refuse_language_settings(s));
        if (s->spec.model == &sc_model_imported) SC_TRY(sc_request_for_imported(s, &request));
        SC_TRY(sc_request_images(s, use, &request.image));
        SC_TRY(sc_dataset_open(data, &request, &s->schema));
    }
    SC_TRY(sc_prepare_for_loader(data));
    SC_TRY(sc_check_image_options(s, data, use));
    for (id = SC_SET_TARGET; id <= SC_SET_DATE_ORDER && !s->schema.columns.count; id++)
        if (settings->text[id] &&
            (id != SC_SET_ENCODING || !(s->schema.is_text || sc_has_tokenizer(s))))
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "--%s applies only to a CSV or TSV table; leave it out",
                           sc_setting_name(id));
    return SCULL_OK;
}

scull_status sc_check_model_files(const sc_session *s) {
    return s->onnx ? sc_arrays_check(&s->onnx->store, s->host) : SCULL_OK;
}

scull_status sc_settle_context(sc_session *s) {
    sc_settings *settings = &s->settings;
    if (!s->spec.model->context && !sc_has_tokenizer(s) && !s->schema.is_text)
        return !settings->text[SC_SET_CONTEXT]
                   ? SCULL_OK
                   : sc_fail(s->host, SCULL_ERR_USAGE,
                             "--context applies only to a language model; leave it out");
    int64_t length = sc_elements(&s->schema.inputs[0].item);
    SC_TRY(sc_set_if_unset(settings, SC_SET_CONTEXT, sc_exact_text((double)length).chars));
    if (!sc_has_tokenizer(s) && sc_setting_integer(settings, SC_SET_CONTEXT) != length)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--context is %s, but the arrays, or the run that this starts from, have "
                       "%" PRId64 " tokens in an item; leave it out",
                       settings->text[SC_SET_CONTEXT], length);
    bool has_other_loss = sc_setting_choice(settings, SC_SET_LOSS) > SC_LOSS_CROSS_ENTROPY;
    if (has_other_loss || settings->text[SC_SET_CLASS_AXIS])
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "a language model has cross-entropy along its last axis; leave --%s out",
                       has_other_loss ? "loss" : "class-axis");
    return SCULL_OK;
}

scull_status sc_settle_with_schema(sc_session *s) {
    sc_settings *settings = &s->settings;
    SC_TRY(sc_settle_context(s));
    const char *loss = sc_loss_name(s->schema.loss);
    SC_TRY(sc_set_if_unset(settings, SC_SET_LOSS, loss));
    if (strcmp(settings->text[SC_SET_LOSS], loss) != 0)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--loss is %s, but the run that this starts from has %s; leave it out",
                       settings->text[SC_SET_LOSS], loss);
    if (settings->text[SC_SET_CLASS_AXIS] && s->schema.loss != SC_LOSS_CROSS_ENTROPY)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--class-axis applies only with cross-entropy, but the loss is %s", loss);
    /* A squared error's gradient has no bound, and throws SGD off at a rate that suits classes. */
    if (s->follows_recipe && s->schema.loss == SC_LOSS_MSE &&
        sc_setting_choice(settings, SC_SET_OPTIMIZER) == SCULL_SGD)
        SC_TRY(sc_set_if_unset(settings, SC_SET_CLIP, "1"));
    bool is_lazy = s->follows_recipe && s->spec.model->has_lazy_table && s->schema.id_rows;
    return sc_set_if_unset(settings, SC_SET_LAZY, is_lazy ? SC_EMBEDDING_TABLE ".weight" : NULL);
}

scull_status sc_open_test_split(sc_session *s, sc_split *test) {
    sc_setting_id source = s->settings.text[SC_SET_TEST] ? SC_SET_TEST : SC_SET_DATA;
    *test = (sc_split){s->data.holdout.held ? &s->data : NULL, true};
    if (test->data || (source == SC_SET_DATA && !s->data.has_test_split)) return SCULL_OK;
    *test = (sc_split){&s->test_data, false};
    return sc_open_data(s, &s->test_data, source, SC_TO_TEST);
}

scull_status sc_load_first_batch(sc_session *s, sc_loader *loader) {
    return sc_loader_open(
        loader, (sc_loader_options){.split = {.data = &s->data},
                                    .batch = sc_setting_integer(&s->settings, SC_SET_BATCH),
                                    .end = 1,
                                    .real = sc_real_type(s),
                                    .replica = s->replica,
                                    .replicas = s->replicas});
}

scull_dtype sc_precision(const sc_session *s) {
    static const scull_dtype precisions[] = {SCULL_F32, SCULL_BF16, SCULL_F16, SCULL_F64};
    return precisions[sc_max(sc_setting_choice(&s->settings, SC_SET_PRECISION), 0)];
}

scull_dtype sc_real_type(const sc_session *s) {
    return sc_precision(s) == SCULL_F64 ? SCULL_F64 : SCULL_F32;
}

int64_t sc_items_at_a_time(const sc_session *s) {
    if (s->fitted_items) return s->fitted_items;
    int64_t batch = sc_largest_share(s, sc_setting_integer(&s->settings, SC_SET_BATCH));
    int64_t micro_batch = sc_setting_integer(&s->settings, SC_SET_MICRO_BATCH);
    return micro_batch ? sc_min(micro_batch, batch) : batch;
}

scull_status sc_update(sc_session *s, const sc_batch *batch, scull_result *result) {
    int64_t at_a_time = sc_items_at_a_time(s), first = 0;
    SC_TRY(scull_set_first_item(s->model, batch->first));
    for (; batch->items - first > at_a_time; first += at_a_time) {
        SC_TRY(sc_batch_write(batch, s->model, first, at_a_time));
        SC_TRY((first ? scull_accumulate : scull_backward)(s->model, NULL));
    }
    SC_TRY(sc_batch_write(batch, s->model, first, batch->items - first));
    return (first ? scull_conclude : scull_step)(s->model, result);
}

scull_status sc_read_output(sc_session *s, const char *name, int64_t items,
                            const scull_operand *item, double *values) {
    scull_operand all = sc_with_items(items, item);
    scull_tensor tensor = {.rank = all.rank, .dtype = SCULL_F64, .shape = all.shape};
    tensor.data = values;
    return scull_read(s->model, SCULL_OUTPUT, name, &tensor);
}

/* ---- The graph ----------------------------------------------------------------------------- */

/* The target's shape, with the classes as one more axis for cross-entropy. A single amount is [1].
 */
static scull_status shape_output(sc_session *s) {
    scull_operand item = s->schema.target.item;
    if (s->schema.loss == SC_LOSS_CROSS_ENTROPY) {
        int64_t given = sc_setting_integer(&s->settings, SC_SET_CLASS_AXIS), rank = item.rank + 2;
        int64_t axis = !s->settings.text[SC_SET_CLASS_AXIS] ? rank - 1
                       : given < 0                          ? given + rank
                                                            : given;
        if (axis < 1 || axis >= rank || rank > SCULL_MAX_RANK)
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "--class-axis is %" PRId64 ", but the output has %" PRId64 " axes, of "
                           "which the first is the items and at most %d are allowed",
                           given, rank, SCULL_MAX_RANK);
        s->class_axis = (int32_t)axis - 1;
        for (int32_t i = item.rank++; i > s->class_axis; i--) item.shape[i] = item.shape[i - 1];
        item.shape[s->class_axis] = s->schema.classes.count;
    } else if (item.rank == 0) {
        item.shape[item.rank++] = 1;
    }
    s->output = sc_dense(SCULL_F32, item.rank, item.shape);
    if (sc_size_is_sane(&s->output)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_SHAPE, "the target and its classes are too large");
}

scull_value *sc_declare_field(scull_graph *g, const sc_field *field) {
    scull_operand all = sc_with_items(scull_unknown(g, "batch"), &field->item);
    return scull_input(g, field->name, all.dtype, all.rank, all.shape);
}

static scull_value *losses_of(const sc_session *s, scull_graph *g, scull_value *output) {
    if (s->schema.loss == SC_LOSS_OUTPUT) return output;
    scull_value *target = sc_declare_field(g, &s->schema.target);
    if (s->schema.loss == SC_LOSS_MSE) return scull_squared_error(g, output, target);
    if (s->schema.loss == SC_LOSS_BCE) return scull_binary_cross_entropy(g, output, target);
    return scull_cross_entropy(g, output, target, s->class_axis + 1);
}

static void set_matching(sc_session *s, scull_graph *g, sc_setting_id id,
                         scull_parameter_setting setting, double value) {
    sc_entry pattern;
    for (const char *list = s->settings.text[id]; sc_next_entry(&list, ',', &pattern);)
        scull_set_parameters(g, pattern.chars, setting, value);
}

static scull_status choose_parameters(sc_session *s, scull_graph *g) {
    SC_TRY(scull_graph_status(g));
    if (s->settings.text[SC_SET_TRAIN] || s->settings.text[SC_SET_LORA])
        scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    SC_TRY(sc_add_adapters(s, g));
    static const struct {
        sc_setting_id id;
        scull_parameter_setting setting;
        double value;
    } choices[] = {{SC_SET_TRAIN, SCULL_PARAMETER_TRAINED, 1},
                   {SC_SET_FREEZE, SCULL_PARAMETER_TRAINED, 0},
                   {SC_SET_NO_DECAY, SCULL_PARAMETER_DECAY, 0},
                   {SC_SET_LAZY, SCULL_PARAMETER_LAZY, 1}};
    for (int i = 0; i < SC_COUNT(choices); i++) {
        set_matching(s, g, choices[i].id, choices[i].setting, choices[i].value);
        scull_status status = scull_graph_status(g);
        if (status)
            return sc_fail(s->host, status, "--%s: %s; 'scull inspect' lists the parameters",
                           sc_setting_name(choices[i].id), scull_error(s->context));
    }
    return SCULL_OK;
}

static scull_status build_builtin(sc_session *s, scull_graph *g, scull_value **built) {
    const sc_schema *schema = &s->schema;
    for (int64_t i = 0; i < schema->input_count; i++) sc_declare_field(g, &schema->inputs[i]);
    scull_value *output =
        s->spec.model->build(s->host, g, &s->spec, schema->id_rows, sc_elements(&s->output));
    SC_TRY(scull_graph_status(g));
    if (!output) return SCULL_ERR_SHAPE;
    scull_operand all = sc_with_items(scull_unknown(g, "batch"), &s->output);
    if (all.rank > 2) output = scull_reshape(g, output, all.rank, all.shape);
    *built = output;
    return SCULL_OK;
}

static scull_status build_graph(sc_session *s, scull_graph *g, sc_data_use use) {
    const sc_schema *schema = &s->schema;
    if (sc_has_tokenizer(s))
        return use == SC_TO_GENERATE ? sc_build_decoder(s, g) : sc_build_language(s, g, use);
    SC_TRY(shape_output(s));
    scull_value *output;
    SC_TRY((s->spec.model->build ? build_builtin : sc_build_imported)(s, g, &output));
    scull_output(g, SC_OUTPUT, output);

    if (use == SC_TO_GENERATE) return SCULL_OK;
    scull_value *losses = use == SC_TO_PREDICT ? NULL : losses_of(s, g, output);
    if (use == SC_TO_TRAIN) SC_TRY(sc_shape_class_loss(s, g, output, &losses));
    if (use != SC_TO_PREDICT)
        scull_minimize(g, losses, NULL);
    else if (schema->loss == SC_LOSS_CROSS_ENTROPY)
        scull_output(g, SC_PROBABILITIES, scull_softmax(g, output, s->class_axis + 1));
    else if (schema->loss == SC_LOSS_BCE)
        scull_output(g, SC_PROBABILITIES, scull_sigmoid(g, output));
    return SCULL_OK;
}

/* betas: [2], for the options to point to. */
static void set_training(const sc_settings *settings, scull_model_options *options, double *betas) {
    sc_setting_pair(settings, SC_SET_BETAS, betas);
    options->optimizer = (scull_optimizer)sc_setting_choice(settings, SC_SET_OPTIMIZER);
    options->schedule = (scull_schedule)sc_setting_choice(settings, SC_SET_SCHEDULE);
    options->reduce = (scull_reduce)sc_setting_choice(settings, SC_SET_REDUCE);
    options->rate = sc_setting_real(settings, SC_SET_LR);
    options->warmup_steps = sc_setting_integer(settings, SC_SET_WARMUP);
    options->momentum = sc_setting_real(settings, SC_SET_MOMENTUM);
    options->nesterov = settings->text[SC_SET_NESTEROV] != NULL;
    options->betas = settings->text[SC_SET_BETAS] ? betas : NULL;
    options->weight_decay = sc_setting_real(settings, SC_SET_WEIGHT_DECAY);
    options->clip_norm = sc_setting_real(settings, SC_SET_CLIP);
    options->loss_scale = sc_setting_real(settings, SC_SET_LOSS_SCALE);
    options->loss_scale_every = sc_setting_integer(settings, SC_SET_LOSS_SCALE_EVERY);
    if (settings->text[SC_SET_LOSS_SCALE_EVERY] && !options->loss_scale_every)
        options->loss_scale_every = -1;
}

scull_status sc_build_model(sc_session *s, sc_data_use use, int64_t total_steps) {
    double betas[2];
    scull_model_options options = {.size = sizeof options,
                                   .seed = (uint64_t)sc_setting_integer(&s->settings, SC_SET_SEED),
                                   .precision = sc_precision(s),
                                   .total_steps = total_steps};
    if (use != SC_TO_GENERATE) options.memory_limit = sc_plan_limit(s);
    if (use == SC_TO_TRAIN) set_training(&s->settings, &options, betas);
    scull_graph *g = scull_graph_new(s->context);
    scull_status status = g ? build_graph(s, g, use) : SCULL_ERR_MEMORY;
    if (!status) status = choose_parameters(s, g);
    if (!status) status = scull_model_new(g, &options, &s->model);
    /* In the options, a rate of 0 asks for the default. */
    if (!status && use == SC_TO_TRAIN) status = scull_set_rate(s->model, options.rate);
    scull_graph_free(g);
    return status;
}
