#include "train/memory.h"

#include "base/number.h"
#include "model/access.h"
#include "onnx/onnx.h"

#include <math.h>

static scull_status write_shape(sc_session *s, const sc_field *field, int64_t items) {
    scull_operand all = sc_with_items(items, &field->item);
    scull_tensor no_data = {.rank = all.rank, .dtype = all.dtype, .shape = all.shape};
    return scull_write(s->model, SCULL_INPUT, field->name, &no_data);
}

static scull_status write_shapes(sc_session *s, int64_t items) {
    for (int64_t i = 0; i < s->schema.input_count; i++)
        SC_TRY(write_shape(s, &s->schema.inputs[i], items));
    if (scull_find(s->model, SCULL_INPUT, SC_TARGET) < 0) return SCULL_OK;
    return write_shape(s, &s->schema.target, items);
}

scull_status sc_plan_batch(sc_session *s, sc_data_use use, int64_t batch, scull_plan_info *plan) {
    int64_t items = sc_min(sc_items_at_a_time(s), batch);
    SC_TRY(write_shapes(s, items));
    *plan = (scull_plan_info){.size = sizeof *plan};
    scull_plan_info last = *plan; /* of a replica's parts, which holds what it sends too */
    if (use == SC_TO_TRAIN && items < batch)
        SC_TRY(scull_compile(s->model, SCULL_PLAN_CONCLUDE, &last));
    SC_TRY(scull_compile(s->model,
                         use == SC_TO_TEST    ? SCULL_PLAN_EVALUATE
                         : use != SC_TO_TRAIN ? SCULL_PLAN_FORWARD
                         : items < batch      ? SCULL_PLAN_BACKWARD
                                              : SCULL_PLAN_STEP,
                         plan));
    plan->arena_bytes =
        sc_max(plan->arena_bytes, last.arena_bytes + last.tensor_bytes - plan->tensor_bytes);
    return SCULL_OK;
}

static bool has_statistics(sc_session *s) {
    scull_tensor_info weight = {.size = sizeof weight};
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++)
        if (!scull_describe(s->model, SCULL_WEIGHT, i, &weight) && !weight.is_parameter)
            return true;
    return false;
}

static scull_status find_mixing(sc_session *s, sc_data_use use, int64_t batch, bool *does_mix) {
    int64_t fixed = s->onnx ? s->onnx->fixed_batch : 0;
    /* A built-in model can mix samples only in a batch norm. */
    *does_mix = fixed != 1 && (s->onnx || (use == SC_TO_TRAIN && has_statistics(s)));
    if (!*does_mix) return SCULL_OK;
    SC_TRY(write_shapes(s, sc_max(fixed, 1)));
    return sc_find_mixing(s->model, use == SC_TO_TRAIN, fixed ? fixed : batch, fixed, does_mix);
}

scull_status sc_mixes_items(sc_session *s, bool *does_mix) {
    int64_t batch = sc_setting_integer(&s->settings, SC_SET_BATCH);
    *does_mix = false;
    bool is_never_split = sc_items_at_a_time(s) >= batch && !s->settings.text[SC_SET_RESUME];
    return is_never_split ? SCULL_OK : find_mixing(s, SC_TO_TRAIN, batch, does_mix);
}

/* A large model's plans take memory themselves. Past SMALL, a fifth of what --memory adds is left
 * for them and for the program, up to MOST_SPARE. */
enum { SMALL = 512 << 20, MOST_SPARE = 112 << 20 };

int64_t sc_plan_limit(const sc_session *s) {
    int64_t given = sc_setting_integer(&s->settings, SC_SET_MEMORY);
    return given - sc_min(sc_max(given - SMALL, 0) / 5, MOST_SPARE);
}

/* The least --memory whose limit it is within. */
static int64_t needed_for(const scull_plan_info *plan) {
    int64_t bytes = plan->arena_bytes + plan->tensor_bytes;
    return bytes + sc_min(sc_max(bytes - SMALL - 1, 0) / 4, MOST_SPARE);
}

typedef struct fitting {
    sc_session *session;
    sc_data_use use;
    int64_t batch, limit;
    int64_t bytes; /* this and the next: of the last try */
    double recomputed;
} fitting;

static scull_status try_items(fitting *f, int64_t items) {
    sc_session *s = f->session;
    scull_plan_info plan;
    s->fitted_items = items;
    SC_TRY(sc_plan_batch(s, f->use, f->batch, &plan));
    f->bytes = needed_for(&plan);
    f->recomputed = plan.recomputed;
    if (f->use != SC_TO_TRAIN || !(s->data.holdout.held || s->test_data.rows)) return SCULL_OK;
    SC_TRY(sc_plan_batch(s, SC_TO_TEST, f->batch, &plan));
    f->bytes = sc_max(f->bytes, needed_for(&plan));
    return SCULL_OK;
}

/* Rounded up, so that the figure is enough when it is given back. */
static sc_digits enough_mebibytes(int64_t bytes) {
    return sc_exact_text(ceil(sc_mebibytes(bytes) * 100) / 100);
}

static scull_status refuse(const fitting *f, const char *taken, const char *remedy) {
    return sc_fail(f->session->host, SCULL_ERR_MEMORY,
                   "--memory is %s MiB, but %s needs %s MiB; give that much, or %s",
                   sc_rounded_text(sc_mebibytes(f->limit), 5).chars, taken,
                   enough_mebibytes(f->bytes).chars, remedy);
}

/* Finds the most items below `too_many` that fit, then makes the parts as even as they can be. */
static scull_status split(fitting *f, int64_t too_many) {
    int64_t enough = 1, unsplit_bytes = f->bytes;
    SC_TRY(try_items(f, enough));
    if (f->bytes > f->limit) {
        f->bytes = sc_min(f->bytes, unsplit_bytes); /* a split holds every gradient at once */
        return refuse(f, "the smallest plan", "take a smaller model");
    }
    while (too_many - enough > 1) {
        int64_t middle = enough + (too_many - enough) / 2;
        SC_TRY(try_items(f, middle));
        *(f->bytes <= f->limit ? &enough : &too_many) = middle;
    }
    SC_TRY(try_items(f, sc_ceil_div(f->batch, sc_ceil_div(f->batch, enough))));
    return f->bytes <= f->limit ? SCULL_OK : try_items(f, enough);
}

scull_status sc_fit_memory(sc_session *s, sc_data_use use, int64_t batch) {
    fitting f = {s, use, batch, .limit = sc_setting_integer(&s->settings, SC_SET_MEMORY)};
    bool does_mix = false;
    if (use != SC_TO_TRAIN && s->replicas > 1) SC_TRY(find_mixing(s, use, batch, &does_mix));
    if (does_mix)
        sc_notice(s->host, "the model mixes its items, so its result depends on the number of "
                           "replicas");
    if (!f.limit) return SCULL_OK;
    SC_TRY(try_items(&f, sc_min(sc_items_at_a_time(s), batch)));
    if (f.bytes > f.limit) SC_TRY(find_mixing(s, use, batch, &does_mix));
    if (f.bytes > f.limit && does_mix)
        return refuse(&f, use == SC_TO_TRAIN ? "the step" : "a batch",
                      "a smaller --batch: the model mixes its items, as batch norm does, so a "
                      "split would change its result");
    if (f.bytes > f.limit) SC_TRY(split(&f, s->fitted_items));
    sc_notice(s->host,
              "memory   %s MiB, with %" PRId64 " of %" PRId64 " items at a time and %.0f%% of the "
              "forward pass run twice",
              enough_mebibytes(f.bytes).chars, s->fitted_items, batch, 100 * f.recomputed);
    sc_add_result(s, "micro_batch", json_integer(s->fitted_items));
    sc_add_result(s, "recomputed", json_real(f.recomputed));
    return SCULL_OK;
}
