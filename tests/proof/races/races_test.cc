// Clients and a loader on threads, for ThreadSanitizer. It knows memory by address, and would see
// no race between two mappings of a real segment, so here all share one.

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <thread>

#include "services/loader/expert_cache.h"
#include "shared/store/client.h"
#include "tests/support/scratch_model.h"

namespace larder::proof {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kExperts = 6;
constexpr std::uint32_t kClients = 3;
constexpr int kLeases = 300;

void serve(const store::WeightStore& weights, const base::Instance& instance,
           const std::stop_token& stop) {
  wire::Server server(instance.endpoint("loader"));
  std::mt19937 random(0);
  while (!stop.stop_requested()) {  // each round is a successor, which adopts the cache
    loader::Drives drives(weights.files(), loader::make_thread_reader(), false,
                          weights.bytes_read());
    loader::ExpertCache cache(weights, drives);
    ++weights.header().loader_epoch;
    weights.header().arrivals.raise();
    for (auto turns = random() % 200; turns > 0 && !stop.stop_requested(); --turns) {
      while (const auto received = server.try_receive()) {
        cache.receive(received->message);
      }
      cache.advance();
      server.wait(10ms, drives.descriptor());
    }
  }
}

void use_experts(const test::ScratchModel& scratch, std::uint32_t seed) {
  store::Client client(scratch.instance, scratch.model);
  std::mt19937 random(seed);
  for (int i = 0; i < kLeases; ++i) {
    std::set<std::uint32_t> routed;
    while (routed.size() < 2) routed.insert(random() % kExperts);
    store::Client::Lease lease(client, 0, std::vector(routed.begin(), routed.end()),
                               i % 5 == 0 ? store::Use::kStream : store::Use::kDecode);
    while (!lease.done()) {
      const auto ready = lease.ready(10ms);
      for (const std::uint32_t expert : ready) {
        const auto& parts = scratch.model.plan.layers[0].experts[expert].parts;
        for (std::size_t part = 0; part < parts.size(); ++part) {
          ASSERT_TRUE(test::ScratchModel::holds(lease.part(expert, part), parts[part]));
        }
      }
      lease.release(ready);
    }
  }
}

TEST(Races, ClientsReadOnlyWhatTheLoaderHasFinishedWriting) {
  for (const std::uint32_t slots : {1, 4}) {
    const test::ScratchModel scratch({{kExperts, 2, 1}});
    scratch.write_file();
    const auto weights =
        store::WeightStore::create(scratch.instance, scratch.model, {.slots = {slots}});
    weights.facts().dense_ready = true;
    const std::jthread loader(
        [&](const std::stop_token& stop) { serve(weights, scratch.instance, stop); });
    std::vector<std::jthread> clients;
    clients.reserve(kClients);
    for (std::uint32_t seed = 0; seed < kClients; ++seed) {
      clients.emplace_back([&, seed] { use_experts(scratch, seed); });
    }
  }
}

}  // namespace
}  // namespace larder::proof
