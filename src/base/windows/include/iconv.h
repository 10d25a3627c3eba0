/* iconv.h: POSIX's conversions of text, by Windows's code pages. They go only to UTF-8. */
#ifndef SC_ICONV_H
#define SC_ICONV_H

#include <stddef.h>

#define iconv_open sc_iconv_open
#define iconv sc_iconv
#define iconv_close sc_iconv_close

typedef struct sc_converter *iconv_t;
iconv_t iconv_open(const char *to, const char *from);
size_t iconv(iconv_t converter, char **in, size_t *in_size, char **out, size_t *out_size);
int iconv_close(iconv_t converter);

#endif
