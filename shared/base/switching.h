// What to write in place of another program's flag, verb or command. The answers are the rows of
// docs/switching.md, which is compiled in, so that the page and the programs cannot disagree.
//
// A row's first cell names its habits in backquotes: flags, of which `--dry-*` stands for many;
// verbs, as `ollama stop`; and single words, such as `num_ctx` or `/set`. The table's first heading
// is the other program's name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace larder::base {

// Indented lines, with a row for each program that has the habit; the last line is not ended.
// `typed` is a flag, a verb or a chat command. A table that is introduced as being for `command`,
// such as "larder bench", wins over the same program's other tables.
std::optional<std::string> switching_advice(std::string_view typed, std::string_view command);

}  // namespace larder::base
