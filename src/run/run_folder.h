/* run_folder.h: the folder that a run is trained in. docs/reference/formats.md describes its files.
 * A kill at any moment leaves a folder that resumes to the same bytes. */
#ifndef SC_RUN_FOLDER_H
#define SC_RUN_FOLDER_H

#include "formats/events.h"
#include "run/setup.h"
#include "weights/checkpoint.h"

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
    bool is_first_version;  /* whose files leave out less */
    bool loads_together;    /* the replicas share the checking of a checkpoint's parts */
    sc_run_files files;     /* NULL until they are there */
    sc_base_weights base;
    sc_writer metrics, events;
    sc_path next_events; /* appears if another process starts training here */
} sc_run_folder;

/* Has the job's guard lock it, and refuses one in which a run would replace the user's files. */
scull_status sc_run_folder_open(sc_run_folder *run, const sc_invocation *call, const char *path);
/* Collective, before anything is loaded. */
scull_status sc_run_folder_meet(sc_run_folder *run, const sc_setup *s);
/* The weights of --init, if it is given. */
scull_status sc_run_folder_load_init(sc_run_folder *run, const sc_setup *s);
/* For a resume. Loads the newest sound checkpoint; with none at all, the position is left alone.
 * Makes the frozen or the best weights again, where their file is lost. */
scull_status sc_run_folder_load(sc_run_folder *run, const sc_setup *s, sc_position *position);
/* After that load, and before anything replaces model.safetensors. */
scull_status sc_run_folder_keep_changes(sc_run_folder *run, const sc_setup *s);
/* Writes run.json and what a run writes once, and cuts metrics.jsonl back to the position. */
scull_status sc_run_folder_begin(sc_run_folder *run, const sc_setup *s, const sc_run_facts *facts,
                                 sc_position *position);
scull_status sc_run_folder_save(sc_run_folder *run, const sc_setup *s, sc_position position,
                                bool is_last);
/* In place of a last save, where the checkpoint is the model's already: model.safetensors may be
 * missing, or be of another save. */
scull_status sc_run_folder_update_model(sc_run_folder *run, const sc_setup *s);
/* With --keep-best, after the save of a step: keeps its weights, if they are the best. */
scull_status sc_run_folder_keep_best(sc_run_folder *run, const sc_setup *s, sc_position position);
/* With --keep-best, last of all: gives those to the model, and to model.safetensors. */
scull_status sc_run_folder_end_with_best(sc_run_folder *run, const sc_setup *s,
                                         sc_position position);
void sc_run_folder_close(sc_run_folder *run, const sc_invocation *call);

#endif
