#include "runtime/plugins.h"

#include "base/list.h"
#include "base/os.h"
#include "base/shape.h"
#include "devices/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "scull-device-"
#define SUFFIX SC_LIBRARY_SUFFIX

enum { NAME_SIZE = 64 };

#ifdef _WIN32
static const scull_device *const built_in[] = {&sc_cpu_device, &sc_ref_device};
#else
static const scull_device *const built_in[] = {&sc_cpu_device, &sc_ref_device, &sc_cuda_device};
#endif

/* ---- Folders ------------------------------------------------------------------------------- */

typedef struct folders {
    const scull_options *options;
    sc_path list;
    size_t at; /* in the list */
    bool is_done;
    sc_path path;
} folders;

static folders all_folders(const scull_options *options) {
    return (folders){.options = options, .list = sc_path_in_environment("SCULL_PLUGIN_PATH")};
}

static sc_path installed_folder(const scull_options *options) {
    sc_path folder;
    const char *library = sc_library_path(built_in);
    if (library && !options->plugin_folder)
        snprintf(folder.chars, sizeof folder.chars, "%.*s/scull-plugins",
                 (int)(strrchr(library, '/') - library), library);
    else
        snprintf(folder.chars, sizeof folder.chars, "%s",
                 options->plugin_folder ? options->plugin_folder : SC_PLUGIN_FOLDER);
    return folder;
}

/* An empty or relative folder is passed over, since it would let the working directory in. */
static bool next_folder(folders *f) {
    while (!f->is_done) {
        const char *rest = f->list.chars + f->at;
        f->is_done = !*rest;
        if (f->is_done) {
            f->path = installed_folder(f->options);
        } else {
            size_t length = strcspn(rest, SC_PATH_LIST_SEPARATOR);
            snprintf(f->path.chars, sizeof f->path.chars, "%.*s", (int)length, rest);
            f->at += length + (rest[length] != 0);
        }
        if (sc_path_is_absolute(f->path.chars)) return true;
    }
    return false;
}

bool sc_find_plugin(const scull_host *host, const scull_options *options, const char *file_name,
                    sc_path *path) {
    for (folders f = all_folders(options); next_folder(&f);) {
        *path = sc_path_join(f.path.chars, file_name);
        if (sc_file_exists(host, path->chars)) return true;
    }
    return false;
}

/* ---- Names --------------------------------------------------------------------------------- */

typedef struct names {
    sc_region region;
    const char **items;
    int64_t count, capacity;
} names;

static scull_status add_name(names *n, const char *name, size_t length) {
    for (int64_t i = 0; i < n->count; i++)
        if (strlen(n->items[i]) == length && !strncmp(n->items[i], name, length)) return SCULL_OK;
    const char *copy = sc_region_format(&n->region, "%.*s", (int)length, name);
    if (!copy || !sc_reserve(n->region.host, &n->items, &n->capacity, n->count + 1, sizeof copy))
        return SCULL_ERR_MEMORY;
    n->items[n->count++] = copy;
    return SCULL_OK;
}

static scull_status collect_names(const scull_options *options, names *n) {
    for (int i = 0; i < SC_COUNT(built_in); i++)
        SC_TRY(add_name(n, built_in[i]->name, strlen(built_in[i]->name)));
    const scull_device *own = options->own_device;
    if (own && own->version == SCULL_DEVICE_VERSION && own->name)
        SC_TRY(add_name(n, own->name, strlen(own->name)));
    for (folders f = all_folders(options); next_folder(&f);) {
        const char **files;
        int64_t count;
        scull_status status = sc_list_files(&n->region, f.path.chars, &files, &count);
        if (status == SCULL_ERR_MEMORY) return status;
        for (int64_t i = 0; !status && i < count; i++)
            if (sc_glob_matches(PREFIX "?*" SUFFIX, files[i]))
                SC_TRY(add_name(n, files[i] + strlen(PREFIX),
                                strlen(files[i]) - strlen(PREFIX SUFFIX)));
    }
    return SCULL_OK;
}

static void free_names(names *n) {
    sc_free(n->region.host, n->items);
    sc_region_free(&n->region);
}

static scull_status refuse_name(const scull_host *host, const scull_options *options,
                                const char *name) {
    if (!strcmp(name, "xpu"))
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "there is no Kunlun XPU plug-in: Scull's makers have neither the card nor "
                       "its SDK. With both, one can be written against scull/device.h, starting "
                       "from examples/plugin, as docs/reference/devices.md describes");
    names n = {.region.host = host};
    scull_status status = collect_names(options, &n);
    if (!status) sc_set_message(host, "there is no device '%s'; use one of:", name);
    for (int64_t i = 0; !status && i < n.count; i++)
        sc_set_message(host, "%s %s", host->message, n.items[i]);
    if (!status)
        sc_set_message(host,
                       "%s; or put " PREFIX "%s" SUFFIX " in a folder that SCULL_PLUGIN_PATH "
                       "names by its absolute path",
                       host->message, name);
    free_names(&n);
    return status ? status : SCULL_ERR_DEVICE;
}

/* ---- Tables -------------------------------------------------------------------------------- */

static const char *missing_entry(const scull_device *d) {
    bool streams = d->start_upload || d->start_download || d->new_event || d->release_event ||
                   d->mark || d->stream_wait || d->host_wait || d->has_finished ||
                   d->seconds_between;
    bool pins = d->allocate_pinned || d->release_pinned;
    bool records = d->begin_recording || d->end_recording || d->replay || d->release_recording;
    /* clang-format off */
#define NEED(when, entry) if ((when) && !d->entry) return #entry
    NEED(true, name); NEED(true, kernels); NEED(true, open); NEED(true, close);
    NEED(true, describe); NEED(true, allocate); NEED(true, release); NEED(true, upload);
    NEED(true, download);
    NEED(streams, wait); NEED(streams, copy); NEED(streams, start_upload);
    NEED(streams, start_download); NEED(streams, new_event); NEED(streams, release_event);
    NEED(streams, mark); NEED(streams, stream_wait); NEED(streams, host_wait);
    NEED(pins, allocate_pinned); NEED(pins, release_pinned);
    NEED(records, begin_recording); NEED(records, end_recording); NEED(records, replay);
    NEED(records, release_recording);
    NEED(d->leave, enter); NEED(d->enter, leave);
    /* clang-format on */
    return NULL;
}

/* `source` names the table in messages. */
static scull_status take_table(const scull_host *host, const char *source,
                               const scull_device *theirs, scull_device *ours) {
    if (theirs->version != SCULL_DEVICE_VERSION)
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "%s: it is for version %d of scull/device.h, but Scull %s has version %d; "
                       "build it again against this one",
                       source, theirs->version, SCULL_VERSION, SCULL_DEVICE_VERSION);
    if (theirs->size < offsetof(scull_device, wait))
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "%s: its `size` is %zu; set it to sizeof(scull_device)", source,
                       theirs->size);
    /* What a newer plug-in has beyond our table is optional. */
    memcpy(ours, theirs, theirs->size < sizeof *ours ? theirs->size : sizeof *ours);
    const char *missing = missing_entry(ours);
    if (missing)
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "%s: its scull_device lacks `%s`; scull/device.h says which entries are "
                       "needed",
                       source, missing);
    for (int i = 0; ours->kernels[i]; i++)
        if (!ours->kernels[i]->op || !ours->kernels[i]->launch)
            return sc_fail(host, SCULL_ERR_DEVICE, "%s: row %d of its kernels lacks `%s`", source,
                           i, ours->kernels[i]->op ? "launch" : "op");
    return SCULL_OK;
}

static scull_status load_plugin(const scull_host *host, const char *path, sc_found_device *found) {
    const char *reason;
    found->library = sc_library_open(path, &reason);
    if (!found->library)
        return sc_fail(host, SCULL_ERR_DEVICE, "the plug-in does not load: %s", reason);
    const scull_device *(*entry)(void) =
        (const scull_device *(*)(void))sc_library_function(found->library, "scull_plugin");
    const scull_device *table = entry ? entry() : NULL;
    if (table) return take_table(host, path, table, &found->table);
    return sc_fail(host, SCULL_ERR_DEVICE, "%s: it is no plug-in, since %s", path,
                   entry ? "its `scull_plugin` gives NULL"
                         : "it lacks the function `scull_plugin`");
}

static scull_status find_table(const scull_host *host, const scull_options *options,
                               const char *name, sc_found_device *found) {
    if (strpbrk(name, SC_SEPARATORS)) return load_plugin(host, name, found);
    if (options->own_device) {
        SC_TRY(take_table(host, "own_device", options->own_device, &found->table));
        if (!strcmp(name, found->table.name)) return SCULL_OK;
        found->table = (scull_device){0};
    }
    for (int i = 0; i < SC_COUNT(built_in); i++)
        if (!strcmp(name, built_in[i]->name))
            return take_table(host, name, built_in[i], &found->table);
    char file_name[NAME_SIZE + sizeof PREFIX SUFFIX];
    sc_path path;
    snprintf(file_name, sizeof file_name, PREFIX "%.*s" SUFFIX, NAME_SIZE, name);
    return sc_find_plugin(host, options, file_name, &path) ? load_plugin(host, path.chars, found)
                                                           : refuse_name(host, options, name);
}

/* No error, since a later device.h may define the op. */
static void tell_of_unknown_ops(const scull_host *host, const scull_device *table) {
    static const char known[] =
        "program|matmul|concat|cumsum|gather|scatter_add|scatter|first_places|unfold|fold|conv|"
        "conv_input_gradient|conv_weight_gradient|max_pool|max_pool_gradient|attention|"
        "attention_gradient|dropout|sgd|sparse_sgd|matmul_by_panels|attention_with_sums|"
        "attention_gradient_from_sums|sort_ids|sum_runs|sum_of_matmuls|attention_in_ranges|"
        "attention_in_ranges_gradient|dequantize|quantized_matmul|lstm|lstm_gradient";
    for (int i = 0; table->kernels[i]; i++)
        if (sc_index_in(known, table->kernels[i]->op) < 0)
            sc_notice(host,
                      "%s: row %d of its kernels is for '%s', but scull/device.h has no such op",
                      table->name, i, table->kernels[i]->op);
}

scull_status sc_with_reason(const scull_host *host, scull_status status, const char *entry,
                            const char *subject) {
    if (!status || *host->message) return status;
    return sc_fail(host, status,
                   "the device's `%s` failed for %s, and wrote no reason to the host's `message`",
                   entry, subject);
}

/* Cuts ":N" off the name. -1 where there is none. */
static int32_t take_ordinal(char *name) {
    char *colon = strrchr(name, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    if (!digits || digits > 9 || colon[1 + digits]) return -1;
    *colon = 0;
    return (int32_t)strtol(colon + 1, NULL, 10);
}

static scull_status count_devices(const scull_host *host, const scull_device *table,
                                  int32_t *count) {
    *count = 1;
    if (table->count) SC_TRY(sc_with_reason(host, table->count(host, count), "count", table->name));
    return *count > 0 ? SCULL_OK
                      : sc_fail(host, SCULL_ERR_DEVICE, "no %s device was found", table->name);
}

scull_status sc_find_device(const scull_host *host, const scull_options *options,
                            sc_found_device *found) {
    sc_path name;
    snprintf(name.chars, sizeof name.chars, "%s", options->device ? options->device : "cpu");
    found->ordinal = take_ordinal(name.chars);
    found->has_ordinal = found->ordinal >= 0;
    if (!found->has_ordinal) found->ordinal = 0;
    SC_TRY(find_table(host, options, name.chars, found));
    tell_of_unknown_ops(host, &found->table);
    SC_TRY(count_devices(host, &found->table, &found->count));
    if (found->ordinal < found->count) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DEVICE, "there is no device '%s'; the last is %s:%d",
                   options->device, name.chars, found->count - 1);
}

/* ---- The list ------------------------------------------------------------------------------ */

typedef void reporter(void *user, const scull_device_status *status);

static scull_status report_opening(scull_options options, const char *name, reporter *report,
                                   void *user) {
    scull_context *context;
    options.device = name;
    options.replicas = NULL;
    scull_status status = scull_open(&options, &context);
    scull_device_status line = {sizeof line, name,
                                status ? scull_error(context) : scull_device_description(context),
                                !status};
    if (status != SCULL_ERR_MEMORY) report(user, &line);
    scull_close(context);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}

static scull_status report_each(const scull_host *host, const scull_options *options,
                                const char *name, reporter *report, void *user) {
    sc_found_device found = {0};
    int32_t count = 0;
    bool is_numbered = !find_table(host, options, name, &found) && found.table.count &&
                       !count_devices(host, &found.table, &count);
    sc_library_close(found.library);
    if (!is_numbered) return report_opening(*options, name, report, user);
    for (int32_t i = 0; i < count; i++) {
        char numbered[NAME_SIZE + 16];
        snprintf(numbered, sizeof numbered, "%.*s:%d", NAME_SIZE, name, i);
        SC_TRY(report_opening(*options, numbered, report, user));
    }
    return SCULL_OK;
}

scull_status scull_list_devices(const scull_options *options, reporter *report, void *user) {
    char message[SC_MESSAGE_SIZE];
    scull_options ours = {0};
    scull_host host = sc_host_from(&ours, message);
    SC_TRY(sc_read_sized(&host, "scull_options", &ours, sizeof ours, options));
    if (!report) return SCULL_ERR_USAGE;
    host = sc_host_from(&ours, message);
    names n = {.region.host = &host};
    scull_status status = collect_names(&ours, &n);
    for (int64_t i = 0; !status && i < n.count; i++)
        status = report_each(&host, &ours, n.items[i], report, user);
    free_names(&n);
    return status;
}
