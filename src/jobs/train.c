/* train.c: opens the run's folder, begins or resumes the run, and says what it will do. */
#include "base/os.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "model/access.h"
#include "run/best.h"
#include "run/build.h"
#include "run/init_adapter.h"
#include "run/memory.h"
#include "run/precompute.h"
#include "run/replicas.h"
#include "run/trainer.h"
#include "runtime/context.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct training {
    const sc_setup *setup;
    sc_run_folder run;
    sc_run_facts facts;
    sc_position position;
    bool is_resuming, mixes_samples, has_new_test_data;
} training;

static scull_status set_up(training *t, const sc_invocation *call) {
    const sc_config *given = call->given;
    const char *out = given->output.path, *init = given->model.init;
    SC_TRY(sc_require_option(call->host, given, SC_OPTION_OUT));
    SC_TRY(sc_run_folder_open(&t->run, call, out));
    if (t->run.has_checkpoint && !given->train.resumes)
        return sc_fail(call->host, SCULL_ERR_FILE,
                       "%s: it already holds a run; add --resume to go on, or give another --out",
                       out);
    bool is_unsaid = !given->model.name && !given->data.path;
    t->is_resuming = t->run.has_checkpoint ||
                     (given->train.resumes && is_unsaid && sc_is_run_folder(call->host, out));
    sc_setup_request request = {SC_TRAINING, .needs_data = true, .is_training_run = true};
    bool has_init_run =
        init && sc_is_folder(call->host, init) && !sc_starts_from_adapter(call->host, given);
    if (has_init_run && !t->is_resuming && !sc_is_run_folder(call->host, init) &&
        sc_folder_has(call->host, init, "config.json"))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "%s: it is a whole model, and no run or adapter; give it to --model", init);
    request.run = t->is_resuming ? out : has_init_run ? init : NULL;
    request.run_use = t->is_resuming ? SC_RESUME_RUN : SC_START_FROM_RUN;
    return sc_set_up(call, request, &t->setup);
}

/* Metrics on other data cannot be compared with the best so far. */
static scull_status need_same_test_data(training *t) {
    const sc_setup *s = t->setup;
    const sc_config *config = s->config;
    const char *was = s->stored->facts.test_checksum.chars;
    if (!sc_tracks_best(config) || !s->test.data || s->test.is_held) return SCULL_OK;
    t->facts.test_checksum = sc_text_of_checksum(sc_dataset_checksum(s->test.data));
    t->has_new_test_data = t->is_resuming && *was && strcmp(was, t->facts.test_checksum.chars) != 0;
    if (!t->has_new_test_data || !config->best.is_kept || s->validation.data) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_DATA,
                   "%s: %s is not the test data that --keep-best has gone by; give that data with "
                   "--test, or start a new run from this one with --init",
                   t->run.path, config->data.test ? config->data.test : config->data.path);
}

static sc_run_facts facts_of(const sc_setup *s, bool is_resuming) {
    int64_t batch_size =
        sc_min(s->config->train.batch_size, sc_split_samples((sc_split){.data = s->data}));
    sc_run_facts facts = {.version = is_resuming ? s->stored->facts.version : SC_RUN_VERSION,
                          .data_checksum = sc_text_of_checksum(s->data_checksum),
                          .total_steps = s->total_steps,
                          .replicas = s->replicas,
                          .base_commit = s->source->commit,
                          .trains_head = s->trains_head,
                          .micro_batch_size =
                              sc_min(s->micro_batch_size, sc_largest_shard(s, batch_size))};
    snprintf(facts.device, sizeof facts.device, "%s", scull_device_description(s->context));
    snprintf(facts.device_kind, sizeof facts.device_kind, "%s", s->context->device->name);
    return facts;
}

static scull_status describe_run(training *t) {
    const sc_setup *s = t->setup;
    enum { FEWEST_TO_GAIN_FROM_BF16 = 50000 }; /* parameters */
    sc_parameter_counts parameters;
    SC_TRY(sc_count_parameters(s->model, &parameters));
    sc_notice(s->host, "data     %" PRId64 " samples to train on, %" PRId64 " to test on",
              sc_split_samples((sc_split){.data = s->data}),
              s->test.data ? sc_split_samples(s->test) : 0);
    if (s->validation.data)
        sc_notice(s->host, "         %" PRId64 " to choose the best weights by",
                  sc_split_samples(s->validation));
    sc_schema_notice(s->schema);
    sc_notice(s->host, "model    %" PRId64 " parameters, %" PRId64 " of them trained",
              parameters.all, parameters.trained);
    sc_notice(s->host, "device   %s", t->facts.device);
    if (s->context->facts.traits & SCULL_FASTER_IN_BF16 && sc_precision(s->config) == SCULL_F32 &&
        !t->is_resuming && parameters.all >= FEWEST_TO_GAIN_FROM_BF16)
        sc_notice(s->host, "speed    --precision bf16 is faster on this device");
    sc_describe_replicas(s);
    sc_config_notice(s->host, s->config);
    sc_describe_memory(s);
    SC_TRY(sc_mixes_samples(s, &t->mixes_samples));
    bool has_micro_batches = s->micro_batch_size < sc_largest_shard(s, s->config->train.batch_size);
    if (t->mixes_samples && (has_micro_batches || s->replicas > 1))
        sc_notice(s->host,
                  "the model mixes its samples, as batch norm does, so its result depends on %s",
                  !has_micro_batches ? "the number of replicas"
                  : s->replicas > 1  ? "--micro-batch and the number of replicas"
                                     : "--micro-batch");
    return SCULL_OK;
}

static void describe_other_bits(training *t) {
    const sc_setup *s = t->setup;
    const sc_run_facts *was = &s->stored->facts, *now = &t->facts;
    const char *outcome = "the weights will differ from an unbroken run's by rounding";
    /* The CPU gives the same bits on any path and threads. */
    if (strcmp(was->device_kind, now->device_kind) != 0 ||
        (strcmp(now->device_kind, "cpu") != 0 && strcmp(was->device, now->device) != 0))
        sc_notice(s->host, "the device was %s (%s), so %s", sc_printable_of(was->device_kind).chars,
                  sc_printable_of(was->device).chars, outcome);
    if (t->mixes_samples) outcome = "the model will mix other groups of samples";
    if (was->replicas != now->replicas)
        sc_notice(s->host, "the replicas change from %" PRId64 " to %" PRId64 ", so %s%s",
                  was->replicas, now->replicas, outcome,
                  s->config->loss.reduce == SCULL_REDUCE_SUM
                      ? ", and with --reduce sum the learning rate in effect changes with them"
                      : "");
    else if (sc_is_sharded(s->model) && !s->stored->options.config.train.shards)
        sc_notice(s->host,
                  "--shard is new, so the weights may differ from an unbroken run's by rounding");
    else if (was->micro_batch_size != now->micro_batch_size)
        sc_notice(s->host, "the micro-batch size changes from %" PRId64 " to %" PRId64 ", so %s",
                  was->micro_batch_size, now->micro_batch_size, outcome);
}

static scull_status describe_resume(training *t) {
    const sc_setup *s = t->setup;
    const sc_run_facts *was = &s->stored->facts, *now = &t->facts;
    int64_t step = t->position.step;
    if (step > now->total_steps)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s is at step %" PRId64 ", beyond the %" PRId64 " asked for; give more "
                       "--epochs or --steps, or neither",
                       t->run.path, step, now->total_steps);
    sc_notice(s->host, "%s %s at step %" PRId64 " of %" PRId64, t->run.path,
              step == now->total_steps ? "is finished," : "resumes", step, now->total_steps);
    if (was->total_steps != now->total_steps)
        sc_notice(s->host, "the run's length changes from %" PRId64 " to %" PRId64 " steps%s",
                  was->total_steps, now->total_steps,
                  s->config->optimizer.schedule == SCULL_CONSTANT
                      ? ""
                      : ", and the learning rate follows the new schedule");
    if (step < now->total_steps && was->replicas) describe_other_bits(t);
    return SCULL_OK;
}

static scull_status prepare(training *t) {
    const sc_setup *s = t->setup;
    t->facts = facts_of(s, t->is_resuming);
    if (!s->test.data && !s->validation.data && s->config->train.eval_every)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--eval-every applies only with test data; add --test or --holdout");
    SC_TRY(sc_check_best_options(s));
    SC_TRY(need_same_test_data(t));
    SC_TRY(describe_run(t));
    SC_TRY(sc_run_folder_meet(&t->run, s));
    if (t->run.has_checkpoint) SC_TRY(sc_precompute_for_run(s));
    if (t->is_resuming) SC_TRY(sc_run_folder_load(&t->run, s, &t->position));
    t->run.must_save |= s->stored->has_moved_base; /* so that run.json has its new place */
    if (t->has_new_test_data && s->validation.data) {
        t->position.best.metrics[0] = NAN; /* the best weights were not tested on this */
        t->run.must_save = true;
    } else if (t->has_new_test_data) {
        sc_notice(s->host, "the test data has changed, so --patience starts to count again");
        t->position.best = (sc_best){0};
        t->run.must_save = true;
    }
    SC_TRY(sc_compare_replicas(s, t->position.step));
    SC_TRY(t->position.step ? describe_resume(t) : sc_run_folder_load_init(&t->run, s));
    SC_TRY(sc_compare_weights(s, "at the start; give every replica the same --init and --out"));
    return t->run.has_checkpoint ? SCULL_OK : sc_precompute(s);
}

scull_status sc_run_train(const sc_invocation *call) {
    training t = {0};
    double started_at = sc_seconds();
    sc_invocation own = *call;
    bool is_asked_to_stop = false;
    scull_status status = set_up(&t, &own);
    if (!status) status = prepare(&t);
    if (!status && sc_is_sharded(t.setup->model)) { /* so that all save together */
        own.deferred_stop = &is_asked_to_stop;
        status = sc_follow_first_replica(t.setup, &t.run.must_save);
    }
    if (!status) status = sc_train(t.setup, &t.run, &t.facts, t.position, started_at);
    sc_run_folder_close(&t.run, call);
    sc_tear_down(t.setup);
    return status;
}
