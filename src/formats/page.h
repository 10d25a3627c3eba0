/* page.h: the parts of a web page that needs no script and no other file. */
#ifndef SC_PAGE_H
#define SC_PAGE_H

#include "base/text.h"

void sc_start_page(sc_text *page, const char *title);
/* Whether a file begins as that begins a page. */
bool sc_is_page(const char *bytes, int64_t size);
/* Anyone's text, harmless in an element or a quoted attribute. */
void sc_add_page_text(sc_text *page, const char *text);
/* A table's row: a name, an amount and its unit, and a bar for its share of the whole. */
void sc_add_bar(sc_text *page, const char *name, double amount, const char *unit, double whole);

enum { SC_CURVE_POINTS = 400 };

typedef struct sc_curve_point {
    double count, step_sum, sum, least, most;
} sc_curve_point;

/* Each point stands for an equal range of the steps. Start with a name and zeros. */
typedef struct sc_curve {
    const char *name;
    sc_curve_point points[SC_CURVE_POINTS];
} sc_curve;

/* What is not finite, or is past the last step, is left out. */
void sc_extend_curve(sc_curve *curve, int64_t step, int64_t last_step, double value);
/* Adds nothing where both are empty. `second` may be NULL. */
void sc_add_chart(sc_text *page, const sc_curve *first, const sc_curve *second, int64_t last_step);

#endif
