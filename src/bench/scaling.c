#include "bench/scaling.h"

#include "base/number.h"
#include "base/os.h"
#include "formats/json.h"
#include "run/update.h"
#include "runtime/estimate.h"

#include <math.h>

enum { ROUNDS = 3 };

bool sc_can_estimate_scaling(const sc_setup *s) {
    return sc_is_cpu(s->context) && s->replicas == 1;
}

/* Lowers *seconds to the estimate for one more step. */
static scull_status take_step(const sc_setup *s, const sc_batch *batch, int threads,
                              double *seconds) {
    sc_pool_estimate estimate;
    SC_TRY(sc_report_progress(s, (scull_progress){.phase = "bench", .loss = NAN}));
    sc_start_estimating(s->context, &estimate, threads);
    double start = sc_seconds();
    scull_status status = sc_update(s, batch, NULL);
    *seconds = fmin(*seconds, sc_seconds() - start - estimate.saved_seconds);
    sc_stop_estimating(s->context);
    return status;
}

scull_status sc_report_scaling(const sc_setup *s, const sc_batch *batch) {
    static const int threads[] = {1, 16, 64};
    double seconds[] = {INFINITY, INFINITY, INFINITY};
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < SC_COUNT(threads); i++) {
            /* A run chooses its tasks for its threads once, so that step does not count. */
            SC_TRY(take_step(s, batch, threads[i], &(double){0}));
            SC_TRY(take_step(s, batch, threads[i], &seconds[i]));
        }
    double on_16 = seconds[0] / seconds[1], on_64 = seconds[0] / seconds[2];
    sc_text_add(&s->results->text,
                "estimated speed against one thread: %s times on 16 threads, and %s on 64\n",
                sc_rounded_text(on_16, 3).chars, sc_rounded_text(on_64, 3).chars);
    sc_add_result(
        s->results, "estimated_speedup",
        json_pack("{s:o, s:o}", "16", sc_json_of_real(on_16), "64", sc_json_of_real(on_64)));
    return SCULL_OK;
}
