#include "data/utf8_file.h"

#include "formats/text_decoder.h"

#include <inttypes.h>

typedef struct conversion {
    sc_text_decoder decoder;
    sc_writer out;
    int64_t line;
    char previous; /* the last byte that came */
} conversion;

int64_t sc_line_at(const char *start, const char *at) {
    int64_t line = 1;
    while (start < at) line += *start++ == '\n';
    return line;
}

/* False at a zero, which no text has. */
static bool put(conversion *c, char *text, const char *end) {
    const char *from = text;
    char *to = text;
    for (; from < end && *from; from++) {
        char byte = *from;
        if (byte != '\n' || c->previous != '\r') *to++ = (char)(byte == '\r' ? '\n' : byte);
        c->previous = byte;
    }
    c->line += sc_line_at(text, to) - 1;
    sc_writer_put(&c->out, text, to - text);
    return from == end;
}

static scull_status convert(conversion *c) {
    for (sc_text_decoder *d = &c->decoder; !d->is_over && !c->out.status;) {
        SC_TRY(sc_text_decoder_next(d));
        if (!put(c, d->text, d->text + d->size))
            return sc_fail(c->out.host, SCULL_ERR_DATA,
                           "%s: line %" PRId64 ": it has a zero byte, which no text has; remove "
                           "it, or give the file's encoding, as in --encoding utf-16",
                           d->stream.path, c->line);
        if (d->is_stuck) return sc_text_decoder_fault(d, c->line);
    }
    return c->out.status;
}

scull_status sc_read_as_utf8(const scull_host *host, const char *path, const char *encoding,
                             sc_blob *text) {
    conversion c = {.line = 1};
    sc_writer_spool(&c.out, host, SC_TEXT_IN_MEMORY);
    if (!c.out.status) c.out.status = sc_text_decoder_open(&c.decoder, host, path, encoding);
    if (!c.out.status) c.out.status = convert(&c);
    sc_text_decoder_close(&c.decoder);
    return sc_writer_finish_spool(&c.out, text);
}
