// The spans of one request's prompt: which of them have their embeddings, and what that means for
// its rows. A span holds its embeddings only until its rows are committed.
#pragma once

#include <memory>

#include "kernels/ops/frame.h"
#include "shared/base/digest.h"
#include "shared/wire/messages.h"

namespace larder::compute {

using Embeddings = std::shared_ptr<const std::vector<float>>;

struct PromptSpan {
  std::size_t end() const { return std::size_t{place.first} + place.tokens; }

  wire::Span place;
  base::Digest key{};       // of its embeddings: it covers the input and the tower
  std::uint32_t token = 0;  // the tower's stand-in
  bool is_whole = false;    // its rows see each other, so no step may end among them
  Embeddings embeddings;
  // Why these settings cannot compute it. That is no fault while its pages are cached.
  std::optional<std::string> obstacle;
};

struct Spans {
  // The span's key takes the place of its tokens, as negative numbers, 31 bits in each. So pages
  // are reused exactly where the same image stood.
  void add(PromptSpan span, std::span<wire::TokenId> tokens);

  // Null where the position has a token.
  const PromptSpan* find(std::size_t position) const;
  // The first from `position` on that lacks its embeddings, or null.
  PromptSpan* first_lacking(std::size_t position);
  // How many of `rows` positions from `first` one step may take.
  std::size_t ready_rows(std::size_t first, std::size_t rows) const;
  // The rest of the span that a step would begin with, if it must take that whole.
  std::size_t least_rows(std::size_t first) const;

  // For a row that has its position.
  void fill_in(kernels::ops::StepRow& row) const;
  const kernels::ops::AxesList* axes() const { return all.empty() ? nullptr : &axes_list; }

  std::vector<PromptSpan> all;  // ascending
  bool are_coming = false;      // more will soon have their embeddings, so its rows had better wait
  std::uint64_t last_turn = 0;  // at the encoder
  kernels::ops::AxesList axes_list;
};

// Why the request's spans and tokens do not go together, if they do not.
std::optional<std::string> refusal_of_spans(const wire::Generate& request);

}  // namespace larder::compute
