#include "support/snapshot.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void report_failure(report *r, const char *format, ...) {
    if (!passed(r)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(r->text, sizeof r->text, format, arguments);
    va_end(arguments);
}

void report_during(report *r, const char *format, ...) {
    size_t used = strlen(r->text);
    if (!used || used + 2 >= sizeof r->text) return;
    r->text[used++] = '\n';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(r->text + used, sizeof r->text - used, format, arguments);
    va_end(arguments);
}

bool trial_note(trial *t, const char *call, scull_status status) {
    if (status != SCULL_OK)
        report_failure(t->report, "%s gave status %d: %s", call, status, scull_error(t->context));
    return passed(t->report);
}

bool is_float(scull_dtype dtype) {
    return dtype == SCULL_F16 || dtype == SCULL_BF16 || dtype == SCULL_F32 || dtype == SCULL_F64;
}

void *test_alloc(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) abort();
    return memory;
}

array array_new(const char *name, scull_dtype dtype, int32_t rank, const int64_t *shape) {
    array a = {.dtype = dtype, .rank = rank, .count = 1};
    snprintf(a.name, sizeof a.name, "%s", name);
    for (int32_t i = 0; i < rank; i++) a.count *= a.shape[i] = shape[i];
    a.values = test_alloc((size_t)a.count, sizeof *a.values);
    return a;
}

void array_randomize(array *a, test_rng *rng, double low, double high) {
    for (int64_t i = 0; i < a->count; i++) {
        double x = rng_real(rng, low, high);
        a->values[i] = is_float(a->dtype) ? x : floor(x);
    }
}

scull_status array_write(const array *a, scull_model *model, scull_role role) {
    scull_tensor from = {.data = a->values, .rank = a->rank, .dtype = SCULL_F64, .shape = a->shape};
    if (is_float(a->dtype)) return scull_write(model, role, a->name, &from);

    int64_t *integers = test_alloc((size_t)a->count, sizeof *integers);
    for (int64_t i = 0; i < a->count; i++) integers[i] = (int64_t)a->values[i];
    from.data = integers;
    from.dtype = SCULL_I64;
    scull_status status = scull_write(model, role, a->name, &from);
    free(integers);
    return status;
}

/* Zeros in the tensor's present shape; a scalar after a failure. */
static array array_like(trial *t, scull_role role, int64_t index) {
    scull_tensor_info info = {.size = sizeof info, .name = ""};
    (void)TRY(t, scull_describe(t->model, role, index, &info));
    for (int32_t i = 0; i < info.rank; i++)
        if (info.shape[i] < 0) report_failure(t->report, "'%s' has no shape yet", info.name);
    return array_new(info.name, info.dtype, passed(t->report) ? info.rank : 0, info.shape);
}

array trial_read(trial *t, scull_role role, int64_t index) {
    array a = array_like(t, role, index);
    scull_tensor to = {.data = a.values, .rank = a.rank, .dtype = SCULL_F64, .shape = a.shape};
    (void)TRY(t, scull_read(t->model, role, a.name, &to));
    return a;
}

void trial_feed(trial *t, test_rng *rng, int64_t id_limit) {
    for (int64_t i = 0; passed(t->report) && i < scull_count(t->model, SCULL_INPUT); i++) {
        array a = array_like(t, SCULL_INPUT, i);
        bool real = is_float(a.dtype);
        array_randomize(&a, rng, real ? -1 : 0, real ? 1 : (double)id_limit);
        (void)TRY(t, array_write(&a, t->model, SCULL_INPUT));
        free(a.values);
    }
}

static void snapshot_add(snapshot *s, array a) {
    s->arrays = realloc(s->arrays, (size_t)(s->count + 1) * sizeof a);
    if (!s->arrays) abort();
    s->arrays[s->count++] = a;
}

void snapshot_take(snapshot *s, trial *t, scull_role role) {
    static const char *const roles[] = {"input", "output", "weight", "gradient", "state"};
    for (int64_t i = 0; passed(t->report) && i < scull_count(t->model, role); i++) {
        array a = trial_read(t, role, i), labelled = a;
        snprintf(labelled.name, sizeof a.name, "%s '%.80s'", roles[role], a.name);
        snapshot_add(s, labelled);
    }
}

void snapshot_add_number(snapshot *s, const char *name, double value) {
    array a = array_new(name, SCULL_F64, 0, NULL);
    a.values[0] = value;
    snapshot_add(s, a);
}

static void array_compare(const array *got, const array *wanted, double tolerance, report *r) {
    if (got->dtype != wanted->dtype || got->rank != wanted->rank ||
        memcmp(got->shape, wanted->shape, sizeof got->shape) != 0) {
        report_failure(r, "%s differs in type or shape from %s", got->name, wanted->name);
        return;
    }
    double largest = 0;
    for (int64_t i = 0; i < wanted->count; i++)
        if (isfinite(wanted->values[i])) largest = fmax(largest, fabs(wanted->values[i]));
    double allowed = is_float(got->dtype) ? tolerance * (largest + 0.1) : 0;
    for (int64_t i = 0; i < got->count; i++) {
        double x = got->values[i], y = wanted->values[i];
        if (x == y || (isnan(x) && isnan(y)) || fabs(x - y) <= allowed) continue;
        report_failure(r, "%s, element %" PRId64 " of %" PRId64 ": %.17g, but %.17g +- %.2g is due",
                       got->name, i, got->count, x, y, allowed);
        return;
    }
}

void snapshot_compare(const snapshot *got, const snapshot *wanted, double tolerance, report *r) {
    if (got->count != wanted->count || !got->count)
        report_failure(r, "%d tensors are compared with %d", got->count, wanted->count);
    for (int i = 0; passed(r) && i < got->count; i++) {
        array_compare(&got->arrays[i], &wanted->arrays[i], tolerance, r);
        report_during(r, "in tensor %d of the %d taken", i, got->count);
    }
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

void snapshot_free(snapshot *s) {
    for (int i = 0; i < s->count; i++) free(s->arrays[i].values);
    free(s->arrays);
    *s = (snapshot){0};
}
