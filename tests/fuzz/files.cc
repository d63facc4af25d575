// The parsers of files.

#include <unistd.h>

#include <array>
#include <fstream>

#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/mirror/partial.h"
#include "shared/store/budget.h"
#include "shared/store/state_file.h"
#include "shared/text/readers.h"
#include "shared/text/tokenizer.h"
#include "tests/fuzz/targets.h"

namespace larder::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kModelBytes = 16 * base::kMiB;  // zeros follow a header

class Folder {
 public:
  Folder() { fs::create_directories(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code error;
    fs::remove_all(path, error);
  }

  fs::path write(const char* name, std::string_view content) const {
    std::ofstream(path / name) << content;
    return path / name;
  }

  const fs::path path = fs::temp_directory_path() / fmt::format("larder-fuzz-{}", ::getpid());
};

// As far as a start goes before it allocates.
void plan(const checkpoint::Checkpoint& checkpoint) {
  store::least_memory(families::describe(checkpoint), {}, {.cores = 1});
}

void use(const text::Tokenizer& tokenizer, std::string_view text) {
  const std::vector<text::TokenId> ids =
      tokenizer.encode({std::string(text)}, text::AddSpecial::kYes);
  tokenizer.decode(ids, text::Specials::kShow);
}

}  // namespace

void gguf(std::string_view input) {
  const Folder folder;
  const fs::path path = folder.write("m.gguf", input);
  fs::resize_file(path, kModelBytes);
  const auto checkpoint = checkpoint::open(path, checkpoint::Vocabulary::kRead);
  plan(checkpoint);
  use(text::Tokenizer(checkpoint), "Hello, wörld 12\n");
}

void safetensors(std::string_view input) {
  const Folder folder;
  folder.write("config.json", take_part(input));
  const std::uint64_t length = input.size();
  const std::string header =
      std::string(reinterpret_cast<const char*>(&length), sizeof length).append(input);
  fs::resize_file(folder.write("model.safetensors", header), kModelBytes);
  plan(checkpoint::open(folder.path));
}

void tokenizer(std::string_view input) {
  const Folder folder;
  const std::string_view definition = take_part(input);
  folder.write(definition.starts_with('{') ? "tokenizer.json" : "tiktoken.model", definition);
  folder.write("tokenizer_config.json", take_part(input));
  use(text::Tokenizer(text::read_folder({.path = folder.path})), input);
}

void state(std::string_view input) {
  const Folder folder;
  if (input.starts_with('{')) {
    families::Model model;
    model.plan.files = {{.bytes = 1000}, {.bytes = 50}};
    folder.write("mirror.json", input);
    const mirror::Index index =
        mirror::read_index(folder.path, model, mirror::Whose::kAnyOnes).value();
    for (const mirror::Extents& extents : index)
      require(extents.bytes() <= 1000, "a mirror holds no more than its file");
    return;
  }
  std::array<std::byte, 64> payload{};
  if (!store::read_state_file(folder.write("heat", input), store::StateKind::kHeat, 0, payload))
    base::fail("skipped");
  store::write_state_file(folder.path / "heat", store::StateKind::kHeat, 0, payload);
  require(base::read_file(folder.path / "heat") == input, "only what would be written is read");
}

}  // namespace larder::fuzz
