// Continuous batching with chunked prefill. Up to `parallel` requests run. Those that are decoding
// share one step, and the prompts share one chunk, or one of them takes it for a stretch. A chunk
// whose experts take long to read is logged as a stretch too. Short
// prompts that arrive meanwhile pass it in express steps.
//
// A request gets a place only when it can go on, and places are shared evenly between calls, so
// that one with many choices does not fill them all. Otherwise the oldest goes first. When pages
// run out, the youngest is preempted and waits: the pages that it loses are computed again, to the
// same bits. It owns the requests. The engine owns it, on compute's main thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <vector>

#include "services/compute/batch.h"
#include "services/compute/sequences/stretch_log.h"

namespace larder::compute {

class Scheduler {
 public:
  struct Hooks {
    // Sees each request just before its sequence is closed for good.
    std::function<void(const Request&)> on_leave = [](const Request&) {};
    // Whether these tokens can be restored from disk.
    std::function<bool(const base::Digest& salt, Tokens)> is_saved = [](const auto&, Tokens) {
      return false;
    };
  };

  // Nothing of a chunk outlives compute unless it is logged as a stretch, so it is short in time.
  struct ChunkBounds {
    std::size_t rows = SIZE_MAX;
    std::size_t unlogged_rows = SIZE_MAX;  // with more, reading its experts takes too long
    bool moves_experts = true;            // from disk or over a bus, which a stretch does only once
    std::size_t stretch_rows = SIZE_MAX;  // that can be parked now
  };

  Scheduler(PagePool& pages, StretchLog& log, const store::ComputeGrant& grant, Hooks hooks);

  // It stays at its address until it is over and update() is called.
  Request& add(Request request);
  Request* find(const wire::Peer& peer, wire::RequestId id);

  // Drops the requests that are over, and finds places and pages for those that may run. A batch
  // is cleared if one of its requests leaves or loses its pages.
  void update();

  // Ends every request, as update() would.
  void clear();

  // As of the last update. All are oldest first.
  std::list<Request>& requests() { return requests_; }
  const std::vector<Request*>& running() const { return running_; }
  const std::vector<Request*>& decoders() const { return decoders_; }  // of the next decode step
  std::size_t waiting() const { return requests_.size() - running_.size(); }
  bool has_prompts() const;

  // Each is under way from when it is planned until its caller clears it.
  Batch& chunk() { return chunk_; }
  Batch& express() { return express_; }
  bool is_in_stretch() const { return !chunk_.empty() && is_stretching(*chunk_.slices[0].request); }
  bool has_stretch() const { return log_.is_live(); }
  // For a drive, or for embeddings that a predecessor has taken with it.
  bool stretch_waits() const;
  // Ends a stretch that is suspended, or that lacks such embeddings.
  void end_idle_stretch();
  // Ends one that lacks them, unless a short prompt can pass it and free the room for them.
  void end_stalled_stretch();
  // Whether a batch or the log depends on its pages.
  bool is_under_way(const Request& request) const;

  // Each of the decoders gets a row, and one for each chosen draft that there are pages for.
  void plan_decode(Batch& batch);
  void plan_chunk(const ChunkBounds& bounds);
  void plan_express(std::size_t most_rows = SIZE_MAX);
  // Its pages now hold `tokens`, which ends its stretch, if it has one.
  void commit(Request& request, Tokens tokens);

  // Takes up what has been computed or restored since it was opened. False if it has lost its
  // pages.
  bool reopen(Request& request);

 private:
  using Place = std::list<Request>::iterator;

  std::size_t short_rows() const;
  bool is_long(const Request* request) const { return request->uncomputed() > short_rows(); }
  bool has_room_for_long_prompt() const;
  bool is_soon_done(Request& request);
  std::size_t places_of(std::size_t group) const;
  Request* place_to_take_for(const Request& request) const;
  bool open(Request& request);
  void admit();
  void grow(Place request);
  void close(Request& request);
  void list_running();

  std::vector<Request*> find_prompts(std::size_t most_rows);
  void share_chunk(std::span<Request* const> prompts, std::size_t most_rows);
  bool may_stretch(const Request& request) const;
  bool is_stretching(const Request& request) const;
  bool stretch_lacks_spans() const;
  void begin_stretch();
  void end_stretch();

  PagePool& pages_;
  StretchLog& log_;
  store::ComputeGrant grant_;
  Hooks hooks_;
  std::list<Request> requests_;
  std::vector<Request*> running_;  // those whose sequences are open
  std::vector<Request*> decoders_;
  Batch chunk_, express_;
  // For each of the log's prompts, its request or null. Empty while all are suspended.
  std::vector<Request*> stretching_;
  bool may_admit_ = false;  // something has changed for those that wait
};

}  // namespace larder::compute
