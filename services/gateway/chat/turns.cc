#include "services/gateway/chat/turns.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "services/gateway/chat/jinja/json.h"
#include "services/gateway/chat/media_parts.h"
#include "services/gateway/chat/tool_list.h"
#include "services/gateway/chat/tool_text.h"
#include "shared/base/hash.h"

namespace larder::gateway::chat {
namespace {

using jinja::Origin;
using jinja::Text;
using jinja::Value;
using Json = nlohmann::ordered_json;
using Role = Turn::Role;

constexpr std::string_view kNoResult = "[no result]";

Role role_of(const Json& message) {
  const std::string role = text_member(message, "role");
  if (role == "system" || role == "developer") return Role::kSystem;
  return role == "assistant" ? Role::kAssistant : role == "tool" ? Role::kTool : Role::kUser;
}

// A function of the id alone, so that it is the same on every turn.
std::string nine_letters(std::string_view id) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  if (id.size() == 9 && id.find_first_not_of(kLetters) == id.npos) return std::string(id);
  std::uint64_t bits = base::Hash().add(id).value();
  std::string letters(9, ' ');
  for (char& letter : letters) {
    letter = kLetters[bits % kLetters.size()];
    bits /= kLetters.size();
  }
  return letters;
}

// Reads one exchange at a time: a run of the assistant's messages, and all up to its next one.
// A result is moved only within its exchange, so that the earlier ones stay as they were.
class Reader {
 public:
  Reader(const Variant& variant, const RenderInput& input, ToolList& tools, Parts& parts,
         MediaParts& media)
      : variant_(variant),
        input_(input),
        messages_(*input.messages),
        tools_(tools),
        parts_(parts),
        media_(media) {}

  std::vector<Turn> read() && {
    for (std::size_t begin = 0; begin < messages_.size();) {
      const std::size_t replies = end_of_run(begin, true);
      const std::size_t end = end_of_run(replies, false);
      read_exchange(begin, replies, end);
      begin = end;
    }
    return std::move(turns_);
  }

 private:
  struct Pairing {
    std::string id;
    std::string function;
    std::optional<std::size_t> result;
  };

  std::size_t end_of_run(std::size_t at, bool of_assistant) const {
    while (at < messages_.size() && (role_of(messages_[at]) == Role::kAssistant) == of_assistant) {
      ++at;
    }
    return at;
  }

  void read_exchange(std::size_t begin, std::size_t replies, std::size_t end) {
    std::vector<Pairing> pairings;
    for (std::size_t i = begin; i < replies; ++i) {
      for (const Json& call : member(messages_[i], "tool_calls")) {
        pairings.push_back(
            {text_member(call, "id"), text_member(member(call, "function"), "name"), {}});
      }
    }
    const std::vector<std::size_t> others = pair_results(pairings, replies, end);
    auto pairing = pairings.begin();
    for (std::size_t i = begin; i < replies; ++i) {
      const std::size_t calling = turns_.size();
      turns_.push_back(read_message(i));
      if (i + 1 == messages_.size() && !input_.add_generation_prompt) return;
      for (std::size_t k = 0; k < turns_[calling].calls.size(); ++k, ++pairing) {
        turns_.push_back(answer(turns_[calling].calls[k], pairing->result));
      }
    }
    for (const std::size_t i : others) turns_.push_back(read_message(i));
  }

  // First by id. A result whose id no call has had then takes the first call that is left, unless
  // it names another function. Returns the messages that answer no call.
  std::vector<std::size_t> pair_results(std::vector<Pairing>& pairings, std::size_t begin,
                                        std::size_t end) {
    std::multimap<std::string, Pairing*> by_id;
    for (Pairing& pairing : pairings) {
      if (pairing.id.empty()) continue;
      by_id.emplace(pairing.id, &pairing);
      known_ids_.insert(pairing.id);
    }
    std::vector<std::size_t> left;
    for (std::size_t i = begin; i < end; ++i) {
      const std::string id = text_member(messages_[i], "tool_call_id");
      const auto found = by_id.lower_bound(id);
      if (role_of(messages_[i]) == Role::kTool && found != by_id.end() && found->first == id) {
        found->second->result = i;
        by_id.erase(found);
      } else {
        left.push_back(i);
      }
    }
    std::vector<std::size_t> others;
    auto open = pairings.begin();
    for (const std::size_t i : left) {
      while (open != pairings.end() && open->result) ++open;
      if (open != pairings.end() && may_answer(messages_[i], open->function)) {
        open->result = i;
      } else {
        others.push_back(i);
      }
    }
    return others;
  }

  bool may_answer(const Json& message, const std::string& function) const {
    const std::string name = text_member(message, "name");
    return role_of(message) == Role::kTool &&
           !known_ids_.contains(text_member(message, "tool_call_id")) &&
           (name.empty() || name == function);
  }

  Turn answer(const ToolCall& call, std::optional<std::size_t> result) {
    Turn turn = result ? read_message(*result)
                       : Turn{.role = Role::kTool, .text = Text(kNoResult, Origin::kRequest)};
    turn.call_id = call.id.view();
    turn.answers_call = true;
    if (!turn.name && variant_.can.result_names) turn.name = call.name.view();
    return turn;
  }

  Turn read_message(std::size_t index) {
    const Json& message = messages_[index];
    Turn turn{.role = role_of(message)};
    const Parts::Kind kind =
        turn.role == Role::kAssistant ? Parts::Kind::kAnswer : Parts::Kind::kText;
    turn.text = media_.read(kind, index, member(message, "content"));
    if (member(message, "name").is_string()) turn.name = text_member(message, "name");
    if (turn.role == Role::kAssistant) {
      if (const Json& reasoning = member(message, "reasoning_content"); reasoning.is_string()) {
        turn.reasoning = parts_.add_text(Parts::Kind::kReasoning, index, reasoning);
      }
      for (const Json& call : member(message, "tool_calls")) {
        turn.calls.push_back(read_call(index, call));
      }
    } else if (turn.role == Role::kTool) {
      turn.call_id = text_member(message, "tool_call_id");
      if (!variant_.can.any_id) turn.call_id = nine_letters(turn.call_id);
      tools_.load(member(message, "tool_references"), turn);
    }
    return turn;
  }

  ToolCall read_call(std::size_t index, const Json& given) {
    const Json& function = member(given, "function");
    ToolCall call{.name = parts_.add_text(Parts::Kind::kCall, index, member(function, "name"))};
    const bool holds_name = variant_.format.ids == OutputFormat::Ids::kInName;
    call.id.append(accepted_id(text_member(given, "id"), call.name.view()),
                   holds_name ? std::max(call.name.origin(), Origin::kRequest) : Origin::kRequest);
    const Json& arguments = member(function, "arguments");
    const Origin origin = parts_.add(Parts::Kind::kArguments, index, arguments);
    call.arguments =
        arguments.is_null() ? Value(jinja::Dict()) : jinja::from_json(arguments, origin);
    if (!call.arguments.is_dict() && !call.arguments.is_string()) {
      call.arguments = Value::string(json_text(call.arguments).view(), origin);
    }
    return call;
  }

  std::string accepted_id(const std::string& id, std::string_view name) {
    const std::size_t number = calls_read_++;
    if (variant_.format.ids == OutputFormat::Ids::kInName) {
      const std::string start = fmt::format("functions.{}:", name);
      return id.starts_with(start) ? id : start + std::to_string(number);
    }
    if (id.empty()) return nine_letters(std::to_string(number));
    return variant_.can.any_id ? id : nine_letters(id);
  }

  const Variant& variant_;
  const RenderInput& input_;
  const Json& messages_;
  ToolList& tools_;
  Parts& parts_;
  MediaParts& media_;
  std::vector<Turn> turns_;
  std::set<std::string> known_ids_;
  std::size_t calls_read_ = 0;
};

}  // namespace

std::vector<Turn> read_turns(const Variant& variant, const RenderInput& input, ToolList& tools,
                             Parts& parts, MediaParts& media) {
  return Reader(variant, input, tools, parts, media).read();
}

const Json& member(const Json& object, const char* key) {
  static const Json kNone;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNone;
}

std::string text_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : std::string();
}

void join(Text& text, const Text& more) {
  if (!text.empty() && !more.empty()) text.append("\n\n", Origin::kRequest);
  text.append(more);
}

}  // namespace larder::gateway::chat
