/* families.h: the model types of Transformers that are read, and the architecture of each. */
#ifndef SC_HF_FAMILIES_H
#define SC_HF_FAMILIES_H

#include "arch/decoder.h"

typedef struct sc_hf_family {
    const char *model_type, *architecture;
    /* The keys of config.json that it follows, with Transformers' defaults, as "key=JSON,...".
     * config.c says what each does, and what holds for a family without it. */
    const char *keys;
    const char *renamed;  /* "key=its name in this family,..." */
    const char *harmless; /* other keys that its files have, with '|' between them */
    /* What no key says: the modules, the norm, and the biases and layout of matrices. */
    sc_decoder_config fixed;
    sc_architecture *forward; /* NULL for sc_decoder_forward */
    bool scales_embedding;    /* by the square root of the hidden size */
    bool yarn_is_longrope;    /* as early files called it */
} sc_hf_family;

/* From index 0; NULL past the last. */
const sc_hf_family *sc_hf_family_at(int index);

#endif
