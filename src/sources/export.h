/* export.h: a trained model in the files of other programs. */
#ifndef SC_SOURCES_EXPORT_H
#define SC_SOURCES_EXPORT_H

#include "sources/source.h"

/* One ONNX file, with what the run did to its data. */
scull_status sc_export_onnx(sc_model_source *source, scull_model *model, const char *path,
                            sc_results *results);

typedef struct sc_adapter_export {
    const char *folder;
    const char *task_type; /* PEFT's; or NULL */
    bool trains_head;      /* all that sc_is_head_weight finds, and not just a new head */
    bool has_other_base;   /* --init has replaced frozen weights of the source's */
} sc_adapter_export;
/* adapter_config.json and adapter_model.safetensors, for PEFT. */
scull_status sc_export_adapters(sc_model_source *source, scull_model *model,
                                sc_adapter_export request, sc_results *results);

#endif
