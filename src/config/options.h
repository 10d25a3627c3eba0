/* options.h: the one table that drives parsing, help, defaults, what a run stores and what a
 * resume compares. */
#ifndef SC_OPTIONS_H
#define SC_OPTIONS_H

#include "config/config.h"

typedef enum sc_value_kind {
    SC_SWITCH,
    SC_TEXT,
    SC_PATH,
    SC_LIST_OF_TEXT, /* a second value is added */
    SC_TEXTS,        /* the same, and each may have commas */
    SC_CHOICE,
    SC_POSITIVE_INTEGER,
    SC_NATURAL,
    SC_INTEGER,
    SC_AXIS,
    SC_BYTE_COUNT,
    SC_POSITIVE,
    SC_NOT_NEGATIVE,
    SC_PROBABILITY,
    SC_FRACTION,
    SC_FRACTION_PAIR
} sc_value_kind;

/* What a run does with an option. */
typedef enum sc_storage {
    SC_FIXED,      /* stores and hashes it, and a resume may not change it */
    SC_CHANGEABLE, /* stores it, as the default of a resume */
    SC_NOT_STORED
} sc_storage;

typedef struct sc_condition {
    bool (*holds)(const sc_config *config); /* may look at the options above its own */
    const char *text;
} sc_condition;

typedef struct sc_option {
    scull_setting help;
    sc_value_kind kind;
    size_t offset;     /* of its field in sc_config */
    unsigned commands; /* a bit for each sc_command */
    sc_storage storage;
    sc_option_group group; /* or 0 */
    /* A new fixed option has none, since that would change the hash of every stored run. Its
     * default is what the code does where it is not set, or comes from a new task or source. */
    const char *default_text;
    const sc_condition *condition; /* under which it applies; NULL for always */
} sc_option;

extern const sc_option sc_options[SC_OPTION_COUNT];

static inline const char *sc_option_name(sc_option_id id) { return sc_options[id].help.name; }
scull_status sc_find_option(const scull_host *host, sc_command command, const char *name,
                            sc_option_id *id);

#endif
