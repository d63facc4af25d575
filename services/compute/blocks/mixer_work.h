// What all layers' token mixers share. The forward pass owns it and its thread uses it; a task of
// the pool takes the `thread_` buffers at its own thread's index.
#pragma once

#include <vector>

#include "services/compute/blocks/key_chooser.h"
#include "services/compute/blocks/key_maker.h"
#include "services/compute/blocks/ring.h"
#include "services/compute/blocks/rope.h"
#include "services/compute/blocks/softmax_attention.h"

namespace larder::compute {

struct MixerWork {
  explicit MixerWork(Workspace& space)
      : workspace(space),
        thread_inputs(for_each_thread(space.plan.thread_input_bytes)),
        thread_pages(for_each_thread(space.plan.thread_page_bytes)),
        rotations(space),
        softmax(space, thread_pages),
        ring(space),
        key_maker(space, rotations),
        chooser(space, rotations, thread_pages),
        absorbed(space.plan.absorbed) {}

  // An indexer's first half, while the workspace's inputs are the layer's.
  void begin_index(const Step& step, const families::Indexer& indexer) {
    chooser.weigh_heads(indexer);
    if (indexer.keys && !indexer.keys_from_entries)
      key_maker.store(step, *indexer.keys, key_maker.make(step, *indexer.keys));
  }

  Workspace& workspace;
  std::vector<Buffer<std::byte>> thread_inputs;
  std::vector<Buffer<std::byte>> thread_pages;
  Rotations rotations;
  SoftmaxAttention softmax;
  Ring ring;
  KeyMaker key_maker;
  KeyChooser chooser;
  Buffer<float> absorbed;

 private:
  std::vector<Buffer<std::byte>> for_each_thread(std::size_t bytes) const {
    std::vector<Buffer<std::byte>> buffers(workspace.cpu.threads.size());
    for (Buffer<std::byte>& buffer : buffers) buffer = Buffer<std::byte>(bytes);
    return buffers;
  }
};

}  // namespace larder::compute
