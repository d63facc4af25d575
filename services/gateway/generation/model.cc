#include "services/gateway/generation/model.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "services/gateway/chat/built_in_templates.h"
#include "services/gateway/generation/infill.h"
#include "services/gateway/generation/request_error.h"
#include "services/gateway/generation/sampling_defaults.h"
#include "shared/base/log.h"
#include "shared/base/units.h"
#include "shared/checkpoint/generation_settings.h"
#include "shared/checkpoint/holder.h"
#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/template_sources.h"
#include "shared/text/pattern.h"

namespace larder::gateway::generation {
namespace {

constexpr std::uint64_t kMaxTextBytes = 8 * base::kMiB;
// Merging a word takes some 45 bytes for each of its own.
constexpr std::size_t kMaxWordBytes = 1'100'000;

// With the white space before it, which tokenizers attach to it.
std::size_t longest_word_bytes(std::string_view text) {
  std::size_t longest = 0;
  std::size_t length = 0;
  bool after_space = true;
  for (const char byte : text) {
    const bool space = byte == ' ' || byte == '\n';
    length = space && !after_space ? 1 : length + 1;
    longest = std::max(longest, length);
    after_space = space;
  }
  return longest;
}

chat::ChatTemplate compile_template(const std::string& path, std::string_view source,
                                    const chat::MediaMarkers& markers) {
  try {
    return chat::ChatTemplate(source, std::nullopt, markers);
  } catch (const chat::TemplateError& error) {
    base::fail("{}: {}", path, error.what());
  }
}

void note_template_source(Model& model, const checkpoint::Checkpoint& checkpoint) {
  const checkpoint::TemplateSources sources = checkpoint::read_template_sources(checkpoint);
  model.template_origin = sources.normal ? "the model's own" : "built in";
  model.template_source = sources.normal.value_or(
      std::string(chat::built_in_template(sources.architecture).value_or("")));
}

// The judge's prompt asks for these words, so a model that answers in others needs another.
void check_verdict(const Model& model) {
  const std::optional<families::Purpose::Verdict>& verdict = model.purpose.verdict;
  if (verdict && (model.tokenizer.bytes(static_cast<wire::TokenId>(verdict->yes)) != "yes" ||
                  model.tokenizer.bytes(static_cast<wire::TokenId>(verdict->no)) != "no")) {
    base::fail("{}: its tokens {} and {} are not \"yes\" and \"no\", as Qwen3-Reranker's are",
               model.path, verdict->yes, verdict->no);
  }
}

}  // namespace

const chat::OutputFormat& Model::format() const {
  static constexpr chat::OutputFormat kPlain;
  return chat_template ? chat_template->format() : kPlain;
}

bool Model::is_silent(wire::TokenId token) const {
  return tokenizer.is_special(token) && !format().has_marker(tokenizer.bytes(token));
}

void require_task(const Model& model, families::Task task) {
  struct Words {
    const char *does, *route;
  };
  // In the order of Task.
  constexpr std::array<Words, 3> kWords{{{"generate text", "/v1/chat/completions"},
                                         {"embed text", "/v1/embeddings"},
                                         {"rerank documents", "/v1/rerank"}}};
  if (model.purpose.task == task) return;
  const Words& own = kWords.at(static_cast<std::size_t>(model.purpose.task));
  throw RequestError(
      400,
      fmt::format("{} does not {}; it is a model to {}, at {}", model.name,
                  kWords.at(static_cast<std::size_t>(task)).does, own.does, own.route),
      "model");
}

wire::Vocabulary grammar_vocabulary(const Model& model) {
  wire::Vocabulary vocabulary{std::vector<std::string>(model.tokenizer.size())};
  for (wire::TokenId id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    if (std::ranges::count(model.stop_tokens, id) > 0) continue;
    vocabulary.tokens[id] =
        model.is_silent(id) ? std::string_view(&wire::kSilentByte, 1) : model.tokenizer.bytes(id);
  }
  return vocabulary;
}

Model load_model(const base::Instance& instance, const base::ModelSource& source,
                 const base::LoadOptions& load, const std::string& alias,
                 const base::RequestDefaults& defaults,
                 const std::optional<std::string>& template_text) {
  const auto checkpoint = checkpoint::open_held(instance, source, checkpoint::Vocabulary::kRead);
  const auto settings = checkpoint::read_generation_settings(checkpoint);
  Model model{.name = alias.empty() ? checkpoint.name : alias,
              .tokenizer = text::Tokenizer(checkpoint),
              .default_sampling = default_sampling(defaults, checkpoint, settings),
              .default_dials = defaults.dials(),
              .default_seed = defaults.seed,
              .default_max_tokens = defaults.max_tokens,
              .default_effort = defaults.reasoning_effort,
              .default_variables = defaults.chat_template_kwargs,
              .path = source.model,
              .purpose = families::purpose_of(checkpoint)};

  std::set<wire::TokenId> stops(settings.eos_ids.begin(), settings.eos_ids.end());
  for (const wire::TokenId id : model.tokenizer.end_of_generation()) stops.insert(id);
  model.stop_tokens.assign(stops.begin(), stops.end());
  model.infill = find_infill_tokens(model.tokenizer);
  model.senses = load_senses(checkpoint, load, model.tokenizer);
  if (model.purpose.task != families::Task::kGeneration) {
    check_verdict(model);
    model.why_no_chat = "this model does not generate text";
    return model;
  }

  if (!source.chat_template.empty()) {
    model.template_source = template_text
                                ? *template_text
                                : checkpoint::read_text(source.chat_template, kMaxTextBytes, {});
    if (model.template_source.find_first_not_of(" \t\r\n") == std::string::npos)
      base::fail("{}: the chat template is empty", source.chat_template);
    model.template_origin = source.chat_template;
    model.chat_template =
        compile_template(source.chat_template, model.template_source, model.senses.markers);
    return model;
  }
  try {
    note_template_source(model, checkpoint);
    model.chat_template = chat::find_chat_template(checkpoint, model.senses.markers);
    if (!model.chat_template) model.why_no_chat = "this model has no chat template";
  } catch (const base::Error& error) {
    model.why_no_chat = fmt::format("this model's chat template is unusable: {}", error.what());
    base::log_warning("{}", model.why_no_chat);
  }
  return model;
}

std::vector<wire::TokenId> tokenize(const Model& model, const text::MarkedText& text,
                                    text::AddSpecial add_special, text::Position position) {
  if (text.text.size() > kMaxTextBytes) {
    throw RequestError(413, "the prompt is larger than " + base::format_bytes(kMaxTextBytes));
  }
  if (longest_word_bytes(text.text) > kMaxWordBytes) {
    throw RequestError(413,
                       fmt::format("the text has a word of more than {} bytes", kMaxWordBytes));
  }
  try {
    auto ids = model.tokenizer.encode(text, add_special, position);
    ids.shrink_to_fit();  // they are kept, and charged by their number
    return ids;
  } catch (const text::Unsplittable& error) {
    throw RequestError(413, error.what());
  }
}

std::string detokenize(const Model& model, std::span<const wire::TokenId> ids) {
  std::uint64_t bytes = 0;
  for (const wire::TokenId id : ids) bytes += model.tokenizer.bytes(id).size();
  if (bytes > kMaxTextBytes) {
    throw RequestError(413, "the tokens' text is larger than " + base::format_bytes(kMaxTextBytes));
  }
  return model.tokenizer.decode(ids, text::Specials::kShow);
}

}  // namespace larder::gateway::generation
