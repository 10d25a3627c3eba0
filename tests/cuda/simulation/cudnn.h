/* cudnn.h: a graph of the simulated cuDNN, as plain data. */
#ifndef TEST_SIMULATED_CUDNN_H
#define TEST_SIMULATED_CUDNN_H

#include "simulation.h"

enum { MOST_TENSORS = 48, MOST_OPERATIONS = 32 };

typedef struct tensor {
    scull_dtype dtype;
    bool is_virtual, is_by_value;
    int64_t shape[4], strides[4];
    void *memory; /* these two: for one run */
    float value;
} tensor;

/* A convolution's tensors are always x, w and y, whichever it writes. Others have up to three
 * inputs, and their result last. 0 is none. */
typedef struct operation {
    int64_t kind, mode, axis, tensors[4];
    int64_t padding[2], strides[2], dilations[2];
} operation;

typedef struct graph {
    tensor tensors[MOST_TENSORS]; /* by id */
    operation operations[MOST_OPERATIONS];
    int64_t operation_count, engine;
} graph;

void run_graph(void *argument);

#endif
