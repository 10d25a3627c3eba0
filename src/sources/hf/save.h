/* save.h: what the folder of a model and that of an adapter have in common. */
#ifndef SC_HF_SAVE_H
#define SC_HF_SAVE_H

#include "sources/hf/model.h"

#define SC_HF_RUN_KEY "scull.run" /* in the metadata of exported weights: the run's mark */

/* ---- save.c ---- */

/* A weight's name in the file; NULL leaves it out. */
typedef const char *sc_hf_stored_name(const sc_hf_model *hf, const char *weight);
sc_hf_stored_name sc_hf_name_as_read;
/* All the model's weights in f32, with its adapters added in. With no `name_of`, under their own
 * names. It is a folder's first file, since it has the mark. */
scull_status sc_hf_write_weights(const sc_hf_model *hf, scull_model *model,
                                 sc_hf_stored_name *name_of, const char *mark, const char *folder);
/* The model's config.json with those changes, which it releases. A null removes its key. It is a
 * folder's last file, so that a folder with one is whole. */
scull_status sc_hf_write_config(const sc_hf_model *hf, json_t *changes, const char *folder);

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
