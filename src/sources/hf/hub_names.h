/* hub_names.h: checks of every name that becomes part of a path or a URL. */
#ifndef SC_HUB_NAMES_H
#define SC_HUB_NAMES_H

#include "sources/hf/hub.h"

enum { SC_HUB_PATH_SIZE = 256 };

typedef struct sc_hub_name {
    char repo[SC_HUB_REPO_SIZE];
    char revision[SC_HUB_PATH_SIZE]; /* "main" if none is given */
} sc_hub_name;
bool sc_hub_parse_name(const char *text, sc_hub_name *name);

/* Whether it is just so many hexadecimal digits, in lower case. */
bool sc_is_hex(const char *text, size_t digits);
/* Whether it is a relative path that stays within its folder, and needs no escapes in a URL. */
bool sc_is_plain_path(const char *text);

/* The shards that a safetensors index names, sorted and each once. */
scull_status sc_hub_read_shards(sc_region *region, const char *index_path, const char ***shards,
                                int64_t *count);

#endif
