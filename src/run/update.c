#include "run/update.h"

#include "data/packs.h"
#include "model/access.h"
#include "run/shared_values.h"

bool sc_accumulates(const sc_setup *s, int64_t batch_size, int64_t micro_batch_size) {
    return micro_batch_size < batch_size ||
           (s->data->lengths.is_packed && sc_may_need_packs(s->data, batch_size));
}

static scull_status count_losses(const sc_setup *s, const sc_batch *batch) {
    if (!sc_has_several_losses(s->model) || sc_micro_batch_samples(batch, 0) == batch->samples)
        return SCULL_OK;
    for (int64_t first = 0, count; first < batch->samples; first += count) {
        count = sc_micro_batch_samples(batch, first);
        SC_TRY(sc_batch_write(batch, s->model, first, count));
        SC_TRY(scull_count_losses(s->model));
    }
    return SCULL_OK;
}

static scull_status update(const sc_setup *s, const sc_batch *batch, const sc_shared_values *shared,
                           scull_result *result) {
    int64_t first = 0, count;
    SC_TRY(scull_set_first_item(s->model, batch->offset));
    SC_TRY(count_losses(s, batch));
    for (; first + (count = sc_micro_batch_samples(batch, first)) < batch->samples;
         first += count) {
        SC_TRY(sc_batch_write(batch, s->model, first, count));
        SC_TRY(sc_write_other_samples(s, batch, shared, first, count));
        SC_TRY((first ? scull_accumulate : scull_backward)(s->model, NULL));
    }
    SC_TRY(sc_batch_write(batch, s->model, first, count));
    SC_TRY(sc_write_other_samples(s, batch, shared, first, count));
    if (first) return scull_conclude(s->model, result);
    /* A batch that happens to fit one pack is not worth a plan of its own. */
    if (!s->data->lengths.is_packed || s->replicas > 1 ||
        !sc_accumulates(s, s->config->train.batch_size, s->micro_batch_size))
        return scull_step(s->model, result);
    SC_TRY(scull_backward(s->model, NULL));
    return scull_update(s->model, result);
}

scull_status sc_update(const sc_setup *s, const sc_batch *batch, scull_result *result) {
    sc_shared_values shared = {0};
    scull_status status = sc_share_values(s, batch, &shared);
    if (!status) status = update(s, batch, &shared, result);
    sc_free_shared_values(s, &shared);
    return status;
}

sc_loader_options sc_training_loader_options(const sc_setup *s) {
    return (sc_loader_options){.split = {.data = s->data},
                               .batch_size = s->config->train.batch_size,
                               .micro_batch_size = s->micro_batch_size,
                               .real = sc_real_type(s->config),
                               .replica = s->replica,
                               .replicas = s->replicas};
}

scull_status sc_load_first_batch(const sc_setup *s, sc_loader *loader) {
    sc_loader_options options = sc_training_loader_options(s);
    options.end = 1;
    return sc_loader_open(loader, options);
}
