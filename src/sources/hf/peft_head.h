/* peft_head.h: the classifier's head that a PEFT adapter saves whole, and its outputs' labels. */
#ifndef SC_HF_PEFT_HEAD_H
#define SC_HF_PEFT_HEAD_H

#include "sources/hf/peft.h"
#include "sources/source.h"

/* In the metadata of Scull's own adapters. PEFT keeps neither. */
#define SC_PEFT_LABELS_KEY "scull.labels"     /* a JSON list */
#define SC_PEFT_NEW_HEAD_KEY "scull.new_head" /* it is not the base model's */

/* The region keeps the labels. */
scull_status sc_peft_describe_head(const sc_peft_adapter *adapter, sc_region *region,
                                   sc_initial_head *head);
/* Each output goes to the place that the run has for its label. Under --new-head, the last layer
 * is left out. `written` gets the weights' names. */
scull_status sc_peft_load_head(const sc_peft_adapter *adapter, sc_model_source *source,
                               scull_model *model, sc_names *written);

#endif
