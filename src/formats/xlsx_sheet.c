/* xlsx_sheet.c: a sheet's cells, as rows of text. */
#include "formats/xlsx.h"

#include "base/list.h"
#include "base/number.h"
#include "base/shape.h"
#include "formats/quote.h"
#include "formats/stream.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_COLUMNS = 1 << 14, MOST_ROWS = 1 << 20, LONGEST_ROW = 16 << 20 /* bytes */ };
#define ENOUGH_ROWS SCULL_ERR_CANCELLED /* stops the parser at the source's last line */

typedef struct place {
    int64_t row, column; /* from 1, and from 0 */
} place;

typedef struct sc_merged_cells {
    place first, last;
} merge;

typedef struct column {
    const char *merged; /* the value of its cells down to `merged_until` */
    int64_t merged_until;
    bool is_merged_number;
} column;

#define CELL_TYPES "|n|s|b|str|inlineStr|e|d"
enum { NO_TYPE, NUMBER, SHARED, BOOLEAN, FORMULA_TEXT, INLINE_TEXT, ERROR_VALUE };

typedef struct reading {
    const sc_workbook *book;
    sc_csv_source source;
    sc_csv_taker *take;
    void *user;
    sc_region region;
    int64_t next_merge;
    bool has_enough;

    place at; /* of the last row and cell that were opened */
    sc_xlsx_text value;
    int type;
    sc_cell_format format;
    bool has_formula;

    /* The row in the making. Each array has MOST_COLUMNS. */
    column *columns;
    const char **cells;
    int64_t *lengths;
    bool *is_number, *is_quoted;
    char *text;
    int64_t count, filled, text_size, text_capacity;
    int64_t width, last_given;       /* of the widest row so far; the last row's number */
    bool merges_down, merges_across; /* some cell that begins in it */
    int64_t merged_width;            /* up to the last column that has been merged down */
    int64_t bytes_given;
} reading;

static scull_status damaged(const reading *r, const char *fault) {
    return sc_archive_is_damaged(&r->book->archive, r->book->sheet->member, fault);
}

/* Such as AB12. Returns what follows it, or NULL. */
static const char *parse_place(const char *text, place *p) {
    *p = (place){0, 0};
    for (; *text >= 'A' && *text <= 'Z' && p->column <= MOST_COLUMNS; text++)
        p->column = 26 * p->column + *text - 'A' + 1;
    for (; *text >= '0' && *text <= '9' && p->row <= MOST_ROWS; text++)
        p->row = 10 * p->row + *text - '0';
    p->column--;
    return p->column >= 0 && p->column < MOST_COLUMNS && p->row && p->row <= MOST_ROWS ? text
                                                                                       : NULL;
}

/* ---- Merged cells, which are listed after all the rows ---- */

static scull_status take_merge(void *user, const char *tag, const char **attributes) {
    sc_workbook *book = user;
    merge m;
    if (strcmp(tag, "mergeCell") != 0) return SCULL_OK;
    const char *rest = parse_place(sc_xml_attribute(attributes, "ref"), &m.first);
    if (!rest || *rest != ':' || !parse_place(rest + 1, &m.last)) return SCULL_OK;
    if (!sc_reserve(book->region.host, &book->merges, &book->merge_capacity, book->merge_count + 1,
                    sizeof m))
        return SCULL_ERR_MEMORY;
    book->merges[book->merge_count++] = m;
    return SCULL_OK;
}

/* Of places, or of merges. */
static int by_place(const void *first, const void *second) {
    const place *a = first, *b = second;
    return (int)(a->row != b->row ? a->row - b->row : a->column - b->column);
}

scull_status sc_list_merged_cells(sc_workbook *book) {
    static const sc_xml_handler merges = {.open = take_merge};
    book->merge_count = 0;
    SC_TRY(sc_read_xml(&book->archive, book->sheet->member, &merges, book));
    if (book->merges) qsort(book->merges, (size_t)book->merge_count, sizeof(merge), by_place);
    return SCULL_OK;
}

static scull_status note_merge(reading *r, const char *text, bool is_number) {
    const merge *all = r->book->merges;
    int64_t count = r->book->merge_count;
    while (r->next_merge < count && by_place(&all[r->next_merge], &r->at) < 0) r->next_merge++;
    if (r->next_merge == count || by_place(&all[r->next_merge], &r->at)) return SCULL_OK;
    place last = all[r->next_merge].last;
    *(last.row > r->at.row ? &r->merges_down : &r->merges_across) = true;
    if (last.row <= r->at.row) return SCULL_OK;
    const char *kept = sc_region_format(&r->region, "%s", text);
    r->columns[r->at.column] = (column){kept, last.row, is_number};
    r->merged_width = sc_max(r->merged_width, r->at.column + 1);
    return kept ? SCULL_OK : SCULL_ERR_MEMORY;
}

/* ---- Rows ---- */

/* A small file can hold many uses of a long string, or many cells that it leaves out. */
static scull_status count_bytes(reading *r, int64_t bytes) {
    const sc_xml_archive *archive = &r->book->archive;
    return sc_check_unpacked_size(archive->host, archive->path, archive->size,
                                  r->bytes_given += bytes);
}

static scull_status add_cell(reading *r, const char *text, bool is_number) {
    int64_t size = (int64_t)strlen(text);
    if (r->text_size + size > LONGEST_ROW) return damaged(r, "a row of over 16 MiB");
    SC_TRY(count_bytes(r, size + 1));
    if (!sc_reserve(r->region.host, &r->text, &r->text_capacity,
                    r->text_size + size + 1 + SC_CSV_SLACK, 1))
        return SCULL_ERR_MEMORY;
    int64_t length = sc_csv_copy_cell(&r->source, r->text + r->text_size, text, (size_t)size);
    r->text_size += length + 1;
    r->is_number[r->count] = is_number;
    r->lengths[r->count++] = length;
    r->filled += length > 0;
    return SCULL_OK;
}

/* Adds the cells that the file leaves out, up to that count. */
static scull_status fill_in(reading *r, int64_t count) {
    while (r->count < count) {
        const column *c = &r->columns[r->count];
        bool is_merged = c->merged_until >= r->at.row;
        SC_TRY(add_cell(r, is_merged ? c->merged : "", is_merged && c->is_merged_number));
    }
    return SCULL_OK;
}

static scull_status give_empty_rows(reading *r) {
    static const char empty[SC_CSV_SLACK] = "";
    static const int64_t no_length[2] = {0};
    static const bool no[2] = {false};
    /* As a line of separators alone. */
    const char *cells[2] = {empty, empty};
    while (++r->last_given < r->at.row)
        SC_TRY(r->take(r->user, &(sc_csv_row){r->last_given, sc_min(r->width, 2), 0, cells,
                                              no_length, no, .is_number = no}));
    return SCULL_OK;
}

/* Empty rows are given only once a later one has a value, since formatting alone makes many. A row
 * with only its first cell stays short, as it may be a note. */
static scull_status end_row(reading *r) {
    /* The upper row of a header, which names groups of columns. Its other names reach down. */
    bool names_groups = r->merges_down && r->merges_across && r->count > r->width;
    if (r->filled && !names_groups) {
        r->width = sc_max(sc_max(r->width, r->count), r->merged_width);
        SC_TRY(fill_in(r, r->width));
        SC_TRY(give_empty_rows(r));
        for (int64_t i = 0, start = 0; i < r->count; start += r->lengths[i++] + 1)
            r->cells[i] = r->text + start;
        int64_t count = r->filled == 1 && r->lengths[0] ? 1 : r->count;
        SC_TRY(r->take(r->user, &(sc_csv_row){r->at.row, count, r->filled, r->cells, r->lengths,
                                              r->is_quoted, .is_number = r->is_number}));
    }
    r->count = r->filled = r->text_size = 0;
    r->merges_down = r->merges_across = false;
    return SCULL_OK;
}

static scull_status start_row(reading *r, const char *number) {
    int64_t row = r->at.row + 1;
    if ((*number && !sc_parse_integer(number, &row)) || row <= r->at.row || row > MOST_ROWS ||
        r->count)
        return damaged(r, "rows out of order");
    r->at = (place){row, -1};
    r->has_enough = r->source.last_line && row > r->source.last_line;
    return r->has_enough ? ENOUGH_ROWS : SCULL_OK;
}

/* ---- Cells ---- */

/* Days since 1900 or 1904. The first count has a 29 February 1900. False outside the calendar. */
static bool spell_date(const reading *r, double days, sc_digits *text) {
    enum { DAY = 86400, TO_1970 = 25569, TO_1904 = 1462, TO_10000 = 2958466 };
    if (r->format == SC_AS_TIME && days >= 0 && days < TO_10000) {
        int64_t s = llround(days * DAY);
        return snprintf(text->chars, sizeof text->chars, "%02" PRId64 ":%02d:%02d", s / 3600,
                        (int)(s / 60 % 60), (int)(s % 60));
    }
    days += r->book->counts_from_1904 ? TO_1904 : days >= 1 && days < 60;
    if (r->format != SC_AS_DATE || fabs(days) >= TO_10000) return false;
    /* Windows's gmtime knows nothing before 1970. The calendar repeats every 400 years. */
    const int64_t cycle = INT64_C(146097) * DAY;
    int64_t seconds = llround(days * DAY) - (int64_t)TO_1970 * DAY;
    int64_t cycles = seconds / cycle - (seconds % cycle < 0);
    struct tm t;
    if (!gmtime_r(&(time_t){(time_t)(seconds - cycles * cycle)}, &t)) return false;
    int length = snprintf(text->chars, sizeof text->chars, "%d-%02d-%02d",
                          t.tm_year + 1900 + 400 * (int)cycles, t.tm_mon + 1, t.tm_mday);
    return !(seconds % DAY) ||
           strftime(text->chars + length, sizeof text->chars - (size_t)length, " %H:%M:%S", &t);
}

static scull_status lacks_result(const reading *r) {
    return sc_fail(r->region.host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": the formula in column %" PRId64 " of the sheet '%s' has "
                   "no stored result; calculate the workbook in a spreadsheet program, and save it",
                   r->book->archive.path, r->at.row, r->at.column + 1,
                   sc_printable_of(r->book->sheet->name).chars);
}

static scull_status end_cell(reading *r) {
    const char *text = sc_xlsx_text_finish(&r->value);
    bool is_number = false;
    sc_digits spelt;
    double value;
    int64_t index;
    bool is_stand_in = !*text || (r->book->needs_calculation && !strcmp(text, "0"));
    if (r->has_formula && r->type <= NUMBER && is_stand_in && !r->source.last_line)
        return lacks_result(r);
    if (!*text) return SCULL_OK;
    if (r->at.column < r->count) return damaged(r, "cells out of order");
    if (r->type == SHARED) {
        if (!sc_parse_integer(text, &index) || index < 0 || index >= r->book->string_count)
            return damaged(r, "a string that the workbook lacks");
        text = r->book->strings[index];
    } else if (r->type == ERROR_VALUE && !strpbrk(text, "!?")) {
        text = "#N/A"; /* such as #GETTING_DATA, which a table would take for a word */
    } else if (r->type == BOOLEAN) {
        text = sc_index_in("0|false", text) < 0 ? "TRUE" : "FALSE";
    } else if (r->type <= NUMBER && sc_parse_real(text, &value)) {
        is_number = !spell_date(r, value, &spelt);
        if (is_number && strpbrk(text, ".eE"))
            spelt = sc_exact_text(value); /* 1.1000000000000001 */
        if (!is_number || strpbrk(text, ".eE")) text = spelt.chars;
    }
    SC_TRY(fill_in(r, r->at.column));
    SC_TRY(note_merge(r, text, is_number));
    return add_cell(r, text, is_number);
}

static scull_status start_cell(reading *r, const char **attributes) {
    const char *name = sc_xml_attribute(attributes, "r");
    place p = {r->at.row, r->at.column + 1};
    int64_t style;
    if ((*name && !parse_place(name, &p)) || !r->at.row || p.column >= MOST_COLUMNS)
        return damaged(r, "a cell with no place");
    r->at.column = p.column;
    const char *type = sc_xml_attribute(attributes, "t");
    r->type = *type ? sc_index_in(CELL_TYPES, type) : NO_TYPE;
    if (r->type < 0) return damaged(r, "a cell of no known type");
    bool has_style = sc_parse_integer(sc_xml_attribute(attributes, "s"), &style) && style >= 0 &&
                     style < r->book->style_count;
    r->format = has_style ? r->book->formats[style] : SC_AS_NUMBER;
    r->has_formula = false;
    r->value.length = 0;
    return SCULL_OK;
}

static scull_status open_tag(void *user, const char *tag, const char **attributes) {
    reading *r = user;
    sc_xlsx_text_tag(&r->value, tag, true);
    r->has_formula |= !strcmp(tag, "f");
    if (!strcmp(tag, "c")) return start_cell(r, attributes);
    return strcmp(tag, "row") ? SCULL_OK : start_row(r, sc_xml_attribute(attributes, "r"));
}

static scull_status close_tag(void *user, const char *tag) {
    reading *r = user;
    sc_xlsx_text_tag(&r->value, tag, false);
    if (!strcmp(tag, "c")) return end_cell(r);
    if (!strcmp(tag, "row")) return end_row(r);
    r->has_enough = !strcmp(tag, "sheetData"); /* drawings have tags of the same names */
    return r->has_enough ? ENOUGH_ROWS : SCULL_OK;
}

static scull_status add_text(void *user, const char *text, int64_t length) {
    reading *r = user;
    return sc_xlsx_text_add(r->book, &r->value, text, length);
}

static scull_status read_sheet(reading *r) {
    static const sc_xml_handler cells = {open_tag, close_tag, add_text};
    const sc_workbook *book = r->book;
    r->columns = sc_region_alloc(&r->region, MOST_COLUMNS, sizeof *r->columns);
    r->cells = sc_region_alloc(&r->region, MOST_COLUMNS, sizeof *r->cells);
    r->lengths = sc_region_alloc(&r->region, MOST_COLUMNS, sizeof *r->lengths);
    r->is_number = sc_region_alloc(&r->region, MOST_COLUMNS, sizeof *r->is_number);
    r->is_quoted = sc_region_alloc(&r->region, MOST_COLUMNS, sizeof *r->is_quoted);
    if (!r->columns || !r->cells || !r->lengths || !r->is_number || !r->is_quoted)
        return SCULL_ERR_MEMORY;
    scull_status status = sc_read_xml(&book->archive, book->sheet->member, &cells, r);
    return r->has_enough ? SCULL_OK : status;
}

scull_status sc_read_sheet(sc_csv_source source, sc_csv_taker *take, void *user) {
    const scull_host *host = source.workbook->region.host;
    reading r = {source.workbook, source, take, user, .region.host = host, .value.host = host};
    scull_status status = read_sheet(&r);
    sc_free(host, r.value.chars);
    sc_free(host, r.text);
    sc_region_free(&r.region);
    return status;
}
