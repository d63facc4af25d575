// A model's name on the hub, as a user writes or pastes it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace larder::cli {

struct HubName {
  std::string repo;          // "org/repo"
  std::string quantization;  // the tag, for one GGUF model of several
  // From a URL: one GGUF file, or a folder with its last slash. It is only ever compared with the
  // paths in a listing.
  std::string path;
  std::string revision = "main";
  bool is_of_other_page = false;  // a URL of neither the repository, a folder nor a GGUF file
  bool has_host = false;          // so it cannot be meant as a local path
};

// org/repo[:TAG], the same after hf.co/ or huggingface.co/, or the URL of one of the repository's
// pages or files. Empty if the hub would not allow such a name.
std::optional<HubName> parse_hub_name(std::string_view text);

}  // namespace larder::cli
