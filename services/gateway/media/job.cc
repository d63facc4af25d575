#include "services/gateway/media/job.h"

#include <cassert>

namespace larder::gateway::media {
namespace {

// Calls `field` on each scalar, which it may read or overwrite. A list follows its length.
template <typename Field>
void visit_job(Job& job, const Field& field) {
  const auto fields = [&](auto&... values) { (field(values), ...); };
  const auto length_of = [&](auto& list) {
    std::size_t length = list.size();
    field(length);
    list.resize(length);
  };
  larder::media::Hearing& hearing = job.hearing;
  fields(job.task, hearing.sample_rate, hearing.hop, hearing.window, hearing.fft, hearing.bands,
         hearing.levels, hearing.least, hearing.most);
  length_of(job.views);
  for (larder::media::View& view : job.views) {
    fields(view.left, view.top, view.size.width, view.size.height, view.margins, view.backdrop);
    length_of(view.resizes);
    for (larder::media::Resize& resize : view.resizes)
      fields(resize.size.width, resize.size.height, resize.filter, resize.resampler);
  }
}

}  // namespace

std::string write_job(Job job) {
  std::string bytes;
  visit_job(job, [&](const auto& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  });
  return bytes;
}

Job read_job(std::string_view bytes) {
  Job job;
  visit_job(job, [&](auto& value) {
    assert(bytes.size() >= sizeof value);
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof value));
  });
  return job;
}

}  // namespace larder::gateway::media
