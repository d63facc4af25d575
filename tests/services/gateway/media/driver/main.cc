// media_driver [MEMORY_BYTES SHARES DEADLINE_S]: the gateway's decoder, for tests/e2e/decoding.py.
// Each line of input is a JSON list of jobs, which run at once. A job has a `file`, and perhaps
// `views` or `hearing`, whose bytes go to the file `output`. Each line of output is a list of
// objects, with `refused`, `failed`, `size`, or nothing.
#include <fstream>
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "services/gateway/media/decoder.h"
#include "shared/base/read_file.h"

namespace {

using nlohmann::json;
using namespace larder::media;
using larder::gateway::media::Decoder;

Size size_of(const json& pair) { return {pair.at(0), pair.at(1)}; }

View view_of(const json& given) {
  View view{.left = given.at("left"), .top = given.at("top"), .size = size_of(given.at("size"))};
  for (const json& resize : given.at("resizes"))
    view.resizes.push_back({size_of(resize.at(0)), resize.at(1), resize.at(2)});
  return view;
}

Hearing hearing_of(const json& given) {
  return {.sample_rate = given.at("sample_rate"),
          .hop = given.at("hop"),
          .window = given.at("window"),
          .fft = given.at("fft"),
          .bands = given.at("bands"),
          .levels = given.at("levels"),
          .least = given.at("least"),
          .most = given.at("most")};
}

json answer(const Decoder& decoder, const json& job) try {
  const std::string file = larder::base::read_file(job.at("file").get<std::string>());
  std::ofstream output(job.at("output").get<std::string>(), std::ios::binary);
  if (job.contains("hearing")) {
    output << decoder.hear(file, hearing_of(job["hearing"]));
  } else if (job.contains("views")) {
    std::vector<View> views;
    for (const json& view : job["views"]) views.push_back(view_of(view));
    for (const std::string& pixels : decoder.make_views(file, views)) output << pixels;
  } else {
    const Size size = decoder.check_image(file);
    return {{"size", {size.width, size.height}}};
  }
  return json::object();
} catch (const larder::gateway::media::BadFile& error) {
  return {{"refused", error.what()}};
} catch (const larder::base::Error& error) {
  return {{"failed", error.what()}};
}

}  // namespace

int main(int argc, char** argv) try {
  larder::gateway::media::become_decoder_if_asked(argc, argv);
  larder::gateway::media::DecoderOptions options;
  if (argc == 4) {
    options = {std::stoul(argv[1]), static_cast<unsigned>(std::stoul(argv[2])),
               std::chrono::seconds(std::stoul(argv[3]))};
  }
  const Decoder decoder(options);
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<std::future<json>> running;
    for (const json& job : json::parse(line))
      running.push_back(std::async(std::launch::async, answer, std::cref(decoder), job));
    json answers = json::array();
    for (std::future<json>& job : running) answers.push_back(job.get());
    std::cout << answers << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
