#include "services/cli/client/typed_paths.h"

#include <histedit.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "services/cli/http/client.h"
#include "shared/base/error.h"

namespace larder::cli {
namespace {

bool is_there(const std::string& path) {
  std::error_code too_long;
  return std::filesystem::exists(path, too_long);
}

// None if a quote is left open.
std::vector<std::string> shell_words(std::string text) {
  std::ranges::replace(text, '\n', ' ');  // at which libedit would stop
  const std::unique_ptr<Tokenizer, void (*)(Tokenizer*)> splitter(::tok_init(nullptr), ::tok_end);
  if (!splitter) base::fail("cannot start libedit's tokenizer");
  int count = 0;
  const char** words = nullptr;
  if (::tok_str(splitter.get(), text.c_str(), &count, &words) != 0) return {};
  return {words, words + count};
}

}  // namespace

std::string expand_path(std::string_view typed) {
  for (const std::string_view scheme : {"file:///", "file://localhost/"}) {
    if (typed.starts_with(scheme)) return unescape(typed.substr(scheme.size() - 1));
  }
  const char* home = std::getenv("HOME");
  if (home != nullptr && typed.starts_with("~/")) return home + std::string(typed.substr(1));
  return std::string(typed);
}

std::vector<std::string> typed_paths(std::string_view text) {
  const std::string whole = expand_path(text);
  if (is_there(whole)) return {whole};
  std::vector<std::string> paths = shell_words(std::string(text));
  for (std::string& path : paths) path = expand_path(path);
  // A mistyped name with spaces in it is reported whole.
  if (paths.size() != 1 && std::ranges::none_of(paths, is_there)) return {whole};
  return paths;
}

}  // namespace larder::cli
