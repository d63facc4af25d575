#include <liburing.h>

#include <cassert>
#include <thread>

#include "services/loader/reader.h"
#include "shared/base/error.h"

namespace larder::loader {
namespace {

class UringReader final : public Reader {
 public:
  UringReader() {
    io_uring_params params{};
    params.flags = IORING_SETUP_CQSIZE;
    params.cq_entries = kMaxDrives * kQueueDepth;
    if (const int status = io_uring_queue_init_params(kQueueDepth, &ring_, &params); status < 0) {
      base::fail_with_code(-status, "cannot set up io_uring");
    }
  }
  UringReader(const UringReader&) = delete;
  UringReader& operator=(const UringReader&) = delete;
  ~UringReader() override { io_uring_queue_exit(&ring_); }

  // Linux 5.1 to 5.5 have rings, but neither this read nor the probe.
  void require_reads() {
    const std::unique_ptr<io_uring_probe, decltype(&io_uring_free_probe)> probe(
        io_uring_get_probe_ring(&ring_), &io_uring_free_probe);
    if (!probe || io_uring_opcode_supported(probe.get(), IORING_OP_READ) == 0)
      base::fail("cannot read with io_uring, which needs Linux 5.6");
  }

  void hold(int fence) {
    if (const int status = io_uring_register_files(&ring_, &fence, 1); status < 0) {
      base::fail_with_code(-status, "cannot register a file with io_uring");
    }
  }

  void start(const Read& read) override {
    if (io_uring_sq_space_left(&ring_) == 0) submit();
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    assert(entry != nullptr);
    io_uring_prep_read(entry, read.descriptor, read.into.data(), read.into.size(), read.offset);
    io_uring_sqe_set_data64(entry, read.tag);
  }

  void submit() override {
    while (io_uring_sq_ready(&ring_) > 0) {
      const int status = io_uring_submit(&ring_);
      if (status == -EAGAIN || status == -EINTR) {
        std::this_thread::yield();
      } else if (status < 0) {
        base::fail_with_code(-status, "cannot submit a read");
      }
    }
  }

  int descriptor() const override { return ring_.ring_fd; }

  void collect(std::vector<ReadResult>& results) override {
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0;) {
      results.push_back({io_uring_cqe_get_data64(done), done->res});
      io_uring_cqe_seen(&ring_, done);
    }
  }

 private:
  io_uring ring_{};
};

}  // namespace

std::unique_ptr<Reader> make_uring_reader(int fence) {
  auto reader = std::make_unique<UringReader>();
  reader->require_reads();
  reader->hold(fence);
  return reader;
}

}  // namespace larder::loader
