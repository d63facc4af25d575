#include "services/compute/blocks/rope.h"

#include <array>

#include "kernels/reference/math.h"
#include "shared/families/config.h"

namespace larder::compute {

Rotations::Rotations(Workspace& workspace)
    : cpu_(workspace.cpu), buffer_(workspace.plan.rotations) {}

void Rotations::prepare(const Step& step, const families::Rope& rope) {
  if (rope_ != nullptr && *rope_ == rope) return;
  rope_ = &rope;
  table_ = {buffer_.data(), step.rows.size(), 2 * rope.frequencies.size()};
  if (table_.width == 0) return;
  cpu_.threads.run(table_.count, [&](std::size_t row, std::size_t) {
    fill(step.rows[row].position, table_[row]);
  });
}

void Rotations::fill(std::size_t position, float* turns) const {
  const std::size_t pairs = table_.width / 2;
  for (std::size_t i = 0; i < pairs; ++i) {
    // Rounded to a float, as it was when the model was trained.
    const float angle = static_cast<float>(position) * rope_->frequencies[i];
    const kernels::math::SinCos both = kernels::math::sin_cos(angle);
    turns[i] = static_cast<float>(both.cos) * rope_->amplitude;
    turns[pairs + i] = static_cast<float>(both.sin) * rope_->amplitude;
  }
}

void Rotations::rotate(std::size_t row, float* values, std::size_t heads, std::size_t head_width,
                       Pairing pairing) const {
  turn(table_[row], 1, values, heads, head_width, pairing);
}

void Rotations::rotate_back(std::size_t row, float* values, std::size_t heads,
                            std::size_t head_width) const {
  turn(table_[row], -1, values, heads, head_width, {});
}

void Rotations::rotate_to(std::size_t position, float* values, std::size_t head_width,
                          Pairing pairing) const {
  std::array<float, families::key::kKeyWidth.most> turns;
  fill(position, turns.data());
  turn(turns.data(), 1, values, 1, head_width, pairing);
}

void Rotations::turn(const float* turns, float direction, float* values, std::size_t heads,
                     std::size_t head_width, Pairing pairing) const {
  const std::size_t pairs = table_.width / 2;
  const float* cos = turns;
  const float* sin = cos + pairs;
  if (rope_->at_end) values += head_width - table_.width;
  const bool half = pairing.value_or(rope_->pairing) == families::RopePairing::kHalf;
  const std::size_t stride = half ? 1 : 2;
  const std::size_t gap = half ? pairs : 1;
  for (std::size_t index = 0; index < heads; ++index) {
    float* head = values + index * head_width;
    for (std::size_t i = 0; i < pairs; ++i) {
      const float x = head[i * stride];
      const float y = head[i * stride + gap];
      head[i * stride] = x * cos[i] - y * (direction * sin[i]);
      head[i * stride + gap] = y * cos[i] + x * (direction * sin[i]);
    }
  }
}

}  // namespace larder::compute
