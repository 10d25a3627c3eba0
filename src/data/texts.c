/* texts.c: records or plain text, through a tokenizer, as samples of varying length. The
 * first feature has every sample's tokens, one after another, and the second where each sample
 * starts. A preference is one sample of two such sequences, the chosen one first. */
#include "data/buckets.h"
#include "data/reader.h"

#include "base/dtype.h"
#include "data/first_records.h"
#include "data/long_text.h"
#include "data/packs.h"
#include "data/record_file.h"
#include "data/utf8_file.h"
#include "formats/array_files.h"
#include "formats/json.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>
#include <xxhash.h>

typedef struct encoder {
    const scull_host *host;
    const sc_data_request *request;
    sc_dataset *data;
    sc_writer tokens, starts;
    sc_length_counts counts;
    bool has_first_rules, has_whole_texts; /* the second: preferences with no prompt of their own */
    sc_token_exchange exchange;
    uint32_t *held; /* a preference's sequences, or the start of a long text's next window */
    int64_t held_count, capacity;
    bool has_chosen; /* of the preference in hand */
    int64_t ties;    /* preferences whose answers are the same */
} encoder;

static scull_status hold(encoder *r, const uint32_t *tokens, int64_t count) {
    if (!sc_reserve(r->host, &r->held, &r->capacity, r->held_count + count + 1, sizeof *tokens))
        return SCULL_ERR_MEMORY;
    memcpy(r->held + r->held_count, tokens, (size_t)count * sizeof *tokens);
    r->held_count += count;
    return SCULL_OK;
}

static scull_status status_of_spools(const encoder *r) {
    return r->tokens.status ? r->tokens.status : r->starts.status;
}

static void put_start(encoder *r) {
    sc_writer_put(&r->starts, &(int64_t){r->tokens.size / (int64_t)sizeof(uint32_t)},
                  sizeof(int64_t));
}

static void put_sequence(encoder *r, const uint32_t *tokens, int64_t count) {
    sc_writer_put(&r->tokens, tokens, count * (int64_t)sizeof *tokens);
    put_start(r);
}

static int64_t longest_sample(const sc_data_request *request) {
    return request->text.has_pairs ? SC_SIDES * request->sequence_length : request->sequence_length;
}

static void count_sample(encoder *r, sc_pack_shape size) {
    sc_lengths *all = &r->data->lengths;
    sc_count_length(&r->counts, sc_max(size.tokens, size.labels));
    r->data->samples++;
    all->tokens += size.tokens;
    all->labels += size.labels;
    all->most_labels = sc_max(all->most_labels, size.labels);
}

/* The model sees all but a sample's last token, and predicts all but its first. */
static void add_sample(encoder *r, const uint32_t *tokens, int64_t count) {
    int64_t labels = 0;
    for (int64_t i = 1; i < count; i++) labels += tokens[i] >= SC_COUNTED_TOKEN;
    put_sequence(r, tokens, count);
    count_sample(r, (sc_pack_shape){count - 1, labels});
}

/* The count of tokens up to the last one that is learnt; at most 1 if none is. */
static int64_t learnt_end(const uint32_t *tokens, int64_t count) {
    while (count > 1 && !(tokens[count - 1] & SC_COUNTED_TOKEN)) count--;
    return count;
}

/* A chat is one sample. One that is too long ends with the last learnt token that fits. */
static void add_chat(encoder *r, const uint32_t *tokens, int64_t count) {
    int64_t end = learnt_end(tokens, count), kept = sc_min(count, r->request->sequence_length + 1);
    if (kept < end) kept = learnt_end(tokens, kept);
    bool learns = kept > 1 && end > 1;
    if (learns) add_sample(r, tokens, kept);
    r->data->lengths.dropped += !learns;
    r->data->lengths.truncated += learns && kept < end;
    r->data->has_chats = true;
}

static scull_status take_record(void *user, sc_record_kind kind, const uint32_t *tokens,
                                int64_t count) {
    encoder *r = user;
    int64_t window = r->request->text.window;
    if (kind != SC_TEXT_RECORD) add_chat(r, tokens, count);
    for (int64_t at = 0; kind == SC_TEXT_RECORD && at + 1 < count; at += window)
        add_sample(r, tokens + at, sc_min(count - at, window + 1));
    return status_of_spools(r);
}

static scull_status add_record(void *user, json_t *record) {
    encoder *r = user;
    sc_chat *chat = r->request->text.chat;
    if (sc_is_own_turn(&r->exchange)) {
        sc_encoded_record e;
        SC_TRY(r->has_first_rules ? sc_encode_by_first_rules(chat, record, &e)
                                  : sc_encode_record(chat, record, false, &e));
        SC_TRY(sc_put_tokens(&r->exchange, e.kind, e.tokens, e.count));
    }
    return sc_end_record(&r->exchange);
}

/* ---- A file that is one text ---- */

/* Takes the whole windows. Each shares its last token with the next, so one is always left. */
static scull_status take_piece(void *user, sc_record_kind kind, const uint32_t *tokens,
                               int64_t count) {
    encoder *r = user;
    SC_TRY(hold(r, tokens, count));
    int64_t window = r->request->text.window, done = sc_max(r->held_count - 1, 0) / window * window;
    SC_TRY(take_record(r, kind, r->held, done + 1));
    memmove(r->held, r->held + done, (size_t)(r->held_count -= done) * sizeof *tokens);
    return SCULL_OK;
}

static scull_status add_long_text(encoder *r, sc_blob text) {
    uint32_t eos;
    SC_TRY(sc_encode_long_text(r->request->text.chat, text, &r->exchange, &eos));
    SC_TRY(sc_exchange_tokens(&r->exchange));
    if (!r->held_count || r->held[r->held_count - 1] != eos) SC_TRY(hold(r, &eos, 1));
    return take_record(r, SC_TEXT_RECORD, r->held, r->held_count);
}

/* ---- Preferences ---- */

/* Each answer is cut as a chat is. One that is left with no difference teaches nothing. */
static void add_pair(encoder *r, const uint32_t *const tokens[SC_SIDES],
                     const int64_t ends[SC_SIDES]) {
    int64_t lengths[SC_SIDES];
    bool is_cut = false;
    for (int i = 0; i < SC_SIDES; i++) {
        lengths[i] = learnt_end(tokens[i], sc_min(ends[i], r->request->sequence_length + 1)) - 1;
        is_cut |= lengths[i] + 1 < ends[i];
    }
    sc_pack_shape size = sc_size_of_pair(tokens, lengths);
    if (!size.labels || lengths[SC_CHOSEN] < 1 || lengths[SC_REJECTED] < 1) {
        ++*(is_cut ? &r->data->lengths.dropped : &r->ties);
        return;
    }
    for (int i = 0; i < SC_SIDES; i++) put_sequence(r, tokens[i], lengths[i] + 1);
    count_sample(r, size);
    r->data->lengths.truncated += is_cut;
}

static scull_status take_answer(void *user, sc_record_kind kind, const uint32_t *tokens,
                                int64_t count) {
    encoder *r = user;
    int64_t ends[SC_SIDES] = {r->held_count, learnt_end(tokens, count)};
    SC_TRY(hold(r, tokens, ends[SC_REJECTED]));
    if ((r->has_chosen = !r->has_chosen)) return SCULL_OK;
    uint32_t *chosen = r->held, *rejected = r->held + ends[SC_CHOSEN];
    /* The prompt of two texts is the tokens that both begin with, short of the last. */
    int64_t most = kind == SC_TEXT_RECORD ? sc_min(ends[SC_CHOSEN], ends[SC_REJECTED]) - 1 : 0;
    for (int64_t i = 0; i < most && chosen[i] == rejected[i]; i++)
        chosen[i] = rejected[i] &= ~SC_COUNTED_TOKEN;
    add_pair(r, (const uint32_t *[]){chosen, rejected}, ends);
    r->held_count = 0;
    return status_of_spools(r);
}

/* A record that has lost its prompt must not pass for two texts that begin alike. */
static scull_status need_same_kind(encoder *r, sc_record_kind kind) {
    *(kind == SC_TEXT_RECORD ? &r->has_whole_texts : &r->data->has_chats) = true;
    if (!r->has_whole_texts || !r->data->has_chats) return SCULL_OK;
    return sc_fail(r->host, SCULL_ERR_DATA, "it has %s \"prompt\", unlike the records before it",
                   kind == SC_TEXT_RECORD ? "no" : "a");
}

/* Every replica learns the first record's kind. */
static scull_status add_preference(void *user, json_t *record) {
    encoder *r = user;
    bool is_own = sc_is_own_turn(&r->exchange);
    for (sc_side side = SC_CHOSEN; side < SC_SIDES && (is_own || !r->exchange.records); side++) {
        sc_encoded_record e;
        SC_TRY(sc_encode_preference(r->request->text.chat, record, side, &e));
        if (side == SC_REJECTED) SC_TRY(need_same_kind(r, e.kind));
        if (is_own) SC_TRY(sc_put_tokens(&r->exchange, e.kind, e.tokens, e.count));
    }
    return sc_end_record(&r->exchange);
}

static scull_status note_first_record(void *summary, json_t *record) {
    ((sc_summary *)summary)->has_preferences = sc_is_preference(record);
    return SCULL_ERR_CANCELLED; /* which ends the reading */
}

static scull_status choose_buckets(encoder *r) {
    sc_lengths *lengths = &r->data->lengths;
    if (r->request->text.has_fixed_length)
        lengths->buckets[lengths->bucket_count++] = r->counts.longest;
    else
        sc_choose_buckets(&r->counts, lengths);
    return SCULL_OK;
}

/* ---- The features ---- */

const uint32_t *sc_tokens_of(const sc_dataset *data, int64_t index, int64_t *length) {
    const int64_t *starts = (const void *)data->features[1].array.data;
    *length = starts[index + 1] - starts[index] - 1;
    return (const uint32_t *)(const void *)data->features[0].array.data + starts[index];
}

static int64_t length_of(const sc_dataset *data, int64_t index) {
    int64_t length;
    sc_tokens_of(data, index, &length);
    return length;
}

/* Attention is causal, so the padding changes nothing before it, and needs no mask. */
static scull_status read_ids(const sc_dataset *data, const sc_feature *feature,
                             const sc_selection *selection) {
    int64_t *ids = (void *)selection->values, length;
    (void)feature;
    for (int64_t sample = 0; sample < selection->samples; sample++) {
        const uint32_t *tokens = sc_tokens_of(data, selection->indices[sample], &length);
        for (int64_t i = 0; i < selection->length; i++)
            *ids++ = tokens[sc_min(i, length)] & ~SC_COUNTED_TOKEN;
    }
    return SCULL_OK;
}

static scull_status read_labels(const sc_dataset *data, const sc_feature *feature,
                                const sc_selection *selection) {
    int64_t *labels = (void *)selection->values, length;
    (void)feature;
    for (int64_t sample = 0; sample < selection->samples; sample++) {
        const uint32_t *tokens = sc_tokens_of(data, selection->indices[sample], &length);
        for (int64_t i = 0; i < selection->length; i++) {
            uint32_t next = i < length ? tokens[i + 1] : 0;
            *labels++ =
                next & SC_COUNTED_TOKEN ? (int64_t)(next ^ SC_COUNTED_TOKEN) : SCULL_IGNORED_LABEL;
        }
    }
    return SCULL_OK;
}

static scull_status add_feature(sc_dataset *data, sc_feature feature, sc_writer *spool,
                                scull_dtype dtype) {
    sc_blob bytes;
    SC_TRY(sc_arrays_finish_spool(&data->store, spool, &bytes));
    scull_operand layout = sc_dense(dtype, 1, &(int64_t){bytes.size / sc_dtype_bytes(dtype)});
    feature.array = (sc_array){feature.field.name, sc_element_of(dtype), layout, bytes.data};
    feature.is_padded = true;
    data->features[data->feature_count++] = feature;
    return SCULL_OK;
}

/* ---- The reader ---- */

static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    *is_recognized = reading->request->text.is_tokenized;
    if (!*is_recognized || !(reading->is_folder || sc_is_array_file(&reading->head)))
        return SCULL_OK;
    return sc_fail(reading->schema->region.host, SCULL_ERR_DATA,
                   "%s: it is no text file, but a tokenizer needs text or JSON Lines",
                   reading->request->path);
}

static scull_status scan(sc_reading *reading) {
    const sc_data_request *request = reading->request;
    sc_record_file *file = reading->state =
        sc_region_alloc(&reading->data->store.region, 1, sizeof *file);
    if (!file) return SCULL_ERR_MEMORY;
    *file = (sc_record_file){reading->schema->region.host, request->path, request->encoding,
                             .has_first_rules =
                                 request->text.resumes && sc_has_first_chat_rules(reading->schema)};
    SC_TRY(reading->head.is_workbook
               ? sc_record_file_open_sheet(file, request->sheet, sc_sheet_option(request))
               : sc_record_file_open(file));
    if (file->has_first_rules || file->layout == SC_ONE_TEXT) return SCULL_OK;
    scull_status status =
        sc_read_records_again(file, note_first_record, &reading->summary, &(sc_blob){0});
    return status == SCULL_ERR_CANCELLED ? SCULL_OK : status;
}

/* Of what decides the tokens, apart from options and templates, which replicas compare anyway. */
static uint64_t identity_of(const encoder *r, const sc_record_file *file) {
    if (!sc_peers_of(r->host)) return 0;
    if (file->workbook) return (uint64_t)r->host->peers->index; /* so each reads its own */
    return XXH3_64bits_withSeed(file->text.data, (size_t)file->text.size,
                                r->request->text.chat->tokenizer->trie.seed);
}

static scull_status add_samples(encoder *r, const sc_record_file *file) {
    enum { RECORDS_IN_A_ROUND = 256 };
    bool has_pairs = r->request->text.has_pairs;
    bool is_long = file->layout == SC_ONE_TEXT && !file->has_first_rules && !has_pairs;
    r->exchange = (sc_token_exchange){r->host,
                                      is_long     ? take_piece
                                      : has_pairs ? take_answer
                                                  : take_record,
                                      .user = r};
    SC_TRY(sc_open_token_exchange(&r->exchange, identity_of(r, file),
                                  is_long ? 1 : RECORDS_IN_A_ROUND));
    if (is_long) return add_long_text(r, file->text);
    SC_TRY(sc_read_records(file, has_pairs ? add_preference : add_record, r));
    return sc_exchange_tokens(&r->exchange);
}

static scull_status read_samples(encoder *r, const sc_record_file *file) {
    const char *path = r->request->path;
    r->has_first_rules = file->has_first_rules;
    put_start(r);
    SC_TRY(add_samples(r, file));
    if (r->ties)
        sc_notice(r->host,
                  "%s: %" PRId64 " records are left out, since their two answers are the same",
                  path, r->ties);
    if (r->data->samples) return choose_buckets(r);
    if (!r->data->lengths.dropped)
        return sc_fail(r->host, SCULL_ERR_DATA, "%s: it has no text to learn from", path);
    return sc_fail(r->host, SCULL_ERR_DATA,
                   "%s: every prompt is longer than the %" PRId64 " tokens of --context; raise it",
                   path, r->request->sequence_length);
}

static scull_status make_features(encoder *r, sc_schema *schema) {
    const sc_data_request *request = r->request;
    sc_dataset *data = r->data;
    if (data->lengths.truncated || data->lengths.dropped)
        sc_notice(r->host,
                  "%s: %" PRId64 " samples are cut to the %" PRId64
                  " tokens of --context, and %" PRId64
                  " are left out, since nothing of their completions fits",
                  request->path, data->lengths.truncated, request->sequence_length,
                  data->lengths.dropped);
    data->lengths.has_pairs = request->text.has_pairs;
    data->lengths.of_sample = data->lengths.has_pairs ? sc_length_of_pair : length_of;
    if (data->lengths.has_pairs &&
        !(data->precomputed =
              sc_region_alloc(&data->store.region, (size_t)data->samples, sizeof(double))))
        return SCULL_ERR_MEMORY;
    data->lengths.is_packed = request->text.is_packed;
    data->lengths.has_long_packs = request->text.has_long_packs;
    sc_schema_set_sequences(schema, sc_max(sc_longest_bucket(data), request->text.least_length),
                            scull_tokenizer_size(request->text.chat->tokenizer));
    SC_TRY(add_feature(data, (sc_feature){schema->inputs[0], read_ids, .divisor = 1}, &r->tokens,
                       SCULL_I32));
    return add_feature(data, (sc_feature){schema->target, read_labels, .divisor = 1}, &r->starts,
                       SCULL_I64);
}

/* A model that has learnt only plain text is asked in plain text. */
static scull_status set_plain_pairs(sc_schema *schema, bool are_plain) {
    return json_object_set_new(schema->chat, SC_PLAIN_PAIRS, json_boolean(are_plain))
               ? sc_json_out_of_memory(schema->region.host)
               : SCULL_OK;
}

static scull_status encode(sc_reading *reading) {
    const sc_data_request *request = reading->request;
    const scull_host *host = reading->schema->region.host;
    encoder r = {host, request, .data = reading->data};
    SC_TRY(sc_length_counts_new(&r.data->store.region, longest_sample(request), &r.counts));
    sc_writer_spool(&r.tokens, host, SC_TEXT_IN_MEMORY);
    sc_writer_spool(&r.starts, host, SC_TEXT_IN_MEMORY);
    bool teaches = !request->test_split && request->text.decides_framing;
    scull_status status = teaches ? set_plain_pairs(reading->schema, false) : SCULL_OK;
    if (!status) status = read_samples(&r, reading->state);
    if (!status && teaches) status = set_plain_pairs(reading->schema, !r.data->has_chats);
    if (!status) status = make_features(&r, reading->schema);
    sc_writer_close(&r.tokens);
    sc_writer_close(&r.starts);
    sc_close_token_exchange(&r.exchange);
    sc_free(host, r.held);
    return status;
}

static void close_texts(sc_reading *reading) { sc_record_file_close(reading->state); }

const sc_data_reader sc_texts_reader = {SC_TEXT_DATA, recognizes, scan, .encode = encode,
                                        .close = close_texts};
