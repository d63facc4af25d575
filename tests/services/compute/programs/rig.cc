#include "tests/services/compute/programs/rig.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <fstream>
#include <numeric>

#include "kernels/gpu/cards.h"
#include "kernels/reference/ops.h"
#include "services/compute/experts/engine_backend.h"
#include "services/compute/forward_pass.h"
#include "services/compute/stretch/stretch.h"
#include "services/loader/dense_loader.h"
#include "services/loader/expert_cache.h"

namespace larder::compute {
namespace {

using kernels::kPageKeys;

constexpr std::uint32_t kNanBits = 0xFFFFFFFF;  // as F16 too
constexpr store::ComputeGrant kToyGrant{.context = 1024, .prefill_chunk = 300, .parallel = 4};

std::vector<std::uint32_t> bits_of(const void* start, std::size_t bytes) {
  std::vector<std::uint32_t> bits(bytes / 4);
  std::memcpy(bits.data(), start, bytes);
  return bits;
}

// Its pages and states lie in the outcome.
class ToySequence {
 public:
  ToySequence(std::size_t number, std::uint32_t start, const store::SequenceLayout& layout,
              Outcome& outcome)
      : number_(number), position_(start), layout_(layout), outcome_(outcome), random_(number) {
    while (pages_.size() * kPageKeys < kToyGrant.context)
      pages_.push_back(take(fmt::format("page {}", pages_.size()), layout.page_bytes));
    if (start == 0) return;
    state_ = take("first state", layout.state_bytes);
    for (const ops::SlotPlace& slot : layout.slots) fill(slot);
  }

  // Every fourth position has a snapshot. Within a page, that depends on the step: past its own
  // position, a ring's last page has the keys of the step's later rows.
  void add_rows(std::uint32_t count, const kernels::Dials& dials, Step& step) {
    const std::byte* before = state_;
    for (std::uint32_t i = 0; i < count; ++i, ++position_) {
      std::byte* after = nullptr;
      if (position_ % 4 == 3) {
        after = state_ = take(fmt::format("state after {}", position_), layout_.state_bytes,
                              (position_ + 1) % kPageKeys != 0);
      } else if (i + 1 == count) {
        after = state_ = reinterpret_cast<std::byte*>(
            passing_.emplace_back(layout_.state_bytes / 4, kNanBits).data());
      }
      step.rows.push_back({token_at(number_, position_), position_, pages_.data(),
                           position_ % 3 != 1, i, before, after, dials});
    }
  }

  void keep_last_state() {
    std::copy_n(state_, layout_.state_bytes, take("last state", layout_.state_bytes));
  }

 private:
  std::byte* take(const std::string& name, std::size_t bytes, bool depends_on_step = false) {
    Outcome::Parts& parts = depends_on_step ? outcome_.values : outcome_.kept;
    auto& words = parts[fmt::format("sequence {}, {}", number_, name)];
    words.resize(bytes / 4);
    std::byte* start = reinterpret_cast<std::byte*>(words.data());
    if (bytes > 0) std::memset(start, 0xFF, bytes);
    return start;
  }

  void fill(const ops::SlotPlace& slot) {
    using enum ops::Slot::Kind;
    // Above zero, since they may stand for tokens, or for the sum of a softmax.
    for (std::size_t i = 0; i < slot.floats; ++i)
      reinterpret_cast<float*>(state_ + slot.offset)[i] = static_cast<float>(1 + random_() % 4);
    if (slot.kind == kFloats || slot.kind == kPicks) return;
    std::vector pages = pages_;
    for (std::size_t i = 0; slot.kind == kRing && i < pages.size(); ++i)
      pages[i] = state_ + slot.offset + i % slot.ring_pages() * slot.page_bytes();
    const std::size_t keys = slot.heads * slot.key_width, values = slot.heads * slot.value_width;
    const std::vector numbers = kernels::random_floats(random_, position_ + keys + values);
    for (std::uint32_t position = 0; position < position_; ++position) {
      const StepRow row{.position = position, .pages = pages.data()};
      ops::KvCache{&slot, {&row, 1}}.append(0, {&numbers[position], keys},
                                            {&numbers[position + keys], values});
    }
  }

  std::size_t number_;
  std::uint32_t position_;
  const store::SequenceLayout& layout_;
  Outcome& outcome_;
  kernels::Random random_;
  std::vector<std::byte*> pages_;
  std::byte* state_ = nullptr;
  std::vector<std::vector<std::uint32_t>> passing_;  // the states that only end a step
};

std::size_t longest_step(const Schedule& schedule) {
  std::size_t rows = 0;
  for (const auto& counts : schedule.steps)
    rows = std::max<std::size_t>(rows, std::accumulate(counts.begin(), counts.end(), 0U));
  return rows;
}

bool gives_logits(const program::Program& program) {
  return program.sections.back().result == program::Section::Result::kLogits;
}

void record(const program::Program& program, const program::Stage& stage, const ops::Frame& frame,
            Outcome& outcome) {
  if (gives_logits(program)) return;
  for (ops::Op op : stage.ops) {
    if (auto* experts = std::get_if<ops::Experts>(&op)) experts->lookahead.reset();
    const ops::Signature signature = ops::signature(op);
    for (const ops::Value& value : signature.writes) {
      const std::string name = fmt::format("{} in stage {}, buffer {}", signature.name,
                                           &stage - program.stages.data(), value.buffer);
      const ops::Place& place = frame.places[value.buffer];
      const std::vector bits =
          bits_of(frame.scratch + place.offset, frame.rows.size() * place.row_bytes);
      std::ranges::copy(bits, std::back_inserter(outcome.values[name]));
      for (std::size_t row = 0; value.type == ops::Type::kF32 && row < frame.rows.size(); ++row) {
        if (std::isnan(kernels::reference_kernels().largest(frame.view(value)[row], value.width)))
          outcome.with_nans.insert(name);
      }
    }
  }
}

// Of the buffers whose lives begin with the stage.
std::vector<ops::BufferId> spoil(const program::Program& program, const program::Stage& stage,
                                 const ops::Frame& frame) {
  std::vector<ops::BufferId> spoiled;
  for (ops::BufferId id = 0; id < program.buffers.size(); ++id) {
    const ops::Place& place = frame.places[id];
    if (&program.stages[program.buffers[id].first_stage] != &stage) continue;
    if (!place.is_tiled && frame.first_row > 0) continue;
    std::memset(frame.scratch + place.offset, 0xFF, place.bytes);
    spoiled.push_back(id);
  }
  return spoiled;
}

// Spoils what a stage must not read, runs the stage on another back end, and records its results.
class Watched final : public Backend {
 public:
  Watched(Backend& inner, const program::Program& program, Outcome*& outcome)
      : inner_(inner), program_(program), outcome_(outcome) {}

  const program::Device& device() const override { return inner_.device(); }

  void run(std::span<const program::Stage> stages, const Job& job) override {
    for (const program::Stage& stage : stages) {
      spoil(program_, stage, job.frame);
      inner_.run({&stage, 1}, job);
      record(program_, stage, job.frame, *outcome_);
    }
  }

 private:
  Backend& inner_;
  const program::Program& program_;
  Outcome*& outcome_;
};

// The same for GPUs, from which it fetches what each stage has written.
class WatchedGpus final : public Offload {
 public:
  WatchedGpus(Offload& inner, const program::Program& program, Outcome*& outcome)
      : inner_(inner), program_(program), outcome_(outcome) {}

  void run(const program::Stage& stage, const Job& job) override {
    for (const ops::BufferId id : spoil(program_, stage, job.frame)) inner_.host_has(id);
    inner_.run(stage, job);
    for (const ops::Op& op : stage.ops) {
      for (const ops::Value& value : ops::signature(op).writes) inner_.fetch(value.buffer, job);
    }
    inner_.finish();
    record(program_, stage, job.frame, *outcome_);
  }

  void leave_to_host(std::span<const program::Stage> stages, const Job& job) override {
    inner_.leave_to_host(stages, job);
    for (const program::Stage& stage : stages) {
      for (const ops::Op& op : stage.ops) outcome_->left_to_host.emplace(ops::signature(op).name);
    }
  }

  void begin() override { inner_.begin(); }
  void host_has(ops::BufferId buffer) override { inner_.host_has(buffer); }
  void resume(const Step& step, std::span<const StepRow> rows, bool is_new) override {
    inner_.resume(step, rows, is_new);
  }
  void drop_to(std::span<const StepRow> rows) override { inner_.drop_to(rows); }
  bool takes(const program::Stage& stage, const Job& job) const override {
    return inner_.takes(stage, job);
  }
  void fetch(ops::BufferId buffer, const Job& job) override { inner_.fetch(buffer, job); }
  bool is_busy() const override { return inner_.is_busy(); }
  void finish() override { inner_.finish(); }
  void pause() override { inner_.pause(); }
  void give_up() override { inner_.give_up(); }
  const program::Stage* overflowed() const override { return inner_.overflowed(); }

 private:
  Offload& inner_;
  const program::Program& program_;
  Outcome*& outcome_;
};

// Until the devices are open, and have all the experts that they will take.
void tend_until_settled(Fleet& fleet) {
  std::vector<wire::GpuStatus> statuses;
  for (int idle_rounds = 0; idle_rounds < 8; std::this_thread::yield()) {
    const bool is_moving = fleet.tend(false);
    fleet.report(statuses);
    idle_rounds = is_moving || statuses.front().state == "starting" ? 0 : idle_rounds + 1;
    if (statuses.front().state == "starting")
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void run_plainly(const Toy& toy, const ops::Op& op, const ops::Frame& frame) {
  const families::LoadPlan& plan = toy.model.plan;
  if (const auto* experts = std::get_if<ops::Experts>(&op)) {
    kernels::reference::run(*experts, frame, [&](std::uint32_t expert, std::size_t matrix) {
      return toy.view(plan.layers[experts->layer].experts[expert].parts[matrix]);
    });
  } else if (const auto* look_up = std::get_if<ops::LookUp>(&op)) {
    kernels::reference::run(*look_up, frame, toy.view(plan.tables[look_up->table].shards.front()));
  } else {
    kernels::reference::run(op, frame);
  }
}

void serve_weights(const base::Instance& instance, const store::WeightStore& weights,
                   const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kTick{2};
  loader::Drives drives(weights.plan().files, loader::make_thread_reader(), false,
                        weights.bytes_read());
  wire::Server server(instance.endpoint("loader"));
  for (loader::DenseLoader dense(weights, drives); dense.advance();)
    server.wait(kTick, drives.descriptor());
  loader::ExpertCache cache(weights, drives);
  ++weights.header().loader_epoch;
  weights.header().settled_allotment = weights.header().allotment.load();
  weights.facts().dense_ready = true;
  while (!stop.stop_requested()) {
    while (const auto received = server.try_receive()) cache.receive(received->message);
    if (!cache.advance()) server.wait(kTick, drives.descriptor());
  }
}

}  // namespace

std::set<std::string> differences(const Outcome::Parts& left, const Outcome::Parts& right) {
  std::set<std::string> names;
  for (const auto& [name, bits] : left) {
    if (!right.contains(name) || right.at(name) != bits) names.insert(name);
  }
  for (const auto& [name, bits] : right) {
    if (!left.contains(name)) names.insert(name);
  }
  return names;
}

std::uint32_t token_at(std::size_t sequence, std::uint32_t position) {
  return ((sequence * 1000 + position + 1) * 0x9E3779B97F4A7C15 >> 40) % kVocabulary;
}

std::string logits_name(std::size_t sequence, std::uint32_t position) {
  return fmt::format("sequence {}, logits at {}", sequence, position);
}

Outcome play(const Toy& toy, const Schedule& schedule, const RunStep& run_step) {
  const store::SequenceLayout layout(toy.model, schedule.kv_type);
  Outcome outcome;
  kernels::Random random(0);
  const std::vector embeddings = kernels::random_floats(random, 2 * std::size_t{kToyGrant.context});
  ops::AxesList axes{.next = 40};
  for (std::uint32_t i = 0; i < 255; ++i) axes.listed.push_back({3, i / 7, i % 7});
  std::deque<ToySequence> sequences;
  for (const std::uint32_t start : schedule.starts)
    sequences.emplace_back(sequences.size(), start, layout, outcome);
  for (const auto& counts : schedule.steps) {
    Step step{.prefetches = true, .check_in = [] {}};
    std::vector<std::size_t> owners;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      sequences[i].add_rows(counts[i],
                            i < schedule.dials.size() ? schedule.dials[i] : kernels::Dials{}, step);
      owners.resize(step.rows.size(), i);
    }
    for (std::size_t row = 0; schedule.has_spans && row < step.rows.size(); ++row) {
      StepRow& own = step.rows[row];
      own.later_in_span = counts[owners[row]] - 1 - own.earlier_rows;
      own.embedding = own.position % 2 == 0 ? &embeddings[own.position] : nullptr;
      own.axes = &axes;
    }
    if (step.rows.size() > kToyGrant.decode_rows()) step.use = store::Use::kStream;
    const auto take = [&](std::size_t row, std::span<const float> logits) {
      outcome.kept[logits_name(owners[row], step.rows[row].position)] =
          bits_of(logits.data(), logits.size_bytes());
    };
    run_step(step, take, outcome);
  }
  for (ToySequence& sequence : sequences) sequence.keep_last_state();
  return outcome;
}

Outcome run_reference(const Toy& toy, const program::Program& program, const Schedule& schedule) {
  const std::vector slots = store::SequenceLayout(toy.model, schedule.kv_type).slots;
  const std::vector weights = toy.dense();
  std::vector<ops::Place> places;
  std::size_t bytes = 0;
  for (const program::Buffer& buffer : program.buffers) {
    const std::size_t row_bytes = buffer.width * (buffer.type == ops::Type::kU64 ? 8UL : 4UL);
    places.push_back({bytes, ops::whole_lines(longest_step(schedule) * row_bytes), row_bytes});
    bytes += places.back().bytes;
  }
  Buffer<std::byte> memory(bytes);
  return play(toy, schedule, [&](const Step& step, const auto& take, Outcome& outcome) {
    std::memset(memory.data(), 0xFF, bytes);
    std::atomic<std::size_t> overflow = SIZE_MAX;
    const ops::Frame frame{kernels::reference_kernels(),
                           weights,
                           slots,
                           places,
                           memory.data(),
                           step.rows,
                           0,
                           &overflow};
    for (const program::Stage& stage : program.stages) {
      for (const ops::Op& op : stage.ops) run_plainly(toy, op, frame);
      record(program, stage, frame, outcome);
    }
    if (overflow != SIZE_MAX) throw NotFinite(overflow, "the reference");
    for (std::size_t row = 0; gives_logits(program) && row < step.rows.size(); ++row) {
      if (step.rows[row].wants_logits) take(row, frame.row(program.sections.back().output, row));
    }
  });
}

LoaderThread::LoaderThread(Toy& toy, base::KvType kv_type) {
  const std::filesystem::path path = scratch_.instance.folder() / "weights";
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(toy.file.data()), toy.file.size());
  const std::array<timespec, 2> times{};  // as the plan has it
  ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
  toy.model.plan.files = {{path, toy.file.size()}};
  const store::ExpertTable experts(toy.model.plan);
  std::vector<std::uint32_t> slots;
  for (const store::SizeClass& size : experts.size_classes())
    slots.push_back(std::min(3U, size.most_slots()));
  store::Budget budget{kToyGrant, slots};
  budget.compute.kv_type = kv_type;
  weights_.emplace(store::WeightStore::create(scratch_.instance, toy.model, budget));
  thread_ = std::jthread(
      [this](const std::stop_token& stop) { serve_weights(scratch_.instance, *weights_, stop); });
  client_.emplace(scratch_.instance, toy.model);
}

GpuOptions gpus_of(gpu::Backend backend, std::size_t bytes) {
  ::setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 1);
  ::setenv("VK_LAYER_SETTINGS_PATH", "tests/kernels/gpu/vk_layer_settings.txt", 1);
  GpuOptions options{.open = gpu::open_device, .bytes = bytes, .offload = true};
  if (!gpu::list_cards(backend).cards.empty()) options.cards = {{backend, 0}};
  return options;
}

Outcome run_stretches(Toy& toy, const Schedule& schedule, std::size_t chunk_rows,
                      const GpuOptions& gpus) {
  LoaderThread loader(toy);
  Cpu cpu(kernels::select_kernels(""), 3, [] {});
  ForwardPass pass(toy.model, cpu, loader.client(), nullptr, gpus, {});
  if (pass.gpus() != nullptr) tend_until_settled(*pass.gpus());
  const larder::test::ScratchModel scratch{{{}}};
  constexpr store::ComputeGrant kGrant{.context = 128,
                                       .sequence_pages = 8,
                                       .parallel = 1,
                                       .stretch = 128,
                                       .parking_bytes = base::kMiB};
  PagePool pages(scratch.instance, toy.model, kGrant);
  StretchLog log(pages, kGrant);
  return play(toy, schedule, [&](Step step, const auto& take, Outcome& outcome) {
    step.use = store::Use::kStream;
    step.turn_macs = 4000;
    if (pass.gpus() != nullptr) step.check_in = [&] { pass.gpus()->settle(); };
    const std::vector<wire::TokenId> tokens(step.rows.back().position + 1);
    Sequence logged;  // the rows have pages of their own
    pages.grow(logged, tokens.size());
    logged.committed = step.rows.front().position;
    const StretchLog::Part part{&logged, tokens};
    log.begin({&part, 1});
    std::optional<Stretch> stretch;
    const auto take_over = [&] {
      stretch.emplace(pass.resources(), pass.engine(), pass.prefill(), log, pass.gpus())
          .begin(step, chunk_rows);
    };
    take_over();
    for (std::size_t passes = 0;;) {
      const StretchLog::Cursor before = log.cursor();
      if (stretch->advance({}, take)) break;
      if (pass.gpus() != nullptr || !before.in_experts || ++passes % 3 != 0) continue;
      log.move_to({before.done, before.leg, true, true});
      take_over();
    }
    log.end();
    pages.close(logged);
    if (pass.gpus() == nullptr) return;
    pass.gpus()->report(outcome.gpus);
    outcome.counts.push_back(std::exchange(pass.resources().times.gpu, {}));
  });
}

Outcome run_backends(const Toy& toy, const program::Program& program, const Schedule& schedule,
                     const Machine& machine) {
  Cpu cpu(machine.kernels, machine.threads, [] {});
  wire::WorkTimes times;
  CpuBackend on_cpu(cpu, times);
  std::optional<Resources> resources;
  std::optional<EngineBackend> engine;
  if (machine.loader != nullptr)
    engine.emplace(resources.emplace(toy.model, cpu, machine.loader->client()), nullptr,
                   base::Workers{});
  Outcome* current = nullptr;
  std::deque<Watched> watched;
  std::vector<Backend*> backends;
  for (Backend* each : std::array<Backend*, 2>{engine ? &*engine : nullptr, &on_cpu}) {
    if (each != nullptr) backends.push_back(&watched.emplace_back(*each, program, current));
  }
  const std::vector slots = store::SequenceLayout(toy.model, schedule.kv_type).slots;
  const std::vector weights = resources ? resources->weights : toy.dense();
  const program::Track track{"test",
                             program,
                             {longest_step(schedule), machine.decode_rows, schedule.starts.size(),
                              kToyGrant.context, machine.threads, slots}};
  std::optional<Fleet> fleet;
  std::optional<GpuBackend> on_gpus;
  std::optional<WatchedGpus> watched_gpus;
  Offload* offload = nullptr;
  if (!machine.gpus.cards.empty()) {
    offload = &on_gpus.emplace(fleet.emplace(*resources, std::vector{track}, machine.gpus), *engine,
                               track, 0);
    if (!gives_logits(program)) offload = &watched_gpus.emplace(*on_gpus, program, current);
  }
  Executor executor(track, machine.kernels, weights, backends, nullptr, offload);
  return play(toy, schedule, [&](Step step, const auto& take, Outcome& outcome) {
    current = &outcome;
    step.check_in = [&] {
      if (fleet) fleet->settle();
      if (machine.check_in) machine.check_in();
    };
    if (fleet) tend_until_settled(*fleet);
    if (machine.before_step) machine.before_step(*fleet, outcome.counts.size());
    for (bool is_done = false; !is_done;) try {
        for (executor.begin(step); !is_done;) is_done = executor.advance({}, take);
      } catch (const StepAbandoned&) {
        fleet->tend(true);
      }
    if (!fleet) return;
    fleet->report(outcome.gpus);
    outcome.counts.push_back(std::exchange(resources->times.gpu, {}));
  });
}

}  // namespace larder::compute
