/* save.c: a model with its adapters added in, or the adapters alone, as one file for llama.cpp. It
 * holds one tensor at a time. */
#include "sources/hf/save.h"
#include "base/float_mode.h"
#include "base/number.h"
#include "base/random.h"
#include "formats/quote.h"
#include "graph/ops/ops.h"
#include "model/access.h"
#include "runtime/context.h"
#include "sources/gguf/gguf.h"
#include "sources/hf/read.h"

/* Where a tensor of the file comes from. */
typedef struct origin {
    const char *weight; /* its name in the model; or NULL for `values` */
    const float *values;
    const void *blocks; /* the source's own, for one that is kept; or NULL */
    bool is_kept;       /* in the very blocks that the model has it in */
    bool is_transposed, interleaves, adds_one;
} origin;

typedef struct saver {
    sc_model_source *source;
    const sc_hf_model *hf;
    const sc_gguf_architecture *architecture;
    scull_model *model;
    const sc_gguf_export *request;
    sc_region region;
    sc_gguf_contents contents;
    sc_gguf_tensor *tensors;
    origin *origins;
    int64_t adapters;
    bool rounds_back; /* a tuned matrix gets the type that it was trained in */
} saver;

static scull_status add(saver *s, const char *name, uint32_t type, const scull_operand *shape,
                        origin from) {
    int64_t index = s->contents.tensor_count++;
    scull_dtype dtype = type == SC_GGUF_OF_F16 ? SCULL_F16 : SCULL_F32;
    s->tensors[index] = (sc_gguf_tensor){sc_region_format(&s->region, "%s", name), type,
                                         sc_dense(dtype, shape->rank, shape->shape), 0};
    s->origins[index] = from;
    return s->tensors[index].name ? SCULL_OK : SCULL_ERR_MEMORY;
}

/* -1 if the weight has no adapter. */
static int64_t factor_of(const saver *s, const char *weight, const char *ending) {
    if (!sc_path_ends_with(weight, ".weight")) return -1;
    int length = (int)(strlen(weight) - strlen(".weight"));
    return scull_find(s->model, SCULL_WEIGHT,
                      sc_path_format("%.*s%s", length, weight, ending).chars);
}

static scull_status put_value(const saver *s, const char *key, json_t *value) {
    return json_object_set_new(s->contents.values, key, value)
               ? sc_json_out_of_memory(s->region.host)
               : SCULL_OK;
}

/* ---- A whole model ---- */

static sc_mix mix_of(const saver *s) {
    return s->request->mix < 0 ? SC_MIX_F16 : (sc_mix)s->request->mix;
}

/* Unless the user says otherwise, what training has not changed stays in its blocks. The rest takes
 * 16 bits, since even 8 would round some of the change away. */
static scull_status add_weight(saver *s, const sc_hf_weight *w) {
    const sc_decoder_config *c = &s->hf->config;
    sc_gguf_weight theirs = sc_gguf_weight_of(c, w->name);
    scull_operand shape = w->tensor->layout;
    origin from = {w->name,
                   .is_transposed = c->has_in_out_matrices && shape.rank == 2 && theirs.layer >= 0,
                   .interleaves = theirs.is_rotated && s->architecture->interleaves,
                   .adds_one = theirs.is_scale && c->norm == SC_RMS_NORM_PLUS_ONE};
    if (from.is_transposed)
        shape = sc_dense(SCULL_F32, 2, (int64_t[]){shape.shape[1], shape.shape[0]});
    sc_mix mix = mix_of(s);
    if (shape.rank < 2 || mix == SC_MIX_F32 || !strcmp(theirs.module, "position_embd"))
        return add(s, theirs.name.chars, SC_GGUF_OF_F32, &shape, from);
    sc_quantized_type wanted = sc_type_in_mix(mix, c, &theirs, shape.shape[1]);
    sc_quantized_type held =
        sc_quantization_of(s->model, scull_find(s->model, SCULL_WEIGHT, w->name));
    if (s->request->is_untrained)
        held = w->tensor->element.quantization, from.blocks = w->tensor->data;
    bool is_adapted = factor_of(s, w->name, SC_ADAPTER_DOWN) >= 0;
    from.is_kept =
        held && (s->request->mix < 0 || held == wanted) && !from.is_transposed && !is_adapted;
    s->rounds_back |= is_adapted && held && held == wanted;
    return add(s, theirs.name.chars,
               from.is_kept ? held
               : wanted     ? wanted
                            : SC_GGUF_OF_F16,
               &shape, from);
}

static scull_status find_ropes(saver *s, sc_rope_tensor *ropes) {
    static const char *const names[] = {SC_ROPE_DIVISORS, SC_ROPE_LONG, SC_ROPE_SHORT};
    if (!s->hf->gguf.path) return sc_gguf_add_config(&s->region, s->hf, s->contents.values, ropes);
    for (int i = 0; i < SC_COUNT(names); i++) {
        const sc_array *tensor = sc_hf_tensor_named(s->hf, names[i]);
        if (!tensor || s->hf->config.modules.positions) continue;
        int64_t count = sc_elements(&tensor->layout);
        float *values = sc_region_alloc(&s->region, (size_t)count, sizeof *values);
        if (!values) return SCULL_ERR_MEMORY;
        sc_array_read(tensor, 0, count, SCULL_F32, values);
        *ropes++ = (sc_rope_tensor){names[i], values, count};
    }
    return SCULL_OK;
}

static scull_status plan_model(saver *s) {
    static const int file_types[] = {[SC_MIX_Q8_0] = 7,
                                     [SC_MIX_Q4_0] = 2,
                                     [SC_MIX_Q4_K_M] = 15,
                                     [SC_MIX_F16] = 1,
                                     [SC_MIX_F32] = 0};
    const sc_hf_model *hf = s->hf;
    sc_rope_tensor ropes[4] = {0};
    bool *is_copied = sc_region_alloc(&s->region, (size_t)hf->gguf.entry_count, sizeof(bool));
    if (!is_copied) return SCULL_ERR_MEMORY;
    s->contents.base = &hf->gguf, s->contents.is_copied = is_copied;
    SC_TRY(put_value(s, "general.file_type", json_integer(file_types[mix_of(s)])));
    SC_TRY(put_value(s, "general.quantization_version", json_integer(2)));
    SC_TRY(find_ropes(s, ropes));
    SC_TRY(sc_gguf_describe(s->source, s->request, s->contents.values, is_copied));
    for (const sc_rope_tensor *rope = ropes; rope->name; rope++) {
        scull_operand shape = sc_dense(SCULL_F32, 1, &rope->count);
        SC_TRY(add(s, rope->name, SC_GGUF_OF_F32, &shape, (origin){.values = rope->values}));
    }
    for (int64_t i = 0; i < hf->weight_count; i++) SC_TRY(add_weight(s, &hf->weights[i]));
    if (s->rounds_back)
        sc_notice(s->region.host,
                  "warning: rounding the tuned weights back to their base's type can undo "
                  "nearly all of the tuning; leave out --quantize, or give --adapter FILE.gguf");
    return SCULL_OK;
}

/* ---- Adapters ---- */

static scull_status add_factor(saver *s, const char *weight, bool is_up) {
    sc_gguf_weight theirs = sc_gguf_weight_of(&s->hf->config, weight);
    scull_tensor_info info = {.size = sizeof info};
    SC_TRY(scull_describe(s->model, SCULL_WEIGHT,
                          factor_of(s, weight, is_up ? SC_ADAPTER_UP : SC_ADAPTER_DOWN), &info));
    scull_operand shape = sc_dense(SCULL_F32, info.rank, info.shape);
    return add(s, sc_path_format("%s.lora_%c", theirs.name.chars, is_up ? 'b' : 'a').chars,
               SC_GGUF_OF_F32, &shape,
               (origin){info.name,
                        .interleaves = is_up && theirs.is_rotated && s->architecture->interleaves});
}

static bool has_other_end(const saver *s) {
    const json_t *tokens = json_object_get(s->request->extras.chat, "special_tokens");
    const char *own = json_string_value(json_object_get(tokens, "eos_token"));
    const char *given = s->source->config->language.end_token;
    return own && given && strcmp(own, given) != 0;
}

static scull_status plan_adapters(saver *s) {
    const scull_host *host = s->region.host;
    const sc_config *config = s->source->config;
    if (!config->lora.rank)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "the run has no adapters, since it was trained without --lora; give --out");
    SC_TRY(put_value(s, "adapter.type", json_string("lora")));
    SC_TRY(put_value(s, "adapter.lora.alpha", json_real(sc_lora_alpha(config))));
    for (const sc_hf_weight *w = s->hf->weights; w < s->hf->weights + s->hf->weight_count; w++) {
        scull_tensor_info info = {.size = sizeof info};
        SC_TRY(scull_describe(s->model, SCULL_WEIGHT, scull_find(s->model, SCULL_WEIGHT, w->name),
                              &info));
        if (info.is_trained || s->request->has_other_base)
            return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                           "the run has %s too, which an adapter cannot hold; export the whole "
                           "model, with --out",
                           info.is_trained ? sc_path_format("trained '%s'", w->name).chars
                                           : "the weights of its --init");
        if (factor_of(s, w->name, SC_ADAPTER_DOWN) < 0) continue;
        SC_TRY(add_factor(s, w->name, false));
        SC_TRY(add_factor(s, w->name, true));
        s->adapters++;
    }
    if (config->language.template || config->language.system || has_other_end(s))
        sc_notice(
            host,
            "warning: an adapter cannot hold the run's --template, --system or --end-token, so "
            "llama.cpp would use the base's; a file from --out has them");
    return SCULL_OK;
}

/* ---- Writing ---- */

/* Two buffers of one size. Each step reads `values`, and leaves its result there. */
typedef struct buffers {
    void *values, *spare;
} buffers;

static void swap(buffers *b) { *b = (buffers){b->spare, b->values}; }

static scull_status read_values(const saver *s, const sc_gguf_tensor *t, origin from,
                                float *values) {
    const scull_operand *shape = &t->layout;
    int64_t flipped[] = {shape->shape[1], shape->shape[0]}, strides[] = {1, shape->shape[1]};
    scull_tensor to = {values, .rank = shape->rank, .dtype = SCULL_F32,
                       .shape = from.is_transposed ? flipped : shape->shape,
                       .strides = from.is_transposed ? strides : NULL};
    SC_TRY(scull_read_merged(s->model, from.weight, &to));
    for (int64_t i = 0; from.adds_one && i < sc_elements(shape); i++) values[i] += 1;
    return SCULL_OK;
}

static scull_status make_bytes(const saver *s, const sc_gguf_tensor *t, origin from, buffers *b) {
    int64_t count = sc_elements(&t->layout), bytes = sc_gguf_tensor_bytes(t);
    int64_t rows = t->layout.shape[0];
    if (from.is_kept && from.blocks) {
        memcpy(b->values, from.blocks, (size_t)bytes);
    } else if (from.is_kept) {
        SC_TRY(sc_read_chunk(s->model, (sc_chunk){SCULL_WEIGHT,
                                                  scull_find(s->model, SCULL_WEIGHT, from.weight),
                                                  0, bytes, SCULL_U8, b->values}));
    } else {
        SC_TRY(read_values(s, t, from, b->values));
        if (sc_gguf_quantization(t->type))
            SC_TRY(sc_quantize(s->region.host, s->source->context->threads,
                               sc_gguf_quantization(t->type), b->values, count, b->spare));
        for (int64_t i = 0; t->type == SC_GGUF_OF_F16 && i < count; i++)
            ((uint16_t *)b->spare)[i] = sc_f32_to_f16(((const float *)b->values)[i]);
        if (t->type != SC_GGUF_OF_F32) swap(b);
    }
    if (!from.interleaves) return SCULL_OK;
    sc_interleave_rows(b->spare, b->values, rows, bytes / rows, s->hf->config.head_dim, false);
    swap(b);
    return SCULL_OK;
}

static scull_status put_tensor(const saver *s, const sc_gguf_tensor *t, origin from,
                               sc_writer *file) {
    const scull_host *host = s->region.host;
    int64_t bytes = sc_gguf_tensor_bytes(t);
    size_t room = from.is_kept ? (size_t)bytes : (size_t)sc_elements(&t->layout) * sizeof(float);
    buffers b = {sc_alloc_raw(host, room, 1), sc_alloc_raw(host, (size_t)bytes, 1)};
    scull_status status = !b.values || !b.spare ? SCULL_ERR_MEMORY
                          : from.weight         ? make_bytes(s, t, from, &b)
                                                : SCULL_OK;
    if (!status) sc_writer_put(file, from.weight ? b.values : from.values, bytes);
    sc_gguf_pad(file);
    sc_free(host, b.values);
    sc_free(host, b.spare);
    for (int64_t i = 0; i < s->hf->tensors.blob_count; i++) sc_blob_evict(s->hf->tensors.blobs[i]);
    return status ? status : file->status;
}

static scull_status write_file(const saver *s, int64_t *size) {
    sc_writer file;
    sc_writer_replace(&file, s->region.host, s->request->path);
    sc_gguf_put_header(&file, &s->contents);
    scull_status status = file.status;
    for (int64_t i = 0; !status && i < s->contents.tensor_count; i++)
        status = put_tensor(s, &s->tensors[i], s->origins[i], &file);
    if (!status) status = sc_hf_check_files(s->hf);
    *size = file.size;
    if (!status) return sc_writer_commit(&file, NULL);
    sc_writer_close(&file);
    return status;
}

/* The run's mark, and the tensors' types, since llama-quantize copies the metadata of its input. */
static sc_path mark_of(const saver *s, const sc_gguf_tensor *tensors, int64_t count) {
    uint64_t types = 0;
    for (int64_t i = 0; i < count; i++) types = sc_hash_mix(types, tensors[i].type);
    return sc_path_format("%s-%016" PRIx64, s->request->extras.mark, types);
}

/* A model may have taken hours to download, so only the run's own earlier export is replaced. */
static scull_status check_destination(const saver *s, const char *type) {
    scull_host unguarded = *s->region.host; /* the guard lets no output be read */
    unguarded.guard = NULL;
    const char *path = s->request->path;
    if (!sc_file_size(s->region.host, path)) return SCULL_OK;
    sc_gguf old;
    scull_status status = sc_gguf_read(&unguarded, path, &old);
    const char *mark = json_string_value(json_object_get(old.values, SC_HF_RUN_KEY));
    const char *its_type = json_string_value(json_object_get(old.values, "general.type"));
    bool is_own = !s->request->is_untrained && mark && its_type && !strcmp(its_type, type) &&
                  !strcmp(mark, mark_of(s, old.tensors, old.tensor_count).chars);
    sc_gguf_free(&old);
    if (is_own || status == SCULL_ERR_MEMORY) return is_own ? SCULL_OK : status;
    return sc_fail(
        s->region.host, SCULL_ERR_USAGE,
        "%s: it exists, and is no earlier export of the same run; remove it, or give another --%s",
        path, s->request->is_adapter ? "adapter" : "out");
}

static scull_status save(saver *s, sc_results *results) {
    const sc_gguf_export *request = s->request;
    const char *type = request->is_adapter ? "adapter" : "model";
    size_t most = (size_t)scull_count(s->model, SCULL_WEIGHT) + 3;
    int64_t size;
    s->contents.tensors = s->tensors = sc_region_alloc(&s->region, most, sizeof *s->tensors);
    s->origins = sc_region_alloc(&s->region, most, sizeof *s->origins);
    if (!s->tensors || !s->origins) return SCULL_ERR_MEMORY;
    SC_TRY(check_destination(s, type));
    SC_TRY(put_value(s, "general.architecture", json_string(s->architecture->name)));
    SC_TRY(put_value(s, "general.type", json_string(type)));
    SC_TRY((request->is_adapter ? plan_adapters : plan_model)(s));
    sc_path mark = mark_of(s, s->tensors, s->contents.tensor_count);
    SC_TRY(put_value(s, SC_HF_RUN_KEY, json_string(mark.chars)));
    SC_TRY(write_file(s, &size));
    sc_add_result(results, request->is_adapter ? "adapters" : "weights",
                  json_integer(request->is_adapter ? s->adapters : s->hf->weight_count));
    bool has_template = json_object_size(json_object_get(request->extras.chat, "templates"));
    sc_text_add(&results->text, "%s: %s, %s MB, for llama.cpp%s\n",
                sc_printable_path(request->path).chars,
                request->is_adapter     ? "the adapters"
                : request->is_untrained ? "the model"
                                        : "the model with its trained weights",
                sc_rounded_text(1e-6 * (double)size, 4).chars,
                has_template ? " with --jinja" : " with -no-cnv, since it has no chat template");
    return SCULL_OK;
}

scull_status sc_gguf_save(sc_model_source *source, scull_model *model,
                          const sc_gguf_export *request, sc_results *results) {
    SC_USE_OUR_FLOAT_MODE();
    const sc_hf_model *hf = source->state;
    saver s = {source,
               hf,
               sc_gguf_architecture_for(hf->model_type),
               model,
               request,
               .region.host = source->host,
               .contents.values = json_object()};
    scull_status status = save(&s, results);
    json_decref(s.contents.values);
    sc_region_free(&s.region);
    return status;
}
