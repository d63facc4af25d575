#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>

#include "services/cli/client/compute_line.h"
#include "services/cli/client/private_instance.h"
#include "services/cli/hub/hub.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/progress.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/parse.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_flags.h"
#include "shared/base/spelling.h"
#include "shared/families/model.h"
#include "shared/text/tokenizer.h"

namespace larder::cli {
namespace {

using Chunks = std::vector<std::vector<wire::TokenId>>;

constexpr std::uint32_t kDefaultContext = 512;
constexpr std::uint32_t kPieceTokens = 256;
constexpr std::uint64_t kMaxTextBytes = 64 * base::kMiB;

struct PerplexityOptions {
  std::string file;
  std::string base;
  std::string folder = "/var/tmp";
  std::uint32_t chunks = UINT32_MAX;
  bool json = false;
};

struct Mean {
  void add(double value) {
    ++count;
    sum += value;
    squares += value * value;
  }
  double value() const { return sum / count; }
  double error() const {
    return std::sqrt(std::max(0.0, squares / count - value() * value()) / std::max(1.0, count - 1));
  }

  double count = 0, sum = 0, squares = 0;
};

struct Scores {
  Mean loss, base_loss, divergence, agreement;
};

// The base model's distributions, in a file with no name, since the two models run one after the
// other.
class Distributions {
 public:
  Distributions(const std::string& folder, std::uint64_t bytes) : file_(nullptr, std::fclose) {
    std::string name = folder + "/larder-perplexity-XXXXXX";
    const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
    if (descriptor < 0) base::fail_errno("cannot create a file in {}", folder);
    ::unlink(name.c_str());
    file_.reset(::fdopen(descriptor, "w+"));
    if (std::filesystem::space(folder).available < bytes) {
      base::fail("{} has no room for {} of the base model's scores; give --chunks or --folder",
                 folder, base::format_bytes(bytes));
    }
  }

  void write(std::span<const float> values) {
    check(std::fwrite(values.data(), values.size_bytes(), 1, file_.get()) == 1);
  }
  void rewind() { check(std::fseek(file_.get(), 0, SEEK_SET) == 0); }
  void read(std::span<float> values) {
    check(std::fread(values.data(), values.size_bytes(), 1, file_.get()) == 1);
  }

 private:
  static void check(bool done) {
    if (!done) base::fail_errno("cannot keep the base model's scores");
  }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// As llama-perplexity cuts them: a model that wants a BOS gets one in place of each chunk's first
// token.
Chunks cut_text(const base::ModelSource& source, const std::string& text, std::size_t length,
                std::size_t most) {
  const text::Tokenizer tokenizer(
      checkpoint::open(source.model, checkpoint::Vocabulary::kRead, {source.mirrors}));
  const std::vector<wire::TokenId> tokens =
      tokenizer.encode({text, {{0, text.size()}}}, text::AddSpecial::kYes);
  if (tokens.size() < length)
    base::fail("the text has {} tokens, fewer than one chunk of {}; lower --context", tokens.size(),
               length);
  const bool has_bos = tokenizer.named().bos && tokenizer.named().bos->id == tokens.front();
  Chunks chunks;
  for (auto first = tokens.begin();
       std::cmp_greater_equal(tokens.end() - first, length) && chunks.size() < most;
       first += length) {
    chunks.emplace_back(first, first + length).front() = has_bos ? tokens.front() : *first;
  }
  return chunks;
}

// Only a chunk's second half is scored, so that each token has some context.
std::uint32_t first_scored(const Chunks& chunks) { return chunks.front().size() / 2 + 1; }
std::uint64_t scored_tokens(const Chunks& chunks) {
  return chunks.size() * (chunks.front().size() - first_scored(chunks));
}

// Distributions are large, and compute does not wait for their reader, so they come in pieces.
void score(const base::Settings& settings, const Chunks& chunks, bool distributions,
           const std::function<void(const wire::Token&)>& take) {
  const PrivateInstance instance(settings);
  ComputeLine line{base::Instance(instance.name())};
  Progress progress("scoring", Progress::Unit::kTokens);
  std::uint64_t done = 0;
  const auto take_token = [&](const wire::Message& message) {
    if (const auto* token = std::get_if<wire::Token>(&message)) {
      take(*token);
      progress.show(++done, scored_tokens(chunks));
    }
  };
  for (const std::vector<wire::TokenId>& chunk : chunks) {
    const std::uint32_t length = chunk.size(), piece = distributions ? kPieceTokens : length;
    for (std::uint32_t first = first_scored(chunks); first < length; first += piece) {
      const std::uint32_t end = std::min(length, first + piece);
      line.generate({.id = done,
                     .tokens = {chunk.begin(), chunk.begin() + end},
                     .prompt_length = end,
                     .score_prompt = true,
                     .first_scored = first,
                     .distributions = distributions,
                     .dials = settings.defaults.dials()},
                    take_token);
    }
  }
}

// The base runs with its weights as stored, the exact KV cache and no dials.
Scores compare(const base::Settings& settings, const PerplexityOptions& options,
               const std::string& text, const Chunks& chunks) {
  base::Settings exact = settings;
  exact.source.model = resolve_model(options.base);
  exact.load.dense_type.clear();
  exact.source.mirrors.clear();
  exact.workers.addresses.clear();
  exact.defaults = {};
  exact.kv_type = base::KvType::kF32;
  const auto vocabulary = [](const base::Settings& of) {
    return families::describe(of.source, of.load).vocabulary;
  };
  std::vector<float> theirs(vocabulary(exact));
  if (theirs.size() != vocabulary(settings) ||
      cut_text(exact.source, text, chunks.front().size(), chunks.size()) != chunks) {
    base::fail("{} and {} have different vocabularies, or tokenize the text differently",
               settings.source.model, exact.source.model);
  }
  Distributions kept(options.folder, scored_tokens(chunks) * theirs.size() * sizeof(float));
  Scores scores;
  score(exact, chunks, true, [&](const wire::Token& token) {
    scores.base_loss.add(-token.logprob);
    kept.write(token.distribution);
  });
  kept.rewind();
  score(settings, chunks, true, [&](const wire::Token& token) {
    const std::vector<float>& ours = token.distribution;
    kept.read(theirs);
    double divergence = 0;
    for (std::size_t i = 0; i < ours.size(); ++i)
      divergence += std::exp(theirs[i]) * (theirs[i] - ours[i]);
    scores.loss.add(-token.logprob);
    scores.divergence.add(divergence);
    scores.agreement.add(std::ranges::max_element(ours) - ours.begin() ==
                                 std::ranges::max_element(theirs) - theirs.begin()
                             ? 1
                             : 0);
  });
  return scores;
}

std::string report(const Scores& scores, bool json) {
  std::string lines = json ? fmt::format(R"({{"tokens": {})", scores.loss.count)
                           : fmt::format("{:18}{}\n", "tokens scored", scores.loss.count);
  const auto add = [&](std::string_view key, std::string_view label, const Mean& mean,
                       bool is_loss) {
    if (mean.count == 0) return;
    const double value = is_loss ? std::exp(mean.value()) : mean.value();
    const double error = mean.error() * (is_loss ? value : 1);
    lines += json ? fmt::format(R"(, "{0}": {1}, "{0}_error": {2})", key, value, error)
                  : fmt::format("{:18}{:.5g} ± {:.2g}\n", label, value, error);
  };
  add("perplexity", "perplexity", scores.loss, true);
  add("base_perplexity", "base perplexity", scores.base_loss, true);
  add("kl_divergence", "KL divergence", scores.divergence, false);
  add("top1_agreement", "top-1 agreement", scores.agreement, false);
  return json ? lines + "}\n" : lines;
}

bool suits_perplexity(std::string_view name) {
  constexpr std::string_view kOffered[] = {
      "model",      "mirror",      "memory",       "context", "threads", "prefill-chunk",
      "kv-type",    "dense-type",  "rope-scaling", "isa",     "io",      "gpu",
      "gpu-memory", "gpu-offload", "log-level"};
  return name.starts_with("expert-") || std::ranges::count(kOffered, name) > 0;
}

}  // namespace

void perplexity(base::Command command, base::Arguments arguments) {
  PerplexityOptions options;
  command.options = {
      {"-f,--file", "FILE", "The text to score, in chunks of --context tokens, or 512",
       [&](const std::string& text) { options.file = text; }, true},
      {"--base", "MODEL", "The model to measure the KL divergence from",
       [&](const std::string& text) { options.base = text; }},
      {"--chunks", "N", "Score only this many chunks",
       [&](const std::string& text) { options.chunks = base::parse_count(text, 1, UINT32_MAX); }},
      {"--folder", "FOLDER", "Where the base model's scores lie for the run [/var/tmp]",
       [&](const std::string& text) { options.folder = text; }},
      {"--json", "", "Print JSON", [&](const std::string&) { options.json = true; }}};
  std::optional<base::Settings> settings =
      base::parse_settings(std::move(command), arguments, suits_perplexity);
  if (!settings) return;
  if (settings->source.model.empty()) base::fail<base::UsageError>("no model is given");
  settings->context = settings->context.value_or(kDefaultContext);
  if (settings->context < 3U) base::fail<base::UsageError>("--context must be at least 3");
  settings->parallel = 1;
  settings->load.speculation = base::Switch::kOff;
  settings->state_dir.clear();
  settings->trace.clear();

  const std::string text = base::plain_text(base::read_file(options.file, kMaxTextBytes));
  defer_stop_signals();
  settings->source.model = resolve_model(settings->source.model);
  const Chunks chunks = cut_text(settings->source, text, *settings->context, options.chunks);
  Scores scores;
  if (options.base.empty()) {
    score(*settings, chunks, false,
          [&](const wire::Token& token) { scores.loss.add(-token.logprob); });
  } else {
    scores = compare(*settings, options, text, chunks);
  }
  print_result(report(scores, options.json));
}

}  // namespace larder::cli
