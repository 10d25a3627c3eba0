/* export.h: a trained model in the files of other programs. */
#ifndef SC_SOURCES_EXPORT_H
#define SC_SOURCES_EXPORT_H

#include "sources/source.h"

/* One ONNX file, with what the run did to its data. */
scull_status sc_export_onnx(sc_model_source *source, scull_model *model, const char *path,
                            sc_results *results);
/* adapter_config.json and adapter_model.safetensors, for PEFT. task_type: PEFT's, or NULL. */
scull_status sc_export_adapters(sc_model_source *source, scull_model *model, const char *task_type,
                                const char *folder, sc_results *results);

#endif
