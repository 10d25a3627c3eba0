#include "support/snapshot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void *test_alloc(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) abort();
    return memory;
}

array array_new(const char *name, scull_dtype dtype, int32_t rank, const int64_t *shape) {
    array a = sc_test_tensor_new(&(report){0}, name, dtype, rank, shape);
    if (!a.values) abort();
    return a;
}

void trial_feed(trial *t, test_rng *rng, int64_t id_limit) {
    for (int64_t i = 0; passed(t->report) && i < scull_count(t->model, SCULL_INPUT); i++) {
        array a = sc_trial_blank(t, SCULL_INPUT, i);
        bool real = is_float(a.dtype);
        array_randomize(&a, rng, real ? -1 : 0, real ? 1 : (double)id_limit);
        sc_trial_write(t, SCULL_INPUT, &a);
        free(a.values);
    }
}

void snapshot_add_number(snapshot *s, const char *name, double value) {
    array a = array_new(name, SCULL_F64, 0, NULL);
    a.values[0] = value;
    sc_snapshot_add(s, a, &(report){0});
}

uint64_t snapshot_digest(const snapshot *s, uint64_t start) {
    uint64_t digest = start;
    for (const array *a = s->arrays; a != s->arrays + s->count; a++) {
        digest = rng_bits(&(test_rng){digest ^ (uint64_t)a->count});
        for (int64_t i = 0; i < a->count; i++) {
            uint64_t bits = UINT64_MAX;
            if (!isnan(a->values[i])) memcpy(&bits, &a->values[i], sizeof bits);
            digest = rng_bits(&(test_rng){digest ^ bits});
        }
    }
    return digest;
}
