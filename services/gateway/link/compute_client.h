// The requests that compute is working on. Each is kept until its last token and sent again if
// compute dies, so that its listener sees one unbroken answer. It is used, and calls the listeners,
// only on the loop's thread.
//
// A death counts against the requests that compute was working on, until each advances again. One
// with two against it is sent alone, so that the third falls on the request that is the cause.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "services/gateway/link/service_link.h"

namespace larder::gateway::link {

class ComputeClient {
 public:
  static constexpr int kMaxDeaths = 3;

  // It may cancel its request from within any call but on_outlook. It hears nothing after
  // on_finished or cancel.
  class Listener {
   public:
    virtual ~Listener() = default;
    // Also when compute has gone, since the request then waits.
    virtual void on_outlook(const wire::Outlook& outlook) = 0;
    virtual void on_progress(const wire::Progress& progress) = 0;
    virtual void on_token(const wire::Token& token) = 0;
    // To be answered with give(), at any later time.
    virtual void on_ask_input(std::uint32_t span) = 0;
    virtual void on_finished(const wire::Finished& finished) = 0;
  };

  struct Patience {
    std::chrono::milliseconds absence;  // for which requests wait after compute has gone
    std::chrono::milliseconds swap;     // after which a successor that is silent counts as gone
  };

  ComputeClient(http::Loop& loop, std::string endpoint, const Patience& patience,
                std::function<wire::Vocabulary()> vocabulary);

  // It has answered on the present connection.
  bool up() const { return up_; }

  // It has left for a swap, and its successor has neither answered nor stayed silent yet.
  bool swapping() const { return leaving_ && !up_; }

  // Runs the task at once, or during a swap when the successor has answered or stayed silent.
  void after_swap(http::Task task);

  // Empty until compute is first ready, and once it has been absent too long. Nothing may be
  // submitted then.
  const std::optional<wire::ComputeStatus>& status() const { return status_; }

  // Chooses the request's id.
  wire::RequestId submit(wire::Generate generate, Listener& listener);

  // Sends it, unless the compute that asked for it has gone.
  void give(wire::SpanInput input);

  // An id that has finished is ignored.
  void cancel(wire::RequestId id);

 private:
  struct Job {
    wire::Generate generate;  // with the answer so far
    Listener* listener = nullptr;
    std::uint32_t next_position = 0;
    std::uint32_t committed = 0;  // the most that any compute has reported
    int deaths = 0;
    bool sent = false;              // on the present connection
    bool started = false;           // by the present compute
    std::set<std::uint32_t> asked;  // spans whose input the present compute waits for
  };

  void receive(const wire::Message& message);
  void take(const wire::Outlook& outlook);
  void take(const wire::Progress& progress);
  void take(const wire::Token& token);
  void take(const wire::AskInput& ask);
  void acquit(Job& job);
  void send_jobs();
  void finish(const wire::Finished& finished);
  void resume(const wire::ComputeStatus& status);
  void lose();
  void give_up();
  void end_swap();

  Patience patience_;
  std::function<wire::Vocabulary()> vocabulary_;
  bool sent_vocabulary_ = false;  // on the present connection
  bool up_ = false;
  bool leaving_ = false;
  std::optional<wire::ComputeStatus> status_;
  wire::RequestId last_id_ = 0;
  std::map<wire::RequestId, Job> jobs_;
  std::vector<http::Task> waiting_;  // for the successor
  http::Timer silence_;
  http::Timer absence_;
  ServiceLink link_;
};

}  // namespace larder::gateway::link
