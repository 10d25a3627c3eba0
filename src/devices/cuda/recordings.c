/* recordings.c: a recording is a CUDA graph, captured from a stream. Each part is told which nodes
 * to follow, so the graph has branches. */
#include "devices/cuda/cuda.h"

enum { COMPUTE = SCULL_STREAM_COMPUTE };

/* On our own stream, since a caller's may be the legacy one, which cannot be captured. The relaxed
 * mode lets other threads go on, though one that waits for the whole card still spoils it. */
scull_status sc_cuda_begin_recording(void *device) {
    sc_cuda *cuda = device;
    SC_TRY(SC_DRIVER(cuda, cuStreamBeginCapture_v2, cuda->own_streams[COMPUTE],
                     CU_STREAM_CAPTURE_MODE_RELAXED));
    cuda->set_aside = cuda->streams[COMPUTE];
    cuda->streams[COMPUTE] = cuda->own_streams[COMPUTE];
    return SCULL_OK;
}

/* Notes the nodes that the stream's next work would follow, as the end of the last part. */
static scull_status end_part(sc_cuda *cuda) {
    const scull_host *host = cuda->runner.host;
    sc_graph_parts *p = &cuda->parts;
    void *const *last;
    size_t count;
    SC_TRY(SC_DRIVER(cuda, cuStreamGetCaptureInfo_v2, cuda->own_streams[COMPUTE], &(int){0}, NULL,
                     NULL, &last, &count));
    int64_t start = p->count ? p->ends[p->count - 1] : 0;
    if (!sc_reserve(host, &p->ends, &p->end_capacity, p->count + 1, sizeof *p->ends) ||
        !sc_reserve(host, &p->nodes, &p->node_capacity, start + (int64_t)count + 1,
                    sizeof *p->nodes))
        return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) p->nodes[start++] = last[i];
    p->ends[p->count++] = start;
    return SCULL_OK;
}

scull_status sc_cuda_begin_part(void *device, int64_t count, const int64_t *earlier) {
    sc_cuda *cuda = device;
    sc_graph_parts *p = &cuda->parts;
    SC_TRY(end_part(cuda));
    /* They are gathered after the others. A part with no work ends in those before it, so one node
     * may come twice. */
    int64_t first = p->ends[p->count - 1], end = first;
    for (int64_t i = 0; i < count; i++)
        for (int64_t node = p->ends[earlier[i]]; node < p->ends[earlier[i] + 1]; node++) {
            int64_t place = first;
            while (place < end && p->nodes[place] != p->nodes[node]) place++;
            if (!sc_reserve(cuda->runner.host, &p->nodes, &p->node_capacity, end + 1,
                            sizeof *p->nodes))
                return SCULL_ERR_MEMORY;
            if (place == end) p->nodes[end++] = p->nodes[node];
        }
    return SC_DRIVER(cuda, cuStreamUpdateCaptureDependencies, cuda->own_streams[COMPUTE],
                     end > first ? p->nodes + first : NULL, (size_t)(end - first),
                     CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

scull_status sc_cuda_end_recording(void *device, void **recording) {
    sc_cuda *cuda = device;
    void *graph = NULL;
    cuda->streams[COMPUTE] = cuda->set_aside;
    sc_free(cuda->runner.host, cuda->parts.nodes);
    sc_free(cuda->runner.host, cuda->parts.ends);
    cuda->parts = (sc_graph_parts){0};
    scull_status status = SC_DRIVER(cuda, cuStreamEndCapture, cuda->own_streams[COMPUTE], &graph);
    if (!status) status = SC_DRIVER(cuda, cuGraphInstantiateWithFlags, recording, graph, 0);
    if (graph) SC_RELEASE(cuda, cuda->driver.cuGraphDestroy(graph));
    return status;
}

scull_status sc_cuda_replay(void *device, void *recording) {
    const sc_cuda *cuda = device;
    return SC_DRIVER(cuda, cuGraphLaunch, recording, cuda->streams[COMPUTE]);
}

void sc_cuda_release_recording(void *device, void *recording) {
    const sc_cuda *cuda = device;
    SC_RELEASE(cuda, cuda->driver.cuGraphExecDestroy(recording));
}
