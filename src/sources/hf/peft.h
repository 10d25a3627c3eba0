/* peft.h: a LoRA adapter in the folder that PEFT saved it in. */
#ifndef SC_HF_PEFT_H
#define SC_HF_PEFT_H

#include "formats/array.h"

#include <jansson.h>

#define SC_PEFT_CONFIG "adapter_config.json"
#define SC_PEFT_WEIGHTS "adapter_model.safetensors"
#define SC_PEFT_TOKENIZER_KEY "scull.tokenizer" /* in the metadata: that was saved with it */

typedef struct sc_peft_adapter {
    const char *folder;
    int64_t rank;
    double alpha;         /* the product's scale times the rank, so rsLoRA's is folded in */
    const char *targets;  /* patterns for scull_add_adapters, with commas between them */
    double dropout;       /* that it was trained with; Scull's adapters have none */
    const char *base;     /* the model that it adapts, with any @REVISION; or NULL */
    bool is_for_language; /* its task_type is CAUSAL_LM, or it has neither that nor a head */
    bool has_head;        /* as its config says */
    json_t *metadata;     /* of its weights; or NULL */
    sc_arrays tensors;    /* the factors; its region holds the rest too */
    sc_arrays head;       /* the tensors of its modules_to_save */
} sc_peft_adapter;

bool sc_is_peft_folder(const scull_host *host, const char *path);
/* The adapter must be closed, whether or not this succeeds. */
scull_status sc_peft_open(const scull_host *host, const char *folder, sc_peft_adapter *adapter);
void sc_peft_close(sc_peft_adapter *adapter);

/* Leaves out the head. The model must have just these adapters. If it has not, no weight changes.
 */
scull_status sc_peft_load(const sc_peft_adapter *adapter, scull_model *model);

#endif
