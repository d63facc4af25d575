// LARDER_SIMULATION_SCALE multiplies the number of seeds.

#include "tests/proof/store/simulation.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <random>

namespace larder::proof {
namespace {

std::uint32_t scaled(std::uint32_t seeds) {
  const char* scale = std::getenv("LARDER_SIMULATION_SCALE");
  return seeds * (scale == nullptr ? 1 : std::stoul(scale));
}

// Up to eight deaths, often so close together that one falls into the recovery from another.
Scenario stormy(std::uint32_t seed, Flaw flaw = Flaw::kNone) {
  Scenario scenario{.seed = seed, .flaw = flaw};
  std::mt19937 random(seed);
  std::uint64_t step = 0;
  for (std::uint32_t deaths = random() % 9; deaths > 0; --deaths) {
    scenario.kills.insert(step += random() % (random() % 2 == 0 ? 40 : 400));
  }
  return scenario;
}

class Simulation : public testing::Test {
 protected:
  explicit Simulation(bool lends = false) : simulator_(lends) {}

  void TearDown() override { fmt::print("{} runs, {} steps, {} deaths\n", runs_, steps_, deaths_); }

  Outcome run(const Scenario& scenario) {
    Outcome outcome = simulator_.run(scenario);
    ++runs_;
    steps_ += outcome.steps;
    deaths_ += outcome.deaths;
    if (!outcome.failure.empty()) {
      outcome.failure += fmt::format(" (seed {}, kills {})", scenario.seed, scenario.kills);
    }
    return outcome;
  }

 private:
  Simulator simulator_;
  std::uint64_t runs_ = 0;
  std::uint64_t steps_ = 0;
  std::uint64_t deaths_ = 0;
};

TEST_F(Simulation, ASeedReplaysItsRun) {
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(run(stormy(seed)).steps, run(stormy(seed)).steps) << "seed " << seed;
  }
}

TEST_F(Simulation, TheInvariantsHoldInAnyInterleaving) {
  for (std::uint32_t seed = 0; seed < scaled(500); ++seed) {
    ASSERT_EQ(run({.seed = seed}).failure, "");
  }
}

TEST_F(Simulation, TheInvariantsHoldAfterADeathAtEveryStep) {
  for (std::uint32_t seed = 0; seed < scaled(2); ++seed) {
    const std::uint64_t steps = run({.seed = seed}).steps;
    for (std::uint64_t step = 0; step < steps; ++step) {
      const Outcome outcome = run({.seed = seed, .kills = {step}});
      ASSERT_EQ(outcome.failure, "");
      ASSERT_EQ(outcome.deaths, 1U);
    }
  }
}

TEST_F(Simulation, TheInvariantsHoldThroughManyDeaths) {
  for (std::uint32_t seed = 0; seed < scaled(500); ++seed) {
    ASSERT_EQ(run(stormy(seed)).failure, "");
  }
}

class SimulationOfLoans : public Simulation {
 protected:
  SimulationOfLoans() : Simulation(true) {}
};

TEST_F(SimulationOfLoans, TheInvariantsHoldThroughManyDeaths) {
  for (std::uint32_t seed = 0; seed < scaled(200); ++seed) {
    ASSERT_EQ(run(stormy(seed)).failure, "");
  }
}

TEST_F(SimulationOfLoans, ALoaderThatForgetsTheLoanIsCaught) {
  for (std::uint32_t seed = 0; seed < 20'000; ++seed) {
    if (run(stormy(seed, Flaw::kSuccessorForgetsTheLoan)).failure.starts_with("a loan")) return;
  }
  FAIL();
}

struct Broken {
  const char* name;
  Flaw flaw;
  const char* breach;
};

void PrintTo(const Broken& broken, std::ostream* out) { *out << broken.name; }

class BrokenProtocol : public Simulation, public testing::WithParamInterface<Broken> {};

TEST_P(BrokenProtocol, IsCaught) {
  for (std::uint32_t seed = 0; seed < 20'000; ++seed) {
    if (run(stormy(seed, GetParam().flaw)).failure.find(GetParam().breach) != std::string::npos) {
      return;
    }
  }
  FAIL() << "no run said: " << GetParam().breach;
}

INSTANTIATE_TEST_SUITE_P(
    Simulation, BrokenProtocol,
    testing::Values(
        Broken{"NoMark", Flaw::kEvictsWithoutMark, "lost its slot while pinned"},
        Broken{"NoLookAtPins", Flaw::kEvictsWithoutLookingAtPins, "lost its slot while pinned"},
        Broken{"WordLeft", Flaw::kEvictionLeavesTheWord, "two owners"},
        Broken{"EarlyPublish", Flaw::kPublishesBeforeTheBytes, "published with wrong bytes"},
        Broken{"PartsOverlooked", Flaw::kOverlooksLoadedParts, "loaded twice"},
        Broken{"SlotLost", Flaw::kLosesASlot, "a slot is leaked"},
        Broken{"NoFence", Flaw::kSuccessorSkipsTheFence, "two reads are in flight"},
        Broken{"MarksKept", Flaw::kSuccessorKeepsMarks, "leaked mark"},
        Broken{"EpochKept", Flaw::kSuccessorKeepsTheEpoch, "no progress,"},
        Broken{"PinsKept", Flaw::kDeadClientsKeepPins, "leaked pin"},
        Broken{"SilentUnpin", Flaw::kUnpinsSilently, "no progress until a timeout"}));

}  // namespace
}  // namespace larder::proof
