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

// One stream, as libsndfile opens it.
class SoundStream {
 public:
  explicit SoundStream(std::string_view file) : bytes_{file} {
    SF_VIRTUAL_IO calls{SoundBytes::length, SoundBytes::seek, SoundBytes::read, nullptr,
                        SoundBytes::tell};
    sound_.reset(sf_open_virtual(&calls, SFM_READ, &info_, &bytes_));
  }
  SoundStream(const SoundStream&) = delete;
  SoundStream& operator=(const SoundStream&) = delete;

  bool is_open() const { return sound_ != nullptr; }

  // Returns its seconds. Throws if it has more than `most_seconds`.
  double play(MelLevels& levels, std::uint32_t rate_hz, double most_seconds) {
    const auto check_duration = [&](sf_count_t frames) {
      if (static_cast<double>(frames) > most_seconds * info_.samplerate)
        base::fail<BadFile>("the sound is longer than the limit of {} seconds", kMostSoundSeconds);
    };
    if (states_length()) check_duration(info_.frames);
    RateConverter converter(info_.samplerate, rate_hz, levels);
    const std::size_t channels = info_.channels;
    const auto piece_frames = static_cast<sf_count_t>(base::divide_up(kPieceSamples, channels));
    std::vector<float> piece(piece_frames * channels);
    sf_count_t frames = 0;
    while (true) {
      const sf_count_t count = sf_readf_float(sound_.get(), piece.data(), piece_frames);
      if (sf_error(sound_.get()) != SF_ERR_NO_ERROR)
        fail_to_decode("sound", sf_strerror(sound_.get()));
      if (count <= 0) break;
      frames += count;
      check_duration(frames);
      converter.add(mix({piece.data(), count * channels}, channels));
    }
    // Of the others, a recording that was streamed states no true length.
    if (is(SF_FORMAT_FLAC) && states_length() && frames < info_.frames)
      fail_to_decode("sound", kCutShort);
    converter.finish();
    return static_cast<double>(frames) / info_.samplerate;
  }

  // After play(). libsndfile ends an MP3 at the length that its first frame states or suggests,
  // which is too soon for files that were joined, and for some of variable bit rate. Starting again
  // within one of those loses a frame or two, of 26 ms.
  std::string_view sequel() const {
    if (!is(SF_FORMAT_MPEG) || bytes_.position == 0 || bytes_.position >= std::ssize(bytes_.file))
      return {};
    return further_mp3(bytes_.file.substr(bytes_.position));
  }

 private:
  bool is(int format) const { return (info_.format & SF_FORMAT_TYPEMASK) == format; }

  bool states_length() const {
    if (!is(SF_FORMAT_MPEG)) return info_.frames != SF_COUNT_MAX;
    const std::string_view start = bytes_.file.substr(0, 64);  // where an encoder's count stands
    return start.find("Xing") != std::string_view::npos ||
           start.find("Info") != std::string_view::npos;
  }

  SoundBytes bytes_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_{nullptr, sf_close};
};

}  // namespace

std::vector<std::uint8_t> read_levels(std::string_view file,
                                      const larder::media::Hearing& hearing) {
  errno = 0;  // for fail_to_decode()
  MelLevels levels(hearing);
  double seconds = 0;
  for (std::string_view rest = accepted_sound(file); !rest.empty();) {
    SoundStream stream(rest);
    if (!stream.is_open()) {
      if (seconds > 0 && errno != ENOMEM) break;  // the scrap of a last frame
      fail_to_decode("sound", sf_strerror(nullptr));
    }
    seconds += stream.play(levels, hearing.sample_rate, kMostSoundSeconds - seconds);
    rest = stream.sequel();
  }
  if (seconds == 0) base::fail<BadFile>("the sound has no samples");
  return levels.finish();
}

}  // namespace larder::gateway::media
