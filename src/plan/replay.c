/* replay.c: running a plan: kernel by kernel, or as the device's recording of them. */
#include "base/os.h"
#include "plan/collectives.h"
#include "plan/hazards.h"

enum { MOST_FAILED_RECORDINGS = 3 };

/* The memory of one run. */
typedef struct run {
    const sc_plan *plan;
    scull_context *context;
    const scull_memory *slots;
    const sc_arena *arena;
    sc_hazards *hazards; /* while the device records */
} run;

static scull_memory memory_at(const run *r, sc_place place) {
    if (place.slot >= 0)
        return (scull_memory){r->slots[place.slot].buffer,
                              r->slots[place.slot].offset + place.offset};
    if (place.slot == SC_NOWHERE) return (scull_memory){NULL, place.offset};
    return (scull_memory){place.slot == SC_IN_MIRROR
                              ? r->arena->mirror
                              : r->arena->pieces[SC_IN_ARENA - place.slot].memory,
                          place.offset};
}

/* Sends up an operand with gaps, a row at a time where its rows have none. */
static scull_status upload_scattered(const run *r, const sc_crossing *crossing) {
    scull_operand rows = *crossing->scattered;
    int64_t index[SCULL_MAX_RANK] = {0}, size = sc_dtype_bytes(rows.dtype), bytes = size;
    if (rows.strides[rows.rank - 1] == 1) bytes *= rows.shape[--rows.rank];
    do {
        int64_t offset = sc_offset_of(&rows, index) * size;
        scull_memory to = memory_at(r, crossing->place);
        to.offset += offset;
        SC_TRY(r->context->device->upload(r->context->device_state, to,
                                          r->arena->mirror + crossing->in_mirror + offset, bytes));
    } while (sc_next_index(&rows, index));
    return SCULL_OK;
}

static scull_status cross(const run *r, int64_t first, int64_t last, bool is_after) {
    const scull_device *device = r->context->device;
    void *state = r->context->device_state;
    for (const sc_launch *l = r->plan->launches + first; l <= r->plan->launches + last; l++)
        for (int32_t i = 0; i < l->crossing_count; i++) {
            const sc_crossing *c = &l->crossings[i];
            if (c->is_after != is_after) continue;
            char *host = r->arena->mirror + c->in_mirror;
            scull_memory memory = memory_at(r, c->place);
            SC_TRY(c->scattered   ? upload_scattered(r, c)
                   : c->goes_down ? device->download(state, host, memory, c->bytes)
                                  : device->upload(state, memory, host, c->bytes));
        }
    return SCULL_OK;
}

static scull_launch resolved(const run *r, const sc_launch *launch) {
    for (int32_t i = 0; i < launch->kernel.operand_count; i++)
        launch->memory[i] = memory_at(r, launch->places[i]);
    return (scull_launch){&launch->kernel, launch->prepared, launch->memory,
                          memory_at(r, launch->workspace)};
}

/* MPI moves messages only inside its own calls. */
static scull_status move_messages(const run *r) {
    return r->plan->target.collectives ? sc_comm_poll(r->context->comm) : SCULL_OK;
}

static scull_status launch_kernels(const run *r, int64_t first, int64_t last) {
    const sc_launch *launch = &r->plan->launches[first];
    if (!launch->is_prepared) return SCULL_OK; /* it has no elements */
    scull_launch list[SCULL_MAX_LIST];
    list[0] = resolved(r, launch);
    for (int64_t i = 1; i <= last - first; i++) list[i] = resolved(r, launch + i);
    if (r->hazards && r->context->device->begin_part) {
        sc_hazards *h = r->hazards;
        SC_TRY(sc_add_part_of(h, last - first + 1, launch, list, r->context->facts.has_addresses));
        SC_TRY(
            r->context->device->begin_part(r->context->device_state, h->earlier_count, h->earlier));
    }
    if (r->plan->mirror_bytes)
        SC_TRY(cross(r, first, last, false));
    else if (launch->falls_back) /* on the device's own memory */
        SC_TRY(scull_wait(r->context));
    scull_status status =
        last > first ? launch->entry->launch_list(launch->state, (int32_t)(last - first + 1), list)
                     : launch->entry->launch(launch->state, list->kernel, list->prepared,
                                             list->operands, list->workspace);
    SC_TRY(sc_with_reason(&r->context->host, status, "launch", launch->kernel.op));
    if (r->plan->mirror_bytes) SC_TRY(cross(r, first, last, true));
    return r->hazards ? SCULL_OK : move_messages(r);
}

static scull_status launch_range(const run *r, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i = r->plan->launches[i].list_last + 1)
        SC_TRY(launch_kernels(r, i, r->plan->launches[i].list_last));
    return SCULL_OK;
}

/* By the device's clock where it has one. */
static scull_status launch_timed(const run *r, int64_t index, scull_kernel_event *event) {
    scull_context *context = r->context;
    const scull_device *device = context->device;
    void *state = context->device_state, **events = context->timing_events;
    bool has_clock = device->seconds_between && !r->plan->launches[index].falls_back;
    for (int i = 0; has_clock && i < 2; i++) SC_TRY(sc_need_event(context, &events[i]));
    event->start = sc_seconds();
    if (has_clock) SC_TRY(device->mark(state, SCULL_STREAM_COMPUTE, events[0]));
    SC_TRY(launch_kernels(r, index, index));
    if (has_clock) SC_TRY(device->mark(state, SCULL_STREAM_COMPUTE, events[1]));
    SC_TRY(scull_wait(context));
    event->seconds = sc_seconds() - event->start;
    return has_clock ? device->seconds_between(state, events[0], events[1], &event->seconds)
                     : SCULL_OK;
}

static scull_status launch_traced(const run *r, const char *call) {
    SC_TRY(scull_wait(r->context));
    for (int64_t i = 0; i < r->plan->launch_count; i++) {
        sc_text text = {.host = &r->context->host};
        scull_kernel_event event = {.size = sizeof event, .call = call, .index = i};
        SC_TRY(launch_timed(r, i, &event));
        sc_measure_launch(&r->plan->launches[i], &event);
        sc_print_launch(&text, &r->plan->launches[i]);
        event.text = sc_text_chars(&text) ? text.chars : event.op; /* no reason to stop half way */
        r->context->tracer(r->context->tracer_user, &event);
        sc_text_clear(&text);
    }
    return SCULL_OK;
}

void sc_drop_recording(const sc_plan *plan) {
    sc_recording *recording = plan->recording;
    if (!recording) return;
    if (recording->handle_count) sc_wait_quietly(plan->context);
    while (recording->handle_count)
        plan->context->device->release_recording(plan->context->device_state,
                                                 recording->handles[--recording->handle_count]);
    recording->exists = false;
}

/* Whether the memory is that of the last run. It notes this run's. */
static bool has_same_addresses(const run *r) {
    sc_recording *recording = r->plan->recording;
    bool same = recording->arena == r->arena && recording->releases == r->context->releases;
    recording->arena = r->arena;
    recording->releases = r->context->releases;
    for (int64_t i = 0; i < r->plan->slot_count; i++) {
        scull_memory now = r->slots[r->plan->slots[i].slot], *then = &recording->slots[i];
        same = same && now.buffer == then->buffer && now.offset == then->offset;
        *then = now;
    }
    return same;
}

/* Of the segment from `first`. It is empty at a collective. */
static int64_t end_of_segment(const sc_plan *plan, int64_t first) {
    while (first < plan->launch_count && !sc_is_collective(plan, first)) first++;
    return first;
}

static scull_status record_segment(run r, int64_t first, int64_t end) {
    const scull_device *device = r.context->device;
    sc_recording *recording = r.plan->recording;
    SC_TRY(device->begin_recording(r.context->device_state));
    r.hazards = &(sc_hazards){.host = &r.context->host};
    scull_status launched = launch_range(&r, first, end);
    sc_hazards_free(r.hazards);
    SC_TRY(device->end_recording(r.context->device_state,
                                 &recording->handles[recording->handle_count]));
    recording->handle_count++;
    return launched;
}

static void record(const run *r) {
    sc_recording *recording = r->plan->recording;
    scull_status status = SCULL_OK;
    for (int64_t first = 0, end; first < r->plan->launch_count && !status; first = end + 1) {
        end = end_of_segment(r->plan, first);
        if (end > first) status = record_segment(*r, first, end);
    }
    recording->exists = !status;
    if (status && ++recording->failures == MOST_FAILED_RECORDINGS)
        sc_notice(&r->context->host, "kernels are launched one by one, which is slower: %s",
                  r->context->message);
    if (status) sc_drop_recording(r->plan);
}

static scull_status replay(const run *r) {
    void *const *handle = r->plan->recording->handles;
    for (int64_t first = 0, end; first < r->plan->launch_count; first = end + 1) {
        end = end_of_segment(r->plan, first);
        if (end > first) SC_TRY(r->context->device->replay(r->context->device_state, *handle++));
        if (end < r->plan->launch_count) SC_TRY(launch_kernels(r, end, end));
    }
    return SCULL_OK;
}

/* Recording costs more than launching, so it waits for a second run on the same addresses. It can
 * fail by no fault of ours, as when another thread waits for the whole card meanwhile. Nothing has
 * run then, and plain launches show whether anything else is wrong. */
static scull_status launch_recorded(const run *r) {
    sc_recording *recording = r->plan->recording;
    if (!has_same_addresses(r))
        sc_drop_recording(r->plan);
    else if (!recording->exists && recording->failures < MOST_FAILED_RECORDINGS)
        record(r);
    return recording->exists ? replay(r) : launch_range(r, 0, r->plan->launch_count);
}

static scull_status reserve_arena(const sc_plan *plan, sc_arena *arena) {
    scull_context *context = plan->context;
    int64_t piece_bytes = context->facts.largest_buffer;
    if (!sc_reserve(&context->host, &arena->pieces, &arena->capacity, plan->piece_count,
                    sizeof *arena->pieces))
        return SCULL_ERR_MEMORY;
    /* The arena holds nothing between runs, so what is too small goes first. */
    for (int64_t i = 0; i < plan->piece_count; i++) {
        int64_t bytes = sc_min(plan->arena_bytes - i * piece_bytes, piece_bytes);
        if (bytes > arena->pieces[i].capacity) sc_buffer_free(context, &arena->pieces[i]);
        SC_TRY(sc_buffer_reserve(context, &arena->pieces[i], bytes, 0, "the step"));
    }
    if (plan->mirror_bytes <= arena->mirror_bytes) return SCULL_OK;
    sc_free(&context->host, arena->mirror);
    arena->mirror = sc_alloc(&context->host, (size_t)plan->mirror_bytes, 1);
    arena->mirror_bytes = arena->mirror ? plan->mirror_bytes : 0;
    return arena->mirror ? SCULL_OK : SCULL_ERR_MEMORY;
}

void sc_arena_free(scull_context *context, sc_arena *arena) {
    for (int64_t i = 0; i < arena->capacity; i++) sc_buffer_free(context, &arena->pieces[i]);
    sc_free(&context->host, arena->pieces);
    sc_free(&context->host, arena->mirror);
    *arena = (sc_arena){0};
}

scull_status sc_plan_run(const sc_plan *plan, const char *call, const scull_memory *slots,
                         sc_arena *arena) {
    run r = {plan, plan->context, slots, arena, NULL};
    uint64_t mode = sc_float_mode_enter();
    scull_status status = reserve_arena(plan, arena);
    if (!status)
        status = plan->context->tracer ? launch_traced(&r, call)
                 : plan->recording     ? launch_recorded(&r)
                                       : launch_range(&r, 0, plan->launch_count);
    if (plan->target.collectives) status = sc_comm_finish(plan->context->comm, status);
    sc_float_mode_leave(mode);
    return status;
}
