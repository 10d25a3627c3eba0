#include "run/shared_values.h"

#include "model/access.h"

#include <string.h>

/* 0 for a loss that shares nothing. */
static int64_t width_of(const sc_setup *s) {
    scull_tensor_info input = {.size = sizeof input};
    int64_t index = scull_find(s->model, SCULL_INPUT, SC_OTHER_SAMPLES);
    return index < 0 || scull_describe(s->model, SCULL_INPUT, index, &input) ? 0 : input.shape[1];
}

static scull_status write_others(const sc_setup *s, double *values, int64_t count, int64_t width) {
    return scull_write(
        s->model, SCULL_INPUT, SC_OTHER_SAMPLES,
        &(scull_tensor){values, .rank = 2, .dtype = SCULL_F64, .shape = (int64_t[]){count, width}});
}

scull_status sc_shape_other_samples(const sc_setup *s, int64_t others) {
    return width_of(s) ? write_others(s, NULL, others, width_of(s)) : SCULL_OK;
}

/* Each draws the dropout that it will draw again in the second pass. */
static scull_status run_micro_batches(const sc_setup *s, const sc_batch *batch,
                                      const sc_shared_values *v, double *own) {
    for (int64_t first = 0, count; first < batch->samples; first += count) {
        count = sc_micro_batch_samples(batch, first);
        SC_TRY(sc_batch_write(batch, s->model, first, count));
        SC_TRY(sc_write_other_samples(s, batch, v, first, count));
        SC_TRY(scull_set_first_item(s->model, batch->offset + first));
        SC_TRY(sc_forward_in_training(s->model));
        SC_TRY(scull_read(s->model, SCULL_OUTPUT, SC_SHARED_VALUES,
                          &(scull_tensor){own + first * v->width, .rank = 2, .dtype = SCULL_F64,
                                          .shape = (int64_t[]){count, v->width}}));
    }
    return SCULL_OK;
}

scull_status sc_share_values(const sc_setup *s, const sc_batch *batch, sc_shared_values *v) {
    if (!(v->width = width_of(s))) return SCULL_OK;
    int64_t largest = sc_largest_shard(s, batch->global_samples);
    size_t row = (size_t)v->width * sizeof *v->all;
    v->all = sc_alloc(s->host, (size_t)(largest * s->replicas), row);
    v->others = sc_alloc(s->host, (size_t)(largest * s->replicas), row);
    if (!v->all || !v->others) return SCULL_ERR_MEMORY;
    if (s->replicas == 1 && batch->samples <= batch->micro_batch_size) return SCULL_OK;
    SC_TRY(run_micro_batches(s, batch, v, v->all));
    if (s->replicas == 1) return SCULL_OK;
    if (sc_has_sharded_tables(s->model)) SC_TRY(scull_serve_shards(s->model));
    SC_TRY(scull_gather_bytes(s->context, v->all, v->others, (size_t)largest * row));
    for (int64_t i = 0; i < s->replicas; i++) {
        sc_batch shard = {0};
        sc_choose_shard(&shard, batch->global_samples, i, s->replicas);
        memcpy(v->all + shard.offset * v->width, v->others + i * largest * v->width,
               (size_t)shard.samples * row);
    }
    return SCULL_OK;
}

scull_status sc_write_other_samples(const sc_setup *s, const sc_batch *batch,
                                    const sc_shared_values *v, int64_t first, int64_t count) {
    if (!v->width) return SCULL_OK;
    int64_t before = batch->offset + first, after = batch->global_samples - before - count;
    size_t row = (size_t)v->width * sizeof *v->all;
    memcpy(v->others, v->all, (size_t)before * row);
    memcpy(v->others + before * v->width, v->all + (before + count) * v->width,
           (size_t)after * row);
    return write_others(s, v->others, before + after, v->width);
}

void sc_free_shared_values(const sc_setup *s, sc_shared_values *values) {
    sc_free(s->host, values->all);
    sc_free(s->host, values->others);
}
