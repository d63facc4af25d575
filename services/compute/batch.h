// The rows that go through the model together, and the requests that they belong to.
#pragma once

#include <cstddef>
#include <vector>

#include "services/compute/request.h"
#include "services/compute/runtime/step.h"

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
  bool has(const Request& request) const;
  const Slice& slice_of(std::size_t row) const;

  // The request's next rows. They write the states that are planned for its sequence.
  void add_planned_rows(const PagePool& pages, Request& request, std::size_t rows);
  // The same, with those states planned anew.
  void add_rows(PagePool& pages, Request& request, std::size_t rows);
  // To the last slice: a row for each of its chosen drafts that there are pages for.
  void add_drafts(PagePool& pages);

  Step step;
  std::vector<Slice> slices;
  bool is_ending = false;  // some prompt has its first token, so only logits are left to compute
};

}  // namespace larder::compute
