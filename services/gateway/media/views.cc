#include "services/gateway/media/views.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <list>
#include <vector>

#include "services/gateway/media/resizer.h"
#include "shared/base/error.h"

namespace larder::gateway::media {
namespace {

using larder::media::Backdrop;
using larder::media::Margins;
using larder::media::View;

// What is kept of a pixel that has alpha. The last fills all three channels.
enum class Layer { kOverWhite, kColours, kAlpha };

// The image after one resize, and after each that follows it in some view.
struct Resized {
  Resize resize;
  Image image;
  std::list<Resized> further;
};

// Makes the first resize of every view while the file is decoded, and the others on demand.
class Resizes final : public Canvas {
 public:
  Resizes(std::string_view file, std::span<const View> views, Layer layer)
      : views_(views), layer_(layer) {
    read_image(file, *this);
    auto resizer = resizers_.begin();
    for (Resized& first : firsts_) first.image = (resizer++)->take();
    resizers_.clear();
  }

  const Image& image_of(const View& view) {
    Resized* last = &*std::ranges::find(firsts_, first_resize(view), &Resized::resize);
    for (std::size_t step = 1; step < view.resizes.size(); ++step)
      last = &after(*last, view.resizes[step]);
    return last->image;
  }

  // These two are for Layer::kColours. Pillow resizes colours times their alpha.
  bool is_translucent() const { return is_translucent_; }
  bool premultiplies() const { return firsts_.front().resize.size != upright_size(); }

 private:
  Row flatten(std::span<std::uint8_t> rgba) override {
    if (layer_ == Layer::kOverWhite) return Canvas::flatten(rgba);
    const std::size_t pixels = rgba.size() / kRgba;
    const bool is_scaled = premultiplies();
    for (std::size_t x = 0; x < pixels; ++x) {
      const unsigned alpha = rgba[x * kRgba + kRgb], factor = is_scaled ? alpha : 255;
      is_translucent_ |= alpha < 255;
      for (std::size_t c = 0; c < kRgb; ++c) {
        rgba[x * kRgb + c] =
            layer_ == Layer::kAlpha ? alpha : (rgba[x * kRgba + c] * factor + 127) / 255;
      }
    }
    return rgba.first(pixels * kRgb);
  }

  static Resized& after(Resized& before, const Resize& resize) {
    const auto known = std::ranges::find(before.further, resize, &Resized::resize);
    if (known != before.further.end()) return *known;
    Resizer resizer(before.image.size, {}, resize);
    for (std::size_t y = 0; y < before.image.size.height; ++y) resizer.add_row(before.image.row(y));
    return before.further.emplace_back(Resized{resize, resizer.take()});
  }

  Resize first_resize(const View& view) const {
    return view.resizes.empty() ? Resize{upright_size()} : view.resizes.front();
  }

  void prepare(Size stored, Orientation orientation) override {
    for (const View& view : views_) {
      const Resize resize = first_resize(view);
      if (std::ranges::find(firsts_, resize, &Resized::resize) != firsts_.end()) continue;
      firsts_.push_back({resize});
      resizers_.emplace_back(stored, orientation, resize);
    }
  }

  void add_row(Row row) override {
    for (Resizer& resizer : resizers_) resizer.add_row(row);
  }

  std::span<const View> views_;
  Layer layer_;
  bool is_translucent_ = false;
  std::list<Resized> firsts_;
  std::vector<Resizer> resizers_;  // one for each of those
};

// As Moonshot's processor does it: Pillow divides by alpha, and then NumPy blends in floats.
Image lay_over(Image image, bool is_premultiplied, const Image& alphas, const Backdrop& backdrop) {
  for (std::size_t i = 0; i < image.pixels.size(); ++i) {
    const std::size_t x = i / kRgb % image.size.width, y = i / kRgb / image.size.width;
    const unsigned alpha = alphas.pixels[i];
    unsigned level = image.pixels[i];
    if (is_premultiplied && alpha > 0) level = std::min(255 * level / alpha, 255U);
    const auto behind = static_cast<float>(
        (x / backdrop.side + y / backdrop.side) % 2 == 0 ? backdrop.top_left : backdrop.other);
    const float share = static_cast<float>(alpha) / 255;
    const float blend = share * static_cast<float>(level) + (1 - share) * behind;
    image.pixels[i] = static_cast<std::uint8_t>(backdrop.rounds ? std::round(blend) : blend);
  }
  return image;
}

// Copies `size` pixels, from one corner to another.
void paste(const Image& from, Size from_corner, Size size, Image& to, Size to_corner) {
  const auto holds = [size](const Image& image, Size corner) {
    if (std::uint64_t{corner.width} + size.width > image.size.width ||
        std::uint64_t{corner.height} + size.height > image.size.height) {
      base::fail("a view of {} by {} at ({}, {}) is not within {} by {}", size.width, size.height,
                 corner.width, corner.height, image.size.width, image.size.height);
    }
  };
  holds(from, from_corner);
  holds(to, to_corner);
  for (std::size_t y = 0; y < size.height; ++y) {
    std::ranges::copy(
        from.row(from_corner.height + y).subspan(from_corner.width * kRgb, size.width * kRgb),
        &to.pixels[((to_corner.height + y) * to.size.width + to_corner.width) * kRgb]);
  }
}

Image cut_view(const Image& image, const View& view) {
  const Margins margins = view.margins.value_or(Margins());
  Image cut{view.size,
            std::vector<std::uint8_t>(kRgb * view.size.width * view.size.height, margins.level)};
  paste(image, {view.left, view.top}, view.margins ? image.size : view.size, cut,
        {margins.left, margins.top});
  return cut;
}

}  // namespace

void cut_views(std::string_view file, std::span<const View> views,
               const std::function<void(std::span<const std::uint8_t>)>& take) {
  const auto has_backdrop = [](const View& view) { return view.backdrop.has_value(); };
  const bool keeps_alpha = std::ranges::any_of(views, has_backdrop);
  assert(!keeps_alpha || views.size() == 1);
  Resizes resizes(file, views, keeps_alpha ? Layer::kColours : Layer::kOverWhite);
  for (const View& view : views) {
    const Image* image = &resizes.image_of(view);
    Image blended;
    if (view.backdrop && resizes.is_translucent()) {
      blended = lay_over(*image, resizes.premultiplies(),
                         Resizes(file, views, Layer::kAlpha).image_of(view), *view.backdrop);
      image = &blended;
    }
    if (view.size == image->size && view.left == 0 && view.top == 0) {
      take(image->pixels);
    } else {
      take(cut_view(*image, view).pixels);
    }
  }
}

}  // namespace larder::gateway::media
