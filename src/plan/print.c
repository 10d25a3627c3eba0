/* print.c: a kernel as one line of text. */
#include "plan/plan.h"

static const char *const opcode_names[] = {
    "load",       "constant", "index", "random", "anchor", "cast",    "neg",     "abs",   "sqrt",
    "exp",        "log",      "log1p", "tanh",   "erf",    "sin",     "cos",     "floor", "add",
    "sub",        "mul",      "div",   "pow",    "shrink", "maximum", "minimum", "equal", "less",
    "less_equal", "select",   "store", "sum",    "max",    "min"};
_Static_assert(SC_COUNT(opcode_names) == SCULL_OP_STORE_MIN + 1, "an opcode has no name");

void sc_print_launch(sc_text *text, const sc_launch *launch) {
    const scull_kernel *kernel = &launch->kernel;
    sc_text_add(text, "%s %s", kernel->op, sc_text_of(&kernel->space).chars);
    for (int32_t i = 0; i < kernel->input_count; i++)
        sc_text_add(text, "%s %s", i ? "," : " from", sc_text_of(&kernel->operands[i]).chars);
    if (kernel->instruction_count) sc_text_add(text, ":");
    for (int32_t i = 0; i < kernel->instruction_count; i++) {
        scull_opcode opcode = kernel->instructions[i].opcode;
        if (opcode != SCULL_OP_CONSTANT && opcode != SCULL_OP_ANCHOR)
            sc_text_add(text, " %s", opcode_names[opcode]);
    }
}
