// What the gateway and its child say to each other. Both are the same program, so it has no
// version.
//
//   to the child    a Request, the job, the file
//   from the child  for each result, a Reply and its bytes; or one that ends the job
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shared/media/recipe.h"

namespace larder::gateway::media {

inline constexpr const char* kChildFlag = "--as-decoder";

enum class Task : std::uint8_t { kCheckImage, kMakeViews, kHear };

// The prompt's texts do not travel.
struct Job {
  Task task = Task::kCheckImage;
  std::vector<larder::media::View> views;
  larder::media::Hearing hearing;
};

std::string write_job(Job job);
Job read_job(std::string_view bytes);

struct Request {
  std::uint64_t parent = 0;  // its process id
  std::uint64_t memory_bytes = 0;
  std::uint64_t cpu_seconds = 0;
  std::uint64_t job_bytes = 0;
  std::uint64_t file_bytes = 0;
};

enum class Outcome : std::uint64_t { kResult, kBadFile, kNeedsMemory, kFailure };

struct Reply {
  Outcome outcome = Outcome::kFailure;
  std::uint64_t bytes = 0;  // of the result, or of the message
};

}  // namespace larder::gateway::media
