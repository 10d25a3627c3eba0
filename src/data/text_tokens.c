/* text_tokens.c: each record's tokens and target, into spools. */
#include "base/list.h"
#include "base/number.h"
#include "data/cells.h"
#include "data/text_reading.h"
#include "data/utf8_file.h"
#include "formats/quote.h"
#include "text/tokenizer/tokenizer.h"

#include <xxhash.h>

enum { LONGEST_TEXT = 1 << 24 /* bytes */, MOST_DISTINCT = 1 << 24 /* as f32 counts exactly */ };

typedef struct encoder {
    sc_text_reading *reading;
    const scull_host *host;
    scull_tokenizer *tokenizer;
    sc_pair_template template;
    int64_t capacity; /* for the tokens of a sequence's texts */
    sc_encoded_texts out;
    int64_t records, empty; /* the second: texts */
    uint64_t identity;      /* of the record's query or anchor, or else of all its texts */
    int64_t *first_ids;     /* [capacity + 1]: of a pair */
    float *target;
    sc_names distinct; /* texts, by their hashes */
    sc_text text;
    sc_words words;
} encoder;

typedef struct part {
    const int64_t *ids;
    int64_t count;
    const sc_word_mark *marks; /* or NULL */
} part;

/* ---- Sequences ---- */

static void put_start(encoder *e) {
    int64_t tokens = e->out.spools[SC_TEXT_TOKENS].size / (int64_t)sizeof(uint32_t);
    sc_writer_put(&e->out.spools[SC_TEXT_STARTS], &tokens, sizeof tokens);
}

/* Gives its length. */
static int64_t put_sequence(encoder *e, const part *parts, int64_t sequence) {
    static const sc_word_mark no_word = {SCULL_IGNORED_LABEL, -1, 0, 0};
    int64_t length = 0;
    for (const sc_template_item *item = e->template.items;
         item < e->template.items + e->template.count; item++) {
        part p = item->id < 0 ? parts[item->id == SC_SECOND_TEXT]
                              : (part){&(int64_t){item->id}, 1, NULL};
        for (int64_t i = 0; i < p.count; i++, length++) {
            uint32_t token = (uint32_t)p.ids[i] | (item->type ? SC_SECOND_TYPE : 0);
            sc_writer_put(&e->out.spools[SC_TEXT_TOKENS], &token, sizeof token);
            if (e->reading->schema->text.layout == SC_TAGGED_WORDS)
                sc_writer_put(&e->out.spools[SC_TEXT_MARKS], p.marks ? &p.marks[i] : &no_word,
                              sizeof no_word);
        }
    }
    put_start(e);
    e->out.longest[sequence] = sc_max(e->out.longest[sequence], length);
    e->reading->data->lengths.tokens += length;
    return length;
}

/* A cell as text, for --id and --holdout-group. */
static scull_status spell_cell(encoder *e, json_t *record, const char *column) {
    const json_t *value = sc_column_of(record, column);
    e->text.length = 0;
    if (json_is_integer(value))
        sc_text_add(&e->text, "%lld", json_integer_value(value));
    else if (json_is_string(value) || json_is_real(value))
        sc_text_add(&e->text, "%s",
                    json_is_real(value) ? sc_exact_text(json_real_value(value)).chars
                                        : json_string_value(value));
    else
        return sc_fail(e->host, SCULL_ERR_DATA, "it has no text or number in '%s'; fill that in",
                       sc_printable_of(column).chars);
    return e->text.failed ? SCULL_ERR_MEMORY : SCULL_OK;
}

static void add_lowered(sc_text *to, const char *text) {
    for (sc_string rest = sc_string_of(text); rest.size;) {
        int32_t code;
        rest = sc_part_of(rest, sc_max(sc_code_at(rest, 0, &code), 1), rest.size);
        sc_put_code(to, utf8proc_tolower(code));
    }
}

static void identify_by(encoder *e, const int64_t *ids, int64_t count) {
    e->identity = XXH3_64bits_withSeed(ids, (size_t)count * sizeof *ids, e->identity);
}

/* A query, an anchor, a long record or a repeated one lies on one side of a holdout, or its test
 * would be learnt. A group's name is read as a label is. */
static scull_status put_key(encoder *e, json_t *record) {
    const sc_data_request *request = e->reading->request;
    uint64_t hash = e->identity;
    if (request->table.group && !request->test_split) {
        SC_TRY(spell_cell(e, record, request->table.group));
        const char *start = e->text.chars + strspn(e->text.chars, " \t");
        int size = (int)sc_min((int64_t)strlen(start), INT32_MAX);
        while (size && strchr(" \t", start[size - 1])) size--;
        sc_path name = sc_path_format("%.*s", size, start);
        e->text.length = 0;
        add_lowered(&e->text, sc_cell_label(name.chars, &(sc_label_buffer){""}));
        if (e->text.failed) return SCULL_ERR_MEMORY;
        hash = XXH3_64bits_withSeed(e->text.chars, (size_t)e->text.length, request->seed);
    }
    sc_writer_put(&e->out.spools[SC_TEXT_KEYS], &(double){(double)(hash >> 11)}, sizeof(double));
    return SCULL_OK;
}

static scull_status end_sample(encoder *e, json_t *record, int64_t length,
                               sc_sample_origin origin) {
    const char *id = e->reading->request->table.id;
    if (id) SC_TRY(spell_cell(e, record, id));
    if (id) sc_writer_put(&e->out.spools[SC_TEXT_NAMES], e->text.chars, e->text.length + 1);
    SC_TRY(put_key(e, record));
    sc_count_length(&e->out.counts, sc_max(length, 1));
    sc_writer_put(&e->out.spools[SC_TEXT_ORIGINS], &origin, sizeof origin);
    e->reading->data->samples++;
    for (int i = 0; i < SC_TEXT_SPOOLS; i++) SC_TRY(e->out.spools[i].status);
    return SCULL_OK;
}

static scull_status check_size(const encoder *e, int64_t bytes) {
    if (bytes <= LONGEST_TEXT) return SCULL_OK;
    return sc_fail(e->host, SCULL_ERR_UNSUPPORTED, "its text has over %d MiB; split it",
                   LONGEST_TEXT >> 20);
}

/* ---- Texts ---- */

static const char *prompt_for(const encoder *e, const char *column) {
    const sc_text_model *model = e->reading->model;
    if (e->reading->schema->text.layout != SC_RELATED_TEXTS) return "";
    json_t *own = sc_column_of(model->prompts, column);
    const char *others = sc_is_query_column(column)     ? "query"
                         : sc_is_passage_column(column) ? "document|passage|corpus"
                                                        : NULL;
    for (sc_entry name; !json_string_length(own) && sc_next_entry(&others, '|', &name);)
        own = json_object_get(model->prompts, name.chars);
    return json_string_length(own) ? json_string_value(own)
           : model->default_prompt ? model->default_prompt
                                   : "";
}

/* The ids last until the next call. A table's empty cell keeps its row among the predictions. */
static scull_status encode_text(encoder *e, json_t *record, int64_t index, part *p) {
    const sc_text_reading *r = e->reading;
    const char *column = r->texts.items[index].text;
    const json_t *value = sc_column_of(record, column);
    const char *text = !value && r->file.header_line ? "" : json_string_value(value);
    bool is_empty = !text || !text[strspn(text, " \t\n")];
    e->empty += is_empty;
    if (!text || (r->request->with_target && is_empty))
        return sc_fail(e->host, SCULL_ERR_DATA,
                       value && !text ? "its '%s' must be a text, in quotes"
                                      : "its '%s' is empty; fill it in, or remove the record",
                       sc_printable_of(column).chars);
    SC_TRY(check_size(e, (int64_t)strlen(text)));
    e->text.length = 0;
    sc_text_add(&e->text, "%s%s", prompt_for(e, column), r->model->lowers_case ? "" : text);
    if (r->model->lowers_case) add_lowered(&e->text, text);
    if (e->text.failed) return SCULL_ERR_MEMORY;
    scull_encode_options options = {sizeof options, .is_bare = true, .specials_are_text = true};
    *p = (part){0};
    return scull_encode(e->tokenizer, e->text.chars, (size_t)e->text.length, &options, &p->ids,
                        &p->count);
}

static scull_status number_text(encoder *e, part p, int64_t *number) {
    XXH128_hash_t hash = XXH3_128bits(p.ids, (size_t)p.count * sizeof *p.ids);
    SC_TRY(sc_names_add(&e->distinct,
                        sc_path_format("%" PRIx64 ".%" PRIx64, hash.high64, hash.low64).chars,
                        number));
    if (*number < MOST_DISTINCT) return SCULL_OK;
    return sc_fail(e->host, SCULL_ERR_UNSUPPORTED, "the file has over %d distinct texts; split it",
                   MOST_DISTINCT);
}

/* The longer text gives way first, as in Transformers. */
static void cut_pair(part *parts, int64_t capacity) {
    bool is_first_longer = parts[0].count > parts[1].count;
    part *shorter = &parts[is_first_longer], *longer = &parts[!is_first_longer];
    shorter->count = sc_min(shorter->count, capacity / 2);
    longer->count = capacity - shorter->count;
}

static scull_status add_related(encoder *e, json_t *record, int64_t *length, int64_t *group) {
    sc_text_reading *r = e->reading;
    bool is_cut = false;
    for (int64_t i = 0, number = e->records; i < r->texts.count; i++) {
        part p[2] = {{0}};
        SC_TRY(encode_text(e, record, i, p));
        is_cut |= p->count > e->capacity;
        p->count = sc_min(p->count, e->capacity);
        if (r->request->with_target && !r->targets.count) SC_TRY(number_text(e, *p, &number));
        if (!r->targets.count) e->target[i] = (float)number;
        if (!i) *group = number;
        if (!i || r->targets.count) identify_by(e, p->ids, p->count);
        *length = sc_max(*length, put_sequence(e, p, i));
    }
    r->data->lengths.truncated += is_cut;
    return SCULL_OK;
}

static scull_status add_joined(encoder *e, json_t *record, int64_t *length, int64_t *group) {
    sc_text_reading *r = e->reading;
    part parts[2] = {{0}};
    SC_TRY(encode_text(e, record, 0, &parts[0]));
    bool has_query = r->schema->text.layout == SC_JUDGED_PAIRS;
    if (has_query && r->targets.count) SC_TRY(number_text(e, parts[0], group));
    identify_by(e, parts[0].ids, parts[0].count);
    if (r->texts.count == 2) {
        memcpy(e->first_ids, parts[0].ids,
               (size_t)sc_min(parts[0].count, e->capacity) * sizeof(int64_t));
        parts[0].ids = e->first_ids;
        SC_TRY(encode_text(e, record, 1, &parts[1]));
        if (!has_query) identify_by(e, parts[1].ids, parts[1].count);
    }
    if (parts[0].count + parts[1].count > e->capacity) {
        cut_pair(parts, e->capacity);
        r->data->lengths.truncated++;
    }
    *length = put_sequence(e, parts, 0);
    return SCULL_OK;
}

static scull_status add_texts(void *user, json_t *record) {
    encoder *e = user;
    sc_text_reading *r = e->reading;
    int64_t length = 0, group = e->records;
    e->identity = r->request->seed;
    SC_TRY((r->schema->text.layout == SC_RELATED_TEXTS ? add_related
                                                       : add_joined)(e, record, &length, &group));
    if (r->targets.count) SC_TRY(sc_encode_text_target(r, record, e->target));
    if (r->request->with_target)
        sc_writer_put(&e->out.spools[SC_TEXT_TARGETS], e->target,
                      sc_elements(&r->schema->target.sample) * (int64_t)sizeof *e->target);
    e->records++;
    return end_sample(e, record, length, (sc_sample_origin){group, 0, -1});
}

/* ---- Tagged words ---- */

/* A token is of the first word that ends after its start, so a space goes with the next word. A
 * word that begins within a token goes with the one before. */
static void mark_tokens(const sc_words *words, sc_encoding tokens, sc_word_mark *marks) {
    sc_word_mark *leader = NULL;
    for (int64_t i = 0, word = 0; i < tokens.count; i++) {
        while (word < words->count && words->items[word].end <= tokens.spans[i].start) word++;
        marks[i] = (sc_word_mark){SCULL_IGNORED_LABEL, -1, 0, 0};
        if (word == words->count) continue;
        const sc_word *w = &words->items[word];
        if (!leader || w->start >= leader->end)
            *(leader = &marks[i]) =
                (sc_word_mark){(int32_t)w->tag, (int32_t)word, (int32_t)w->start, (int32_t)w->end};
        for (w++; !words->are_listed && w < words->items + words->count &&
                  w->start < tokens.spans[i].end;
             w++)
            leader->end = (int32_t)sc_max(leader->end, w->end);
    }
}

/* A record that is too long is cut between words into several samples, so that none is lost. */
static scull_status put_windows(encoder *e, json_t *record, sc_encoding tokens,
                                const sc_word_mark *marks) {
    const sc_words *words = &e->words;
    sc_sample_origin origin = {e->records++, e->out.spools[SC_TEXT_STRINGS].size,
                               words->are_listed ? words->count : -1};
    if (!e->reading->request->with_target)
        sc_writer_put(&e->out.spools[SC_TEXT_STRINGS], words->text.chars, words->text.length + 1);
    e->reading->data->lengths.truncated += tokens.count > e->capacity;
    e->identity = e->reading->request->seed;
    identify_by(e, tokens.ids, tokens.count);
    int64_t at = 0;
    do {
        int64_t end = sc_min(at + e->capacity, tokens.count), cut = end;
        while (cut < tokens.count && cut > at && marks[cut].word < 0) cut--;
        if (cut > at) end = cut;
        part p[2] = {{tokens.ids + at, end - at, marks + at}};
        SC_TRY(end_sample(e, record, put_sequence(e, p, 0), origin));
        at = end;
    } while (at < tokens.count);
    return SCULL_OK;
}

static scull_status add_words(void *user, json_t *record) {
    encoder *e = user;
    const sc_text *text = &e->words.text;
    sc_encoding tokens;
    SC_TRY(sc_read_words(e->reading, record, &e->words));
    SC_TRY(check_size(e, text->length));
    if (!e->words.count && e->reading->request->with_target) return SCULL_OK;
    SC_TRY(sc_encode_spans(e->tokenizer, text->chars, text->length, &(sc_span){0, text->length}, 1,
                           &tokens));
    sc_word_mark *marks = sc_alloc(e->host, (size_t)tokens.count + 1, sizeof *marks);
    if (!marks) return SCULL_ERR_MEMORY;
    mark_tokens(&e->words, tokens, marks);
    scull_status status = put_windows(e, record, tokens, marks);
    sc_free(e->host, marks);
    return status;
}

/* ---- The file ---- */

static scull_status prepare(encoder *e) {
    const sc_text_reading *r = e->reading;
    sc_region *region = &r->data->store.region;
    int64_t length = r->request->sequence_length;
    int texts = r->schema->text.layout == SC_RELATED_TEXTS ? 1 : (int)r->texts.count;
    SC_TRY(sc_template_for(e->tokenizer, texts, &e->template));
    e->capacity = length - (e->template.count - texts);
    if (e->capacity < texts)
        return sc_fail(e->host, SCULL_ERR_USAGE,
                       "--context is %" PRId64 ", which leaves no room for a text; raise it",
                       length);
    e->first_ids = sc_region_alloc(region, (size_t)e->capacity, sizeof *e->first_ids);
    e->target = sc_region_alloc(
        region, (size_t)sc_max(sc_elements(&r->schema->target.sample), SC_MOST_TEXTS),
        sizeof *e->target);
    if (!e->first_ids || !e->target) return SCULL_ERR_MEMORY;
    put_start(e);
    return sc_length_counts_new(region, length, &e->out.counts);
}

static scull_status encode_all(encoder *e) {
    sc_text_reading *r = e->reading;
    bool has_words = r->schema->text.layout == SC_TAGGED_WORDS;
    SC_TRY(prepare(e));
    SC_TRY(sc_read_text_records(r, has_words ? add_words : add_texts, e));
    if (!r->data->samples)
        return sc_fail(e->host, SCULL_ERR_DATA, "%s: it has no samples", r->file.path);
    if (r->data->lengths.truncated)
        sc_notice(e->host,
                  "%s: %" PRId64 " records are longer than the %" PRId64
                  " tokens of --context, and are %s",
                  r->file.path, r->data->lengths.truncated, r->request->sequence_length,
                  has_words ? "read in parts" : "cut there");
    if (e->empty)
        sc_notice(e->host, "%s: %" PRId64 " texts are empty, and keep their rows all the same",
                  r->file.path, e->empty);
    return sc_make_text_features(r, &e->out);
}

scull_status sc_encode_texts(sc_reading *reading) {
    sc_text_reading *r = reading->state;
    encoder e = {r,
                 r->host,
                 r->request->text.tokenizer,
                 .distinct.region.host = r->host,
                 .text.host = r->host,
                 .words.text.host = r->host};
    for (int i = 0; i < SC_TEXT_SPOOLS; i++)
        sc_writer_spool(&e.out.spools[i], r->host, SC_TEXT_IN_MEMORY);
    scull_status status = encode_all(&e);
    bool keeps_proportions =
        r->schema->text.layout == SC_LABELLED_TEXTS && !r->request->table.group;
    *(keeps_proportions ? &reading->identities : &reading->keys) = e.out.keys;
    for (int i = 0; i < SC_TEXT_SPOOLS; i++) sc_writer_close(&e.out.spools[i]);
    sc_names_free(&e.distinct);
    sc_text_clear(&e.text);
    sc_words_free(&e.words);
    return status;
}
