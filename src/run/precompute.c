#include "run/precompute.h"

#include <math.h>

static scull_status visit_batches(const sc_setup *s, sc_loader *loader, double *values) {
    scull_progress progress = {.phase = "eval", .total = loader->per_epoch, .loss = NAN};
    SC_TRY(sc_report_progress(s, progress));
    while (progress.done < progress.total) {
        const sc_batch *batch = sc_loader_get(loader, progress.done++);
        for (int64_t first = 0, count; first < batch->samples; first += count) {
            count = sc_micro_batch_samples(batch, first);
            SC_TRY(sc_batch_write(batch, s->model, first, count));
            SC_TRY(s->task->type->precompute(s->task, s->model, count, values));
            for (int64_t i = 0; i < count; i++)
                batch->data->precomputed[batch->indices[first + i]] = values[i];
        }
        progress.items = batch->global_samples;
        SC_TRY(sc_report_progress(s, progress));
    }
    return SCULL_OK;
}

static scull_status precompute_split(const sc_setup *s, sc_split split) {
    int64_t samples = sc_split_samples(split), shard = sc_min(s->micro_batch_size, samples);
    if (!samples) return SCULL_OK;
    double *values = sc_alloc_raw(s->host, (size_t)shard, sizeof *values);
    if (!values) return SCULL_ERR_MEMORY;
    sc_loader loader;
    scull_status status = sc_loader_open(
        &loader, (sc_loader_options){split, shard, sc_ceil_div(samples, shard),
                                     .micro_batch_size = shard, .groups = true,
                                     .real = sc_real_type(s->config), .replicas = 1});
    if (!status) status = visit_batches(s, &loader, values);
    sc_loader_close(&loader);
    sc_free(s->host, values);
    return status;
}

scull_status sc_precompute(const sc_setup *s) {
    if (!s->task->type->precompute) return SCULL_OK;
    SC_TRY(precompute_split(s, (sc_split){s->data, false}));
    return s->test.data ? precompute_split(s, s->test) : SCULL_OK;
}

scull_status sc_precompute_for_run(const sc_setup *s) { return sc_precompute(s); }
