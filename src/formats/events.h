/* events.h: TensorBoard's event files. */
#ifndef SC_EVENTS_H
#define SC_EVENTS_H

#include "base/file.h"

enum { SC_MOST_SCALARS = 8 };

typedef struct sc_scalars {
    int64_t step;
    int count;
    const char *names[SC_MOST_SCALARS]; /* short */
    double values[SC_MOST_SCALARS];
} sc_scalars;

/* Starts the folder's next file. TensorBoard drops what earlier ones say from `first_step` on. */
void sc_start_events(sc_writer *file, const scull_host *host, const char *folder,
                     int64_t first_step);
/* The file that the next start in that folder will make. */
sc_path sc_next_events_path(const scull_host *host, const char *folder);
void sc_add_event(sc_writer *file, const sc_scalars *scalars);

#endif
