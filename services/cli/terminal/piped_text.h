// The text that is piped or redirected to a command.
#pragma once

#include <string>

namespace larder::cli {

enum class Piped {
  kExpected,  // wait for it, however long
  // The command can do without. A caller such as ssh or a script's subprocess may leave standard
  // input open and never write to it, so after three silent seconds it is given up, with a note,
  // unless a program can be seen whose output it is.
  kPossible,
};

// All of standard input, without a byte-order mark, CRs before LFs, or the last line breaks. Empty
// if that is a terminal, closed, or only white space. Throws if it is binary or over 8 MiB.
std::string read_piped_text(Piped piped);

}  // namespace larder::cli
