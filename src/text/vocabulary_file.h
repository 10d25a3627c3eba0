/* vocabulary_file.h: BERT's vocab.txt, which older models have in the place of a tokenizer.json. */
#ifndef SC_VOCABULARY_FILE_H
#define SC_VOCABULARY_FILE_H

#include "base/file.h"

#define SC_VOCABULARY_FILE "vocab.txt"

static inline bool sc_is_vocabulary_file(const char *path) {
    return sc_path_ends_with(path, SC_VOCABULARY_FILE);
}
/* The tokenizer.json that Transformers makes of it, and of the files beside it. */
scull_status sc_convert_vocabulary_file(const scull_host *host, const char *path, sc_blob *json);

#endif
