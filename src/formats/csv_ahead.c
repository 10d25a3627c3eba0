/* csv_ahead.c: a second thread decodes and splits the rows, while the caller takes the earlier
 * ones. The caller sees the same rows and the same first error as it would alone. */
#include "base/file.h"
#include "base/os.h"
#include "base/shape.h"
#include "formats/csv_reader.h"

#include <stdalign.h>
#include <stdio.h>
#include <string.h>

enum { BATCHES = 4, BATCH_BYTES = 256 << 10 };

/* Each row is followed by what it points to. */
typedef struct batch {
    alignas(SC_ALIGNMENT) char *bytes;
    int64_t size, capacity;
} batch;

typedef struct queue {
    batch batches[BATCHES];
    scull_host host; /* the thread's, with its own message */
    char message[SC_MESSAGE_SIZE];
    sc_csv_source source;
    sc_monitor monitor;
    int64_t filled, taken; /* batches */
    bool has_ended, is_abandoned;
    scull_status status;
} queue;

typedef struct copied_row {
    sc_csv_row row;
    int64_t bytes;
} copied_row;

/* Then waits for an empty one. False if the caller wants no more. */
static bool hand_over(queue *q, bool is_last) {
    sc_monitor_lock(&q->monitor);
    q->filled++;
    q->has_ended = is_last;
    sc_monitor_wake_all(&q->monitor);
    while (!is_last && q->filled - q->taken == BATCHES && !q->is_abandoned)
        sc_monitor_wait(&q->monitor);
    bool goes_on = !q->is_abandoned;
    sc_monitor_unlock(&q->monitor);
    return goes_on;
}

static scull_status copy_row(void *user, const sc_csv_row *row) {
    queue *q = user;
    int64_t n = row->count;
    int64_t text_size = n ? row->cells[n - 1] + row->lengths[n - 1] + 1 - row->cells[0] : 0;
    int64_t each = sizeof *row->cells + sizeof *row->lengths + sizeof *row->is_quoted;
    int64_t bytes = sc_round_up((int64_t)sizeof(copied_row) + n * each + text_size + SC_CSV_SLACK,
                                alignof(copied_row));
    batch *b = &q->batches[q->filled % BATCHES];
    if (b->size && b->size + bytes > b->capacity) {
        if (!hand_over(q, false)) return SCULL_ERR_CANCELLED;
        b = &q->batches[q->filled % BATCHES];
    }
    if (!b->size && !sc_reserve(&q->host, &b->bytes, &b->capacity, sc_max(bytes, BATCH_BYTES), 1))
        return SCULL_ERR_MEMORY;
    copied_row *copy = (copied_row *)(b->bytes + b->size);
    int64_t *lengths = (int64_t *)(copy + 1);
    const char **cells = (const char **)(lengths + n);
    bool *is_quoted = (bool *)(cells + n);
    char *text = (char *)(is_quoted + n);
    for (int64_t i = 0; i < n; i++) {
        cells[i] = text + (row->cells[i] - row->cells[0]);
        lengths[i] = row->lengths[i];
        is_quoted[i] = row->is_quoted[i];
    }
    if (n) memcpy(text, row->cells[0], (size_t)text_size);
    *copy = (copied_row){*row, bytes};
    copy->row.cells = cells, copy->row.lengths = lengths, copy->row.is_quoted = is_quoted;
    b->size += bytes;
    return SCULL_OK;
}

static void read_rows(void *argument) {
    queue *q = argument;
    q->status = sc_csv_read(&q->host, q->source, copy_row, q);
    hand_over(q, true);
}

/* Gives back the last one, if any. NULL at the end. */
static batch *next_batch(queue *q, batch *last) {
    sc_monitor_lock(&q->monitor);
    if (last) last->size = 0, q->taken++;
    sc_monitor_wake_all(&q->monitor);
    while (q->taken == q->filled && !q->has_ended) sc_monitor_wait(&q->monitor);
    batch *next = q->taken < q->filled ? &q->batches[q->taken % BATCHES] : NULL;
    sc_monitor_unlock(&q->monitor);
    return next;
}

static scull_status take_rows(const scull_host *host, queue *q, sc_csv_taker *take, void *user) {
    for (batch *b = NULL; (b = next_batch(q, b));)
        for (const char *at = b->bytes, *end = at ? at + b->size : NULL; at != end;) {
            const copied_row *copy = (const copied_row *)at;
            SC_TRY(take(user, &copy->row));
            at += copy->bytes;
        }
    if (q->status) snprintf(host->message, host->message_size, "%s", q->message);
    return q->status;
}

scull_status sc_csv_read_ahead(const scull_host *host, sc_csv_source source, sc_csv_taker *take,
                               void *user) {
    if (source.workbook || sc_file_size(host, source.path) < BATCH_BYTES) return sc_csv_read(host, source, take, user);
    queue q = {.host = *host, .source = source};
    q.host.message = q.message, q.host.message_size = sizeof q.message;
    sc_monitor_init(&q.monitor);
    sc_thread thread;
    bool has_thread = sc_thread_start(&thread, read_rows, &q);
    scull_status status =
        has_thread ? take_rows(host, &q, take, user) : sc_csv_read(host, source, take, user);
    sc_monitor_lock(&q.monitor);
    q.is_abandoned = true;
    sc_monitor_wake_all(&q.monitor);
    sc_monitor_unlock(&q.monitor);
    if (has_thread) sc_thread_join(&thread);
    sc_monitor_destroy(&q.monitor);
    for (int i = 0; i < BATCHES; i++) sc_free(host, q.batches[i].bytes);
    return status;
}
