#include "support/tensors.h"

#include "base/dtype.h"
#include "base/random.h"

#include <stdlib.h>

enum { GUARD_BYTE = 0xa5, GUARD_ELEMENTS = 33 /* odd, so that data is aligned to no more */ };

typedef struct guarded {
    scull_tensor view;
    int64_t shape[SCULL_MAX_RANK], strides[SCULL_MAX_RANK];
    size_t bytes;
    struct guarded *older;
} guarded;

test_rng rng;
bool mixes_layouts = true;
const scull_dtype floats[4] = {SCULL_F16, SCULL_BF16, SCULL_F32, SCULL_F64};
const scull_dtype numbers[6] = {SCULL_F16, SCULL_BF16, SCULL_F32, SCULL_F64, SCULL_I32, SCULL_I64};
static guarded *newest;

int64_t elements(const scull_tensor *t) {
    int64_t count = 1;
    for (int32_t i = 0; i < t->rank; i++) count *= t->shape[i];
    return count;
}

static char *address_of(const scull_tensor *t, int64_t index) {
    int64_t offset = t->strides ? 0 : index;
    for (int32_t i = t->rank - 1; t->strides && i >= 0; index /= t->shape[i--])
        offset += index % t->shape[i] * t->strides[i];
    return (char *)t->data + t->byte_offset + offset * sc_dtype_bytes(t->dtype);
}

double element(const scull_tensor *t, int64_t index) {
    return sc_load_real(t->dtype, address_of(t, index));
}

void set_element(const scull_tensor *t, int64_t index, double value) {
    sc_store_real(t->dtype, address_of(t, index), value);
}

int64_t source_of(const scull_tensor *narrow, const scull_tensor *wide, int64_t index) {
    int64_t source = 0, step = 1;
    for (int32_t back = 1; back <= narrow->rank; back++) {
        int64_t dim = narrow->shape[narrow->rank - back];
        source += index % dim * step;
        step *= dim;
        index /= wide->shape[wide->rank - back];
    }
    return source;
}

double rounded(scull_dtype dtype, double value) {
    char stored[sizeof(double)];
    sc_store_real(dtype, stored, value);
    return sc_load_real(dtype, stored);
}

double epsilon_of(scull_dtype dtype) {
    static const double of_floats[] = {0x1p-10, 0x1p-7, 0x1p-23, 0x1p-52};
    for (int i = 0; i < COUNT(floats); i++)
        if (dtype == floats[i]) return of_floats[i];
    return 0;
}

/* Nests the axes in a rotated order, and spreads and reverses some. Gives the elements spanned, and
 * adds the place of element 0 to *first. */
static int64_t draw_strides(guarded *t, int64_t *first) {
    int32_t rank = t->view.rank, innermost = rank ? rng_below(&rng, rank) : 0;
    int64_t span = rng_one_in(&rng, 3) ? 2 : 1;
    for (int32_t k = 0; k < rank; k++) {
        int32_t axis = (innermost + rank - k) % rank;
        bool is_reversed = t->shape[axis] && rng_one_in(&rng, 3);
        t->strides[axis] = is_reversed ? -span : span;
        if (is_reversed) *first += (t->shape[axis] - 1) * span;
        span = span * (t->shape[axis] ? t->shape[axis] : 1) + rng_one_in(&rng, 3);
    }
    t->view.strides = t->strides;
    return span;
}

scull_tensor *blank(scull_dtype dtype, int32_t rank, const int64_t *shape) {
    guarded *t = test_alloc(1, sizeof *t);
    t->view = (scull_tensor){.rank = rank, .dtype = dtype, .shape = t->shape};
    for (int32_t i = 0; i < rank; i++) t->shape[i] = shape[i];
    int64_t first = GUARD_ELEMENTS, count = elements(&t->view);
    int64_t span = mixes_layouts && !rng_one_in(&rng, 4) ? draw_strides(t, &first) : count;
    t->bytes = (size_t)((span + 2 * GUARD_ELEMENTS) * sc_dtype_bytes(dtype));
    t->view.data = memset(test_alloc(t->bytes, 1), GUARD_BYTE, t->bytes);
    t->view.byte_offset = (uint64_t)(first * sc_dtype_bytes(dtype));
    t->older = newest;
    newest = t;
    for (int64_t i = 0; i < count; i++) set_element(&t->view, i, 7);
    return &t->view;
}

scull_tensor *blank_like(scull_dtype dtype, const scull_tensor *model_tensor) {
    return blank(dtype, model_tensor->rank, model_tensor->shape);
}

scull_tensor *copy_as(scull_dtype dtype, const scull_tensor *t) {
    scull_tensor *copy = blank_like(dtype, t);
    for (int64_t i = elements(t) - 1; i >= 0; i--) set_element(copy, i, element(t, i));
    return copy;
}

scull_tensor *with_values(scull_tensor *t, int count, const double *values) {
    assert_int_equal(elements(t), count);
    for (int i = 0; i < count; i++) set_element(t, i, values[i]);
    return t;
}

scull_tensor *randomized(scull_tensor *t, double low, double high) {
    for (int64_t i = elements(t) - 1; i >= 0; i--) set_element(t, i, rng_real(&rng, low, high));
    return t;
}

scull_tensor *of_any_shape(scull_dtype dtype, int64_t most) {
    int32_t rank = rng_below(&rng, SCULL_MAX_RANK + 1);
    int64_t shape[SCULL_MAX_RANK];
    for (int32_t i = 0; i < rank; i++) {
        shape[i] = 1 + rng_below(&rng, (int64_t)(1.5 * pow((double)most, 1.0 / (rank - i))));
        if (shape[i] > most) shape[i] = most;
        most /= shape[i];
    }
    if (rank && rng_one_in(&rng, 12)) shape[rng_below(&rng, rank)] = 0;
    return blank(dtype, rank, shape);
}

uint64_t digest_of_tensors(void) {
    uint64_t hash = 0;
    for (const guarded *t = newest; t; t = t->older)
        for (size_t i = 0; i < t->bytes; i++)
            hash = sc_hash_mix(hash, ((const uint8_t *)t->view.data)[i]);
    return hash;
}

void free_tensors(void) {
    int64_t stray_bytes = 0;
    while (newest) {
        guarded *t = newest;
        newest = t->older;
        for (int64_t i = elements(&t->view) - 1; i >= 0; i--)
            memset(address_of(&t->view, i), GUARD_BYTE, scull_dtype_size(t->view.dtype));
        for (size_t i = 0; i < t->bytes; i++)
            stray_bytes += ((const uint8_t *)t->view.data)[i] != GUARD_BYTE;
        free(t->view.data);
        free(t);
    }
    assert_int_equal(stray_bytes, 0);
}

int tensors_teardown(void **state) {
    rng = (test_rng){0};
    mixes_layouts = true;
    fixture_teardown(state);
    free_tensors();
    return 0;
}

void check_holds(place at, const scull_tensor *t, int count, const double *values) {
    check_near(at, (double)elements(t), count, 0);
    for (int i = 0; i < count; i++) check_near(at, element(t, i), values[i], 0);
}

void check_same(place at, const scull_tensor *got, const scull_tensor *wanted) {
    check_near(at, (double)elements(got), (double)elements(wanted), 0);
    for (int64_t i = elements(got) - 1; i >= 0; i--)
        if (element(got, i) != element(wanted, i))
            check_near(at, element(got, i), element(wanted, i), 0);
}
