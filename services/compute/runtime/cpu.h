// The kernels and the threads that run them. One thread starts jobs, and a task must not start
// another.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/kernels.h"
#include "services/compute/runtime/thread_pool.h"
#include "services/compute/runtime/tiling.h"

namespace larder::compute {

struct Cpu {
  static constexpr std::size_t kLeastTaskFloats = 16384;
  static constexpr std::size_t kTallies = 2048;

  // What one of a job's first two phases may use.
  struct Room {
    Tiling tiling;
    std::vector<Tally> tallies = std::vector<Tally>(kTallies);  // all zero between jobs
  };

  Cpu(const kernels::Kernels& table, std::size_t thread_count, std::function<void()> on_task,
      Seating seating = {}, NodeOf find_node = {})
      : kernels(table),
        threads(thread_count, std::move(on_task), std::move(seating)),
        node_of(std::move(find_node)),
        first{{thread_count, threads.nodes(), node_of}},
        second{{thread_count, threads.nodes(), node_of}} {}

  // Calls work(tile) for all of the products, in one job.
  template <typename Work>
  void each_tile(std::span<const kernels::Product> products, const Work& work) {
    const auto tiles = [&](std::size_t from, std::size_t end, std::size_t) {
      first.tiling.each_tile(from, end, work);
    };
    threads.run({Phase(first.tiling.cut(products), tiles)});
  }

  void multiply(std::span<const kernels::Product> products) {
    each_tile(products,
              [&](const Tile& tile) { kernels.multiply(tile.cut(products[tile.product])); });
  }

  // Calls work(row) for light work, of about `width` additions a row. Rows that take less time than
  // a job's barrier stay on the calling thread.
  template <typename Work>
  void each_row(std::size_t rows, std::size_t width, const Work& work) {
    const std::size_t share = kLeastTaskFloats / width + 1;
    threads.run((rows + share - 1) / share, [&](std::size_t task, std::size_t) {
      for (std::size_t row = task * share; row < rows && row < (task + 1) * share; ++row) work(row);
    });
  }

  const kernels::Kernels& kernels;
  ThreadPool threads;
  NodeOf node_of;
  Room first, second;
};

}  // namespace larder::compute
