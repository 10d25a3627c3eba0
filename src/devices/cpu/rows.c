/* rows.c: kernels that read or write rows at ids, and running sums. All operands are dense, so a
 * tensor is [outer][height][row] around the axis in question. */
#include "base/random.h"
#include "devices/cpu/cpu.h"

enum { TASK_BYTES = 1 << 16, PREFETCH_DISTANCE = 12, BATCH = 512 };

typedef enum action { REPLACE, ADD, DESCEND } action;

typedef struct job {
    const sc_cpu *cpu;
    scull_dtype dtype;
    int64_t outer, height, row, row_bytes, id_count;
    const int64_t *ids;
    const char *from;
    char *to;
    int64_t tasks; /* for each outer index */
    action what;
    double factor;
} job;

static job job_for(void *device, const scull_kernel *kernel, const scull_memory *operands,
                   int32_t axis) {
    const scull_operand *x = &kernel->operands[0];
    job j = {.cpu = device,
             .dtype = x->dtype,
             .outer = sc_dim_product(x, 0, axis),
             .height = x->shape[axis],
             .row = sc_dim_product(x, axis + 1, x->rank),
             .from = sc_address(operands[0]),
             .to = sc_address(operands[kernel->input_count])};
    j.row_bytes = j.row * sc_dtype_bytes(x->dtype);
    if (kernel->input_count > 1) {
        j.ids = (const int64_t *)sc_address(operands[1]);
        j.id_count = sc_elements(&kernel->operands[1]);
    }
    return j;
}

static bool is_inside(const job *j, int64_t id) { return (uint64_t)id < (uint64_t)j->height; }

static void prefetch_row(const char *row, int64_t bytes) {
    for (int64_t at = 0; at < sc_min(bytes, 4 * (int64_t)SC_ALIGNMENT); at += SC_ALIGNMENT)
        __builtin_prefetch(row + at);
}

static void gather_rows(void *user, int64_t task, int thread) {
    (void)thread;
    const job *j = user;
    int64_t total = j->outer * j->id_count, each = sc_ceil_div(total, j->tasks);
    int64_t first = task * each, i = first % j->id_count;
    const char *table = j->from + first / j->id_count * j->height * j->row_bytes;
    for (int64_t at = first; at < sc_min(first + each, total); at++) {
        if (i + PREFETCH_DISTANCE < j->id_count && is_inside(j, j->ids[i + PREFETCH_DISTANCE]))
            prefetch_row(table + j->ids[i + PREFETCH_DISTANCE] * j->row_bytes, j->row_bytes);
        if (is_inside(j, j->ids[i]))
            memcpy(j->to + at * j->row_bytes, table + j->ids[i] * j->row_bytes,
                   (size_t)j->row_bytes);
        else
            memset(j->to + at * j->row_bytes, 0, (size_t)j->row_bytes);
        if (++i == j->id_count) i = 0, table += j->height * j->row_bytes;
    }
}

static scull_status gather(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    job j = job_for(device, kernel, operands, (int32_t)kernel->ints[0]);
    int64_t total = j.outer * j.id_count;
    j.tasks = sc_ceil_div(total, sc_ceil_div(TASK_BYTES, j.row_bytes + SC_ALIGNMENT));
    sc_pool_run(j.cpu->pool, gather_rows, &j, j.tasks);
    return SCULL_OK;
}

static void change_row(const job *j, char *to, const char *from) {
    sc_class held = sc_class_of(j->dtype);
    if (j->what == REPLACE)
        memcpy(to, from, (size_t)j->row_bytes);
    else if (j->what == DESCEND)
        j->cpu->isa.maps->add_scaled[held](to, from, j->factor, j->row);
    else if (sc_is_native(j->dtype))
        j->cpu->isa.maps->maps[held][SCULL_OP_ADD](to, to, from, NULL, j->row);
    else
        for (int64_t at = 0; at < j->row_bytes; at += sc_dtype_bytes(j->dtype))
            sc_store_integer(j->dtype, to + at,
                             sc_load_integer(j->dtype, to + at) +
                                 sc_load_integer(j->dtype, from + at));
}

/* Each row has one owner, which applies its changes in the ids' order. So the result is the same
 * for any number of tasks. Neighbours share an owner, and so do not fight over a cache line. */
static void scatter_rows(void *user, int64_t task, int thread) {
    (void)thread;
    const job *j = user;
    char *table = j->to + task / j->tasks * j->height * j->row_bytes;
    const char *values = j->from + task / j->tasks * j->id_count * j->row_bytes;
    int neighbours = j->row_bytes >= 256 ? 0 : j->row_bytes >= 32 ? 3 : 6; /* as a power of 2 */
    uint64_t self = (uint64_t)(task % j->tasks);
    for (int64_t i = 0; i < j->id_count;) {
        int64_t own[BATCH], count = 0;
        for (; i < j->id_count && count < BATCH; i++) {
            uint64_t owner =
                (sc_hash_mix(0, (uint64_t)j->ids[i] >> neighbours) >> 32) * (uint64_t)j->tasks >>
                32;
            own[count] = i;
            count += (owner == self) & is_inside(j, j->ids[i]);
        }
        for (int64_t at = -PREFETCH_DISTANCE; at < count; at++) {
            if (at + PREFETCH_DISTANCE < count) {
                prefetch_row(table + j->ids[own[at + PREFETCH_DISTANCE]] * j->row_bytes,
                             j->row_bytes);
                prefetch_row(values + own[at + PREFETCH_DISTANCE] * j->row_bytes, j->row_bytes);
            }
            if (at >= 0)
                change_row(j, table + j->ids[own[at]] * j->row_bytes,
                           values + own[at] * j->row_bytes);
        }
    }
}

static void scatter(job *j, scull_memory values, bool skips) {
    if (j->from != j->to)
        sc_copy_on_threads(j->cpu, j->to, j->from, j->outer * j->height * j->row_bytes);
    if (skips) return;
    j->from = sc_address(values);
    j->tasks = sc_min(sc_ceil_div(sc_pool_sharers(j->cpu->pool), j->outer),
                      1 + j->id_count * j->row_bytes / TASK_BYTES);
    sc_pool_run(j->cpu->pool, scatter_rows, j, j->outer * j->tasks);
}

static scull_status scatter_or_add(void *device, const scull_kernel *kernel, void *prepared,
                                   const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    job j = job_for(device, kernel, operands, (int32_t)kernel->ints[0]);
    j.what = strcmp(kernel->op, sc_cpu_scatter.op) != 0 ? ADD : REPLACE;
    scatter(&j, operands[2], false);
    return SCULL_OK;
}

static bool takes_sparse_sgd(void *device, const scull_kernel *kernel) {
    (void)device;
    return sc_is_native(kernel->space.dtype) && kernel->operands[2].dtype == kernel->space.dtype;
}

static scull_status sparse_sgd(void *device, const scull_kernel *kernel, void *prepared,
                               const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    job j = job_for(device, kernel, operands, 0);
    j.what = DESCEND;
    j.factor = -sc_load_real(kernel->operands[3].dtype, sc_address(operands[3]));
    scatter(&j, operands[2], *sc_address(operands[4]));
    return SCULL_OK;
}

/* The workspace is an open hash table of places plus 1, at most half full. */
static int table_bits(const scull_kernel *kernel) {
    int bits = 1;
    while ((int64_t)1 << bits < 2 * kernel->space.shape[0]) bits++;
    return bits;
}

static bool takes_first_places(void *device, const scull_kernel *kernel) {
    (void)device;
    return kernel->space.shape[0] < UINT32_MAX;
}

static scull_status size_table(void *device, const scull_kernel *kernel, void **prepared,
                               int64_t *workspace_bytes) {
    (void)device, (void)prepared;
    *workspace_bytes = (int64_t)sizeof(uint32_t) << table_bits(kernel);
    return SCULL_OK;
}

static scull_status first_places(void *device, const scull_kernel *kernel, void *prepared,
                                 const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)prepared;
    const int64_t *ids = (const int64_t *)sc_address(operands[0]);
    int64_t *firsts = (int64_t *)sc_address(operands[1]);
    uint32_t *table = (uint32_t *)sc_address(workspace);
    int bits = table_bits(kernel);
    memset(table, 0, sizeof *table << bits);
    for (int64_t i = 0; i < kernel->space.shape[0]; i++) {
        uint64_t at = sc_hash_mix(0, (uint64_t)ids[i]) >> (64 - bits);
        while (table[at] && ids[table[at] - 1] != ids[i])
            at = (at + 1) & (((uint64_t)1 << bits) - 1);
        table[at] = table[at] ? table[at] : (uint32_t)i + 1;
        firsts[i] = table[at] - 1;
    }
    return SCULL_OK;
}

static void sum_lines(void *user, int64_t task, int thread) {
    (void)thread;
    const job *j = user;
    int64_t lines = j->outer * j->row, each = sc_ceil_div(lines, j->tasks);
    for (int64_t line = task * each; line < sc_min((task + 1) * each, lines); line++) {
        int64_t at =
            line / j->row * j->height * j->row_bytes + line % j->row * sc_dtype_bytes(j->dtype);
        double real = 0;
        uint64_t integer = 0;
        for (int64_t i = 0; i < j->height; i++, at += j->row_bytes)
            if (sc_is_float(j->dtype))
                sc_store_real(j->dtype, j->to + at, real += sc_load_real(j->dtype, j->from + at));
            else
                sc_store_integer(
                    j->dtype, j->to + at,
                    (int64_t)(integer += (uint64_t)sc_load_integer(j->dtype, j->from + at)));
    }
}

static scull_status cumsum(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    job j = job_for(device, kernel, operands, (int32_t)kernel->ints[0]);
    j.tasks = sc_min(j.outer * j.row, sc_ceil_div(sc_bytes(&kernel->space), TASK_BYTES));
    sc_pool_run(j.cpu->pool, sum_lines, &j, j.tasks);
    return SCULL_OK;
}

const scull_kernel_entry
    sc_cpu_gather = {.op = "gather", .layout = SCULL_LAYOUT_DENSE, .launch = gather},
    sc_cpu_scatter = {.op = "scatter", .layout = SCULL_LAYOUT_DENSE, .launch = scatter_or_add},
    sc_cpu_scatter_add = {.op = "scatter_add",
                          .layout = SCULL_LAYOUT_DENSE,
                          .launch = scatter_or_add},
    sc_cpu_sparse_sgd = {.op = "sparse_sgd",
                         .layout = SCULL_LAYOUT_DENSE,
                         .accepts = takes_sparse_sgd,
                         .launch = sparse_sgd},
    sc_cpu_first_places = {.op = "first_places",
                           .layout = SCULL_LAYOUT_DENSE,
                           .accepts = takes_first_places,
                           .prepare = size_table,
                           .launch = first_places},
    sc_cpu_cumsum = {.op = "cumsum", .layout = SCULL_LAYOUT_DENSE, .launch = cumsum};
