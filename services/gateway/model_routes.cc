#include "services/gateway/model_routes.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "services/gateway/api/document.h"
#include "services/gateway/generation/request_error.h"

namespace larder::gateway {
namespace {

using api::quote;

std::string text_or(const std::optional<text::NamedToken>& token, const char* absent) {
  return token ? quote(token->text) : absent;
}

// -1 is llama.cpp's word for a seed that is drawn, and for no limit.
std::string describe_defaults(const generation::Model& model) {
  const wire::Sampling& sampling = model.default_sampling;
  const auto or_none = [](const auto& number) { return number ? std::to_string(*number) : "-1"; };
  return fmt::format(
      R"({{"temperature":{},"top_k":{},"top_p":{},"min_p":{},"repeat_penalty":{},)"
      R"("presence_penalty":{},"frequency_penalty":{},"seed":{},"max_tokens":{},"n_predict":{}}})",
      sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
      sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty,
      or_none(model.default_seed), or_none(model.default_max_tokens),
      or_none(model.default_max_tokens));
}

}  // namespace

std::string describe_model(const roster::Entry& entry) {
  const auto& [card, residence] = entry;
  const bool is_loaded = residence && residence->is_ready;
  return fmt::format(
      R"({{"id":{0},"object":"model","created":{1},"owned_by":"larder","type":"model",)"
      R"("lifecycle":"active","display_name":{0},"created_at":"{2:%FT%TZ}","max_model_len":{3},)"
      R"("modalities":{{"vision":{4},"audio":{5}}},"task":"{6}","loaded":{7}}})",
      quote(card.name), card.modified_s, fmt::gmtime(card.modified_s),
      is_loaded ? std::to_string(residence->context) : "null", card.sees, card.hears,
      roster::name_of(card.task), is_loaded);
}

std::string list_models(const roster::Roster& roster) {
  std::vector<std::string> entries;
  std::ranges::transform(roster, std::back_inserter(entries), describe_model);
  return fmt::format(R"({{"object":"list","data":[{}],"has_more":false}})",
                     fmt::join(entries, ","));
}

std::string describe_properties(const generation::Model& model,
                                const std::optional<wire::ComputeStatus>& compute) {
  if (!compute) throw generation::RequestError(503, "the model is not ready; see /status");
  const text::NamedTokens& named = model.tokenizer.named();
  return fmt::format(
      R"({{"default_generation_settings":{{"params":{},"n_ctx":{}}},"total_slots":{},)"
      R"("model_alias":{},"model_path":{},"modalities":{},)"
      R"("chat_template":{},"bos_token":{},"eos_token":{}}})",
      describe_defaults(model), compute->context, compute->parallel, quote(model.name),
      quote(model.path), model.senses.json(), quote(model.template_source),
      text_or(named.bos, R"("")"), text_or(named.eos, R"("")"));
}

std::string describe_tokenizer(const generation::Model& model) {
  const text::NamedTokens& named = model.tokenizer.named();
  return fmt::format(
      R"({{"bos_token":{},"eos_token":{},"pad_token":{},"unk_token":{},"chat_template":{}}})",
      text_or(named.bos, "null"), text_or(named.eos, "null"), text_or(named.pad, "null"),
      text_or(named.unk, "null"),
      model.template_source.empty() ? "null" : quote(model.template_source));
}

}  // namespace larder::gateway
