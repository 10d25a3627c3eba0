#include "devices/cuda/program.h"

sc_placed sc_new_placed(sc_stages *stages, scull_operand type, const int32_t *order) {
    sc_lay_out(&type, order);
    return (sc_placed){type, sc_add_workspace(stages, sc_bytes(&type))};
}

void sc_copy_placed(sc_stages *stages, const sc_placed *to, const sc_placed *from) {
    sc_generate_copy(stages, &to->type, to->spot, &from->type, from->spot);
}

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

void sc_add_program(sc_stages *stages, const sc_program *p) {
    scull_operand types[SCULL_MAX_OPERANDS];
    for (int32_t i = 0; i < p->operand_count; i++) types[i] = p->operands[i].type;
    int64_t first = stages->count;
    sc_generate_program(stages, &(scull_kernel){.op = "program",
                                                .space = p->space,
                                                .reduced_axes = p->reduced_axes,
                                                .operand_count = p->operand_count,
                                                .instruction_count = p->instruction_count,
                                                .operands = types,
                                                .instructions = p->instructions});
    /* The new stages name the program's operands, and must name where those lie. */
    for (int64_t i = first; i < stages->count; i++) {
        sc_stage *stage = &stages->items[i];
        for (sc_spot *spot = stage->spots; spot < stage->spots + stage->spot_count; spot++) {
            if (spot->operand == SC_WORKSPACE) continue;
            sc_spot base = p->operands[spot->operand].spot;
            *spot = (sc_spot){base.operand, base.offset + spot->offset};
        }
    }
}
