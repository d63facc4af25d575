#include "services/compute/gpu/gpu.h"

#include "shared/base/units.h"

namespace larder::compute {
namespace {

// A copy that has not been used for so long makes way before any expert does.
constexpr std::chrono::seconds kStaleAfter{5};

// A driver keeps the pages that it has imported, so none may be among those that towers can borrow.
std::span<const std::byte> weight_memory(const Resources& resources) {
  const store::WeightStore& weights = resources.store.weights();
  return {weights.at(weights.layout().weights),
          weights.at(weights.end_of(weights.header().slots_beside_towers))};
}

// From the first item that differs to the last.
template <typename Item>
void write_changes(gpu::Stream& stream, Address table, const std::vector<Item>& before,
                   const std::vector<Item>& now) {
  const auto is_same = [&](std::size_t i) {
    return i < before.size() && std::ranges::equal(std::as_bytes(std::span(&before[i], 1)),
                                                   std::as_bytes(std::span(&now[i], 1)));
  };
  std::size_t first = 0, end = now.size();
  while (first < end && is_same(first)) ++first;
  while (first < end && is_same(end - 1)) --end;
  stream.write(table + first * sizeof(Item), now.data() + first, (end - first) * sizeof(Item));
}

}  // namespace

Gpu::Gpu(std::unique_ptr<gpu::Device> opened, const Terms& terms, const std::stop_token& stop)
    : device(std::move(opened)),
      share(terms.placement.shares[terms.index]),
      bytes(terms.bytes),
      has_imported(device->import(weight_memory(terms.resources), stop)),
      stream(*device, traffic,
             [this, check_in = terms.check_in] {
               if (is_handed_over_) check_in();
             }),
      uploader(*device, terms.resources.cpu.kernels,
               has_imported ? weight_memory(terms.resources) : std::span<const std::byte>()),
      copies(
          share, terms.resources.slots, room,
          [this](const Tenant& tenant) { return claim(tenant); }, stream),
      experts({terms.resources, *device, stream, uploader, room,
               [this](const Tenant& tenant) { return claim(tenant); }},
              terms.placement, terms.index) {
  const std::size_t least =
      std::max(share.buffer_bytes + share.dense_bytes, gpu::kCheckBytes) + gpu::kAlignment;
  if (bytes <= least) {
    throw gpu::Error(
        fmt::format("its {} MiB leave no room beside {} MiB of buffers; raise gpu-memory or lower "
                    "prefill-chunk",
                    bytes / base::kMiB, least / base::kMiB + 1));
  }
  check_answers(device->abilities(), stream, uploader, allocate(bytes), share.checklist);
  if (stop.stop_requested()) return;
  take_buffers(terms);
  const Address table =
      take(program::GpuTables(terms.resources.model.plan, terms.tracks).expert_bytes);
  load_dense(terms.resources);
  experts.start(table);
  stream.finish();
  uploader.wait();
  traffic = {};
}

// Returns where the first allocation starts.
Address Gpu::allocate(std::size_t total_bytes) {
  const std::size_t most =
      device->abilities().largest_allocation / gpu::kAlignment * gpu::kAlignment;
  Address first = 0;
  for (std::size_t left = total_bytes; left > 0; left -= std::min(left, most)) {
    const Address start = device->allocate(std::min(left, most));
    room.add(start, std::min(left, most));
    if (first == 0) first = start;
  }
  return first;
}

Address Gpu::take(std::size_t size) {
  const Address place = room.take({.bytes = size}, Room::End::kBottom);
  if (place == 0)
    throw gpu::Error(
        fmt::format("it has no {} in one piece; lower prefill-chunk", base::format_bytes(size)));
  return place;
}

void Gpu::take_buffers(const Terms& terms) {
  residents.workspace = take(residents.workspace_bytes = share.workspace_bytes);
  residents.slot_offsets = share.slot_offsets;
  std::size_t question_floats = 1, answer_floats = 1;
  for (const auto& [name, program, limits] : terms.tracks) {
    program::Scratch layout(program, limits, program::Scratch::kWithoutWorkspaces);
    const Address start = take(layout.bytes);
    scratch_.push_back({std::move(layout), start});
    for (const program::Stage& stage : program.stages) {
      const auto* op = std::get_if<ops::Experts>(&stage.ops.front());
      if (op == nullptr) continue;
      question_floats =
          std::max(question_floats, limits.decode_rows * (op->input.width + op->hidden.width));
      answer_floats = std::max(answer_floats, limits.decode_rows * op->top_k * op->output.width);
    }
  }
  question = device->allocate_on_host(question_floats * sizeof(float));
  answer = device->allocate_on_host(answer_floats * sizeof(float));
  const program::GpuTables tables(terms.resources.model.plan, terms.tracks);
  token_table_ = take(tables.token_bytes);
  page_table_ = take(tables.page_bytes);
  residents.weight_jobs = take(tables.weight_bytes);
}

void Gpu::load_dense(const Resources& resources) {
  residents.weights.resize(resources.weights.size());
  const auto place = [&](ops::WeightId id, std::span<const std::byte> as_it_is, std::size_t size) {
    Address& at = residents.weights[id] = as_it_is.empty() ? 0 : device->in_place(as_it_is);
    if (at != 0) return;
    at = take(size);
    as_it_is.empty() ? uploader.upload(resources.weights[id], at) : uploader.upload(as_it_is, at);
  };
  std::vector<gpu::Job> jobs(residents.weights.size());
  for (const ops::WeightId id : share.matrices) {
    place(id, gpu::as_packed(resources.weights[id]), gpu::packed_bytes(resources.weights[id]));
    jobs[id].weights[0] = residents.weights[id];
  }
  for (const ops::WeightId id : share.numbers) {
    const kernels::Matrix& numbers = resources.weights[id];
    assert(numbers.type == kernels::WeightType::kF32);
    const std::span all(numbers.data, numbers.rows * numbers.columns * sizeof(float));
    place(id, all, all.size());
  }
  stream.write(residents.weight_jobs, jobs.data(), jobs.size() * sizeof(gpu::Job));
}

// Every row of the inputs and of the results lies in the same place, so any size fits the
// workspace.
double Gpu::measure_products() {
  constexpr std::uint32_t kColumns = 256, kRows = 256;
  const gpu::Job job{.weights = {claim({.bytes = 2 * gpu::kCheckBytes / 8})}};
  const Address memory = job.weights[0], jobs = memory + gpu::kCheckBytes / 8;
  if (memory == 0) return 0;
  stream.write(jobs, &job, sizeof job);
  for (std::uint32_t tokens = gpu::kMatrixTokens;; tokens *= 2) {
    const auto start = std::chrono::steady_clock::now();
    stream.launch(gpu::kernel::multiply_matrix,
                  {kRows / gpu::kMatrixRows, 1, tokens / gpu::kMatrixTokens},
                  {.jobs = jobs,
                   .inputs = memory,
                   .target = jobs + gpu::kAlignment,
                   .rows = kRows,
                   .columns = kColumns,
                   .tokens = tokens},
                  static_cast<std::size_t>(kernels::WeightType::kQ8_0));
    stream.finish();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    // The first launch also compiles the kernel.
    if (tokens < 1 << 20 && (time.count() < 0.02 || tokens == gpu::kMatrixTokens)) continue;
    room.give(memory);
    return static_cast<double>(tokens) * kRows * kColumns / time.count();
  }
}

Address Gpu::claim(const Tenant& tenant) {
  const auto now = SequenceCopies::Clock::now();
  const auto evict = [this](const Tenant& other) {
    other.kind == Tenant::kCopy ? copies.forget(other.original) : experts.evict(other.expert);
  };
  Address place = room.take(tenant, Room::End::kTop);
  for (int need = 0; need < 3 && place == 0; ++need) {
    const auto is_movable = [&](const Tenant& other) {
      if (other.kind == Tenant::kExpert) return need > 0 && experts.may_evict(other.expert);
      return other.kind == Tenant::kCopy &&
             copies.is_idle(other.original, need < 2 ? now - kStaleAfter : now);
    };
    if (room.clear(tenant.bytes, is_movable, evict)) place = room.take(tenant, Room::End::kTop);
  }
  return place;
}

void Gpu::list_tokens(SequenceCopies::StepRows rows) {
  listing_.list(rows, page_table_,
                [this](const std::byte* original) { return copies.find(original); });
  stream.order_writes();
  write_changes(stream, token_table_, listed_.tokens, listing_.tokens);
  write_changes(stream, page_table_, listed_.pages, listing_.pages);
  std::swap(listed_, listing_);
}

gpu::Site Gpu::site(const ops::Frame& frame, std::size_t track, bool defers_states) const {
  const bool is_listed = frame.first_row + frame.rows.size() <= listed_.tokens.size();
  return {frame,
          scratch_[track].start,
          scratch_[track].layout.places,
          token_table_ + frame.first_row * sizeof(gpu::Token),
          is_listed ? std::span(listed_.tokens).subspan(frame.first_row, frame.rows.size())
                    : std::span<const gpu::Token>(),
          defers_states};
}

}  // namespace larder::compute
