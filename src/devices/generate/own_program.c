#include "devices/generate/own_program.h"

int32_t sc_put_operation(sc_program *p, scull_opcode opcode, scull_dtype dtype, int32_t a,
                         int32_t b, int32_t c) {
    p->instructions[p->instruction_count] = (scull_instruction){opcode, dtype, {a, b, c}, -1, 0, 0};
    return p->instruction_count++;
}

int32_t sc_put_constant(sc_program *p, scull_dtype dtype, double real) {
    int32_t index = sc_put_operation(p, SCULL_OP_CONSTANT, dtype, -1, -1, -1);
    p->instructions[index].real = real;
    return index;
}

int32_t sc_put_access(sc_program *p, scull_opcode opcode, const sc_placed *tensor, int32_t a) {
    int32_t index = sc_put_operation(p, opcode, tensor->type.dtype, a, -1, -1);
    p->instructions[index].operand = p->operand_count;
    p->operands[p->operand_count++] = *tensor;
    return index;
}

void sc_generate_copy(sc_stages *stages, const sc_placed *to, const sc_placed *from) {
    sc_program p = {.space = to->type};
    int32_t value =
        from ? sc_put_access(&p, SCULL_OP_LOAD, from, -1) : sc_put_constant(&p, to->type.dtype, 0);
    value = sc_put_operation(&p, SCULL_OP_CAST, to->type.dtype, value, -1, -1);
    sc_put_access(&p, SCULL_OP_STORE, to, value);
    sc_generate_own_program(stages, &p);
}
