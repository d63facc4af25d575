// The types of a model's weights, for the log.
#pragma once

#include <string>

#include "shared/families/load_plan.h"

namespace larder::compute {

// "dense weights Q8_0; experts Q4_K 71%, Q6_K 29%": the types in memory, by their share of the
// bytes. Norms and biases are left out, since they are always F32.
std::string describe_weight_types(const families::LoadPlan& plan);

}  // namespace larder::compute
