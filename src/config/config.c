#include "config/config.h"

#include "base/file.h"
#include "base/shape.h"
#include "config/options.h"
#include "formats/quote.h"
#include "step/optim/optim.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

scull_dtype sc_precision(const sc_config *config) {
    static const scull_dtype precisions[] = {SCULL_F32, SCULL_BF16, SCULL_F16, SCULL_F64};
    return precisions[sc_max(config->model.precision, 0)];
}

scull_dtype sc_real_type(const sc_config *config) {
    return sc_precision(config) == SCULL_F64 ? SCULL_F64 : SCULL_F32;
}

const sc_optimizer_type *sc_chosen_optimizer(const sc_config *config) {
    return sc_optimizer_of((scull_optimizer)config->optimizer.kind);
}

bool sc_steps_like_adamw(const sc_config *config) {
    return sc_chosen_optimizer(config)->steps_like_adamw;
}

bool sc_is_in_memory(const char *path) {
    return path && (!strcmp(path, SC_DATA_IN_MEMORY) || !strcmp(path, SC_TEST_IN_MEMORY));
}

double sc_lora_alpha(const sc_config *config) {
    return config->lora.alpha > 0 ? config->lora.alpha : (double)config->lora.rank;
}

scull_status sc_require_option(const scull_host *host, const sc_config *config, sc_option_id id) {
    if (sc_is_set(config, id)) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "--%s is missing; give %s. --help has examples",
                   sc_option_name(id), sc_options[id].help.help);
}

scull_status sc_refuse_options(const scull_host *host, const sc_config *config, unsigned groups,
                               const char *where) {
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++)
        if (sc_options[id].group & groups && sc_is_set(config, id))
            return sc_fail(host, SCULL_ERR_USAGE, "--%s applies only %s; leave it out",
                           sc_option_name(id), where);
    return SCULL_OK;
}

static bool goes_without_saying(const sc_config *config, sc_option_id id) {
    return sc_options[id].kind == SC_PATH || sc_options[id].storage == SC_NOT_STORED ||
           (id == SC_OPTION_REDUCE && config->loss.reduce == SCULL_REDUCE_ITEMS) ||
           id == SC_OPTION_SYSTEM; /* it is shown within the template */
}

void sc_config_notice(const scull_host *host, const sc_config *config) {
    enum { WIDTH = 80, INDENT = sizeof "settings" - 1 };
    char line[SC_MESSAGE_SIZE] = "settings", option[SC_MESSAGE_SIZE / 2];
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) {
        if (!sc_is_set(config, id) || goes_without_saying(config, id)) continue;
        snprintf(option, sizeof option, sc_options[id].kind == SC_SWITCH ? " --%s" : " --%s %s",
                 sc_option_name(id), config->text[id]);
        size_t used = strlen(line);
        if (used > INDENT && used + strlen(option) > WIDTH) {
            sc_notice(host, "%s", line);
            used = (size_t)snprintf(line, sizeof line, "%*s", INDENT, "");
        }
        snprintf(line + used, sizeof line - used, "%s", option);
    }
    sc_notice(host, "%s", line);
}

/* ---- In a run ------------------------------------------------------------------------------ */

/* A path is stored whole, so that a run can be resumed from any folder. */
static const char *stored_text(const sc_config *config, sc_option_id id, const char *folder,
                               sc_path *buffer) {
    const char *text = config->text[id];
    if (sc_options[id].kind != SC_PATH || sc_is_in_memory(text)) return text;
    *buffer = sc_path_absolute(
        folder && sc_path_is_relative(text) ? sc_path_join(folder, text).chars : text);
    return buffer->chars;
}

json_t *sc_config_to_json(const sc_config *config, const char *folder) {
    json_t *json = json_object();
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) {
        if (!sc_is_set(config, id) || sc_options[id].storage == SC_NOT_STORED) continue;
        sc_path buffer;
        const char *text = stored_text(config, id, folder, &buffer);
        if (!sc_is_utf8(text)) continue; /* JSON cannot hold this path; a resume must give it */
        if (!json_object_set_new(json, sc_option_name(id), json_string(text))) continue;
        json_decref(json);
        return NULL;
    }
    return json;
}

scull_status sc_match_stored_config(const scull_host *host, const sc_config *given,
                                    const sc_config *stored, const char *run) {
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) {
        bool chooses_weights = id == SC_OPTION_EVAL_EVERY && stored->best.is_kept;
        if (!sc_is_set(given, id) || (sc_options[id].storage != SC_FIXED && !chooses_weights))
            continue;
        sc_path buffer;
        const char *text = stored_text(given, id, NULL, &buffer), *was = stored->text[id];
        if ((was && !strcmp(text, was)) || !sc_is_utf8(text)) continue;
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: --%s is %s, but the run began %s%s; leave the option out to resume, or "
                       "train anew with another --out",
                       run, sc_option_name(id), text, was ? "with " : "without it", was ? was : "");
    }
    return SCULL_OK;
}

uint64_t sc_config_checksum(const sc_config *config, uint64_t sum) {
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) {
        const char *text = config->text[id], *name = sc_option_name(id);
        bool is_path =
            id == SC_OPTION_MODEL ? config->model.is_path : sc_options[id].kind == SC_PATH;
        if (!text || sc_options[id].storage != SC_FIXED || is_path) continue;
        sum += XXH3_64bits_withSeed(text, strlen(text), XXH3_64bits(name, strlen(name)));
    }
    return sum;
}
