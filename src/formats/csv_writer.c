#include "formats/csv_writer.h"

#include "base/number.h"
#include "formats/quote.h"

#include <string.h>

static void put_escaped(sc_writer *out, const char *text) {
    while (*text) {
        if (*text == '"') sc_writer_put_text(out, "\"");
        sc_writer_put_text(out, sc_next_printable(&text).chars);
    }
}

void sc_csv_put(sc_csv_writer *csv, const char *prefix, const char *text) {
    sc_writer *out = csv->out;
    double number;
    char first = prefix[strspn(prefix, " ")];
    if (!first) first = text[strspn(text, " ")];
    bool is_quoted = strpbrk(prefix, ",;\"") || strpbrk(text, ",;\"");
    bool is_formula = first && strchr("=+-@", first) && (*prefix || !sc_parse_real(text, &number));
    if (csv->is_in_row) sc_writer_put_text(out, ",");
    if (is_quoted) sc_writer_put_text(out, "\"");
    if (is_formula) sc_writer_put_text(out, "'");
    put_escaped(out, prefix);
    put_escaped(out, text);
    if (is_quoted) sc_writer_put_text(out, "\"");
    csv->is_in_row = true;
}

void sc_csv_put_number(sc_csv_writer *csv, const char *number) {
    sc_csv_put(csv, "", "");
    sc_writer_put_text(csv->out, number);
}

void sc_csv_end_row(sc_csv_writer *csv) {
    sc_writer_put_text(csv->out, "\n");
    csv->is_in_row = false;
}
