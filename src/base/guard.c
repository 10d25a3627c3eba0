#include "base/guard.h"

#include "base/list.h"
#include "base/os.h"
#include "base/place.h"
#include "base/run_files.h"

#include <assert.h>
#include <string.h>

static bool is_same(sc_file_id a, sc_file_id b) {
    return a.inode && a.inode == b.inode && a.device == b.device;
}

static sc_file_id id_at(int folder, const char *name) {
    return sc_facts_at((sc_place){folder, name}).id;
}

static sc_file_id id_of(const scull_host *host, const char *path) { return sc_stat(host, path).id; }

/* The rest of the path, if it is spelt as one within the folder; else NULL. */
static const char *name_within(const char *folder, const char *path) {
    size_t length = strlen(folder);
    while (length && sc_is_separator(folder[length - 1])) length--;
    if (strncmp(path, folder, length) != 0 || !sc_is_separator(path[length])) return NULL;
    return path + length + strspn(path + length, SC_SEPARATORS);
}

/* ---- The folders that a job holds ---------------------------------------------------------- */

void sc_guard_open(sc_guard *guard) {
    int working_folder = sc_open_at((sc_place){SC_WORKING_FOLDER, "."}, SC_FOLDER_AS_PLACE);
    guard->working_folder = working_folder < 0 ? SC_WORKING_FOLDER : working_folder;
    guard->run = NULL;
    guard->run_folder = guard->lock_file = -1;
    guard->locker = guard->output_count = 0;
}

void sc_guard_close(sc_guard *guard) {
    /* A forked child shares the lock: a close would not end it, and the child must not. */
    if (guard->locker == sc_process_id()) sc_unlock(guard->run_folder);
    sc_file_close(guard->lock_file);
    sc_file_close(guard->run_folder);
    sc_file_close(guard->working_folder);
}

sc_place sc_place_of(const scull_host *host, const char *path) {
    const sc_guard *guard = host->guard;
    const char *name = guard && guard->run ? name_within(guard->run, path) : NULL;
    if (name) return (sc_place){guard->run_folder, *name ? name : "."};
    return (sc_place){guard ? guard->working_folder : SC_WORKING_FOLDER, path};
}

scull_status sc_guard_lock_run(sc_guard *guard, const scull_host *host, const char *path) {
    SC_TRY(sc_make_folder(host, path));
    guard->run_folder = sc_open_at((sc_place){guard->working_folder, path}, SC_FOLDER_TO_LOCK);
    if (guard->run_folder < 0) return sc_fail_with_errno(host, "use it as a folder", path);
    if (!sc_try_lock_folder(guard->run_folder, &guard->lock_file))
        return sc_fail(host, SCULL_ERR_FILE,
                       "%s: another process is using this folder; wait for it, or choose another",
                       path);
    guard->run = path;
    guard->locker = sc_process_id();
    return SCULL_OK;
}

bool sc_run_is_in_place(const sc_guard *guard) {
    return is_same(id_at(guard->run_folder, "."), id_at(guard->working_folder, guard->run));
}

void sc_guard_remove_run(sc_guard *guard) {
    if (guard->locker != sc_process_id() || !sc_run_is_in_place(guard)) return;
    sc_file_close(guard->lock_file);
    guard->lock_file = -1;
    sc_remove_folder_at((sc_place){guard->working_folder, guard->run});
}

/* ---- A run's own files --------------------------------------------------------------------- */

static bool has_string(sc_blob json, const char *string) {
    size_t length = strlen(string);
    for (const char *at = json.data, *end = at + json.size;
         (at = memmem(at, (size_t)(end - at), string, length)); at++)
        if (at > json.data && at[-1] == '"' && at + length < end && at[length] == '"') return true;
    return false;
}

/* The file is searched, and not parsed, so that a damaged run is still one. */
scull_status sc_is_run(const scull_host *host, const char *folder, const char *string,
                       bool *is_run) {
    sc_path path = sc_path_join(folder, SC_RUN_FILE);
    sc_blob json;
    *is_run = false;
    if (sc_stat(host, path.chars).kind != SC_REGULAR_FILE) return SCULL_OK;
    SC_TRY(sc_map_file(host, path.chars, &json));
    *is_run = has_string(json, SC_RUN_FORMAT) && (!string || has_string(json, string));
    sc_blob_free(host, &json);
    return SCULL_OK;
}

static bool is_written_by_training(const char *name) {
    static const char *const patterns[] = {
        SC_RUN_FILE,     SC_METRICS_FILE,    (SC_EVENTS_PREFIX "*"), SC_MODEL_FILE,
        SC_FROZEN_FILE,  SC_CHECKPOINT_FILE, SC_PREVIOUS_FILE,       SC_BEST_FILE,
        SC_INITIAL_FILE, SC_PRECOMPUTED_FILE};
    for (int i = 0; i < SC_COUNT(patterns); i++)
        if (sc_glob_matches(patterns[i], name)) return true;
    return false;
}

/* The name of the run's own file that this one would open, if there is one. */
static sc_path usual_spelling(const char *name) {
    sc_path usual = sc_path_format("%s", name);
#if defined(_WIN32) || defined(__APPLE__)
    for (char *at = usual.chars; *at; at++) *at = sc_ascii_lower(*at);
#endif
    return usual;
}

static scull_status check_name_in(const scull_host *host, const char *folder, const char *given,
                                  const char *path) {
    const sc_guard *guard = host->guard;
    sc_path usual = usual_spelling(given);
    const char *name = usual.chars;
    bool is_copy = !strcmp(name, SC_TOKENIZER_FILE) || sc_glob_matches(SC_ONNX_FOLDER "*", name);
    if (!is_copy && !is_written_by_training(name)) return SCULL_OK;
    /* A program may save a run's weights again, which a resume then keeps under another name. */
    if (!guard && !strcmp(name, SC_MODEL_FILE)) return SCULL_OK;
    bool is_own =
        guard && guard->run && is_same(id_at(guard->run_folder, "."), id_of(host, folder));
    scull_host unguarded = *host; /* for a look at run.json does not make it an input */
    unguarded.guard = NULL;
    if (!is_own) SC_TRY(sc_is_run(&unguarded, folder, is_copy ? name : NULL, &is_own));
    if (!is_own) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "%s: it is a run's own %s; name another file", path,
                   is_copy ? "copy" : "file");
}

/* The path with links resolved, but for its last part, which is what a rename replaces. */
static sc_path real_name_of(const char *path) {
    return sc_path_join(sc_path_absolute(sc_path_beside(path, ".").chars).chars,
                        sc_path_name(path));
}

static scull_status check_folders_above(const scull_host *host, const char *path) {
    sc_path real = real_name_of(path);
    for (char *slash = real.chars; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = 0;
        SC_TRY(check_name_in(host, slash == real.chars ? "/" : real.chars, slash + 1, path));
    }
    return SCULL_OK;
}

static const sc_output_file *output_at(const sc_guard *guard, const char *path) {
    for (int i = 0; guard && i < guard->output_count; i++)
        if (!strcmp(guard->outputs[i].path.chars, path)) return &guard->outputs[i];
    return NULL;
}

static scull_status refuse(const scull_host *host, const sc_output_file *output, const char *what,
                           const char *path) {
    return sc_fail(host, SCULL_ERR_USAGE, "--%s would replace %s, %s; name another file",
                   output->option, what, path);
}

scull_status sc_check_output(const scull_host *host, const char *path) {
    /* The rename would put a file in the place of /dev/null, or of the link /dev/stdout. */
    sc_file_kind kind = sc_stat(host, path).kind;
    if (kind > SC_REGULAR_FILE || sc_glob_matches("/dev/std*", path))
        return sc_refuse_irregular(host, path, kind);
    const sc_guard *guard = host->guard;
    const sc_output_file *output = output_at(guard, path);
    if (output && output->is_input) return refuse(host, output, "an input", path);
    bool is_from_training = !output && guard && guard->run && name_within(guard->run, path);
    return is_from_training ? SCULL_OK : check_folders_above(host, path);
}

/* ---- Inputs -------------------------------------------------------------------------------- */

scull_status sc_guard_add_output(sc_guard *guard, const scull_host *host, const char *option,
                                 const char *path, bool may_be_data) {
    assert(guard->output_count < SC_MOST_OUTPUTS);
    SC_TRY(sc_check_output(host, path));
    guard->outputs[guard->output_count++] =
        (sc_output_file){option, sc_path_format("%s", path), id_of(host, path), may_be_data, false};
    return SCULL_OK;
}

static scull_status spare_file(const scull_host *host, const char *path, sc_file_id id,
                               const char *what) {
    for (int i = 0; host->guard && i < host->guard->output_count; i++) {
        sc_output_file *output = &host->guard->outputs[i];
        /* Once the old file has been replaced, its number may go to another. */
        if (!is_same(output->id, id) || !is_same(id_of(host, output->path.chars), id)) continue;
        output->is_input = true;
        return refuse(host, output, what, path);
    }
    return SCULL_OK;
}

scull_status sc_spare_opened(const scull_host *host, const char *path, sc_file_id id) {
    return spare_file(host, path, id, "an input");
}

scull_status sc_spare(const scull_host *host, const char *path, const char *what) {
    if (!sc_is_folder(host, path)) return spare_file(host, path, id_of(host, path), what);
    sc_path folder = sc_path_absolute(path);
    for (int i = 0; host->guard && i < host->guard->output_count; i++) {
        const sc_output_file *output = &host->guard->outputs[i];
        if (output->id.inode && output->may_be_data &&
            name_within(folder.chars, real_name_of(output->path.chars).chars))
            return sc_fail(host, SCULL_ERR_USAGE,
                           "--%s would replace %s, which is within %s; name another file",
                           output->option, output->path.chars, what);
    }
    return SCULL_OK;
}
