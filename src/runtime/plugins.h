/* plugins.h: finding a device by its name: built in, the program's own, or a plug-in. */
#ifndef SC_PLUGINS_H
#define SC_PLUGINS_H

#include "base/file.h"

typedef struct sc_found_device {
    scull_device table; /* a copy, with NULL for the entries that an older plug-in lacks */
    int32_t ordinal, count;
    bool has_ordinal; /* the name gave it */
    void *library;    /* for sc_library_close; NULL if it is no plug-in */
} sc_found_device;

/* Finds the device that the options name, and checks its table. */
scull_status sc_find_device(const scull_host *host, const scull_options *options,
                            sc_found_device *found);

/* The first file of that name in SCULL_PLUGIN_PATH's folders, or in the installed one. */
bool sc_find_plugin(const scull_host *host, const scull_options *options, const char *file_name,
                    sc_path *path);

/* Passes on the status of a device's call. If it failed with no message, this writes one. */
scull_status sc_with_reason(const scull_host *host, scull_status status, const char *entry,
                            const char *subject);

#endif
