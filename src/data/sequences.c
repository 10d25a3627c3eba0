/* sequences.c: JSON Lines or plain text, through a tokenizer, as items of varying length. The first
 * feed has every item's tokens, one after another, and the second where each item starts. */
#include "data/dataset.h"

#include "base/dtype.h"
#include "data/records.h"
#include "data/utf8_file.h"
#include "formats/json.h"

#include <string.h>

enum { LENGTH_STEP = 8 }; /* between the lengths that a bucket may have */

typedef struct reading {
    const scull_host *host;
    const sc_data_request *request;
    sc_dataset *data;
    sc_writer tokens, starts;
    int64_t *lengths; /* [steps]: how many items need each multiple of LENGTH_STEP */
    int64_t steps;
    sc_dialogue dialogue;
} reading;

static void put_start(reading *r) {
    sc_writer_put(&r->starts, &(int64_t){r->tokens.size / (int64_t)sizeof(uint32_t)},
                  sizeof(int64_t));
}

/* The model sees all but an item's last token, and predicts all but its first. */
static void add_item(reading *r, const uint32_t *tokens, int64_t count) {
    sc_writer_put(&r->tokens, tokens, count * (int64_t)sizeof *tokens);
    put_start(r);
    r->lengths[sc_ceil_div(count - 1, LENGTH_STEP)]++;
    r->data->rows++;
}

/* A conversation is one item, cut to the context. A text is as many as it takes. */
static scull_status add_dialogue(reading *r) {
    sc_dialogue *d = &r->dialogue;
    sc_sequences *facts = &r->data->sequences;
    int64_t context = r->request->context, count = sc_min(d->count, context + 1);
    SC_TRY(d->status);
    for (int64_t at = 0; !d->has_turns && at + 1 < d->count; at += context)
        add_item(r, d->tokens + at, sc_min(d->count - at, context + 1));
    if (d->has_turns) {
        while (count > 1 && !(d->tokens[count - 1] & SC_COUNTED_TOKEN)) count--;
        if (count > 1) add_item(r, d->tokens, count);
        facts->dropped += count == 1;
        facts->truncated += count > 1 && count < d->count;
        facts->has_chats = true;
    }
    sc_dialogue_clear(d);
    return r->tokens.status ? r->tokens.status : r->starts.status;
}

/* ---- JSON ---- */

static const char *past(const char *at, const char *end, const char *characters) {
    while (at < end && strchr(characters, *at)) at++;
    return at;
}

/* Values may lie on lines of their own, over several, or in one list. Files that were joined leave
 * their byte-order marks between them. */
static const char *next_value(const char *at, const char *end) {
    for (;; at += 3) {
        at = past(at, end, " \t\n,[]");
        if (end - at < 3 || memcmp(at, "\xEF\xBB\xBF", 3) != 0) return at;
    }
}

static scull_status sniff(const reading *r, const char *at, const char *end, bool *is_json,
                          bool *begins_with_chat) {
    const char *path = r->request->path;
    json_error_t error;
    json_t *first;
    at = past(at, end, " \t\n[");
    SC_TRY(sc_json_load_first(r->host, at, end - at, &error, &first));
    *is_json = json_is_object(first) || (end - at > 1 && at[0] == '{' && at[1] == '"') ||
               sc_path_ends_with(path, ".jsonl") || sc_path_ends_with(path, ".json");
    *begins_with_chat = sc_is_chat(first);
    json_decref(first);
    return SCULL_OK;
}

static scull_status unparsed(const reading *r, const json_error_t *error) {
    if (json_error_code(error) == json_error_null_character)
        return sc_fail(r->host, SCULL_ERR_DATA, "it has \\u0000, which no text has; remove that");
    return sc_fail(r->host, SCULL_ERR_DATA, "it is not JSON: %s", error->text);
}

static scull_status read_records(reading *r, const char *start, const char *end) {
    for (const char *at = next_value(start, end); at < end; at = next_value(at, end)) {
        json_error_t error;
        json_t *record;
        SC_TRY(sc_json_load_first(r->host, at, end - at, &error, &record));
        scull_status status = record ? sc_add_record(&r->dialogue, record) : unparsed(r, &error);
        json_decref(record);
        if (status == SCULL_ERR_DATA)
            return sc_fail(r->host, status, "%s: line %" PRId64 ": %s", r->request->path,
                           sc_line_at(start, at), r->host->message);
        SC_TRY(status ? status : add_dialogue(r));
        at += error.position;
    }
    return SCULL_OK;
}

/* ---- Buckets ---- */

/* The padded length of all items together, in steps, with buckets at the steps that are marked. */
static int64_t padded_total(const reading *r, const bool *is_bucket) {
    int64_t total = 0;
    for (int64_t step = r->steps - 1, bucket = step; step > 0; step--) {
        if (is_bucket[step]) bucket = step;
        total += bucket * r->lengths[step];
    }
    return total;
}

/* Each bucket costs a plan. After the longest, each is the one that saves most, if that is 2%. */
static scull_status choose_buckets(reading *r) {
    bool *is_bucket = sc_region_alloc(&r->data->store.region, (size_t)r->steps, sizeof *is_bucket);
    if (!is_bucket) return SCULL_ERR_MEMORY;
    while (!r->request->has_fixed_length && !r->lengths[r->steps - 1]) r->steps--;
    is_bucket[r->steps - 1] = true;
    for (int count = 1; count < SC_MOST_BUCKETS && !r->request->has_fixed_length; count++) {
        int64_t least = padded_total(r, is_bucket) * 49 / 50, best = 0;
        for (int64_t step = 1; step < r->steps; step++) {
            if (is_bucket[step] || !r->lengths[step]) continue;
            is_bucket[step] = true;
            int64_t total = padded_total(r, is_bucket);
            is_bucket[step] = false;
            if (total < least) least = total, best = step;
        }
        is_bucket[best] = true;
    }
    sc_sequences *facts = &r->data->sequences;
    for (int64_t step = 1; step < r->steps; step++)
        if (is_bucket[step])
            facts->buckets[facts->bucket_count++] = sc_min(step * LENGTH_STEP, r->request->context);
    return SCULL_OK;
}

/* ---- The whole ---- */

static scull_status read_items(reading *r, sc_blob text) {
    const char *path = r->request->path, *end = text.data + text.size;
    put_start(r);
    bool begins_with_chat, has_records;
    SC_TRY(sniff(r, text.data, end, &has_records, &begins_with_chat));
    if (r->request->settle_chat)
        SC_TRY(r->request->settle_chat(r->request->user, begins_with_chat));
    if (has_records) {
        SC_TRY(read_records(r, text.data, end));
    } else {
        sc_dialogue_add_text(&r->dialogue, text.data, text.size);
        SC_TRY(add_dialogue(r));
    }
    if (r->data->rows) return choose_buckets(r);
    if (!r->data->sequences.dropped)
        return sc_fail(r->host, SCULL_ERR_DATA, "%s: it has no text to learn from", path);
    return sc_fail(r->host, SCULL_ERR_DATA,
                   "%s: every prompt is longer than the %" PRId64 " tokens of --context; raise it",
                   path, r->request->context);
}

static scull_status add_feed(reading *r, sc_writer *spool, scull_dtype dtype, sc_field field) {
    sc_blob bytes;
    SC_TRY(sc_arrays_finish_spool(&r->data->store, spool, &bytes));
    scull_operand layout = sc_dense(dtype, 1, &(int64_t){bytes.size / sc_dtype_bytes(dtype)});
    sc_dataset_add_feed(r->data, field,
                        (sc_array){field.name, sc_element_of(dtype), layout, bytes.data}, 1);
    return SCULL_OK;
}

scull_status sc_open_sequences(sc_dataset *data, const sc_data_request *request,
                               sc_schema *schema) {
    const scull_host *host = schema->region.host;
    reading r = {host, request, data, .steps = sc_ceil_div(request->context, LENGTH_STEP) + 1,
                 .dialogue = {request->chat, .pending.host = host}};
    sc_blob text;
    r.lengths = sc_region_alloc(&data->store.region, (size_t)r.steps, sizeof *r.lengths);
    if (!r.lengths) return SCULL_ERR_MEMORY;
    SC_TRY(sc_read_as_utf8(host, request->path, request->table.encoding, &text));
    sc_writer_spool(&r.tokens, host, SC_TEXT_IN_MEMORY);
    sc_writer_spool(&r.starts, host, SC_TEXT_IN_MEMORY);
    scull_status status = read_items(&r, text);
    if (!status)
        sc_schema_set_sequences(schema, sc_longest_bucket(data),
                                scull_tokenizer_size(request->chat->tokenizer));
    if (!status) status = add_feed(&r, &r.tokens, SCULL_I32, schema->inputs[0]);
    if (!status) status = add_feed(&r, &r.starts, SCULL_I64, schema->target);
    sc_writer_close(&r.tokens);
    sc_writer_close(&r.starts);
    sc_dialogue_clear(&r.dialogue);
    sc_blob_free(host, &text);
    return status;
}

/* The row's tokens, and how many of them the model sees. */
static const uint32_t *tokens_of(const sc_dataset *data, int64_t row, int64_t *length) {
    const int64_t *starts = (const void *)data->feeds[1].array.data;
    *length = starts[row + 1] - starts[row] - 1;
    return (const uint32_t *)(const void *)data->feeds[0].array.data + starts[row];
}

int sc_bucket_of(const sc_dataset *data, int64_t row) {
    int64_t length;
    int bucket = 0;
    tokens_of(data, row, &length);
    while (data->sequences.buckets[bucket] < length) bucket++;
    return bucket;
}

/* Attention is causal, so the padding changes nothing before it, and needs no mask. */
void sc_read_sequence(const sc_dataset *data, int64_t row, int64_t padded, int64_t *ids,
                      int64_t *labels) {
    int64_t length;
    const uint32_t *tokens = tokens_of(data, row, &length);
    for (int64_t i = 0; i < padded; i++) {
        uint32_t next = i < length ? tokens[i + 1] : 0;
        ids[i] = tokens[sc_min(i, length)] & ~SC_COUNTED_TOKEN;
        labels[i] =
            next & SC_COUNTED_TOKEN ? (int64_t)(next ^ SC_COUNTED_TOKEN) : SCULL_IGNORED_LABEL;
    }
}
