#include "services/gateway/generation/spans.h"

#include <algorithm>
#include <set>

#include "services/gateway/generation/request_error.h"

namespace larder::gateway::generation {
namespace {

using larder::media::Hearing;
using larder::media::View;

// It bounds their memory until the context is checked, and is above any model's.
constexpr std::size_t kMostSpanTokens = std::size_t{1} << 22;

std::string span_digest(const MediaFile& file, std::string_view recipe) {
  const base::Digest digest = base::digest(file.digest, recipe);
  return {reinterpret_cast<const char*>(digest.data()), sizeof digest};
}

// Saved conversations are found by the digests, so these two must keep their spelling.
std::string spell_recipe(const View& view) {
  std::string text = fmt::format("view {} {} {} {} {} {} {}", view.left, view.top, view.size.width,
                                 view.size.height, view.grid.width, view.grid.height, view.tokens);
  if (const auto& own = view.margins)
    text += fmt::format(", margins {} {} {}", own->left, own->top, own->level);
  if (const auto& own = view.backdrop)
    text +=
        fmt::format(", backdrop {} {} {} {}", own->side, own->top_left, own->other, own->rounds);
  for (const larder::media::Resize& resize : view.resizes) {
    text += fmt::format(", {} {} {} {}", resize.size.width, resize.size.height,
                        static_cast<int>(resize.filter), static_cast<int>(resize.resampler));
  }
  return text;
}

std::string spell_recipe(const Hearing& hearing, std::uint32_t first_frame) {
  return fmt::format("frames {} {} {} {} {} {} {} {} {}", first_frame, hearing.sample_rate,
                     hearing.hop, hearing.window, hearing.fft, hearing.bands, hearing.levels,
                     hearing.least, hearing.most);
}

// Writes each marker out as the reference processor does, but with one marker for a view or a
// sound, where that has one for each token. The text is then tokenized whole.
class Expander {
 public:
  Expander(const Model& model, const chat::RenderedPrompt& prompt)
      : model_(model), prompt_(prompt) {}

  void add(std::size_t at, const Attachment& attachment) {
    const chat::Medium medium = attachment.file->medium;
    copy_until(at);
    copied_ += marker(medium).size();
    media_.sources.push_back({attachment, media_.spans.size()});
    medium == chat::kImage ? add_image(attachment) : add_sound(attachment);
    if (span_tokens_ > kMostSpanTokens) {
      throw RequestError(400,
                         fmt::format("The images and sounds have more than {} tokens, which passes "
                                     "this model's maximum context length",
                                     kMostSpanTokens),
                         "", "context_length_exceeded");
    }
  }

  SpannedPrompt finish() && {
    copy_until(prompt_.text.size());
    const std::vector<wire::TokenId> plain = tokenize(model_, text_, text::AddSpecial::kNo);
    const std::vector<std::size_t> places = find_slots(plain);
    std::vector<wire::TokenId> tokens;
    tokens.reserve(plain.size() - slots_.size() + span_tokens_);
    std::size_t copied = 0, span = 0;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      tokens.insert(tokens.end(), plain.begin() + copied, plain.begin() + places[i]);
      copied = places[i] + 1;
      for (; span < slots_[i].end_span; ++span) {
        media_.spans[span].first = tokens.size();
        tokens.insert(tokens.end(), media_.spans[span].tokens, wire::kSpanToken);
      }
    }
    tokens.insert(tokens.end(), plain.begin() + copied, plain.end());
    return {std::move(tokens), std::make_shared<const PromptMedia>(std::move(media_))};
  }

 private:
  // A marker in the text, whose token gives way to spans.
  struct Slot {
    chat::Medium medium;
    std::size_t at;
    std::size_t end_span;
  };

  const std::string& marker(chat::Medium medium) const {
    return model_.senses.markers[medium].marker;
  }

  void copy_until(std::size_t end) {
    const std::vector<text::ByteSpan>& marks = prompt_.from_request;
    const auto moved = [&](std::size_t at) { return text_.text.size() + at - copied_; };
    for (; mark_ < marks.size() && marks[mark_].end <= end; ++mark_)
      text_.from_request.push_back({moved(marks[mark_].begin), moved(marks[mark_].end)});
    text_.text.append(prompt_.text, copied_, end - copied_);
    copied_ = end;
  }

  void add_span(wire::Span span) {
    span_tokens_ += span.tokens;
    media_.spans.push_back(std::move(span));
  }

  void add_slot(chat::Medium medium) {
    slots_.push_back({medium, text_.text.size(), media_.spans.size()});
    text_.text += marker(medium);
  }

  void add_image(const Attachment& image) {
    const larder::media::Layout layout = model_.senses.sight.value().lay_out(image.size);
    for (const View& view : layout.views) {
      text_.text += view.before;
      add_span({.tokens = view.tokens,
                .width = view.size.width,
                .height = view.size.height,
                .columns = view.grid.width,
                .rows = view.grid.height,
                .digest = span_digest(*image.file, spell_recipe(view))});
      add_slot(chat::kImage);
    }
    text_.text += layout.after;
  }

  void add_sound(const Attachment& sound) {
    for (std::uint32_t first = 0; first < sound.size.height; first += Hearing::kMostSpanFrames) {
      const std::uint32_t frames = std::min(Hearing::kMostSpanFrames, sound.size.height - first);
      const std::string recipe = spell_recipe(model_.senses.hearing.value(), first);
      add_span({.tokens = frames,
                .is_sound = true,
                .width = sound.size.width,
                .height = frames,
                .digest = span_digest(*sound.file, recipe)});
    }
    add_slot(chat::kSound);
  }

  // Where the tokenizer makes the marker's token: at the slots, and also where a user has typed
  // it, if it is not a special token.
  std::vector<std::size_t> marker_offsets(chat::Medium medium) const {
    std::vector<std::size_t> offsets;
    if (model_.tokenizer.is_special(model_.senses.marker_tokens[medium])) {
      for (const Slot& slot : slots_) {
        if (slot.medium == medium) offsets.push_back(slot.at);
      }
      return offsets;
    }
    for (std::size_t at = text_.text.find(marker(medium)); at != std::string::npos;
         at = text_.text.find(marker(medium), at + marker(medium).size()))
      offsets.push_back(at);
    return offsets;
  }

  // Each slot's place among the tokens.
  std::vector<std::size_t> find_slots(std::span<const wire::TokenId> tokens) const {
    std::vector<std::size_t> places(slots_.size());
    for (const chat::Medium medium : {chat::kImage, chat::kSound}) {
      if (std::ranges::count(slots_, medium, &Slot::medium) == 0) continue;
      const wire::TokenId token = model_.senses.marker_tokens[medium];
      const std::vector<std::size_t> offsets = marker_offsets(medium);
      if (std::ranges::count(tokens, token) != std::ssize(offsets)) {
        throw RequestError(400, fmt::format("the prompt's {} tokens do not match its {} parts",
                                            marker(medium), chat::kPartTypes[medium]));
      }
      auto next = tokens.begin();
      for (const std::size_t at : offsets) {
        next = std::find(next, tokens.end(), token);
        const auto slot = std::ranges::lower_bound(slots_, at, {}, &Slot::at);
        if (slot != slots_.end() && slot->at == at)
          places[slot - slots_.begin()] = next - tokens.begin();
        ++next;
      }
    }
    return places;
  }

  const Model& model_;
  const chat::RenderedPrompt& prompt_;
  std::size_t copied_ = 0;  // bytes of the prompt
  std::size_t mark_ = 0;    // the first of its stretches from the request that is not copied yet
  text::MarkedText text_;
  std::vector<Slot> slots_;
  PromptMedia media_;
  std::size_t span_tokens_ = 0;
};

}  // namespace

SpannedPrompt tokenize_with_spans(const Model& model, const chat::RenderedPrompt& prompt,
                                  std::span<const Attachment> attachments) {
  if (prompt.markers.empty()) return {tokenize(model, prompt, text::AddSpecial::kNo), nullptr};
  Expander expander(model, prompt);
  for (const chat::PlacedMarker& marker : prompt.markers)
    expander.add(marker.at, attachments[marker.file]);
  return std::move(expander).finish();
}

std::size_t held_bytes(const PromptMedia& media) {
  std::set<const MediaFile*> files;
  std::size_t bytes = media.sources.size() * sizeof(PromptMedia::Source);
  for (const PromptMedia::Source& source : media.sources) {
    const MediaFile& file = *source.attachment.file;
    if (files.insert(&file).second) bytes += sizeof file + file.bytes.capacity();
  }
  return bytes;
}

}  // namespace larder::gateway::generation
