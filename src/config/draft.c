#include "config/draft.h"

#include "base/file.h"
#include "base/list.h"
#include "base/number.h"
#include "formats/quote.h"
#include "step/optim/optim.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* ---- Values -------------------------------------------------------------------------------- */

static const char *const wanted[] = {[SC_SWITCH] = "left out: it takes no value",
                                     [SC_TEXT] = "UTF-8 text that is not empty",
                                     [SC_PATH] = "a path",
                                     [SC_LIST_OF_TEXT] = "UTF-8 text that is not empty",
                                     [SC_TEXTS] = "UTF-8 text that is not empty",
                                     [SC_PROBABILITY] = "a number from 0 to 1",
                                     [SC_POSITIVE_INTEGER] = "a whole number from 1 to 10^15",
                                     [SC_NATURAL] = "a whole number from 0",
                                     [SC_INTEGER] = "a whole number",
                                     [SC_AXIS] = "an axis, from -8 to 7",
                                     [SC_BYTE_COUNT] = "a size above 0, such as 512M or 1.5G",
                                     [SC_POSITIVE] = "a number above 0",
                                     [SC_NOT_NEGATIVE] = "a number from 0",
                                     [SC_FRACTION] = "a number from 0 to below 1",
                                     [SC_FRACTION_PAIR] =
                                         "two numbers from 0 to below 1, such as 0.9,0.999"};

/* Each of these checks a number, and gives its one spelling. */

static bool spell_integer(const char *text, int64_t least, int64_t most, sc_entry *spelt) {
    int64_t value;
    if (!sc_parse_integer(text, &value) || value < least || value > most) return false;
    snprintf(spelt->chars, sizeof spelt->chars, "%" PRId64, value);
    return true;
}

/* K, M, G and T are powers of 1024, with or without "B" or "iB". */
static bool spell_bytes(const char *text, sc_entry *spelt) {
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789.");
    const char *suffix = text + digits;
    while (*suffix == ' ') suffix++;
    const char *unit = *suffix ? strchr(units, *suffix & ~0x20) : NULL;
    double bytes;
    if (digits >= sizeof spelt->chars) return false;
    snprintf(spelt->chars, sizeof spelt->chars, "%.*s", (int)digits, text);
    if (!sc_parse_real(spelt->chars, &bytes)) return false;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        suffix += 1 + (suffix[1] == 'i');
    }
    if (suffix[*suffix == 'B' || *suffix == 'b'] || bytes < 1 || bytes > 0x1p60) return false;
    snprintf(spelt->chars, sizeof spelt->chars, "%" PRId64, (int64_t)bytes);
    return true;
}

/* Adds to `spelt`, after a comma if that has a number already. */
static bool spell_real(const char *text, bool may_be_zero, double limit, sc_entry *spelt) {
    double value;
    if (!sc_parse_real(text, &value) || value < 0 || (value == 0 && !may_be_zero) || value >= limit)
        return false;
    size_t used = strlen(spelt->chars);
    snprintf(spelt->chars + used, sizeof spelt->chars - used, "%s%s", used ? "," : "",
             sc_exact_text(value + 0).chars); /* -0 + 0 is 0 */
    return true;
}

/* Other programs write types in capitals, such as BF16 and Q4_K_M. */
static bool spell_choice(const sc_option *option, const char *text, sc_entry *spelt) {
    snprintf(spelt->chars, sizeof spelt->chars, "%s", text);
    for (char *c = spelt->chars; *c; c++) *c = sc_ascii_lower(*c);
    return sc_index_in(option->help.value, spelt->chars) >= 0;
}

/* Leaves `spelt` empty for a value that is kept as it is. */
static bool spell(const sc_option *option, const char *value, sc_entry *spelt) {
    sc_entry first;
    if (!value || !*value) return false;
    switch (option->kind) {
    case SC_SWITCH: return !strcmp(value, "on");
    case SC_PATH: return true;
    case SC_TEXT:
    case SC_TEXTS:
    case SC_LIST_OF_TEXT: return sc_is_utf8(value);
    case SC_CHOICE: return spell_choice(option, value, spelt);
    case SC_POSITIVE_INTEGER: return spell_integer(value, 1, (int64_t)1e15, spelt);
    case SC_NATURAL: return spell_integer(value, 0, INT64_MAX, spelt);
    case SC_INTEGER: return spell_integer(value, INT32_MIN, INT32_MAX, spelt);
    case SC_AXIS: return spell_integer(value, -SCULL_MAX_RANK, SCULL_MAX_RANK - 1, spelt);
    case SC_BYTE_COUNT: return spell_bytes(value, spelt);
    case SC_POSITIVE: return spell_real(value, false, INFINITY, spelt);
    case SC_NOT_NEGATIVE: return spell_real(value, true, INFINITY, spelt);
    case SC_PROBABILITY: return spell_real(value, true, nextafter(1, 2), spelt);
    case SC_FRACTION: return spell_real(value, true, 1, spelt);
    case SC_FRACTION_PAIR:
        return sc_next_entry(&value, ',', &first) && spell_real(first.chars, true, 1, spelt) &&
               spell_real(value, true, 1, spelt);
    }
    return false;
}

/* text: checked, or NULL. */
static void assign(sc_config *config, sc_option_id id, const char *text) {
    const sc_option *option = &sc_options[id];
    void *field = (char *)config + option->offset;
    sc_entry entry;
    config->text[id] = text;
    switch (option->kind) {
    case SC_SWITCH: *(bool *)field = text; break;
    case SC_TEXT:
    case SC_PATH:
    case SC_TEXTS:
    case SC_LIST_OF_TEXT: *(const char **)field = text; break;
    case SC_CHOICE: *(int *)field = sc_index_in(option->help.value, text); break;
    case SC_POSITIVE_INTEGER:
    case SC_NATURAL:
    case SC_INTEGER:
    case SC_AXIS:
    case SC_BYTE_COUNT: sc_parse_integer(text ? text : "0", field); break;
    case SC_POSITIVE:
    case SC_NOT_NEGATIVE:
    case SC_PROBABILITY:
    case SC_FRACTION: sc_parse_real(text ? text : "0", field); break;
    case SC_FRACTION_PAIR:
        for (int i = 0; i < 2; i++)
            sc_parse_real(sc_next_entry(&text, ',', &entry) ? entry.chars : "0",
                          (double *)field + i);
    }
}

sc_draft sc_draft_empty(const scull_host *host) {
    sc_draft draft = {.region.host = host};
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) assign(&draft.config, id, NULL);
    return draft;
}

sc_draft sc_draft_of(const scull_host *host, const sc_config *given) {
    return (sc_draft){.region.host = host, .config = *given};
}

void sc_draft_free(sc_draft *draft) { sc_region_free(&draft->region); }

scull_status sc_set_option(sc_draft *draft, sc_option_id id, const char *value) {
    const sc_option *option = &sc_options[id];
    const char separator[2] = {option->kind == SC_TEXTS ? SC_TEXT_SEPARATOR : ','};
    const char *before =
        option->kind == SC_LIST_OF_TEXT || option->kind == SC_TEXTS ? draft->config.text[id] : NULL;
    sc_entry spelt = {""};
    if (!value && option->kind == SC_SWITCH) value = "on";
    const char *form = option->kind == SC_CHOICE ? option->help.value : wanted[option->kind];
    if (!spell(option, value, &spelt))
        return sc_fail(draft->region.host, SCULL_ERR_USAGE, "--%s is '%s', but must be %s",
                       option->help.name, sc_printable_of(value ? value : "").chars, form);
    const char *text =
        sc_region_format(&draft->region, "%s%s%s", before ? before : "", before ? separator : "",
                         *spelt.chars ? spelt.chars : value);
    if (!text) return SCULL_ERR_MEMORY;
    assign(&draft->config, id, text);
    return SCULL_OK;
}

void sc_unset_option(sc_draft *draft, sc_option_id id) { assign(&draft->config, id, NULL); }

void sc_unset_options(sc_draft *draft, unsigned groups) {
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++)
        if (sc_options[id].group & groups) sc_unset_option(draft, id);
}

/* ---- Defaults ------------------------------------------------------------------------------ */

scull_status sc_default_option(sc_draft *draft, sc_origin origin, sc_option_id id,
                               const char *value) {
    if (sc_is_set(&draft->config, id) || !value) return SCULL_OK;
    draft->origin[id] = origin;
    return sc_set_option(draft, id, value);
}

scull_status sc_default_integer(sc_draft *draft, sc_origin origin, sc_option_id id, int64_t value) {
    return sc_default_option(draft, origin, id, sc_exact_text((double)value).chars);
}

/* Muon's steps are a fraction of AdamW's first ones, so it takes a recipe's rate in the proportion
 * of their two defaults. */
static scull_status take_learning_rate(sc_draft *draft, sc_origin origin, const char *text) {
    double rate;
    if (sc_chosen_optimizer(&draft->config) != &sc_optimizer_muon || !sc_parse_real(text, &rate))
        return sc_default_option(draft, origin, SC_OPTION_LR, text);
    rate *= sc_optimizer_muon.learning_rate / sc_optimizer_adamw.learning_rate;
    return sc_default_option(draft, origin, SC_OPTION_LR, sc_rounded_text(rate, 6).chars);
}

scull_status sc_apply_defaults(sc_draft *draft, sc_origin origin, const char *defaults) {
    const char *chosen = draft->config.text[SC_OPTION_OPTIMIZER], *value;
    bool is_their_own = true;
    for (sc_entry name; sc_next_pair(&defaults, &name, &value);) {
        sc_option_id id;
        SC_TRY(sc_find_option(draft->region.host, SC_TRAIN, name.chars, &id));
        if (id == SC_OPTION_OPTIMIZER && chosen)
            is_their_own = !strcmp(chosen, value) || (!strcmp(value, sc_optimizer_adamw.name) &&
                                                      sc_steps_like_adamw(&draft->config));
        if (chosen && sc_options[id].group == SC_OPTIMIZER_OPTIONS) continue;
        if (id != SC_OPTION_LR)
            SC_TRY(sc_default_option(draft, origin, id, value));
        else if (is_their_own)
            SC_TRY(take_learning_rate(draft, origin, value));
    }
    return SCULL_OK;
}

static bool applies(const sc_config *config, sc_option_id id) {
    return !sc_options[id].condition || sc_options[id].condition->holds(config);
}

scull_status sc_refuse_conflicts(const sc_draft *draft) {
    const sc_config *config = &draft->config;
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) {
        bool is_open =
            sc_options[id].group == SC_OPTIMIZER_OPTIONS && !sc_is_set(config, SC_OPTION_OPTIMIZER);
        if (sc_is_set(config, id) && !is_open && !applies(config, id))
            return sc_fail(draft->region.host, SCULL_ERR_USAGE,
                           "--%s applies only with %s; leave it out, or change that",
                           sc_option_name(id), sc_options[id].condition->text);
    }
    return SCULL_OK;
}

scull_status sc_complete_draft(sc_draft *draft) {
    const sc_config *config = &draft->config;
    const sc_optimizer_type *optimizer = sc_chosen_optimizer(config);
    SC_TRY(sc_default_option(draft, SC_FROM_TABLE, SC_OPTION_LR,
                             sc_exact_text(optimizer->learning_rate).chars));
    if (optimizer->momentum != 0)
        SC_TRY(sc_default_option(draft, SC_FROM_TABLE, SC_OPTION_MOMENTUM,
                                 sc_exact_text(optimizer->momentum).chars));
    if (optimizer->momentum != 0 && config->optimizer.momentum == 0)
        return sc_fail(draft->region.host, SCULL_ERR_USAGE,
                       "%s needs a --momentum above 0; leave it out", optimizer->name);
    if (sc_precision(config) == SCULL_F16)
        SC_TRY(sc_default_option(draft, SC_FROM_TABLE, SC_OPTION_LOSS_SCALE, "65536"));
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++)
        if (applies(config, id))
            SC_TRY(sc_default_option(draft, SC_FROM_TABLE, id, sc_options[id].default_text));
    return sc_refuse_conflicts(draft);
}

/* ---- From a run ---------------------------------------------------------------------------- */

scull_status sc_draft_from_json(sc_draft *draft, json_t *json) {
    const char *name;
    json_t *value;
    json_object_foreach(json, name, value) {
        sc_option_id id;
        SC_TRY(sc_find_option(draft->region.host, SC_TRAIN, name, &id));
        /* Such as a file to write. */
        if (sc_options[id].storage == SC_NOT_STORED) return SCULL_ERR_DATA;
        SC_TRY(sc_set_option(draft, id, json_string_value(value)));
    }
    return SCULL_OK;
}

scull_status sc_inherit_options(sc_draft *draft, const sc_config *stored, unsigned groups) {
    bool has_length = draft->config.train.epochs || draft->config.train.steps;
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) {
        unsigned group = sc_options[id].group;
        if ((!groups || group & groups) && !(has_length && group == SC_LENGTH_OPTIONS))
            SC_TRY(sc_default_option(draft, SC_FROM_RUN, id, stored->text[id]));
    }
    return SCULL_OK;
}
