/* cudnn.c: the backend interface's descriptors. Every graph has three engines, of which the first
 * is not repeatable and the second uses tensor cores; but uneven padding has none. */
#include "cudnn.h"

#include <stdlib.h>

enum { FAILURE = 5000, MOST_ATTRIBUTES = 10, WORKSPACE = 256 };
enum { UNREPEATABLE, TENSOR_CORES, PLAIN, ENGINES };

typedef struct descriptor {
    int kind, count;
    bool is_final;
    struct attribute {
        int name;
        int64_t count, values[MOST_TENSORS];
    } attributes[MOST_ATTRIBUTES];
    graph *graph; /* its own in an operation graph or a plan */
    int64_t engine;
} descriptor;

size_t cudnnGetVersion(void) { return (size_t)number_in("SIMULATED_CUDNN_VERSION", 91900); }
const char *cudnnGetErrorString(int code) { return code ? "a simulated failure" : "success"; }
void cudnnGetLastErrorString(char *message, size_t size) { memset(message, 0, size); }
int cudnnDestroy(void *handle) { return free_object(handle); }

int cudnnCreate(void **handle) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_context());
    *handle = new_object(sizeof(void *));
    return 0;
}

int cudnnSetStream(void *handle, void *stream) {
    MAY_FAIL(FAILURE);
    *(void **)handle = stream;
    return 0;
}

int cudnnBackendCreateDescriptor(int kind, void **made) {
    if (kind != CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) { /* there are many, and all alike */
        MAY_FAIL(FAILURE);
    }
    ((descriptor *)(*made = new_object(sizeof(descriptor))))->kind = kind;
    return 0;
}

int cudnnBackendDestroyDescriptor(void *object) {
    descriptor *d = object;
    if (d->graph && d->kind != CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) free_object(d->graph);
    return free_object(d);
}

int cudnnBackendSetAttribute(void *object, int name, int type, int64_t count, const void *values) {
    MAY_FAIL(FAILURE);
    descriptor *d = object;
    REQUIRE(!d->is_final && d->count < MOST_ATTRIBUTES);
    if (type == CUDNN_TYPE_CHAR) { /* a saved plan: two letters for each byte */
        const char *text = values;
        REQUIRE(count == 2 * sizeof(graph) + 1);
        char *bytes = (char *)(d->graph = new_object(sizeof(graph)));
        for (size_t i = 0; i < sizeof(graph); i++)
            bytes[i] = (char)((text[2 * i] - 'a') << 4 | (text[2 * i + 1] - 'a'));
        simulated_cuda.plans_loaded++;
        return 0;
    }
    struct attribute *a = &d->attributes[d->count++];
    bool is_wide = type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_INT64 ||
                   type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    REQUIRE(count <= MOST_TENSORS && (is_wide || count == 1));
    a->name = name, a->count = count;
    memcpy(a->values, values, is_wide ? 8 * (size_t)count : type == CUDNN_TYPE_BOOLEAN ? 1 : 4);
    return 0;
}

static const struct attribute *find(const descriptor *d, int name) {
    static const struct attribute none;
    for (int i = 0; d && i < d->count; i++)
        if (d->attributes[i].name == name) return &d->attributes[i];
    return &none;
}
#define VALUES(d, name) find(d, CUDNN_ATTR_##name)->values

static descriptor *child(const int64_t *value) {
    descriptor *d;
    memcpy(&d, value, sizeof d);
    REQUIRE(!d || d->is_final);
    return d;
}

static int64_t read_tensor(graph *g, const descriptor *d) {
    if (!d) return 0;
    int64_t id = *VALUES(d, TENSOR_UNIQUE_ID), type = *VALUES(d, TENSOR_DATA_TYPE);
    REQUIRE(id > 0 && id < MOST_TENSORS);
    tensor *t = &g->tensors[id];
    t->dtype = type == CUDNN_DATA_HALF       ? SCULL_F16
               : type == CUDNN_DATA_BFLOAT16 ? SCULL_BF16
                                             : SCULL_F32;
    t->is_virtual = *VALUES(d, TENSOR_IS_VIRTUAL), t->is_by_value = *VALUES(d, TENSOR_IS_BY_VALUE);
    memcpy(t->shape, VALUES(d, TENSOR_DIMENSIONS), sizeof t->shape);
    memcpy(t->strides, VALUES(d, TENSOR_STRIDES), sizeof t->strides);
    return id;
}

/* False if there is no engine for it. */
static bool read_operation(graph *g, const descriptor *d) {
#define A(name) CUDNN_ATTR_OPERATION_##name
#define CONVOLUTION(pass, x, w, y)                                                                 \
    {                                                                                              \
        A(CONVOLUTION_##pass##_CONV_DESC), A(CONVOLUTION_##pass##_##x),                            \
            A(CONVOLUTION_##pass##_##w), A(CONVOLUTION_##pass##_##y)                               \
    }
    static const int names[][5] = {
        /* the settings, then the tensors */
        {A(POINTWISE_PW_DESCRIPTOR), A(POINTWISE_XDESC), A(POINTWISE_BDESC), A(POINTWISE_TDESC),
         A(POINTWISE_YDESC)},
        {A(REDUCTION_DESC), A(REDUCTION_XDESC), -1, -1, A(REDUCTION_YDESC)},
        {A(MATMUL_DESC), A(MATMUL_ADESC), A(MATMUL_BDESC), -1, A(MATMUL_CDESC)},
        {-1, A(RESHAPE_XDESC), -1, -1, A(RESHAPE_YDESC)},
        CONVOLUTION(FORWARD, X, W, Y),
        CONVOLUTION(BWD_DATA, DX, W, DY),
        CONVOLUTION(BWD_FILTER, X, DW, DY)};
    int form = 0;
    while (!find(d, names[form][1])->count) form++;
    const descriptor *settings = child(find(d, names[form][0])->values);
    operation *op = &g->operations[g->operation_count++];
    op->kind = d->kind;
    op->mode = *VALUES(settings, POINTWISE_MODE) + *VALUES(settings, REDUCTION_OPERATOR);
    op->axis = *VALUES(settings, POINTWISE_AXIS);
    for (int i = 0; i < 4; i++)
        op->tensors[i] = read_tensor(g, child(find(d, names[form][1 + i])->values));
    memcpy(op->padding, VALUES(settings, CONVOLUTION_PRE_PADDINGS), sizeof op->padding);
    memcpy(op->strides, VALUES(settings, CONVOLUTION_FILTER_STRIDES), sizeof op->strides);
    memcpy(op->dilations, VALUES(settings, CONVOLUTION_DILATIONS), sizeof op->dilations);
    return !memcmp(op->padding, VALUES(settings, CONVOLUTION_POST_PADDINGS), sizeof op->padding);
}

int cudnnBackendFinalize(void *object) {
    MAY_FAIL(FAILURE);
    descriptor *d = object;
    if (d->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        const struct attribute *all = find(d, CUDNN_ATTR_OPERATIONGRAPH_OPS);
        REQUIRE(has_context() && *VALUES(d, OPERATIONGRAPH_HANDLE));
        d->graph = new_object(sizeof(graph));
        for (int64_t i = 0; i < all->count; i++)
            if (!read_operation(d->graph, child(all->values + i))) d->engine = ENGINES;
    } else if (d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && !d->graph) {
        const descriptor *configuration = child(VALUES(d, EXECUTION_PLAN_ENGINE_CONFIG));
        *(d->graph = new_object(sizeof(graph))) = *configuration->graph;
        d->graph->engine = configuration->engine;
        simulated_cuda.plans_built++;
    }
    d->is_final = true;
    return 0;
}

int cudnnBackendGetAttribute(void *object, int name, int type, int64_t room, int64_t *count,
                             void *values) {
    MAY_FAIL(FAILURE);
    descriptor *d = object, **children = values;
    REQUIRE(d->is_final);
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        const descriptor *g = child(VALUES(d, ENGINEHEUR_OPERATION_GRAPH));
        *count = ENGINES - g->engine;
        for (int i = 0; i < *count; i++)
            children[i]->graph = g->graph, children[i]->engine = i, children[i]->is_final = true;
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
        children[0]->engine = d->engine, children[0]->is_final = true;
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *count = d->engine != PLAIN;
        *(int *)values = d->engine == UNREPEATABLE ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
                                                   : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)values = WORKSPACE;
    } else {
        REQUIRE(name == CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION && type == CUDNN_TYPE_CHAR);
        *count = 2 * sizeof(graph);
        for (int64_t i = 0; i < room; i++)
            ((char *)values)[i] = (char)('a' + (((uint8_t *)d->graph)[i / 2] >> !(i % 2) * 4 & 15));
    }
    return 0;
}

int cudnnBackendExecute(void *handle, void *plan, void *pack) {
    MAY_FAIL(FAILURE);
    graph g = *((descriptor *)plan)->graph;
    const struct attribute *ids = find(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    void *workspace;
    memcpy(&workspace, VALUES(pack, VARIANT_PACK_WORKSPACE), sizeof workspace);
    REQUIRE(g.engine != UNREPEATABLE && is_on_card(workspace, WORKSPACE));
    for (int64_t i = 0; i < ids->count; i++) {
        tensor *t = &g.tensors[ids->values[i]];
        int64_t span = 1;
        memcpy(&t->memory, VALUES(pack, VARIANT_PACK_DATA_POINTERS) + i, sizeof t->memory);
        for (int axis = 0; axis < 4; axis++) span += (t->shape[axis] - 1) * t->strides[axis];
        if (t->is_by_value) t->value = *(float *)t->memory;
        REQUIRE(t->is_by_value ||
                ((uintptr_t)t->memory % 16 == 0 &&
                 is_on_card(t->memory, (size_t)(span * sc_dtype_bytes(t->dtype)))));
    }
    simulated_cuda.dnn_calls++;
    simulated_cuda.tf32_calls += g.engine == TENSOR_CORES && g.tensors[1].dtype == SCULL_F32;
    return enqueue(*(void **)handle, run_graph, &g, sizeof g);
}
