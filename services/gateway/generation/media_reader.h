// Has files decoded on threads of its own: once to learn their sizes, and again when compute asks
// for a span's input. What it remembers of a file serves only the tenant that sent it.
#pragma once

#include <functional>
#include <mutex>

#include "services/gateway/generation/media_file.h"
#include "services/gateway/generation/model.h"
#include "services/gateway/generation/recent.h"
#include "services/gateway/http/worker.h"
#include "services/gateway/media/decoder.h"
#include "shared/base/tenant.h"

namespace larder::gateway::generation {

class MediaReader {
 public:
  static constexpr std::size_t kMostFindings = 4096;

  // `memory_bytes` is for the decoder's processes and the inputs that they have made.
  MediaReader(http::Loop& loop, const Senses& senses, std::size_t memory_bytes);

  // Any thread may call it.
  std::optional<Finding> recall(const base::Tenant& tenant, const MediaFile& file);

  // Each of these wakes the loop when it is done. Taking an input throws an Error if the decoder
  // could not make it.
  http::Pending<Finding> inspect(const base::Tenant& tenant, std::shared_ptr<const MediaFile> file,
                                 http::Task wake);
  http::Pending<std::string> make_input(const base::Tenant& tenant,
                                        std::shared_ptr<const PromptMedia> media, std::size_t span,
                                        http::Task wake);

 private:
  Finding examine(const MediaFile& file) const;
  std::vector<std::string> make_inputs(const Attachment& attachment, std::size_t first) const;
  std::string find_input(const base::Tenant& tenant, const PromptMedia& media, std::size_t span);

  http::Loop& loop_;
  const Senses& senses_;
  // Of inputs that were made with an earlier span's, and wait until compute asks for them.
  std::size_t most_waiting_bytes_;
  media::Decoder decoder_;
  std::mutex mutex_;  // for findings_
  Recent<std::pair<base::Tenant, base::Digest>, Finding> findings_{kMostFindings};
  Recent<std::pair<base::Tenant, std::string>, std::string> waiting_{most_waiting_bytes_};
  // There are two, so that compute never waits for a newcomer's files. Only maker_ uses waiting_.
  http::Worker inspector_;
  http::Worker maker_;
};

}  // namespace larder::gateway::generation
