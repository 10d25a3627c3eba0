#include "sources/hf/kinds.h"

#include "formats/quote.h"
#include "sources/hf/text_model.h"
#include "sources/vision/vision.h"

#include <string.h>

static const sc_hf_kind *const kinds[] = {&sc_hf_decoder_kind, &sc_hf_encoder_kind,
                                          &sc_hf_vision_kind};

static bool is_of_kind(const sc_hf_kind *kind, const char *type, const json_t *config) {
    for (int i = 0; type && kind->model_type_at(i); i++)
        if (!strcmp(kind->model_type_at(i), type)) return true;
    return !type && kind->recognizes && kind->recognizes(config);
}

static void refuse_model_type(sc_hf_keys *keys, const char *type) {
    sc_text known = {.host = keys->host};
    for (int k = 0; k < SC_COUNT(kinds); k++)
        for (int i = 0; kinds[k]->model_type_at(i); i++)
            sc_text_add(&known, "%s%s", known.length ? ", " : "", kinds[k]->model_type_at(i));
    if (!sc_text_chars(&known)) keys->status = SCULL_ERR_MEMORY;
    sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "model_type",
                 "is '%s', but Scull reads only the folders of %s; export this model to ONNX, and "
                 "give that file",
                 sc_printable_of(type).chars, known.chars);
    sc_text_clear(&known);
}

const sc_hf_kind *sc_hf_find_kind(sc_hf_keys *keys) {
    const char *type = json_string_value(sc_hf_value(keys, "model_type"));
    const sc_hf_kind *kind = NULL;
    for (int i = 0; i < SC_COUNT(kinds) && !kind; i++)
        if (is_of_kind(kinds[i], type, keys->given)) kind = kinds[i];
    if (!kind && !type)
        sc_hf_refuse(keys, SCULL_ERR_DATA, "model_type",
                     "is missing; give the folder of a model that Transformers saved");
    else if (!kind)
        refuse_model_type(keys, type);
    else if (sc_hf_value(keys, "quantization_config"))
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "quantization_config",
                     "says that the weights are quantized; use the model that they were made from, "
                     "in f32, f16 or bf16");
    return keys->status ? NULL : kind;
}
