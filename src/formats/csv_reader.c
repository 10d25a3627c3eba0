#include "formats/csv_reader.h"

#include "formats/text_decoder.h"
#include "formats/xlsx.h"

#include <csv.h>
#include <inttypes.h>
#include <string.h>

#define NO_BREAK_SPACE "\xC2\xA0"
enum { LONGEST_ROW = 16 << 20 /* bytes */, NO_QUOTE = 0xFF /* which UTF-8 never has */ };

typedef struct reader {
    const scull_host *host;
    sc_csv_source source;
    sc_csv_taker *take;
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
    int64_t *lengths;
    bool *quoted;
    int64_t cell_capacity, length_capacity, quoted_capacity;
    bool is_in_cell, is_in_quotes;
    char *pending; /* the start of a line whose end has not come */
    int64_t pending_size, pending_capacity;
} reader;

static bool is_over(const reader *r) {
    return r->source.last_line && r->line > r->source.last_line && !r->row_bytes;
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

/* Drops only zero bytes. */
static int64_t copy_whole(char *to, const char *from, size_t size) {
    int64_t length = 0;
    for (size_t i = 0; i < size; i++) length += (to[length] = from[i]) != 0;
    to[length] = 0;
    return length;
}

int64_t sc_csv_copy_cell(const sc_csv_source *source, char *to, const char *from, size_t size) {
    return (source->keeps_spaces ? copy_whole : copy_tidied)(to, from, size);
}

static bool reserve_cells(reader *r, int64_t cells) {
    return sc_reserve(r->host, &r->quoted, &r->quoted_capacity, cells, sizeof *r->quoted) &&
           sc_reserve(r->host, &r->lengths, &r->length_capacity, cells, sizeof *r->lengths) &&
           sc_reserve(r->host, &r->cells, &r->cell_capacity, cells, sizeof *r->cells);
}

/* For one more cell, and `size` more bytes of text. */
static bool make_room(reader *r, int64_t size) {
    size += r->text_size + SC_CSV_SLACK;
    return (size <= r->text_capacity ||
            sc_reserve(r->host, &r->text, &r->text_capacity, size, 1)) &&
           (r->row.count < r->cell_capacity || reserve_cells(r, r->row.count + 1));
}

static void add_cell(reader *r, int64_t length, bool is_quoted) {
    r->quoted[r->row.count] = is_quoted;
    r->lengths[r->row.count++] = length;
    r->row.filled += length > 0;
}

static void end_cell(void *bytes, size_t size, void *user) {
    reader *r = user;
    csv_set_opts(&r->parser, CSV_REPALL_NL);
    if (!r->status && !make_room(r, (int64_t)size + 1)) r->status = SCULL_ERR_MEMORY;
    if (r->status) return;
    int64_t length = sc_csv_copy_cell(&r->source, r->text + r->text_size, size ? bytes : "", size);
    add_cell(r, length, r->is_in_quotes);
    r->is_in_cell = r->is_in_quotes = false;
    r->text_size += length + 1;
}

static scull_status deliver(reader *r) {
    r->row.cells = r->cells;
    r->row.lengths = r->lengths;
    r->row.is_quoted = r->quoted;
    scull_status status = r->take(r->user, &r->row);
    r->row = (sc_csv_row){0};
    r->row_bytes = 0;
    return status;
}

static void end_row(int terminator, void *user) {
    reader *r = user;
    bool is_rest_of_crlf = r->row_bytes == 1 && r->previous == '\r' && terminator == '\n';
    for (int64_t i = 0, start = 0; i < r->row.count; start += r->lengths[i++] + 1)
        r->cells[i] = r->text + start;
    if (!r->status && !is_rest_of_crlf) r->status = deliver(r);
    r->row = (sc_csv_row){0};
    r->row_bytes = r->text_size = 0;
    r->is_in_cell = false;
}

static scull_status unclosed_quote(const reader *r) {
    return sc_fail(r->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": a quote opens a cell and is never closed; close it, or "
                   "write the cell in quotes with each quote in it doubled",
                   r->source.path, r->row.line);
}

static scull_status long_row(const reader *r) {
    if (r->row_bytes && r->line > r->row.line) return unclosed_quote(r);
    return sc_fail(r->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 " is longer than %d MiB, so this is no table",
                   r->source.path, r->line, LONGEST_ROW >> 20);
}

static bool is_line_end(char c) { return c == '\n' || c == '\r'; }

/* Each of these two is given a line with its end. */
static const char *after_spaces(const char *text) {
    while (*text == ' ') text++;
    return text;
}

/* Whether the quote at `at` encloses its cell, as in "a, b", "55" wide" and "say "hi" twice", or is
 * only its first letter, as in "Big" Jim. libcsv cannot tell, since it does not look ahead. */
static bool encloses_cell(const char *at, char separator) {
    const char *stray = NULL; /* the first that is neither doubled nor last */
    bool is_paired = false, has_separator = false;
    for (at++; !is_line_end(*at); at++) {
        if (stray && *at == separator && *after_spaces(at + 1) == '"') return false;
        has_separator |= stray && *at == separator;
        if (*at != '"') continue;
        if (at[1] == '"') {
            at++;
            continue;
        }
        is_paired = !is_paired;
        char next = *after_spaces(at + 1);
        if (next == separator || is_line_end(next))
            return !stray || (stray[-1] == ' ' ? is_paired : !is_paired && !has_separator);
        if (!stray) stray = at;
    }
    return !stray;
}

static bool parse_bytes(reader *r, const char *bytes, const char *end) {
    size_t size = (size_t)(end - bytes);
    return csv_parse(&r->parser, bytes, size, end_cell, end_row, r) == size;
}

/* A line with quotes goes to libcsv a cell at a time, to see how each begins. */
static bool parse_cells(reader *r, const char *bytes, const char *end) {
    char separator = r->source.separator;
    if (!r->is_in_cell && !memchr(bytes, '"', (size_t)(end - bytes)))
        return parse_bytes(r, bytes, end);
    while (bytes < end && !r->status) {
        if (!r->is_in_cell) {
            const char *first = r->source.keeps_spaces ? bytes : after_spaces(bytes);
            r->is_in_cell = true;
            r->is_in_quotes =
                *first == '"' && (r->source.has_greedy_quotes || encloses_cell(first, separator));
            csv_set_quote(&r->parser, r->is_in_quotes ? '"' : NO_QUOTE);
        }
        const char *next = memchr(bytes, separator, (size_t)(end - bytes));
        next = next ? next + 1 : end;
        if (!parse_bytes(r, bytes, next)) return false;
        bytes = next;
    }
    return true;
}

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

enum { SCANNED = 64 }; /* bytes at a time */

/* Gives the places at which split_line must look, in order. */
typedef struct scanner {
    char *chunk;
    uint64_t places; /* a bit for each that is left in the chunk */
    char separator;
} scanner;

static uint64_t special_places(const char *chunk, char separator) {
    typedef char bytes __attribute__((vector_size(16)));
    uint64_t places = 0;
    for (int at = 0; at < SCANNED; at += sizeof(bytes)) {
        bytes x;
        uint64_t halves[2];
        memcpy(&x, chunk + at, sizeof x);
        x = ((x == separator) | (x == '"') | (x == 0) | (x == NO_BREAK_SPACE[0])) & 1;
        memcpy(halves, &x, sizeof x);
        for (int i = 0; i < 2; i++) /* the product gathers a bit from each byte in its top one */
            places |= halves[i] * UINT64_C(0x0102040810204080) >> 56 << (at + 8 * i);
    }
    return places;
}

/* The end of the next cell's text; or NULL where it must be tidied. */
static char *end_of_text(scanner *s, bool is_quoted) {
    for (;;) {
        while (!s->places) s->places = special_places(s->chunk += SCANNED, s->separator);
        char *at = s->chunk + __builtin_ctzll(s->places);
        s->places &= s->places - 1;
        if (*at == s->separator ? !is_quoted : *at != NO_BREAK_SPACE[0]) return at;
        if (*at == NO_BREAK_SPACE[0] && at[1] == NO_BREAK_SPACE[1]) return NULL;
    }
}

/* Most lines are a whole row, with quotes only around whole cells. Cutting those where they lie is
 * several times as fast as libcsv. False for any other, which it leaves unread. */
static bool split_line(reader *r, const char *bytes, int64_t size) {
    char separator = r->source.separator;
    bool trims = !r->source.keeps_spaces;
    if (separator == ' ' || is_line_end(*after_spaces(bytes))) return false;
    if (!make_room(r, size + SCANNED)) return r->status = SCULL_ERR_MEMORY, true;
    char *at = memcpy(r->text, bytes, (size_t)size), *line_end = at + size - 1;
    *line_end = 0;
    scanner s = {at, special_places(at, separator), separator};
    for (int64_t count = 0, filled = 0;;) {
        if (count == r->cell_capacity && !reserve_cells(r, count + 1))
            return r->status = SCULL_ERR_MEMORY, true;
        bool is_quoted = *at == '"';
        if (is_quoted) end_of_text(&s, true);
        char *start = at + is_quoted, *end = end_of_text(&s, is_quoted);
        if (!end || (*end == '"') != is_quoted) break;
        at = end + is_quoted;
        if (at != line_end && *at != separator) break;
        if (is_quoted) end_of_text(&s, false);
        while (trims && is_blank(*start) && start < end) start++;
        while (trims && start < end && is_blank(end[-1])) end--;
        *end = 0;
        r->cells[count] = start, r->quoted[count] = is_quoted, r->lengths[count++] = end - start;
        filled += end > start;
        if (at++ != line_end) continue;
        r->row.count = count, r->row.filled = filled;
        r->status = deliver(r);
        return true;
    }
    return false;
}

/* bytes: a line with its end. libcsv is lenient, so that it reads 55" wide, until a quoted cell
 * runs past a line's end. From there it is strict, so that an unclosed quote cannot swallow later
 * rows. */
static scull_status parse_line(reader *r, const char *bytes, int64_t size) {
    if (r->row_bytes + size > LONGEST_ROW) return long_row(r);
    bool starts_row = !r->row_bytes;
    if (starts_row) r->row.line = r->line;
    r->row_bytes += size;
    bool is_parsed =
        (starts_row && split_line(r, bytes, size)) || parse_cells(r, bytes, bytes + size);
    r->line += !(size == 1 && *bytes == '\n' && r->previous == '\r');
    r->previous = bytes[size - 1];
    SC_TRY(r->status);
    if (!is_parsed && csv_error(&r->parser) != CSV_EPARSE)
        return sc_fail(r->host, SCULL_ERR_MEMORY, "%s: out of memory", r->source.path);
    if (r->row_bytes) csv_set_opts(&r->parser, CSV_REPALL_NL | CSV_STRICT);
    return is_parsed ? SCULL_OK : unclosed_quote(r);
}

/* bytes: a line with its end, or a part of one. */
static scull_status take_part(reader *r, const char *bytes, int64_t size) {
    bool is_ended = is_line_end(bytes[size - 1]);
    if (is_ended && !r->pending_size) return parse_line(r, bytes, size);
    if (r->pending_size + size > LONGEST_ROW) return long_row(r);
    if (!sc_reserve(r->host, &r->pending, &r->pending_capacity, r->pending_size + size, 1))
        return SCULL_ERR_MEMORY;
    memcpy(r->pending + r->pending_size, bytes, (size_t)size);
    size += r->pending_size;
    r->pending_size = is_ended ? 0 : size;
    return is_ended ? parse_line(r, r->pending, size) : SCULL_OK;
}

static scull_status decode(reader *r, sc_text_decoder *decoder) {
    while (!decoder->is_over && !is_over(r)) {
        SC_TRY(sc_text_decoder_next(decoder));
        const char *text = decoder->text, *end = text + decoder->size;
        for (const char *last, *feed = NULL; text < end && !is_over(r); text = last + 1) {
            if (!feed || feed < text) feed = memchr(text, '\n', (size_t)(end - text));
            if (!feed) feed = end - 1;
            last = memchr(text, '\r', (size_t)(feed - text));
            if (!last) last = feed;
            SC_TRY(take_part(r, text, last + 1 - text));
        }
        if (decoder->is_stuck && !is_over(r)) return sc_text_decoder_fault(decoder, r->line);
    }
    r->row.lacks_line_end = true;
    if (r->pending_size) SC_TRY(take_part(r, "\n", 1));
    return r->row_bytes ? unclosed_quote(r) : SCULL_OK;
}

static int is_space(unsigned char c) { return c == ' '; }
static int is_nothing(unsigned char c) { return (void)c, false; }

scull_status sc_csv_read(const scull_host *host, sc_csv_source source, sc_csv_taker *take,
                         void *user) {
    if (source.workbook) return sc_read_sheet(source, take, user);
    reader r = {host, source, take, user, .line = 1};
    csv_init(&r.parser, CSV_REPALL_NL);
    csv_set_delim(&r.parser, (unsigned char)source.separator);
    csv_set_space_func(&r.parser, source.keeps_spaces ? is_nothing : is_space);
    csv_set_blk_size(&r.parser, 1 << 16); /* it grows by this much at a time */
    sc_text_decoder decoder;
    scull_status status = sc_text_decoder_open(&decoder, host, source.path, source.encoding);
    if (!status) status = decode(&r, &decoder);
    sc_text_decoder_close(&decoder);
    csv_free(&r.parser);
    sc_free(host, r.text);
    sc_free(host, r.cells);
    sc_free(host, r.lengths);
    sc_free(host, r.quoted);
    sc_free(host, r.pending);
    return status;
}
