#include "formats/json.h"

#include "base/float_mode.h"
#include "base/list.h"
#include "base/shape.h"

#include <errno.h>
#include <limits.h>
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

typedef struct survey {
    int64_t values;  /* each takes up to 250 bytes of memory, for 3 of text */
    int64_t longest; /* no token has more bytes */
} survey;

static survey survey_of(const char *at, const char *end, bool stops_after_one_value) {
    survey s = {0};
    bool is_in_string = false, is_escaped = false;
    for (int64_t depth = 0, run = 0; at < end; at++) {
        s.longest = sc_max(s.longest, ++run);
        is_in_string ^= *at == '"' && !is_escaped;
        is_escaped = *at == '\\' && !is_escaped;
        if (is_in_string) continue;
        bool opens = *at == '[' || *at == '{', closes = *at == ']' || *at == '}';
        s.values += opens || *at == ',';
        depth += opens - closes;
        if (opens || closes || *at == ',') run = 0;
        if (!depth && stops_after_one_value) break;
    }
    return s;
}

/* Jansson 2.14 goes on when its token buffer cannot grow. If the byte that it drops ends a token,
 * it overruns the heap or aborts. So we slip in a first member, a string of spaces that is longer
 * than any other token, and look at errno before that ends. The buffer then never grows again. */
enum { OPENING, QUOTE, SPACES, MEMBERS_END, REST, PIECES };

typedef struct source {
    struct {
        const char *at; /* NULL for spaces */
        int64_t size;
    } pieces[PIECES];
    int next;
    bool ran_out;
} source;

static size_t read_piece(void *buffer, size_t capacity, void *user) {
    source *s = user;
    while (s->next < PIECES && !s->pieces[s->next].size) s->next++;
    s->ran_out |= s->next == MEMBERS_END && errno == ENOMEM;
    if (s->ran_out || s->next == PIECES) return 0;
    size_t size = (size_t)sc_min(s->pieces[s->next].size, (int64_t)capacity);
    s->pieces[s->next].size -= (int64_t)size;
    if (s->next == SPACES) {
        memset(buffer, ' ', size);
    } else {
        memcpy(buffer, s->pieces[s->next].at, size);
        s->pieces[s->next].at += size;
    }
    return size;
}

static const char *past_blanks(const char *at, const char *end) {
    while (at < end && *at && strchr(" \t\r\n", *at)) at++;
    return at;
}

static source with_long_member(const char *text, const char *opener, const char *end,
                               int64_t longest) {
    const char *first = past_blanks(opener + 1, end);
    const char *ending = *opener == '{' ? "\":0," : "\",";
    bool needs_no_comma = first == end || *first == '}' || *first == ']';
    /* 4 for a character read ahead. The buffer grows at powers of two, so the length is odd. */
    return (source){.pieces = {[OPENING] = {text, opener + 1 - text},
                               [QUOTE] = {"\"", 1},
                               [SPACES] = {NULL, (longest + 4) | 1},
                               [MEMBERS_END] = {ending, (int64_t)strlen(ending) - needs_no_comma},
                               [REST] = {opener + 1, end - opener - 1}}};
}

static void remove_first_member(json_t *json) {
    if (json_is_array(json))
        json_array_remove(json, 0);
    else
        json_object_del(json, json_object_iter_key(json_object_iter(json)));
}

SC_PRINTF(2, 3) static scull_status refuse(json_error_t *error, const char *format, ...) {
    if (!error) return SCULL_OK;
    *error = (json_error_t){.line = 1};
    va_list args;
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
    return SCULL_OK;
}

scull_status sc_json_load(const scull_host *host, const char *text, int64_t size, size_t flags,
                          json_error_t *error, json_t **json) {
    SC_USE_OUR_FLOAT_MODE();
    *json = NULL;
    const char *end = size ? text + size : text, *opener = past_blanks(text, end);
    if (opener == end || (*opener != '{' && *opener != '['))
        return refuse(error, "it does not begin with '{' or '['");
    survey seen = survey_of(opener, end, flags & JSON_DISABLE_EOF_CHECK);
    if (seen.values > SC_MOST_JSON_VALUES && !(flags & SC_JSON_ANY_SIZE))
        return refuse(error, "it has more than %d values", SC_MOST_JSON_VALUES);
    /* An allocation that succeeds can set errno too, as the heap grows. That does not repeat. */
    for (int tries = 0; tries < 2; tries++) {
        source s = with_long_member(text, opener, end, seen.longest);
        int64_t added = s.pieces[QUOTE].size + s.pieces[SPACES].size + s.pieces[MEMBERS_END].size;
        errno = 0;
        *json = json_load_callback(read_piece, &s, flags & ~SC_JSON_ANY_SIZE, error);
        if (*json) remove_first_member(*json);
        if (*json && error) error->position = (int)((unsigned)error->position - (unsigned)added);
        if (*json || (!s.ran_out && errno != ENOMEM)) return SCULL_OK;
    }
    return sc_json_out_of_memory(host);
}

typedef struct mending {
    char *to; /* NULL to measure */
    int64_t read, written;
    bool has_changed;
} mending;

static void put_mended(mending *m, const char *text, int64_t size) {
    if (m->to) memcpy(m->to + m->written, text, (size_t)size);
    m->written += size;
}

static bool is_word(const char *text, int64_t size, const char *word) {
    return (size_t)size == strlen(word) && !memcmp(text, word, (size_t)size);
}

/* What lies between two marks outside strings, such as a number. */
static void mend_word(mending *m, const char *word, int64_t size) {
    enum { SAFE_DIGITS = 18 };
    int64_t sign = *word == '-', end = sign;
    while (end < size && word[end] >= '0' && word[end] <= '9') end++;
    bool is_huge = end == size && size - sign > SAFE_DIGITS;
    bool is_null = is_word(word, size, "NaN") || is_word(word + sign, size - sign, "Infinity");
    put_mended(m, "\"", is_huge);
    put_mended(m, is_null ? "null" : word, is_null ? 4 : size);
    put_mended(m, "\"", is_huge);
    m->has_changed |= is_huge || is_null;
}

/* False if the first value never ends. */
static bool mend(mending *m, const char *text, int64_t size) {
    for (int64_t depth = 0; m->read < size;) {
        const char *at = text + m->read;
        int64_t length = 0, left = size - m->read;
        while (length < left && !strchr(" \t\r\n,:[]{}\"", at[length])) length++;
        if (length) {
            mend_word(m, at, length);
        } else {
            length = 1;
            while (*at == '"' && length < left && at[length] != '"')
                length += 1 + (at[length] == '\\');
            length = sc_min(length + (*at == '"'), left);
            put_mended(m, at, length);
        }
        m->read += length;
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        if (!depth) return true;
    }
    return false;
}

scull_status sc_json_load_first(const scull_host *host, const char *text, int64_t size,
                                json_error_t *error, json_t **json) {
    size = sc_min(size, INT_MAX);
    SC_TRY(sc_json_load(host, text, size, JSON_DISABLE_EOF_CHECK, error, json));
    mending m = {0};
    if (*json || !mend(&m, text, size) || !m.has_changed) return SCULL_OK;
    m = (mending){.to = sc_alloc_raw(host, (size_t)m.written, 1)};
    if (!m.to) return SCULL_ERR_MEMORY;
    mend(&m, text, size);
    scull_status status = sc_json_load(host, m.to, m.written, 0, error, json);
    error->position = (int)m.read;
    sc_free(host, m.to);
    return status;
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

/* ---- Copying ---- */

static const char *past_string(const char *quote) {
    const char *at = quote + 1;
    while (*at != '"') at += 1 + (*at == '\\');
    return at + 1;
}

/* Where the comma or the brace after it is. */
static const char *end_of_member(const char *at) {
    for (int64_t depth = 0; depth || (*at != ',' && *at != '}');) {
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        at = *at == '"' ? past_string(at) : at + 1;
    }
    return at;
}

/* No string has a line's end in it. */
static void add_on_one_line(sc_text *to, const char *at, const char *end) {
    while (at < end) {
        const char *stop = at;
        while (stop < end && *stop != '\n' && *stop != '\r') stop++;
        sc_text_add(to, "%.*s", (int)(stop - at), at);
        at = past_blanks(stop, end);
    }
}

void sc_json_copy_members(sc_text *to, const char *object, int64_t size, const char *left_out) {
    const char *last = object + size - 1;
    for (const char *at = object; at < last && (at = past_blanks(at + 1, last)) < last;) {
        const char *end = end_of_member(at);
        char key[32];
        snprintf(key, sizeof key, "%.*s", (int)(past_string(at) - at - 2), at + 1);
        if (sc_index_in(left_out, key) < 0) {
            add_on_one_line(to, at, end);
            sc_text_add(to, ", ");
        }
        at = end;
    }
}
