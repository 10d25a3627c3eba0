/* fuzz.h: one target for each parser, which libFuzzer drives in a campaign and replay.c in CI.
 *
 * An input may be several files, with PART between them. Whatever it holds, a target must not
 * crash, leak or hang, and every message and notice must be harmless on a terminal. */
#ifndef TEST_FUZZ_H
#define TEST_FUZZ_H

#include "base/file.h"
#include "data/reader.h"

#define PART "\n--part--\n"
enum { MOST_PARTS = 3 };

typedef struct fuzz_case {
    scull_context *context;
    const char *folder;        /* empty, and the target's own */
    sc_blob parts[MOST_PARTS]; /* each in an allocation of just its size */
    int part_count;
} fuzz_case;

/* Writes that part to the folder. */
sc_path file_of_part(const fuzz_case *c, int part, const char *name);
/* These abort, which is how a fuzzer learns of a fault. */
void require(bool holds, const char *what);
scull_status checked(const fuzz_case *c, scull_status status);

/* Each gives SCULL_OK if the input was read to the end. */
scull_status fuzz_idx(const fuzz_case *c);
scull_status fuzz_npy(const fuzz_case *c);
scull_status fuzz_safetensors(const fuzz_case *c);
scull_status fuzz_table(const fuzz_case *c);
scull_status fuzz_xlsx(const fuzz_case *c);
scull_status fuzz_chats(const fuzz_case *c);
scull_status fuzz_jinja(const fuzz_case *c);
scull_status fuzz_records(const fuzz_case *c);
scull_status fuzz_checkpoint(const fuzz_case *c);
scull_status fuzz_tokenizer(const fuzz_case *c);
scull_status fuzz_onnx(const fuzz_case *c);
scull_status fuzz_image(const fuzz_case *c);
scull_status fuzz_hub(const fuzz_case *c);
scull_status fuzz_hf(const fuzz_case *c);
scull_status fuzz_peft(const fuzz_case *c);
scull_status fuzz_gguf(const fuzz_case *c);
scull_status fuzz_vision(const fuzz_case *c);
scull_status fuzz_texts(const fuzz_case *c);
scull_status fuzz_encoder(const fuzz_case *c);

/* Runs the target that SCULL_FUZZ_TARGET names. */
scull_status fuzz_one(const void *bytes, size_t size);

/* data.c: a reader's three steps, with nothing in between. */
scull_status read_dataset(const sc_data_request *request, sc_schema *schema, sc_dataset *data);

#endif
