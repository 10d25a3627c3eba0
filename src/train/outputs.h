/* outputs.h: tells a job's guard which files its settings name, to write and to read. */
#ifndef SC_OUTPUTS_H
#define SC_OUTPUTS_H

#include "base/guard.h"
#include "train/settings.h"

#define SC_REPORT_FILE "report.html"

/* Before the command reads anything. */
scull_status sc_guard_outputs(sc_guard *guard, const scull_host *host, sc_command command,
                              const sc_settings *given);
/* Keeps those outputs off the data and the first model of a run that the job reads. kept: the
 * checksums of kept_files.h. */
scull_status sc_spare_inputs_of_run(const scull_host *host, const sc_settings *stored,
                                    json_t *kept);

#endif
