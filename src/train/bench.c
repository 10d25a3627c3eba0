/* bench.c: the time of a whole training step, with the copy of its inputs, on batches that are
 * already in memory: random ones, or the first of the user's data. */
#include "base/dtype.h"
#include "base/number.h"
#include "base/random.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "runtime/transit.h"
#include "train/bench_kernels.h"
#include "train/memory.h"
#include "train/peaks.h"
#include "train/profile.h"
#include "train/replicas.h"
#include "train/trace.h"
#include "train/workloads.h"

#include <math.h>

enum { BATCHES = 4, FEWEST_ROUNDS = 5, STEPS_IN_A_ROUND = 8 };
#define WORKLOAD_SETTINGS "model|seconds|batch|precision|context|micro-batch|memory|trace|profile"
/* From here, a round is one step. A device with streams stands idle between rounds, and its second
 * step, which is the one judged, may include a recording. */
#define SLOW_STEP_SECONDS 0.02
#define SLOW_QUEUED_STEP_SECONDS 0.5
/* Larger inputs repeat these: drawing all would take longer than a GPU's first step. */
enum { MOST_DRAWN = 1 << 20 };

typedef struct bench {
    sc_session *session;
    sc_tracer tracer;
    sc_loader loader;
    sc_batch batches[BATCHES];
    scull_tensor *copies[BATCHES][SC_MOST_INPUTS + 1]; /* on a device with streams */
    double *rounds;                                    /* seconds a step */
    int64_t round_count, round_capacity;
} bench;

static double random_value(const sc_session *s, const sc_field *field, int64_t element,
                           sc_random_words bits) {
    double uniform[4];
    for (int i = 0; i < 4; i++) uniform[i] = bits.word[i] * 0x1p-32;
    if (!strcmp(field->name, SC_TARGET) || s->spec.model->context)
        return floor(uniform[0] * (double)sc_max(s->schema.classes.count, 2));
    if (strcmp(field->name, SC_IDS) != 0) /* close to a standard normal */
        return (uniform[0] + uniform[1] + uniform[2] + uniform[3] - 2) * sqrt(3);
    /* Each field has its own rows, of which the first are by far the most used. */
    int64_t fields = sc_elements(&field->item), rows = s->schema.id_rows / fields;
    return floor(pow((double)rows, uniform[0])) - 1 + (double)(element % fields * rows);
}

static scull_status make_values(sc_session *s, sc_batch *batch, uint32_t number, int64_t feed) {
    const sc_field *field = &s->data.feeds[feed].field;
    scull_dtype dtype = sc_batch_dtype(batch, feed);
    int64_t size = sc_dtype_bytes(dtype), per_item = sc_elements(&field->item);
    char *values = batch->values[feed] =
        sc_region_alloc(&s->data.store.region, (size_t)batch->items, (size_t)(per_item * size));
    if (!values) return SCULL_ERR_MEMORY;
    int64_t count = batch->items * per_item;
    int64_t drawn = sc_is_float(dtype) ? sc_min(count, MOST_DRAWN) : count;
    for (int64_t i = 0; i < drawn; i++) {
        sc_random_words bits =
            sc_philox(0, (uint64_t)(batch->first * per_item + i), number, (uint32_t)feed);
        sc_store_real(dtype, values + i * size, random_value(s, field, i, bits));
    }
    for (int64_t i = drawn; i < count; i += drawn)
        memcpy(values + i * size, values, (size_t)(sc_min(drawn, count - i) * size));
    return SCULL_OK;
}

static scull_status make_batches(bench *b) {
    sc_session *s = b->session;
    sc_dataset *data = &s->data;
    for (int64_t i = 0; i <= s->schema.input_count; i++)
        sc_dataset_add_feed(data,
                            i < s->schema.input_count ? s->schema.inputs[i] : s->schema.target,
                            (sc_array){0}, 1);
    for (uint32_t number = 0; number < BATCHES; number++) {
        sc_batch *batch = &b->batches[number];
        *batch = (sc_batch){.data = data, .real = sc_real_type(s)};
        sc_choose_share(batch, sc_setting_integer(&s->settings, SC_SET_BATCH), s->replica,
                        s->replicas);
        for (int64_t feed = 0; feed < data->feed_count; feed++)
            SC_TRY(make_values(s, batch, number, feed));
    }
    return SCULL_OK;
}

static scull_status load_batches(bench *b) {
    SC_TRY(sc_load_first_batch(b->session, &b->loader));
    for (int number = 0; number < BATCHES; number++)
        b->batches[number] = *sc_loader_get(&b->loader, 0);
    return SCULL_OK;
}

/* A GPU's peers have their batches on the card too. */
static scull_status copy_batches(bench *b) {
    sc_session *s = b->session;
    for (int number = 0; number < BATCHES; number++)
        for (int64_t feed = 0; feed < s->data.feed_count; feed++) {
            sc_batch *batch = &b->batches[number];
            scull_operand all = sc_batch_type(batch, feed, batch->items);
            scull_tensor from = {batch->values[feed], .rank = all.rank,
                                 .dtype = sc_batch_dtype(batch, feed), .shape = all.shape};
            scull_tensor **copy = &b->copies[number][feed];
            SC_TRY(scull_tensor_new(s->context, from.dtype, from.rank, from.shape, copy));
            SC_TRY(scull_tensor_copy(s->context, *copy, &from));
            batch->on_device[feed] = *copy;
        }
    return SCULL_OK;
}

static scull_status step(bench *b, int64_t number) {
    return sc_update(b->session, &b->batches[number % BATCHES],
                     &(scull_result){.size = sizeof(scull_result)});
}

/* As in training, a device with streams gets a step before the last one's result is waited for. */
static scull_status take_steps(bench *b, int64_t first, int64_t count) {
    sc_session *s = b->session;
    bool overlaps = sc_has_streams(s->context) && s->replicas == 1 &&
                    b->batches->items <= sc_items_at_a_time(s);
    for (int64_t i = 0; !overlaps && i < count; i++) SC_TRY(step(b, first + i));
    for (int64_t i = 0; overlaps && i <= count; i++) {
        const sc_batch *batch = &b->batches[(first + i) % BATCHES];
        if (i < count) SC_TRY(sc_batch_write(batch, s->model, 0, batch->items));
        if (i < count) SC_TRY(scull_start_step(s->model));
        if (i) SC_TRY(scull_finish_step(s->model, &(scull_result){.size = sizeof(scull_result)}));
    }
    return SCULL_OK;
}

static scull_status time_rounds(bench *b, int64_t steps_in_a_round) {
    sc_session *s = b->session;
    double end = sc_seconds() + sc_setting_real(&s->settings, SC_SET_SECONDS);
    scull_progress progress = {.phase = "bench", .loss = NAN};
    for (;;) {
        bool goes_on = sc_seconds() < end || b->round_count < FEWEST_ROUNDS;
        SC_TRY(sc_follow_first_replica(s, &goes_on));
        if (!goes_on) return SCULL_OK;
        if (!sc_reserve(s->host, &b->rounds, &b->round_capacity, b->round_count + 1,
                        sizeof *b->rounds))
            return SCULL_ERR_MEMORY;
        SC_TRY(sc_report_progress(s, progress));
        double start = sc_seconds();
        SC_TRY(take_steps(b, progress.done + 1, steps_in_a_round));
        progress.done += steps_in_a_round;
        b->rounds[b->round_count++] = (sc_seconds() - start) / (double)steps_in_a_round;
        progress.items = b->batches[0].whole;
    }
}

/* The optimizers of bench/peers/torch_step.py. */
static const char *recipe_of(const sc_session *s) {
    if (s->spec.model->context) return "optimizer=adamw,lr=0.0003,weight-decay=0.01";
    return s->schema.id_rows ? "optimizer=sgd,lr=0.01" : "optimizer=sgd,lr=0.01,momentum=0.9";
}

/* Refuses each setting that is given, but those listed. */
static scull_status allow_only(sc_session *s, const char *names, const char *condition) {
    for (sc_setting_id id = 0; id < SC_SETTING_COUNT; id++)
        if (s->settings.text[id] && sc_index_in(names, sc_setting_name(id)) < 0)
            return sc_fail(s->host, SCULL_ERR_USAGE, "--%s applies only %s; leave it out",
                           sc_setting_name(id), condition);
    return SCULL_OK;
}

static scull_status settle_workload(sc_session *s) {
    SC_TRY(allow_only(s, WORKLOAD_SETTINGS, "with --data"));
    SC_TRY(sc_use_workload(s));
    SC_TRY(sc_settings_complete(&s->settings, recipe_of(s)));
    return sc_settle_context(s);
}

static scull_status settle_data(sc_session *s) {
    SC_TRY(sc_choose_model(s));
    SC_TRY(sc_complete_settings(s));
    SC_TRY(sc_open_data(s, &s->data, SC_SET_DATA, SC_TO_TRAIN));
    return sc_settle_with_schema(s);
}

static scull_status measure(bench *b) {
    sc_session *s = b->session;
    const char *name = s->settings.text[SC_SET_MODEL];
    double start = sc_seconds() - s->options.startup_seconds;
    bool has_data = s->settings.text[SC_SET_DATA] != NULL;
    s->context->most_buffer_bytes = s->context->buffer_bytes;
    SC_TRY(has_data ? settle_data(s) : settle_workload(s));
    SC_TRY(sc_set_if_unset(&s->settings, SC_SET_SECONDS, "4"));
    SC_TRY(sc_build_model(s, SC_TO_TRAIN, INT32_MAX));
    SC_TRY(sc_fit_memory(s, SC_TO_TRAIN,
                         sc_largest_share(s, sc_setting_integer(&s->settings, SC_SET_BATCH))));
    SC_TRY(sc_compare_replicas(s, 0));
    SC_TRY(sc_tracer_open(&b->tracer, s));
    SC_TRY(has_data ? load_batches(b) : make_batches(b));
    if (sc_has_streams(s->context)) SC_TRY(copy_batches(b));
    SC_TRY(step(b, 0));
    double first_step = sc_seconds() - start;
    SC_TRY(step(b, 1));
    bool is_slow = sc_seconds() - start - first_step >
                   (sc_has_streams(s->context) ? SLOW_QUEUED_STEP_SECONDS : SLOW_STEP_SECONDS);
    SC_TRY(sc_follow_first_replica(s, &is_slow));
    SC_TRY(time_rounds(b, is_slow ? 1 : STEPS_IN_A_ROUND));

    double ms = 1e3 * sc_median(b->rounds + 1, b->round_count - 1); /* the first round warms up */
    double peak_mib = sc_mebibytes(s->context->device->host_memory ? sc_peak_resident_bytes()
                                                                   : s->context->most_buffer_bytes);
    sc_add_result(s, "workload", json_string(sc_printable_path(name).chars));
    sc_add_result(s, "ms", sc_json_of_real(round(ms * 1e4) / 1e4));
    sc_add_result(s, "first_step_s", sc_json_of_real(round(first_step * 1e4) / 1e4));
    sc_add_result(s, "peak_mib", sc_json_of_real(round(peak_mib * 10) / 10));
    sc_add_result(s, "batch", json_integer(b->batches[0].whole));
    if (s->replicas > 1) sc_add_result(s, "replicas", json_integer(s->replicas));
    sc_add_result(s, "precision", json_string(s->settings.text[SC_SET_PRECISION]));
    sc_add_result(s, "device", json_string(scull_device_description(s->context)));
    sc_text_add(s->text, "%s: %s ms a step, the first after %s s, peak %.0f MiB (%s)\n",
                sc_printable_path(name).chars, sc_rounded_text(ms, 4).chars,
                sc_rounded_text(first_step, 2).chars, peak_mib,
                scull_device_description(s->context));

    scull_result result = {.size = sizeof result};
    for (bool traces = true; traces;) {
        traces = b->tracer.steps_left;
        SC_TRY(sc_follow_first_replica(s, &traces));
        if (traces) SC_TRY(sc_traced_update(&b->tracer, b->batches, &result));
    }
    return s->settings.text[SC_SET_PROFILE] ? sc_profile(s, b->batches) : SCULL_OK;
}

scull_status sc_run_bench(sc_session *s) {
    const char *sizes = s->settings.text[SC_SET_MODEL];
    sc_entry name;
    if (sc_next_entry(&sizes, ':', &name) && !strcmp(name.chars, "kernels")) {
        SC_TRY(allow_only(s, "model|seconds", "to a model's step, and not to kernels"));
        return sc_bench_kernels(s, sizes);
    }
    bench b = {.session = s};
    scull_status status = measure(&b);
    sc_tracer_close(&b.tracer);
    if (b.loader.options.split.data) sc_loader_close(&b.loader);
    for (int number = 0; number < BATCHES; number++)
        for (int feed = 0; feed <= SC_MOST_INPUTS; feed++)
            scull_tensor_free(s->context, b.copies[number][feed]);
    sc_free(s->host, b.rounds);
    return status;
}
