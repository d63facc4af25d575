// What `plan --program` prints: a model's ops, their shapes and devices, and the scratch memory.
#pragma once

#include <string>

#include "shared/store/budget.h"

namespace larder::cli {

struct ProgramSubject {
  const families::Model& model;
  store::ComputeGrant grant;
  std::size_t threads = 0;
  bool has_gpu = false;
};

std::string program_table(const ProgramSubject& subject);
std::string program_json(const ProgramSubject& subject);

}  // namespace larder::cli
