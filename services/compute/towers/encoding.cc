#include "services/compute/towers/encoding.h"

#include <numeric>

#include "shared/base/error.h"
#include "shared/base/units.h"

namespace larder::compute {
namespace {

constexpr std::chrono::milliseconds kEncodingTurn{50};  // and the tile that passes it
constexpr std::size_t kTileMacs = 4'000'000'000;        // for each thread
constexpr std::size_t kLeastTileRows = 48;

std::uint32_t merged_side(const program::TowerProgram& program) {
  return std::reduce(program.merge_sides.begin(), program.merge_sides.end(), 1U, std::multiplies());
}

}  // namespace

std::optional<std::string> RunnableTower::refusal(const wire::Span& span) const {
  const program::TowerProgram& program = memory.program();
  const std::uint64_t cell = std::uint64_t{description.patching.side} * merged_side(program);
  const std::uint64_t tokens = description.delimiters
                                   ? families::Delimiters::tokens(span.columns, span.rows)
                                   : std::uint64_t{span.columns} * span.rows;
  const auto fills = [&](std::uint64_t pixels, std::uint64_t cells) {
    const std::uint64_t needed = base::divide_up(pixels, cell);
    return description.patching.pads_at_merge ? needed == cells && cells > 0 : needed <= cells;
  };
  const bool fits = program.levels ? span.height == span.tokens &&
                                         std::uint64_t{span.width} * program.levels->levels ==
                                             description.weights[program.levels->table].rows()
                                   : tokens == span.tokens && fills(span.width, span.columns) &&
                                         fills(span.height, span.rows);
  if (!fits) return "a span has another shape than the model's tower takes";
  return std::nullopt;
}

Encoding::Encoding(RunnableTower& tower, Cpu& cpu, const wire::Span& span, std::string input)
    : tower_(tower),
      program_(tower.memory.program()),
      cpu_(cpu),
      span_(span),
      input_(std::move(input)),
      limits_(program_.limits(span.tokens, cpu.threads.size())),
      scratch_(tower.memory.scratch_bytes(span.tokens)),
      rows_(program_.row_floats(span.tokens)),
      embeddings_(std::size_t{span.tokens} * program_.width()) {
  const auto is_no_level = [this](unsigned char byte) { return byte >= program_.levels->levels; };
  if (input_.size() != std::size_t{span.width} * span.height * (program_.levels ? 1 : 3) ||
      (program_.levels && std::ranges::any_of(input_, is_no_level)))
    base::fail("a span's input is not what the request has described");
  if (program_.levels) return;
  patcher_.emplace(tower.description.patching, media::Size{span.width, span.height}, input_);
  grid_ = {span.columns * merged_side(program_), span.rows * merged_side(program_)};
  axes_.listed = order_patches({span.columns, span.rows}, program_.merge_sides);
  std::erase_if(axes_.listed, [this](ops::Axes place) { return patcher_->is_left_out(place); });
  if (pass().class_rows > 0) {
    for (auto& [time, y, x] : axes_.listed) ++y, ++x;
    axes_.listed.push_back({});
  }
  if (program_.slots.empty()) return;
  const std::size_t page_bytes = program_.slots.front().page_bytes();
  pages_.resize(program_.pages(span.tokens));
  cache_ = Buffer<std::byte>(pages_.size() * page_bytes);
  for (std::size_t i = 0; i < pages_.size(); ++i) pages_[i] = cache_.data() + i * page_bytes;
}

kernels::ops::Axes Encoding::place_of(std::size_t row) const {
  const auto [time, y, x] = axes_.listed[row];
  return {time, y - pass().class_rows, x - pass().class_rows};
}

std::size_t Encoding::pass_rows() const {
  if (!patcher_) return pass().rows(span_.tokens);
  return std::min(pass().rows(std::size_t{span_.columns} * span_.rows), axes_.listed.size());
}

// Moves the rows apart, for the patches that were left out.
void Encoding::pad_rows() {
  const std::size_t width = pass().program.input.width / pass().joined_rows;
  std::size_t kept = axes_.listed.size();
  axes_.listed = order_patches({span_.columns, span_.rows}, program_.merge_sides);
  for (std::size_t row = axes_.listed.size(); row > kept; --row) {
    float* target = rows_.data() + (row - 1) * width;
    if (patcher_->is_left_out(axes_.listed[row - 1])) {
      std::fill_n(target, width, 0.0F);
    } else {
      std::copy_n(rows_.data() + --kept * width, width, target);
    }
  }
}

// The grid's rows are at the front, so it goes from the last token to the first.
void Encoding::delimit(const families::Delimiters& delimiters) {
  const std::size_t width = program_.width(), line = span_.columns * width;
  float* end = embeddings_.data() + embeddings_.size();
  const auto put = [&](families::WeightId id) {
    std::copy_n(reinterpret_cast<const float*>(weights_[id].data), width, end -= width);
  };
  put(delimiters.last);
  for (std::size_t row = span_.rows; row > 0; --row) {
    put(delimiters.line_end);
    end = std::copy_backward(&embeddings_[(row - 1) * line], &embeddings_[row * line], end);
  }
  put(delimiters.first);
  assert(end == embeddings_.data());
}

void Encoding::begin_pass() {
  if (pass().joined_rows > 1 && tower_.description.patching.pads_at_merge) pad_rows();
  weights_ = tower_.weights.load(pass().weights);
  places_ = program::Scratch(pass().program, limits_).places;
  spares_.resize(cpu_.threads.size() * std::max(pass().program.input.width, pass().output.width));
  std::size_t row_macs = 1 + 2 * pass_rows() * pass().attention_width;
  for (const families::WeightId id : pass().weights)
    row_macs += weights_[id].rows * weights_[id].columns;
  const std::size_t most =
      std::min(std::max(kTileMacs * cpu_.threads.size() / row_macs, kLeastTileRows), limits_.rows);
  tile_rows_ = base::divide_up(pass_rows(), base::divide_up(pass_rows(), most));
}

void Encoding::feed(std::size_t row, std::span<float> input, std::span<float> spare) const {
  if (pass_ == 0 && is_class_row(row)) {
    std::ranges::fill(input, 0.0F);
    return;
  }
  if (pass_ == 0 && patcher_) return patcher_->cut(place_of(row), input);
  if (pass_ == 0) {
    const families::SumLevels& levels = program_.levels.value();
    return sum_levels(weights_[levels.table], levels.levels,
                      std::string_view(input_).substr(row * span_.width, span_.width), input,
                      spare);
  }
  const float* source = rows_.data() + row * input.size();
  if (!pass().interleaves) {
    std::copy_n(source, input.size(), input.begin());
    return;
  }
  const std::size_t count = pass().joined_rows, width = input.size() / count;
  for (std::size_t i = 0; i < input.size(); ++i) input[i] = source[i % count * width + i / count];
}

void Encoding::add_position_to(std::size_t row, std::span<float> output,
                               std::span<float> spare) const {
  const auto& positions = pass().positions;
  if (!positions) return;
  if (!is_class_row(row))
    return add_position(positions->kind, weights_[positions->table], grid_, place_of(row), output,
                        spare);
  std::ranges::fill(output, 0.0F);
  for (const families::WeightId part : positions->class_token)
    add_row(weights_[part], 0, 1, output, spare);
}

void Encoding::run_tile(std::size_t first, std::size_t count) {
  step_.rows.clear();
  for (std::uint32_t row = first; row < first + count; ++row) {
    step_.rows.push_back({.position = row,
                          .pages = pages_.data(),
                          .earlier_rows = static_cast<std::uint32_t>(row - first),
                          .later_in_span = static_cast<std::uint32_t>(pass_rows() - 1 - row),
                          .axes = &axes_});
  }
  std::atomic<std::size_t> first_overflow = SIZE_MAX;
  const ops::Frame frame{cpu_.kernels, weights_, program_.slots, places_, scratch_.data(),
                         step_.rows,   0,        &first_overflow};
  const auto each_row = [&](const ops::Value& value, const auto& work) {
    constexpr std::size_t kTaskRows = 16;
    cpu_.threads.run(base::divide_up(count, kTaskRows), [&](std::size_t task, std::size_t thread) {
      for (std::size_t i = task * kTaskRows; i < std::min((task + 1) * kTaskRows, count); ++i)
        work(first + i, frame.row(value, i),
             std::span(&spares_[thread * value.width], value.width));
    });
  };
  each_row(pass().program.input,
           [this](auto row, auto input, auto spare) { feed(row, input, spare); });
  backend_.run(pass().program.stages, {frame, limits_, step_});
  if (first_overflow != SIZE_MAX)
    base::fail("the tower gave a number that is not finite; the checkpoint may be damaged");
  if (pass().output.empty()) return;
  float* target = pass_ + 1 == program_.passes.size() ? embeddings_.data() : rows_.data();
  each_row(pass().output, [&](std::size_t row, std::span<float> output, std::span<float> spare) {
    add_position_to(row, output, spare);
    std::ranges::copy(output, target + row * output.size());
  });
}

// The layers take nearly all the time, and are alike.
double Encoding::share_done() const {
  const double in_pass = done_rows_ == 0 ? 0 : static_cast<double>(done_rows_) / pass_rows();
  return (pass_ + in_pass) / program_.passes.size();
}

// Rows are replaced where they lie. So a pass that widens them goes from the last to the first.
bool Encoding::advance() {
  const auto turn_end = std::chrono::steady_clock::now() + kEncodingTurn;
  while (pass_ < program_.passes.size() && std::chrono::steady_clock::now() < turn_end) {
    if (done_rows_ == 0) begin_pass();
    const std::size_t count = std::min(tile_rows_, pass_rows() - done_rows_);
    const bool widens = pass().output.width > pass().program.input.width;
    run_tile(widens ? pass_rows() - done_rows_ - count : done_rows_, count);
    done_rows_ = (done_rows_ + count) % pass_rows();
    if (done_rows_ == 0) ++pass_;
    if (const auto& delimiters = tower_.description.delimiters;
        delimiters && pass_ == program_.passes.size())
      delimit(*delimiters);
  }
  return pass_ == program_.passes.size();
}

}  // namespace larder::compute
