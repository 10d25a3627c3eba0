/* hub.c: which commit a name means, and which of its files are fetched.
 *
 * The list of files is gone through twice: with the cache alone, which tells whether there is
 * something to fall back on, and then, if anything may be missing or old, with the Hub. */
#include "sources/hf/hub_client.h"
#include "sources/hf/hub_names.h"

#include <string.h>

#define RESAVE "load it in Transformers, call save_pretrained, and name that folder instead"

static const sc_hub_file language_model_files[] = {
    {"generation_config.json", NULL},
    {"tokenizer.json", "Scull reads no other kind of tokenizer, so " RESAVE},
    {"tokenizer_config.json", NULL},
    {"special_tokens_map.json", NULL},
    {"chat_template.jinja", NULL},
    {"additional_chat_templates/tool_use.jinja", NULL},
    {NULL, NULL}};
const sc_hub_layout sc_hub_language_model = {"config.json", language_model_files,
                                             "model.safetensors", "pytorch_model.bin"};

typedef struct fetch {
    const scull_host *host;
    const sc_hub_request *request;
    sc_hub_name name;
    sc_hub_cache cache;
    sc_hub_client client;
    bool is_online;
    char commit[SC_HUB_COMMIT_DIGITS + 1];
    const sc_hub_layout *layout; /* NULL until check_config has accepted the commit */
    bool is_refused;             /* by check_config */
    /* What the cache alone could not give: a file that is needed, and any that may not exist. */
    sc_path lacking, doubtful;
} fetch;

static const sc_hub_layout *first_layout(const fetch *f) {
    return f->request->layout ? f->request->layout : &sc_hub_language_model;
}

/* ---- The files ----------------------------------------------------------------------------- */

static scull_status lack(fetch *f, const char *file) {
    f->lacking = sc_path_format("%s", file);
    return SCULL_ERR_FILE;
}

/* Online, the file is then cached or absent. Offline, it may also be unknown. */
static scull_status get(fetch *f, const char *file, sc_hub_presence *presence) {
    SC_TRY(sc_hub_look_up(&f->cache, f->commit, file, presence));
    if (*presence == SC_HUB_CACHED || *presence == SC_HUB_ABSENT) return SCULL_OK;
    if (!f->is_online) return *presence == SC_HUB_UNCACHED ? lack(f, file) : SCULL_OK;
    sc_hub_metadata metadata;
    bool exists;
    SC_TRY(sc_hub_ask(&f->client, (sc_hub_query){.revision = f->commit, .file = file}, &metadata,
                      &exists));
    *presence = exists ? SC_HUB_CACHED : SC_HUB_ABSENT;
    if (exists) return sc_hub_download(&f->client, &f->cache, file, &metadata);
    sc_hub_mark_absent(&f->cache, f->commit, file);
    return SCULL_OK;
}

static scull_status refuse_absent(const fetch *f, sc_hub_file file) {
    return sc_fail(f->host, SCULL_ERR_UNSUPPORTED, "the model has no %s; %s", file.name,
                   file.remedy);
}

static scull_status get_file(fetch *f, sc_hub_file file) {
    sc_hub_presence presence;
    SC_TRY(get(f, file.name, &presence));
    if (presence == SC_HUB_CACHED) return SCULL_OK;
    if (file.remedy) return presence == SC_HUB_ABSENT ? refuse_absent(f, file) : lack(f, file.name);
    if (presence == SC_HUB_UNKNOWN)
        f->doubtful =
            sc_path_format("%s%s%s", f->doubtful.chars, *f->doubtful.chars ? ", " : "", file.name);
    return SCULL_OK;
}

static sc_hub_file config_file(const fetch *f) {
    return (sc_hub_file){first_layout(f)->config,
                         "name one that Transformers can load, or if it is a GGUF file, download "
                         "that and give its path"};
}

static scull_status get_config(fetch *f) {
    SC_TRY(get_file(f, config_file(f)));
    if (f->layout) return SCULL_OK;
    const sc_hub_request *request = f->request;
    const sc_hub_layout *layout = first_layout(f);
    sc_path folder = sc_hub_snapshot_folder(&f->cache, f->commit);
    scull_status status = request->check_config
                              ? request->check_config(request->user, folder.chars, &layout)
                              : SCULL_OK;
    f->is_refused = status != SCULL_OK;
    if (!status) f->layout = layout;
    return status;
}

static scull_status get_shards(fetch *f, const char *index) {
    sc_region region = {.host = f->host};
    sc_path path = sc_path_join(sc_hub_snapshot_folder(&f->cache, f->commit).chars, index);
    const char **shards;
    int64_t count;
    scull_status status = sc_hub_read_shards(&region, path.chars, &shards, &count);
    for (int64_t i = 0; !status && i < count; i++)
        status = get_file(f, (sc_hub_file){shards[i], "its index names that shard, so try another "
                                                      "revision, or tell the model's owner"});
    sc_region_free(&region);
    return status;
}

static scull_status refuse_other_weights(fetch *f) {
    const char *pickle = f->layout->pickle;
    bool has_pickle = false;
    for (int sharded = 0; sharded < 2 && pickle && f->is_online && !has_pickle; sharded++) {
        sc_path file = sc_path_format("%s%s", pickle, sharded ? ".index.json" : "");
        SC_TRY(sc_hub_ask(&f->client, (sc_hub_query){.revision = f->commit, .file = file.chars},
                          &(sc_hub_metadata){0}, &has_pickle));
    }
    if (!has_pickle)
        return refuse_absent(
            f, (sc_hub_file){f->layout->weights, "Scull needs safetensors weights, so " RESAVE});
    return sc_fail(
        f->host, SCULL_ERR_UNSUPPORTED,
        "its weights are only in %s, a pickle, which Scull does not read; name a "
        "revision that has safetensors, such as a pull request's (@refs/pr/N), or " RESAVE,
        pickle);
}

static scull_status get_weights(fetch *f) {
    sc_hub_presence single, sharded;
    sc_path index = sc_path_format("%s.index.json", f->layout->weights);
    SC_TRY(get(f, f->layout->weights, &single));
    if (single == SC_HUB_CACHED) return SCULL_OK;
    SC_TRY(get(f, index.chars, &sharded));
    if (sharded == SC_HUB_CACHED) return get_shards(f, index.chars);
    if (single == SC_HUB_UNKNOWN) return lack(f, f->layout->weights);
    return sharded == SC_HUB_UNKNOWN ? lack(f, index.chars) : refuse_other_weights(f);
}

static scull_status get_all(fetch *f) {
    SC_TRY(get_config(f));
    for (const sc_hub_file *file = f->layout->files; file->name; file++) SC_TRY(get_file(f, *file));
    return f->request->wants_weights ? get_weights(f) : SCULL_OK;
}

/* ---- The commit ---------------------------------------------------------------------------- */

static scull_status use_cache(const fetch *f) {
    if (*f->doubtful.chars)
        sc_notice(
            f->host,
            "%s: the cache does not say whether the model has %s; going on without, until the "
            "Hub can be asked",
            f->request->name, f->doubtful.chars);
    return SCULL_OK;
}

static scull_status refuse_offline(const fetch *f, const char *variable) {
    if (!*f->commit)
        return sc_fail(f->host, SCULL_ERR_FILE,
                       "no such file or folder exists, the model is not in the cache %s, and %s "
                       "forbids a download; check the spelling, or unset %s",
                       f->cache.root.chars, variable, variable);
    return sc_fail(f->host, SCULL_ERR_FILE,
                   "the cache %s lacks the model's %s, and %s forbids a download; unset it",
                   f->cache.root.chars, f->lacking.chars, variable);
}

/* One request tells both the revision's commit and what its config is. */
static scull_status resolve(fetch *f, bool has_fallback, sc_hub_metadata *config) {
    sc_hub_query query = {f->name.revision, first_layout(f)->config, true,
                          has_fallback ? f->commit : NULL};
    bool exists;
    SC_TRY(sc_hub_client_open(&f->client, f->host, f->request, f->name.repo));
    SC_TRY(sc_hub_ask(&f->client, query, config, &exists));
    return exists ? SCULL_OK : refuse_absent(f, config_file(f));
}

static scull_status get_from_hub(fetch *f, const sc_hub_metadata *config) {
    bool has_moved = strcmp(f->commit, config->commit) != 0;
    if (has_moved) f->layout = NULL;
    memcpy(f->commit, config->commit, sizeof f->commit);
    f->is_online = true;
    sc_hub_presence presence;
    const char *file = first_layout(f)->config;
    SC_TRY(sc_hub_look_up(&f->cache, f->commit, file, &presence));
    if (presence != SC_HUB_CACHED && sc_hub_is_complete(config))
        SC_TRY(sc_hub_download(&f->client, &f->cache, file, config));
    SC_TRY(get_all(f));
    /* Only now, so that an interrupted update leaves the name with its older, whole snapshot. */
    if (has_moved) sc_hub_write_ref(&f->cache, f->name.revision, f->commit);
    return SCULL_OK;
}

static bool is_fatal(scull_status status) {
    return status == SCULL_ERR_MEMORY || status == SCULL_ERR_CANCELLED;
}

static scull_status run(fetch *f) {
    const scull_host *host = f->host;
    bool is_pinned = sc_is_hex(f->name.revision, SC_HUB_COMMIT_DIGITS);
    SC_TRY(sc_hub_cache_open(&f->cache, host, f->name.repo));
    if (is_pinned) memcpy(f->commit, f->name.revision, sizeof f->commit);
    if (!is_pinned) SC_TRY(sc_hub_read_ref(&f->cache, f->name.revision, f->commit));

    scull_status cached = *f->commit ? get_all(f) : lack(f, first_layout(f)->config);
    const char *offline = sc_hub_offline_variable();
    if (is_fatal(cached)) return cached;
    if (offline)
        return *f->lacking.chars ? refuse_offline(f, offline) : cached ? cached : use_cache(f);
    /* A commit never changes, so neither does a refusal of it. */
    if (is_pinned && !*(cached ? f->lacking : f->doubtful).chars) return cached;
    f->is_refused = false;

    sc_hub_metadata config;
    scull_status status = resolve(f, !cached, &config);
    if (status && !cached && !is_fatal(status)) {
        sc_notice(host, "%s: using the cached commit %.7s, since the Hub could not confirm it: %s",
                  f->request->name, f->commit, host->message);
        return use_cache(f);
    }
    SC_TRY(status);
    status = get_from_hub(f, &config);
    if (status == SCULL_ERR_FILE && !cached && !f->is_refused)
        sc_set_message(host, "%s; with HF_HUB_OFFLINE=1, the copy in the cache is used",
                       host->message);
    return status;
}

scull_status sc_hub_fetch(const scull_host *host, const sc_hub_request *request,
                          sc_hub_snapshot *snapshot) {
    sc_hub_name name;
    if (!sc_hub_parse_name(request->name, &name))
        return sc_fail(host, SCULL_ERR_USAGE,
                       "%s: a model on the Hub is named ORG/NAME or ORG/NAME@REVISION",
                       request->name);
    fetch *f = sc_alloc(host, 1, sizeof *f);
    if (!f) return SCULL_ERR_MEMORY;
    f->host = host, f->request = request, f->name = name;
    scull_status status = run(f);
    if (!status) {
        snapshot->folder = sc_hub_snapshot_folder(&f->cache, f->commit);
        memcpy(snapshot->repo, name.repo, sizeof snapshot->repo);
        memcpy(snapshot->commit, f->commit, sizeof snapshot->commit);
    } else if (!f->is_refused && status != SCULL_ERR_MEMORY) {
        sc_set_message(host, "%s: %s", request->name, host->message);
    }
    sc_hub_client_close(&f->client);
    sc_free(host, f);
    return status;
}
