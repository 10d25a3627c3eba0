/* save.h: what the folder of a model and that of an adapter have in common. */
#ifndef SC_HF_SAVE_H
#define SC_HF_SAVE_H

#include "sources/source.h"

#define SC_HF_RUN_KEY "scull.run" /* in the metadata of exported weights: the run's mark */

/* ---- destination.c ---- */

/* Each refuses a folder that holds a model or an adapter, but for that run's own earlier export. */
scull_status sc_hf_check_model_folder(const scull_host *host, const char *folder, const char *mark);
/* *may_save_tokenizer is false where the folder has a tokenizer that is no part of that export. */
scull_status sc_hf_check_adapter_folder(const scull_host *host, const char *folder,
                                        const char *mark, bool *may_save_tokenizer);

/* ---- save_tokenizer.c ---- */

/* The name of a tokenizer's file that the folder has; or NULL. */
const char *sc_hf_find_tokenizer_file(const scull_host *host, const char *folder);

/* Where a tokenizer's other files are, and whether they still say what the run has stored. */
typedef struct sc_hf_tokenizer_files {
    const scull_host *host;
    sc_hf_extras extras;
    sc_path folder; /* or "" */
    bool has_config, has_same_templates, has_same_tokens;
} sc_hf_tokenizer_files;
/* base: a tokenizer.json to try after extras.first_tokenizer; or NULL. */
scull_status sc_hf_find_tokenizer_files(const scull_host *host, sc_hf_extras extras,
                                        const char *base, sc_hf_tokenizer_files *files);
/* Refuses a file in the folder that saving would not replace. */
scull_status sc_hf_check_leftovers(const sc_hf_tokenizer_files *files, const char *folder);
scull_status sc_hf_save_tokenizer(const sc_hf_tokenizer_files *files, const char *folder);

/* ---- write.c ---- */

scull_status sc_hf_write_text(const scull_host *host, const char *text, const char *path);
/* NULL stands for JSON that there was no memory for. */
scull_status sc_hf_write_json(const scull_host *host, const json_t *json, const char *path);
/* A file, or a folder of files. */
scull_status sc_hf_copy(const scull_host *host, const char *from, const char *to);
/* An error for a file that an export would leave in its folder. */
scull_status sc_hf_refuse_leftover(const scull_host *host, const char *folder, const char *name);

#endif
