// What `larder doctor` looks at.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "shared/base/instance.h"
#include "shared/base/options.h"

namespace larder::cli {

enum class Level {
  kOk,
  kWarning,  // Larder runs, but worse
  kProblem,  // it would not start, or would be wrong
};

struct Finding {
  std::string topic;
  std::string text;
  Level level = Level::kOk;
  std::string cost;    // unless it is ok
  std::string remedy;  // likewise: a command, where there is one
};

using Findings = std::vector<Finding>;

void examine_machine(const base::BudgetOptions& budget, const std::string& isa, Findings& findings);

// A part of examine_machine. It adds at least one finding.
void examine_gpus(Findings& findings);

// Under a file, or under a folder in which a file may be written.
void examine_drive(const std::filesystem::path& path, Findings& findings);

// With its drives and mirrors. `verify` reads every byte.
void examine_model(const base::Instance& instance, const base::ModelSource& source,
                   const base::LoadOptions& load, const base::BudgetOptions& budget, bool verify,
                   Findings& findings);

}  // namespace larder::cli
