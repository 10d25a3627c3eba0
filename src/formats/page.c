#include "formats/page.h"

#include "base/escape.h"
#include "base/number.h"

#include <math.h>
#include <string.h>

static const char opening[] = "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
                              "<meta name=viewport content='width=device-width'><title>";
static const char style[] =
    ":root{color-scheme:light dark;--a:#2f6fd0;--b:#d9631e;--line:#8884}"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:68em;margin:2em auto;padding:0 1em}"
    "h1,p,td{overflow-wrap:anywhere}h2{margin-top:1.8em;border-bottom:1px solid var(--line)}"
    "code{display:inline-block;margin-right:.4em}"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(26em,100%),1fr));"
    "gap:1em 2em}"
    "figure{margin:0}svg{width:100%}svg text{font-size:12px;fill:currentColor}"
    "svg line{stroke:var(--line)}polyline{fill:none;stroke:currentColor;stroke-width:1.6}"
    "polygon{fill:currentColor;opacity:.18}circle{fill:currentColor}"
    ".a{color:var(--a)}.b{color:var(--b)}"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums}td,th{padding:.15em .6em}"
    ".bars{width:100%}.bars td+td{text-align:right;white-space:nowrap}.bars td+td+td{width:25%}"
    ".bars div{height:.8em;background:var(--a)}.wide{overflow-x:auto}"
    ".matrix td,.matrix th{text-align:right;white-space:nowrap}"
    "thead .long{writing-mode:vertical-rl}thead th{vertical-align:bottom}"
    "@media(max-width:36em){table{font-size:12px}td,th{padding:.15em .3em}}";

void sc_add_page_text(sc_text *page, const char *text) {
    while (*text) {
        sc_character next = sc_next_printable(&text);
        if (strchr("<>&\"'", *next.chars))
            sc_text_add(page, "&#%d;", *next.chars);
        else
            sc_text_add(page, "%s", next.chars);
    }
}

bool sc_is_page(const char *bytes, int64_t size) {
    return size >= (int64_t)strlen(opening) && !memcmp(bytes, opening, strlen(opening));
}

void sc_start_page(sc_text *page, const char *title) {
    sc_text_add(page, "%s", opening);
    sc_add_page_text(page, title);
    sc_text_add(page, "</title>\n<style>%s</style>\n<h1>", style);
    sc_add_page_text(page, title);
    sc_text_add(page, "</h1>\n");
}

void sc_add_bar(sc_text *page, const char *name, double amount, const char *unit, double whole) {
    sc_text_add(page, "<tr><td>");
    sc_add_page_text(page, name);
    sc_text_add(page, "<td>%s %s<td><div style='width:%s%%'></div>\n",
                sc_rounded_text(amount, 4).chars, unit,
                sc_rounded_text(whole > 0 ? round(1e3 * amount / whole) / 10 : 0, 4).chars);
}

/* ---- Charts ---- */

enum { WIDTH = 480, HEIGHT = 230, LEFT = 64, RIGHT = 456, TOP = 10, BOTTOM = 206, FEW_POINTS = 40 };

void sc_extend_curve(sc_curve *curve, int64_t step, int64_t last_step, double value) {
    if (!isfinite((float)value) || step < 1 || step > last_step) return;
    sc_curve_point *p =
        &curve->points[(int)((double)(step - 1) / (double)last_step * (SC_CURVE_POINTS - 1))];
    p->least = p->count > 0 ? fmin(p->least, value) : value;
    p->most = p->count > 0 ? fmax(p->most, value) : value;
    p->count++;
    p->step_sum += (double)step;
    p->sum += value;
}

/* A curve without its empty points. */
typedef struct line {
    const char *name;
    sc_curve_point points[SC_CURVE_POINTS];
    int count;
} line;

/* False if it has no points. */
static bool trace(const sc_curve *curve, line *l) {
    l->name = curve->name;
    l->count = 0;
    for (int i = 0; i < SC_CURVE_POINTS; i++)
        if (curve->points[i].count > 0) l->points[l->count++] = curve->points[i];
    return l->count > 0;
}

typedef struct axes {
    double low, high, last_step; /* the first two are logarithms, if it says so */
    bool is_logarithmic;
} axes;

static sc_digits x_of(const axes *a, double step) {
    return sc_rounded_text(LEFT + (RIGHT - LEFT) * step / a->last_step, 4);
}

static sc_digits y_of(const axes *a, double value) {
    double share = ((a->is_logarithmic ? log10(value) : value) - a->low) / (a->high - a->low);
    return sc_rounded_text(BOTTOM - (BOTTOM - TOP) * share, 4);
}

/* 1, 2 or 5 times a power of ten, for three to seven ticks. */
static double tick_for(double span) {
    double power = pow(10, floor(log10(span / 3)));
    return power * (span / 3 >= 5 * power ? 5 : span / 3 >= 2 * power ? 2 : 1);
}

static void add_grid(sc_text *page, const axes *a) {
    double tick = tick_for(a->high - a->low);
    if (a->is_logarithmic) tick = ceil(tick);
    for (int i = 0; (ceil(a->low / tick) + i) * tick <= a->high; i++) {
        double value = (ceil(a->low / tick) + i) * tick + 0.0;
        if (a->is_logarithmic) value = pow(10, value);
        sc_digits y = y_of(a, value);
        sc_text_add(
            page, "<line x1=%d x2=%d y1=%s y2=%s /><text x=%d y=%s dy=4 text-anchor=end>%s</text>",
            LEFT, RIGHT, y.chars, y.chars, LEFT - 6, y.chars, sc_rounded_text(value, 6).chars);
    }
    tick = ceil(tick_for(a->last_step));
    for (int i = 0; i * tick <= a->last_step; i++)
        sc_text_add(page, "<text x=%s y=%d text-anchor=middle>%s</text>", x_of(a, i * tick).chars,
                    HEIGHT - 6, sc_rounded_text(i * tick, 7).chars);
}

static void add_point(sc_text *page, const axes *a, const sc_curve_point *p, double value) {
    sc_text_add(page, "%s,%s ", x_of(a, p->step_sum / p->count).chars, y_of(a, value).chars);
}

/* The means, in a band from the least to the most. */
static void add_line(sc_text *page, const axes *a, const line *l, char colour) {
    const sc_curve_point *first = l->points, *end = first + l->count;
    sc_text_add(page, "\n<g class=%c><polygon points='", colour);
    for (const sc_curve_point *p = first; p < end; p++) add_point(page, a, p, p->most);
    for (int i = l->count - 1; i >= 0; i--) add_point(page, a, &first[i], first[i].least);
    sc_text_add(page, "'/><polyline points='");
    for (const sc_curve_point *p = first; p < end; p++) add_point(page, a, p, p->sum / p->count);
    sc_text_add(page, "'/>");
    for (const sc_curve_point *p = first; p < end && l->count <= FEW_POINTS; p++)
        sc_text_add(page, "<circle r=3 cx=%s cy=%s><title>%s at step %s</title></circle>",
                    x_of(a, p->step_sum / p->count).chars, y_of(a, p->sum / p->count).chars,
                    sc_rounded_text(p->sum / p->count, 5).chars,
                    sc_rounded_text(round(p->step_sum / p->count), 15).chars);
    sc_text_add(page, "</g>");
}

/* They are logarithmic where most of the first line would lie flat along the bottom. */
static axes axes_for(const line *lines, int count, int64_t last_step) {
    axes a = {INFINITY, -INFINITY, (double)last_step, false};
    for (const line *l = lines; l < lines + count; l++) {
        for (int i = 0; i < l->count; i++) {
            a.low = fmin(a.low, l->points[i].least);
            a.high = fmax(a.high, l->points[i].most);
        }
    }
    int flat = 0;
    for (int i = 0; i < lines->count; i++) flat += lines->points[i].most < a.high / 10;
    a.is_logarithmic = a.low > 0 && a.high > 100 * a.low && 2 * flat > lines->count;
    if (a.is_logarithmic) a.low = log10(a.low), a.high = log10(a.high);
    double margin = fmax((a.high - a.low) / 20, fabs(a.high) / 1000 + 1e-30);
    if (a.high == a.low) margin = a.high == 0 ? 1 : fabs(a.high) / 2;
    a.low -= margin, a.high += margin;
    return a;
}

void sc_add_chart(sc_text *page, const sc_curve *first, const sc_curve *second, int64_t last_step) {
    line lines[2];
    int count = trace(first, &lines[0]);
    if (second) count += trace(second, &lines[count]);
    if (!count) return;
    axes a = axes_for(lines, count, last_step);
    sc_text_add(page, "<figure><figcaption>");
    for (int i = 0; i < count; i++)
        sc_text_add(page, "%s<b class=%c>%s</b>", i ? " and " : "", 'a' + i, lines[i].name);
    sc_text_add(page, " by step</figcaption><svg viewBox='0 0 %d %d' role=img>", WIDTH, HEIGHT);
    add_grid(page, &a);
    for (int i = 0; i < count; i++) add_line(page, &a, &lines[i], (char)('a' + i));
    sc_text_add(page, "</svg></figure>\n");
}
