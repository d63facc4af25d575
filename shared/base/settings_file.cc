#include "shared/base/settings_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_table.h"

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

void apply(const Setting& setting, const YAML::Node& value, Settings& settings) {
  if (value.IsNull()) return;
  const bool is_list = value.IsSequence() && (setting.value_name == "LIST" || setting.repeats);
  if (!value.IsScalar() && !is_list) fail<UsageError>("{} takes a single value", setting.name);
  std::string text = value.Scalar();
  for (std::size_t i = 0; is_list && i < value.size(); ++i)
    text += value[i].as<std::string>() + (setting.repeats ? "\n" : ",");
  try {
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
