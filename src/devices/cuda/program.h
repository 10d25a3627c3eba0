/* program.h: scalar programs that the device writes itself, to run around a library's call. */
#ifndef SC_CUDA_PROGRAM_H
#define SC_CUDA_PROGRAM_H

#include "devices/cuda/cuda.h"

/* A strided tensor, in an operand or in the workspace. */
typedef struct sc_placed {
    scull_operand type;
    sc_spot spot;
} sc_placed;

static inline sc_placed sc_operand_of(const scull_kernel *kernel, int32_t index) {
    return (sc_placed){kernel->operands[index], {index, 0}};
}

/* Room in the workspace for that shape. order: its axes, from the outermost to the innermost. */
sc_placed sc_new_placed(sc_stages *stages, scull_operand type, const int32_t *order);
void sc_copy_placed(sc_stages *stages, const sc_placed *to, const sc_placed *from);

/* Start as {.space = ...}. */
typedef struct sc_program {
    scull_operand space;
    uint32_t reduced_axes;
    int32_t operand_count, instruction_count;
    sc_placed operands[SCULL_MAX_OPERANDS];
    scull_instruction instructions[SCULL_MAX_INSTRUCTIONS];
} sc_program;

/* Each gives the new instruction's index. An argument that is not needed is -1. */
int32_t sc_put_operation(sc_program *p, scull_opcode opcode, scull_dtype dtype, int32_t a,
                         int32_t b, int32_t c);
int32_t sc_put_constant(sc_program *p, scull_dtype dtype, double real);
/* A load, an index, a store or a reduction. Extents of 1 broadcast. */
int32_t sc_put_access(sc_program *p, scull_opcode opcode, const sc_placed *tensor, int32_t a);

void sc_add_program(sc_stages *stages, const sc_program *p);

#endif
