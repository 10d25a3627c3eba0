/* kept_files.h: the copies that make a run's folder enough by itself, such as its ONNX model. To
 * keep the file that another setting names, add a row to the table in kept_files.c. */
#ifndef SC_KEPT_FILES_H
#define SC_KEPT_FILES_H

#include "train/session.h"

/* Whether the setting is that of the run that is read, resumed or started from. */
bool sc_is_the_runs(const sc_session *s, sc_setting_id id);
/* Where to read the file that the setting names: in that run, if the setting is its. */
sc_path sc_kept_path(const sc_session *s, sc_setting_id id);

/* Copies the files into the run, and adds each one's checksum to `checksums`, under its name. */
scull_status sc_keep_files(const sc_session *s, const char *run, json_t *checksums);
/* Refuses a copy that is missing or damaged. */
scull_status sc_check_kept_files(const scull_host *host, const char *run, json_t *checksums);
/* For a resume. Refuses a setting that names a file with other content than the copy. One that
 * names an equal file is unset, so that the run's takes its place. */
scull_status sc_match_kept_files(sc_session *s, const char *run, json_t *checksums);
/* A number that is not negative, from all of those checksums; 0 with none. */
int64_t sc_mark_of_kept_files(json_t *checksums);

#endif
