/* texts.c: an encoder's folder, and the records that it classifies, tags, embeds or ranks. */
#include "fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static scull_status preview(const fuzz_case *c, const char *data) {
    scull_job *job;
    SC_TRY(scull_job_new(c->context, "preview", &job));
    scull_status status = scull_job_set(job, "model", c->folder);
    if (!status) status = scull_job_set(job, "data", data);
    if (!status) status = scull_job_run(job, NULL);
    scull_job_free(job);
    return status;
}

static void write_file(const fuzz_case *c, const char *name, const char *text) {
    fuzz_case one = *c;
    one.parts[0] = (sc_blob){text, (int64_t)strlen(text), false};
    file_of_part(&one, 0, name);
}

/* A digit that chooses the file's name, and then the records. */
scull_status fuzz_texts(const fuzz_case *c) {
    static const char *const names[] = {"d.csv", "d.jsonl", "d.txt", "d.conll"};
    write_file(c, "config.json", "{\"model_type\": \"bert\", \"max_position_embeddings\": 12}");
    write_file(c, "vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##a\n##b\n");
    int kind = c->parts[0].size ? *c->parts[0].data & 3 : 0;
    return preview(c, file_of_part(c, c->part_count - 1, names[kind]).chars);
}

/* A config, a vocab.txt, and one object that stands for each small file beside them. */
scull_status fuzz_encoder(const fuzz_case *c) {
    static const char *const names[] = {"tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "sentence_bert_config.json",
                                        "config_sentence_transformers.json",
                                        "1_Pooling/config.json",
                                        "2_Dense/config.json",
                                        "modules.json"};
    file_of_part(c, 0, "config.json");
    file_of_part(c, c->part_count > 1, "vocab.txt");
    json_t *files =
        c->part_count > 2 ? json_loadb(c->parts[2].data, (size_t)c->parts[2].size, 0, NULL) : NULL;
    for (int i = 0; i < SC_COUNT(names); i++) {
        char *text = json_dumps(json_object_get(files, names[i]), JSON_ENCODE_ANY);
        sc_path path = sc_path_join(c->folder, names[i]);
        require(!sc_make_folder(sc_host_of(c->context), sc_path_beside(path.chars, "").chars),
                "cannot make a folder");
        if (text) write_file(c, names[i], text);
        free(text);
    }
    json_decref(files);
    write_file(c, "d.csv", "query,answer\na b,b a\n");
    return preview(c, sc_path_join(c->folder, "d.csv").chars);
}
