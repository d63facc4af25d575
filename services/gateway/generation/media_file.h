// The images and sounds of a request. Once made they never change, so any thread may read them.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "services/gateway/chat/chat_template.h"
#include "shared/base/digest.h"
#include "shared/media/recipe.h"
#include "shared/wire/messages.h"

namespace larder::gateway::generation {

struct MediaFile {
  chat::Medium medium = chat::kImage;
  std::string bytes;
  base::Digest digest{};  // of the medium and the bytes
};

// What decoding a file has shown.
struct Finding {
  larder::media::Size size;         // of an upright image; or a sound's bands and frames
  std::string fault;                // for the client; empty if the file can be used
  bool has_decoder_failed = false;  // so the file may be intact, and is tried again
};

struct Attachment {
  std::shared_ptr<const MediaFile> file;
  larder::media::Size size;
};

// A prompt's spans, and the files from which their input is made.
struct PromptMedia {
  struct Source {
    Attachment attachment;
    std::size_t first_span = 0;  // its spans go on to the next source's first
  };

  std::vector<wire::Span> spans;
  std::vector<Source> sources;
};

}  // namespace larder::gateway::generation
