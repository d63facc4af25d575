// The memory that the requests in flight hold together: their bodies, then what is made of them.
// Only the loop's thread may use it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace larder::gateway::http {

struct Pool {
  std::size_t limit_bytes = 0;
  std::size_t media_bytes = 0;  // of the limit: what a request that is only text may not use
  std::size_t held_bytes = 0;
  std::size_t text_bytes = 0;  // of those
};

// The pool's last eighth is kept for answers under way, so that newcomers do not end them.
enum class Stage { kStarting, kRunning };

struct Shortage {
  int status = 0;  // 429, or 400 if even an empty pool would be too small
  std::string message;
};

// One request's part of a pool, which must outlive it.
class Charge {
 public:
  explicit Charge(Pool& pool) : pool_(pool) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { lower_to(0); }

  // `bytes` is all that the request holds from now on. A shortage leaves the charge as it was.
  [[nodiscard]] std::optional<Shortage> set(std::size_t bytes, Stage stage, bool is_text = false);
  void lower_to(std::size_t bytes);
  Pool& pool() const { return pool_; }

 private:
  void hold(std::size_t bytes, std::size_t text_bytes);

  Pool& pool_;
  std::size_t bytes_ = 0, text_bytes_ = 0;
};

}  // namespace larder::gateway::http
