// The inputs of a call to a model that embeds or reranks. They get their final form one at a time,
// since only compute knows the context, and a reranker's all repeat the query.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "services/gateway/generation/model.h"

namespace larder::gateway::generation {

class PooledInputs {
 public:
  using Tokens = std::vector<wire::TokenId>;

  // These throw a RequestError. `model` must outlive the result.
  // For texts to embed, each after `prompt`.
  static PooledInputs to_embed(const Model& model, std::string prompt);
  // For documents. Only a judge takes an instruction; without one, it has its usual.
  static PooledInputs to_rank(const Model& model, std::string_view query,
                              std::optional<std::string_view> instruction);
  void add_text(std::string_view text);
  // They get no prompt and no special tokens, and are never cut.
  void add_tokens(Tokens tokens);

  std::size_t size() const { return texts_.size(); }
  std::size_t held_bytes() const;

  // Throws a RequestError if compute would refuse one. Returns the tokens of all, once cut.
  std::size_t check(const wire::ComputeStatus& compute) const;
  // One that has been checked, with its special tokens, and cut to the context.
  wire::Generate message(std::size_t index, std::size_t context) const;

  std::string field;  // of the request, for errors
  bool may_cut = true;

 private:
  struct Text {
    Tokens tokens;
    bool is_final = false;
  };

  explicit PooledInputs(const Model& model) : model_(&model) {}

  Tokens encode(std::string text) const;
  text::Framed frame(std::span<const wire::TokenId> query,
                     std::span<const wire::TokenId> text) const;

  const Model* model_;
  std::string prompt_;
  std::uint32_t first_pooled_ = 0;
  Tokens query_;
  Tokens before_, between_, after_;  // a judge's words
  std::size_t frame_tokens_ = 0;
  std::vector<Text> texts_;
};

}  // namespace larder::gateway::generation
