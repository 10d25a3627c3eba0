/* gguf_tokenizer.h: between the tokenizer in a GGUF file's metadata and Hugging Face's files. */
#ifndef SC_GGUF_TOKENIZER_H
#define SC_GGUF_TOKENIZER_H

#include "formats/gguf.h"

#define SC_GGUF_TOKENIZER "tokenizer.ggml."
#define SC_GGUF_TEMPLATE "tokenizer.chat_template"
#define SC_SPACE_MARK "\xE2\x96\x81" /* SentencePiece's */

enum {
    SC_NORMAL_TOKEN = 1,
    SC_UNKNOWN_TOKEN,
    SC_CONTROL_TOKEN,
    SC_USER_TOKEN,
    SC_UNUSED_TOKEN,
    SC_BYTE_TOKEN
};

/* How a byte-level BPE cuts text into words, which a file gives by name. */
typedef struct sc_gguf_splitting {
    const char *names;   /* with '|' between them. The first is written */
    const char *pattern; /* NULL for GPT-2's */
    bool splits_digits, tries_whole_words, adds_bos;
} sc_gguf_splitting;
/* From index 0; NULL past the last. */
const sc_gguf_splitting *sc_gguf_splitting_at(int index);

/* llama.cpp knows by a model's name that its markers take the spaces after them. */
bool sc_gguf_name_strips_spaces(const char *name);

/* ---- gguf_tokenizer.c ---- */

/* The bytes of a tokenizer.json: that file's own, or those that stand for a GGUF file's or a
 * vocab.txt. */
scull_status sc_read_tokenizer_file(const scull_host *host, const char *path, sc_blob *json);
/* What its tokenizer_config.json would hold: the templates and the special tokens. */
scull_status sc_gguf_tokenizer_config(const scull_host *host, const char *path, json_t **config);

/* ---- gguf_tokenizer_keys.c ---- */

/* Adds the keys for a tokenizer.json, with that many tokens in all, or refuses one that llama.cpp
 * has no form for. *strips_spaces: whether the model's name must say so. */
scull_status sc_add_gguf_tokenizer(const scull_host *host, const char *path, int64_t tokens,
                                   json_t *values, bool *strips_spaces);

#endif
