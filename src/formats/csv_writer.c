#include "formats/csv_writer.h"

#include "base/number.h"
#include "formats/quote.h"

#include <math.h>
#include <string.h>

#define SPACES " \t\r\n"

static void put_escaped(sc_writer *out, const char *text) {
    while (*text) {
        if (*text == '"') sc_writer_put_text(out, "\"");
        if (sc_is_tab_or_line_end(text))
            sc_writer_put(out, text++, 1);
        else
            sc_writer_put_text(out, sc_next_printable(&text).chars);
    }
}

/* Some readers drop the spaces around a cell that has no quotes. */
static bool needs_quotes(const char *text) {
    return strpbrk(text, ",;\"\t\n") || (*text && (*text == ' ' || text[strlen(text) - 1] == ' '));
}

void sc_csv_put(sc_csv_writer *csv, const char *prefix, const char *text) {
    sc_writer *out = csv->out;
    double number;
    char first = prefix[strspn(prefix, SPACES)];
    if (!first) first = text[strspn(text, SPACES)];
    bool is_quoted = needs_quotes(prefix) || needs_quotes(text);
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

void sc_csv_put_real(sc_csv_writer *csv, double value, scull_dtype dtype) {
    enum { F32_DIGITS = 9 };
    if (isnan(value)) value = NAN; /* never "-nan" */
    sc_csv_put_number(
        csv,
        (dtype == SCULL_F64 ? sc_exact_text(value) : sc_rounded_text(value, F32_DIGITS)).chars);
}

void sc_csv_end_row(sc_csv_writer *csv) {
    sc_writer_put_text(csv->out, "\n");
    csv->is_in_row = false;
}
