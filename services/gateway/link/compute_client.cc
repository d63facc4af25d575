#include "services/gateway/link/compute_client.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "shared/base/log.h"

namespace larder::gateway::link {
namespace {

// Compute may have died between an answer's last token and saying so.
std::optional<wire::Finish> already_finished(const wire::Generate& generate) {
  const std::size_t answered = generate.tokens.size() - generate.prompt_length;
  if (answered == 0) return std::nullopt;
  if (std::ranges::count(generate.stop_tokens, generate.tokens.back()) > 0) {
    return wire::Finish::kStop;
  }
  // Only compute knows whether the last token completed a grammar.
  if (answered >= generate.max_tokens && generate.grammar.empty()) return wire::Finish::kLength;
  return std::nullopt;
}

}  // namespace

ComputeClient::ComputeClient(http::Loop& loop, std::string endpoint, const Patience& patience,
                             std::function<wire::Vocabulary()> vocabulary)
    : patience_(patience),
      vocabulary_(std::move(vocabulary)),
      silence_(loop),
      absence_(loop),
      link_(
          loop, std::move(endpoint), [this](const wire::Message& message) { receive(message); },
          [this] { lose(); }) {}

void ComputeClient::after_swap(http::Task task) {
  if (!leaving_) return task();
  waiting_.push_back(std::move(task));
}

void ComputeClient::end_swap() {
  leaving_ = false;
  silence_.cancel();
  for (const http::Task& task : std::exchange(waiting_, {})) task();
}

wire::RequestId ComputeClient::submit(wire::Generate generate, Listener& listener) {
  const wire::RequestId id = generate.id = ++last_id_;
  const std::uint32_t first_position = generate.score_prompt ? 1 : generate.prompt_length;
  jobs_.emplace(id, Job{std::move(generate), &listener, first_position});
  send_jobs();
  return id;
}

void ComputeClient::give(wire::SpanInput input) {
  const auto found = jobs_.find(input.id);
  if (found != jobs_.end() && found->second.asked.erase(input.span) > 0)
    link_.send(std::move(input));
}

void ComputeClient::cancel(wire::RequestId id) {
  const auto job = jobs_.extract(id);
  if (!job) return;
  if (job.mapped().sent) link_.send(wire::Cancel{id});
  send_jobs();
}

void ComputeClient::send_jobs() {
  if (!up_ || jobs_.empty()) return;
  const auto send = [this](Job& job) {
    if (std::exchange(job.sent, true)) return;
    if (!job.generate.grammar.empty() && !std::exchange(sent_vocabulary_, true))
      link_.send(vocabulary_());
    link_.send(job.generate);
  };
  Job& suspect = std::ranges::max_element(jobs_, {}, [](const auto& job) {
                   return job.second.deaths;
                 })->second;
  if (suspect.deaths >= kMaxDeaths - 1) return send(suspect);
  for (auto& [id, job] : jobs_) send(job);
}

void ComputeClient::acquit(Job& job) {
  if (std::exchange(job.deaths, 0) > 0) send_jobs();
}

void ComputeClient::receive(const wire::Message& message) {
  if (const auto* token = std::get_if<wire::Token>(&message)) return take(*token);
  if (const auto* progress = std::get_if<wire::Progress>(&message)) return take(*progress);
  if (const auto* finished = std::get_if<wire::Finished>(&message)) return finish(*finished);
  if (const auto* status = std::get_if<wire::ComputeStatus>(&message)) return resume(*status);
  if (const auto* outlook = std::get_if<wire::Outlook>(&message)) return take(*outlook);
  if (const auto* ask = std::get_if<wire::AskInput>(&message)) return take(*ask);
  if (!std::holds_alternative<wire::Leaving>(message)) return;
  leaving_ = true;
  silence_.set(patience_.swap, [this] { end_swap(); });
}

void ComputeClient::take(const wire::Outlook& outlook) {
  const auto found = jobs_.find(outlook.id);
  if (found != jobs_.end()) found->second.listener->on_outlook(outlook);
}

void ComputeClient::take(const wire::Progress& progress) {
  const auto found = jobs_.find(progress.id);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  // What a compute service finds cached is not the request's advance.
  if (std::exchange(job.started, true) && progress.committed > job.committed) acquit(job);
  job.committed = std::max(job.committed, progress.committed);
  job.listener->on_progress(progress);
}

void ComputeClient::take(const wire::Token& token) {
  const auto found = jobs_.find(token.id);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  if (token.position < job.next_position) return;  // rows that were given up are scored again
  job.next_position = job.generate.first_scored = token.position + 1;
  if (token.position >= job.generate.prompt_length) {
    job.generate.tokens.push_back(token.token);
    job.generate.score_prompt = false;
  }
  job.started = true;
  acquit(job);
  job.listener->on_token(token);
}

void ComputeClient::take(const wire::AskInput& ask) {
  const auto found = jobs_.find(ask.id);
  if (found == jobs_.end() || ask.span >= found->second.generate.spans.size()) return;
  found->second.asked.insert(ask.span);
  found->second.listener->on_ask_input(ask.span);
}

void ComputeClient::finish(const wire::Finished& finished) {
  const auto job = jobs_.extract(finished.id);
  if (!job) return;
  job.mapped().listener->on_finished(finished);
  send_jobs();
}

void ComputeClient::resume(const wire::ComputeStatus& status) {
  status_ = status;
  if (std::exchange(up_, true)) return;
  absence_.cancel();
  send_jobs();
  end_swap();
}

void ComputeClient::lose() {
  sent_vocabulary_ = false;
  if (!std::exchange(up_, false)) return;
  if (!leaving_) base::log_info("compute has gone, with {} requests open", jobs_.size());
  const auto count = [this](bool Job::* flag) {
    return std::ranges::count_if(jobs_, [flag](const auto& job) { return job.second.*flag; });
  };
  // If it died before it started any, each that it was sent may be the cause.
  const auto blamed = count(&Job::started) > 0 ? &Job::started : &Job::sent;
  const bool certain = blamed == &Job::started || count(&Job::sent) == 1;
  std::vector<wire::Finished> ended;
  for (auto& [id, job] : jobs_) {
    const bool counts = job.*blamed && !leaving_;
    job.sent = job.started = false;
    job.asked.clear();
    job.listener->on_outlook({id, wire::Stage::kWaiting});
    if (const auto reason = already_finished(job.generate)) {
      ended.push_back({id, *reason});
    } else if (counts && ++job.deaths >= kMaxDeaths && certain) {
      ended.push_back({id, wire::Finish::kFailed,
                       fmt::format("compute died {} times during this request", job.deaths)});
    }
  }
  for (const wire::Finished& finished : ended) finish(finished);
  absence_.set(patience_.absence, [this] { give_up(); });
}

void ComputeClient::give_up() {
  status_.reset();
  end_swap();
  const std::string error =
      fmt::format("compute has been away for {} s", patience_.absence.count() / 1e3);
  while (!jobs_.empty()) finish({jobs_.begin()->first, wire::Finish::kFailed, error});
}

}  // namespace larder::gateway::link
