/* print.c: a kernel as one line of text, and as the work that it does. */
#include "base/list.h"
#include "plan/plan.h"

static const char *const opcode_names[] = {
    "load",    "constant", "index",   "random",     "anchor", "cast",  "neg",    "abs",
    "sqrt",    "exp",      "log",     "log1p",      "tanh",   "erf",   "sin",    "cos",
    "floor",   "add",      "sub",     "mul",        "div",    "pow",   "shrink", "maximum",
    "minimum", "equal",    "less",    "less_equal", "select", "store", "sum",    "max",
    "min",     "row_sum",  "row_max", "row_min"};
_Static_assert(SC_COUNT(opcode_names) == SCULL_OP_ROW_MIN + 1, "an opcode has no name");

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

static double multiply_adds(const scull_kernel *k) {
    const scull_operand *in = k->operands;
    double results = (double)sc_elements(&k->space);
    if (sc_index_in("matmul|matmul_by_panels|sum_of_matmuls|quantized_matmul", k->op) >= 0)
        return results * (double)in[0].shape[in[0].rank - 1];
    if (sc_index_in("lstm|lstm_gradient", k->op) >= 0)
        return (double)sc_elements(&in[0]) * (double)sc_elements(&in[1]);
    if (!strcmp(k->op, "conv")) return results * (double)sc_dim_product(&in[1], 1, 4);
    if (!strcmp(k->op, "conv_input_gradient"))
        return (double)sc_elements(&in[0]) * (double)sc_dim_product(&in[1], 1, 4);
    if (!strcmp(k->op, "conv_weight_gradient"))
        return (double)sc_elements(&in[1]) * (double)sc_dim_product(&k->space, 1, 4);
    if (sc_index_in("attention|attention_with_sums|attention_gradient|attention_gradient_from_sums",
                    k->op) < 0)
        return 0;
    if (in[3].dtype == SCULL_I64) return 0; /* only the ranges know how many keys are seen */
    double products = k->input_count == 4 ? 2 : 5, seen = k->ints[0] ? 0.5 : 1;
    return products * seen * (double)sc_elements(&in[0]) * (double)in[1].shape[2];
}

static double distinct_bytes(const scull_operand *t) {
    double bytes = (double)sc_dtype_bytes(t->dtype);
    for (int32_t i = 0; i < t->rank; i++)
        if (t->strides[i]) bytes *= (double)t->shape[i];
    return bytes;
}

void sc_measure_launch(const sc_launch *launch, scull_kernel_event *event) {
    const scull_kernel *k = &launch->kernel;
    event->op = k->op;
    event->flops = 2 * multiply_adds(k);
    event->bytes = 0;
    /* Of a table, only the rows named are touched: as many as come out, or go in. */
    bool scatters = sc_index_in("scatter|scatter_add|sparse_sgd", k->op) >= 0;
    if (scatters || !strcmp(k->op, "gather")) {
        event->bytes =
            distinct_bytes(&k->operands[1]) + (scatters ? 3 : 2) * distinct_bytes(&k->operands[2]);
        return;
    }
    for (int32_t i = 0; i < (k->instruction_count ? k->input_count : k->operand_count); i++)
        event->bytes += distinct_bytes(&k->operands[i]);
    for (const scull_instruction *in = k->instructions; in < k->instructions + k->instruction_count;
         in++)
        if (in->opcode == SCULL_OP_LOAD || sc_is_store(in))
            event->bytes += distinct_bytes(&k->operands[in->operand]);
}
