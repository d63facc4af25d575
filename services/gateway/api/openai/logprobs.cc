#include "services/gateway/api/openai/logprobs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

namespace larder::gateway::openai {
namespace {

using generation::Token;

// The shortest decimal that reads back as the same float. JSON has no infinity, and -9999 is
// OpenAI's word for it.
std::string number(float logprob) {
  return fmt::format("{}", std::isfinite(logprob) ? logprob : -9999.0F);
}

std::span<const unsigned char> unsigned_bytes(std::string_view text) {
  return {reinterpret_cast<const unsigned char*>(text.data()), text.size()};
}

// A part of a character is spelt "bytes:\xe2\x82", so that two such tokens stay apart.
std::string token_name(const text::Tokenizer& tokenizer, wire::TokenId id) {
  const std::string_view bytes = tokenizer.bytes(id);
  text::TextDecoder decoder(tokenizer, text::Specials::kShow, text::Position::kContinuation);
  if (decoder.push(id) == bytes) return api::quote(bytes);
  return fmt::format(R"("bytes:\\x{:02x}")", fmt::join(unsigned_bytes(bytes), R"(\\x)"));
}

std::span<const wire::TokenScore> alternatives_of(const Token& token, const Scores& scores) {
  return std::span(token.top).first(std::min(token.top.size(), scores.alternatives));
}

// The chosen token is always among them.
std::string text_alternatives(const Token& token, const Scores& scores) {
  if (!token.logprob) return "null";
  std::set<std::string> names;
  std::vector<std::string> members;
  const auto add = [&](const wire::TokenScore& score) {
    const auto [name, is_new] = names.insert(token_name(scores.tokenizer, score.token));
    if (is_new) members.push_back(*name + ":" + number(score.score));
  };
  std::ranges::for_each(alternatives_of(token, scores), add);
  add({token.id, *token.logprob});
  return fmt::format("{{{}}}", fmt::join(members, ","));
}

// llama.cpp's entries are a chat's, with the tokens' ids.
void add_entries(api::Document& document, const Scores& scores, bool with_ids) {
  const auto members = [&tokenizer = scores.tokenizer, with_ids](const wire::TokenScore& score) {
    return fmt::format(R"({}"token":{},"logprob":{},"bytes":[{}])",
                       with_ids ? fmt::format(R"("id":{},)", score.token) : "",
                       token_name(tokenizer, score.token), number(score.score),
                       fmt::join(unsigned_bytes(tokenizer.bytes(score.token)), ","));
  };
  document.list(scores.tokens.size(), [scores, members](std::size_t i) {
    const Token& token = scores.tokens[i];
    std::vector<std::string> top;
    top.reserve(scores.alternatives);
    for (const auto& score : alternatives_of(token, scores))
      top.push_back("{" + members(score) + "}");
    return fmt::format(R"({{{},"top_logprobs":[{}]}})", members({token.id, *token.logprob}),
                       fmt::join(top, ","));
  });
}

// By token id. The prompt's own token comes first.
std::string prompt_entry(const Token& token, const Scores& scores) {
  if (!token.logprob) return "null";
  const auto member = [&](const wire::TokenScore& score, std::size_t rank) {
    return fmt::format(R"("{}":{{"logprob":{},"rank":{},"decoded_token":{}}})", score.token,
                       number(score.score), rank, token_name(scores.tokenizer, score.token));
  };
  std::string entry = "{" + member({token.id, *token.logprob}, token.rank);
  std::size_t rank = 0;
  for (const wire::TokenScore& score : alternatives_of(token, scores)) {
    ++rank;
    if (score.token != token.id) entry.append(",").append(member(score, rank));
  }
  return entry + "}";
}

}  // namespace

void add_text_logprobs(api::Document& document, const Scores& scores) {
  const auto column = [&](const char* opening, const auto& cell) {
    document.text(opening).list(
        scores.tokens.size(),
        [tokens = scores.tokens, cell](std::size_t i) { return cell(tokens[i]); });
  };
  column(R"({"tokens":)",
         [scores](const Token& token) { return token_name(scores.tokenizer, token.id); });
  column(R"(,"token_logprobs":)",
         [](const Token& token) { return token.logprob ? number(*token.logprob) : "null"; });
  column(R"(,"top_logprobs":)",
         [scores](const Token& token) { return text_alternatives(token, scores); });
  column(R"(,"text_offset":)", [](const Token& token) { return std::to_string(token.offset); });
  document.text("}");
}

void add_chat_logprobs(api::Document& document, const Scores& scores) {
  add_entries(document.text(R"({"content":)"), scores, false);
  document.text(R"(,"refusal":null})");
}

void add_probabilities(api::Document& document, const Scores& scores) {
  add_entries(document, scores, true);
}

void add_prompt_logprobs(api::Document& document, const Scores& scores) {
  document.list(1 + scores.tokens.size(), [scores](std::size_t i) {
    return i == 0 ? "null" : prompt_entry(scores.tokens[i - 1], scores);
  });
}

}  // namespace larder::gateway::openai
