#include "shared/checkpoint/holder.h"

#include <algorithm>

#include "shared/base/hash.h"
#include "shared/base/log.h"
#include "shared/base/read_file.h"
#include "shared/base/write_file.h"
#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/template_sources.h"

namespace larder::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMore = "more", kLast = "last";

// Of a folder, those that only the gateway reads, beside the templates.
constexpr const char* kDocuments[] = {
    "tokenizer.json",         "tiktoken.model", "tokenizer_config.json", "special_tokens_map.json",
    "generation_config.json", "vocab.txt",      "added_tokens.json"};

// A reader of a GGUF header reads ahead, by an amount that depends on what it keeps.
constexpr std::uint64_t kPastHeaderBytes = 64 * base::kKiB;

fs::path outline_path(const base::Instance& instance) { return instance.folder() / "outline"; }

// A document that cannot be read is for its reader to refuse, if it has one.
void try_reading(const std::function<void()>& read) {
  try {
    read();
  } catch (const base::Error& error) {
    base::log_debug("{}", error.what());
  }
}

// Reads all that the gateway will. The hash tells whether a model at the path may still be it.
std::uint64_t read_outline(const Checkpoint& checkpoint) {
  const Held& held = checkpoint.sources.held;
  base::Hash outline = base::Hash().add(checkpoint.fingerprint);
  if (checkpoint.format == Format::kGguf) {
    const InputFile input(checkpoint.path, held);
    input.read(checkpoint.header_bytes,
               std::min(kPastHeaderBytes, input.bytes() - checkpoint.header_bytes));
    return outline.value();
  }
  try_reading([&] { read_template_sources(checkpoint); });
  for (const char* name : kDocuments) {
    if (!is_present(checkpoint.path / name, held)) continue;
    try_reading([&] {
      const InputFile input(checkpoint.path / name, held);
      if (input.bytes() <= kMaxDocumentBytes) outline.add(input.read(0, input.bytes()));
    });
  }
  return outline.value();
}

Held ask_holder(const base::Instance& instance) {
  const auto holder = base::LocalSocket::connect(instance.holder_socket_path());
  if (!holder) return nullptr;
  instance.create_folder();  // refuses one that another user has planted
  Holding::Descriptors sealed;
  for (std::string word; word != kLast;) {
    std::vector<base::Descriptor> some;
    word = holder->receive(some);
    if (word.empty()) base::fail("the instance has not handed over the model's files");
    for (base::Descriptor& one : some)
      sealed.push_back(std::make_shared<base::Descriptor>(std::move(one)));
  }
  return std::make_shared<Holding>(sealed);
}

}  // namespace

Holder::Holder(const base::ModelSource& source, const std::function<void(const Checkpoint&)>& use) {
  const auto holding = std::make_shared<Holding>(source.model);
  const Checkpoint checkpoint =
      open(source.model, Vocabulary::kSkip, {.mirrors = source.mirrors, .held = holding});
  use(checkpoint);
  // Publishers leave an adapter beside the merged weights too, so this is no refusal.
  if (checkpoint.format != Format::kGguf && is_present(checkpoint.path / "adapter_config.json")) {
    base::log_warning(
        "{} also has a LoRA adapter, which is not applied: unless it has been merged into these "
        "weights, this is its base model",
        checkpoint.path.string());
  }
  outline_ = read_outline(checkpoint);
  sealed_ = holding->seal();
}

void Holder::listen(const base::Instance& instance) {
  base::replace_file(outline_path(instance), std::to_string(outline_), base::Readers::kOwner);
  listener_ = base::LocalSocket::listen(instance.holder_socket_path());
}

// A few short messages fit any socket's buffer, so a service that hangs holds nothing up.
void Holder::answer() const try {
  while (listener_->wait({})) {
    const base::LocalSocket service = listener_->accept();
    std::vector<int> some;
    for (const auto& descriptor : sealed_) {
      if (some.size() == base::LocalSocket::kMaxDescriptors)
        service.send(kMore, std::exchange(some, {}));
      some.push_back(descriptor->get());
    }
    service.send(kLast, some);
  }
} catch (const base::Error& error) {
  base::log_warning("cannot hand over the model's files: {}", error.what());
}

Checkpoint open_held(const base::Instance& instance, const base::ModelSource& source,
                     Vocabulary vocabulary) {
  if (const Held held = ask_holder(instance)) {
    if (held->model() != source.model) {
      base::log_warning("going on with {}; to serve {}, stop the instance and start it again",
                        held->model(), source.model);
    }
    return open(held->model(), vocabulary, {.mirrors = source.mirrors, .held = held});
  }
  Checkpoint checkpoint = open(source.model, vocabulary, {.mirrors = source.mirrors});
  if (is_present(outline_path(instance)) && instance.any_service_runs() &&
      base::read_file(outline_path(instance)) != std::to_string(read_outline(checkpoint))) {
    base::fail("{} is no longer the model that this instance serves; stop it and start it again",
               source.model);
  }
  return checkpoint;
}

}  // namespace larder::checkpoint
