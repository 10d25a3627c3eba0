#include "formats/json.h"

#include "base/float_mode.h"
#include "base/shape.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

json_t *sc_json_of_shape(const scull_operand *layout) {
    json_t *list = json_array();
    for (int32_t i = 0; i < layout->rank; i++) {
        if (!json_array_append_new(list, json_integer(layout->shape[i]))) continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

bool sc_shape_from_json(const json_t *list, scull_dtype dtype, scull_operand *layout) {
    int64_t shape[SCULL_MAX_RANK];
    size_t rank = json_array_size(list);
    if (!json_is_array(list) || rank > SCULL_MAX_RANK) return false;
    for (size_t i = 0; i < rank; i++) {
        shape[i] = json_integer_value(json_array_get(list, i));
        if (!json_is_integer(json_array_get(list, i)) || shape[i] < 0) return false;
    }
    *layout = sc_dense(dtype, (int32_t)rank, shape);
    return sc_size_is_sane(layout);
}

json_t *sc_json_of_real(double value) { return isfinite(value) ? json_real(value) : json_null(); }

typedef struct source {
    const char *at, *end;
    int64_t values_left; /* each takes up to 250 bytes of memory, for 3 of text */
    bool ran_out, is_in_string, is_escaped;
} source;

static void count_values(source *s, char c) {
    s->values_left -= !s->is_in_string && (c == ',' || c == '[' || c == '{');
    s->is_in_string ^= c == '"' && !s->is_escaped;
    s->is_escaped = c == '\\' && !s->is_escaped;
}

/* A byte at a time, since errno is the one trace of a failed allocation, and Jansson clears it.
 * It would go on with a byte missing from its token. */
static size_t next_byte(void *buffer, size_t room, void *user) {
    source *s = user;
    (void)room;
    s->ran_out |= errno == ENOMEM;
    if (s->ran_out || s->at == s->end || s->values_left < 0) return 0;
    count_values(s, *s->at);
    *(char *)buffer = *s->at++;
    return 1;
}

scull_status sc_json_load(const scull_host *host, const char *text, int64_t size, size_t flags,
                          json_error_t *error, json_t **json) {
    SC_USE_OUR_FLOAT_MODE();
    /* An allocation that succeeds can set errno too, as the heap grows. That does not repeat. */
    for (int tries = 0; tries < 2; tries++) {
        source s = {text, size ? text + size : text,
                    .values_left = flags & SC_JSON_ANY_SIZE ? INT64_MAX : SC_MOST_JSON_VALUES};
        errno = 0;
        *json = json_load_callback(next_byte, &s, flags & ~SC_JSON_ANY_SIZE, error);
        if (s.values_left < 0 && error)
            snprintf(error->text, sizeof error->text, "it has more than %d values",
                     SC_MOST_JSON_VALUES);
        if (*json || (!s.ran_out && errno != ENOMEM)) return SCULL_OK;
    }
    return sc_json_out_of_memory(host);
}

/* Jansson leaves DEL and the C1 controls as they are, and a terminal obeys some. With `to` NULL
 * this only measures. */
static size_t escape_controls(char *to, const char *text) {
    size_t size = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_c1 = at[0] == 0xc2 && at[1] < 0xa0, is_control = is_c1 || *at == 0x7f;
        at += is_c1;
        if (to) sprintf(to + size, is_control ? "\\u%04x" : "%c", *at);
        size += is_control ? strlen("\\u0000") : 1;
    }
    return size;
}

char *sc_json_dump(const scull_host *host, const json_t *json, size_t flags) {
    size_t size = json ? json_dumpb(json, NULL, 0, flags) : 0;
    char *text = size ? sc_alloc(host, size + 1, 1) : NULL;
    bool is_whole = text && json_dumpb(json, text, size, flags) == size;
    size_t escaped_size = is_whole ? escape_controls(NULL, text) : 0;
    if (is_whole && escaped_size == size) return text;
    char *escaped = is_whole ? sc_alloc(host, escaped_size + 1, 1) : NULL;
    if (escaped)
        escape_controls(escaped, text);
    else
        (void)sc_json_out_of_memory(host);
    sc_free(host, text);
    return escaped;
}
