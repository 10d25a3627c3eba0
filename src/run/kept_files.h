/* kept_files.h: the files that a run needs besides its weights. It has copies of its tokenizer and
 * of an ONNX model. Of a base model that stays where it is, it has only the checksums. */
#ifndef SC_KEPT_FILES_H
#define SC_KEPT_FILES_H

#include "run/stored_run.h"
#include "weights/base.h"

/* Whether the option is as in the stored run, if there is one. */
bool sc_is_as_stored(const sc_stored_run *run, const sc_config *config, sc_option_id id);
/* Where to read the model or the tokenizer: the run's copy, if it is the run's and there is one. */
sc_path sc_path_to_read(const sc_stored_run *run, const sc_config *config, sc_option_id id);

/* Makes the copies in `folder`, and fills in `files`. tokenizer: its path, or NULL. */
scull_status sc_keep_files(const sc_model_source *source, const char *tokenizer, const char *folder,
                           sc_run_files *files);
scull_status sc_checksum_of_model_file(const sc_model_source *source, sc_model_file *file,
                                       sc_writer *copy, uint64_t *sum);
/* Sets all but `replaced`. Files that the run has no checksums for yet are read. */
scull_status sc_describe_base(sc_model_source *source, sc_run_files files, sc_base_weights *base);

/* Each of these refuses what is missing, damaged or changed. */
scull_status sc_check_copies(const sc_stored_run *run);
scull_status sc_need_base(const sc_stored_run *run, const sc_config *config);
scull_status sc_check_base_files(const sc_stored_run *run, sc_run_use use,
                                 const sc_model_source *source);
/* For a resume. Refuses an option that names a file with other content than the copy. One that
 * names an equal file is unset, so that the run's takes its place. A base may have moved. */
scull_status sc_match_kept_files(sc_stored_run *run, sc_draft *draft);

/* Keeps a job's outputs off the files that the options name. whose: such as "the". */
scull_status sc_spare_inputs(const scull_host *host, const sc_config *config, const char *whose);
/* The same for the data and the first model of a run that the job reads. */
scull_status sc_spare_inputs_of_run(const sc_stored_run *run);

#endif
