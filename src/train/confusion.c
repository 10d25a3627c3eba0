#include "train/confusion.h"

#include "base/dtype.h"
#include "formats/page.h"
#include "train/scores.h"

#include <math.h>
#include <stdio.h>

enum { MOST_CLASSES = 2048, MOST_SHOWN = 30 };

typedef struct confusion {
    sc_session *session;
    int64_t classes;
    int64_t *counts; /* [true class][predicted class] */
    int64_t *items;  /* [true class] */
    bool *is_shown;
} confusion;

static scull_status count_batch(void *user, const sc_batch *batch, const double *output,
                                const scull_result *result) {
    (void)result;
    confusion *c = user;
    const sc_session *s = c->session;
    int64_t feed = batch->data->feed_count - 1, places = sc_elements(&s->schema.target.item);
    scull_dtype dtype = sc_batch_dtype(batch, feed);
    for (int64_t i = 0; i < batch->items * places; i++) {
        double label = sc_load_real(dtype, batch->values[feed] + i * sc_dtype_bytes(dtype));
        double guess = sc_prediction(s, output + i / places * sc_elements(&s->output), i % places);
        if (s->schema.loss == SC_LOSS_BCE) label = label > 0.5;
        if (label < 0) continue;
        c->items[(int64_t)label]++;
        if (!isnan(guess)) c->counts[(int64_t)label * c->classes + (int64_t)guess]++;
    }
    return SCULL_OK;
}

static int64_t mistakes(const confusion *c, int64_t label) {
    return c->items[label] - c->counts[label * c->classes + label];
}

static void choose_shown(confusion *c) {
    for (int64_t shown = 0; shown < sc_min(c->classes, MOST_SHOWN); shown++) {
        int64_t worst = -1;
        for (int64_t i = 0; i < c->classes; i++)
            if (!c->is_shown[i] && (worst < 0 || mistakes(c, i) > mistakes(c, worst))) worst = i;
        c->is_shown[worst] = true;
    }
}

static void add_name(const confusion *c, sc_text *page, int64_t label) {
    const sc_names *names = &c->session->schema.classes;
    const char *name = names->count ? names->items[label].text : label ? "1" : "0";
    char byte[sizeof "space"];
    if (c->session->schema.is_text) {
        bool is_visible = label > ' ' && label <= '~';
        snprintf(byte, sizeof byte, is_visible ? "%c" : "\\x%02x", (unsigned char)label);
        name = label == ' ' ? "space" : byte;
    }
    sc_text_add(page, "<th%s>", strlen(name) > 4 ? " class=long" : "");
    sc_add_page_text(page, name);
}

static void add_table(const confusion *c, sc_text *page) {
    sc_text_add(page,
                "<h2>Confusion</h2>\n<p>Rows are the true classes, and columns the predicted.%s\n"
                "<div class=wide><table class=matrix><thead><tr><td>",
                c->classes > MOST_SHOWN ? " These are the classes with the most mistakes." : "");
    for (int64_t guess = 0; guess < c->classes; guess++)
        if (c->is_shown[guess]) add_name(c, page, guess);
    sc_text_add(page, "<th>right<tbody>");
    for (int64_t label = 0; label < c->classes; label++) {
        const int64_t *row = c->counts + label * c->classes, items = sc_max(c->items[label], 1);
        if (!c->is_shown[label]) continue;
        sc_text_add(page, "\n<tr>");
        add_name(c, page, label);
        for (int64_t guess = 0; guess < c->classes; guess++)
            if (c->is_shown[guess])
                sc_text_add(page, "<td style='background:#%s%02x'>%" PRId64,
                            guess == label ? "2f6fd0" : "d9631e",
                            (int)(150 * sqrt((double)row[guess] / (double)items)), row[guess]);
        if (c->items[label])
            sc_text_add(page, "<td>%" PRId64 "%%", (200 * row[label] + items) / (2 * items));
    }
    sc_text_add(page, "</table></div>\n");
}

scull_status sc_add_confusion(sc_session *s, sc_split split, sc_text *page) {
    confusion c = {s, .classes = s->schema.loss == SC_LOSS_BCE ? 2 : s->schema.classes.count};
    if (!c.classes || c.classes > MOST_CLASSES || s->schema.has_tokenizer) return SCULL_OK;
    sc_region *region = &s->data.store.region;
    c.counts = sc_region_alloc(region, (size_t)(c.classes * c.classes), sizeof *c.counts);
    c.items = sc_region_alloc(region, (size_t)c.classes, sizeof *c.items);
    c.is_shown = sc_region_alloc(region, (size_t)c.classes, sizeof *c.is_shown);
    if (!c.counts || !c.items || !c.is_shown) return SCULL_ERR_MEMORY;
    SC_TRY(sc_visit_outputs(s, split, SC_TO_TEST, count_batch, &c));
    choose_shown(&c);
    add_table(&c, page);
    return SCULL_OK;
}
