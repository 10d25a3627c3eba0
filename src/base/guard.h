/* guard.h: the one place that decides which files may be replaced.
 *
 * Every writer asks sc_check_output, so nothing but a run's own training replaces a file of that
 * run. A job also has a guard, which its host points to:
 * - The job names its outputs before it reads anything, and every file that it then opens is
 *   compared with them. So no output is an input, under any name or link.
 * - The guard holds the working folder and the run's folder open, and paths start from those. So
 *   neither a chdir nor a move of the run sends a read or a write elsewhere. */
#ifndef SC_GUARD_H
#define SC_GUARD_H

#include "base/file.h"

#include <stdatomic.h>

enum { SC_MOST_OUTPUTS = 7 };

typedef struct sc_output_file {
    const char *option; /* that names it, such as "trace" */
    sc_path path;
    sc_file_id id; /* of the file that it will replace; zeros if there is none */
    bool may_be_data;
    atomic_bool is_input; /* it stays refused, though a reader may pass over its failure */
} sc_output_file;

typedef struct sc_guard {
    int working_folder;
    const char *run; /* the path of the folder that is being trained in, or NULL */
    int run_folder, lock_file;
    int64_t locker; /* the process that has locked that folder, or 0 */
    sc_output_file outputs[SC_MOST_OUTPUTS];
    int output_count;
} sc_guard;

void sc_guard_open(sc_guard *guard);
void sc_guard_close(sc_guard *guard);

/* Refuses a path that is no regular file's, or that of a run's own file. */
scull_status sc_check_output(const scull_host *host, const char *path);
/* The same, and adds it to the job's outputs. One that `may_be_data` also replaces nothing in a
 * folder of data. */
scull_status sc_guard_add_output(sc_guard *guard, const scull_host *host, const char *option,
                                 const char *path, bool may_be_data);

/* These refuse an output of the host's job that would replace the input: one that is being opened,
 * or a file or folder that the job may never read. what: such as "the run's --data". */
scull_status sc_spare_opened(const scull_host *host, const char *path, sc_file_id id);
scull_status sc_spare(const scull_host *host, const char *path, const char *what);

/* Whether the folder's run.json is Scull's. With `string`, whether it has that in it too. */
scull_status sc_is_run(const scull_host *host, const char *folder, const char *string,
                       bool *is_run);

/* Makes the folder, and holds it against other processes and threads until sc_guard_close. */
scull_status sc_guard_lock_run(sc_guard *guard, const scull_host *host, const char *path);
/* Whether the run's path still leads to the folder that is held. */
bool sc_run_is_in_place(const sc_guard *guard);
/* Removes that folder if it is empty. Nothing more may be written there. */
void sc_guard_remove_run(sc_guard *guard);

#endif
