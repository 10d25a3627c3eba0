#include "direct/call.h"

#include "base/os.h"
#include "base/random.h"
#include "plan/collectives.h"

#include <inttypes.h>
#include <stdio.h>

/* A deep model's loop needs hundreds: two for each dropout, and one for each weight's shape. */
enum { MOST_PLANS = 1024, ABSENT = -1 };

/* All that a plan depends on, for one tensor. It has no padding, so bytes can be compared. */
typedef struct argument {
    scull_operand type;
    int32_t slot; /* shared by tensors that are the very same; or ABSENT */
    int32_t is_written;
} argument;

typedef struct label {
    const char *what;
    int64_t index;
} label;

typedef struct cached_plan {
    sc_plan *plan;
    sc_call call;
    argument *arguments;
    int64_t last_used;
} cached_plan;

typedef struct sc_direct {
    sc_arena arena;
    sc_buffer controls;
    SC_LIST(cached_plan) plans;
    int64_t clock;
    /* Of the call at hand. */
    SC_LIST(argument) arguments;
    SC_LIST(label) labels;
    SC_LIST(scull_memory) memory; /* by slot */
    SC_LIST(int32_t) by_address;  /* an open hash table of arguments plus 1 */
} sc_direct;

static void drop_plan(const scull_host *host, cached_plan *entry) {
    sc_plan_free(entry->plan);
    sc_free(host, entry->arguments);
    *entry = (cached_plan){0};
}

static void free_direct(scull_context *context) {
    sc_direct *d = context->direct;
    void *lists[] = {d->plans.items, d->arguments.items, d->labels.items, d->memory.items,
                     d->by_address.items};
    for (int64_t i = 0; i < d->plans.count; i++) drop_plan(&context->host, &d->plans.items[i]);
    for (int i = 0; i < SC_COUNT(lists); i++) sc_free(&context->host, lists[i]);
    sc_arena_free(context, &d->arena);
    sc_buffer_free(context, &d->controls);
    sc_free(&context->host, d);
    context->direct = NULL;
}

static scull_status set_up(scull_context *context) {
    SC_TRY(sc_need_device(context));
    if (!context->direct) context->direct = sc_alloc(&context->host, 1, sizeof(sc_direct));
    if (!context->direct) return SCULL_ERR_MEMORY;
    context->free_direct = free_direct;
    return sc_buffer_reserve(context, &context->direct->controls,
                             SC_CONTROL_SLOTS * sizeof(int64_t), 0, "a call's state");
}

sc_call sc_call_begin(scull_context *context, const char *name, sc_call_builder *build) {
    return (sc_call){.context = context, .name = name, .build = build, .status = set_up(context)};
}

void sc_call_refuse(sc_call *call, scull_status status, const char *format, ...) {
    if (call->status) return;
    char text[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    call->status = sc_fail(&call->context->host, status, "%s: %s", call->name, text);
}

bool sc_call_read(sc_call *call, const char *type_name, void *ours, size_t size,
                  const void *theirs) {
    if (!theirs) sc_call_refuse(call, SCULL_ERR_USAGE, "its %s is NULL; give one", type_name);
    if (!call->status)
        call->status = sc_read_sized(&call->context->host, type_name, ours, size, theirs);
    return !call->status;
}

typedef struct label_text {
    char chars[64];
} label_text;

static label_text text_of(label l) {
    label_text text;
    snprintf(text.chars, sizeof text.chars, l.index < 0 ? "%s" : "%s %" PRId64, l.what, l.index);
    return text;
}

/* What is wrong with a tensor whose type and shape are sound, or NULL. */
static const char *fault_of(const scull_context *context, const scull_tensor *tensor,
                            const argument *a) {
    if (!sc_elements(&a->type)) return NULL;
    if (!tensor->data) return "has NULL data";
    if (!sc_is_on_device(context, tensor))
        return "is on another device; make it with scull_tensor_new, and fill it with "
               "scull_tensor_copy";
    uintptr_t start = context->facts.has_addresses ? (uintptr_t)tensor->data : 0;
    if ((start + tensor->byte_offset) % (uintptr_t)sc_dtype_bytes(a->type.dtype))
        return "is not aligned; its address must be a multiple of an element's size";
    for (int32_t i = 0; a->is_written && i < a->type.rank; i++)
        if (a->type.shape[i] > 1 && !a->type.strides[i]) return "is written, so no stride may be 0";
    return NULL;
}

#define RESERVE(host, list, needed)                                                                \
    sc_reserve(host, &(list).items, &(list).capacity, needed, sizeof *(list).items)

void sc_call_add(sc_call *call, const char *what, int64_t index, const scull_tensor *tensor,
                 int usage) {
    if (call->status) return;
    const scull_host *host = &call->context->host;
    sc_direct *d = call->context->direct;
    int64_t at = call->count++, slot = SC_CONTROL_SLOTS + at;
    if (!RESERVE(host, d->arguments, at + 1) || !RESERVE(host, d->labels, at + 1) ||
        !RESERVE(host, d->memory, slot + 1)) {
        call->status = SCULL_ERR_MEMORY;
        return;
    }
    argument *a = &d->arguments.items[at];
    *a = (argument){.slot = ABSENT, .is_written = usage & SC_WRITTEN};
    d->labels.items[at] = (label){what, index};
    if (!tensor && !(usage & SC_OPTIONAL))
        sc_call_refuse(call, SCULL_ERR_USAGE, "%s is NULL; give a tensor",
                       text_of(d->labels.items[at]).chars);
    if (!tensor) return;
    scull_status status = sc_check_tensor(host, "", tensor, &a->type); /* the label comes below */
    const char *fault = status ? NULL : fault_of(call->context, tensor, a);
    if (status)
        sc_call_refuse(call, status, "%s%s", text_of(d->labels.items[at]).chars, host->message);
    if (fault)
        sc_call_refuse(call, SCULL_ERR_USAGE, "%s %s", text_of(d->labels.items[at]).chars, fault);
    if (call->status) return;
    a->slot = (int32_t)slot;
    d->memory.items[slot] = (scull_memory){tensor->data, (int64_t)tensor->byte_offset};
}

void sc_call_add_lists(sc_call *call, int64_t input_count, const scull_tensor *inputs,
                       int64_t output_count, const scull_tensor *outputs) {
    if (input_count != output_count)
        sc_call_refuse(call, SCULL_ERR_USAGE,
                       "it got %" PRId64 " inputs and %" PRId64
                       " outputs, but needs one output for each input",
                       input_count, output_count);
    if (input_count < 0 || input_count > INT32_MAX / 4 || (input_count && (!inputs || !outputs)))
        sc_call_refuse(call, SCULL_ERR_USAGE, "it got no lists of %" PRId64 " tensors",
                       input_count);
    for (int64_t i = 0; i < input_count && !call->status; i++)
        sc_call_add(call, "input", i, &inputs[i], SC_READ);
    for (int64_t i = 0; i < output_count && !call->status; i++)
        sc_call_add(call, "output", i, &outputs[i], SC_WRITTEN);
}

static scull_memory control_memory(const sc_direct *d, int slot) {
    return (scull_memory){d->controls.memory, slot * (int64_t)sizeof(int64_t)};
}

void sc_call_write_controls(sc_call *call, sc_control first, int count, const int64_t *controls) {
    const scull_context *c = call->context;
    if (!call->status)
        call->status = c->device->upload(c->device_state, control_memory(c->direct, (int)first),
                                         controls, count * (int64_t)sizeof *controls);
}

void sc_call_read_controls(sc_call *call, sc_control first, int count, int64_t *controls) {
    const scull_context *c = call->context;
    if (!call->status)
        call->status =
            c->device->download(c->device_state, controls, control_memory(c->direct, (int)first),
                                count * (int64_t)sizeof *controls);
}

static uintptr_t address_of(const sc_direct *d, int64_t at) {
    scull_memory memory = d->memory.items[SC_CONTROL_SLOTS + at];
    return (uintptr_t)memory.buffer + (uintptr_t)memory.offset;
}

/* Tensors that are the very same share a slot, so the planner sees that work is in place. */
static void find_aliases(sc_call *call, sc_direct *d) {
    uint64_t size = 2 * (uint64_t)call->count + 1;
    memset(d->by_address.items, 0, size * sizeof *d->by_address.items);
    for (int32_t at = 0; at < call->count; at++) {
        argument *a = &d->arguments.items[at];
        if (a->slot == ABSENT || !sc_elements(&a->type)) continue;
        uint64_t place = sc_hash_mix(0, address_of(d, at)) % size;
        for (int32_t other; (other = d->by_address.items[place] - 1) >= 0;
             place = (place + 1) % size) {
            const argument *b = &d->arguments.items[other];
            const scull_memory *memory = d->memory.items + SC_CONTROL_SLOTS;
            if (address_of(d, other) != address_of(d, at) ||
                (memory[other].buffer != memory[at].buffer && !call->context->facts.has_addresses))
                continue;
            bool same = a->type.dtype == b->type.dtype && sc_same_layout(&a->type, &b->type);
            if (same) a->slot = b->slot;
            if (same ? a->is_written && b->is_written : a->is_written || b->is_written)
                sc_call_refuse(call, SCULL_ERR_USAGE,
                               "%s and %s overlap; an output may share memory only with an input "
                               "of its own type and layout",
                               text_of(d->labels.items[other]).chars,
                               text_of(d->labels.items[at]).chars);
        }
        d->by_address.items[place] = at + 1;
    }
}

static scull_graph *graph_for(const sc_call *call, const sc_direct *d, const sc_target *target) {
    scull_graph *g = sc_bound_graph(call->context, target);
    sc_node **tensors = sc_graph_alloc(g, call->count, sizeof(sc_node *));
    if (!tensors) return g;
    g->optimizes = g->merges = false; /* two names for one slot keep their own messages */
    for (int64_t i = 0; i < call->count; i++) {
        const argument *a = &d->arguments.items[i];
        if (a->slot != ABSENT)
            tensors[i] = sc_variable(g, a->slot, &a->type, text_of(d->labels.items[i]).chars);
    }
    if (!sc_failed(g)) call->build(g, call, tensors);
    return g;
}

/* Leaves the entry empty if it fails. */
static scull_status compile(const sc_call *call, const sc_direct *d, cached_plan *entry) {
    scull_context *context = call->context;
    sc_target target = {.device = context->device,
                        .state = context->device_state,
                        .forbids_recording = true,
                        .traits = context->facts.traits};
    if (call->exchanges) sc_add_collectives(context, &target);
    *entry = (cached_plan){.call = *call};
    entry->arguments = sc_alloc(&context->host, (size_t)call->count, sizeof(argument));
    if (!entry->arguments) return SCULL_ERR_MEMORY;
    memcpy(entry->arguments, d->arguments.items, (size_t)call->count * sizeof(argument));
    uint64_t mode = sc_float_mode_enter();
    scull_status status = sc_plan_new(graph_for(call, d, &target), &target, &entry->plan);
    sc_float_mode_leave(mode);
    if (status) drop_plan(&context->host, entry);
    return status;
}

static bool fits(const cached_plan *entry, const sc_call *call, const sc_direct *d) {
    if (entry->call.build != call->build || entry->call.count != call->count) return false;
    for (int i = 0; i < SC_COUNT(call->attrs.ints); i++)
        if (entry->call.attrs.ints[i] != call->attrs.ints[i] ||
            entry->call.attrs.reals[i] != call->attrs.reals[i])
            return false;
    return !memcmp(entry->arguments, d->arguments.items, (size_t)call->count * sizeof(argument));
}

/* NULL if the call fails. A new plan replaces the one longest unused, once the cache is full. */
static cached_plan *plan_for(sc_call *call, sc_direct *d) {
    const scull_host *host = &call->context->host;
    int64_t oldest = 0;
    for (int64_t i = 0; i < d->plans.count; i++) {
        if (fits(&d->plans.items[i], call, d)) return &d->plans.items[i];
        if (d->plans.items[i].last_used < d->plans.items[oldest].last_used) oldest = i;
    }
    cached_plan made;
    bool is_reserved = RESERVE(host, d->plans, sc_min(d->plans.count + 1, MOST_PLANS));
    call->status = is_reserved ? compile(call, d, &made) : SCULL_ERR_MEMORY;
    if (call->status) return NULL;
    cached_plan *entry = &d->plans.items[d->plans.count < MOST_PLANS ? d->plans.count++ : oldest];
    drop_plan(host, entry);
    *entry = made;
    return entry;
}

sc_plan *sc_call_plan(sc_call *call) {
    if (call->status) return NULL;
    sc_direct *d = call->context->direct;
    if (RESERVE(&call->context->host, d->by_address, 2 * call->count + 1))
        find_aliases(call, d);
    else
        call->status = SCULL_ERR_MEMORY;
    cached_plan *entry = call->status ? NULL : plan_for(call, d);
    if (!entry) return NULL;
    entry->last_used = ++d->clock;
    return entry->plan;
}

scull_status sc_call_run(sc_call *call) {
    sc_plan *plan = sc_call_plan(call);
    if (!plan) return call->status;
    sc_direct *d = call->context->direct;
    for (int slot = 0; slot < SC_CONTROL_SLOTS; slot++)
        d->memory.items[slot] = control_memory(d, slot);
    return call->status = sc_plan_run(plan, call->name, d->memory.items, &d->arena);
}
