// Appends routing to a file, in the format of trace.h. A token's line is written whole, once the
// token is known to count, so that the file outlasts a swap or a crash. One thread uses it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "shared/base/descriptor.h"

namespace larder::policy {

class TraceWriter {
 public:
  // Throws if the file cannot be opened, or holds anything but a trace of this shape.
  TraceWriter(std::string path, std::uint32_t layers, std::uint32_t experts);

  // `row` tells the tokens of one step apart. A failed write is logged, and ends the trace.
  void begin_layer(std::size_t row, std::uint32_t layer);
  void add(std::size_t row, std::uint32_t expert);
  void end_layer(std::size_t row, std::uint32_t layer);
  // After its last layer. The row of a wrong draft is not kept.
  void keep(std::size_t row);

 private:
  void drop_torn_line();
  void append(std::string& line);

  std::string path_;
  std::uint32_t layers_;
  std::string header_;
  base::Descriptor file_;
  bool appended_ = false;
  std::vector<std::string> lines_;
};

}  // namespace larder::policy
