#include "services/gateway/api/attachments.h"

#include <algorithm>

#include "services/gateway/api/base64.h"
#include "services/gateway/generation/request_error.h"
#include "services/gateway/http/message.h"
#include "shared/base/spelling.h"
#include "shared/base/units.h"

namespace larder::gateway::api {
namespace {

constexpr std::string_view kNouns[chat::kMedia] = {"image", "sound"};

[[noreturn]] void refuse_address(const Field& field) {
  field.refuse(
      "is not the file itself, and this server opens no URL, path or file id; send the data in "
      "base64, as in data:image/png;base64,DATA");
}

// The media type is not believed, since the content tells the format.
std::optional<std::string_view> data_of_url(const Field& field) {
  constexpr std::size_t kMostHeaderBytes = 1024;
  const std::string_view url = base::trim(*field.text());
  if (http::lower_case(url.substr(0, 5)) != "data:") return std::nullopt;
  const std::size_t comma = url.substr(0, kMostHeaderBytes).find(',');
  if (comma == url.npos || !http::lower_case(base::trim(url.substr(0, comma))).ends_with("base64"))
    field.refuse("must have the form data:TYPE;base64,DATA");
  return url.substr(comma + 1);
}

// From a field that holds base64. Clients put URLs there too.
std::string_view read_data(const Field& field) {
  constexpr std::size_t kMostSchemeBytes = 16;
  if (const auto data = data_of_url(field.required())) return *data;
  if (field.text()->substr(0, kMostSchemeBytes).find(':') != std::string_view::npos)
    refuse_address(field);
  return *field.text();
}

std::string_view read_url(const Field& field) {
  const Field url = field.required().is_text() ? field : field["url"].required();
  const std::optional<std::string_view> data = data_of_url(url);
  if (!data) refuse_address(url);
  return *data;
}

std::string_view find_base64(const Field& part) {
  if (part.is_text()) return read_data(part);
  const std::string_view type = *part["type"].text();
  if (type == "input_audio") return read_data(part["input_audio"].required()["data"]);
  if (type == "image") {
    const Field source = part["source"].required();
    if (source["type"].text().value_or("base64") != "base64") refuse_address(source);
    return read_data(source["data"]);
  }
  if (type == "input_image" && !part["image_url"] && part["file_id"])
    refuse_address(part["file_id"]);
  return read_url(part[type == "audio_url" ? type : "image_url"]);
}

}  // namespace

// `audio_url` is vLLM's.
std::optional<chat::Medium> medium_of(std::string_view type) {
  if (type == "image_url" || type == "input_image" || type == "image") return chat::kImage;
  if (type == "input_audio" || type == "audio_url") return chat::kSound;
  return std::nullopt;
}

void Attachments::begin(std::size_t string_bytes) {
  read_.clear();
  parts_ = 0;
  text_bytes_ = string_bytes;
}

const Attachments::Known& Attachments::look_up(chat::Medium medium, std::string bytes) {
  const base::Digest digest = base::digest({medium, 0}, bytes);
  Known& known = known_[digest];
  if (known.file) return known;
  known.file = std::make_shared<const generation::MediaFile>(
      generation::MediaFile{medium, std::move(bytes), digest});
  if (!known.finding) known.finding = recall_(*known.file);
  if (!known.finding) new_.push_back(known.file);
  return known;
}

std::string Attachments::find_fault(const Known& known) const try {
  if (!known.finding) return "";
  if (known.finding->fault.empty() && known.file->medium == chat::kImage)
    senses_.sight.value().lay_out(known.finding->size);
  return known.finding->fault;
} catch (const base::Error& error) {
  return error.what();
}

Json Attachments::read(const Field& part, chat::Medium medium, bool in_result) {
  if (!takes(medium)) {
    part.refuse(fmt::format("is {}, which this model cannot take: {}",
                            medium == chat::kImage ? "an image" : "a sound",
                            senses_.why_not[medium]));
  }
  if (++parts_ > kMostAttachments) {
    part.refuse(
        fmt::format("passes the limit of {} images and sounds in a request", kMostAttachments));
  }
  const std::string_view encoded = find_base64(part);
  text_bytes_ -= std::min(text_bytes_, encoded.size());
  std::optional<std::string> bytes = decode_base64(encoded);
  std::string fault = fmt::format("the {} is not valid base64", kNouns[medium]);
  if (bytes) {
    const Known& known = look_up(medium, std::move(*bytes));
    fault = find_fault(known);
    if (!in_result && known.finding && known.finding->has_decoder_failed)
      throw generation::RequestError(
          500, fmt::format("'{}' was not decoded: {}", part.name(), fault), part.name());
    if (fault.empty()) {
      read_.push_back({known.file, known.finding.value_or(generation::Finding()).size});
      return {{"type", chat::kPartTypes[medium]}, {"file", read_.size() - 1}};
    }
  }
  if (!in_result) part.refuse("cannot be used: " + fault);
  return {{"type", "text"}, {"text", fmt::format("[left out: {}]", fault)}};
}

void Attachments::check() const {
  if (text_bytes_ > kMostTextBytes) {
    throw generation::RequestError(
        413, fmt::format("without its images and sounds, the body is larger than {}",
                         base::format_bytes(kMostTextBytes)));
  }
  if (!new_.empty()) throw NotInspected();
}

void Attachments::note_inspected(generation::Finding finding) {
  known_.at(new_.front()->digest).finding = std::move(finding);
  new_.pop_front();
}

void Attachments::drop_inspected() {
  read_.clear();
  for (auto& [digest, known] : known_) {
    if (known.finding) known.file.reset();
  }
}

std::size_t Attachments::held_bytes() const {
  std::size_t bytes = 0;
  for (const File& file : new_) bytes += file->bytes.capacity();
  return bytes;
}

}  // namespace larder::gateway::api
