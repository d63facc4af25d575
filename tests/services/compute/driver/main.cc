// engine_driver MODEL [SETTING...]: the engine and the loader in one process, with no gateway, for
// tests/e2e/in_process.py. It takes a service's flags, and answers each line of JSON with one:
//   {"generate": [REQUEST, ...]}  ->  the answers of requests that arrive together, and counts
//     A request has `prompt` and `max_tokens`, and may have what parse_request() reads.
//     Beside "generate" may stand "disk_bytes_per_second", which compute then takes as measured,
//     and "replace_after", a number of turns after which a new engine gets the requests again.
//   {"tokenize": "..."}           ->  the ids
//   {"load_experts": null}        ->  null, once every expert is in RAM
//   {"allocate": null}            ->  the allocations counted while each thread makes three
// With LARDER_STREAM_DENSE set, all the dense weights stream that can, although a tiny model's fit.
// "replace_after" needs LARDER_KEEP_SEGMENTS.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <latch>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "services/compute/engine.h"
#include "services/loader/service.h"
#include "shared/base/host.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/families/model.h"
#include "shared/text/tokenizer.h"
#include "tests/services/compute/driver/allocations.h"

namespace larder::test {
namespace {

using base::Json;

// The loader service, on a thread.
class Loader {
 public:
  explicit Loader(const swap::Process& process)
      : instance_(process.instance), lifeline_(process.lifeline) {
    lifeline_.defer_stop();
    thread_ = std::jthread([this, &process] { serve(process); });
  }

  ~Loader() {
    ::kill(::getpid(), SIGTERM);
    while (!lifeline_.stopping()) std::this_thread::yield();
    waker_.send(wire::Wake{});
    thread_.join();
    store::remove_segments(instance_);
  }

 private:
  // The engine would wait for another loader, so a failure ends the process.
  void serve(const swap::Process& process) try {
    loader::serve(process);
  } catch (const std::exception& error) {
    base::log_error("{}", error.what());
    store::remove_segments(instance_);
    std::_Exit(EXIT_FAILURE);
  }

  base::Instance instance_;
  base::Lifeline& lifeline_;
  wire::Client waker_{instance_.endpoint("loader")};
  std::jthread thread_;
};

wire::Generate parse_request(const Json& json, wire::RequestId id) {
  wire::Generate request;
  request.id = id;
  json.at("prompt").get_to(request.tokens);
  request.prompt_length = request.tokens.size();
  request.max_tokens = json.at("max_tokens");
  request.top_logprobs = 1;
  request.score_prompt = json.value("echo", false);
  request.sampling.temperature = json.value("temperature", 0.0F);
  request.sampling.seed = json.value("seed", 0U);
  request.sampling.repetition_penalty = json.value("repetition_penalty", 1.0F);
  request.dials = {json.value("expert_top_k", 0U), json.value("expert_top_p", 1.0F),
                   json.value("expert_stickiness", 0.0F)};
  for (const Json& pair : json.value("logit_bias", Json::array()))
    request.sampling.logit_bias.push_back({pair.at(0), pair.at(1)});
  return request;
}

// What the engine has sent for one request. Taking a token allocates nothing.
struct Answer {
  explicit Answer(const wire::Generate& request) : prompt_length(request.prompt_length) {
    token_ids.reserve(request.max_tokens);
    logprobs.reserve(prompt_length + request.max_tokens);
  }

  void take(const wire::Token& token) {
    if (token.position >= prompt_length) token_ids.push_back(token.token);
    logprobs.push_back(token.logprob);
    drafts += token.drafts;
    accepted += token.was_drafted ? 1 : 0;
  }

  // The first token comes from prefill, and the next step sets up what the request needs to decode.
  bool is_steady() const { return token_ids.size() >= 2; }

  Json json() const {
    if (!end.value().error.empty()) base::fail("{}", end->error);
    return {{"token_ids", token_ids},
            {"logprobs", logprobs},
            {"cached", cached.value_or(0)},
            {"drafts", drafts},
            {"accepted", accepted}};
  }

  std::uint32_t prompt_length;
  std::vector<wire::TokenId> token_ids;
  std::vector<float> logprobs;
  std::optional<std::uint32_t> cached;  // tokens of the prompt that were reused
  std::uint32_t drafts = 0;
  std::uint32_t accepted = 0;
  std::optional<wire::Finished> end;
};

class Driver {
 public:
  Driver(const base::Settings& settings, const families::Model& model)
      : path_(settings.source.model),
        model_(model),
        instance_(settings.instance),
        cpu_(kernels::select_kernels(settings.isa),
             settings.threads.value_or(base::inspect_host().cores), [] {}),
        store_(instance_, model),
        options_{.prefetch = settings.prefetch, .speculation = settings.load.speculation} {
    start_engine();
    // They last while they are mapped, so a crash leaves none. A new engine needs their names.
    if (std::getenv("LARDER_KEEP_SEGMENTS") == nullptr) store::remove_segments(instance_);
    on_every_thread(watch_allocations);
  }

  Json answer(const Json& command) {
    if (command.contains("generate")) return generate(command);
    if (command.contains("tokenize")) return tokenize(command["tokenize"]);
    if (command.contains("load_experts")) return load_experts();
    if (command.contains("allocate")) return allocate();
    base::fail("unknown command {}", command.dump());
  }

 private:
  void start_engine() {
    engine_.emplace(
        instance_, options_, model_, cpu_, store_, nullptr, compute::GpuOptions{},
        [this](const wire::Peer&, const wire::Message& message) { return take(message); },
        [] { return true; });
  }

  // No task ends until all have begun, so each has a thread of its own.
  void on_every_thread(void (*call)()) {
    std::latch begun(static_cast<std::ptrdiff_t>(cpu_.threads.size()));
    cpu_.threads.run(cpu_.threads.size(), [&](std::size_t, std::size_t) {
      call();
      begun.arrive_and_wait();
    });
  }

  bool take(const wire::Message& message) {
    if (const auto* token = std::get_if<wire::Token>(&message)) {
      answers_.at(token->id).take(*token);
    } else if (const auto* progress = std::get_if<wire::Progress>(&message)) {
      std::optional<std::uint32_t>& cached = answers_.at(progress->id).cached;
      cached = cached.value_or(progress->committed);
    } else if (const auto* end = std::get_if<wire::Finished>(&message)) {
      answers_.at(end->id).end = *end;
    }
    return true;
  }

  void admit(const Json& requests) {
    answers_.clear();
    for (const Json& json : requests) {
      wire::Generate request = parse_request(json, answers_.size());
      answers_.emplace_back(request);
      engine_->admit({}, std::move(request));
    }
  }

  Json generate(const Json& command) {
    admit(command["generate"]);
    const double disk_rate = command.value("disk_bytes_per_second", 0.0);
    const std::uint64_t replace_after = command.value("replace_after", UINT64_MAX);
    std::uint64_t turns = 0, steady_steps = 0, steady_allocations = 0;
    for (bool worked = true; worked; ++turns) {
      if (disk_rate > 0) store_.weights().header().disk_bytes_per_second = disk_rate;
      if (turns == replace_after) {
        start_engine();
        admit(command["generate"]);
      }
      const bool is_steady = std::ranges::all_of(answers_, &Answer::is_steady);
      const std::uint64_t before = allocations();
      worked = engine_->work();
      engine_->tend_tiers();
      if (!worked || !is_steady) continue;
      ++steady_steps;
      steady_allocations += allocations() - before;
    }
    Json result{{"turns", turns},
                {"steady_steps", steady_steps},
                {"steady_allocations", steady_allocations},
                {"misses", store_.weights().header().misses.load()},
                {"bytes_read", store_.weights().bytes_read().front().load()},
                {"streamed_groups", store_.weights().layout().streamed.size()}};
    for (const Answer& each : answers_) result["answers"].push_back(each.json());
    return result;
  }

  Json tokenize(const std::string& text) const {
    const text::Tokenizer tokenizer(checkpoint::open(path_, checkpoint::Vocabulary::kRead));
    return tokenizer.encode({text, {}}, text::AddSpecial::kNo);
  }

  Json load_experts() {
    for (std::uint32_t layer = 0; layer < model_.plan.layers.size(); ++layer) {
      std::vector<std::uint32_t> all(model_.plan.layers[layer].experts.size());
      std::iota(all.begin(), all.end(), 0);
      store::Client::Lease lease(store_, layer, all, store::Use::kDecode);
      while (!lease.done()) lease.release(lease.ready(compute::Step::kCheckInEvery));
    }
    return nullptr;
  }

  // The pointer is volatile so that the compiler keeps the calls.
  Json allocate() {
    const std::uint64_t before = allocations();
    on_every_thread([] {
      constexpr std::align_val_t kAlignment{64};
      void* volatile memory = std::malloc(1);
      std::free(memory);
      memory = ::operator new(1);
      ::operator delete(memory);
      memory = ::operator new(1, kAlignment);
      ::operator delete(memory, kAlignment);
    });
    return allocations() - before;
  }

  std::filesystem::path path_;
  const families::Model& model_;
  base::Instance instance_;
  compute::Cpu cpu_;
  store::Client store_;
  compute::Engine::Options options_;
  std::optional<compute::Engine> engine_;
  std::vector<Answer> answers_;  // by request id
};

// For the loader to adopt.
void make_streaming_segment(const base::Settings& settings) {
  const families::Model model = families::describe(settings.source, settings.load);
  store::Budget budget = store::plan_budget(model, settings.budget(), base::inspect_host());
  budget.streamed = store::streamable_groups(model);
  store::WeightStore::create(base::Instance(settings.instance), model, budget);
}

void drive(const swap::Process& process) {
  const base::Settings& settings = process.settings;
  if (std::getenv("LARDER_STREAM_DENSE") != nullptr) make_streaming_segment(settings);
  const Loader loader(process);
  const families::Model model = families::describe(settings.source, settings.load);
  Driver driver(settings, model);
  for (std::string line; std::getline(std::cin, line);)
    std::cout << driver.answer(Json::parse(line)).dump() << '\n' << std::flush;
}

}  // namespace
}  // namespace larder::test

int main(int argc, char** argv) {
  return larder::swap::run_service("driver", argc, argv, larder::test::drive);
}
