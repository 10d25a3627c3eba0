/* lora_step.c: the time of a LoRA step on a Llama with random frozen weights in bf16, as JSON.
 * Usage: lora_step DEVICE SECONDS [LAYERS]. With 0 seconds it prints the plan, and runs nothing.
 *
 * The shape is Llama 3.2 1B's, and bench/peers/torch_lora.py is the same job in PyTorch. */
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LAYERS = 16, WIDTH = 2048, HEADS = 32, KEY_HEADS = 8, HIDDEN = 8192, VOCABULARY = 128256 };
enum { HEAD_WIDTH = WIDTH / HEADS, BATCH = 8, SEQUENCE_LENGTH = 512 };
#define EPSILON 1e-5
#define ROPE_BASE 5e5

static scull_context *context;

static void check(scull_status status) {
    if (status == SCULL_OK) return;
    fprintf(stderr, "%s\n", scull_error(context));
    exit(1);
}

typedef struct name {
    char chars[48];
} name;

static name name_in(int layer, const char *part) {
    name n;
    snprintf(n.chars, sizeof n.chars, "layers.%d.%s", layer, part);
    return n;
}

static scull_value *matrix(scull_graph *g, const char *called, int64_t rows, int64_t columns) {
    int64_t shape[] = {rows, columns};
    return scull_parameter(g, called, scull_normal(g, called, SCULL_BF16, 2, shape, 0, 0.02));
}

static scull_value *apply(scull_graph *g, scull_value *weight, scull_value *x) {
    return scull_matmul(g, x, scull_transpose(g, scull_cast(g, weight, SCULL_F32), 0, 1));
}

static scull_value *linear(scull_graph *g, name called, scull_value *x, int64_t features) {
    return apply(g, matrix(g, called.chars, features, scull_extent_of(g, x, -1)), x);
}

/* To [batch, count, sequence length, HEAD_WIDTH], and turned by position if `turns`. */
static scull_value *heads(scull_graph *g, name called, scull_value *x, int64_t count, bool turns) {
    int64_t shape[] = {BATCH, SEQUENCE_LENGTH, count, HEAD_WIDTH};
    x = scull_reshape(g, linear(g, called, x, count * HEAD_WIDTH), 4, shape);
    x = scull_transpose(g, x, 1, 2);
    return turns ? scull_rotary(g, x, scull_iota(g, SEQUENCE_LENGTH), ROPE_BASE, false) : x;
}

static scull_value *block(scull_graph *g, int i, scull_value *x) {
    scull_attention_options causal = {.size = sizeof causal, .causal = true};
    scull_value *y = scull_rms_norm(g, name_in(i, "input_norm").chars, x, EPSILON);
    scull_value *q = heads(g, name_in(i, "q_proj"), y, HEADS, true);
    scull_value *k = heads(g, name_in(i, "k_proj"), y, KEY_HEADS, true);
    scull_value *v = heads(g, name_in(i, "v_proj"), y, KEY_HEADS, false);
    y = scull_flatten(g, scull_transpose(g, scull_attention(g, q, k, v, NULL, &causal), 1, 2), 2);
    x = scull_add(g, x, linear(g, name_in(i, "o_proj"), y, WIDTH));

    y = scull_rms_norm(g, name_in(i, "mlp_norm").chars, x, EPSILON);
    scull_value *gate = scull_silu(g, linear(g, name_in(i, "gate_proj"), y, HIDDEN));
    y = scull_mul(g, gate, linear(g, name_in(i, "up_proj"), y, HIDDEN));
    return scull_add(g, x, linear(g, name_in(i, "down_proj"), y, WIDTH));
}

static scull_model *make_model(int layers) {
    int64_t shape[] = {BATCH, SEQUENCE_LENGTH};
    scull_graph *g = scull_graph_new(context);
    scull_value *table = matrix(g, "embedding", VOCABULARY, WIDTH);
    scull_value *x = scull_gather(g, table, scull_input(g, "ids", SCULL_I64, 2, shape), 0);
    x = scull_cast(g, x, SCULL_F32);
    for (int i = 0; i < layers; i++) x = block(g, i, x);
    scull_value *logits = apply(g, table, scull_rms_norm(g, "norm", x, EPSILON));
    scull_value *labels = scull_input(g, "labels", SCULL_I64, 2, shape);
    scull_minimize(g, scull_cross_entropy(g, logits, labels, -1), NULL);
    scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    scull_add_adapters(g, "*_proj", NULL);
    scull_model_options options = {.size = sizeof options,
                                   .optimizer = SCULL_ADAMW,
                                   .rate = 2e-4,
                                   .weight_decay = 0.01,
                                   .precision = SCULL_BF16};
    scull_model *model;
    check(scull_model_new(g, &options, &model));
    scull_graph_free(g);
    return model;
}

static void write_batch(scull_model *model) {
    static int64_t ids[BATCH * SEQUENCE_LENGTH + 1];
    for (int64_t i = 0; i <= BATCH * SEQUENCE_LENGTH; i++) ids[i] = i * i * 7919 % VOCABULARY;
    for (int i = 0; i < 2; i++) {
        scull_tensor from = {ids + i, .rank = 2, .dtype = SCULL_I64,
                             .shape = (int64_t[]){BATCH, SEQUENCE_LENGTH}};
        check(scull_write(model, SCULL_INPUT, i ? "labels" : "ids", &from));
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void time_steps(scull_model *model, double start, double duration) {
    scull_result first = {.size = sizeof first}, last = first;
    check(scull_step(model, &first));
    double first_step = seconds() - start;
    check(scull_step(model, NULL));
    int steps = 0;
    for (start = seconds(); steps < 3 || seconds() < start + duration; steps++)
        check(scull_step(model, &last));
    printf(
        "{\"workload\": \"lora-1b\", \"ms\": %.3f, \"first_step_s\": %.2f, \"losses\": [%g, %g]}\n",
        1e3 * (seconds() - start) / steps, first_step, first.loss, last.loss);
}

int main(int argc, char **argv) {
    if (argc < 3) return fputs("usage: lora_step DEVICE SECONDS [LAYERS]\n", stderr), 2;
    double start = seconds(), duration = strtod(argv[2], NULL);
    scull_options options = {sizeof options, .device = argv[1], .no_fallback = true,
                             .cache_folder = getenv("SCULL_CACHE")};
    check(scull_open(&options, &context));
    scull_model *model = make_model(argc > 3 ? (int)strtol(argv[3], NULL, 10) : LAYERS);
    write_batch(model);
    if (duration > 0) {
        time_steps(model, start, duration);
    } else {
        scull_plan_info plan = {.size = sizeof plan};
        check(scull_compile(model, SCULL_PLAN_STEP, &plan));
        fputs(plan.text, stdout);
    }
    scull_model_free(model);
    scull_close(context);
    return 0;
}
