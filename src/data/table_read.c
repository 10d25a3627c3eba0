/* table_read.c: finds a table's separator and header, and the columns that are needed. */
#include "data/table.h"

#include "base/list.h"
#include "base/os.h"
#include "formats/xlsx.h"

#include <stdlib.h>
#include <string.h>

enum { LAST_HEADER_LINE = 100 };

/* A row that may be the header. */
typedef struct candidate {
    char separator;
    int64_t line, known, filled; /* `known` cells are names that we look for */
} candidate;

typedef struct reading {
    sc_table *table;
    const char *path, *target; /* the target is NULL for predictions */
    sc_names known;            /* the columns that must be there */
    candidate best, trial;
    sc_names header;
    int64_t *places; /* in a row, of each name in the header */
    sc_row_spooler rows;
    sc_workbook book;
} reading;

static sc_csv_source source_of(const reading *r, char separator, int64_t last_line) {
    return (sc_csv_source){r->path,
                           r->table->request->encoding,
                           separator,
                           last_line,
                           .has_greedy_quotes = sc_has_first_rules(r->table),
                           .workbook = r->table->is_workbook ? &r->book : NULL};
}

/* The header is the first row with the most known names. So a title or a "sep=" line above it is
 * passed over, and only the true separator finds it. With no known name, the fullest row serves for
 * the message. */
static scull_status try_as_header(void *user, const sc_csv_row *row) {
    reading *r = user;
    candidate found = {r->trial.separator, row->line, 0, row->filled};
    for (int64_t i = 0, index; i < row->count && found.known < r->known.count; i++) {
        SC_TRY(sc_names_find(&r->known, row->cells[i], &index));
        found.known += index >= 0 && (row->filled > 1 || !r->target);
    }
    if (found.known > r->trial.known || (!r->trial.known && found.filled > r->trial.filled))
        r->trial = found;
    return SCULL_OK;
}

/* Only to say why there is no header. */
static scull_status refuse_spaces(reading *r) {
    const scull_host *host = r->table->host;
    r->trial = (candidate){.separator = ' '};
    sc_csv_source source = source_of(r, ' ', r->best.line);
    source.has_greedy_quotes = true;
    scull_status status = sc_csv_read(host, source, try_as_header, r);
    if (status && status != SCULL_ERR_DATA) return status;
    if (!r->trial.known || r->trial.filled < 2 || r->trial.line != r->best.line) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: line %" PRId64
                   ": its cells are separated by spaces, as R's write.table saves "
                   "them; save it with commas or tabs, and without row names",
                   r->path, r->trial.line);
}

/* With no known name, a sheet with cells is better than an empty one, and ties do not count. */
static scull_status judge_sheet(void *user, int64_t *score) {
    reading *r = user;
    r->trial = (candidate){.separator = '\t'};
    SC_TRY(sc_csv_read(r->table->host, source_of(r, '\t', LAST_HEADER_LINE), try_as_header, r));
    *score = r->trial.known ? 1 + r->trial.known : r->trial.filled && !r->best.filled;
    if (r->trial.filled) r->best = r->trial;
    return SCULL_OK;
}

static scull_status open_sheet(reading *r) {
    const sc_data_request *request = r->table->request;
    SC_TRY(sc_open_workbook(&r->book, r->table->host, r->path));
    SC_TRY(sc_choose_sheet(&r->book, request->sheet, sc_sheet_option(request), judge_sheet, r));
    r->best = (candidate){0};
    return SCULL_OK;
}

static scull_status find_header(reading *r) {
    const scull_host *host = r->table->host;
    scull_status fault = SCULL_OK;
    for (const char *separator = r->table->is_workbook ? "\t" : ",;\t|"; *separator; separator++) {
        r->trial = (candidate){.separator = *separator};
        /* Under a wrong separator quotes may seem broken. A real fault is met again later. */
        scull_status status =
            sc_csv_read(host, source_of(r, *separator, LAST_HEADER_LINE), try_as_header, r);
        if (status && status != SCULL_ERR_DATA) return status;
        if (status) fault = status;
        if (r->trial.known > r->best.known ||
            (r->trial.known == r->best.known && r->trial.filled > r->best.filled))
            r->best = r->trial;
    }
    if (!r->best.known && r->best.filled == 1 && !r->table->is_workbook) SC_TRY(refuse_spaces(r));
    if (r->best.line) return SCULL_OK;
    return fault
               ? fault
               : sc_fail(host, SCULL_ERR_DATA, "%s: it is empty; export or copy it again", r->path);
}

/* Numbers the names in sorted order, so that the order of a file's columns does not matter. */
static scull_status read_names(reading *r, const sc_csv_row *row) {
    for (int64_t place = 0, index; place < row->count; place++) {
        if (!*row->cells[place]) continue;
        SC_TRY(sc_names_add(&r->header, row->cells[place], &index));
        r->table->width = place + 1;
    }
    SC_TRY(sc_names_sort(&r->header, 0));
    r->places = sc_region_alloc(&r->table->region, (size_t)r->header.count, sizeof *r->places);
    if (!r->places) return SCULL_ERR_MEMORY;
    for (int64_t place = 0, index; place < r->table->width; place++) {
        SC_TRY(sc_names_find(&r->header, row->cells[place], &index));
        if (index >= 0) r->places[index] = place;
    }
    return SCULL_OK;
}

static scull_status find_column(reading *r, const char *name, int64_t *index) {
    const sc_table *table = r->table;
    SC_TRY(sc_names_find(&r->header, name, index));
    if (*index >= 0) return SCULL_OK;
    if (table->schema->is_fitted || table->request->table.target)
        return sc_fail(
            table->host, SCULL_ERR_DATA, "%s: it has no column '%s'; line %" PRId64 " names %s. %s",
            r->path, sc_printable_of(name).chars, r->best.line, sc_text_of_names(&r->header).chars,
            table->schema->is_fitted ? "The run was trained with it, so add it"
                                     : "Give one of those as --target");
    return sc_fail(table->host, SCULL_ERR_USAGE,
                   "%s: it is read as a table, which needs --target COLUMN; line %" PRId64
                   " names %s",
                   r->path, r->best.line, sc_text_of_names(&r->header).chars);
}

/* `known` is the column in a fitted schema, else NULL. */
static scull_status keep_column(reading *r, const char *name, sc_column *known, int forced_kind) {
    sc_table *table = r->table;
    int64_t index;
    SC_TRY(find_column(r, name, &index));
    if (r->header.items[index].uses > 1)
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: line %" PRId64 ": several columns are called '%s'; rename them",
                       r->path, r->best.line, sc_printable_of(name).chars);
    name = sc_region_format(&table->region, "%s", r->header.items[index].text);
    table->columns[table->count++] = (sc_table_column){.name = name,
                                                       .unit = known ? known->unit : NULL,
                                                       .place = r->places[index],
                                                       .forced_kind = forced_kind,
                                                       .column = known,
                                                       .spellings.region.host = table->host};
    return name ? SCULL_OK : SCULL_ERR_MEMORY;
}

enum { AS_FOUND = -1, DROPPED = -2 };

/* choices: [the header's names]. Sets those that a list of names or patterns matches. */
static scull_status choose(reading *r, const char *option, const char *list, int choice,
                           int *choices) {
    for (sc_entry entry; sc_next_entry(&list, ',', &entry);) {
        int64_t named, matches = 0;
        SC_TRY(sc_names_find(&r->header, entry.chars, &named));
        for (int64_t i = 0; i < r->header.count; i++) {
            if (named >= 0 ? i != named : !sc_glob_matches(entry.chars, r->header.items[i].text))
                continue;
            choices[i] = choice;
            matches++;
        }
        if (!matches && !r->table->schema->is_fitted)
            return sc_fail(r->table->host, SCULL_ERR_USAGE,
                           "%s: --%s '%s' matches no column; they are %s", r->path, option,
                           entry.chars, sc_text_of_names(&r->header).chars);
    }
    return SCULL_OK;
}

static scull_status keep_known_columns(reading *r, const int *choices, int64_t target) {
    const sc_columns *known = &r->table->schema->columns;
    for (int64_t i = 0, index; i < known->count - 1; i++) {
        sc_column *column = &known->items[i];
        SC_TRY(find_column(r, column->name, &index));
        if (index == target)
            return sc_fail(r->table->host, SCULL_ERR_USAGE,
                           "the column '%s' is one of the model's inputs; give another --target",
                           sc_printable_of(column->name).chars);
        if (choices[index] != AS_FOUND && choices[index] != (int)column->kind)
            return sc_fail(r->table->host, SCULL_ERR_USAGE,
                           "the run that this starts from has fixed the column '%s'; leave it out "
                           "of --numeric, --categorical and --drop",
                           sc_printable_of(column->name).chars);
        SC_TRY(keep_column(r, column->name, column, AS_FOUND));
    }
    return SCULL_OK;
}

static int by_place(const void *a, const void *b) {
    int64_t x = ((const sc_table_column *)a)->place, y = ((const sc_table_column *)b)->place;
    return (x > y) - (x < y);
}

static scull_status keep_new_columns(reading *r, const sc_csv_row *row, const int *choices,
                                     int64_t target) {
    sc_table *table = r->table;
    if (row->filled < r->table->width)
        sc_notice(table->host, "%s: columns with no name in line %" PRId64 " are left out", r->path,
                  row->line);
    for (int64_t i = 0; i < r->header.count; i++)
        if (i != target && choices[i] != DROPPED)
            SC_TRY(keep_column(r, r->header.items[i].text, NULL, choices[i]));
    if (table->request->table.is_raw)
        qsort(table->columns, (size_t)table->count, sizeof *table->columns, by_place);
    return SCULL_OK;
}

static scull_status find_key(reading *r, int64_t *index) {
    const sc_data_request *request = r->table->request;
    const sc_table_options *o = &request->table;
    const char *name = !request->with_target ? o->id : o->group ? o->group : o->time;
    if (!name || (request->with_target && request->test_split)) return SCULL_OK;
    SC_TRY(sc_names_find(&r->header, name, index));
    if (*index >= 0) return SCULL_OK;
    return sc_fail(r->table->host, SCULL_ERR_DATA,
                   "%s: --%s is '%s', which is no column; line %" PRId64 " names %s", r->path,
                   name == o->id ? "id"
                   : o->group    ? "holdout-group"
                                 : "holdout-time",
                   sc_printable_of(name).chars, r->best.line, sc_text_of_names(&r->header).chars);
}

static scull_status take_header(reading *r, const sc_csv_row *row) {
    sc_table *table = r->table;
    const sc_table_options *options = &table->request->table;
    SC_TRY(read_names(r, row));
    for (int64_t i = 0; i < row->count; i++) r->rows.knows_quotes |= row->is_quoted[i];
    int64_t target = -1, names = r->header.count;
    if (r->target) SC_TRY(find_column(r, r->target, &target));
    int *choices = sc_region_alloc(&table->region, (size_t)names, sizeof *choices);
    table->columns = sc_region_alloc(
        &table->region, (size_t)(names + table->schema->columns.count + 1), sizeof *table->columns);
    if (!choices || !table->columns) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < names; i++) choices[i] = AS_FOUND;
    int64_t key = -1;
    SC_TRY(find_key(r, &key));
    /* No group that is held out has been learnt, so a new model does not read them. */
    if (key >= 0 && options->group && !table->schema->is_fitted) choices[key] = DROPPED;
    SC_TRY(choose(r, "numeric", options->numeric, SC_NUMBER, choices));
    SC_TRY(choose(r, "categorical", options->categorical, SC_CATEGORY, choices));
    SC_TRY(choose(r, "drop", options->drop, DROPPED, choices));
    SC_TRY(table->schema->is_fitted ? keep_known_columns(r, choices, target)
                                    : keep_new_columns(r, row, choices, target));
    if (key >= 0) {
        table->key = &table->columns[table->count];
        SC_TRY(keep_column(r, r->header.items[key].text, NULL, AS_FOUND));
    }
    if (!r->target) return SCULL_OK;
    const sc_columns *known = &table->schema->columns;
    if (table->schema->loss != SC_LOSS_UNKNOWN)
        return keep_column(r, r->target, &known->items[known->count - 1], AS_FOUND);
    return keep_column(r, r->target, NULL, choices[target] == DROPPED ? AS_FOUND : choices[target]);
}

static scull_status take_row(void *user, const sc_csv_row *row) {
    reading *r = user;
    if (row->line > r->best.line) return sc_spool_row(&r->rows, row);
    if (row->line < r->best.line) return SCULL_OK;
    sc_table *table = r->table;
    SC_TRY(take_header(r, row));
    SC_TRY(sc_spool_open(&table->spool, table->host, table->count, SC_TABLE_SPOOL,
                         table->request->threads));
    for (int64_t i = 0; i < table->count; i++) table->spool.places[i] = table->columns[i].place;
    return SCULL_OK;
}

static scull_status read_table(reading *r) {
    sc_table *table = r->table;
    const sc_columns *known = &table->schema->columns;
    int64_t index;
    if (table->request->with_target) {
        r->target = table->request->table.target;
        if (!r->target) r->target = known->count ? known->items[known->count - 1].name : SC_TARGET;
        SC_TRY(sc_names_add(&r->known, r->target, &index));
    }
    for (int64_t i = 0; i < known->count - 1; i++)
        SC_TRY(sc_names_add(&r->known, known->items[i].name, &index));
    if (table->is_workbook) SC_TRY(open_sheet(r));
    SC_TRY(find_header(r));
    table->separator = r->best.separator;
    table->header_line = r->best.line;
    SC_TRY(sc_csv_read(table->host, source_of(r, table->separator, 0), take_row, r));
    return sc_finish_rows(&r->rows);
}

scull_status sc_table_read(sc_table *table) {
    sc_names none = {.region.host = table->host, .ignores_case = true};
    reading r = {table, table->request->path, .known = none, .header = none, .rows.table = table};
    scull_status status = read_table(&r);
    sc_close_workbook(&r.book);
    sc_names_free(&r.known);
    sc_names_free(&r.header);
    return status;
}
