// The images and sounds in a request's body. A file's size is known only once it is decoded, which
// the worker's thread must not wait for. So a route's first step stops at files that are new, and
// runs again when they have been inspected. One request owns it, and one thread at a time uses it.
#pragma once

#include <deque>
#include <exception>
#include <map>
#include <nlohmann/json.hpp>

#include "services/gateway/api/body.h"
#include "services/gateway/generation/media_file.h"
#include "services/gateway/generation/senses.h"

namespace larder::gateway::api {

// Of a body's strings, without its images and sounds.
inline constexpr std::size_t kMostTextBytes = std::size_t{8} << 20;
inline constexpr std::size_t kMostAttachments = 1000;

// Ends a run of the first step that has met new files.
class NotInspected : public std::exception {};

// Whether a part of this type is an image or a sound, in any of the protocols.
std::optional<chat::Medium> medium_of(std::string_view type);

class Attachments {
 public:
  using File = std::shared_ptr<const generation::MediaFile>;
  using Recall = std::function<std::optional<generation::Finding>(const generation::MediaFile&)>;

  // `recall` knows the files of the caller's earlier requests.
  Attachments(const generation::Senses& senses, Recall recall)
      : senses_(senses), recall_(std::move(recall)) {}

  // Before each run, with the size of all the body's strings.
  void begin(std::size_t string_bytes);

  bool takes(chat::Medium medium) const { return senses_.takes(medium); }

  // A part, or bare base64, as Chat::messages has it. In a tool's result, a file that cannot be
  // used becomes a note: the model may have asked for it, and a refusal would fail every later turn
  // too.
  Json read(const Field& part, chat::Medium medium, bool in_result);

  // Once all are read. Throws NotInspected, or a RequestError if the rest of the body is too large.
  void check() const;
  // After check(), by the parts' "file".
  std::span<const generation::Attachment> all() const { return read_; }

  // Null if there is none.
  File next_to_inspect() const { return new_.empty() ? nullptr : new_.front(); }
  void note_inspected(generation::Finding finding);
  // Between two runs, it holds only the files that wait to be inspected.
  void drop_inspected();
  std::size_t held_bytes() const;

 private:
  struct Known {
    File file;
    std::optional<generation::Finding> finding;
  };

  const Known& look_up(chat::Medium medium, std::string bytes);
  std::string find_fault(const Known& known) const;

  const generation::Senses& senses_;
  Recall recall_;
  std::map<base::Digest, Known> known_;
  std::deque<File> new_;
  // These are of the present run.
  std::vector<generation::Attachment> read_;
  std::size_t parts_ = 0;
  std::size_t text_bytes_ = 0;
};

}  // namespace larder::gateway::api
