#include "services/gateway/chat/output_parser.h"

#include <algorithm>
#include <utility>

#include "shared/base/random_word.h"
#include "shared/base/spelling.h"

namespace larder::gateway::chat {
namespace {

using Calls = OutputFormat::Calls;
using Kind = Piece::Kind;
using base::trim;

constexpr std::size_t kLongestName = 256;  // or header
constexpr std::string_view kHeaderEnd = "<|message|>";
constexpr std::string_view kNamespace = "functions.";

bool is_space(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

std::string_view without_namespace(std::string_view name) {
  return name.substr(name.starts_with(kNamespace) ? kNamespace.size() : 0);
}

std::string escaped(char byte) {
  if (static_cast<unsigned char>(byte) >= ' ' && byte != '"' && byte != '\\') return {byte};
  const std::string quoted = quote({&byte, 1});
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace

void OutputParser::Nesting::take(char byte) {
  if (std::exchange(escaped, false)) return;
  if (byte == '"') quoted = !quoted;
  escaped = quoted && byte == '\\';
  if (!quoted) depth += byte == '{' || byte == '[' ? 1 : byte == '}' || byte == ']' ? -1 : 0;
}

std::size_t Expectation::held_bytes() const {
  constexpr std::size_t kNodeBytes = 128;
  std::size_t bytes = 0;
  for (const auto& [name, parameters] : signatures) {
    bytes += kNodeBytes + name.size();
    for (const auto& parameter : parameters) bytes += kNodeBytes + parameter.first.size();
  }
  return bytes;
}

OutputParser::OutputParser(const OutputFormat& format, Expectation expectation)
    : format_(format),
      signatures_(std::move(expectation.signatures)),
      after_marker_(expectation.opening == Opening::kReasoning) {
  const Opening opening = expectation.opening;
  // A lone closing tag may be part of a value. With a NUL after it, it counts only at the very end.
  closers_.append(format.call_close)
      .append(format.section_close.empty() ? std::string_view("\0", 1) : format.section_close);
  const State turn = format.has_headers() ? State::kHeader : State::kStart;
  enter(opening == Opening::kTurn     ? turn
        : opening == Opening::kAnswer ? State::kText
                                      : State::kReasoning);
  in_doubt_ = state_ == State::kHeader;
}

void OutputParser::watch(std::string_view text, State next) {
  if (!trim(text).empty()) markers_.push_back({trim(text), next});
}

void OutputParser::watch_for_calls() {
  if (format_.has_headers()) return watch(format_.think_close, State::kHeader);
  if (signatures_.empty()) return;
  watch(format_.section_open, State::kBetween);
  watch(format_.other_section_open, State::kBetween);
  watch(format_.call_open, format_.calls == Calls::kObject ? State::kObject : State::kName);
  const bool bare =
      state_ == State::kBetween ||
      (state_ == State::kStart && format_.section == OutputFormat::Section::kOptional);
  if (bare && format_.calls == Calls::kObject) markers_.push_back({"{", State::kObject, true});
}

void OutputParser::watch_in_header() {
  if (format_.calls == Calls::kChannels) return watch(kHeaderEnd, State::kText);
  watch(format_.think_open, State::kReasoning);
  watch(format_.answer_open, State::kText);
  watch(format_.name_close, signatures_.empty() ? State::kText : State::kObject);
}

void OutputParser::enter(State state) {
  state_ = state;
  markers_.clear();
  field_.clear();
  nesting_ = {};
  const bool headers = format_.has_headers();
  switch (state) {
    case State::kStart: watch(format_.think_open, State::kReasoning); [[fallthrough]];
    case State::kText:
      if (!headers) watch(format_.answer_close, State::kText);
      watch(format_.turn_close, State::kText);
      return watch_for_calls();
    case State::kReasoning:
      return watch(format_.think_close, headers ? State::kHeader : State::kStart);
    case State::kHeader: return watch_in_header();
    case State::kBetween:
      if (!headers) watch(format_.call_close, State::kBetween);
      watch(format_.json_close, State::kBetween);
      watch(format_.section_close, State::kText);
      return watch_for_calls();
    case State::kName:
      watch(format_.name_close, format_.calls == Calls::kJson ? State::kJson : State::kTags);
      [[fallthrough]];
    case State::kTags:
      watch(format_.key_open, State::kKey);
      if (!owes_brace_) watch(format_.json_open, State::kJson);
      watch(format_.call_close, State::kBetween);
      return watch(format_.section_close, State::kText);
    case State::kKey:
      return watch(format_.key_close, format_.value_open.empty() ? State::kValue : State::kType);
    case State::kType: return watch(format_.value_open, State::kValue);
    case State::kValue:
      watch(format_.value_close, State::kTags);
      markers_.push_back({closers_, State::kBetween});
      return;
    case State::kObject:
      key_.clear();
      early_arguments_.clear();
      return;
    case State::kJson: return;
  }
}

OutputParser::State OutputParser::read_header(State marked) {
  in_doubt_ = marked == State::kObject;
  doubted_.clear();
  if (format_.calls == Calls::kMessages) return marked;
  const std::string_view header = field_;
  if (const std::size_t at = header.find("to="); at != header.npos && !signatures_.empty()) {
    const std::string_view rest = header.substr(at + 3);
    if (begin_call(without_namespace(rest.substr(0, rest.find_first_of(" <")))))
      return State::kJson;
  }
  return header.find("analysis") != header.npos ? State::kReasoning : State::kText;
}

// Ends what the present state has gathered. False if that shows the call to be none.
bool OutputParser::leave(State& next) {
  if (state_ == State::kHeader) next = read_header(next);
  if (state_ == State::kName && !begin_call(trim(field_))) return false;
  if (state_ == State::kKey) key_ = format_.read_name(trim(field_));
  if (state_ == State::kValue) end_value();
  if (next == State::kValue) {
    JsonTypes types = kAnyType;
    if (const auto function = signatures_.find(function_);
        function != signatures_.end() && function->second.contains(key_))
      types = function->second.at(key_);
    if (format_.typing != OutputFormat::Typing::kBySchema)
      types = field_ == format_.type_word(kString) ? JsonTypes{kString} : kAnyType;
    begin_value(types);
  }
  if (next == State::kBetween || next == State::kText) end_call();
  return next != State::kText || !in_doubt_;
}

void OutputParser::cross(Marker marker) {
  const bool was_text = state_ <= State::kReasoning;
  const bool opens = marker.next == State::kName || marker.next == State::kObject ||
                     marker.next == State::kHeader || (was_text && marker.next == State::kBetween);
  if (opens && !std::exchange(in_doubt_, true)) doubted_ = space_;
  space_.clear();
  if (!marker.stays) {
    held_.erase(0, marker.text.size());
    if (in_doubt_ && marker.next != State::kHeader) doubted_ += marker.text;
  }
  if (!leave(marker.next)) return give_up();
  after_marker_ = true;
  enter(marker.next);
}

Pieces OutputParser::push(std::string_view text) {
  for (const char byte : text) {
    for (held_ += byte; !held_.empty();) {
      const auto whole = std::ranges::find_if(
          markers_, [&](const Marker& m) { return held_.starts_with(m.text); });
      if (whole != markers_.end()) {
        cross(*whole);
        continue;
      }
      if (std::ranges::any_of(markers_, [&](const Marker& m) { return m.text.starts_with(held_); }))
        break;
      const char first = held_.front();
      held_.erase(0, 1);
      take(first);
    }
  }
  return std::exchange(pieces_, {});
}

void OutputParser::take(char byte) {
  if (in_doubt_) doubted_ += byte;
  switch (state_) {
    case State::kStart:
    case State::kText:
    case State::kReasoning: return take_text(byte);
    case State::kBetween:
      if (is_space(byte) || byte == '}' || format_.separator.starts_with(byte) ||
          (byte == '[' && format_.section == OutputFormat::Section::kJsonList))
        return;
      put_back(byte);
      return give_up();
    case State::kHeader:
    case State::kName:
      field_ += byte;
      if (field_.size() > kLongestName) give_up();
      return;
    case State::kKey:
    case State::kType: field_ += byte; return;
    case State::kObject: return take_object(byte);
    case State::kJson: return take_json(byte);
    case State::kValue: return take_value(byte);
    case State::kTags: return;
  }
}

void OutputParser::take_text(char byte) {
  if (is_space(byte) && after_marker_) return;
  space_ += byte;
  if (is_space(byte) && !markers_.empty()) return;
  after_marker_ = false;
  emit(in_reasoning() ? Kind::kReasoning : Kind::kText, std::exchange(space_, {}));
  if (state_ == State::kStart) enter(State::kText);
}

void OutputParser::take_json(char byte) {
  if (nesting_.depth == 0 && is_space(byte)) return;
  const bool is_foreign =
      nesting_.depth == 0 ? byte != '{' : !nesting_.quoted && (byte == '<' || byte == '`');
  if (is_foreign) {
    put_back(byte);
  } else {
    nesting_.take(byte);
    emit(Kind::kArguments, {&byte, 1});
    if (nesting_.depth > 0) return;
  }
  end_call();
  enter(State::kBetween);
}

bool OutputParser::is_in_arguments() const {
  return key_ == "arguments" || key_ == "parameters" || key_ == format_.arguments_key;
}

void OutputParser::take_object(char byte) {
  const Nesting before = nesting_;
  nesting_.take(byte);
  if (before.depth == 0 && (byte == '{' || is_space(byte))) return;
  const bool is_foreign = before.depth == 0 || (!before.quoted && byte == '<');
  if (is_foreign) put_back(byte);
  if (is_foreign || nesting_.depth == 0) {
    end_member();
    if (function_.empty()) return give_up();
    end_call();
    return enter(State::kBetween);
  }
  const bool is_outer = before.depth == 1 && !before.quoted;
  if (is_outer && byte == ':') {
    key_ = unquote(std::exchange(field_, {}));
    const bool belongs = key_ == "name" || key_ == "type" || is_in_arguments();
    if (!belongs && function_.empty() && format_.section == OutputFormat::Section::kOptional)
      give_up();
  } else if (is_outer && byte == ',') {
    end_member();
  } else if (!function_.empty() && is_in_arguments() &&
             std::max(before.depth, nesting_.depth) > 1) {
    emit(Kind::kArguments, {&byte, 1});
  } else {
    field_ += byte;
  }
}

void OutputParser::end_member() {
  const std::string value(trim(std::exchange(field_, {})));
  if (key_ == "name" && function_.empty()) {
    const bool must_be_known = format_.section == OutputFormat::Section::kOptional;
    if (!must_be_known || signatures_.contains(unquote(value))) begin_call(unquote(value));
  } else if (is_in_arguments() && value != "null") {
    early_arguments_ = value.starts_with('"') ? unquote(value) : value;
  }
  if (!function_.empty()) emit(Kind::kArguments, std::exchange(early_arguments_, {}));
  key_.clear();
}

bool OutputParser::begin_call(std::string_view name) {
  std::string id = format_.ids == OutputFormat::Ids::kNineLetters ? base::random_word(9)
                                                                  : "call_" + base::random_word(24);
  if (format_.ids == OutputFormat::Ids::kInName) {
    id = name;
    name = without_namespace(name.substr(0, name.rfind(':')));
  }
  if (!format_.id_open.empty()) name = name.substr(0, name.find(format_.id_open));
  const bool is_known = signatures_.contains(std::string(name));
  if (name.empty() || (!is_known && name.find_first_of(" \n<") != name.npos)) return false;
  function_ = format_.read_name(name);
  pieces_.push_back({Kind::kCall, function_, std::move(id)});
  has_arguments_ = in_doubt_ = false;
  doubted_.clear();
  return true;
}

void OutputParser::end_call() {
  if (std::exchange(function_, {}).empty()) return;
  if (std::exchange(owes_brace_, false) || !has_arguments_)
    emit(Kind::kArguments, has_arguments_ ? "}" : "{}");
}

// A string is passed on as it comes. Any other value must be seen whole.
void OutputParser::begin_value(JsonTypes types) {
  types_ = types;
  emit(Kind::kArguments,
       (has_arguments_ ? ", " : "{") + quote(key_) + (types == kString ? ": \"" : ": "));
  value_is_new_ = owes_brace_ = true;
  owes_newline_ = false;
}

// A line break that the format puts on either side is not part of the value.
void OutputParser::take_value(char byte) {
  if (std::exchange(value_is_new_, false) && byte == '\n' && format_.key_close.ends_with('\n'))
    return;
  const auto add = [this](char one) {
    if (types_ == kString) return emit(Kind::kArguments, escaped(one));
    field_ += one;
  };
  if (owes_newline_) add('\n');
  owes_newline_ = byte == '\n' && format_.value_close.starts_with('\n');
  if (!owes_newline_) add(byte);
}

void OutputParser::end_value() {
  emit(Kind::kArguments, types_ == kString ? "\"" : typed_value(field_, types_));
}

void OutputParser::put_back(char byte) {
  if (in_doubt_) doubted_.pop_back();
  held_.insert(held_.begin(), byte);
}

void OutputParser::give_up() {
  emit(Kind::kText, std::exchange(doubted_, {}));
  in_doubt_ = after_marker_ = false;
  enter(State::kText);
}

void OutputParser::emit(Kind kind, std::string_view text) {
  if (text.empty()) return;
  has_arguments_ |= kind == Kind::kArguments;
  if (pieces_.empty() || pieces_.back().kind != kind) pieces_.push_back({kind});
  pieces_.back().text += text;
}

Pieces OutputParser::finish(bool cut_off) {
  if (state_ == State::kObject && !cut_off) end_member();
  if (state_ == State::kName && !cut_off && signatures_.contains(std::string(trim(field_))))
    begin_call(trim(field_));
  const bool is_header =
      state_ == State::kHeader && (doubted_ + held_).find("<|") != std::string::npos;
  if (in_doubt_ && !is_header) give_up();
  // A marker of several tokens may have been cut after its first control token.
  if (held_.find("|>") != std::string::npos) held_.clear();
  if (state_ <= State::kReasoning)
    emit(in_reasoning() ? Kind::kReasoning : Kind::kText, space_ + held_);
  if (!cut_off) {
    if (state_ == State::kValue) end_value();
    end_call();
  }
  return std::exchange(pieces_, {});
}

}  // namespace larder::gateway::chat
