/* hub.c: all that comes from the Hub or its cache: a model's name, a reply's headers, and JSON,
 * which is read as an index of shards, as a listing of a commit, and as a ref. */
#include "fuzz/fuzz.h"
#include "sources/hf/hub_cache.h"
#include "sources/hf/hub_names.h"

#include <string.h>
#include <unistd.h>

static void require_inside(const char *name) {
    sc_path path = sc_path_format("/%s/", name);
    require(!strstr(path.chars, "/../") && !strstr(path.chars, "/./") && !strstr(path.chars, "//"),
            "a name leaves its folder");
    for (; *name; name++)
        require(*name > ' ' && *name <= '~' && !strchr("%?#\\:@", *name), "a name changes its URL");
}

static void read_name(sc_blob text) {
    sc_path model = sc_path_format("%.*s", (int)text.size, text.size ? text.data : "");
    sc_hub_name name;
    bool is_name = sc_hub_parse_name(model.chars, &name);
    require(is_name || !sc_is_hub_name(model.chars), "a name cannot be parsed");
    if (!is_name) return;
    require_inside(name.repo);
    require_inside(name.revision);
    sc_path whole = sc_path_format("%s@%s", name.repo, name.revision);
    require(!strcmp(model.chars, name.repo) || !strcmp(model.chars, whole.chars), "a name was cut");
}

static void read_headers(sc_blob text) {
    sc_hub_reply reply = sc_hub_empty_reply();
    for (size_t at = 0, size; at < (size_t)text.size; at += size) {
        const char *line = text.data + at, *end = memchr(line, '\n', (size_t)text.size - at);
        size = end ? (size_t)(end - line) + 1 : (size_t)text.size - at;
        sc_hub_read_header(&reply, line, size);
    }
    sc_hub_metadata metadata = sc_hub_metadata_of(&reply, false);
    require(metadata.size >= -1 && reply.first_byte >= -1 && reply.retry_after >= -1 &&
                reply.rate_limit_reset >= -1,
            "a number is negative");
    if (!sc_hub_is_complete(&metadata)) return;
    require_inside(metadata.commit);
    require_inside(metadata.etag);
    require(strlen(metadata.commit) == 40 &&
                (strlen(metadata.etag) == 40 || strlen(metadata.etag) == 64),
            "a hash has the wrong length");
}

/* The links make the one folder serve as trees/ and refs/. */
static scull_status read_as_cache(const fuzz_case *c) {
    sc_hub_cache cache = {sc_host_of(c->context), .repo = sc_path_format("%s", c->folder)};
    require(!symlink(".", sc_path_join(c->folder, "trees").chars) &&
                !symlink(".", sc_path_join(c->folder, "refs").chars),
            "cannot make the links");
    char commit[SC_HUB_COMMIT_DIGITS + 1];
    SC_TRY(sc_hub_read_ref(&cache, "index.json", commit));
    if (*commit) require_inside(commit);
    return sc_hub_look_up(&cache, "index", "config.json", &(sc_hub_presence){0});
}

scull_status fuzz_hub(const fuzz_case *c) {
    read_name(c->parts[0]);
    read_headers(c->parts[1]);
    sc_path index = file_of_part(c, 2, "index.json");
    SC_TRY(read_as_cache(c));
    sc_region region = {.host = sc_host_of(c->context)};
    const char **shards;
    int64_t count;
    scull_status status = sc_hub_read_shards(&region, index.chars, &shards, &count);
    for (int64_t i = 0; !status && i < count; i++) {
        require_inside(shards[i]);
        require(!i || strcmp(shards[i - 1], shards[i]) < 0, "a shard is listed twice");
    }
    sc_region_free(&region);
    return status;
}
