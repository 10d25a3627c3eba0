/* draft.h: a config in the making. The first to give an option decides it, and they come in the
 * order of sc_origin. Only run/setup.c hands a draft on, and what it gives back is const. */
#ifndef SC_DRAFT_H
#define SC_DRAFT_H

#include "base/region.h"
#include "config/options.h"

typedef enum sc_origin {
    SC_FROM_USER,
    SC_FROM_RUN,
    SC_FROM_SOURCE,
    SC_FROM_TASK,
    SC_FROM_TABLE
} sc_origin;

typedef struct sc_draft {
    sc_region region; /* has the texts */
    sc_config config;
    sc_origin origin[SC_OPTION_COUNT];
} sc_draft;

sc_draft sc_draft_empty(const scull_host *host);
/* The texts still belong to the owner of `given`. */
sc_draft sc_draft_of(const scull_host *host, const sc_config *given);
void sc_draft_free(sc_draft *draft);

/* Checks the value, and puts it in the place of any earlier one, or adds it to a list. */
scull_status sc_set_option(sc_draft *draft, sc_option_id id, const char *value);
void sc_unset_option(sc_draft *draft, sc_option_id id);
void sc_unset_options(sc_draft *draft, unsigned groups);

/* Each does nothing where the option is set already, or `value` is NULL. */
scull_status sc_default_option(sc_draft *draft, sc_origin origin, sc_option_id id,
                               const char *value);
scull_status sc_default_integer(sc_draft *draft, sc_origin origin, sc_option_id id, int64_t value);
/* defaults: "name=value,...", or NULL. An optimizer that is chosen already takes only the learning
 * rate from them, and that only if it is their own. */
scull_status sc_apply_defaults(sc_draft *draft, sc_origin origin, const char *defaults);
/* Whether nobody has named the optimizer, and no stored run has. */
static inline bool sc_has_default_optimizer(const sc_draft *draft) {
    return draft->origin[SC_OPTION_OPTIMIZER] >= SC_FROM_SOURCE;
}

/* Refuses options that do not go together, as far as later defaults cannot change that. */
scull_status sc_refuse_conflicts(const sc_draft *draft);
/* Once there is an optimizer: adds the table's defaults, and refuses any other conflict. */
scull_status sc_complete_draft(sc_draft *draft);

/* Reads what sc_config_to_json gives. */
scull_status sc_draft_from_json(sc_draft *draft, json_t *json);
/* Takes the stored options of those groups, or with 0 all of them, as defaults. */
scull_status sc_inherit_options(sc_draft *draft, const sc_config *stored, unsigned groups);

#endif
