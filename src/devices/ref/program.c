/* program.c: runs a kernel's scalar program, one element at a time. */
#include "base/random.h"
#include "devices/host_memory.h"
#include "devices/ref/ref.h"

#include <math.h>

typedef struct machine {
    const scull_kernel *kernel;
    const scull_memory *operands;
    int64_t index[SCULL_MAX_RANK];
    sc_number results[SCULL_MAX_INSTRUCTIONS]; /* of a reduction: its total so far */
} machine;

static double real_op(scull_opcode opcode, double a, double b) {
    switch (opcode) {
    case SCULL_OP_NEG: return -a;
    case SCULL_OP_ABS: return fabs(a);
    case SCULL_OP_SQRT: return sqrt(a);
    case SCULL_OP_EXP: return exp(a);
    case SCULL_OP_LOG: return log(a);
    case SCULL_OP_LOG1P: return log1p(a);
    case SCULL_OP_TANH: return tanh(a);
    case SCULL_OP_ERF: return erf(a);
    case SCULL_OP_SIN: return sin(a);
    case SCULL_OP_COS: return cos(a);
    case SCULL_OP_FLOOR: return floor(a);
    case SCULL_OP_ADD:
    case SCULL_OP_STORE_SUM: return a + b;
    case SCULL_OP_SUB: return a - b;
    case SCULL_OP_MUL: return a * b;
    case SCULL_OP_DIV: return a / b;
    case SCULL_OP_POW: return pow(a, b);
    case SCULL_OP_SHRINK: return fabs(a) < b ? 0 : a;
    case SCULL_OP_MAXIMUM:
    case SCULL_OP_STORE_MAX: return a > b || isnan(a) ? a : b;
    default: return a < b || isnan(a) ? a : b;
    }
}

static int64_t integer_op(scull_opcode opcode, int64_t a, int64_t b) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b; /* these wrap */
    switch (opcode) {
    case SCULL_OP_NEG: return (int64_t)(0 - x);
    case SCULL_OP_ABS: return a < 0 ? (int64_t)(0 - x) : a;
    case SCULL_OP_ADD:
    case SCULL_OP_STORE_SUM: return (int64_t)(x + y);
    case SCULL_OP_SUB: return (int64_t)(x - y);
    case SCULL_OP_MUL: return (int64_t)(x * y);
    case SCULL_OP_DIV: return b == 0 ? 0 : b == -1 ? (int64_t)(0 - x) : a / b;
    case SCULL_OP_MAXIMUM:
    case SCULL_OP_STORE_MAX: return sc_max(a, b);
    default: return sc_min(a, b);
    }
}

static sc_number arithmetic(scull_opcode opcode, scull_dtype dtype, sc_number a, sc_number b) {
    return sc_is_float(dtype) ? (sc_number){.real = real_op(opcode, a.real, b.real)}
                              : (sc_number){.integer = integer_op(opcode, a.integer, b.integer)};
}

static sc_number compare(scull_opcode opcode, scull_dtype dtype, sc_number a, sc_number b) {
    bool less = sc_is_float(dtype) ? a.real < b.real : a.integer < b.integer;
    bool equal = sc_is_float(dtype) ? a.real == b.real : a.integer == b.integer;
    return (sc_number){.integer = opcode == SCULL_OP_EQUAL  ? equal
                                  : opcode == SCULL_OP_LESS ? less
                                                            : less || equal};
}

static sc_number cast(scull_dtype to, scull_dtype from, sc_number a) {
    int64_t element;
    sc_number_store(to, &element, from, a);
    return sc_number_load(to, &element);
}

/* What a reduction gives over no elements. */
static sc_number identity(scull_opcode opcode, scull_dtype dtype) {
    if (opcode == SCULL_OP_STORE_SUM) return (sc_number){.integer = 0};
    bool lowest = opcode == SCULL_OP_STORE_MAX;
    switch (dtype) {
    case SCULL_BOOL: return (sc_number){.integer = !lowest};
    case SCULL_U8: return (sc_number){.integer = lowest ? 0 : UINT8_MAX};
    case SCULL_I32: return (sc_number){.integer = lowest ? INT32_MIN : INT32_MAX};
    case SCULL_I64: return (sc_number){.integer = lowest ? INT64_MIN : INT64_MAX};
    default: return (sc_number){.real = lowest ? -INFINITY : INFINITY};
    }
}

static int64_t offset_in(const machine *m, int32_t operand) {
    const scull_operand *t = &m->kernel->operands[operand];
    int64_t offset = 0;
    for (int32_t i = 0; i < t->rank; i++)
        if (t->shape[i] > 1) offset += m->index[i] * t->strides[i];
    return offset;
}

static char *element_in(const machine *m, int32_t operand) {
    return sc_address(m->operands[operand]) +
           offset_in(m, operand) * sc_dtype_bytes(m->kernel->operands[operand].dtype);
}

static void store(const machine *m, const scull_instruction *in, sc_number x) {
    sc_number_store(m->kernel->operands[in->operand].dtype, element_in(m, in->operand), in->dtype,
                    x);
}

static bool is_reduction(const scull_instruction *in) { return in->opcode >= SCULL_OP_STORE_SUM; }

static sc_number evaluate(const machine *m, const scull_instruction *in, sc_number total) {
    sc_number arg[3] = {{0}};
    for (int i = 0; i < 3; i++)
        if (in->args[i] >= 0) arg[i] = m->results[in->args[i]];
    switch (in->opcode) {
    case SCULL_OP_LOAD: return sc_number_load(in->dtype, element_in(m, in->operand));
    case SCULL_OP_CONSTANT:
        return sc_is_float(in->dtype) ? (sc_number){.real = in->real}
                                      : (sc_number){.integer = in->integer};
    case SCULL_OP_INDEX: return (sc_number){.integer = offset_in(m, in->operand)};
    case SCULL_OP_RANDOM: {
        uint64_t place = (uint64_t)arg[2].integer + (uint64_t)offset_in(m, in->operand);
        uint16_t bits = sc_random_bits((uint64_t)arg[0].integer, place, (uint32_t)arg[1].integer,
                                       (uint32_t)in->integer);
        return (sc_number){.real = bits / 65536.0};
    }
    case SCULL_OP_CAST: return cast(in->dtype, m->kernel->instructions[in->args[0]].dtype, arg[0]);
    case SCULL_OP_EQUAL:
    case SCULL_OP_LESS:
    case SCULL_OP_LESS_EQUAL:
        return compare(in->opcode, m->kernel->instructions[in->args[0]].dtype, arg[0], arg[1]);
    case SCULL_OP_SELECT: return arg[0].integer ? arg[1] : arg[2];
    case SCULL_OP_STORE: store(m, in, arg[0]); return arg[0];
    case SCULL_OP_STORE_SUM:
    case SCULL_OP_STORE_MAX:
    case SCULL_OP_STORE_MIN: return arithmetic(in->opcode, in->dtype, total, arg[0]);
    default: return arithmetic(in->opcode, in->dtype, arg[0], arg[1]);
    }
}

static void run_element(machine *m) {
    for (int32_t i = 0; i < m->kernel->instruction_count; i++) {
        const scull_instruction *in = &m->kernel->instructions[i];
        sc_number x = evaluate(m, in, m->results[i]);
        if (sc_wide(in->dtype) == SCULL_F32 && !is_reduction(in)) x.real = (float)x.real;
        m->results[i] = x;
    }
}

void sc_ref_run_program(const scull_kernel *kernel, const scull_memory *operands) {
    machine m = {.kernel = kernel, .operands = operands};
    const scull_instruction *program = kernel->instructions;
    scull_operand kept = kernel->space, reduced = kernel->space;
    for (int32_t i = 0; i < kept.rank; i++)
        (kernel->reduced_axes >> i & 1 ? &kept : &reduced)->shape[i] = 1;

    int64_t outer[SCULL_MAX_RANK] = {0}, inner[SCULL_MAX_RANK] = {0};
    int64_t terms = sc_elements(&reduced);
    for (int64_t k = sc_elements(&kept); k > 0; k--, sc_next_index(&kept, outer)) {
        for (int32_t i = 0; i < kernel->instruction_count; i++)
            if (is_reduction(&program[i]))
                m.results[i] = identity(program[i].opcode, program[i].dtype);
        for (int64_t r = terms; r > 0; r--, sc_next_index(&reduced, inner)) {
            for (int32_t i = 0; i < kept.rank; i++) m.index[i] = outer[i] + inner[i];
            run_element(&m);
        }
        memcpy(m.index, outer, sizeof outer);
        for (int32_t i = 0; i < kernel->instruction_count; i++)
            if (is_reduction(&program[i])) store(&m, &program[i], m.results[i]);
    }
}
