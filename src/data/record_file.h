/* record_file.h: a file of records for a language model: JSON Lines, a JSON list, or a table with
 * the same keys as its columns. Any other text is one record. */
#ifndef SC_RECORD_FILE_H
#define SC_RECORD_FILE_H

#include "base/file.h"
#include "formats/xlsx.h"

#include <jansson.h>

typedef enum sc_record_layout { SC_ONE_TEXT, SC_JSON_RECORDS, SC_TABLE_RECORDS } sc_record_layout;

/* The lines of some of a file's bad records. */
typedef struct sc_fault_lines {
    int64_t count, first[10];
} sc_fault_lines;

/* So that one message reports them all. Start with a zeroed one. */
typedef struct sc_record_faults {
    char message[SC_MESSAGE_SIZE]; /* about the first */
    sc_fault_lines alike, others;  /* with that message, and with any other */
} sc_record_faults;

/* Fill in the first five. It must be closed, whatever failed. */
typedef struct sc_record_file {
    const scull_host *host;
    const char *path, *encoding;
    bool has_first_rules; /* which know no tables, and fewer files as JSON */
    bool has_any_columns; /* so the caller finds a table's header itself */

    sc_record_layout layout;
    sc_blob text;
    char separator;
    int64_t header_line;
    const struct sc_workbook *workbook; /* or NULL */
    bool is_padded; /* as the header shows, spaces around a cell are no part of it */
    sc_workbook own_workbook;
    sc_record_faults *faults; /* or NULL, to stop at the first bad record */
} sc_record_file;

scull_status sc_record_file_open(sc_record_file *file);
/* In its place, for a workbook. `sheet` and `option` are as for sc_choose_sheet. */
scull_status sc_record_file_open_sheet(sc_record_file *file, const char *sheet, const char *option);
void sc_record_file_close(sc_record_file *file);

/* endings: with '|' between them. Each may be followed by ".gz". */
bool sc_has_ending(const char *path, const char *endings);
/* Puts the file's name and the line before a message that is about a record. If the file gathers
 * faults, SCULL_ERR_DATA goes to those instead, and the reading goes on. */
scull_status sc_at_record_line(const sc_record_file *file, scull_status status, int64_t line);
/* After such a reading, which ended with that status. */
scull_status sc_report_record_faults(const sc_record_file *file, scull_status status);

/* A message of `take` that is about the record gets the file's name and the line. */
typedef scull_status sc_take_record(void *user, json_t *record);
/* A notice names the keys that hold text and are not read. */
scull_status sc_read_records(const sc_record_file *file, sc_take_record *take, void *user);
/* With no notice. While `take` runs, *text is the record as a JSON file has it, or else empty. */
scull_status sc_read_records_again(const sc_record_file *file, sc_take_record *take, void *user,
                                   sc_blob *text);

#endif
