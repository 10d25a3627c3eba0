#include "data/loader.h"

#include "base/dtype.h"
#include "data/packs.h"

#define WAKING_SECONDS 50e-6 /* about what it costs a step to hand a batch to the thread */

int64_t sc_split_samples(sc_split split) {
    return split.is_held ? split.data->holdout.held
                         : split.data->samples - split.data->holdout.held;
}

scull_dtype sc_batch_dtype(const sc_batch *batch, int64_t feature) {
    scull_dtype dtype = batch->data->features[feature].field.sample.dtype;
    return sc_is_float(dtype) ? batch->real : dtype;
}

scull_operand sc_batch_type(const sc_batch *batch, int64_t feature, int64_t samples) {
    scull_operand sample = batch->data->features[feature].field.sample;
    if (batch->length && batch->data->features[feature].is_padded)
        sample.shape[0] = sc_min(batch->length, sample.shape[0]);
    sample.dtype = sc_batch_dtype(batch, feature);
    return sc_batch_shape(samples, &sample);
}

static int64_t sample_bytes(const sc_batch *batch, int64_t feature) {
    scull_operand one = sc_batch_type(batch, feature, 1);
    return sc_bytes(&one);
}

void sc_choose_shard(sc_batch *batch, int64_t global_samples, int64_t replica, int64_t replicas) {
    batch->global_samples = global_samples;
    batch->offset =
        global_samples / replicas * replica + sc_min(replica, global_samples % replicas);
    batch->samples = global_samples / replicas + (replica < global_samples % replicas);
}

int64_t sc_micro_batch_samples(const sc_batch *batch, int64_t first) {
    if (batch->data->lengths.is_packed) return sc_samples_in_pack(batch, first);
    return sc_min(batch->samples - first, batch->micro_batch_size);
}

scull_status sc_batch_write(const sc_batch *batch, scull_model *model, int64_t first,
                            int64_t count) {
    if (batch->status)
        return sc_fail(batch->data->store.region.host, batch->status, "%s", batch->message);
    if (batch->data->lengths.is_packed) return sc_write_packed_samples(batch, model, first, count);
    for (int64_t i = 0; i < batch->data->feature_count; i++) {
        const sc_field *field = &batch->data->features[i].field;
        scull_operand all = sc_batch_type(batch, i, count);
        scull_tensor tensor = {.data = batch->values[i] + first * sample_bytes(batch, i),
                               .rank = all.rank,
                               .dtype = all.dtype,
                               .shape = all.shape};
        if (batch->on_device[i]) {
            tensor = *batch->on_device[i];
            tensor.shape = all.shape;
            tensor.byte_offset += (uint64_t)(first * sample_bytes(batch, i));
        }
        SC_TRY(scull_write(model, SCULL_INPUT, field->name, &tensor));
    }
    return SCULL_OK;
}

/* The check comes last, so that no byte of a changed file reaches the model. */
static scull_status read_features(sc_loader *loader, sc_batch *batch, int64_t epoch) {
    const sc_dataset *data = batch->data;
    scull_host host = *data->store.region.host;
    host.message = batch->message;
    for (int64_t i = 0; i < data->feature_count && !data->lengths.is_packed; i++) {
        sc_selection selection = {
            &host, batch->indices,           batch->samples,   batch->length,
            epoch, sc_batch_dtype(batch, i), batch->values[i], loader->scratch};
        SC_TRY(data->features[i].read(data, &data->features[i], &selection));
    }
    return sc_arrays_check(&data->store, &host);
}

static int64_t split_row(sc_split split, int64_t index) {
    return (split.is_held ? sc_held_row : sc_kept_row)(&split.data->holdout, index);
}

static scull_status group_rows(sc_loader *loader) {
    sc_split split = loader->options.split;
    int64_t samples = sc_split_samples(split), at = 0;
    loader->grouped = sc_alloc_raw(split.data->store.region.host, (size_t)samples, sizeof(int64_t));
    if (!loader->grouped) return SCULL_ERR_MEMORY;
    for (int bucket = 0; bucket < split.data->lengths.bucket_count; bucket++) {
        for (int64_t i = 0; i < samples; i++) {
            int64_t row = split_row(split, i);
            if (sc_bucket_of(split.data, row) == bucket) loader->grouped[at++] = row;
        }
        loader->bucket_starts[bucket + 1] = at;
    }
    return SCULL_OK;
}

/* Grouped rows are shuffled within their bucket. */
static int64_t row_at(const sc_loader *loader, int64_t place, int64_t epoch) {
    const sc_loader_options *options = &loader->options;
    const int64_t *start = loader->bucket_starts;
    while (loader->grouped && place >= start[1]) start++;
    int64_t count = loader->grouped ? start[1] - *start : sc_split_samples(options->split);
    if (options->shuffle) place = *start + sc_shuffled(place - *start, count, options->seed, epoch);
    return loader->grouped ? loader->grouped[place] : split_row(options->split, place);
}

/* A batch is as long as the bucket of its longest sample. */
static int64_t padded_length(const sc_batch *batch) {
    const sc_lengths *lengths = &batch->data->lengths;
    int bucket = 0;
    for (int64_t i = 0; i < batch->samples && lengths->bucket_count; i++)
        bucket = (int)sc_max(bucket, sc_bucket_of(batch->data, batch->indices[i]));
    return lengths->buckets[bucket];
}

static void prepare(sc_loader *loader, int64_t number) {
    const sc_loader_options *options = &loader->options;
    sc_batch *batch = &loader->batches[number % 2];
    double start = sc_seconds();
    int64_t samples = sc_split_samples(options->split), epoch = number / loader->per_epoch;
    int64_t within = number % loader->per_epoch;
    if (loader->grouped && options->shuffle) /* so that the buckets take turns */
        within = sc_shuffled(within, loader->per_epoch, ~options->seed, epoch);
    int64_t first = within * options->batch_size;
    sc_choose_shard(batch, sc_min(options->batch_size, samples - first), options->replica,
                    options->replicas);
    for (int64_t i = 0; i < batch->samples; i++)
        batch->indices[i] = row_at(loader, first + batch->offset + i, epoch);
    batch->length = padded_length(batch);
    batch->status = read_features(loader, batch, options->split.is_held ? -1 : epoch);
    loader->is_quick = sc_seconds() - start < WAKING_SECONDS;
}

static void work(void *argument) {
    sc_loader *loader = argument;
    sc_monitor_lock(&loader->monitor);
    while (!loader->is_closing) {
        int64_t number = loader->wanted;
        if (number == loader->ready) {
            sc_monitor_wait(&loader->monitor);
            continue;
        }
        sc_monitor_unlock(&loader->monitor);
        prepare(loader, number);
        sc_monitor_lock(&loader->monitor);
        loader->ready = number;
        sc_monitor_wake_all(&loader->monitor);
    }
    sc_monitor_unlock(&loader->monitor);
}

scull_status sc_loader_open(sc_loader *loader, sc_loader_options options) {
    const sc_dataset *data = options.split.data;
    options.batch_size = sc_min(options.batch_size, sc_split_samples(options.split));
    *loader =
        (sc_loader){.options = options,
                    .per_epoch = sc_ceil_div(sc_split_samples(options.split), options.batch_size),
                    .wanted = -1,
                    .ready = -1};
    sc_monitor_init(&loader->monitor);
    for (sc_batch *batch = loader->batches; batch < loader->batches + 2; batch++) {
        *batch = (sc_batch){
            .data = data, .real = options.real, .micro_batch_size = options.micro_batch_size};
        batch->indices =
            sc_alloc_raw(data->store.region.host, (size_t)options.batch_size, sizeof(int64_t));
        if (!batch->indices) return SCULL_ERR_MEMORY;
        for (int64_t feature = 0; feature < data->feature_count; feature++) {
            batch->values[feature] = sc_alloc_raw(
                data->store.region.host, (size_t)sc_ceil_div(options.batch_size, options.replicas),
                (size_t)sample_bytes(batch, feature));
            if (!batch->values[feature]) return SCULL_ERR_MEMORY;
        }
    }
    int64_t scratch_bytes = 0;
    for (int64_t i = 0; i < data->feature_count; i++)
        scratch_bytes = sc_max(scratch_bytes, data->features[i].scratch_bytes);
    loader->scratch = sc_alloc_raw(data->store.region.host, (size_t)scratch_bytes + 1, 1);
    if (!loader->scratch) return SCULL_ERR_MEMORY;
    if (data->lengths.bucket_count > 1 && (options.shuffle || options.groups))
        SC_TRY(group_rows(loader));
    /* Without the thread, the caller prepares each batch itself. */
    loader->has_thread = sc_thread_start(&loader->thread, work, loader);
    return SCULL_OK;
}

const sc_batch *sc_loader_get(sc_loader *loader, int64_t number) {
    sc_monitor_lock(&loader->monitor);
    while (loader->ready != loader->wanted) sc_monitor_wait(&loader->monitor);
    if (loader->ready != number) prepare(loader, number);
    bool goes_ahead = loader->has_thread && !loader->is_quick && number + 1 < loader->options.end;
    loader->ready = number;
    loader->wanted = number + goes_ahead;
    sc_monitor_unlock(&loader->monitor);
    if (goes_ahead) sc_monitor_wake_all(&loader->monitor);
    return &loader->batches[number % 2];
}

void sc_loader_close(sc_loader *loader) {
    if (loader->has_thread && !sc_monitor_is_inherited(&loader->monitor)) {
        sc_monitor_lock(&loader->monitor);
        loader->is_closing = true;
        sc_monitor_wake_all(&loader->monitor);
        sc_monitor_unlock(&loader->monitor);
        sc_thread_join(&loader->thread);
    }
    sc_monitor_destroy(&loader->monitor);
    const sc_dataset *data = loader->options.split.data;
    sc_free(data->store.region.host, loader->grouped);
    sc_free(data->store.region.host, loader->scratch);
    for (int i = 0; i < 2; i++) {
        sc_free(data->store.region.host, loader->batches[i].indices);
        for (int64_t feature = 0; feature < data->feature_count; feature++)
            sc_free(data->store.region.host, loader->batches[i].values[feature]);
    }
}
