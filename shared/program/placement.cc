#include "shared/program/placement.h"

#include <algorithm>
#include <cassert>

#include "kernels/cuda/bundle.h"

namespace larder::program {
namespace {

bool yields(const ops::Op& op) { return ops::signature(op).scope == ops::Scope::kEngine; }

// A matrix that steers, such as a router, is too small to pay for the round trip.
bool suits_cuda(const ops::Op& op, const families::LoadPlan& plan) {
  const auto* matmul = std::get_if<ops::MatMul>(&op);
  return matmul != nullptr && std::ranges::any_of(matmul->weights, [&](ops::WeightId id) {
           return plan.dense[id].use == families::DenseUse::kProduct &&
                  kernels::cuda::is_supported({.down = {.type = plan.dense[id].type}});
         });
}

}  // namespace

const Device kEngine{"engine",
                     [](const ops::Op& op, const families::LoadPlan&) { return yields(op); }};
const Device kCuda{"cuda", suits_cuda};
const Device kCpu{"cpu", [](const ops::Op& op, const families::LoadPlan&) { return !yields(op); }};

std::vector<Run> place(const Program& program, const Section& section,
                       const families::LoadPlan& plan, std::span<const Device* const> devices) {
  std::vector<Run> runs;
  for (std::size_t i = section.first_stage; i < section.end_stage; ++i) {
    const Stage& stage = program.stages[i];
    const auto device = std::ranges::find_if(devices, [&](const Device* each) {
      return std::ranges::all_of(stage.ops,
                                 [&](const ops::Op& op) { return each->runs(op, plan); });
    });
    assert(device != devices.end());
    if (runs.empty() || runs.back().device != *device) runs.push_back({*device, {&stage, &stage}});
    runs.back().stages = {runs.back().stages.data(), &stage + 1};
  }
  return runs;
}

}  // namespace larder::program
