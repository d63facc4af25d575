#include "services/gateway/generation/media_reader.h"

#include <algorithm>
#include <cassert>

#include "shared/base/log.h"
#include "shared/base/units.h"

namespace larder::gateway::generation {

// A third of the memory is for inputs: those that wait, and one with its copies on the way out.
// The decoder has a share for each thread.
MediaReader::MediaReader(http::Loop& loop, const Senses& senses, std::size_t memory_bytes)
    : loop_(loop),
      senses_(senses),
      most_waiting_bytes_(std::min<std::size_t>(32 * base::kMiB, memory_bytes / 6)),
      decoder_({.memory_bytes = memory_bytes / 3 * 2, .shares = 2}) {}

std::optional<Finding> MediaReader::recall(const base::Tenant& tenant, const MediaFile& file) {
  const std::scoped_lock lock(mutex_);
  return findings_.find({tenant, file.digest});
}

Finding MediaReader::examine(const MediaFile& file) const try {
  if (file.medium == chat::kImage) return {decoder_.check_image(file.bytes)};
  const larder::media::Hearing& hearing = senses_.hearing.value();
  const std::size_t frames = decoder_.hear(file.bytes, hearing).size() / hearing.bands;
  return {{hearing.bands, static_cast<std::uint32_t>(frames)}};
} catch (const media::BadFile& error) {
  return {.fault = error.what()};
} catch (const base::Error& error) {
  base::log_warning("{}", error.what());
  return {.fault = error.what(), .has_decoder_failed = true};
}

http::Pending<Finding> MediaReader::inspect(const base::Tenant& tenant,
                                            std::shared_ptr<const MediaFile> file,
                                            http::Task wake) {
  const auto work = [this, tenant, file = std::move(file)] {
    if (std::optional<Finding> known = recall(tenant, *file)) return std::move(*known);
    Finding finding = examine(*file);
    const std::scoped_lock lock(mutex_);
    if (!finding.has_decoder_failed) findings_.put({tenant, file->digest}, finding, 1);
    return finding;
  };
  return {inspector_, loop_, work, std::move(wake)};
}

// The input of the attachment's span `first`, and of as many after it as may wait.
std::vector<std::string> MediaReader::make_inputs(const Attachment& attachment,
                                                  std::size_t first) const {
  const std::string& file = attachment.file->bytes;
  if (attachment.file->medium == chat::kImage) {
    const std::vector<larder::media::View> views =
        senses_.sight.value().lay_out(attachment.size).views;
    std::size_t end = first + 1;
    for (std::size_t bytes = 0; end < views.size(); ++end) {
      bytes += std::size_t{3} * views[end].size.width * views[end].size.height;
      if (bytes > most_waiting_bytes_) break;
    }
    return decoder_.make_views(file, std::span(views).subspan(first, end - first));
  }
  const std::string levels = decoder_.hear(file, senses_.hearing.value());
  const std::size_t span_bytes =
      std::size_t{larder::media::Hearing::kMostSpanFrames} * attachment.size.width;
  std::vector<std::string> inputs;
  for (std::size_t at = first * span_bytes; at < levels.size(); at += span_bytes)
    inputs.push_back(levels.substr(at, span_bytes));
  return inputs;
}

std::string MediaReader::find_input(const base::Tenant& tenant, const PromptMedia& media,
                                    std::size_t span) {
  assert(span < media.spans.size());
  if (std::optional<std::string> made = waiting_.take({tenant, media.spans[span].digest}))
    return std::move(*made);
  const PromptMedia::Source& source = *std::prev(
      std::ranges::upper_bound(media.sources, span, {}, &PromptMedia::Source::first_span));
  std::vector<std::string> inputs = make_inputs(source.attachment, span - source.first_span);
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    const std::size_t bytes = inputs[i].size();
    waiting_.put({tenant, media.spans.at(span + i).digest}, std::move(inputs[i]), bytes);
  }
  return std::move(inputs.at(0));
}

http::Pending<std::string> MediaReader::make_input(const base::Tenant& tenant,
                                                   std::shared_ptr<const PromptMedia> media,
                                                   std::size_t span, http::Task wake) {
  const auto work = [this, tenant, media = std::move(media), span] {
    return find_input(tenant, *media, span);
  };
  return {maker_, loop_, work, std::move(wake)};
}

}  // namespace larder::gateway::generation
