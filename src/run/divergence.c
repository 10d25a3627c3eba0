#include "run/divergence.h"

#include "model/access.h"
#include "run/memory.h"

#include <math.h>

enum { MOST_BATCHES = 10 };

static scull_status try_batches(const sc_setup *s, sc_loader *loader, bool *has_diverged) {
    for (int64_t number = 0; number < loader->options.end; number++) {
        const sc_batch *batch = sc_loader_get(loader, number);
        scull_result result = {.size = sizeof result};
        SC_TRY(sc_batch_write(batch, s->model, 0, sc_micro_batch_samples(batch, 0)));
        SC_TRY(scull_evaluate(s->model, &result));
        if (!result.counted) continue;
        if (!(*has_diverged = !isfinite(result.loss))) break;
    }
    return SCULL_OK;
}

scull_status sc_has_diverged(const sc_setup *s, sc_split training, bool *has_diverged) {
    int64_t samples = sc_split_samples(training), batch = sc_min(s->micro_batch_size, samples);
    *has_diverged = false;
    if (sc_plan_limit(
            s->config)) { /* which a step may meet, and an evaluation with its outputs not */
        scull_plan_info plan;
        SC_TRY(sc_plan_batch(s, SC_EVALUATION, batch, batch, &plan));
        if (plan.arena_bytes + plan.tensor_bytes > sc_plan_limit(s->config)) return SCULL_OK;
    }
    sc_loader loader;
    scull_status status = sc_loader_open(
        &loader, (sc_loader_options){training, batch, sc_min(samples / batch, MOST_BATCHES),
                                     .micro_batch_size = batch, .real = sc_real_type(s->config),
                                     .replicas = 1});
    if (!status) status = try_batches(s, &loader, has_diverged);
    sc_loader_close(&loader);
    return status || !sc_has_sharded_tables(s->model) ? status : scull_serve_shards(s->model);
}
