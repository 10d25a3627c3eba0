/* defaults.c: how an image model is trained where the user does not say. */
#include "base/float_mode.h"
#include "base/number.h"
#include "sources/vision/vision.h"

#include <math.h>

#define LORA_LEARNING_RATE "0.001"
#define SHARE_OF_A_WEIGHT 0.02
enum { EPOCHS = 3, LEAST_STEPS = 100, RESNET_BATCH = 16, TRANSFORMER_BATCH = 8, SAMPLED = 1024 };

static double mean_magnitude(const sc_array *weights) {
    int64_t count = sc_elements(&weights->layout), step = count / SAMPLED | 1, taken = 0;
    double sum = 0;
    for (int64_t i = 0; i < count; i += step, taken++)
        sum += fabs(sc_element_real(weights->element, sc_array_element(weights, i)));
    return sum / (double)taken;
}

/* After batch norm a kernel's scale means nothing, so what counts is a step's share of it. timm's
 * recent kernels are six times as large as torchvision's, and no one rate suits both. */
static sc_digits rate_for_kernels(const sc_hf_model *hf) {
    SC_USE_OUR_FLOAT_MODE();
    double sum = 0, kernels = 0;
    for (const sc_hf_weight *w = hf->weights; w < hf->weights + hf->weight_count; w++)
        if (w->tensor->layout.rank == 4) sum += mean_magnitude(w->tensor), kernels++;
    return sc_rounded_text(fmin(fmax(SHARE_OF_A_WEIGHT * sum / fmax(kernels, 1), 1e-4), 5e-3), 1);
}

scull_status sc_choose_vision_defaults(sc_model_source *s) {
    const sc_vision_model *model = sc_vision_of(s);
    const char *rate = s->config->lora.rank ? LORA_LEARNING_RATE : model->family->learning_rate;
    bool is_resnet = model->resnet.stage_count;
    const char *options =
        sc_region_format(&s->region, "optimizer=adamw,lr=%s,schedule=linear,batch=%d%s",
                         rate ? rate : rate_for_kernels(s->state).chars,
                         is_resnet ? RESNET_BATCH : TRANSFORMER_BATCH, is_resnet ? "" : ",clip=1");
    s->signature.defaults = (sc_defaults){options, EPOCHS, LEAST_STEPS};
    return options ? SCULL_OK : SCULL_ERR_MEMORY;
}
