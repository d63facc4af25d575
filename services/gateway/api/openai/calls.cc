#include "services/gateway/api/openai/calls.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

namespace larder::gateway::openai {
namespace {

using api::quote;
using generation::Piece;

// The members of a call, or of a later delta of one, up to the value that holds its text.
std::string opening(const Piece* call, bool is_custom, const CallForm& form) {
  const std::string inner =
      fmt::format(R"({}"{}":)", call != nullptr ? R"("name":)" + quote(call->text) + "," : "",
                  is_custom ? "input" : "arguments");
  if (form.is_legacy) return R"("function_call":{)" + inner;
  const char* type = is_custom ? "custom" : "function";
  return fmt::format(
      R"({}"{}":{{{})",
      call != nullptr ? fmt::format(R"("id":{},"type":"{}",)", quote(call->id), type) : "", type,
      inner);
}

}  // namespace

std::size_t CallForm::held_bytes() const {
  constexpr std::size_t kNodeBytes = 96;
  std::size_t bytes = 0;
  for (const std::string& name : custom_tools) bytes += kNodeBytes + name.size();
  return bytes;
}

void add_calls(api::Document& document, const generation::Pieces& pieces, const CallForm& form) {
  bool has_calls = false;
  for (const api::Block& block : api::blocks_of(pieces)) {
    if (block.first.kind != Piece::Kind::kCall) continue;
    const char* before = std::exchange(has_calls, true) ? ",{" : R"(,"tool_calls":[{)";
    const bool is_custom = form.custom_tools.contains(block.first.text);
    document.text((form.is_legacy ? "," : before) + opening(&block.first, is_custom, form))
        .string(block.body.size(),
                [body = block.body, is_custom, input = api::CustomInput()](std::size_t i) mutable {
                  return is_custom ? input.push(body[i].text) : body[i].text;
                })
        .text(form.is_legacy ? "}" : "}}");
  }
  if (has_calls && !form.is_legacy) document.text("]");
}

std::string CallStream::push(const chat::Pieces& pieces, const CallForm& form) {
  std::vector<std::string> deltas;  // each up to the end of its text
  for (const Piece& piece : pieces) {
    const bool begins = piece.kind == Piece::Kind::kCall;
    if (!begins && piece.kind != Piece::Kind::kArguments) continue;
    if (begins) {
      ++calls_;
      input_.reset();
      if (form.custom_tools.contains(piece.text)) input_.emplace();
    }
    if (begins || deltas.empty()) {
      deltas.push_back((form.is_legacy ? "" : fmt::format(R"({{"index":{},)", calls_ - 1)) +
                       opening(begins ? &piece : nullptr, input_.has_value(), form) + '"');
    }
    if (!begins) deltas.back() += api::escape(input_ ? input_->push(piece.text) : piece.text);
  }
  if (deltas.empty()) return {};
  if (form.is_legacy) return deltas.front() + R"("})";
  return fmt::format(R"("tool_calls":[{}"}}}}])", fmt::join(deltas, R"("}},)"));
}

}  // namespace larder::gateway::openai
