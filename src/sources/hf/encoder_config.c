/* encoder_config.c: the families of encoders, and from config.json to one's config. Each key is
 * followed, known to be harmless, or refused by name. */
#include "base/list.h"
#include "sources/hf/text_model.h"
#include "text/vocabulary_file.h"

#include <string.h>

enum { MOST_LAYERS = 1024, MOST_HEADS = 4096, LARGEST_DIM = 1 << 24 };

typedef struct family {
    const char *model_type, *class_stem;
    const char *keys, *renamed, *harmless; /* as a decoder's */
    sc_encoder_modules modules;
    sc_classifier_config classifier;
    bool counts_from_padding;    /* its first position is the padding's id plus 1 */
    bool keeps_attention_output; /* from dropout */
} family;

/* They are of pre-training, or of programs that wrap Transformers. */
#define HARMLESS                                                                                   \
    "tie_word_embeddings|tie_weights_|directionality|pooler_*|sbert_ce_*|sentence_transformers|"   \
    "do_lower_case|eos_token_ids|language|name|adapters"
#define KEYS                                                                                       \
    "vocab_size=30522,hidden_size=768,num_hidden_layers=12,num_attention_heads=12,"                \
    "intermediate_size=3072,hidden_act=\"gelu\",hidden_dropout_prob=0.1,"                          \
    "attention_probs_dropout_prob=0.1,max_position_embeddings=512,layer_norm_eps=1e-12,"           \
    "pad_token_id=0,is_decoder=false,"
#define BERT_KEYS                                                                                  \
    KEYS "type_vocab_size=2,classifier_dropout=null,position_embedding_type=\"absolute\""
#define EMBEDDINGS                                                                                 \
    .tokens = "embeddings.word_embeddings", .positions = "embeddings.position_embeddings",         \
    .embedding_norm = "embeddings.LayerNorm"
#define BERT_MLP                                                                                   \
    .layers = "encoder.layer", .up = "intermediate.dense", .down = "output.dense",                 \
    .mlp_norm = "output.LayerNorm"
#define BERT_MODULES                                                                               \
    EMBEDDINGS, BERT_MLP, .token_types = "embeddings.token_type_embeddings",                       \
                          .query = "attention.self.query", .key = "attention.self.key",            \
                          .value = "attention.self.value",                                         \
                          .attention_output = "attention.output.dense",                            \
                          .attention_norm = "attention.output.LayerNorm"
#define ROBERTA_HEAD                                                                               \
    {.dense = "classifier.dense",                                                                  \
     .output = "classifier.out_proj",                                                              \
     .uses_tanh = true,                                                                            \
     .input_dropout = 1},                                                                          \
        .counts_from_padding = true

static const family families[] = {
    {"bert",
     "Bert",
     BERT_KEYS,
     .modules = {"bert.", BERT_MODULES},
     {.dense = "bert.pooler.dense", .output = "classifier", .uses_tanh = true}},

    {"distilbert",
     "DistilBert",
     "vocab_size=30522,dim=768,n_layers=6,n_heads=12,hidden_dim=3072,activation=\"gelu\","
     "dropout=0.1,attention_dropout=0.1,seq_classif_dropout=0.2,max_position_embeddings=512,"
     "pad_token_id=0",
     "hidden_size=dim,num_hidden_layers=n_layers,num_attention_heads=n_heads,"
     "intermediate_size=hidden_dim,hidden_act=activation,hidden_dropout_prob=dropout,"
     "attention_probs_dropout_prob=attention_dropout",
     "qa_dropout|sinusoidal_pos_embds",
     {"distilbert.", EMBEDDINGS, .layers = "transformer.layer", .query = "attention.q_lin",
      .key = "attention.k_lin", .value = "attention.v_lin", .attention_output = "attention.out_lin",
      .attention_norm = "sa_layer_norm", .up = "ffn.lin1", .down = "ffn.lin2",
      .mlp_norm = "output_layer_norm"},
     {.dense = "pre_classifier", .output = "classifier", .activation = SC_RELU},
     .keeps_attention_output = true},

    {"roberta", "Roberta", BERT_KEYS ",vocab_size=50265,pad_token_id=1",
     .modules = {"roberta.", BERT_MODULES}, ROBERTA_HEAD},

    {"xlm-roberta", "XLMRoberta", BERT_KEYS ",pad_token_id=1",
     .modules = {"roberta.", BERT_MODULES}, ROBERTA_HEAD},

    {"mpnet", "MPNet", KEYS "vocab_size=30527,pad_token_id=1,relative_attention_num_buckets=32",
     .modules = {"mpnet.", EMBEDDINGS, BERT_MLP, .relative_bias = "encoder.relative_attention_bias",
                 .query = "attention.attn.q", .key = "attention.attn.k",
                 .value = "attention.attn.v", .attention_output = "attention.attn.o",
                 .attention_norm = "attention.LayerNorm"},
     ROBERTA_HEAD},

    {"modernbert",
     "ModernBert",
     "vocab_size=50368,hidden_size=768,intermediate_size=1152,num_hidden_layers=22,"
     "num_attention_heads=12,hidden_activation=\"gelu\",max_position_embeddings=8192,norm_eps=1e-5,"
     "norm_bias=false,pad_token_id=50283,attention_bias=false,attention_dropout=0,mlp_bias=false,"
     "mlp_dropout=0,embedding_dropout=0,layer_types=null,global_attn_every_n_layers=3,"
     "local_attention=128,rope_parameters=null,global_rope_theta=160000,local_rope_theta=10000,"
     "classifier_pooling=\"cls\",classifier_dropout=0,classifier_bias=false,"
     "classifier_activation=\"gelu\"",
     "hidden_act=hidden_activation,layer_norm_eps=norm_eps,"
     "attention_probs_dropout_prob=attention_dropout",
     "layer_norm_eps|position_embedding_type|decoder_bias|deterministic_flash_attn|sparse_pred*|"
     "initializer_cutoff_factor|reference_compile|repad_logits_with_grad",
     {"model.", .tokens = "embeddings.tok_embeddings", .embedding_norm = "embeddings.norm",
      .layers = "layers", .final_norm = "final_norm", .query_key_value = "attn.Wqkv",
      .attention_output = "attn.Wo", .attention_norm = "attn_norm", .gate_up = "mlp.Wi",
      .down = "mlp.Wo", .mlp_norm = "mlp_norm"},
     {.dense = "head.dense", .norm = "head.norm", .output = "classifier"},
     .keeps_attention_output = false},
};

static const char *model_type_at(int index) {
    return index < SC_COUNT(families) ? families[index].model_type : NULL;
}

static double probability(sc_hf_keys *keys, const char *key, double otherwise) {
    return sc_hf_real(keys, key, otherwise, 0, 1);
}

static void read_sizes(sc_encoder_config *c, sc_hf_keys *keys, const family *f) {
    c->vocab_size = sc_hf_integer(keys, "vocab_size", 0, 1, LARGEST_DIM);
    c->hidden_size = sc_hf_integer(keys, "hidden_size", 0, 1, LARGEST_DIM);
    c->intermediate_size = sc_hf_integer(keys, "intermediate_size", 0, 1, LARGEST_DIM);
    c->layer_count = sc_hf_integer(keys, "num_hidden_layers", 0, 1, MOST_LAYERS);
    c->heads = sc_hf_integer(keys, "num_attention_heads", 0, 1, MOST_HEADS);
    c->token_type_count = sc_hf_integer(keys, "type_vocab_size", 1, 1, LARGEST_DIM);
    c->padding_id = sc_hf_integer(keys, "pad_token_id", -1, -1, c->vocab_size - 1);
    c->first_position = f->counts_from_padding ? c->padding_id + 1 : 0;
    c->position_count = sc_hf_integer(keys, "max_position_embeddings", 0, c->first_position + 1,
                                      SC_HF_MOST_POSITIONS);
    if (c->hidden_size % (c->heads * (f->modules.positions ? 1 : 2)))
        sc_hf_refuse(keys, SCULL_ERR_DATA, "num_attention_heads",
                     "is %" PRId64 ", which does not suit a hidden size of %" PRId64, c->heads,
                     c->hidden_size);
}

static void read_options(sc_encoder_config *c, sc_hf_keys *keys, const family *f) {
    if (sc_hf_flag(keys, "is_decoder", false))
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "is_decoder",
                     "is true, but Scull reads this family only as an encoder");
    sc_hf_choice(keys, "position_embedding_type", 0, "absolute");
    sc_hf_integer(keys, "relative_attention_num_buckets", SC_RELATIVE_BUCKETS, SC_RELATIVE_BUCKETS,
                  SC_RELATIVE_BUCKETS);
    c->activation = sc_hf_activation(keys, "hidden_act");
    c->norm_epsilon = sc_hf_real(keys, "layer_norm_eps", 1e-12, 0, 1);
    c->has_attention_bias = sc_hf_flag(keys, "attention_bias", true);
    c->has_mlp_bias = sc_hf_flag(keys, "mlp_bias", true);
    c->has_norm_bias = sc_hf_flag(keys, "norm_bias", true);
    c->mlp_output_dropout = probability(keys, "hidden_dropout_prob", 0);
    c->embedding_dropout = probability(keys, "embedding_dropout", c->mlp_output_dropout);
    c->activation_dropout = probability(keys, "mlp_dropout", 0);
    c->attention_dropout = probability(keys, "attention_probs_dropout_prob", 0);
    c->attention_output_dropout = f->modules.final_norm       ? c->attention_dropout
                                  : f->keeps_attention_output ? 0
                                                              : c->mlp_output_dropout;
}

static void read_heads(sc_hf_text *text, sc_hf_keys *keys, const family *f) {
    const sc_encoder_config *c = &text->encoder;
    sc_classifier_config *head = &text->per_text;
    double dropout = probability(keys, "classifier_dropout", c->mlp_output_dropout);
    *head = f->classifier;
    head->has_output_bias = true;
    head->has_dense_bias = sc_hf_flag(keys, "classifier_bias", true);
    head->has_norm_bias = c->has_norm_bias;
    head->norm_epsilon = c->norm_epsilon;
    head->input_dropout *= dropout;
    head->output_dropout = probability(keys, "seq_classif_dropout", dropout);
    if (sc_hf_choice(keys, "classifier_pooling", 0, "cls|mean")) head->pooling = SC_MEAN_OF_TOKENS;
    if (head->norm) head->activation = sc_hf_activation(keys, "classifier_activation");
    text->per_token = head->norm ? *head
                                 : (sc_classifier_config){.output = "classifier",
                                                          .has_output_bias = true,
                                                          .output_dropout = dropout};
    text->per_token.pooling = SC_EACH_TOKEN;
}

/* ---- ModernBERT's layers ---- */

static void read_rope(sc_rope_config *rope, sc_hf_keys *keys, const sc_encoder_config *c,
                      bool is_local) {
    sc_hf_keys own = {keys->host, keys->path, keys->status,
                      .given = json_object_get(sc_hf_value(keys, "rope_parameters"),
                                               is_local ? "sliding_attention" : "full_attention")};
    sc_hf_refuse_other_keys(&own, "rope_type|rope_theta", NULL);
    sc_hf_choice(&own, "rope_type", 0, "default");
    double theta = sc_hf_real(&own, "rope_theta", 0, 0, 1e15);
    keys->status = own.status;
    if (theta == 0)
        theta = sc_hf_real(keys, is_local ? "local_rope_theta" : "global_rope_theta", -1, 1, 1e15);
    *rope = (sc_rope_config){.dims = c->hidden_size / c->heads, theta, 1, .attention_factor = 1};
}

static bool is_local(sc_hf_keys *keys, const sc_encoder_config *c, int64_t layer) {
    const json_t *types = sc_hf_list(keys, "layer_types", c->layer_count);
    if (!types) return layer % sc_hf_integer(keys, "global_attn_every_n_layers", 1, 1, LARGEST_DIM);
    int type = sc_index_in("full_attention|sliding_attention",
                           json_string_value(json_array_get(types, (size_t)layer)));
    if (type < 0)
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "layer_types",
                     "may have only full_attention and sliding_attention");
    return type == 1;
}

static scull_status read_layers(sc_region *region, sc_encoder_config *c, sc_hf_keys *keys) {
    sc_encoder_layer *layers = sc_region_alloc(region, (size_t)c->layer_count, sizeof *layers);
    sc_rope_config *ropes = sc_region_alloc(region, 2, sizeof *ropes);
    if (!(c->layers = layers) || !ropes) return SCULL_ERR_MEMORY;
    for (int i = 0; i < 2 && !c->modules.positions; i++) read_rope(&ropes[i], keys, c, i);
    int64_t window = sc_hf_integer(keys, "local_attention", 0, 0, SC_HF_MOST_POSITIONS);
    for (int64_t i = 0; i < c->layer_count; i++) {
        bool slides = is_local(keys, c, i);
        layers[i] = (sc_encoder_layer){slides ? window / 2 : -1,
                                       c->modules.positions ? NULL : &ropes[slides]};
    }
    return keys->status;
}

/* ---- The kind ---- */

static scull_status read_config(sc_hf_model *hf, sc_hf_keys *keys) {
    const family *f = families;
    while (strcmp(f->model_type, json_string_value(sc_hf_value(keys, "model_type"))) != 0) f++;
    sc_hf_text *text = sc_hf_new_text(hf, keys, f->class_stem);
    if (!text) return keys->status;
    sc_encoder_config *c = &text->encoder;
    hf->model_type = f->model_type;
    keys->renamed = f->renamed;
    SC_TRY(sc_hf_follow_keys(keys, f->keys,
                             sc_path_format(HARMLESS "|%s", f->harmless ? f->harmless : "").chars));
    c->modules = f->modules;
    read_sizes(c, keys, f);
    read_options(c, keys, f);
    read_heads(text, keys, f);
    text->model.is_encoder = true;
    text->model.reads_token_types = c->modules.token_types && c->token_type_count > 1;
    text->model.vocabulary = c->vocab_size;
    text->model.hidden_size = c->hidden_size;
    text->model.padding_id = c->padding_id;
    return keys->status ? keys->status : read_layers(&hf->tensors.region, c, keys);
}

/* Only modules.json names the stages' folders, but these are the ones that its library makes. */
static const sc_hub_file files[] = {{"tokenizer.json", NULL},
                                    {SC_VOCABULARY_FILE, NULL},
                                    {"tokenizer_config.json", NULL},
                                    {"special_tokens_map.json", NULL},
                                    {"added_tokens.json", NULL},
                                    {SC_STAGES_FILE, NULL},
                                    {SC_TRANSFORMER_STAGE_FILE, NULL},
                                    {"config_sentence_transformers.json", NULL},
                                    {"1_Pooling/config.json", NULL},
                                    {"2_Dense/config.json", NULL},
                                    {"2_Dense/model.safetensors", NULL},
                                    {"3_Dense/config.json", NULL},
                                    {"3_Dense/model.safetensors", NULL},
                                    {NULL, NULL}};
static const sc_hub_layout layout = {SC_HF_CONFIG, files, SC_HF_WEIGHTS, "pytorch_model.bin"};

const sc_hf_kind sc_hf_encoder_kind = {model_type_at, NULL, &layout, read_config,
                                       &sc_hf_text_source};
