#include "services/gateway/api/sampling.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <random>

namespace larder::gateway::api {
namespace {

constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 256;
constexpr std::size_t kMaxStopTokens = 1024;
constexpr std::int64_t kMaxCount = std::int64_t{1} << 53;  // the largest that JSON keeps exact
constexpr float kMaxBias = 100;

std::vector<wire::TokenScore> read_logit_bias(const Field& field) {
  std::vector<wire::TokenScore> biases;
  if (!field || field.json()->empty()) return biases;
  for (const auto& [key, value] : field.object().json()->get_ref<const Json::object_t&>()) {
    wire::TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      field.refuse(fmt::format("has the key '{:.40}', which is not a token id", key));
    }
    const Field bias(&value, fmt::format("{}.{}", field.name(), id));
    biases.push_back({id, bias.number(-kMaxBias, kMaxBias).value_or(0)});
  }
  return biases;
}

std::uint64_t read_seed(const Field& field, std::optional<std::uint64_t> fallback) {
  if (!field && fallback) return *fallback;
  if (field && field.json()->is_number_unsigned()) return field.json()->get<std::uint64_t>();
  if (field && !field.json()->is_number_integer()) field.refuse("must be a 64-bit whole number");
  if (field && *field.json() != -1) return field.json()->get<std::int64_t>();
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

wire::Sampling read_sampling(const Field& body, const generation::Model& model) {
  const wire::Sampling& defaults = model.default_sampling;
  const std::uint32_t top_k = read_limit(body["top_k"]).value_or(defaults.top_k);
  return {.logit_bias = read_logit_bias(body["logit_bias"]),
          .repetition_penalty = either(body, "repetition_penalty", "repeat_penalty")
                                    .number(0.01, 100)
                                    .value_or(defaults.repetition_penalty),
          .presence_penalty =
              body["presence_penalty"].number(-2, 2).value_or(defaults.presence_penalty),
          .frequency_penalty =
              body["frequency_penalty"].number(-2, 2).value_or(defaults.frequency_penalty),
          .temperature = body["temperature"].number(0, 100).value_or(defaults.temperature),
          .top_k = top_k == UINT32_MAX ? 0 : top_k,
          .top_p = body["top_p"].number(0, 1).value_or(defaults.top_p),
          .min_p = body["min_p"].number(0, 1).value_or(defaults.min_p),
          .seed = read_seed(body["seed"], model.default_seed)};
}

kernels::Dials read_dials(const Field& body, const kernels::Dials& defaults) {
  const std::uint32_t top_k = read_limit(body["expert_top_k"]).value_or(defaults.top_k);
  return {.top_k = top_k == UINT32_MAX ? 0 : top_k,
          .top_p = body["expert_top_p"].number(0, 1).value_or(defaults.top_p),
          .stickiness = body["expert_stickiness"]
                            .number(0, kernels::Dials::kMostStickiness)
                            .value_or(defaults.stickiness)};
}

std::vector<std::string> read_stops(const Field& field) {
  if (field && !field.is_text() && !field.is_list()) field.refuse("must be a string or a list");
  const std::size_t count = field.is_text() ? 1 : field.list_size();
  if (count > kMaxStops) field.refuse(fmt::format("has more than {} strings", kMaxStops));
  std::vector<std::string> stops;
  for (std::size_t i = 0; i < count; ++i) {
    const Field stop = field.is_text() ? field : field.at(i);
    if (stops.emplace_back(stop.text().value_or("")).size() > kMaxStopBytes) {
      stop.refuse(fmt::format("is longer than {} bytes", kMaxStopBytes));
    }
  }
  return stops;
}

// A stop string that spells one control token is that token, which has no text in an answer.
std::vector<wire::TokenId> read_stop_tokens(const Field& field, std::span<const std::string> stops,
                                            const text::Tokenizer& tokenizer) {
  if (field.list_size() > kMaxStopTokens)
    field.refuse(fmt::format("has more than {} tokens", kMaxStopTokens));
  std::vector<wire::TokenId> tokens = field.token_ids();
  for (const std::string& stop : stops) {
    for (const wire::TokenId token : tokenizer.encode({stop}, text::AddSpecial::kNo)) {
      if (tokenizer.is_special(token) && tokenizer.bytes(token) == stop) tokens.push_back(token);
    }
  }
  return tokens;
}

}  // namespace

// An empty salt is refused, as by vLLM: its sender expects to be kept apart, and would not be.
wire::CacheSalt read_cache_salt(const Field& field, const base::Tenant& tenant) {
  if (field.text() == "") field.refuse("must not be empty");
  const base::Digest salt = base::cache_salt(tenant, field.text().value_or(""));
  return {salt[0], salt[1]};
}

Field either(const Field& body, std::string_view key, std::string_view other_key) {
  return body[body[key] ? key : other_key];
}

// Negative values mean "no limit" to llama.cpp and vLLM.
std::optional<std::uint32_t> read_limit(const Field& field) {
  const std::optional<std::int64_t> limit = field.integer(-1, kMaxCount);
  if (!limit) return std::nullopt;
  return *limit < 0 ? UINT32_MAX : std::min<std::int64_t>(*limit, UINT32_MAX);
}

generation::Request read_generation(const Call& call, const Field& stop) {
  const Field& body = call.body;
  generation::Request request{.stop = read_stops(stop),
                              .min_tokens = static_cast<std::uint32_t>(
                                  body["min_tokens"].integer(0, INT32_MAX).value_or(0)),
                              .ignore_eos = body["ignore_eos"].flag().value_or(false),
                              .sampling = read_sampling(body, call.model),
                              .cache_salt = read_cache_salt(body["cache_salt"], call.tenant),
                              .dials = read_dials(body, call.model.default_dials),
                              .reading = {.streamed = body["stream"].flag().value_or(false)}};
  request.stop_tokens =
      read_stop_tokens(body["stop_token_ids"], request.stop, call.model.tokenizer);
  return request;
}

}  // namespace larder::gateway::api
