// Times what a grammar adds to each token of an answer. Standard input is a JSON object: "tokens",
// each as a list of bytes, and "cases", each with the "answer" as token ids, and either a "schema",
// or a template's "signs" with "tools" by name and "strict". Each line of output is a case's mean
// and longest time, in microseconds.
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "services/compute/grammar/constraint.h"
#include "services/compute/sampler.h"
#include "services/gateway/grammar/answer.h"

namespace larder {
namespace {

using Json = nlohmann::ordered_json;
using Clock = std::chrono::steady_clock;

wire::Grammar grammar_of(const Json& job) {
  gateway::grammar::Demand demand;
  if (job.contains("schema")) demand.value = {"", &job["schema"]};
  if (job.contains("tools")) {
    for (const auto& [name, schema] : job["tools"].get_ref<const Json::object_t&>())
      demand.functions.push_back({name, &schema, job.value("strict", false)});
  }
  return answer_grammar(gateway::chat::recognise_format(job.value("signs", "")),
                        gateway::chat::Opening::kTurn, demand);
}

// It starts with nothing remembered, as a request does.
void time_case(const Json& job, compute::Matcher& matcher, std::size_t vocabulary) {
  wire::Generate request{
      .stop_tokens = {0}, .sampling = {.temperature = 0}, .grammar = grammar_of(job)};
  compute::Sampler sampler(kernels::select_kernels(""), vocabulary);
  std::vector<float> logits(vocabulary);
  std::optional<compute::Constraint> constraint;
  std::chrono::duration<double, std::micro> total{}, longest{};
  for (const wire::TokenId token : job.at("answer")) {
    logits[token] = 1;
    const Clock::time_point start = Clock::now();
    sampler.sample(request, logits);
    const Clock::time_point unbound = Clock::now();
    if (!constraint) constraint.emplace(request, matcher);
    request.tokens.push_back(sampler.sample(request, logits, constraint->mask()));
    constraint->is_complete();
    const auto added = (Clock::now() - unbound) - (unbound - start);
    total += added;
    longest = std::max<decltype(longest)>(longest, added);
    logits[token] = 0;
    if (request.tokens.back() != token)
      base::fail("token {} is not allowed", request.tokens.size());
  }
  std::cout << total.count() / request.tokens.size() << ' ' << longest.count() << '\n';
}

}  // namespace
}  // namespace larder

int main() try {
  using namespace larder;
  const Json input = Json::parse(std::cin);
  wire::Vocabulary vocabulary;
  for (const Json& token : input.at("tokens")) {
    const auto bytes = token.get<std::vector<std::uint8_t>>();
    vocabulary.tokens.emplace_back(bytes.begin(), bytes.end());
  }
  const std::size_t size = vocabulary.tokens.size();
  compute::Matcher matcher{std::make_shared<compute::TokenTree>(vocabulary, size)};
  for (const Json& job : input.at("cases")) time_case(job, matcher, size);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
