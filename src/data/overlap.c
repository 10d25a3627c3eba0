#include "data/overlap.h"

#include "base/dtype.h"
#include "data/text_samples.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

enum { MOST_SAMPLES = 1 << 17 };

typedef struct hasher {
    const sc_schema *schema;
    char *values, *scratch; /* for one sample of any feature */
} hasher;

static scull_status hash_sample(const hasher *h, sc_split split, int64_t number, uint64_t *hash) {
    const sc_dataset *data = split.data;
    int64_t index = (split.is_held ? sc_held_row : sc_kept_row)(&data->holdout, number), length;
    *hash = 0;
    const sc_text_samples *texts = h->schema->text.layout ? sc_text_samples_of(data) : NULL;
    for (int64_t i = 0; texts && i < texts->sequences; i++) {
        const uint32_t *tokens = texts->tokens + sc_sequence_start(texts, index, i, &length);
        *hash = XXH3_64bits_withSeed(tokens, (size_t)length * sizeof *tokens, *hash);
    }
    for (const sc_feature *f = data->features; !texts && f < sc_target_of(data); f++) {
        scull_dtype dtype = sc_is_float(f->field.sample.dtype) ? SCULL_F32 : SCULL_I64;
        sc_selection one = {h->schema->region.host, &index, 1, 0, -1, dtype, h->values, h->scratch};
        SC_TRY(f->read(data, f, &one));
        size_t bytes = (size_t)(sc_elements(&f->field.sample) * sc_dtype_bytes(dtype));
        *hash = XXH3_64bits_withSeed(h->values, bytes, *hash);
    }
    return SCULL_OK;
}

static int by_value(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

static scull_status compare(hasher *h, sc_split training, sc_split test, sc_region *scratch) {
    int64_t count = sc_min(sc_split_samples(training), MOST_SAMPLES), room = 0, seen = 0;
    int64_t tested = sc_min(sc_split_samples(test), MOST_SAMPLES);
    for (int64_t i = 0; i < training.data->feature_count; i++)
        room = sc_max(room, sc_elements(&training.data->features[i].field.sample));
    uint64_t *hashes = sc_region_alloc(scratch, (size_t)count, sizeof *hashes), hash;
    h->values = sc_region_alloc(scratch, (size_t)room, sizeof(double));
    h->scratch = sc_region_alloc(scratch, (size_t)room, sizeof(double));
    if (!hashes || !h->values || !h->scratch) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) SC_TRY(hash_sample(h, training, i, &hashes[i]));
    qsort(hashes, (size_t)count, sizeof *hashes, by_value);
    for (int64_t i = 0; i < tested; i++) {
        SC_TRY(hash_sample(h, test, i, &hash));
        seen += bsearch(&hash, hashes, (size_t)count, sizeof hash, by_value) != NULL;
    }
    if (100 * seen >= sc_max(tested, 1))
        sc_notice(
            scratch->host,
            "warning: %" PRId64 " of %" PRId64
            " test samples have the very inputs of a training sample. If they are copies, the "
            "scores are too good; remove those, or keep them together with --holdout-group",
            seen, tested);
    return SCULL_OK;
}

scull_status sc_warn_of_overlap(const sc_schema *schema, sc_split training, sc_split test) {
    if (!test.data || !(schema->columns.count || schema->text.layout)) return SCULL_OK;
    sc_region scratch = {.host = schema->region.host};
    scull_status status = compare(&(hasher){.schema = schema}, training, test, &scratch);
    sc_region_free(&scratch);
    return status;
}
