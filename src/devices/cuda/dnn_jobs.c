/* dnn_jobs.c: writing down a job's graphs, and running them. */
#include "devices/cuda/dnn.h"

sc_dnn_graph *sc_dnn_begin(sc_dnn_job *job, int64_t parts) {
    sc_dnn_graph *g = &job->graphs[job->graph_count++];
    g->parts = parts;
    g->stages_before = job->stages.count;
    return g;
}

static int type_of(scull_dtype dtype) {
    return dtype == SCULL_F32   ? CUDNN_DATA_FLOAT
           : dtype == SCULL_F16 ? CUDNN_DATA_HALF
                                : CUDNN_DATA_BFLOAT16;
}

int sc_dnn_add_tensor(sc_dnn_graph *g, sc_dnn_tensor tensor) {
    g->tensors[g->tensor_count] = tensor;
    return g->tensor_count++;
}

int sc_dnn_in_memory(sc_dnn_graph *g, const sc_placed *placed) {
    int64_t size = sc_dtype_bytes(placed->type.dtype);
    sc_dnn_tensor t = {SC_DNN_IN_MEMORY, type_of(placed->type.dtype), .spot = placed->spot,
                       .span = size};
    memcpy(t.shape, placed->type.shape, sizeof t.shape);
    memcpy(t.strides, placed->type.strides, sizeof t.strides);
    if (t.shape[0] > 1) t.shape[0] /= g->parts, t.step = t.shape[0] * t.strides[0] * size;
    for (int i = 0; i < SC_DNN_RANK; i++) t.span += (t.shape[i] - 1) * t.strides[i] * size;
    return sc_dnn_add_tensor(g, t);
}

int sc_dnn_add_operation(sc_dnn_graph *g, sc_dnn_operation operation) {
    g->operations[g->operation_count++] = operation;
    g->tensors[operation.result].is_written = true;
    return operation.result;
}

/* ---- Preparing ---- */

void sc_dnn_release(void *device, void *prepared) {
    sc_dnn_job *job = prepared;
    for (sc_dnn_graph *g = job->graphs; g < job->graphs + job->graph_count; g++) {
        if (g->plan) g->plan->users--;
        for (int i = 0; i < g->tensor_count; i++)
            if (g->tensors[i].aligned_copy) sc_cuda_release(device, g->tensors[i].aligned_copy);
    }
    sc_runner_release(&job->stages);
    sc_free(((const sc_runner *)device)->host, job);
}

/* Sets *made whatever happens, unless there is no memory for it. */
static scull_status make_job(sc_cuda *cuda, const scull_kernel *kernel, sc_dnn_writer *write,
                             sc_dnn_job **made) {
    sc_dnn_job *job = *made = sc_alloc(cuda->runner.host, 1, sizeof *job);
    if (!job) return SCULL_ERR_MEMORY;
    job->cuda = cuda;
    job->stages = sc_no_stages(&cuda->runner);
    write(job, kernel);
    for (sc_dnn_graph *g = job->graphs; g < job->graphs + job->graph_count; g++) {
        SC_TRY(sc_dnn_find_plan(cuda, g));
        g->workspace = sc_add_workspace(&job->stages, g->plan->workspace_bytes);
    }
    return SCULL_OK;
}

/* Only building a plan shows that there is one, and it is kept. Any other failure, such as a
 * missing library, is left for `prepare` to report. */
bool sc_dnn_accepts(sc_cuda *cuda, const scull_kernel *kernel, sc_dnn_writer *write) {
    sc_dnn_job *job;
    for (int32_t i = 0; i < kernel->operand_count; i++)
        if (!sc_elements(&kernel->operands[i])) return false;
    scull_status status = make_job(cuda, kernel, write, &job);
    if (job) sc_dnn_release(cuda, job);
    return status != SCULL_ERR_UNSUPPORTED;
}

scull_status sc_dnn_prepare(sc_cuda *cuda, const scull_kernel *kernel, sc_dnn_writer *write,
                            void **prepared, int64_t *workspace_bytes) {
    sc_dnn_job *job;
    scull_status status = make_job(cuda, kernel, write, &job);
    if (!status) status = sc_runner_adopt(&cuda->runner, &job->stages);
    if (!status) *prepared = job, *workspace_bytes = job->stages.workspace_bytes;
    if (status && job) sc_dnn_release(cuda, job);
    return status;
}

/* ---- Running ---- */

typedef struct arguments {
    int64_t count, ids[SC_DNN_MOST_TENSORS];
    void *pointers[SC_DNN_MOST_TENSORS], *workspace;
} arguments;

static scull_status execute(sc_cuda *cuda, const sc_dnn_plan *plan, const arguments *a) {
    void *stream = cuda->streams[SCULL_STREAM_COMPUTE], *pack;
    if (stream != cuda->cudnn_stream)
        SC_TRY(SC_CUDNN(cuda, cudnnSetStream, cuda->cudnn_handle, stream));
    cuda->cudnn_stream = stream;
    SC_TRY(
        SC_CUDNN(cuda, cudnnBackendCreateDescriptor, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack));
    sc_dnn_builder b = {.cuda = cuda};
    sc_dnn_set(&b, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, a->count, a->ids);
    sc_dnn_set(&b, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, a->count,
               a->pointers);
    sc_dnn_set(&b, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &a->workspace);
    sc_dnn_finalize(&b, pack);
    if (!b.status)
        b.status = SC_CUDNN(cuda, cudnnBackendExecute, cuda->cudnn_handle, plan->handle, pack);
    (void)cuda->cudnn.cudnnBackendDestroyDescriptor(pack);
    return b.status;
}

/* A view may start anywhere, which is not known before its launch. That is too rare to keep room
 * for, so such a tensor gets a buffer then. A plan's first run is never recorded. */
static scull_status realign(sc_cuda *cuda, sc_dnn_tensor *t, scull_memory memory) {
    if (!t->aligned_copy) SC_TRY(sc_cuda_allocate(cuda, t->span, &t->aligned_copy));
    return sc_cuda_copy(cuda, (scull_memory){t->aligned_copy, 0}, memory, t->span);
}

static scull_status run_part(sc_cuda *cuda, sc_dnn_graph *g, int64_t part,
                             const scull_memory *operands, scull_memory workspace) {
    arguments a = {.workspace = sc_device_pointer(sc_memory_at(g->workspace, operands, workspace))};
    scull_memory copied_back[SC_DNN_MOST_TENSORS] = {{0}};
    for (int i = 0; i < g->tensor_count; i++) {
        sc_dnn_tensor *t = &g->tensors[i];
        if (t->storage == SC_DNN_VIRTUAL) continue;
        void **pointer = &a.pointers[a.count];
        a.ids[a.count++] = i + 1;
        *pointer = &t->value;
        if (t->storage == SC_DNN_BY_VALUE) continue;
        scull_memory memory = sc_memory_at(t->spot, operands, workspace);
        memory.offset += part * t->step;
        *pointer = sc_device_pointer(memory);
        if (sc_device_address(memory) % SC_TILE_ALIGNMENT == 0) continue;
        SC_TRY(realign(cuda, t, memory));
        *pointer = t->aligned_copy;
        if (t->is_written) copied_back[i] = memory;
    }
    SC_TRY(SC_IN_CONTEXT(cuda, cuda->runner.host, execute(cuda, g->plan, &a)));
    for (int i = 0; i < g->tensor_count; i++)
        if (copied_back[i].buffer)
            SC_TRY(sc_cuda_copy(cuda, copied_back[i], (scull_memory){g->tensors[i].aligned_copy, 0},
                                g->tensors[i].span));
    return SCULL_OK;
}

scull_status sc_dnn_launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)kernel;
    sc_dnn_job *job = prepared;
    int64_t done = 0;
    for (sc_dnn_graph *g = job->graphs; g < job->graphs + job->graph_count; g++) {
        SC_TRY(sc_runner_launch(device, &job->stages, done, g->stages_before, operands, workspace));
        done = g->stages_before;
        for (int64_t part = 0; part < g->parts; part++)
            SC_TRY(run_part(device, g, part, operands, workspace));
    }
    return sc_runner_launch(device, &job->stages, done, job->stages.count, operands, workspace);
}
