#include "formats/csv_reader.h"

#include "formats/decoder.h"

#include <csv.h>
#include <inttypes.h>
#include <string.h>

#define NO_BREAK_SPACE "\xC2\xA0"
enum { LONGEST_ROW = 16 << 20 /* bytes */ };

typedef struct reader {
    const scull_host *host;
    sc_csv_source source;
    scull_status (*take)(void *user, const sc_csv_row *row);
    void *user;
    struct csv_parser parser;
    scull_status status;

    int64_t line;  /* that is being read */
    char previous; /* the last byte read; 0 before the first */
    sc_csv_row row;
    int64_t row_bytes; /* read since the last row ended */
    char *text;        /* the row's cells so far, each ended by a zero */
    int64_t text_size, text_capacity;
    const char **cells;
    int64_t cell_capacity;
} reader;

static bool is_over(const reader *r) {
    return r->status || (r->source.last_line && r->line > r->source.last_line && !r->row_bytes);
}

/* Drops zero bytes and the spaces around the text, and makes no-break spaces plain. */
static int64_t copy_tidied(char *to, const char *from, size_t size) {
    int64_t length = 0;
    for (const char *end = from + size; from < end; from++) {
        bool is_no_break = end - from >= 2 && !memcmp(from, NO_BREAK_SPACE, 2);
        from += is_no_break;
        to[length] = (char)(is_no_break ? ' ' : *from);
        length += to[length] && (length || !strchr(" \t", to[length]));
    }
    while (length && strchr(" \t", to[length - 1])) length--;
    to[length] = 0;
    return length;
}

static void end_cell(void *bytes, size_t size, void *user) {
    reader *r = user;
    csv_set_opts(&r->parser, CSV_REPALL_NL);
    if (!r->status &&
        !sc_reserve(r->host, &r->text, &r->text_capacity, r->text_size + (int64_t)size + 1, 1))
        r->status = SCULL_ERR_MEMORY;
    if (r->status) return;
    int64_t length = copy_tidied(r->text + r->text_size, size ? bytes : "", size);
    r->text_size += length + 1;
    r->row.count++;
    r->row.filled += length > 0;
}

static scull_status deliver(reader *r) {
    if (r->row.count &&
        !sc_reserve(r->host, &r->cells, &r->cell_capacity, r->row.count, sizeof *r->cells))
        return SCULL_ERR_MEMORY;
    const char *cell = r->text;
    for (int64_t i = 0; i < r->row.count; i++, cell += strlen(cell) + 1) r->cells[i] = cell;
    r->row.cells = r->cells;
    return r->take(r->user, &r->row);
}

static void end_row(int terminator, void *user) {
    reader *r = user;
    bool is_rest_of_crlf = r->row_bytes == 1 && r->previous == '\r' && terminator == '\n';
    if (!r->status && !is_rest_of_crlf) r->status = deliver(r);
    r->row = (sc_csv_row){0};
    r->row_bytes = r->text_size = 0;
}

static scull_status unclosed_quote(const reader *r) {
    return sc_fail(r->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": a quote opens a cell and is never closed; close it, or "
                   "write the cell in quotes with each quote in it doubled",
                   r->source.path, r->row.line);
}

/* bytes: a line with its end, or part of one. libcsv is lenient, so that it reads 55" wide, until a
 * quoted cell runs past a line's end. From there it is strict, so that an unclosed quote cannot
 * swallow later rows. */
static void parse_line(reader *r, const char *bytes, size_t size) {
    if (!r->row_bytes) r->row.line = r->line;
    r->row_bytes += (int64_t)size;
    bool is_parsed = csv_parse(&r->parser, bytes, size, end_cell, end_row, r) == size;
    char last = bytes[size - 1];
    bool is_ended = last == '\r' || last == '\n';
    r->line += is_ended && !(size == 1 && last == '\n' && r->previous == '\r');
    r->previous = last;
    if (r->status) return;
    if (!is_parsed && csv_error(&r->parser) != CSV_EPARSE)
        r->status = sc_fail(r->host, SCULL_ERR_MEMORY, "%s: out of memory", r->source.path);
    else if (!is_parsed || (r->row_bytes > LONGEST_ROW && r->line > r->row.line))
        r->status = unclosed_quote(r);
    else if (r->row_bytes > LONGEST_ROW)
        r->status = sc_fail(r->host, SCULL_ERR_DATA,
                            "%s: line %" PRId64 " is longer than %d MiB, so this is no table",
                            r->source.path, r->line, LONGEST_ROW >> 20);
    else if (is_ended && r->row_bytes)
        csv_set_opts(&r->parser, CSV_REPALL_NL | CSV_STRICT);
}

static void parse(reader *r, const char *text, const char *end) {
    while (text < end && !is_over(r)) {
        const char *last = text;
        while (last + 1 < end && *last != '\n' && *last != '\r') last++;
        parse_line(r, text, (size_t)(last + 1 - text));
        text = last + 1;
    }
}

static scull_status decode(reader *r, sc_decoder *decoder) {
    while (!decoder->is_over && !is_over(r)) {
        SC_TRY(sc_decoder_next(decoder));
        parse(r, decoder->text, decoder->text + decoder->size);
        if (decoder->is_stuck && !is_over(r)) return sc_decoder_fault(decoder, r->line);
    }
    if (!is_over(r) && r->row_bytes) parse_line(r, "\n", 1);
    return !r->status && r->row_bytes ? unclosed_quote(r) : r->status;
}

static int is_space(unsigned char c) { return c == ' '; }

scull_status sc_csv_read(const scull_host *host, sc_csv_source source,
                         scull_status (*take)(void *user, const sc_csv_row *row), void *user) {
    reader r = {host, source, take, user, .line = 1};
    csv_init(&r.parser, CSV_REPALL_NL);
    csv_set_delim(&r.parser, (unsigned char)source.separator);
    csv_set_space_func(&r.parser, is_space);
    csv_set_blk_size(&r.parser, 1 << 16); /* it grows by this much at a time */
    sc_decoder decoder;
    scull_status status = sc_decoder_open(&decoder, host, source.path, source.encoding);
    if (!status) status = decode(&r, &decoder);
    sc_decoder_close(&decoder);
    csv_free(&r.parser);
    sc_free(host, r.text);
    sc_free(host, r.cells);
    return status;
}
