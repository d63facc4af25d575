#include "services/compute/prefill_pace.h"

#include <algorithm>
#include <cmath>

namespace larder::compute {
namespace {

// The positions of a prompt that are left for the chunks after the present one.
struct Rest {
  Request* request = nullptr;
  std::size_t first = 0;
  std::size_t end = 0;
  bool is_short = false;  // it goes before the others
};

// What it will reuse of an older request's tokens, once those have been computed.
std::size_t shared_positions(const Request& request, const Request& older) {
  if (request.generate.cache_salt != older.generate.cache_salt) return 0;
  const std::vector<wire::TokenId>& tokens = request.generate.tokens;
  const std::size_t same =
      std::ranges::mismatch(tokens, older.generate.tokens).in1 - tokens.begin();
  return std::min(same, request.most_reused());
}

// In the order in which the scheduler will take them.
std::vector<Rest> find_rests(std::span<Request* const> running, const Batch& chunk,
                             std::size_t chunk_rows) {
  std::vector<Rest> rests;
  for (Request* request : running) {
    if (request->over || !request->is_prompt()) continue;
    Rest rest{request, request->sequence.committed, request->generate.tokens.size()};
    const auto slice = std::ranges::find(chunk.slices, request, &Slice::request);
    if (slice != chunk.slices.end()) rest.first += slice->rows;
    rest.is_short = rest.end - rest.first <= chunk_rows / 2;
    for (const Rest& older : rests) {
      if (rest.is_short) break;  // it does not wait for them
      rest.first = std::max(rest.first, shared_positions(*request, *older.request));
    }
    rests.push_back(rest);
  }
  std::ranges::stable_partition(rests, &Rest::is_short);
  return rests;
}

}  // namespace

PrefillPace::PrefillPace(const families::Model& model, std::size_t chunk_rows)
    : cost_(model), layers_(model.own_layers()), chunk_rows_(chunk_rows) {
  for (const families::Layer& layer : std::span(model.layers).first(layers_)) {
    ends_layer_.resize(ends_layer_.size() + layer.branches.size());
    ends_layer_.back() = true;
  }
}

void PrefillPace::begin(const Batch& chunk) {
  chunk_ = {.chunks = 1, .rows = static_cast<double>(chunk.step.rows.size())};
  for (const Slice& slice : chunk.slices) {
    const std::size_t first = chunk.step.rows[slice.first_row].position;
    chunk_.attention_macs += cost_.macs(first, first + slice.rows);
  }
  branches_done_ = 0;
  layer_ = {};
}

// Only whole layers count, since a layer's branches are unlike.
void PrefillPace::add_branch(const Times& times) {
  layer_.attention_s += times.attention_s;
  layer_.waiting_s += times.waiting_s;
  layer_.rest_s += times.rest_s;
  if (!ends_layer_.at(branches_done_++)) return;
  const double share = 1.0 / layers_;
  const double kept = std::exp(-share);  // so that the memory is about a chunk long
  const auto add = [kept](double& sum, double value) { sum = kept * sum + value; };
  add(done_.work.chunks, share);
  add(done_.work.rows, share * chunk_.rows);
  add(done_.work.attention_macs, share * chunk_.attention_macs);
  add(done_.times.attention_s, layer_.attention_s);
  add(done_.times.waiting_s, layer_.waiting_s);
  add(done_.times.rest_s, layer_.rest_s);
  layer_ = {};
}

double PrefillPace::seconds_for(const Work& work) const {
  const auto& [measured, times] = done_;
  return times.waiting_s * work.chunks / measured.chunks +
         times.rest_s * work.rows / measured.rows +
         times.attention_s * work.attention_macs / std::max(measured.attention_macs, 1.0);
}

// A prompt ends with the chunk that holds its last row, and later prompts fill that chunk up.
std::vector<PrefillPace::Estimate> PrefillPace::estimate(std::span<Request* const> running,
                                                         const Batch& chunk) const {
  if (done_.work.chunks == 0) return {};
  const double chunk_left_s =
      seconds_for(chunk_) * (1 - static_cast<double>(branches_done_) / ends_layer_.size());
  const std::vector<Rest> rests = find_rests(running, chunk, chunk_rows_);
  std::vector<Estimate> estimates;
  std::size_t rows_through_it = 0;
  for (const Rest& own : rests) {
    rows_through_it += own.end - own.first;
    const std::size_t chunks =
        own.first == own.end ? 0 : base::divide_up(rows_through_it, chunk_rows_);
    Work work{.chunks = static_cast<double>(chunks)};
    std::size_t room = chunks * chunk_rows_;
    for (const Rest& rest : rests) {
      const std::size_t rows = std::min(rest.end - rest.first, room);
      if (rows == 0) continue;
      room -= rows;
      work.rows += rows;
      work.attention_macs += cost_.macs(rest.first, rest.first + rows);
    }
    estimates.push_back({own.request, chunk_left_s + seconds_for(work)});
  }
  return estimates;
}

}  // namespace larder::compute
