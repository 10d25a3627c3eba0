/* export.h: a trained model in the files of other programs. */
#ifndef SC_SOURCES_EXPORT_H
#define SC_SOURCES_EXPORT_H

#include "sources/source.h"

/* The options that an export keeps in its metadata, and that its reader follows unless the user
 * gives a --template. An empty value stands for none. */
typedef struct sc_exported_option {
    sc_option_id id;
    const char *key;
} sc_exported_option;
enum { SC_EXPORTED_OPTION_COUNT = 3 };
extern const sc_exported_option sc_exported_options[SC_EXPORTED_OPTION_COUNT];
/* False if there was no memory. */
bool sc_add_exported_options(const sc_config *config, json_t *metadata);

/* One ONNX file, with what the run did to its data. */
scull_status sc_export_onnx(sc_model_source *source, scull_model *model, const char *path,
                            sc_results *results);

typedef struct sc_adapter_export {
    const char *folder;
    const char *task_type; /* PEFT's; or NULL */
    bool trains_head;      /* all that sc_is_head_weight finds, and not just a new head */
    bool has_other_base;   /* --init has replaced frozen weights of the source's */
    sc_hf_extras extras;   /* with no tokenizer, only the mark counts */
} sc_adapter_export;
/* adapter_config.json and adapter_model.safetensors, for PEFT, and the tokenizer's files. */
scull_status sc_export_adapters(sc_model_source *source, scull_model *model,
                                sc_adapter_export request, sc_results *results);

#endif
