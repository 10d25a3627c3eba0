#include "run/update.h"

scull_status sc_update(const sc_setup *s, const sc_batch *batch, scull_result *result) {
    int64_t size = s->micro_batch_size, first = 0;
    SC_TRY(scull_set_first_item(s->model, batch->offset));
    for (; batch->samples - first > size; first += size) {
        SC_TRY(sc_batch_write(batch, s->model, first, size));
        SC_TRY((first ? scull_accumulate : scull_backward)(s->model, NULL));
    }
    SC_TRY(sc_batch_write(batch, s->model, first, batch->samples - first));
    return (first ? scull_conclude : scull_step)(s->model, result);
}

sc_loader_options sc_training_loader_options(const sc_setup *s) {
    return (sc_loader_options){.split = {.data = s->data},
                               .batch_size = s->config->train.batch_size,
                               .real = sc_real_type(s->config),
                               .replica = s->replica,
                               .replicas = s->replicas};
}

scull_status sc_load_first_batch(const sc_setup *s, sc_loader *loader) {
    sc_loader_options options = sc_training_loader_options(s);
    options.end = 1;
    return sc_loader_open(loader, options);
}
