#include "shared/policy/trace_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cassert>
#include <iterator>
#include <utility>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/policy/trace.h"

namespace larder::policy {

TraceWriter::TraceWriter(std::string path, std::uint32_t layers, std::uint32_t experts)
    : path_(std::move(path)),
      layers_(layers),
      header_(fmt::format("{{\"layers\": {}, \"experts\": {}}}\n", layers, experts)),
      file_(::open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600)) {
  std::string found(header_.size(), '\0');
  const ssize_t got = file_ ? ::pread(file_.get(), found.data(), found.size(), 0) : -1;
  if (got < 0) base::fail_errno("cannot record routing in {}", path_);
  if (got > 0 && found != header_) {
    base::fail("{} is not a trace of this model; give --trace another file", path_);
  }
}

void TraceWriter::begin_layer(std::size_t row, std::uint32_t layer) {
  if (row >= lines_.size()) lines_.resize(row + 1);
  if (layer == 0) lines_[row].clear();
  lines_[row] += layer == 0 ? "[[" : ",[";
}

void TraceWriter::add(std::size_t row, std::uint32_t expert) {
  std::string& line = lines_[row];
  fmt::format_to(std::back_inserter(line), "{}{}", line.ends_with('[') ? "" : ",", expert);
}

void TraceWriter::end_layer(std::size_t row, std::uint32_t layer) {
  lines_[row] += ']';
  if (layer + 1 == layers_) lines_[row] += "]\n";
}

void TraceWriter::keep(std::size_t row) {
  assert(row < lines_.size());
  append(lines_[row]);
}

// A power cut may have left one.
void TraceWriter::drop_torn_line() {
  off_t end = ::lseek(file_.get(), 0, SEEK_END);
  for (char last = 0; end > 0 && ::pread(file_.get(), &last, 1, end - 1) == 1 && last != '\n';)
    --end;
  std::ignore = ::ftruncate(file_.get(), end);
}

void TraceWriter::append(std::string& line) {
  if (!file_) return;
  // Not on opening, when a predecessor may still be writing.
  if (!std::exchange(appended_, true)) drop_torn_line();
  const off_t end = ::lseek(file_.get(), 0, SEEK_END);
  if (end == 0) line.insert(0, header_);  // it is new, or has been emptied
  if (end + line.size() > kMaxTraceBytes) {
    base::log_warning("stopped recording routing: {} is as long as replay takes", path_);
  } else if (::write(file_.get(), line.data(), line.size()) == std::ssize(line)) {
    return;
  } else {
    base::log_warning("stopped recording routing: cannot write to {}", path_);
    drop_torn_line();
  }
  file_ = {};
}

}  // namespace larder::policy
