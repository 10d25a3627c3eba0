#include "run/setup.h"

#include "base/list.h"
#include "base/peers.h"
#include "data/overlap.h"
#include "data/text_samples.h"
#include "formats/quote.h"
#include "run/build.h"
#include "run/init_adapter.h"
#include "run/kept_files.h"
#include "run/memory.h"
#include "run/precompute.h"
#include "runtime/context.h"
#include "sources/images.h"
#include "tasks/tasks.h"
#include "weights/weights.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

/* All that the set-up points to. Only this file may change it. */
typedef struct owner {
    sc_setup setup;
    sc_setup_request request;
    sc_draft draft;
    sc_stored_run stored;
    sc_model_source source;
    sc_task task;
    sc_schema schema;
    sc_data_request data_request;
    sc_dataset data, test_data;
    sc_dataset tested, validated; /* views of `data`, that hold out only those rows */
    sc_path model_path, tokenizer_path;
} owner;

/* ---- 1 and 2: the options and the source ---- */

/* The run that a new one starts from loses its target, so that the data's takes its place. */
static scull_status prepare_new_head(owner *o) {
    const sc_config *config = &o->draft.config;
    if (!o->source.type->has_files && !config->model.init)
        return sc_fail(o->setup.host, SCULL_ERR_USAGE,
                       "--new-head applies only to an ONNX file, or with --init; leave it out");
    if (!o->source.type->has_files && config->lora.rank)
        return sc_fail(o->setup.host, SCULL_ERR_USAGE,
                       "--new-head goes with --lora only on an ONNX file; leave one out");
    sc_schema_forget_target(&o->schema);
    return SCULL_OK;
}

/* A built-in model has no weights but those that --init gives it. */
static scull_status need_weights_to_adapt(const owner *o) {
    const sc_config *config = &o->draft.config;
    if (!config->lora.rank || o->source.type->has_files || config->model.init ||
        config->parameters.trained)
        return SCULL_OK;
    return sc_fail(o->setup.host, SCULL_ERR_USAGE,
                   "--lora would freeze the random weights that a built-in model starts with; give "
                   "trained ones with --init, or a published --model%s, or leave --lora out",
                   strncmp(config->model.name, "gpt2", 4) ? "" : " such as openai-community/gpt2");
}

static scull_status report_download(const void *call, const char *file, int64_t done,
                                    int64_t total) {
    return sc_call_back(
        call, (scull_progress){
                  .phase = "download", .done = done, .total = total, .loss = NAN, .file = file});
}

static scull_status open_source(owner *o) {
    const sc_config *config = &o->draft.config;
    sc_model_source *source = &o->source;
    bool is_new_run = o->request.is_training_run && o->request.run_use != SC_RESUME_RUN &&
                      o->request.run_use != SC_REPLAY_RUN;
    if (o->request.run) {
        SC_TRY(sc_read_run(o->request.run, &o->stored, &o->schema));
        SC_TRY(sc_merge_stored_run(&o->stored, o->request.run_use, &o->draft, &o->schema));
        source->stored = &o->stored.options.config;
        source->uses_run = o->request.run_use == SC_USE_RUN;
    }
    if (is_new_run && sc_starts_from_adapter(source->host, config))
        SC_TRY(sc_follow_init_adapter(&o->draft, &source->initial_head));
    SC_TRY(sc_follow_task_option(&o->draft));
    SC_TRY(sc_choose_source(&o->draft, &source->type));
    if (o->request.stops_at_source && (o->request.run || !source->type->save_folder))
        return SCULL_OK;
    o->schema.is_stratified |= is_new_run; /* a stored run keeps its own holdout */
    if (is_new_run && config->model.has_new_head) SC_TRY(prepare_new_head(o));
    SC_TRY(sc_refuse_conflicts(&o->draft));
    if (o->request.needs_data) SC_TRY(sc_require_option(source->host, config, SC_OPTION_DATA));

    o->model_path = sc_path_to_read(&o->stored, config, SC_OPTION_MODEL);
    source->path = o->model_path.chars;
    source->is_previewed = o->request.stops_at_data || o->request.stops_at_source;
    source->on_download = report_download;
    source->user = o->setup.call;
    source->builder = o->setup.call->builder;
    if (sc_is_as_stored(&o->stored, config, SC_OPTION_MODEL))
        source->commit = o->stored.facts.base_commit;
    SC_TRY(sc_open_source(source, &o->draft));
    if (is_new_run) SC_TRY(need_weights_to_adapt(o));
    SC_TRY(sc_check_base_files(&o->stored, o->request.run_use, source));
    return sc_refuse_conflicts(&o->draft);
}

/* ---- 3: the task ---- */

static scull_status fit_task(owner *o, const sc_summary *summary) {
    const sc_config *config = &o->draft.config;
    const scull_host *host = o->setup.host;
    SC_TRY(sc_choose_task(&o->task, summary));
    const sc_task_type *type = o->task.type;
    if (o->request.phase == SC_GENERATION && type->text_layout)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "%s is for %s, and does not generate text; use 'scull predict'",
                       o->request.run ? o->request.run : config->model.name, type->name);
    if (o->request.phase == SC_GENERATION && !type->encode_prompt)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "%s: it was not trained on text; give a run of gpt-mini or gpt2 on a text "
                       "file, or one with --tokenizer",
                       o->request.run);
    if (o->request.phase == SC_PREDICTION && summary && !type->prediction_writer)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "a language model answers prompts; give an --out that ends in .jsonl, or "
                       "use 'scull generate'");
    SC_TRY(sc_refuse_options(host, config, SC_CHAT_OPTIONS & ~type->option_groups,
                             "with --tokenizer"));
    SC_TRY(sc_refuse_options(host, config, SC_SEQUENCE_OPTIONS & ~type->option_groups,
                             "to a language model"));
    SC_TRY(sc_refuse_options(host, config, SC_PREFERENCE_OPTIONS & ~type->option_groups,
                             "to a language model's preferences"));
    bool has_lora_defaults = config->lora.rank && type->lora_defaults;
    SC_TRY(sc_apply_defaults(&o->draft, SC_FROM_TASK,
                             has_lora_defaults ? type->lora_defaults : type->defaults.options));
    SC_TRY(sc_complete_draft(&o->draft));
    o->tokenizer_path = sc_path_to_read(&o->stored, config, SC_OPTION_TOKENIZER);
    return type->fit(&o->task, summary, &o->draft, &o->schema, &o->data_request);
}

static scull_status fit_task_without_data(owner *o) {
    const sc_config *config = &o->draft.config;
    if (!o->schema.is_fitted && o->request.phase == SC_GENERATION)
        SC_TRY(sc_require_option(o->setup.host, config, SC_OPTION_TOKENIZER));
    if (!o->schema.is_fitted && !config->language.tokenizer && o->source.type->declare_schema)
        SC_TRY(o->source.type->declare_schema(&o->source, &o->schema));
    const sc_text_model *model = o->source.signature.text;
    if (!o->schema.is_fitted && model && !model->is_language_model)
        SC_TRY(sc_take_own_text_target(&o->schema, model));
    return fit_task(o, NULL);
}

/* ---- 2 to 4: the data ---- */

static scull_status find_own_arrays(const sc_invocation *call, sc_data_request *request) {
    request->arrays = NULL;
    if (!sc_is_in_memory(request->path)) return SCULL_OK;
    bool is_test = !strcmp(request->path, SC_TEST_IN_MEMORY);
    if ((request->arrays = is_test ? call->test : call->data)) return SCULL_OK;
    return sc_fail(call->host, SCULL_ERR_USAGE,
                   "the run's %s was in a program's memory; give it again, from there or as an npz "
                   "file to --%s",
                   is_test ? "test data" : "data", is_test ? "test" : "data");
}

static scull_status request_data(owner *o) {
    const sc_config *config = &o->draft.config;
    bool is_training = o->request.phase == SC_TRAINING;
    sc_data_request *request = &o->data_request;
    *request = (sc_data_request){
        .path = config->data.path,
        .encoding = config->data.encoding,
        .ignored_label = config->text[SC_OPTION_IGNORE_LABEL],
        .test_split = !is_training,
        .with_target = o->request.phase != SC_PREDICTION,
        .holdout = is_training ? config->data.holdout : 0,
        .validation = is_training ? config->data.validation : 0,
        .trains = o->request.is_training_run,
        .sheet = config->data.sheet,
        .seed = (uint64_t)config->seed,
        .table = {config->table.target, config->table.numeric, config->table.categorical,
                  config->table.drop, config->table.decimal, config->table.date_order,
                  .is_raw = false, config->table.id, config->table.group, config->table.time},
        .image = {.skips_unreadable = config->image.skips_unreadable, .continues_run = is_training},
        .threads = o->setup.context->threads,
        .text = {sc_is_tokenized(config, &o->schema), config->train.resumes,
                 o->source.signature.text, config->table.text, sc_layout_of_task(config),
                 .has_other_task = config->task,
                 .wants_new_head = is_training && sc_wants_new_head(&o->source)},
        .loss = sc_target_loss(config->loss.kind),
        .wants_classes = sc_wants_classes(config)};
    SC_TRY(find_own_arrays(o->setup.call, request));
    sc_entry word;
    for (const char *list = config->image.augment; sc_next_entry(&list, ',', &word);) {
        int bit = sc_index_in(SC_AUGMENT_NAMES, word.chars);
        if (bit < 0)
            return sc_fail(o->setup.host, SCULL_ERR_USAGE,
                           "--augment is '%s', but must be crop, flip or crop,flip",
                           sc_printable_of(config->image.augment).chars);
        if (is_training) request->image.augment |= 1u << bit;
    }
    return o->source.type->request_data
               ? o->source.type->request_data(&o->source, request, &o->schema)
               : SCULL_OK;
}

/* A run on images may be given arrays later, and has its options for images all the same. */
static scull_status refuse_other_kinds_options(const owner *o, const sc_reading *reading) {
    const sc_config *config = &o->draft.config;
    const scull_host *host = o->setup.host;
    sc_data_kind kind = reading->summary.kind;
    if (kind != SC_IMAGE_DATA && (!reading->request->test_split || !o->schema.image.height))
        SC_TRY(sc_refuse_options(host, config, SC_IMAGE_OPTIONS, "to images"));
    if (config->table.text && kind != SC_TEXT_SAMPLES)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "--text applies only to a published model of texts, such as "
                       "distilbert/distilbert-base-uncased; give one to --model");
    unsigned groups = (kind != SC_TABLE_DATA && kind != SC_TEXT_SAMPLES ? SC_TABLE_OPTIONS : 0) |
                      (kind == SC_ARRAY_DATA || kind == SC_IMAGE_DATA ? SC_TEXT_FILE_OPTIONS : 0);
    return sc_refuse_options(host, config, groups, "to a CSV or TSV table");
}

static scull_status read_data(owner *o, sc_reading *reading) {
    SC_TRY(sc_scan_data(reading));
    SC_TRY(refuse_other_kinds_options(o, reading));
    if (!o->schema.is_fitted && o->source.type->fit_data)
        SC_TRY(o->source.type->fit_data(&o->source, &reading->summary, &o->data_request, &o->draft,
                                        &o->schema));
    SC_TRY(sc_match_image_options(&o->source));
    SC_TRY(sc_fit_target(reading));
    if (o->data_request.ignored_label && o->data_request.with_target &&
        (reading->summary.kind != SC_ARRAY_DATA || o->schema.loss != SC_LOSS_CROSS_ENTROPY))
        return sc_fail(o->setup.host, SCULL_ERR_USAGE,
                       "--ignore-label applies only to arrays, under cross-entropy; leave it out");
    if (!o->task.type) SC_TRY(fit_task(o, &reading->summary));
    return sc_encode_data(reading);
}

/* In a sharded run's prediction, those that only give rows read the data too. */
static bool all_replicas_read(const owner *o) {
    if (o->setup.call->command != SC_PREDICT) return o->setup.replicas > 1;
    return o->draft.config.train.shards && scull_replica_count(o->setup.context) > 1;
}

static scull_status open_data(owner *o, sc_dataset *data) {
    scull_context *context = o->setup.context;
    sc_reading reading = {&o->data_request, &o->schema, .data = data};
    sc_peers peers = {o->setup.host,
                      context,
                      scull_replica_index(context),
                      scull_replica_count(context),
                      scull_gather_bytes,
                      XXH3_64bits_withSeed};
    if (all_replicas_read(o)) context->host.peers = &peers;
    scull_status status = read_data(o, &reading);
    context->host.peers = NULL;
    sc_close_reading(&reading);
    return status;
}

static sc_split split_of(const sc_dataset *data, sc_holdout part, sc_dataset *view) {
    if (!part.held) return (sc_split){0};
    *view = *data;
    view->holdout = part;
    return (sc_split){view, true};
}

static scull_status open_test_data(owner *o) {
    const sc_config *config = &o->draft.config;
    sc_data_request *request = &o->data_request;
    o->setup.test = split_of(&o->data, o->data.tested, &o->tested);
    o->setup.validation = split_of(&o->data, o->data.validated, &o->validated);
    if (o->data.validated.held && !config->best.patience)
        SC_TRY(sc_default_option(&o->draft, SC_FROM_TABLE, SC_OPTION_KEEP_BEST, "on"));
    if (o->data.tested.held || !(config->data.test || o->data.has_test_split)) return SCULL_OK;
    if (config->data.test) request->path = config->data.test;
    SC_TRY(find_own_arrays(o->setup.call, request));
    request->is_test_option = true;
    request->sheet = config->data.test_sheet;
    request->test_split = true;
    request->holdout = request->validation = 0;
    request->image.augment = 0;
    request->image.continues_run = config->train.resumes;
    request->text.least_length = sc_longest_bucket(&o->data); /* memory is planned for both */
    o->setup.test = (sc_split){&o->test_data, false};
    return open_data(o, &o->test_data);
}

static scull_status choose_length(owner *o) {
    const sc_config *config = &o->draft.config;
    sc_setup *s = &o->setup;
    sc_defaults usual = o->source.signature.defaults;
    if (!usual.epochs) usual = o->task.type->defaults;
    s->steps_per_epoch =
        sc_ceil_div(sc_split_samples((sc_split){&o->data, false}), config->train.batch_size);
    s->total_steps = config->train.steps;
    if (s->total_steps) return SCULL_OK;
    SC_TRY(sc_default_integer(
        &o->draft, SC_FROM_TASK, SC_OPTION_EPOCHS,
        sc_max(usual.epochs, sc_ceil_div(usual.least_steps, s->steps_per_epoch))));
    if (!__builtin_mul_overflow(config->train.epochs, s->steps_per_epoch, &s->total_steps))
        return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE, "--epochs is too large; give fewer");
}

/* The table's default has only stood in until the steps were known. */
static scull_status choose_warmup(owner *o) {
    double fraction = o->task.type->warmup_fraction;
    if (fraction == 0 || o->draft.origin[SC_OPTION_WARMUP] != SC_FROM_TABLE ||
        !sc_has_default_optimizer(&o->draft))
        return SCULL_OK;
    sc_unset_option(&o->draft, SC_OPTION_WARMUP);
    return sc_default_integer(&o->draft, SC_FROM_TASK, SC_OPTION_WARMUP,
                              (int64_t)(fraction * (double)o->setup.total_steps));
}

static scull_status open_all_data(owner *o) {
    const sc_config *config = &o->draft.config;
    if ((config->table.group || config->table.time) && !config->data.test)
        SC_TRY(sc_default_option(&o->draft, SC_FROM_TABLE, SC_OPTION_HOLDOUT, "0.2"));
    SC_TRY(request_data(o));
    SC_TRY(open_data(o, &o->data));
    if (o->task.type->describe_data)
        SC_TRY(o->task.type->describe_data(&o->task, o->setup.results));
    if (!o->request.is_training_run) return SCULL_OK;
    o->setup.data_checksum = sc_dataset_checksum(&o->data);
    if (o->request.run_use == SC_RESUME_RUN)
        SC_TRY(sc_match_stored_data(&o->stored, o->setup.data_checksum,
                                    o->source.signature.fixed_batch, &o->draft));
    SC_TRY(open_test_data(o));
    SC_TRY(sc_warn_of_overlap(&o->schema, (sc_split){&o->data, false}, o->setup.test));
    SC_TRY(choose_length(o));
    return choose_warmup(o);
}

/* ---- 6 and 7: the model ---- */

/* A model that takes one batch size accumulates the gradient over micro-batches of that size. */
static scull_status choose_micro_batch(owner *o) {
    sc_setup *s = &o->setup;
    int64_t fixed = o->source.signature.fixed_batch, batch_size = s->config->train.batch_size;
    int64_t given = s->config->train.micro_batch_size, shard = sc_largest_shard(s, batch_size);
    s->micro_batch_size = fixed ? fixed : given ? sc_min(given, shard) : shard;
    if (!fixed || !(batch_size % fixed || o->data.samples % fixed || o->test_data.samples % fixed))
        return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "%s takes just %" PRId64 " samples at a time, so --batch and the data's samples "
                   "must be multiples of that; or export it with a dynamic batch",
                   o->source.signature.name, fixed);
}

/* The largest that one replica will see; 0 if there will be none. */
static int64_t largest_batch(const owner *o) {
    const sc_setup *s = &o->setup;
    int64_t batch_size = s->config->train.batch_size;
    if (o->request.phase != SC_TRAINING) return sc_min(s->micro_batch_size, o->data.samples);
    if (o->request.is_training_run)
        batch_size = sc_min(batch_size, sc_split_samples((sc_split){&o->data, false}));
    return sc_largest_shard(s, batch_size);
}

/* Adapters that a run has begun stay where they are. */
static bool trains_head(owner *o) {
    if (o->stored.options.config.lora.rank) return o->stored.facts.trains_head;
    const sc_names *weights = &o->source.weights;
    for (int64_t i = 0; i < weights->count && o->draft.config.lora.rank; i++)
        if (sc_is_head_weight(&o->source, weights->items[i].text)) return true;
    return false;
}

/* The run stores the option, so a resume splits its batches in the same way. */
static scull_status limit_memory(owner *o) {
    sc_setup *s = &o->setup;
    int64_t limit;
    SC_TRY(sc_find_memory_limit(s, largest_batch(o), &limit));
    if (!limit) return SCULL_OK;
    SC_TRY(sc_default_integer(&o->draft, SC_FROM_TABLE, SC_OPTION_MEMORY, limit));
    s->memory.is_automatic = true;
    scull_model_free(s->model);
    s->model = NULL;
    return sc_build_model(s, SC_TRAINING, &s->model);
}

static scull_status load_run(owner *o) {
    sc_setup *s = &o->setup;
    sc_path weights = sc_weights_of_run(s->host, o->request.run);
    sc_base_weights base = {0};
    scull_status status = sc_describe_base(&o->source, o->stored.files, &base);
    if (!status)
        status =
            sc_load_weights((sc_weights_file){s->host, weights.chars, .base = &base}, s->model);
    s->has_other_base = s->config->model.init && base.replaced.count;
    sc_names_free(&base.replaced);
    return status;
}

/* The user gave no --context, and so would not know what a message about it means. */
static void explain_context(const owner *o) {
    const scull_host *host = o->setup.host;
    const sc_lengths *lengths = &o->data.lengths;
    if ((lengths->truncated || lengths->dropped) && o->request.run_use == SC_START_FROM_RUN &&
        o->draft.origin[SC_OPTION_CONTEXT] == SC_FROM_RUN)
        sc_notice(host,
                  "--context %" PRId64 " comes from %s, the run of --init; you may give another",
                  o->draft.config.language.sequence_length, o->request.run);
}

static scull_status set_up(owner *o) {
    sc_setup *s = &o->setup;
    sc_phase phase = o->request.phase;
    SC_TRY(open_source(o));
    if (o->request.stops_at_source) return SCULL_OK;
    SC_TRY(o->draft.config.data.path ? open_all_data(o) : fit_task_without_data(o));
    if (phase != SC_GENERATION && !o->request.stops_at_data && o->source.type->fit_head)
        SC_TRY(o->source.type->fit_head(&o->source, &o->task.head, &o->draft, &o->schema));

    s->config = &o->draft.config; /* the draft is not handed on from here */
    if (o->request.stops_at_data) return SCULL_OK;
    if (phase != SC_GENERATION) SC_TRY(choose_micro_batch(o));
    s->trains_head = trains_head(o);
    SC_TRY(sc_build_model(s, phase, &s->model));
    if (o->request.is_training_run) SC_TRY(sc_need_trained_parameters(s));
    if (o->request.is_training_run && !s->config->train.memory) SC_TRY(limit_memory(o));
    if (largest_batch(o))
        SC_TRY(sc_fit_memory(s, phase, largest_batch(o), &s->micro_batch_size, &s->memory));
    if (phase == SC_EVALUATION) SC_TRY(sc_precompute_for_run(s));
    return o->request.run && o->request.loads_weights ? load_run(o) : SCULL_OK;
}

scull_status sc_set_up(const sc_invocation *call, sc_setup_request request,
                       const sc_setup **setup) {
    const scull_host *host = call->host;
    owner *o = sc_alloc(host, 1, sizeof *o);
    *setup = o ? &o->setup : NULL;
    if (!o) return SCULL_ERR_MEMORY;
    o->setup = (sc_setup){call,
                          call->context,
                          host,
                          call->results,
                          call->replica,
                          call->replicas,
                          .stored = &o->stored,
                          .source = &o->source,
                          .task = &o->task,
                          .schema = &o->schema,
                          .data = &o->data};
    o->request = request;
    o->draft = sc_draft_of(host, request.options ? request.options : call->given);
    o->stored = sc_stored_run_empty(host);
    o->schema = sc_schema_empty(host);
    o->data = o->test_data = sc_dataset_empty(host);
    o->source = (sc_model_source){
        .context = call->context, .host = host, .config = &o->draft.config, .schema = &o->schema};
    o->task = (sc_task){.host = host,
                        .config = &o->draft.config,
                        .schema = &o->schema,
                        .data = &o->data,
                        .source = &o->source,
                        .tokenizer_path = o->tokenizer_path.chars};
    scull_status status = set_up(o);
    explain_context(o);
    return status;
}

void sc_tear_down(const sc_setup *setup) {
    if (!setup) return;
    owner *o = (owner *)setup;
    scull_model_free(setup->model);
    sc_close_task(&o->task);
    sc_close_source(&o->source);
    sc_dataset_free(&o->data);
    sc_dataset_free(&o->test_data);
    sc_schema_free(&o->schema);
    sc_stored_run_free(&o->stored);
    sc_draft_free(&o->draft);
    sc_free(setup->host, o);
}

scull_status sc_with_setup(const sc_invocation *call, sc_setup_request request,
                           scull_status (*use)(const sc_setup *setup)) {
    const sc_setup *s;
    scull_status status = sc_set_up(call, request, &s);
    if (!status) status = use(s);
    if (!status) status = sc_check_source_files(s->source);
    if (!status) status = sc_arrays_check(&s->data->store, s->host);
    sc_tear_down(s);
    return status;
}

sc_setup_request sc_request_trained_model(const sc_invocation *call, sc_phase phase) {
    const char *model = call->given->model.name;
    if (!sc_is_run_folder(call->host, model) && sc_source_type_of(call->host, model)->has_files)
        return (sc_setup_request){.phase = phase};
    return (sc_setup_request){phase, .run = model ? model : "", SC_USE_RUN, .loads_weights = true};
}

scull_status sc_reads_whole_texts(const sc_invocation *call, bool *does_so) {
    sc_setup_request request = sc_request_trained_model(call, SC_PREDICTION);
    const sc_setup *s;
    *does_so = false;
    request.stops_at_source = true;
    scull_status status = sc_set_up(call, request, &s);
    const sc_text_model *text = status ? NULL : s->source->signature.text;
    *does_so = !status && (s->schema->text.layout || (text && !text->is_language_model));
    sc_tear_down(s);
    return status;
}

scull_status sc_report_progress(const sc_setup *s, scull_progress progress) {
    SC_TRY(sc_call_back(s->call, progress));
    return sc_check_source_files(s->source);
}
