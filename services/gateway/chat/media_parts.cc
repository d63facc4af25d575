#include "services/gateway/chat/media_parts.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace larder::gateway::chat {
namespace {

using jinja::Origin;
using jinja::Text;
using jinja::Value;

constexpr std::string_view kStandIn = "\uFFFC";

Value part_value(std::string_view type, std::optional<Text> text = std::nullopt) {
  jinja::Dict part;
  part.set(Value::string("type"), Value::string(type));
  if (text) part.set(Value::string("text"), Value(std::move(*text)));
  return Value(std::move(part));
}

// Where the marker stands in text that is wholly the template's.
std::vector<std::size_t> find_markers(const text::MarkedText& prompt, std::string_view marker) {
  std::vector<std::size_t> found;
  std::size_t from = 0;
  const auto search_until = [&](std::size_t end) {
    const std::string_view own = std::string_view(prompt.text).substr(0, end);
    for (std::size_t at = own.find(marker, from); at != own.npos;
         at = own.find(marker, at + marker.size()))
      found.push_back(at);
  };
  for (const text::ByteSpan& span : prompt.from_request) {
    search_until(span.begin);
    from = span.end;
  }
  search_until(prompt.text.size());
  return found;
}

}  // namespace

Text MediaParts::read(Parts::Kind kind, std::size_t index, const nlohmann::ordered_json& content) {
  if (!content.is_array()) return parts_.add_text(kind, index, content);
  const auto is_image = [](const auto& part) {
    return text_member(part, "type") == kPartTypes[kImage];
  };
  const std::optional<std::string> own_gap =
      std::ranges::any_of(content, is_image) ? variant_.markers[kImage].gap : std::nullopt;
  Text text;
  bool is_first = true, follows_text = false;
  for (const nlohmann::ordered_json& part : content) {
    const std::string type = text_member(part, "type");
    const bool is_text = type == "text";
    const std::string gap = own_gap.value_or(is_text && follows_text ? "\n" : "");
    if (!std::exchange(is_first, false) && !gap.empty())
      text.append(gap, gaps_.emplace_back(parts_.add(Parts::Kind::kStandIn, index, part)));
    follows_text = is_text;
    if (is_text) {
      text.append(parts_.add_text(kind, index, member(part, "text")));
      continue;
    }
    const Origin origin = parts_.add(Parts::Kind::kStandIn, index, part);
    files_[origin] = {type == kPartTypes[kImage] ? kImage : kSound, part.at("file")};
    text.append(kStandIn, origin);
  }
  return text;
}

void MediaParts::note_order(const std::vector<Turn>& turns) {
  for (const Turn& turn : turns) {
    for (const jinja::Span& span : turn.text.spans()) {
      if (const auto file = files_.find(span.origin); file != files_.end())
        order_.push_back(file->second);
    }
  }
}

bool MediaParts::is_listed(Turn::Role role, Origin origin) const {
  const auto file = files_.find(origin);
  return file != files_.end() &&
         variant_.can.media_parts[file->second.medium][static_cast<int>(role)];
}

Value MediaParts::content_of(Turn::Role role, Text text) const {
  const auto listed = [&](const jinja::Span& span) { return is_listed(role, span.origin); };
  if (variant_.can.string_content && std::ranges::none_of(text.spans(), listed))
    return Value(std::move(text));
  jinja::List parts;
  std::size_t copied = 0;
  for (const jinja::Span& span : text.spans()) {
    if (!listed(span) && !std::ranges::binary_search(gaps_, span.origin)) continue;
    if (copied < span.begin) parts.push(part_value("text", text.slice(copied, span.begin)));
    if (listed(span)) parts.push(part_value(kPartTypes[files_.at(span.origin).medium]));
    copied = span.end;
  }
  if (copied < text.size() || copied == 0)
    parts.push(part_value("text", text.slice(copied, text.size())));
  return Value(std::move(parts));
}

RenderedPrompt MediaParts::finish(Text prompt) const {
  if (files_.empty()) return {std::move(prompt).release()};
  Text written;
  std::vector<File> order;
  std::size_t copied = 0;
  for (const jinja::Span& span : prompt.spans()) {
    const auto file = files_.find(span.origin);
    if (file == files_.end()) continue;
    written.append(prompt, copied, span.begin).append(variant_.markers[file->second.medium].part);
    copied = span.end;
    order.push_back(file->second);
  }
  // A template may move messages, as tool results into their calls' order. That shows only where it
  // has written no marker itself.
  if (order.size() != order_.size()) order = order_;
  RenderedPrompt rendered{std::move(written.append(prompt, copied, prompt.size())).release()};
  for (const Medium medium : {kImage, kSound}) {
    const std::size_t count = std::ranges::count(order, medium, &File::medium);
    if (count == 0) continue;
    const std::string& marker = variant_.markers[medium].marker;
    const std::vector<std::size_t> offsets = find_markers(rendered, marker);
    if (offsets.size() != count) {
      throw PartLeftOut(fmt::format("the model's chat template writes {} {} times for {} {} parts",
                                    marker, offsets.size(), count, kPartTypes[medium]),
                        "messages");
    }
    auto offset = offsets.begin();
    for (const File& file : order) {
      if (file.medium == medium) rendered.markers.push_back({*offset++, file.number});
    }
  }
  std::ranges::sort(rendered.markers, {}, &PlacedMarker::at);
  return rendered;
}

}  // namespace larder::gateway::chat
