#include "services/gateway/generation/model_summary.h"

#include <fmt/format.h>

#include "shared/base/log_text.h"

namespace larder::gateway::generation {

std::string describe_template(const Model& model) {
  constexpr std::size_t kMostPathBytes = 256;
  if (model.purpose.task == families::Task::kEmbedding) return "it embeds, at /v1/embeddings";
  if (model.purpose.task == families::Task::kReranking) return "it reranks, at /v1/rerank";
  if (!model.chat_template)
    return "chat template: none, so it only completes text; tool format: none";
  return fmt::format("chat template: {}; tool format: {}",
                     base::loggable(model.template_origin, kMostPathBytes), model.format().name);
}

std::string describe_input(const Model& model) {
  constexpr std::size_t kMostReasonBytes = 1024;
  const Senses& senses = model.senses;
  return fmt::format("input: text{}{}", senses.hearing ? ", sound" : "",
                     senses.sight
                         ? ", images"
                         : "; no images, because " +
                               base::loggable(senses.why_not[chat::kImage], kMostReasonBytes));
}

std::string describe_sampling(const Model& model) {
  const wire::Sampling& sampling = model.default_sampling;
  std::string text = fmt::format(
      "sampling defaults: temperature {}, top-k {}, top-p {}, min-p {}, repetition-penalty {}",
      sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
      sampling.repetition_penalty);
  if (sampling.presence_penalty != 0)
    text += fmt::format(", presence-penalty {}", sampling.presence_penalty);
  if (sampling.frequency_penalty != 0)
    text += fmt::format(", frequency-penalty {}", sampling.frequency_penalty);
  if (model.default_seed) text += fmt::format(", seed {}", *model.default_seed);
  if (model.default_max_tokens) text += fmt::format(", max-tokens {}", *model.default_max_tokens);
  if (!model.default_effort.empty())
    text += ", reasoning-effort " + base::loggable(model.default_effort);
  return text;
}

}  // namespace larder::gateway::generation
