/* run.c: the calls that run a plan, and what they report. */
#include "base/float_mode.h"
#include "base/random.h"
#include "model/access.h"
#include "model/shards.h"

#include <inttypes.h>
#include <stdio.h>

static bool is_input(const scull_model *model, int32_t slot) {
    return sc_slot_kind_at(model, slot) != SC_SLOT_KIND_COUNT &&
           model->spec.declarations[sc_index_at(model, slot)].kind == SC_INPUT;
}

/* Slots whose shapes follow the batch. The plan writes them, or for rows, they are placed apart. */
static bool follows_batch(const scull_model *model, int32_t slot) {
    sc_slot_kind kind = sc_slot_kind_at(model, slot);
    return slot >= sc_output_slot(model, 0) || kind == SC_ROW_IDS || kind == SC_ROW_VALUES ||
           sc_is_for_lookups(kind) || (kind == SC_GRADIENT && is_input(model, slot));
}

static scull_status initialize_for(scull_model *model, const sc_plan *plan) {
    int32_t *slots = sc_alloc(model->host, (size_t)plan->slot_count, sizeof *slots);
    if (!slots) return SCULL_ERR_MEMORY;
    int64_t count = 0;
    for (int64_t i = 0; i < plan->slot_count; i++)
        if (!follows_batch(model, plan->slots[i].slot) && !is_input(model, plan->slots[i].slot))
            slots[count++] = plan->slots[i].slot;
    scull_status status = sc_initialize(model, slots, count);
    sc_free(model->host, slots);
    return status;
}

/* Each micro-batch writes its rows after the earlier micro-batches'; an update reads them all. */
static scull_status place_rows(scull_model *model, const sc_slot_use *use, bool appends) {
    sc_buffer *buffer = &model->tensors[use->slot].buffer;
    int64_t row_bytes =
        sc_dim_product(&use->type, 1, use->type.rank) * sc_dtype_bytes(use->type.dtype);
    int64_t kept = appends ? sc_max(model->held[sc_index_at(model, use->slot)], 0) * row_bytes : 0;
    SC_TRY(sc_buffer_reserve(model->context, buffer, kept + sc_bytes(&use->type), kept,
                             "a gradient's rows"));
    model->memory[use->slot] = (scull_memory){buffer->memory, kept};
    return SCULL_OK;
}

static scull_status need_inputs(scull_model *model, const sc_plan *plan) {
    for (const sc_slot_use *use = plan->slots; use < plan->slots + plan->slot_count; use++)
        if (is_input(model, use->slot) && !follows_batch(model, use->slot) &&
            !model->tensors[use->slot].has_data)
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "the input '%s' has no data; give it some before this call",
                           model->tensors[use->slot].name);
    return SCULL_OK;
}

static scull_status check_ready(scull_model *model, const sc_cached_plan *entry) {
    const sc_plan *plan = entry->plan;
    SC_TRY(need_inputs(model, plan));
    if (entry->ids_plan) SC_TRY(need_inputs(model, entry->ids_plan));
    if (sc_is_within_limit(model, plan)) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_MEMORY,
                   "this batch needs %.1f MiB of memory at the least, but the limit is %.1f; raise "
                   "it, or take fewer samples at a time",
                   (double)sc_plan_bytes(plan) / 0x1p20,
                   (double)model->spec.options.memory_limit / 0x1p20);
}

static scull_status provide_slots(scull_model *model, const sc_cached_plan *entry,
                                  const sc_plan *plan) {
    for (const sc_slot_use *use = plan->slots; use < plan->slots + plan->slot_count; use++) {
        sc_tensor *tensor = &model->tensors[use->slot];
        sc_slot_kind kind = sc_slot_kind_at(model, use->slot);
        if (kind == SC_ROW_IDS || kind == SC_ROW_VALUES) {
            SC_TRY(place_rows(model, use, entry->kind == SCULL_PLAN_BACKWARD));
        } else if (kind == SC_VALUE &&
                   model->spec.declarations[sc_index_at(model, use->slot)].kind == SC_CACHE) {
            SC_TRY(sc_grow_cache(model, use->slot, &use->type));
        } else if (follows_batch(model, use->slot)) {
            tensor->type = use->type;
            tensor->has_shape = true;
            tensor->has_data = false;
            SC_TRY(sc_allocate_slot(model, use->slot));
            tensor->has_data = true;
        }
    }
    return entry->has_run ? SCULL_OK : initialize_for(model, plan);
}

static const char *name_at(const scull_model *model, sc_control_word slot) {
    return slot.integer >= 0 && slot.integer < model->slot_count ? model->tensors[slot.integer].name
                                                                 : NULL;
}

static scull_status report_fault(scull_model *model, const sc_control_word *words,
                                 scull_plan_kind plan) {
    int64_t kind = words[SC_FAULT].integer;
    int64_t value = words[SC_FAULT_VALUE].integer, last = words[SC_FAULT_LIMIT].integer - 1;
    const char *ids = name_at(model, words[SC_FAULT_IDS]),
               *name = name_at(model, words[SC_FAULT_WEIGHT]);
    char step[96] = "", where[200] = "", of_table[200] = "";
    if (model->comm && sc_updates(plan) && kind != SC_DIVERGED)
        snprintf(step, sizeof step, "step %" PRId64 ", replica %" PRId64 ": ",
                 words[SC_FAULT_STEP].integer, words[SC_FAULT_REPLICA].integer);
    else if (sc_updates(plan) || plan == SCULL_PLAN_BACKWARD)
        snprintf(step, sizeof step, "step %" PRId64 ": ", words[SC_FAULT_STEP].integer);
    if (ids) snprintf(where, sizeof where, " in '%.160s'", ids);
    if (name) snprintf(of_table, sizeof of_table, " of '%.160s'", name);
    SC_TRY(sc_write_controls(model, SC_FAULT, 1, &(sc_control_word){SC_NO_FAULT}));
    if (kind == SC_DIVERGED)
        return sc_fail(
            model->host, SCULL_ERR_DIVERGED,
            "%sthe gradient of '%s' is not finite, and %" PRId64
            " steps in a row have been skipped; lower the learning rate, or look for NaN "
            "and huge values in the data",
            step, name, value);
    if (kind == SC_BAD_LABEL)
        return sc_fail(model->host, SCULL_ERR_DATA,
                       "%sthe label %" PRId64 "%s is no class; labels must be from 0 to %" PRId64
                       ", or %d to be ignored",
                       step, value, where, last, SCULL_IGNORED_LABEL);
    return sc_fail(model->host, SCULL_ERR_DATA,
                   "%sthe id %" PRId64 "%s is outside the range%s; ids must be from 0 to %" PRId64,
                   step, value, where, of_table, last);
}

static scull_status report(scull_model *model, scull_plan_kind kind, const sc_control_word *words,
                           scull_result *result) {
    scull_result ours = {.loss = words[SC_LAST_LOSS].real,
                         .counted = words[SC_LAST_COUNTED].integer};
    if (sc_updates(kind)) {
        ours.step = words[SC_STEP].integer;
        ours.updates = words[SC_UPDATES].integer;
        ours.rate = words[SC_LAST_LEARNING_RATE].real;
        ours.grad_norm = words[SC_LAST_NORM].real;
        ours.loss_scale = words[SC_LAST_SCALE].real;
        ours.skipped = words[SC_LAST_SKIPPED].integer != 0;
    }
    if (result) SC_TRY(sc_write_sized(model->host, "scull_result", result, &ours, sizeof ours));
    return words[SC_FAULT].integer ? report_fault(model, words, kind) : SCULL_OK;
}

static void note_gradients(scull_model *model, const sc_cached_plan *entry) {
    for (int64_t i = 0; i < model->spec.count; i++)
        model->held[i] = entry->held[i] + (entry->held[i] >= 0 ? sc_max(model->held[i], 0) : 0);
}

static void forget_gradients(scull_model *model) {
    for (int64_t i = 0; i < model->spec.count; i++) model->held[i] = SC_NO_GRADIENT;
    model->batch = SC_BATCH_CLOSED;
    model->has_written_gradients = false;
}

scull_status sc_forget_batch(scull_model *model) {
    const sc_control_word zeros[SC_BATCH_LOSS - SC_BATCH_SAMPLES + 1] = {{0}};
    forget_gradients(model);
    model->batch_samples = 0;
    return sc_write_controls(model, SC_BATCH_SAMPLES, SC_COUNT(zeros), zeros);
}

/* Where the inputs lie in the whole batch, which decides their dropout. */
static int64_t first_sample_of(const scull_model *model, scull_plan_kind kind,
                               int64_t earlier_samples) {
    enum { APART = 1 << 24 }; /* samples between shards, where nothing says where each begins */
    int64_t start = model->shard_start;
    if (kind == SCULL_PLAN_STEP) return start >= 0 ? start : earlier_samples;
    if (kind == SC_PLAN_TRAINING_OUTPUTS) return sc_max(start, 0);
    if (kind != SCULL_PLAN_BACKWARD && kind != SCULL_PLAN_CONCLUDE) return 0;
    return model->batch_samples +
           (start >= 0 ? start : scull_replica_index(model->context) * APART);
}

static scull_status set_up(scull_model *model, sc_cached_plan *entry, int64_t earlier_samples) {
    int64_t first = first_sample_of(model, entry->kind, earlier_samples);
    if (first != model->first_sample)
        SC_TRY(sc_write_controls(model, SC_FIRST_SAMPLE, 1, &(sc_control_word){first}));
    model->first_sample = first;
    if (entry->ids_plan) SC_TRY(provide_slots(model, entry, entry->ids_plan));
    SC_TRY(provide_slots(model, entry, entry->plan));
    entry->has_run = true;
    return SCULL_OK;
}

/* From here on the others count on this replica. Replaces the plan by one that suits theirs. */
static scull_status set_up_exchange(scull_model *model, sc_cached_plan **entry,
                                    int64_t earlier_samples) {
    if ((*entry)->ids_plan) {
        SC_TRY(set_up(model, *entry, earlier_samples));
        SC_TRY(sc_fetch_rows(model, *entry));
    }
    SC_TRY(sc_padded_plan_for(model, (*entry)->kind, model->capacities, entry));
    return set_up(model, *entry, earlier_samples);
}

static scull_status run_plan(scull_model *model, const sc_cached_plan *entry, const char *call) {
    if (entry->ids_plan && !sc_updates(entry->kind)) SC_TRY(sc_fetch_rows(model, entry));
    return sc_plan_run(entry->plan, call, model->memory, &model->arena);
}

static bool reads_seed(const sc_plan *plan) {
    for (int64_t i = 0; plan && i < plan->slot_count; i++)
        if (plan->slots[i].slot == SC_SEED) return true;
    return false;
}

static scull_status write_seed(scull_model *model, uint64_t seed) {
    return sc_write_controls(model, SC_SEED, 1, &(sc_control_word){(int64_t)seed});
}

/* The step does not move between evaluations, so each later one, and each replica, draws from a
 * seed of its own. The count starts again at an update, so a resumed run draws what it would have.
 */
static scull_status run_evaluation(scull_model *model, const sc_cached_plan *entry,
                                   const char *call) {
    uint64_t seed = model->spec.options.seed;
    uint64_t turn = (uint64_t)(model->evaluations++ * scull_replica_count(model->context) +
                               scull_replica_index(model->context));
    if (turn) SC_TRY(write_seed(model, sc_hash_mix(sc_hash_mix(0, seed), turn)));
    scull_status status = run_plan(model, entry, call);
    scull_status restored = turn ? write_seed(model, seed) : SCULL_OK;
    return status ? status : restored;
}

static scull_status launch(scull_model *model, scull_plan_kind kind, bool starts_batch,
                           sc_cached_plan **launched) {
    sc_cached_plan *entry;
    if (sc_updates(kind)) SC_TRY(sc_need_own_weights(model, "update"));
    SC_TRY(sc_weigh_losses(model, kind, starts_batch));
    SC_TRY(sc_plan_for(model, kind, &entry));
    SC_TRY(check_ready(model, entry));
    if (starts_batch) SC_TRY(sc_forget_batch(model));
    SC_TRY(set_up(model, entry, 0));
    if (model->comm && sc_updates(kind)) {
        int64_t earlier_samples = 0;
        SC_TRY(scull_serve_shards(model));
        SC_TRY(sc_agree_on_step(model, entry, &earlier_samples));
        SC_TRY(sc_comm_break(model->comm, set_up_exchange(model, &entry, earlier_samples)));
    }
    static const char *const calls[] = {"step",   "forward",  "evaluate",     "backward",
                                        "update", "conclude", "count_losses", "forward"};
    *launched = entry;
    if (sc_updates(kind)) model->evaluations = 0;
    if ((kind == SCULL_PLAN_FORWARD || kind == SCULL_PLAN_EVALUATE) &&
        (reads_seed(entry->plan) || reads_seed(entry->ids_plan)))
        return run_evaluation(model, entry, calls[kind]);
    return run_plan(model, entry, calls[kind]);
}

/* A result that cannot be written must not cost a step. */
static scull_status check_result(scull_model *model, scull_result *result) {
    if (!model) return SCULL_ERR_USAGE;
    return result ? sc_write_sized(model->host, "scull_result", result, &(scull_result){0},
                                   sizeof *result)
                  : SCULL_OK;
}

static scull_status need_finished(scull_model *model, int64_t most_open) {
    int64_t open = model->steps_started - model->steps_finished;
    if (open <= most_open) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_USAGE,
                   "%" PRId64 " of the steps started %s open; call scull_finish_step first", open,
                   open == 1 ? "is" : "are");
}

static scull_status run(scull_model *model, scull_plan_kind kind, bool starts_batch,
                        scull_result *result) {
    sc_cached_plan *entry;
    sc_control_word words[SC_CONTROL_COUNT];
    SC_TRY(check_result(model, result));
    SC_TRY(need_finished(model, 0));
    SC_TRY(launch(model, kind, starts_batch, &entry));
    scull_status status = sc_read_controls(model, words);
    if (!status) status = report(model, kind, words, result);
    if (kind == SCULL_PLAN_STEP && status != SCULL_ERR_DATA) forget_gradients(model);
    if (kind == SCULL_PLAN_CONCLUDE) forget_gradients(model);
    if (kind == SCULL_PLAN_UPDATE)
        model->batch = SC_BATCH_CLOSED, model->has_written_gradients = false;
    if (kind != SCULL_PLAN_BACKWARD) return status;
    note_gradients(model, entry);
    model->batch_samples += entry->samples;
    model->batch = status ? SC_BATCH_FAILED : SC_BATCH_OPEN;
    return status;
}

scull_status scull_step(scull_model *model, scull_result *result) {
    return run(model, SCULL_PLAN_STEP, false, result);
}

scull_status scull_start_step(scull_model *model) {
    sc_cached_plan *entry;
    if (!model) return SCULL_ERR_USAGE;
    SC_TRY(need_finished(model, SC_OPEN_STEPS - 1));
    sc_pinned *late = &model->late[model->steps_started % SC_OPEN_STEPS];
    int64_t bytes = SC_CONTROL_COUNT * (int64_t)sizeof(sc_control_word);
    SC_TRY(sc_pinned_claim(model->context, late, bytes));
    SC_TRY(launch(model, SCULL_PLAN_STEP, false, &entry));
    forget_gradients(model);
    SC_TRY(sc_start_fetch(model->context, late, model->memory[0], bytes));
    model->steps_started++;
    return SCULL_OK;
}

scull_status scull_finish_step(scull_model *model, scull_result *result) {
    SC_TRY(check_result(model, result));
    if (model->steps_finished == model->steps_started)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "finish_step: no step is open; call scull_start_step first");
    sc_pinned *late = &model->late[model->steps_finished % SC_OPEN_STEPS];
    SC_TRY(sc_pinned_wait(model->context, late));
    const sc_control_word *words = late->memory;
    /* A fault stands until it is reported, so it has blocked the later step. */
    model->steps_finished =
        words[SC_FAULT].integer ? model->steps_started : model->steps_finished + 1;
    return report(model, SCULL_PLAN_STEP, words, result);
}

scull_status scull_forward(scull_model *model) {
    return run(model, SCULL_PLAN_FORWARD, false, NULL);
}

scull_status sc_forward_in_training(scull_model *model) {
    return run(model, SC_PLAN_TRAINING_OUTPUTS, false, NULL);
}

scull_status sc_run_counts(scull_model *model) {
    sc_cached_plan *entry;
    return launch(model, SC_PLAN_COUNTS, false, &entry);
}

scull_status scull_evaluate(scull_model *model, scull_result *result) {
    return run(model, SCULL_PLAN_EVALUATE, false, result);
}

scull_status scull_backward(scull_model *model, scull_result *result) {
    return run(model, SCULL_PLAN_BACKWARD, true, result);
}

static scull_status need_sound_batch(scull_model *model, const char *call) {
    if (!model) return SCULL_ERR_USAGE;
    if (model->batch != SC_BATCH_FAILED) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_USAGE,
                   "%s: a micro-batch of this batch failed; start it again with scull_backward",
                   call);
}

static scull_status run_later_micro_batch(scull_model *model, scull_plan_kind kind,
                                          scull_result *result) {
    sc_cached_plan *entry;
    SC_TRY(sc_plan_for(model, kind, &entry));
    const int64_t *held = kind == SCULL_PLAN_BACKWARD ? entry->held : entry->own;
    for (int64_t i = 0; i < model->spec.count; i++)
        if (model->spec.declarations[i].kind == SC_PARAMETER &&
            sc_min(held[i], 0) != sc_min(model->held[i], 0))
            return sc_fail(
                model->host, SCULL_ERR_USAGE,
                "accumulate: the gradient of '%s' was written as a whole, but this micro-batch "
                "would not give it so; write it after the last micro-batch",
                model->spec.declarations[i].variable->name);
    return run(model, kind, false, result);
}

scull_status scull_accumulate(scull_model *model, scull_result *result) {
    SC_TRY(need_sound_batch(model, "accumulate"));
    if (model->batch == SC_BATCH_CLOSED) return scull_backward(model, result);
    return run_later_micro_batch(model, SCULL_PLAN_BACKWARD, result);
}

scull_status scull_conclude(scull_model *model, scull_result *result) {
    SC_TRY(need_sound_batch(model, "conclude"));
    if (model->batch == SC_BATCH_CLOSED) return scull_step(model, result);
    if (model->comm) return run_later_micro_batch(model, SCULL_PLAN_CONCLUDE, result);
    SC_TRY(scull_accumulate(model, result));
    return scull_update(model, result);
}

scull_status scull_update(scull_model *model, scull_result *result) {
    SC_TRY(need_sound_batch(model, "update"));
    if (model->batch == SC_BATCH_OPEN || model->has_written_gradients)
        return run(model, SCULL_PLAN_UPDATE, false, result);
    return sc_fail(model->host, SCULL_ERR_USAGE,
                   "update: there are no gradients that have not been applied; call "
                   "scull_backward, or write them");
}

scull_status scull_set_rate(scull_model *model, double learning_rate) {
    SC_USE_OUR_FLOAT_MODE();
    if (!model) return SCULL_ERR_USAGE;
    SC_TRY(sc_check_learning_rate(model->host, learning_rate));
    return sc_write_controls(model, SC_BASE_LEARNING_RATE, 1,
                             &(sc_control_word){.real = learning_rate});
}
