#include "sources/hf/hub_names.h"

#include "formats/json.h"
#include "formats/quote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
enum { LONGEST_WORD = 96, LARGEST_INDEX = 64 << 20, MOST_SHARDS = 4096 };

bool sc_is_hex(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

bool sc_is_plain_path(const char *text) {
    if (strlen(text) >= SC_HUB_PATH_SIZE) return false;
    for (;; text++) {
        size_t length = strspn(text, WORD "+=,");
        if (!length || *text == '.') return false;
        text += length;
        if (*text != '/') return !*text;
    }
}

/* Takes an ORG or a NAME off the text, by the Hub's rules. */
static bool skip_word(const char **text) {
    const char *word = *text;
    size_t length = strspn(word, WORD);
    *text += length;
    return length && length <= LONGEST_WORD && !strchr(".-", word[0]) &&
           !strchr(".-", word[length - 1]);
}

bool sc_hub_parse_name(const char *text, sc_hub_name *name) {
    const char *end = text;
    if (!skip_word(&end) || *end++ != '/' || !skip_word(&end)) return false;
    if (*end && (*end != '@' || !sc_is_plain_path(end + 1))) return false;
    snprintf(name->repo, sizeof name->repo, "%.*s", (int)(end - text), text);
    snprintf(name->revision, sizeof name->revision, "%s", *end ? end + 1 : "main");
    /* In the cache, "--" stands for the slash. */
    return !strstr(name->repo, "--") && !strstr(name->repo, "..");
}

bool sc_is_hub_name(const char *model) {
    static const char *const endings[] = {".onnx", ".gguf", ".safetensors"};
    for (int i = 0; i < SC_COUNT(endings); i++)
        if (sc_path_ends_with(model, endings[i])) return false;
    return sc_hub_parse_name(model, &(sc_hub_name){0});
}

sc_path sc_hub_name_within(const char *text) {
    const char *scheme = strstr(text, "://"), *start = scheme ? scheme + 3 : text;
    bool has_host =
        !strncmp(text, "http", 4) ? scheme != NULL : !strncmp(text, "huggingface.co/", 15);
    if (has_host) start += strcspn(start, "/") + (strchr(start, '/') != NULL);
    const char *end = start;
    bool is_name =
        skip_word(&end) && *end++ == '/' && skip_word(&end) && (start != text || !strcmp(end, "/"));
    return sc_path_format("%.*s", is_name ? (int)(end - start) : 0, start);
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static scull_status list_shards(sc_region *region, const char *path, json_t *map,
                                const char ***shards, int64_t *count) {
    const scull_host *host = region->host;
    if (!json_object_size(map))
        return sc_fail(host, SCULL_ERR_DATA, "%s: it is not JSON with a weight_map of tensors",
                       path);
    const char **names = *shards = sc_region_alloc(region, json_object_size(map), sizeof *names);
    if (!names) return SCULL_ERR_MEMORY;
    size_t tensors = 0;
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || !sc_is_plain_path(name) || !sc_path_ends_with(name, ".safetensors"))
            return sc_fail(host, SCULL_ERR_DATA,
                           "%s: it names the shard '%s', but a shard must be a .safetensors file "
                           "within the model's folder",
                           path, sc_printable_of(name ? name : "").chars);
        names[tensors++] = name;
    }
    qsort(names, tensors, sizeof *names, by_name);
    for (size_t i = 0; i < tensors; i++) {
        if (*count && !strcmp(names[i], names[*count - 1])) continue;
        if (*count == MOST_SHARDS)
            return sc_fail(host, SCULL_ERR_DATA, "%s: it names more than %d shards", path,
                           MOST_SHARDS);
        const char *copy = sc_region_format(region, "%s", names[i]);
        if (!copy) return SCULL_ERR_MEMORY;
        names[(*count)++] = copy;
    }
    return SCULL_OK;
}

scull_status sc_hub_read_shards(sc_region *region, const char *index_path, const char ***shards,
                                int64_t *count) {
    const scull_host *host = region->host;
    sc_blob text;
    json_t *index = NULL;
    *count = 0;
    if (sc_file_size(host, index_path) > LARGEST_INDEX)
        return sc_fail(host, SCULL_ERR_DATA, "%s: an index may have at most %d MiB", index_path,
                       LARGEST_INDEX >> 20);
    SC_TRY(sc_map_file(host, index_path, &text));
    scull_status status = sc_json_load(host, text.data, text.size, 0, NULL, &index);
    sc_blob_free(host, &text);
    if (!status)
        status =
            list_shards(region, index_path, json_object_get(index, "weight_map"), shards, count);
    json_decref(index);
    return status;
}
