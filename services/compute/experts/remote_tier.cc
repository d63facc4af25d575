#include "services/compute/experts/remote_tier.h"

#include <algorithm>
#include <cstring>

namespace larder::compute {
namespace {

// Rough, and on the slow side, so that a worker gets the benefit of the doubt.
constexpr double kMacsPerThreadSecond = 1e10;

}  // namespace

RemoteTier::RemoteTier(Resources& resources, const base::Workers& workers)
    : resources_(resources),
      inputs_(workers.addresses.empty() ? 0 : resources.limits.rows * resources.model.hidden) {
  const families::Model& model = resources.model;
  places_.reserve(resources.limits.rows);
  for (const std::string& address : workers.addresses) {
    wire::Job& job =
        links_
            .emplace_back(address, wire::key_for(wire::host_of(address), workers.key_file), model,
                          resources.store.weights(), resources.limits.rows)
            .job();
    job.experts.reserve(most_experts(model.plan));
    job.counts.reserve(most_experts(model.plan));
    job.rows.reserve(resources.most_assignments);
  }
  sent_.reserve(links_.size());
  resources.store.set_on_worker([this](std::uint32_t layer, std::uint32_t expert, store::Use use) {
    return worker_for(layer, expert, use) != nullptr;
  });
}

// Where shares overlap, the first in the list that is fit for work has it.
WorkerLink* RemoteTier::worker_for(std::uint32_t layer, std::uint32_t expert, store::Use use) {
  const auto link = std::ranges::find_if(links_, [&](const WorkerLink& each) {
    return each.takes(use) && each.held(layer).has(expert);
  });
  return link == links_.end() ? nullptr : &*link;
}

void RemoteTier::start(const ExpertTask& task) {
  const Stopwatch stopwatch(resources_.times.experts_ns);
  sent_.clear();
  for (const std::uint32_t expert : task.lease.on_workers()) {
    WorkerLink* link = worker_for(task.op.layer, expert, task.step.use);
    const std::uint32_t first = link->held(task.op.layer).begin;
    wire::Job& job = link->job();
    if (std::ranges::count(sent_, link, &Sent::link) == 0) {
      sent_.push_back({link, first});
      for (auto* list : {&job.experts, &job.counts, &job.rows}) list->clear();
    }
    const std::span<const std::uint32_t> rows = task.routing.rows_of(expert);
    job.experts.push_back(expert - first);
    job.counts.push_back(rows.size());
    job.rows.insert(job.rows.end(), rows.begin(), rows.end());
  }
  for (const Sent& sent : sent_) {
    wire::Job& job = sent.link->job();
    job.layer = task.op.layer;
    job.streaming = task.step.use == store::Use::kStream;
    job.inputs = float_bytes(gather_inputs(task.inputs.rows(), job));
    sent.link->send_job();
  }
}

// Those that the job uses, by which its rows are then numbered. They last until the next call.
Rows RemoteTier::gather_inputs(const Rows& all, wire::Job& job) {
  constexpr std::uint32_t kUnused = UINT32_MAX;
  Rows gathered{inputs_.data(), 0, all.width};
  places_.assign(all.count, kUnused);
  for (std::uint32_t& row : job.rows) {
    if (places_[row] == kUnused) {
      places_[row] = gathered.count++;
      std::copy_n(all[row], all.width, gathered[places_[row]]);
    }
    row = places_[row];
  }
  return gathered;
}

policy::Clock::duration RemoteTier::local_time(const wire::Job& job,
                                               std::uint32_t first_expert) const {
  double bytes = 0, macs = 0;
  for (const families::StoredMatrix& part :
       resources_.model.plan.layers[job.layer].experts[first_expert].parts) {
    bytes += static_cast<double>(job.experts.size() * part.range.bytes);
    macs += static_cast<double>(job.rows.size() * part.rows * part.columns);
  }
  return std::chrono::ceil<policy::Clock::duration>(
      std::chrono::duration<double>(bytes / resources_.store.weights().disk_bytes_per_second() +
                                    macs / (kMacsPerThreadSecond * resources_.cpu.threads.size())));
}

void RemoteTier::finish(const ExpertTask& task) {
  const Stopwatch stopwatch(resources_.times.experts_ns);
  const std::size_t row_bytes = task.results.width * sizeof(float);
  // The waits overlap, and are set against what all the jobs would take here.
  const policy::Clock::time_point start = policy::Clock::now();
  policy::Clock::duration local{};
  for (const auto [link, first] : sent_) local += local_time(link->job(), first);
  for (const auto [link, first] : sent_) {
    const wire::Job& job = link->job();
    std::optional<wire::FloatBytes> outputs =
        link->collect(job.rows.size() * row_bytes, start, local, task.step.check_in);
    for (std::size_t i = 0; i < job.experts.size(); ++i) {
      const std::uint32_t expert = first + job.experts[i];
      if (!outputs) {
        task.lease.take_back(expert);
        continue;
      }
      const std::size_t bytes = job.counts[i] * row_bytes;
      std::memcpy(task.results[task.routing.first_place(expert)], outputs->data(), bytes);
      outputs->remove_prefix(bytes);
    }
  }
  sent_.clear();
}

void RemoteTier::tend() {
  for (WorkerLink& link : links_) link.tend();
}

void RemoteTier::report(std::vector<wire::WorkerStatus>& statuses) const {
  statuses.resize(links_.size());
  std::ranges::transform(links_, statuses.begin(), &WorkerLink::status);
}

}  // namespace larder::compute
