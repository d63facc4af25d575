// Continuous batching with chunked prefill. Up to `parallel` requests run, oldest first. Those that
// are decoding share one step, and the prompts share one chunk. When pages run out, the youngest is
// preempted and waits: the pages that it loses are computed again, to the same bits. It owns the
// requests. The engine owns it, on compute's main thread.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <vector>

#include "services/compute/request.h"
#include "services/compute/runtime/step.h"
#include "services/compute/sequences/page_pool.h"

namespace larder::compute {

// A request's consecutive rows in a step.
struct Slice {
  Request* request = nullptr;
  std::size_t first_row = 0;
  std::size_t rows = 0;
  std::size_t drafts = 0;  // the last so many rows are draft tokens
};

struct Batch {
  bool empty() const { return slices.empty(); }
  void clear();
  const Slice& slice_of(std::size_t row) const;

  Step step;
  std::vector<Slice> slices;
};

class Scheduler {
 public:
  // `on_leave` sees each request's sequence just before it is closed for good.
  Scheduler(PagePool& pages, const store::ComputeGrant& grant,
            std::function<void(const Sequence&)> on_leave);

  // It stays at its address until it is over and update() is called.
  Request& add(Request request) { return requests_.emplace_back(std::move(request)); }
  Request* find(const wire::Peer& peer, wire::RequestId id);

  // Drops the requests that are over, and finds pages for those that may run. If one in `chunk`
  // loses its pages, the chunk is cleared.
  void update(Batch& chunk);

  // Ends every request, as update() would.
  void clear(Batch& chunk);

  // As of the last update.
  std::list<Request>& requests() { return requests_; }  // the running ones first
  const std::vector<Request*>& running() const { return running_; }
  const std::vector<Request*>& decoders() const { return decoders_; }  // of the next decode step
  std::size_t waiting() const { return requests_.size() - running_.size(); }
  bool has_prompts() const;

  // Each of the decoders gets a row, and one for each chosen draft that there are pages for.
  void plan_decode(Batch& batch);

  // Takes up what has been computed or restored since it was opened. False if it has lost its
  // pages.
  bool reopen(Request& request);

  // Fills the next prefill chunk. No chunk may be under way.
  void plan_chunk(Batch& batch);

 private:
  void add_rows(Batch& batch, Request& request, std::size_t rows);
  void add_drafts(Batch& batch, Request& request);
  bool find_pages(std::list<Request>::iterator request, Batch& chunk);
  void close(Request& request, Batch& chunk);

  PagePool& pages_;
  store::ComputeGrant grant_;
  std::function<void(const Sequence&)> on_leave_;
  std::list<Request> requests_;  // oldest first
  std::vector<Request*> running_;
  std::vector<Request*> decoders_;
};

}  // namespace larder::compute
