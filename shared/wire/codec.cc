#include "shared/wire/codec.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <messages.pb.h>

#include <array>
#include <bit>
#include <boost/preprocessor/seq/for_each.hpp>
#include <boost/preprocessor/variadic/to_seq.hpp>
#include <limits>
#include <type_traits>

#include "shared/base/error.h"

namespace larder::wire {
namespace {

namespace protobuf = google::protobuf;
using Format = protobuf::internal::WireFormatLite;
using kernels::Dials;

static_assert(std::endian::native == std::endian::little);  // as Frame's floats are

constexpr std::uint32_t kFloatsTag =
    Format::MakeTag(pb::Frame::kFloatsFieldNumber, Format::WIRETYPE_LENGTH_DELIMITED);

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// Has write() and read(), between a struct and its generated class.
template <typename Own>
struct Fields;

void put(const std::string& own, std::string* field) { *field = own; }

template <typename Own, typename Field>
void put(const Own& own, Field* field) {
  Fields<Own>::write(own, *field);
}

template <typename Item, typename Field>
void put(const std::vector<Item>& own, Field* field) {
  field->Reserve(own.size());
  for (const Item& item : own) {
    if constexpr (Scalar<Item>) {
      field->AddAlreadyReserved(item);
    } else {
      put(item, field->Add());
    }
  }
}

template <typename Field, Scalar Own, typename Set>
void set(Own own, Set setter) {
  setter(static_cast<Field>(own));
}

template <typename Field, Scalar Own, typename Set>
void set(const std::optional<Own>& own, Set setter) {
  if (own) setter(*own);
}

template <typename Field, typename Own>
void get(const Field& field, Own& own) {
  if constexpr (Scalar<Own> || std::is_same_v<Own, std::string>) {
    own = static_cast<Own>(field);
  } else {
    Fields<Own>::read(field, own);
  }
}

template <typename Field, typename Own>
void get(const Field& field, std::optional<Own>& own) {
  own = field;
}

template <typename Field, typename Item>
void get(const Field& field, std::vector<Item>& own) {
  own.resize(field.size());
  for (std::size_t i = 0; i < own.size(); ++i) get(field[i], own[i]);
}

// The generated accessors differ by a field's kind, and only a macro can spell their names.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LARDER_WRITE(name)                                                               \
  if constexpr (requires { proto.mutable_##name(); }) {                                  \
    put(own.name, proto.mutable_##name());                                               \
  } else {                                                                               \
    set<decltype(proto.name())>(own.name, [&](auto value) { proto.set_##name(value); }); \
  }
#define LARDER_READ(name)                                \
  if constexpr (requires { proto.has_##name(); }) {      \
    if (proto.has_##name()) get(proto.name(), own.name); \
  } else {                                               \
    get(proto.name(), own.name);                         \
  }
#define LARDER_FIELDS(Name, ...)                                                        \
  template <>                                                                           \
  struct Fields<Name> {                                                                 \
    static void write([[maybe_unused]] const auto& own, [[maybe_unused]] auto& proto) { \
      LARDER_EACH(LARDER_WRITE, __VA_ARGS__)                                            \
    }                                                                                   \
    static void read([[maybe_unused]] const auto& proto, [[maybe_unused]] auto& own) {  \
      LARDER_EACH(LARDER_READ, __VA_ARGS__)                                             \
    }                                                                                   \
  }
#define LARDER_EACH(macro, ...) \
  BOOST_PP_SEQ_FOR_EACH(LARDER_APPLY, macro, BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__))
#define LARDER_APPLY(repetition, macro, name) macro(name)
// NOLINTEND(bugprone-macro-parentheses)

LARDER_FIELDS(TokenScore, token, score);
LARDER_FIELDS(Sampling, logit_bias, repetition_penalty, presence_penalty, frequency_penalty,
              temperature, top_k, top_p, min_p, seed);
LARDER_FIELDS(Rule, kind, text, parts, least, most);
LARDER_FIELDS(ReasoningBudget, tokens, ending);
LARDER_FIELDS(CacheSalt, high, low);
LARDER_FIELDS(Dials, top_k, top_p, stickiness);
LARDER_FIELDS(Vocabulary, tokens);
LARDER_FIELDS(Span, first, tokens, is_sound, width, height, columns, rows, digest);
LARDER_FIELDS(Generate, id, tokens, prompt_length, max_tokens, stop_tokens, sampling, top_logprobs,
              score_prompt, boundaries, first_scored, distributions, grammar, label,
              reasoning_budget, min_tokens, cache_salt, dials, spans, pools, first_pooled,
              second_segment, candidates);
LARDER_FIELDS(AskInput, id, span);
LARDER_FIELDS(SpanInput, id, span, bytes);
LARDER_FIELDS(Cancel, id);
LARDER_FIELDS(Progress, id, processed, total, committed);
LARDER_FIELDS(Outlook, id, stage, committed, seconds_left);
LARDER_FIELDS(Token, id, position, token, logprob, top, distribution, drafts, was_drafted, rank,
              hits, misses);
LARDER_FIELDS(Finished, id, reason, error, pooled);
LARDER_FIELDS(StatusQuery, with_layers);
LARDER_FIELDS(ComputeLoad, running, waiting, pages_total, pages_in_use, pages_cached);
LARDER_FIELDS(GpuCounts, busy_ns, waits, submissions, replays, missed_layers, bus_bytes, kv_bytes,
              logit_bytes, expert_uploads, experts_uploaded);
LARDER_FIELDS(WorkTimes, attention_ns, dense_ns, experts_ns, waiting_ns, prefetch_ns, busy_ns,
              parallel_ns, barriers, layers, layer_barriers, gpu);
LARDER_FIELDS(GpuStatus, backend, number, name, state, reason, bytes_total, bytes_used, layers,
              experts, dense_weights, promotions, assignments, dense_rows, fallbacks);
LARDER_FIELDS(WorkerStatus, address, is_on, reason, share, experts, experts_resident, assignments,
              fallbacks);
LARDER_FIELDS(ComputeStatus, pid, isa, threads, context, vocabulary, parallel, load, times, gpus,
              workers, hidden);
LARDER_FIELDS(DriveStatus, path, bytes_read, is_on, reason, bytes_per_second);
LARDER_FIELDS(LayerStatus, tiers, heat);
LARDER_FIELDS(IntegrityStatus, ranges, ranges_known, damaged_reads, repairs, scrubs);
LARDER_FIELDS(LoaderStatus, pid, io, dense_bytes, dense_bytes_loaded, memory_bytes,
              expert_cache_bytes, experts_total, expert_slots, experts_resident, experts_to_repack,
              pins, hits, misses, prefetches_used, prefetches_wasted, bytes_read, drives, layers,
              fault, integrity);
LARDER_FIELDS(Fetch, client, serial, streaming, experts);
LARDER_FIELDS(Prefetch, streaming, experts);
LARDER_FIELDS(Join, serial);
LARDER_FIELDS(Welcome, serial, numerics, identity, first_part, last_part, parts, most_rows, experts,
              experts_resident, damage_found_s, suspect_s);
LARDER_FIELDS(Job, serial, identity, layer, streaming, experts, counts, rows);
LARDER_FIELDS(Results, serial, error);

#define LARDER_KINDS(KIND)            \
  KIND(Generate, generate)            \
  KIND(Cancel, cancel)                \
  KIND(Progress, progress)            \
  KIND(Token, token)                  \
  KIND(Finished, finished)            \
  KIND(StatusQuery, status_query)     \
  KIND(ComputeStatus, compute_status) \
  KIND(LoaderStatus, loader_status)   \
  KIND(Fetch, fetch)                  \
  KIND(Wake, wake)                    \
  KIND(Leaving, leaving)              \
  KIND(Prefetch, prefetch)            \
  KIND(Vocabulary, vocabulary)        \
  KIND(Join, join)                    \
  KIND(Welcome, welcome)              \
  KIND(Job, job)                      \
  KIND(Results, results)              \
  KIND(Outlook, outlook)              \
  KIND(AskInput, ask_input)           \
  KIND(SpanInput, span_input)

template <typename Own, typename Proto>
void write_body(const Own& own, Proto* proto) {
  if constexpr (!std::is_empty_v<Own>) put(own, proto);
}

template <typename Own, typename Proto>
Own read_body(const Proto& proto) {
  Own own;
  if constexpr (!std::is_empty_v<Own>) get(proto, own);
  return own;
}

void write_frame(const Message& message, pb::Frame& frame){
#define LARDER_WRITE_KIND(Name, name) \
  if (const auto* own = std::get_if<Name>(&message)) write_body(*own, frame.mutable_##name());
    LARDER_KINDS(LARDER_WRITE_KIND)}

Message read_frame(const pb::Frame& frame) {
#define LARDER_READ_KIND(Name, name) \
  if (frame.has_##name()) return read_body<Name>(frame.name());
  LARDER_KINDS(LARDER_READ_KIND)
  return Unknown{};
}

// Null unless it is of a kind that has floats.
template <typename AnyMessage>
auto* floats_of(AnyMessage& message) {
  if (auto* job = std::get_if<Job>(&message)) return &job->inputs;
  auto* results = std::get_if<Results>(&message);
  return results != nullptr ? &results->outputs : nullptr;
}

// A decode step's messages fit in its block, so they take nothing from the heap.
class StackFrame {
 public:
  pb::Frame& get() { return *frame_; }

 private:
  alignas(std::max_align_t) std::array<char, 16384> block_;
  protobuf::Arena arena_{block_.data(), block_.size()};
  pb::Frame* frame_ = pb::Frame::default_instance().New(&arena_);
};

[[noreturn]] void refuse_frame() { base::fail("a wire message is damaged or cut short"); }

}  // namespace

void encode(const Message& message, std::string& frame) {
  using Output = protobuf::io::CodedOutputStream;
  StackFrame proto;
  write_frame(message, proto.get());
  proto.get().SerializeToString(&frame);
  const FloatBytes* floats = floats_of(message);
  if (floats == nullptr) return;
  std::array<std::uint8_t, 16> head{};
  std::uint8_t* end = Output::WriteVarint64ToArray(
      floats->size(), Output::WriteTagToArray(kFloatsTag, head.data()));
  frame.append(reinterpret_cast<const char*>(head.data()), end - head.data()).append(*floats);
}

Message decode(std::string_view frame) {
  if (frame.size() > std::numeric_limits<int>::max()) refuse_frame();
  protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(frame.data()),
                                       static_cast<int>(frame.size()));
  StackFrame proto;
  FloatBytes floats;
  for (std::size_t start = 0; start < frame.size(); start = input.CurrentPosition()) {
    const std::uint32_t tag = input.ReadTag();
    if (std::uint32_t bytes = 0; tag == kFloatsTag) {
      if (!input.ReadVarint32(&bytes) || !input.Skip(static_cast<int>(bytes))) refuse_frame();
      floats = frame.substr(input.CurrentPosition() - bytes, bytes);
      continue;
    }
    if (!Format::SkipField(&input, tag)) refuse_frame();
    protobuf::io::CodedInputStream field(reinterpret_cast<const std::uint8_t*>(&frame[start]),
                                         static_cast<int>(input.CurrentPosition() - start));
    if (!proto.get().MergeFromCodedStream(&field)) refuse_frame();
  }
  Message message = read_frame(proto.get());
  if (FloatBytes* own = floats_of(message)) *own = floats;
  return message;
}

}  // namespace larder::wire
