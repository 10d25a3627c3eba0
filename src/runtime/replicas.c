/* replicas.c: a context's way into its replicas. */
#include "base/os.h"
#include "comm/comm.h"
#include "runtime/context.h"

#include <stdio.h>
#include <string.h>

scull_status sc_join_replicas(scull_context *context, const scull_options *options) {
    const scull_host *host = &context->host;
    scull_replica_options o;
    if (!options->replicas) return SCULL_OK;
    SC_TRY(sc_read_sized(host, "scull_replica_options", &o, sizeof o, options->replicas));
    const char *mpi = sc_mpi_wanted(&o);
    char file[64];
    sc_path module;
    snprintf(file, sizeof file, "scull-mpi-%.40s.so", mpi ? mpi : "");
    if (mpi && !sc_find_plugin(host, options, file, &module))
        return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                       "this Scull has no %s; install that MPI's development package (%s), and "
                       "build Scull again",
                       file, !strcmp(mpi, "mpich") ? "libmpich-dev" : "libopenmpi-dev");
    return sc_comm_open(host, &o, mpi ? module.chars : NULL, &context->comm);
}

void sc_take_share_of_machine(scull_context *context, scull_options *options) {
    const sc_comm *comm = context->comm;
    if (!options->threads)
        options->threads =
            sc_threads_for(comm->placements, comm->count, comm->index, sc_usable_cores());
    if (context->found.has_ordinal) return;
    context->found.ordinal = comm->transport
                                 ? sc_card_for(comm->placements, comm->index, context->found.count)
                                 : comm->card;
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
