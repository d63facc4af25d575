#include "services/gateway/api/ollama/catalog.h"

#include <fmt/chrono.h>

#include <array>
#include <nlohmann/json.hpp>

#include "services/gateway/chat/built_in_templates.h"
#include "shared/base/json.h"
#include "shared/base/version.h"
#include "shared/checkpoint/template_sources.h"

namespace larder::gateway::ollama {
namespace {

using roster::Card;

// Clients tell from Ollama's release which fields they may use. These routes follow this one.
constexpr std::string_view kOllamaRelease = "0.24.0";
// No timer unloads a model. Ollama's CLI shows such a date as "Forever".
constexpr std::string_view kNever = "2200-01-01T00:00:00Z";

std::string modified_at(const Card& card) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(card.modified_s)));
}

std::string parameter_size(std::uint64_t count) {
  const auto number = static_cast<double>(count);
  return number >= 1e9   ? fmt::format("{:.1f}B", number / 1e9)
         : number >= 1e6 ? fmt::format("{:.0f}M", number / 1e6)
                         : fmt::format("{:.0f}K", number / 1e3);
}

base::Json details(const Card& card) {
  return {{"parent_model", ""},
          {"format", card.format},
          {"family", card.family},
          {"families", base::Json::array({card.family})},
          {"parameter_size", parameter_size(card.parameters)},
          {"quantization_level", card.weight_type}};
}

base::Json summary(const Card& card) {
  return {{"name", card.name},
          {"model", card.name},
          {"digest", fmt::format("{:016x}", card.fingerprint)},
          {"details", details(card)}};
}

std::string read_template(const Card& card) try {
  const checkpoint::TemplateSources sources =
      checkpoint::read_template_sources(checkpoint::open(card.path));
  return sources.normal.value_or(
      std::string(chat::built_in_template(sources.architecture).value_or("")));
} catch (const base::Error& error) {
  throw generation::RequestError(500, fmt::format("cannot read {}: {}", card.name, error.what()));
}

base::Json capabilities(const Card& card, std::string_view chat_template, bool fills_in) {
  if (card.task == families::Task::kEmbedding) return base::Json::array({"embedding"});
  base::Json words = base::Json::array();
  if (card.task != families::Task::kGeneration) return words;
  const chat::OutputFormat format =
      chat_template.empty() ? chat::OutputFormat() : chat::format_for_template(chat_template);
  for (const auto& [word, holds] : {std::pair{"completion", true},
                                    {"tools", format.calls != chat::OutputFormat::Calls::kNone},
                                    {"thinking", !format.think_open.empty()},
                                    {"insert", fills_in},
                                    {"vision", card.sees},
                                    {"audio", card.hears}}) {
    if (holds) words.push_back(word);
  }
  return words;
}

}  // namespace

std::string list_models(const roster::Roster& roster) {
  base::Json models = base::Json::array();
  for (const roster::Entry& entry : roster) {
    base::Json& model = models.emplace_back(summary(entry.card));
    model["modified_at"] = modified_at(entry.card);
    model["size"] = entry.card.bytes;
  }
  return base::dump_json(base::Json::object({{"models", std::move(models)}}));
}

std::string list_loaded(const roster::Roster& roster) {
  base::Json models = base::Json::array();
  for (const roster::Entry& entry : roster) {
    if (!entry.residence) continue;
    base::Json& model = models.emplace_back(summary(entry.card));
    model["size"] = entry.residence->memory_bytes;
    model["size_vram"] = 0;
    model["expires_at"] = kNever;
    model["context_length"] = entry.residence->context;
  }
  return base::dump_json(base::Json::object({{"models", std::move(models)}}));
}

std::string describe_version(const roster::Roster& /*roster*/) {
  return base::dump_json({{"version", kOllamaRelease}, {"larder", base::version()}});
}

// Clients fit their prompts to `context_length`, so it is what is served, once that is known.
std::string show_model(const roster::Entry& entry, const generation::Model* loaded) {
  const Card& card = entry.card;
  const std::string chat_template =
      loaded != nullptr ? loaded->template_source : read_template(card);
  const std::uint32_t served = entry.residence ? entry.residence->context : 0;
  return base::dump_json(
      {{"modelfile", ""},
       {"parameters", ""},
       {"template", chat_template},
       {"details", details(card)},
       {"model_info",
        {{"general.architecture", card.family},
         {"general.basename", card.name},
         {"general.parameter_count", card.parameters},
         {card.family + ".context_length", served > 0 ? served : card.max_context},
         {card.family + ".embedding_length", card.hidden}}},
       {"capabilities", capabilities(card, chat_template, loaded != nullptr && loaded->infill)},
       {"modified_at", modified_at(card)}});
}

std::optional<generation::RequestError> refusal_of(std::string_view path) {
  constexpr std::string_view kImport = "it serves a GGUF or a folder as it is: larder serve FILE";
  constexpr auto kAdvice = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"/api/pull", "download the model on the server: larder pull ORG/REPO"},
       {"/api/delete", "remove the model on the server: larder rm MODEL"},
       {"/api/push", "it uploads nothing"},
       {"/api/copy", "name the model on the server: larder serve MODEL --alias NAME"},
       {"/api/create", kImport},
       {"/api/blobs", kImport}});
  for (const auto& [route, advice] : kAdvice) {
    if (path.starts_with(route))
      return generation::RequestError(501,
                                      fmt::format("Larder does not serve {}; {}", route, advice));
  }
  return std::nullopt;
}

}  // namespace larder::gateway::ollama
