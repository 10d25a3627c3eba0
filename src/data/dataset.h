/* dataset.h: samples as the model is fed them. Each input, and the target, is a feature, which
 * reads its own values. reader.h makes a data set from a user's files. */
#ifndef SC_DATASET_H
#define SC_DATASET_H

#include "data/order.h"
#include "data/schema.h"
#include "formats/array.h"

typedef struct sc_dataset sc_dataset;

/* What a feature is asked for. */
typedef struct sc_selection {
    const scull_host *host; /* for a failure's message: this may be another thread */
    const int64_t *indices; /* [samples] */
    int64_t samples;
    int64_t length; /* to pad each to, where they differ in that; else 0 */
    int64_t epoch;  /* which draws the augmentation; -1 for none */
    scull_dtype dtype;
    char *values;  /* [samples, ...], to be filled in */
    char *scratch; /* [the feature's scratch_bytes] */
} sc_selection;

typedef struct sc_feature {
    sc_field field;
    scull_status (*read)(const sc_dataset *data, const struct sc_feature *feature,
                         const sc_selection *selection);
    sc_array array; /* what `read` works from, and the checksum covers */
    double divisor; /* 1, or 255 for pixels */
    int64_t scratch_bytes;
    bool is_padded; /* along its first axis, to its batch's length, or to its own if that is less */
} sc_feature;

/* Where samples differ in length, each is padded to that of a bucket. */
enum { SC_MOST_BUCKETS = 4 };
typedef struct sc_lengths {
    int64_t (*of_sample)(const sc_dataset *data, int64_t index);
    int64_t buckets[SC_MOST_BUCKETS]; /* rising */
    int bucket_count;                 /* 0 where all samples have one shape */
    int64_t truncated, dropped;       /* samples that were too long */
    bool is_packed;                   /* as packs.h says, in the place of that padding */
    bool has_long_packs;              /* each holds a whole micro-batch */
    bool has_pairs;                   /* a sample is a chosen and a rejected sequence */
    int64_t tokens, labels;           /* of all samples */
    int64_t most_labels;              /* of one */
} sc_lengths;

struct sc_dataset {
    sc_arrays store;                         /* holds the features' memory */
    sc_feature features[SC_MOST_INPUTS + 1]; /* the target, if any, is last */
    int64_t feature_count, samples;
    sc_holdout holdout;           /* all that is not trained on */
    sc_holdout tested, validated; /* its two parts */
    sc_lengths lengths;
    bool has_test_split;
    bool has_chats;
    double *precomputed;     /* [samples]: what the task makes of the initial weights; or NULL */
    const char **file_names; /* [samples], where each is a file or has an id; else NULL */
    const char *id_column;   /* where those are ids, its name */
    void *state;             /* the features' own */
    void (*free_state)(void *state);
};

sc_dataset sc_dataset_empty(const scull_host *host);
void sc_dataset_free(sc_dataset *data);
/* Of all that the model would be fed. Stored runs depend on it. */
uint64_t sc_dataset_checksum(const sc_dataset *data);

/* array: [samples, ...], with as many elements for each as the field has. */
scull_status sc_add_array_feature(sc_dataset *data, sc_field field, sc_array array, double divisor);

static inline const sc_feature *sc_target_of(const sc_dataset *data) {
    return &data->features[data->feature_count - 1];
}
static inline int64_t sc_longest_bucket(const sc_dataset *data) {
    return data->lengths.buckets[sc_max(data->lengths.bucket_count - 1, 0)];
}
int sc_bucket_of(const sc_dataset *data, int64_t index);

#endif
