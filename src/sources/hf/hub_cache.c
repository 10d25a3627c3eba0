#include "sources/hf/hub_cache.h"

#include "base/cache_files.h"
#include "base/os.h"
#include "formats/json.h"
#include "sources/hf/hub_names.h"

#include <string.h>

sc_path sc_hub_path_in(const char *variable) {
    sc_path value = sc_path_in_environment(variable),
            home = sc_path_in_environment(SC_HOME_VARIABLE);
    const char *rest = value.chars + 1;
    if (*home.chars && *value.chars == '~' && (!*rest || sc_is_separator(*rest)))
        return sc_path_format("%s%s", home.chars, rest);
    return value;
}

static sc_path within(sc_path folder, const char *name) {
    return *folder.chars ? sc_path_join(folder.chars, name) : folder;
}

sc_path sc_hub_home(void) {
    sc_path home = sc_hub_path_in("HF_HOME");
    if (!*home.chars) home = within(sc_hub_path_in("XDG_CACHE_HOME"), "huggingface");
    if (!*home.chars) home = within(sc_hub_path_in(SC_HOME_VARIABLE), ".cache/huggingface");
    return home;
}

scull_status sc_hub_cache_open(sc_hub_cache *cache, const scull_host *host, const char *repo) {
    sc_path root = sc_hub_path_in("HF_HUB_CACHE");
    if (!*root.chars) root = sc_hub_path_in("HUGGINGFACE_HUB_CACHE");
    if (!*root.chars) root = within(sc_hub_home(), "hub");
    if (!*root.chars)
        return sc_fail(host, SCULL_ERR_USAGE,
                       SC_HOME_VARIABLE
                       " is not set, so there is no folder for downloads; set HF_HOME");
    int slash = (int)strcspn(repo, "/");
    sc_path folder = sc_path_format("models--%.*s--%s", slash, repo, repo + slash + 1);
    cache->host = host;
    cache->root = sc_path_absolute(root.chars);
    cache->repo = sc_path_join(cache->root.chars, folder.chars);
    cache->locks = sc_path_format("%s/.locks/%s", cache->root.chars, folder.chars);
    return SCULL_OK;
}

sc_path sc_hub_snapshot_folder(const sc_hub_cache *cache, const char *commit) {
    return sc_path_format("%s/snapshots/%s", cache->repo.chars, commit);
}

static sc_path path_of(const sc_hub_cache *cache, const char *kind, const char *commit,
                       const char *file) {
    return sc_path_format("%s/%s/%s/%s", cache->repo.chars, kind, commit, file);
}

/* One that is missing or is another user's reads as empty. */
static scull_status read_if_there(const scull_host *host, const char *path, sc_blob *blob) {
    scull_status status =
        sc_file_exists(host, path) ? sc_map_file(host, path, blob) : SCULL_ERR_FILE;
    if (status) *blob = (sc_blob){0};
    return status == SCULL_ERR_FILE ? SCULL_OK : status;
}

static scull_status look_in_tree(const sc_hub_cache *cache, const char *commit, const char *file,
                                 sc_hub_presence *presence) {
    sc_blob text;
    json_t *tree = NULL;
    sc_path path = sc_path_format("%s/trees/%s.json", cache->repo.chars, commit);
    SC_TRY(read_if_there(cache->host, path.chars, &text));
    scull_status status =
        text.size ? sc_json_load(cache->host, text.data, text.size, 0, NULL, &tree) : SCULL_OK;
    const json_t *files = json_object_get(tree, "files");
    if (json_integer_value(json_object_get(tree, "format_version")) == 1 && json_is_object(files))
        *presence = json_object_get(files, file) ? SC_HUB_UNCACHED : SC_HUB_ABSENT;
    json_decref(tree);
    sc_blob_free(cache->host, &text);
    return status;
}

scull_status sc_hub_look_up(const sc_hub_cache *cache, const char *commit, const char *file,
                            sc_hub_presence *presence) {
    const scull_host *host = cache->host;
    *presence =
        sc_file_exists(host, path_of(cache, "snapshots", commit, file).chars)   ? SC_HUB_CACHED
        : sc_file_exists(host, path_of(cache, ".no_exist", commit, file).chars) ? SC_HUB_ABSENT
                                                                                : SC_HUB_UNKNOWN;
    return *presence == SC_HUB_UNKNOWN ? look_in_tree(cache, commit, file, presence) : SCULL_OK;
}

static sc_path ref_path(const sc_hub_cache *cache, const char *revision) {
    return sc_path_format("%s/refs/%s", cache->repo.chars, revision);
}

scull_status sc_hub_read_ref(const sc_hub_cache *cache, const char *revision,
                             char commit[SC_HUB_COMMIT_DIGITS + 1]) {
    sc_blob text;
    memset(commit, 0, SC_HUB_COMMIT_DIGITS + 1);
    SC_TRY(read_if_there(cache->host, ref_path(cache, revision).chars, &text));
    if (text.size == SC_HUB_COMMIT_DIGITS) memcpy(commit, text.data, SC_HUB_COMMIT_DIGITS);
    if (!sc_is_hex(commit, SC_HUB_COMMIT_DIGITS)) *commit = 0;
    sc_blob_free(cache->host, &text);
    return SCULL_OK;
}

static scull_status make_folder_of(const scull_host *host, const char *path) {
    sc_path folder = sc_path_format("%s", path);
    *strrchr(folder.chars, '/') = 0;
    return sc_make_folder(host, folder.chars);
}

static void write_if_possible(const scull_host *host, const char *path, const char *text) {
    sc_writer writer;
    if (make_folder_of(host, path)) return;
    sc_writer_replace(&writer, host, path);
    sc_writer_put_text(&writer, text);
    (void)sc_writer_commit(&writer, NULL);
}

void sc_hub_write_ref(const sc_hub_cache *cache, const char *revision, const char *commit) {
    write_if_possible(cache->host, ref_path(cache, revision).chars, commit);
}

void sc_hub_mark_absent(const sc_hub_cache *cache, const char *commit, const char *file) {
    write_if_possible(cache->host, path_of(cache, ".no_exist", commit, file).chars, "");
}

scull_status sc_hub_link(const sc_hub_cache *cache, const sc_hub_metadata *metadata,
                         const char *file) {
    sc_path link = path_of(cache, "snapshots", metadata->commit, file);
    sc_path target = sc_path_format("../../blobs/%s", metadata->etag);
    for (const char *slash = file; (slash = strchr(slash, '/')); slash++)
        target = sc_path_format("../%s", target.chars);
    bool is_made;
    SC_TRY(make_folder_of(cache->host, link.chars));
    SC_TRY(sc_make_link(cache->host, target.chars, link.chars, &is_made));
    if (is_made) return SCULL_OK;
    /* Where there are no links, the snapshot holds the file itself. */
    sc_path blob = sc_path_format("%s/blobs/%s", cache->repo.chars, metadata->etag);
    return sc_file_rename(cache->host, blob.chars, link.chars);
}

scull_status sc_hub_check_write(const sc_hub_cache *cache, scull_status status) {
    if (status != SCULL_ERR_FILE) return status;
    return sc_fail(cache->host, status, "%s; HF_HUB_CACHE names another folder for downloads",
                   cache->host->message);
}
