/* small_calls.c: the time of a direct call on 1,024 elements, as JSON. Usage: small_calls DEVICE */
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ELEMENTS = 1024, CALLS = 10000 };
enum { X, Y, LR, TENSORS };

static scull_context *context;
static scull_tensor *tensors[TENSORS];

static void check(scull_status status) {
    if (status == SCULL_OK) return;
    fprintf(stderr, "%s\n", scull_error(context));
    exit(1);
}

static scull_status dropout(void) {
    scull_dropout_call call = {sizeof call, 0.1, .seed = &(uint64_t){1}};
    return scull_tensor_dropout(context, tensors[Y], tensors[X], &call);
}

static scull_status sgd(void) {
    scull_sgd_call call = {sizeof call, .parameter = tensors[Y], .gradient = tensors[X],
                           .rate = tensors[LR]};
    return scull_tensor_sgd(context, &call);
}

static double microseconds_when_done(void) {
    struct timespec now;
    check(scull_wait(context));
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static double measure(scull_status (*call)(void)) {
    check(call());
    double start = microseconds_when_done();
    for (int i = 0; i < CALLS; i++) check(call());
    return (microseconds_when_done() - start) / CALLS;
}

int main(int argc, char **argv) {
    static float zeros[ELEMENTS];
    scull_options options = {sizeof options, .device = argc > 1 ? argv[1] : NULL};
    check(scull_open(&options, &context));
    for (int i = 0; i < TENSORS; i++) {
        int64_t length = i == LR ? 1 : ELEMENTS;
        scull_tensor from = {zeros, .rank = 1, .dtype = SCULL_F32, .shape = &length};
        check(scull_tensor_new(context, SCULL_F32, 1, &length, &tensors[i]));
        check(scull_tensor_copy(context, tensors[i], &from));
    }
    printf("{\"dropout\": {\"us\": %.3f}, ", measure(dropout));
    printf("\"sgd\": {\"us\": %.3f}}\n", measure(sgd));
    for (int i = 0; i < TENSORS; i++) scull_tensor_free(context, tensors[i]);
    scull_close(context);
    return 0;
}
