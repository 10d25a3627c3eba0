/* checksum.h: XXH3-64 of a file's bytes, in little memory, or of JSON, and as a run's files spell
 * it. */
#ifndef SC_CHECKSUM_H
#define SC_CHECKSUM_H

#include "base/input_file.h"

#include <jansson.h>
#include <xxhash.h>

/* Ready for XXH3_64bits_update; XXH3_freeState frees it. NULL, with the message set, when there is
 * no memory. */
XXH3_state_t *sc_new_checksum(const scull_host *host);

/* The bytes also go to `copy`, unless that is NULL. */
scull_status sc_checksum_of_blob(const scull_host *host, sc_blob blob, sc_writer *copy,
                                 uint64_t *sum);
scull_status sc_checksum_of_file(const scull_host *host, const char *path, sc_writer *copy,
                                 uint64_t *sum);
/* Of its bytes before `end`. */
scull_status sc_checksum_of_start(const scull_host *host, const sc_input_file *source, int64_t end,
                                  sc_writer *copy, uint64_t *sum);

/* Of what it says, however that is spelt, spaced and ordered; docs/reference/formats.md has the
 * rule. An object's own member called `left_out` does not count. */
uint64_t sc_checksum_of_json(json_t *json, const char *left_out);

typedef struct sc_checksum_text {
    char chars[17]; /* hexadecimal */
} sc_checksum_text;
sc_checksum_text sc_text_of_checksum(uint64_t sum);

#endif
