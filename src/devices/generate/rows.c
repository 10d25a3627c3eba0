/* rows.c: the anchors in which threads depend on one another's places: those that sort ids or write
 * at them, and cumsum. Operands are dense, so a tensor is [outer][height][row] around the axis.
 *
 * A stable sort brings equal ids together, in their order. The first of each run then owns the
 * table's row, and no two threads write one element. */
#include "devices/generate/source.h"

enum {
    FIRST_WAYS = 16, /* sorted runs that the first pass merges, and each later one */
    WAYS = 4,
    BLOCK = 64 /* sorted ids. A block that lies inside a run is summed ahead, by other threads */
};

typedef struct job {
    sc_stages *stages;
    const scull_kernel *kernel;
    int64_t outer, height, row, id_count;
    bool descends;  /* sparse_sgd */
    bool sums_runs; /* each sum goes to its run's first place, and not to the table's row */
    int32_t values; /* the operand */
    bool has_long_index;
    scull_dtype index_type;
    int32_t lanes;              /* columns for each thread, row / lanes apart */
    sc_spot ids, order, blocks; /* the sorted ids, where each came from, and the blocks' sums */
} job;

static sc_spot operand_spot(int32_t operand) { return (sc_spot){operand, 0}; }
static sc_spot result_spot(const job *j) { return operand_spot(j->kernel->input_count); }

static void declare(sc_source *s, const char *name, int64_t value) {
    sc_line(s, "const index %s = %s;", name, sc_number_in(s, value).chars);
}

static void begin(sc_source *s, const job *j) {
    sc_source_begin(s, j->stages);
    s->is_general = true;
    s->has_long_index = j->has_long_index;
}

/* Starts a stage in which each of `count` threads has its own `task`. Gives the groups. */
static int64_t begin_tasks(sc_source *s, const job *j, int64_t count) {
    begin(s, j);
    sc_line(s, "const index task = (index)GROUP * %d + THREAD;", s->stage.group_size);
    sc_line(s, "if (task >= %s) return;", sc_number_in(s, count).chars);
    declare(s, "count", j->id_count);
    return sc_ceil_div(count, s->stage.group_size);
}

/* ---- Sorting ---- */

/* Moves `low` up to the first place before `high` at which `other`, an id, fails the test. */
static void write_search(sc_source *s, const char *test) {
    sc_line(s, "while (low < high) {");
    sc_line(s, "const index middle = low + (high - low) / 2;");
    sc_line(s, "const i64 other = ids[middle];");
    sc_line(s, "if (%s) low = middle + 1; else high = middle;", test);
    sc_line(s, "}");
}

/* Merges sorted runs of `width` into runs of `merged`. Each id counts those that go before it. */
static void merge(job *j, int64_t width, int64_t merged, sc_spot ids, sc_spot order) {
    sc_source s;
    int64_t groups = begin_tasks(&s, j, j->id_count);
    sc_pointer(&s, "ids", SCULL_I64, j->ids);
    sc_pointer(&s, "merged_ids", SCULL_I64, ids);
    sc_pointer(&s, "merged_order", j->index_type, order);
    if (width > 1) sc_pointer(&s, "order", j->index_type, j->order);
    declare(&s, "width", width);
    declare(&s, "merged", merged);
    sc_line(&s, "const i64 id = ids[task];");
    sc_line(&s, "const index start = task - task %% merged, own = task - task %% width;");
    sc_line(&s, "index place = start + task - own;");
    sc_line(&s, "for (index run = start; run - start < merged && run < count; run += width) {");
    sc_line(&s, "index low = run, high = run == own ? run : min(run + width, count);");
    write_search(&s, "other < id || (other == id && run < own)");
    sc_line(&s, "place += low - run;");
    sc_line(&s, "}");
    sc_line(&s, "merged_ids[place] = id;");
    sc_line(&s, "merged_order[place] = %s;", width > 1 ? "order[task]" : "task");
    sc_source_end(&s, groups);
    j->ids = ids, j->order = order;
}

static sc_spot order_after(const job *j, sc_spot ids) {
    return (sc_spot){ids.operand, ids.offset + j->id_count * (int64_t)sizeof(int64_t)};
}

/* result: NULL, or where the ids and then their order are wanted. */
static void sort_ids(job *j, int32_t operand, const sc_spot *result) {
    sc_spot ids[2], order[2];
    for (int i = 0; i < 2; i++) {
        ids[i] = sc_add_workspace(j->stages, j->id_count * (int64_t)sizeof(int64_t));
        order[i] = sc_add_workspace(j->stages, j->id_count * sc_dtype_bytes(j->index_type));
    }
    j->ids = operand_spot(operand);
    for (int64_t width = 1, pass = 0; pass == 0 || width < j->id_count; pass++) {
        int64_t merged = sc_min(width * (pass ? WAYS : FIRST_WAYS), j->id_count);
        if (result && merged == j->id_count)
            ids[pass % 2] = *result, order[pass % 2] = order_after(j, *result);
        merge(j, width, merged, ids[pass % 2], order[pass % 2]);
        width = merged;
    }
}

static void point_at_sorted(sc_source *s, const job *j) {
    sc_pointer(s, "ids", SCULL_I64, j->ids);
    sc_pointer(s, "order", j->index_type, j->order);
}

static void find_first_places(job *j) {
    sort_ids(j, 0, NULL);
    sc_source s;
    int64_t groups = begin_tasks(&s, j, j->id_count);
    point_at_sorted(&s, j);
    sc_pointer(&s, "result", SCULL_I64, result_spot(j));
    sc_line(&s, "const i64 id = ids[task];");
    sc_line(&s, "index low = task > 0 && ids[task - 1] == id ? 0 : task, high = task;");
    write_search(&s, "other < id");
    sc_line(&s, "result[order[task]] = order[low];");
    sc_source_end(&s, groups);
}

/* ---- Writing rows ---- */

/* Tasks are [outer][places][row / lanes]. */
static int64_t begin_rows(sc_source *s, const job *j, int64_t places) {
    int64_t groups = begin_tasks(s, j, j->outer * places * (j->row / j->lanes));
    declare(s, "places", places);
    declare(s, "height", j->height);
    declare(s, "row", j->row);
    sc_line(s, "const index width = row / %d, column = (uindex)task %% width;", j->lanes);
    sc_line(s, "const index line = (uindex)task / width, place = (uindex)line %% places;");
    sc_line(s, "const index outer = (uindex)line / places;");
    sc_pointer(s, "values", j->kernel->operands[j->values].dtype, operand_spot(j->values));
    return groups;
}

static void point_at_row(sc_source *s, const job *j) {
    sc_pointer(s, "result", j->kernel->space.dtype, result_spot(j));
    sc_line(s, "GLOBAL %s *const to = result + (outer * height + (index)%s) * row + column;",
            sc_c_type(j->kernel->space.dtype), j->sums_runs ? "place" : "id");
}

static const char *is_passed_over(const job *j) {
    return j->sums_runs ? "id == -1" : "(u64)id >= (u64)height";
}

/* Declares `factor`, the learning rate. */
static void write_skipping(sc_source *s, const job *j) {
    const scull_operand *operands = j->kernel->operands;
    sc_pointer(s, "rate", operands[3].dtype, operand_spot(3));
    sc_pointer(s, "skip", operands[4].dtype, operand_spot(4));
    sc_line(s, "if (%s) return;", sc_loaded(operands[4].dtype, "*skip").chars);
    sc_line(s, "const %s factor = %s;", sc_c_type(sc_held(j->kernel->space.dtype)),
            sc_loaded(operands[3].dtype, "*rate").chars);
}

/* The loads all come before the stores, so that they are in flight together. */
static void write_descent(sc_source *s, const job *j, const char *gradient) {
    scull_dtype dtype = j->kernel->space.dtype, held = sc_held(dtype);
    sc_line(s, "%s next[%d];", sc_c_type(held), j->lanes);
    sc_line(s, "EACH_LANE(%d) next[lane] = %s - factor * (%s)%s;", j->lanes,
            sc_loaded(dtype, "to[lane * width]").chars, sc_c_type(held), gradient);
    sc_line(s, "EACH_LANE(%d) to[lane * width] = %s;", j->lanes,
            sc_stored(dtype, held, "next[lane]").chars);
}

/* Where no id comes twice, nothing need be sorted. */
static void change_each_row(job *j) {
    sc_source s;
    int64_t groups = begin_rows(&s, j, j->id_count);
    sc_pointer(&s, "ids", SCULL_I64, operand_spot(1));
    sc_line(&s, "const i64 id = ids[place];");
    sc_line(&s, "if ((u64)id >= (u64)height) return;");
    point_at_row(&s, j);
    static const char value[] = "values[line * row + column + lane * width]";
    if (j->descends) {
        write_skipping(&s, j);
        write_descent(&s, j, sc_loaded(j->kernel->operands[j->values].dtype, value).chars);
    } else {
        sc_line(&s, "%s moved[%d];", sc_c_type(j->kernel->space.dtype), j->lanes);
        sc_line(&s, "EACH_LANE(%d) moved[lane] = %s;", j->lanes, value);
        sc_line(&s, "EACH_LANE(%d) to[lane * width] = moved[lane];", j->lanes);
    }
    sc_source_end(&s, groups);
}

/* A gradient's rows merge in their own type, as in sparse_sgd's decomposition. */
static scull_dtype sum_type(const job *j) {
    return sc_held(j->descends ? j->kernel->operands[j->values].dtype : j->kernel->space.dtype);
}

/* Adds to `total` the rows of the sorted places from `first` to `end`, or those blocks' sums. */
static void write_adding(sc_source *s, const job *j, bool of_blocks, const char *first,
                         const char *end) {
    scull_dtype given = of_blocks ? sum_type(j) : j->kernel->operands[j->values].dtype;
    sc_phrase element = sc_say("%s * row + column + lane * width]",
                               of_blocks ? sc_say("sums[(outer * (count / %d) + i)", BLOCK).chars
                                         : "values[(outer * count + order[i])");
    sc_line(s, "_Pragma(\"unroll 4\") for (index i = %s; i < %s; i++) EACH_LANE(%d) {", first, end,
            j->lanes);
    sc_line(s, "const %s term = %s;", sc_c_type(sum_type(j)),
            sc_loaded(given, element.chars).chars);
    sc_line(s, "total[lane] = %s;",
            sc_operation(SCULL_OP_ADD, sum_type(j), "total[lane]", "term", "").chars);
    sc_line(s, "}");
}

static void declare_totals(sc_source *s, const job *j, const char *start) {
    point_at_sorted(s, j);
    sc_pointer(s, "sums", sum_type(j), j->blocks);
    sc_line(s, "%s total[%d];", sc_c_type(sum_type(j)), j->lanes);
    sc_line(s, "EACH_LANE(%d) total[lane] = %s;", j->lanes, start);
}

static void sum_blocks(job *j) {
    int64_t blocks = j->id_count / BLOCK;
    j->blocks =
        sc_add_workspace(j->stages, j->outer * blocks * j->row * sc_dtype_bytes(sum_type(j)));
    sc_source s;
    int64_t groups = begin_rows(&s, j, blocks);
    sc_line(&s, "const index first = place * %d, end = first + %d;", BLOCK, BLOCK);
    sc_line(&s, "const i64 id = ids[end - 1];");
    sc_line(&s, "if (first == 0 || ids[first - 1] != id || %s) return;", is_passed_over(j));
    declare_totals(&s, j, "0");
    write_adding(&s, j, false, "first", "end");
    sc_line(&s, "EACH_LANE(%d) sums[line * row + column + lane * width] = total[lane];", j->lanes);
    sc_source_end(&s, blocks > 1 ? groups : 0);
}

/* The ids are sorted by now. */
static void add_rows(job *j) {
    scull_dtype dtype = j->kernel->space.dtype;
    sum_blocks(j);
    sc_source s;
    int64_t groups = begin_rows(&s, j, j->id_count);
    sc_line(&s, "const i64 id = ids[place];");
    sc_line(&s, "const bool is_idle = %s || (place > 0 && ids[place - 1] == id);",
            is_passed_over(j));
    if (!j->sums_runs) sc_line(&s, "if (is_idle) return;");
    if (j->descends) write_skipping(&s, j);
    point_at_row(&s, j);
    if (j->sums_runs)
        sc_line(&s, "if (is_idle) { EACH_LANE(%d) to[lane * width] = 0; return; }", j->lanes);
    /* Most runs are short, so the search for the end starts near. */
    sc_line(&s, "index low = place + 1, step = 1;");
    sc_line(&s, "while (step <= count - low && ids[low + step - 1] == id) low += step, step *= 2;");
    sc_line(&s, "index high = low + min(step - 1, count - low);");
    write_search(&s, "other == id");
    sc_line(&s, "const index end = low, first = min(end, (place / %d + 1) * %d);", BLOCK, BLOCK);
    sc_line(&s, "const index last = max(first, end - end %% %d);", BLOCK);
    declare_totals(&s, j,
                   j->descends || j->sums_runs ? "0" : sc_loaded(dtype, "to[lane * width]").chars);
    write_adding(&s, j, false, "place", "first");
    write_adding(&s, j, true, sc_say("first / %d", BLOCK).chars, sc_say("last / %d", BLOCK).chars);
    write_adding(&s, j, false, "last", "end");
    if (j->descends)
        write_descent(&s, j, "total[lane]");
    else
        sc_line(&s, "EACH_LANE(%d) to[lane * width] = %s;", j->lanes,
                sc_stored(dtype, sc_held(dtype), "total[lane]").chars);
    sc_source_end(&s, groups);
}

/* ---- Running sums ---- */

/* A team shares each line. Each mate sums its chunk, then starts from the earlier ones' sums. */
static void accumulate(job *j) {
    scull_dtype dtype = j->kernel->space.dtype, held = sum_type(j);
    sc_source s;
    begin(&s, j);
    int64_t lines = j->outer * j->row, size = s.stage.group_size, team = 1;
    while (team < size && lines * team < SC_FULL_GRID * size && team * team < j->height) team *= 2;
    sc_phrase term = sc_loaded(j->kernel->operands[0].dtype, "x[start + i * row]");
    sc_phrase next = sc_operation(SCULL_OP_ADD, held, "total", term.chars, "");
    sc_pointer(&s, "x", j->kernel->operands[0].dtype, operand_spot(0));
    sc_pointer(&s, "result", dtype, result_spot(j));
    sc_line(&s, "SHARED %s parts[%d];", sc_c_type(held), (int)size);
    declare(&s, "lines", lines);
    declare(&s, "height", j->height);
    declare(&s, "row", j->row);
    declare(&s, "teams", size / team);
    declare(&s, "chunk", sc_ceil_div(j->height, team));
    sc_line(&s, "const index thread = THREAD, seat = thread %% teams, mate = thread / teams;");
    sc_line(&s, "const index line = (index)GROUP * teams + seat, first = mate * chunk;");
    sc_line(&s, "const index end = line < lines ? min(first + chunk, height) : 0;");
    sc_line(&s, "const index start = end ? line / row * height * row + line %% row : 0;");
    sc_line(&s, "%s total = 0;", sc_c_type(held));
    sc_line(&s, "for (index i = first; i < end && end < height; i++) total = %s;", next.chars);
    sc_line(&s, "parts[thread] = total;");
    sc_line(&s, "BARRIER;");
    sc_line(&s, "total = 0;");
    sc_line(&s, "for (index i = seat; i < thread; i += teams) total = %s;",
            sc_operation(SCULL_OP_ADD, held, "total", "parts[i]", "").chars);
    sc_line(&s, "for (index i = first; i < end; i++) total = %s, result[start + i * row] = %s;",
            next.chars, sc_stored(dtype, held, "total").chars);
    sc_source_end(&s, sc_ceil_div(lines, size / team));
}

/* ---- The ops ---- */

/* table: the operand that is [outer][height][row] around `axis`. */
static job job_for(sc_stages *stages, const scull_kernel *kernel, int32_t table, int64_t axis,
                   int64_t id_count) {
    const scull_operand *x = &kernel->operands[table];
    job j = {.stages = stages,
             .kernel = kernel,
             .outer = sc_dim_product(x, 0, (int32_t)axis),
             .height = x->shape[axis],
             .row = sc_dim_product(x, (int32_t)axis + 1, x->rank),
             .id_count = id_count,
             .values = 2};
    for (int32_t i = 0; i < kernel->operand_count; i++)
        j.has_long_index = j.has_long_index || sc_elements(&kernel->operands[i]) > SC_SHORT_INDEX;
    j.index_type = j.has_long_index ? SCULL_I64 : SCULL_I32;
    j.lanes = j.row % 4 == 0 && j.row >= 32 ? 4 : 1;
    return j;
}

void sc_generate_cumsum(sc_stages *stages, const scull_kernel *kernel) {
    job j = job_for(stages, kernel, 0, kernel->ints[0], 0);
    accumulate(&j);
}

void sc_generate_first_places(sc_stages *stages, const scull_kernel *kernel) {
    job j = job_for(stages, kernel, 0, 0, sc_elements(kernel->operands));
    find_first_places(&j);
}

void sc_generate_sort_ids(sc_stages *stages, const scull_kernel *kernel) {
    job j = job_for(stages, kernel, 0, 0, sc_elements(kernel->operands));
    sc_spot result = result_spot(&j);
    j.index_type = SCULL_I64;
    sort_ids(&j, 0, &result);
}

void sc_generate_sum_runs(sc_stages *stages, const scull_kernel *kernel) {
    job j = job_for(stages, kernel, 1, 0, kernel->space.shape[0]);
    j.sums_runs = true, j.values = 1, j.index_type = SCULL_I64;
    j.ids = operand_spot(0), j.order = order_after(&j, j.ids);
    add_rows(&j);
}

/* The result starts as the table, whose very memory it mostly is. */
static void change_table(sc_stages *stages, const scull_kernel *kernel, int64_t axis, bool descends,
                         bool ids_repeat) {
    job j = job_for(stages, kernel, 0, axis, sc_elements(&kernel->operands[1]));
    sc_placed result = sc_operand_of(kernel, kernel->input_count), table = sc_operand_of(kernel, 0);
    j.descends = descends;
    sc_generate_copy(stages, &result, &table);
    if (!stages->failed && stages->count) stages->items[stages->count - 1].is_copy = true;
    if (j.id_count && ids_repeat) sort_ids(&j, 1, NULL);
    if (j.id_count) (ids_repeat ? add_rows : change_each_row)(&j);
}

void sc_generate_scatter(sc_stages *stages, const scull_kernel *kernel) {
    change_table(stages, kernel, kernel->ints[0], false, false);
}

void sc_generate_scatter_add(sc_stages *stages, const scull_kernel *kernel) {
    change_table(stages, kernel, kernel->ints[0], false, true);
}

void sc_generate_sparse_sgd(sc_stages *stages, const scull_kernel *kernel) {
    change_table(stages, kernel, 0, true, !kernel->ints[0]);
}
