/* collectives.c: the kernels of graph/ops/exchange.c, which come from the communicator and not from
 * the device. */
#include "plan/collectives.h"

static scull_status start(void *context, const scull_kernel *kernel, void *prepared,
                          const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    const scull_operand *x = &kernel->operands[0];
    return sc_comm_start(((scull_context *)context)->comm,
                         (sc_collective){!strcmp(kernel->op, "all_gather"), x->dtype,
                                         sc_elements(x), operands[0], operands[1]});
}

static scull_status await(void *state, const scull_kernel *kernel, void *prepared,
                          const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    scull_context *context = state;
    const sc_comm_request *request;
    SC_TRY(sc_comm_await(context->comm, operands[1], &request));
    if (!context->tracer) return SCULL_OK;
    sc_type_text type = sc_text_of(&kernel->space);
    context->tracer(context->tracer_user,
                    &(scull_kernel_event){.size = sizeof(scull_kernel_event),
                                          .call = "exchange",
                                          .op = request->what.gathers ? "all_gather" : "all_reduce",
                                          .text = type.chars,
                                          .index = -1,
                                          .start = request->started_at,
                                          .seconds = request->completed_at - request->started_at,
                                          .bytes = (double)sc_bytes(&kernel->space)});
    return SCULL_OK;
}

static const scull_kernel_entry
    all_reduce = {.op = "all_reduce", .layout = SCULL_LAYOUT_DENSE, .launch = start},
    all_gather = {.op = "all_gather", .layout = SCULL_LAYOUT_DENSE, .launch = start},
    await_entry = {.op = "await", .layout = SCULL_LAYOUT_DENSE, .launch = await};
static const scull_kernel_entry *const entries[] = {&all_reduce, &all_gather, &await_entry, NULL};

void sc_add_collectives(scull_context *context, sc_target *target) {
    target->collectives = entries;
    target->collectives_state = context;
}
