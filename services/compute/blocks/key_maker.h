// Makes the keys that stand for groups of tokens, and an indexer's keys of any kind. A group's
// softmax is kept open, a token at a time, so that a state holds three numbers a channel however
// long it is.
#pragma once

#include "services/compute/blocks/key_source.h"
#include "services/compute/blocks/rope.h"

namespace larder::compute {

class KeyMaker {
 public:
  KeyMaker(Workspace& workspace, const Rotations& rotations);

  // From the workspace's inputs, and not yet rotated. A row that ends no group has nothing of use.
  // The result lasts until the next call but one.
  Rows make(const Step& step, const families::Compressor& maker);

  // The rotations are prepared. It changes `keys`.
  void store(const Step& step, const families::Compressor& maker, const Rows& keys) const;

 private:
  void pool(const Step& step, const families::Compressor& maker, const Rows& values,
            const Rows& keys, std::size_t channel) const;

  Workspace& workspace_;
  const Rotations& rotations_;
  Buffer<float> projections_;
  Buffer<float> keys_, earlier_keys_;
};

}  // namespace larder::compute
