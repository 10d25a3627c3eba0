/* mpi.c: choosing and loading an MPI module, so that the library itself links no MPI. */
#include "base/os.h"
#include "comm/comm.h"

#include <string.h>

static bool is_several(const char *variable) {
    const char *ranks = sc_environment(variable);
    return ranks && strcmp(ranks, "1") != 0;
}

/* Open MPI's mpirun, and Slurm with PMIx; then MPICH's mpirun, and Slurm with PMI-2. */
static const char *launcher(void) {
    if (sc_environment("OMPI_COMM_WORLD_SIZE"))
        return is_several("OMPI_COMM_WORLD_SIZE") ? "openmpi" : NULL;
    if (sc_environment("PMI_SIZE")) return is_several("PMI_SIZE") ? "mpich" : NULL;
    return sc_environment("PMIX_RANK") && is_several("SLURM_STEP_NUM_TASKS") ? "openmpi" : NULL;
}

/* The MPI that the program itself is linked with. */
static const char *linked_mpi(void) {
    const char *reason;
    void *program = sc_library_open(NULL, &reason);
    const char *name = !program || !sc_library_function(program, "MPI_Init") ? NULL
                       : sc_library_function(program, "ompi_mpi_comm_world") ? "openmpi"
                                                                             : "mpich";
    sc_library_close(program);
    return name;
}

const char *sc_mpi_wanted(const scull_replica_options *options) {
    if (options->link != SCULL_LINK_MPI && (options->link != SCULL_LINK_LAUNCHER || !launcher()))
        return NULL;
    const char *name = sc_environment("SCULL_MPI");
    if (!name) name = linked_mpi();
    if (!name) name = launcher();
    return name ? name : sc_environment("PMI_SIZE") ? "mpich" : "openmpi";
}

scull_status sc_join_mpi(const scull_host *host, const char *path, const void *handle,
                         double timeout, sc_transport **transport) {
    /* Else Open MPI, and the UCX under MPICH, would install signal handlers in the host. */
    if (!linked_mpi()) {
        sc_default_environment("OMPI_MCA_opal_signal", "");
        sc_default_environment("UCX_ERROR_SIGNALS", "");
        sc_default_environment("UCX_DEBUG_SIGNO", "0");
    }
    const char *reason;
    void *library = sc_library_open(path, &reason);
    if (!library)
        return sc_fail(host, SCULL_ERR_UNSUPPORTED, "the MPI module does not load: %s", reason);
    sc_mpi_entry *entry = (sc_mpi_entry *)sc_library_function(library, "scull_join_mpi");
    sc_library_close(library); /* its code stays */
    if (entry) return entry(SC_TRANSPORT_VERSION, host, handle, timeout, transport);
    return sc_fail(host, SCULL_ERR_UNSUPPORTED, "%s: it is no MPI module of Scull's", path);
}
