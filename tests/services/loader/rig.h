// The loader's cache and a real client, over a real segment, socket and file.
#pragma once

#include <gmock/gmock.h>
#include <sys/eventfd.h>

#include <numeric>
#include <thread>

#include "services/loader/dense_loader.h"
#include "services/loader/expert_cache.h"
#include "shared/store/client.h"
#include "tests/support/scratch_model.h"

namespace larder::loader {

using namespace std::chrono_literals;
using store::Use;
using Ids = std::vector<std::uint32_t>;

// Real reads, but of at most 5,000 bytes each. Every third is interrupted, and one fails.
class FlakyReader final : public Reader {
 public:
  void start(const Read& read) override {
    const ssize_t got = ::pread(read.descriptor, read.into.data(),
                                std::min<std::size_t>(read.into.size(), 5000), read.offset);
    ++reads_;
    results_.push_back({read.tag, reads_ % 3 == 0 ? -EINTR : reads_ == 20 ? -EIO : got});
    ::eventfd_write(event_.get(), 1);
  }
  int descriptor() const override { return event_.get(); }
  void collect(std::vector<ReadResult>& results) override {
    eventfd_t count = 0;
    ::eventfd_read(event_.get(), &count);
    results = std::exchange(results_, {});
  }

 private:
  base::Descriptor event_{::eventfd(0, EFD_NONBLOCK)};
  std::vector<ReadResult> results_;
  int reads_ = 0;
};

// Its reads stay in flight until the test ends them, and bring no bytes.
class StalledReader final : public Reader {
 public:
  void start(const Read& read) override { held_back_.push_back(read); }
  void submit() override {
    submits += held_back_.empty() ? 0 : 1;
    for (const Read& read : std::exchange(held_back_, {})) in_flight.push_back(read);
  }
  int descriptor() const override { return -1; }
  void collect(std::vector<ReadResult>& results) override { results = std::exchange(results_, {}); }

  std::size_t depth(std::size_t drive) const {
    return std::ranges::count(in_flight, drive, &Read::drive);
  }
  void finish(std::size_t drive) {
    std::erase_if(in_flight, [&](const Read& read) {
      if (read.drive == drive) results_.push_back({read.tag, std::ssize(read.into)});
      return read.drive == drive;
    });
  }

  std::vector<Read> in_flight;
  int submits = 0;

 private:
  std::vector<Read> held_back_;
  std::vector<ReadResult> results_;
};

inline Ids span_of_ids(std::uint32_t first, std::uint32_t end) {
  Ids ids(end - first);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

enum class Way { kUring, kThreads, kFlaky };

class Rig {
 public:
  Rig(const std::vector<test::LayerShape>& layers, const Ids& slots, Way way = Way::kThreads)
      : scratch(layers),
        weights(store::WeightStore::create(scratch.instance, scratch.model, {.slots = slots})),
        way_(way) {
    scratch.write_file();
    start_loader();
    client.emplace(scratch.instance, scratch.model);
  }

  void start_loader() {
    loader_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }
  void stop_loader() { loader_ = {}; }

  // As compute would, checking every byte.
  void use(std::uint32_t layer, const Ids& experts, Use how = Use::kDecode) {
    store::Client::Lease lease(*client, layer, experts, how);
    finish(lease, layer);
  }

  void finish(store::Client::Lease& lease, std::uint32_t layer) const {
    while (!lease.done()) {
      const auto ready = lease.ready(10ms);
      for (const std::uint32_t expert : ready) {
        const auto& parts = scratch.model.plan.layers[layer].experts[expert].parts;
        for (std::size_t i = 0; i < parts.size(); ++i) {
          ASSERT_TRUE(test::ScratchModel::holds(lease.part(expert, i), parts[i]));
        }
      }
      lease.release(ready);
    }
  }

  test::ScratchModel scratch;
  store::WeightStore weights;
  std::optional<store::Client> client;

 private:
  void serve(const std::stop_token& stop) {
    const auto lock = base::FileLock::wait_for(scratch.instance.folder() / "loader.lock");
    Drives drives(scratch.model.plan.files,
                  way_ == Way::kUring     ? make_uring_reader(lock.descriptor())
                  : way_ == Way::kThreads ? make_thread_reader()
                                          : std::make_unique<FlakyReader>(),
                  way_ != Way::kFlaky, weights.bytes_read());
    wire::Server server(scratch.instance.endpoint("loader"));
    if (!weights.facts().dense_ready) {
      for (DenseLoader dense(weights, drives); dense.advance();)
        server.wait(10ms, drives.descriptor());
      weights.facts().dense_ready = true;
    }
    ExpertCache cache(weights, drives);
    ++weights.header().loader_epoch;
    while (!stop.stop_requested()) {
      while (const auto received = server.try_receive()) cache.receive(received->message);
      if (!cache.advance()) server.wait(50ms, drives.descriptor());
    }
  }

  Way way_;
  std::jthread loader_;
};

}  // namespace larder::loader
