// Adds to the lanes what a table on disk holds for the n-grams that end at each token. Its rows
// follow from the tokens alone, so they are asked for as the step begins.
#pragma once

#include "services/compute/blocks/convolution.h"
#include "services/compute/blocks/lanes.h"

namespace larder::compute {

class NgramMemory {
 public:
  NgramMemory(const families::NgramMemory& description, const families::Model& model,
              Workspace& workspace)
      : description_(description), model_(model), workspace_(workspace) {}

  void begin(const Step& step);
  void run(const Step& step, const Lanes& lanes);

 private:
  store::RowExchange exchange_of(const Step& step) const;
  History list_tokens(const Step& step) const;
  void ask(const Step& step, const History& tokens, std::size_t first) const;
  void await(const Step& step) const;
  void weigh(const Lanes& lanes, std::size_t row, float* keys, const float* value,
             float* spare) const;

  const families::NgramMemory& description_;
  const families::Model& model_;
  Workspace& workspace_;
};

}  // namespace larder::compute
