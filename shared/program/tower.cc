#include "shared/program/tower.h"

#include "shared/base/units.h"
#include "shared/program/builder.h"

namespace larder::program {
namespace {

using families::Tower;

class TowerBuilder {
 public:
  TowerBuilder(const Tower& tower, TowerProgram& result) : tower_(tower), result_(result) {
    shapes_.plan.dense = tower.weights;
    const families::Patching& patching = tower.patching;
    width_ = 3 * patching.frames * patching.side * patching.side;
  }

  void add(const families::Projection& projection) { x_ = project(rows(), projection); }
  void add(const ops::Norm& norm) { b().normalise(rows(), use(norm)); }
  void add(kernels::Gating gating) { b().activate(rows(), gating); }
  void add(const families::TowerNetwork& network) { x_ = run(rows(), network); }

  void add(const families::VisionBlock& block) {
    const std::uint32_t head_width = tower_.weights[block.query.linear.weight].rows() / block.heads;
    const ops::Slot slot{
        .heads = block.kv_heads, .key_width = head_width, .value_width = head_width};
    if (result_.slots.empty()) result_.slots.emplace_back(slot, kernels::CacheType::kF32);
    assert(result_.slots[0].heads == slot.heads && result_.slots[0].key_width == head_width);
    if (builder_ || pass_.joined_rows > 1) end_pass(rows());

    Value normed = b().norm(rows(), use(block.attention_norm));
    const Value keys = b().normalise(project(normed, block.key), use(block.key_norm));
    const Value values = b().normalise(project(normed, block.value), use(block.value_norm));
    b().emit(ops::AppendKv{0, rotate(keys, block.kv_heads), values});
    end_pass({});

    // Computing the norm again costs less than keeping the queries would.
    normed = b().norm(rows(), use(block.attention_norm));
    const Value queries = b().normalise(project(normed, block.query), use(block.query_norm));
    const ops::Attend attend{.queries = rotate(queries, block.heads),
                             .output = b().buffer(queries.width),
                             .heads = block.heads,
                             .scale = block.scale,
                             .slot = 0,
                             .span_rows = UINT32_MAX};
    b().emit(attend);
    pass_.attention_width = queries.width;
    add_branch(project(attend.output, block.output), block.attention_post_norm,
               block.attention_scales);
    const Value y = run(b().norm(x_, use(block.network_norm)), block.network);
    add_branch(y, block.network_post_norm, block.network_scales);
  }

  void add(const families::AddPositions& positions) {
    assert(result_.merge_sides.empty());
    pass_.positions = positions;
    use(positions.table);
    for (const ops::WeightId part : positions.class_token) use(part);
    class_rows_ = positions.class_token.empty() ? 0 : 1;
    end_pass(rows());
  }

  void add(const families::Merge& merge) {
    if (builder_ || result_.passes.empty()) end_pass(rows());
    assert(pass_.joined_rows == 1);
    class_rows_ = 0;
    const std::uint32_t count = merge.side * merge.side;
    for (TowerPass& pass : result_.passes) pass.rows_per_token *= count;
    result_.merge_sides.push_back(merge.side);
    pass_.joined_rows = count;
    pass_.interleaves = merge.kind == families::Merge::Kind::kInterleave;
    width_ *= count;
    const Value joined = rows();
    if (merge.kind == families::Merge::Kind::kMean)
      x_ = b().weighted_sum(joined, b().constant({1.0F / count}, count));
  }

  void add(const families::Repeat& repeat) {
    const Value once = rows();
    x_ = b().buffer(repeat.times * once.width);
    for (std::uint32_t i = 0; i < repeat.times; ++i)
      b().emit(ops::Copy{once, x_.part(i, repeat.times)});
  }

  void add(const families::Standardise& how) {
    b().scale(rows(), how.bias ? -how.factor : how.factor);
    if (how.bias) b().scale(b().add_bias(x_, use(how.bias)), -1);
    b().multiply(x_, use(how.scales));
  }

  void add(const families::SumLevels& levels) {
    assert(result_.passes.empty() && !builder_);
    result_.levels = levels;
    width_ = tower_.weights[*use(levels.table)].columns();
  }

  void finish() {
    if (builder_ || result_.passes.empty()) end_pass(rows());
    if (const auto& own = tower_.delimiters) {
      std::vector<ops::WeightId>& weights = result_.passes.back().weights;
      weights.insert(weights.end(), {own->first, own->line_end, own->last});
    }
  }

 private:
  // These two begin a pass, if none is under way.
  Builder& b() {
    if (!builder_) x_ = builder_.emplace(shapes_).input(width_);
    return *builder_;
  }
  Value rows() {
    b();
    return x_;
  }

  void end_pass(Value output) {
    b().section().output = output;
    // A program has at least one op.
    if (!output.empty()) b().emit(ops::CheckFinite{output});
    pass_.output = output;
    pass_.class_rows = class_rows_;
    pass_.program = b().finish();
    result_.passes.push_back(std::exchange(pass_, {}));
    builder_.reset();
    if (!output.empty()) width_ = output.width;
  }

  std::optional<ops::WeightId> use(std::optional<ops::WeightId> id) {
    if (id && std::ranges::count(pass_.weights, *id) == 0) pass_.weights.push_back(*id);
    return id;
  }
  std::optional<ops::Norm> use(const std::optional<ops::Norm>& norm) {
    if (norm) {
      use(norm->weight);
      use(norm->bias);
    }
    return norm;
  }

  Value clip(Value x, const families::Clip& range) {
    b().emit(ops::Map{
        .kind = ops::Map::Kind::kClip, .values = x, .number = range.most, .least = range.least});
    return x;
  }

  Value project(Value x, const families::Projection& projection) {
    if (projection.input_clip) x = clip(b().from_heads(x, 1, 0, x.width), *projection.input_clip);
    use(projection.linear.weight);
    use(projection.linear.bias);
    const Value y = b().linear(x, projection.linear);
    if (use(projection.twin)) b().add(y, b().linear(x, {*projection.twin}));
    return projection.output_clip ? clip(y, *projection.output_clip) : y;
  }

  Value run(Value x, const families::TowerNetwork& network) {
    const Value gates = project(x, network.gate);
    const Value ups = network.up ? project(x, *network.up) : Value{};
    return project(b().activate(gates, network.gating, ups), network.down);
  }

  void add_branch(Value y, const std::optional<ops::Norm>& norm,
                  std::optional<ops::WeightId> scales) {
    b().add(x_, b().multiply(b().normalise(y, use(norm)), use(scales)));
  }

  Value rotate(Value x, std::uint32_t heads) {
    for (const auto& [rope, first] : tower_.ropes) b().rotate(x, rope, {heads, first});
    return x;
  }

  const Tower& tower_;
  TowerProgram& result_;
  families::Model shapes_;  // of the weights, for the builder
  std::optional<Builder> builder_;
  TowerPass pass_;
  Value x_;
  std::uint32_t width_;  // of the next pass's input
  std::uint32_t class_rows_ = 0;
};

}  // namespace

TowerProgram::TowerProgram(const Tower& tower) {
  TowerBuilder builder(tower, *this);
  for (const families::TowerStep& step : tower.steps)
    std::visit([&builder](const auto& own) { builder.add(own); }, step);
  builder.finish();
}

Limits TowerProgram::limits(std::size_t tokens, std::size_t threads) const {
  const std::size_t rows = passes.front().rows(tokens);
  return {.rows = std::min(rows, kMostTileRows),
          .sequences = 1,
          .context = rows,
          .threads = threads,
          .slots = slots};
}

std::size_t TowerProgram::row_floats(std::size_t tokens) const {
  std::size_t most = 0;
  for (const TowerPass& pass : std::span(passes).first(passes.size() - 1))
    most = std::max(most, pass.rows(tokens) * pass.output.width);
  return most;
}

std::size_t TowerProgram::pages(std::size_t tokens) const {
  std::size_t rows = 0;
  for (const TowerPass& pass : passes) {
    if (pass.attention_width > 0) rows = std::max(rows, pass.rows(tokens));
  }
  return base::divide_up(rows, kernels::kPageKeys);
}

}  // namespace larder::program
