#include "services/gateway/generation/stop_filter.h"

#include <algorithm>
#include <utility>

namespace larder::gateway::generation {

StopFilter::StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {
  std::erase(stops_, "");
  std::ranges::sort(stops_, std::greater(), &std::string::size);
}

std::string StopFilter::push(std::string_view piece) {
  if (stopped()) return {};
  for (const char byte : piece) {
    held_ += byte;
    origins_.push_back(Origin::kText);
    if (match()) return finish();
  }
  return release_hopeless();
}

std::string StopFilter::push_hidden(std::string_view token) {
  const auto holds_it = [&](const std::string& stop) { return stop.find(token) != stop.npos; };
  if (stopped() || token.empty() || std::ranges::none_of(stops_, holds_it)) return {};
  held_ += token;
  origins_.push_back(Origin::kTokenStart);
  origins_.resize(held_.size(), Origin::kTokenRest);
  return match() ? finish() : release_hopeless();
}

std::string StopFilter::finish() { return release(held_.size()); }

bool StopFilter::is_stop(std::string_view text) const {
  return std::ranges::count(stops_, text) > 0;
}

// Cuts off the stop string that ends the held text, if one does. None begins within a control
// token.
bool StopFilter::match() {
  const auto found = std::ranges::find_if(stops_, [&](const std::string& stop) {
    return held_.ends_with(stop) && origins_[held_.size() - stop.size()] != Origin::kTokenRest;
  });
  if (!armed_ || found == stops_.end()) return false;
  matched_ = *found;
  held_.resize(held_.size() - matched_.size());
  origins_.resize(held_.size());
  return true;
}

std::string StopFilter::release_hopeless() {
  std::string_view tail = held_;
  const auto begins_with_tail = [&](const std::string& stop) { return stop.starts_with(tail); };
  while (!tail.empty() && std::ranges::none_of(stops_, begins_with_tail)) tail.remove_prefix(1);
  return release(held_.size() - tail.size());
}

std::string StopFilter::release(std::size_t bytes) {
  std::string text;
  for (std::size_t i = 0; i < bytes; ++i) {
    if (origins_[i] == Origin::kText) text += held_[i];
  }
  held_.erase(0, bytes);
  origins_.erase(origins_.begin(), origins_.begin() + static_cast<std::ptrdiff_t>(bytes));
  return text;
}

}  // namespace larder::gateway::generation
