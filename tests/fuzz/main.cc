// LARDER_FUZZ_TARGET names the parser. Built without libFuzzer, this runs each file that it is
// given, and says whether it was taken or refused.

#include <cstdlib>
#include <map>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/read_file.h"
#include "tests/fuzz/targets.h"

namespace larder::fuzz {
namespace {

bool takes(std::string_view input) try {
  static const auto target = [] {
    base::start_logging("fuzz", base::LogLevel::kError);
    const std::map<std::string_view, void (*)(std::string_view)> targets{
        {"gguf", gguf},
        {"safetensors", safetensors},
        {"tokenizer", tokenizer},
        {"state", state},
        {"jinja", jinja},
        {"schema", schema},
        {"tool_output", tool_output},
        {"image", image},
        {"sound", sound},
        {"wire", frame}};
    const char* name = std::getenv("LARDER_FUZZ_TARGET");
    return targets.at(name != nullptr ? name : "");
  }();
  target(input);
  return true;
} catch (const base::Error&) {
  return false;
}

}  // namespace
}  // namespace larder::fuzz

#ifdef LARDER_FUZZ_REPLAYS
int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) {
    const bool taken = larder::fuzz::takes(larder::base::read_file(argv[i]));
    fmt::print("{} {}\n", taken ? "taken" : "refused", argv[i]);
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
#else
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  larder::fuzz::takes({data, size});
  return 0;
}
#endif
