/* xml.h: the XML files within a zip archive, as streams of tags and text. */
#ifndef SC_XML_H
#define SC_XML_H

#include "base/host.h"

typedef struct sc_xml_archive {
    const scull_host *host;
    const char *path;
    struct zip *zip;
    int64_t size; /* of the file */
} sc_xml_archive;

/* Tags come without the prefixes of their namespaces. The last two may be NULL. */
typedef struct sc_xml_handler {
    scull_status (*open)(void *user, const char *tag, const char **attributes);
    scull_status (*close)(void *user, const char *tag);
    scull_status (*text)(void *user, const char *text, int64_t length); /* in any pieces */
} sc_xml_handler;

/* It must be closed, whatever failed. */
scull_status sc_open_xml_archive(sc_xml_archive *archive, const scull_host *host, const char *path);
void sc_close_xml_archive(sc_xml_archive *archive);
bool sc_archive_has(const sc_xml_archive *archive, const char *member);
/* Stops at a handler's first failure, and returns that. */
scull_status sc_read_xml(const sc_xml_archive *archive, const char *member,
                         const sc_xml_handler *handler, void *user);
/* By its name without a prefix; "" if it is absent. */
const char *sc_xml_attribute(const char **attributes, const char *name);
scull_status sc_archive_is_damaged(const sc_xml_archive *archive, const char *member,
                                   const char *fault);

#endif
