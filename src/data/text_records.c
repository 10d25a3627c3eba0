/* text_records.c: a file's records, as JSON objects, whatever its format. */
#include "base/list.h"
#include "data/text_reading.h"
#include "formats/csv_reader.h"
#include "formats/json.h"

#include <string.h>

enum { SURVEYED_ROWS = 100 };

/* ---- A table's separator and header ---- */

typedef struct row_facts {
    int64_t line, count, filled, known;
    bool is_padded;
} row_facts;

typedef struct survey {
    const sc_text_reading *reading;
    row_facts rows[SURVEYED_ROWS];
    int64_t count;
    row_facts header;
    double regularity; /* the fraction of the rows that have the usual number of cells */
} survey;

static scull_status note_row(void *user, const sc_csv_row *row) {
    survey *s = user;
    row_facts facts = {row->line, .count = row->count};
    for (int64_t i = 0; i < row->count; i++) {
        const char *cell = row->cells[i] + strspn(row->cells[i], " \t");
        facts.filled += *cell != 0;
        facts.known += sc_is_known_column(s->reading, cell);
        facts.is_padded |= i && *row->cells[i] == ' ';
    }
    if (facts.filled && s->count < SURVEYED_ROWS) s->rows[s->count++] = facts;
    return SCULL_OK;
}

/* It is the first full row, so a title is passed over. A later one needs two known names, since a
 * label may be such a name too. */
static void find_header(survey *s) {
    int64_t width = 0, most = 0;
    for (int64_t i = 0; i < s->count; i++) {
        int64_t alike = 0;
        for (int64_t j = 0; j < s->count; j++) alike += s->rows[j].count == s->rows[i].count;
        if (alike > most) most = alike, width = s->rows[i].count;
    }
    s->regularity = (double)most / (double)sc_max(s->count, 1);
    for (const row_facts *row = s->rows; row < s->rows + s->count; row++) {
        bool is_full = row->count == width && row->filled >= sc_min(width, 2);
        bool is_named =
            row->known >= sc_min(width, 2) || (row == s->rows && row->known && !is_full);
        if ((is_full && !s->header.line) || (is_named && row->known > s->header.known))
            s->header = *row;
    }
}

static bool is_better(const survey *s, const survey *best) {
    bool is_split = s->header.filled > 1, was_split = best->header.filled > 1;
    if (!best->header.line) return true;
    if (s->header.known != best->header.known) return s->header.known > best->header.known;
    return is_split != was_split ? is_split : s->regularity > best->regularity;
}

static scull_status open_table(sc_text_reading *r, row_facts *header) {
    survey best = {0};
    scull_status fault = SCULL_OK;
    for (const char *separator = "\t,;|"; *separator; separator++) {
        survey s = {.reading = r};
        /* Under a wrong separator quotes may seem broken. A real fault is met again later. */
        scull_status status =
            sc_csv_read(r->host,
                        (sc_csv_source){r->file.path, r->file.encoding, *separator, SURVEYED_ROWS,
                                        .keeps_spaces = true, .workbook = r->file.workbook},
                        note_row, &s);
        if (status != SCULL_ERR_DATA) SC_TRY(status);
        if (status) fault = status;
        find_header(&s);
        if (s.header.line && is_better(&s, &best)) best = s, r->file.separator = *separator;
    }
    *header = best.header;
    r->file.layout = SC_TABLE_RECORDS;
    r->file.header_line = header->line;
    r->file.is_padded = header->is_padded;
    if (header->line || fault) return header->line ? SCULL_OK : fault;
    return sc_fail(r->host, SCULL_ERR_DATA, "%s: it is empty; export or copy it again",
                   r->file.path);
}

static scull_status judge_sheet(void *reading, int64_t *score) {
    row_facts header;
    scull_status status = open_table(reading, &header);
    *score = status ? 0 : 1 + header.known;
    return status == SCULL_ERR_DATA ? SCULL_OK : status;
}

static scull_status open_sheet(sc_text_reading *r) {
    r->file.workbook = &r->workbook;
    SC_TRY(sc_open_workbook(&r->workbook, r->host, r->file.path));
    SC_TRY(sc_choose_sheet(&r->workbook, r->request->sheet, sc_sheet_option(r->request),
                           judge_sheet, r));
    return open_table(r, &(row_facts){0});
}

/* ---- Lines ---- */

typedef struct line {
    const char *start, *end;
    int64_t number;
} line;

/* Start with a zeroed one. */
static bool next_line(const sc_text_reading *r, line *l) {
    const char *end = r->file.text.data + r->file.text.size;
    if (l->number && l->end == end) return false;
    l->start = l->number++ ? l->end + 1 : r->file.text.data;
    l->end = l->start < end ? memchr(l->start, '\n', (size_t)(end - l->start)) : NULL;
    if (!l->end) l->end = end;
    return true;
}

static json_t *string_of(line l) {
    return json_stringn_nocheck(l.start, (size_t)(l.end - l.start));
}

static bool is_space(char c) { return c == ' ' || c == '\t'; }

/* What spaces and tabs separate. */
typedef struct fields {
    int64_t count;
    line first, second, last;
} fields;

static fields fields_of(line l) {
    fields f = {0};
    for (const char *at = l.start; at < l.end;) {
        line field = {at, at, l.number};
        while (at < l.end && !is_space(*at)) field.end = ++at;
        if (field.end == field.start) at++;
        if (field.end == field.start) continue;
        if (f.count < 2) *(f.count ? &f.second : &f.first) = field;
        f.last = field;
        f.count++;
    }
    return f;
}

static bool spells(line field, const char *text) {
    return (size_t)(field.end - field.start) == strlen(text) &&
           !memcmp(field.start, text, strlen(text));
}

static scull_status take_at(const sc_text_reading *r, sc_take_record *take, void *user,
                            json_t *record, int64_t number) {
    scull_status status = record ? take(user, record) : sc_json_out_of_memory(r->host);
    json_decref(record);
    return sc_at_record_line(&r->file, status, number);
}

/* Those at the end shift no prediction. */
static void note_blank_lines(const sc_text_reading *r) {
    int64_t first = 0, blank = 0, shifting = 0;
    for (line l = {0}; next_line(r, &l);) {
        if (fields_of(l).count)
            shifting = blank;
        else if (!blank++)
            first = l.number;
    }
    if (shifting)
        sc_notice(r->host,
                  "%s: blank lines get no prediction: %" PRId64 ", the first on line %" PRId64,
                  r->file.path, shifting, first);
}

static scull_status read_plain_lines(const sc_text_reading *r, sc_take_record *take, void *user) {
    for (line l = {0}; next_line(r, &l);)
        if (fields_of(l).count)
            SC_TRY(take_at(r, take, user, json_pack("{s:o}", "text", string_of(l)), l.number));
    return SCULL_OK;
}

/* ---- CoNLL: a word on each line with its tag last, and an empty line after each sentence ---- */

static bool is_entity_tag(line field) {
    return spells(field, "O") ||
           (field.end - field.start > 2 && field.start[1] == '-' && strchr("BIESLU", *field.start));
}

static bool is_remark(fields f) {
    return spells(f.first, "-DOCSTART-") ||
           (spells(f.first, "#") && f.count != 2 && !is_entity_tag(f.last));
}

static bool looks_like_conll(const sc_text_reading *r) {
    int64_t tagged = 0, others = 0;
    for (line l = {0}; l.number < SURVEYED_ROWS && next_line(r, &l);) {
        fields f = fields_of(l);
        if (f.count && !is_remark(f))
            *(f.count > 1 && is_entity_tag(f.last) ? &tagged : &others) += 1;
    }
    return tagged > 4 * others;
}

typedef struct sentence {
    json_t *record;
    int64_t line, width; /* the second: of the file's first line of a word */
    bool is_numbered;    /* its first column counts the words */
} sentence;

static scull_status add_word(const sc_text_reading *r, sentence *s, fields f) {
    if (!s->width) s->width = f.count, s->is_numbered = f.count > 2 && spells(f.first, "1");
    if (f.count != s->width || (f.count < 2 && r->request->with_target))
        return sc_fail(r->host, SCULL_ERR_DATA,
                       "%s: line %" PRId64 ": it has %" PRId64 " columns, but must have %" PRId64
                       ", with the word first and its tag last",
                       r->file.path, f.last.number, f.count, sc_max(s->width, 2));
    if (!s->record) {
        s->record = json_pack("{s:[], s:[]}", SC_WORDS_KEY, SC_TAGS_KEY);
        s->line = f.last.number;
    }
    if (json_array_append_new(json_object_get(s->record, SC_WORDS_KEY),
                              string_of(s->is_numbered ? f.second : f.first)) ||
        json_array_append_new(json_object_get(s->record, SC_TAGS_KEY), string_of(f.last)))
        return sc_json_out_of_memory(r->host);
    return SCULL_OK;
}

static scull_status read_conll(const sc_text_reading *r, sc_take_record *take, void *user) {
    sentence s = {0};
    scull_status status = SCULL_OK;
    line l = {0};
    for (bool goes_on = true; goes_on && !status;) {
        fields f = (goes_on = next_line(r, &l)) ? fields_of(l) : (fields){0};
        if (f.count && !is_remark(f)) status = add_word(r, &s, f);
        if (f.count || !s.record) continue;
        status = take_at(r, take, user, s.record, s.line);
        s.record = NULL;
    }
    json_decref(s.record);
    return status;
}

/* ---- The file ---- */

scull_status sc_open_text_records(sc_text_reading *r, bool is_workbook) {
    const char *path = r->request->path;
    r->file = (sc_record_file){r->host, path, r->request->encoding, .has_any_columns = true};
    if (is_workbook) return open_sheet(r);
    if (sc_has_ending(path, ".conllu"))
        return sc_fail(r->host, SCULL_ERR_UNSUPPORTED,
                       "%s: CoNLL-U has several kinds of tag; keep the word and one tag on each "
                       "line, as 'cut -f2,4' does, in a .conll file",
                       path);
    SC_TRY(sc_record_file_open(&r->file));
    if (r->file.layout != SC_ONE_TEXT) return SCULL_OK;
    r->format = SC_CONLL;
    if (sc_has_ending(path, ".conll|.iob|.iob2|.bio") || looks_like_conll(r)) return SCULL_OK;
    row_facts header;
    SC_TRY(open_table(r, &header));
    sc_text_layout layout =
        r->schema->text.layout ? r->schema->text.layout : r->request->text.layout;
    if (header.known || sc_has_ending(path, ".csv"))
        r->format = SC_JSON_OR_TABLE;
    else if (layout != SC_TAGGED_WORDS || !r->request->with_target)
        r->format = r->request->with_target || sc_has_ending(path, ".tsv") ? SC_JSON_OR_TABLE
                                                                           : SC_PLAIN_LINES;
    if (r->format == SC_PLAIN_LINES) note_blank_lines(r);
    return SCULL_OK;
}

/* ---- A query with its positives and negatives, as judged pairs ---- */

typedef struct pairing {
    const sc_text_reading *reading;
    sc_take_record *take;
    void *user;
} pairing;

static scull_status take_pair(const pairing *p, json_t *record, json_t *passage, bool is_relevant) {
    const sc_text_reading *r = p->reading;
    json_t *pair = json_copy(record);
    bool failed = !pair ||
                  json_object_set(pair, r->texts.items[1].text, passage ? passage : json_null()) ||
                  json_object_set_new(pair, SC_RELEVANCE_KEY, json_integer(is_relevant));
    scull_status status = failed ? sc_json_out_of_memory(r->host) : p->take(p->user, pair);
    json_decref(pair);
    return status;
}

/* A record need not have as many negatives as the others. */
static scull_status take_pairs(void *user, json_t *record) {
    const pairing *p = user;
    const sc_text_reading *r = p->reading;
    for (int64_t i = -1; i < r->negatives.count; i++) {
        json_t *value =
            sc_column_of(record, (i < 0 ? &r->texts.items[1] : &r->negatives.items[i])->text);
        if (!json_is_array(value) && (value || i < 0)) SC_TRY(take_pair(p, record, value, i < 0));
        for (size_t j = 0; j < json_array_size(value); j++)
            SC_TRY(take_pair(p, record, json_array_get(value, j), i < 0));
    }
    return SCULL_OK;
}

static scull_status read_records(const sc_text_reading *r, sc_take_record *take, void *user) {
    pairing pairs = {r, take, user};
    if (r->negatives.count) take = take_pairs, user = &pairs;
    scull_status status = r->format == SC_CONLL ? read_conll(r, take, user)
                          : r->format == SC_PLAIN_LINES
                              ? read_plain_lines(r, take, user)
                              : sc_read_records_again(&r->file, take, user, &(sc_blob){0});
    return status == SCULL_ERR_CANCELLED ? SCULL_OK : status;
}

scull_status sc_read_text_records(const sc_text_reading *r, sc_take_record *take, void *user) {
    sc_text_reading gathering = *r;
    gathering.file.faults = &(sc_record_faults){0};
    return sc_report_record_faults(&gathering.file, read_records(&gathering, take, user));
}

/* ---- Values ---- */

json_t *sc_column_of(json_t *record, const char *name) {
    json_t *found = json_object_get(record, name), *value;
    const char *key;
    json_object_foreach(found ? NULL : record, key, value) {
        if (!found && sc_is_same_name(key, name)) found = value;
    }
    return json_is_null(found) ? NULL : found;
}

/* Moves *at past one item. It is left at the end if a quote does not close. */
static void read_item(const char **at, sc_text *item) {
    char quote = (char)(**at == '\'' || **at == '"' ? *(*at)++ : 0);
    item->length = 0;
    for (; **at && (quote ? **at != quote : !strchr(", \n]", **at)); ++*at) {
        if (**at == '\\' && (*at)[1] && strchr("\\'\"", (*at)[1])) ++*at;
        sc_text_add(item, "%c", **at);
    }
    *at += quote && **at;
}

/* NumPy prints no commas. */
static scull_status parse_list(const scull_host *host, const char *at, json_t **list) {
    sc_text item = {.host = host};
    bool failed = !(*list = json_array());
    while (!failed && *(at += strspn(at, ", \n")) && *at != ']') {
        read_item(&at, &item);
        failed = item.failed ||
                 json_array_append_new(*list, json_stringn_nocheck(item.length ? item.chars : "",
                                                                   (size_t)item.length));
    }
    sc_text_clear(&item);
    if (!failed && *at && !at[1 + strspn(at + 1, " ")]) return SCULL_OK;
    json_decref(*list);
    *list = NULL;
    return failed ? sc_json_out_of_memory(host) : SCULL_OK;
}

scull_status sc_list_in(const scull_host *host, json_t *value, json_t **list) {
    const char *text = json_string_value(value);
    *list = json_is_array(value) ? json_incref(value) : NULL;
    if (!text || *(text += strspn(text, " ")) != '[') return SCULL_OK;
    SC_TRY(sc_json_load(host, text, (int64_t)strlen(text), 0, NULL, list));
    return *list ? SCULL_OK : parse_list(host, text + 1, list);
}
