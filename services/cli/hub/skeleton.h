// A hub model's checkpoint, without its download. A temporary folder has its small files, and empty
// ones of the right size in place of its weights; whatever is read of those comes from the hub. The
// verb's main thread owns it.
#pragma once

#include <exception>
#include <filesystem>
#include <set>
#include <string>

#include "services/cli/hub/file_choice.h"
#include "services/cli/hub/hub.h"
#include "services/cli/hub/hub_name.h"
#include "services/cli/hub/remote_reader.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/families/model.h"

namespace larder::cli {

// The headers show that Larder could not serve the model.
class Unservable : public base::Error {
 public:
  using Error::Error;
};

class Skeleton {
 public:
  // Lists the repository.
  explicit Skeleton(const HubName& name);
  Skeleton(const Skeleton&) = delete;
  Skeleton& operator=(const Skeleton&) = delete;
  ~Skeleton();

  RemoteRepo& remote() { return remote_; }

  // Throws NoSuchModel.
  FileChoice choose();

  // The chosen model, once it has passed the checks that serving would make: of its family, its
  // tensors, its tokenizer and its generation settings. Throws Unservable, which names the
  // repository's other models that do pass; NoRanges; or an Error, if `settings` are at fault or
  // `check` throws.
  families::Model describe(const base::LoadOptions& options, const CheckpointCheck& check = {});

  // Empty unless the file is a small one that has been fetched.
  std::filesystem::path copy_of(const std::string& file) const;

 private:
  std::filesystem::path place(const std::string& file);
  checkpoint::Checkpoint read_headers(const FileChoice& choice, checkpoint::Vocabulary vocabulary);
  std::string suggest_others(const FileChoice& refused);

  HubName name_;
  RemoteRepo remote_;
  RemoteReader reader_{remote_};
  std::filesystem::path folder_;
  std::set<std::string> placed_;
  // A failure to fetch, which the readers of headers would take for a fault of the model.
  std::exception_ptr failure_;
};

}  // namespace larder::cli
