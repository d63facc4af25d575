// Turns strangers' files into a tower's input. Each call parses its file in a confined child
// process, so a crash or a hang costs that call alone.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/gateway/media/bounds.h"
#include "shared/media/recipe.h"

namespace larder::gateway::media {

class Shares;

struct DecoderOptions {
  // Of all children together. A child gets one share of it, or all, if its file needs more.
  std::size_t memory_bytes = std::size_t{384} << 20;
  unsigned shares = 4;
  std::chrono::seconds deadline{120};  // of one child, which may compute for half of it
};

// A program has one. Any thread may call it, and a call blocks until its turn has come and its
// child has ended. Each throws BadFile if the file is at fault, and another Error if the decoder
// is. The format is told from the content.
class Decoder {
 public:
  explicit Decoder(DecoderOptions options = {});
  ~Decoder();

  // The upright size. It decodes the whole image, so that a damaged one is refused here.
  larder::media::Size check_image(std::string_view file) const;

  // Each view's pixels, as [height][width][RGB]. Resizes with which several start are done once.
  std::vector<std::string> make_views(std::string_view file,
                                      std::span<const larder::media::View> views) const;

  // [frames][bands] levels, with at least one frame.
  std::string hear(std::string_view file, const larder::media::Hearing& hearing) const;

 private:
  DecoderOptions options_;
  std::unique_ptr<Shares> shares_;
};

// The child is this same program, so its main() must call this first. In a child, it never returns.
void become_decoder_if_asked(int argc, char** argv);

}  // namespace larder::gateway::media
