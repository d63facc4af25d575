#include "services/cli/launching/recipe.h"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "shared/base/error.h"
#include "shared/base/hash.h"
#include "shared/base/instance.h"
#include "shared/base/write_file.h"

namespace larder::cli {
namespace {

using Kind = Variable::Kind;

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+=.,:/@";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(text);
  }
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

bool gives_way(const Variable& variable) {
  return variable.kind == Kind::kDefault && std::getenv(variable.name.c_str()) != nullptr;
}

// Nothing is left to remove the file, so it lies where an instance's sockets would, which only this
// user can open. It is named by its contents, so that launches neither pile up nor disturb another.
std::string keep_in_file(std::string_view contents) {
  const base::Instance place("launch");
  place.create_folder();
  const auto path = place.folder() / fmt::format("{:016x}", base::Hash().add(contents).value());
  base::replace_file(path, contents, base::Readers::kOwner);
  return path.string();
}

}  // namespace

std::string shell_command(const Recipe& recipe) {
  std::string text;
  for (const Variable& variable : recipe.variables) {
    std::string value =
        shell_word(gives_way(variable) ? std::getenv(variable.name.c_str()) : variable.value);
    if (variable.kind == Kind::kFile) {
      value = fmt::format(R"sh($(f=$(mktemp) && printf %s {} >"$f" && echo "$f"))sh", value);
    }
    text += fmt::format("{}={} \\\n", variable.name, value);
  }
  for (const std::string& word : recipe.command) text += shell_word(word) + " ";
  text.back() = '\n';
  return text;
}

void become(const Recipe& recipe) {
  for (const Variable& variable : recipe.variables) {
    if (gives_way(variable)) continue;
    const std::string value =
        variable.kind == Kind::kFile ? keep_in_file(variable.value) : variable.value;
    if (::setenv(variable.name.c_str(), value.c_str(), 1) != 0) {
      base::fail_errno("cannot set {}", variable.name);
    }
  }
  std::vector<std::string> command = recipe.command;
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  // An ignored signal would stay ignored, in the program and in every pipeline that it runs.
  const auto on_closed_pipe = std::signal(SIGPIPE, SIG_DFL);
  ::execvp(words.front(), words.data());
  if (errno != ENOENT) base::fail_errno("cannot start {}", command.front());
  std::signal(SIGPIPE, on_closed_pipe);
}

}  // namespace larder::cli
