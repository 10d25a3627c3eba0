#include "check/trial.h"

#include "base/os.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void sc_report_failure(sc_report *r, const char *format, ...) {
    if (!sc_passed(r)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(r->text, sizeof r->text, format, arguments);
    va_end(arguments);
}

void sc_report_during(sc_report *r, const char *format, ...) {
    size_t used = strlen(r->text);
    if (!used || used + 2 >= sizeof r->text) return;
    r->text[used++] = '\n';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(r->text + used, sizeof r->text - used, format, arguments);
    va_end(arguments);
}

bool sc_trial_note(sc_trial *t, const char *call, scull_status status) {
    if (status != SCULL_OK)
        sc_report_failure(t->report, "%s gave status %d: %s", call, status,
                          scull_error(t->context));
    return sc_passed(t->report);
}

static void *allocate(sc_report *r, size_t count, size_t size) {
    char message[SC_MESSAGE_SIZE];
    scull_host system = sc_host_from(&(scull_options){0}, message);
    void *memory = sc_alloc(r->host ? r->host : &system, count, size);
    if (!memory) sc_report_failure(r, "out of memory");
    r->lacks_memory = r->lacks_memory || !memory;
    return memory;
}

static void release(const scull_host *host, void *memory) {
    if (host)
        sc_free(host, memory);
    else
        sc_system_release(NULL, memory);
}

sc_test_tensor sc_test_tensor_new(sc_report *r, const char *name, scull_dtype dtype, int32_t rank,
                                  const int64_t *shape) {
    sc_test_tensor a = {.dtype = dtype, .rank = rank, .count = 1, .host = r->host};
    snprintf(a.name, sizeof a.name, "%s", name);
    for (int32_t i = 0; i < rank; i++) a.count *= a.shape[i] = shape[i];
    a.values = allocate(r, (size_t)a.count, sizeof *a.values);
    if (!a.values) a.count = 0;
    return a;
}

void sc_test_tensor_free(sc_test_tensor *a) {
    release(a->host, a->values);
    a->values = NULL;
}

scull_tensor sc_test_tensor_view(const sc_test_tensor *a) {
    return (scull_tensor){
        .data = a->values, .rank = a->rank, .dtype = SCULL_F64, .shape = a->shape};
}

void sc_test_tensor_randomize(sc_test_tensor *a, sc_rng *rng, double low, double high) {
    for (int64_t i = 0; i < a->count; i++) {
        double x = sc_rng_real(rng, low, high);
        a->values[i] = sc_is_float(a->dtype) ? x : floor(x);
    }
}

void sc_trial_write(sc_trial *t, scull_role role, const sc_test_tensor *a) {
    scull_tensor from = sc_test_tensor_view(a);
    int64_t *integers = NULL;
    if (!sc_is_float(a->dtype)) {
        from.data = integers = allocate(t->report, (size_t)a->count, sizeof *integers);
        from.dtype = SCULL_I64;
        for (int64_t i = 0; integers && i < a->count; i++) integers[i] = (int64_t)a->values[i];
    }
    (void)SC_ATTEMPT(t, scull_write(t->model, role, a->name, &from));
    release(t->report->host, integers);
}

sc_test_tensor sc_trial_blank(sc_trial *t, scull_role role, int64_t index) {
    scull_tensor_info info = {.size = sizeof info, .name = ""};
    (void)SC_ATTEMPT(t, scull_describe(t->model, role, index, &info));
    for (int32_t i = 0; i < info.rank; i++)
        if (info.shape[i] < 0) sc_report_failure(t->report, "'%s' has no shape yet", info.name);
    return sc_test_tensor_new(t->report, info.name, info.dtype,
                              sc_passed(t->report) ? info.rank : 0, info.shape);
}

sc_test_tensor sc_trial_read(sc_trial *t, scull_role role, int64_t index) {
    sc_test_tensor a = sc_trial_blank(t, role, index);
    scull_tensor to = sc_test_tensor_view(&a);
    (void)SC_ATTEMPT(t, scull_read(t->model, role, a.name, &to));
    return a;
}

void sc_snapshot_add(sc_snapshot *s, sc_test_tensor a, sc_report *r) {
    sc_test_tensor *longer = allocate(r, (size_t)s->count + 1, sizeof a);
    if (!longer) {
        sc_test_tensor_free(&a);
        return;
    }
    if (s->count) memcpy(longer, s->arrays, (size_t)s->count * sizeof a);
    release(r->host, s->arrays);
    s->arrays = longer;
    s->arrays[s->count++] = a;
}

void sc_snapshot_take(sc_snapshot *s, sc_trial *t, scull_role role) {
    static const char *const roles[] = {"input", "output", "weight", "gradient", "state"};
    for (int64_t i = 0; sc_passed(t->report) && i < scull_count(t->model, role); i++) {
        sc_test_tensor a = sc_trial_read(t, role, i), labelled = a;
        snprintf(labelled.name, sizeof a.name, "%s '%.80s'", roles[role], a.name);
        sc_snapshot_add(s, labelled, t->report);
    }
}

static void compare_sample(const sc_test_tensor *got, const sc_test_tensor *wanted,
                           double tolerance, sc_report *r) {
    if (got->dtype != wanted->dtype || got->rank != wanted->rank ||
        memcmp(got->shape, wanted->shape, sizeof got->shape) != 0) {
        sc_report_failure(r, "%s differs in type or shape from %s", got->name, wanted->name);
        return;
    }
    double largest = 0;
    for (int64_t i = 0; i < wanted->count; i++)
        if (isfinite(wanted->values[i])) largest = fmax(largest, fabs(wanted->values[i]));
    double allowed = sc_is_float(got->dtype) ? tolerance * (largest + 0.1) : 0;
    for (int64_t i = 0; i < got->count; i++) {
        double x = got->values[i], y = wanted->values[i];
        if (x == y || (isnan(x) && isnan(y)) || fabs(x - y) <= allowed) continue;
        sc_report_failure(r,
                          "%s, element %" PRId64 " of %" PRId64 ": %.17g, but %.17g +- %.2g is due",
                          got->name, i, got->count, x, y, allowed);
        return;
    }
}

void sc_snapshot_compare(const sc_snapshot *got, const sc_snapshot *wanted, double tolerance,
                         sc_report *r) {
    if (got->count != wanted->count || !got->count)
        sc_report_failure(r, "%d tensors are compared with %d", got->count, wanted->count);
    for (int i = 0; sc_passed(r) && i < got->count; i++) {
        compare_sample(&got->arrays[i], &wanted->arrays[i], tolerance, r);
        sc_report_during(r, "in tensor %d of the %d taken", i, got->count);
    }
}

void sc_snapshot_free(sc_snapshot *s) {
    for (int i = 0; i < s->count; i++) sc_test_tensor_free(&s->arrays[i]);
    if (s->count) release(s->arrays[0].host, s->arrays);
    *s = (sc_snapshot){0};
}
