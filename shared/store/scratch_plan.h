// The sizes of compute's working buffers. The budget adds them up and compute allocates them, so
// the two cannot disagree.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/weight_type.h"
#include "shared/families/model.h"
#include "shared/store/sequence_layout.h"

namespace larder::store {

// For each activation type; zero where no weight takes it.
using ActivationBytes = std::array<std::uint64_t, kernels::kActivationTypeCount>;

// The floats that a mixer needs for each row, in the order in which its block names them.
std::array<std::uint64_t, 8> row_widths(const families::Attention& attention);
std::array<std::uint64_t, 5> row_widths(const families::LatentAttention& attention);
std::array<std::uint64_t, 7> row_widths(const families::CompressedAttention& attention);
std::array<std::uint64_t, 8> row_widths(const families::DeltaNet& net);
// The same for the other users of that buffer.
std::array<std::uint64_t, 2> row_widths(const families::HyperConnection& lanes,
                                        const families::Model& model);
std::array<std::uint64_t, 4> row_widths(const families::GatedHyperConnection& lanes,
                                        const families::Model& model);
std::array<std::uint64_t, 5> row_widths(const families::NgramMemory& memory,
                                        const families::Model& model);

// A row of the residual stream: its lanes, and then the weights that it carries for reading them,
// writing to them and mixing them.
std::uint64_t stream_width(const families::Model& model);

struct ScratchPlan {
  static constexpr std::uint64_t kTileRows = 8;     // pass over a span while it is in the L2 cache
  static constexpr std::uint64_t kLatentRows = 64;  // are absorbed at a time, since each is wide
  static constexpr std::uint64_t kRatedRows = 8;    // have their keys rated at a time

  ScratchPlan(const families::Model& model, const ComputeGrant& grant);

  std::uint64_t bytes(std::uint64_t threads) const;

  std::uint64_t rows = 0;        // tokens in a step
  std::uint64_t picks = 0;       // pairs of a token and an expert, in a layer
  std::uint64_t wave_picks = 0;  // those multiplied together
  std::uint64_t logit_rows = 0;

  // In floats.
  // For each row of a chunk, and of the steps between its layers: the stream, and a block's input
  // and output.
  std::uint64_t residuals = 0;
  std::uint64_t stream = 0;  // a block's output
  std::uint64_t mixing = 0;  // for row_widths()
  std::uint64_t absorbed = 0;
  std::uint64_t pooling = 0;        // a key maker's projections
  std::uint64_t made_keys = 0;      // two of these
  std::uint64_t index_queries = 0;  // with their weights
  std::uint64_t ratings = 0;
  std::uint64_t thread_biases = 0;
  std::uint64_t thread_results = 0;  // of spans, for each thread
  std::uint64_t rotations = 0;
  std::uint64_t span_results = 0;
  std::uint64_t router_logits = 0;
  std::uint64_t gated = 0;  // a wave's gates
  std::uint64_t ups = 0;
  std::uint64_t expert_outputs = 0;
  std::uint64_t shared_weights = 0;
  std::uint64_t expert_space = 0;
  std::uint64_t logits = 0;
  std::uint64_t draft_stream = 0;  // four of these
  std::uint64_t tap_width = 0;     // of a row, for a block head
  std::uint64_t pair_biases = 0;
  std::uint64_t block_head = 0;  // all that it takes

  std::uint64_t most_keys = 0;    // that an indexer picks for a row
  std::uint64_t most_blocks = 0;  // in its shortlist
  std::uint64_t ring_bytes = 0;
  std::uint64_t thread_page_bytes = 0;   // a span of keys, gathered
  std::uint64_t thread_input_bytes = 0;  // one head's part of the absorbed rows, prepared

  ActivationBytes inputs{};
  ActivationBytes gated_inputs{};

  std::uint64_t message_bytes = 0;      // to and from workers
  std::uint64_t bookkeeping_bytes = 0;  // lists of rows, picks, pages, tokens and candidates

 private:
  using Slots = std::span<const SlotPlace>;

  template <std::size_t kCount>
  void fit_rows(const std::array<std::uint64_t, kCount>& widths);
  void fit_junction(const families::Connection& junction, const families::Model& model);
  void fit(const families::Attention& attention, Slots slots, const ComputeGrant& grant);
  void fit(const families::LatentAttention& attention, Slots slots, const ComputeGrant& grant);
  void fit(const families::CompressedAttention& attention, Slots slots, const ComputeGrant& grant);
  void fit(const families::DeltaNet& /*net*/, Slots /*slots*/, const ComputeGrant& /*grant*/) {}
  void fit(const families::Compressor& maker);
  void fit(const families::Indexer& indexer, Slots slots, const ComputeGrant& grant);
  void fit_head(const families::Model& model, const ComputeGrant& grant);
  void fit_gathering(const kernels::HeadLayout& layout);
  void fit(const families::FeedForward& network, const families::ExpertLayer& experts,
           const families::Model& model);
};

}  // namespace larder::store
