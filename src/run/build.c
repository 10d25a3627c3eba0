#include "run/build.h"

#include "base/list.h"
#include "graph/ops/ops.h"
#include "model/access.h"
#include "run/memory.h"

/* ---- Parameters ---- */

/* It is trained whole, and gets no adapter. */
static void keep_head(const sc_setup *s, scull_graph *g) {
    for (int64_t i = 0; i < g->declarations.count; i++) {
        sc_declaration *d = &g->declarations.items[i];
        if (d->kind != SC_PARAMETER) continue;
        const char *name = d->variable->name;
        if (!(s->trains_head ? sc_is_head_weight : sc_is_new_head_weight)(s->source, name))
            continue;
        d->has_gradient = true;
        d->matrix_uses |= SC_OTHER_USE;
    }
}

static scull_status add_adapters(const sc_setup *s, scull_graph *g) {
    enum { HIGHEST_RANK = 1 << 12 };
    scull_adapter_options options = {sizeof options, s->config->lora.rank,
                                     sc_lora_alpha(s->config)};
    const char *targets = s->config->lora.targets;
    if (!options.rank) return SCULL_OK;
    if (options.rank > HIGHEST_RANK)
        return sc_fail(s->host, SCULL_ERR_USAGE, "--lora is %" PRId64 ", but must be at most %d",
                       options.rank, HIGHEST_RANK);
    keep_head(s, g);
    if (!targets) scull_add_adapters(g, NULL, &options);
    for (sc_entry pattern; sc_next_entry(&targets, ',', &pattern);)
        scull_add_adapters(g, strcmp(pattern.chars, "all-linear") ? pattern.chars : NULL, &options);
    scull_status status = scull_graph_status(g);
    if (!status) return SCULL_OK;
    return sc_fail(s->host, status, "--lora: %s; 'scull inspect' lists the weights",
                   scull_error(s->context));
}

static scull_status choose_parameters(const sc_setup *s, scull_graph *g) {
    SC_TRY(scull_graph_status(g));
    if (s->config->parameters.trained || s->config->lora.rank)
        scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    SC_TRY(add_adapters(s, g));
    static const struct {
        sc_option_id id;
        scull_parameter_setting setting;
        double value;
    } choices[] = {{SC_OPTION_TRAIN, SCULL_PARAMETER_TRAINED, 1},
                   {SC_OPTION_FREEZE, SCULL_PARAMETER_TRAINED, 0},
                   {SC_OPTION_NO_DECAY, SCULL_PARAMETER_DECAY, 0},
                   {SC_OPTION_LAZY, SCULL_PARAMETER_LAZY, 1}};
    for (int i = 0; i < SC_COUNT(choices); i++) {
        sc_entry pattern;
        for (const char *list = s->config->text[choices[i].id];
             sc_next_entry(&list, ',', &pattern);)
            scull_set_parameters(g, pattern.chars, choices[i].setting, choices[i].value);
        scull_status status = scull_graph_status(g);
        if (status)
            return sc_fail(s->host, status, "--%s: %s; 'scull inspect' lists the parameters",
                           sc_option_name(choices[i].id), scull_error(s->context));
    }
    return SCULL_OK;
}

scull_status sc_count_parameters(scull_model *model, sc_parameter_counts *counts) {
    *counts = (sc_parameter_counts){0};
    for (int64_t i = 0; i < scull_count(model, SCULL_WEIGHT); i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(model, SCULL_WEIGHT, i, &weight));
        scull_operand layout = sc_dense(weight.dtype, weight.rank, weight.shape);
        counts->all += weight.is_parameter ? sc_elements(&layout) : 0;
        counts->trained += weight.is_trained ? sc_elements(&layout) : 0;
        sc_quantized_type type = sc_quantization_of(model, i);
        counts->weight_bytes +=
            type ? sc_quantized_bytes(type, sc_elements(&layout)) : sc_bytes(&layout);
    }
    return SCULL_OK;
}

scull_status sc_need_trained_parameters(const sc_setup *s) {
    sc_parameter_counts counts;
    SC_TRY(sc_count_parameters(s->model, &counts));
    if (counts.trained) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   counts.all
                       ? "--train and --freeze leave nothing to train; freeze less"
                       : "the model has no weights to train; scull inspect shows its tensors, and "
                         "--as-parameter makes one a weight");
}

/* ---- The model ---- */

static void set_training(const sc_config *config, scull_model_options *options) {
    options->optimizer = (scull_optimizer)config->optimizer.kind;
    options->rate = config->optimizer.learning_rate;
    options->schedule = (scull_schedule)config->optimizer.schedule;
    options->warmup_steps = config->optimizer.warmup_steps;
    options->momentum = config->optimizer.momentum;
    options->nesterov = config->optimizer.nesterov;
    options->betas = sc_is_set(config, SC_OPTION_BETAS) ? config->optimizer.betas : NULL;
    options->weight_decay = config->optimizer.weight_decay;
    options->clip_norm = config->optimizer.clip_norm;
    options->reduce = (scull_reduce)config->loss.reduce;
    options->loss_scale = config->loss.scale;
    options->loss_scale_every = config->loss.scale_every;
    if (sc_is_set(config, SC_OPTION_LOSS_SCALE_EVERY) && !options->loss_scale_every)
        options->loss_scale_every = -1;
}

scull_status sc_build_model(const sc_setup *s, sc_phase phase, scull_model **model) {
    scull_model_options options = {.size = sizeof options,
                                   .seed = (uint64_t)s->config->seed,
                                   .precision = sc_precision(s->config)};
    /* The other replicas take no part in most commands, but serve a run's predictions. */
    bool is_served = s->call->command == SC_PREDICT && phase == SC_PREDICTION && s->stored->folder;
    options.shard = s->config->train.shards && (s->replicas > 1 || is_served);
    if (phase != SC_GENERATION) options.memory_limit = sc_plan_limit(s->config);
    if (phase == SC_TRAINING) {
        set_training(s->config, &options);
        /* Where no run is meant, the length is a number in the plan, and changes nothing else. */
        options.total_steps = s->total_steps ? s->total_steps : INT32_MAX;
    }
    scull_graph *g = scull_graph_new(s->context);
    scull_status status = g ? s->task->type->build(s->task, g, phase) : SCULL_ERR_MEMORY;
    if (!status) status = choose_parameters(s, g);
    if (!status) status = scull_model_new(g, &options, model);
    /* In the options, a learning rate of 0 asks for the default. */
    if (!status && phase == SC_TRAINING) status = scull_set_rate(*model, options.rate);
    scull_graph_free(g);
    return status;
}
