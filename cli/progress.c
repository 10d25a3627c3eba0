#include "progress.h"

#include "system.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SECONDS_BETWEEN_BARS 0.2
#define SECONDS_BETWEEN_LINES 10.0

progress_bar progress_bar_for(const char *phase) {
    const char *terminal = getenv("TERM");
    bool is_dumb = terminal && !strcmp(terminal, "dumb");
    return (progress_bar){.phase = phase, .is_terminal = is_terminal(stderr) && !is_dumb};
}

void erase_progress(progress_bar *bar) {
    if (bar->is_drawn) fputs("\r\033[K", stderr);
    bar->is_drawn = false;
}

void print_message(progress_bar *bar, const char *prefix, const char *text) {
    char line[2048];
    snprintf(line, sizeof line, "%s%s", prefix, text);
    /* The library escapes its own messages. The command's may quote an argument. */
    for (unsigned char *at = (unsigned char *)line; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?'; /* a C1 control */
        if (*at < ' ' || *at == 0x7f) *at = '?';
    }
    erase_progress(bar);
    fprintf(stderr, "%s\n", line);
}

/* The bar takes the room that the words leave. A line that wrapped could not be erased. */
static void draw(progress_bar *bar, const char *epoch, double share, const char *figures) {
    enum {
        NARROWEST = 5,
        WIDEST = 40,
        FIGURES_WIDTH = 44 /* mostly enough, so the bar keeps still */
    };
    int columns = terminal_columns() ? terminal_columns() : 80;
    int after = (int)strlen(figures) > FIGURES_WIDTH ? (int)strlen(figures) : FIGURES_WIDTH;
    int space = columns - after - (int)(strlen(epoch) + sizeof "[] 100%  ");
    int width = space < WIDEST ? space : WIDEST;
    char cells[WIDEST + sizeof "[] "] = "", line[512];
    if (width >= NARROWEST) {
        sprintf(cells, "[%*s] ", width, "");
        memset(cells + 1, '#', (size_t)(share * width));
    }
    snprintf(line, sizeof line, "%s%s%3d%%  %s", epoch, cells, (int)(share * 100), figures);
    fprintf(stderr, "\r%.*s\033[K", columns - 1, line);
    bar->is_drawn = true;
}

static void show(progress_bar *bar, const scull_progress *progress, double seconds) {
    double latest = seconds / (double)bar->batches, weight = bar->is_terminal ? 0.1 : 0.5;
    bar->seconds_a_batch += (latest - bar->seconds_a_batch) * (bar->seconds_a_batch ? weight : 1);
    int64_t left = llround(bar->seconds_a_batch * (double)(progress->total - progress->done));
    char epoch[64] = "", figures[128], *end = figures;
    if (progress->epochs) {
        sprintf(epoch, "epoch %" PRId64 "/%" PRId64 "  ", progress->epoch, progress->epochs);
        end += sprintf(end, "loss %#-6.4g  ", bar->loss_sum / (double)bar->batches);
    }
    double speed = (double)bar->samples / seconds;
    end += sprintf(end, speed < 10 ? "%.2g samples/s  " : "%.0f samples/s  ", speed);
    if (left >= 3600) end += sprintf(end, "%" PRId64 ":", left / 3600);
    sprintf(end, "%02d:%02d left", (int)(left / 60 % 60), (int)(left % 60));
    if (bar->is_terminal)
        draw(bar, epoch, (double)progress->done / (double)progress->total, figures);
    else
        fprintf(stderr, "%s%s %" PRId64 "/%" PRId64 "  %s\n", epoch,
                progress->epochs ? "step" : "batch", progress->done, progress->total, figures);
}

static void show_download(progress_bar *bar, const scull_progress *progress) {
    enum { SMALL = 1 << 20 }; /* bytes, which need no bar */
    char name[64], figures[64];
    double now = seconds_now(), fraction = (double)progress->done / (double)progress->total;
    if (progress->total < SMALL || (!bar->is_terminal && progress->done < progress->total &&
                                    now - bar->download_shown_at < SECONDS_BETWEEN_LINES))
        return;
    bar->download_shown_at = now;
    snprintf(name, sizeof name, "%.40s  ", progress->file);
    snprintf(figures, sizeof figures, "%.0f of %.0f MB", 1e-6 * (double)progress->done,
             1e-6 * (double)progress->total);
    if (bar->is_terminal)
        draw(bar, name, fraction, figures);
    else
        fprintf(stderr, "download %s%s\n", name, figures);
}

void show_progress(progress_bar *bar, const scull_progress *progress) {
    if (progress->file && progress->total) show_download(bar, progress);
    if (strcmp(progress->phase, bar->phase) != 0 || !progress->total) return;
    double now = seconds_now();
    if (!bar->shown_at) bar->shown_at = now;
    if (!progress->items) return;
    bar->batches++;
    bar->samples += progress->items;
    bar->loss_sum += progress->loss;
    double seconds = now - bar->shown_at;
    bool is_last_line = !bar->is_terminal && progress->epochs && progress->done == progress->total;
    if (seconds < (bar->is_terminal ? SECONDS_BETWEEN_BARS : SECONDS_BETWEEN_LINES) &&
        !is_last_line)
        return;
    show(bar, progress, seconds);
    bar->shown_at = now;
    bar->batches = bar->samples = 0;
    bar->loss_sum = 0;
}
