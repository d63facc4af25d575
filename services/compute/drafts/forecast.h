// One request's drafts for its next step, and how its earlier drafts have fared. A draft that no
// step checked is judged too, by the token that came, so learning costs no row.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "shared/wire/messages.h"

namespace larder::compute {

// What speaks for a draft. Those of one kind are taken to be equally likely.
struct Evidence {
  static constexpr std::size_t kMatchKinds = 5;  // for the lengths of a match
  static constexpr std::size_t kHeadKinds = 3;   // for the depths of the model's own head

  std::size_t kind = 0;
  double prior = 0;  // the chance, until the request has shown its own
};

struct Draft {
  wire::TokenId token = 0;
  std::size_t kind = 0;
  double chance = 0;  // that it and all before it are right
};

class Forecast {
 public:
  void reserve(std::size_t drafts) { drafts_.reserve(drafts); }

  // Judges the drafts by the tokens that have come since, and starts a list that follows `tokens`.
  void start_after(std::span<const wire::TokenId> tokens);

  // Of a draft that would come first.
  double chance(Evidence evidence) const;
  // Of one that would come next.
  double next_chance(Evidence evidence) const;

  void add(wire::TokenId token, Evidence evidence);
  void clear() { drafts_.clear(); }

  std::span<const Draft> drafts() const { return drafts_; }

  // The first of them, which the step is to check.
  std::span<const Draft> chosen() const { return drafts().first(chosen_); }
  void choose(std::size_t count) { chosen_ = count; }

 private:
  struct Tally {
    double right = 0;
    double all = 0;
  };

  std::array<Tally, Evidence::kMatchKinds + Evidence::kHeadKinds> tallies_{};
  std::vector<Draft> drafts_;
  std::size_t position_ = 0;  // of the first draft
  std::size_t chosen_ = 0;
};

}  // namespace larder::compute
