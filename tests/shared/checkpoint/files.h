// Checkpoint files built byte by byte, so that a test can get any field wrong.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "shared/base/error.h"
#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

namespace fs = std::filesystem;

template <typename Number>
std::string raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

inline std::string u32(std::uint32_t number) { return raw(number); }
inline std::string u64(std::uint64_t number) { return raw(number); }
inline std::string counted(const std::string& text) { return u64(text.size()) + text; }

inline std::string count_key(const std::string& key, std::uint32_t value) {
  return counted(key) + u32(4) + u32(value);
}

struct GgufTensor {
  std::string name;
  std::vector<std::uint64_t> extents{8};  // innermost first
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

inline std::string gguf(const std::vector<std::string>& keys,
                        const std::vector<GgufTensor>& tensors,
                        const std::string& data = std::string(32, 'x'),
                        std::size_t alignment = 32) {
  std::string bytes = "GGUF" + u32(3) + u64(tensors.size()) + u64(keys.size());
  for (const std::string& key : keys) bytes += key;
  for (const GgufTensor& tensor : tensors) {
    bytes += counted(tensor.name) + u32(tensor.extents.size());
    for (const std::uint64_t extent : tensor.extents) bytes += u64(extent);
    bytes += u32(tensor.type) + u64(tensor.offset);
  }
  if (tensors.empty()) return bytes;
  bytes.resize((bytes.size() + alignment - 1) / alignment * alignment);
  return bytes + data;
}

inline std::string safetensors(const std::string& header, const std::string& data = "12345678") {
  return counted(header) + data;
}

inline std::string one_tensor(const std::string& name) {
  return safetensors(
      fmt::format(R"({{"{}":{{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}}})", name));
}

class InFolder : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "larder-XXXXXX";
    ASSERT_NE(::mkdtemp(pattern.data()), nullptr);
    folder = pattern;
  }
  void TearDown() override { fs::remove_all(folder); }

  fs::path write(const fs::path& name, const std::string& bytes) const {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }

  static std::string refusal(const fs::path& path) {
    try {
      open(path);
    } catch (const base::Error& error) {
      return error.what();
    }
    return "accepted";
  }

  static auto names(const std::string& file, const std::string& cause) {
    return testing::AllOf(testing::HasSubstr(file), testing::HasSubstr(cause));
  }

  fs::path folder;
};

}  // namespace larder::checkpoint
