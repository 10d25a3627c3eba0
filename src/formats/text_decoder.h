/* text_decoder.h: a text file, gzipped or not, as chunks of UTF-8 with no byte-order mark. */
#ifndef SC_TEXT_DECODER_H
#define SC_TEXT_DECODER_H

#include "formats/stream.h"

#include <iconv.h>

#define SC_ANY_BYTES "" /* for an encoding: the bytes are left as they are */

typedef struct sc_text_decoder {
    sc_stream stream;
    const char *encoding;
    iconv_t converter; /* or NULL */
    char raw[1 << 14], text[1 << 14];
    size_t waiting, size; /* bytes in raw, and in text */
    bool is_utf8;         /* so ASCII needs no converting */
    bool has_begun, is_over;
    bool is_stuck; /* what follows `text` is not in the encoding */
} sc_text_decoder;

/* The encoding is one of iconv's, or NULL for UTF-8. It must be closed even if this fails. */
scull_status sc_text_decoder_open(sc_text_decoder *d, const scull_host *host, const char *path,
                                  const char *encoding);
/* Fills `text` anew. Call it until the decoder is over or stuck. */
scull_status sc_text_decoder_next(sc_text_decoder *d);
scull_status sc_text_decoder_fault(const sc_text_decoder *d, int64_t line);
void sc_text_decoder_close(sc_text_decoder *d);

#endif
