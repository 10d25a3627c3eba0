#include "sources/hf/keys.h"

#include "base/list.h"
#include "base/number.h"
#include "base/os.h"
#include "formats/quote.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LARGEST_FILE = 16 << 20 };

scull_status sc_hf_refuse_pointer(const scull_host *host, const char *path, const char *bytes,
                                  int64_t size) {
    static const char start[] = "version https://git-lfs";
    if (size < (int64_t)strlen(start) || memcmp(bytes, start, strlen(start)) != 0) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: it is a Git LFS pointer, and not the file itself; run 'git lfs pull' in "
                   "that folder, or give the model's name on the Hub",
                   path);
}

scull_status sc_hf_read_keys(sc_hf_keys *keys) {
    sc_blob file;
    json_error_t error;
    keys->given = NULL;
    if (sc_file_size(keys->host, keys->path) > LARGEST_FILE)
        return sc_fail(keys->host, SCULL_ERR_DATA,
                       "%s: it is over %d MiB, which no model's is; download it again", keys->path,
                       LARGEST_FILE >> 20);
    SC_TRY(sc_map_file(keys->host, keys->path, &file));
    scull_status status = sc_hf_refuse_pointer(keys->host, keys->path, file.data, file.size);
    if (!status) status = sc_json_load(keys->host, file.data, file.size, 0, &error, &keys->given);
    sc_blob_free(keys->host, &file);
    if (status || json_is_object(keys->given)) return status;
    return sc_fail(keys->host, SCULL_ERR_DATA,
                   "%s: it is not a JSON object (%s); correct it, or download it again", keys->path,
                   keys->given ? "it is a list" : sc_printable_of(error.text).chars);
}

static sc_entry name_in_file(const sc_hf_keys *keys, const char *key) {
    sc_entry ours, name;
    const char *list = keys->renamed, *theirs;
    snprintf(name.chars, sizeof name.chars, "%s", key);
    while (sc_next_pair(&list, &ours, &theirs))
        if (!strcmp(ours.chars, key)) snprintf(name.chars, sizeof name.chars, "%s", theirs);
    return name;
}

void sc_hf_refuse(sc_hf_keys *keys, scull_status status, const char *key, const char *format, ...) {
    if (keys->status) return;
    char text[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    keys->status = sc_fail(keys->host, status, "%s: '%s' %s", keys->path,
                           sc_printable_of(name_in_file(keys, key).chars).chars, text);
}

json_t *sc_hf_value(const sc_hf_keys *keys, const char *key) {
    sc_entry name = name_in_file(keys, key);
    json_t *value = json_object_get(keys->given, name.chars);
    json_t *by_default = json_object_get(keys->defaults, name.chars);
    if (!value || (keys->defaults && !by_default)) value = by_default;
    return json_is_null(value) ? NULL : value;
}

bool sc_hf_flag(sc_hf_keys *keys, const char *key, bool otherwise) {
    const json_t *value = sc_hf_value(keys, key);
    if (value && !json_is_boolean(value))
        sc_hf_refuse(keys, SCULL_ERR_DATA, key, "must be true or false");
    return value ? json_is_true(value) : otherwise;
}

int64_t sc_hf_integer(sc_hf_keys *keys, const char *key, int64_t otherwise, int64_t least,
                      int64_t most) {
    const json_t *value = sc_hf_value(keys, key);
    int64_t number = value ? json_integer_value(value) : otherwise;
    if ((!value || json_is_integer(value)) && number >= least && number <= most) return number;
    sc_hf_refuse(keys, SCULL_ERR_DATA, key, "must be a whole number from %" PRId64 " to %" PRId64,
                 least, most);
    return least;
}

double sc_hf_real(sc_hf_keys *keys, const char *key, double otherwise, double least, double most) {
    const json_t *value = sc_hf_value(keys, key);
    double number = value ? json_number_value(value) : otherwise;
    if ((!value || json_is_number(value)) && number >= least && number <= most) return number;
    sc_hf_refuse(keys, SCULL_ERR_DATA, key, "must be a number from %s to %s",
                 sc_exact_text(least).chars, sc_exact_text(most).chars);
    return least;
}

int sc_hf_choice(sc_hf_keys *keys, const char *key, int otherwise, const char *choices) {
    const json_t *value = sc_hf_value(keys, key);
    int index = value ? sc_index_in(choices, json_string_value(value)) : otherwise;
    if (index >= 0) return index;
    sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, key, "is '%s', but Scull has only %s",
                 json_is_string(value) ? sc_printable_of(json_string_value(value)).chars : "",
                 choices);
    return 0;
}

json_t *sc_hf_list(sc_hf_keys *keys, const char *key, int64_t length) {
    json_t *value = sc_hf_value(keys, key);
    if (!value || (json_is_array(value) && (int64_t)json_array_size(value) == length)) return value;
    sc_hf_refuse(keys, SCULL_ERR_DATA, key, "must be a list of %" PRId64 " values", length);
    return NULL;
}

bool sc_hf_is_off(const json_t *value) {
    return !value ||
           (!json_is_true(value) && json_number_value(value) == 0 && !json_string_length(value) &&
            !json_array_size(value) && !json_object_size(value));
}

bool sc_hf_matches(const char *patterns, const char *name) {
    for (sc_entry pattern; sc_next_entry(&patterns, '|', &pattern);)
        if (sc_glob_matches(pattern.chars, name)) return true;
    return false;
}

void sc_hf_refuse_other_keys(sc_hf_keys *keys, const char *known, const char *known_if_off) {
    const char *key;
    json_t *value;
    json_object_foreach(keys->given, key, value) {
        if (json_is_null(value) || json_object_get(keys->defaults, key) ||
            sc_hf_matches(known, key) || (sc_hf_is_off(value) && sc_hf_matches(known_if_off, key)))
            continue;
        if (!keys->status)
            keys->status =
                sc_fail(keys->host, SCULL_ERR_UNSUPPORTED,
                        "%s: Scull does not follow '%s', which may change what the model "
                        "computes; if it does not, remove it from a copy of the folder",
                        keys->path, sc_printable_of(key).chars);
        return;
    }
}
