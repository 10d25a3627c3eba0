/* dpo.c: direct preference optimization (Rafailov et al., 2023) of a language model.
 *
 * A pair's score is beta (log p(chosen) - log p(rejected)). Its margin is what that score has
 * gained over the reference model's, and its loss is -log sigmoid(margin). The reference is the
 * model that the run begins with, so its scores are precomputed and no second model is held. */
#include "data/packs.h"
#include "formats/json.h"
#include "graph/ops/ops.h"
#include "tasks/tasks.h"

#include <string.h>

#define NAME "dpo"
#define USUAL_BETA "0.1"

static bool recognizes(const sc_summary *summary) { return summary->has_preferences; }

/* A run stores its beta, and a run that starts from it does not inherit that. */
static bool matches(const sc_signature *signature, const sc_config *config,
                    const sc_schema *schema) {
    return sc_task_causal_lm.matches(signature, config, schema) &&
           (sc_is_set(config, SC_OPTION_DPO_BETA) || (config->task && !strcmp(config->task, NAME)));
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    if (!task->source->type->packed_logits || !task->source->signature.is_language_model)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "preferences need a language model from a folder, the Hub or a GGUF file, "
                       "and %s is none",
                       task->config->model.name);
    if (task->config->loss.label_smoothing > 0)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--label-smoothing does not apply to preferences; leave it out");
    SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_DPO_BETA, USUAL_BETA));
    SC_TRY(sc_task_causal_lm.fit(task, summary, draft, schema, request));
    request->text.is_packed = request->text.has_pairs = true;
    /* The output is the margins of a pack's pairs. */
    task->head.shape = sc_dense(SCULL_F32, 1, &(int64_t){SC_MOST_PACKED_PAIRS});
    return SCULL_OK;
}

static scull_status describe_data(const sc_task *task, sc_results *results) {
    return sc_task_causal_lm.describe_data(task, results);
}

/* ---- The graph ---- */

static scull_status build_loss(const sc_task *task, scull_graph *g) {
    const int64_t pairs[] = {1, SC_MOST_PACKED_PAIRS};
    sc_packing packing = sc_packing_of_pairs(g);
    sc_node *logits = task->source->type->packed_logits(task->source, g, &packing);
    SC_TRY(sc_check_logits(task, g, logits, task->schema->id_rows));
    if (scull_dtype_of(g, logits) != SCULL_F64) logits = scull_cast(g, logits, SCULL_F32);
    sc_node *labels = scull_input(g, SC_TARGET, SCULL_I64, 2, (int64_t[]){1, packing.labels});
    sc_node *surprisals = scull_cross_entropy(g, logits, labels, 2); /* -log p of each token */

    sc_node *chosen = sc_packing_labels_of(g, &packing, SC_CHOSEN);
    sc_node *rejected = sc_packing_labels_of(g, &packing, SC_REJECTED);
    sc_node *terms = scull_sub(g, sc_zero_unless(g, rejected, surprisals),
                               sc_zero_unless(g, chosen, surprisals)); /* [pairs, labels] */
    sc_node *scores =
        sc_times(g, scull_sum(g, terms, 1, (int32_t[]){1}, false), task->config->loss.dpo_beta);
    sc_node *margins =
        scull_sub(g, scores, scull_input(g, SC_PACKED_REFERENCES, SCULL_F32, 2, pairs));
    sc_node *is_pair = sc_max_over(g, scull_maximum(g, chosen, rejected), 1u << 1);
    scull_minimize(g, scull_binary_cross_entropy(g, margins, scull_full(g, SCULL_F32, 2, pairs, 1)),
                   scull_reshape(g, is_pair, 2, pairs));
    scull_output(g, SC_OUTPUT, margins);
    return SCULL_OK;
}

/* With no pairs, as in generation or an export, it is a language model like any other. */
static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    const sc_config *run = task->source->stored;
    if (!task->data->samples || phase == SC_GENERATION || phase == SC_PREDICTION)
        return sc_task_causal_lm.build(task, g, phase);
    if (phase == SC_EVALUATION && !(run && sc_is_set(run, SC_OPTION_DPO_BETA)))
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "%s has preferences, whose margins count from the weights that a run on "
                       "preferences began with; give such a run",
                       task->config->data.path);
    SC_TRY(build_loss(task, g));
    if (phase == SC_EVALUATION) scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    return SCULL_OK;
}

/* Until a pair has its reference, its margin is its score. */
static double precompute(const sc_batch_outputs *outputs, int64_t sample) {
    return outputs->values[sample];
}

/* ---- Metrics ---- */

enum { TOTAL, PAIRS, SUMS };

static int64_t sum_count(const sc_task *task) {
    (void)task;
    return SUMS;
}

static void add_wins(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    (void)task;
    for (int64_t i = 0; i < outputs->counted; i++) state->sums[TOTAL] += outputs->values[i] > 0;
    state->sums[PAIRS] += (double)outputs->counted;
}

static void add_margins(const sc_task *task, const sc_batch_outputs *outputs,
                        sc_metric_state *state) {
    (void)task;
    for (int64_t i = 0; i < outputs->counted; i++) state->sums[TOTAL] += outputs->values[i];
    state->sums[PAIRS] += (double)outputs->counted;
}

static double mean(const sc_task *task, sc_metric_state *state) {
    (void)task;
    return state->sums[TOTAL] / state->sums[PAIRS];
}

static const sc_metric wins = {SC_METRIC_NAME("accuracy"), .higher_is_better = true,
                               .is_fraction = true,        .sum_count = sum_count,
                               .update = add_wins,         .result = mean};
static const sc_metric margin = {SC_METRIC_NAME("margin"), .higher_is_better = true,
                                 .sum_count = sum_count, .update = add_margins, .result = mean};
static const sc_metric *const metrics[] = {&sc_metric_loss, &wins, &margin, NULL};

/* ---- Prompts and samples ---- */

static scull_status encode_prompt(const sc_task *task, json_t *record, sc_region *region,
                                  sc_encoded_record *prompt) {
    return sc_task_causal_lm.encode_prompt(task, record, region, prompt);
}

static scull_status preview(const sc_task *task, int64_t index, json_t *json, sc_text *text) {
    for (sc_side side = SC_CHOSEN; side < SC_SIDES; side++) {
        json_t *sequence = json_object();
        if (json_object_set_new(json, sc_side_name(side), sequence))
            return sc_json_out_of_memory(task->host);
        sc_text_add(text, "%s-- %s\n", side ? "\n" : "", sc_side_name(side));
        SC_TRY(sc_task_causal_lm.preview(task, SC_SIDES * index + side, sequence, text));
    }
    return SCULL_OK;
}

const sc_task_type sc_task_dpo = {
    .name = NAME,
    .peft_name = "CAUSAL_LM",
    .defaults = {"optimizer=adamw,lr=0.000002,clip=1,batch=8", SC_USUAL_LENGTH},
    .lora_defaults = "optimizer=adamw,lr=0.00005,clip=1,batch=8",
    .option_groups = SC_SEQUENCE_OPTIONS | SC_CHAT_OPTIONS | SC_PREFERENCE_OPTIONS,
    .matches = matches,
    .recognizes = recognizes,
    .fit = fit,
    .describe_data = describe_data,
    .build = build,
    .precompute = precompute,
    .metrics = metrics,
    .encode_prompt = encode_prompt,
    .preview = preview};
