#include "services/gateway/media/sound.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <memory>
#include <numeric>
#include <span>

#include "services/gateway/media/bounds.h"
#include "services/gateway/media/formats.h"
#include "services/gateway/media/mel.h"
#include "shared/base/units.h"

namespace larder::gateway::media {
namespace {

constexpr std::size_t kPieceSamples = 16384;  // of all channels together

// The file as libsndfile reads it.
struct SoundBytes {
  static SoundBytes& of(void* self) { return *static_cast<SoundBytes*>(self); }
  static sf_count_t length(void* self) { return std::ssize(of(self).file); }
  static sf_count_t tell(void* self) { return of(self).position; }

  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(self) : length(self);
    if (offset < -from || offset > SF_COUNT_MAX - from) return -1;
    return of(self).position = from + offset;
  }

  static sf_count_t read(void* into, sf_count_t count, void* self) {
    if (count <= 0 || tell(self) >= length(self)) return 0;
    count =
        static_cast<sf_count_t>(of(self).file.copy(static_cast<char*>(into), count, tell(self)));
    of(self).position += count;
    return count;
  }

  std::string_view file;
  sf_count_t position = 0;
};

// Passes samples on at another rate.
class RateConverter {
 public:
  RateConverter(std::uint32_t from_hz, std::uint32_t to_hz, MelLevels& levels)
      : from_hz_(from_hz), to_hz_(to_hz), levels_(levels) {
    if (from_hz == to_hz) return;
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    soxr_error_t error = nullptr;
    soxr_.reset(soxr_create(from_hz, to_hz, 1, &error, nullptr, &quality, nullptr));
    if (!soxr_) fail_to_decode("sound", soxr_strerror(error));
  }

  void add(std::span<const float> samples) {
    if (!soxr_) return levels_.add(samples);
    taken_ += samples.size();
    while (!samples.empty()) convert(samples);
  }

  // soxr rounds the length to the nearest sample, and transformers rounds it up.
  void finish() {
    if (!soxr_) return;
    for (std::span<const float> end; convert(end) > 0;) continue;
    const std::uint64_t length = base::divide_up(taken_ * to_hz_, from_hz_);
    levels_.add(std::vector<float>(length - std::min(length, given_)));
  }

 private:
  // Takes some of the samples, and returns how many it gave. A null span marks the end.
  std::size_t convert(std::span<const float>& samples) {
    std::size_t taken = 0, given = 0;
    const soxr_error_t error = soxr_process(soxr_.get(), samples.data(), samples.size(), &taken,
                                            room_.data(), room_.size(), &given);
    if (error != nullptr) fail_to_decode("sound", error);
    samples = samples.subspan(taken);
    levels_.add({room_.data(), given});
    given_ += given;
    return given;
  }

  std::uint32_t from_hz_, to_hz_;
  MelLevels& levels_;
  std::unique_ptr<soxr, decltype(&soxr_delete)> soxr_{nullptr, soxr_delete};
  std::vector<float> room_ = std::vector<float>(kPieceSamples);
  std::uint64_t taken_ = 0, given_ = 0;
};

void check_duration(sf_count_t frames, const SF_INFO& info) {
  if (frames > sf_count_t{kMostSoundSeconds} * info.samplerate)
    base::fail<BadFile>("the sound is longer than the limit of {} seconds", kMostSoundSeconds);
}

// In place, from [frames][channels]. The result is the front of `samples`.
std::span<const float> mix(std::span<float> samples, std::size_t channels) {
  const std::size_t frames = samples.size() / channels;
  for (std::size_t frame = 0; frame < frames; ++frame) {
    const std::span own = samples.subspan(frame * channels, channels);
    samples[frame] = std::accumulate(own.begin(), own.end(), 0.0F) / static_cast<float>(channels);
    if (!std::isfinite(samples[frame]))
      base::fail<BadFile>("the sound has a sample that is not a finite number");
  }
  return samples.first(frames);
}

}  // namespace

std::vector<std::uint8_t> read_levels(std::string_view file,
                                      const larder::media::Hearing& hearing) {
  errno = 0;  // for fail_to_decode()
  SoundBytes bytes{accepted_sound(file)};
  SF_VIRTUAL_IO calls{SoundBytes::length, SoundBytes::seek, SoundBytes::read, nullptr,
                      SoundBytes::tell};
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> sound(
      sf_open_virtual(&calls, SFM_READ, &info, &bytes), sf_close);
  if (!sound) fail_to_decode("sound", sf_strerror(nullptr));
  const bool states_length = info.frames != SF_COUNT_MAX;
  if (states_length) check_duration(info.frames, info);

  MelLevels levels(hearing);
  RateConverter converter(info.samplerate, hearing.sample_rate, levels);
  const std::size_t channels = info.channels;
  const auto piece_frames = static_cast<sf_count_t>(base::divide_up(kPieceSamples, channels));
  std::vector<float> piece(piece_frames * channels);
  sf_count_t frames = 0;
  while (true) {
    const sf_count_t count = sf_readf_float(sound.get(), piece.data(), piece_frames);
    if (sf_error(sound.get()) != SF_ERR_NO_ERROR) fail_to_decode("sound", sf_strerror(sound.get()));
    if (count <= 0) break;
    check_duration(frames += count, info);
    converter.add(mix({piece.data(), count * channels}, channels));
  }
  // Of the others, a recording that was streamed states no true length.
  const bool is_flac = (info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
  if (is_flac && states_length && frames < info.frames) fail_to_decode("sound", kCutShort);
  if (frames == 0) base::fail<BadFile>("the sound has no samples");
  converter.finish();
  return levels.finish();
}

}  // namespace larder::gateway::media
