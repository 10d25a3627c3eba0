/* devices.h: where the command looks for devices, and 'scull devices'. */
#ifndef CLI_DEVICES_H
#define CLI_DEVICES_H

#include <scull/scull.h>

typedef struct folders {
    char plugins[4096], cache[4096];
} folders;

/* The plug-ins that came with this command, and the user's cache. The options point into `f`. */
void choose_folders(folders *f, scull_options *options);

scull_status list_devices(const scull_options *options, bool as_json);
scull_status check_device(scull_context *context, scull_check_options options, bool as_json);

#endif
