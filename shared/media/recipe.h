// How an image or a sound becomes a tower's input, as plain data. A tower's description gives the
// recipe, and the gateway's decoder follows it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace larder::media {

struct Size {
  bool operator==(const Size&) const = default;

  std::uint32_t width = 0;
  std::uint32_t height = 0;
};

enum class Filter : std::uint8_t { kBilinear, kBicubic, kLanczos };

// Whose antialiased resizing of 8-bit pixels is meant. The two round their weights differently.
enum class Resampler : std::uint8_t { kTorchvision, kPillow };

struct Resize {
  bool operator==(const Resize&) const = default;

  Size size;
  Filter filter = Filter::kBicubic;
  Resampler resampler = Resampler::kTorchvision;
};

// Where an image lies on a view that is larger than it, and the level around it.
struct Margins {
  std::uint32_t left = 0, top = 0;
  std::uint32_t level = 0;
};

// What shows through a transparent image once it is resized: squares of two levels in turn.
struct Backdrop {
  std::uint32_t side = 1;
  std::uint32_t top_left = 0, other = 0;
  bool rounds = false;  // a blend goes to the nearest level, and not down
};

// What a tower sees at once: the image after each of `resizes` in turn, cut to a rectangle.
struct View {
  std::vector<Resize> resizes;
  std::uint32_t left = 0, top = 0;
  Size size;                         // of the rectangle, which lies within the last resize
  std::optional<Margins> margins;    // or else it holds all of that
  std::optional<Backdrop> backdrop;  // without one, the image is first laid over white
  Size grid;  // in merged patches. The tower pads a view that does not fill it.
  std::uint32_t tokens = 0;
  std::string before;  // the prompt's text before its span, which may hold control tokens
};

// What takes the place of an image's marker in the prompt.
struct Layout {
  std::vector<View> views;
  std::string after;
};

// How a chat template writes an image or a sound.
struct Markers {
  std::string marker;  // the one control token that the spans replace
  std::string part;    // all that stands for one, for a template that does not write it
  std::optional<std::string>
      gap;  // between the parts of a message that has one, in such a template
};

struct Sight {
  Markers markers;
  // For an upright image of that size. Throws an Error for one that the model cannot take.
  std::function<Layout(Size)> lay_out;
};

// Quantized mel bands. Each frame is a token, and a byte for each band.
struct Hearing {
  // A longer sound is several spans, one after another.
  static constexpr std::uint32_t kMostSpanFrames = 512;

  Markers markers;
  std::uint32_t sample_rate = 0;
  std::uint32_t hop = 0, window = 0, fft = 0;  // in samples
  std::uint32_t bands = 0;
  std::uint32_t levels = 0;   // evenly from `least` to `most`
  float least = 0, most = 0;  // log10 of a band's magnitude
};

}  // namespace larder::media
