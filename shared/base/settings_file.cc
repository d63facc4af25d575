#include "shared/base/settings_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <utility>

#include "shared/base/error.h"
#include "shared/base/json.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_table.h"
#include "shared/base/spelling.h"

namespace larder::base {
namespace {

constexpr std::uint64_t kMaxFileBytes = 64 * kKiB;

struct IgnoreEvents final : YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(Mark) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}
};

// YAML::Load drops whatever follows the first document, and LoadAll never returns on a stray comma.
YAML::Node load_only_document(std::string text) {
  // yaml-cpp does not take a lone CR for a line break, and would read the file as one comment.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  IgnoreEvents handler;
  parser.HandleNextDocument(handler);
  if (parser) fail<UsageError>("expected one YAML document of 'name: value' lines");
  return YAML::Load(text);
}

// A quoted scalar is a string, and so is a bare one that is neither a Boolean nor a number.
std::string scalar_as_json(const YAML::Node& node) {
  if (node.IsNull()) return "null";
  std::string word = lower_case(node.Scalar());
  const bool is_bare = node.Tag() == "?";
  if (is_bare &&
      (word == "true" || word == "false" || Json::parse(word, nullptr, false).is_number()))
    return word;
  return dump_json(node.Scalar());
}

// The limits are for aliases, which can make a small file endless.
void append_as_json(const YAML::Node& node, int depth, std::string& json) {
  if (depth > kMaxJsonDepth || json.size() > kMaxFileBytes) {
    fail<UsageError>("the value is past the limit of {} levels or {}", kMaxJsonDepth,
                     format_bytes(kMaxFileBytes));
  }
  if (!node.IsMap() && !node.IsSequence()) {
    json += scalar_as_json(node);
    return;
  }
  json += node.IsMap() ? '{' : '[';
  const char* separator = "";
  for (const auto& entry : node) {
    json += std::exchange(separator, ",");
    if (node.IsMap()) json += dump_json(entry.first.as<std::string>()) + ":";
    append_as_json(node.IsMap() ? entry.second : static_cast<const YAML::Node&>(entry), depth + 1,
                   json);
  }
  json += node.IsMap() ? '}' : ']';
}

void apply(const Setting& setting, const YAML::Node& value, Settings& settings) {
  if (value.IsNull()) return;
  const bool is_list = value.IsSequence() && (setting.value_name == "LIST" || setting.repeats);
  const bool is_object = value.IsMap() && setting.value_name == "JSON";
  if (!value.IsScalar() && !is_list && !is_object)
    fail<UsageError>("{} takes a single value", setting.name);
  std::string text = value.Scalar();
  for (std::size_t i = 0; is_list && i < value.size(); ++i)
    text += value[i].as<std::string>() + (setting.repeats ? "\n" : ",");
  try {
    if (is_object) append_as_json(value, 1, text);
    setting.parse(settings, text);
  } catch (const UsageError& error) {
    fail<UsageError>("{}: {}", setting.name, error.what());
  }
}

}  // namespace

Settings read_settings_file(const std::filesystem::path& path) {
  std::string place = path.string();
  try {
    const YAML::Node root = load_only_document(read_file(path, kMaxFileBytes));
    if (!root.IsMap() && !root.IsNull()) fail<UsageError>("expected 'name: value' lines");
    Settings settings;
    std::set<std::string_view> seen;
    for (const auto& entry : root) {
      place = fmt::format("{}:{}", path.string(), entry.first.Mark().line + 1);
      const Setting& setting = find_setting(entry.first.Scalar());
      if (!seen.insert(setting.name).second) fail<UsageError>("{} is set twice", setting.name);
      apply(setting, entry.second, settings);
    }
    return settings;
  } catch (const YAML::Exception& error) {
    fail<UsageError>("{}:{}: not valid YAML: {}", path.string(), error.mark.line + 1, error.msg);
  } catch (const UsageError& error) {
    fail<UsageError>("{}: {}", place, error.what());
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace larder::base
