/* driver.c: contexts and memory. There is one card, and new memory holds NaNs. */
#include "simulation.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { FAILURE = 999, LARGEST_FILLED = 1 << 26 };

simulation simulated_cuda = {.memory = (size_t)80 << 30};
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local void *contexts[8];
static _Thread_local int depth;

void broken(const char *function, const char *rule) {
    fprintf(stderr, "the simulated %s requires %s\n", function, rule);
    abort();
}

bool lock(void) { return !pthread_mutex_lock(&mutex); }
void unlock(const bool *held) { REQUIRE(*held && !pthread_mutex_unlock(&mutex)); }
bool has_context(void) { return depth && contexts[depth - 1] == &simulated_cuda; }

void *new_object(size_t size) {
    LOCKED;
    void *object = calloc(1, size);
    REQUIRE(object);
    simulated_cuda.objects++;
    return object;
}

int free_object(void *object) {
    LOCKED;
    REQUIRE(object);
    simulated_cuda.objects--;
    free(object);
    return 0;
}

int cuInit(unsigned flags) {
    MAY_FAIL(FAILURE);
    const char *cards = getenv("CUDA_VISIBLE_DEVICES");
    REQUIRE(!flags);
    return cards && !*cards ? CUDA_ERROR_NO_DEVICE : 0;
}

static int answer(int *to, int value) {
    MAY_FAIL(FAILURE);
    *to = value;
    return 0;
}

int number_in(const char *variable, int otherwise) {
    return getenv(variable) ? (int)strtol(getenv(variable), NULL, 10) : otherwise;
}

int cuDriverGetVersion(int *version) {
    return answer(version, number_in("SIMULATED_CUDA_VERSION", 13000));
}
int cuDeviceGetCount(int *count) { return answer(count, 1); }
int cuDeviceGet(int *card, int ordinal) { return answer(card, ordinal); }
int cuDeviceGetAttribute(int *value, int attribute, int card) {
    REQUIRE(card == 0);
    return answer(value,
                  attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? ARCHITECTURE / 10
                  : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? ARCHITECTURE % 10
                                                                              : 0);
}

int cuGetErrorString(int code, const char **text) {
    *text = code == FAILURE ? "a simulated failure" : "not permitted";
    return 0;
}

int cuDeviceGetName(char *name, int size, int card) {
    MAY_FAIL(FAILURE);
    snprintf(name, (size_t)size, "Simulation %d on the CPU", card);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int card) {
    MAY_FAIL(FAILURE);
    *context = &simulated_cuda + card;
    simulated_cuda.objects++;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int card) {
    LOCKED;
    simulated_cuda.objects--;
    return card;
}

int cuCtxPushCurrent_v2(void *context) {
    REQUIRE(context && depth < 8);
    contexts[depth++] = context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context) {
    if (!depth) return FAILURE;
    *context = contexts[--depth];
    return 0;
}

/* ---- Memory ---- */

typedef struct block {
    struct block *next;
    char *start;
    size_t bytes;
} block;
static block *on_card, *pinned;

static bool is_in(const block *b, const char *start, size_t bytes) {
    while (b && !(start >= b->start && start + bytes <= b->start + b->bytes)) b = b->next;
    return b != NULL;
}

bool is_on_card(const void *start, size_t bytes) { return is_in(on_card, start, bytes); }

static void *add_block(block **list, size_t bytes) {
    block *b = new_object(sizeof *b);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *b = (block){*list, mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0), bytes};
    REQUIRE(has_context() && b->start != MAP_FAILED);
    if (bytes <= LARGEST_FILLED && !getenv("SIMULATED_CUDA_IS_IDLE")) memset(b->start, 0xff, bytes);
    *list = b;
    return b->start;
}

static size_t remove_block(block **list, uintptr_t start) {
    while (*list && (uintptr_t)(*list)->start != start) list = &(*list)->next;
    block *b = *list;
    REQUIRE(has_context() && b);
    size_t bytes = b->bytes;
    finish_all_streams();
    munmap(b->start, bytes);
    *list = b->next;
    free_object(b);
    return bytes;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_context());
    *total = *available = simulated_cuda.memory;
    for (const block *b = on_card; b; b = b->next) *total += b->bytes;
    return 0;
}

__attribute__((destructor)) static void print_counts(void) {
    if (!getenv("SIMULATED_CUDA_COUNTS")) return;
    fprintf(stderr, "%ld graphs, %ld waits, %ld kernels, %ld products\n",
            simulated_cuda.graph_launches, simulated_cuda.host_waits, simulated_cuda.kernels,
            simulated_cuda.products);
}

int cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    MAY_FAIL(FAILURE);
    if (bytes > simulated_cuda.memory) return CUDA_ERROR_OUT_OF_MEMORY;
    simulated_cuda.memory -= bytes;
    *address = (uintptr_t)add_block(&on_card, bytes);
    return 0;
}

int cuMemFree_v2(CUdeviceptr address) {
    LOCKED;
    simulated_cuda.memory += remove_block(&on_card, address);
    return 0;
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    MAY_FAIL(FAILURE);
    REQUIRE(!flags);
    *memory = add_block(&pinned, bytes);
    return 0;
}

int cuMemFreeHost(void *memory) {
    LOCKED;
    remove_block(&pinned, (uintptr_t)memory);
    return 0;
}

/* ---- Copies. They touch the host's memory as late as they may, as if all of it were pinned. */

typedef struct copy {
    uintptr_t to, from;
    size_t bytes;
} copy;

static void *pointer_to(uintptr_t address) {
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void run_copy(void *argument) {
    const copy *c = argument;
    memcpy(pointer_to(c->to), pointer_to(c->from), c->bytes);
}

static int start_copy(void *stream, copy c, bool to_card, bool from_card) {
    MAY_FAIL(FAILURE);
    REQUIRE(is_on_card(pointer_to(c.to), c.bytes) == to_card);
    REQUIRE(is_on_card(pointer_to(c.from), c.bytes) == from_card);
    return enqueue(stream, run_copy, &c, sizeof c);
}

int cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, void *stream) {
    return start_copy(stream, (copy){to, (uintptr_t)from, bytes}, true, false);
}

int cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, void *stream) {
    if (getenv("SIMULATED_CUDA_IS_IDLE")) memset(to, 0, bytes); /* the copy will not run */
    return start_copy(stream, (copy){(uintptr_t)to, from, bytes}, false, true);
}

int cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, void *stream) {
    return start_copy(stream, (copy){to, from, bytes}, true, true);
}
