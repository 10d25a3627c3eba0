/* driver.c: runs a Hugging Face folder's model below the job layer, for the tests in Python.
 *
 *     hf_driver FOLDER|FILE.gguf [NAME=VALUE ...] < TOKENS
 *
 * TOKENS is a list of rounds. A round is a batch size, and for each sample a position, a count, and
 * that many ids. Results are JSON lines, but logits go to the file `logits`, as f32.
 *
 *   cache=1      each round goes through the KV cache, and gives its samples' last logits
 *   generate=N   the same, and then N greedy tokens for each sample
 *   steps=N      without a cache: N steps of SGD on each round, before all its logits are given
 *   lora=RANK, adapter=FOLDER, frozen=1, save=FOLDER, lr, device, precision, flags, limit, plan=1
 */
#include "base/list.h"
#include "model/tokens.h"
#include "sources/gguf/gguf.h"
#include "sources/hf/peft.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_SAMPLES = 16, LONGEST = 4096 };

static char **arguments;
static scull_context *context;
static sc_hf_model *hf;
static scull_model *model;

static struct {
    int64_t size;
    sc_new_tokens samples[MOST_SAMPLES];
    int64_t ids[MOST_SAMPLES][LONGEST];
} batch;

static const char *option(const char *name) {
    for (char **at = arguments; *at; at++)
        if (!strncmp(*at, name, strlen(name)) && (*at)[strlen(name)] == '=')
            return *at + strlen(name) + 1;
    return NULL;
}

static int64_t number(const char *name) {
    return option(name) ? strtoll(option(name), NULL, 10) : 0;
}
static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }
static bool is_cached(void) { return number("cache") || number("generate"); }

static bool read_integer(int64_t *value) {
    char word[32];
    if (scanf("%31s", word) != 1) return false;
    *value = strtoll(word, NULL, 10);
    return true;
}

static bool read_round(void) {
    if (!read_integer(&batch.size) || batch.size > MOST_SAMPLES) return false;
    for (int64_t i = 0; i < batch.size; i++) {
        sc_new_tokens *s = &batch.samples[i];
        s->ids = batch.ids[i];
        if (!read_integer(&s->position) || !read_integer(&s->count) || s->count > LONGEST)
            return false;
        for (int64_t j = 0; j < s->count; j++)
            if (!read_integer(&batch.ids[i][j])) return false;
    }
    return true;
}

/* ---- The model ---- */

static void build(scull_graph *g) {
    const sc_decoder_config *config = &hf->config;
    sc_hf_declare_weights(hf, g);
    if (is_cached()) {
        sc_kv_cache cache = sc_kv_cache_new(g);
        scull_value *hidden = hf->forward(g, config, cache.ids, &cache);
        scull_output(g, "logits",
                     sc_decoder_logits(g, config, sc_kv_cache_last(g, &cache, hidden)));
        return;
    }
    int64_t shape[2] = {scull_unknown(g, "batch")};
    shape[1] = scull_unknown(g, "length");
    scull_value *ids = scull_input(g, "ids", SCULL_I64, 2, shape);
    scull_value *logits = sc_decoder_logits(g, config, hf->forward(g, config, ids, NULL));
    scull_output(g, "logits", logits);
    scull_value *labels = scull_input(g, "labels", SCULL_I64, 2, shape);
    scull_minimize(g, scull_cross_entropy(g, logits, labels, -1), NULL);
}

static scull_status make_model(const sc_peft_adapter *adapter) {
    scull_graph *g = scull_graph_new(context);
    build(g);
    if (number("frozen") || number("lora") || adapter)
        scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    scull_adapter_options lora = {sizeof lora, adapter ? adapter->rank : number("lora"),
                                  adapter ? adapter->alpha : 0};
    const char *targets = adapter ? adapter->targets : NULL;
    for (sc_entry pattern; sc_next_entry(&targets, ',', &pattern);)
        scull_add_adapters(g, pattern.chars, &lora);
    if (number("lora")) scull_add_adapters(g, NULL, &lora);
    scull_model_options options = {sizeof options,
                                   .flags = (uint32_t)number("flags"),
                                   .precision = option("precision") ? SCULL_BF16 : SCULL_F32,
                                   .optimizer = option("adamw") ? SCULL_ADAMW : SCULL_SGD,
                                   .rate = option("lr") ? strtod(option("lr"), NULL) : 0,
                                   .memory_limit = number("limit")};
    scull_status status = scull_model_new(g, &options, &model);
    scull_graph_free(g);
    return status || !adapter ? status : sc_peft_load(adapter, model);
}

static scull_status open_model(const char *folder) {
    SC_TRY((sc_is_gguf(sc_host_of(context), folder) ? sc_gguf_open : sc_hf_open)(context, folder,
                                                                                 &hf));
    if (!option("adapter")) return make_model(NULL);
    sc_peft_adapter adapter;
    scull_status status = sc_peft_open(sc_host_of(context), option("adapter"), &adapter);
    if (!status) status = make_model(&adapter);
    sc_peft_close(&adapter);
    return status;
}

static void describe_folder(void) {
    printf("{\"parameters\": %" PRId64 ", \"files\": [", hf->parameter_count);
    for (int64_t i = 0; i < hf->file_count; i++)
        printf("%s\"%s\"", i ? ", " : "", hf->files[i].name);
    printf("]}\n");
}

static scull_status describe_plan(scull_plan_kind kind) {
    scull_plan_info plan = {.size = sizeof plan};
    SC_TRY(scull_compile(model, kind, &plan));
    printf("{\"arena_bytes\": %" PRId64 ", \"tensor_bytes\": %" PRId64 ", \"state\": %" PRId64
           "}\n",
           plan.arena_bytes, plan.tensor_bytes, scull_count(model, SCULL_STATE));
    if (number("plan")) fputs(plan.text, stderr);
    return SCULL_OK;
}

/* ---- Running it ---- */

/* The caller frees the data. */
static scull_status forward(scull_tensor_info *info, float **logits) {
    info->size = sizeof *info;
    SC_TRY(scull_forward(model));
    SC_TRY(scull_describe(model, SCULL_OUTPUT, 0, info));
    scull_operand type = sc_dense(SCULL_F32, info->rank, info->shape);
    *logits = malloc((size_t)sc_bytes(&type));
    if (!*logits) abort();
    return scull_read(
        model, SCULL_OUTPUT, "logits",
        &(scull_tensor){*logits, .rank = type.rank, .dtype = type.dtype, .shape = type.shape});
}

static scull_status give_logits(void) {
    scull_tensor_info info;
    float *logits = NULL;
    scull_status status = forward(&info, &logits);
    FILE *file = status ? NULL : fopen(option("logits"), "ab");
    if (file) {
        scull_operand type = sc_dense(SCULL_F32, info.rank, info.shape);
        if (!fwrite(logits, (size_t)sc_bytes(&type), 1, file) || fclose(file)) abort();
    }
    free(logits);
    return status;
}

static scull_status add_greedy_tokens(void) {
    scull_tensor_info info;
    float *logits = NULL;
    double start = cpu_seconds();
    scull_status status = sc_write_tokens(model, batch.samples, batch.size);
    if (!status) status = forward(&info, &logits);
    if (!status) printf("{\"cpu_seconds\": %g, \"tokens\": [", cpu_seconds() - start);
    for (int64_t i = 0, size = hf->config.vocab_size; !status && i < batch.size; i++) {
        int64_t best = 0;
        for (int64_t id = 1; id < size; id++)
            if (logits[i * size + id] > logits[i * size + best]) best = id;
        printf("%" PRId64 "%s", best, i + 1 < batch.size ? ", " : "]}\n");
        batch.ids[i][0] = best;
        batch.samples[i].position += batch.samples[i].count;
        batch.samples[i].count = 1;
    }
    free(logits);
    return status;
}

static scull_status run_cached(void) {
    for (int64_t i = 0; i < number("generate"); i++) SC_TRY(add_greedy_tokens());
    SC_TRY(sc_write_tokens(model, batch.samples, batch.size));
    SC_TRY(describe_plan(SCULL_PLAN_FORWARD));
    return option("logits") ? give_logits() : SCULL_OK;
}

/* Each token's label is the next one. */
static scull_status write_batch(void) {
    static int64_t labels[MOST_SAMPLES][LONGEST];
    int64_t shape[] = {batch.size, 0}, strides[] = {LONGEST, 1};
    for (int64_t i = 0; i < batch.size; i++) shape[1] = sc_max(shape[1], batch.samples[i].count);
    for (int64_t i = 0; i < batch.size; i++)
        for (int64_t j = 0; j < shape[1]; j++)
            labels[i][j] =
                j + 1 < batch.samples[i].count ? batch.ids[i][j + 1] : SCULL_IGNORED_LABEL;
    scull_tensor tensor = {batch.ids, .rank = 2, .dtype = SCULL_I64, .shape = shape,
                           .strides = strides};
    SC_TRY(scull_write(model, SCULL_INPUT, "ids", &tensor));
    tensor.data = labels;
    return scull_write(model, SCULL_INPUT, "labels", &tensor);
}

static scull_status run_whole(void) {
    SC_TRY(write_batch());
    for (int64_t i = 0; i < number("steps"); i++) {
        scull_result result = {.size = sizeof result};
        double start = cpu_seconds();
        SC_TRY(scull_step(model, &result));
        printf("{\"loss\": %.17g, \"cpu_seconds\": %g}\n", result.loss, cpu_seconds() - start);
    }
    SC_TRY(describe_plan(number("steps") ? SCULL_PLAN_STEP : SCULL_PLAN_FORWARD));
    return option("logits") ? give_logits() : SCULL_OK;
}

static scull_status run(const char *folder) {
    scull_options options = {sizeof options, .device = option("device"),
                             .threads = number("threads"), .flags = SCULL_MAP_FILES};
    SC_TRY(scull_open(&options, &context));
    SC_TRY(open_model(folder));
    describe_folder();
    while (read_round()) SC_TRY(is_cached() ? run_cached() : run_whole());
    return option("save") ? sc_hf_save(hf, model, (sc_hf_extras){0}, option("save")) : SCULL_OK;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    arguments = argv + 2;
    scull_status status = run(argv[1]);
    if (status) fprintf(stderr, "%s\n", scull_error(context));
    scull_model_free(model);
    sc_hf_close(hf);
    scull_close(context);
    return status != SCULL_OK;
}
