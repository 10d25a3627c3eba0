/* loader.h: a dataset's batches, by number. A thread prepares the next while one is in use. */
#ifndef SC_LOADER_H
#define SC_LOADER_H

#include "base/os.h"
#include "data/dataset.h"

/* The samples of a data set that are held out, or the others. */
typedef struct sc_split {
    const sc_dataset *data;
    bool is_held;
} sc_split;
int64_t sc_split_samples(sc_split split);

typedef struct sc_batch {
    const sc_dataset *data;
    scull_dtype real; /* f32 or f64: the type of the fields that are not integers */
    int64_t samples;
    int64_t micro_batch_size;         /* the most samples in one */
    int64_t length;                   /* of each, where the data's samples differ in that; else 0 */
    int64_t offset, global_samples;   /* of a shard: where it begins, and its whole batch's size */
    char *values[SC_MOST_INPUTS + 1]; /* for each feature: [samples, ...] */
    const scull_tensor *on_device[SC_MOST_INPUTS + 1]; /* or NULL: copies, to be written instead */
    int64_t *indices;                                  /* [samples], of the dataset */
    scull_status status; /* of reading it; sc_batch_write gives it, and the message */
    char message[SC_MESSAGE_SIZE];
} sc_batch;
scull_dtype sc_batch_dtype(const sc_batch *batch, int64_t feature);
/* Of that many of its samples. */
scull_operand sc_batch_type(const sc_batch *batch, int64_t feature, int64_t samples);
/* Makes it that replica's shard of a batch. The first replicas have one sample more. */
void sc_choose_shard(sc_batch *batch, int64_t global_samples, int64_t replica, int64_t replicas);
/* How many samples the micro-batch has that begins with number `first`. */
int64_t sc_micro_batch_samples(const sc_batch *batch, int64_t first);
/* Writes `count` samples, from number `first` on, to the model's inputs. */
scull_status sc_batch_write(const sc_batch *batch, scull_model *model, int64_t first,
                            int64_t count);

typedef struct sc_loader_options {
    sc_split split;
    int64_t batch_size; /* an epoch's last batch may have fewer */
    int64_t end;        /* no batch from this number on is prepared */
    int64_t micro_batch_size;
    bool shuffle;
    bool groups; /* samples of like length come together, as they do when shuffled */
    uint64_t seed;
    scull_dtype real;
    int64_t replica, replicas; /* only that one's shard of each batch is loaded */
} sc_loader_options;

typedef struct sc_loader {
    sc_loader_options options;
    int64_t per_epoch;   /* batches */
    sc_batch batches[2]; /* batch n is made in batches[n % 2] */
    int64_t *grouped;    /* the split's samples, bucket after bucket; or NULL */
    int64_t bucket_starts[SC_MOST_BUCKETS + 1];
    char *scratch; /* enough for any feature */
    sc_thread thread;
    bool has_thread;
    bool is_quick;      /* the last batch was, so the caller prepares the next one itself */
    sc_monitor monitor; /* guards the rest */
    int64_t wanted, ready;
    bool is_closing;
} sc_loader;

/* The loader must not move, and must be closed even if this fails. */
scull_status sc_loader_open(sc_loader *loader, sc_loader_options options);
/* Batches are numbered from 0 and run across epochs. One lasts until the next call. */
const sc_batch *sc_loader_get(sc_loader *loader, int64_t number);
void sc_loader_close(sc_loader *loader);

#endif
