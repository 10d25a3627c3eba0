/* utf8_file.h: a text file, gzipped or not, as UTF-8 with LF line ends and no byte-order mark. */
#ifndef SC_UTF8_FILE_H
#define SC_UTF8_FILE_H

#include "base/file.h"

enum { SC_TEXT_IN_MEMORY = 16 << 20 }; /* bytes; more goes to a temporary file */

/* The encoding is as in decoder.h. The caller frees the text. */
scull_status sc_read_as_utf8(const scull_host *host, const char *path, const char *encoding,
                             sc_blob *text);
int64_t sc_line_at(const char *start, const char *at); /* from 1 */

#endif
