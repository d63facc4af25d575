#include <algorithm>
#include <array>
#include <csignal>

#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

struct Verb {
  std::string_view name;
  std::string_view summary;
  void (*function)(base::Command, base::Arguments);
};

constexpr auto kVerbs = std::to_array<Verb>({
    {"serve", "Serve a model over HTTP, in the foreground", serve},
    {"worker", "Hold a share of a model's experts, and run them for other machines", worker},
    {"run", "Answer one prompt", run},
    {"chat", "Talk with a model; Ctrl-C stops an answer, and Ctrl-D leaves", chat},
    {"launch", "Start a coding agent against a running instance", launch},
    {"status", "Show a running instance's services and cache", status},
    {"swap", "Replace a running instance's compute service, keeping its cache and answers",
     swap_compute},
    {"drop-cache", "Free the shared memory that a stopped instance has kept", drop_cache},
    {"hold", "Keep a model's files open for the services of a systemd instance", hold},
    {"pull", "Download a model into the Hugging Face cache, and print its path", pull},
    {"plan", "Say how a model would fit and how fast it would run, before any download", plan},
    {"doctor", "Check this machine, and a model, for what would slow or stop Larder", doctor},
    {"mirror", "Copy a model's hottest part to another drive", mirror_model},
    {"convert", "Write a Hugging Face folder as a quantized GGUF file", convert},
    {"perplexity", "Score a text, and measure how far a model is from a base model", perplexity},
    {"bench", "Time a model, beside this machine's limits", bench},
    {"replay", "Run the cache policy over a routing trace", replay},
});

std::string overview() {
  std::string text =
      "Larder serves Mixture-of-Experts models that are larger than memory.\n"
      "Usage: larder VERB [OPTIONS]\n\nVerbs:\n";
  for (const Verb& verb : kVerbs) text += fmt::format("  {:12}{}\n", verb.name, verb.summary);
  return text + "\n`larder VERB --help` lists a verb's options.";
}

const Verb& find_verb(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Verb& verb : kVerbs) {
    if (verb.name == name) return verb;
    names.push_back(verb.name);
  }
  base::fail<base::UsageError>("unknown verb '{}'; did you mean '{}'?", name,
                               base::nearest_name(name, names));
}

void dispatch(base::Arguments arguments) {
  if (arguments.empty()) base::fail<base::UsageError>("no verb is given\n{}", overview());
  const std::string_view first = arguments[0];
  if (first == "--help" || first == "-h" || first == "help") {
    print_result(overview() + "\n");
    return;
  }
  const Verb& verb = find_verb(first);
  verb.function({fmt::format("larder {}", verb.name), std::string(verb.summary)},
                arguments.subspan(1));
}

int report(const std::exception& error, int exit_status) {
  print_note(std::string("larder: ") + error.what());
  return exit_status;
}

}  // namespace
}  // namespace larder::cli

int main(int argc, char** argv) {
  using namespace larder;
  std::signal(SIGPIPE, SIG_IGN);  // a closed pipe must not skip the cleaning up
  std::signal(SIGCHLD, SIG_DFL);  // were it ignored, children would leave no status
  try {
    cli::dispatch(base::Arguments(argv, argc).subspan(1));
    return 0;
  } catch (const cli::Stopped& stopped) {
    cli::exit_by_signal(stopped.signal);
  } catch (const base::UsageError& error) {
    return cli::report(error, 2);
  } catch (const std::exception& error) {
    return cli::report(error, 1);
  }
}
