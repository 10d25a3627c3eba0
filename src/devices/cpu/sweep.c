/* sweep.c: a program with no anchor, over its whole space.
 *
 * Strips that differ only along reduced axes form a pile, and are summed element by element into
 * one strip. A task takes several whole piles, or one slice of a long one; slices leave partial
 * results in the workspace, which are folded at the end. With no reduction a pile is one strip. */
#include "devices/cpu/program.h"

enum {
    FEWEST_STRIPS = 16,
    WANTED_TASKS = 128,
    MOST_PILES = 8,
    FEWEST_IN_A_WAY = 8,
    CACHED_STRIPS = 64
};

/* Steps over strips along some of the axes. */
typedef struct odometer {
    int axes[SC_MOST_AXES], axis_count;
    int64_t count; /* positions */
} odometer;

struct sc_sweep {
    sc_strip_program program;
    int64_t dims[SC_MOST_AXES]; /* of one strip */
    odometer piles, depth;
    bool takes_ways;
    int64_t piles_per_task, slice_depth, slices;
    int64_t kept_strides[SC_MOST_AXES], kept_count; /* of one slice's partial results */
};

typedef sc_sweep_job job;

static void set_position(const sc_sweep *w, const odometer *o, int64_t position, int64_t *index) {
    for (int i = o->axis_count - 1; i >= 0; i--) {
        int axis = o->axes[i];
        int64_t strips = sc_max(sc_ceil_div(w->program.shape[axis], w->dims[axis]), 1);
        index[axis] = position % strips * w->dims[axis];
        position /= strips;
    }
}

static void advance(const sc_sweep *w, const odometer *o, int64_t *index) {
    for (int i = o->axis_count - 1; i >= 0; i--) {
        int axis = o->axes[i];
        if ((index[axis] += w->dims[axis]) < w->program.shape[axis]) return;
        index[axis] = 0;
    }
}

static int64_t dim_at(const sc_sweep *w, const int64_t *index, int axis) {
    return sc_min(w->dims[axis], w->program.shape[axis] - index[axis]);
}

static bool is_reduced(const sc_strip_program *p, int axis) { return p->reduced_axes >> axis & 1; }

/* A pile's results, as rows and columns. */
static sc_patch kept_patch(const sc_sweep *w, const int64_t *index, const int64_t *strides) {
    int row = w->program.rank - 2, column = row + 1;
    int64_t rows = is_reduced(&w->program, row) ? 1 : dim_at(w, index, row);
    int64_t columns = is_reduced(&w->program, column) ? 1 : dim_at(w, index, column);
    return (sc_patch){rows, columns, strides[row], strides[column], columns};
}

static void store_results(const job *j, const sc_step *step, const int64_t *index,
                          const void *results) {
    const sc_strip_program *p = &j->sweep->program;
    const sc_access *to = &p->accesses[step->operand];
    sc_patch patch = kept_patch(j->sweep, index, to->strides);
    p->cpu->isa.moves->stores[to->stored](sc_address(j->operands[step->operand]) +
                                              sc_offset_at(p, index, to->strides) * to->size,
                                          results, &patch);
}

static char *partials_at(const job *j, const sc_step *step, int64_t slice, const int64_t *index) {
    const sc_sweep *w = j->sweep;
    int64_t offset = slice * w->kept_count + sc_offset_at(&w->program, index, w->kept_strides);
    return j->workspace + step->partials + offset * sc_class_bytes(step->held);
}

static void finish_pile(const job *j, sc_strips *s, int64_t slice) {
    const sc_sweep *w = j->sweep;
    const sc_strip_program *p = &w->program;
    int row = p->rank - 2, column = row + 1;
    sc_patch kept = kept_patch(w, s->index, w->kept_strides);
    int64_t columns = is_reduced(p, column) ? w->dims[column] : kept.columns;
    SC_EACH_REDUCTION(p, step) {
        char *sums = sc_sums(s, step);
        if (is_reduced(p, row)) sc_fold_rows(p, step, sums, w->dims[row], columns);
        if (is_reduced(p, column)) sc_fold_columns(p, step, sums, kept.rows, columns);
        if (w->slices == 1)
            store_results(j, step, s->index, sums);
        else /* a strip of several rows has whole ones, so they are adjacent */
            memcpy(partials_at(j, step, slice, s->index), sums,
                   (size_t)(kept.rows * kept.columns * sc_class_bytes(step->held)));
    }
}

static void size_strip(const sc_sweep *w, sc_strips *s) {
    s->rows = dim_at(w, s->index, w->program.rank - 2);
    s->columns = dim_at(w, s->index, w->program.rank - 1);
}

/* Runs `count` strips from the one at hand on. A long chunk is read from several places at once.
 */
static void run_along(const sc_sweep *w, sc_strips *s, const odometer *o, int64_t count) {
    int axis = o->axis_count ? o->axes[o->axis_count - 1] : 0;
    for (int64_t dim = w->dims[axis]; count; count--, advance(w, o, s->index)) {
        int64_t whole =
            o->axis_count ? sc_min(count, (w->program.shape[axis] - s->index[axis]) / dim) : 0;
        int64_t each = w->takes_ways ? whole / SC_WAYS : 0;
        size_strip(w, s);
        if (each < FEWEST_IN_A_WAY) {
            whole = sc_max(whole, 1);
            sc_run_strips(s, axis, dim, whole);
            count -= whole - 1;
            continue;
        }
        for (int64_t i = 0; i < each; i++, s->index[axis] += dim) sc_run_ways(s, axis, each * dim);
        s->index[axis] += ((SC_WAYS - 1) * each - 1) * dim;
        count -= SC_WAYS * each - 1;
    }
}

/* Neighbouring piles grow together, so that memory is read in order. */
static void reduce_piles(const job *j, sc_strips *s, int64_t first, int64_t count, int64_t slice,
                         int64_t depth) {
    const sc_sweep *w = j->sweep;
    int64_t start[SC_MOST_AXES] = {0};
    set_position(w, &w->piles, first, start);
    if (slice) set_position(w, &w->depth, slice * w->slice_depth, start);
    for (s->pile = 0; s->pile < count; s->pile++)
        sc_clear_sums(s, w->dims[w->program.rank - 2] * w->dims[w->program.rank - 1]);
    if (count == 1) {
        s->pile = 0;
        memcpy(s->index, start, sizeof start);
        run_along(w, s, &w->depth, depth);
        depth = 0;
    }
    for (int64_t level = 0; level <= depth; level++, advance(w, &w->depth, start)) {
        memcpy(s->index, start, sizeof start);
        for (s->pile = 0; s->pile < count; s->pile++, advance(w, &w->piles, s->index))
            if (level < depth)
                size_strip(w, s), sc_run_strip(s);
            else
                finish_pile(j, s, slice);
    }
}

/* Many threads get smaller tasks, but for piles that grow together. */
static int64_t piles_per_task(const sc_sweep *w) {
    enum { TASKS_PER_THREAD = 8 };
    int64_t threads = sc_pool_sharers(w->program.cpu->pool);
    if (threads <= SC_FEW_THREADS || w->program.piles > 1 || w->takes_ways ||
        w->piles.count * w->depth.count <= 2 * FEWEST_STRIPS)
        return w->piles_per_task;
    int64_t even = sc_ceil_div(w->piles.count * w->slices, TASKS_PER_THREAD * threads);
    return sc_min(w->piles_per_task, sc_max(even, sc_ceil_div(FEWEST_STRIPS / 4, w->slice_depth)));
}

static void run_task(void *user, int64_t task, int thread) {
    const job *j = user;
    const sc_sweep *w = j->sweep;
    const sc_strip_program *p = &w->program;
    int row = p->rank - 2, column = row + 1;
    int64_t each = piles_per_task(w), groups = sc_ceil_div(w->piles.count, each),
            slice = task / groups;
    int64_t first = task % groups * each, end = sc_min(first + each, w->piles.count);
    int64_t depth = sc_min(w->slice_depth, w->depth.count - slice * w->slice_depth);

    sc_strips s;
    s.program = p;
    s.operands = j->operands;
    s.pile = 0;
    s.registers = sc_scratch(p->cpu, thread) + sizeof(sc_scratch_head);
    memset(s.index, 0, sizeof s.index);
    s.rows = w->dims[row];
    s.columns = w->dims[column];
    if (depth) sc_start_strips(&s);
    if (p->reduces) {
        for (int64_t pile = first; pile < end; pile += p->piles)
            reduce_piles(j, &s, pile, sc_min(p->piles, end - pile), slice, depth);
        return;
    }
    set_position(w, &w->piles, first, s.index);
    run_along(w, &s, &w->piles, end - first);
}

static void fold_slices(const job *j) {
    const sc_sweep *w = j->sweep;
    SC_EACH_REDUCTION(&w->program, step) {
        int64_t index[SC_MOST_AXES] = {0};
        sc_fold_rows(&w->program, step, j->workspace + step->partials, w->slices, w->kept_count);
        for (int64_t pile = 0; pile < w->piles.count; pile++, advance(w, &w->piles, index))
            store_results(j, step, index, partials_at(j, step, 0, index));
    }
}

static int64_t task_count(const job *j) {
    const sc_sweep *w = j->sweep;
    return sc_is_guarded(&w->program, j->operands)
               ? 0
               : w->slices * sc_ceil_div(w->piles.count, piles_per_task(w));
}

/* Returns the axes along which there are several strips. */
static uint32_t cut_into_strips(sc_sweep *w) {
    const sc_strip_program *p = &w->program;
    int row = p->rank - 2, column = row + 1;
    for (int axis = 0; axis < p->rank; axis++) w->dims[axis] = 1;
    int64_t columns = sc_max(p->shape[column], 1);
    if (columns > SC_STRIP) columns = sc_even_part(columns, SC_STRIP, SC_PANEL);
    int64_t rows = SC_STRIP / columns < SC_PANEL ? SC_STRIP / columns
                                                 : SC_STRIP / columns / SC_PANEL * SC_PANEL;
    w->dims[column] = columns;
    w->dims[row] = sc_max(sc_min(rows, p->shape[row]), 1);

    uint32_t varying = 0;
    w->piles.count = w->depth.count = w->kept_count = 1;
    for (int axis = 0; axis < p->rank; axis++) {
        odometer *o = is_reduced(p, axis) ? &w->depth : &w->piles;
        int64_t strips = sc_ceil_div(p->shape[axis], w->dims[axis]);
        o->count *= strips;
        if (strips > 1) o->axes[o->axis_count++] = axis, varying |= 1u << axis;
    }
    for (int axis = p->rank - 1; axis >= 0; axis--)
        if (!is_reduced(p, axis))
            w->kept_strides[axis] = w->kept_count, w->kept_count *= p->shape[axis];
    return varying;
}

sc_sweep *sc_sweep_new(sc_cpu *cpu, sc_region *region, const scull_kernel *kernel,
                       int64_t *workspace_bytes) {
    sc_sweep *w = sc_region_alloc(region, 1, sizeof *w);
    if (!w || !sc_program_axes(&w->program, region, cpu, kernel, -1)) return NULL;
    sc_strip_program *p = &w->program;
    uint32_t varying_axes = cut_into_strips(w);
    int64_t depth = sc_max(w->depth.count, 1), strips = w->piles.count * depth;
    bool piles_are_inside =
        w->piles.axis_count && w->depth.axis_count &&
        w->piles.axes[w->piles.axis_count - 1] > w->depth.axes[w->depth.axis_count - 1];
    if (piles_are_inside && strips) p->piles = (int)sc_even_part(w->piles.count, MOST_PILES, 1);
    if (!sc_program_steps(p, region, kernel, varying_axes) ||
        !sc_link_program(p, region, strips > CACHED_STRIPS) ||
        sc_reserve_scratch(cpu, (int64_t)sizeof(sc_scratch_head) + p->scratch_bytes) != SCULL_OK)
        return NULL;
    /* With more streams than one, reading each from several places gains nothing. */
    w->takes_ways = p->is_one_chain && __builtin_popcount(sc_streams_of(p)) == 1 &&
                    strips >= 32 * CACHED_STRIPS;
    int64_t strips_per_task = sc_max(strips / WANTED_TASKS,
                                     w->takes_ways ? 4 * SC_WAYS * FEWEST_IN_A_WAY : FEWEST_STRIPS);
    w->piles_per_task = sc_max(strips_per_task / depth, p->piles);
    w->slices = sc_max(depth / sc_max(strips_per_task / p->piles, FEWEST_STRIPS), 1);
    w->slice_depth = sc_ceil_div(depth, w->slices);
    w->slices = sc_ceil_div(depth, w->slice_depth);
    *workspace_bytes = w->slices > 1 ? sc_place_partials(p, w->slices * w->kept_count) : 0;
    return w;
}

typedef struct prepared_sweep {
    sc_shared shared;
    sc_sweep *sweep;
} prepared_sweep;

static scull_status prepare_anew(void *device, const scull_kernel *kernel, void **prepared,
                                 int64_t *workspace_bytes) {
    prepared_sweep *k = sc_new_prepared(device, sizeof *k);
    if (!k) return SCULL_ERR_MEMORY;
    k->sweep = sc_sweep_new(device, &k->shared.region, kernel, workspace_bytes);
    return sc_hand_over(device, k->sweep ? SCULL_OK : SCULL_ERR_MEMORY, k, prepared);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    return sc_prepare_shared(device, kernel, prepare_anew, prepared, workspace_bytes);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel;
    const sc_sweep *w = ((prepared_sweep *)prepared)->sweep;
    job j = {w, operands, sc_address(workspace)};
    sc_pool_run(w->program.cpu->pool, run_task, &j, task_count(&j));
    if (w->slices > 1) fold_slices(&j);
    return SCULL_OK;
}

typedef struct job_list {
    job *jobs;
    int64_t starts[SCULL_MAX_LIST + 1]; /* each job's first task */
} job_list;

static void run_listed_task(void *user, int64_t task, int thread) {
    job_list *list = user;
    int at = 0;
    while (task >= list->starts[at + 1]) at++;
    run_task(&list->jobs[at], task - list->starts[at], thread);
}

/* A list of only small kernels is not worth waking the threads. */
void sc_sweeps_run(const sc_cpu *cpu, sc_sweep_job *jobs, int32_t count) {
    job_list list = {.jobs = jobs};
    int64_t strips = 0;
    for (int32_t i = 0; i < count; i++) {
        list.starts[i + 1] = list.starts[i] + task_count(&jobs[i]);
        strips += jobs[i].sweep->piles.count * jobs[i].sweep->depth.count;
    }
    if (strips > FEWEST_STRIPS)
        sc_pool_run(cpu->pool, run_listed_task, &list, list.starts[count]);
    else
        for (int64_t task = 0; task < list.starts[count]; task++) run_listed_task(&list, task, 0);
    for (int32_t i = 0; i < count; i++)
        if (jobs[i].sweep->slices > 1) fold_slices(&jobs[i]);
}

static scull_status launch_list(void *device, int32_t count, const scull_launch *launches) {
    job jobs[SCULL_MAX_LIST];
    for (int32_t i = 0; i < count; i++)
        jobs[i] = (job){((prepared_sweep *)launches[i].prepared)->sweep, launches[i].operands,
                        sc_address(launches[i].workspace)};
    sc_sweeps_run(device, jobs, count);
    return SCULL_OK;
}

const scull_kernel_entry sc_cpu_program = {.launch_list = launch_list,
                                           .op = "program",
                                           .takes_program = true,
                                           .prepare = prepare,
                                           .launch = launch,
                                           .release = sc_release_shared};
