/* run_folder.h: the folder of a run. docs/formats.md describes its files. A kill at any moment
 * leaves a folder that resumes to the same bytes. */
#ifndef SC_RUN_FOLDER_H
#define SC_RUN_FOLDER_H

#include "formats/events.h"
#include "train/checkpoint.h"
#include "train/session.h"
#include "train/weights.h"

/* Of run.json. Version 2 has rules for the data and the model that a reader of 1 would pass over.
 */
enum { SC_RUN_VERSION = 2 };

/* What run.json says besides the settings and the schema. */
typedef struct sc_run_facts {
    int64_t version; /* a resume keeps it, as it keeps the run's rules */
    sc_checksum_text data_checksum;
    sc_checksum_text test_checksum; /* or "", where no evaluation is compared with another */
    int64_t total_steps;
    /* With the settings, these decide the bits. A run that does not say has "" and 0. */
    char device_kind[64], device[128];
    int64_t replicas, items_at_a_time;
} sc_run_facts;

/* Reads run.json into empty settings and an empty schema. */
scull_status sc_read_run(const char *folder, sc_settings *settings, sc_schema *schema,
                         sc_run_facts *facts);
/* The run's model.safetensors, or while it has none, its best or newest checkpoint. */
sc_path sc_weights_of_run(const scull_host *host, const char *folder);
/* For the commands that use a trained run, which the setting "model" names: sets the session's
 * spec, schema and unset settings from it. *weights is the path of its weights. */
scull_status sc_use_run(sc_session *s, sc_path *weights);

/* A folder that is being trained in. Start as {0}. All replicas read it, before the first
 * of them writes anything. */
typedef struct sc_run_folder {
    const char *path;
    sc_path working_folder; /* at the start, for the paths in run.json */
    bool is_ours;           /* to write */
    bool was_made;          /* by us, just now */
    bool has_checkpoint;    /* or a trained model: something that must not be lost */
    bool is_behind;         /* the newest checkpoint was unusable */
    bool must_save;         /* the checkpoint on disk does not give the position */
    json_t *kept;           /* the checksums of kept_files.h; NULL until the files are there */
    sc_writer metrics, events;
    sc_path next_events; /* appears if another process starts training here */
} sc_run_folder;

/* Has the job's guard lock it, and refuses one in which a run would replace the user's files. */
scull_status sc_run_folder_open(sc_run_folder *run, const sc_session *s, const char *path);
/* Gives the session the run's settings and schema, and refuses settings that contradict them. */
scull_status sc_run_folder_resume(sc_run_folder *run, sc_session *s, sc_run_facts *facts);
/* A run on an ONNX file with a fixed batch may have stored that as its --micro-batch, and hashed
 * the user's own. This gives the setting the value that its checkpoints were hashed with. */
scull_status sc_run_folder_recall_micro_batch(const sc_run_folder *run, sc_session *s,
                                              uint64_t data_checksum);
/* The weights of --init, if it is given. */
scull_status sc_load_init(sc_session *s);
/* Loads the newest sound checkpoint; with none at all, the position is left alone. Makes the frozen
 * or the best weights again, where their file is lost. */
scull_status sc_run_folder_load(sc_run_folder *run, sc_session *s, sc_position *position);
/* After that load, and before anything replaces model.safetensors. */
scull_status sc_run_folder_keep_changes(sc_run_folder *run, sc_session *s);
/* Writes run.json and what a run writes once, and cuts metrics.jsonl back to the position. */
scull_status sc_run_folder_begin(sc_run_folder *run, sc_session *s, const sc_run_facts *facts,
                                 sc_position *position);
scull_status sc_run_folder_save(sc_run_folder *run, sc_session *s, sc_position position,
                                bool is_last);
/* In place of a last save, where the checkpoint is the model's already: model.safetensors may be
 * missing, or be of another save. */
scull_status sc_run_folder_settle(sc_run_folder *run, sc_session *s);
/* With --keep-best, after the save of a step: keeps its weights, if they are the best. */
scull_status sc_run_folder_keep_best(sc_run_folder *run, sc_session *s, sc_position position);
/* With --keep-best, last of all: gives those to the model, and to model.safetensors. */
scull_status sc_run_folder_end_with_best(sc_run_folder *run, sc_session *s, sc_position position);
void sc_run_folder_close(sc_run_folder *run, const sc_session *s);

#endif
