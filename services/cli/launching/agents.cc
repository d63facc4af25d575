#include "services/cli/launching/agents.h"

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <nlohmann/json.hpp>

#include "shared/base/json.h"

namespace larder::cli {
namespace {

using Kind = Variable::Kind;

constexpr std::chrono::seconds kTimeout = std::chrono::hours(24);

std::string timeout_ms() { return std::to_string(std::chrono::milliseconds(kTimeout).count()); }

// JSON's strings are TOML's too.
std::string toml_string(const std::string& text) { return base::dump_json(base::Json(text)); }

Recipe claude(const Endpoint& endpoint) {
  return {
      .variables =
          {
              {"ANTHROPIC_BASE_URL", endpoint.url},
              {"ANTHROPIC_AUTH_TOKEN", endpoint.api_key},
              // The user's own key is not for this server, and a cloud would win over the URL.
              {"ANTHROPIC_API_KEY", ""},
              {"CLAUDE_CODE_USE_BEDROCK", ""},
              {"CLAUDE_CODE_USE_FOUNDRY", ""},
              {"CLAUDE_CODE_USE_VERTEX", ""},
              {"ANTHROPIC_MODEL", endpoint.model},
              // Sub-agents ask for these, and would assume the contexts of Anthropic's models.
              {"ANTHROPIC_DEFAULT_FABLE_MODEL", endpoint.model},
              {"ANTHROPIC_DEFAULT_HAIKU_MODEL", endpoint.model},
              {"ANTHROPIC_DEFAULT_OPUS_MODEL", endpoint.model},
              {"ANTHROPIC_DEFAULT_SONNET_MODEL", endpoint.model},
              // A server of several models refuses the name that the user may have set here.
              {"ANTHROPIC_SMALL_FAST_MODEL", endpoint.model},
              {"CLAUDE_CODE_SUBAGENT_MODEL", endpoint.model},
              {"CLAUDE_CODE_MAX_CONTEXT_TOKENS", std::to_string(endpoint.context)},
              {"API_TIMEOUT_MS", timeout_ms(), Kind::kDefault},
              {"CLAUDE_STREAM_IDLE_TIMEOUT_MS", timeout_ms(), Kind::kDefault},
              // Rare tools then stay out of the prompt until the model asks for them.
              {"ENABLE_TOOL_SEARCH", "true", Kind::kDefault},
              {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1", Kind::kDefault},
          },
      // Its auto mode stops at a dialog with a model that is not Anthropic's.
      .command = {"claude", "--permission-mode", "default"},
  };
}

Recipe codex(const Endpoint& endpoint) {
  Recipe recipe{.variables = {{"LARDER_API_KEY", endpoint.api_key}}, .command = {"codex"}};
  const auto set = [&](std::string_view name, std::string_view value) {
    recipe.command.insert(recipe.command.end(), {"-c", fmt::format("{}={}", name, value)});
  };
  set("model", toml_string(endpoint.model));
  set("review_model", toml_string(endpoint.model));
  set("model_context_window", std::to_string(endpoint.context));
  set("model_provider", toml_string("larder"));
  set("model_providers.larder.name", toml_string("Larder"));
  set("model_providers.larder.base_url", toml_string(endpoint.url + "/v1"));
  set("model_providers.larder.wire_api", toml_string("responses"));
  set("model_providers.larder.env_key", toml_string("LARDER_API_KEY"));
  set("model_providers.larder.stream_idle_timeout_ms", timeout_ms());
  return recipe;
}

Recipe aider(const Endpoint& endpoint) {
  const std::string model = "openai/" + endpoint.model;
  const std::string url = endpoint.url + "/v1";
  base::Json metadata;
  metadata[model] = {{"litellm_provider", "openai"},
                     {"mode", "chat"},
                     {"max_input_tokens", endpoint.context},
                     {"max_output_tokens", endpoint.context},
                     {"supports_vision", endpoint.takes_images},
                     {"input_cost_per_token", 0},
                     {"output_cost_per_token", 0}};
  return {
      .variables =
          {
              {"OPENAI_API_BASE", url},
              {"OPENAI_BASE_URL", url},  // which LiteLLM prefers
              {"OPENAI_API_KEY", endpoint.api_key},
              // Its configuration, and a project's .env, win over those, but not over these.
              {"AIDER_OPENAI_API_BASE", url},
              {"AIDER_OPENAI_API_KEY", endpoint.api_key},
              {"AIDER_MODEL_METADATA_FILE", base::dump_json(metadata), Kind::kFile},
              {"AIDER_TIMEOUT", std::to_string(kTimeout.count()), Kind::kDefault},
          },
      // Its helpers would else be the hosted models that it pairs with some names.
      .command = {"aider", "--model", model, "--weak-model", model, "--editor-model", model},
  };
}

constexpr auto kAgents = std::to_array<Agent>({
    {"claude", "npm install -g @anthropic-ai/claude-code", 131072, claude},
    {"codex", "npm install -g @openai/codex", 32768, codex},
    {"aider", "pipx install aider-chat", 8192, aider},
});

}  // namespace

std::span<const Agent> agents() { return kAgents; }

}  // namespace larder::cli
