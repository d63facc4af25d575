// Gives the running requests' spans their embeddings, one span at a time, in turns between the
// engine's steps. It asks the gateway for an input only where a prompt's cached prefix ends before
// the span does, and it keeps what it has encoded while there is room. The engine owns it, on
// compute's main thread.
#pragma once

#include <list>

#include "services/compute/scheduler.h"
#include "services/compute/towers/encoding.h"

namespace larder::compute {

class Encoder {
 public:
  struct Hooks {
    std::function<void(Request&, const wire::Message&)> send;
    std::function<void(Request&, wire::Finish, const std::string& error)> finish;
    // Whether more of its prefix may yet come from disk.
    std::function<bool(const Request&)> may_be_restored;
    // Returns the slots that a stretch has borrowed.
    std::function<void()> release_stretch;
  };

  Encoder(const families::Model& model, Cpu& cpu, store::Client& store, Scheduler& scheduler,
          Hooks hooks);

  // Moves a new request's spans from its message, and returns why not if it cannot have them.
  std::optional<std::string> admit(Request& request);

  // After each update of the scheduler: hands out what is ready, and chooses the next span.
  void update();
  void take(const wire::Peer& peer, wire::SpanInput input);

  bool has_work() const { return job_ && job_->encoding; }
  bool awaits_loader() const { return awaits_loader_; }
  // For the spans that the request still lacks, once the speed has been measured.
  std::optional<float> seconds_left(const Request& request) const;
  // One turn of it.
  void work();

 private:
  using Clock = std::chrono::steady_clock;

  struct Job {
    base::Digest key;
    wire::Span span;
    wire::Peer peer;  // with the next two, of whom the input was asked
    wire::RequestId id;
    std::uint32_t index;
    std::unique_ptr<Encoding> encoding;  // once that has come
    std::chrono::duration<double> busy{};
  };

  struct Kept {
    base::Digest key;
    Embeddings embeddings;
  };

  RunnableTower& tower_of(const wire::Span& span) {
    return (span.is_sound ? audio_ : vision_).value();
  }
  std::size_t bytes_to_encode(const wire::Span& span);
  std::optional<std::string> refusal(const wire::Span& span);
  std::optional<std::string> obstacle_to(const wire::Span& span);
  PromptSpan* hand_out(Request& request);
  bool make_room(std::size_t bytes);
  void tend_loan();
  bool await_memory();
  void start(Request& request, const PromptSpan& span);
  void fail_job(const std::string& error);

  const families::Model& model_;
  Cpu& cpu_;
  store::Client& store_;
  Scheduler& scheduler_;
  Hooks hooks_;
  std::optional<RunnableTower> vision_, audio_;
  std::size_t room_bytes_;  // beside the weights that stay
  std::list<Kept> kept_;    // the next to go first
  std::optional<Job> job_;
  std::uint64_t turns_ = 0;
  std::optional<double> token_seconds_;  // of the latest span
  Clock::time_point keep_memory_until_;
  bool awaits_loader_ = false;
};

}  // namespace larder::compute
