/* chats.c: JSON Lines or plain text, through a tokenizer; then perhaps a template in place of
 * ChatML. */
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

scull_status fuzz_chats(const fuzz_case *c) {
    const scull_host *host = sc_host_of(c->context);
    sc_chat chat = {.end = END};
    sc_path path = file_of_part(c, 0, "chats");
    sc_data_request request = {path.chars, .with_target = true, .sequence_length = CONTEXT,
                               .text = {true, .chat = &chat}};
    sc_schema schema = sc_schema_empty(host);
    sc_dataset data = {.store.region.host = host};
    SC_TRY(scull_tokenizer_open_bytes(c->context, tokenizer_file, sizeof tokenizer_file - 1,
                                      &chat.tokenizer));
    const char *template =
        c->part_count == 1
            ? "chatml"
            : sc_region_format(&schema.region, "%.*s", (int)c->parts[1].size, c->parts[1].data);
    scull_status status = sc_chat_set_template(&chat, &schema.region, template);
    if (!status) status = sc_chat_notice(&chat, host);
    if (!status) status = read_dataset(&request, &schema, &data);
    if (!status) read_samples(&data);
    sc_dataset_free(&data);
    sc_schema_free(&schema);
    scull_tokenizer_free(chat.tokenizer);
    return status;
}
