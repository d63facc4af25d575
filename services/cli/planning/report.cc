#include "services/cli/planning/report.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "services/cli/benchmark/report.h"

namespace larder::cli {
namespace {

using base::format_bytes;
using base::Json;

constexpr double kLeastGain = 1.05;

std::string two_figures(double value) {
  const int decimals = std::clamp(1 - static_cast<int>(std::floor(std::log10(value))), 0, 4);
  return fmt::format("{:.{}f}", value, decimals);
}

std::string describe(const Speed& speed) {
  return fmt::format("{} to {} tok/s, bound by {}", two_figures(speed.low()),
                     two_figures(speed.high()), speed.cause);
}

Json to_json(const Speed& speed) {
  return {{"low", speed.low()}, {"high", speed.high()}, {"limited_by", speed.cause}};
}

Json to_json(const VramForecast& vram) {
  Json gpus = Json::array();
  std::uint64_t dense_bytes = 0;
  std::uint32_t layers = 0;
  for (const VramForecast::Card& card : vram.cards) {
    gpus.push_back({{"backend", name_of(card.name.backend)},
                    {"number", card.name.number},
                    {"layers", card.layers},
                    {"dense_bytes", card.dense_bytes},
                    {"buffer_bytes", card.buffer_bytes},
                    {"experts", card.experts}});
    dense_bytes += card.dense_bytes;
    layers += card.layers;
  }
  return {
      {"layers", layers}, {"dense_bytes", dense_bytes}, {"experts", vram.experts}, {"gpus", gpus}};
}

std::string describe_first_token(const Forecast& forecast) {
  const FirstToken& first = forecast.first_token;
  const auto whole = [](double seconds) {
    return seconds < 10 ? two_figures(seconds) : fmt::format("{:.0f}", seconds);
  };
  std::string text = fmt::format("{} to {} s to the first token of a prompt of {}, bound by {}",
                                 whole(first.low_s()), whole(first.high_s()), first.prompt_tokens,
                                 first.speed.cause);
  if (first.context > forecast.budget.compute.context)
    text += fmt::format(", with --context {}", first.context);
  return text;
}

std::uint32_t experts_on_disk(const Forecast& forecast) {
  return forecast.experts -
         std::min(forecast.experts, forecast.experts_in_ram + forecast.vram.experts);
}

}  // namespace

std::string forecast_table(const Subject& subject, const Forecast& forecast) {
  std::string text;
  const auto row = [&]<typename... Values>(std::string_view label,
                                           fmt::format_string<Values...> format,
                                           Values&&... values) {
    text += fmt::format("{:9}{}\n", label, fmt::format(format, std::forward<Values>(values)...));
  };
  const base::Host& host = subject.machine.host;
  const store::BudgetParts& parts = forecast.budget.parts;
  const bool is_dense = most_experts(subject.model.plan) == 1;
  const std::string_view experts = is_dense ? "feed-forward layers" : "experts";
  row("model", "{} · {} · {} · {} {}", subject.name, subject.model.family,
      format_bytes(forecast.file_bytes), forecast.experts, experts);
  row("machine", "{} of RAM · {} cores", format_bytes(host.ram_bytes), host.cores);
  row("", "{}", describe(subject.machine.limits));
  row("memory", "{}{} · {} at least · {} for all {}", forecast.fits ? "" : "does not fit in ",
      format_bytes(forecast.fits ? forecast.budget.total_bytes : forecast.memory_bytes),
      format_bytes(forecast.least_bytes), format_bytes(forecast.all_in_ram_bytes), experts);
  if (forecast.resident_bytes > forecast.least_bytes)
    row("", "below {}, dense weights stream from disk", format_bytes(forecast.resident_bytes));
  for (std::string_view label = "VRAM"; const VramForecast::Card& card : forecast.vram.cards) {
    row(std::exchange(label, ""),
        "{} · {} of {} layers{} · {} of dense weights · {} of buffers · {} {}", card.name.text(),
        card.layers, subject.model.own_layers(), card.has_output ? " and the output" : "",
        format_bytes(card.dense_bytes), format_bytes(card.buffer_bytes), card.experts, experts);
  }
  row("RAM", "{} of dense weights · {} for {} {}", format_bytes(parts.dense_bytes),
      format_bytes(parts.expert_cache_bytes), forecast.experts_in_ram, experts);
  row("", "{} for {}, of {} tokens in all · {} of buffers · {} for the processes",
      format_bytes(parts.sequence_bytes), subject.model.pooler ? "inputs" : "conversations",
      forecast.conversation_tokens(), format_bytes(parts.buffer_bytes + parts.stretch_bytes),
      format_bytes(parts.process_bytes));
  if (const std::uint64_t lent = forecast.budget.lent_tower_bytes; parts.tower_bytes + lent > 0) {
    row("", "{} for images or sound, once there are some{}", format_bytes(parts.tower_bytes + lent),
        lent > 0 ? fmt::format(" · the expert cache lends {} of it", format_bytes(lent)) : "");
  }
  row("disk", "{} {}{}", experts_on_disk(forecast), experts,
      forecast.table_bytes > 0 ? fmt::format(" · {} of tables", format_bytes(forecast.table_bytes))
                               : "");
  if (experts_on_disk(forecast) > 0)
    row("", "a prompt reads them once for each {} tokens", forecast.budget.compute.pass_tokens());
  if (forecast.streamed_bytes > 0) {
    row("", "{} of dense weights, read for each token of an answer · {} a token in all",
        format_bytes(forecast.streamed_bytes),
        format_bytes(static_cast<std::uint64_t>(forecast.speeds.real_decode.disk_bytes)));
  }
  row("context", "{} tokens · up to {} with --context", forecast.budget.compute.context,
      forecast.longest_context);
  if (subject.model.pooler) {
    row(subject.model.task == families::Task::kEmbedding ? "embed" : "rerank", "{}",
        describe(forecast.speeds.prefill));
    return text;
  }
  if (experts_on_disk(forecast) > 0 && !is_dense) {
    row("decode", "{}, with routing like real models'", describe(forecast.speeds.real_decode));
    row("", "{}, if all experts are equally likely", describe(forecast.speeds.decode));
  } else {
    row("decode", "{}", describe(forecast.speeds.decode));
  }
  row("prefill", "{}", describe(forecast.speeds.prefill));
  row("", "{}", describe_first_token(forecast));
  if (const PlannedGpus& gpus = subject.machine.gpus; !gpus.offers.empty()) {
    row("",
        "if VRAM gives {:.0f} GB/s and the bus {:.0f} GB/s; no GPU's speed has been checked "
        "against this",
        gpus.bytes_per_second / 1e9, gpus.bus_bytes_per_second / 1e9);
  }
  for (std::string_view label = "upgrade"; const Upgrade& upgrade : forecast.upgrades) {
    if (std::max(upgrade.decode_gain, upgrade.prefill_gain) < kLeastGain) continue;
    row(std::exchange(label, ""), "{}: decode {:.1f} x, prefill {:.1f} x", upgrade.name,
        upgrade.decode_gain, upgrade.prefill_gain);
  }
  return text;
}

std::string forecast_json(const Subject& subject, const Forecast& forecast) {
  const Machine& machine = subject.machine;
  const store::BudgetParts& parts = forecast.budget.parts;
  Json upgrades = Json::array();
  for (const Upgrade& upgrade : forecast.upgrades)
    upgrades.push_back({{"name", upgrade.name},
                        {"decode_gain", upgrade.decode_gain},
                        {"prefill_gain", upgrade.prefill_gain}});
  const Json json{{"model", subject.name},
                  {"family", subject.model.family},
                  {"file_bytes", forecast.file_bytes},
                  {"experts", forecast.experts},
                  {"machine",
                   {{"ram_bytes", machine.host.ram_bytes},
                    {"vram_bytes", machine.gpus.vram_bytes},
                    {"cores", machine.host.cores},
                    {"memory_bytes_per_second", machine.limits.memory_bytes},
                    {"disk_bytes_per_second", machine.limits.disk_bytes.value()},
                    {"integer_macs_per_second", machine.limits.integer_macs},
                    {"float_macs_per_second", machine.limits.float_macs}}},
                  {"fits", forecast.fits},
                  {"memory_bytes", forecast.budget.total_bytes},
                  {"least_memory_bytes", forecast.least_bytes},
                  {"memory_bytes_for_dense_weights", forecast.resident_bytes},
                  {"memory_bytes_for_all_experts", forecast.all_in_ram_bytes},
                  {"vram", to_json(forecast.vram)},
                  {"ram",
                   {{"dense_bytes", parts.dense_bytes},
                    {"expert_cache_bytes", parts.expert_cache_bytes},
                    {"experts", forecast.experts_in_ram},
                    {"conversation_bytes", parts.sequence_bytes},
                    {"conversation_tokens", forecast.conversation_tokens()},
                    {"stretch_bytes", parts.stretch_bytes},
                    {"buffer_bytes", parts.buffer_bytes},
                    {"tower_bytes", parts.tower_bytes},
                    {"lent_tower_bytes", forecast.budget.lent_tower_bytes},
                    {"process_bytes", parts.process_bytes}}},
                  {"disk",
                   {{"experts", experts_on_disk(forecast)},
                    {"prompt_tokens_per_read", forecast.budget.compute.pass_tokens()},
                    {"table_bytes", forecast.table_bytes},
                    {"dense_bytes", forecast.streamed_bytes},
                    {"bytes_per_token", forecast.speeds.real_decode.disk_bytes}}},
                  {"context", forecast.budget.compute.context},
                  {"longest_context", forecast.longest_context},
                  {"decode", to_json(forecast.speeds.decode)},
                  {"decode_with_real_routing", to_json(forecast.speeds.real_decode)},
                  {"prefill", to_json(forecast.speeds.prefill)},
                  {"first_token",
                   {{"prompt_tokens", forecast.first_token.prompt_tokens},
                    {"context", forecast.first_token.context},
                    {"low_seconds", forecast.first_token.low_s()},
                    {"high_seconds", forecast.first_token.high_s()},
                    {"limited_by", forecast.first_token.speed.cause}}},
                  {"upgrades", upgrades}};
  return base::dump_json(json, 2) + "\n";
}

}  // namespace larder::cli
