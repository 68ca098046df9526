// Writes Hugging Face's config.json.
#include "interop/huggingface/architecture.h"

namespace scoria::huggingface {
namespace {

Json layers_marked(const std::string& letters, char letter) {
  Json numbers = Json::array();
  for (size_t i = 0; i < letters.size(); ++i) {
    if (letters[i] == letter) numbers.push_back(i);
  }
  return numbers;
}

Json by_layer(const Architecture& model, const Json& of_local, const Json& of_global) {
  Json values = Json::array();
  for (const char letter : model.local.layers.of(model.layers)) values.push_back(letter == 'L' ? of_local : of_global);
  return values;
}

Json keys_of_deepseek(const Architecture& model) {
  const Experts& experts = model.experts;
  const LatentAttention& latent = model.latent;
  return {{"n_routed_experts", experts.count},
          {"moe_intermediate_size", experts.width},
          {"n_shared_experts", experts.shared},
          {"first_k_dense_replace", layers_marked(experts.layers.of(model.layers), 'D').size()},
          {"scoring_func", experts.sigmoid ? "sigmoid" : "softmax"},
          {"norm_topk_prob", experts.normalizes},
          {"routed_scaling_factor", experts.scale},
          {"n_group", experts.groups},
          {"topk_group", experts.open_groups},
          {"q_lora_rank", latent.query_rank > 0 ? Json(latent.query_rank) : Json()},
          {"kv_lora_rank", latent.key_rank},
          {"qk_nope_head_dim", model.head_dim},
          {"qk_rope_head_dim", latent.rotary_dim},
          {"qk_head_dim", model.head_dim + latent.rotary_dim},
          {"head_dim", latent.rotary_dim},
          {"v_head_dim", latent.value_dim},
          {"rope_interleave", latent.pairs_neighbours},
          {"num_nextn_predict_layers", model.mtp_depth}};
}

Json keys_of_llama4(const Architecture& model) {
  const LocalAttention& local = model.local;
  return {{"num_local_experts", model.experts.count},
          {"intermediate_size", model.experts.width},
          {"intermediate_size_mlp", model.hidden_dim},
          {"moe_layers", layers_marked(model.experts.layers.of(model.layers), 'E')},
          {"no_rope_layers", by_layer(model, 1, 0)},
          {"layer_types", by_layer(model, local.span > 0 ? "chunked_attention" : "full_attention", "full_attention")},
          {"attention_chunk_size", local.span > 0 ? Json(local.span) : Json()},
          {"use_qk_norm", model.qk_norm},
          {"attn_temperature_tuning", local.temperature_rate != 0},
          {"attn_scale", local.temperature_rate},
          {"floor_scale", local.temperature_span}};
}

Json keys_of_mixture(const Architecture& model) {
  const Experts& experts = model.experts;
  Json json{{"num_experts_per_tok", experts.active}};
  // Left out, the scaling would be gpt-oss's usual one.
  if (model.scaling.factor == 1 && !model.scaling.is_yarn) json["rope_scaling"] = {{"rope_type", "default"}};
  if (model.family == Family::deepseek_v3) json.update(keys_of_deepseek(model));
  if (model.family == Family::llama4) json.update(keys_of_llama4(model));
  if (model.family == Family::qwen3_moe) {
    json.update({{"num_experts", experts.count},
                 {"moe_intermediate_size", experts.width},
                 {"norm_topk_prob", experts.normalizes},
                 {"decoder_sparse_step", 1},
                 {"mlp_only_layers", layers_marked(experts.layers.of(model.layers), 'D')}});
  }
  if (model.family == Family::gpt_oss) {
    json.update({{"num_local_experts", experts.count},
                 {"intermediate_size", experts.width},
                 {"swiglu_limit", experts.swiglu_limit},
                 {"sliding_window", model.local.span},
                 {"layer_types", by_layer(model, "sliding_attention", "full_attention")}});
  }
  return json;
}

Json keys_of_gemma3(const Architecture& model) {
  return {{"hidden_activation", "gelu_pytorch_tanh"},
          {"sliding_window", model.local.span},
          {"layer_types", by_layer(model, "sliding_attention", "full_attention")},
          {"rope_local_base_freq", model.local.theta},
          {"query_pre_attn_scalar", std::llround(model.score_divisor)},
          {"final_logit_softcapping", model.logit_cap > 0 ? Json(model.logit_cap) : Json()}};
}

Json config_of_gpt2(const Architecture& model) {
  return {{"architectures", {model.names().model_class}},
          {"model_type", model.names().model_type},
          {"n_embd", model.dim},
          {"n_layer", model.layers},
          {"n_head", model.heads},
          {"n_inner", model.hidden_dim},
          {"n_positions", model.longest_context},
          {"n_ctx", model.longest_context},
          {"vocab_size", model.vocab},
          {"layer_norm_epsilon", model.norm_eps},
          {"tie_word_embeddings", model.tied}};
}

}  // namespace

Json Architecture::config() const {
  if (family == Family::gpt2) return config_of_gpt2(*this);
  Json json{{"architectures", {names().model_class}},
            {"model_type", names().model_type},
            {"hidden_size", dim},
            {"num_hidden_layers", layers},
            {"num_attention_heads", heads},
            {"num_key_value_heads", kv_heads},
            {"head_dim", head_dim},
            {"intermediate_size", hidden_dim},
            {"vocab_size", vocab},
            {"hidden_act", "silu"},
            {"rms_norm_eps", norm_eps},
            {"tie_word_embeddings", tied},
            {"max_position_embeddings", longest_context},
            {"rope_theta", rope_theta}};
  if (scaling.is_yarn) {
    json["rope_scaling"] = {{"rope_type", "yarn"},           {"factor", scaling.factor},
                            {"beta_slow", scaling.low},      {"beta_fast", scaling.high},
                            {"truncate", scaling.truncates}, {kOriginalContext, scaling.context}};
    // llama.cpp works the usual gain out itself, and would multiply that by an attention_factor.
    const double growth = 0.1 * std::log(std::max(scaling.factor, 1.0));
    if (scaling.of_all_channels != 0 && growth > 0) {
      json["rope_scaling"]["mscale"] = (scaling.gain * (1 + scaling.of_all_channels * growth) - 1) / growth;
    } else if (std::abs(scaling.gain - (1 + growth)) > 1e-12) {
      json["rope_scaling"]["attention_factor"] = scaling.gain;
    }
  } else if (scaling.low == RotaryScaling::kSlowsAll) {
    json["rope_scaling"] = {{"rope_type", "linear"}, {"factor", scaling.factor}};
  } else if (scaling.factor != 1) {
    json["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", scaling.factor},
                            {"low_freq_factor", scaling.low},
                            {"high_freq_factor", scaling.high},
                            {kOriginalContext, scaling.context}};
  }
  if (scaling.of_all_channels != 0) json["rope_scaling"]["mscale_all_dim"] = scaling.of_all_channels;
  if (family == Family::mistral) json["sliding_window"] = local.span > 0 ? Json(local.span) : Json();
  if (family == Family::gemma3) {
    json.erase("hidden_act");
    json.update(keys_of_gemma3(*this));
  }
  if (is_mixture()) json.update(keys_of_mixture(*this));
  return json;
}

}  // namespace scoria::huggingface
