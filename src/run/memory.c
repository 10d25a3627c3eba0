#include "run/memory.h"

#include "base/dtype.h"
#include "base/number.h"
#include "base/os.h"
#include "comm/comm.h"
#include "data/packs.h"
#include "model/access.h"
#include "run/shared_values.h"
#include "run/update.h"
#include "runtime/context.h"

#include <math.h>
#include <string.h>

static scull_status write_shape(const sc_setup *s, const sc_field *field, int64_t samples) {
    scull_operand all = sc_batch_shape(samples, &field->sample);
    scull_tensor no_data = {.rank = all.rank, .dtype = all.dtype, .shape = all.shape};
    return scull_write(s->model, SCULL_INPUT, field->name, &no_data);
}

static scull_status write_shapes(const sc_setup *s, int64_t samples) {
    if (s->data->lengths.is_packed)
        return sc_write_packed_shapes(s->data, samples, s->schema->target.sample.shape[0],
                                      s->model);
    for (int64_t i = 0; i < s->schema->input_count; i++)
        SC_TRY(write_shape(s, &s->schema->inputs[i], samples));
    if (scull_find(s->model, SCULL_INPUT, SC_TARGET) < 0) return SCULL_OK;
    return s->schema->loss == SC_LOSS_OUTPUT ? SCULL_OK
                                             : write_shape(s, &s->schema->target, samples);
}

scull_status sc_plan_batch(const sc_setup *s, sc_phase phase, int64_t batch_size,
                           int64_t micro_batch_size, scull_plan_info *plan) {
    int64_t samples = sc_min(micro_batch_size, batch_size);
    bool accumulates = sc_accumulates(s, batch_size, samples);
    SC_TRY(write_shapes(s, samples));
    SC_TRY(sc_shape_other_samples(s, batch_size * s->replicas - samples));
    *plan = (scull_plan_info){.size = sizeof *plan};
    scull_plan_info last = *plan; /* of a replica's micro-batches, which holds what it sends too */
    if (phase == SC_TRAINING && accumulates)
        SC_TRY(scull_compile(s->model, SCULL_PLAN_CONCLUDE, &last));
    SC_TRY(scull_compile(s->model,
                         phase == SC_EVALUATION ? SCULL_PLAN_EVALUATE
                         : phase != SC_TRAINING ? SCULL_PLAN_FORWARD
                         : accumulates          ? SCULL_PLAN_BACKWARD
                                                : SCULL_PLAN_STEP,
                         plan));
    plan->arena_bytes =
        sc_max(plan->arena_bytes, last.arena_bytes + last.tensor_bytes - plan->tensor_bytes);
    return SCULL_OK;
}

static bool has_statistics(const sc_setup *s) {
    scull_tensor_info weight = {.size = sizeof weight};
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++)
        if (!scull_describe(s->model, SCULL_WEIGHT, i, &weight) && !weight.is_parameter)
            return true;
    return false;
}

static scull_status find_mixing(const sc_setup *s, sc_phase phase, int64_t batch_size,
                                bool *does_mix) {
    int64_t fixed = s->source->signature.fixed_batch;
    *does_mix = fixed != 1 && (s->source->signature.may_mix_samples ||
                               (phase == SC_TRAINING && has_statistics(s)));
    if (!*does_mix) return SCULL_OK;
    SC_TRY(write_shapes(s, sc_max(fixed, 1)));
    return sc_find_mixing(s->model, phase == SC_TRAINING, fixed ? fixed : batch_size, fixed,
                          does_mix);
}

scull_status sc_mixes_samples(const sc_setup *s, bool *does_mix) {
    int64_t batch_size = s->config->train.batch_size;
    *does_mix = false;
    bool is_never_split = s->micro_batch_size >= batch_size && !s->config->train.resumes;
    return is_never_split ? SCULL_OK : find_mixing(s, SC_TRAINING, batch_size, does_mix);
}

/* A large model's plans take memory themselves. Past SMALL, a fifth of what --memory adds is left
 * for them and for the program, up to MOST_SPARE. */
enum { SMALL = 512 << 20, MOST_SPARE = 112 << 20 };

int64_t sc_plan_limit(const sc_config *config) {
    int64_t given = config->train.memory;
    return given - sc_min(sc_max(given - SMALL, 0) / 5, MOST_SPARE);
}

/* The least --memory whose limit it is within. */
static int64_t needed_for(const scull_plan_info *plan) {
    int64_t bytes = plan->arena_bytes + plan->tensor_bytes;
    return bytes + sc_min(sc_max(bytes - SMALL - 1, 0) / 4, MOST_SPARE);
}

typedef struct fitting {
    const sc_setup *setup;
    sc_phase phase;
    int64_t batch_size, limit;
    int64_t micro_batch_size, bytes; /* these and the next: of the last try */
    double recomputed;
} fitting;

static scull_status try_size(fitting *f, int64_t samples) {
    const sc_setup *s = f->setup;
    scull_plan_info plan;
    f->micro_batch_size = samples;
    SC_TRY(sc_plan_batch(s, f->phase, f->batch_size, samples, &plan));
    f->bytes = needed_for(&plan);
    f->recomputed = plan.recomputed;
    if (f->phase != SC_TRAINING || !(s->test.data || s->validation.data || s->data->precomputed))
        return SCULL_OK;
    SC_TRY(sc_plan_batch(s, SC_EVALUATION, f->batch_size, samples, &plan));
    f->bytes = sc_max(f->bytes, needed_for(&plan));
    return SCULL_OK;
}

/* Rounded up, so that the figure is enough when it is given back. */
static sc_digits enough_mebibytes(int64_t bytes) {
    return sc_exact_text(ceil(sc_mebibytes(bytes) * 100) / 100);
}

static scull_status refuse(const fitting *f, const char *taken, const char *remedy) {
    if (f->setup->memory.is_automatic)
        return sc_fail(f->setup->host, SCULL_ERR_MEMORY,
                       "this process has %s MiB of memory for a step, but %s needs %s MiB; give it "
                       "that much, or %s. With --memory it tries all the same",
                       sc_rounded_text(sc_mebibytes(f->limit), 5).chars, taken,
                       enough_mebibytes(f->bytes).chars, remedy);
    return sc_fail(f->setup->host, SCULL_ERR_MEMORY,
                   "--memory is %s MiB, but %s needs %s MiB; give that much, or %s",
                   sc_rounded_text(sc_mebibytes(f->limit), 5).chars, taken,
                   enough_mebibytes(f->bytes).chars, remedy);
}

/* Finds the most samples below `too_many` that fit, then makes the micro-batches as even as they
 * can be. */
static scull_status split(fitting *f, int64_t too_many) {
    int64_t enough = 1, unsplit_bytes = f->bytes;
    SC_TRY(try_size(f, enough));
    if (f->bytes > f->limit) {
        f->bytes = sc_min(f->bytes, unsplit_bytes); /* a split holds every gradient at once */
        const sc_setup *s = f->setup;
        bool is_tuned =
            f->phase == SC_TRAINING && (s->schema->has_tokenizer || s->schema->text.layout);
        return refuse(f, "the smallest plan",
                      !is_tuned ? "take a smaller model"
                      : s->config->lora.rank
                          ? "take a shorter --context or a smaller model"
                          : "take --lora, a shorter --context or a smaller model");
    }
    while (too_many - enough > 1) {
        int64_t middle = enough + (too_many - enough) / 2;
        SC_TRY(try_size(f, middle));
        *(f->bytes <= f->limit ? &enough : &too_many) = middle;
    }
    SC_TRY(try_size(f, sc_ceil_div(f->batch_size, sc_ceil_div(f->batch_size, enough))));
    return f->bytes <= f->limit ? SCULL_OK : try_size(f, enough);
}

scull_status sc_fit_memory(const sc_setup *s, sc_phase phase, int64_t batch_size,
                           int64_t *micro_batch_size, sc_memory_fit *fit) {
    fitting f = {s, phase, batch_size, .limit = s->config->train.memory};
    bool does_mix = false;
    if (phase != SC_TRAINING && s->replicas > 1)
        SC_TRY(find_mixing(s, phase, batch_size, &does_mix));
    if (does_mix)
        sc_notice(s->host, "the model mixes its samples, so its result depends on the number of "
                           "replicas");
    if (!f.limit) return SCULL_OK;
    SC_TRY(try_size(&f, sc_min(*micro_batch_size, batch_size)));
    if (f.bytes > f.limit) SC_TRY(find_mixing(s, phase, batch_size, &does_mix));
    if (f.bytes > f.limit && does_mix)
        return refuse(&f, phase == SC_TRAINING ? "the step" : "a batch",
                      "a smaller --batch: the model mixes its samples, as batch norm does, so a "
                      "split would change its result");
    if (f.bytes > f.limit) SC_TRY(split(&f, f.micro_batch_size));
    *micro_batch_size = f.micro_batch_size;
    *fit = (sc_memory_fit){f.bytes, batch_size, f.recomputed, fit->is_automatic};
    return SCULL_OK;
}

/* ---- With no --memory ---- */

/* An eighth is left for the data and for other programs. Free memory would be the truer figure,
 * but equal commands would then give other bits from day to day. */
static int64_t machine_share(const sc_setup *s) {
    const sc_comm *comm = s->context->comm;
    int64_t here = 0;
    for (int64_t i = 0; i < s->replicas; i++)
        here += !comm || !comm->placements ||
                !strcmp(comm->placements[i].machine, comm->placements[s->replica].machine);
    return sc_usable_memory() / 8 * 7 / sc_max(here, 1);
}

/* Far above what a transformer's step takes: five copies of each weight, and for each token four
 * of each matrix's input and output, and scores for heads of 32 values. */
static double generous_estimate(const sc_setup *s, int64_t samples) {
    double length = (double)sc_longest_bucket(s->data), weights = 0, for_each_token = 0;
    scull_tensor_info w = {.size = sizeof w};
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++) {
        if (scull_describe(s->model, SCULL_WEIGHT, i, &w) || w.rank != 2) continue;
        weights += 5 * (double)w.shape[0] * (double)w.shape[1];
        for_each_token += 4 * (double)(w.shape[0] + w.shape[1]) +
                          length * (double)sc_min(w.shape[0], w.shape[1]) / 32;
    }
    return (double)sc_dtype_bytes(sc_real_type(s->config)) *
           (weights + for_each_token * length * (double)samples);
}

/* The model keeps the plan for its first step. Only where samples vary in length may that step
 * need another, so there the plan is made only if it could matter. */
scull_status sc_find_memory_limit(const sc_setup *s, int64_t batch_size, int64_t *limit) {
    int64_t share = s->context->device->host_memory ? machine_share(s) : 0;
    int64_t samples = sc_min(s->micro_batch_size, batch_size);
    *limit = 0;
    if (!share ||
        (s->data->lengths.bucket_count > 1 && generous_estimate(s, samples) < (double)share))
        return SCULL_OK;
    scull_plan_info plan;
    scull_status status = sc_plan_batch(s, SC_TRAINING, batch_size, samples, &plan);
    if (status) return status == SCULL_ERR_MEMORY ? status : SCULL_OK; /* it may need the data */
    if (needed_for(&plan) <= share) return SCULL_OK;
    *limit = share;
    sc_notice(s->host,
              "a whole step would take %s MiB, but this process has %s MiB for it, which is "
              "taken as --memory",
              enough_mebibytes(needed_for(&plan)).chars,
              sc_rounded_text(sc_mebibytes(share), 5).chars);
    return SCULL_OK;
}

void sc_describe_memory(const sc_setup *s) {
    if (!s->memory.bytes) return;
    sc_notice(s->host,
              "memory   %s MiB, with %" PRId64 " of %" PRId64
              " samples at a time and %.0f%% of the "
              "forward pass run twice",
              enough_mebibytes(s->memory.bytes).chars, s->micro_batch_size, s->memory.batch_size,
              100 * s->memory.recomputed);
    sc_add_result(s->results, "micro_batch", json_integer(s->micro_batch_size));
    sc_add_result(s->results, "recomputed", json_real(s->memory.recomputed));
}
