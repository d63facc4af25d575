#include "shared/policy/trace.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "shared/base/error.h"
#include "shared/base/json.h"
#include "shared/base/read_file.h"

namespace larder::policy {
namespace {

using base::Json;

constexpr std::uint64_t kMaxLayers = 1024;
constexpr std::uint64_t kMaxExperts = 16384;

std::uint32_t header_count(const Json& header, const char* key, std::uint64_t most,
                           const std::string& where) {
  const Json count = header.is_object() ? header.value(key, Json()) : Json();
  if (!count.is_number_unsigned() || count == 0 || count > most) {
    base::fail("{}: the first line needs \"{}\", a whole number from 1 to {}", where, key, most);
  }
  return count;
}

void add_token(Trace& trace, const Json& token, const std::string& where) {
  if (!token.is_array() || token.size() != trace.layers ||
      !std::ranges::all_of(token, &Json::is_array)) {
    base::fail("{}: expected a list of experts for each of {} layers", where, trace.layers);
  }
  for (const Json& layer : token) {
    std::vector<std::uint32_t>& routed = trace.routed.emplace_back();
    for (const Json& id : layer) {
      if (!id.is_number_unsigned() || id >= trace.experts) {
        base::fail("{}: {:.40} is not an expert id below {}", where, id.dump(), trace.experts);
      }
      routed.push_back(id);
    }
    std::ranges::sort(routed);
    routed.erase(std::unique(routed.begin(), routed.end()), routed.end());
  }
}

}  // namespace

Trace read_trace(const std::filesystem::path& path) {
  Trace trace;
  std::istringstream lines(base::read_file(path, kMaxTraceBytes));
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string where = fmt::format("{}, line {}", path.string(), ++number);
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const Json value = base::parse_json(line, where);
    if (trace.layers != 0) {
      add_token(trace, value, where);
      continue;
    }
    trace.layers = header_count(value, "layers", kMaxLayers, where);
    trace.experts = header_count(value, "experts", kMaxExperts, where);
  }
  if (trace.layers == 0) base::fail("{} is empty", path.string());
  return trace;
}

}  // namespace larder::policy
