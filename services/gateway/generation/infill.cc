#include "services/gateway/generation/infill.h"

#include <algorithm>

namespace larder::gateway::generation {
namespace {

// The first of these spellings that is a token, and that a client's text cannot become.
std::optional<wire::TokenId> find_control_token(const text::Tokenizer& tokenizer,
                                                std::initializer_list<const char*> spellings) {
  for (const std::string spelling : spellings) {
    const auto as_text =
        tokenizer.encode({spelling, {{0, spelling.size()}}}, text::AddSpecial::kNo);
    for (const wire::TokenId token : tokenizer.encode({spelling}, text::AddSpecial::kNo)) {
      if (tokenizer.bytes(token) == spelling && std::ranges::count(as_text, token) == 0)
        return token;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<InfillTokens> find_infill_tokens(const text::Tokenizer& tokenizer) {
  const auto find = [&](std::initializer_list<const char*> spellings) {
    return find_control_token(tokenizer, spellings);
  };
  // As Qwen, Granite, SantaCoder, DeepSeek and GLM spell them.
  const auto prefix = find(
      {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<|code_prefix|>"});
  const auto suffix =
      find({"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<|code_suffix|>"});
  const auto middle =
      find({"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<|code_middle|>"});
  if (!prefix || !suffix || !middle) return std::nullopt;
  InfillTokens tokens{*prefix, *suffix, *middle, find({"<|repo_name|>", "<reponame>"}),
                      find({"<|file_sep|>"})};
  for (const std::optional<wire::TokenId> end :
       {prefix, tokens.repository, tokens.file, find({"<|fim_pad|>", "<fim_pad>", "<fim-pad>"})}) {
    if (end) tokens.ends.push_back(*end);
  }
  return tokens;
}

// Other files come first, in the layout of Qwen2.5-Coder's report and with llama.cpp's names.
std::vector<wire::TokenId> infill_prompt(const Model& model, const InfillTokens& tokens,
                                         const Infill& infill) {
  text::MarkedText prompt;
  const auto add_text = [&](std::string_view text) {
    if (text.empty()) return;
    prompt.from_request.push_back({prompt.text.size(), prompt.text.size() + text.size()});
    prompt.text += text;
  };
  const auto add_part = [&](wire::TokenId token, std::string_view text) {
    prompt.text += model.tokenizer.bytes(token);
    add_text(text);
  };
  if (!infill.other_files.empty()) {
    if (tokens.repository) add_part(*tokens.repository, "myproject\n");
    for (const Infill::File& file : infill.other_files) {
      if (tokens.file) add_part(*tokens.file, file.name);
      prompt.text += tokens.file ? "\n" : "\n\n--- snippet ---\n\n";
      add_text(file.text);
    }
    if (tokens.file) add_part(*tokens.file, "filename\n");
  }
  add_part(tokens.prefix, infill.prefix);
  add_part(tokens.suffix, infill.suffix);
  add_part(tokens.middle, "");
  return tokenize(model, prompt, text::AddSpecial::kYes);
}

}  // namespace larder::gateway::generation
