// How to start a program: what to add to its environment, and its command line.
#pragma once

#include <string>
#include <vector>

namespace larder::cli {

struct Variable {
  enum class Kind {
    kFixed,
    kDefault,  // a value that the user has set wins
    kFile,     // it names a file, and `value` is that file's contents
  };

  std::string name;
  std::string value;
  Kind kind = Kind::kFixed;
};

// Secrets belong in `variables`, since ps shows `command` to every user.
struct Recipe {
  std::vector<Variable> variables;
  std::vector<std::string> command;  // the first word is looked up in PATH
};

// One command for a POSIX shell, which does what `become` does.
std::string shell_command(const Recipe& recipe);

// Replaces this process. Returns only if the program is not in PATH; throws for any other failure.
void become(const Recipe& recipe);

}  // namespace larder::cli
