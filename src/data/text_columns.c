/* text_columns.c: which columns hold the texts and the target. The options win, then the run's own
 * names, then the usual names, and then what the first records look like. */
#include "base/list.h"
#include "base/number.h"
#include "base/random.h"
#include "data/cells.h"
#include "data/text_reading.h"
#include "formats/quote.h"
#include "text/records.h"

#include <string.h>

#define TEXTS "text|sentence"
#define QUERIES "query|question|anchor"
#define PASSAGES "positive|pos|passage|document|answer|response|context"
#define SURE_TARGETS "label|labels|target|gold_label"
#define TARGETS                                                                                    \
    SURE_TARGETS "|score|class|category|relevance|relevant|similarity|sentiment|is_duplicate"
#define WORDS SC_WORDS_KEY "|words"
#define TAGS SC_TAGS_KEY "|tags|labels|ner|pos_tags"
#define ROW_NUMBERS "id|idx|index|uid|unnamed: 0"
enum { SURVEYED_RECORDS = 1000, MOST_COLUMNS = 1024, FEW_VALUES = 16 };

static const char *const pairs[][2] = {
    {"sentence1", "sentence2"}, {"sentence_a", "sentence_b"}, {"text1", "text2"},
    {"text_a", "text_b"},       {"text", "text_pair"},        {"premise", "hypothesis"},
    {"question1", "question2"}, {"sentence_0", "sentence_1"}, {QUERIES, PASSAGES "|" TEXTS}};

/* names: with `separator` between them. */
static bool is_among(const char *names, char separator, const char *name) {
    for (sc_entry entry; sc_next_entry(&names, separator, &entry);)
        if (sc_is_same_name(entry.chars, name)) return true;
    return false;
}

static bool is_in(const sc_names *names, const char *name) {
    for (int64_t i = 0; i < names->count; i++)
        if (sc_is_same_name(names->items[i].text, name)) return true;
    return false;
}

bool sc_is_query_column(const char *name) { return is_among(QUERIES, '|', name); }

static bool is_negative_column(const char *name) {
    return is_among("negative|hard_neg|neg", '|', sc_path_format("%.8s", name).chars);
}

bool sc_is_passage_column(const char *name) {
    return is_among(PASSAGES, '|', name) || is_negative_column(name);
}

bool sc_is_usual_column(const char *name) {
    for (int i = 0; i < SC_COUNT(pairs); i++)
        if (is_among(pairs[i][0], '|', name) || is_among(pairs[i][1], '|', name)) return true;
    return is_among(TARGETS "|" WORDS "|" TAGS, '|', name);
}

bool sc_is_known_column(const sc_text_reading *r, const char *name) {
    return sc_is_usual_column(name) || is_among(r->request->text.columns, ',', name) ||
           is_among(r->request->table.target, ',', name) || is_in(&r->schema->text.texts, name) ||
           is_in(&r->schema->text.targets, name);
}

/* ---- The first records ---- */

typedef struct column {
    int64_t filled, sentences, lists, numbers, flags; /* a flag is 0 or 1 */
    int64_t distinct;                                 /* texts, up to one more than these */
    uint32_t values[FEW_VALUES];                      /* their hashes */
} column;

typedef struct survey {
    sc_text_reading *reading;
    sc_names names;
    column columns[MOST_COLUMNS];
    int64_t records;
    bool is_chat;
} survey;

/* Three words, or as much of a script that has no spaces. */
static bool is_sentence(const char *text) {
    int words = 0, wide = 0;
    for (const char *at = text; *at; at++) {
        words += *at != ' ' && (at == text || at[-1] == ' ');
        wide += (unsigned char)*at >= 0xe0;
    }
    return words >= 3 || wide >= 6;
}

static void note_value(column *c, const json_t *value) {
    const char *text = json_string_value(value);
    double number = json_is_true(value) ? 1 : json_number_value(value);
    bool is_number = text ? sc_cell_number(text, "", SC_DECIMAL_POINT, &number) ||
                                sc_cell_number(text, "", SC_DECIMAL_COMMA, &number)
                          : json_is_number(value) || json_is_boolean(value);
    bool is_list = json_is_array(value) || (text && *text == '[' && sc_path_ends_with(text, "]"));
    c->filled += !json_is_null(value);
    c->lists += is_list;
    c->numbers += is_number;
    c->flags += is_number && (number == 0 || number == 1);
    c->sentences += text && !is_list && is_sentence(text);
    uint32_t hash = text ? sc_stream_of(text) : 0;
    int64_t at = 0;
    while (at < sc_min(c->distinct, FEW_VALUES) && c->values[at] != hash) at++;
    if (at < FEW_VALUES) c->values[at] = hash;
    c->distinct = sc_max(c->distinct, at + 1);
}

static scull_status note_record(void *user, json_t *record) {
    survey *s = user;
    const char *key;
    json_t *value;
    if (!json_is_object(record))
        return sc_fail(s->reading->host, SCULL_ERR_DATA,
                       "it is no JSON object, such as {\"text\": \"...\", \"label\": \"...\"}");
    if (!s->records) s->is_chat = sc_is_record(record) && !json_object_get(record, "text");
    json_object_foreach(record, key, value) {
        int64_t index;
        SC_TRY(sc_names_add(&s->names, key, &index));
        if (index == MOST_COLUMNS)
            return sc_fail(s->reading->host, SCULL_ERR_UNSUPPORTED,
                           "the records have over %d columns; keep the texts and the target",
                           MOST_COLUMNS);
        note_value(&s->columns[index], value);
    }
    return ++s->records < SURVEYED_RECORDS ? SCULL_OK : SCULL_ERR_CANCELLED;
}

static const char *name_at(const survey *s, int64_t index) { return s->names.items[index].text; }

static bool is_free(const survey *s, int64_t index) {
    const sc_table_options *options = &s->reading->request->table;
    return s->columns[index].filled && !is_among(options->id, '\n', name_at(s, index)) &&
           !is_among(options->group, '\n', name_at(s, index)) &&
           !is_among(options->drop, ',', name_at(s, index)) &&
           !is_in(&s->reading->negatives, name_at(s, index)) &&
           !is_in(&s->reading->texts, name_at(s, index)) &&
           !is_in(&s->reading->targets, name_at(s, index));
}

/* The first of those names that a free column has; or -1. */
static int64_t find(const survey *s, const char *names) {
    for (sc_entry name; sc_next_entry(&names, '|', &name);)
        for (int64_t i = 0; i < s->names.count; i++)
            if (sc_is_same_name(name.chars, name_at(s, i)) && is_free(s, i)) return i;
    return -1;
}

static bool is_mostly(const column *c, int64_t count) { return 2 * count > c->filled; }

static const column *column_named(const survey *s, const char *name) {
    int64_t i = 0;
    while (!sc_is_same_name(name_at(s, i), name)) i++;
    return &s->columns[i];
}

static scull_status take(const survey *s, sc_names *chosen, int64_t index) {
    return sc_names_add(chosen, name_at(s, index), &(int64_t){0});
}

static scull_status refuse(const survey *s, const char *what, const char *remedy) {
    return sc_fail(s->reading->host, SCULL_ERR_DATA, "%s: %s; its columns are %s. %s",
                   s->reading->file.path, what, sc_text_of_names(&s->names).chars, remedy);
}

/* ---- By their names ---- */

/* Where an option's one name has a comma, that column wins. */
static scull_status take_option(const survey *s, const char *option, const char *list,
                                sc_names *chosen) {
    for (int64_t i = 0; list && i < s->names.count; i++)
        if (sc_is_same_name(list, name_at(s, i))) return take(s, chosen, i);
    for (sc_entry name; sc_next_entry(&list, ',', &name);) {
        int64_t index = find(s, name.chars);
        if (index < 0)
            return refuse(s,
                          sc_path_format("it has no column '%s' that is still free",
                                         sc_printable_of(name.chars).chars)
                              .chars,
                          sc_path_format("Give one of those to --%s", option).chars);
        SC_TRY(take(s, chosen, index));
    }
    return SCULL_OK;
}

static scull_status need_named_columns(const survey *s) {
    const sc_data_request *request = s->reading->request;
    const char *const named[][2] = {
        {"id", request->table.id},
        {"holdout-group", request->test_split ? NULL : request->table.group}};
    for (int i = 0; i < SC_COUNT(named); i++)
        if (named[i][1] && !is_in(&s->names, named[i][1]))
            return refuse(
                s,
                sc_path_format("it has no column '%s'", sc_printable_of(named[i][1]).chars).chars,
                sc_path_format("Give one of those to --%s", named[i][0]).chars);
    return SCULL_OK;
}

static scull_status take_stored(const survey *s, const sc_names *stored, sc_names *chosen) {
    bool has_all = !chosen->count;
    for (int64_t i = 0; i < stored->count; i++) has_all &= is_in(&s->names, stored->items[i].text);
    return has_all ? sc_names_add_all(chosen, stored) : SCULL_OK;
}

static scull_status take_usual_pair(const survey *s) {
    for (int i = 0; i < SC_COUNT(pairs); i++) {
        int64_t first = find(s, pairs[i][0]), second = find(s, pairs[i][1]);
        if (first < 0 || second < 0 || is_mostly(&s->columns[second], s->columns[second].numbers))
            continue;
        SC_TRY(take(s, &s->reading->texts, first));
        return take(s, &s->reading->texts, second);
    }
    return SCULL_OK;
}

static scull_status take_negatives(const survey *s, sc_names *chosen) {
    for (int64_t i = 0; i < s->names.count; i++)
        if (is_free(s, i) && is_negative_column(name_at(s, i))) SC_TRY(take(s, chosen, i));
    return SCULL_OK;
}

static scull_status take_usual_target(const survey *s) {
    int64_t found = find(s, SURE_TARGETS);
    for (int64_t i = 0, sure = found; sure < 0 && i < s->names.count; i++) {
        if (!is_free(s, i) || !is_among(TARGETS, '|', name_at(s, i))) continue;
        if (found >= 0)
            return refuse(s, "it is not clear which is the label", "Name it with --target COLUMN");
        found = i;
    }
    return found < 0 ? SCULL_OK : take(s, &s->reading->targets, found);
}

/* ---- The choice ---- */

/* wanted: 1 or 2 texts; or 0 for what the file has. */
static scull_status choose_texts(const survey *s, int64_t wanted, bool may_relate) {
    sc_names *texts = &s->reading->texts;
    if (wanted != 1) SC_TRY(take_usual_pair(s));
    if (texts->count)
        return may_relate && !s->reading->targets.count ? take_negatives(s, texts) : SCULL_OK;
    if (wanted < 2 && find(s, TEXTS) >= 0) return take(s, texts, find(s, TEXTS));
    int64_t free_count = 0, last_free = -1;
    for (int64_t i = 0; i < s->names.count; i++) {
        if (!is_free(s, i) || is_among(ROW_NUMBERS, '|', name_at(s, i))) continue;
        if (is_mostly(&s->columns[i], s->columns[i].sentences)) SC_TRY(take(s, texts, i));
        free_count++, last_free = i;
    }
    if (!texts->count && free_count == 1) SC_TRY(take(s, texts, last_free));
    bool are_related =
        may_relate && texts->count == 2 && free_count == 2 && !s->reading->targets.count;
    /* A pair has an order. A run's own column may be missing, and the file have another text. */
    const sc_text_schema *known = &s->reading->schema->text;
    bool is_guess =
        wanted == 2 || (known->texts.count && known->layout != SC_RELATED_TEXTS && free_count > 1);
    if (!is_guess && (texts->count == sc_max(wanted, 1) || (!wanted && are_related)))
        return SCULL_OK;
    return refuse(s,
                  wanted == 2 ? "it is not clear which are the two texts"
                              : "it is not clear which is the text",
                  wanted == 1 ? "Name it with --text COLUMN"
                              : "Name it with --text COLUMN, or a pair with --text FIRST,SECOND");
}

/* The one column that is left, or several of zeros and ones. */
static scull_status choose_other_target(const survey *s) {
    int64_t left = 0, flags = 0;
    for (int pass = 0; pass < 2; pass++)
        for (int64_t i = 0; i < s->names.count; i++) {
            const column *c = &s->columns[i];
            if (!is_free(s, i) || is_among(ROW_NUMBERS, '|', name_at(s, i))) continue;
            if (!pass) left++, flags += c->flags == c->filled;
            if (pass && (left == 1 || left == flags)) SC_TRY(take(s, &s->reading->targets, i));
        }
    return SCULL_OK;
}

static bool is_id_column(const char *name) {
    size_t length = strlen(name);
    while (length && strchr("0123456789_", name[length - 1])) length--;
    return is_among(ROW_NUMBERS, '|', name) || !*name ||
           sc_path_ends_with(sc_path_format("%.*s", (int)length, name).chars, "id");
}

/* Without a label every pair is learnt as a match, so none may be overlooked. */
static scull_status need_no_label(const survey *s) {
    for (int64_t i = 0; i < s->names.count; i++) {
        const column *c = &s->columns[i];
        bool has_few = c->distinct > 1 && c->distinct <= sc_min(FEW_VALUES, c->filled / 2);
        if (is_free(s, i) && !is_id_column(name_at(s, i)) && !is_mostly(c, c->sentences) &&
            (has_few || is_mostly(c, c->numbers)))
            return refuse(s,
                          sc_path_format("'%s' may say whether a pair matches",
                                         sc_printable_of(name_at(s, i)).chars)
                              .chars,
                          "If so, give it to --target. If every pair matches, give it to --drop");
    }
    return SCULL_OK;
}

static bool is_reranker(const sc_text_model *model) {
    return model->own_layout == SC_LABELLED_TEXTS && model->labels.outputs == 1 &&
           model->problem != SC_NUMBER_LABEL;
}

static sc_text_layout infer_layout(const survey *s) {
    const sc_text_reading *r = s->reading;
    const sc_text_model *model = r->model;
    bool is_pair = r->texts.count == 2, embeds = model->own_layout == SC_RELATED_TEXTS;
    bool ranks = is_pair && is_reranker(model);
    if (!r->targets.count)
        return !r->request->with_target       ? (ranks ? SC_JUDGED_PAIRS : model->own_layout)
               : r->texts.count > 1 && !ranks ? SC_RELATED_TEXTS
                                              : SC_LABELLED_TEXTS;
    const column *target = column_named(s, r->targets.items[0].text);
    if (!is_pair || r->targets.count > 1 || !is_mostly(target, target->numbers))
        return SC_LABELLED_TEXTS;
    if (embeds) return SC_RELATED_TEXTS;
    bool has_query = is_among("query|question", '|', r->texts.items[0].text);
    return ranks || (has_query && model->labels.outputs < 2) ? SC_JUDGED_PAIRS : SC_LABELLED_TEXTS;
}

static scull_status choose_words(const survey *s) {
    sc_text_reading *r = s->reading;
    if (!r->texts.count && find(s, WORDS) >= 0) SC_TRY(take(s, &r->texts, find(s, WORDS)));
    if (!r->texts.count && !r->request->with_target) SC_TRY(choose_texts(s, 1, false));
    if (!r->targets.count && r->request->with_target && find(s, TAGS) >= 0)
        SC_TRY(take(s, &r->targets, find(s, TAGS)));
    if (r->texts.count == 1 && r->targets.count == r->request->with_target) return SCULL_OK;
    return refuse(s, "it has no list of words with a list of their tags",
                  "Call them " SC_WORDS_KEY " and " SC_TAGS_KEY ", or give --text and --target");
}

static bool has_words(const survey *s) {
    const sc_names *texts = &s->reading->texts;
    int64_t usual = find(s, WORDS);
    const column *c = texts->count ? column_named(s, texts->items[0].text)
                      : usual >= 0 ? &s->columns[usual]
                                   : NULL;
    return c && is_mostly(c, c->lists);
}

/* How many texts a sample must have; 0 if the file decides. */
static int64_t wanted_texts(const sc_text_reading *r, sc_text_layout layout) {
    if (layout == SC_RELATED_TEXTS) return !r->request->with_target;
    return layout == SC_JUDGED_PAIRS ? 2 : r->schema->text.texts.count;
}

static scull_status check_counts(const survey *s, sc_text_layout layout) {
    const sc_text_reading *r = s->reading;
    int64_t texts = r->texts.count, targets = r->targets.count, wanted = wanted_texts(r, layout);
    if (wanted && texts != wanted)
        return refuse(s, wanted == 1 ? "one text is needed" : "two texts are needed",
                      "Name the columns with --text");
    if (layout == SC_RELATED_TEXTS)
        return wanted ||
                       (targets ? texts == 2 && targets == 1 : texts > 1 && texts <= SC_MOST_TEXTS)
                   ? SCULL_OK
                   : refuse(
                         s,
                         "embeddings are learnt from pairs, from an anchor with a positive "
                         "and up to 14 negatives, or from pairs with a score",
                         "Name the texts with --text ANCHOR,POSITIVE, and a score with --target");
    if (texts > 2) return refuse(s, "a sample has one text or two", "Name them with --text");
    if (!r->request->with_target || targets == 1 || (targets && layout == SC_LABELLED_TEXTS))
        return SCULL_OK;
    return refuse(s, "it is not clear which is the label", "Name it with --target COLUMN");
}

static scull_status choose(const survey *s, sc_text_layout *layout) {
    sc_text_reading *r = s->reading;
    const sc_data_request *request = r->request;
    const sc_text_schema *known = &r->schema->text;
    bool with_target = request->with_target;
    if (!*layout && !with_target && r->model->own_layout != SC_LABELLED_TEXTS)
        *layout = r->model->own_layout ? r->model->own_layout : SC_RELATED_TEXTS;
    SC_TRY(need_named_columns(s));
    SC_TRY(take_option(s, "text", request->text.columns, &r->texts));
    if (with_target) SC_TRY(take_option(s, "target", request->table.target, &r->targets));
    if (with_target || *layout != SC_RELATED_TEXTS)
        SC_TRY(take_stored(s, &known->texts, &r->texts));
    if (with_target) SC_TRY(take_stored(s, &known->targets, &r->targets));
    r->lists_words = has_words(s);
    if (!r->targets.count && find(s, "word|token") >= 0 && find(s, "tag|ner|ner_tag|pos") >= 0)
        return refuse(s, "it seems to have a word and its tag in each row",
                      "Save those two as a CoNLL file, with an empty line after each sentence");
    if (!*layout && r->lists_words) *layout = SC_TAGGED_WORDS;
    if (*layout == SC_TAGGED_WORDS) return choose_words(s);

    bool ranks = *layout ? *layout == SC_JUDGED_PAIRS : is_reranker(r->model);
    bool may_relate =
        with_target && r->model->is_encoder && !ranks && (!*layout || *layout == SC_RELATED_TEXTS);
    if (with_target && !r->targets.count) SC_TRY(take_usual_target(s));
    if (!r->texts.count) SC_TRY(choose_texts(s, wanted_texts(r, *layout), may_relate));
    if (with_target && ranks && !r->targets.count && r->texts.count == 2)
        SC_TRY(take_negatives(s, &r->negatives));
    if (r->negatives.count) {
        *layout = SC_JUDGED_PAIRS;
        return sc_names_add(&r->targets, SC_RELEVANCE_KEY, &(int64_t){0});
    }
    if (with_target && !r->targets.count)
        SC_TRY((may_relate && r->texts.count > 1 ? need_no_label : choose_other_target)(s));
    if (!*layout) *layout = infer_layout(s);
    return check_counts(s, *layout);
}

/* ---- The whole ---- */

static scull_status copy_names(sc_names *to, const sc_names *from) {
    sc_names_free(to);
    return sc_names_add_all(to, from);
}

static scull_status keep_choice(const survey *s, sc_text_layout layout) {
    sc_text_reading *r = s->reading;
    sc_text_schema *known = &r->schema->text;
    for (int64_t i = 0; i < r->texts.count && r->file.header_line; i++)
        if (!sc_is_known_column(r, r->texts.items[i].text) &&
            (strlen(r->texts.items[i].text) > 40 ||
             (s->names.count == 1 && strchr(r->texts.items[i].text, ' '))))
            return refuse(s, "its first row looks like a sample",
                          "Add a header that names them, or if that is one, give it to --text");
    if (!r->model->is_encoder && (layout == SC_TAGGED_WORDS || layout == SC_RELATED_TEXTS))
        return sc_fail(r->host, SCULL_ERR_USAGE,
                       "%s is a decoder, which can classify and rank texts, but not tag or embed "
                       "them; give an encoder, such as BERT",
                       r->model->name);
    /* Related texts may come in another form each time, but for a run's own test data. */
    bool is_open = !known->layout || (layout == SC_RELATED_TEXTS && !r->request->text.least_length);
    if (is_open) SC_TRY(copy_names(&known->texts, &r->texts));
    if (is_open || r->schema->loss == SC_LOSS_UNKNOWN)
        SC_TRY(copy_names(&known->targets, &r->targets));
    known->layout = layout;
    if (layout != SC_RELATED_TEXTS ||
        (known->texts.count == r->texts.count && known->targets.count == r->targets.count))
        return SCULL_OK;
    return refuse(s, "test data must have the form of the training data",
                  "Leave it out, and give it to 'scull eval' afterwards");
}

static scull_status with_survey(sc_text_reading *r,
                                scull_status (*use)(const survey *s, void *user), void *user) {
    survey *s = sc_alloc(r->host, 1, sizeof *s);
    if (!s) return SCULL_ERR_MEMORY;
    s->reading = r;
    s->names = (sc_names){.region.host = r->host, .ignores_case = true};
    scull_status status = sc_read_text_records(r, note_record, s);
    if (!status && !s->records)
        status = sc_fail(r->host, SCULL_ERR_DATA, "%s: it has no samples", r->file.path);
    if (!status) status = use(s, user);
    sc_names_free(&s->names);
    sc_free(r->host, s);
    return status;
}

static scull_status find_label(const survey *s, void *has_one) {
    *(bool *)has_one = !s->is_chat && find(s, "label") >= 0;
    return SCULL_OK;
}

scull_status sc_has_labelled_texts(sc_text_reading *r, bool *has_them) {
    return with_survey(r, find_label, has_them);
}

static scull_status choose_and_keep(const survey *s, void *unused) {
    const sc_text_reading *r = s->reading;
    sc_text_layout layout =
        r->schema->text.layout ? r->schema->text.layout : r->request->text.layout;
    (void)unused;
    SC_TRY(choose(s, &layout));
    bool are_known = r->schema->text.texts.count;
    for (int64_t i = 0; i < r->texts.count; i++)
        are_known &= is_in(&r->schema->text.texts, r->texts.items[i].text);
    SC_TRY(keep_choice(s, layout));
    if (!are_known && !r->request->trains &&
        r->format == SC_JSON_OR_TABLE) /* a run says so itself */
        sc_notice(r->host, "columns  %s%s%s", sc_text_of_names(&r->texts).chars,
                  r->targets.count ? "; the target is " : "",
                  r->targets.count ? sc_text_of_names(&r->targets).chars : "");
    return SCULL_OK;
}

scull_status sc_choose_text_columns(sc_text_reading *r) {
    return with_survey(r, choose_and_keep, NULL);
}
