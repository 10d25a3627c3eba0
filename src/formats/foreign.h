/* foreign.h: the files that people keep data in, but that Scull does not read. Each is refused by
 * its name, so that it is not taken for broken text or arrays. */
#ifndef SC_FOREIGN_H
#define SC_FOREIGN_H

#include "formats/stream.h"

/* Spreadsheets, archives, databases and the like. */
scull_status sc_refuse_foreign_file(const scull_host *host, const char *path,
                                    const sc_file_prefix *head);
/* JSON and markup, which are text but no table. */
scull_status sc_refuse_structured_text(const scull_host *host, const char *path,
                                       const sc_file_prefix *head);

#endif
