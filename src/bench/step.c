/* step.c: the time of a whole training step, with the copy of its inputs, on batches that are
 * already in memory: random ones, or the first of the user's data. */
#include "base/dtype.h"
#include "base/number.h"
#include "base/random.h"
#include "bench/bench.h"
#include "bench/peaks.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "run/memory.h"
#include "run/replicas.h"
#include "run/trace.h"
#include "run/update.h"
#include "runtime/async_copy.h"

#include <math.h>

enum { BATCHES = 4, USUAL_SECONDS = 4, FEWEST_ROUNDS = 5, STEPS_IN_A_ROUND = 8 };
/* From here, a round is one step. A device with streams stands idle between rounds, and its second
 * step, which is the one judged, may include a recording. */
#define SLOW_STEP_SECONDS 0.02
#define SLOW_QUEUED_STEP_SECONDS 0.5
/* Larger inputs repeat these: drawing all would take longer than a GPU's first step. */
enum { MOST_DRAWN = 1 << 20 };

typedef struct bench {
    const sc_setup *setup;
    sc_tracer tracer;
    sc_loader loader;
    sc_dataset random_data; /* only its fields, and its memory */
    sc_batch batches[BATCHES];
    scull_tensor *copies[BATCHES][SC_MOST_INPUTS + 1]; /* on a device with streams */
    double *rounds;                                    /* seconds a step */
    int64_t round_count, round_capacity;
} bench;

static double random_value(const sc_setup *s, const sc_field *field, int64_t element,
                           sc_random_words bits) {
    double uniform[4];
    for (int i = 0; i < 4; i++) uniform[i] = bits.word[i] * 0x1p-32;
    if (!strcmp(field->name, SC_TARGET) || s->source->signature.is_language_model)
        return floor(uniform[0] * (double)sc_max(s->schema->classes.count, 2));
    if (strcmp(field->name, SC_IDS) != 0) /* close to a standard normal */
        return (uniform[0] + uniform[1] + uniform[2] + uniform[3] - 2) * sqrt(3);
    /* Each field has its own rows, of which the first are by far the most used. */
    int64_t fields = sc_elements(&field->sample), rows = s->schema->id_rows / fields;
    return floor(pow((double)rows, uniform[0])) - 1 + (double)(element % fields * rows);
}

static scull_status make_values(bench *b, sc_batch *batch, uint32_t number, int64_t feature) {
    const sc_setup *s = b->setup;
    const sc_field *field = &batch->data->features[feature].field;
    scull_dtype dtype = sc_batch_dtype(batch, feature);
    int64_t size = sc_dtype_bytes(dtype), per_sample = sc_elements(&field->sample);
    char *values = batch->values[feature] = sc_region_alloc(
        &b->random_data.store.region, (size_t)batch->samples, (size_t)(per_sample * size));
    if (!values) return SCULL_ERR_MEMORY;
    int64_t count = batch->samples * per_sample;
    int64_t drawn = sc_is_float(dtype) ? sc_min(count, MOST_DRAWN) : count;
    for (int64_t i = 0; i < drawn; i++) {
        sc_random_words bits =
            sc_philox(0, (uint64_t)(batch->offset * per_sample + i), number, (uint32_t)feature);
        sc_store_real(dtype, values + i * size, random_value(s, field, i, bits));
    }
    for (int64_t i = drawn; i < count; i += drawn)
        memcpy(values + i * size, values, (size_t)(sc_min(drawn, count - i) * size));
    return SCULL_OK;
}

static scull_status make_batches(bench *b) {
    const sc_setup *s = b->setup;
    sc_dataset *data = &b->random_data;
    for (int64_t i = 0; i <= s->schema->input_count; i++)
        data->features[data->feature_count++].field =
            i < s->schema->input_count ? s->schema->inputs[i] : s->schema->target;
    for (uint32_t number = 0; number < BATCHES; number++) {
        sc_batch *batch = &b->batches[number];
        *batch = (sc_batch){
            .data = data, .real = sc_real_type(s->config), .micro_batch_size = s->micro_batch_size};
        sc_choose_shard(batch, s->config->train.batch_size, s->replica, s->replicas);
        for (int64_t feature = 0; feature < data->feature_count; feature++)
            SC_TRY(make_values(b, batch, number, feature));
    }
    return SCULL_OK;
}

static scull_status load_batches(bench *b) {
    SC_TRY(sc_load_first_batch(b->setup, &b->loader));
    for (int number = 0; number < BATCHES; number++)
        b->batches[number] = *sc_loader_get(&b->loader, 0);
    return SCULL_OK;
}

/* A GPU's peers have their batches on the card too. */
static scull_status copy_batches(bench *b) {
    const sc_setup *s = b->setup;
    for (int number = 0; number < BATCHES; number++)
        for (int64_t feature = 0; feature < b->batches->data->feature_count; feature++) {
            sc_batch *batch = &b->batches[number];
            scull_operand all = sc_batch_type(batch, feature, batch->samples);
            scull_tensor from = {batch->values[feature], .rank = all.rank,
                                 .dtype = sc_batch_dtype(batch, feature), .shape = all.shape};
            scull_tensor **copy = &b->copies[number][feature];
            SC_TRY(scull_tensor_new(s->context, from.dtype, from.rank, from.shape, copy));
            SC_TRY(scull_tensor_copy(s->context, *copy, &from));
            batch->on_device[feature] = *copy;
        }
    return SCULL_OK;
}

static scull_status step(bench *b, int64_t number) {
    return sc_update(b->setup, &b->batches[number % BATCHES],
                     &(scull_result){.size = sizeof(scull_result)});
}

/* As in training, a device with streams gets a step before the last one's result is waited for. */
static scull_status take_steps(bench *b, int64_t first, int64_t count) {
    const sc_setup *s = b->setup;
    bool overlaps = sc_has_streams(s->context) && s->replicas == 1 &&
                    b->batches->samples <= s->micro_batch_size;
    for (int64_t i = 0; !overlaps && i < count; i++) SC_TRY(step(b, first + i));
    for (int64_t i = 0; overlaps && i <= count; i++) {
        const sc_batch *batch = &b->batches[(first + i) % BATCHES];
        if (i < count) SC_TRY(sc_batch_write(batch, s->model, 0, batch->samples));
        if (i < count) SC_TRY(scull_start_step(s->model));
        if (i) SC_TRY(scull_finish_step(s->model, &(scull_result){.size = sizeof(scull_result)}));
    }
    return SCULL_OK;
}

static scull_status time_rounds(bench *b, int64_t steps_in_a_round) {
    const sc_setup *s = b->setup;
    double end = sc_seconds() + sc_seconds_to_time(s->config, USUAL_SECONDS);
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
        progress.items = b->batches[0].global_samples;
    }
}

static scull_status measure(bench *b, double start) {
    const sc_setup *s = b->setup;
    const char *name = s->call->given->model.name;
    sc_describe_memory(s);
    SC_TRY(sc_compare_replicas(s, 0));
    SC_TRY(sc_tracer_open(&b->tracer, s));
    SC_TRY(s->data->samples ? load_batches(b) : make_batches(b));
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
    sc_add_result(s->results, "workload", json_string(sc_printable_path(name).chars));
    sc_add_result(s->results, "ms", sc_json_of_real(round(ms * 1e4) / 1e4));
    sc_add_result(s->results, "first_step_s", sc_json_of_real(round(first_step * 1e4) / 1e4));
    sc_add_result(s->results, "peak_mib", sc_json_of_real(round(peak_mib * 10) / 10));
    sc_add_result(s->results, "batch", json_integer(b->batches[0].global_samples));
    if (s->replicas > 1) sc_add_result(s->results, "replicas", json_integer(s->replicas));
    sc_add_result(s->results, "precision", json_string(s->config->text[SC_OPTION_PRECISION]));
    sc_add_result(s->results, "device", json_string(scull_device_description(s->context)));
    sc_text_add(&s->results->text, "%s: %s ms a step, the first after %s s, peak %.0f MiB (%s)\n",
                sc_printable_path(name).chars, sc_rounded_text(ms, 4).chars,
                sc_rounded_text(first_step, 2).chars, peak_mib,
                scull_device_description(s->context));

    scull_result result = {.size = sizeof result};
    for (bool traces = true; traces;) {
        traces = b->tracer.steps_left;
        SC_TRY(sc_follow_first_replica(s, &traces));
        if (traces) SC_TRY(sc_traced_update(&b->tracer, b->batches, &result));
    }
    return s->config->bench.profiles
               ? sc_profile(s, b->batches, sc_seconds_to_time(s->config, USUAL_SECONDS))
               : SCULL_OK;
}

scull_status sc_bench_step(const sc_setup *s, double started_at) {
    bench b = {.setup = s, .random_data = sc_dataset_empty(s->host)};
    scull_status status = measure(&b, started_at);
    sc_tracer_close(&b.tracer);
    if (b.loader.options.split.data) sc_loader_close(&b.loader);
    for (int number = 0; number < BATCHES; number++)
        for (int feature = 0; feature <= SC_MOST_INPUTS; feature++)
            scull_tensor_free(s->context, b.copies[number][feature]);
    sc_free(s->host, b.rounds);
    sc_dataset_free(&b.random_data);
    return status;
}
