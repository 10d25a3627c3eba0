/* fallback.c: plans the copies around kernels that run on the CPU, for a device with memory of its
 * own. The host keeps a mirror of the arena, followed by the slots that those kernels touch.
 *
 * A value in the arena lives where it was written, and crosses only when the other side reads it,
 * so a run of such kernels stays on the host. A slot lives on the device, so it goes up at once. */
#include "plan/planner.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct span {
    int64_t first, end; /* bytes */
} span;

/* A block or a slot. */
typedef struct unit {
    bool lives_on_host;
    span copied;       /* what the other side has too */
    span touched;      /* of a slot, by the host */
    int64_t in_mirror; /* where offset 0 of a slot would be */
} unit;

typedef struct router {
    sc_planner *p;
    sc_plan *plan;
    unit *blocks, *slots;
} router;

static span span_of(const sc_launch *launch, int32_t i) {
    const scull_operand *t = &launch->kernel.operands[i];
    int64_t size = sc_dtype_bytes(t->dtype), offset = launch->places[i].offset;
    if (!sc_elements(t) || launch->places[i].slot == SC_NOWHERE) return (span){0};
    span s = {offset, offset + size};
    for (int32_t axis = 0; axis < t->rank; axis++)
        *(t->strides[axis] < 0 ? &s.first : &s.end) +=
            (t->shape[axis] - 1) * t->strides[axis] * size;
    return s;
}

static bool is_empty(span s) { return s.first == s.end; }
static bool contains(span a, span b) { return a.first <= b.first && b.end <= a.end; }
static span hull(span a, span b) {
    return is_empty(a) ? b : (span){sc_min(a.first, b.first), sc_max(a.end, b.end)};
}

static unit *unit_of(const router *r, int64_t index, int32_t i) {
    int32_t slot = r->plan->launches[index].places[i].slot;
    return slot >= 0 ? &r->slots[slot] : &r->blocks[r->p->operand_blocks[index][i]];
}

static void lay_out_mirror(router *r, int64_t slot_count) {
    sc_plan *plan = r->plan;
    for (const sc_launch *l = plan->launches; l < plan->launches + plan->launch_count; l++)
        for (int32_t i = 0; l->falls_back && i < l->kernel.operand_count; i++)
            if (l->places[i].slot >= 0 && !is_empty(span_of(l, i))) {
                unit *slot = &r->slots[l->places[i].slot];
                slot->touched = hull(slot->touched, span_of(l, i));
            }
    plan->mirror_bytes = sc_max(plan->arena_bytes, SC_ALIGNMENT);
    for (unit *slot = r->slots; slot < r->slots + slot_count; slot++) {
        slot->in_mirror = plan->mirror_bytes - slot->touched.first;
        plan->mirror_bytes += sc_round_up(slot->touched.end - slot->touched.first, SC_ALIGNMENT);
    }
}

static sc_crossing *add_crossing(sc_launch *launch, const unit *u, int32_t i, span s) {
    sc_crossing *crossing = &launch->crossings[launch->crossing_count++];
    *crossing = (sc_crossing){.place = {launch->places[i].slot, s.first},
                              .in_mirror = u->in_mirror + s.first,
                              .bytes = s.end - s.first};
    return crossing;
}

static void route_read(router *r, sc_launch *launch, unit *u, int32_t i) {
    span s = span_of(launch, i);
    if (u->lives_on_host == launch->falls_back || contains(u->copied, s)) return;
    add_crossing(launch, u, i, s)->goes_down = launch->falls_back;
    r->plan->crossing_bytes += s.end - s.first;
    bool adjoins = s.first <= u->copied.end && u->copied.first <= s.end;
    u->copied = adjoins ? hull(u->copied, s) : s;
}

static void route_write(router *r, sc_launch *launch, unit *u, int32_t i) {
    const scull_operand *t = &launch->kernel.operands[i];
    if (launch->places[i].slot < 0 || !launch->falls_back) {
        u->lives_on_host = launch->falls_back;
        u->copied = (span){0};
        return;
    }
    span s = span_of(launch, i);
    sc_crossing *crossing = add_crossing(launch, u, i, s);
    crossing->is_after = true;
    r->plan->crossing_bytes += sc_bytes(t);
    if (sc_bytes(t) == crossing->bytes) {
        if (!contains(u->copied, s)) u->copied = s;
        return;
    }
    /* The gaps between its elements may be another tensor's. */
    crossing->scattered = t;
    crossing->place.offset = launch->places[i].offset;
    crossing->in_mirror = u->in_mirror + launch->places[i].offset;
}

static uint32_t read_operands(const scull_kernel *kernel) {
    uint32_t read = (uint32_t)((UINT64_C(1) << kernel->input_count) - 1);
    for (int32_t i = 0; i < kernel->instruction_count; i++)
        if (kernel->instructions[i].opcode == SCULL_OP_LOAD)
            read |= 1u << kernel->instructions[i].operand;
    return read;
}

static void route(router *r, int64_t index) {
    sc_launch *launch = &r->plan->launches[index];
    int32_t count = launch->kernel.operand_count;
    uint32_t read = read_operands(&launch->kernel), written = sc_written_operands(&launch->kernel);
    launch->crossings = sc_planner_alloc(r->p, &r->plan->region, 2 * count, sizeof(sc_crossing));
    if (!launch->crossings) return;
    for (int32_t i = 0; i < count; i++)
        if (read >> i & 1 && !is_empty(span_of(launch, i)))
            route_read(r, launch, unit_of(r, index, i), i);
    for (int32_t i = 0; i < count; i++)
        if (written >> i & 1 && !is_empty(span_of(launch, i)))
            route_write(r, launch, unit_of(r, index, i), i);
    if (!launch->falls_back) return;
    launch->workspace.slot = SC_IN_MIRROR;
    for (int32_t i = 0; i < count; i++) {
        sc_place *place = &launch->places[i];
        if (place->slot >= 0) place->offset += r->slots[place->slot].in_mirror;
        if (place->slot != SC_NOWHERE) place->slot = SC_IN_MIRROR;
    }
}

void sc_plan_crossings(sc_planner *p, sc_plan *plan) {
    int64_t slot_count = 0;
    for (int64_t i = 0; i < plan->slot_count; i++)
        slot_count = sc_max(slot_count, plan->slots[i].slot + 1);
    router r = {p, plan, sc_planner_alloc(p, &p->scratch, p->block_count, sizeof(unit)),
                sc_planner_alloc(p, &p->scratch, slot_count, sizeof(unit))};
    if (sc_failed(p->g)) return;
    lay_out_mirror(&r, slot_count);
    for (int64_t i = 0; i < plan->launch_count && !sc_failed(p->g); i++)
        if (plan->launches[i].is_prepared) route(&r, i);
}

/* The bit of a launch's op among the fallback's kernels. */
static uint64_t bit_of(const sc_plan *plan, const sc_launch *launch) {
    int row = 0;
    while (plan->target.fallback->kernels[row] != launch->entry) row++;
    return UINT64_C(1) << row % 64;
}

void sc_tell_of_fallback(sc_planner *p, const sc_plan *plan) {
    scull_context *context = plan->context;
    char ops[512] = "";
    uint64_t bits = 0;
    int64_t count = 0;
    for (const sc_launch *l = plan->launches; l < plan->launches + plan->launch_count; l++) {
        if (!l->falls_back || !l->is_prepared) continue;
        count++;
        if (!(bits & bit_of(plan, l)))
            snprintf(ops + strlen(ops), sizeof ops - strlen(ops), "%s%s", bits ? ", " : "",
                     l->kernel.op);
        bits |= bit_of(plan, l);
    }
    if (context->forbids_fallback) {
        sc_refuse(p->g, SCULL_ERR_UNSUPPORTED,
                  "the device '%s' has no kernel here for: %s; allow the fallback to the CPU, or "
                  "use another device",
                  context->device->name, ops);
    } else if (bits & ~context->fallbacks_told && !plan->target.runs_once) {
        context->fallbacks_told |= bits;
        sc_notice(&context->host,
                  "%s runs these on the CPU: %s. That is %" PRId64 " of a plan's %" PRId64
                  " kernels, and copies %.3g MiB each time it runs",
                  context->device->name, ops, count, plan->launch_count,
                  (double)plan->crossing_bytes / 0x1p20);
    }
}
