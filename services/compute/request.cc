#include "services/compute/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace larder::compute {

Request::Request(wire::Peer from, wire::Generate message, std::size_t context)
    : peer(std::move(from)),
      generate(std::move(message)),
      token_limit(std::min(context, std::size_t{generate.prompt_length} + generate.max_tokens)),
      last_scored(std::max(1U, generate.first_scored) - 1),
      outcome{.id = generate.id} {
  sequence.salt =
      store::salt_with({generate.cache_salt.high, generate.cache_salt.low}, generate.dials);
}

bool Request::wants_row(std::size_t position) const {
  if (pooled) return pooled->wants(position);
  return position + 1 == generate.tokens.size() ? wants_token() : wants_score_at(position + 1);
}

// The same prompt again needs the state before its last token. The others lie between pages, so
// that they can be saved: after the first message and before the last, which is the answer's
// opening; where this prompt has left one that was held; and within a long prompt, which would else
// be lost whole with its last pages. Where scoring starts, other continuations will be scored too.
bool Request::wants_snapshot_at(std::size_t position) const {
  const std::size_t last = generate.prompt_length - 1;
  const auto is_below = [position](std::size_t mark) {
    return position == mark - mark % kernels::kPageKeys;
  };
  if (generate.score_prompt && position + 1 == generate.first_scored) return true;
  constexpr std::size_t kLongPrompt = 2048;
  if (last >= kLongPrompt && (is_below(last / 2) || is_below(last - last / 8))) return true;
  const std::vector<std::uint32_t>& boundaries = generate.boundaries;
  return position == last ||
         (position < last &&
          (is_below(sequence.branch) ||
           (boundaries.empty() ? is_below(last)
                               : is_below(boundaries.front()) || is_below(boundaries.back()))));
}

std::optional<std::string> refusal(const wire::Generate& request, std::size_t vocabulary,
                                   std::size_t context) {
  if (request.prompt_length == 0 || request.prompt_length > request.tokens.size()) {
    return "the prompt is empty";
  }
  if (request.tokens.size() > context) {
    return fmt::format("{} tokens do not fit the context of {}", request.tokens.size(), context);
  }
  const wire::Sampling& sampling = request.sampling;
  const auto unknown = [&](wire::TokenId token) {
    return std::cmp_greater_equal(token, vocabulary) || token < 0;
  };
  const auto is_stray = [&](wire::TokenId token) {
    return unknown(token) && (token != wire::kSpanToken || request.spans.empty());
  };
  if (std::ranges::any_of(request.tokens, is_stray) ||
      std::ranges::any_of(request.candidates, unknown) ||
      std::ranges::any_of(sampling.logit_bias, unknown, &wire::TokenScore::token)) {
    return fmt::format("a token id is outside the vocabulary of {}", vocabulary);
  }
  const auto finite = [](float number) { return std::isfinite(number); };
  const bool usable = std::ranges::all_of(sampling.logit_bias, finite, &wire::TokenScore::score) &&
                      finite(sampling.temperature + sampling.repetition_penalty +
                             sampling.presence_penalty + sampling.frequency_penalty) &&
                      sampling.temperature >= 0 && sampling.repetition_penalty > 0 &&
                      sampling.top_p >= 0 && sampling.top_p <= 1 && sampling.min_p <= 1 &&
                      request.top_logprobs <= wire::kMaxTopLogprobs;
  if (!usable) return "a sampling setting is out of range";
  const kernels::Dials& dials = request.dials;
  const auto is_within = [](float number, float most) { return number >= 0 && number <= most; };
  if (!is_within(dials.top_p, 1) || !is_within(dials.stickiness, kernels::Dials::kMostStickiness))
    return "expert-top-p or expert-stickiness is out of range";
  return refusal_of_spans(request);
}

}  // namespace larder::compute
