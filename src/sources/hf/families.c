#include "sources/hf/families.h"

#include "base/host.h"

#define MODEL                                                                                      \
    .tokens = "model.embed_tokens", .layers = "model.layers", .final_norm = "model.norm",          \
    .head = "lm_head", .attention_norm = "input_layernorm",                                        \
    .attention_output = "self_attn.o_proj", .down = "mlp.down_proj"
#define PROJECTIONS                                                                                \
    .query = "self_attn.q_proj", .key = "self_attn.k_proj", .value = "self_attn.v_proj",           \
    .gate = "mlp.gate_proj", .up = "mlp.up_proj"
#define LLAMA_MODULES MODEL, PROJECTIONS, .mlp_norm = "post_attention_layernorm"
#define GEMMA_MODULES                                                                              \
    MODEL, PROJECTIONS, .attention_output_norm = "post_attention_layernorm",                       \
                        .mlp_norm = "pre_feedforward_layernorm",                                   \
                        .mlp_output_norm = "post_feedforward_layernorm"
#define HEAD_NORMS .query_norm = "self_attn.q_norm", .key_norm = "self_attn.k_norm"

/* A later value of a key replaces an earlier one. */
#define LLAMA_KEYS                                                                                 \
    "vocab_size=32000,hidden_size=4096,intermediate_size=11008,num_hidden_layers=32,"              \
    "num_attention_heads=32,num_key_value_heads=null,head_dim=null,max_position_embeddings=2048,"  \
    "hidden_act=\"silu\",rms_norm_eps=1e-6,tie_word_embeddings=false,attention_dropout=0,"         \
    "pad_token_id=null,eos_token_id=2,rope_theta=1e4,rope_scaling=null,rope_parameters=null,"      \
    "original_max_position_embeddings=null,"
#define QWEN_KEYS                                                                                  \
    LLAMA_KEYS "vocab_size=151936,intermediate_size=22016,num_key_value_heads=32,"                 \
               "max_position_embeddings=32768,eos_token_id=null,use_sliding_window=false,"         \
               "sliding_window=4096,max_window_layers=28,layer_types=null,"
#define GEMMA_KEYS                                                                                 \
    LLAMA_KEYS "hidden_size=2304,intermediate_size=9216,num_hidden_layers=26,"                     \
               "num_attention_heads=8,num_key_value_heads=4,head_dim=256,attention_bias=false,"    \
               "hidden_activation=\"gelu_pytorch_tanh\",tie_word_embeddings=true,pad_token_id=0,"  \
               "eos_token_id=1,query_pre_attn_scalar=256,sliding_window=4096,layer_types=null,"

static const sc_hf_family families[] = {
    {"llama", "LlamaForCausalLM", LLAMA_KEYS "attention_bias=false,mlp_bias=false",
     .fixed = {{LLAMA_MODULES}}},

    {"mistral", "MistralForCausalLM",
     LLAMA_KEYS "intermediate_size=14336,num_key_value_heads=8,max_position_embeddings=131072,"
                "sliding_window=4096",
     .fixed = {{LLAMA_MODULES}}},

    {"qwen2", "Qwen2ForCausalLM", QWEN_KEYS, .fixed = {{LLAMA_MODULES}, .has_qkv_bias = true}},

    {"qwen3", "Qwen3ForCausalLM", QWEN_KEYS "head_dim=128,attention_bias=false",
     .fixed = {{LLAMA_MODULES, HEAD_NORMS}}},

    {"smollm3", "SmolLM3ForCausalLM",
     LLAMA_KEYS "vocab_size=128256,hidden_size=2048,num_hidden_layers=36,num_attention_heads=16,"
                "num_key_value_heads=4,max_position_embeddings=32768,tie_word_embeddings=true,"
                "pad_token_id=128004,eos_token_id=128001,rope_theta=2e6,attention_bias=false,"
                "mlp_bias=false,use_sliding_window=false,sliding_window=null,layer_types=null,"
                "no_rope_layers=null,no_rope_layer_interval=4",
     .harmless = "max_window_layers", .fixed = {{LLAMA_MODULES}}},

    {"gemma2", "Gemma2ForCausalLM",
     GEMMA_KEYS "vocab_size=256000,max_position_embeddings=8192,sliding_window_pattern=2,"
                "attn_logit_softcapping=50,final_logit_softcapping=30",
     .renamed = "hidden_act=hidden_activation", .harmless = "sliding_window_size",
     .fixed = {{GEMMA_MODULES}, .norm = SC_RMS_NORM_PLUS_ONE}, .scales_embedding = true},

    {"gemma3_text", "Gemma3ForCausalLM",
     GEMMA_KEYS "vocab_size=262208,max_position_embeddings=131072,sliding_window_pattern=6,"
                "final_logit_softcapping=null,rope_theta=1e6,rope_local_base_freq=1e4",
     .renamed = "hidden_act=hidden_activation",
     .fixed = {{GEMMA_MODULES, HEAD_NORMS}, .norm = SC_RMS_NORM_PLUS_ONE},
     .scales_embedding = true},

    {"phi3", "Phi3ForCausalLM",
     LLAMA_KEYS "vocab_size=32064,hidden_size=3072,intermediate_size=8192,rms_norm_eps=1e-5,"
                "max_position_embeddings=4096,original_max_position_embeddings=4096,"
                "pad_token_id=32000,eos_token_id=32000,sliding_window=null,resid_pdrop=0,"
                "partial_rotary_factor=1",
     .harmless = "full_attn_mod|interpolate_factor",
     .fixed = {{MODEL, .mlp_norm = "post_attention_layernorm",
                .query_key_value = "self_attn.qkv_proj", .gate_up = "mlp.gate_up_proj"}},
     .yarn_is_longrope = true},

    {"gpt2", "GPT2LMHeadModel",
     "vocab_size=50257,n_embd=768,n_inner=null,n_layer=12,n_head=12,n_positions=1024,"
     "activation_function=\"gelu_new\",layer_norm_epsilon=1e-5,tie_word_embeddings=true,"
     "attn_pdrop=0.1,embd_pdrop=0.1,resid_pdrop=0.1,eos_token_id=50256,scale_attn_weights=true,"
     "scale_attn_by_inverse_layer_idx=false",
     .renamed = "hidden_size=n_embd,intermediate_size=n_inner,num_hidden_layers=n_layer,"
                "num_attention_heads=n_head,max_position_embeddings=n_positions,"
                "hidden_act=activation_function,rms_norm_eps=layer_norm_epsilon,"
                "attention_dropout=attn_pdrop",
     .harmless = "n_ctx|n_special|predict_special_tokens|summary_*|reorder_and_upcast_attn",
     .fixed = {{.tokens = "transformer.wte",
                .positions = "transformer.wpe",
                .layers = "transformer.h",
                .final_norm = "transformer.ln_f",
                .head = "lm_head",
                .attention_norm = "ln_1",
                .mlp_norm = "ln_2",
                .query_key_value = "attn.c_attn",
                .attention_output = "attn.c_proj",
                .up = "mlp.c_fc",
                .down = "mlp.c_proj"},
               .norm = SC_LAYER_NORM,
               .has_qkv_bias = true,
               .has_attention_output_bias = true,
               .has_mlp_bias = true,
               .has_in_out_matrices = true}},
};

const sc_hf_family *sc_hf_family_at(int index) {
    return index < SC_COUNT(families) ? &families[index] : NULL;
}
