/* language.c: what the tasks of language models have in common. */

#include "graph/ops/ops.h"
#include "tasks/tasks.h"

scull_status sc_check_language_options(const sc_task *task) {
    const sc_config *config = task->config;
    bool has_other_loss = config->loss.kind > SC_LOSS_CROSS_ENTROPY;
    if (config->model.has_new_head)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--new-head does not apply to a language model; leave it out");
    if (!has_other_loss && !sc_is_set(config, SC_OPTION_CLASS_AXIS)) return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_USAGE,
                   "a language model has cross-entropy along its last axis; leave --%s out",
                   has_other_loss ? "loss" : "class-axis");
}

scull_status sc_check_logits(const sc_task *task, scull_graph *g, scull_value *logits,
                             int64_t vocabulary) {
    enum { MOST_SPARE_ROWS = 1024 }; /* that a table of tokens is padded with */
    const char *model = task->config->model.name;
    SC_TRY(scull_graph_status(g));
    int64_t rows = scull_extent_of(g, logits, -1);
    if (task->chat && rows - vocabulary > MOST_SPARE_ROWS)
        sc_notice(task->host,
                  "warning: %s has %" PRId64 " tokens and the tokenizer only %" PRId64
                  ", so that may be another model's",
                  model, rows, vocabulary);
    if (rows < 0 || rows >= vocabulary) return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_SHAPE,
                   "%s: it scores %" PRId64
                   " tokens, but must give logits for the tokenizer's %" PRId64
                   " tokens; give its own tokenizer",
                   model, rows, vocabulary);
}

scull_status sc_token_logits(const sc_task *task, scull_graph *g, scull_value *ids,
                             const sc_kv_cache *cache, int64_t vocabulary, scull_value **logits) {
    if (!task->source->type->token_logits)
        return sc_fail(task->host, SCULL_ERR_USAGE, "%s is no language model",
                       task->config->model.name);
    SC_TRY(task->source->type->token_logits(task->source, g, ids, cache, logits));
    return sc_check_logits(task, g, *logits, vocabulary);
}

/* With no cache, the model gets the newest tokens at the start of a window. Attention is causal, so
 * what follows them changes nothing. */
static scull_status logits_in_window(const sc_task *task, scull_graph *g, int64_t vocabulary,
                                     scull_value **logits) {
    const sc_signature *signature = &task->source->signature;
    int64_t length = signature->fixed_length ? signature->fixed_length : scull_unknown(g, "length");
    scull_value *ids = scull_input(g, SC_TOKEN_IDS, SCULL_I64, 2, (int64_t[]){1, length});
    ids = scull_broadcast(g, ids, 2, (int64_t[]){sc_max(signature->fixed_batch, 1), length});
    SC_TRY(sc_token_logits(task, g, ids, NULL, vocabulary, logits));
    scull_value *last = scull_input(g, SC_LAST_POSITION, SCULL_I64, 1, (int64_t[]){1});
    *logits = scull_flatten(g, scull_gather(g, scull_slice(g, *logits, 0, 0, 1, 1), last, 1), 1);
    return SCULL_OK;
}

scull_status sc_build_next_token(const sc_task *task, scull_graph *g) {
    int64_t vocabulary = task->vocabulary;
    scull_value *logits;
    if (task->source->signature.has_kv_cache) {
        sc_kv_cache cache = sc_kv_cache_new(g);
        SC_TRY(sc_token_logits(task, g, cache.ids, &cache, vocabulary, &logits));
    } else {
        SC_TRY(logits_in_window(task, g, vocabulary, &logits));
    }
    scull_output(g, SC_OUTPUT, scull_slice(g, logits, 1, 0, vocabulary, 1));
    return SCULL_OK;
}

scull_status sc_default_generation(sc_draft *draft) {
    SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_TOKENS, "256"));
    SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_TEMPERATURE, "1"));
    SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_TOP_P, "1"));
    return sc_default_option(draft, SC_FROM_TASK, SC_OPTION_REPETITION_PENALTY, "1");
}
