/* vector_predictions.c: each sample's embedding, as an npz or a CSV file. */
#include "base/dtype.h"
#include "base/number.h"
#include "formats/csv_writer.h"
#include "formats/npy.h"
#include "formats/npz_writer.h"
#include "tasks/tasks.h"

#define EMBEDDING "embedding"
#define FILE_NAME "file"
enum { VECTORS, FILE_NAMES, ARRAY_COUNT, ARRAY_MEMORY = 16 << 20 };

typedef struct predictor {
    const sc_task *task;
    const char *path;
    sc_csv_writer csv; /* unless its `out` is NULL; it then writes to files[0] */
    sc_writer files[ARRAY_COUNT];
    sc_arrays store; /* the finished arrays */
    scull_dtype real;
    int64_t width, samples; /* the second: so far */
} predictor;

static void start_csv(predictor *p) {
    sc_writer_replace(p->csv.out = &p->files[0], p->task->host, p->path);
    const char *id = p->task->data->id_column;
    if (p->task->data->file_names) sc_csv_put(&p->csv, "", id ? id : FILE_NAME);
    for (int64_t i = 0; i < p->width; i++)
        sc_csv_put(&p->csv, EMBEDDING "_", sc_exact_text((double)i).chars);
    sc_csv_end_row(&p->csv);
}

static void start_arrays(predictor *p) {
    const sc_dataset *data = p->task->data;
    scull_operand all = sc_batch_shape(data->samples, &p->task->head.shape);
    sc_writer_spool(&p->files[VECTORS], p->task->host, ARRAY_MEMORY);
    sc_npy_put_header(&p->files[VECTORS], sc_element_of(p->real), &all);
    if (!data->file_names) return;
    sc_writer_spool(&p->files[FILE_NAMES], p->task->host, ARRAY_MEMORY);
    sc_npy_put_texts(&p->files[FILE_NAMES], data->file_names, data->samples);
}

static scull_status open_vectors(const sc_task *task, int64_t batch_size, const char *path,
                                 void **state) {
    predictor *p = *state = sc_alloc(task->host, 1, sizeof *p);
    (void)batch_size;
    if (!p) return SCULL_ERR_MEMORY;
    *p = (predictor){task, path, .store.region.host = task->host,
                     .real = sc_real_type(task->config), .width = sc_elements(&task->head.shape)};
    (sc_path_ends_with(path, ".csv") ? start_csv : start_arrays)(p);
    return SCULL_OK;
}

static void put_value(predictor *p, double value) {
    char bytes[sizeof value];
    if (p->csv.out) {
        sc_csv_put_real(&p->csv, value, p->real);
        return;
    }
    sc_store_real(p->real, bytes, value);
    sc_writer_put(&p->files[VECTORS], bytes, sc_dtype_bytes(p->real));
}

static scull_status write_batch(void *state, scull_model *model, const sc_batch_outputs *outputs) {
    predictor *p = state;
    const char **file_names = p->task->data->file_names;
    (void)model;
    for (int64_t row = 0; row < outputs->batch->samples; row++, p->samples++) {
        if (p->csv.out && file_names) sc_csv_put(&p->csv, "", file_names[p->samples]);
        for (int64_t i = 0; i < p->width; i++) put_value(p, outputs->values[row * p->width + i]);
        if (p->csv.out) sc_csv_end_row(&p->csv);
    }
    return p->files[0].status;
}

static scull_status commit(void *state) {
    predictor *p = state;
    const char *names[ARRAY_COUNT] = {EMBEDDING, p->task->data->id_column ? "id" : FILE_NAME};
    sc_blob files[ARRAY_COUNT];
    int count = p->task->data->file_names ? ARRAY_COUNT : 1;
    if (p->csv.out) return sc_writer_commit(p->csv.out, NULL);
    for (int i = 0; i < count; i++)
        SC_TRY(sc_arrays_finish_spool(&p->store, &p->files[i], &files[i]));
    return sc_write_npz(p->task->host, p->path, count, names, files);
}

static void close_vectors(void *state) {
    predictor *p = state;
    for (int i = 0; i < ARRAY_COUNT; i++) sc_writer_close(&p->files[i]);
    sc_arrays_free(&p->store);
    sc_free(p->task->host, p);
}

const sc_prediction_writer sc_vector_predictions = {open_vectors, write_batch, commit,
                                                    close_vectors};
