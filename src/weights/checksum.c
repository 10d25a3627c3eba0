#include "weights/checksum.h"

#include "base/input_file.h"
#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { STRIDE = 4 << 20 };     /* bytes of a mapped file that are in memory at a time */
enum { PART_BYTES = 1 << 18 }; /* that are read at a time */

XXH3_state_t *sc_new_checksum(const scull_host *host) {
    XXH3_state_t *state = XXH3_createState();
    if (state)
        XXH3_64bits_reset(state);
    else
        sc_set_message(host, "out of memory for a checksum");
    return state;
}

scull_status sc_checksum_of_blob(const scull_host *host, sc_blob blob, sc_writer *copy,
                                 uint64_t *sum) {
    XXH3_state_t *state = sc_new_checksum(host);
    if (!state) return SCULL_ERR_MEMORY;
    for (int64_t at = 0; at < blob.size; at += STRIDE) {
        int64_t size = sc_min(STRIDE, blob.size - at);
        XXH3_64bits_update(state, blob.data + at, (size_t)size);
        if (copy) sc_writer_put(copy, blob.data + at, size);
        sc_blob_evict(blob);
    }
    *sum = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return SCULL_OK;
}

static scull_status checksum_of_source(const scull_host *host, const sc_input_file *source,
                                       int64_t end, sc_writer *copy, char *part, uint64_t *sum) {
    XXH3_state_t *state = sc_new_checksum(host);
    if (!state) return SCULL_ERR_MEMORY;
    scull_status status = SCULL_OK;
    for (int64_t at = 0; at < end; at += PART_BYTES) {
        int64_t size = sc_min(PART_BYTES, end - at);
        if ((status = sc_input_file_read(host, source, at, size, part))) break;
        XXH3_64bits_update(state, part, (size_t)size);
        if (copy) sc_writer_put(copy, part, size);
    }
    *sum = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return status ? status : sc_input_file_check(host, source);
}

scull_status sc_checksum_of_start(const scull_host *host, const sc_input_file *source, int64_t end,
                                  sc_writer *copy, uint64_t *sum) {
    char *part = sc_alloc_raw(host, (size_t)sc_min(PART_BYTES, end), 1);
    scull_status status =
        part ? checksum_of_source(host, source, end, copy, part, sum) : SCULL_ERR_MEMORY;
    sc_free(host, part);
    return status;
}

scull_status sc_checksum_of_file(const scull_host *host, const char *path, sc_writer *copy,
                                 uint64_t *sum) {
    sc_input_file source;
    SC_TRY(sc_input_file_open(host, path, &source));
    scull_status status = sc_checksum_of_start(host, &source, source.size, copy, sum);
    sc_input_file_close(&source);
    return status;
}

uint64_t sc_checksum_of_json(json_t *json, const char *left_out) {
    if (json_is_string(json)) return XXH3_64bits(json_string_value(json), json_string_length(json));
    if (json_is_number(json)) {
        double number = json_number_value(json) + 0; /* -0 + 0 is 0 */
        return XXH3_64bits(&number, sizeof number);
    }
    uint64_t sum = json_is_true(json);
    for (size_t i = 0; i < json_array_size(json); i++) {
        uint64_t item = sc_checksum_of_json(json_array_get(json, i), NULL);
        sum = XXH3_64bits_withSeed(&item, sizeof item, sum);
    }
    const char *key;
    json_t *value;
    json_object_foreach(json, key, value) {
        if (!left_out || strcmp(key, left_out) != 0)
            sum += XXH3_64bits_withSeed(key, strlen(key), sc_checksum_of_json(value, NULL));
    }
    return sum;
}

sc_checksum_text sc_text_of_checksum(uint64_t sum) {
    sc_checksum_text text;
    snprintf(text.chars, sizeof text.chars, "%016" PRIx64, sum);
    return text;
}
