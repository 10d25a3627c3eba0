#include "devices/generate/matrices.h"

#include "base/dtype.h"
#include "base/shape.h"

enum { RESULT = SC_MATRIX_RESULT, NONE = -1 };

bool sc_is_transposed(const scull_operand *t, int which) {
    int32_t last = t->rank - 1;
    return which != RESULT && t->strides[last - 1] == 1 && t->shape[last - 1] > 1 &&
           t->strides[last] != 1;
}

bool sc_use_matrix(sc_matrices *m, int which, const sc_placed *given, int64_t unit) {
    const scull_operand *t = &given->type;
    bool turned = sc_is_transposed(t, which);
    int32_t inner = t->rank - 1 - turned, outer = t->rank - 2 + turned;
    int64_t pitch = t->shape[outer] > 1 ? t->strides[outer] : t->shape[inner];
    m->of[which] = (sc_matrix){*given, turned, .pitch = pitch};
    for (int32_t i = 0; i < t->rank - 2; i++)
        if (t->shape[i] > 1 && (t->strides[i] < 0 || t->strides[i] % unit)) return false;
    return (t->shape[inner] == 1 || t->strides[inner] == 1) && pitch >= t->shape[inner] &&
           pitch <= INT32_MAX && pitch % unit == 0;
}

/* Zeroes what lies past the dimensions of `inside`. */
static void clear_margins(sc_stages *stages, const sc_placed *whole, const scull_operand *inside) {
    for (int32_t axis = inside->rank - 2; axis < inside->rank; axis++) {
        sc_placed margin = *whole;
        margin.type.shape[axis] -= inside->shape[axis];
        margin.spot.offset +=
            inside->shape[axis] * whole->type.strides[axis] * sc_dtype_bytes(whole->type.dtype);
        if (margin.type.shape[axis]) sc_generate_copy(stages, &margin, NULL);
    }
}

/* A matrix that the batch shares is copied once. A transposed one stays so. */
sc_placed sc_stage_matrix(sc_stages *stages, sc_matrices *m, int which, sc_placed given,
                          scull_operand copy_type) {
    int32_t last = given.type.rank - 1, order[SCULL_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int32_t i = 0; which != RESULT && i < last - 1; i++)
        if (!given.type.strides[i]) given.type.shape[i] = copy_type.shape[i] = 1;
    if (sc_is_transposed(&given.type, which)) order[last - 1] = last, order[last] = last - 1;
    sc_placed whole = sc_new_placed(stages, copy_type, order), inside = whole;
    memcpy(inside.type.shape, given.type.shape, sizeof inside.type.shape);
    if (which != RESULT) {
        sc_generate_copy(stages, &inside, &given);
        clear_margins(stages, &whole, &inside.type);
    }
    for (int32_t i = 0; i < last - 1; i++)
        if (copy_type.shape[i] == 1) whole.type.strides[i] = 0;
    sc_use_matrix(m, which, &whole, 1);
    return inside;
}

/* One call takes the longest of the batch's axes, with all that continue it in every matrix. */
void sc_choose_batch(sc_matrices *m) {
    scull_operand *calls = &m->calls;
    *calls = m->of[RESULT].placed.type;
    calls->rank -= 2;
    int32_t innermost = NONE;
    for (int32_t axis = calls->rank - 1; axis >= 0; axis--) {
        bool continues = innermost != NONE;
        for (int i = 0; continues && i < SC_MATRICES; i++) {
            const int64_t *strides = m->of[i].placed.type.strides;
            continues = strides[axis] == strides[innermost] * calls->shape[innermost];
        }
        if (continues) calls->shape[innermost] *= calls->shape[axis], calls->shape[axis] = 1;
        if (calls->shape[axis] > 1) innermost = axis;
    }
    int32_t longest = NONE;
    m->batch = 1;
    for (int32_t axis = 0; axis < calls->rank; axis++)
        if (calls->shape[axis] > m->batch) m->batch = calls->shape[longest = axis];
    if (longest == NONE) return;
    calls->shape[longest] = 1;
    for (int i = 0; i < SC_MATRICES; i++)
        m->of[i].batch_stride = m->of[i].placed.type.strides[longest];
}

scull_memory sc_matrix_memory(const sc_matrix *m, const int64_t *index,
                              const scull_memory *operands, scull_memory workspace) {
    scull_memory memory = sc_memory_at(m->placed.spot, operands, workspace);
    memory.offset += sc_offset_of(&m->placed.type, index) * sc_dtype_bytes(m->placed.type.dtype);
    return memory;
}
