/* keys.h: typed values from the JSON files of a Hugging Face folder. A reader keeps its first
 * error, and after one gives values that are in range, so that calls need no checks. */
#ifndef SC_HF_KEYS_H
#define SC_HF_KEYS_H

#include "formats/json.h"

typedef struct sc_hf_keys {
    const scull_host *host;
    const char *path; /* for messages */
    scull_status status;
    json_t *given;
    /* Optional. Only the keys of this object are read, and it has their values if `given` has not.
     */
    json_t *defaults;
    const char *renamed; /* optional: "key=its name in this file,..." */
} sc_hf_keys;

/* Sets `given` to the file's object, which the caller releases. Needs `host` and `path`. */
scull_status sc_hf_read_keys(sc_hf_keys *keys);
/* An error if that is a stub of Git LFS, and not the file itself. */
scull_status sc_hf_refuse_pointer(const scull_host *host, const char *path, const char *bytes,
                                  int64_t size);

/* The message is "PATH: 'KEY' ", and then this. */
void sc_hf_refuse(sc_hf_keys *keys, scull_status status, const char *key, const char *format, ...)
    SC_PRINTF(4, 5);

/* NULL if it is missing or null. The next three then give `otherwise`, which must be in range. */
json_t *sc_hf_value(const sc_hf_keys *keys, const char *key);
bool sc_hf_flag(sc_hf_keys *keys, const char *key, bool otherwise);
int64_t sc_hf_integer(sc_hf_keys *keys, const char *key, int64_t otherwise, int64_t least,
                      int64_t most);
double sc_hf_real(sc_hf_keys *keys, const char *key, double otherwise, double least, double most);
/* The place of its string in `choices`, such as "a|b|c". */
int sc_hf_choice(sc_hf_keys *keys, const char *key, int otherwise, const char *choices);
/* NULL, or a list of just that length. */
json_t *sc_hf_list(sc_hf_keys *keys, const char *key, int64_t length);

/* Whether it is null, false, 0 or empty. */
bool sc_hf_is_off(const json_t *value);
/* Whether one of the shell patterns, which have '|' between them, matches. They may be NULL. */
bool sc_hf_matches(const char *patterns, const char *name);
/* Refuses the first given key that is not null, not among the defaults, and matches neither
 * `known` nor, if it is off, `known_if_off`. */
void sc_hf_refuse_other_keys(sc_hf_keys *keys, const char *known, const char *known_if_off);

#endif
