// A turn's form depends only on the turns before it, so a conversation that grows keeps its prompt.
#include <cassert>
#include <utility>

#include "services/gateway/chat/tool_text.h"
#include "services/gateway/chat/turns.h"

namespace larder::gateway::chat {
namespace {

using jinja::Origin;
using jinja::Text;
using Role = Turn::Role;

// The tags are no control tokens, whatever the vocabulary has.
Text inside_tags(std::string_view tag, const Text& text) {
  Text tagged(fmt::format("<{}>\n", tag), Origin::kRequest);
  tagged.append(text).append(fmt::format("\n</{}>", tag), Origin::kRequest);
  return tagged;
}

// Whether more than system messages and a greeting come before the user speaks, if ever.
bool goes_without_user(const std::vector<Turn>& turns) {
  auto turn = turns.begin();
  while (turn != turns.end() && turn->role == Role::kSystem) ++turn;
  while (turn != turns.end() && turn->role == Role::kAssistant) ++turn;
  return turn == turns.end() || turn->role != Role::kUser;
}

class Fitter {
 public:
  explicit Fitter(const Variant& variant) : can_(variant.can), format_(variant.format) {}

  std::vector<Turn> fit(std::vector<Turn> turns) && {
    owes_user_ = !can_.no_user && goes_without_user(turns);
    for (auto next = turns.begin(); next != turns.end();) {
      Turn turn = std::move(*next++);
      if (turn.role == Role::kSystem) {
        add_system(std::move(turn));
      } else if (turn.role == Role::kUser) {
        add_user(std::move(turn), false);
      } else if (turn.role == Role::kTool) {
        add_result(std::move(turn));
      } else if (can_.several_calls || turn.calls.size() < 2) {
        add_answer(std::move(turn));
      } else {
        for (ToolCall& call : std::exchange(turn.calls, {})) {
          turn.calls.push_back(std::move(call));
          add_answer(std::exchange(turn, {.role = Role::kAssistant}));
          if (next != turns.end()) add_result(std::move(*next++));
        }
      }
    }
    if (owes_user_) add_user({}, false);
    return std::move(fitted_);
  }

 private:
  bool follows(Role role) const { return !fitted_.empty() && fitted_.back().role == role; }

  void push(Turn turn) {
    has_begun_ = has_begun_ || turn.role != Role::kSystem;
    takes_more_ = false;
    fitted_.push_back(std::move(turn));
  }

  void add_system(Turn turn) {
    if (can_.system && (fitted_.empty() || can_.late_system)) return push(std::move(turn));
    if (follows(Role::kSystem)) return join(fitted_.back().text, turn.text);
    if (turn.text.empty()) return;
    add_note(joins_result() ? inside_tags("system", turn.text) : std::move(turn.text));
  }

  bool joins_result() const { return follows(Role::kTool) && !can_.user_in_loop; }

  // A text for which the template has no role.
  void add_note(Text text) {
    if (joins_result()) return join(fitted_.back().text, text);
    add_user({.text = std::move(text)}, true);
  }

  void add_user(Turn turn, bool is_note) {
    owes_user_ = false;
    if (follows(Role::kUser) && (is_note || takes_more_ || !can_.two_users)) {
      join(fitted_.back().text, turn.text);
    } else {
      if (follows(Role::kTool) && !can_.user_after_result) push({.role = Role::kAssistant});
      push(std::move(turn));
    }
    takes_more_ = is_note;
  }

  void add_result(Turn turn) {
    if (!can_.results || (!turn.answers_call && !can_.lone_results)) {
      assert(turn.loaded_tools.empty());
      return add_note(inside_tags("tool_response", turn.text));
    }
    if (owes_user_) add_user({}, false);
    push(std::move(turn));
  }

  void add_answer(Turn turn) {
    if (owes_user_ || (!has_begun_ && !can_.answer_first)) add_user({}, false);
    if (can_.calls == Abilities::Calls::kNever && !turn.calls.empty()) {
      append_calls(format_, std::exchange(turn.calls, {}), turn.text);
    }
    if (follows(Role::kAssistant) && !can_.two_answers && fitted_.back().calls.empty()) {
      Turn& last = fitted_.back();
      if (turn.reasoning)
        join(last.reasoning ? *last.reasoning : last.reasoning.emplace(), *turn.reasoning);
      join(last.text, turn.text);
      last.calls = std::move(turn.calls);
      return;
    }
    if (can_.call_text == Abilities::CallText::kOwnTurn && !turn.calls.empty() &&
        !turn.text.empty()) {
      Turn calling{.role = Role::kAssistant, .calls = std::exchange(turn.calls, {})};
      push(std::exchange(turn, std::move(calling)));
    }
    push(std::move(turn));
  }

  const Abilities& can_;
  const OutputFormat& format_;
  std::vector<Turn> fitted_;
  bool has_begun_ = false;   // there is more than system messages
  bool owes_user_ = false;   // a turn of the user's must come before the assistant's
  bool takes_more_ = false;  // the last turn ends in a note, which the user's next text joins
};

}  // namespace

std::vector<Turn> fit_turns(const Variant& variant, std::vector<Turn> turns) {
  return Fitter(variant).fit(std::move(turns));
}

}  // namespace larder::gateway::chat
