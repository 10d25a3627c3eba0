/* mpi.c: a program with its own MPI. All ranks but the first train one weight together, each on
 * its own samples. Run it with "mpirun -n 3". */
#include <mpi.h>
#include <scull/scull.h>
#include <stdio.h>

/* The weight that is nearest to all samples: their mean. */
static scull_status make_model(scull_context *context, scull_model **model) {
    scull_graph *g = scull_graph_new(context);
    scull_value *x = scull_input(g, "x", SCULL_F32, 1, (int64_t[]){scull_unknown(g, "samples")});
    scull_value *error = scull_sub(g, scull_parameter(g, "w", scull_scalar(g, SCULL_F32, 0)), x);
    scull_minimize(g, scull_mul(g, error, error), NULL);
    scull_model_options options = {.size = sizeof options, .rate = 0.25};
    scull_status status = scull_model_new(g, &options, model);
    scull_graph_free(g);
    return status;
}

static scull_status train(scull_context *context, int id) {
    /* The first replica has one sample, and the others two. */
    int64_t index = scull_replica_index(context), count = index ? 2 : 1;
    float samples[] = {index ? 4 : 1, 4}, w;
    scull_tensor shard = {samples, .rank = 1, .dtype = SCULL_F32, .shape = &count};
    scull_tensor weight = {&w, .dtype = SCULL_F32}, ids = {&id, .dtype = SCULL_I32};
    scull_model *model = NULL;
    scull_status status = make_model(context, &model);
    if (!status) status = scull_write(model, SCULL_INPUT, "x", &shard);
    for (int step = 0; step < 20 && !status; step++) status = scull_step(model, NULL);
    if (!status) status = scull_read(model, SCULL_WEIGHT, "w", &weight);
    if (!status) status = scull_tensor_all_reduce(context, 1, &ids, 1, &ids);
    if (!status && !index)
        printf("%d replicas; ids sum to %d; w = %.2f\n", (int)scull_replica_count(context), id, w);
    scull_model_free(model);
    return status;
}

int main(int count, char **words) {
    int rank;
    MPI_Comm trainers;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, rank, &trainers);
    if (rank > 0) {
        scull_replica_options replicas = {sizeof replicas, SCULL_LINK_MPI, .handle = &trainers};
        scull_options options = {.size = sizeof options, .replicas = &replicas};
        scull_context *context;
        scull_status status = scull_open(&options, &context);
        if (!status) status = train(context, rank);
        if (status) fprintf(stderr, "%s\n", scull_error(context));
        scull_close(context);
        if (status) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Comm_free(&trainers);
    MPI_Finalize();
    return 0;
}
