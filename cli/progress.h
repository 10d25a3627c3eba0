/* progress.h: standard error: messages, and a progress bar that is plain lines off a terminal. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <scull/scull.h>

typedef struct progress_bar {
    const char *phase; /* the one to show; evaluations within training pass in silence */
    bool is_terminal, is_drawn;
    double shown_at;          /* by seconds_now; 0 before the first batch */
    int64_t batches, samples; /* since then */
    double loss_sum, download_shown_at;
    double seconds_a_batch; /* smoothed */
} progress_bar;

progress_bar progress_bar_for(const char *phase);
void show_progress(progress_bar *bar, const scull_progress *progress);
void erase_progress(progress_bar *bar);
/* One line, in which no character controls the terminal. */
void print_message(progress_bar *bar, const char *prefix, const char *text);

#endif
