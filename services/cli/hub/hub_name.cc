#include "services/cli/hub/hub_name.h"

#include <algorithm>
#include <cctype>

#include "services/cli/http/client.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

constexpr std::size_t kMaxPartLength = 96;
constexpr std::size_t kMaxTagLength = 255;

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

// The cache writes a slash as "--", so that may not occur.
bool is_name_part(std::string_view part, std::size_t most = kMaxPartLength) {
  return !part.empty() && part.size() <= most && is_word_letter(part.front()) &&
         is_word_letter(part.back()) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos && std::ranges::all_of(part, [](char letter) {
           return is_word_letter(letter) || letter == '-' || letter == '.';
         });
}

// In any letter case.
bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (base::lower_case(text.substr(0, prefix.size())) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Removes the text up to the first `separator`, and that too.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

bool take_host(std::string_view& text) {
  if (take_prefix(text, "hf://")) return true;
  std::string_view rest = text;
  if (!take_prefix(rest, "https://")) take_prefix(rest, "http://");
  take_prefix(rest, "www.");
  if (!take_prefix(rest, "huggingface.co/") && !take_prefix(rest, "hf.co/")) return false;
  text = rest;
  return true;
}

// A page about any other file stands for the model that the file lies with.
std::string path_of_file(const std::string& file) {
  if (base::lower_case(file).find(".gguf") != std::string::npos) return file;
  return file.substr(0, file.rfind('/') + 1);
}

// `page` follows the repository in a URL. Returns false if a model has no such page.
bool read_page(std::string_view page, std::string_view query, HubName& name) {
  const std::string_view kind = take_until(page, '/');
  if (kind == "tree" || kind == "blob" || kind == "resolve" || kind == "raw" || kind == "commit") {
    if (!page.empty()) name.revision = unescape(take_until(page, '/'));
    const std::string path = unescape(page);
    if (!path.empty()) name.path = kind == "tree" ? path + "/" : path_of_file(path);
    name.is_of_other_page = kind != "tree" && (path.empty() || name.path != path);
  } else if (!kind.empty() && kind != "discussions" && kind != "commits") {
    return false;
  } else {
    name.is_of_other_page = !kind.empty();
  }
  while (!query.empty()) {
    std::string_view value = take_until(query, '&');
    if (take_prefix(value, "show_file_info=")) name.path = path_of_file(unescape(value));
  }
  return true;
}

}  // namespace

std::optional<HubName> parse_hub_name(std::string_view text) {
  HubName name;
  text = base::trim(text);
  name.has_host = take_host(text);
  std::string_view query;
  if (name.has_host) {
    query = take_until(text, '#');
    text = take_until(query, '?');
  }
  while (text.ends_with('/')) text.remove_suffix(1);
  const std::string_view org = take_until(text, '/');
  std::string_view tag = take_until(text, '/');
  const bool has_tag = tag.find(':') != std::string_view::npos;
  const std::string_view repo = take_until(tag, ':');
  if (!is_name_part(org) || !is_name_part(repo) || (has_tag && !is_name_part(tag, kMaxTagLength)))
    return std::nullopt;
  std::string whole_tag(tag);
  if (has_tag && (!name.has_host || base::lower_case(text).ends_with(".gguf"))) {
    while (!text.empty()) {  // the tag is a file's path
      const std::string_view part = take_until(text, '/');
      if (!is_name_part(part, kMaxTagLength)) return std::nullopt;
      whole_tag += fmt::format("/{}", part);
    }
  }
  if (name.has_host ? !read_page(text, query, name) : !text.empty()) return std::nullopt;
  name.repo = fmt::format("{}/{}", org, repo);
  if (base::lower_case(whole_tag) != "latest") name.quantization = whole_tag;
  return name;
}

}  // namespace larder::cli
