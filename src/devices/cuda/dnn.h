/* dnn.h: kernels that are graphs of cuDNN's operations, with generated stages around them.
 * A graph is first written down without cuDNN, and that text names its plan in the caches. */
#ifndef SC_DNN_H
#define SC_DNN_H

#include "devices/cuda/cuda.h"

enum { SC_DNN_RANK = 4, SC_DNN_MOST_TENSORS = 40, SC_DNN_MOST_OPERATIONS = 24 };

typedef enum sc_dnn_storage { SC_DNN_VIRTUAL, SC_DNN_IN_MEMORY, SC_DNN_BY_VALUE } sc_dnn_storage;

typedef struct sc_dnn_tensor {
    sc_dnn_storage storage;
    int type; /* cuDNN's */
    int64_t shape[SC_DNN_RANK], strides[SC_DNN_RANK];

    /* No plan depends on these. */
    float value;
    sc_spot spot;
    int64_t span, step; /* bytes: that it covers, and by which it moves for each part */
    bool is_written;
    void *aligned_copy; /* a buffer, once its own address has turned out misaligned */
} sc_dnn_tensor;

typedef struct sc_dnn_operation {
    int kind;          /* cuDNN's type of descriptor */
    int mode, axis;    /* of a pointwise operation or a reduction */
    int in[3], result; /* indexes of tensors, or -1 */
} sc_dnn_operation;

typedef struct sc_dnn_graph {
    int tensor_count, operation_count;
    sc_dnn_tensor tensors[SC_DNN_MOST_TENSORS];
    sc_dnn_operation operations[SC_DNN_MOST_OPERATIONS];
    int64_t window[SCULL_WINDOW_GROUPS]; /* of a convolution */
    int64_t most_workspace;              /* bytes: an engine within them is preferred. Or 0 */

    int64_t parts;         /* it runs once for each of so many equal parts of the samples */
    int64_t stages_before; /* of its job */
    struct sc_dnn_plan *plan;
    sc_spot workspace;
} sc_dnn_graph;

typedef struct sc_dnn_job {
    const sc_cuda *cuda;
    sc_stages stages;
    int graph_count;
    sc_dnn_graph graphs[2];
} sc_dnn_job;

/* ---- dnn_jobs.c */

/* A graph that follows the stages so far. */
sc_dnn_graph *sc_dnn_begin(sc_dnn_job *job, int64_t parts);
/* These give a tensor's index. An operation's is that of its result. */
int sc_dnn_add_tensor(sc_dnn_graph *g, sc_dnn_tensor tensor);
int sc_dnn_in_memory(sc_dnn_graph *g, const sc_placed *placed); /* no stride is negative */
int sc_dnn_add_operation(sc_dnn_graph *g, sc_dnn_operation operation);

/* The entries of a registry's row, given the function that writes a kernel's job. */
typedef void sc_dnn_writer(sc_dnn_job *job, const scull_kernel *kernel);
bool sc_dnn_accepts(sc_cuda *cuda, const scull_kernel *kernel, sc_dnn_writer *write);
scull_status sc_dnn_prepare(sc_cuda *cuda, const scull_kernel *kernel, sc_dnn_writer *write,
                            void **prepared, int64_t *workspace_bytes);
scull_status sc_dnn_launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace);
void sc_dnn_release(void *device, void *prepared);

/* ---- dnn_descriptors.c */

/* Descriptors in the making. It keeps its first error, after which calls do nothing. */
typedef struct sc_dnn_builder {
    sc_cuda *cuda;
    scull_status status; /* SCULL_ERR_UNSUPPORTED where cuDNN refuses what it was asked */
    void **descriptors;
    int64_t count, capacity;
} sc_dnn_builder;

/* Turns cuDNN's status into ours, with a message. */
scull_status sc_dnn_check(const sc_cuda *cuda, const char *call, int code);
#define SC_CUDNN(cuda, call, ...) sc_dnn_check(cuda, #call, (cuda)->cudnn.call(__VA_ARGS__))

void *sc_dnn_create(sc_dnn_builder *b, int kind);
void sc_dnn_set(sc_dnn_builder *b, void *d, int attribute, int type, int64_t count,
                const void *values);
void sc_dnn_set_child(sc_dnn_builder *b, void *d, int attribute, void *child);
/* Gives how many values there are. */
int64_t sc_dnn_get(sc_dnn_builder *b, void *d, int attribute, int type, int64_t capacity,
                   void *values);
void *sc_dnn_finalize(sc_dnn_builder *b, void *d);
/* Destroys all but the first `kept`. */
void sc_dnn_destroy(sc_dnn_builder *b, int64_t kept);
/* cuDNN's operation graph. Tensor i has the id i + 1. */
void *sc_dnn_describe(sc_dnn_builder *b, const sc_dnn_graph *g);

/* ---- dnn_plans.c */

typedef struct sc_dnn_plan {
    struct sc_dnn_plan *next;
    sc_text key;
    int64_t users;
    sc_dnn_builder builder;
    void *handle; /* NULL if there is no engine */
    int64_t workspace_bytes;
} sc_dnn_plan;

/* Whether cuDNN's version is that one or an older one. False if it does not load. */
bool sc_dnn_is_up_to(sc_cuda *cuda, size_t version);
/* Sets the graph's plan and counts it as a user. SCULL_ERR_UNSUPPORTED if no engine will do. */
scull_status sc_dnn_find_plan(sc_cuda *cuda, sc_dnn_graph *g);

#endif
