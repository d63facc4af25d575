#include "shared/base/settings_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>
#include <tuple>
#include <type_traits>
#include <vector>

#include "shared/base/error.h"
#include "shared/base/instance.h"
#include "shared/base/json.h"
#include "shared/base/parse.h"
#include "shared/base/spelling.h"
#include "shared/base/switching.h"

namespace larder::base {
namespace {

using Text = std::string_view;

// With the folder and the socket's name, this stays within the 107 bytes of a socket's path.
constexpr std::size_t kMaxInstanceName = 48;
constexpr std::size_t kMaxPartSuffix = 7;
constexpr std::uint32_t kMaxContext = 1U << 24;
constexpr std::uint32_t kMaxGpu = 63;
constexpr std::uint32_t kMaxParts = 4096;
constexpr std::size_t kMaxApiKeys = 1024;

// In the order of their enumerators.
constexpr auto kKvTypes = std::to_array<Text>({"f32", "f16", "q8_0"});
constexpr auto kSwitches = std::to_array<Text>({"auto", "on", "off"});
constexpr auto kOffOn = std::to_array<Text>({"off", "on"});
constexpr auto kIoMethods = std::to_array<Text>({"auto", "io_uring", "threads", "buffered"});
constexpr auto kLogLevels = std::to_array<Text>({"debug", "info", "warning", "error"});

// The first of each stands for an empty string.
constexpr auto kIsas = std::to_array<Text>(
    {"auto", "reference", "avx2", "avxvnni", "avx512bw", "avx512", "neon", "i8mm"});
constexpr auto kDenseTypes =
    std::to_array<Text>({"stored", "q8_0", "q6_k", "q5_k", "q4_k", "q4_0"});

bool is_word(Text text, Text word) { return lower_case(trim(text)) == word; }

// No shell has expanded a path that comes from a file.
std::string parse_path(Text text) {
  const char* home = std::getenv("HOME");
  if (home != nullptr && text.starts_with("~/")) return home + std::string(text.substr(1));
  return std::string(text);
}

std::string parse_listed_path(Text text) { return parse_path(trim(text)); }

// The flag of this name in llama.cpp takes the name of a template, or its text.
std::string parse_template_path(Text text) {
  const bool is_name = !text.empty() && text.find_first_of("./") == Text::npos &&
                       ::access(std::string(text).c_str(), F_OK) != 0;
  if (is_name || contains(text, "{%") || contains(text, "{{")) {
    fail<UsageError>(
        "it takes a Jinja file, and not a template's name or text; without it, the model's own "
        "template is used");
  }
  return parse_path(text);
}

std::string parse_projector(Text text) {
  return is_word(text, kNoProjector) ? kNoProjector : parse_path(text);
}

std::string parse_instance(Text text) {
  Text name = trim(text);
  if (const std::size_t mark = name.find(Instance::kPartMark);
      mark < name.size() - 1 && name.size() - mark <= kMaxPartSuffix &&
      name.find_first_not_of("0123456789", mark + 1) == Text::npos)
    name = name.substr(0, mark);
  if (name.empty() || name.size() > kMaxInstanceName ||
      lower_case(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != Text::npos) {
    fail<UsageError>("'{}' is not a name of 1 to {} letters, digits, '.', '_' and '-'", text,
                     kMaxInstanceName);
  }
  return std::string(trim(text));
}

std::string parse_host(Text text) {
  Text host = trim(text);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host.find_first_of("/ ") != Text::npos ||
      std::ranges::count(host, ':') == 1) {
    fail<UsageError>("'{}' is not a bare address or host name, such as 127.0.0.1", text);
  }
  return lower_case(host);
}

std::string parse_api_key(Text text) {
  const Text key = trim(text);
  if (!std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail<UsageError>("a key is printable ASCII without spaces, because it travels in a header");
  }
  return std::string(key);
}

// As a browser sends it.
std::string parse_origin(Text text) {
  std::string origin = lower_case(trim(text));
  if (origin.ends_with('/')) origin.pop_back();
  const std::size_t scheme_end = origin.find("://");
  if (origin != "*" &&
      (scheme_end == Text::npos || origin.find_first_of("/ *", scheme_end + 3) != Text::npos)) {
    fail<UsageError>("'{}' is not * or an origin, such as https://chat.example.org:3000", text);
  }
  return origin;
}

std::string parse_name(Text text) { return std::string(trim(text)); }

std::string parse_effort(Text text) {
  std::string word = lower_case(trim(text));
  if (word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != Text::npos)
    fail<UsageError>("'{}' is not one word, such as none, low, medium or high", text);
  return word;
}

Json parse_json_value(Text text) {
  try {
    return parse_json(text, "the value");
  } catch (const Error& error) {
    fail<UsageError>("{}", error.what());
  }
}

// The text is kept, since a template may print members in the order in which they came.
std::string parse_json_object(Text text) {
  text = trim(text);
  if (!text.empty() && (!text.starts_with('{') || !parse_json_value(text).is_object()))
    fail<UsageError>(R"('{}' is not a JSON object, such as {{"enable_thinking": false}})", text);
  return std::string(text);
}

// JSON as vLLM takes it, or TYPE:FACTOR[:ORIGINAL]. The model checks the members.
std::string parse_rope_scaling(Text text) {
  text = trim(text);
  if (text.empty()) return {};
  if (text.starts_with('{')) return dump_json(parse_json_value(text));
  const std::size_t first = text.find(':');
  if (first == Text::npos)
    fail<UsageError>("'{}' is not like yarn:4, yarn:4:32768 or a JSON object", text);
  const std::size_t second = text.find(':', first + 1);
  constexpr auto kTypes = std::to_array<Text>({"yarn", "linear"});
  const std::string original =
      second == Text::npos ? ""
                           : fmt::format(R"("original_max_position_embeddings":{},)",
                                         parse_count(text.substr(second + 1), 1, kMaxContext));
  const double factor = parse_real(text.substr(first + 1, second - first - 1), 1, 1024);
  return parse_rope_scaling(fmt::format(R"({{{}"factor":{},"rope_type":"{}"}})", original,
                                        dump_json(factor),
                                        kTypes[parse_choice(text.substr(0, first), kTypes)]));
}

std::string parse_worker(Text text) {
  const Text address = trim(text);
  const std::size_t colon = address.rfind(':');
  const Text host = address.substr(0, colon);
  if (colon == Text::npos || (host.find(':') != Text::npos && !host.starts_with('['))) {
    fail<UsageError>("'{}' is not a host and a port, such as 10.0.0.2:7700 or [fd00::2]:7700",
                     text);
  }
  parse_host(host);
  return fmt::format("{}:{}", lower_case(host),
                     parse_count(address.substr(colon + 1), 1, UINT16_MAX));
}

void set_share(Settings& settings, Text text) {
  settings.load.share.reset();
  if (trim(text).empty()) return;
  const std::size_t slash = text.find('/');
  if (slash == Text::npos) fail<UsageError>("'{}' is not a share such as 2/4, or 1-3/4", text);
  const Text held = text.substr(0, slash);
  Share share;
  share.parts = parse_count(text.substr(slash + 1), 1, kMaxParts);
  share.first = parse_count(held.substr(0, held.find('-')), 1, share.parts);
  share.last = parse_count(held.substr(held.find('-') + 1), share.first, share.parts);
  settings.load.share = share;
}

void set_gpus(Settings& settings, Text text) {
  settings.gpus.reset();
  if (is_word(text, "auto")) return;
  settings.gpus.emplace();
  if (is_word(text, "off")) return;
  std::istringstream items{trim(text).empty() ? " " : std::string(trim(text))};
  for (std::string item; std::getline(items, item, ',');) {
    using enum kernels::gpu::Backend;
    const std::size_t colon = item.find(':');
    const Text backend = colon == Text::npos ? "cuda" : Text(item).substr(0, colon);
    const Text number = trim(Text(item).substr(colon + 1));
    if (number.empty() || number.find_first_not_of("0123456789") != Text::npos ||
        !(is_word(backend, "cuda") || is_word(backend, "vulkan")))
      fail<UsageError>("'{}' is not auto, off or devices, such as 0,1 or vulkan:0", text);
    const kernels::gpu::CardName name{is_word(backend, "cuda") ? kCuda : kVulkan,
                                      static_cast<int>(parse_count(number, 0, kMaxGpu))};
    if (std::ranges::count(*settings.gpus, name) == 0) settings.gpus->push_back(name);
  }
}

std::string print_gpus(const Settings& settings) {
  if (!settings.gpus) return "auto";
  std::vector<std::string> names;
  for (const kernels::gpu::CardName& name : *settings.gpus) names.push_back(name.text());
  return names.empty() ? "off" : fmt::format("{}", fmt::join(names, ","));
}

// `member` is of Settings itself, or of one of its groups.
template <typename Whole, typename Group, typename Value>
auto& field(Whole& settings, Value Group::* member) {
  using Wanted = std::conditional_t<std::is_const_v<Whole>, const Group, Group>;
  Wanted& group = std::get<Wanted&>(std::tie(settings, settings.source, settings.load,
                                             settings.server, settings.defaults, settings.workers));
  return group.*member;
}

template <auto kField, auto kParse>
constexpr Setting text_setting(Text name, Text value_name, Text help) {
  return {name, value_name, help,
          [](Settings& settings, Text text) { field(settings, kField) = kParse(text); },
          [](const Settings& settings) { return field(settings, kField); }};
}

// A path or a key may hold a comma, so a list of those is given by repeating the flag.
template <auto kField, auto kParse, std::size_t kMost = SIZE_MAX, bool kRepeats = false>
constexpr Setting list_setting(Text name, Text help, Text value_name = "LIST") {
  return {
      name,
      value_name,
      help,
      [](Settings& settings, Text text) {
        field(settings, kField).clear();
        std::istringstream items{std::string(text)};
        for (std::string item; std::getline(items, item, kRepeats ? '\n' : ',');) {
          if (trim(item).empty() || std::ranges::count(field(settings, kField), kParse(item)) > 0)
            continue;
          field(settings, kField).push_back(kParse(item));
          if (field(settings, kField).size() > kMost)
            fail<UsageError>("the limit is {} of them", kMost);
        }
      },
      [](const Settings& settings) {
        return fmt::format("{}", fmt::join(field(settings, kField), kRepeats ? "\n" : ","));
      },
      kRepeats};
}

template <auto kField, std::uint32_t kLeast, std::uint32_t kMost>
constexpr Setting count_setting(Text name, Text help) {
  return {name, "N", help,
          [](Settings& settings, Text text) {
            field(settings, kField) = parse_count(text, kLeast, kMost);
          },
          [](const Settings& settings) { return std::to_string(field(settings, kField)); }};
}

template <auto kField, std::uint32_t kMost, auto kParse = parse_count>
constexpr Setting count_or_auto_setting(Text name, Text help) {
  return {name, "N", help,
          [](Settings& settings, Text text) {
            field(settings, kField).reset();
            if (!is_word(text, "auto")) field(settings, kField) = kParse(text, 1, kMost);
          },
          [](const Settings& settings) {
            return field(settings, kField) ? std::to_string(*field(settings, kField)) : "auto";
          }};
}

template <auto kField, bool kHasMin>
constexpr Setting size_setting(Text name, Text help) {
  return {name, "SIZE", help,
          [](Settings& settings, Text text) {
            field(settings, kField).reset();
            if (is_word(text, "auto")) return;
            field(settings, kField) = kHasMin && is_word(text, "min") ? Size() : parse_size(text);
          },
          [](const Settings& settings) -> std::string {
            const std::optional<Size>& size = field(settings, kField);
            if (!size) return "auto";
            return size->bytes == 0 && size->share == 0 ? "min" : print_size(*size);
          }};
}

template <auto kField, const auto& kNames>
constexpr Setting choice_setting(Text name, Text help) {
  return {name, "NAME", help,
          [](Settings& settings, Text text) {
            using Choice = std::remove_reference_t<decltype(field(settings, kField))>;
            field(settings, kField) = static_cast<Choice>(parse_choice(text, kNames));
          },
          [](const Settings& settings) {
            return std::string(kNames[static_cast<std::size_t>(field(settings, kField))]);
          }};
}

template <auto kField, const auto& kNames>
constexpr Setting name_setting(Text name, Text help) {
  return {name, "NAME", help,
          [](Settings& settings, Text text) {
            const std::size_t choice = parse_choice(text, kNames);
            field(settings, kField) = choice == 0 ? "" : kNames[choice];
          },
          [](const Settings& settings) {
            return field(settings, kField).empty() ? std::string(kNames[0])
                                                   : field(settings, kField);
          }};
}

constexpr Setting for_requests(Setting setting) {
  setting.is_request_field = true;
  return setting;
}

template <auto kField, auto kParse>
constexpr Setting request_number(Text name, Text value_name, Text help) {
  return for_requests({name, value_name, help,
                       [](Settings& settings, Text text) {
                         field(settings, kField).reset();
                         if (!is_word(text, "auto")) field(settings, kField) = kParse(text);
                       },
                       [](const Settings& settings) {
                         return field(settings, kField) ? fmt::to_string(*field(settings, kField))
                                                        : "auto";
                       }});
}

// The ranges are those of the requests' fields.
double parse_temperature(Text text) { return parse_real(text, 0, 100); }
double parse_probability(Text text) { return parse_real(text, 0, 1); }
double parse_factor(Text text) { return parse_real(text, 0.01, 100); }
double parse_penalty(Text text) { return parse_real(text, -2, 2); }
double parse_stickiness(Text text) { return parse_real(text, 0, kernels::Dials::kMostStickiness); }
std::uint32_t parse_top_k(Text text) {
  return is_word(text, "-1") ? 0 : parse_count(text, 0, INT32_MAX);
}
// For these two, -1 is how llama.cpp writes auto.
std::optional<std::uint64_t> parse_seed(Text text) {
  if (is_word(text, "-1")) return std::nullopt;
  return parse_count(text, 0, INT64_MAX);
}
std::optional<std::uint32_t> parse_length(Text text) {
  if (is_word(text, "-1")) return std::nullopt;
  return parse_tokens(text, 1, INT32_MAX);
}

constexpr std::array kTable = {
    text_setting<&ModelSource::model, parse_path>(
        "model", "MODEL",
        "A GGUF file or a Hugging Face folder; org/repo, org/repo:Q4_K_M or the URL of a model's "
        "page, which is downloaded on first use; or the name of a model that Ollama has"),
    list_setting<&Settings::models, parse_listed_path, kMaxModels>(
        "models", "Several models, each loaded when a request names it"),
    list_setting<&ModelSource::mirrors, parse_path, kMaxMirrors, true>(
        "mirror", "A copy of the model, or of part of it, on another drive; may be repeated",
        "PATH"),
    text_setting<&Settings::instance, parse_instance>(
        "instance", "NAME", "The instance's name, so that several can run side by side"),
    text_setting<&ServerOptions::host, parse_host>("host", "ADDRESS", "The address to listen on"),
    count_setting<&ServerOptions::port, 0, UINT16_MAX>("port",
                                                       "The port to listen on; 0 takes a free one"),
    list_setting<&ServerOptions::api_keys, parse_api_key, kMaxApiKeys, true>(
        "api-key", "Required off loopback; may be repeated; LARDER_API_KEY keeps it out of ps",
        "KEY"),
    text_setting<&ServerOptions::tls_cert, parse_path>(
        "tls-cert", "FILE", "A PEM certificate, with its chain, to serve HTTPS"),
    text_setting<&ServerOptions::tls_key, parse_path>("tls-key", "FILE",
                                                      "That certificate's private key, in PEM"),
    choice_setting<&ServerOptions::isolate_keys, kOffOn>(
        "isolate-keys", "Whether each key has its own cached prompts and responses: on or off"),
    list_setting<&ServerOptions::allowed_hosts, parse_host>(
        "allow-hosts", "Further names by which a loopback server may be called"),
    list_setting<&ServerOptions::allowed_origins, parse_origin>(
        "allow-origins", "Web pages that may call the server, such as https://example.org"),
    choice_setting<&ServerOptions::public_metrics, kOffOn>(
        "public-metrics", "Whether /metrics needs no key: on or off"),
    count_setting<&Settings::drain_s, 0, 86400>(
        "drain", "Seconds that open requests get to end, after SIGTERM"),
    text_setting<&Settings::alias, parse_name>("alias", "NAME", "The model's name in replies"),
    text_setting<&ModelSource::chat_template, parse_template_path>(
        "chat-template", "FILE", "A Jinja template in place of the model's own"),
    request_number<&RequestDefaults::temperature, parse_temperature>(
        "temperature", "T", "0 always takes the likeliest token; auto is the model's own"),
    request_number<&RequestDefaults::top_k, parse_top_k>(
        "top-k", "N", "Samples from this many of the likeliest tokens; 0 is all"),
    request_number<&RequestDefaults::top_p, parse_probability>(
        "top-p", "P", "Samples from the likeliest tokens that hold this probability"),
    request_number<&RequestDefaults::min_p, parse_probability>(
        "min-p", "P", "Drops tokens below this share of the likeliest one's probability"),
    request_number<&RequestDefaults::repetition_penalty, parse_factor>(
        "repetition-penalty", "X", "Scales down the tokens of the prompt and the answer; 1 is off"),
    request_number<&RequestDefaults::presence_penalty, parse_penalty>(
        "presence-penalty", "X", "Taken once from the logit of each token of the answer"),
    request_number<&RequestDefaults::frequency_penalty, parse_penalty>(
        "frequency-penalty", "X", "Taken from a token's logit for each use in the answer"),
    request_number<&RequestDefaults::seed, parse_seed>("seed", "N",
                                                       "Makes sampling repeatable; auto draws one"),
    request_number<&RequestDefaults::max_tokens, parse_length>(
        "max-tokens", "N", "The longest answer; with auto, a chat's goes on until it ends"),
    for_requests(text_setting<&RequestDefaults::reasoning_effort, parse_effort>(
        "reasoning-effort", "NAME",
        "How long the model reasons, such as none, low, medium or high")),
    for_requests(text_setting<&RequestDefaults::chat_template_kwargs, parse_json_object>(
        "chat-template-kwargs", "JSON",
        R"(Template variables, such as {"enable_thinking": false})")),
    request_number<&RequestDefaults::expert_top_k, parse_top_k>(
        "expert-top-k", "N", "Runs only this many of a token's experts, the heaviest; 0 is all"),
    request_number<&RequestDefaults::expert_top_p, parse_probability>(
        "expert-top-p", "P", "Runs only the heaviest experts that hold this weight; 1 is all"),
    request_number<&RequestDefaults::expert_stickiness, parse_stickiness>(
        "expert-stickiness", "S", "Favours the experts of recent tokens, such as 0.5; 0 is off"),
    size_setting<&Settings::memory, false>(
        "memory", "The most memory to use, for everything together: 24G, or 50% of RAM"),
    size_setting<&Settings::expert_cache, true>(
        "expert-cache", "The expert cache alone: 8G, 25% of all experts, or min"),
    size_setting<&Settings::kv_cache, false>(
        "kv-cache",
        "The room for conversations: 4G, or 20% of memory; auto is what the experts do not need"),
    count_or_auto_setting<&Settings::context, kMaxContext, parse_tokens>(
        "context", "Tokens that a request may hold, prompt and answer together: 8192, or 32k"),
    count_setting<&Settings::parallel, 1, 256>("parallel", "Requests decoded together"),
    count_or_auto_setting<&Settings::threads, 1024>("threads", "Compute threads"),
    count_or_auto_setting<&Settings::prefill_chunk, 16384, parse_tokens>(
        "prefill-chunk", "Prompt tokens in one forward pass"),
    choice_setting<&Settings::kv_type, kKvTypes>("kv-type", "The KV cache: f16, f32 or q8_0"),
    name_setting<&LoadOptions::dense_type, kDenseTypes>(
        "dense-type", "For float dense weights: stored, q8_0, q6_k, q5_k, q4_k or q4_0"),
    text_setting<&LoadOptions::rope_scaling, parse_rope_scaling>(
        "rope-scaling", "SPEC",
        "Extends the context: yarn:4, yarn:4:32768, or a model card's JSON"),
    text_setting<&LoadOptions::mmproj, parse_projector>(
        "mmproj", "FILE",
        "The vision tower, if not the file beside the GGUF; none takes only text"),
    count_setting<&LoadOptions::image_max_tokens, 16, 16384>(
        "image-max-tokens", "An image that would take more tokens is scaled down"),
    choice_setting<&Settings::prefetch, kSwitches>(
        "prefetch", "Prefetching the next layer's predicted experts: auto, on or off"),
    choice_setting<&LoadOptions::speculation, kSwitches>(
        "speculation", "Checking drafts of the next tokens in each step: auto, on or off"),
    text_setting<&Settings::trace, parse_path>(
        "trace", "FILE", "Where to append each decoded token's routing, for replay"),
    count_setting<&Settings::queue, 0, 512>("queue", "Requests that may wait; more get 429"),
    text_setting<&Settings::state_dir, parse_path>(
        "state-dir", "FOLDER", "Where conversations and the experts' heat outlast a reboot"),
    Setting{"state-size", "SIZE", "Bound on the saved conversations",
            [](Settings& settings, Text text) {
              const Size size = parse_size(text);
              if (size.bytes == 0) fail<UsageError>("'{}' is not a size such as 10G", text);
              settings.state_bytes = size.bytes;
            },
            [](const Settings& settings) { return print_size({settings.state_bytes}); }},
    count_setting<&Settings::watchdog_s, 1, 86400>(
        "watchdog", "Seconds after which a silent service or successor is killed"),
    count_setting<&Settings::read_timeout_s, 1, 86400>(
        "read-timeout", "Seconds after which a drive that delivers nothing counts as failed"),
    Setting{"gpu", "LIST", "The GPUs to use: auto, off, or such as cuda:0,vulkan:1", set_gpus,
            print_gpus},
    size_setting<&Settings::gpu_memory, false>("gpu-memory",
                                               "Bound on each GPU: 6G, or 80% of what is free"),
    choice_setting<&Settings::gpu_offload, kSwitches>(
        "gpu-offload", "Layers and prompts' experts on the GPUs: auto, on or off"),
    list_setting<&Workers::addresses, parse_worker, kMaxWorkers>(
        "workers", "Expert workers to use, such as 10.0.0.2:7700,10.0.0.3:7700"),
    text_setting<&Workers::key_file, parse_path>(
        "worker-key", "FILE",
        "The secret that workers and their users share; required off loopback"),
    Setting{"share", "K/N", "A worker's part of each layer's experts: 2/4, or 1-3/4", set_share,
            [](const Settings& settings) {
              return settings.load.share ? print_share(*settings.load.share) : "";
            }},
    name_setting<&Settings::isa, kIsas>(
        "isa", "The kernels: auto, reference, avx2, avxvnni, avx512bw, avx512, neon or i8mm"),
    choice_setting<&Settings::io, kIoMethods>(
        "io", "How weights are read: auto, io_uring, threads or buffered"),
    choice_setting<&Settings::log_level, kLogLevels>("log-level", "debug, info, warning or error"),
};

}  // namespace

std::span<const Setting> settings_table() { return kTable; }

const Setting& find_setting(std::string_view name) {
  std::vector<Text> names;
  for (const Setting& setting : kTable) {
    if (setting.name == name) return setting;
    names.push_back(setting.name);
  }
  std::string dashed = lower_case(name);
  std::ranges::replace(dashed, '_', '-');
  const auto near = near_name(name, names);
  if (const auto advice = switching_advice("--" + dashed, ""); advice && near != dashed) {
    fail<UsageError>("unknown setting '{}'\n{}", name, *advice);
  }
  if (near) fail<UsageError>("unknown setting '{}'; did you mean '{}'?", name, *near);
  fail<UsageError>("unknown setting '{}'; the settings are the flags of `larder serve --help`",
                   name);
}

}  // namespace larder::base
