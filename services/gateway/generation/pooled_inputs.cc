#include "services/gateway/generation/pooled_inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>

#include "services/gateway/generation/request_error.h"
#include "shared/text/unicode.h"

namespace larder::gateway::generation {
namespace {

using families::Task;

// Qwen3-Reranker was trained on these words.
constexpr std::string_view kJudgesOpening =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n";
constexpr std::string_view kJudgesClosing =
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
constexpr std::string_view kUsualInstruction =
    "Given a web search query, retrieve relevant passages that answer the query";

// As the `tokenizers` library cuts a pair: the longer text gives way, until each has half the room.
std::pair<std::size_t, std::size_t> longest_first(std::size_t first, std::size_t second,
                                                  std::size_t room) {
  if (first + second <= room) return {first, second};
  const std::size_t shorter = std::min({first, second, room / 2});
  return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
}

}  // namespace

PooledInputs PooledInputs::to_embed(const Model& model, std::string prompt) {
  require_task(model, Task::kEmbedding);
  PooledInputs inputs(model);
  inputs.frame_tokens_ = inputs.frame({}, {}).ids.size();
  if (!model.purpose.pools_prompt && !prompt.empty()) {
    const Tokens alone = inputs.frame({}, inputs.encode(prompt)).ids;
    const bool is_closed = !alone.empty() && model.tokenizer.is_special(alone.back());
    inputs.first_pooled_ = alone.size() - (is_closed ? 1 : 0);
  }
  inputs.prompt_ = std::move(prompt);
  return inputs;
}

PooledInputs PooledInputs::to_rank(const Model& model, std::string_view query,
                                   std::optional<std::string_view> instruction) {
  require_task(model, Task::kReranking);
  PooledInputs inputs(model);
  const std::string& declared = model.purpose.default_prompt;
  if (model.purpose.is_judge) {
    const auto own = [&model](std::string_view words) {
      return tokenize(model, {std::string(words)}, text::AddSpecial::kNo);
    };
    inputs.before_ = own(kJudgesOpening);
    inputs.between_ = own("<Document>:");
    inputs.after_ = own(kJudgesClosing);
    inputs.prompt_ = " ";
    inputs.query_ = inputs.encode(
        fmt::format("<Instruct>: {}\n<Query>: {}\n",
                    instruction.value_or(declared.empty() ? kUsualInstruction : declared), query));
  } else if (instruction) {
    throw RequestError(400, "this reranker takes no 'instruction'", "instruction");
  } else {
    inputs.query_ = inputs.encode(declared + std::string(query));
  }
  inputs.frame_tokens_ = inputs.frame({}, {}).ids.size();
  return inputs;
}

// A special token in a text counts as one, as in sentence-transformers; but not in a judge's
// prompt, where a document could end the turn and give its own verdict.
PooledInputs::Tokens PooledInputs::encode(std::string text) const {
  const families::Purpose& purpose = model_->purpose;
  text::MarkedText marked{purpose.lowers_case ? text::to_lowercase(text) : std::move(text)};
  if (purpose.is_judge && !marked.text.empty()) marked.from_request = {{0, marked.text.size()}};
  return tokenize(*model_, marked, text::AddSpecial::kNo);
}

text::Framed PooledInputs::frame(std::span<const wire::TokenId> query,
                                 std::span<const wire::TokenId> text) const {
  if (model_->purpose.task == Task::kEmbedding) return model_->tokenizer.frame(text);
  if (!model_->purpose.is_judge) return model_->tokenizer.frame(query, text);
  text::Framed framed{before_};
  for (const std::span<const wire::TokenId> part : {query, {between_}, text, {after_}})
    framed.ids.insert(framed.ids.end(), part.begin(), part.end());
  return framed;
}

void PooledInputs::add_text(std::string_view text) {
  texts_.push_back({encode(prompt_ + std::string(text))});
}

void PooledInputs::add_tokens(Tokens tokens) {
  assert(model_->purpose.task == Task::kEmbedding);
  texts_.push_back({std::move(tokens), true});
}

std::size_t PooledInputs::held_bytes() const {
  std::size_t tokens = query_.size();
  for (const Text& text : texts_) tokens += text.tokens.capacity();
  return tokens * sizeof(wire::TokenId) + texts_.capacity() * sizeof(Text);
}

std::size_t PooledInputs::check(const wire::ComputeStatus& compute) const {
  std::size_t total = 0;
  for (std::size_t i = 0; i < texts_.size(); ++i) {
    const auto& [tokens, is_final] = texts_[i];
    const auto refuse = [&](const std::string& problem, const char* code = "") {
      throw RequestError(400, fmt::format("'{}[{}]' {}", field, i, problem), field, code);
    };
    const std::size_t count = tokens.size() + (is_final ? 0 : frame_tokens_ + query_.size());
    if (count == 0) refuse("has no tokens");
    if (count > compute.context && (is_final || !may_cut || frame_tokens_ >= compute.context)) {
      refuse(fmt::format("has {} tokens. This model's maximum context length is {} tokens", count,
                         compute.context),
             "context_length_exceeded");
    }
    for (const wire::TokenId id : tokens) {
      if (static_cast<std::uint32_t>(id) < compute.vocabulary) continue;
      refuse(fmt::format(
          "has the token {}, outside the model's vocabulary of {}; send text in place of another "
          "tokenizer's ids",
          id, compute.vocabulary));
    }
    total += std::min<std::size_t>(count, compute.context);
  }
  return total;
}

wire::Generate PooledInputs::message(std::size_t index, std::size_t context) const {
  const auto& [tokens, is_final] = texts_.at(index);
  wire::Generate generate{.pools = true};
  if (is_final) {
    generate.tokens = tokens;
  } else {
    assert(frame_tokens_ <= context);
    const auto [query, text] = longest_first(query_.size(), tokens.size(), context - frame_tokens_);
    auto [ids, types] = frame(std::span(query_).first(query), std::span(tokens).first(text));
    if (const auto second = std::ranges::find(types, 1U); second != types.end())
      generate.second_segment = second - types.begin();
    generate.tokens = std::move(ids);
    generate.first_pooled = first_pooled_;
  }
  generate.prompt_length = generate.tokens.size();
  return generate;
}

}  // namespace larder::gateway::generation
