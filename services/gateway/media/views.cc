#include "services/gateway/media/views.h"

#include <algorithm>
#include <list>
#include <vector>

#include "services/gateway/media/resizer.h"
#include "shared/base/error.h"

namespace larder::gateway::media {
namespace {

using larder::media::View;

// The image after one resize, and after each that follows it in some view.
struct Resized {
  Resize resize;
  Image image;
  std::list<Resized> further;
};

// Makes the first resize of every view while the file is decoded, and the others on demand.
class Resizes final : public Canvas {
 public:
  Resizes(std::string_view file, std::span<const View> views) : views_(views) {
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

 private:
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
  std::list<Resized> firsts_;
  std::vector<Resizer> resizers_;  // one for each of those
};

}  // namespace

void cut_views(std::string_view file, std::span<const View> views,
               const std::function<void(std::span<const std::uint8_t>)>& take) {
  Resizes resizes(file, views);
  for (const View& view : views) {
    const Image& image = resizes.image_of(view);
    if (std::uint64_t{view.left} + view.size.width > image.size.width ||
        std::uint64_t{view.top} + view.size.height > image.size.height) {
      base::fail("a view of {} by {} at ({}, {}) is not within {} by {}", view.size.width,
                 view.size.height, view.left, view.top, image.size.width, image.size.height);
    }
    if (view.size == image.size) {
      take(image.pixels);
      continue;
    }
    const std::size_t row_bytes = view.size.width * kRgb;
    std::vector<std::uint8_t> pixels(view.size.height * row_bytes);
    for (std::size_t y = 0; y < view.size.height; ++y) {
      std::ranges::copy(image.row(view.top + y).subspan(view.left * kRgb, row_bytes),
                        pixels.data() + y * row_bytes);
    }
    take(pixels);
  }
}

}  // namespace larder::gateway::media
