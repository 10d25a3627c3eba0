#include "devices.h"

#include "system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void choose_folders(folders *f, scull_options *options) {
    if (find_plugins(f->plugins, sizeof f->plugins)) options->plugin_folder = f->plugins;
    if (find_cache(f->cache, sizeof f->cache)) options->cache_folder = f->cache;
}

static void print_json_string(const char *text) {
    putchar('"');
    for (; *text; text++)
        printf((unsigned char)*text < ' ' || strchr("\"\\", *text) ? "\\u%04x" : "%c", *text);
    putchar('"');
}

static const char *json_bool(bool value) { return value ? "true" : "false"; }

static void print_device(void *user, const scull_device_status *device) {
    (void)user;
    const char *text = device->description;
    size_t length = strlen(device->name); /* a device's errors begin with its name */
    if (!strncmp(text, device->name, length) && !strncmp(text + length, ": ", 2))
        text += length + 2;
    printf("%-8s %s%s\n", device->name, device->is_available ? "" : "not available: ", text);
}

static void print_device_as_json(void *user, const scull_device_status *device) {
    int *printed = user;
    printf("%s{\"name\": ", (*printed)++ ? ", " : "");
    print_json_string(device->name);
    printf(", \"available\": %s, \"description\": ", json_bool(device->is_available));
    print_json_string(device->description);
    putchar('}');
}

scull_status list_devices(const scull_options *options, bool as_json) {
    int printed = 0;
    if (as_json) printf("{\"devices\": [");
    scull_status status =
        scull_list_devices(options, as_json ? print_device_as_json : print_device, &printed);
    if (as_json) puts("]}");
    return status;
}

/* ---- The check ----------------------------------------------------------------------------- */

enum { WAYS = 4, MOST_FAULTS_SHOWN = 10 };

typedef struct tally {
    bool as_json;
    long cases, failed, findings;
    char op[64], types[WAYS][64]; /* of the line that is being gathered */
} tally;

static void note_case(void *user, const char *name, const char *fault) {
    tally *t = user;
    t->cases++;
    if (!fault) return;
    if (t->as_json) {
        printf("%s{\"case\": ", t->failed ? ", " : "{\"faults\": [");
        print_json_string(name);
        printf(", \"fault\": ");
        print_json_string(fault);
        putchar('}');
    } else {
        printf("FAILED %s\n", name);
        for (const char *line = fault; t->failed < MOST_FAULTS_SHOWN && *line;) {
            int length = (int)strcspn(line, "\n");
            printf("    %.*s\n", length, line);
            line += length + (line[length] == '\n');
        }
        fflush(stdout);
    }
    t->failed++;
}

static void print_line(tally *t) {
    static const char *const ways[WAYS] = {"WRONG", "native", "decomposed", "on the CPU"};
    const char *separator = "";
    if (!*t->op) return;
    printf("%-21s", t->op);
    for (int way = 0; way < WAYS; way++) {
        if (*t->types[way])
            printf("%s %s:%s", separator, ways[way], t->types[way]), separator = ";";
        *t->types[way] = 0;
    }
    putchar('\n');
}

static void gather_finding(void *user, const scull_finding *f) {
    tally *t = user;
    if (strcmp(t->op, f->op) != 0) print_line(t);
    snprintf(t->op, sizeof t->op, "%s", f->op);
    bool went[WAYS] = {f->is_wrong, f->is_native && !f->is_wrong, f->is_decomposed, f->falls_back};
    for (int way = 0; way < WAYS; way++) {
        size_t used = strlen(t->types[way]);
        if (went[way])
            snprintf(t->types[way] + used, sizeof *t->types - used, " %s",
                     scull_dtype_name(f->dtype));
    }
}

static void begin_findings(const tally *t) {
    if (!t->findings) printf("%s], \"ops\": [", t->failed ? "" : "{\"faults\": [");
}

static void print_finding_as_json(void *user, const scull_finding *f) {
    tally *t = user;
    begin_findings(t);
    printf("%s{\"op\": \"%s\", \"type\": \"%s\", \"native\": %s, \"decomposed\": %s, "
           "\"falls_back\": %s, \"wrong\": %s}",
           t->findings++ ? ", " : "", f->op, scull_dtype_name(f->dtype), json_bool(f->is_native),
           json_bool(f->is_decomposed), json_bool(f->falls_back), json_bool(f->is_wrong));
}

scull_status check_device(scull_context *context, scull_check_options options, bool as_json) {
    tally t = {.as_json = as_json};
    options.on_case = note_case;
    options.on_finding = as_json ? print_finding_as_json : gather_finding;
    options.user = &t;
    scull_status status = scull_check_device(context, &options);
    if (!t.cases) return status;
    if (as_json) {
        begin_findings(&t);
        printf("], \"cases\": %ld, \"failed\": %ld}\n", t.cases, t.failed);
    } else {
        print_line(&t);
        printf("%ld of %ld cases agree with ref on %s\n", t.cases - t.failed, t.cases,
               scull_device_description(context));
    }
    fflush(stdout);
    return status;
}
