#include "formats/json.h"

#include "base/shape.h"

#include <errno.h>
#include <math.h>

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
    bool ran_out;
} source;

/* A byte at a time, since errno is the one trace of a failed allocation, and Jansson clears it.
 * It would go on with a byte missing from its token. */
static size_t next_byte(void *buffer, size_t room, void *user) {
    source *s = user;
    (void)room;
    s->ran_out |= errno == ENOMEM;
    if (s->ran_out || s->at == s->end) return 0;
    *(char *)buffer = *s->at++;
    return 1;
}

scull_status sc_json_load(const scull_host *host, const char *text, int64_t size, size_t flags,
                          json_error_t *error, json_t **json) {
    /* An allocation that succeeds can set errno too, as the heap grows. That does not repeat. */
    for (int tries = 0; tries < 2; tries++) {
        source s = {text, size ? text + size : text, false};
        errno = 0;
        *json = json_load_callback(next_byte, &s, flags, error);
        if (*json || (!s.ran_out && errno != ENOMEM)) return SCULL_OK;
    }
    return sc_json_out_of_memory(host);
}

char *sc_json_dump(const scull_host *host, const json_t *json, size_t flags) {
    size_t size = json ? json_dumpb(json, NULL, 0, flags) : 0;
    char *text = size ? sc_alloc(host, size + 1, 1) : NULL;
    if (text && json_dumpb(json, text, size, flags) == size) return text;
    sc_free(host, text);
    (void)sc_json_out_of_memory(host);
    return NULL;
}
