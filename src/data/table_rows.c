/* table_rows.c: checks each row's shape against the header, and spools the cells that are needed.
 */
#include "data/table.h"

#include "base/number.h"

#include <string.h>

static scull_status wrong_width(const sc_table *table, sc_row_head head, const char *remedy) {
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 " has %" PRId64 " cell%s, but the header in line %" PRId64
                   " has %" PRId64 "; %s",
                   table->request->path, head.line, head.width, head.width == 1 ? "" : "s",
                   table->header_line, table->width, remedy);
}

static scull_status keep_row(sc_row_spooler *s, const sc_csv_row *row, sc_row_head head) {
    sc_table *table = s->table;
    bool is_empty = !table->request->with_target;
    table->rows++;
    for (int64_t i = 0; i < table->count && is_empty; i++)
        is_empty = table->columns[i].place >= row->count || !row->lengths[table->columns[i].place];
    if (is_empty) sc_tally_add(&s->empty, row->line, "");
    for (sc_table_column *c = table->columns; row->is_number && c < table->columns + table->count;
         c++)
        c->has_point |=
            c->place < row->count && row->is_number[c->place] && strchr(row->cells[c->place], '.');
    return sc_spool_add(&table->spool, row, head);
}

/* Predictions must line up with the file's rows. One column has no separator to mark a row by. */
static scull_status take_empty_row(sc_row_spooler *s, const sc_csv_row *row) {
    if (s->table->request->with_target) return SCULL_OK;
    if (row->count > 1 || s->table->width == 1)
        return keep_row(s, row, (sc_row_head){row->line, s->table->width});
    sc_tally_add(&s->blank, row->line, "");
    return SCULL_OK;
}

/* As where files were joined, each perhaps with its byte-order mark. */
static bool repeats_header(const sc_table *table, const sc_csv_row *row) {
    for (const sc_table_column *c = table->columns; c < table->columns + table->count; c++) {
        const char *text = c->place < row->count ? row->cells[c->place] : "";
        if (strcmp(text + (strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3), c->name) != 0) return false;
    }
    return table->count > 1;
}

/* Whether each line of a quoted cell is just what a row would have there, as when one row begins
 * with a quote and a later one ends in 55". Prose has spaces after its marks, and no bare numbers
 * between its commas; and whoever doubled a quote knew the format. */
static bool holds_rows(const sc_table *table, const char *text, int64_t place) {
    const char ends[] = {table->separator, '\r', '\n', 0};
    bool has_number = table->separator != ',';
    int64_t at = place;
    if (strchr(text, '"') || strstr(text, (char[]){table->separator, ' ', 0})) return false;
    for (;;) {
        char piece[32] = "";
        double value;
        size_t length = strcspn(text, ends);
        if (length < sizeof piece) memcpy(piece, text, length);
        has_number |= at != place && sc_parse_real(piece, &value);
        text += length;
        if (!*text) return at == place && has_number;
        if (*text != table->separator && at != table->width - 1) return false;
        at = *text == table->separator ? at + 1 : 0;
        text += *text == table->separator ? 1 : strspn(text, "\r\n");
    }
}

/* Whoever quoted another cell for its separator or its line end knew the format. */
static void look_at_quotes(sc_row_spooler *s, const sc_csv_row *row) {
    const sc_table *table = s->table;
    for (int64_t i = 0; i < row->count && table->width > 1 && !s->knows_quotes; i++) {
        const char *text = row->cells[i];
        if (!row->is_quoted[i]) continue;
        bool has_lines = strpbrk(text, "\r\n") != NULL;
        if (has_lines && holds_rows(table, text, i))
            sc_tally_add(&s->swallowed, row->line, "");
        else
            s->knows_quotes = has_lines || strchr(text, table->separator);
    }
}

/* Whether a line of one cell is a row's first value, rather than a note or a ruled line. */
static scull_status is_first_value(const sc_table *table, const char *text, bool *verdict) {
    double value;
    int64_t index;
    sc_names *known = &table->schema->classes; /* the target may be there, unread */
    for (const sc_table_column *c = table->columns; c < table->columns + table->count; c++)
        if (!c->place && c->column) known = &c->column->categories;
    SC_TRY(sc_names_find(known, text, &index));
    *verdict = index >= 0;
    for (int i = 0; i < SC_DECIMAL_MARKS; i++) *verdict |= sc_cell_number(text, "", i, &value);
    for (int i = 0; i < SC_DATE_ORDERS; i++) *verdict |= sc_cell_date(text, i, &value);
    return SCULL_OK;
}

/* Many programs leave a row's last cells out where they are empty. */
static scull_status take_short_row(sc_row_spooler *s, const sc_csv_row *row, sc_row_head head) {
    sc_table *table = s->table;
    if (row->lacks_line_end && !table->short_rows.count && row->count > 1)
        return wrong_width(table, head,
                           "the file seems cut short, so complete the line or remove it");
    bool is_row = true;
    if (row->count == 1 && !table->request->with_target)
        SC_TRY(is_first_value(table, row->cells[0], &is_row));
    if (!is_row) return wrong_width(table, head, "complete the line, or remove it");
    sc_tally_add(&table->short_rows, row->line, "");
    return keep_row(s, row, head);
}

static void look_for_total(sc_row_spooler *s, const sc_csv_row *row) {
    const sc_table *table = s->table;
    int64_t first = 0, target = table->columns[table->count - 1].place;
    while (!*row->cells[first]) first++;
    s->ends_in_total = sc_cell_is_total(row->cells[first]);
    if (s->ends_in_total && s->totals.count &&
        strcmp(s->totals.first.text.chars, row->cells[first]) != 0)
        s->totals.count = 0; /* a grand total after others */
    if (s->ends_in_total) sc_tally_add(&s->totals, row->line, row->cells[first]);
    if (table->request->with_target)
        s->ends_in_total &= target < row->count && !sc_cell_is_missing(row->cells[target]);
}

scull_status sc_spool_row(sc_row_spooler *s, const sc_csv_row *row) {
    sc_table *table = s->table;
    if (!row->filled) return take_empty_row(s, row);
    if (!sc_has_first_rules(table)) {
        if (repeats_header(table, row)) return sc_tally_add(&s->headers, row->line, ""), SCULL_OK;
        look_at_quotes(s, row);
        look_for_total(s, row);
    }
    sc_row_head head = {row->line, row->count};
    while (head.width > table->width && !*row->cells[head.width - 1]) head.width--;
    if (head.width < table->width) return take_short_row(s, row, head);
    if (head.width == table->width) return keep_row(s, row, head);
    if (table->is_workbook)
        return wrong_width(table, head, "give the last column a name, or clear its cells");
    return wrong_width(table, head,
                       !table->rows && head.width == table->width + 1
                           ? "if the rows begin with R's row names, put a separator at the start "
                             "of the header; if not, put a cell that holds the separator in quotes"
                           : "put a cell that holds the separator in quotes");
}

void sc_notice_rows(const sc_table *table, sc_tally rows, const char *what) {
    if (rows.count)
        sc_notice(table->host, "%s: %s: %" PRId64 ", the first in line %" PRId64,
                  table->request->path, what, rows.count, rows.first.line);
}

scull_status sc_finish_rows(sc_row_spooler *s) {
    sc_table *table = s->table;
    if (!table->rows)
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: no row below the header in line %" PRId64
                       " has any data; export the table again",
                       table->request->path, table->header_line);
    if (s->swallowed.count && !s->knows_quotes)
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: line %" PRId64 ": a quote opens a cell that takes in whole rows; if it "
                       "is part of the text, write the cell in quotes with that one doubled; if "
                       "the lines are one cell, put a name of the header in quotes",
                       table->request->path, s->swallowed.first.line);
    if (s->ends_in_total && s->totals.count == 1)
        return sc_fail(
            table->host, SCULL_ERR_DATA,
            "%s: line %" PRId64
            ": the last row is called '%s'; remove it, or move it up if it is no sum of the others",
            table->request->path, s->totals.first.line, s->totals.first.text.chars);
    sc_notice_rows(table, s->empty, "empty rows are predicted with every value missing");
    sc_notice_rows(table, s->blank, "blank lines get no prediction");
    sc_notice_rows(table, s->headers, "lines that repeat the header are passed over");
    return sc_spool_finish(&table->spool);
}

sc_table_row sc_table_rows(const sc_table *table) {
    sc_blob bytes = table->spool.bytes;
    return (sc_table_row){table->host,
                          (const sc_block *)bytes.data,
                          (const sc_block *)(bytes.data + bytes.size),
                          -1,
                          -1,
                          table->unlabelled};
}

bool sc_next_stretch(sc_table_row *rest, sc_table_row *stretch) {
    *stretch = *rest;
    for (int i = 0; i < SC_STRETCH_BLOCKS && rest->block != rest->end; i++) {
        rest->number += rest->block->rows;
        rest->block = sc_next_block(rest->block);
    }
    stretch->end = rest->block;
    return stretch->block != stretch->end;
}

typedef struct pass {
    sc_table *table;
    sc_table_row stretch;
    int64_t first;
    sc_column_task *task;
    void *user;
} pass;

/* The names that a task may add to must fail into its own thread's message. */
static void lend_names(sc_table *table, int64_t index, const scull_host *host) {
    if (index < 0) return;
    sc_table_column *read = &table->columns[index];
    read->spellings.region.host = host;
    if (read->column) read->column->categories.region.host = host;
}

static scull_status take_column(void *job, int64_t task, sc_worker *worker) {
    const pass *p = job;
    sc_table_row row = p->stretch;
    lend_names(p->table, p->first + task, row.host = &worker->host);
    scull_status status = p->task(p->user, &row, p->first + task);
    lend_names(p->table, p->first + task, p->table->host);
    worker->rank = row.number;
    return status;
}

scull_status sc_for_columns(sc_table *table, sc_table_row stretch, int64_t first, int64_t end,
                            sc_column_task *task, void *user) {
    pass p = {table, stretch, first, task, user};
    sc_crew_start(&table->spool.crew, take_column, &p, sc_max(end - first, 0));
    return sc_crew_finish(&table->spool.crew);
}

static sc_row_head head_of(const sc_table_row *row) {
    return (sc_row_head){sc_line_of(row), (int64_t)sc_cell_in(row, SC_WIDTHS)};
}

/* A line of one cell may be a note. If it is in the target's place, it must not become a class. */
static scull_status check_lone_cell(const sc_table *table, const sc_table_row *row) {
    const sc_table_column *target = &table->columns[table->count - 1];
    const char *text = sc_cell_text(table, row, table->count - 1);
    sc_names *classes = &table->schema->classes;
    int64_t index;
    double value;
    SC_TRY(sc_find_label(classes, &(const char *){text}, &(sc_label_buffer){{0}}, &index));
    if (sc_cell_is_missing(text) || sc_table_parse(target, text, &value) ||
        (index >= 0 && (table->known_count == table->count || classes->items[index].uses > 1)))
        return SCULL_OK;
    return wrong_width(table, head_of(row), "complete the line, or remove it");
}

static scull_status check_cells(const sc_table *table, const sc_table_row *row) {
    for (int64_t i = 0; i < table->count; i++) {
        const sc_table_column *column = &table->columns[i];
        const char *text = sc_cell_text(table, row, i);
        double value;
        if (column->column && column->column->kind != SC_CATEGORY &&
            !sc_cell_is_empty_or_none(text) && !sc_table_parse(column, text, &value))
            return wrong_width(
                table, head_of(row),
                "they do not match the first columns, so complete the line or remove it");
    }
    return SCULL_OK;
}

scull_status sc_check_short_rows(const sc_table *table) {
    sc_table_row row = sc_table_rows(table);
    row.skipped = NULL;
    while (table->short_rows.count && sc_table_next(&row)) {
        if (head_of(&row).width == table->width) continue;
        bool is_lone = head_of(&row).width == 1 && table->request->with_target;
        SC_TRY(is_lone ? check_lone_cell(table, &row) : check_cells(table, &row));
    }
    sc_notice_rows(table, table->short_rows, "short rows are read with their last cells empty");
    return SCULL_OK;
}
