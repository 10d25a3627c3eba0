/* Replicas of imported models, whose graphs are built only when their shapes are known. */
#include "support/fixture.h"

#include <pthread.h>
#include <scull/scull.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct replica {
    pthread_t thread;
    scull_replica_options place;
    char path[32];
    scull_status status;
} replica;

/* Writes y = activation(w * x) to a new file. */
static void write_file(replica *r, scull_value *(*activation)(scull_graph *, scull_value *)) {
    strcpy(r->path, "/tmp/scull-replica-XXXXXX");
    assert_int_equal(close(mkstemp(r->path)), 0);
    new_graph();
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(1, 2));
    scull_output(g, "y", activation(g, scull_linear(g, "fc", x, 2, NULL)));
    NEW_MODEL();
    OK(scull_onnx_export(model, r->path, NULL));
}

static void *step_once(void *self) {
    replica *r = self;
    scull_context *own;
    scull_onnx *onnx = NULL;
    scull_model *trained = NULL;
    scull_tensor x = {(float[]){1, 2}, .rank = 2, .dtype = SCULL_F32, .shape = (int64_t[]){1, 2}};
    r->status = scull_open(&(scull_options){sizeof(scull_options), .replicas = &r->place}, &own);
    if (!r->status) r->status = scull_onnx_open(own, r->path, NULL, &onnx);
    scull_graph *graph = scull_graph_new(own);
    scull_minimize(graph, scull_onnx_value(graph, onnx, "y"), NULL);
    if (!r->status) r->status = scull_model_new(graph, NULL, &trained);
    if (!r->status) r->status = scull_write(trained, SCULL_INPUT, "x", &x);
    if (!r->status) r->status = scull_step(trained, NULL);
    scull_model_free(trained);
    scull_graph_free(graph);
    scull_onnx_free(onnx);
    scull_close(own);
    return NULL;
}

static void step_beside_tanh(scull_value *(*activation)(scull_graph *, scull_value *),
                             scull_status wanted) {
    replica pair[2];
    scull_team *team = scull_team_new(NULL, 2);
    for (int i = 0; i < 2; i++) {
        pair[i].place = (scull_replica_options){sizeof pair->place, .link = SCULL_LINK_THREADS,
                                                .team = team, .index = i};
        write_file(&pair[i], i ? activation : scull_tanh);
    }
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&pair[i].thread, NULL, step_once, &pair[i]), 0);
    for (int i = 0; i < 2; i++) pthread_join(pair[i].thread, NULL);
    scull_team_free(team);
    for (int i = 0; i < 2; i++) remove(pair[i].path);
    for (int i = 0; i < 2; i++) assert_int_equal(pair[i].status, wanted);
}

TEST(files_are_compared_by_their_content) {
    step_beside_tanh(scull_tanh, SCULL_OK);
    step_beside_tanh(scull_sigmoid, SCULL_ERR_USAGE);
}

int main(void) {
    const struct CMUnitTest tests[] = {ON_DEVICE(files_are_compared_by_their_content, "cpu")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
