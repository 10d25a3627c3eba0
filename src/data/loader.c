#include "data/loader.h"

#include "base/dtype.h"
#include "data/images.h"

int64_t sc_split_items(sc_split split) {
    return split.is_held ? split.data->holdout.held : split.data->rows - split.data->holdout.held;
}

scull_dtype sc_batch_dtype(const sc_batch *batch, int64_t feed) {
    scull_dtype dtype = batch->data->feeds[feed].field.item.dtype;
    return sc_is_float(dtype) ? batch->real : dtype;
}

scull_operand sc_batch_type(const sc_batch *batch, int64_t feed, int64_t items) {
    scull_operand item = batch->data->feeds[feed].field.item;
    if (batch->length) item.shape[0] = batch->length;
    item.dtype = sc_batch_dtype(batch, feed);
    return sc_with_items(items, &item);
}

static int64_t item_bytes(const sc_batch *batch, int64_t feed) {
    scull_operand one = sc_batch_type(batch, feed, 1);
    return sc_bytes(&one);
}

void sc_choose_share(sc_batch *batch, int64_t whole, int64_t replica, int64_t replicas) {
    batch->whole = whole;
    batch->first = whole / replicas * replica + sc_min(replica, whole % replicas);
    batch->items = whole / replicas + (replica < whole % replicas);
}

scull_status sc_batch_write(const sc_batch *batch, scull_model *model, int64_t first,
                            int64_t count) {
    if (batch->status)
        return sc_fail(batch->data->store.region.host, batch->status, "%s", batch->message);
    for (int64_t i = 0; i < batch->data->feed_count; i++) {
        const sc_field *field = &batch->data->feeds[i].field;
        scull_operand all = sc_batch_type(batch, i, count);
        scull_tensor tensor = {.data = batch->values[i] + first * item_bytes(batch, i),
                               .rank = all.rank,
                               .dtype = all.dtype,
                               .shape = all.shape};
        if (batch->on_device[i]) {
            tensor = *batch->on_device[i];
            tensor.shape = all.shape;
            tensor.byte_offset += (uint64_t)(first * item_bytes(batch, i));
        }
        SC_TRY(scull_write(model, SCULL_INPUT, field->name, &tensor));
    }
    return SCULL_OK;
}

scull_status sc_prepare_for_loader(sc_dataset *data) {
    const scull_host *host = data->store.region.host;
    for (int64_t i = 0; i < data->feed_count; i++) {
        sc_array *array = &data->feeds[i].array;
        const sc_source *file = sc_arrays_source_at(&data->store, array->data);
        if (!file || sc_is_dense(&array->layout)) continue;
        sc_blob copy;
        sc_blob_evict(file->blob);
        SC_TRY(sc_source_copy(host, file, array->data - file->blob.data, sc_array_bytes(array),
                              &copy));
        SC_TRY(sc_arrays_own(&data->store, copy));
        array->data = copy.data;
    }
    return sc_arrays_check(&data->store, host);
}

static int64_t stored_row_bytes(const sc_feed *feed) {
    return sc_elements(&feed->field.item) * feed->array.element.bytes;
}

static void divide(scull_dtype dtype, void *values, int64_t count, double divisor) {
    if (divisor != 1 && dtype == SCULL_F32)
        for (int64_t i = 0; i < count; i++) ((float *)values)[i] /= (float)divisor;
    else if (divisor != 1)
        for (int64_t i = 0; i < count; i++) ((double *)values)[i] /= divisor;
}

static scull_status read_feed(sc_loader *loader, const scull_host *host, sc_batch *batch,
                              int64_t index) {
    const sc_feed *feed = &batch->data->feeds[index];
    const sc_source *file = sc_arrays_source_at(&batch->data->store, feed->array.data);
    scull_dtype dtype = sc_batch_dtype(batch, index);
    int64_t count = sc_elements(&feed->field.item), stored = stored_row_bytes(feed);
    sc_array row = {
        .element = feed->array.element, .layout = sc_dense(dtype, 1, &count), .data = loader->row};
    for (int64_t i = 0, bytes = item_bytes(batch, index); i < batch->items; i++) {
        char *out = batch->values[index] + i * bytes;
        if (file)
            SC_TRY(sc_source_read(host, file,
                                  feed->array.data - file->blob.data + batch->rows[i] * stored,
                                  stored, loader->row));
        sc_array_read(file ? &row : &feed->array, file ? 0 : batch->rows[i] * count, count, dtype,
                      out);
        divide(dtype, out, count, feed->divisor);
    }
    return SCULL_OK;
}

/* The check comes last, so that no byte of a changed file reaches the model. */
static scull_status read_feeds(sc_loader *loader, sc_batch *batch) {
    const sc_dataset *data = batch->data;
    scull_host host = *data->store.region.host;
    host.message = batch->message;
    for (int64_t feed = data->images != NULL; feed < data->feed_count; feed++)
        SC_TRY(read_feed(loader, &host, batch, feed));
    return sc_arrays_check(&data->store, &host);
}

static int64_t split_row(sc_split split, int64_t index) {
    return (split.is_held ? sc_held_row : sc_kept_row)(&split.data->holdout, index);
}

static scull_status group_rows(sc_loader *loader) {
    sc_split split = loader->options.split;
    int64_t items = sc_split_items(split), at = 0;
    loader->grouped = sc_alloc_raw(split.data->store.region.host, (size_t)items, sizeof(int64_t));
    if (!loader->grouped) return SCULL_ERR_MEMORY;
    for (int bucket = 0; bucket < split.data->sequences.bucket_count; bucket++) {
        for (int64_t i = 0; i < items; i++) {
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
    int64_t count = loader->grouped ? start[1] - *start : sc_split_items(options->split);
    if (options->shuffle) place = *start + sc_shuffled(place - *start, count, options->seed, epoch);
    return loader->grouped ? loader->grouped[place] : split_row(options->split, place);
}

/* A batch is as long as the bucket of its longest item. */
static void read_sequences(sc_batch *batch) {
    const sc_dataset *data = batch->data;
    int bucket = 0;
    for (int64_t i = 0; i < batch->items; i++)
        bucket = (int)sc_max(bucket, sc_bucket_of(data, batch->rows[i]));
    batch->length = data->sequences.buckets[bucket];
    int64_t *ids = (void *)batch->values[0], *labels = (void *)batch->values[1];
    for (int64_t i = 0, length = batch->length; i < batch->items; i++)
        sc_read_sequence(data, batch->rows[i], length, ids + i * length, labels + i * length);
}

static void prepare(sc_loader *loader, int64_t number) {
    const sc_loader_options *options = &loader->options;
    const sc_dataset *data = options->split.data;
    sc_batch *batch = &loader->batches[number % 2];
    int64_t items = sc_split_items(options->split), epoch = number / loader->per_epoch;
    int64_t within = number % loader->per_epoch;
    if (loader->grouped && options->shuffle) /* so that the buckets take turns */
        within = sc_shuffled(within, loader->per_epoch, ~options->seed, epoch);
    int64_t first = within * options->batch;
    sc_choose_share(batch, sc_min(options->batch, items - first), options->replica,
                    options->replicas);
    for (int64_t i = 0; i < batch->items; i++)
        batch->rows[i] = row_at(loader, first + batch->first + i, epoch);
    if (data->sequences.bucket_count) {
        read_sequences(batch);
        return;
    }
    batch->status = read_feeds(loader, batch);
    if (!batch->status && data->images)
        batch->status = sc_read_images(
            data->images,
            (sc_image_order){batch->rows, batch->items, options->split.is_held ? -1 : epoch,
                             batch->real, batch->values[0], batch->message});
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
    options.batch = sc_min(options.batch, sc_split_items(options.split));
    *loader = (sc_loader){.options = options,
                          .per_epoch = sc_ceil_div(sc_split_items(options.split), options.batch),
                          .wanted = -1,
                          .ready = -1};
    sc_monitor_init(&loader->monitor);
    for (sc_batch *batch = loader->batches; batch < loader->batches + 2; batch++) {
        *batch = (sc_batch){.data = data, .real = options.real};
        batch->rows = sc_alloc_raw(data->store.region.host, (size_t)options.batch, sizeof(int64_t));
        if (!batch->rows) return SCULL_ERR_MEMORY;
        for (int64_t feed = 0; feed < data->feed_count; feed++) {
            batch->values[feed] = sc_alloc_raw(data->store.region.host,
                                               (size_t)sc_ceil_div(options.batch, options.replicas),
                                               (size_t)item_bytes(batch, feed));
            if (!batch->values[feed]) return SCULL_ERR_MEMORY;
        }
    }
    int64_t row_bytes = 0;
    for (const sc_feed *feed = data->feeds; feed < data->feeds + data->feed_count; feed++)
        if (sc_arrays_source_at(&data->store, feed->array.data))
            row_bytes = sc_max(row_bytes, stored_row_bytes(feed));
    if (row_bytes && !(loader->row = sc_alloc_raw(data->store.region.host, (size_t)row_bytes, 1)))
        return SCULL_ERR_MEMORY;
    if (data->sequences.bucket_count > 1 && (options.shuffle || options.groups))
        SC_TRY(group_rows(loader));
    /* Without the thread, the caller prepares each batch itself. */
    loader->has_thread = sc_thread_start(&loader->thread, work, loader);
    return SCULL_OK;
}

const sc_batch *sc_loader_get(sc_loader *loader, int64_t number) {
    sc_monitor_lock(&loader->monitor);
    while (loader->ready != loader->wanted) sc_monitor_wait(&loader->monitor);
    if (loader->ready != number) prepare(loader, number);
    if (loader->has_thread && number + 1 < loader->options.end) {
        loader->ready = number;
        loader->wanted = number + 1;
    }
    sc_monitor_unlock(&loader->monitor);
    sc_monitor_wake_all(&loader->monitor);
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
    sc_free(data->store.region.host, loader->row);
    for (int i = 0; i < 2; i++) {
        sc_free(data->store.region.host, loader->batches[i].rows);
        for (int64_t feed = 0; feed < data->feed_count; feed++)
            sc_free(data->store.region.host, loader->batches[i].values[feed]);
    }
}
