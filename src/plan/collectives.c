/* collectives.c: the kernels of graph/ops/exchange.c, which come from the communicator and not from
 * the device. */
#include "plan/collectives.h"

#include "base/list.h"
#include "graph/ops/exchange.h"

static scull_status start(void *context, const scull_kernel *kernel, void *prepared,
                          const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    const scull_operand *x = &kernel->operands[0];
    sc_comm *comm = ((scull_context *)context)->comm;
    sc_collective what = {(sc_collective_kind)sc_index_in(SC_COLLECTIVE_NAMES, kernel->op),
                          x->dtype, sc_elements(x), operands[0], .to = operands[1]};
    if (what.kind == SC_ALL_TO_ALL) {
        what.count = sc_dim_product(x, 1, x->rank);
        what.rows = comm->planned_rows[kernel->ints[SC_EXCHANGE_NUMBER]];
    }
    return sc_comm_start(comm, what);
}

/* By sc_collective_kind. */
static const scull_kernel_entry starts[] = {
    {.op = "all_reduce", .layout = SCULL_LAYOUT_DENSE, .launch = start},
    {.op = "all_gather", .layout = SCULL_LAYOUT_DENSE, .launch = start},
    {.op = "reduce_scatter", .layout = SCULL_LAYOUT_DENSE, .launch = start},
    {.op = "all_to_all", .layout = SCULL_LAYOUT_DENSE, .launch = start}};

void sc_trace_exchange(const scull_context *context, const sc_comm_request *request,
                       const scull_operand *result) {
    if (!context->tracer) return;
    sc_type_text type = sc_text_of(result);
    context->tracer(
        context->tracer_user,
        &(scull_kernel_event){.size = sizeof(scull_kernel_event),
                              .call = "exchange",
                              .op = starts[request->what.kind].op,
                              .text = type.chars,
                              .index = -1,
                              .start = request->started_at,
                              .seconds = request->completed_at - request->started_at,
                              .bytes = (double)sc_result_bytes(context->comm, &request->what)});
}

static scull_status await(void *state, const scull_kernel *kernel, void *prepared,
                          const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    scull_context *context = state;
    const sc_comm_request *request;
    SC_TRY(sc_comm_await(context->comm, operands[kernel->input_count], &request));
    sc_trace_exchange(context, request, &kernel->space);
    return SCULL_OK;
}

static const scull_kernel_entry await_entry = {
    .op = "await", .layout = SCULL_LAYOUT_DENSE, .launch = await};
static const scull_kernel_entry *const entries[] = {&starts[0], &starts[1],   &starts[2],
                                                    &starts[3], &await_entry, NULL};

void sc_add_collectives(scull_context *context, sc_target *target) {
    target->collectives = entries;
    target->collectives_state = context;
}
