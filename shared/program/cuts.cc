#include "shared/program/cuts.h"

#include <algorithm>

#include "shared/base/hash.h"

namespace larder::program {
namespace {

std::vector<Cut::Parked> parked_at(const Program& program, std::uint32_t stage,
                                   const ops::Experts& op) {
  std::vector<Cut::Parked> parked;
  std::size_t offset = 0;
  const auto add = [&](ops::BufferId id) {
    parked.push_back({id, offset, program.buffers[id].row_bytes()});
    offset += ops::whole_lines(parked.back().bytes);
  };
  for (ops::BufferId id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.first_stage < stage && stage <= buffer.last_stage) add(id);
  }
  add(op.output.buffer);
  return parked;
}

}  // namespace

Cuts::Cuts(const Program& program) {
  base::Hash layout;
  bool has_dropped_rows = false;
  for (const Section& section : program.sections) {
    has_dropped_rows |= section.drops_rows;
    for (std::uint32_t stage = section.first_stage; stage < section.end_stage; ++stage) {
      const auto* op = std::get_if<ops::Experts>(&program.stages[stage].ops.front());
      if (op == nullptr) continue;
      assert(section.tile_rows == 0);
      const Cut& cut =
          all.emplace_back(Cut{stage, op, has_dropped_rows, parked_at(program, stage, *op)});
      record_bytes = std::max(record_bytes, ops::whole_lines(cut.sum().offset + cut.sum().bytes));
      for (const Cut::Parked& each : cut.parked) layout.add(stage).add(each.buffer).add(each.bytes);
    }
  }
  hash = layout.value();
}

}  // namespace larder::program
