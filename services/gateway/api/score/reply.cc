#include "services/gateway/api/score/reply.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <list>
#include <map>
#include <span>

#include "services/gateway/api/answer.h"
#include "services/gateway/api/openai/errors.h"
#include "services/gateway/generation/spans.h"

namespace larder::gateway::score {
namespace {

using generation::RequestError;
using Ids = std::span<const wire::TokenId>;

// Of the prompt's copies that are with compute at once.
constexpr std::size_t kMostOpenBytes = 16 << 20;

// One request: the prompt and `stem`, and then the next token of each of these choices.
struct Branch {
  Ids stem;
  std::size_t scored = 0;  // of the stem, by an earlier request
  std::vector<std::size_t> choices;
};

Ids stem_of(const Choice& choice) { return Ids(choice.tokens).first(choice.tokens.size() - 1); }

std::deque<Branch> plan_branches(const std::vector<Choice>& choices) {
  Ids common = stem_of(choices.front());
  for (const Choice& choice : choices)
    common = {common.begin(), std::ranges::mismatch(common, stem_of(choice)).in1};
  std::deque<Branch> branches{{.stem = common}};
  std::map<std::vector<wire::TokenId>, std::size_t> by_stem;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    branches.front().choices.push_back(i);
    const Ids stem = stem_of(choices[i]);
    if (stem.size() == common.size()) continue;
    const auto [place, is_new] = by_stem.try_emplace({stem.begin(), stem.end()}, branches.size());
    if (is_new) branches.push_back({stem, common.size() + 1});
    branches[place->second].choices.push_back(i);
  }
  return branches;
}

std::size_t held_bytes(const Question& question) {
  std::size_t bytes = fixed_bytes(question.request) + api::kReplyBytes;
  if (question.request.media) bytes += generation::held_bytes(*question.request.media);
  for (const Choice& choice : question.choices) {
    bytes += sizeof choice + sizeof(Branch) + choice.text.size() +
             choice.tokens.size() * sizeof(wire::TokenId);
  }
  return bytes;
}

void check_fit(const Question& question, const wire::ComputeStatus& compute) {
  const std::size_t prompt = question.request.prompt.size();
  for (std::size_t i = 0; i < question.choices.size(); ++i) {
    const std::size_t tokens = prompt + question.choices[i].tokens.size();
    if (tokens <= compute.context) continue;
    throw RequestError(
        400,
        fmt::format("The prompt and 'choices[{}]' have {} tokens. This model's maximum context "
                    "length is {} tokens; shorten them, or serve with a larger --context",
                    i, tokens, compute.context),
        question.request.prompt_field, "context_length_exceeded");
  }
}

class ScoreReply final : public http::Reply {
 public:
  ScoreReply(const generation::Model& model, Question question, const generation::Context& context)
      : model_(model),
        context_(context),
        question_(std::move(question)),
        waiting_(plan_branches(question_.choices)),
        logprobs_(question_.choices.size()) {
    const auto& compute = context.compute.status();
    if (!compute) throw RequestError(503, "the model is not ready; see /status");
    check_fit(question_, *compute);
    if (const auto shortage = context.charge.set(held_bytes(question_), http::Stage::kStarting,
                                                 !question_.request.media))
      throw RequestError(shortage->status, shortage->message);
    // Twice compute's places, so that a whole batch is waiting when one ends.
    most_open_ =
        std::max<std::size_t>(1, std::min(std::size_t{2} * compute->parallel,
                                          kMostOpenBytes / fixed_bytes(question_.request)));
    open_next();
  }

  std::optional<http::Part> poll() override try {
    open_.remove_if([this](const Open& open) { return collect(open); });
    while (cached_tokens_ && !waiting_.empty() && open_.size() < most_open_) open_next();
    if (!open_.empty()) return std::nullopt;
    if (!document_) document_ = word();
    return document_->poll();
  } catch (const RequestError& error) {
    return http::Part{api::error_head(error), openai::error_json(error)};
  }

 private:
  struct Open {
    Open(Branch asked, generation::Request request, const generation::Model& model,
         const generation::Context& context)
        : branch(std::move(asked)),
          charge(context.charge.pool()),
          generation(std::move(request), model, context.with(charge)) {}

    Branch branch;
    http::Charge charge;
    generation::Generation generation;
  };

  void open_next() {
    Branch branch = std::move(waiting_.front());
    waiting_.pop_front();
    generation::Request request = question_.request;
    request.first_scored = request.prompt.size() + branch.scored;
    request.prompt.insert(request.prompt.end(), branch.stem.begin(), branch.stem.end());
    request.prompt_logprobs = 0;
    request.max_tokens = 1;
    request.sampling.temperature = 0;
    request.reading = {.streamed = false, .keeps_tokens = true};
    for (const std::size_t choice : branch.choices)
      request.candidates.push_back(question_.choices[choice].tokens[branch.stem.size()]);
    open_.emplace_back(std::move(branch), std::move(request), model_, context_);
  }

  // Whether it has ended. Each choice's sum is taken in the order of its tokens.
  bool collect(const Open& open) {
    const generation::End* end = open.generation.end();
    if (end == nullptr) return false;
    if (end->error) throw RequestError(*end->error);
    const generation::Tokens tokens = open.generation.tokens();
    const std::vector<std::size_t>& choices = open.branch.choices;
    if (tokens.empty() || tokens.back().top.size() != choices.size())
      throw RequestError(501, "the compute service is of an older release; run larder upgrade");
    for (std::size_t i = 0; i < choices.size(); ++i) {
      for (const generation::Token& token : tokens)
        logprobs_[choices[i]] += token.in_prompt ? token.logprob.value() : token.top[i].score;
    }
    if (!cached_tokens_) cached_tokens_ = end->cached_tokens;
    return true;
  }

  api::Document word() const {
    const double largest = std::ranges::max(logprobs_);
    double total = 0;
    for (const double logprob : logprobs_) total += std::exp(logprob - largest);
    std::size_t choice_tokens = 0;
    for (const Choice& choice : question_.choices) choice_tokens += choice.tokens.size();
    const std::size_t prompt_tokens = question_.request.prompt.size();

    api::Document document;
    document.text(
        fmt::format(R"({{"object":"score","model":{},"choices":)", api::quote(model_.name)));
    document.list(logprobs_.size(), [this, largest, total](std::size_t i) {
      const Choice& choice = question_.choices[i];
      return fmt::format(R"({{"index":{},"text":{},"logprob":{},"probability":{},"tokens":{}}})", i,
                         api::quote(choice.text), logprobs_[i],
                         std::exp(logprobs_[i] - largest) / total, choice.tokens.size());
    });
    document.text(
        fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                    R"("prompt_tokens_details":{{"cached_tokens":{}}}}}}})",
                    prompt_tokens, choice_tokens, prompt_tokens + choice_tokens,
                    std::min<std::size_t>(cached_tokens_.value(), prompt_tokens)));
    return document;
  }

  const generation::Model& model_;
  generation::Context context_;
  const Question question_;  // the branches point into it
  std::deque<Branch> waiting_;
  std::list<Open> open_;
  std::size_t most_open_ = 1;
  std::vector<double> logprobs_;
  std::optional<std::uint32_t> cached_tokens_;  // known once the first request has ended
  std::optional<api::Document> document_;
};

}  // namespace

std::unique_ptr<http::Reply> make_reply(const generation::Model& model, Question question,
                                        const generation::Context& context) {
  assert(!question.request.prompt.empty() && !question.choices.empty());
  return std::make_unique<ScoreReply>(model, std::move(question), context);
}

}  // namespace larder::gateway::score
