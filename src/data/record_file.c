#include "data/record_file.h"

#include "base/list.h"
#include "base/shape.h"
#include "data/utf8_file.h"
#include "formats/csv_reader.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "text/records.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LAST_HEADER_LINE = 20 };

static bool is_about_record(scull_status status) {
    return status == SCULL_ERR_DATA || status == SCULL_ERR_USAGE || status == SCULL_ERR_UNSUPPORTED;
}

static scull_status fail_at_line(const sc_record_file *file, scull_status status, int64_t line) {
    if (!is_about_record(status)) return status;
    return sc_fail(file->host, status, "%s: line %" PRId64 ": %s", file->path, line,
                   file->host->message);
}

scull_status sc_at_record_line(const sc_record_file *file, scull_status status, int64_t line) {
    sc_record_faults *f = file->faults;
    if (f && f->alike.count && status == SCULL_ERR_CANCELLED) return SCULL_OK; /* count them all */
    if (!f || status != SCULL_ERR_DATA) return fail_at_line(file, status, line);
    if (!f->alike.count) snprintf(f->message, sizeof f->message, "%s", file->host->message);
    sc_fault_lines *lines = strcmp(f->message, file->host->message) ? &f->others : &f->alike;
    if (lines->count < SC_COUNT(lines->first)) lines->first[lines->count] = line;
    lines->count++;
    return SCULL_OK;
}

/* Those from number `start` on, as a sentence; or "" if there are none. */
static sc_path list_lines(const char *what, const sc_fault_lines *lines, int64_t start) {
    int64_t count = lines->count - start, end = sc_min(lines->count, SC_COUNT(lines->first));
    if (!count) return (sc_path){""};
    const char *plural = count > 1 ? "s" : "";
    sc_path text =
        sc_path_format(". %s %" PRId64 " more record%s, on line%s", what, count, plural, plural);
    for (int64_t i = start; i < end; i++)
        text = sc_path_format("%s%s %" PRId64, text.chars, i > start ? "," : "", lines->first[i]);
    return sc_path_format("%s%s", text.chars, end < lines->count ? " and later" : "");
}

scull_status sc_report_record_faults(const sc_record_file *file, scull_status status) {
    const sc_record_faults *f = file->faults;
    if (!f->alike.count || (status && !is_about_record(status))) return status;
    return sc_fail(file->host, SCULL_ERR_DATA, "%s: line %" PRId64 ": %s%s%s", file->path,
                   f->alike.first[0], f->message,
                   list_lines("The same goes for", &f->alike, 1).chars,
                   list_lines("Something else is wrong with", &f->others, 0).chars);
}

bool sc_has_ending(const char *path, const char *endings) {
    for (sc_entry ending; sc_next_entry(&endings, '|', &ending);)
        if (sc_path_ends_with(path, ending.chars) ||
            sc_path_ends_with(path, sc_path_format("%s.gz", ending.chars).chars))
            return true;
    return false;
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

static scull_status unparsed(const scull_host *host, const json_error_t *error) {
    if (json_error_code(error) == json_error_null_character)
        return sc_fail(host, SCULL_ERR_DATA, "it has \\u0000, which no text has; remove that");
    return sc_fail(host, SCULL_ERR_DATA, "it is not JSON: %s", error->text);
}

static scull_status read_json(const sc_record_file *file, sc_take_record *take, void *user,
                              sc_blob *text) {
    const char *counted = file->text.data, *end = counted + file->text.size;
    int64_t line = 1; /* at `counted` */
    for (const char *at = next_value(counted, end); at < end; at = next_value(at, end)) {
        json_error_t error;
        json_t *record;
        SC_TRY(sc_json_load_first(file->host, at, end - at, &error, &record));
        bool is_parsed = record;
        if (record) *text = (sc_blob){at, error.position, false};
        scull_status status = record ? take(user, record) : unparsed(file->host, &error);
        json_decref(record);
        if (status) line += sc_line_at(counted, at) - 1, counted = at;
        SC_TRY((is_parsed ? sc_at_record_line : fail_at_line)(file, status, line));
        at += error.position;
    }
    return SCULL_OK;
}

static scull_status is_json(const sc_record_file *file, bool *is_so) {
    const char *end = file->text.data + file->text.size, *at = past(file->text.data, end, " \t\n[");
    json_t *first;
    SC_TRY(sc_json_load_first(file->host, at, end - at, &(json_error_t){0}, &first));
    *is_so = json_is_object(first) || (end - at > 1 && at[0] == '{' && at[1] == '"') ||
             sc_path_ends_with(file->path, ".jsonl") || sc_path_ends_with(file->path, ".json");
    json_decref(first);
    if (*is_so || file->has_first_rules) return SCULL_OK;
    /* The first line may be the one that is broken. */
    const char *second = memchr(at, '\n', (size_t)(end - at));
    second = second ? past(second, end, " \t\n") : end;
    SC_TRY(sc_json_load_first(file->host, second, end - second, &(json_error_t){0}, &first));
    *is_so = sc_is_record(first) || sc_has_ending(file->path, ".jsonl|.json|.ndjson|.jsonlines");
    json_decref(first);
    return SCULL_OK;
}

/* ---- Tables ---- */

static sc_csv_source source_of(const sc_record_file *file, char separator, int64_t last_line) {
    return (sc_csv_source){file->path,
                           file->encoding,
                           separator,
                           last_line,
                           .keeps_spaces = !file->is_padded,
                           .workbook = file->workbook};
}

static bool is_blank_row(const sc_csv_row *row) {
    for (int64_t i = 0; i < row->count; i++)
        if (row->cells[i][strspn(row->cells[i], " \t")]) return false;
    return true;
}

typedef struct search {
    sc_record_file *file;
    char separator;
    int64_t least_cells, most_cells; /* the second: of the best header so far */
    bool is_padded;
} search;

/* The header is the widest row with a record's keys, so only the true separator finds it. */
static scull_status try_as_header(void *user, const sc_csv_row *row) {
    search *s = user;
    json_t *keys = json_object();
    bool failed = !keys, is_first = s->file->separator != s->separator;
    bool is_padded = false;
    for (int64_t i = 0; i < row->count; i++) {
        failed |= json_object_set_new(keys, row->cells[i], json_true()) != 0;
        is_padded |= i && *row->cells[i] == ' ';
    }
    if (is_first && sc_is_record(keys) && row->count >= s->least_cells &&
        row->count > s->most_cells) {
        s->most_cells = row->count;
        s->file->separator = s->separator;
        s->file->header_line = row->line;
        s->is_padded = is_padded;
    }
    json_decref(keys);
    return failed ? sc_json_out_of_memory(s->file->host) : SCULL_OK;
}

/* Under another name than a table's, a header is the first line, and has several columns. */
static scull_status find_header(sc_record_file *file) {
    bool is_named = file->workbook || sc_has_ending(file->path, ".csv|.tsv");
    search s = {file, .least_cells = is_named ? 1 : 2};
    for (const char *separator = ",;\t|"; (s.separator = *separator); separator++) {
        scull_status status =
            sc_csv_read(file->host, source_of(file, s.separator, is_named ? LAST_HEADER_LINE : 1),
                        try_as_header, &s);
        if (status != SCULL_ERR_DATA) SC_TRY(status); /* a real fault is met again later */
    }
    file->is_padded = s.is_padded;
    if (file->header_line || !is_named) return SCULL_OK;
    return sc_fail(file->host, SCULL_ERR_DATA,
                   "%s: it has no columns that a language model can read; call them prompt and "
                   "completion, instruction and output, messages, or text",
                   file->path);
}

typedef struct table {
    const sc_record_file *file;
    sc_take_record *take;
    void *user;
    json_t *header; /* a list of names */
} table;

static scull_status take_header(table *t, const sc_csv_row *row) {
    for (int64_t i = 0; i < row->count; i++) {
        for (int64_t j = 0; j < i; j++)
            if (*row->cells[i] && !strcmp(row->cells[i], row->cells[j]))
                return sc_fail(t->file->host, SCULL_ERR_DATA,
                               "several columns are called '%s'; rename them",
                               sc_printable_of(row->cells[i]).chars);
        if (json_array_append_new(t->header, json_string(row->cells[i])))
            return sc_json_out_of_memory(t->file->host);
    }
    return SCULL_OK;
}

/* An empty cell is a missing key, and a header that comes again is passed over. */
static scull_status take_cells(table *t, const sc_csv_row *row, json_t *record) {
    bool is_header = true;
    for (int64_t i = 0; i < row->count; i++) {
        const char *name = json_string_value(json_array_get(t->header, (size_t)i)),
                   *cell = row->cells[i];
        if (!*cell || (name && !*name && t->file->has_any_columns)) continue;
        if (!name)
            return sc_fail(t->file->host, SCULL_ERR_DATA,
                           "it has more cells than the header; put quotes around a cell that has "
                           "the separator in it");
        is_header &= !strcmp(name, cell);
        if (json_object_set_new(record, name, json_string(cell)))
            return sc_json_out_of_memory(t->file->host);
    }
    if (is_header) return SCULL_OK;
    if (t->file->has_any_columns || sc_is_record(record)) return t->take(t->user, record);
    return sc_fail(t->file->host, SCULL_ERR_DATA,
                   "the cell for its prompt or text is empty; fill it in, or remove the row");
}

static scull_status take_row(void *user, const sc_csv_row *row) {
    table *t = user;
    if (row->line < t->file->header_line || is_blank_row(row)) return SCULL_OK;
    json_t *record = json_object();
    bool is_header = row->line == t->file->header_line;
    scull_status status = is_header ? take_header(t, row) : take_cells(t, row, record);
    json_decref(record);
    return (is_header ? fail_at_line : sc_at_record_line)(t->file, status, row->line);
}

/* ---- The file ---- */

static scull_status judge_sheet(void *user, int64_t *score) {
    sc_record_file trial = *(sc_record_file *)user;
    scull_status status = find_header(&trial);
    *score = !status;
    return status == SCULL_ERR_DATA ? SCULL_OK : status;
}

scull_status sc_record_file_open_sheet(sc_record_file *file, const char *sheet,
                                       const char *option) {
    sc_workbook *book = &file->own_workbook;
    file->workbook = book;
    file->layout = SC_TABLE_RECORDS;
    SC_TRY(sc_open_workbook(book, file->host, file->path));
    SC_TRY(sc_choose_sheet(book, sheet, option, judge_sheet, file));
    return find_header(file);
}

scull_status sc_record_file_open(sc_record_file *file) {
    bool has_json;
    SC_TRY(sc_read_as_utf8(file->host, file->path, file->encoding, &file->text));
    SC_TRY(is_json(file, &has_json));
    if (!has_json && !file->has_first_rules && !file->has_any_columns) SC_TRY(find_header(file));
    file->layout = has_json ? SC_JSON_RECORDS : file->header_line ? SC_TABLE_RECORDS : SC_ONE_TEXT;
    return SCULL_OK;
}

void sc_record_file_close(sc_record_file *file) {
    sc_blob_free(file->host, &file->text);
    sc_close_workbook(&file->own_workbook);
}

scull_status sc_read_records_again(const sc_record_file *file, sc_take_record *take, void *user,
                                   sc_blob *text) {
    *text = (sc_blob){0};
    if (file->layout == SC_JSON_RECORDS) return read_json(file, take, user, text);
    bool is_table = file->layout == SC_TABLE_RECORDS;
    json_t *json = is_table ? json_array()
                            : json_pack("{s:o}", "text",
                                        json_stringn_nocheck(file->text.size ? file->text.data : "",
                                                             (size_t)file->text.size));
    if (!json) return sc_json_out_of_memory(file->host);
    scull_status status = is_table ? sc_csv_read(file->host, source_of(file, file->separator, 0),
                                                 take_row, &(table){file, take, user, json})
                                   : take(user, json);
    json_decref(json);
    return status;
}

typedef struct survey {
    const scull_host *host;
    sc_take_record *take;
    void *user;
    json_t *unread; /* an object with those keys */
} survey;

static scull_status note_unread_keys(void *user, json_t *record) {
    enum { MOST_NAMED = 12 };
    survey *s = user;
    const char *key;
    json_t *value;
    json_object_foreach(record, key, value) {
        if (!json_string_length(value) || json_object_get(s->unread, key)) continue;
        if (json_object_size(s->unread) == MOST_NAMED) break;
        if (!sc_record_reads(record, value) && json_object_set_new(s->unread, key, json_true()))
            return sc_json_out_of_memory(s->host);
    }
    return s->take(s->user, record);
}

scull_status sc_read_records(const sc_record_file *file, sc_take_record *take, void *user) {
    if (file->has_first_rules) return sc_read_records_again(file, take, user, &(sc_blob){0});
    survey s = {file->host, take, user, json_object()};
    scull_status status = sc_read_records_again(file, note_unread_keys, &s, &(sc_blob){0});
    sc_text names = {.host = file->host};
    const char *key;
    json_t *value;
    json_object_foreach(s.unread, key, value)
        sc_text_add(&names, "%s'%s'", names.length ? ", " : "", sc_printable_of(key).chars);
    if (!status && names.failed) status = SCULL_ERR_MEMORY;
    if (!status && names.length)
        sc_notice(file->host, "%s: the model is not shown the text in %s", file->path, names.chars);
    sc_text_clear(&names);
    json_decref(s.unread);
    return status;
}
