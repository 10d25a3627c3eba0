/* columns.h: what a run knows of a table's column, and what the column gives the model.
 *
 *   number     one input, (value - mean) / scale, and 0 where it is missing; one more, 1 where it
 *              is missing, if training met a missing value
 *   category   one id. The first of its rows is for values that training met less than twice.
 *              Missing values are the category ""
 *   date       its days since 1970 as a number; an id for each of its month, weekday and hour, with
 *              the first row of each for a missing date */
#ifndef SC_COLUMNS_H
#define SC_COLUMNS_H

#include "data/names.h"

#define SC_COLUMN_KIND_NAMES "number|category|date"
typedef enum sc_column_kind { SC_NUMBER, SC_CATEGORY, SC_DATE } sc_column_kind;

typedef struct sc_column {
    const char *name;
    sc_column_kind kind;
    const char *unit;   /* that may follow a number, or "" */
    const char *symbol; /* such as % or $, that the training file's numbers had; or "" */
    /* Of the training file, or SC_UNDECIDED; for a later file that does not show its own. */
    int decimal, date_order;
    double mean, scale;
    bool has_missing;
    sc_names categories;
} sc_column;

/* Start as {.region.host = host}. */
typedef struct sc_columns {
    sc_region region;
    sc_column *items; /* the target is last; none if the data is no table */
    int64_t count;
    int rules;      /* by which cells are read; a run keeps those that it was trained with */
    char separator; /* of the training file; 0 if it is not known */
} sc_columns;

/* The first rules know no symbols, take a quoted NA for missing, and let a stray quote run on. */
enum { SC_FIRST_TABLE_RULES = 1, SC_TABLE_RULES = 2 };

/* Makes room for the columns that sc_columns_add then gives, whose texts it copies. */
scull_status sc_columns_reserve(sc_columns *columns, int64_t count);
scull_status sc_columns_add(sc_columns *columns, const char *name, sc_column_kind kind,
                            const char *unit);
void sc_columns_free(sc_columns *columns);
/* Under the first rules a run has its decimal mark only as the option --decimal, or -1. */
void sc_columns_follow_decimal(sc_columns *columns, int decimal);

/* What all but the target give the model. */
typedef struct sc_input_counts {
    int64_t numbers, ids, id_rows;
} sc_input_counts;
sc_input_counts sc_count_inputs(const sc_columns *columns);
void sc_add_input_counts(sc_input_counts *counts, const sc_column *column);

void sc_columns_notice(const sc_columns *columns);
/* Adds their keys to a schema's object. False when there is no memory. */
bool sc_columns_to_json(const sc_columns *columns, json_t *schema);
/* SCULL_ERR_DATA, with no message, if the object has no list of columns. */
scull_status sc_columns_from_json(sc_columns *columns, json_t *schema);

#endif
