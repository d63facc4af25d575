#include "shared/base/command_line.h"

#include <gmock/gmock.h>

#include <map>

#include "shared/base/error.h"
#include "shared/base/help.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_table.h"
#include "shared/base/spelling.h"
#include "shared/base/switching.h"

namespace larder::base {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::Optional;
using testing::ThrowsMessage;
using Values = std::map<std::string, std::string>;
using Words = std::vector<std::string>;

Command command_for(Values& values) {
  const auto into = [&values](const char* key) {
    return [&values, key](const std::string& text) {
      const auto [entry, is_first] = values.try_emplace(key, text);
      if (!is_first) entry->second += "|" + text;
    };
  };
  return {.name = "larder ask",
          .summary = "Ask",
          .options = {{"text", "TEXT", "The question", into("text"), false, true},
                      {"--port", "N", "The port", into("port"), false, false, "The server"},
                      {"model,--model", "MODEL", "The model", into("model"), false, false, "Model"},
                      {"-p,--prompt", "TEXT", "The prompt", into("prompt")},
                      {"-n,--max-tokens", "N", "The most", into("n"), false, false, "Limits"}},
          .examples = "# Greet\nlarder ask m hello",
          .common = {"--max-tokens"},
          .withheld = {"--host"}};
}

Values parse_values(Words words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  Values values;
  EXPECT_TRUE(parse_command_line(command_for(values), arguments));
  return values;
}

TEST(CommandLine, WordsAndValuesArriveAsTheyWereTyped) {
  const std::pair<Words, Values> cases[] = {
      {{"m", "[a, b]"}, {{"model", "m"}, {"text", "[a, b]"}}},
      {{"m", "is", "-n5", "-3", "odd?"}, {{"model", "m"}, {"text", "is|-3|odd?"}, {"n", "5"}}},
      {{"why?", "--model", "m"}, {{"model", "m"}, {"text", "why?"}}},
      {{"m", "--", "-hf", "--", "--help"}, {{"model", "m"}, {"text", "-hf|--|--help"}}},
      {{"m", "--- a"}, {{"model", "m"}, {"text", "--- a"}}},
      {{"-p", "-hf"}, {{"prompt", "-hf"}}},
      {{"-p", "--", "m"}, {{"prompt", "--"}, {"model", "m"}}},
      {{"--prompt=", "m"}, {{"prompt", ""}, {"model", "m"}}},
      {{"--prompt=a=b"}, {{"prompt", "a=b"}}},
      {{"-pWhy not?"}, {{"prompt", "Why not?"}}}};
  for (const auto& [words, values] : cases) EXPECT_EQ(parse_values(words), values);
}

TEST(CommandLine, AWordWithOneDashIsNotReadLetterByLetter) {
  const std::pair<Words, const char*> cases[] = {
      {{"-hf", "org/repo"}, "the model is the first argument"},
      {{"-ngl", "99"}, "Larder:    --gpu-memory"},
      {{"-np", "4"}, "Larder:    --parallel"},
      {{"-port", "80"}, "did you mean --port?"},
      {{"-help"}, "did you mean --help?"},
      {{"-nothing"}, "unknown flag -nothing; see `larder ask --help`"},
      {{"--host", "a"}, "`larder ask` does not take --host"},
      {{"-c", "1", "--frobnicate=1"}, "\nunknown flag --frobnicate; see"}};
  for (const auto& row : cases) {
    EXPECT_THAT([&] { parse_values(row.first); }, ThrowsMessage<UsageError>(HasSubstr(row.second)));
  }
}

TEST(Help, HasTheCommonFlagsFirst) {
  Values values;
  EXPECT_EQ(format_help(help_page(command_for(values))),
            R"(Usage: larder ask [MODEL] [TEXT...] [OPTIONS]

Ask.

Examples:
  # Greet
  larder ask m hello

Arguments:
  MODEL               The model
  TEXT                The question

Common options:
  -n, --max-tokens N  The most
  -p, --prompt TEXT   The prompt

The server:
  --port N            The port

Other options:
  --model MODEL       The same as the argument MODEL
  --version           Print the version and the commit
  -h, --help          Print this help
)");
}

TEST(Guesses, AreOfferedOnlyWhenNear) {
  const std::string_view names[] = {"swap", "serve", "convert", "context", "trace", "top-k", "io"};
  const std::pair<const char*, const char*> near[] = {
      {"sreve", "serve"}, {"SERVE", "serve"},    {"server", "serve"},    {"swp", "swap"},
      {"top_k", "top-k"}, {"kontekst", nullptr}, {"contxet", "context"}, {"cont", "context"},
      {"con", nullptr},   {"stop", nullptr},     {"c", nullptr},         {"version", nullptr},
      {"it", nullptr},    {"", nullptr}};
  for (const auto& [typed, name] : near) {
    EXPECT_EQ(near_name(typed, names).value_or("none"), name != nullptr ? name : "none") << typed;
  }
}

TEST(Switching, GivesTheRowOfEachProgramInPlainText) {
  EXPECT_EQ(switching_advice("--verbose", "larder run"),
            R"(  llama.cpp: -v, --verbose, -lv, --verbosity, --log-*
  Larder:    --log-level
  Note:      debug says the most. The log goes to standard error
  Ollama:    --verbose
  Larder:    always on
  Note:      each answer ends with its speed)");
  EXPECT_THAT(switching_advice("-f", ""), Optional(HasSubstr("cat FILE | larder run")));
  EXPECT_THAT(switching_advice("--rpc", ""), Optional(HasSubstr("a worker runs only")));
  EXPECT_THAT(switching_advice("--dry-base", ""), Optional(HasSubstr("--dry-*")));
  EXPECT_THAT(switching_advice("-ub", "larder bench"), Optional(HasSubstr("no CSV")));
  EXPECT_THAT(switching_advice("-ub", "larder serve"), Optional(Not(HasSubstr("no CSV"))));
  for (const char* unknown : {"-T", "--stop", "keep", "FILE", "ollama", "--", ""}) {
    EXPECT_EQ(switching_advice(unknown, ""), std::nullopt) << unknown;
  }
}

TEST(Switching, KnowsEveryFlagOfThePageAndNamesOnlyLardersOwn) {
  const std::string page = read_file("docs/switching.md");
  Words ours = {"--system-prompt", "--session", "--url",   "--json", "--expert-type",
                "--verify",        "--base",    "--image", "--audio"};
  for (const Setting& setting : settings_table()) ours.push_back(fmt::format("--{}", setting.name));
  const auto flags_in = [](std::string_view cell) {
    Words flags;
    for (const std::string_view piece : split(cell, "`")) {
      for (const std::string_view word : split(piece, " ")) {
        if (word.starts_with('-')) flags.emplace_back(word);
      }
    }
    return flags;
  };
  int checked = 0;
  for (const std::string_view line : split(page, "\n")) {
    if (!line.starts_with("| ")) continue;
    const auto cells = split(line, " |");
    for (const std::string& flag : flags_in(cells.at(0))) {
      EXPECT_NE(switching_advice(flag, ""), std::nullopt) << flag;
      ++checked;
    }
    for (const std::string& flag : flags_in(cells.at(1))) {
      if (flag.starts_with("--")) {
        EXPECT_THAT(ours, testing::Contains(flag));
      }
    }
  }
  EXPECT_GT(checked, 100);
}

}  // namespace
}  // namespace larder::base
