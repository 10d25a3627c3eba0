/* Fine-tunes a BERT-like embedding model, so that the two texts of each pair come close together.
 * Each line of PAIRS is a query, a tab, and its answer. The rest of its batch are wrong answers.
 * Build: cc embedding.c -lscull */
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEXTS = 32 /* two for each pair */, MOST_TOKENS = 128, GRAIN = 8 };

typedef struct batch {
    int64_t steps, shape[2]; /* texts, tokens */
    int64_t ids[TEXTS][MOST_TOKENS], mask[TEXTS][MOST_TOKENS];
} batch;

static void describe(scull_graph *g, scull_onnx *encoder) {
    const int64_t shape[] = {scull_unknown(g, "texts"), scull_unknown(g, "tokens")};
    scull_value *mask = scull_input(g, "attention_mask", SCULL_I64, 2, shape);
    scull_onnx_feed(g, encoder, "input_ids", scull_input(g, "input_ids", SCULL_I64, 2, shape));
    scull_onnx_feed(g, encoder, "attention_mask", mask);
    scull_onnx_feed(g, encoder, "token_type_ids", scull_full(g, SCULL_I64, 2, shape, 0));
    scull_value *states = scull_onnx_value(g, encoder, "last_hidden_state");

    /* The mean over each text's own tokens, scaled to length 1: [texts, width]. */
    const int32_t axis = 1;
    scull_value *kept = scull_cast(g, mask, SCULL_F32);
    kept = scull_reshape(g, kept, 3, (int64_t[]){shape[0], shape[1], 1});
    scull_value *mean = scull_div(g, scull_sum(g, scull_mul(g, states, kept), 1, &axis, false),
                                  scull_sum(g, kept, 1, &axis, false));
    scull_value *length = scull_sqrt(g, scull_sum(g, scull_mul(g, mean, mean), 1, &axis, true));
    scull_value *embedding = scull_div(g, mean, length);
    scull_output(g, "embedding", embedding);

    /* Query i must pick answer i, by 20 times the cosine. */
    scull_value *queries = scull_slice(g, embedding, 0, 0, INT64_MAX, 2);
    scull_value *answers = scull_slice(g, embedding, 0, 1, INT64_MAX, 2);
    scull_value *cosines = scull_matmul(g, queries, scull_transpose(g, answers, 0, 1));
    scull_value *logits = scull_mul(g, cosines, scull_scalar(g, SCULL_F32, 20));
    scull_value *labels = scull_iota(g, scull_extent_of(g, logits, 0));
    scull_minimize(g, scull_cross_entropy(g, logits, labels, -1), NULL);
}

static scull_status add_text(batch *b, scull_tokenizer *tokenizer, const char *text, size_t bytes) {
    scull_encode_options options = {.size = sizeof options, .most_ids = MOST_TOKENS};
    const int64_t *ids;
    int64_t count, row = b->shape[0]++;
    scull_status status = scull_encode(tokenizer, text, bytes, &options, &ids, &count);
    for (int64_t i = 0; !status && i < MOST_TOKENS; i++) {
        b->mask[row][i] = i < count;
        b->ids[row][i] = i < count ? ids[i] : 0;
    }
    while (!status && b->shape[1] < count) b->shape[1] += GRAIN; /* each shape is compiled once */
    return status;
}

static scull_status step(scull_model *model, batch *b) {
    scull_result result = {.size = sizeof result};
    scull_tensor ids = {.data = b->ids, .dtype = SCULL_I64, .rank = 2, .shape = b->shape};
    ids.strides = (int64_t[]){MOST_TOKENS, 1};
    scull_tensor mask = ids;
    mask.data = b->mask;
    scull_status status = scull_write(model, SCULL_INPUT, "input_ids", &ids);
    if (!status) status = scull_write(model, SCULL_INPUT, "attention_mask", &mask);
    if (!status) status = scull_step(model, &result);
    if (!status) printf("step %lld: loss %.6f\n", (long long)result.step, result.loss);
    b->steps++, b->shape[0] = b->shape[1] = 0;
    return status;
}

static scull_status train(scull_model *model, scull_tokenizer *tokenizer, FILE *pairs) {
    static batch b;
    scull_status status = SCULL_OK;
    char *line = NULL;
    for (size_t capacity = 0, number = 1; !status && getline(&line, &capacity, pairs) > 0;
         number++) {
        const char *tab = strchr(line, '\t');
        if (tab) status = add_text(&b, tokenizer, line, (size_t)(tab - line));
        if (tab && !status) status = add_text(&b, tokenizer, tab + 1, strcspn(tab + 1, "\r\n"));
        if (!tab || status) fprintf(stderr, "line %zu is no pair of texts\n", number);
        if (!status && b.shape[0] == TEXTS) status = step(model, &b);
    }
    free(line);
    if (!status && b.shape[0] > 2) status = step(model, &b);
    if (status || b.steps) return status;
    fprintf(stderr, "two pairs or more are needed\n");
    return SCULL_ERR_DATA;
}

int main(int argc, char **argv) {
    FILE *pairs = argc == 5 ? fopen(argv[3], "r") : NULL;
    if (!pairs) {
        if (argc == 5) perror(argv[3]);
        fprintf(stderr, "usage: %s MODEL.onnx TOKENIZER.json PAIRS OUT.onnx\n", argv[0]);
        return 2;
    }
    scull_context *context;
    scull_onnx *encoder = NULL;
    scull_tokenizer *tokenizer = NULL;
    scull_model *model = NULL;
    scull_model_options options = {.size = sizeof options, .optimizer = SCULL_ADAMW, .rate = 2e-5};
    scull_status status = scull_open(NULL, &context);
    if (!status) status = scull_onnx_open(context, argv[1], NULL, &encoder);
    if (!status) status = scull_tokenizer_open(context, argv[2], &tokenizer);
    scull_graph *g = status ? NULL : scull_graph_new(context);
    describe(g, encoder);
    if (!status) status = scull_model_new(g, &options, &model); /* reports any error in the graph */
    if (!status) status = train(model, tokenizer, pairs);
    if (!status) status = scull_onnx_export(model, argv[4], NULL);
    if (status) fprintf(stderr, "%s\n", scull_error(context));
    scull_model_free(model);
    scull_graph_free(g);
    scull_tokenizer_free(tokenizer);
    scull_onnx_free(encoder);
    scull_close(context);
    fclose(pairs);
    return status != SCULL_OK;
}
