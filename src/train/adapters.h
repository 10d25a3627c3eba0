/* adapters.h: what --lora does to a session's model, and the folder that PEFT loads. */
#ifndef SC_ADAPTERS_H
#define SC_ADAPTERS_H

#include "train/session.h"

/* Does nothing without --lora. */
scull_status sc_add_adapters(sc_session *s, scull_graph *g);
/* A run that starts from one with adapters goes on with those. */
scull_status sc_inherit_adapters(sc_session *s);
/* Writes adapter_config.json and adapter_model.safetensors in the folder. */
scull_status sc_export_adapters(sc_session *s, const char *folder);

#endif
