#include "devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Beside the command in a build's folder, and else where the same installation put them. */
static bool find_plugins(char *folder, size_t size) {
    ssize_t length = readlink("/proc/self/exe", folder, size - sizeof PLUGINS_FROM_COMMAND);
    char *slash = length > 0 ? memrchr(folder, '/', (size_t)length) : NULL;
    if (!slash) return false;
    size_t room = size - (size_t)(slash - folder);
    snprintf(slash, room, "/scull-plugins");
    if (access(folder, F_OK)) snprintf(slash, room, "/%s", PLUGINS_FROM_COMMAND);
    return true;
}

static bool find_cache(char *folder, size_t size) {
    const char *own = getenv("SCULL_CACHE"), *shared = getenv("XDG_CACHE_HOME"),
               *home = getenv("HOME");
    int length = own                        ? snprintf(folder, size, "%s", own)
                 : shared && *shared == '/' ? snprintf(folder, size, "%s/scull", shared)
                 : home && *home == '/'     ? snprintf(folder, size, "%s/.cache/scull", home)
                                            : 0;
    return length > 0 && (size_t)length < size;
}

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

static void print_device(void *user, const scull_device_status *device) {
    (void)user;
    printf("%-8s %s%s\n", device->name,
           device->is_available ? "" : "not available: ", device->description);
}

static void print_device_as_json(void *user, const scull_device_status *device) {
    int *printed = user;
    printf("%s{\"name\": ", (*printed)++ ? ", " : "");
    print_json_string(device->name);
    printf(", \"available\": %s, \"description\": ", device->is_available ? "true" : "false");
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
