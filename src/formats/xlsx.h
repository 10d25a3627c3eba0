/* xlsx.h: the sheets of an Excel workbook, as rows of text cells like those of a CSV file.
 *
 * Where sc_file_prefix says that a file is a workbook:
 *
 *     sc_workbook book;
 *     sc_open_workbook(&book, host, path);
 *     sc_choose_sheet(&book, name_or_null, "sheet", judge, user);
 *     sc_csv_read(host, (sc_csv_source){path, .workbook = &book}, take, user);
 *     sc_close_workbook(&book);
 *
 * A row's `line` is its number in the sheet. A number has a decimal point and no formatting, a date
 * is as in 2024-01-31 09:30:00, and a formula is its stored result. Cells that are merged down a
 * column all have the first one's value. Of a header in two rows, the lower is given. */
#ifndef SC_XLSX_H
#define SC_XLSX_H

#include "base/region.h"
#include "formats/csv_reader.h"
#include "formats/xml.h"

#define SC_WORKBOOK_MEMBER "xl/workbook.xml"

typedef struct sc_sheet {
    const char *name, *id;
    const char *member; /* NULL unless it is a sheet of cells */
    bool is_hidden;
} sc_sheet;

/* What a cell's style makes of its number. */
typedef enum sc_cell_format { SC_AS_NUMBER, SC_AS_DATE, SC_AS_TIME } sc_cell_format;

typedef struct sc_workbook {
    sc_xml_archive archive;
    sc_region region;
    sc_sheet *sheets;
    const sc_sheet *sheet; /* the one that is read */
    const char **strings;  /* that cells share */
    uint8_t *formats;      /* the sc_cell_format of each style */
    struct sc_merged_cells
        *merges; /* of that sheet, once it is chosen; in the order of its cells */
    int64_t sheet_count, string_count, style_count, merge_count;
    int64_t sheet_capacity, string_capacity, style_capacity, merge_capacity;
    bool counts_from_1904;
    bool needs_calculation; /* as a library marks it, whose formulas have no results yet */
} sc_workbook;

/* Of a zip file. A damaged one is none. */
scull_status sc_is_workbook(const scull_host *host, const char *path, bool *verdict);
/* It must be closed, whatever failed. So may one that is all zeros. */
scull_status sc_open_workbook(sc_workbook *book, const scull_host *host, const char *path);
void sc_close_workbook(sc_workbook *book);

/* Reads the start of book->sheet, and says how well it suits; 0 for not at all. */
typedef scull_status sc_sheet_judge(void *user, int64_t *score);
/* Sets book->sheet. With no name it is the visible one that scores best. A tie above 0 is an error
 * that asks for --`option`. */
scull_status sc_choose_sheet(sc_workbook *book, const char *name, const char *option,
                             sc_sheet_judge *judge, void *user);

/* xlsx_sheet.c: what sc_csv_read does for a workbook. */
scull_status sc_read_sheet(sc_csv_source source, sc_csv_taker *take, void *user);

/* ---- For those two files ---- */

scull_status sc_list_merged_cells(sc_workbook *book);

/* A text that comes in runs. Start as {.host = host}. */
typedef struct sc_xlsx_text {
    const scull_host *host;
    char *chars;
    int64_t length, capacity;
    bool is_open, is_phonetic;
} sc_xlsx_text;
/* Follows the tags within a string or a cell. */
void sc_xlsx_text_tag(sc_xlsx_text *text, const char *tag, bool opens);
scull_status sc_xlsx_text_add(const sc_workbook *book, sc_xlsx_text *text, const char *piece,
                              int64_t length);
/* With such escapes as _x000D_ undone. It lasts until the next piece, which begins a new text. */
const char *sc_xlsx_text_finish(sc_xlsx_text *text);

#endif
