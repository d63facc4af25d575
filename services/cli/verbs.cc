// The table of verbs, with all of their help but the options.
#include "services/cli/verbs.h"

#include <algorithm>
#include <array>

#include "services/cli/terminal/output.h"
#include "shared/base/error.h"
#include "shared/base/help.h"
#include "shared/base/spelling.h"
#include "shared/base/switching.h"
#include "shared/base/version.h"

namespace larder::cli {
namespace {

using Text = std::string_view;

void help(base::Command command, base::Arguments arguments);

// `examples`, `notes` and `common` are as in a base::Command; spaces part the flags of the last.
struct Verb {
  Text name;
  void (*function)(base::Command, base::Arguments);
  Text group;
  Text summary;
  Text examples;
  Text notes;
  Text common;
};

constexpr Text kEveryday = "Everyday verbs";
constexpr Text kInstance = "Verbs for an instance";
constexpr Text kPreparing = "Verbs that prepare a model or a machine";
constexpr Text kMeasuring = "Verbs that measure";

constexpr Text kTalkingFlags =
    "--prompt --system-prompt --session --max-tokens --temperature --context --memory --instance";

constexpr auto kVerbs = std::to_array<Verb>({
    {"pull", pull, kEveryday, "Download a model, and print its path",
     R"(larder pull ibm-granite/granite-3.1-1b-a400m-instruct
larder pull Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M)",
     "Models go into the Hugging Face cache, which is ~/.cache/huggingface/hub unless HF_HOME "
     "moves it. A gated model needs HF_TOKEN. A download that was stopped resumes."},
    {"list", list_models, kEveryday, "Show the downloaded models, and their sizes",
     "larder list\nlarder ls qwen",
     "It reads the Hugging Face cache and Ollama's folder, and needs no server. It also shows "
     "unfinished downloads, and what Larder cannot serve. `ls` is the same verb."},
    {"rm", remove_models, kEveryday, "Delete downloaded models from the Hugging Face cache",
     R"(larder rm Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M
# In a script
larder rm --yes ibm-granite/granite-3.1-1b-a400m-instruct)",
     "It shows what would go, and asks first. Other programs share the cache, so it takes only "
     "what is named. A running instance keeps its model, and the disk space, until it stops."},
    {"chat", chat, kEveryday, "Talk with a model",
     R"(larder chat ibm-granite/granite-3.1-1b-a400m-instruct
# With the model of a running `larder serve`, keeping the conversation
larder chat --session notes.json)",
     "With a model, it starts an instance of its own, which `larder status` and the dashboard do "
     "not watch. It talks to a running instance instead without a model, with --url, or if that "
     "serves several models and has this one.\n"
     "In the chat, /help lists the commands. A backslash at the end of a line continues the "
     "message, /image FILE attaches an image, Ctrl-C stops an answer, and /exit or Ctrl-D leaves.",
     kTalkingFlags},
    {"run", run, kEveryday, "Answer one prompt, which may come from a pipe",
     R"(larder run ibm-granite/granite-3.1-1b-a400m-instruct "Why is the sky blue?"
# A file, and a question about it
cat calc.py | larder run MODEL "What does this do?"
# The same, with the model of a running `larder serve`
cat calc.py | larder run -p "What does this do?"
# An image, for a model that can see
larder run HuggingFaceTB/SmolVLM-256M-Instruct --image cat.jpg "What is this?")",
     "The model gets the images and sounds, the piped text, and then the question. Without a "
     "question, on a terminal, this is `larder chat`. Only the answer goes to standard output. "
     "Standard input that is open and silent for 3 s may be left out; a last argument - waits "
     "for it.\n"
     "With a model, it starts an instance of its own, which `larder status` and the dashboard do "
     "not watch. It talks to a running instance instead without a model, with --url, or if that "
     "serves several models and has this one.",
     kTalkingFlags},
    {"serve", serve, kEveryday, "Serve one model or several over HTTP, with a chat page",
     R"(larder serve ibm-granite/granite-3.1-1b-a400m-instruct
# Every downloaded model, each loaded when a request names it
larder serve
larder serve Qwen3-30B-A3B-Q4_K_M.gguf --memory 8G --context 32k
# Then, from another terminal
larder status
larder run -p "Hello")",
     "It runs in the foreground, and prints its address when it is ready: by default "
     "http://127.0.0.1:8080. A browser finds the dashboard there, and clients of OpenAI's or "
     "Anthropic's API find /v1. Ctrl-C stops it.",
     "--models --memory --context --parallel --threads --host --port --api-key --instance "
     "--config"},
    {"status", status, kEveryday, "Show what a running `larder serve` is doing",
     R"(larder status
# Again each second
watch -n 1 larder status)",
     "The dashboard shows more. It is at the server's own address, by default "
     "http://127.0.0.1:8080.",
     "--instance --api-key"},
    {"ps", list_loaded, kEveryday, "Show the models that are in memory",
     "larder ps\nlarder ps --url https://pantry.example:8080",
     "Without --instance or --url, it asks every running `larder serve`.", "--instance --api-key"},
    {"launch", launch, kEveryday, "Start a coding agent against a running instance",
     R"(larder serve MODEL --context 128k
# Then, from another terminal
larder launch claude
larder launch aider -- calc.py
# With a server of several models
larder launch codex --model NAME)",
     "", "--instance --api-key"},
    {"help", help, kEveryday, "Show a verb's examples and options", "larder help serve"},

    {"swap", swap_services, kInstance,
     "Change settings or a service, keeping the cache and the answers",
     R"(larder swap --context 64k --memory 24G
# After an edit of the --config file, or of the chat template
larder swap
larder swap --binary build/bin/larder-compute)",
     "It replaces each service whose settings have changed, and without a setting's flag, compute. "
     "The changes last until the instance stops.",
     "--instance"},
    {"upgrade", upgrade, kInstance, "Replace all the services, keeping the cache and the answers",
     R"(larder upgrade
# To roll back, or to try a build
larder upgrade --from /opt/larder-old/bin)",
     "If a new service fails, the old ones go on.", "--instance"},
    {"drop-cache", drop_cache, kInstance, "Free the shared memory that a stopped instance has kept",
     R"(# After `larder serve --keep-cache` has ended, or `serve` was killed
larder drop-cache)",
     "", "--instance"},
    {"hold", hold, kInstance, "Keep a model's files open for a system service",
     "larder hold --config /etc/larder/default.yaml",
     "The systemd units run it, so that a service that restarts has the same model, whatever has "
     "happened at its path. `larder serve` does this itself.",
     "--config --instance"},
    {"runner", runner, kInstance, "Run one of a server's several models",
     "larder runner MODEL --instance default@1",
     "`larder serve` starts one for each model that it loads. It holds the model's files, and "
     "supervises its loader and compute.",
     "--instance --memory"},
    {"worker", worker, kInstance, "Hold a share of the experts, and run them for other machines",
     R"(larder worker MODEL --share 1/2 --host 10.0.0.2 --port 7700 --worker-key key
# Then, on the machine that serves
larder serve MODEL --workers 10.0.0.2:7700 --worker-key key)",
     "", "--share --host --port --worker-key --memory --threads"},

    {"plan", plan, kPreparing, "Say whether a model fits and how fast it runs, before a download",
     R"(larder plan Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M --context 32k
# On another machine
larder plan Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M --ram 16G --cores 8)",
     "", "--memory --context"},
    {"doctor", doctor, kPreparing,
     "Check this machine, and a model, for what would slow or stop it",
     "larder doctor\nlarder doctor MODEL --verify"},
    {"mirror", mirror_model, kPreparing, "Copy a model's hottest part to another drive",
     R"(larder mirror MODEL --to /mnt/second/model --size 25%
larder serve MODEL --mirror /mnt/second/model)"},
    {"convert", convert, kPreparing, "Write a Hugging Face folder as a quantized GGUF file",
     "larder convert ibm-granite/granite-3.1-1b-a400m-instruct granite.gguf"},

    {"bench", bench, kMeasuring, "Time a model, beside this machine's limits",
     R"(# A synthetic model, which needs no download
larder bench
larder bench MODEL -p 512,2048 -n 64 --expert-cache 25%,100%)"},
    {"perplexity", perplexity, kMeasuring,
     "Score a text, and measure how far a model is from a base model",
     "larder perplexity quantized.gguf -f wiki.test.raw --base MODEL --chunks 20", "", "--context"},
    {"replay", replay, kMeasuring, "Run the cache policy over a routing trace",
     R"(larder serve MODEL --trace routing.jsonl
larder replay routing.jsonl --expert-cache 25%)"},
});

std::string overview() {
  base::HelpPage page{
      .usage = "larder VERB [OPTIONS]",
      .summary = "Larder serves Mixture-of-Experts models that are larger than memory.",
      .examples = R"(# Download a small model to start with (2.7 GB), and talk with it
larder pull ibm-granite/granite-3.1-1b-a400m-instruct
larder chat ibm-granite/granite-3.1-1b-a400m-instruct
# Ask about a file
cat notes.txt | larder run MODEL "Summarize this."
# Serve a model: the dashboard is at http://127.0.0.1:8080, the API at /v1
larder serve MODEL
# From other terminals, ask that server, and watch it work
cat notes.txt | larder run -p "Summarize this."
larder status)",
      .notes =
          "MODEL is a name on Hugging Face as above, a GGUF file or a folder. `larder help VERB` "
          "shows a verb's examples and options, and `larder --version` the version.\n"
          "Type a flag or verb of llama.cpp, Ollama or colibri, and Larder names its own."};
  for (const Verb& verb : kVerbs) {
    page.add(verb.group, {std::string(verb.name), std::string(verb.summary)});
  }
  return base::format_help(page);
}

[[noreturn]] void refuse_verb(Text name) {
  const bool is_flag = name.starts_with('-');
  const std::string problem =
      fmt::format(fmt::runtime(is_flag ? "a verb must come before {}" : "unknown verb '{}'"), name);
  if (const auto advice = base::switching_advice(name, "larder")) {
    base::fail<base::UsageError>("{}\n{}", problem, *advice);
  }
  std::vector<Text> names = {"--help", "--version"};
  for (const Verb& verb : kVerbs) names.push_back(verb.name);
  if (const auto near = base::near_name(name, names)) {
    base::fail<base::UsageError>("{}; did you mean '{}'?", problem, *near);
  }
  base::fail<base::UsageError>("{}; `larder --help` lists the verbs", problem);
}

void call(Text name, base::Arguments arguments) {
  const auto* verb = std::ranges::find(kVerbs, name == "ls" ? "list" : name, &Verb::name);
  if (verb == kVerbs.end()) refuse_verb(name);
  const std::vector<Text> common = base::split(verb->common, " ");
  verb->function({.name = fmt::format("larder {}", verb->name),
                  .summary = std::string(verb->summary),
                  .examples = std::string(verb->examples),
                  .notes = std::string(verb->notes),
                  .common = {common.begin(), common.end()}},
                 arguments);
}

void help(base::Command command, base::Arguments arguments) {
  std::string verb;
  command.options = {{"verb", "VERB", "Without one, the verbs are listed",
                      [&](const std::string& text) { verb = text; }}};
  if (!base::parse_command_line(command, arguments)) return;
  if (verb.empty()) return print_result(overview());
  std::string flag = "--help";
  call(verb, std::array{flag.data()});
}

}  // namespace

void dispatch(base::Arguments arguments) {
  if (arguments.empty())
    base::fail<base::UsageError>("no verb is given\n{}", base::trim(overview()));
  const Text first = arguments[0];
  if (first == "--version" || first == "-v" || first == "-V" || first == "version") {
    return print_result(fmt::format("larder {}\n", base::version()));
  }
  call(first == "--help" || first == "-h" ? "help" : first, arguments.subspan(1));
}

}  // namespace larder::cli
