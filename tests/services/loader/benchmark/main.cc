// How many misses the loader turns round when reads cost nothing. A real client talks to the real
// cache over its socket, and each read goes through io_uring with a length of zero. The client
// computes nothing, and waits for each lease, so the wall-clock rate includes both wake-ups.

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <sys/stat.h>

#include <cmath>
#include <cstdio>
#include <fstream>
#include <functional>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "services/loader/expert_cache.h"
#include "shared/store/client.h"
#include "tests/support/scratch_model.h"

namespace larder::loader {
namespace {

using namespace std::chrono_literals;
using store::Use;
using Ids = std::vector<std::uint32_t>;

constexpr std::uint32_t kLayers = 80;
constexpr std::uint32_t kExperts = 1000;
constexpr std::uint32_t kTopK = 8;
constexpr std::uint32_t kSlots = 20'000;
constexpr std::uint32_t kWidth = 4096;  // which gives matrices of 1 MiB
constexpr double kExpertBytes = 3 * base::kMiB;
constexpr int kTokens = 256;  // as many as the policy remembers

class FreeReader final : public Reader {
 public:
  void start(const Read& read) override {
    if (read.tag >= lengths_.size()) lengths_.resize(read.tag + 1);
    lengths_[read.tag] = std::ssize(read.into);
    Read empty = read;
    empty.into = read.into.first(0);
    ring_->start(empty);
  }
  void submit() override { ring_->submit(); }
  int descriptor() const override { return ring_->descriptor(); }
  void collect(std::vector<ReadResult>& results) override {
    ring_->collect(results);
    for (ReadResult& result : results) {
      if (result.bytes == 0) result.bytes = lengths_[result.tag];
    }
  }

 private:
  std::unique_ptr<Reader> ring_ = make_uring_reader(STDERR_FILENO);
  std::vector<std::int64_t> lengths_;  // by tag
};

void make_sparse(const checkpoint::File& file) {
  std::ofstream(file.path).close();
  std::filesystem::resize_file(file.path, file.bytes);
  const std::array<timespec, 2> times{};  // as the plan has it
  ::utimensat(AT_FDCWD, file.path.c_str(), times.data(), 0);
}

double seconds_on(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

// Low ids are the likelier, the higher `skew` is; at 1 all are alike.
std::vector<Ids> draw_routing(double skew, std::mt19937& random) {
  std::vector<Ids> steps;
  while (steps.size() < std::size_t{kTokens} * kLayers) {
    std::set<std::uint32_t> routed;
    while (routed.size() < kTopK)
      routed.insert(kExperts * std::pow(std::uniform_real_distribution()(random), skew));
    steps.emplace_back(routed.begin(), routed.end());
  }
  return steps;
}

class Bench {
 public:
  Bench() {
    make_sparse(scratch_.model.plan.files[0]);
    std::iota(all_.begin(), all_.end(), 0);
    weights_.facts().dense_ready = true;
    drives_.emplace(weights_.files(), std::make_unique<FreeReader>(), true, weights_.bytes_read());
    client_.emplace(scratch_.instance, scratch_.model);
    loader_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }

  void run() {
    for (std::uint32_t layer = 0; layer < kLayers; ++layer)  // fills the slots
      use(layer, std::span(all_).last(kSlots / kLayers), Use::kStream);
    fmt::print("{:<28}{:>10}{:>12}{:>22}\n", "", "misses", "GB/s", "loader's us a miss");
    std::mt19937 random(1);
    for (const double skew : {1, 4, 10}) {
      decode(draw_routing(skew, random));
      const std::vector<Ids> steps = draw_routing(skew, random);
      measure(fmt::format("decode, skew {}", skew), [&] { decode(steps); });
    }
    measure("prefill, a lease a layer", [&] { prefill(kExperts); });
    measure("prefill, 8 experts a lease", [&] { prefill(8); });
  }

 private:
  void serve(const std::stop_token& stop) {
    wire::Server server(scratch_.instance.endpoint("loader"));
    ExpertCache cache(weights_, *drives_);
    while (!stop.stop_requested()) {
      while (const auto received = server.try_receive()) cache.receive(received->message);
      if (!cache.advance()) server.wait(50ms, drives_->descriptor());
    }
  }

  void use(std::uint32_t layer, std::span<const std::uint32_t> experts, Use how,
           std::span<const std::uint32_t> ahead = {}) {
    store::Client::Lease lease(*client_, layer, experts, how);
    if (!ahead.empty()) client_->prefetch(layer, ahead, how);
    while (!lease.done()) lease.release(lease.ready(50ms));
  }

  void decode(const std::vector<Ids>& steps) {
    for (std::size_t step = 0; step < steps.size(); ++step)
      use(step % kLayers, steps[step], Use::kDecode);
  }

  void prefill(std::uint32_t each) {
    for (std::uint32_t layer = 0; layer < kLayers; ++layer) {
      for (std::uint32_t first = 0; first < kExperts; first += each) {
        const auto rest = std::span(all_).subspan(first);
        use(layer, rest.first(each), Use::kStream, each < kExperts ? rest : rest.first(0));
      }
    }
  }

  // The rate counts only what was missed, and not what was read twice or in vain.
  void measure(const std::string& name, const std::function<void()>& work) {
    clockid_t loader_clock{};
    ::pthread_getcpuclockid(loader_.native_handle(), &loader_clock);
    const store::WeightHeader& header = weights_.header();
    const std::uint64_t misses_before = header.misses, hits_before = header.hits;
    const double start = seconds_on(CLOCK_MONOTONIC), loader_start = seconds_on(loader_clock);
    work();
    const double seconds = seconds_on(CLOCK_MONOTONIC) - start;
    const double loader_seconds = seconds_on(loader_clock) - loader_start;
    const double misses = header.misses - misses_before;
    fmt::print("{:<28}{:>9.0f}%{:>12.1f}{:>22.1f}\n", name,
               100 * misses / (misses + header.hits - hits_before),
               misses * kExpertBytes / seconds / 1e9, 1e6 * loader_seconds / misses);
    std::fflush(stdout);
  }

  test::ScratchModel scratch_{std::vector(kLayers, test::LayerShape{kExperts, kTopK, kWidth})};
  store::WeightStore weights_ =
      store::WeightStore::create(scratch_.instance, scratch_.model, {.slots = {kSlots}});
  Ids all_ = Ids(kExperts);
  std::optional<Drives> drives_;
  std::optional<store::Client> client_;
  std::jthread loader_;
};

}  // namespace
}  // namespace larder::loader

int main() try { larder::loader::Bench().run(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
