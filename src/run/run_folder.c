#include "run/run_folder.h"

#include "formats/json.h"
#include "formats/quote.h"
#include "run/best.h"
#include "run/changed_weights.h"
#include "run/init_adapter.h"
#include "run/kept_files.h"
#include "run/precompute.h"
#include "run/replicas.h"
#include "weights/parts.h"

static const char *const weights_files[] = {SC_CHECKPOINT_FILE, SC_PREVIOUS_FILE, SC_BEST_FILE,
                                            SC_MODEL_FILE};
static const char *const other_files[] = {SC_RUN_FILE, SC_METRICS_FILE, SC_FROZEN_FILE,
                                          SC_INITIAL_FILE, SC_PRECOMPUTED_FILE};

static scull_status need_absent(const scull_host *host, const char *folder, const char *name) {
    if (!sc_folder_has(host, folder, name)) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_FILE,
                   "%s: it belongs to no run of Scull's, but would be replaced; move it, or give "
                   "another --out",
                   sc_path_join(folder, name).chars);
}

/* A run writes run.json before any other of these, so without it they are the user's. */
static scull_status need_vacancy(const sc_run_folder *run, const scull_host *host) {
    bool is_run;
    SC_TRY(sc_is_run(host, run->path, NULL, &is_run));
    /* Where there is a checkpoint, run.json is damaged, and no new run will start. */
    if (is_run || sc_folder_has(host, run->path, SC_CHECKPOINT_FILE)) return SCULL_OK;
    for (int i = 0; i < SC_COUNT(other_files); i++)
        SC_TRY(need_absent(host, run->path, other_files[i]));
    return need_absent(host, run->path, SC_MODEL_FILE);
}

static void remove_partial_files(const scull_host *host, const char *folder) {
    for (int i = 0; i < SC_COUNT(weights_files); i++)
        sc_remove_partial_files(host, sc_path_join(folder, weights_files[i]).chars);
    for (int i = 0; i < SC_COUNT(other_files); i++)
        sc_remove_partial_files(host, sc_path_join(folder, other_files[i]).chars);
}

scull_status sc_run_folder_open(sc_run_folder *run, const sc_invocation *call, const char *path) {
    bool existed = sc_file_exists(call->host, path);
    run->path = path;
    run->working_folder = sc_path_absolute(".");
    run->is_ours = !call->replica;
    if (run->is_ours) SC_TRY(sc_guard_lock_run(call->guard, call->host, path));
    run->was_made = run->is_ours && !existed;
    for (int i = 0; i < SC_COUNT(weights_files); i++)
        run->has_checkpoint |= sc_folder_has(call->host, path, weights_files[i]);
    if (!run->is_ours) return SCULL_OK;
    SC_TRY(need_vacancy(run, call->host));
    remove_partial_files(call->host, path);
    return SCULL_OK;
}

/* ---- Weights ---- */

/* With sharding, every replica writes and loads its part of a checkpoint. Where the first goes on
 * alone to read whole weights, the others serve it meanwhile. */
static bool takes_part(const sc_run_folder *run, const sc_setup *s) {
    return run->is_ours || sc_is_sharded(s->model);
}

static scull_status save_checkpoint(const sc_run_folder *run, const sc_setup *s,
                                    sc_position position, const char *name, const char *previous) {
    SC_TRY(sc_save_checkpoint(s->host, s->model, position, sc_path_join(run->path, name).chars,
                              previous ? sc_path_join(run->path, previous).chars : NULL));
    if (run->is_ours) SC_TRY(sc_remove_unlisted_parts(s->host, run->path));
    return scull_serve_shards(s->model);
}

/* An ONNX file's new head is among its weights, but comes from the seed. */
static scull_status describe_base(sc_run_folder *run, const sc_setup *s) {
    SC_TRY(sc_describe_base(s->source, run->files, &run->base));
    if (run->is_first_version || !s->schema->has_new_head) return SCULL_OK;
    for (const char *const *name = s->source->signature.head_weights; *name; name++)
        SC_TRY(sc_names_add(&run->base.replaced, *name, &(int64_t){0}));
    return SCULL_OK;
}

static sc_weights_file file_at(sc_run_folder *run, const sc_setup *s, const sc_path *path) {
    return (sc_weights_file){s->host, path->chars,
                             .base = run->is_first_version ? NULL : &run->base};
}

static sc_weights_file checkpoint_at(sc_run_folder *run, const sc_setup *s, const sc_path *path) {
    sc_weights_file file = file_at(run, s, path);
    if (run->loads_together) file.together = s->context;
    return file;
}

/* Replicas that differ here load alone, and the job then names the difference. */
scull_status sc_run_folder_meet(sc_run_folder *run, const sc_setup *s) {
    bool are_alike;
    SC_TRY(sc_are_replicas_alike(s, 2 * sc_is_sharded(s->model) + run->has_checkpoint, &are_alike));
    run->loads_together = are_alike && sc_is_sharded(s->model);
    return SCULL_OK;
}

static scull_status describe_new_head(const sc_setup *s, const char *const *names) {
    scull_tensor_info first = {.size = sizeof first};
    SC_TRY(scull_describe(s->model, SCULL_WEIGHT, scull_find(s->model, SCULL_WEIGHT, names[0]),
                          &first));
    if (!first.is_trained)
        sc_notice(s->host, "warning: the new head is frozen, and so stays random");
    sc_notice(s->host, "head     new; --train '%s%s%s' trains it alone",
              sc_printable_of(names[0]).chars, names[1] ? "," : "",
              sc_printable_of(names[1] ? names[1] : "").chars);
    return SCULL_OK;
}

scull_status sc_run_folder_load_init(sc_run_folder *run, const sc_setup *s) {
    const char *init = s->config->model.init;
    const char *const *head =
        s->config->model.has_new_head ? s->source->signature.head_weights : NULL;
    if (head) SC_TRY(describe_new_head(s, head));
    if (!init) return SCULL_OK;
    SC_TRY(describe_base(run, s));
    if (sc_starts_from_adapter(s->host, s->config))
        return sc_load_init_adapter(s->source, s->model, &run->base.replaced);
    /* A checkpoint leaves out what the run's own model has. */
    sc_path path = !sc_is_folder(s->host, init) ? sc_path_format("%s", init)
                   : sc_is_as_stored(s->stored, s->config, SC_OPTION_MODEL)
                       ? sc_weights_of_run(s->host, init)
                       : sc_path_join(init, SC_MODEL_FILE);
    return sc_load_initial_weights((sc_weights_file){s->host, path.chars, .base = &run->base},
                                   s->model, head);
}

/* ---- Resuming ---- */

static scull_status load_newest(sc_run_folder *run, const sc_setup *s, sc_position *position) {
    sc_path newest = sc_path_join(run->path, SC_CHECKPOINT_FILE);
    sc_path previous = sc_path_join(run->path, SC_PREVIOUS_FILE);
    bool has_newest = sc_file_exists(s->host, newest.chars),
         has_previous = sc_file_exists(s->host, previous.chars);
    scull_status status = SCULL_OK;
    if (has_newest) {
        status = sc_load_checkpoint(checkpoint_at(run, s, &newest), s->model, position);
        if (status != SCULL_ERR_DATA) return status;
    }
    if (has_previous) {
        if (!run->is_behind)
            sc_notice(s->host, "warning: %s; using the checkpoint before it",
                      has_newest ? scull_error(s->context) : SC_CHECKPOINT_FILE " is missing");
        status = sc_load_checkpoint(checkpoint_at(run, s, &previous), s->model, position);
        run->is_behind = run->must_save = true;
    } else if (!has_newest && run->has_checkpoint) { /* to start again would replace the weights */
        status = sc_fail(s->host, SCULL_ERR_DATA, "%s: it is missing", newest.chars);
    } else if (!has_newest) {
        sc_notice(s->host, "%s has no checkpoint, so the run starts from its first step",
                  run->path);
    }
    if (status != SCULL_ERR_DATA) return status;
    return sc_fail(
        s->host, status,
        "%s; there is no sound checkpoint, so train anew, with --init %s for its weights",
        scull_error(s->context), run->path);
}

static scull_status save_frozen(sc_run_folder *run, const sc_setup *s, const char *folder,
                                sc_position *position) {
    bool has_all = run->is_first_version && s->config->model.init;
    return sc_save_frozen_weights(s->host, s->model, has_all ? NULL : &run->base, folder, position);
}

/* `loaded`: the outcome of giving the model weights, which the checkpoint knows by their hash. */
static scull_status load_around_frozen(sc_run_folder *run, const sc_setup *s, sc_position *position,
                                       scull_status loaded) {
    if (loaded == SCULL_ERR_MEMORY) return loaded;
    SC_TRY(save_frozen(run, s, NULL, position));
    return load_newest(run, s, position);
}

/* From the seed and --init, as at the start, or else from the weights of the last stop. */
static scull_status remake_frozen(sc_run_folder *run, const sc_setup *s, sc_position *position) {
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    scull_status status = load_around_frozen(run, s, position, sc_run_folder_load_init(run, s));
    if (status == SCULL_ERR_FILE && s->config->model.init)
        status = load_around_frozen(run, s, position,
                                    sc_load_weights(file_at(run, s, &model), s->model));
    if (status || !run->is_ours || !position->frozen) return status;
    sc_notice(s->host, "warning: %s is missing or damaged; writing it again, with the same weights",
              sc_path_join(run->path, SC_FROZEN_FILE).chars);
    return save_frozen(run, s, run->path, position);
}

static scull_status save_best(const sc_run_folder *run, const sc_setup *s, sc_position position) {
    position.metrics_bytes = 0; /* nothing resumes from it, and equal runs give equal bytes */
    return save_checkpoint(run, s, position, SC_BEST_FILE, NULL);
}

/* Now, since the next save removes model.safetensors, which has the same weights. */
static scull_status check_best(sc_run_folder *run, const sc_setup *s, sc_position *position) {
    sc_path best = sc_path_join(run->path, SC_BEST_FILE);
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    if (!s->config->best.is_kept || !position->best.step || sc_is_best_to_keep(s->config, position))
        return SCULL_OK;
    scull_status status = SCULL_ERR_DATA;
    if (sc_file_exists(s->host, best.chars))
        status = sc_load_checkpoint(checkpoint_at(run, s, &best), NULL, position);
    if (status != SCULL_ERR_DATA) return status;
    if (sc_file_exists(s->host, model.chars))
        status = sc_load_weights(file_at(run, s, &model), NULL);
    if (status == SCULL_ERR_MEMORY || status == SCULL_ERR_FILE) return status;
    bool has_spare = status == SCULL_OK;
    sc_notice(s->host, "warning: %s is missing or damaged; %s", best.chars,
              has_spare ? "writing it again from " SC_MODEL_FILE
                        : "the best so far is lost, and only later evaluations count");
    if (!has_spare) {
        if (run->is_ours) sc_file_remove(s->host, best.chars);
        position->best = (sc_best){0};
        run->must_save = true;
    }
    if (!has_spare || !takes_part(run, s)) return SCULL_OK;
    SC_TRY(sc_load_weights(file_at(run, s, &model), s->model));
    SC_TRY(save_best(run, s, *position));
    position->frozen = 0; /* so that they are read again too */
    return load_newest(run, s, position);
}

scull_status sc_run_folder_load(sc_run_folder *run, const sc_setup *s, sc_position *position) {
    run->files =
        (sc_run_files){json_incref(s->stored->files.copies), json_incref(s->stored->files.base)};
    position->run = sc_mark_of_run(s->config, s->data_checksum, run->files);
    run->is_first_version = s->stored->facts.version == 1;
    SC_TRY(describe_base(run, s));
    scull_status status = load_newest(run, s, position);
    if (status == SCULL_ERR_FILE && sc_has_frozen_weights(s->model))
        status = remake_frozen(run, s, position);
    return status ? status : check_best(run, s, position);
}

scull_status sc_run_folder_keep_changes(sc_run_folder *run, const sc_setup *s) {
    bool has_the_weights = !run->is_behind && !s->config->best.is_kept;
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    if (run->is_ours)
        SC_TRY(sc_keep_changed_weights(file_at(run, s, &model), has_the_weights ? s->model : NULL));
    return scull_serve_shards(s->model);
}

/* ---- Saving ---- */

/* Moves *end back to just after a line's end, or to 0. */
static scull_status find_line_end(const scull_host *host, const char *path, int64_t *end) {
    sc_input_file file;
    SC_TRY(sc_input_file_open(host, path, &file));
    scull_status status = SCULL_OK;
    char last = 0;
    for (*end = sc_min(*end, file.size); *end; --*end)
        if ((status = sc_input_file_read(host, &file, *end - 1, 1, &last)) || last == '\n') break;
    sc_input_file_close(&file);
    return status;
}

static scull_status open_metrics(sc_run_folder *run, const scull_host *host, int64_t length) {
    sc_path path = sc_path_join(run->path, SC_METRICS_FILE);
    int64_t kept = sc_file_exists(host, path.chars) ? length : 0;
    if (kept) SC_TRY(find_line_end(host, path.chars, &kept));
    if (kept < length)
        sc_notice(host, "warning: %s has lost some of its earlier lines", path.chars);
    sc_writer_append(&run->metrics, host, path.chars, kept);
    return run->metrics.status;
}

/* The host may have changed its working folder since the job began. */
static scull_status write_run(const sc_run_folder *run, const sc_setup *s,
                              const sc_run_facts *facts) {
    return sc_write_run(run->path, sc_config_to_json(s->config, run->working_folder.chars), facts,
                        run->files, s->schema);
}

static scull_status begin(sc_run_folder *run, const sc_setup *s, const sc_run_facts *facts,
                          sc_position *position) {
    /* Otherwise the next save would keep the damaged one, and drop the sound one. */
    if (run->is_behind) sc_file_remove(s->host, sc_path_join(run->path, SC_CHECKPOINT_FILE).chars);
    if (!run->files.copies) {
        const char *tokenizer = s->config->language.tokenizer ? s->task->tokenizer_path : NULL;
        SC_TRY(sc_keep_files(s->source, tokenizer, run->path, &run->files));
        position->run = sc_mark_of_run(s->config, s->data_checksum, run->files);
        SC_TRY(describe_base(run, s));
    }
    SC_TRY(write_run(run, s, facts));
    if (!position->step) SC_TRY(save_frozen(run, s, run->path, position));
    if (!position->step) SC_TRY(sc_keep_initial_weights(s, run->path, &run->base));
    SC_TRY(sc_keep_precomputed(s, run->path));
    SC_TRY(open_metrics(run, s->host, position->metrics_bytes));
    sc_start_events(&run->events, s->host, run->path, position->step + 1);
    run->next_events = sc_next_events_path(s->host, run->path);
    return run->events.status;
}

scull_status sc_run_folder_begin(sc_run_folder *run, const sc_setup *s, const sc_run_facts *facts,
                                 sc_position *position) {
    if (run->is_ours) SC_TRY(begin(run, s, facts, position));
    if (!sc_is_sharded(s->model)) return SCULL_OK;
    SC_TRY(scull_serve_shards(s->model));
    SC_TRY(sc_copy_from_first_replica(s, position, sizeof *position));
    /* Now, and not at the first save. */
    if (sc_is_run_folder(s->host, run->path)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_FILE,
                   "%s: it is not the first replica's folder; with --shard, put --out where every "
                   "replica can write",
                   run->path);
}

static scull_status sync_metrics(sc_run_folder *run, const scull_host *host) {
    if (sc_file_exists(host, run->next_events.chars))
        return sc_fail(host, SCULL_ERR_FILE,
                       "%s: another process has begun to train here, which this file system's "
                       "locks did not prevent, so this one stops",
                       run->path);
    SC_TRY(sc_writer_sync(&run->metrics));
    return sc_writer_sync(&run->events);
}

/* The checkpoint comes after the metrics, which it speaks for, and before the model. So weights
 * with no checkpoint are never what a kill left, and a full disk costs no progress. */
scull_status sc_run_folder_save(sc_run_folder *run, const sc_setup *s, sc_position position,
                                bool is_last) {
    if (!takes_part(run, s)) return SCULL_OK;
    if (run->is_ours) SC_TRY(sync_metrics(run, s->host));
    position.metrics_bytes = run->metrics.size;
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    /* To write frozen or sharded weights each time would cost much, and old ones would mislead. */
    bool is_costly = sc_has_frozen_weights(s->model) || sc_is_sharded(s->model);
    bool has_model = !s->config->best.is_kept && (is_last || !is_costly);
    if (run->is_ours && !has_model) sc_file_remove(s->host, model.chars);
    SC_TRY(save_checkpoint(run, s, position, SC_CHECKPOINT_FILE, SC_PREVIOUS_FILE));
    if (run->is_ours && has_model) SC_TRY(sc_save_weights(file_at(run, s, &model), s->model));
    return scull_serve_shards(s->model);
}

/* Writes model.safetensors, unless it has the model's weights already. */
static scull_status refresh_model(sc_run_folder *run, const sc_setup *s, bool is_told) {
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    bool is_saved = true;
    if (run->is_ours) SC_TRY(sc_weights_are_saved(file_at(run, s, &model), s->model, &is_saved));
    if (!is_saved && is_told) sc_notice(s->host, "writing %s from the checkpoint", model.chars);
    if (!is_saved) SC_TRY(sc_save_weights(file_at(run, s, &model), s->model));
    return scull_serve_shards(s->model);
}

scull_status sc_run_folder_update_model(sc_run_folder *run, const sc_setup *s) {
    return s->config->best.is_kept ? SCULL_OK : refresh_model(run, s, true);
}

scull_status sc_run_folder_keep_best(sc_run_folder *run, const sc_setup *s, sc_position position) {
    return takes_part(run, s) && sc_is_best_to_keep(s->config, &position)
               ? save_best(run, s, position)
               : SCULL_OK;
}

scull_status sc_run_folder_end_with_best(sc_run_folder *run, const sc_setup *s,
                                         sc_position position) {
    if (!takes_part(run, s) || !s->config->best.is_kept || !position.step) return SCULL_OK;
    sc_path best = sc_path_join(run->path, SC_BEST_FILE);
    if (position.best.step)
        SC_TRY(sc_load_checkpoint(checkpoint_at(run, s, &best), s->model, &position));
    return refresh_model(run, s, false);
}

void sc_run_folder_close(sc_run_folder *run, const sc_invocation *call) {
    json_decref(run->files.copies);
    json_decref(run->files.base);
    sc_names_free(&run->base.replaced);
    /* After a failure, the lines up to it still help. */
    if (run->metrics.host) sc_writer_flush(&run->metrics);
    if (run->events.host) sc_writer_flush(&run->events);
    sc_writer_close(&run->metrics);
    sc_writer_close(&run->events);
    if (run->was_made) sc_guard_remove_run(call->guard);
}
