/* collectives.c: the kernels of graph/ops/exchange.c, which come from the communicator and not from
 * the device; and a context's way into its replicas. */
#include "plan/collectives.h"

#include "base/os.h"

#include <stdio.h>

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
    const sc_flight *flight;
    SC_TRY(sc_comm_await(context->comm, operands[1], &flight));
    if (!context->tracer) return SCULL_OK;
    sc_type_text type = sc_text_of(&kernel->space);
    context->tracer(context->tracer_user,
                    &(scull_kernel_event){.size = sizeof(scull_kernel_event),
                                          .call = "exchange",
                                          .op = flight->what.gathers ? "all_gather" : "all_reduce",
                                          .text = type.chars,
                                          .index = -1,
                                          .start = flight->started_at,
                                          .seconds = flight->landed_at - flight->started_at,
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

scull_status sc_join_replicas(scull_context *context, const scull_options *options) {
    const scull_host *host = &context->host;
    scull_replica_options o;
    if (!options->replicas) return SCULL_OK;
    SC_TRY(sc_read_sized(host, "scull_replica_options", &o, sizeof o, options->replicas));
    const char *mpi = sc_mpi_wanted(&o);
    char file[64];
    sc_path module;
    snprintf(file, sizeof file, "scull-mpi-%.40s.so", mpi ? mpi : "");
    if (mpi && !sc_find_plugin(options, file, &module))
        return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                       "this Scull has no %s; install that MPI's development package (%s), and "
                       "build Scull again",
                       file, !strcmp(mpi, "mpich") ? "libmpich-dev" : "libopenmpi-dev");
    return sc_comm_open(host, &o, mpi ? module.chars : NULL, &context->comm);
}

void sc_take_share_of_machine(scull_context *context, scull_options *options) {
    const sc_comm *comm = context->comm;
    if (!options->threads)
        options->threads = sc_threads_for(comm->seats, comm->count, comm->index, sc_usable_cores());
    if (context->found.has_ordinal) return;
    context->found.ordinal =
        comm->courier ? sc_card_for(comm->seats, comm->index, context->found.count) : comm->card;
}

int64_t scull_replica_index(const scull_context *context) {
    return context && context->comm ? context->comm->index : 0;
}

int64_t scull_replica_count(const scull_context *context) {
    return context && context->comm ? context->comm->count : 1;
}

scull_status scull_gather_bytes(scull_context *context, const void *own, void *all, size_t bytes) {
    SC_TRY(sc_need_device(context));
    if (!bytes) return SCULL_OK;
    if (!own || !all)
        return sc_fail(&context->host, SCULL_ERR_USAGE, "gather_bytes: `%s` is NULL",
                       own ? "all" : "own");
    if (context->comm) return sc_comm_gather(context->comm, own, all, (int64_t)bytes);
    memmove(all, own, bytes);
    return SCULL_OK;
}
