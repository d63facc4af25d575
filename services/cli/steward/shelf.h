// The models that a steward may load: those that `models` lists, or else all that are downloaded
// and that Larder can serve.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "shared/base/settings.h"
#include "shared/roster/roster.h"

namespace larder::cli {

// Throws if a setting is about one model, such as its mirrors.
void check_for_several(const base::Settings& settings);

class Shelf {
 public:
  struct Item {
    roster::Card card;
    std::string mmproj;
  };

  // Downloads what is listed and missing. Throws if a listed model cannot be served.
  explicit Shelf(const base::Settings& settings);

  // Finds what has been downloaded or removed since, and uses no network.
  void look_again();

  const std::vector<Item>& items() const { return items_; }
  bool is_of_downloads() const { return is_of_downloads_; }

  // "2 models"
  std::string describe() const;

 private:
  using Download = std::tuple<std::string, std::filesystem::path, std::filesystem::file_time_type>;

  void add_listed(const std::string& model, const base::Settings& settings);

  bool is_of_downloads_;
  base::LoadOptions load_;
  std::vector<Item> items_;
  std::map<Download, std::optional<Item>> seen_;  // so that each header is read once
};

}  // namespace larder::cli
