#include "tests/proof/store/machine.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "shared/store/signal.h"
#include "shared/wire/socket.h"

namespace larder::proof {
namespace {

// The functions replaced here have no argument that could carry it.
Machine* machine = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

bool is_simulated(const void* address) {
  const auto holds = [address](std::span<const std::byte> segment) {
    return address >= segment.data() && address < segment.data() + segment.size();
  };
  return machine != nullptr && machine->scheduler.running() != nullptr &&
         std::ranges::any_of(machine->segments, holds);
}

// Gives the word's old value. `change` makes the new one, and is null for a load.
template <typename Word, typename Change>
Word operate(Word* word, int order, Change change) {
  constexpr bool kWrites = !std::is_null_pointer_v<Change>;
  const auto changed = [&](Word old) -> Word {
    if constexpr (kWrites) return change(old);
    return old;
  };
  if (!is_simulated(word)) {
    if constexpr (kWrites) return std::exchange(*word, changed(*word));
    return *word;
  }
  Scheduler& scheduler = machine->scheduler;
  if (order != __ATOMIC_SEQ_CST) scheduler.fail("only sequential consistency is simulated");
  scheduler.step();
  if (scheduler.killed()) {
    std::uint64_t& own = scheduler.running()->unseen_stores.try_emplace(word, *word).first->second;
    return std::exchange(own, changed(own));
  }
  Access access{word, *word, changed(*word), kWrites};
  machine->tamper(access);
  if (kWrites && *word != access.left) {
    *word = access.left;
    machine->after_write();
  }
  return access.seen;
}

}  // namespace

Machine::Machine(Scheduler& scheduler) : scheduler(scheduler) { machine = this; }
Machine::~Machine() { machine = nullptr; }

// What g++ calls for an atomic operation under -fno-inline-atomics.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LARDER_UPDATE(Word, bytes, name, result)                                    \
  Word name(Word* word, Word operand, int order) asm("__atomic_" #name "_" #bytes); \
  Word name(Word* word, Word operand, int order) {                                  \
    return operate(word, order, [&]([[maybe_unused]] Word old) { return result; }); \
  }
#define LARDER_ATOMICS(Word, bytes)                                          \
  Word load(Word* word, int order) asm("__atomic_load_" #bytes);             \
  Word load(Word* word, int order) { return operate(word, order, nullptr); } \
  LARDER_UPDATE(Word, bytes, store, operand)                                 \
  LARDER_UPDATE(Word, bytes, exchange, operand)                              \
  LARDER_UPDATE(Word, bytes, fetch_add, old + operand)                       \
  LARDER_UPDATE(Word, bytes, fetch_and, (old & operand))                     \
  LARDER_UPDATE(Word, bytes, fetch_or, old | operand)
// NOLINTEND(bugprone-macro-parentheses)

LARDER_ATOMICS(std::uint8_t, 1)
LARDER_ATOMICS(std::uint32_t, 4)
LARDER_ATOMICS(std::uint64_t, 8)

}  // namespace larder::proof

namespace larder::store {

using proof::machine;

void Signal::raise() {
  machine->scheduler.step();
  if (!machine->scheduler.killed()) ++*reinterpret_cast<std::uint32_t*>(&count_);
}

void Signal::wait(std::uint32_t seen_count, std::chrono::milliseconds) {
  const auto* count = reinterpret_cast<const std::uint32_t*>(&count_);
  machine->scheduler.wait_until([=] { return *count != seen_count; }, true);
}

}  // namespace larder::store

namespace larder::wire {

using proof::machine;

struct Client::State {};

Client::Client(const std::string&) {}
Client::~Client() = default;

bool Client::send(const Message& message) {
  machine->scheduler.step();
  if (!machine->scheduler.killed() && machine->delivers(message)) machine->inbox.push_back(message);
  return true;
}

}  // namespace larder::wire
