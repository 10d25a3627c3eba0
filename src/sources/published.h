/* published.h: the JSON files that are published beside a model or its tokenizer. */
#ifndef SC_PUBLISHED_H
#define SC_PUBLISHED_H

#include "base/file.h"
#include "data/labels.h"
#include "formats/json.h"

/* `name` in the folder of `file`, or above a folder "onnx", as the Hugging Face hub has it. *json
 * is NULL if there is no `file` or no such name. It may hold NaN, as Python writes it. */
scull_status sc_read_json_beside(const scull_host *host, const char *file, const char *name,
                                 sc_path *path, json_t **json);

/* Transformers' id2label or timm's label_names, from the config.json beside `file`, which may be
 * NULL. The region keeps them. `outputs` is left to the caller. */
scull_status sc_read_model_labels(sc_region *region, const char *file, sc_model_labels *labels);

#endif
