// Turns a router's logits into a token's experts and their weights.
#pragma once

#include <span>

#include "kernels/kernels.h"
#include "services/compute/experts/routing.h"
#include "shared/families/model.h"

namespace larder::compute {

// One token's picks, in ascending expert id; ties go to the lower id. It overwrites `logits`.
// The picks are distinct experts even if the logits are not numbers.
// `bias` is the router's selection bias, or null. Its shared scores end up as those experts'
// weights.
void route(const kernels::Kernels& kernels, const families::Router& router, const float* bias,
           std::uint32_t token, std::span<float> logits, std::span<Assignment> picks);

}  // namespace larder::compute
