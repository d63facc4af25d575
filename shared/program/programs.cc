#include "shared/program/programs.h"

#include <utility>

#include "shared/program/blocks/blocks.h"

namespace larder::program {
namespace {

using families::Model;

Value embed(Builder& b, ops::WeightId table, ops::Embed::By by = ops::Embed::By::kToken) {
  const Value x = b.buffer(b.model.plan.dense[table].columns());
  b.emit(ops::Embed{.table = table, .output = x, .by = by});
  return x;
}

Value embed_tokens(Builder& b) {
  const Model& model = b.model;
  if (model.position_embedding) {
    const Value x = embed(b, model.embedding);
    b.add(x, embed(b, model.segment_embedding.value(), ops::Embed::By::kSegment));
    b.add(x, embed(b, *model.position_embedding, ops::Embed::By::kPosition));
    return b.normalise(x, model.embedding_norm);
  }
  const Value x = b.buffer(model.hidden);
  b.emit(ops::Embed{model.embedding, x, model.embedding_scale, model.embedding_norm, true});
  return x;
}

void hand_over(Builder& b, Section::Result result, Value output) {
  b.section().result = result;
  b.section().output = output;
  b.end_section();
}

void end_branch(Builder& b) {
  b.section().ends_branch = true;
  b.end_section();
}

void append_blends(Builder& b, const families::BlockHead::Blends& blends, Value taps) {
  const auto blend = [&](const families::BlockHead::Blend& how) {
    return b.normalise(b.weighted_sum(taps, b.constant(how.weights)), how.norm);
  };
  for (std::size_t layer = b.model.own_layers(); const auto& own : blends.layers)
    append_window_keys(b, *b.model.layers[layer++].find<families::Attention>(), own,
                       blend(own.input));
  const Value latest = blend(blends.cell);
  b.emit(ops::AppendKv{blends.latest, latest, latest, true});
}

// The ring gives its one entry to attention that is even over that and the block's own zeros.
Value recall_blend(Builder& b, const families::BlockHead& head) {
  const Value zeros = b.constant({0}, b.model.hidden), mean = b.buffer(b.model.hidden);
  b.emit(ops::Attend{.queries = zeros,
                     .output = mean,
                     .heads = b.model.slots[head.blends->latest].heads,
                     .scale = 1,
                     .slot = head.blends->latest,
                     .keys = zeros,
                     .values = zeros,
                     .block_rows = head.rows});
  return b.scale(mean, static_cast<float>(head.rows + 1));
}

// A block head reads the streams as they enter some layers. After the last of those,
// the sequence's state has the head's keys.
void tap(Builder& b, Residual& residual, std::uint32_t layer, Value& taps) {
  const families::BlockHead& head = *b.model.block_head;
  const std::uint32_t count = head.tapped_layers.size();
  const std::uint32_t index =
      std::ranges::find(head.tapped_layers, layer) - head.tapped_layers.begin();
  if (index == count) return;
  if (index == 0) taps = b.buffer(count * b.model.hidden);
  const Value tapped = !head.blends                   ? residual.mean()
                       : layer < b.model.own_layers() ? residual.first_stream()
                                                      : residual.read(b.model.final_connection);
  b.emit(ops::Copy{tapped, taps.part(index, count)});
  if (index + 1 < count) return;
  if (head.blends) return append_blends(b, *head.blends, taps);
  const Value x = b.normalise(b.linear(taps, head.join), head.join_norm);
  for (const families::Layer& own : std::span(b.model.layers).subspan(b.model.own_layers())) {
    const auto* latent = own.find<families::LatentAttention>();
    latent != nullptr ? append_window_keys(b, *latent, x)
                      : append_window_keys(b, *own.find<families::CompressedAttention>(), x);
  }
}

// In place of logits, each row that is to be pooled gives its hidden state, or its score.
void add_pooler(Builder& b, const families::Pooler& pooler, Residual& residual) {
  b.section().drops_rows = !b.model.last_branch_is_for_logits();
  Value y = residual.read(b.model.final_connection);
  if (pooler.dense) y = b.activate(b.linear(y, *pooler.dense), {kernels::Gating::kSoftCap, 1});
  if (pooler.score) {
    const auto [score, counter] = b.linears(y, pooler.score, pooler.counter_score);
    y = counter.empty() ? score : b.add(score, counter, -1);
  }
  b.emit(ops::CheckFinite{y});
  if (pooler.squashes) b.activate(y, kernels::Gating::kSigmoid);
  hand_over(b, Section::Result::kLogits, y);
}

void add_outputs(Builder& b, Residual& residual) {
  const Model& model = b.model;
  if (model.pooler) return add_pooler(b, *model.pooler, residual);
  if (model.draft_head) {
    b.section().tile_rows = kLogitRows;
    const Value streams = residual.streams();
    hand_over(b, Section::Result::kHidden,
              model.draft_head->takes_stream ? b.from_heads(streams, 1, 0, streams.width)
                                             : residual.read(model.final_connection));
  }
  b.section().tile_rows = kLogitRows;
  b.section().drops_rows = !model.last_branch_is_for_logits();
  const Value logits = b.linear(residual.read(model.final_connection), model.head);
  b.emit(ops::CheckFinite{b.divide(logits, model.logit_divisor)});
  if (model.logit_cap) b.activate(logits, {kernels::Gating::kSoftCap, *model.logit_cap});
  hand_over(b, Section::Result::kLogits, logits);
}

Program main_program(const Model& model) {
  Builder b(model);
  const std::span layers = std::span(model.layers).first(model.own_layers());
  std::vector<Value> ngram_rows;
  for (const families::Layer& layer : layers)
    ngram_rows.push_back(layer.memory ? request_ngram_rows(b, *layer.memory) : Value{});
  Residual residual(b, embed_tokens(b));
  if (model.layer_embeddings) embed_for_layers(b, *model.layer_embeddings, residual.first_stream());
  Value taps;
  for (std::uint32_t i = 0; i < layers.size(); ++i) {
    b.section().layer = i;
    if (layers[i].memory) add_ngram_memory(b, *layers[i].memory, ngram_rows[i], residual.streams());
    if (model.block_head) tap(b, residual, i, taps);
    for (const families::Branch& branch : layers[i].branches) {
      const bool is_last = &branch == &layers.back().branches.back();
      if (is_last && model.last_branch_is_for_logits()) {
        b.end_section();
        b.section().drops_rows = true;
      }
      residual.add_branch(branch);
      // A row that only feeds a draft head must not fail its request.
      b.emit(ops::CheckFinite{residual.first_stream(), is_last && model.last_branch_feeds_head()});
      is_last ? b.end_section() : end_branch(b);
    }
  }
  if (model.block_head && model.last_branch_feeds_head()) {
    tap(b, residual, layers.size(), taps);
    b.end_section();
  }
  add_outputs(b, residual);
  return b.finish();
}

// An MTP head's first streams: each of the hidden state's, joined with the token's embedding.
Value join_streams(Builder& b, const families::MtpHead& head, Value hidden) {
  const Value embedding = b.normalise(embed(b, b.model.embedding), head.embedding_norm);
  const Value streams = b.norm(hidden, head.hidden_norm);
  const Value common = head.hidden_join ? b.linear(embedding, head.join) : Value{};
  const auto join = [&](Value stream) {
    if (head.hidden_join) return b.add(b.linear(stream, *head.hidden_join), common);
    const Value both = b.buffer(2 * stream.width);
    b.emit(ops::Copy{embedding, both.part(0, 2)});
    b.emit(ops::Copy{stream, both.part(1, 2)});
    return b.linear(both, head.join);
  };
  if (head.streams == 1) return join(streams);
  const Value joined = b.buffer(streams.width);
  for (std::uint32_t i = 0; i < head.streams; ++i)
    b.emit(ops::Copy{join(streams.part(i, head.streams)), joined.part(i, head.streams)});
  return joined;
}

// A draft head has a residual stream of its own, so nothing in it can reach the model's logits.
Program mtp_program(const Model& model) {
  const families::MtpHead& head = *model.draft_head;
  Builder b(model);
  b.section().layer = model.own_layers();
  const Value hidden = b.input(head.streams * model.hidden);
  Residual residual(b, join_streams(b, head, hidden), head.streams);
  const std::vector<families::Branch>& branches = model.layers.back().branches;
  for (const families::Branch& branch : branches) {
    residual.add_branch(branch);
    end_branch(b);
    b.section().drops_rows = head.has_state && &branch == &branches.front();
  }
  const Value normed = residual.read(head.final_connection);
  b.emit(ops::Copy{head.takes_stream ? residual.streams() : normed, hidden});
  hand_over(b, Section::Result::kLogits, b.linear(normed, model.head));
  return b.finish();
}

Program block_program(const Model& model) {
  const families::BlockHead& head = *model.block_head;
  Builder b(model);
  const bool has_input = !head.fillers.empty() || head.pair_cell;
  const Value input = has_input ? b.input((head.blends ? 2 : 1) * model.hidden + 1) : Value{};
  Value x = embed_tokens(b);
  if (!head.fillers.empty()) {
    const Value embedding = std::exchange(x, b.from_heads(input, 1, 0, model.hidden));
    b.emit(ops::Add{x, embedding, input.slice(input.width - 1, 1)});
  }
  Residual residual = head.blends ? Residual(b, x, 1) : Residual(b, x);
  for (std::uint32_t i = model.own_layers(); i < model.layers.size(); ++i) {
    b.section().layer = i;
    for (const families::Branch& branch : model.layers[i].branches) residual.add_branch(branch);
    b.end_section();
  }
  x = residual.read({head.final_norm});
  if (head.pair_cell) b.emit(ops::Copy{x, input.slice(0, model.hidden)});
  if (head.blends) {
    b.emit(ops::Copy{recall_blend(b, head), input.slice(model.hidden, model.hidden)});
  } else {
    x = b.linear(x, model.head);
    if (model.logit_cap) b.activate(x, {kernels::Gating::kSoftCap, *model.logit_cap});
  }
  hand_over(b, Section::Result::kLogits, x);
  return b.finish();
}

// The state becomes gate * state + (1 - gate) * candidate.
Value run_cell(Builder& b, const ops::Linear& cell, Value input, Value factors) {
  constexpr kernels::Gating kTanh(kernels::Gating::kSoftCap, 1);
  const std::uint32_t rank = factors.width;
  const Value state = input.slice(0, rank);
  b.emit(ops::Copy{factors, input.slice(rank, rank)});
  const Value all = b.linear(input, cell), candidate = b.activate(all.part(1, 3), kTanh);
  const Value kept =
      b.activate(all.part(0, 3), kernels::Gating::kSigmoid, b.add(state, candidate, -1));
  b.emit(ops::Copy{b.add(kept, candidate), state});
  return b.activate(all.part(2, 3), kTanh);
}

Program pair_program(const Model& model) {
  const families::BlockHead& head = *model.block_head;
  Builder b(model);
  const Value input =
      head.pair_cell ? b.input(model.plan.dense[head.pair_cell->weight].columns()) : Value{};
  Value factors = embed(b, head.pair_down);
  if (head.pair_cell) factors = run_cell(b, *head.pair_cell, input, factors);
  Value y = b.linear(factors, head.pair_up);
  if (head.blends) y = b.linear(b.add(y, input.slice(2 * factors.width, model.hidden)), model.head);
  hand_over(b, Section::Result::kLogits, y);
  return b.finish();
}

// A job brings its own routing, and its own rows.
Program share_program(const Model& model) {
  Builder b(model);
  const auto width_of = [](const families::ExpertLayer& layer) {
    return layer.experts.empty() ? 0 : layer.experts.front().parts.front().columns;
  };
  const Value x = b.input(width_of(*std::ranges::max_element(model.plan.layers, {}, width_of)));
  for (std::uint32_t i = 0; i < model.plan.layers.size(); ++i) {
    if (const std::uint32_t width = width_of(model.plan.layers[i]); width > 0)
      b.emit(routed_experts(b, model.feed_forward(i), x.slice(0, width)));
  }
  return b.finish();
}

}  // namespace

Programs::Programs(const Model& model)
    : main(model.is_share ? share_program(model) : main_program(model)) {
  if (model.draft_head) draft = mtp_program(model);
  if (!model.block_head) return;
  draft = block_program(model);
  pair_bias = pair_program(model);
}

}  // namespace larder::program
