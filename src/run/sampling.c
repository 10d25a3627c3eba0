#include "run/sampling.h"

#include "base/math.h"
#include "base/random.h"
#include "base/shape.h"

#include <stdlib.h>

/* Below the likeliest by this much, after the temperature, a weight is lost in rounding. */
#define NEGLIGIBLE 40.0

static int by_falling_logit(const void *first, const void *second) {
    const sc_candidate *a = first, *b = second;
    if (a->logit != b->logit) return a->logit < b->logit ? 1 : -1;
    return (a->token > b->token) - (a->token < b->token);
}

static double total_weight(const sc_candidate *candidates, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; i++) total += candidates[i].weight;
    return total;
}

/* Sorts and weighs them, and gives how many are left. The order is that of Transformers. */
static int64_t filter(const sc_config *config, sc_candidate *best, int64_t vocabulary,
                      double most) {
    double temperature = config->generate.temperature;
    int64_t count = 0;
    for (int64_t i = 0; i < vocabulary; i++)
        if ((most - best[i].logit) / temperature <= NEGLIGIBLE) best[count++] = best[i];
    qsort(best, (size_t)count, sizeof *best, by_falling_logit);
    if (config->generate.top_k) count = sc_min(count, config->generate.top_k);
    for (int64_t i = 0; i < count; i++)
        best[i].weight = sc_exp_f64((best[i].logit - most) / temperature);
    if (config->generate.top_p < 1) {
        double left = config->generate.top_p * total_weight(best, count);
        int64_t kept = 1;
        while (kept < count && (left -= best[kept - 1].weight) > 0) kept++;
        count = kept;
    }
    while (count > 1 && best[count - 1].weight < config->generate.min_p) count--;
    return count;
}

int64_t sc_sample_token(const sc_config *config, const double *logits, int64_t vocabulary,
                        const int64_t *ids, int64_t count, uint32_t number,
                        sc_candidate *candidates) {
    double penalty = config->generate.repetition_penalty;
    int64_t likeliest = 0, chosen = 0;
    for (int64_t i = 0; i < vocabulary; i++) candidates[i] = (sc_candidate){logits[i], .token = i};
    for (int64_t i = 0; i < count && penalty != 1; i++)
        candidates[ids[i]].logit =
            logits[ids[i]] < 0 ? logits[ids[i]] * penalty : logits[ids[i]] / penalty;
    for (int64_t i = 0; i < vocabulary; i++)
        if (candidates[i].logit > candidates[likeliest].logit) likeliest = i;
    if (config->generate.temperature == 0) return likeliest;

    int64_t kept = filter(config, candidates, vocabulary, candidates[likeliest].logit);
    if (!kept) return likeliest; /* a penalty has made its logit infinite */
    sc_random_words bits =
        sc_philox((uint64_t)config->seed, (uint64_t)count, number, sc_stream_of("generate"));
    double left = total_weight(candidates, kept) * bits.word[0] * 0x1p-32;
    while (chosen < kept - 1 && (left -= candidates[chosen].weight) >= 0) chosen++;
    return candidates[chosen].token;
}
