// What a list says of a model. All of it comes from headers, so no weight is read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shared/families/task.h"

namespace larder::checkpoint {
struct Checkpoint;
}
namespace larder::families {
struct Model;
}

namespace larder::roster {

struct Card {
  std::string name;  // by which requests and verbs call it
  std::string path;
  std::uint64_t bytes = 0;      // of its weights' files
  std::int64_t modified_s = 0;  // the latest of those, in Unix time
  std::uint64_t fingerprint = 0;
  std::string format;       // "gguf" or "safetensors"
  std::string family;       // the architecture
  std::string weight_type;  // of most of its bytes, such as "Q4_K"
  std::uint64_t parameters = 0;
  std::uint32_t hidden = 0;
  std::uint32_t max_context = 0;
  families::Task task = families::Task::kGeneration;
  bool sees = false;
  bool hears = false;
};

std::string_view name_of(families::Task task);

Card make_card(std::string name, const checkpoint::Checkpoint& checkpoint,
               const families::Model& model);

}  // namespace larder::roster
