#include "services/compute/spans.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "shared/base/hash.h"

namespace larder::compute {

// An image's tokens lie on its grid, and the text after it goes on from beyond its longer side.
void Spans::add(PromptSpan span, std::span<wire::TokenId> tokens) {
  const wire::Span& place = span.place;
  const base::Hash key = base::Hash().add(span.key[0]).add(span.key[1]);
  for (std::uint32_t i = 0; i < place.tokens; ++i)
    tokens[place.first + i] = ~static_cast<wire::TokenId>(base::Hash(key).add(i).value() >> 33U);
  auto& [listed, next] = axes_list;
  for (; listed.size() < place.first; ++next) listed.push_back({next, next, next});
  for (std::uint32_t i = 0; i < place.columns * place.rows; ++i)
    listed.push_back({next, next + i / place.columns, next + i % place.columns});
  next += std::max(place.columns, place.rows);
  all.push_back(std::move(span));
}

const PromptSpan* Spans::find(std::size_t position) const {
  const auto span = std::ranges::upper_bound(all, position, {}, &PromptSpan::end);
  return span != all.end() && span->place.first <= position ? &*span : nullptr;
}

PromptSpan* Spans::first_lacking(std::size_t position) {
  const auto span =
      std::find_if(std::ranges::upper_bound(all, position, {}, &PromptSpan::end), all.end(),
                   [](const PromptSpan& each) { return !each.embeddings; });
  return span != all.end() ? &*span : nullptr;
}

std::size_t Spans::ready_rows(std::size_t first, std::size_t rows) const {
  if (are_coming) return 0;
  for (auto span = std::ranges::upper_bound(all, first, {}, &PromptSpan::end);
       span != all.end() && span->place.first < first + rows; ++span) {
    if (!span->embeddings || (span->is_whole && span->end() > first + rows))
      return std::max<std::size_t>(span->place.first, first) - first;
  }
  return rows;
}

std::size_t Spans::least_rows(std::size_t first) const {
  const PromptSpan* span = find(first);
  return span != nullptr && span->is_whole ? span->end() - first : 0;
}

void Spans::fill_in(kernels::ops::StepRow& row) const {
  row.axes = axes();
  const PromptSpan* span = find(row.position);
  if (span == nullptr) return;
  assert(span->embeddings);
  const std::size_t width = span->embeddings->size() / span->place.tokens;
  row.token = span->token;
  row.later_in_span = span->is_whole ? span->end() - 1 - row.position : 0;
  row.embedding = span->embeddings->data() + (row.position - span->place.first) * width;
}

std::optional<std::string> refusal_of_spans(const wire::Generate& request) {
  std::uint64_t end = 0, in_spans = 0;
  for (const wire::Span& span : request.spans) {
    if (span.first < end || span.tokens == 0) return "the spans overlap, or one is empty";
    end = std::uint64_t{span.first} + span.tokens;
    if (end >= request.prompt_length) return "a prompt cannot end with an image or a sound";
    const std::span own = std::span(request.tokens).subspan(span.first, span.tokens);
    if (std::ranges::count(own, wire::kSpanToken) != span.tokens) return "a span has tokens";
    in_spans += span.tokens;
  }
  if (std::cmp_greater(std::ranges::count(request.tokens, wire::kSpanToken), in_spans))
    return "a token id is negative";
  return std::nullopt;
}

}  // namespace larder::compute
