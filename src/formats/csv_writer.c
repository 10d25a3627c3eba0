#include "formats/csv_writer.h"

#include "base/number.h"
#include "formats/quote.h"

#include <string.h>

void sc_csv_put(sc_csv_writer *csv, const char *prefix, const char *text) {
    sc_writer *out = csv->out;
    double number;
    bool is_quoted = strpbrk(text, ",;\"") != NULL;
    bool is_formula = !*prefix && *text && strchr("=+-@", text[strspn(text, " ")]) &&
                      !sc_parse_real(text, &number);
    if (csv->is_in_row) sc_writer_put_text(out, ",");
    if (is_quoted) sc_writer_put_text(out, "\"");
    sc_writer_put_text(out, is_formula ? "'" : prefix);
    while (*text) {
        if (*text == '"') sc_writer_put_text(out, "\"");
        sc_writer_put_text(out, sc_next_printable(&text).chars);
    }
    if (is_quoted) sc_writer_put_text(out, "\"");
    csv->is_in_row = true;
}

void sc_csv_end_row(sc_csv_writer *csv) {
    sc_writer_put_text(csv->out, "\n");
    csv->is_in_row = false;
}
