/* collectives.c: Scull's sum and gather beside MPI's own, as a line of JSON for each length: their
 * times, and how many of MPI's sums have other bits. Usage: mpirun -n 4 collectives_openmpi */
#include <mpi.h>
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 1 << 20, CALLS = 9 };

static scull_context *context;
static int64_t length;
static float *terms, *ours, *theirs; /* [LONGEST], and each [ranks][LONGEST] */

static void check(scull_status status) {
    if (status == SCULL_OK) return;
    fprintf(stderr, "%s\n", scull_error(context));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void our_sum(void) {
    scull_tensor from = {terms, .rank = 1, .dtype = SCULL_F32, .shape = &length}, to = from;
    to.data = ours;
    check(scull_tensor_all_reduce(context, 1, &from, 1, &to));
}

static void their_sum(void) {
    MPI_Allreduce(terms, theirs, (int)length, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void our_gather(void) {
    check(scull_gather_bytes(context, terms, ours, (size_t)length * sizeof *terms));
}

static void their_gather(void) {
    MPI_Allgather(terms, (int)length, MPI_FLOAT, theirs, (int)length, MPI_FLOAT, MPI_COMM_WORLD);
}

static double least_ms(void (*call)(void)) {
    double least = 0;
    for (int i = 0; i < CALLS; i++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        call();
        double ms = 1e3 * (MPI_Wtime() - start);
        if (!i || ms < least) least = ms;
    }
    return least;
}

static void compare(int rank) {
    double sums[] = {least_ms(our_sum), least_ms(their_sum)};
    long different = 0;
    for (int64_t i = 0; i < length; i++) different += ours[i] != theirs[i];
    double gathers[] = {least_ms(our_gather), least_ms(their_gather)};
    if (!rank)
        printf("{\"elements\": %ld, \"sums_with_other_bits\": %ld, \"sum_ms\": %.4f, "
               "\"mpi_sum_ms\": %.4f, \"gather_ms\": %.4f, \"mpi_gather_ms\": %.4f}\n",
               (long)length, different, sums[0], sums[1], gathers[0], gathers[1]);
}

int main(int count, char **words) {
    int rank, ranks;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    scull_replica_options replicas = {sizeof replicas, .link = SCULL_LINK_MPI};
    check(scull_open(&(scull_options){sizeof(scull_options), .threads = 1, .replicas = &replicas},
                     &context));
    terms = calloc((1 + 2 * (size_t)ranks) * LONGEST, sizeof *terms);
    if (!terms) return MPI_Abort(MPI_COMM_WORLD, 1);
    ours = terms + LONGEST;
    theirs = ours + (size_t)ranks * LONGEST;
    srand((unsigned)rank + 1);
    for (int i = 0; i < LONGEST; i++) terms[i] = (float)rand() / (float)RAND_MAX - 0.5f;
    for (length = 1 << 6; length <= LONGEST; length <<= 7) compare(rank);
    free(terms);
    scull_close(context);
    return MPI_Finalize();
}
