/* own_program.h: scalar programs that a device writes itself, as to run around a library's call. */
#ifndef SC_OWN_PROGRAM_H
#define SC_OWN_PROGRAM_H

#include "devices/generate/generate.h"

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
/* A load, an index, a store or a reduction. Dimensions of 1 broadcast. */
int32_t sc_put_access(sc_program *p, scull_opcode opcode, const sc_placed *tensor, int32_t a);

/* ---- program.c */
void sc_generate_own_program(sc_stages *stages, const sc_program *p);

#endif
