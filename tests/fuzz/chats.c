/* chats.c: JSON Lines, a table or plain text, through a tokenizer; then perhaps a template in place
 * of ChatML. */
#include "data/packs.h"
#include "fuzz/fuzz.h"
#include "text/chat.h"

enum { CONTEXT = 20, END = 5 };

static const char tokenizer_file[] =
    "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2, \"?\": 3}, \"merges\": [\"a b\"],"
    "\"unk_token\": \"?\", \"fuse_unk\": true}, \"pre_tokenizer\": {\"type\": \"ByteLevel\"},"
    "\"added_tokens\": [{\"id\": 4, \"content\": \"" SC_CHATML_START "\", \"special\": true},"
    "{\"id\": 5, \"content\": \"" SC_CHATML_END "\", \"special\": true}]}";

static void read_samples(const sc_dataset *data) {
    for (int64_t row = 0, ids[CONTEXT], labels[CONTEXT]; row < data->samples; row++) {
        int64_t length = data->lengths.buckets[sc_bucket_of(data, row)], counted = 0;
        require(length <= CONTEXT, "a bucket is longer than the context");
        for (int i = 0; i < 2; i++)
            data->features[i].read(data, &data->features[i],
                                   &(sc_selection){.indices = &row,
                                                   1,
                                                   length,
                                                   .dtype = SCULL_I64,
                                                   .values = (char *)(i ? labels : ids)});
        for (int64_t i = 0; i < length; i++) {
            require(ids[i] >= 0 && ids[i] <= END && labels[i] <= END, "an id is out of range");
            counted += labels[i] >= 0;
        }
        require(counted, "a sample has nothing to learn");
    }
}

static void read_pairs(const sc_dataset *data) {
    for (int64_t row = 0, length; row < data->samples; row++) {
        require(sc_length_of_pair(data, row) <= sc_longest_bucket(data), "a pair fits no bucket");
        for (int side = 0; side < SC_SIDES; side++) {
            const uint32_t *tokens = sc_tokens_of(data, SC_SIDES * row + side, &length);
            require(length >= 1 && length <= CONTEXT, "an answer is empty, or beyond the context");
            require(tokens[length] & SC_COUNTED_TOKEN, "an answer ends with no label");
        }
    }
}

static scull_status read_by(const fuzz_case *c, sc_chat *chat, bool has_first_rules,
                            bool has_pairs) {
    const scull_host *host = sc_host_of(c->context);
    sc_path path = file_of_part(c, 0, "chats");
    sc_data_request request = {path.chars, .with_target = true, .sequence_length = CONTEXT,
                               .text = {true, .resumes = has_first_rules, .chat = chat,
                                        .window = CONTEXT, .has_pairs = has_pairs}};
    sc_schema schema = sc_schema_empty(host);
    sc_dataset data = sc_dataset_empty(host);
    schema.has_tokenizer = true;
    scull_status status = read_dataset(&request, &schema, &data);
    if (!status) (has_pairs ? read_pairs : read_samples)(&data);
    sc_dataset_free(&data);
    sc_schema_free(&schema);
    return status;
}

scull_status fuzz_chats(const fuzz_case *c) {
    sc_chat chat = {.region.host = sc_host_of(c->context), .end = END};
    SC_TRY(scull_tokenizer_open_bytes(c->context, tokenizer_file, sizeof tokenizer_file - 1,
                                      &chat.tokenizer));
    const char *template =
        c->part_count == 1
            ? "chatml"
            : sc_region_format(&chat.region, "%.*s", (int)c->parts[1].size, c->parts[1].data);
    json_t *description = json_pack("{s:{}}", "special_tokens");
    scull_status status = sc_parse_prompt_format(&chat.region, template, &chat.format);
    if (!status) status = sc_describe_prompt_format(&chat, description);
    if (!status) status = sc_chat_open(&chat, description);
    if (!status) status = sc_chat_notice(&chat);
    if (!status) checked(c, read_by(c, &chat, true, false));
    if (!status && checked(c, read_by(c, &chat, false, true)))
        status = read_by(c, &chat, false, false);
    json_decref(description);
    sc_chat_close(&chat);
    return status;
}
