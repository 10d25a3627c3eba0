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

static int64_t item_bytes(const sc_batch *batch, int64_t feed) {
    return sc_elements(&batch->data->feeds[feed].field.item) *
           sc_dtype_bytes(sc_batch_dtype(batch, feed));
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
        scull_operand all = sc_with_items(count, &field->item);
        scull_tensor tensor = {.data = batch->values[i] + first * item_bytes(batch, i),
                               .rank = all.rank,
                               .dtype = sc_batch_dtype(batch, i),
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

static void read_row(const sc_feed *feed, int64_t row, scull_dtype dtype, void *out) {
    int64_t count = sc_elements(&feed->field.item);
    double divisor = feed->divisor;
    sc_array_read(&feed->array, row * count, count, dtype, out);
    if (divisor != 1 && dtype == SCULL_F32)
        for (int64_t i = 0; i < count; i++) ((float *)out)[i] /= (float)divisor;
    else if (divisor != 1)
        for (int64_t i = 0; i < count; i++) ((double *)out)[i] /= divisor;
}

static void prepare(sc_loader *loader, int64_t number) {
    const sc_loader_options *options = &loader->options;
    const sc_dataset *data = options->split.data;
    sc_batch *batch = &loader->batches[number % 2];
    int64_t items = sc_split_items(options->split), epoch = number / loader->per_epoch;
    int64_t first = number % loader->per_epoch * options->batch;
    sc_choose_share(batch, sc_min(options->batch, items - first), options->replica,
                    options->replicas);
    first += batch->first;
    for (int64_t i = 0; i < batch->items; i++) {
        int64_t index =
            options->shuffle ? sc_shuffled(first + i, items, options->seed, epoch) : first + i;
        int64_t row = (options->split.is_held ? sc_held_row : sc_kept_row)(&data->holdout, index);
        batch->rows[i] = row;
        for (int64_t feed = data->images != NULL; feed < data->feed_count; feed++)
            read_row(&data->feeds[feed], row, sc_batch_dtype(batch, feed),
                     batch->values[feed] + i * item_bytes(batch, feed));
    }
    if (data->images)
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
    sc_monitor_lock(&loader->monitor);
    loader->is_closing = true;
    sc_monitor_wake_all(&loader->monitor);
    sc_monitor_unlock(&loader->monitor);
    if (loader->has_thread) sc_thread_join(&loader->thread);
    sc_monitor_destroy(&loader->monitor);
    const sc_dataset *data = loader->options.split.data;
    for (int i = 0; i < 2; i++) {
        sc_free(data->store.region.host, loader->batches[i].rows);
        for (int64_t feed = 0; feed < data->feed_count; feed++)
            sc_free(data->store.region.host, loader->batches[i].values[feed]);
    }
}
