// Which back end runs each stage of a program.
#pragma once

#include <span>
#include <string_view>

#include "shared/families/load_plan.h"
#include "shared/program/program.h"

namespace larder::program {

// What a back end says of itself.
struct Device {
  std::string_view name;
  bool (*runs)(const ops::Op& op, const families::LoadPlan& plan);
};

// The ops that yield. The engine finds their weights on disk, or in RAM, VRAM or a worker.
extern const Device kEngine;
// Matmuls whose weights a GPU has kernels for.
extern const Device kCuda;
// All the rest.
extern const Device kCpu;

// Consecutive stages on one device.
struct Run {
  const Device* device;
  std::span<const Stage> stages;
};

// Each stage goes to the first of `devices` that runs all its ops.
std::vector<Run> place(const Program& program, const Section& section,
                       const families::LoadPlan& plan, std::span<const Device* const> devices);

}  // namespace larder::program
