// The memory that an op needs only while it runs. Each struct both sizes that memory, given a
// Carver that counts, and takes it, so the budget and the back end cannot disagree.
#pragma once

#include "kernels/ops/kv_cache.h"
#include "shared/program/program.h"

namespace larder::program {

// The most that a step may ask for.
struct Limits {
  std::size_t rows = 0;
  std::size_t decode_rows = 0;
  std::size_t sequences = 0;
  std::size_t context = 0;
  std::size_t threads = 0;
  std::span<const ops::SlotPlace> slots;
  std::size_t chunk_rows = rows;  // of a prefill step
};

// Rows that are prepared for matmuls, in each form that their weights take.
struct PreparedSpace {
  PreparedSpace(ops::Forms forms, std::size_t rows, std::size_t width, ops::Carver& carver);

  std::array<ops::View<std::byte>, kernels::kActivationTypeCount> bytes;
  std::array<std::span<const std::byte*>, kernels::kActivationTypeCount> starts;  // of each row
};

ops::Ring::Space ring_space(ops::SlotId slot, const Limits& limits, ops::Carver& carver);

// For each thread.
struct HeadMatMulSpace {
  HeadMatMulSpace(const ops::HeadMatMul& op, const Limits& limits, ops::Carver& carver);

  ops::View<std::byte> prepared;
  ops::View<const std::byte*> starts;
};

struct AttendSpace {
  static constexpr std::size_t kTileRows = 8;    // pass over a span while it is in the L2 cache
  static constexpr std::size_t kAlikeRows = 32;  // the same, where they all see the same keys

  AttendSpace(const ops::Attend& op, const Limits& limits, ops::Carver& carver);

  ops::Ring::Space ring;
  std::span<std::size_t> first_spans;  // for each row, and the end
  std::span<float> results;            // for each span of a decode step
  // For each thread.
  ops::Rows merged, biases, alike;  // the last has such rows' queries, and two results for each
  ops::View<std::byte> pages;
};

struct SelectSpace {
  static constexpr std::size_t kScoredRows = 8;  // at a time

  SelectSpace(const ops::SelectKeys& op, const Limits& limits, ops::Carver& carver);

  ops::Rows scores;
  ops::View<std::byte> pages;  // for each thread
};

// Experts run in waves, each of as many assignments (pairs of a row and an expert) as fit.
struct ExpertSpace {
  ExpertSpace(const ops::Experts& op, const Limits& limits, ops::Carver& carver);

  std::size_t wave_rows;
  std::size_t widest;  // of the experts, the shared ones too
  PreparedSpace inputs, hidden, activated;
  std::span<float> gates, ups;
  std::span<const std::byte*> gathered;
  std::span<float> results;  // for each assignment
};

std::size_t workspace_bytes(const ops::Op& op, const Limits& limits);

}  // namespace larder::program
