/* profile.c: the time and speed of each kernel of a step. */
#include "base/number.h"
#include "bench/bench.h"
#include "bench/peaks.h"
#include "bench/scaling.h"
#include "formats/json.h"
#include "run/replicas.h"
#include "run/update.h"
#include "runtime/estimate.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_STEPS = 3, MOST_STEPS = 101, MANY_THREADS = 16 };

typedef struct kernel {
    const char *text;
    int64_t place; /* in the step */
    double flops, bytes, median;
    double estimate; /* seconds on MANY_THREADS, or 0 */
    double seconds[MOST_STEPS];
} kernel;

typedef struct profile {
    const sc_setup *setup;
    sc_region texts;
    kernel *kernels;
    int64_t count, capacity;
    int64_t steps, place; /* of the next kernel to run */
    sc_pool_estimate estimate;
    bool failed;
} profile;

static void record(void *user, const scull_kernel_event *event) {
    profile *p = user;
    if (event->index < 0) return; /* a collective's time beside the kernels */
    if (!p->failed && p->place == p->count) {
        const char *text = sc_region_format(&p->texts, "%s", event->text);
        p->failed = !text || !sc_reserve(p->texts.host, &p->kernels, &p->capacity, p->count + 1,
                                         sizeof *p->kernels);
        if (!p->failed)
            p->kernels[p->count++] =
                (kernel){text, p->place, .flops = event->flops, .bytes = event->bytes};
    }
    if (!p->failed) p->kernels[p->place++].seconds[p->steps] = event->seconds;
}

static scull_status take_steps(profile *p, const sc_batch *batch, double seconds) {
    const sc_setup *s = p->setup;
    double end = sc_seconds() + seconds;
    for (;; p->steps++) {
        bool goes_on = p->steps < FEWEST_STEPS || (p->steps < MOST_STEPS && sc_seconds() < end);
        SC_TRY(sc_follow_first_replica(s, &goes_on));
        if (!goes_on) return SCULL_OK;
        SC_TRY(sc_report_progress(s, (scull_progress){.phase = "bench", .loss = NAN}));
        p->place = 0;
        scull_trace(s->context, record, p);
        scull_status status = sc_update(s, batch, NULL);
        scull_trace(s->context, NULL, NULL);
        if (status || p->failed) return status ? status : SCULL_ERR_MEMORY;
    }
}

static void record_estimate(void *user, const scull_kernel_event *event) {
    profile *p = user;
    kernel *k = &p->kernels[p->place++];
    /* A plan's first kernel counts as serial, since its saving includes the inputs' copy. */
    double seconds = event->seconds - (event->index ? p->estimate.saved_seconds : 0);
    k->estimate = k->estimate > 0 ? fmin(k->estimate, seconds) : seconds;
    p->estimate.saved_seconds = 0;
}

static scull_status estimate_kernels(profile *p, const sc_batch *batch) {
    const sc_setup *s = p->setup;
    scull_status status = SCULL_OK;
    sc_start_estimating(s->context, &p->estimate, MANY_THREADS);
    scull_trace(s->context, record_estimate, p);
    for (int i = 0; i < FEWEST_STEPS && !status; i++) {
        p->place = 0;
        status = sc_update(s, batch, NULL);
    }
    scull_trace(s->context, NULL, NULL);
    sc_stop_estimating(s->context);
    return status;
}

static int by_falling_time(const void *first, const void *second) {
    const kernel *a = first, *b = second;
    return (a->median < b->median) - (a->median > b->median);
}

/* Adds a line to the text, and returns the same as JSON. */
static json_t *show(sc_text *text, const kernel *k, double step_seconds) {
    double gflop_s = 1e-9 * k->flops / k->median, gb_s = 1e-9 * k->bytes / k->median;
    double share = k->median / step_seconds;
    sc_text_add(text, "%9s %6s%% %8s %8s %9s  %s\n", sc_rounded_text(1e3 * k->median, 4).chars,
                sc_rounded_text(round(1e3 * share) / 10, 4).chars,
                k->flops > 0 ? sc_rounded_text(gflop_s, 4).chars : "",
                sc_rounded_text(gb_s, 3).chars,
                k->estimate > 0 ? sc_rounded_text(1e3 * k->estimate, 3).chars : "", k->text);
    json_t *row = json_pack("{s:s, s:I, s:o, s:o, s:o, s:o}", "kernel", k->text, "place",
                            (json_int_t)k->place, "ms", sc_json_of_real(1e3 * k->median), "share",
                            sc_json_of_real(share), "gflop_s", sc_json_of_real(gflop_s), "gb_s",
                            sc_json_of_real(gb_s));
    if (k->estimate > 0 &&
        json_object_set_new(row, "estimated_ms_on_16", sc_json_of_real(1e3 * k->estimate))) {
        json_decref(row);
        return NULL;
    }
    return row;
}

static void report(profile *p, sc_peaks peaks) {
    const sc_setup *s = p->setup;
    kernel all = {.text = "all kernels"};
    for (kernel *k = p->kernels; k < p->kernels + p->count; k++) {
        all.median += k->median = sc_median(k->seconds, p->steps);
        all.flops += k->flops;
        all.bytes += k->bytes;
        all.estimate += k->estimate;
    }
    if (p->kernels) qsort(p->kernels, (size_t)p->count, sizeof *p->kernels, by_falling_time);
    json_t *rows = json_array();
    sc_text_add(&s->results->text, "%9s %7s %8s %8s %9s\n", "ms", "share", "GFLOP/s", "GB/s",
                all.estimate > 0 ? "ms on 16" : "");
    for (const kernel *k = p->kernels; k < p->kernels + p->count; k++)
        sc_append_result(s->results, rows, show(&s->results->text, k, all.median));
    json_decref(show(&s->results->text, &all, all.median));
    sc_text_add(&s->results->text,
                "%17s %8s %8s %9s  this machine's peaks: multiply-adds in f32, and memcpy\n", "",
                sc_rounded_text(peaks.gflop_s, 4).chars, sc_rounded_text(peaks.gb_s, 3).chars, "");
    sc_add_result(s->results, "gflop_s", sc_json_of_real(1e-9 * all.flops / all.median));
    sc_add_result(s->results, "peak_gflop_s", sc_json_of_real(peaks.gflop_s));
    sc_add_result(s->results, "peak_gb_s", sc_json_of_real(peaks.gb_s));
    sc_add_result(s->results, "kernels", rows);
}

scull_status sc_profile(const sc_setup *s, const sc_batch *batch, double seconds) {
    profile p = {.setup = s, .texts.host = s->host};
    sc_peaks peaks;
    scull_status status = take_steps(&p, batch, seconds);
    if (!status && sc_can_estimate_scaling(s)) status = estimate_kernels(&p, batch);
    if (!status) status = sc_measure_peaks(s->context, &peaks);
    if (!status) report(&p, peaks);
    if (!status && sc_can_estimate_scaling(s)) status = sc_report_scaling(s, batch);
    sc_free(s->host, p.kernels);
    sc_region_free(&p.texts);
    return status;
}
