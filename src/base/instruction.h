/* instruction.h: the kinds of instruction in a kernel's program. */
#ifndef SC_INSTRUCTION_H
#define SC_INSTRUCTION_H

#include "scull/device.h"

/* A plain one, or one that reduces. */
static inline bool sc_is_store(const scull_instruction *in) {
    return in->opcode >= SCULL_OP_STORE && in->opcode <= SCULL_OP_STORE_MIN;
}

static inline bool sc_is_reduction(const scull_instruction *in) {
    return in->opcode >= SCULL_OP_STORE_SUM && in->opcode <= SCULL_OP_STORE_MIN;
}

static inline bool sc_is_row_reduction(const scull_instruction *in) {
    return in->opcode >= SCULL_OP_ROW_SUM && in->opcode <= SCULL_OP_ROW_MIN;
}

#endif
